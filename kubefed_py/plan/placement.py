"""Which members an object asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from kubefed_py.api.choice import Choice
from kubefed_py.api.cluster import MemberValues
from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.model import FieldError, InvalidError, seconds
from kubefed_py.api.selectors import Selector, check_label
from kubefed_py.api.target_names import federated_name
from kubefed_py.objects import Json, Key, dig

CHOICE_FIELDS = frozenset({"count", "spreadBy", "failoverAfter", "sameAs"})


@dataclass(frozen=True, slots=True)
class Member:
    """What users have said of a member. A plan knows no more, so readiness never affects it."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    values: MemberValues = field(default=MemberValues(), kw_only=True)

    @classmethod
    def of(cls, name: str, cluster: Json) -> "Member":
        """Return the member that a KubeFedCluster describes."""
        return cls(name, dig(cluster, "metadata", "labels") or {}, values=MemberValues.of(cluster))


Fleet = Mapping[str, Member]


class Leader(NamedTuple):
    """The object that `sameAs` names."""

    kind: str
    name: str

    def key(self, namespace: str) -> Key:
        """Return its key on the host. The name may be that of its copies."""
        return Key(namespace, federated_name(self.name))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class Placement:
    """A valid `spec.placement`, with any members that were chosen for it."""

    names: frozenset[str] | None = None
    selector: Selector | None = None
    """Beside `names`, it counts only for a preference that intersects with it."""
    count: int | None = None
    spread_by: str | None = None
    failover_after: float | None = None
    """In seconds."""
    same_as: Leader | None = None
    choice: Choice | None = None
    """For `count` it is the stored one, and for `sameAs` the leader's. None until there is one."""

    @classmethod
    def read(cls, placement: PlacementSpec) -> "Placement":
        """Check `spec.placement`, or raise FieldError. Beside a list, a bad selector is ignored."""
        _check_choice(placement)
        listed = placement.clusters
        names = None if listed is None else shared_set(*(each.name for each in listed))
        selector = Selector(()) if placement.count and names is None else None
        if given := placement.cluster_selector:
            try:
                selector = Selector.read(given, "spec.placement.clusterSelector")
            except InvalidError:
                if names is None:
                    raise
        after, leader = placement.failover_after, placement.same_as
        return cls(
            names,
            selector,
            placement.count,
            placement.spread_by,
            seconds(after) if after else None,
            Leader(leader.kind, leader.name) if leader else None,
        )

    @property
    def chooses(self) -> bool:
        """Whether it has `count` or `sameAs`, and so takes no member until there is a `choice`."""
        return self.count is not None or self.same_as is not None

    @property
    def is_blank(self) -> bool:
        """Whether it names no way to find members, as a misspelt field would leave it."""
        return self.names is None and self.selector is None and self.same_as is None

    @property
    def is_unchosen(self) -> bool:
        return self.chooses and self.choice is None

    def allows(self, member: Member) -> bool:
        """Whether its list or its selector has the member."""
        if self.names is not None:
            return member.name in self.names
        return self.selector is not None and self.selector.matches(member.labels)

    def takes(self, member: Member) -> bool:
        """Whether it selects the member. One that is leaving still is, while it is allowed."""
        return self.allows(member) and (not self.chooses or member.name in (self.choice or ()))

    def keeps(self, member: Member) -> bool:
        """Whether it selects the member, and is not moving away from it."""
        return self.takes(member) and not (self.choice and member.name in self.choice.leaving)


def _check_choice(placement: PlacementSpec) -> None:
    given = placement.to_json()
    if leader := placement.same_as:
        if other := min(given.keys() - {"sameAs"}, default=None):
            raise FieldError("spec.placement.sameAs", f"must stand alone; remove it, or {other}")
        if not leader.kind.startswith("Federated"):
            raise FieldError("spec.placement.sameAs.kind", "must be a Federated* kind")
    for name in ("spreadBy", "failoverAfter"):
        if name in given and placement.count is None:
            raise FieldError(f"spec.placement.{name}", "needs a count; add one, or remove this")
    if placement.spread_by is not None:
        check_label(placement.spread_by, "", "spec.placement.spreadBy")


def refuse_choice(placement: PlacementSpec, field: str, cure: str) -> None:
    """Raise FieldError if a placement that may only list or select members does more."""
    if name := min(placement.to_json().keys() & CHOICE_FIELDS, default=None):
        raise FieldError(f"{field}.{name}", f"cannot be used here; {cure}")


@lru_cache(maxsize=256)
def shared_set(*names: str) -> frozenset[str]:
    """Return one set for equal names, since most objects name the same members."""
    return frozenset(names)
