"""Make before break: what a member that is no longer selected waits for."""

from collections.abc import Set

from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Plan

NOBODY: frozenset[str] = frozenset()


def leaving(obj: FederatedObject, plan: Plan) -> frozenset[str]:
    """Return the members that may hold a copy, and are no longer selected."""
    unselected = (m for m in obj.recorded if m not in plan.selected and m in plan.fleet)
    left = frozenset(m for m in unselected if m not in plan.dropped)
    return left or NOBODY  # one empty set for all objects


def newcomers(obj: FederatedObject, plan: Plan, known: Set[str] = NOBODY) -> frozenset[str]:
    """Return the members that the object is moving to. `known` are those of an earlier plan."""
    if obj.terminating or not leaving(obj, plan):
        return NOBODY
    before = obj.recorded | {entry["name"] for entry in obj.status.get("clusters") or []}
    return frozenset(
        m for m in plan.selected if m not in before or m in known or m in obj.moving_to
    )
