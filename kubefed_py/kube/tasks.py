"""Background tasks that are stopped together, and whose crashes are never silent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

CRASHED = "a background task crashed"
"""The message with which the event loop's exception handler is told."""
_AT_ONCE = 8
_PER_TURN = 50


class Tasks:
    """A task's exception goes to `crashed` or, by default, to the event loop's handler."""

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
    """The items, with a turn for the event loop's other work after every few."""
    for number, item in enumerate(items, 1):
        yield item
        if number % _PER_TURN == 0:
            await asyncio.sleep(0)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """A few at a time. The first failure is raised once all the rest has ended."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    ends = await asyncio.gather(*(worker() for _ in range(_AT_ONCE)), return_exceptions=True)
    if failure := next(filter(None, ends), None):
        raise failure
