"""ReplicaSchedulingPreference."""

import base64
import json
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import pytest

from e2e.harness.cluster import at
from e2e.harness.federated import on, override
from e2e.harness.fleet import EVERYWHERE, system
from e2e.harness.templates import nowhere, workload
from e2e.harness.waiting import consistently, eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.kube.builtin import CLUSTER_ROLES, PODS, SECRETS
from kubefed_py.objects import Key, Resource, dig

QUICK = {"controllerDuration": {"availableDelay": "1s", "unavailableDelay": "1s"}}
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
QUOTAS = Resource("", "v1", "resourcequotas", "ResourceQuota")


@pytest.fixture
def key(namespace):
    return Key(namespace, "web")


async def prefer(fleet, key, **spec):
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 6, **spec}
    await fleet.host.apply(PREFERENCES, PREFERENCES.manifest(key, spec=spec))


async def counts(members, obj):
    return [dig(await member.find(*obj.copy), "spec", "replicas") for member in members]


async def pods_in(member, key):
    return {pod["metadata"]["uid"] for pod in await member.items(PODS, key.namespace)}


async def reach(members, obj, expected):
    async def check():
        assert await counts(members, obj) == expected

    await eventually(check)


async def stay(members, obj, expected, seconds=2):
    async def check():
        assert await counts(members, obj) == expected

    await consistently(check, seconds)


async def test_a_preference_replaces_placement_until_it_is_deleted(fleet, key):
    first, second, _ = fleet.members
    overrides = [override(first, ("/spec/replicas", 5))]
    obj = await fleet.create(
        "Deployment", key, template=workload(1), placement=on(first, second), overrides=overrides
    )
    await obj.propagated(first, second)
    written = await obj.get()

    await prefer(fleet, key)
    await reach(fleet.members, obj, [5, 1, 0])
    await prefer(
        fleet, key, rebalance=True, clusters={"*": {"weight": 1}, second.name: {"weight": 4}}
    )
    await reach(fleet.members, obj, [1, 4, 1])
    await obj.propagated(*fleet.members)
    assert (await obj.get())["spec"] == written["spec"]

    for mistake, reason in (
        ({"clusters": {"*": {"weight": -1}}}, "InvalidPreference"),
        ({"targetKind": "FederatedDeploymnet"}, "InvalidTargetKind"),
    ):
        await prefer(fleet, key, **mistake)
        await fleet.host.has(PREFERENCES, key, {"status/conditions/0/reason": reason})
        await stay(fleet.members, obj, [1, 4, 1], 0.5)

    await fleet.host.delete(PREFERENCES, key)
    await reach(fleet.members, obj, [5, 1, None])


async def test_replicas_leave_a_member_only_for_one_that_takes_them(fleet, key, tmp_path):
    first, second, third = fleet.members
    for member, limited in ((second, "count/deployments.apps"), (third, "pods")):
        quota = QUOTAS.manifest(key, spec={"hard": {limited: "0"}})
        await eventually(partial(member.create, QUOTAS, quota))
        await member.has(QUOTAS, key, {"status/used": {limited: "0"}})
    obj = await fleet.create("Deployment", key, template=workload(6), placement=on(first))
    await obj.ready()
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 6, "rebalance": True}
    (file := tmp_path / "rsp.json").write_text(json.dumps(PREFERENCES.manifest(key, spec=spec)))
    beyond = f"places copies in {second.name}, {third.name}"
    assert beyond in (await fleet.kubefedctl("validate", "-f", str(file))).err

    async def refused():
        assert await counts([first], obj) == [6]
        stored = await fleet.host.get(PREFERENCES, key)
        said = at(stored, "status/conditions/0/message") or ""
        assert f"{second.name} (CreationFailed), {third.name} (FailedCreate)" in said
        return stored

    await prefer(fleet, key, **spec)
    stored = await eventually(refused)
    assert at(stored, "status/conditions/0/reason") == "ReplicasRefused"
    assert beyond in stored["status"]["warnings"][0]
    assert (await obj.get())["status"]["warnings"] == stored["status"]["warnings"]
    await fleet.controller.restart()
    await stay(fleet.members, obj, [6, None, 2])
    assert await fleet.host.get(PREFERENCES, key) == stored

    await prefer(fleet, key, rebalance=True, totalReplicas=3)
    await reach(fleet.members, obj, [3, None, 1])
    for member in (second, third):
        await member.delete(QUOTAS, key)
    await reach(fleet.members, obj, [1, 1, 1])
    await fleet.host.has(PREFERENCES, key, {"status/conditions/0/status": "True"})


@asynccontextmanager
async def paused(fleet, member, _):
    async with fleet.annotated(names.PAUSED_ANNOTATION, member):
        yield "Paused"


@asynccontextmanager
async def opted_out(_, member, key):
    await member.patch(DEPLOYMENTS, key, {"metadata": {"labels": {names.MANAGED_LABEL: "false"}}})
    yield "ManagedLabelFalse"
    await member.patch(DEPLOYMENTS, key, {"metadata": {"labels": {names.MANAGED_LABEL: None}}})


@asynccontextmanager
async def forbidden(_fleet, member, _key):
    [role] = [
        Key.of(each)
        for each in await member.items(CLUSTER_ROLES)
        if each["metadata"]["name"].startswith("kubefed-controller-manager:")
    ]
    rules = (await member.get(CLUSTER_ROLES, role))["rules"]
    blind = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch", "create", "patch"]}
    core = {"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}
    await member.patch(CLUSTER_ROLES, role, {"rules": [blind, core, *rules[1:]]})
    try:
        yield "RetrievalFailed"
    finally:
        await member.patch(CLUSTER_ROLES, role, {"rules": rules})


@pytest.mark.parametrize("obstacle", [None, paused, opted_out, forbidden])
async def test_an_adopted_workload_is_scaled_down_only_as_others_are_ready(fleet, key, obstacle):
    first, *others = fleet.members
    for member in others:
        quota = QUOTAS.manifest(key, spec={"hard": {"pods": "0"}})
        await eventually(partial(member.create, QUOTAS, quota))
        await member.has(QUOTAS, key, {"status/used": {"pods": "0"}})
    await eventually(partial(first.create, DEPLOYMENTS, DEPLOYMENTS.manifest(key, **workload(3))))
    await first.has(DEPLOYMENTS, key, {"status/readyReplicas": 3})
    running = await pods_in(first, key)

    await prefer(fleet, key, totalReplicas=3, rebalance=True)
    async with obstacle(fleet, first, key) if obstacle else nullcontext() as code:
        obj = await fleet.create("Deployment", key, template=workload(1), placement=EVERYWHERE)
        await obj.reports({first: code, **dict.fromkeys(others)})
    await obj.propagated(*fleet.members)
    await stay([first], obj, [3], 0.5)
    assert await pods_in(first, key) == running

    for member in others:
        await member.delete(QUOTAS, key)
    await fleet.host.has(PREFERENCES, key, {"status/conditions/0/status": "True"})

    async def has_moved():
        assert sum(await counts(fleet.members, obj)) == 3

    await eventually(has_moved)


async def test_replicas_go_only_where_the_namespace_is_and_wait_for_a_plan(fleet):
    first, second, third = fleet.members
    namespace = await fleet.namespace(on(first, second))
    key = namespace.key
    await prefer(fleet, key, targetKind="FederatedReplicaSet", totalReplicas=-1)
    await fleet.host.has(PREFERENCES, key, {"status/conditions/0/status": "False"})
    obj = await fleet.create("ReplicaSet", key, template=workload(1), placement=EVERYWHERE)
    await obj.reports({first: "Pending", second: "Pending"})
    assert await counts(fleet.members, obj) == [None] * 3
    await prefer(fleet, key, targetKind="FederatedReplicaSet")
    await reach(fleet.members, obj, [3, 3, None])
    await namespace.edit(placement=on(first, third))
    await reach(fleet.members, obj, [3, None, 3])


async def test_replicas_leave_a_dead_member_but_not_one_that_refuses_us(fleet, key):
    *living, sick = fleet.members
    secret = system(
        (await fleet.host.get(CLUSTERS, system(sick.name)))["spec"]["secretRef"]["name"]
    )
    token = (await fleet.host.get(SECRETS, secret))["data"]
    await prefer(fleet, key, rebalance=True)
    obj = await fleet.create("Deployment", key, template=workload(), placement=EVERYWHERE)
    await reach(fleet.members, obj, [2, 2, 2])
    uid = (await sick.get(*obj.copy))["metadata"]["uid"]
    settled = await fleet.host.get(PREFERENCES, key)

    async with fleet.configured(QUICK):
        await fleet.host.patch(
            SECRETS, secret, {"data": {"token": base64.b64encode(b"no").decode()}}
        )
        try:
            await fleet.readiness(sick, ready=False)
            await stay(fleet.members, obj, [2, 2, 2], 3)
        finally:
            await fleet.host.patch(SECRETS, secret, {"data": token})
        await fleet.readiness(sick)
        assert await fleet.host.get(PREFERENCES, key) == settled

        async with fleet.down(sick):
            await reach(living, obj, [3, 3])
            await obj.reports({**dict.fromkeys(living), sick: "ClusterNotReady"})
        await reach(fleet.members, obj, [2, 2, 2])
    assert (await sick.get(*obj.copy))["metadata"]["uid"] == uid


async def test_the_last_member_back_from_our_own_outage_is_not_taken_for_dead(fleet, key):
    first, second, last = fleet.members
    await prefer(fleet, key)
    obj = await fleet.create("Deployment", key, template=workload(), placement=EVERYWHERE)
    await reach(fleet.members, obj, [2, 2, 2])
    settings = {
        "controllerDuration": {"unavailableDelay": "6s"},
        "clusterHealthCheck": {"period": "1s", "timeout": "2s", "failureThreshold": 1},
    }
    async with fleet.configured(settings), fleet.frozen(last, wait=False):
        async with fleet.frozen(second, wait=False):
            await fleet.readiness(last, ready=False)
            await stay([first], obj, [2], 7)
        await fleet.readiness(second)
        await stay([first, second], obj, [2, 2], 1.5)
        await reach([first, second], obj, [3, 3])
    await fleet.readiness(last)


async def test_replicas_leave_a_member_where_they_cannot_be_scheduled(fleet, key):
    full = fleet.members[2]
    await prefer(fleet, key)
    obj = await fleet.create("Deployment", key, template=nowhere(workload()), placement=EVERYWHERE)
    await full.has(*obj.copy, {"status/replicas": 2})
    stuck = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [{**stuck, "lastTransitionTime": "2020-01-01T00:00:00Z"}]}
    for pod in await full.items(PODS, key.namespace):
        await full.patch(PODS, Key.of(pod), {"status": status}, "status")
    await reach(fleet.members, obj, [3, 3, 0])
