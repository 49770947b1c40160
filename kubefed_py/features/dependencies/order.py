"""`spec.dependsOn`: what makes an order impossible, and what holds one member back."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.objects import Key
from kubefed_py.plan.federated import Needed, Order
from kubefed_py.plan.render import Copy, render
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import NOT_SYNCED, Awaiting, Outcome

LONGEST_CHAIN = 30


class Node(NamedTuple):
    """A federated object, by its Federated* kind and its key."""

    kind: str
    key: Key

    def needs(self, order: Order) -> list["Node"]:
        """Return the objects that it depends on, given its own order."""
        return [Node(each.kind, each.key(self.key)) for each in order.depends_on]


Lookup = Callable[[Node], Order | None]
"""Returns an object's order, or None if it does not exist."""


def fault(start: Node, order_of: Lookup) -> Condition | None:
    """Return why the order from `start` cannot be met as the objects are now.

    That is a cycle, its length, or an object that is missing or of another batch.
    """
    own = order_of(start) or Order()

    @cache
    def seen(node: Node) -> Order | None:
        # The tenant's fence: what does not let `start` see it is like what does not exist.
        found, home = order_of(node), start.key.namespace
        if found is None or node.key.namespace == home:
            return found
        is_open = found.batch and (not home or home in (found.batch.namespaces or ()))
        return found if is_open and found.batch == own.batch else None

    @cache
    def needs(node: Node) -> list[Node]:
        # While a batch is being written, old and new entries together could look like a cycle.
        found = seen(node)
        return node.needs(found) if found and own.batch in (None, found.batch) else []

    paths, cycle = {start: [start]}, None
    for _ in range(LONGEST_CHAIN + 1):
        before = {
            needed: path
            for last, path in paths.items()
            for needed in needs(last)
            if needed == start or needed not in path
        }
        paths = {needed: [*path, needed] for needed, path in before.items()}
        if not paths or (cycle := paths.get(start)):
            break
    where = ("spec", "dependsOn")
    if cycle:
        # As they were written, since a key may have a derived name.
        entries = [(seen(a) or own).depends_on[needs(a).index(b)] for a, b in pairwise(cycle)]
        steps = " -> ".join(f"{each.kind} {each.name}" for each in (entries[-1], *entries))
        problem = Problem.at(where, f"is a cycle, {steps}; break it")
        return Condition.of(Code.DEPENDENCY_FAILED, problem)
    if paths:
        problem = Problem.at(where, f"starts a chain of over {LONGEST_CHAIN} objects; shorten it")
        return Condition.of(Code.DEPENDENCY_FAILED, problem)
    for index, (needed, node) in enumerate(zip(own.depends_on, needs(start), strict=True)):
        if (found := seen(node)) is None and node.key.namespace == start.key.namespace:
            why = f"there is no {needed}; create it, or drop the entry"
        elif found is None or own.batch not in (None, found.batch):
            why = f"there is no {needed} with the same spec.batch; await it, or drop the entry"
        else:
            continue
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
    if outcome.code is None and not needed.needs_health:
        return None
    if outcome.state is State.FAILED:
        return Outcome(Code.DEPENDENCY_FAILED, f"waits for {needed}, which has failed there")
    if outcome.state is State.PROGRESSING:
        goal = "healthy" if needed.needs_health else "written"
        return Outcome(Code.WAITING_FOR_DEPENDENCY, f"waits until {needed} is {goal} there")
    return None
