"""The one choice of members that all the objects of a delivery share.

They have the delivery's placement, its name in `kubefed.io/chosen-by`, and a copy of its choice.
They may be in any shard, so where they belong is worked out from what the host stores.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.features.choice.choosing import Chooser
from kubefed_py.features.choice.following import LONGEST_CHAIN
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import NamespacePlacement, gives_only_placement
from kubefed_py.plan.placement import Fleet, Placement
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.availability import Availability


def is_implicit(obj: Json) -> bool:
    """Whether a run made this FederatedNamespace for a release, and nobody has taken it over."""
    annotations = dig(obj, "metadata", "annotations") or {}
    is_owned = dig(obj, "metadata", "labels", names.DELIVERY_NAME_LABEL)
    return (
        annotations.get(names.IMPLICIT_ANNOTATION) == "true"
        and not (is_owned or names.FORMER_OWNER_ANNOTATION in annotations)
        and isinstance(dig(obj, "spec", "placement", "clusters"), list)
    )


@dataclass(frozen=True)
class DeliveryPlacement:
    """Where a delivery's objects may go: their placement, and their namespaces'."""

    delivery: str
    placement: Placement
    """The objects' placement, which has a `count`, with any stored choice."""
    namespaces: Set[str]
    """The namespaces that the objects are in, but for those that the delivery makes."""
    limits: Mapping[str, Placement]
    """The placements of those namespaces, by name. One that has none is left out."""

    def barred_by(self, member: str, fleet: Fleet) -> str | None:
        """Return a namespace that keeps some of the objects out of the member."""
        return min(
            (n for n, it in self.limits.items() if not it.keeps(fleet[member])), default=None
        )

    def chooser(
        self, fleet: Fleet, availability: Mapping[str, Availability], now: float = 0
    ) -> Chooser | None:
        """Return the inputs of the choice, or None while a namespace waits for its own."""
        if any(limit.is_unchosen for limit in self.limits.values()):
            return None
        limit = Placement(frozenset(m for m in fleet if not self.barred_by(m, fleet)))
        seed = self.delivery.rpartition(" ")[2]
        return Chooser(seed, self.placement, limit, fleet, availability, now)


@dataclass(frozen=True)
class DeliveredObjects:
    """A delivery's objects, among all the others of their namespaces."""

    delivery: str
    """The delivery's name, as `kubefed.io/chosen-by` has it."""
    parts: Sequence[Part]
    shares: Callable[[Part], Mapping[str, int] | None]
    """Returns an object's replicas by member, if a preference has shared them out."""
    system_namespace: str = names.SYSTEM_NAMESPACE

    @cached_property
    def own(self) -> list[Part]:
        """The objects that the delivery chooses for."""
        return [part for part in self.parts if part.obj.chosen_by == self.delivery]

    @property
    def carried(self) -> Choice | None:
        """The choice that most of them have. All do, unless it is being passed on."""
        found = Counter(part.obj.choice for part in self.own if part.obj.choice)
        return max(found, key=found.__getitem__, default=None)

    def placement(
        self, stored: Choice | None, limit_of: Callable[[str], NamespacePlacement]
    ) -> DeliveryPlacement | None:
        """Return where they may go, or None if none has a `count`.

        The delivery's spec is not asked, as no run may have got as far as writing it.
        """
        current = [part.obj for part in self.own if not _is_going(part.obj)]
        found = Counter(
            replace(obj.placement, choice=stored)
            for obj in current
            if isinstance(obj.placement, Placement) and obj.placement.count
        )
        if not found:
            return None
        outer = {obj.key.namespace for obj in current} - {"", *self._namespaces}
        limits = {
            name: limit
            for name in outer
            if isinstance(limit := limit_of(name), Placement) and not limit.is_blank
        }
        return DeliveryPlacement(self.delivery, max(found, key=found.__getitem__), outer, limits)

    def group(self, choice: Choice | None, fleet: Fleet) -> Group:
        """Return all that goes with the choice: the objects, their followers and contents."""
        return Group(
            [
                self._judged(part, choice or Choice(frozenset()), fleet)
                for part in self.parts
                if self._root(part).obj.chosen_by == self.delivery
                or part.obj.key.namespace in self._namespaces
                if not gives_only_placement(part.kind, part.obj.key, self.system_namespace)
            ]
        )

    @cached_property
    def _namespaces(self) -> set[str]:
        """The namespaces that are among its objects, so that the choice limits all in them."""
        return {part.obj.key.name for part in self.own if part.kind.is_namespace}

    @cached_property
    def _by_name(self) -> dict[tuple[str, Key], Part]:
        return {(part.kind.federated.kind, part.obj.key): part for part in self.parts}

    def _root(self, part: Part) -> Part:
        """Return the object at the end of any chain of `sameAs`."""
        for _ in range(LONGEST_CHAIN):
            if leader := part.obj.leader:
                part = self._by_name.get((leader.kind, leader.key(part.obj.key.namespace)), part)
        return part

    def _judged(self, part: Part, choice: Choice, fleet: Fleet) -> Part:
        """Return the part with the members that are to have it, before its status says so."""
        obj, root = part.obj, self._root(part).obj
        own = root.placement if isinstance(root.placement, Placement) else Placement()
        is_ours = root.chosen_by == self.delivery
        chosen = fleet.keys() & {*choice.members, *choice.leaving}
        wanted = {m for m in chosen if (own.allows if is_ours else own.takes)(fleet[m])}
        needed_in = (
            set() if is_ours or not own.choice else {*own.choice.members, *own.choice.leaving}
        )
        if (shares := self.shares(part)) is not None:
            wanted = {member for member, share in shares.items() if share}
            needed_in |= wanted
        if isinstance(obj.revision, Revision) and (
            absent := set(filter(obj.revision.omits, wanted))
        ):
            # A chart need not make for the new member what it made for the old, such as a hook.
            wanted -= absent.union(choice.leaving)
        return part._replace(selected=() if _is_going(obj) else wanted, needed_in=needed_in)


def _is_going(obj: FederatedObject) -> bool:
    return obj.terminating or obj.pruned_from is not None
