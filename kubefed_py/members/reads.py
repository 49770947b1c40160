"""Reads what no watch shows, in the background, so that a slow member delays only its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from kubefed_py.kube.tasks import Tasks, Turns

PATIENCE = 10.0
"""For how many seconds a member may be silent before a read is given up."""
_AT_ONCE = 8


class ReadQueue:
    """One member's reads, a few at a time. They end with `tasks`, as when it turns out dead."""

    def __init__(self, tasks: Tasks, turns: Turns) -> None:
        self._tasks, self._turns = tasks, turns
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.answered_at = float("-inf")
        """When a read last ended in time. Waiting behind those that do is no silence."""

    def start(self, read: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        return self._tasks.start(self._run(read, _now()))

    async def _run(self, read: Callable[[], Awaitable[None]], asked_at: float) -> None:
        async with self._slots:
            await self._turns.take()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(max(asked_at, self.answered_at) + PATIENCE):
                    await read()
                self.answered_at = _now()


class RepeatedRead:
    """When one thing is next to be read in one member. `ended` hears of each attempt's end."""

    def __init__(self, pause: Callable[[int], float], ended: Callable[[], None]) -> None:
        """`pause` gives the seconds between attempts, from how many have been made."""
        self._pause, self._ended = pause, ended
        self._running_in: ReadQueue | None = None
        self._due = self._asked_at = _now()
        self.attempts = 0

    @property
    def due_in(self) -> float | None:
        """The seconds until the next attempt, or None while one is under way."""
        return None if self._running_in else max(0, self._due - _now())

    @property
    def first_silence(self) -> float | None:
        """For how many seconds the member has been silent, while the first attempt is under way."""
        if self._running_in is None or self.attempts:
            return None
        return _now() - max(self._asked_at, self._running_in.answered_at)

    def start_if_due(self, queue: ReadQueue, read: Callable[[], Awaitable[None]]) -> None:
        if self.due_in == 0:
            self._running_in, self._asked_at = queue, _now()
            queue.start(read).add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._running_in = None
        if not task.cancelled():
            self.attempts += 1
            self._due = _now() + self._pause(self.attempts)
        self._ended()


def _now() -> float:
    return asyncio.get_running_loop().time()
