"""What status says of copies that exist but do not work."""

import asyncio
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from e2e.harness import custom
from e2e.harness.faults import proxied
from e2e.harness.federated import on, override
from e2e.harness.fleet import system, unique
from e2e.harness.proxy import only
from e2e.harness.templates import job, nowhere, workload
from e2e.harness.waiting import eventually
from kubefed_py.admin.enable import EnableRequest, enable
from kubefed_py.admin.plane import connect
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import CLAIMS
from kubefed_py.objects import Key, Resource
from kubefed_py.status import pacing

DATABASES = Resource("health.example.com", "v1", "databases", "Database")
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet")
STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)


@pytest.fixture
async def enabled(fleet):
    """Enables a type, until the test ends."""
    kinds = set()

    async def enabled(target):
        async with connect(fleet.kubeconfig) as plane:
            await enable(plane, EnableRequest(target.name))
        kinds.add(kind := FederatedType.wrapping(target))
        return kind

    yield enabled
    for each in fleet.created:
        if each.kind in kinds:
            await each.discard()
            await each.gone()
    fleet.created[:] = [each for each in fleet.created if each.kind not in kinds]
    for kind in kinds:
        await fleet.host.delete(TYPE_CONFIGS, system(kind.name))
        await custom.uninstall(fleet.host, kind.federated.name)


@pytest.fixture
async def databases(fleet):
    """A custom kind. Only the first member's CRD has a status."""
    clusters = (fleet.host, *fleet.members[:2])
    crds = [definition(with_status=each is fleet.members[0]) for each in clusters]
    await asyncio.gather(*map(custom.install, clusters, crds))
    yield DATABASES
    await asyncio.gather(*(custom.uninstall(each, DATABASES.name) for each in clusters))


def definition(*, with_status):
    crd = custom.definition(DATABASES)
    if with_status:
        version = crd["spec"]["versions"][0]
        fields = version["schema"]["openAPIV3Schema"]["properties"]
        fields["status"], version["subresources"] = fields["spec"], {"status": {}}
    return crd


async def verdicts(obj, *expected):
    """Wait until each member, in order, has this health and reason. Return their entries."""

    async def check():
        found = await obj.get()
        assert found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"]
        entries = found["status"].get("clusters", [])
        said = [f"{each['health']} {each.get('reason', '')}".strip() for each in entries]
        assert said == list(expected), entries
        return entries

    return await eventually(check)


async def test_a_custom_resource_is_judged_by_its_controller(fleet, namespace, databases, enabled):
    first, second, _ = fleet.members
    kind, key = await enabled(databases), Key(namespace, "db")
    obj = await fleet.create(kind, key, template={"spec": {"size": 1}}, placement=on(first, second))

    async def report(**condition):
        await first.patch(*obj.copy, {"status": {"conditions": [condition]}}, "status")

    entries = await verdicts(obj, "Progressing NoStatus", "Healthy")
    assert "check that its controller runs" in entries[0]["message"]
    await report(type="Available", status="False", reason="NoQuorum")
    await verdicts(obj, "Progressing NoQuorum", "Healthy")
    await report(type="Ready", status="True")
    await obj.ready()

    await obj.edit(template={"spec": {"size": 2}})
    await verdicts(obj, "Progressing NotObserved", "Healthy")
    await report(type="Ready", status="True", observedGeneration=2)
    await obj.ready()

    upgrade = {"spec": definition(with_status=True)["spec"]}
    await second.patch(CRDS, Key("", databases.name), upgrade)
    await verdicts(obj, "Healthy", "Progressing NoStatus")


async def test_the_age_of_a_change_goes_by_the_members_clock(fleet, namespace, databases, enabled):
    member, key = fleet.members[0], Key(namespace, "db")

    async def an_hour_on(request):
        async with await link.http.forward(request) as real:
            date = formatdate(time.time() + 3600, usegmt=True)
            return web.json_response(await real.json(), headers={"Date": date})

    async with proxied(fleet, member) as link:
        with link.http.meddling(only(lambda request: request.path == "/version", an_hour_on)):
            spec = {"template": {"spec": {"size": 1}}, "placement": on(member)}
            obj = await fleet.create(await enabled(databases), key, **spec)
            await obj.propagated(member)
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            await member.patch(*obj.copy, {"status": ready}, "status")
            await obj.edit(template={"spec": {"size": 2}})
            status = await obj.propagated(member)
            # By our clock, the old status would not count for another 20 s.
            assert status["clusters"][0]["health"] == "Healthy"


async def test_expressions_replace_the_conventions(fleet, namespace, databases, enabled):
    first = fleet.members[0]
    kind, key = await enabled(databases), Key(namespace, "db")
    config = system(kind.name)
    obj = await fleet.create(kind, key, template={"spec": {"size": 1}}, placement=on(first))
    await obj.propagated(first)
    copy = await first.patch(*obj.copy, {"status": {"mood": "sour"}}, "status")
    await obj.ready()

    async def judge_by(**health):
        edited = await fleet.host.patch(TYPE_CONFIGS, config, {"spec": {"health": health}})
        expected = {
            "status/observedGeneration": edited["metadata"]["generation"],
            "status/propagationController": "Running",
        }
        return (await fleet.host.has(TYPE_CONFIGS, config, expected))["status"].get("message")

    assert await judge_by(current="status.mood == 'fine'", failed="status.mood == 'sour'") is None
    assert "spec.health.failed" in (await obj.stalled("Failed"))["message"]
    assert await first.get(*obj.copy) == copy

    assert "spec.health.failed: is not valid CEL" in await judge_by(failed="status.mood ==")
    await obj.edit(template={"spec": {"size": 2}})
    await first.patch(*obj.copy, {"status": {"mood": "fine"}}, "status")
    await verdicts(obj, "Progressing InvalidHealthCheck")
    await first.has(*obj.copy, {"spec/size": 2})

    assert await judge_by(failed=None) is None
    await obj.ready()
    await enabled(databases)
    await fleet.host.has(
        TYPE_CONFIGS, config, {"spec/health": {"current": "status.mood == 'fine'"}}
    )


async def test_pods_that_never_start_are_not_healthy_on_delete(fleet, namespace, enabled):
    first, second, _ = fleet.members
    template = workload(1)
    template["spec"] |= {"serviceName": "web", "updateStrategy": {"type": "OnDelete"}}
    obj = await fleet.create(
        await enabled(STATEFUL_SETS),
        Key(namespace, "web"),
        template=template,
        placement=on(first, second),
        overrides=[override(second, ("/spec/template/spec/containers/0/image", "nginx:broken"))],
    )
    await second.has(*obj.copy, {"status/replicas": 1})
    await first.has(*obj.copy, {"status/readyReplicas": 1})
    await verdicts(obj, "Healthy", "Progressing ImagePullBackOff")


async def test_what_is_meant_to_wait_blocks_nothing(fleet, namespace, enabled):
    first, second, _ = fleet.members
    key, name, both = Key(namespace, "a"), unique("late"), on(first, second)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    late = STORAGE_CLASSES.manifest(
        Key("", name), provisioner="example.com/disk", volumeBindingMode="WaitForFirstConsumer"
    )
    await first.create(STORAGE_CLASSES, late)
    template = {"spec": {"storageClassName": name, **size}}
    claim = await fleet.create(await enabled(CLAIMS), key, template=template, placement=both)
    suspended = await fleet.create("Job", key, template=job(suspend=True), placement=both)
    await suspended.ready()
    await verdicts(claim, "Healthy WaitForFirstConsumer", "Progressing NotBound")

    await second.create(STORAGE_CLASSES, late)
    await first.delete(STORAGE_CLASSES, Key.of(late))
    await verdicts(claim, "Progressing NotBound", "Healthy WaitForFirstConsumer")
    await second.delete(STORAGE_CLASSES, Key.of(late))


async def test_each_member_has_its_health_and_a_failure_stalls(fleet, namespace):
    first, second, _ = fleet.members
    obj = await fleet.create(
        "Deployment",
        Key(namespace, "web"),
        template=workload(2),
        placement=on(first, second),
        overrides=[
            override(
                second,
                ("/spec/template/spec/containers/0/image", "nginx:broken"),
                ("/spec/progressDeadlineSeconds", 2),
            )
        ],
    )
    # The first news of the failure, at which `wait` ends, has the cause.
    said = (await obj.stalled("Failed"))["message"]
    assert said.startswith(f'{second.name}: cannot pull image "nginx:broken"')
    expected = {"status/clusters/0/health": "Healthy"}
    status = (await fleet.host.has(obj.kind.federated, obj.key, expected))["status"]
    gist = ("health", "reason", "readyReplicas", "desiredReplicas")
    assert [[entry.get(field) for field in gist] for entry in status["clusters"]] == [
        ["Healthy", None, 2, 2],
        ["Failed", "ImagePullBackOff", 0, 2],
    ]
    table = await fleet.host.kubectl("-n", namespace, "get", "federateddeployments")
    assert table.out.split()[:5] == ["NAME", "PROPAGATED", "REASON", "READY", "STATUS"]
    assert "it has failed with ProgressDeadlineExceeded" in table.out

    await obj.edit(overrides=None)
    await obj.ready()
    assert [each["type"] for each in (await obj.get())["status"]["conditions"]] == [
        "Propagation",
        "Ready",
    ]


async def test_flapping_health_causes_a_bounded_rate_of_writes(fleet, namespace):
    template = nowhere(workload(100))
    template["spec"]["paused"] = True  # no pods; its controller keeps correcting our counts
    key = Key(namespace, "web")
    obj = await fleet.create("Deployment", key, template=template, placement=on(*fleet.members))
    await obj.propagated(*fleet.members)
    await fleet.settled()
    before, began = await fleet.host.writes(), time.monotonic()

    async def flap(member):
        flaps = 0
        while time.monotonic() < began + 8:
            flaps += 1
            counts = dict.fromkeys(("replicas", "readyReplicas"), flaps % 100)
            await member.patch(*obj.copy, {"status": counts}, "status")
            await asyncio.sleep(0.05)
        return flaps

    flaps = sum(await asyncio.gather(*map(flap, fleet.members)))
    writes = (await fleet.host.writes() - before)["federateddeployments/status"]
    assert 0 < writes <= pacing.BURST + (time.monotonic() - began) / pacing.SUSTAINED < flaps
