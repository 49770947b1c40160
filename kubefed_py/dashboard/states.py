"""The states of copies, objects and members, each as a shape and one of the API's words."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from kubefed_py.admin.overview import UNKNOWN, delivery_row
from kubefed_py.api.codes import Code, State, member_cause
from kubefed_py.api.rollout import MemberState, Phase
from kubefed_py.api.target_names import real_name
from kubefed_py.delivery.apply.ownership import owner_of
from kubefed_py.delivery.models import DeliveryKey
from kubefed_py.objects import Json
from kubefed_py.problems.view import Ref
from kubefed_py.status import causes
from kubefed_py.status.availability import Availability
from kubefed_py.status.readiness import readiness_of


class Look(StrEnum):
    """One of the page's shapes, worst first. Each has a symbol and a CSS class of this name."""

    FAILED = "failed"
    HELD = "held"
    UNKNOWN = "unknown"
    PROGRESSING = "progressing"
    WAITING = "waiting"
    HEALTHY = "healthy"
    ABSENT = "absent"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {look: rank for rank, look in enumerate(Look)}
_WORDS = {
    Look.FAILED: (State.FAILED, Phase.STOPPED),
    Look.UNKNOWN: (
        Code.CLUSTER_NOT_READY,
        Code.CACHED_RETRIEVAL_FAILED,
        Code.CREATION_TIMED_OUT,
        Code.UPDATE_TIMED_OUT,
        Code.DELETION_TIMED_OUT,
        Code.LABEL_REMOVAL_TIMED_OUT,
        MemberState.BLOCKED,
    ),
    Look.HELD: (
        Code.REMOVAL_HELD,
        Code.PAUSED,
        Code.NOT_CLAIMED,
        Code.SUSPENDED,
        Phase.AWAITING_APPROVAL,
        Phase.UNDONE,
    ),
    Look.WAITING: (
        Code.WAITING_FOR_REMOVAL,
        Code.WAITING_FOR_DEPENDENCY,
        Code.WAITING_FOR_ROLLOUT,
        Code.WAITING_FOR_SOURCE,
        Code.WAITING_FOR_RENDER,
        MemberState.WAITING,
    ),
    Look.HEALTHY: (State.HEALTHY, Phase.COMPLETE, MemberState.IDLE),
    Look.ABSENT: (MemberState.SKIPPED,),
}
_LOOKS = {str(word): look for look, words in _WORDS.items() for word in words}


class Mark(NamedTuple):
    """A state as it is shown."""

    look: Look
    word: str

    @classmethod
    def of(cls, word: str) -> "Mark":
        """Return the mark of a health, a rollout's phase or a member's state in a rollout."""
        return cls(_LOOKS.get(word, Look.PROGRESSING), str(word))


NO_COPY = Mark(Look.ABSENT, "No copy")
RESTORED = Mark(Look.HEALTHY, "Restored")
"""Of a member that an undo has returned to the last healthy release."""
_PENDING = Mark.of(Code.PENDING)
_UNKNOWN = Mark(Look.UNKNOWN, UNKNOWN)


class CopyState(NamedTuple):
    """What an object's status says of one member."""

    mark: Mark = NO_COPY
    replicas: str = ""
    cause: str = ""


@dataclass(frozen=True, slots=True)
class ObjectState:
    """A federated object, with its members sorted by how their copies look."""

    ref: Ref
    obj: Json
    """The view's own, so it takes no more memory."""
    name: str
    delivery: DeliveryKey | None
    mark: Mark
    members: Mapping[Look, frozenset[str]]
    is_served: bool
    """Whether its controller is alive. If not, nothing that was healthy is known to be so."""

    @classmethod
    def read(cls, ref: Ref, obj: Json, *, is_served: bool = True) -> "ObjectState":
        by_look: dict[Look, list[str]] = defaultdict(list)
        mark_of = _marker(obj, is_served)
        # Nearly all entries are healthy, and a large fleet has too many to look at each.
        healthy = by_look[mark_of({}).look]
        for entry in obj["status"].get("clusters") or ():
            is_healthy = entry.get("health") == "Healthy"
            (healthy if is_healthy else by_look[mark_of(entry).look]).append(entry["name"])
        members = {look: _shared(frozenset(names)) for look, names in by_look.items() if names}
        mark = _object_mark(obj)
        mark = _UNKNOWN if mark.look is Look.HEALTHY and not is_served else mark
        return cls(ref, obj, real_name(obj), owner_of(obj), mark, members, is_served)

    @property
    def kind(self) -> str:
        return self.ref[0].kind

    @property
    def namespace(self) -> str:
        return self.ref[1].namespace

    @property
    def own_mark(self) -> Mark | None:
        """What is amiss with the object as a whole, unless its copies say as much."""
        is_worse = self.mark.look.rank < min(worst(self.members).rank, Look.HEALTHY.rank)
        return self.mark if is_worse and self.mark.word != State.PROGRESSING else None

    def look_in(self, member: str) -> Look:
        return next((look for look, names in self.members.items() if member in names), Look.ABSENT)

    def copies(self, members: Iterable[str]) -> dict[str, CopyState]:
        entries = {entry["name"]: entry for entry in self.obj["status"].get("clusters") or ()}
        mark_of = _marker(self.obj, self.is_served)
        found = ((name, entries.get(name)) for name in members)
        return {name: _copy(each, mark_of(each)) if each else CopyState() for name, each in found}


def _copy(entry: Json, mark: Mark) -> CopyState:
    if mark is _PENDING or mark is _UNKNOWN:
        return CopyState(mark)
    desired = entry.get("desiredReplicas")
    replicas = "" if desired is None else f"{entry.get('readyReplicas') or 0}/{desired}"
    return CopyState(mark, replicas, member_cause(entry["name"], entry.get("message", "")))


def worst_copies(objects: Iterable[ObjectState], members: Collection[str]) -> dict[str, Mark]:
    """Return, by member, the mark of its worst copy of these objects."""
    found = dict.fromkeys(members, NO_COPY)
    for obj in objects:
        for name, copy in obj.copies(members).items():
            found[name] = min(found[name], copy.mark, key=lambda mark: mark.look.rank)
    return found


def _object_mark(obj: Json) -> Mark:
    """Return the mark of a federated object, by its conditions."""
    readiness = readiness_of(obj)
    is_plain = readiness.state is State.HEALTHY or not readiness.reason
    word = readiness.state if is_plain else readiness.reason
    # A rollout's phase has a look of its own: one that is undone is Stalled, but harms nothing.
    is_phase = word.removeprefix("Rollout") in list(Phase) and word != f"Rollout{Phase.ORPHANED}"
    return Mark(Mark.of(word.removeprefix("Rollout") if is_phase else readiness.state).look, word)


def delivery_mark(delivery: Json) -> Mark:
    row = delivery_row(delivery)
    return Mark(Mark.of(row["health"]).look, row["state"])


def member_mark(cluster: Json, *, is_probed: bool = True) -> Mark:
    """Return the mark of a KubeFedCluster. Without a controller, none `is_probed`."""
    if not cluster["status"].get("conditions"):
        return Mark(Look.WAITING, "Not probed")
    member = Availability.of(cluster)
    if not member.ready:
        return Mark(Look.FAILED, "Not ready")
    if member.restriction:
        return Mark(Look.HELD, str(member.restriction))
    if member.cordon.is_cordoned:
        return Mark(Look.HELD, "Draining" if member.cordon.is_draining else "Cordoned")
    return Mark(Look.HEALTHY, "Ready") if is_probed else _UNKNOWN


def worst(looks: Iterable[Look]) -> Look:
    return min(looks, key=_RANKS.__getitem__, default=Look.ABSENT)


def _marker(obj: Json, is_served: bool) -> Callable[[Json], Mark]:
    """Return the function that gives the mark of each entry in the object's status."""
    if obj["status"].get("observedGeneration") != obj["metadata"]["generation"]:
        return lambda _: _PENDING
    is_undone = readiness_of(obj).reason == f"Rollout{Phase.UNDONE}"

    def mark_of(entry: Json) -> Mark:
        mark = _entry_mark(entry.get("status"), entry.get("health"), entry.get("reason"))
        if older := entry.get("olderRevision"):
            health, reason = older.get("health"), older.get("reason")
            if is_undone and health == State.HEALTHY:
                mark = RESTORED
            elif is_undone or health == State.FAILED or reason in causes.REASONS:
                mark = _entry_mark(None, health, reason)
        return mark if is_served or mark.look is not Look.HEALTHY else _UNKNOWN

    return mark_of


@lru_cache(maxsize=1024)
def _entry_mark(code: str | None, health: str | None, reason: str | None) -> Mark:
    health = health or (State.PROGRESSING if code else State.HEALTHY)
    # As in the problems. Kubernetes calls it Progressing for ten minutes more.
    if reason in causes.REASONS and reason not in causes.SETUP_REASONS:
        health = State.FAILED
    return Mark(_LOOKS.get(code or health) or Mark.of(health).look, code or reason or str(health))


@lru_cache(maxsize=1024)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """Return an equal set that other objects hold already. Most go to the same members."""
    return names
