"""Status names why a workload's pods do not run, in the same words for every member."""

import asyncio

from e2e.harness.federated import on
from e2e.harness.templates import job, nowhere, slow, workload
from e2e.harness.waiting import eventually, still
from kubefed_py.api.codes import member_cause
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.members.diagnosis import GRACE
from kubefed_py.objects import Key


def with_pod_spec(**fields):
    template = workload(1)
    template["spec"]["template"]["spec"] |= fields
    return template


SETTINGS = {"name": "settings"}
# All have the same labels, so each finds the others' pods too.
FAULTS = {
    "pull": (workload(2, image="web:broken"), 'cannot pull image "web:broken" (ImagePullBackOff)'),
    "crash": (
        with_pod_spec(initContainers=[{"name": "migrate", "image": "web:crash-3"}]),
        "init container migrate keeps crashing with exit code 3 (CrashLoopBackOff)",
    ),
    "unplaced": (
        nowhere(workload(1)),
        "no node fits: node(s) didn't match Pod's node affinity/selector (Unschedulable)",
    ),
    "variable": (
        workload(1, envFrom=[{"configMapRef": SETTINGS}]),
        'cannot create container web: configmap "settings" not found (CreateContainerConfigError)',
    ),
    "volume": (
        with_pod_spec(volumes=[{"name": "files", "configMap": SETTINGS}]),
        'cannot mount a volume: configmap "settings" not found (FailedMount)',
    ),
    "slow": (slow(workload(1), 3600), "not all replicas are up to date and ready"),
}


async def says(obj, expected):
    async def check():
        found = await obj.get()
        assert found["status"]["observedGeneration"] == found["metadata"]["generation"]
        entries = found["status"]["clusters"]
        assert {member_cause(each["name"], each["message"]) for each in entries} == {expected}
        return entries

    return await eventually(check)


async def test_each_cause_is_named_and_outlasts_a_restart(fleet, namespace):
    member = fleet.members[0]

    async def create(kind, name, template, **spec):
        spec = {"template": template, "placement": on(member), **spec}
        return await fleet.create(kind, Key(namespace, name), **spec)

    objects = {name: await create("Deployment", name, each[0]) for name, each in FAULTS.items()}
    refused = job()
    refused["spec"]["template"]["spec"]["serviceAccountName"] = "missing"
    refused = await create("Job", "refused", refused, placement=on(*fleet.members[:2]))
    sensitive = await create("Deployment", "sensitive", workload(1, image="private:broken"))
    await sensitive.annotate({"kubefed.io/sensitive": "true"})
    canary = await create("Deployment", "canary", workload(1, image="web:oom"), rollout={})

    await create("Job", "failing", job("web:crash-7", backoffLimit=0))
    waited = await fleet.kubefedctl("wait", "-n", namespace, "job/failing", check=False)
    assert "container web ended with exit code 7" in waited.err

    for name, (_, expected) in FAULTS.items():
        (entry,) = await says(objects[name], expected)
        assert entry["health"] == "Progressing"
        assert name == "slow" or expected.endswith(f"({entry['reason']})")
    lookup = f'error looking up service account {namespace}/missing: serviceaccount "missing"'
    await says(refused, f"cannot create pods: {lookup} not found (FailedCreate)")
    await says(sensitive, "ImagePullBackOff; see the copy's pods and events")
    await canary.condition("Ready", "keeps crashing with exit code 137, OOMKilled")

    async def versions():
        found = await asyncio.gather(*(each.get() for each in (*objects.values(), sensitive)))
        return [each["metadata"]["resourceVersion"] for each in found]

    async def unwritten():
        assert await versions() == before

    before = await versions()
    await fleet.controller.restart()
    await still(unwritten, GRACE + 1)

    await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, "settings")))
    await objects["variable"].ready()
    await objects["volume"].ready()
