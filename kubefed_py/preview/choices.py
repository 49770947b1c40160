"""The choices of members that the controller has made, or is about to, in a snapshot."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.choice.choosing import Chooser, Decision
from kubefed_py.features.choice.delivered import DeliveredObjects, DeliveryPlacement
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.features.scheduling.preference import schedule_of, shares_of
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import CHOICE_FIELDS, Fleet, Leader
from kubefed_py.status.availability import Availability


def chooses(obj: Json) -> bool:
    """Whether the object's placement depends on other objects, or theirs on it, by a choice."""
    placement = dig(obj, "spec", "placement")
    return isinstance(placement, dict) and not CHOICE_FIELDS.isdisjoint(placement)


def chosen_by(obj: Json) -> str | None:
    """Return the delivery that chooses the object's members, if there is one."""
    name: str | None = dig(obj, "metadata", "annotations", names.CHOSEN_BY_ANNOTATION)
    return None if name == names.CHOSEN_BY_NOBODY else name


@dataclass
class StoredGroups:
    """A snapshot's objects, as the groups for which members are chosen."""

    objects: Mapping[FederatedType, Mapping[Key, Json]]
    fleet: Fleet
    availability: Mapping[str, Availability]
    preferences: Mapping[Key, Json]
    system_namespace: str
    limit_of: Callable[[str], NamespacePlacement]
    """Returns what a namespace allows a delivery to choose."""
    _deliveries: dict[str, tuple[DeliveryPlacement | None, Decision | None]] = field(
        default_factory=dict
    )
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
        if obj.chosen_by in self._delivered:
            return self.of_delivery(obj.chosen_by)[1]
        if (kind, obj.key) not in self._decisions:
            chooser = Chooser.of(obj, limit, self.fleet, self.availability)
            self._decisions[kind, obj.key] = (
                chooser.foresee(self._group(kind, obj)) if chooser else None
            )
        return self._decisions[kind, obj.key]

    def of_delivery(self, name: str) -> tuple[DeliveryPlacement | None, Decision | None]:
        """Return where a delivery's objects may go, and the choice for all of them."""
        if name not in self._deliveries:
            self._deliveries[name] = None, None  # two may each have the other's namespace
            namespaces = sorted(self._delivered.get(name, ()))
            parts = [part for namespace in namespaces for part in self._parts(namespace)]
            delivered = DeliveredObjects(name, parts, self._shares, self.system_namespace)
            placed = delivered.placement(delivered.carried, self.limit_of)
            if placed and (chooser := placed.chooser(self.fleet, self.availability)):
                group = delivered.group(delivered.carried, self.fleet)
                self._deliveries[name] = placed, chooser.foresee(group)
        return self._deliveries[name]

    def chosen_in(self, namespace: str) -> set[str]:
        """Return the members that any delivery with objects in the namespace has chosen."""
        found = (self.of_delivery(d)[1] for d, used in self._delivered.items() if namespace in used)
        return {member for decision in found if decision for member in decision.choice.members}

    def _shares(self, part: Part) -> Mapping[str, int] | None:
        return shares_of(self.preferences.get(part.obj.key), part.kind)

    @cached_property
    def _delivered(self) -> dict[str, set[str]]:
        """The namespaces of the objects that each delivery chooses for."""
        found: dict[str, set[str]] = {}
        for objects in self.objects.values():
            for key, obj in objects.items():
                if name := chosen_by(obj):
                    found.setdefault(name, set()).add(key.namespace)
        return found

    def _group(self, kind: FederatedType, obj: FederatedObject) -> Group:
        if kind.is_namespace:
            return Group(list(self._parts(obj.key.namespace)), disposable=obj.disposable)
        return Group.led_by(obj, self._with_followers(self._part(kind, obj)))

    def _part(self, kind: FederatedType, obj: FederatedObject) -> Part:
        schedule = schedule_of(self.preferences.get(obj.key), kind)
        unwanted = set(schedule.unwanted(self.fleet)) if schedule else ()
        return Part.reported(kind, obj)._replace(unwanted=unwanted)

    def _parts(self, namespace: str) -> Iterator[Part]:
        for kind, obj in self._by_namespace.get(namespace, ()):
            yield self._part(kind, FederatedObject.read(kind, obj))

    @cached_property
    def _by_namespace(self) -> dict[str, list[tuple[FederatedType, Json]]]:
        found = defaultdict(list)
        for kind, objects in self.objects.items():
            for key, obj in objects.items():
                found[key.namespace].append((kind, obj))
        return found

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
                    found[leader.kind, leader.key(obj.key.namespace)].append(self._part(kind, obj))
        return found
