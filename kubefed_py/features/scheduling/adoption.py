"""Reads the workloads that a preference's object is about to adopt, which no watch shows.

Their replicas count like those of copies, so that they too are scaled down only when others are
ready. Until a member's are counted, nothing is written there.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.fields import ownership
from kubefed_py.kube.errors import ForbiddenError, RequestError
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.session import Session
from kubefed_py.objects import Json
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status.observed import Observed, observe

PERIOD = 5.0
"""The seconds until a workload that is not yet adopted, or could not be read, is read again."""
_AT_ONCE = 32
_PATIENCE = 10


@dataclass(slots=True)
class _Reading:
    session: Session
    due: float | None
    """When to read again. None means that the member has nothing to adopt."""
    workload: Observed | None = None
    is_counted: bool = False


class Adoptions:
    """What one federated object would adopt, in the members that do not hold its copy yet."""

    def __init__(self, uid: str) -> None:
        self.uid = uid
        self._readings: dict[str, _Reading] = {}

    @property
    def workloads(self) -> Mapping[str, Observed]:
        return {name: each.workload for name, each in self._readings.items() if each.workload}

    @property
    def is_waiting(self) -> bool:
        """Whether any member is to be read again."""
        return any(each.due is not None for each in self._readings.values())

    def is_counted(self, session: Session | None) -> bool:
        """Whether the stored shares allow for whatever runs in the member."""
        reading = self._readings.get(session.name) if session else None
        return reading is not None and reading.session is session and reading.is_counted

    def count(self, *, is_planned: bool) -> bool:
        """Hear whether the readings went into the stored shares. Return whether that frees any."""
        freed = [
            each
            for each in self._readings.values()
            if not each.is_counted and (each.due is None or (each.workload and is_planned))
        ]
        for each in freed:
            each.is_counted = True
        return bool(freed)

    async def read(
        self,
        kind: FederatedType,
        obj: FederatedObject,
        clusters: Iterable[MemberCluster],
        *,
        adopts: bool,
    ) -> None:
        """Bring the readings up to date for the members that are to have a copy."""
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)
        sessions = {it.name: it.session for it in clusters if it.session and _lacks(it, kind, obj)}
        self._readings = readings = {
            name: known
            if (known := self._readings.get(name)) and known.session is session
            else _Reading(session, due=loop.time())
            for name, session in sessions.items()
        }

        async def read_one(reading: _Reading) -> None:
            live = None
            with suppress(RequestError, TimeoutError):
                # What we may not read, we cannot adopt either, and the write will say so.
                with suppress(ForbiddenError):
                    async with turns, asyncio.timeout(_PATIENCE):
                        live = await reading.session.client.find(kind.target, obj.copy_key)
                if not (live and is_adoptable(live, adopts=adopts)):
                    reading.workload = reading.due = None
                    return
                reading.workload = observe(live, None)
            reading.due = loop.time() + PERIOD

        # As tasks of its session, they end as soon as a member turns out to be dead.
        due = [it for it in readings.values() if it.due is not None and it.due <= loop.time()]
        if due:
            await asyncio.wait([each.session.tasks.start(read_one(each)) for each in due])


def _lacks(cluster: MemberCluster, kind: FederatedType, obj: FederatedObject) -> bool:
    """Whether the member can be written to, and is not thought to hold the copy."""
    if cluster.restriction or (cluster.name in obj.recorded and cluster.is_starting(kind.name)):
        return False
    copies = cluster.copies(kind.name)
    return not (copies and copies.holds(obj.copy_key))


def is_adoptable(live: Json, *, adopts: bool) -> bool:
    """Whether a write would make this object our copy. `adopts` is the KubeFedConfig's setting."""
    if "deletionTimestamp" in live["metadata"] or ownership.managed_label(live) == "false":
        return False
    return adopts or ownership.was_ours(live)
