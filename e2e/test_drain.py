"""`cordon`, `drain` and `uncordon`."""

import asyncio
from contextlib import asynccontextmanager
from signal import Signals

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.templates import data, slow, workload
from e2e.harness.waiting import eventually
from kubefed_py.admin import maintenance
from kubefed_py.admin.plane import connect
from kubefed_py.api import fleet_info, names
from kubefed_py.api.choice import Choice
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.tasks import Tasks, for_each
from kubefed_py.objects import Key, dig
from kubefed_py.status.availability import Cordon

SETTINGS = data(a="1")


@pytest.fixture
async def plane(fleet, four_members):
    async with connect(fleet.kubeconfig) as plane:
        yield plane
        await maintenance.uncordon(plane, [member.name for member in four_members])


@asynccontextmanager
async def cordoned(plane, *members):
    """What is created meanwhile goes to the other members."""
    listed = [member.name for member in members]
    await maintenance.cordon(plane, listed)

    async def is_published():
        info = await plane.client.get(CONFIG_MAPS, system(names.FLEET_INFO_NAME))
        clusters = fleet_info.objects_in(info, CLUSTERS)
        assert {Key.of(c).name for c in clusters if Cordon.of(c).is_cordoned} == set(listed)

    await eventually(is_published)
    yield
    await maintenance.uncordon(plane, listed)


@asynccontextmanager
async def lowest_readiness(members, resource, namespace):
    """Yield, by name, the fewest ready replicas and the fewest ready copies at any one time."""
    lowest, tasks, is_counting = {}, Tasks(), False

    def note(key, *_):
        copies = (store.items.get(key) for store in stores)
        live = (copy for copy in copies if copy and "deletionTimestamp" not in copy["metadata"])
        ready = [min(c["spec"]["replicas"], dig(c, "status", "readyReplicas") or 0) for c in live]
        now = sum(ready), sum(map(bool, ready))
        if is_counting:
            lowest[key.name] = tuple(map(min, now, lowest.get(key.name, now)))

    stores = [Store(whole, note) for _ in members]
    try:
        for member, store in zip(members, stores, strict=True):
            tasks.start(Informer(member, resource, store, namespace).run())
            await store.synced.wait()
        is_counting = True
        for key in {key for store in stores for key in store.items}:
            note(key)
        yield lowest
    finally:
        await tasks.stop()


async def prefer(fleet, key, total, **spec):
    spec |= {"targetKind": "FederatedDeployment", "totalReplicas": total}
    await fleet.host.apply(PREFERENCES, PREFERENCES.manifest(key, spec=spec))


async def spread(fleet, obj):
    """The replicas that each member is to run. None is no copy."""
    return [dig(await member.find(*obj.copy), "spec", "replicas") for member in fleet.joined]


async def runs(fleet, obj, *counts):
    for member, count in zip(fleet.joined, counts, strict=True):
        if count is not None:
            await member.has(
                *obj.copy, {"spec/replicas": count, "status/readyReplicas": count or None}
            )
    await obj.ready()


async def test_a_drain_makes_before_it_breaks_and_outlives_the_controller(fleet, plane, namespace):
    first, second, third, fourth = fleet.joined
    template = slow(workload(1), 2)

    async def deployment(name, placement):
        key = Key(namespace, name)
        return await fleet.create("Deployment", key, template=template, placement=placement)

    async with cordoned(plane, third, fourth):
        await prefer(fleet, Key(namespace, "shared"), 4)
        await prefer(fleet, Key(namespace, "both"), 4)
        web, both = [await deployment(name, {"count": 2}) for name in ("web", "both")]
        shared = await deployment("shared", {"clusterSelector": {}})
        leader = {"sameAs": {"kind": "FederatedDeployment", "name": "web"}}
        follower = await fleet.create("ConfigMap", web.key, template=SETTINGS, placement=leader)
        agent = await deployment("agent", on(first))
        home = await fleet.namespace({"count": 2})
        inner = await fleet.create(
            "ConfigMap", home.key, template=SETTINGS, placement={"clusterSelector": {}}
        )
        await runs(fleet, web, 1, 1, None, None)
        await runs(fleet, both, 2, 2, None, None)
        await runs(fleet, shared, 2, 2, 0, 0)
        await agent.ready()
        for each in (follower, inner):
            await each.propagated(first, second)

    foreseen = await fleet.kubefedctl("drain", first.name, "--dry-run")
    assert not Cordon.of(await plane.member(first.name)).is_cordoned

    async with lowest_readiness(fleet.joined, web.kind.target, namespace) as lowest:
        draining = asyncio.create_task(fleet.kubefedctl("drain", first.name))

        async def is_under_way():
            assert first.name in Choice.read(await web.get()).leaving

        await eventually(is_under_way)
        async with fleet.controller.stopped(Signals.SIGKILL):
            assert await first.find(*web.copy)
            assert not draining.done()
        drained = await draining
    assert lowest["web"] == (2, 2)
    assert lowest["both"] == lowest["shared"] == (4, 2)

    async def newcomer(obj):
        (name,) = [m.name for m in (third, fourth) if await m.find(*obj.copy)]
        assert await first.find(*obj.copy) is None
        return name

    assert await spread(fleet, shared) == [0, 2, 1, 1]
    moved = [
        f"FederatedConfigMap {inner.key} moved to {await newcomer(inner)}",
        f"FederatedConfigMap {web.key} moved to {await newcomer(follower)}",
        f"FederatedDeployment {both.key} moved to {await newcomer(both)}",
        f"FederatedDeployment {shared.key}: 2 replicas moved to {third.name}, {fourth.name}",
        f"FederatedDeployment {web.key} moved to {await newcomer(web)}",
        f"FederatedNamespace {home.key.name} moved to {await newcomer(inner)}",
    ]
    assert drained.out.splitlines()[:-2] == sorted(moved)
    assert foreseen.out.splitlines()[:-2] == [f"{line} (dry run)" for line in sorted(moved)]
    assert "objects stay, placed by a list or a selector" in drained.out
    assert "of 6 moved" in drained.err
    assert await first.find(NAMESPACES, Key("", home.key.name)) is None
    assert await spread(fleet, agent) == [1, None, None, None]

    assert "True,Draining" in (await fleet.kubefedctl("clusters")).out
    listed = await fleet.host.kubectl("get", "kfc", first.name, "-n", names.SYSTEM_NAMESPACE)
    assert listed.out.split().count("true") == 2
    assert "moved" not in (await fleet.kubefedctl("drain", first.name)).out


async def test_a_drain_passes_the_removal_limit_and_names_what_cannot_move(fleet, plane, namespace):
    first, second, *_ = fleet.joined
    placement = {"count": 1, **on(first, second)}

    async def create(name, placement=placement):
        key = Key(namespace, name)
        return await fleet.create("ConfigMap", key, template=SETTINGS, placement=placement)

    async def holds(member, count):
        assert len(await member.config_maps(namespace)) == count

    async with cordoned(plane, second):
        await for_each(map(str, range(105)), create)
        only = await create("only", {"count": 1, **on(first)})
        await eventually(lambda: holds(first, 106))
        refused = await create("refused")
        await refused.propagated(first)
    theirs = {"labels": {names.MANAGED_LABEL: "false"}}
    await second.create(CONFIG_MAPS, CONFIG_MAPS.manifest(refused.key, theirs))

    result = await fleet.kubefedctl("drain", first.name, check=False)

    assert (result.code, result.out.count(f"moved to {second.name}")) == (255, 105), result
    assert f"{only.key} cannot move: no other member can take it" in result.err
    assert f"{refused.key} has not moved: {second.name}: " in result.err
    assert f"kubefedctl uncordon {first.name}" in result.err
    await holds(first, 2)
    problems = await fleet.kubefedctl("status", "--problems")
    assert f"the drain of {first.name} is stuck: no other member" in problems.out

    assert (await fleet.kubefedctl("uncordon", first.name)).out == f"{first.name} uncordoned\n"
    await refused.propagated(first)
    again = await fleet.kubefedctl("uncordon", "-l", "!no-such-label")
    assert again.out.count("already uncordoned") == 4
    unknown = await fleet.kubefedctl("cordon", first.name, "nowhere", check=False)
    assert "'nowhere' is not joined" in unknown.err
    assert not Cordon.of(await plane.member(first.name)).is_cordoned
