"""Several controllers, each of which serves some of the namespaces."""

import asyncio
import json
import re
from itertools import count
from signal import SIGCONT, SIGSTOP

import pytest

from e2e.harness.cleanup import JUNK, Policies, junk, may
from e2e.harness.delivery import ACCOUNT, config_map, tenant_in
from e2e.harness.federated import message, on
from e2e.harness.fleet import system, unique
from e2e.harness.replicas import ENDLESS, SHORT, replicas
from e2e.harness.templates import data
from e2e.harness.waiting import consistently, eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.shards import split
from kubefed_py.features.shards.leadership import Leadership
from kubefed_py.kube.builtin import CONFIG_MAPS, LEASES, NAMESPACES, ROLE_BINDINGS, ROLES, SECRETS
from kubefed_py.kube.lease import Timings
from kubefed_py.objects import Key
from kubefed_py.status.cluster import why_read_only

ONE, TWO = split(2, names.SYSTEM_NAMESPACE)
WAVES = {"waves": [{"name": "all", "clusterSelector": {}}]}


def name_in(shard):
    return next(filter(shard.owns, (unique("e2e") for _ in count())))


async def namespaces(fleet):
    """One for each of two shards."""
    made = [await fleet.namespace(on(*fleet.members), name_in(shard)) for shard in (ONE, TWO)]
    for each in made:
        await each.propagated(*fleet.members)
    return [each.key.name for each in made]


async def config_maps(fleet, namespace, prefix, number, **spec):
    keys = [Key(namespace, f"{prefix}-{n}") for n in range(number)]
    return await asyncio.gather(*(fleet.create("ConfigMap", key, **spec) for key in keys))


async def leading(expected):
    async def check():
        assert [await replica.leads() for replica, _ in expected] == [e for _, e in expected]
        for replica, _ in expected:
            await replica.fetch("healthz", "/readyz")

    await eventually(check)


def written_by(replica, among):
    """Which of these namespaces and cluster-scoped names it has written or let go of copies in."""
    lines = [json.loads(line) for line in replica.log().splitlines()]
    touched = [line["object"] for line in lines if line["event"].startswith("copy ")]
    return {each.partition("/")[0] for each in touched} & set(among)


async def test_each_object_has_one_writer_and_killing_a_leader_loses_nothing(fleet, tmp_path):
    a, b, c = fleet.members
    async with replicas(fleet, tmp_path, SHORT) as start:
        first, second, spare = [await start(name, "--shards=2", "-v=4") for name in "123"]
        await leading([(first, ONE.lease_name), (second, TWO.lease_name), (spare, "")])
        calm, busy = await namespaces(fleet)
        role = await fleet.create("ClusterRole", Key("", name_in(TWO)), placement=on(a))
        old = {"template": data(v="1"), "placement": on(a, b)}
        kept = await config_maps(fleet, calm, "kept", 10, **old)
        moved = await config_maps(fleet, busy, "moved", 10, **old)
        deleted = await config_maps(fleet, busy, "deleted", 10, **old)
        await role.propagated(a)
        for each in (*kept, *moved, *deleted):
            await each.propagated(a, b)

        load = asyncio.gather(
            config_maps(fleet, busy, "new", 10, **old),
            *(each.edit(template=data(v="2"), placement=on(b, c)) for each in moved),
            *(each.delete() for each in deleted),
        )
        await c.has(*moved[0].copy)
        second.process.kill()
        new = [*(await load)[0], *await config_maps(fleet, busy, "late", 5, **old)]
        for each in deleted:
            await each.gone()
        for each in moved:
            await each.propagated(b, c)
        for each in new:
            await each.propagated(a, b)

        fresh, edited = {e.key.name: "1" for e in new}, {e.key.name: "2" for e in moved}
        for member, expected in ((a, fresh), (b, fresh | edited), (c, edited)):
            copies = await member.items(CONFIG_MAPS, busy, f"{names.MANAGED_LABEL}=true")
            assert {each["metadata"]["name"]: each["data"]["v"] for each in copies} == expected
        await leading([(first, ONE.lease_name), (spare, TWO.lease_name)])
        among = (calm, busy, role.key.name)
        assert written_by(first, among) == {calm, role.key.name}
        assert written_by(second, among) == written_by(spare, among) == {busy}

        spare.process.terminate()
        await spare.exit_code()
        refused = await fleet.kubefedctl("wait", f"ns/{busy}", "--timeout=1s", check=False)
        assert refused.code == 255
        assert "no controller is alive for shard 2 of 2" in refused.err
        await fleet.kubefedctl("wait", f"ns/{calm}")


async def test_the_removal_limit_and_a_pause_hold_for_all_shards_together(fleet, tmp_path):
    member, label, spaces = fleet.members[0], unique("tier"), await namespaces(fleet)
    await fleet.label(member, {label: "a"})
    selected = {"clusterSelector": {"matchLabels": {label: "a"}}}
    ones, twos = [await config_maps(fleet, each, "x", 3, placement=selected) for each in spaces]
    for each in (*ones, *twos):
        await each.propagated(member)

    async def nothing_happens():
        for each in (*ones, *twos):
            assert await member.find(*each.copy)
        assert not why_read_only(await fleet.host.get(CLUSTERS, system(fleet.members[1].name)))

    async with replicas(fleet, tmp_path, ENDLESS) as start:
        _, second = [await start(name, "--shards=2", "--max-removals=5") for name in "12"]
        second.process.send_signal(SIGSTOP)
        pausing = asyncio.create_task(fleet.kubefedctl("pause", fleet.members[1].name))
        try:
            await fleet.label(member, {label: None})
            paused = {"metadata/annotations/kubefed.io~1paused": "true"}
            await fleet.host.has(CLUSTERS, system(fleet.members[1].name), paused)
            await consistently(nothing_happens, 1.5)
            second.process.send_signal(SIGCONT)
            await fleet.host.has(
                CLUSTERS, system(fleet.members[1].name), {"status/conditions/1/reason": "Paused"}
            )
        finally:
            await pausing
            await fleet.kubefedctl("resume", fleet.members[1].name)
        for each in (*ones, *twos):
            await each.reports({member: "RemovalHeld"})
            assert await member.find(*each.copy)

        # Five may go, in whichever shards they are. The sixth may not.
        await fleet.label(member, {label: "a"})
        for each in (*ones, *twos):
            await each.propagated(member)
        *five, sixth = *ones, *twos
        await asyncio.gather(*(each.edit(placement=on()) for each in five))
        for each in five:
            await each.propagated()
        await fleet.label(member, {label: None})
        await sixth.reports({member: "RemovalHeld"})
        await fleet.kubefedctl("removals", "approve", member.name)
        await sixth.propagated()


async def test_each_shard_delivers_and_cleans_up_for_its_own_namespaces(
    fleet, tmp_path, tmp_path_factory
):
    member, spaces = fleet.members[0], await namespaces(fleet)
    files = {f"{name}.yaml": config_map(name, JUNK, v="1") for name in ("kept", "pruned")}
    rights = may("list delete", "configmaps")

    async def litter():
        for each in spaces:
            await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(each, "litter"), JUNK))

    async def present():
        return [
            sorted(Key.of(each).name for each in await member.items(CONFIG_MAPS, home, "junk"))
            for home in spaces
        ]

    async def delivers(tenant):
        spec = {"placement": on(member), "rollout": WAVES, "wait": True}
        repository, app = await tenant.deliver(files, **spec)
        await app.reports()
        revision = await repository.commit({"pruned.yaml": None})
        await app.request()
        await app.reports(saying=revision)

    async with (
        replicas(fleet, tmp_path, ENDLESS) as start,
        Policies(fleet) as policies,
    ):
        first, second = [await start(name, "--shards=2", "-v=4") for name in "12"]
        await leading([(first, ONE.lease_name), (second, TWO.lease_name)])
        async with (
            tenant_in(fleet, spaces[0], tmp_path) as one,
            tenant_in(fleet, spaces[1], tmp_path_factory.mktemp("two")) as two,
        ):
            await asyncio.gather(delivers(one), delivers(two))
            assert await present() == [["kept"], ["kept"]]
            for replica, home in zip((first, second), spaces, strict=True):
                assert written_by(replica, spaces) == {home}

            # Without a rollout, a build may reach into another shard.
            await two.add_account("visitor")
            role = {"apiGroup": ROLES.group, "kind": ROLES.kind, "name": "visitor"}
            guest = {"kind": "ServiceAccount", "name": ACCOUNT, "namespace": one.namespace}
            binding = ROLE_BINDINGS.manifest(two.key("guest"), roleRef=role, subjects=[guest])
            await fleet.host.create(ROLE_BINDINGS, binding)
            spec = {"placement": on(member), "wait": True, "targetNamespace": two.namespace}
            _, far = await one.deliver({"far.yaml": config_map("far", JUNK)}, "far", **spec)
            await far.reports()
            assert await present() == [["kept"], ["far", "kept"]]
            await one.created.pop().delete()

            await litter()
            await policies.grant(spaces[1], rights)
            own = await policies.create(spaces[1], placement=on(member))
            assert (await policies.run(own))[member.name].deleted == 1
            assert await present() == [["kept", "litter"], ["kept"]]

            # A cluster-wide policy is the first shard's, and spares the copies of every shard.
            await member.delete(CONFIG_MAPS, one.key("litter"))
            await litter()
            await policies.grant("", rights)
            wide = await policies.create("", placement=on(member), match=junk(namespaces=spaces))
            assert (await policies.run(wide))[member.name].deleted == 2
            assert await present() == [["kept"], ["kept"]]
            for replica, policy in ((first, wide), (second, own)):
                page = await replica.fetch("metrics", "/metrics")
                assert set(re.findall('policy_name="(.*?)"', page)) == {Key.of(policy).name}
        assert await present() == [[], []]


async def test_changing_the_number_of_shards_rewrites_nothing(fleet, tmp_path):
    member, spaces = fleet.members[0], await namespaces(fleet)
    spec = {"placement": on(member), "rollout": WAVES}
    objects = [
        await fleet.create("ClusterRole", Key("", name_in(TWO)), **spec),
        *[await fleet.create("ConfigMap", Key(each, "x"), **spec) for each in spaces],
    ]
    for each in objects:
        await fleet.host.has(each.kind.federated, each.key, {"status/conditions/1/status": "True"})

    async def versions():
        found = [await each.get() for each in fleet.created]
        found += [await member.get(*each.copy) for each in fleet.created]
        for owner in [await each.get() for each in objects]:
            record = Key.parse(owner["metadata"]["annotations"][names.RECORD_ANNOTATION])
            revisions = f"{names.REVISION_LABEL}={owner['metadata']['uid']}"
            (secret,) = await fleet.host.items(SECRETS, names.SYSTEM_NAMESPACE, revisions)
            found += [secret, await fleet.host.get(ROLLOUTS, record)]
        conditions = (await fleet.readiness(member))["conditions"]
        return conditions, [each["metadata"]["resourceVersion"] for each in found]

    async def settled():
        for replica in (first, second):
            page = await replica.fetch("metrics", "/metrics")
            assert f'kubefedcluster_total{{cluster="{member.name}",state="ready"}} 1' in page

    async def unchanged():
        assert await versions() == before

    async with replicas(fleet, tmp_path, ENDLESS) as start:
        before, whole = await versions(), await start("whole")
        first, second = [await start(name, "--shards=2") for name in "12"]
        await leading([(whole, names.LEASE_NAME), (first, ""), (second, "")])
        whole.process.terminate()
        await leading([(first, ONE.lease_name), (second, TWO.lease_name)])
        await eventually(settled)
        whole = await start("whole-again")
        await consistently(unchanged, 1)

        record = {
            "annotations": {names.RELEASED_BY_ANNOTATION: f"{spaces[0]}/federatedconfigmap-x"}
        }
        apart = await fleet.create("ConfigMap", Key(spaces[1], "y"), record, placement=on(member))
        status = await apart.reports({member: "WaitingForRollout"})
        assert "different shards; keep them in one namespace" in message(status, member)
        await fleet.created.pop().delete()

        first.process.terminate()
        assert await first.exit_code() == 0
        assert not await whole.leads()
        await unchanged()
        second.process.terminate()
        await leading([(whole, names.LEASE_NAME)])


@pytest.mark.parametrize("counts", [(2, 5), (1, 2)])
async def test_of_two_splits_that_start_at_once_only_one_leads_at_a_time(fleet, counts):
    namespace, working = unique("e2e"), []
    await fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", namespace)))

    async def work(shard):
        working.append(shard)
        await asyncio.Event().wait()

    def candidate(number):
        timings, shards = Timings(3600, 3000, 0.2), split(number, namespace)
        return asyncio.create_task(Leadership(fleet.host.connection, timings, shards).lead(work))

    async def one_split_leads():
        assert working
        assert sorted(working, key=lambda e: e.index) == split(working[0].count, namespace)

    async def stop(candidates):
        for task in candidates:
            task.cancel()
        await asyncio.wait(candidates)

    tasks = {number: [candidate(number) for _ in range(number)] for number in counts}
    try:
        for _ in counts:
            await eventually(one_split_leads)
            await consistently(one_split_leads, 0.5)
            winners = tasks.pop(working[0].count)
            working.clear()
            await stop(winners)
        leases = await fleet.host.items(LEASES, namespace)
        assert {each["spec"]["holderIdentity"] for each in leases} == {""}
    finally:
        for candidates in tasks.values():
            await stop(candidates)
        await fleet.host.delete(NAMESPACES, Key("", namespace))
