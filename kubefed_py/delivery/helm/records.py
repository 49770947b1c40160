"""Asks members whether Helm has installed a release there. Only metadata is read."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.objects import Json

_AT_ONCE = 32
_MEMBER_TIMEOUT = 5

Connect = Callable[[str], Awaitable[Connection]]
"""Returns the connection to a member. Raises KubeFedError, at once if it is not ready."""


class RecordQuery(NamedTuple):
    """A release's name, and the namespaces in which its records may be."""

    name: str
    namespaces: tuple[str, ...]


class Answers(NamedTuple):
    """What some members have said of a release."""

    installed: list[str]
    failures: dict[str, str]
    """Why a member could not be asked."""


@dataclass
class HelmRecords:
    """Looks for one delivery's release in members, and asks none twice that has answered."""

    _known: dict[tuple[RecordQuery, str], bool] = field(default_factory=dict)

    async def ask(self, query: RecordQuery, members: Collection[str], connect: Connect) -> Answers:
        """Return what these members say. What any other has said is forgotten."""
        wanted = [(query, member) for member in sorted(members)]
        known = self._known = {each: self._known[each] for each in wanted if each in self._known}
        failures, slots = {}, asyncio.Semaphore(_AT_ONCE)

        async def ask_one(member: str) -> None:
            try:
                async with slots:
                    known[query, member] = await _has_release(await connect(member), query)
            except (KubeFedError, TimeoutError) as error:
                failures[member] = str(error) or f"no answer in {_MEMBER_TIMEOUT}s"

        await asyncio.gather(*(ask_one(each[1]) for each in wanted if each not in known))
        return Answers([each[1] for each in wanted if known.get(each)], failures)


def is_installed(records: Iterable[Json]) -> bool:
    """Whether a release's records show an install that has completed, and no later uninstall."""
    statuses = {}
    for labels in (each["metadata"]["labels"] for each in records):
        with suppress(KeyError, ValueError):
            statuses[int(labels["version"])] = labels["status"]
    has_completed = not {"deployed", "superseded"}.isdisjoint(statuses.values())
    return has_completed and statuses[max(statuses)] != "uninstalled"


async def _has_release(connection: Connection, query: RecordQuery) -> bool:
    selector = f"owner=helm,name={query.name}"
    async with asyncio.timeout(_MEMBER_TIMEOUT), Client(connection, names.FIELD_MANAGER) as client:
        for namespace in query.namespaces:
            pages = client.pages(SECRETS, namespace, selector, metadata_only=True)
            if is_installed([each async for page in pages for each in page["items"]]):
                return True
    return False
