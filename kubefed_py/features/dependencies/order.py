"""`spec.dependsOn`: what makes an order impossible, and what holds one member back."""

from collections.abc import Callable, Sequence

from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.plan.federated import Needed
from kubefed_py.plan.render import Copy, render
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import NOT_SYNCED, Awaiting, Outcome

LONGEST_CHAIN = 30

Lookup = Callable[[Needed], Sequence[Needed] | None]
"""What an object depends on, or None if it does not exist."""


def fault(start: Needed, depends_on: Lookup) -> Condition | None:
    """Return why the order from `start` cannot be met: a cycle, its length, or a missing object."""
    paths, cycle = {start: [start]}, None
    for _ in range(LONGEST_CHAIN + 1):
        paths = {
            needed: [*path, needed]
            for last, path in paths.items()
            for needed in depends_on(last) or ()
            if needed == start or needed not in path
        }
        if not paths or (cycle := paths.get(start)):
            break
    where = ("spec", "dependsOn")
    if cycle:
        steps = " -> ".join(map(str, cycle))
        problem = Problem.at(where, f"is a cycle, {steps}; break it")
        return Condition.of(Code.DEPENDENCY_FAILED, problem)
    if paths:
        problem = Problem.at(where, f"starts a chain of over {LONGEST_CHAIN} objects; shorten it")
        return Condition.of(Code.DEPENDENCY_FAILED, problem)
    for index, needed in enumerate(depends_on(start) or ()):
        if depends_on(needed) is None:
            why = f"there is no {needed}; create it, or drop the entry"
            return Condition.of(Code.WAITING_FOR_DEPENDENCY, Problem.at((*where, index), why))
    return None


def has_content(seen: Observed, copy: Copy) -> bool:
    """Whether writing `copy` would only repair drift, move replicas, or follow its source."""
    if seen.hash == copy.hash or copy.is_rotation_of(seen.hash):
        return True
    is_scheduled = copy.replicas is not None
    return is_scheduled and seen.hash == render(copy.revision, copy.member, seen.replicas).hash


def obstacle(needed: Needed, outcome: Outcome | None) -> Outcome | None:
    """Return why a copy waits, given its dependency's outcome in that member, if it has one."""
    if outcome is None:
        message = f"waits for {needed}, which is not placed on this member"
        return Outcome(Code.WAITING_FOR_DEPENDENCY, message)
    if outcome.awaiting is Awaiting.FIRST_SYNC:
        return NOT_SYNCED
    if outcome.state is State.FAILED:
        return Outcome(Code.DEPENDENCY_FAILED, f"waits for {needed}, which has failed there")
    if outcome.state is State.PROGRESSING:
        return Outcome(Code.WAITING_FOR_DEPENDENCY, f"waits until {needed} is healthy there")
    return None
