"""Members, the host and the controller stop and come back."""

import asyncio
from signal import Signals

from e2e.harness.federated import message, on
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from kubefed_py.objects import Key


async def test_a_frozen_member_delays_no_other_and_catches_up(fleet, namespace):
    first, second, frozen = fleet.members
    obj, leaving, doomed = [
        await fleet.create(
            "ConfigMap", Key(namespace, name), template=data(a="0"), placement=EVERYWHERE
        )
        for name in ("edited", "leaving", "doomed")
    ]
    for each in (obj, leaving, doomed):
        await each.propagated(*fleet.members)
    async with fleet.frozen(frozen):
        await obj.edit(template=data(a="1"))
        await first.has(*obj.copy, data(a="1"))
        # Pending shows that the others were served before the frozen one was given up on.
        await obj.reports({first: None, second: None, frozen: "Pending"})
        status = await obj.reports({first: None, second: None, frozen: "ClusterNotReady"})
        assert "did not answer" in message(status, frozen)

        await leaving.edit(placement=on(first))
        await doomed.delete()
        await doomed.reports({frozen: "ClusterNotReady"})
        await fleet.controller.restart()
        await obj.edit(template=data(a="2"))
        await second.has(*obj.copy, data(a="2"))
        newcomer = await fleet.create("ConfigMap", Key(namespace, "new"), placement=EVERYWHERE)
        await newcomer.reports({first: None, second: None, frozen: "ClusterNotReady"})
        await newcomer.delete()
        await newcomer.gone()
    await obj.propagated(*fleet.members)
    assert (await frozen.get(*obj.copy))["data"] == {"a": "2"}
    await leaving.propagated(first)
    await doomed.gone()
    assert [each["metadata"]["name"] for each in await frozen.config_maps(namespace)] == ["edited"]


async def test_watches_survive_restarts_of_a_member_and_the_host(fleet, namespace):
    member = fleet.members[1]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="0"), placement=on(member)
    )
    await obj.propagated(member)
    uid = (await member.get(*obj.copy))["metadata"]["uid"]
    async with fleet.down(member):
        await obj.edit(template=data(a="1"))
    await member.has(*obj.copy, data(a="1"))
    async with fleet.down(fleet.host):
        await member.patch(*obj.copy, data(a="drifted"))
        await member.has(*obj.copy, data(a="1"))
    await obj.edit(template=data(a="2"))
    await obj.propagated(member)
    await member.has(*obj.copy, {"metadata/uid": uid, **data(a="2")})


async def test_kill_9_loses_nothing_and_leaks_nothing(fleet, namespace):
    first, second, _ = fleet.members
    keys = [Key(namespace, f"x{number}") for number in range(60)]

    async def held_by(member):
        return {Key.of(each) for each in await member.config_maps(namespace)}

    async def interrupted(work, member):
        """Kill the controller as soon as the work shows in `member`."""
        before = await held_by(member)

        async def begun():
            assert await held_by(member) != before

        working = asyncio.gather(*work)
        await eventually(begun)
        async with fleet.controller.stopped(Signals.SIGKILL):
            return await working

    objects = await interrupted(
        (fleet.create("ConfigMap", k, placement=on(first)) for k in keys), first
    )
    for obj in objects:
        await obj.propagated(first)
    await interrupted((obj.edit(placement=on(second)) for obj in objects), second)
    for obj in objects:
        await obj.propagated(second)
    assert (await held_by(first), await held_by(second)) == (set(), set(keys))
    await interrupted((obj.delete() for obj in objects), second)
    for obj in objects:
        await obj.gone()
    assert await held_by(second) == set()
