"""Taking a Helm release over and handing it back, as docs/adopting.md tells it."""

import json

import pytest

from e2e.harness.cluster import at
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.helm import run_helm, write_chart
from e2e.harness.templates import data, workload
from kubefed_py.kube.builtin import PODS, SECRETS
from kubefed_py.objects import Key

DEPLOYMENTS, SERVICES = KINDS["Deployment"].target, KINDS["Service"].target
IMAGE = "spec/template/spec/containers/0/image"


def chart(key, image, **values):
    service = {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    return [
        DEPLOYMENTS.manifest(key, **workload(1, image=image)),
        SERVICES.manifest(key, spec=service),
        SECRETS.manifest(key, **data(**values)),
    ]


@pytest.mark.parametrize("major", [3, 4])
async def test_a_release_is_adopted_changed_and_handed_back(fleet, namespace, tmp_path, major):
    member, key = fleet.members[0], Key(namespace, "web")

    async def helm(*arguments):
        where = (f"--kubeconfig={fleet.kubeconfig}", f"--kube-context={member.name}")
        return (await run_helm(*arguments, "-n", namespace, *where, major=major)).out

    async def pods():
        return [pod["metadata"]["uid"] for pod in await member.items(PODS, namespace)]

    await helm("install", "web", write_chart(tmp_path, chart(key, "nginx:1", a="MQ==", b="Mg==")))
    await member.has(DEPLOYMENTS, key, {"status/readyReplicas": 1})
    running, service = await pods(), await member.get(SERVICES, key)
    spec = (await member.get(DEPLOYMENTS, key))["spec"]

    manifest = await helm("get", "manifest", "web")
    wrapped = await fleet.kubefedctl("federate", "-f-", "-n", namespace, "-ojson", stdin=manifest)
    items = json.loads(wrapped.out)["items"]
    for item in items:
        item["spec"]["placement"] = on(member)
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    shown = await fleet.kubefedctl("diff", "-f-", stdin=listed, check=False)
    assert shown.out.splitlines()[-1] == "3 adopted, 0 unchanged"
    await fleet.host.kubectl("apply", "-f-", stdin=listed)
    objects = [Federated(fleet.host, KINDS[k], key) for k in ("Deployment", "Secret", "Service")]
    for obj in objects:
        await obj.ready()
    assert (await member.get(DEPLOYMENTS, key))["spec"] == spec
    assert (await member.get(SERVICES, key))["spec"] == service["spec"]
    assert await pods() == running

    await objects[0].edit(template=workload(1, image="nginx:2", args=["added"]))
    await objects[1].edit(template=data(a="Mw==", b=None))
    await member.has(DEPLOYMENTS, key, {IMAGE: "nginx:2"})
    await member.has(SECRETS, key, data(a="Mw=="))

    await fleet.kubefedctl("orphaning-deletion", "enable", "-f-", stdin=listed)
    await fleet.host.kubectl("delete", "-f-", stdin=listed)
    for obj in objects:
        assert "kubefed.io/managed" not in (await member.get(*obj.copy))["metadata"]["labels"]
    await helm("upgrade", "web", write_chart(tmp_path, chart(key, "nginx:3", a="NA==")))
    live = await member.has(DEPLOYMENTS, key, {IMAGE: "nginx:3"})
    await member.has(SECRETS, key, data(a="NA=="))
    # Helm 3 leaves what none of its releases had.
    assert at(live, "spec/template/spec/containers/0/args") == {3: ["added"], 4: None}[major]


async def test_kubectl_can_apply_what_was_kept_or_detached(fleet, namespace):
    member = fleet.members[0]

    async def apply(obj):
        manifest = obj.kind.target.manifest(obj.key, **data(a="MA==", b="MA=="))
        await member.kubectl("apply", "--server-side", "-f-", stdin=json.dumps(manifest))

    kept, detached = [
        await fleet.create(
            "Secret", Key(namespace, name), template=data(a="MQ=="), placement=on(member)
        )
        for name in ("kept", "detached")
    ]
    await kept.propagated(member)
    await kept.edit(placement={"clusters": None, "clusterSelector": {"matchLabels": {"no": "ne"}}})
    await kept.reports({member: "RemovalHeld"})
    await fleet.kubefedctl("removals", "keep", member.name, "federatedsecret/kept", "-n", namespace)
    await member.has(*kept.copy, {"metadata/labels/kubefed.io~1managed": None})
    await apply(kept)

    await detached.propagated(member)
    async with fleet.controller.stopped():
        await fleet.kubefedctl("detach")
        await apply(detached)
    # A controller that comes back takes it over again.
    await member.has(*detached.copy, data(a="MQ=="))
