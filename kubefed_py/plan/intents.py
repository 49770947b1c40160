"""A plan, and the four intents that it can give a member."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.objects import Json
from kubefed_py.plan.placement import Fleet
from kubefed_py.plan.render import Copy


@dataclass(frozen=True, slots=True)
class Apply:
    """Make the member hold this copy."""

    owner: str
    copy: Copy
    recreates: bool = False
    """Replace the copy if it cannot be changed in place."""


@dataclass(frozen=True, slots=True)
class Remove:
    """Delete the member's copy, because the member is not selected or the owner is deleted."""

    owner: str
    owner_deleted: bool = False
    options: Json | None = None


@dataclass(frozen=True, slots=True)
class Orphan:
    """Leave the copy in the member, without our label, since nothing owns it any more."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Touch nothing in the member."""

    condition: Condition | None = None
    """What status reports for the member, if anything."""


Intent = Apply | Remove | Orphan | Hold


@dataclass(frozen=True, slots=True)
class Plan:
    """What each member is to do about one object, and what status is to say of that."""

    fleet: Fleet
    """The members that were considered. The plan says nothing of any other."""
    selected: Mapping[str, Apply | Hold] = field(default_factory=dict)
    others: Remove | Orphan | Hold = Hold()
    """The intent for members that are not selected."""
    failure: Condition | None = None
    """Why the object is not propagated at all."""
    warnings: tuple[Problem, ...] = ()
    reports: bool = True
    """Whether propagation writes the object's status."""
    unplaced: Condition | None = None
    """Why no member is selected, unless `clusters: []` asks for that, or not those of `count`."""
    staying: Mapping[str, Hold] = field(default_factory=dict)
    """The members that are no longer selected, but that a choice of members has yet to let go."""
    choices: tuple[Choice, ...] = ()
    """The choices of members that it goes by: the object's own, and its namespace's."""
    placement_only: bool = False
    """It is a FederatedNamespace whose Namespace is never written or deleted."""
    replicas: Mapping[str, int] | None = None
    """The members' shares, if a preference drives the object."""
    behind: Mapping[str, str] = field(default_factory=dict)
    """The members that a rollout keeps on an older revision, and why."""
    unproven: frozenset[str] = frozenset()
    """Those of them whose older revision has not passed every wave."""
    dropped: Mapping[str, Remove | Orphan | Hold] = field(default_factory=dict)
    """The members that placement takes, but whose release or render lacks the object."""
    kept: frozenset[str] = frozenset()
    """The members whose copy is orphaned, unless they are selected."""
    overdue: frozenset[str] = frozenset()
    """The members that a rollout has given up waiting for."""
    rollout: Condition | None = None
    """Why the object is not Ready until its rollout goes on."""
    has_copies: bool = True
    """False for a FederatedNamespace that is misnamed or only gives placement."""
    source_version: str | None = None
    """The resourceVersion of the source that the newest revision has its values from."""
    eventual: "Plan | None" = None
    """The plan before a feature held it back, if one did."""

    @property
    def wanted(self) -> "Plan":
        """The plan that gives every selected member the newest revision."""
        return self.eventual or self

    @property
    def placed(self) -> set[str]:
        """The members that placement takes, whether or not they get a copy."""
        return self.selected.keys() | self.dropped.keys()

    @property
    def replaced(self) -> frozenset[str]:
        """The members that a drain or a failover has left for healthy ones."""
        return frozenset[str]().union(*(choice.replaced for choice in self.choices))

    def awaits_share(self, member: str) -> bool:
        """Whether a preference drives the object, and has not given the member a share yet."""
        return self.replicas is not None and member not in self.replicas

    def intent(self, member: str) -> Intent:
        """Return what one member is to do."""
        if member not in self.fleet:
            return Hold()
        if member in self.kept and member not in self.selected:
            return Orphan()
        own = self.selected.get(member) or self.dropped.get(member) or self.staying.get(member)
        return own or self.others


def spared(why: str) -> Hold:
    """Return the intent for a member that is not selected, but keeps its copy for now."""
    return Hold(Condition(Code.WAITING_FOR_REMOVAL, why))
