"""Every kind that the server offers can be enabled, and goes through the same life."""

import asyncio
import re
from collections import Counter

import pytest

from e2e.harness import custom
from e2e.harness.every_kind import NAMES, WIDGETS, cases
from e2e.harness.federated import on
from e2e.harness.fleet import system, unique
from e2e.harness.life_cycle import live_and_die
from e2e.harness.waiting import eventually, still
from kubefed_py.admin.disable import disable
from kubefed_py.admin.enable import EnableRequest, enable
from kubefed_py.admin.plane import connect
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Key, Resource

# Its plural is the core group's too.
OTHER_GROUP = {"events.events.k8s.io": "types.example.com"}
SERVICE_CIDRS = Resource("networking.k8s.io", "v1", "servicecidrs", "ServiceCIDR", False)
# Each kind polls while it waits, and all of them together would keep the servers busy with that.
AT_ONCE = 12


async def for_each(kinds, action):
    """Run for several at once, and fail with every kind that failed."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def in_turn(kind):
        async with turns:
            return await action(kind)

    results = await asyncio.gather(*map(in_turn, kinds), return_exceptions=True)
    failures = [
        f"{kind.name}: {result!r}"
        for kind, result in zip(kinds, results, strict=True)
        if isinstance(result, Exception)
    ]
    assert not failures, "\n".join(failures)
    return results


@pytest.fixture(scope="module")
async def enabled(shared_fleet):
    """The types that were not enabled before, and now are."""
    host, clusters = shared_fleet.host, [shared_fleet.host, *shared_fleet.members]
    await asyncio.gather(*(custom.install(each, custom.definition(WIDGETS)) for each in clusters))
    known = {Key.of(each).name for each in await host.items(TYPE_CONFIGS)}

    async def offered():
        found = [
            each.resource
            for each in await discover(host)
            if each.preferred and {"create", "list", "watch"} <= each.verbs
        ]
        assert WIDGETS in found
        return found

    kinds = [
        FederatedType.wrapping(target, OTHER_GROUP.get(target.name, "types.kubefed.io"))
        for target in await eventually(offered)
        if target.name not in known and not target.kind.startswith("Federated")
    ]
    async with connect(shared_fleet.kubeconfig) as plane:

        async def start(kind):
            await enable(plane, EnableRequest(kind.name, federated_group=kind.federated.group))
            running = {"status/propagationController": "Running"}
            await host.has(TYPE_CONFIGS, system(kind.name), running)

        try:
            await for_each(kinds, start)
            yield kinds
        finally:
            await for_each(kinds, lambda kind: disable(plane, kind.name, delete_crd=True))
            await asyncio.gather(*(custom.uninstall(each, WIDGETS.name) for each in clusters))
    assert {Key.of(each).name for each in await host.items(TYPE_CONFIGS)} == known


@pytest.fixture
def tried(enabled):
    """The types that have a case. A newer server may offer more."""
    with_case = cases("")
    return [kind for kind in enabled if kind.name in with_case]


@pytest.fixture(autouse=True, scope="module")
async def prompt_service_cidrs(shared_fleet):
    """A deleted ServiceCIDR goes at once. Kubernetes would keep it for ten seconds."""

    async def release(member):
        async for change, obj in member.watch(SERVICE_CIDRS, "0"):
            if change == "MODIFIED" and "deletionTimestamp" in obj["metadata"]:
                await member.patch(SERVICE_CIDRS, Key.of(obj), {"metadata": {"finalizers": None}})

    tasks = Tasks()
    for member in shared_fleet.members:
        tasks.start(release(member))
    yield
    tasks.cancel()


def key_for(kind, namespace):
    return Key(namespace, NAMES.get(kind.name) or unique("any"))


async def test_every_kind_lives_and_dies(fleet, namespace, tried):
    assert len(tried) > 30
    case = cases(namespace)
    await for_each(
        tried, lambda kind: live_and_die(fleet, kind, key_for(kind, namespace), case[kind.name])
    )


def test_every_documented_group_is_tried(enabled, tried, shared):
    text = (shared / "samples" / "openapi-definitions.txt").read_text()
    documented = set(re.findall(r"func schema_(?:k8sio_api|pkg_apis)_([a-z]+)_v\d", text))

    def groups(kinds):
        return {kind.target.group.partition(".")[0] or "core" for kind in kinds}

    assert len(documented & groups(enabled)) > 15
    assert documented & groups(enabled) <= groups(tried)


async def test_no_kind_is_written_after_a_restart(fleet, namespace, tried):
    first, case = fleet.members[0], cases(namespace)

    async def create(kind):
        spec = {"template": case[kind.name].template, "placement": on(first)}
        obj = await fleet.create(kind, key_for(kind, namespace), **spec)
        await obj.propagated(first)
        return obj

    objects = await for_each(tried, create)
    on_host = {f"{kind.federated.plural}{part}" for kind in tried for part in ("", "/status")}
    # Kubernetes keeps writing leases and events of its own, so ours are judged by their versions.
    shared = {"leases", "events"}
    in_member = {kind.target.plural for kind in tried} - shared
    versioned = [obj for obj in objects if obj.kind.target.plural in shared]

    async def writes():
        counts = Counter()
        for obj in versioned:
            counts[obj.copy] = int((await first.get(*obj.copy))["metadata"]["resourceVersion"])
        for cluster, ours in ((fleet.host, on_host), (first, in_member)):
            counts.update({name: n for name, n in (await cluster.writes()).items() if name in ours})
        return counts

    async def stays(before, seconds):
        async def unchanged():
            written = await writes() - before
            assert not written

        await still(unchanged, seconds)
        return before

    async def settled():
        # Emptying an earlier test's namespace counts as a write to every kind.
        for cluster in (fleet.host, first):
            assert {ns["status"]["phase"] for ns in await cluster.items(NAMESPACES)} == {"Active"}
        return await stays(await writes(), 2)

    before = await eventually(settled, 120)
    await fleet.controller.restart()
    await stays(before, 5)

    # The silence was not that of types that had yet to start: each makes this write and no other.
    async def touch(obj):
        await obj.edit(template={"metadata": {"labels": {"touched": "true"}}})
        await obj.propagated(first)

    await asyncio.gather(*map(touch, objects))
    since = await writes() - before
    expected = Counter(kind.target.plural for kind in tried if kind.target.plural in in_member)
    assert {name: since[name] for name in in_member} == expected
