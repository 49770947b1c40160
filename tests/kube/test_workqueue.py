import asyncio
from collections import Counter
from functools import partial
from itertools import pairwise
from unittest.mock import Mock

import pytest
from prometheus_client import REGISTRY

from kubefed_py.errors import KubeFedError
from kubefed_py.kube import workqueue
from kubefed_py.kube.errors import ConflictError
from kubefed_py.kube.workqueue import RequeueAfter, UnfinishedError, WorkerBudget, WorkQueue
from tests.clock import now, on_paused_clock


class Rig:
    """A queue whose handler reports each start, and then does what the test tells it."""

    def __init__(self, workers, **options):
        self.started, self.answers = asyncio.Queue(), asyncio.Queue()
        self.queue = WorkQueue(
            "test", self.handle, workers=workers, tenant_of=lambda i: i[0], **options
        )

    async def handle(self, item):
        self.started.put_nowait(item)
        if isinstance(answer := await self.answers.get(), Exception):
            raise answer
        return answer

    async def next(self):
        return await asyncio.wait_for(self.started.get(), 10)

    async def finish(self, answer=None):
        item = await self.next()
        self.answers.put_nowait(answer)
        return item


@pytest.fixture
async def rig(request):
    rig = Rig(getattr(request, "param", 1))
    yield rig
    rig.queue.close()


@pytest.mark.parametrize(
    ("added", "order"),
    [
        pytest.param("a1! a2! a1! a3!", "a1 a2 a3", id="repeats run once"),
        pytest.param("a1 a2! a3", "a2 a1 a3", id="urgent first"),
        pytest.param("a1 a2 a2! a3", "a2 a1 a3", id="promoted"),
        pytest.param("a1 a2! a2 a3", "a2 a1 a3", id="never demoted"),
        pytest.param("a1 a2 a3 b1 b2", "a1 b1 a2 b2 a3", id="tenants take turns"),
    ],
)
async def test_order(rig, added, order):
    for item in added.split():
        rig.queue.add(item[:2], urgent=item.endswith("!"))
    assert [await rig.finish() for _ in order.split()] == order.split()


@pytest.mark.parametrize("rig", [3], indirect=True)
async def test_an_item_added_while_it_runs_waits_for_itself_and_holds_up_no_other(rig):
    rig.queue.add("a")
    assert await rig.next() == "a"
    rig.queue.add("a")
    rig.queue.add("b")
    assert await rig.next() == "b"
    rig.answers.put_nowait(None)
    assert await rig.next() == "a"


@on_paused_clock
async def test_backoff_grows_with_failures_in_a_row():
    rig, starts = Rig(1), []
    rig.queue.add("a")
    failures = [KubeFedError(), RuntimeError(), UnfinishedError()]
    for answer in (*failures, RequeueAfter(5), UnfinishedError(), None):
        await rig.finish(answer)
        starts.append(now())
    waits = [later - earlier for earlier, later in pairwise(starts)]
    assert waits == pytest.approx([0.2, 0.4, 0.8, 5, 0.2], rel=0.2)
    rig.queue.close()


@pytest.mark.parametrize(
    ("error", "level"),
    [
        (UnfinishedError(), "debug"),
        (ConflictError(409, {}), "debug"),
        (KubeFedError(), "warning"),
        (RuntimeError(), "exception"),
    ],
)
@on_paused_clock
async def test_only_an_unforeseen_failure_is_worth_a_warning(error, level, monkeypatch):
    monkeypatch.setattr(workqueue, "log", log := Mock())
    rig = Rig(1)
    rig.queue.add("a")
    await rig.finish(error)
    await rig.finish()
    assert [name for name, *_ in log.method_calls] == [level]
    rig.queue.close()


@on_paused_clock
async def test_an_item_that_rests_takes_up_no_worker_and_then_runs_once():
    rig = Rig(1, rest=5)
    rig.queue.add("a")
    assert await rig.finish() == "a"
    for item in "aabc":
        rig.queue.add(item)
    assert [await rig.finish(), await rig.finish(), now()] == ["b", "c", 0]
    assert [await rig.finish(), now()] == ["a", 5]
    with pytest.raises(TimeoutError):
        await rig.next()
    rig.queue.close()


async def test_a_fresh_edit_does_not_wait_for_a_retry(rig):
    rig.queue.add("a")
    rig.queue.add("b")
    assert [await rig.finish(RequeueAfter(3600)), await rig.finish()] == ["a", "b"]
    rig.queue.add("a")
    assert await rig.next() == "a"


@on_paused_clock
async def test_waits_and_runs_are_timed_under_the_name_of_the_controller():
    async def handle(item):
        await asyncio.sleep(3)
        return RequeueAfter(50) if item == "b" and now() < 50 else None

    queue = WorkQueue("timed/one-of-many", handle, workers=1)
    queue.add("a")
    queue.add("b", urgent=False)
    await asyncio.sleep(1)
    queue.add("b")  # it has waited since it was first added
    await asyncio.sleep(100)
    queue.close()
    assert [
        REGISTRY.get_sample_value(f"{metric}_seconds_{part}", {"controller": "timed"})
        for metric in ("workqueue_queue_duration", "controller_runtime_reconcile_time")
        for part in ("count", "sum")
    ] == pytest.approx([3, 3, 3, 9])


@pytest.mark.parametrize("is_closed", [True, False])
async def test_the_depth_has_a_series_for_as_long_as_a_queue_of_that_name_exists(is_closed):
    def depth():
        return REGISTRY.get_sample_value("workqueue_depth", {"name": "short/lived"})

    first, second = (WorkQueue("short/lived", asyncio.sleep, workers=0) for _ in range(2))
    second.add("a")
    first.close()
    assert depth() == 1
    if is_closed:
        second.close()
    else:
        del second
    assert depth() is None


@on_paused_clock
async def test_busy_queues_divide_a_budget_and_one_that_hangs_stops_no_other():
    budget, running = WorkerBudget(total=8, least=3), Counter()

    async def handle(name, _item):
        running[name] += 1
        try:
            await asyncio.sleep(3600 if name == "hanging" else 1)
        finally:
            running[name] -= 1

    queues = {
        name: WorkQueue(name, partial(handle, name), workers=6, budget=budget)
        for name in ("a", "b", "hanging", "unstarted")
    }

    async def after(*, adding="", closing=""):
        for item in range(1000 if adding else 0):
            queues[adding].add(item)
        if closing:
            queues[closing].close()
        await asyncio.sleep(2.5)
        return +running

    assert await after(adding="unstarted", closing="unstarted") == {}
    assert await after(adding="a") == {"a": 6}
    assert await after(adding="hanging") == {"a": 4, "hanging": 4}
    assert await after(adding="b") == {"a": 3, "b": 3, "hanging": 4}
    assert await after(closing="hanging") == {"a": 4, "b": 4}
    assert await after(closing="b") == {"a": 6}
    queues["a"].close()
    assert budget.busy_queues == 0
