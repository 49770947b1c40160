"""Reads the workloads that a preference's object is about to adopt, which no watch shows.

Their replicas count like those of copies, so that they too are scaled down only when others are
ready. Until a member's are counted, nothing is written there.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from kubefed_py.api.codes import Code
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.reads import RepeatedRead
from kubefed_py.members.session import Session
from kubefed_py.members.writer import why_unwritable
from kubefed_py.objects import Json
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status.observed import Observed, observe
from kubefed_py.status.outcome import Outcome

_PERIOD = 5.0
"""The seconds until a workload that is not yet adopted, or could not be read, is read again."""
UNCOUNTED = Outcome(Code.PENDING, "waits until any replicas that already run there are counted")


@dataclass(slots=True)
class _Reading:
    session: Session
    read: RepeatedRead
    workload: Observed | None = None
    is_clear: bool = False
    """The member has nothing to adopt."""
    is_counted: bool = False
    obstacle: Outcome = UNCOUNTED
    """What status says for as long as it is not counted."""

    def take(self, live: Json | None, *, adopts: bool) -> None:
        """Note the workload. One that may not be adopted yet is counted only once it may."""
        if live is None:
            self.workload, self.is_clear = None, True
        elif blocked := why_unwritable(live, adopts=adopts):
            self.workload, self.is_counted = None, False
            self.obstacle = Outcome(blocked.code, str(blocked))
        else:
            self.workload, self.obstacle = observe(live, None), UNCOUNTED


class Adoptions:
    """What one federated object would adopt, in the members that do not hold its copy yet.

    `answered` hears that a read has ended, and `changed` that a `restriction` is different.
    """

    def __init__(self, uid: str, answered: Callable[[], None], changed: Callable[[], None]) -> None:
        self.uid = uid
        self._answered, self._changed = answered, changed
        self._readings: dict[str, _Reading] = {}
        self._obstacles: dict[str, Outcome] = {}

    @property
    def workloads(self) -> Mapping[str, Observed]:
        return {name: each.workload for name, each in self._readings.items() if each.workload}

    @property
    def due_in(self) -> float | None:
        """The seconds until any member is to be read again."""
        waits = (each.read.due_in for each in self._readings.values() if not each.is_clear)
        return min((wait for wait in waits if wait is not None), default=None)

    @property
    def shortest_silence(self) -> float | None:
        """The seconds since any member that owes its first answer was last heard or asked."""
        silences = (each.read.first_silence for each in self._readings.values())
        return min((silence for silence in silences if silence is not None), default=None)

    def restriction(self, session: Session) -> Outcome | None:
        """Return why the stored shares may not allow for whatever runs in the member."""
        reading = self._readings.get(session.name)
        if reading is None or reading.session is not session:
            return UNCOUNTED
        return None if reading.is_counted else reading.obstacle

    def free(self, planned: Mapping[str, Observed]) -> None:
        """Free the members with nothing to adopt, and those whose workload is `planned` for.

        A workload that was read while the shares were being stored is not among those.
        """
        for name, each in self._readings.items():
            if each.is_clear or (each.workload and each.workload is planned.get(name)):
                each.is_counted = True
        obstacles = {name: it.obstacle for name, it in self._readings.items() if not it.is_counted}
        if obstacles != self._obstacles:
            self._obstacles = obstacles
            self._changed()

    def start_reads(
        self,
        kind: FederatedType,
        obj: FederatedObject,
        clusters: Iterable[MemberCluster],
        *,
        adopts: bool,
    ) -> None:
        """Start the reads that are due in the members that are to have a copy."""
        sessions = {it.name: it.session for it in clusters if it.session and _lacks(it, kind, obj)}
        self._readings = {
            name: known
            if (known := self._readings.get(name)) and known.session is session
            else _Reading(session, RepeatedRead(lambda _: _PERIOD, self._answered))
            for name, session in sessions.items()
        }

        async def read(reading: _Reading) -> None:
            try:
                live = await reading.session.client.find(kind.target, obj.copy_key)
            except ApiError as error:
                reading.obstacle = Outcome(Code.RETRIEVAL_FAILED, str(error))
            except RequestError:
                pass
            else:
                reading.take(live, adopts=adopts)

        for each in self._readings.values():
            if not each.is_clear:
                each.read.start_if_due(each.session.reads, partial(read, each))


def _lacks(cluster: MemberCluster, kind: FederatedType, obj: FederatedObject) -> bool:
    """Whether the member can be written to, and is not thought to hold the copy."""
    if cluster.restriction or (cluster.name in obj.recorded and cluster.is_starting(kind.name)):
        return False
    copies = cluster.copies(kind.name)
    return not (copies and copies.holds(obj.copy_key))
