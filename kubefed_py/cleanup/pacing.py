"""Sharing the event loop with everything else, and each member among the policies."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_SWEEPS_PER_MEMBER = 4
_SLICE = 0.002
_REST = 2
"""A rest is this many times as long as the work before it."""


class Pacer:
    """A context manager around CPU work, which holds all such work to a third of the time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._owed = 0.0
        self._began = 0.0

    async def __aenter__(self) -> None:
        """Rest, if earlier blocks have worked long enough. The block must not await."""
        async with self._turn:
            if self._owed > _SLICE:
                await asyncio.sleep(self._owed * _REST)
                self._owed = 0
        self._began = time.thread_time()

    async def __aexit__(self, *_: object) -> None:
        self._owed += time.thread_time() - self._began


class Slots:
    """A bound on concurrent sweeps: a few for each member, of which a namespace gets one.

    So a member that hangs holds up no other, and neither does a tenant.
    """

    def __init__(self) -> None:
        self._members = WeakValueDictionary[str, asyncio.Semaphore]()
        self._tenants = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    @asynccontextmanager
    async def held(self, member: str, namespace: str) -> AsyncIterator[None]:
        own = self._tenants.setdefault((member, namespace), asyncio.Lock())
        shared = self._members.setdefault(member, asyncio.Semaphore(_SWEEPS_PER_MEMBER))
        async with own, shared:
            yield
