"""Nothing is deleted by accident: held removals, pauses and stamps."""

from contextlib import asynccontextmanager

from e2e.harness.federated import message, on
from e2e.harness.fleet import EVERYWHERE, system, unique
from e2e.harness.removals import add_config_map, held, held_for, holds_copies, many
from e2e.harness.templates import data
from e2e.harness.waiting import consistently
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, EVENTS
from kubefed_py.objects import Key

STAMP = Key("kube-system", "kubefed-member")


@asynccontextmanager
async def running_with(fleet, *flags):
    await fleet.controller.restart(*flags)
    try:
        yield
    finally:
        await fleet.controller.restart()


async def test_removing_a_label_that_selects_500_copies_deletes_none_until_approved(
    fleet, namespace
):
    member, label = fleet.members[0], unique("tier")
    await fleet.label(member, {label: "a"})
    objects = await many(fleet, namespace, 500, {"clusterSelector": {"matchLabels": {label: "a"}}})
    await holds_copies(member, namespace, 500)

    await fleet.label(member, {label: None})
    await held(fleet, 500)
    assert "removals approve" in message(await objects[0].reports({member: "RemovalHeld"}), member)
    assert "RemovalHeld" in {event["reason"] for event in await fleet.host.items(EVENTS, namespace)}
    gauge = f'kubefed_copies{{cluster="{member.name}",state="RemovalHeld"}} 500.0'
    assert gauge in await fleet.controller.fetch("metrics", "/metrics")
    await holds_copies(member, namespace, 500)

    elsewhere = await fleet.kubefedctl("removals", "approve", member.name, "-n", "default")
    assert "No removals are held" in elsewhere.err
    await fleet.kubefedctl("removals", "approve", member.name)
    await holds_copies(member, namespace, 0)
    await objects[0].propagated()
    await fleet.host.has(
        objects[0].kind.federated,
        objects[0].key,
        {"metadata/annotations": {"kubefed.io/members": ""}},
    )


async def test_recent_removals_count_and_a_hold_outlives_restarts_and_partial_undoing(
    fleet, namespace
):
    member = fleet.members[0]
    async with running_with(fleet, "--max-removals=2"):
        early, *later = await many(fleet, namespace, 3, on(member))
        await holds_copies(member, namespace, 3)
        await early.edit(placement=on())
        await early.propagated()
        await fleet.controller.stop()
        for obj in later:
            await obj.edit(placement=on())
        await fleet.controller.start("--max-removals=2")
        await held(fleet, 2)
        await later[0].edit(placement=on(member))
        await later[0].propagated(member)
        await later[1].edit(placement=None)
        await later[1].reports({member: "RemovalHeld"}, "ComputePlacementFailed")
    await later[1].edit(placement=on())
    await later[1].reports({member: "RemovalHeld"})
    # Under the default limit it would not be held, were it not that it already is.
    await holds_copies(member, namespace, 2, consistently)
    assert [row["name"] for row in await held(fleet, 1)] == [later[1].key.name]
    await later[1].delete()
    await later[1].gone()


async def test_a_namespace_with_claims_is_always_held_and_goes_last(fleet):
    member = fleet.members[0]
    namespace = await fleet.namespace(on(member))
    inside = await fleet.create("ConfigMap", namespace.key, placement=EVERYWHERE)
    await inside.propagated(member)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await member.create(CLAIMS, CLAIMS.manifest(namespace.key, spec=spec))
    await inside.edit(placement=None)
    await inside.reports({}, "ComputePlacementFailed")

    await namespace.edit(placement=on())
    status = await namespace.reports({member: "RemovalHeld"})
    assert f"PersistentVolumeClaim {inside.key.name}" in message(status, member)
    await fleet.kubefedctl("removals", "approve", member.name)
    waiting = await namespace.reports({member: "WaitingForRemoval"})
    assert f"waits until configmaps/{inside.key.name} has gone" in message(waiting, member)
    await inside.edit(placement=EVERYWHERE)
    await member.has(*namespace.copy, {"status/phase": "Terminating"})


async def test_deletions_count_unless_that_is_turned_off(fleet, namespace):
    member = fleet.members[0]
    objects = await many(fleet, namespace, 2, on(member))
    await holds_copies(member, namespace, 2)
    theirs = await fleet.namespace(on(member))
    await theirs.propagated(member)
    await add_config_map(member, theirs.key)
    await fleet.controller.stop()
    for obj in (*objects, theirs):
        await obj.delete()
    async with running_with(fleet, "--max-removals=1"):
        await held(fleet, 3)
        await holds_copies(member, namespace, 2)
        await fleet.controller.restart("--max-removals=1", "--guard-deletions=false")
        await holds_copies(member, namespace, 0)
        await held_for(theirs, member, "NotOurs")


async def test_a_pause_stops_writes_repairs_and_deletes(fleet, namespace):
    first, second, _ = fleet.members
    edited, doomed = [
        await fleet.create(
            "ConfigMap", Key(namespace, name), template=data(a="1"), placement=on(first, second)
        )
        for name in ("edited", "doomed")
    ]
    for obj in (edited, doomed):
        await obj.propagated(first, second)
    try:
        await fleet.kubefedctl("pause", first.name)
        await edited.edit(template=data(a="2"))
        await doomed.delete()
        await edited.reports({first: "Paused", second: None})
        await doomed.reports({first: "Paused"})
        await fleet.kubefedctl("pause")
        await second.patch(*edited.copy, data(a="drifted"))
        await edited.reports({first: "Paused", second: "Paused"})
        assert (await first.get(*edited.copy))["data"] == {"a": "1"}
        assert f"{first.name} stays paused" in (await fleet.kubefedctl("resume")).err
        await edited.reports({first: "Paused", second: None})
    finally:
        await fleet.kubefedctl("resume")
        await fleet.kubefedctl("resume", first.name)
    await edited.propagated(first, second)
    await doomed.gone()


async def test_a_second_name_for_a_cluster_only_reads(fleet, namespace):
    member, alias = fleet.members[0], unique("alias")
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(member))
    await obj.propagated(member)
    copy = await member.get(*obj.copy)
    spec = (await fleet.host.get(CLUSTERS, system(member.name)))["spec"]
    await fleet.host.create(CLUSTERS, CLUSTERS.manifest(system(alias), spec=spec))
    try:
        status = await obj.reports({member: None, alias: "NotClaimed"})
        assert f"same cluster as the member {member.name}" in message(status, alias)
        await fleet.host.has(CLUSTERS, system(alias), {"status/conditions/2/type": "Duplicate"})
        await fleet.kubefedctl("claim", "--all")
        await fleet.host.has(CLUSTERS, system(alias), {"status/conditions/1/reason": "NotClaimed"})
        assert await member.get(*obj.copy) == copy
    finally:
        await fleet.host.delete(CLUSTERS, system(alias))


async def test_a_member_of_another_host_is_only_read_until_it_is_claimed(fleet, namespace):
    member = fleet.members[0]
    ours = (await member.get(CONFIG_MAPS, STAMP))["data"]
    await member.patch(CONFIG_MAPS, STAMP, data(host="another"))
    try:
        await fleet.host.has(
            CLUSTERS, system(member.name), {"status/conditions/1/type": "ReadOnly"}
        )
        obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(member))
        assert "kubefedctl claim" in message(await obj.reports({member: "NotClaimed"}), member)
        assert await member.find(*obj.copy) is None
    finally:
        await fleet.kubefedctl("claim", member.name)
    assert (await member.get(CONFIG_MAPS, STAMP))["data"] == ours
    await obj.propagated(member)


async def test_unjoin_lists_what_stays_and_deletes_it_on_request(fleet):
    joined = ("itself", "--cluster-context", fleet.host.name)
    await fleet.kubefedctl("join", *joined)
    try:
        namespace = await fleet.namespace(on("itself"))
        obj = await fleet.create("ConfigMap", namespace.key, placement=EVERYWHERE)
        await obj.propagated("itself")
        rehearsal = await fleet.kubefedctl("unjoin", *joined, "--dry-run")
        assert f"ConfigMap {obj.key} stays behind" in rehearsal.err
    finally:
        await fleet.kubefedctl("unjoin", *joined, "--delete-resources")
    assert await fleet.host.find(*obj.copy) is None
    assert await fleet.host.find(CONFIG_MAPS, STAMP) is None
    await fleet.host.has(*namespace.copy, {"status/phase": "Active"})
