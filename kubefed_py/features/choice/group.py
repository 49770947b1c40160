"""The objects that go with one choice of members: may they leave a member, and have they?"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Placement
from kubefed_py.status.health import Health


class Part(NamedTuple):
    """One federated object of a group, and how its copies are doing."""

    kind: FederatedType
    obj: FederatedObject
    healths: Mapping[str, Health | None]
    """The copy's health in each member that is selected or may hold one.

    It is None unless the member is known to have the copy that it was asked for.
    """
    selected: Collection[str] = ()
    needed_in: Collection[str] = ()
    """The members that its share of replicas, or a choice of its own, has yet to leave."""
    unwanted: Collection[str] = ()
    """The members to which its preference would give no replicas."""

    @classmethod
    def reported(cls, kind: FederatedType, obj: FederatedObject) -> "Part":
        """Return the part as the object's stored status shows it."""
        healths = {
            member: Health(State(entry["health"]), ready=entry.get("readyReplicas"))
            for member, entry in obj.confirmed.items()
            if entry.get("health")
        }
        return cls(kind, obj, dict.fromkeys(obj.recorded) | healths, obj.recorded)

    def __str__(self) -> str:
        return f"{self.kind.federated.kind} {self.obj.real_key}"

    def is_healthy(self, member: str) -> bool:
        health = self.healths.get(member)
        return health is not None and health.state is State.HEALTHY

    def can_spare(self, member: str, chosen: Collection[str]) -> bool:
        """Whether the chosen members do the work of this member's copy.

        If that copy does not work either, theirs need only exist.
        """
        if member not in self.healths:
            return True
        theirs = [each for each in chosen if each in self.selected]
        if member in self.needed_in or (member in self.selected and not theirs):
            return False
        if (own := self.healths[member]) and not own.works:
            return all(self.healths.get(each) for each in theirs)
        return all(map(self.is_healthy, theirs))


@dataclass(frozen=True)
class Group:
    """An object and those that follow it, or all that is in a namespace or a delivery."""

    parts: Sequence[Part] = ()
    finished: Collection[str] = field(default_factory=frozenset)
    """The members in which the group's leader has run to its end, as a Job does."""
    disposable: bool = False
    """The namespace is marked as disposable, data and all."""
    found: Mapping[str, int] = field(default_factory=dict)
    """By member: how many copies a search found there, of which the objects have no record."""

    @classmethod
    def led_by(cls, leader: FederatedObject, parts: Iterable[Part]) -> "Group":
        """Return the group of an object and its followers. `parts` has them all."""
        return cls(list(parts), {member for member, run in leader.runs.items() if run.is_finished})

    @cached_property
    def holders(self) -> frozenset[str]:
        """The members that may hold a copy of any part."""
        return frozenset(member for part in self.parts for member in part.healths)

    def is_healthy(self, member: str) -> bool:
        """Whether the member is to have any part, and all those are healthy there."""
        there = [part for part in self.parts if member in part.selected]
        return bool(there) and all(part.is_healthy(member) for part in there)

    def can_spare(self, member: str, chosen: Collection[str]) -> bool:
        """Whether the chosen members do the work of all this member's copies."""
        return all(part.can_spare(member, chosen) for part in self.parts)

    @cached_property
    def unwanted(self) -> frozenset[str]:
        """The members in which any part would get no replicas."""
        return frozenset(member for part in self.parts for member in part.unwanted)

    def why_pinned(self, member: str | None) -> str | None:
        """Return why only an edit takes the group out of a member, with the cure.

        None stands for a member that has been unjoined, of whose copies nothing is known.
        """
        return next((why for part, why in self._pins if not member or member in part.healths), None)

    @cached_property
    def _pins(self) -> list[tuple[Part, str]]:
        return [(part, why) for part in self.parts for why in self._pins_of(part)]

    def _pins_of(self, part: Part) -> Iterator[str]:
        if part.obj.order.suspended:
            yield f"{part} is suspended; unset spec.suspend"
        elif part.obj.chosen_by == names.CHOSEN_BY_NOBODY:
            cure = f"remove the annotation {names.CHOSEN_BY_ANNOTATION} to have it move by itself"
            yield f"{part} was let go by the delivery that chose for it; {cure}"
        elif isinstance(revision := part.obj.revision, Condition):
            yield f"{part} is invalid: {revision.message}"
        elif isinstance(own := part.obj.placement, Placement) and _names_one(own):
            yield f"{part} is placed nowhere else; widen its spec.placement"
        elif part.obj.holds_data and not self.disposable:
            mark = f"{names.DISPOSABLE_ANNOTATION}=true"
            yield f"{part} holds data; move that yourself, or annotate it {mark}"


def _names_one(placement: Placement) -> bool:
    return not placement.chooses and len(placement.names or ()) == 1
