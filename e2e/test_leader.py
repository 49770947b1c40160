"""Two controllers, of which one leads."""

import asyncio
import time
from contextlib import AsyncExitStack
from signal import SIGCONT, SIGSTOP

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import system, unique
from e2e.harness.replicas import ENDLESS, SHORT, replicas
from e2e.harness.templates import data
from e2e.harness.waiting import TIMEOUT, still
from kubefed_py.kube.builtin import CONFIG_MAPS, LEASES
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.fence import may_write
from kubefed_py.kube.lease import Election, LeaseLostError, Timings, holder
from kubefed_py.objects import Key

LEASE = system("kubefed-controller")


@pytest.fixture
async def pair(fleet, namespace, tmp_path):
    """Starts a leader and a standby in place of the fleet's controller."""
    await fleet.apis_published()
    async with AsyncExitStack() as stack:

        async def start_both(timings):
            real = replicas(fleet, tmp_path, timings, forked=False)  # how each ends is under test
            start = await stack.enter_async_context(real)
            return await start("first"), await start("second")

        yield start_both


async def leader(fleet):
    return holder(await fleet.host.get(LEASES, LEASE)).partition("_")[0]


async def writes(fleet):
    """Kubernetes' own controllers write too, but none of these."""
    counts = await fleet.host.writes()
    ours = {k: n for k, n in counts.items() if k.startswith(("federatedconfig", "kubefed"))}
    lease = await fleet.host.get(LEASES, LEASE)
    applies = [(await member.writes({"APPLY"}))["configmaps"] for member in fleet.members]
    return ours, applies, lease["metadata"]["resourceVersion"]


async def test_a_standby_writes_nothing_and_takes_over_after_a_clean_stop(fleet, namespace, pair):
    first, second = await pair(ENDLESS)
    assert (await leader(fleet), await first.leads(), await second.leads()) == (
        "first",
        LEASE.name,
        "",
    )
    assert await second.fetch("healthz", "/healthz") == "ok"

    first.process.send_signal(SIGSTOP)
    key, placement = Key(namespace, "handed-over"), on(*fleet.members)
    federated = await fleet.create("ConfigMap", key, template=data(a="1"), placement=placement)
    before = await writes(fleet)

    async def quiet():
        assert await writes(fleet) == before

    await still(quiet, 1)
    first.process.terminate()
    first.process.send_signal(SIGCONT)
    assert await first.exit_code() == 0
    await federated.edit(template=data(a="2"))
    await federated.propagated(*fleet.members)
    assert (await leader(fleet), await second.leads()) == ("second", LEASE.name)


async def test_failover_under_load_loses_and_leaks_nothing(fleet, namespace, pair):
    first, second = await pair(SHORT)
    one, two, three = fleet.members

    async def create(name):
        key = Key(namespace, name)
        return await fleet.create("ConfigMap", key, template=data(v="1"), placement=on(one, two))

    async def create_many(prefix):
        return await asyncio.gather(*(create(f"{prefix}-{n}") for n in range(20)))

    moved, deleted = await create_many("moved"), await create_many("deleted")
    for each in (*moved, *deleted):
        await each.propagated(one, two)
    load = asyncio.gather(
        create_many("new"),
        *(each.edit(template=data(v="2"), placement=on(two, three)) for each in moved),
        *(each.delete() for each in deleted),
    )
    await three.has(*moved[0].copy)
    first.process.kill()
    new = [*(await load)[0], *await create_many("late")]

    for each in deleted:
        await each.gone()
    for each in moved:
        await each.propagated(two, three)
    for each in new:
        await each.propagated(one, two)
    fresh, edited = {e.key.name: "1" for e in new}, {e.key.name: "2" for e in moved}
    for member, expected in ((one, fresh), (two, fresh | edited), (three, edited)):
        copies = await member.config_maps(namespace)
        assert {c["metadata"]["name"]: c["data"]["v"] for c in copies} == expected
    assert (await leader(fleet), await second.leads()) == ("second", LEASE.name)


async def test_a_leader_frozen_past_its_lease_writes_nothing_and_exits_1(
    fleet, namespace, pair, tmp_path
):
    first, second = await pair(SHORT)
    first.process.send_signal(SIGSTOP)
    key, placement = Key(namespace, "contested"), on(*fleet.members)
    federated = await fleet.create("ConfigMap", key, template=data(a="1"), placement=placement)
    await federated.propagated(*fleet.members)
    second.process.terminate()
    assert await second.exit_code() == 0
    await federated.edit(template=data(a="2"))

    before = await writes(fleet)
    first.process.send_signal(SIGCONT)
    assert await first.exit_code() == 1
    assert await writes(fleet) == before
    assert f"lost the Lease {LEASE}" in (tmp_path / "first.log").read_text()


async def test_a_write_is_stopped_even_after_it_has_been_started(fleet):
    key, answers = Key("default", unique("fenced")), iter([True])

    async def write():
        may_write.set(lambda: next(answers, False))
        await fleet.host.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key))

    with pytest.raises(RequestError):
        await asyncio.create_task(write())
    assert await fleet.host.find(CONFIG_MAPS, key) is None


async def test_a_blocked_loop_keeps_the_lease_until_it_is_given_away(fleet):
    key, could_write = Key("default", unique("lease")), []

    async def work(_):
        time.sleep(3)  # noqa: ASYNC251 - longer than the deadline
        could_write.append(may_write.get()())
        await fleet.host.patch(LEASES, key, {"spec": {"holderIdentity": "rival"}})
        try:
            await asyncio.sleep(TIMEOUT)
        finally:
            could_write.append(may_write.get()())

    with pytest.raises(LeaseLostError, match="given to rival"):
        await Election(fleet.host.connection, "e2e", [key], Timings(3, 2.5, 0.2)).lead(work)
    assert could_write == [True, False]
    await fleet.host.delete(LEASES, key)
