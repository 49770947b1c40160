"""Make before break: what a member that is no longer selected waits for."""

from collections.abc import Callable, Collection, Set

from kubefed_py.rules.plan import Plan
from kubefed_py.rules.snapshot import Snapshot

NOBODY: frozenset[str] = frozenset()


def leaving(obj: Snapshot, plan: Plan) -> frozenset[str]:
    """The members that may hold a copy, and are no longer selected."""
    return (
        frozenset(m for m in obj.recorded if m not in plan.selected and m in plan.fleet) or NOBODY
    )


def newcomers(obj: Snapshot, plan: Plan, known: Set[str] = NOBODY) -> frozenset[str]:
    """The members that the object is moving to. `known` are those of a plan that came before."""
    if obj.terminating or not leaving(obj, plan):
        return NOBODY
    before = obj.recorded | {entry["name"] for entry in obj.status.get("clusters") or []}
    return frozenset(
        m for m in plan.selected if m not in before or m in known or m in obj.moving_to
    )


def awaited(
    selected: Collection[str],
    new: Set[str],
    is_healthy: Callable[[str], bool],
    has_copy: Callable[[str], bool],
    *,
    works: bool,
) -> str | None:
    """The member whose copy an old one waits for. One that does not work waits only for a copy."""
    is_there = is_healthy if works else has_copy
    if missing := next((member for member in sorted(new) if not is_there(member)), None):
        return missing
    return None if any(map(is_there, selected)) else min(selected, default=None)
