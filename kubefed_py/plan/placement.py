"""Which members an object asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.model import InvalidError
from kubefed_py.api.selectors import Selector


@dataclass(frozen=True, slots=True)
class Member:
    """A member's name and labels. A plan knows no more, so readiness never affects placement."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)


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
