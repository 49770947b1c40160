import asyncio
import itertools

import pytest

from kubefed_py.kube.tasks import TimeSlice, Turns, in_turns


async def test_a_long_loop_lets_other_work_run():
    done, seen_by_other = [], []
    asyncio.get_running_loop().call_soon(lambda: seen_by_other.extend(done))
    async for item in in_turns(range(1000)):
        done.append(item)  # noqa: PERF401
    assert done == list(range(1000))
    assert 0 < len(seen_by_other) <= 100


async def test_only_so_many_go_on_in_one_turn_and_none_waits_for_another_to_end():
    turns, started, by_turn = Turns(10), [], []

    async def hang(number):
        await turns.take()
        started.append(number)
        await asyncio.Event().wait()

    tasks = [asyncio.create_task(hang(number)) for number in range(100)]
    for _ in range(30):
        by_turn.append((len(started), turns.are_awaited))
        await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    assert started == list(range(100))
    assert max(after - before for (before, _), (after, _) in itertools.pairwise(by_turn)) == 10
    assert {awaited for count, awaited in by_turn if 0 < count < 100} == {True}
    assert not turns.are_awaited


@pytest.mark.parametrize("waiting", [0, 25])
async def test_one_that_gives_way_goes_after_those_that_wait_and_before_later_ones(waiting):
    turns, order = Turns(10), []

    async def go(name, wait):
        await wait()
        order.append(name)

    await asyncio.gather(
        *(go("earlier", turns.take) for _ in range(waiting)),
        go("answer", turns.give_way),
        *(go("later", turns.take) for _ in range(25)),
    )
    assert order.index("answer") == waiting


async def test_a_caller_that_gives_up_uses_up_no_turn():
    turns = Turns(1)
    await turns.take()
    waiting = [asyncio.create_task(turns.take()) for _ in range(3)]
    await asyncio.sleep(0)
    waiting[1].cancel()
    await asyncio.wait(waiting)
    await asyncio.sleep(0)
    assert not turns.are_awaited


@pytest.mark.parametrize(("cost", "most"), [(1, 11), (25, 1)])
async def test_slow_work_goes_one_at_a_time_and_quick_work_together(cost, most):
    done, by_turn = [], [0]
    time_slice = TimeSlice(10, clock=lambda: cost * len(done))

    async def work():
        await time_slice.take()
        done.append(None)

    working = asyncio.gather(*(work() for _ in range(24)))
    while not working.done():
        await asyncio.sleep(0)
        by_turn.append(len(done))
    assert max(after - before for before, after in itertools.pairwise(by_turn)) == most
    assert len(done) == 24
