"""`sameAs`: an object is placed wherever its leader is."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import CHOOSING, Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.plan.choices import awaiting_choice
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Plan, Remove
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet, Leader, Placement
from kubefed_py.plan.planner import Adjustment

LONGEST_CHAIN = 10
_FIELD = ("spec", "placement", "sameAs")
_STAY = "so copies stay as they are"


@dataclass(frozen=True)
class Following(Adjustment):
    """The leader's members, as the placement of an object with `sameAs`."""

    placement: Placement | Condition | None
    """A Condition says why the leader gives none. None means that it is not known yet."""

    @classmethod
    def of(
        cls, leader: Leader, obj: FederatedObject, plan: Plan, lingering: Collection[str] = ()
    ) -> "Following":
        """Follow `obj`, whose plan this is. The `lingering` members still hold its copy."""
        wanted, own = plan.wanted, obj.placement
        asks_for_none = isinstance(own, Placement) and own.names == frozenset()
        if obj.terminating:
            return cls(_waiting(f"{leader} is being deleted, {_STAY}"))
        if not wanted.selected and wanted.unplaced and wanted.unplaced.reason == CHOOSING:
            return cls(Condition.of(CHOOSING, Problem.at(_FIELD, f"waits for {leader}")))
        if not (wanted.selected or isinstance(wanted.others, Remove)):
            return cls(_waiting(f"{leader} cannot be placed, {_STAY}; see its status"))
        selected = frozenset(wanted.selected)
        moving = {m: to for choice in wanted.choices for m, to in choice.leaving.items()}
        members = selected.difference(moving)
        leaving = {m: moving.get(m, "") for m in selected.union(lingering) - members}
        choice = Choice(members, leaving, wanted.replaced)
        # An empty list would say that it is meant, and the last copy would go without a hold.
        names = selected if selected or asks_for_none else None
        return cls(Placement(names, same_as=leader, choice=choice))

    def select(self, obj: FederatedObject) -> Placement | None:
        return self.placement if isinstance(self.placement, Placement) else None

    def place(
        self,
        obj: FederatedObject,
        namespace_placement: NamespacePlacement,
        fleet: Fleet,
        previous: Plan | None,
    ) -> Plan | None:
        if isinstance(self.placement, Placement):
            return None
        if self.placement is None:
            return Plan(fleet, reports=False)
        if self.placement.reason == CHOOSING:
            return awaiting_choice(fleet, self.placement)
        return Plan(fleet, failure=self.placement)


def why_broken(
    leader: Leader, find: Callable[[Leader], FederatedObject | None]
) -> Condition | None:
    """Return why following `leader` leads to no placement. `find` looks in the same namespace."""
    chain: list[Leader] = []
    step: Leader | None = leader
    while step:
        if step in chain:
            path = " -> ".join(map(str, (*chain[chain.index(step) :], step)))
            return _invalid(f"goes in a cycle, {path}; give one of them a placement of its own")
        if len(chain) == LONGEST_CHAIN:
            return _invalid(f"leads through over {LONGEST_CHAIN} objects; name the last of them")
        if (found := find(step)) is None:
            cure = "create it, or correct the name"
            return _waiting(f"there is no {step} in this namespace, {_STAY}; {cure}")
        chain.append(step)
        step = found.leader
    return None


def _waiting(why: str) -> Condition:
    return Condition.of(Reason.LEADER_NOT_PLACED, Problem.at(_FIELD, why))


def _invalid(why: str) -> Condition:
    return Condition.of(Reason.CHOOSE_MEMBERS_FAILED, Problem.at(_FIELD, why))
