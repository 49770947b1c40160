"""What is left of a drain in a snapshot: what has yet to move, what cannot, and what stays."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import Condition, find_condition
from kubefed_py.api.scheduling import SCHEDULED
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.choice.following import LONGEST_CHAIN
from kubefed_py.features.scheduling.allotment import NO_ROOM, REFUSED, why_pinned
from kubefed_py.features.scheduling.preference import Preference
from kubefed_py.objects import Json, Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Placement
from kubefed_py.plan.planner import selecting
from kubefed_py.preview.choices import chooses, chosen_by
from kubefed_py.preview.snapshot import HostSnapshot, ObjectId, Planned
from kubefed_py.status import causes

# A copy with one of these waits for a person.
_HALTED = (Code.PAUSED, Code.NOT_CLAIMED, Code.SUSPENDED)


class Move(NamedTuple):
    """An object's copy, or some of its replicas, on the way out of the member."""

    to: tuple[str, ...] = ()
    """The members that take it over. There are none if they all have what they need."""
    replicas: int | None = None
    """How many move, if the copy itself stays."""
    waits_for: str = ""
    is_blocked: bool = False
    """What it waits for is a failure, which may well need a person."""


@dataclass
class DrainReport:
    """The state of a drain. Objects are named by kind, namespace and name."""

    moved: dict[str, Move] = field(default_factory=dict)
    moving: dict[str, Move] = field(default_factory=dict)
    """What has yet to leave. In a dry run, that is all that would."""
    stuck: dict[str, str] = field(default_factory=dict)
    """What cannot move, with the cause and the cure."""
    staying: int = 0
    """How many objects stay because a list or a selector places them there."""

    @classmethod
    def total(cls, parts: Iterable["DrainReport"]) -> "DrainReport":
        whole = cls()
        for part in parts:
            whole.moving |= part.moving
            whole.stuck |= part.stuck
            whole.staying += part.staying
        return whole


def remaining(snapshot: HostSnapshot, member: str) -> DrainReport:
    """Return what is left to do. In the snapshot, the member is being drained."""
    return _Survey(snapshot, member).report()


class _Survey:
    """One pass over a snapshot's objects."""

    def __init__(self, snapshot: HostSnapshot, member: str) -> None:
        self._snapshot, self._member = snapshot, member
        self._state = snapshot.availability[member]
        self._plans: dict[ObjectId, Planned] = {}
        self._report = DrainReport()
        self._moved_by: dict[str, str] = {}
        """For each copy that is on its way, the object or the delivery whose choice moves it."""
        self._blockers: dict[str, str] = {}
        """For each of those, an object that holds up all that moves with it."""

    def report(self) -> DrainReport:
        for kind, objects in self._snapshot.objects.items():
            for key in objects:
                if not self._snapshot.why_idle(kind, key):
                    self._look_at(kind, key)
        moving = self._report.moving
        for name, decider in self._moved_by.items():
            if (cause := self._blockers.get(decider)) and not moving[name].is_blocked:
                moving[name] = Move(moving[name].to, None, f"waits for {cause}", is_blocked=True)
        return self._report

    def _look_at(self, kind: FederatedType, key: Key) -> None:
        snapshot, member = self._snapshot, self._member
        given = snapshot.objects[kind][key]
        stored = FederatedObject.read(kind, given)
        preference = snapshot.preference(kind, key)
        is_there = member in stored.recorded or stored.reported(member)
        if stored.terminating or not (is_there or member in (stored.choice or ())):
            return
        home = snapshot.federated_namespace(key.namespace) if kind.target.namespaced else None
        if not (preference or chooses(given) or (home and chooses(home))):
            self._report.staying += 1
            return
        name, planned = _name(kind, stored), self._plan((kind, key))
        deciders = list(self._deciders(planned))
        if planned.plan.failure and (preference or chooses(given)):
            self._report.stuck[name] = planned.plan.failure.message
        elif leaving := [each for each in deciders if member not in _choice(each.obj).members]:
            self._copy(name, stored, planned, leaving[-1])
        elif cause := next((each for each in deciders if member in each.stuck), None):
            along = f"it stays with {_name(cause.kind, cause.obj)}"
            self._report.stuck[name] = cause.stuck[member] if cause is planned else along
        elif preference and planned.plan.replicas is not None:
            self._replicas(name, stored, planned, preference)
        else:
            self._report.staying += 1

    def _plan(self, its: ObjectId) -> Planned:
        if its not in self._plans:
            self._plans[its] = self._snapshot.plan(*its)
        return self._plans[its]

    def _deciders(self, planned: Planned) -> Iterator[Planned]:
        """Yield those whose `count` places the object: it or its leader, and its namespace."""
        root, key = planned, planned.obj.key
        for _ in range(LONGEST_CHAIN):
            leader = root.obj.leader
            if leader and (found := self._snapshot.groups.find(key.namespace, leader)):
                root = self._plan((found.kind, found.obj.key))
        if root.obj.choice:
            yield root
        limit, kind = planned.namespace_placement, self._snapshot.namespace_type
        if kind and isinstance(limit, Placement) and limit.choice:
            yield self._plan((kind, Key(key.namespace, key.namespace)))

    def _copy(self, name: str, stored: FederatedObject, planned: Planned, decider: Planned) -> None:
        """Note a copy that the choice of `decider` takes out of the member."""
        member, given = self._member, self._snapshot.objects[decider.kind][decider.obj.key]
        choice, mover = Choice.read(given), chosen_by(given) or _name(decider.kind, decider.obj)
        is_released = choice is not None and member not in choice
        if planned.plan.placement_only:
            return  # it has no copy
        if is_released and not self._state.ready:
            return  # it is removed when the member returns
        if held := stored.held(member):
            self._report.stuck[name] = f"{held.message}; see `kubefedctl removals list`"
            self._blockers.setdefault(mover, name)
            return
        if why := self._why_unwritable():
            self._report.stuck[name] = why
            return
        placement = selecting(planned.adjustments, planned.obj).placement
        moving = _choice(decider.obj).leaving.keys() | _leaving(placement)
        final = sorted(planned.plan.wanted.selected.keys() - moving - {member})
        unwanted = planned.schedule.unwanted(self._snapshot.fleet) if planned.schedule else ()
        if final and not is_released and set(unwanted).issuperset(final):
            self._report.stuck[name] = NO_ROOM
            self._blockers.setdefault(mover, name)
            return
        arriving = set()
        if choice:
            arriving = {choice.leaving.get(member), *_choice(decider.obj).members - choice.members}
        to = tuple(each for each in final if each in arriving or each not in stored.recorded)
        entries = map(stored.reported, [member] if is_released else final)
        ailing = [entry for entry in entries if entry.get("health", State.HEALTHY) != State.HEALTHY]
        worst = max(ailing, key=_is_blocked, default={})
        self._report.moving[name] = Move(to, None, worst.get("message", ""), _is_blocked(worst))
        self._moved_by[name] = mover
        if _is_blocked(worst):
            self._blockers.setdefault(mover, name)

    def _replicas(
        self, name: str, stored: FederatedObject, planned: Planned, preference: Preference
    ) -> None:
        """Note the replicas that a preference has in the member, whose copy stays."""
        member, shares = self._member, preference.shares or {}
        share, entry = shares.get(member), stored.reported(member)
        is_acted_on = bool(share and share.draining)
        targets: Mapping[str, int] = planned.plan.replicas or {}
        if is_acted_on:
            targets = {each.name: each.target for each in shares.values()}
        seen = (entry.get("desiredReplicas", 0), entry.get("readyReplicas", 0))
        has = max(share.replicas if share else 0, *(seen if self._state.ready else (0,)))
        left = targets.get(member, 0)
        scheduled = find_condition(preference.status.to_json(), SCHEDULED)
        if left:
            invalid = [
                c.message for c in (preference.spec, stored.revision) if isinstance(c, Condition)
            ]
            self._report.stuck[name] = next(iter(invalid), None) or why_pinned(stored) or NO_ROOM
        if has <= left:
            return
        if why := self._why_unwritable():
            self._report.stuck[name] = why
            return

        def had(other: str) -> int:
            if is_acted_on or other not in shares:
                return int(stored.reported(other).get("readyReplicas", 0))
            return shares[other].target

        to = tuple(sorted(other for other, count in targets.items() if count > had(other)))
        waits_for = scheduled.get("message") or entry.get("message", "")
        is_blocked = is_acted_on and scheduled.get("reason") == REFUSED
        if is_acted_on and (failing := next(filter(_is_blocked, map(stored.reported, to)), None)):
            waits_for, is_blocked = failing.get("message", waits_for), True
        self._report.moving[name] = Move(to, has - left, waits_for, is_blocked)

    def _why_unwritable(self) -> str | None:
        """Return why nothing is taken out of the member, though it is ready."""
        if not (self._state.ready and self._state.restriction):
            return None
        if self._state.restriction == Code.PAUSED:
            return f"{self._member} is paused; see `kubefedctl resume`"
        return f"{self._member} is not written to; see `kubefedctl clusters`"


def _name(kind: FederatedType, obj: FederatedObject) -> str:
    return f"{kind.federated.kind} {obj.key.name if kind.is_namespace else obj.real_key}"


def _choice(obj: FederatedObject) -> Choice:
    return obj.choice or Choice(frozenset())


def _leaving(placement: Placement | Condition) -> set[str]:
    choice = placement.choice if isinstance(placement, Placement) else None
    return set(choice.leaving) if choice else set()


def _is_blocked(entry: Json) -> bool:
    """Whether a member's entry in an object's status shows a failure, or a wait for a person."""
    reason = entry.get("reason")
    pods_fail = reason in causes.REASONS and reason not in causes.SETUP_REASONS
    return pods_fail or entry.get("health") == State.FAILED or entry.get("status") in _HALTED
