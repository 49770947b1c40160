"""Running asyncio work: in the background, a few at a time, while a condition holds, or polled."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from kubefed_py.errors import KubeFedError

T = TypeVar("T")

CRASHED = "a background task crashed"
"""The message with which the event loop's exception handler is told."""
_AT_ONCE = 8
_PER_TURN = 50
_INTERVAL = 0.1


class Tasks:
    """A set of background tasks. An exception goes to `crashed`, or the event loop's handler."""

    def __init__(self, crashed: Callable[[BaseException], None] | None = None) -> None:
        self._crashed = crashed or _tell_loop
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def stop(self) -> None:
        self.cancel()
        if self._running:
            await asyncio.wait(list(self._running))

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._crashed(error)


def _tell_loop(error: BaseException) -> None:
    asyncio.get_running_loop().call_exception_handler({"message": CRASHED, "exception": error})


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, letting the event loop's other work run after every few."""
    for number, item in enumerate(items, 1):
        yield item
        if number % _PER_TURN == 0:
            await asyncio.sleep(0)


class Turns:
    """Lets only so many callers go on in each turn of the event loop, in the order they came.

    Work that starts all at once makes one turn last seconds, in which any probe times out.
    Unlike a limit on requests under way, this lets no slow server hold up another.
    """

    def __init__(self, per_turn: int) -> None:
        self._left = asyncio.Semaphore(per_turn)

    @property
    def are_awaited(self) -> bool:
        """Whether a caller would have to wait, as more work is ready than the process can start."""
        return self._left.locked()

    async def take(self) -> None:
        await self._left.acquire()
        asyncio.get_running_loop().call_soon(self._left.release)

    async def give_way(self) -> None:
        """Wait until the callers that are waiting now have gone on, if there are any."""
        if self.are_awaited:
            await self.take()


class TimeSlice:
    """The time that a group of tasks may take of each turn of the event loop.

    Without one, 24 workers that each need 25 ms would leave all else one turn in 0.6 s.
    """

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._clock = seconds, clock
        self._ends: float | None = None

    async def take(self) -> None:
        """Wait for a turn that has time left. The first caller in each turn goes on."""
        while self._ends is not None and self._clock() > self._ends:  # noqa: ASYNC110 - by turns
            await asyncio.sleep(0)
        if self._ends is None:
            self._ends = self._clock() + self._seconds
            asyncio.get_running_loop().call_soon(self._renew)

    def _renew(self) -> None:
        self._ends = None


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """Run `work` on each item, a few at a time. Raise the first failure once all have ended."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    ends = await asyncio.gather(*(worker() for _ in range(_AT_ONCE)), return_exceptions=True)
    if failure := next(filter(None, ends), None):
        raise failure


class Toggle:
    """A condition that is on or off, and work that runs only while it is on. It starts off."""

    def __init__(self) -> None:
        self._on = asyncio.Event()
        self._off = asyncio.Event()
        self._off.set()

    def turn_on(self) -> None:
        self._off.clear()
        self._on.set()

    def turn_off(self) -> None:
        self._on.clear()
        self._off.set()

    async def wait_until_on(self) -> None:
        while not self._on.is_set():  # it may be off again by the time we wake
            await self._on.wait()

    async def run_while_on(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start `work` afresh each time this is turned on, and cancel it when it is turned off."""
        while True:
            await self.wait_until_on()
            async with asyncio.TaskGroup() as group:
                task = group.create_task(work())
                await self._off.wait()
                task.cancel()


async def poll(check: Callable[[], Awaitable[T | None]], timeout: float) -> T:
    """Return the first true result of `check`. After `timeout` seconds, raise TimeoutError."""
    async with asyncio.timeout(timeout):
        while not (result := await check()):  # noqa: ASYNC110 - the state is remote
            await asyncio.sleep(_INTERVAL)
    return result


async def until(check: Callable[[], Awaitable[T | None]], timeout: float, message: str) -> T:
    """Like `poll`, but after `timeout` seconds raise a KubeFedError with `message`."""
    try:
        return await poll(check, timeout)
    except TimeoutError:
        raise KubeFedError(f"after {timeout:g}s, {message}") from None
