"""Lists, now and then, the types that a member has no watch for, so that no copy goes unnoticed.

A copy can turn up where no federated object expects one: after a rejoin, a wiped host, or a
restore of the host or of the member.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from enum import Enum, auto

from kubefed_py.api import names
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError, TypeNotServedError
from kubefed_py.members.host import DesiredState, HostView
from kubefed_py.objects import Json

PERIOD = 600.0
"""The longest time between two lists of one type in one member."""


class Listed(Enum):
    """What the last list of a type showed."""

    NOT_YET = auto()
    NO_COPY = auto()
    NOT_SERVED = auto()


@dataclass(slots=True)
class _Entry:
    desired: DesiredState
    listed: Listed
    due: float


class UnwatchedTypes:
    """The types of which one member is not expected to hold a copy. They cost no connection."""

    def __init__(
        self,
        member: str,
        client: Client,
        host: HostView,
        pace: Callable[[], Awaitable[None]],
        watch: Callable[[str], None],
    ) -> None:
        """Lists wait for `pace`. `watch` is called for a type whose list shows a copy, or fails."""
        self._member, self._client, self._host = member, client, host
        self._pace, self._watch = pace, watch
        self._entries: dict[str, _Entry] = {}
        self._added = asyncio.Event()
        self._is_awaited = False

    def __contains__(self, type_name: str) -> bool:
        return type_name in self._entries

    @property
    def types(self) -> list[DesiredState]:
        return [entry.desired for entry in self._entries.values()]

    @property
    def are_listed(self) -> bool:
        """Whether each type has been listed at least once."""
        return all(entry.listed is not Listed.NOT_YET for entry in self._entries.values())

    def listed(self, type_name: str) -> Listed | None:
        """Return what the type's last list showed, or None if it is not one of these."""
        entry = self._entries.get(type_name)
        return entry.listed if entry else None

    def add(self, desired: DesiredState, listed: Listed = Listed.NOT_YET) -> None:
        due = 0.0 if listed is Listed.NOT_YET else _next_time()
        self._entries[desired.kind.name] = _Entry(desired, listed, due)
        self._added.set()

    def pop(self, type_name: str) -> DesiredState:
        return self._entries.pop(type_name).desired

    def hurry(self) -> None:
        """Let the first lists go ahead of the other members', as something waits for them."""
        self._is_awaited = not self.are_listed

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            entry = min(self._entries.values(), key=lambda each: each.due, default=None)
            if entry and entry.due <= loop.time():
                self._is_awaited &= entry.listed is Listed.NOT_YET
                if not self._is_awaited:
                    await self._pace()
                await self._check(entry)
                continue
            self._added.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(entry.due if entry else None):
                    await self._added.wait()

    async def _check(self, entry: _Entry) -> None:
        name = entry.desired.kind.name
        if self._entries.get(name) is not entry:
            return
        listed = await self._list(entry.desired)
        if self._entries.get(name) is not entry:
            return
        if listed is None:
            entry.listed = Listed.NOT_YET
            self._watch(name)
            return
        before, entry.listed, entry.due = entry.listed, listed, _next_time()
        if listed is not before:
            entry.desired.member_changed(self._member)

    async def _list(self, desired: DesiredState) -> Listed | None:
        """Return None if the member may hold a copy."""
        target, keeps = desired.kind.target, in_shard(self._host, desired)
        own_type = {"apiVersion": target.api_version, "kind": target.kind}
        pages = self._client.pages(
            target, self._host.served_namespace, names.MANAGED_SELECTOR, metadata_only=True
        )
        try:
            async with aclosing(pages):
                async for page in pages:
                    if any(keeps(e) and ownership.is_ours(e | own_type) for e in page["items"]):
                        return None
        except TypeNotServedError:
            return Listed.NOT_SERVED
        except RequestError:
            return None  # a watch retries, and reports a failure that lasts
        return Listed.NO_COPY


def in_shard(host: HostView, desired: DesiredState) -> Callable[[Json], bool]:
    """Return the test of whether an object of this type in a member is this process's to serve."""
    return host.shard.keeps_namespace if desired.kind.is_namespace else host.shard.keeps


def _next_time() -> float:
    return asyncio.get_running_loop().time() + PERIOD * random.uniform(0.8, 1)
