"""A work queue with its own workers, which owns all backoff and requeueing."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ConflictError
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.kube.tasks import Tasks, TimeSlice
from kubefed_py.telemetry import metrics
from kubefed_py.telemetry.logs import log

T = TypeVar("T", bound=Hashable)

_FIRST_BACKOFF = 0.2
_LONGEST_BACKOFF = 60.0
_TIME_SLICE = 0.01


@dataclass(frozen=True, slots=True)
class RequeueAfter:
    """A handler's result: it did not fail, and wants the item again after so many seconds."""

    seconds: float


class UnfinishedError(KubeFedError):
    """A handler could not finish, for a cause that needs no warning. It is retried with backoff."""


@dataclass(slots=True)
class WorkerBudget:
    """A number of workers that busy queues divide evenly. No queue ever waits for another."""

    total: int
    least: int
    """What each queue gets, however many are busy."""
    busy_queues: int = 0

    @property
    def share(self) -> int:
        return max(self.least, self.total // max(self.busy_queues, 1))


class _Lane(Generic[T]):
    """First in, first out for each tenant, and tenants take turns."""

    def __init__(self, tenant_of: Callable[[T], str]) -> None:
        self._tenant_of = tenant_of
        self._tenants: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def push(self, item: T) -> None:
        self._tenants.setdefault(self._tenant_of(item), OrderedDict())[item] = None

    def remove(self, item: T) -> None:
        tenant = self._tenant_of(item)
        del self._tenants[tenant][item]
        if not self._tenants[tenant]:
            del self._tenants[tenant]

    def pop(self) -> T:
        tenant, items = self._tenants.popitem(last=False)
        item, _ = items.popitem(last=False)
        if items:
            self._tenants[tenant] = items
        return item


class WorkQueue(Generic[T]):
    """Runs `handle` for each added item, never for the same item twice at once.

    An item that is added again while it waits runs once. Urgent items go before the others.
    A handler that raises is retried with backoff, and one that returns RequeueAfter runs again
    then. After each run an item stays out of the lanes for `rest` seconds, which gathers its
    changes and takes up no worker. A `budget` may allow fewer than `workers` for a time.
    """

    def __init__(
        self,
        name: str,
        handle: Callable[[T], Awaitable[RequeueAfter | None]],
        *,
        workers: int,
        tenant_of: Callable[[T], str] = lambda _: "",
        rest: float = 0,
        budget: WorkerBudget | None = None,
    ) -> None:
        self._name = name
        self._handle = handle
        self._most_workers = workers
        self._budget = budget or WorkerBudget(workers, workers)
        self._rest = rest
        self._lanes = {True: _Lane(tenant_of), False: _Lane(tenant_of)}
        self._waiting: dict[T, bool] = {}  # item to urgency; active ones are in no lane
        self._since: dict[T, float] = {}  # when each item entered a lane
        self._active: set[T] = set()  # running or resting
        self._timers: dict[T, asyncio.TimerHandle] = {}  # each is dropped when its item runs
        self._failures: dict[T, int] = {}
        self._workers = 0
        self._time_slice = TimeSlice(_TIME_SLICE)
        self._tasks = Tasks()
        self._closed = False
        controller = name.partition("/")[0]  # the rest names one of many members or types
        self._wait_seconds = metrics.QUEUE_SECONDS.labels(controller)
        self._run_seconds = metrics.RECONCILE_SECONDS.labels(controller)
        self._results = {
            result: metrics.RECONCILES.labels(controller, result)
            for result in ("success", "error", "needs_recheck")
        }
        metrics.QUEUE_DEPTH.names[self] = name

    def __len__(self) -> int:
        """Return the number of items that wait."""
        return len(self._waiting)

    def add(self, item: T, *, urgent: bool = True) -> None:
        queued = self._waiting.get(item)
        if self._closed or queued or queued == urgent:
            return
        self._waiting[item] = urgent
        if item in self._active:
            return
        if queued is not None:
            self._lanes[queued].remove(item)
        self._push(item)

    def close(self) -> None:
        """Drop what waits, and interrupt what runs."""
        self._closed = True
        for timer in self._timers.values():
            timer.cancel()
        self._tasks.cancel()
        self._count_workers(0)  # a worker that is cancelled before its start cannot do that
        metrics.QUEUE_DEPTH.names.pop(self, None)

    def _push(self, item: T) -> None:
        self._lanes[self._waiting[item]].push(item)
        self._since.setdefault(item, asyncio.get_running_loop().time())
        self._add_worker()

    def _add_worker(self) -> None:
        if self._workers < min(self._most_workers, self._budget.share):
            self._count_workers(self._workers + 1)
            self._tasks.start(self._work())

    def _count_workers(self, count: int) -> None:
        self._budget.busy_queues += bool(count) - bool(self._workers)
        self._workers = count

    def _release(self, item: T) -> None:
        self._active.remove(item)
        if item in self._waiting and not self._closed:
            self._push(item)

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._lanes[True] or self._lanes[False]:
                await self._time_slice.take()
                lane = self._lanes[True] or self._lanes[False]
                if not lane or self._workers > self._budget.share:
                    return
                item = lane.pop()
                if lane:
                    self._add_worker()  # the share may have grown
                del self._waiting[item]
                if timer := self._timers.pop(item, None):
                    timer.cancel()
                self._active.add(item)
                began = loop.time()
                self._wait_seconds.observe(began - self._since.pop(item))
                await self._attempt(item)
                self._run_seconds.observe(loop.time() - began)
                if self._rest:
                    loop.call_later(self._rest, self._release, item)
                else:
                    self._release(item)
                # A handler with nothing to write never yields by itself.
                await asyncio.sleep(0)
        finally:
            if not self._closed:
                self._count_workers(self._workers - 1)

    async def _attempt(self, item: T) -> None:
        failures = self._failures.pop(item, 0)
        try:
            requeue = await self._handle(item)
        except Exception as error:
            self._log(item, error)
            self._results["error"].inc()
            self._failures[item] = failures + 1
            delay = backoff(failures + 1, first=_FIRST_BACKOFF, longest=_LONGEST_BACKOFF)
            requeue = RequeueAfter(delay)
        else:
            self._results["needs_recheck" if requeue else "success"].inc()
        if requeue:
            again = partial(self.add, item, urgent=False)
            self._timers[item] = asyncio.get_running_loop().call_later(requeue.seconds, again)

    def _log(self, item: T, error: Exception) -> None:
        if isinstance(error, ConflictError | UnfinishedError):
            log.debug("will retry", queue=self._name, item=str(item), error=str(error))
        elif isinstance(error, KubeFedError):
            log.warning("will retry", queue=self._name, item=str(item), error=str(error))
        else:
            log.exception("unexpected error; will retry", queue=self._name, item=str(item))
