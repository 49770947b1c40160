"""All that an earlier release stored goes on under the checkout, and no member notices."""

import asyncio
import re
import sys
from functools import partial

import pytest

from e2e.harness.cleanup import JUNK, Policies, may
from e2e.harness.commands import run
from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.federated import KINDS, on
from e2e.harness.fleet import EVERYWHERE, system
from e2e.harness.removals import CLAIM, add_config_map, going, held, intact
from e2e.harness.templates import data, workload
from e2e.harness.waiting import consistently, eventually
from e2e.upgrade.installations import EarlierRelease, by_chart, in_sandbox
from kubefed_py.admin.crds import default_crds, feature_crds
from kubefed_py.api.crd_upgrade import is_outdated
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.names import FLEET_INFO_NAME
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.cleanup.models import POLICIES
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, PODS, SECRETS
from kubefed_py.objects import Key, dig
from kubefed_py.sandbox import lifecycle

NAMESPACE = "shop"
DEPLOYMENTS = KINDS["Deployment"].target
CLAIM_TYPE = FederatedType.wrapping(CLAIMS)
# A later sandbox has a default class, and would bind a claim that an earlier one left pending.
UNBOUND = {"spec": CLAIM | {"storageClassName": "none"}}
IMAGE = "spec/template/spec/containers/0/image"
CANARY = {"name": "canary", "clusterSelector": {"matchLabels": {"region": "us-east"}}}
REST = {"name": "rest", "clusterSelector": {}}
WAYS = {
    "stopped-sandbox": partial(in_sandbox, stopped=True),
    "running-sandbox": partial(in_sandbox, stopped=False),
    "chart": by_chart,
}


def key(name):
    return Key(NAMESPACE, name)


@pytest.fixture(scope="module")
async def earlier(tmp_path_factory):
    return await EarlierRelease.install(tmp_path_factory.mktemp("earlier"))


@pytest.fixture(params=WAYS)
async def installation(request, earlier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    try:
        async with WAYS[request.param](earlier, folder) as installed:
            yield installed
            print(log := installed.fleet.controller.log())
            assert "Traceback" not in log
    finally:
        await lifecycle.down(folder)


# Each of these stores one kind of state with the earlier release, and then yields. It goes on after
# the upgrade, to check that the state is whole and still acted on.


async def rollout_midway(fleet, old):
    first, second = fleet.members
    name = ("-n", NAMESPACE, "deploy/gated")
    spec = {"template": workload(2), "placement": EVERYWHERE, "rollout": {"waves": [CANARY, REST]}}
    obj = await fleet.create("Deployment", key("gated"), **spec)
    await obj.ready()
    gated = {"waves": [CANARY, REST | {"approval": "Manual"}]}
    await obj.edit(template=workload(2, image="nginx:2"), rollout=gated)
    await first.has(*obj.copy, {IMAGE: "nginx:2", "status/updatedReplicas": 2})
    yield
    await second.has(*obj.copy, {IMAGE: "nginx:1"})
    await fleet.kubefedctl("rollout", "approve", *name)
    await obj.ready()
    await second.has(*obj.copy, {IMAGE: "nginx:2"})


async def rollout_paused_and_failed(fleet, old):
    first, second = fleet.members
    name = ("-n", NAMESPACE, "deploy/broken")
    rollout = {"waves": [CANARY, REST], "progressDeadline": "10s"}
    spec = {"template": workload(1), "placement": EVERYWHERE, "rollout": rollout}
    obj = await fleet.create("Deployment", key("broken"), **spec)
    await obj.ready()
    await obj.edit(template=workload(1, image="nginx:broken"))
    await obj.condition("Stalled", status="True")
    await old("rollout", "pause", *name)
    yield
    await second.has(*obj.copy, {IMAGE: "nginx:1"})
    assert "paused" in (await fleet.kubefedctl("rollout", "status", *name)).out.lower()
    await fleet.kubefedctl("rollout", "undo", *name)  # only a stored revision has that image
    await first.has(*obj.copy, {IMAGE: "nginx:1"})


async def held_removal(fleet, old):
    first, second = fleet.members
    obj = await fleet.create(CLAIM_TYPE, key("data"), template=UNBOUND, placement=EVERYWHERE)
    await obj.propagated(first, second)
    await obj.edit(placement={"clusterSelector": None, **on(first)})
    await obj.reports({first: None, second: "RemovalHeld"})
    yield
    await intact(second, *obj.copy)
    await held(fleet, 1, "-n", NAMESPACE)
    await fleet.kubefedctl("removals", "approve", second.name, "-n", NAMESPACE)
    await going(second, *obj.copy)


async def replica_plan(fleet, old):
    obj = await fleet.create("Deployment", key("shared"), template=workload(), placement=on())

    async def prefer(weights, total, expected):
        clusters = {m.name: {"weight": w} for m, w in zip(fleet.members, weights, strict=True)}
        spec = {"targetKind": "FederatedDeployment", "totalReplicas": total, "clusters": clusters}
        stored = await fleet.host.apply(PREFERENCES, PREFERENCES.manifest(obj.key, spec=spec))
        seen = {"status/observedGeneration": stored["metadata"]["generation"]}
        await fleet.host.has(PREFERENCES, obj.key, seen)
        for member, count in zip(fleet.members, expected, strict=True):
            await member.has(*obj.copy, {"spec/replicas": count, "status/readyReplicas": count})

    await prefer((3, 1), 4, (3, 1))
    await prefer((1, 1), 4, (3, 1))  # a plan made afresh would be even
    yield
    await prefer((1, 1), 6, (3, 3))


async def delivery(fleet, old, tenant):
    member = fleet.members[1]
    files = {"a.yaml": config_map("a", v="1"), "b.yaml": config_map("b")}
    files["app.yaml"] = deployment("app", "nginx:1")
    repository, app = await tenant.deliver(files, wait=True, rollout={"waves": [CANARY, REST]})
    before = await app.reports()
    yield
    await app.request()
    assert (await app.reports())["inventory"] == before["inventory"]
    await repository.commit({"a.yaml": config_map("a", v="2"), "b.yaml": None})
    await app.request()
    await member.has(CONFIG_MAPS, key("a"), {"data/v": "2"})
    await member.lacks(CONFIG_MAPS, key("b"))


async def cleanup_policy(fleet, old):
    member, policies = fleet.members[0], Policies(fleet)
    await policies.grant(NAMESPACE, may("list delete", "configmaps"))
    policy = await policies.create(NAMESPACE, placement=on(member))
    await policies.reports(policy, {"conditions/0/status": "True"})
    await add_config_map(member, key("junk"), **JUNK)
    await old("cleanup", "run", Key.of(policy).name, "-n", NAMESPACE)
    await member.lacks(CONFIG_MAPS, key("junk"))
    await add_config_map(member, key("more-junk"), **JUNK)  # which no upgrade may take for a run
    ran = (await fleet.host.get(POLICIES, Key.of(policy)))["status"]["clusters"]
    yield
    await policies.reports(policy, {"clusters": ran, "conditions/0/status": "True"})
    assert (await policies.run(policy))[member.name].deleted == 1


async def plain_objects(fleet, old):
    secret = await fleet.create("Secret", key("s"), template=data(a="YQ=="), placement=EVERYWHERE)
    await secret.propagated(*fleet.members)
    yield
    await secret.edit(template=data(a="Yg=="))
    await fleet.members[1].has(*secret.copy, data(a="Yg=="))
    # What is new works, on a default type and on one that the earlier release enabled.
    await fleet.follows_a_source(key("source"), fleet.members[0])
    await fleet.host.has(CONFIG_MAPS, system(FLEET_INFO_NAME))
    one = {"template": UNBOUND, "placement": EVERYWHERE | {"count": 1}}
    counted = await fleet.create(CLAIM_TYPE, key("counted"), **one)

    async def is_in_one_member():
        assert len([each for each in fleet.members if await each.find(*counted.copy)]) == 1

    await eventually(is_in_one_member)
    await consistently(is_in_one_member)


async def in_members(fleet):
    """What runs and what is stored in each member."""
    found = {}
    for member in fleet.members:
        for resource in (PODS, DEPLOYMENTS, CLAIMS, CONFIG_MAPS, SECRETS):
            for obj in await member.items(resource, NAMESPACE):
                restarts = [
                    c["restartCount"] for c in dig(obj, "status", "containerStatuses") or ()
                ]
                content = obj["metadata"]["uid"], obj.get("spec"), obj.get("data"), sum(restarts)
                is_going = "deletionTimestamp" in obj["metadata"]
                found[member.name, resource.kind, Key.of(obj).name] = (*content, is_going)
        # Kubernetes publishes it, but not in an earlier sandbox.
        found.pop((member.name, CONFIG_MAPS.kind, "kube-root-ca.crt"), None)
    return found


async def settled(fleet):
    async def check():
        before = await in_members(fleet)
        await consistently(partial(is_unchanged, fleet, before), 3)
        return before

    return await eventually(check)


async def is_unchanged(fleet, before):
    assert await in_members(fleet) == before


async def test_nothing_is_lost_and_no_pod_restarts(installation, earlier, tmp_path):
    fleet = installation.fleet
    old = partial(earlier.kubefedctl, fleet)
    await old("enable", CLAIMS.name)
    await (await fleet.namespace(name=NAMESPACE)).propagated(*fleet.members)
    async with tenant_in(fleet, NAMESPACE, tmp_path) as tenant:
        kinds = (rollout_midway, rollout_paused_and_failed, held_removal, replica_plan)
        kinds += (partial(delivery, tenant=tenant), cleanup_policy, plain_objects)
        states = [kind(fleet, old) for kind in kinds]
        await asyncio.gather(*map(anext, states))
        before = await settled(fleet)
        assert sum(kind == PODS.kind for _, kind, _ in before) >= 12

        await installation.upgrade()

        enabled = federated_crd(CLAIM_TYPE.federated, TargetTraits())
        for crd in (*default_crds(), *feature_crds(), enabled):
            assert not is_outdated(crd, await fleet.host.get(CRDS, Key.of(crd))), Key.of(crd)
        await tenant.created[0].request()
        await consistently(partial(is_unchanged, fleet, before), 10)
        (example,) = re.findall(
            r"```python\n(.*?)```", (earlier.source / "docs/cli.md").read_text(), re.DOTALL
        )
        ran = await run(sys.executable, "-c", example, env={"KUBECONFIG": str(fleet.kubeconfig)})
        assert "gated" in ran.out
        await asyncio.gather(*(anext(state, None) for state in states))
