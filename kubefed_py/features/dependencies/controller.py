"""Holds a copy back until what it depends on is healthy in the same member."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.shards import Shard
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.errors import some_of
from kubefed_py.features.dependencies import order
from kubefed_py.features.dependencies.order import Node
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject, Order
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import DONE, NOT_SYNCED, Outcome

_Dependent = tuple[str, Node]
"""An object that has `spec.dependsOn`, with its type's name."""


@dataclass
class _Graph:
    """Who depends on what."""

    needs: dict[_Dependent, list[Node]] = field(default_factory=dict)
    dependents: dict[Node, set[_Dependent]] = field(default_factory=lambda: defaultdict(set))

    def put(self, dependent: _Dependent, needs: list[Node]) -> None:
        for needed in set(self.needs.pop(dependent, ())):
            self.dependents[needed].discard(dependent)
            if not self.dependents[needed]:
                del self.dependents[needed]
        for needed in needs:
            self.needs[dependent] = needs
            self.dependents[needed].add(dependent)

    def after(self, node: Node) -> set[_Dependent]:
        """Return all that depend on an object, directly or through others."""
        found, due = set[_Dependent](), {node}
        while due:
            new = set[_Dependent]().union(*(self.dependents.get(each, ()) for each in due)) - found
            found |= new
            due = {each for _, each in new}
        return found


class Dependencies(Feature):
    """Restricts writes by `spec.dependsOn`, and wakes an object when what it needs has changed."""

    def __init__(self, types: StartedTypes, shard: Shard) -> None:
        self._types = types
        self._shard = shard
        self._graph = _Graph()
        self._faults: dict[Node, Condition | None] = {}

    def warnings(self, propagator: Propagator, obj: FederatedObject) -> list[str]:
        # A broken order is worth knowing before it holds back a change.
        if not (obj.order.depends_on and self._types.complete):
            return []
        fault = self._fault(_node(propagator, obj.key))
        unseen = [e for e in obj.order.depends_on if not self._shard.owns(e.key(obj.key).namespace)]
        # A batch is written and deleted one object at a time, so gaps in it are no mistake.
        is_gap = fault and obj.order.batch and fault.reason == Code.WAITING_FOR_DEPENDENCY
        warnings = [fault.message] if fault and not is_gap else []
        if unseen and not fault:
            who = some_of(map(str, unseen))
            warnings.append(f"spec.dependsOn: does not wait for {who}, which another shard serves")
        return warnings

    def restriction(
        self,
        propagator: Propagator,
        obj: FederatedObject,
        member: str,
        intent: Apply,
        seen: Observed | None,
    ) -> Outcome | None:
        if not obj.order.depends_on:
            return None
        # `dependsOn` was written for the newest revision. It must not stand in the way of an undo.
        plan = propagator.plans.replan(obj).plan
        is_behind = member in plan.behind
        if seen and order.has_content(seen, intent.copy):
            return None
        # The hooks of a superseded release may have failed, and its order is no longer known.
        is_change = seen or member not in obj.recorded
        if obj.order.batch and is_change and is_behind and member in plan.unproven:
            return Outcome(Code.WAITING_FOR_ROLLOUT, plan.behind[member])
        if seen and is_behind:
            return None
        if fault := self._fault(_node(propagator, obj.key)):
            return Outcome.of(fault) if self._types.complete else NOT_SYNCED
        restores = is_behind or member in obj.confirmed
        for needed in obj.order.depends_on:
            node = Node(needed.kind, needed.key(obj.key))
            outcome = self._outcome(node, needed.name, member, any_revision=restores)
            # The release that the member is on does not have that hook.
            is_unreleased = outcome and outcome.code is Code.WAITING_FOR_ROLLOUT
            if restores and obj.order.batch and (is_unreleased or (is_behind and not outcome)):
                continue
            if found := order.obstacle(needed, outcome):
                return found
        return None

    def object_edited(self, propagator: Propagator, key: Key) -> None:
        # An edit may make or break any chain that leads to the object.
        obj, node = propagator.store.items.get(key), _node(propagator, key)
        self._graph.put((propagator.kind.name, node), node.needs(obj.order) if obj else [])
        self._faults.pop(node, None)
        self._reconsider(self._graph.after(node))

    def type_started(self, propagator: Propagator) -> None:
        for key, obj in propagator.store.items.items():
            if obj.order.depends_on:
                node = _node(propagator, key)
                self._graph.put((propagator.kind.name, node), node.needs(obj.order))
        self.types_changed()

    def types_changed(self) -> None:
        for stopped in [each for each in self._graph.needs if each[0] not in self._types]:
            self._graph.put(stopped, [])
        self._faults.clear()
        self._reconsider(self._graph.needs)

    def object_changed(self, propagator: Propagator, key: Key) -> None:
        for type_name, dependent in self._graph.dependents.get(_node(propagator, key), ()):
            # The members of a cycle would wake each other for ever.
            if not self._fault(dependent):
                self._types.revisit(type_name, dependent.key)

    def _reconsider(self, dependents: Iterable[_Dependent]) -> None:
        for type_name, node in dependents:
            self._faults.pop(node, None)
            self._types.revisit(type_name, node.key)

    def _fault(self, start: Node) -> Condition | None:
        """Return why this object's dependencies cannot be met as they are."""
        if start not in self._faults:
            unseen = Order(batch=(self._order(start) or Order()).batch)
            self._faults[start] = order.fault(
                start,
                lambda node: self._order(node) if self._shard.owns(node.key.namespace) else unseen,
            )
        return self._faults[start]

    def _order(self, node: Node) -> Order | None:
        propagator = self._types.of_kind(*node)
        return propagator.store.items[node.key].order if propagator else None

    def _outcome(self, node: Node, name: str, member: str, *, any_revision: bool) -> Outcome | None:
        """Return how far the member is with a dependency, or None if that is not placed there."""
        if not self._shard.owns(node.key.namespace):
            return DONE
        if (propagator := self._types.of_kind(*node)) is None:
            return NOT_SYNCED
        obj = propagator.store.items[node.key]
        if not obj.answers_to(name):
            return None  # it only has the name that is derived from `name`
        cached = propagator.plans.replan(obj)
        if cached.plan.placement_only:
            return DONE  # every cluster has that Namespace, and the dependent is within its limit
        if isinstance(obj.revision, Revision) and obj.revision.omits(member):
            return DONE
        if member not in cached.plan.selected:
            is_undecided = member in cached.plan.wanted.selected and not cached.plan.reports
            return NOT_SYNCED if is_undecided else None
        judge = propagator.plans.assigned_outcome if any_revision else propagator.plans.outcome
        return judge(obj, cached, member)


def _node(propagator: Propagator, key: Key) -> Node:
    return Node(propagator.kind.federated.kind, key)
