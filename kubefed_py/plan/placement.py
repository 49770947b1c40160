"""Which members an object asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from kubefed_py.api.cluster import NO_VALUES, packed_values
from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.model import InvalidError
from kubefed_py.api.selectors import Selector
from kubefed_py.objects import Json, dig


@dataclass(frozen=True, slots=True)
class Member:
    """What users have said of a member. A plan knows no more, so readiness never affects it."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    values: bytes = field(default=NO_VALUES, kw_only=True)
    """Its `spec.values` as canonical JSON, in which 1 and true differ as they do not in Python."""

    @classmethod
    def of(cls, name: str, cluster: Json) -> "Member":
        """Return the member that a KubeFedCluster describes."""
        return cls(name, dig(cluster, "metadata", "labels") or {}, values=packed_values(cluster))


Fleet = Mapping[str, Member]


@dataclass(frozen=True, slots=True)
class Placement:
    """A valid `spec.placement`."""

    names: frozenset[str] | None = None
    selector: Selector | None = None
    """Beside `names`, it counts only for a preference that intersects with it."""

    @classmethod
    def read(cls, placement: PlacementSpec) -> "Placement":
        """Check `spec.placement`, or raise FieldError. Beside a list, a bad selector is ignored."""
        listed = placement.clusters
        names = None if listed is None else shared_set(*(each.name for each in listed))
        selector = None
        if given := placement.cluster_selector:
            try:
                selector = Selector.read(given, "spec.placement.clusterSelector")
            except InvalidError:
                if names is None:
                    raise
        return cls(names, selector)

    @property
    def is_blank(self) -> bool:
        """Whether it has neither list nor selector, as a misspelt field would leave it."""
        return self.names is None and self.selector is None

    def takes(self, member: Member) -> bool:
        """Whether it selects the member."""
        if self.names is not None:
            return member.name in self.names
        return self.selector is not None and self.selector.matches(member.labels)


@lru_cache(maxsize=256)
def shared_set(*names: str) -> frozenset[str]:
    """Return one set for equal names, since most objects name the same members."""
    return frozenset(names)
