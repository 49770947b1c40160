"""Helm's hooks: in order, once for each release and member, and never a test at install."""

import json

import pytest

from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import ACCOUNT, binding, config_map, deployment, tenant_in
from e2e.harness.federated import KINDS, Federated, message, on
from e2e.harness.templates import data, job, nowhere
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, EVENTS, PODS, SECRETS
from kubefed_py.objects import Key

IMAGE = "spec/template/spec/containers/0/image"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as made:
        yield made


def hook(name, events, weight=0, template=None):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, **(template or job())}


def chart(*objects):
    return {f"templates/{at}.yaml": json.dumps(each) for at, each in enumerate(objects)}


async def ran(member, namespace, **counts):
    """Wait until the Job controller has begun just these Jobs, each so many times."""

    async def check():
        about = [each["involvedObject"] for each in await member.items(EVENTS, namespace)]
        begun = list(
            {each["uid"]: each["name"] for each in about if each["kind"] == "Job"}.values()
        )
        assert {name: begun.count(name) for name in begun} == counts

    await eventually(check)


def helm_record(key, status="deployed"):
    """The Secret in which Helm keeps the first revision of a release."""
    labels = {"owner": "helm", "name": key.name, "status": status, "version": "1"}
    name = f"sh.helm.release.v1.{key.name}.v1"
    return SECRETS.manifest(Key(key.namespace, name), {"labels": labels})


async def end(member, key, phase, was="Pending", **status):
    """Play the kubelet for the Pod of a Job that no node takes."""

    async def waiting():
        pending = [
            pod["metadata"]["name"]
            for pod in await member.items(PODS, key.namespace)
            if pod["metadata"]["labels"].get("job-name") == key.name
            and pod["status"]["phase"] == was
        ]
        assert pending
        return pending[0]

    patch = json.dumps({"status": {"phase": phase, **status}})
    pod = ("pod", await eventually(waiting), "-n", key.namespace)
    await member.kubectl("patch", *pod, "--subresource=status", "--type=merge", "-p", patch)


async def test_hooks_from_a_failed_install_to_an_undo(fleet, tenant):
    first, second, third = fleet.members
    namespace, key = tenant.namespace, tenant.key
    web, gate = tenant.federated("Deployment", "web"), tenant.federated("Job", "gate")
    role = Federated(fleet.host, KINDS["ClusterRole"], Key("", namespace))
    rule = {"apiGroups": [names.TYPES_GROUP], "resources": ["*"], "verbs": ["*"]}
    await fleet.host.create(CLUSTER_ROLES, CLUSTER_ROLES.manifest(role.key, rules=[rule]))
    bound = binding(CLUSTER_ROLE_BINDINGS, role.key, namespace, key(ACCOUNT))
    await fleet.host.create(CLUSTER_ROLE_BINDINGS, bound)
    rights = {"annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}
    files = chart(
        CLUSTER_ROLES.manifest(Key("", f"{namespace}-hook"), rights),
        hook("seed", "pre-install", -1, job(ttlSecondsAfterFinished=0)),
        hook("gate", "pre-install,pre-upgrade", 0, nowhere(job(backoffLimit=0))),
        deployment("web", "nginx:{{ .Values.tag }}"),
        config_map("facts", upgrade="{{ .Release.IsUpgrade }}"),
        hook("done", "post-install,post-upgrade"),
        hook("wipe", "pre-delete"),
    )
    facts, seed = tenant.federated("ConfigMap", "facts"), tenant.federated("Job", "seed")
    async with chart_server() as server:
        server.publish("app", "1.0.0", files)
        source = {"repository": server.url, "name": "app"}
        release = await tenant.install(
            "app", source, placement=on(first), values={"tag": "0"}, wait=True, prune=True
        )

        await end(first, key("gate"), "Failed")
        await web.reports({first: "DependencyFailed"})
        await first.has(CLUSTER_ROLES, Key("", f"{namespace}-hook"))
        await ran(first, namespace, seed=1, gate=1)
        [warning] = (await release.get())["status"]["warnings"]
        assert "Job wipe is skipped: it is a Helm hook for pre-delete" in warning

        # Corrected values try the install again. A post-hook waits for a healthy workload.
        await release.edit(values={"tag": "broken"})
        await end(first, key("gate"), "Succeeded")
        await first.has(*web.copy, {IMAGE: "nginx:broken"})
        await tenant.federated("Job", "done").reports({first: "WaitingForDependency"})
        await release.edit(values={"tag": "1"})
        await end(first, key("gate"), "Succeeded")
        await release.reports()
        await ran(first, namespace, seed=3, gate=3, done=1)

        # That the install is over is no cause to fetch and render the chart again.
        archives = [each for each in server.requests if ".tgz" in str(each)]
        await release.request()
        assert [each for each in server.requests if ".tgz" in str(each)] == archives != []

        # A member that has left starts with an install again, though its values are the same.
        await release.edit(placement=on(first, third))
        await end(third, key("gate"), "Succeeded")
        await release.reports()
        await release.edit(placement=on(first))
        await release.reports()
        await third.lacks(*gate.copy)
        await release.edit(placement=on(first, third))
        await end(third, key("gate"), "Succeeded")
        await ran(third, namespace, seed=2, gate=2, done=2)
        await release.edit(placement=on(first))
        await release.reports()
        await third.lacks(*gate.copy)

        # Neither a restart nor a new member is a release for the first.
        await fleet.controller.restart()
        await release.edit(placement=on(first, second))
        await end(second, key("gate"), "Succeeded")
        await release.reports()
        await first.has(*facts.copy, {"data/upgrade": "false"})

        # An upgrade of one member, which its hook's last run must not let through.
        await release.edit(overrides=[{"clusterName": second.name, "values": {"tag": "2"}}])
        await web.reports({first: None, second: "WaitingForDependency"})
        await ran(second, namespace, seed=1, gate=2, done=1)
        await second.has(*web.copy, {IMAGE: "nginx:1"})
        await end(second, key("gate"), "Succeeded")
        await release.reports()
        await second.has(*facts.copy, {"data/upgrade": "true"})
        await ran(first, namespace, seed=3, gate=3, done=1)
        await ran(second, namespace, seed=1, gate=2, done=2)

        # A failed hook stops a rollout, and an undo runs nothing.
        await release.edit(rollout={})
        await release.reports()
        await release.edit(values={"tag": "3"})
        await end(first, key("gate"), "Failed")
        await release.reports("RolloutStopped")
        undo = ("rollout", "undo", "fleethelmrelease/app", "-n", namespace)
        await fleet.kubefedctl(*undo)
        await first.lacks(*gate.copy)
        await first.has(*web.copy, {IMAGE: "nginx:1"})

        # The next release prunes the install's hook, which an undo brings back as done.
        await release.edit(values={"tag": "4"})
        await end(first, key("gate"), "Succeeded")
        await release.reports()
        await seed.gone()
        await fleet.kubefedctl(*undo)
        await first.has(*web.copy, {IMAGE: "nginx:1"})
        await seed.reports({first: None})
        await ran(first, namespace, seed=3, gate=5, done=2)
        await ran(second, namespace, seed=1, gate=2, done=2)

        # A member in which Helm has the release starts with an upgrade.
        await third.create(SECRETS, helm_record(release.key))
        await release.edit(placement=on(third), rollout=None, values={"tag": "5"})
        await ran(third, namespace, seed=2, gate=3, done=2)

        # The next release waits for a hook that is running, and so do its objects.
        container = {"name": "main", "image": "nginx:1", "imageID": "", "restartCount": 0}
        running = container | {"ready": True, "state": {"running": {}}}
        await end(third, key("gate"), "Running", containerStatuses=[running])
        await release.edit(values={"tag": "6"})

        async def waits(obj, saying):
            assert saying in json.dumps((await obj.get())["status"])

        await eventually(lambda: waits(gate, "kubectl delete job gate"))
        await eventually(lambda: waits(web, "waits until FederatedJob"))
        await end(third, key("gate"), "Succeeded", was="Running")
        await ran(third, namespace, seed=2, gate=4, done=2)
        assert await third.find(*web.copy) is None
        await end(third, key("gate"), "Succeeded")
        await third.has(*facts.copy, {"data/upgrade": "true"})
        await ran(third, namespace, seed=2, gate=4, done=3)


async def test_another_namespace_shows_only_what_invites_the_dependent(fleet, namespace):
    member = fleet.members[0]
    hidden = Federated(fleet.host, KINDS["ClusterRole"], Key("", f"{namespace}-role"))
    placed, batch = {"placement": on(member), "template": {}}, {"id": "1"}
    needs = [{"kind": "FederatedClusterRole", "name": hidden.key.name, "namespace": ""}]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "a"), dependsOn=needs, batch=batch, **placed
    )
    missing = message(await obj.reports({member: "WaitingForDependency"}), member)
    assert "warnings" not in (await obj.get())["status"]  # every install of a chart has such gaps
    await fleet.create("ClusterRole", hidden.key, batch=batch, **placed)
    await hidden.ready()
    await obj.edit(template=data(a="1"))
    assert message(await obj.reports({member: "WaitingForDependency"}), member) == missing
    for each in (obj, hidden):
        await each.edit(batch={"namespaces": [namespace]})
    await obj.ready()
    await hidden.discard()


async def test_a_folder_leaves_out_a_committed_test_hook(fleet, tenant):
    _, app = await tenant.deliver({"a.yaml": config_map("a"), "b.yaml": hook("check", "test")})
    status = await app.reports()
    assert status["warnings"] == [
        "Job check is skipped: it is a Helm hook for test, and would run at once"
    ]
    [entry] = status["inventory"]["entries"]
    assert entry["id"].endswith("FederatedConfigMap")
