"""Reads the workloads that a preference's object is about to adopt, which no watch shows.

Their replicas count like those of copies, so that they too are scaled down only when others are
ready. Until a member's are counted, nothing is written there.
"""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kubefed_py.api.codes import Code
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.session import Session
from kubefed_py.members.writer import why_unwritable
from kubefed_py.objects import Json
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status.observed import Observed, observe
from kubefed_py.status.outcome import Outcome

PERIOD = 5.0
"""The seconds until a workload that is not yet adopted, or could not be read, is read again."""
_AT_ONCE = 32
_PATIENCE = 10
UNCOUNTED = Outcome(Code.PENDING, "waits until any replicas that already run there are counted")


@dataclass(slots=True)
class _Reading:
    session: Session
    due: float | None
    """When to read again. None means that the member has nothing to adopt."""
    workload: Observed | None = None
    is_counted: bool = False
    obstacle: Outcome = UNCOUNTED
    """What status says for as long as it is not counted."""

    def take(self, live: Json, *, adopts: bool) -> None:
        """Note the workload. One that may not be adopted yet is counted only once it may."""
        if blocked := why_unwritable(live, adopts=adopts):
            self.workload, self.is_counted = None, False
            self.obstacle = Outcome(blocked.code, str(blocked))
        else:
            self.workload, self.obstacle = observe(live, None), UNCOUNTED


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

    @property
    def obstacles(self) -> Mapping[str, Outcome]:
        return {name: it.obstacle for name, it in self._readings.items() if not it.is_counted}

    def restriction(self, session: Session) -> Outcome | None:
        """Return why the stored shares may not allow for whatever runs in the member."""
        reading = self._readings.get(session.name)
        if reading is None or reading.session is not session:
            return UNCOUNTED
        return None if reading.is_counted else reading.obstacle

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
            try:
                async with turns, asyncio.timeout(_PATIENCE):
                    live = await reading.session.client.find(kind.target, obj.copy_key)
            except ApiError as error:
                reading.obstacle = Outcome(Code.RETRIEVAL_FAILED, str(error))
            except (RequestError, TimeoutError):
                pass
            else:
                if live is None:
                    reading.workload = reading.due = None
                    return
                reading.take(live, adopts=adopts)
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
