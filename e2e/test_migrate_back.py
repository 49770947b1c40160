"""Stopping us and starting KubeFed: after `migrate-back`, nobody notices."""

import asyncio
import re
from datetime import UTC, datetime

import pytest

from e2e.harness.federated import on, override
from e2e.harness.fleet import EVERYWHERE, system
from e2e.harness.kubefed import KubeFed, crds_replaced, versions_crd
from e2e.harness.templates import data, job, workload
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.kube.builtin import LEASES, SECRETS
from kubefed_py.objects import Key
from kubefed_py.preview.difference import differences

MANUAL = {"waves": [{"name": "all", "clusterSelector": {}, "approval": "Manual"}]}


@pytest.fixture(scope="module", autouse=True)
async def _versions(shared_fleet):
    async with crds_replaced(shared_fleet.host, [versions_crd()]):
        yield


async def copies(fleet, objects):
    return {(m, *obj.copy): await m.find(*obj.copy) for m in fleet.members for obj in objects}


async def assert_unchanged(fleet, objects, before):
    for where, new in (await copies(fleet, objects)).items():
        old = before[where]
        assert (old is None) == (new is None), where
        if old:
            assert (new["metadata"]["uid"], differences(old, new)) == (old["metadata"]["uid"], [])


async def test_kubefed_then_changes_nothing_and_neither_does_a_second_takeover(fleet):
    first, second, third = fleet.members
    host, home = fleet.host, await fleet.namespace(on(first, second))
    namespace = home.key.name

    def create(kind, name, template, placement=EVERYWHERE, **spec):
        key = Key(namespace, name)
        return fleet.create(kind, key, template=template, placement=placement, **spec)

    # KubeFed's planner would give a share to the third member, which lacks the namespace.
    wish = {"targetKind": "FederatedDeployment", "totalReplicas": 3, "rebalance": True}
    await host.create(PREFERENCES, PREFERENCES.manifest(Key(namespace, "shared"), spec=wish))
    shared = await create("Deployment", "shared", workload(1), on(first))
    unscaled = workload()
    del unscaled["spec"]["replicas"]
    name = unscaled["spec"]["template"]["spec"]["containers"][0]["name"]
    container = f"/spec/template/spec/containers/name={name}"
    level = {"op": "add", "path": f"{container}/env/name=A", "value": {"name": "A", "value": "1"}}
    mirror = {"name": "*", "newName": "${cluster.name}.example.com"}
    by_name = [EVERYWHERE | {"clusterOverrides": [level], "images": [mirror]}]
    scaled = await create("Deployment", "scaled", unscaled, on(first), overrides=by_name)
    for_all = [
        {"path": "/data/name", "valueTemplate": "in ${cluster.name}"},
        {"path": "/data/level", "value": "all"},
    ]
    overrides = [EVERYWHERE | {"clusterOverrides": for_all}, override(first, ("/data/level", "1"))]
    settings = await create("ConfigMap", "settings", data(a="1"), overrides=overrides, rollout={})
    blank = await create("ConfigMap", "blank", data(a="1"), on(second, "nowhere"))
    needs = [{"kind": "FederatedConfigMap", "name": "settings"}]
    secret = await create("Secret", "plain", {"stringData": {"a": "1"}}, dependsOn=needs)
    once = await create("Job", "once", job())
    ports = {"type": "NodePort", "ports": [{"port": 80}]}
    objects = [home, shared, scaled, settings, blank, secret, once]
    objects.append(await create("Service", "web", {"spec": ports}))
    for obj in objects:
        await obj.ready()
    await blank.edit(placement=None)
    await first.patch(*scaled.copy, {"spec": {"replicas": 0}}, "scale")
    await first.kubectl("rollout", "restart", "-n", namespace, "deployment/scaled")
    await first.has(*scaled.copy, {"metadata/annotations/deployment.kubernetes.io~1revision": "2"})
    for obj in (home, once):
        await second.patch(*obj.copy, {"metadata": {"labels": {"team": "theirs"}}})
    # What earlier tests deleted may still be on its way out.
    await eventually(lambda: fleet.kubefedctl("migrate-back", "--dry-run"), 30)

    async def stored():
        return [await obj.get() for obj in objects], await host.items(PREFERENCES, namespace)

    async with fleet.controller.stopped(), KubeFed(fleet) as kubefed:
        before, on_host = await copies(fleet, objects), await stored()
        planned = (await fleet.kubefedctl("migrate-back", "--dry-run")).err
        assert await stored() == on_host
        done = (await fleet.kubefedctl("migrate-back")).err
        print(done)
        assert done == planned.replace(" (dry run)", "")
        on_host = await stored()
        again = await fleet.kubefedctl("migrate-back")
        assert (again.out, again.err) == ("KubeFed can take over now\n", "")
        assert await stored() == on_host

        for obj in objects:
            await kubefed.sync(obj)
        await assert_unchanged(fleet, objects, before)
        for obj in on_host[0]:
            assert [each["type"] for each in obj["status"]["conditions"]] == ["Propagation"]
            assert obj["spec"].keys() <= {"template", "placement", "overrides", "retainReplicas"}
            assert not obj["metadata"].get("annotations")
            assert not re.search("name=|images", str(obj["spec"].get("overrides")))
        (preference,) = on_host[1]
        assert preference["status"] == {"observedGeneration": -1}
        assert preference["spec"]["clusters"][third.name]["maxReplicas"] == 0
        assert await host.items(ROLLOUTS, namespace) == []
        assert await host.items(SECRETS, names.SYSTEM_NAMESPACE, names.REVISION_LABEL) == []

        # Under KubeFed the replicas move, so the plan that we had is now wrong.
        await host.patch(PREFERENCES, shared.key, {"spec": {"rebalance": False}})
        counts = ((first, 0), (second, 3))
        await shared.edit(overrides=[override(m, ("/spec/replicas", n)) for m, n in counts])
        await kubefed.sync(shared)
        before = await copies(fleet, objects)

    for obj in objects:
        await obj.ready()
    await assert_unchanged(fleet, objects, before)


async def test_what_no_spec_can_say_is_refused_before_anything_is_written(fleet, namespace):
    first, second, third = fleet.members
    host = fleet.host

    def create(name, home=namespace, kind="ConfigMap", **spec):
        template = data(a="MQ==", b="Mg==")
        return fleet.create(kind, Key(home, name), template=template, placement=on(first), **spec)

    objects = [await create(name) for name in ("fine", "suspended", "waiting", "kept")]
    objects += [await create("midway", rollout={}), await create("secret", kind="Secret")]
    objects.append(await create("lost", "default"))
    objects.append(await fleet.create("ConfigMap", Key(namespace, "moving"), placement=on(third)))
    default = await fleet.create("Namespace", Key("default", "default"), placement=on(first))
    fine, suspended, waiting, kept, midway, secret, _, moving = objects
    for obj in objects:
        await obj.ready()
    await default.delete()
    await fine.edit(placement=None)
    await suspended.edit(suspend=True)
    await kept.annotate({names.DELETE_OPTIONS_ANNOTATION: "not JSON"})
    await kept.delete()
    await waiting.edit(
        placement=on(first, second), dependsOn=[{"kind": "FederatedJob", "name": "x"}]
    )
    await midway.edit(template=data(b=None), rollout=MANUAL)
    await first.patch(*secret.copy, data(theirs="c2VjcmV0"))
    await midway.reports({first: "WaitingForRollout"})
    await eventually(lambda: waits_in(waiting, second))
    spec = {"git": {"url": "https://git.example.com/x"}, "interval": "1h", "placement": on(first)}
    key = Key(namespace, "shop")
    spec |= {"prune": True, "suspend": True}
    await host.create(KUSTOMIZATIONS, KUSTOMIZATIONS.manifest(key, spec=spec))
    await fleet.kubefedctl("pause", third.name)
    try:
        await moving.edit(placement=on())
        result = await fleet.kubefedctl("migrate-back", check=False)
    finally:
        await fleet.kubefedctl("resume", third.name)
        await kept.annotate({names.DELETE_OPTIONS_ANNOTATION: None})
        await host.delete(KUSTOMIZATIONS, key)
        await suspended.edit(suspend=None)

    print(result.err)
    assert result.code == 255
    assert "placement" not in (await fine.get())["spec"]
    lines = dict(line.strip().split(": ", 1) for line in result.err.splitlines())
    assert f"FederatedConfigMap {fine.key}" not in lines
    for subject, cure in {
        f"FederatedConfigMap {suspended.key}": "spec.suspend",
        f"FederatedConfigMap {moving.key}": f"`kubefedctl removals keep {third}`",
        f"FederatedConfigMap {kept.key}": "is being deleted",
        f"FederatedConfigMap {waiting.key}": "WaitingForDependency",
        f"FederatedConfigMap {midway.key}": f"data.b in {first}; let the rollout finish",
        "FederatedConfigMap default/lost": "needs a FederatedNamespace",
        f"FederatedSecret {secret.key}": f"data.theirs in {first}; put that in the spec",
        f"FleetKustomization {key}": "set spec.prune to false",
        f"KubeFedCluster {third}": f"`kubefedctl resume {third}`",
    }.items():
        assert cure in lines[subject]


async def test_it_needs_our_controller_stopped_and_a_token_for_every_member(fleet):
    host, lease = fleet.host, system(names.LEASE_NAME)

    async def renew():
        record = {"holderIdentity": "ours", "leaseDurationSeconds": 60}
        record["renewTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        await host.apply(LEASES, LEASES.manifest(lease, spec=record))

    async def ended():
        await renew()
        assert running.done()

    await renew()
    running = asyncio.create_task(fleet.kubefedctl("migrate-back", check=False))
    try:
        await eventually(ended)
    finally:
        await host.delete(LEASES, lease)
    assert "stop the controller first" in running.result().err

    key = system("tokenless")
    spec = (await host.get(CLUSTERS, system(fleet.members[0].name)))["spec"]
    spec["secretRef"]["name"] = key.name
    await host.create(SECRETS, SECRETS.manifest(key, stringData={"tls.crt": "x"}))
    await host.create(CLUSTERS, CLUSTERS.manifest(key, spec=spec))
    try:
        result = await fleet.kubefedctl("migrate-back", "--dry-run", check=False)
    finally:
        await host.delete(CLUSTERS, key)
        await host.delete(SECRETS, key)
    assert "tokenless: KubeFed reads only the key `token`" in result.err
    assert "tokenless: cannot be checked" in result.err


async def waits_in(obj, member):
    entries = (await obj.get())["status"]["clusters"]
    assert (member.name, "WaitingForDependency") in [(e["name"], e.get("status")) for e in entries]
