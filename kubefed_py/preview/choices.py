"""The choices of members that the controller has made, or is about to, in a snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.choice.choosing import Chooser, Decision
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import CHOICE_FIELDS, Fleet, Leader
from kubefed_py.plan.planner import NamespacePlacement
from kubefed_py.status.availability import Availability


def chooses(obj: Json) -> bool:
    """Whether the object's placement depends on other objects, or theirs on it, by a choice."""
    placement = dig(obj, "spec", "placement")
    return isinstance(placement, dict) and not CHOICE_FIELDS.isdisjoint(placement)


@dataclass
class StoredGroups:
    """A snapshot's objects, as the groups for which members are chosen."""

    objects: Mapping[FederatedType, Mapping[Key, Json]]
    fleet: Fleet
    availability: Mapping[str, Availability]
    _decisions: dict[tuple[FederatedType, Key], Decision | None] = field(default_factory=dict)

    def find(self, namespace: str, leader: Leader) -> Part | None:
        """Return the object that a `sameAs` in this namespace names."""
        key = leader.key(namespace)
        for kind, objects in self.objects.items():
            if kind.federated.kind == leader.kind and key in objects:
                return Part.reported(kind, FederatedObject.read(kind, objects[key]))
        return None

    def decision(
        self, kind: FederatedType, obj: FederatedObject, limit: NamespacePlacement
    ) -> Decision | None:
        """Return the object's choice, or None unless one can be made for a `count`."""
        if (kind, obj.key) not in self._decisions:
            chooser = Chooser.of(obj, limit, self.fleet, self.availability)
            self._decisions[kind, obj.key] = (
                chooser.foresee(self._group(kind, obj)) if chooser else None
            )
        return self._decisions[kind, obj.key]

    def _group(self, kind: FederatedType, obj: FederatedObject) -> Group:
        if kind.is_namespace:
            return Group(list(self._parts(obj.key.namespace)), disposable=obj.disposable)
        return Group.led_by(obj, self._with_followers(Part.reported(kind, obj)))

    def _parts(self, namespace: str) -> Iterator[Part]:
        for kind, objects in self.objects.items():
            for key in (key for key in objects if key.namespace == namespace):
                yield Part.reported(kind, FederatedObject.read(kind, objects[key]))

    def _with_followers(self, part: Part) -> Iterator[Part]:
        yield part
        for follower in self._followers.get((part.kind.federated.kind, part.obj.key), ()):
            yield from self._with_followers(follower)

    @cached_property
    def _followers(self) -> dict[tuple[str, Key], list[Part]]:
        """The objects with `sameAs`, by the kind and key that they name."""
        found = defaultdict(list)
        for kind, objects in self.objects.items():
            for obj in (FederatedObject.read(kind, o) for o in objects.values() if chooses(o)):
                if leader := obj.leader:
                    found[leader.kind, leader.key(obj.key.namespace)].append(
                        Part.reported(kind, obj)
                    )
        return found
