"""Holds a copy back until what it depends on is healthy in the same member."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from kubefed_py.api.conditions import Condition
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.features.dependencies import order
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject, Needed
from kubefed_py.plan.planner import Apply
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import DONE, NOT_SYNCED, Outcome

_Dependent = tuple[str, Key]
"""An object that has `spec.dependsOn`, by its type's name and its key."""


@dataclass
class _Graph:
    """The dependencies in one namespace."""

    needs: dict[_Dependent, tuple[Needed, ...]] = field(default_factory=dict)
    dependents: dict[Needed, set[_Dependent]] = field(default_factory=lambda: defaultdict(set))
    faults: dict[Needed, Condition | None] = field(default_factory=dict)

    def put(self, dependent: _Dependent, needs: tuple[Needed, ...]) -> None:
        for needed in set(self.needs.pop(dependent, ())):
            self.dependents[needed].discard(dependent)
            if not self.dependents[needed]:
                del self.dependents[needed]
        for needed in needs:
            self.needs[dependent] = needs
            self.dependents[needed].add(dependent)


class Dependencies(Feature):
    """Restricts writes by `spec.dependsOn`, and wakes an object when what it needs has changed."""

    def __init__(self, types: StartedTypes) -> None:
        self._types = types
        self._graphs: dict[str, _Graph] = {}

    def warnings(self, propagator: Propagator, obj: FederatedObject) -> list[str]:
        # A broken order is worth knowing before it holds back a change.
        if obj.order.depends_on and self._types.complete:
            fault = self._fault(propagator, obj.key)
            return [fault.message] if fault else []
        return []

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
        is_behind = member in propagator.plans.replan(obj).plan.behind
        if seen and (is_behind or order.has_content(seen, intent.copy)):
            return None
        if fault := self._fault(propagator, obj.key):
            return Outcome.of(fault) if self._types.complete else NOT_SYNCED
        restores = is_behind or member in obj.confirmed
        for needed in obj.order.depends_on:
            outcome = self._outcome(needed, obj.key.namespace, member, any_revision=restores)
            if found := order.obstacle(needed, outcome):
                return found
        return None

    def object_edited(self, propagator: Propagator, key: Key) -> None:
        # An edit may make or break any chain in its namespace.
        obj, dependent = propagator.store.items.get(key), (propagator.kind.name, key)
        needs = obj.order.depends_on if obj else ()
        graph = self._graphs.get(key.namespace) or _Graph()
        is_needed = _as_needed(propagator, key) in graph.dependents
        if needs == graph.needs.get(dependent, ()) and not is_needed:
            return
        graph.put(dependent, needs)
        self._graphs[key.namespace] = graph
        self._reconsider(key.namespace)

    def type_started(self, propagator: Propagator) -> None:
        for key, obj in propagator.store.items.items():
            if obj.order.depends_on:
                graph = self._graphs.setdefault(key.namespace, _Graph())
                graph.put((propagator.kind.name, key), obj.order.depends_on)
        self.types_changed()

    def types_changed(self) -> None:
        for namespace, graph in list(self._graphs.items()):
            for stopped in [each for each in graph.needs if each[0] not in self._types]:
                graph.put(stopped, ())
            self._reconsider(namespace)

    def object_changed(self, propagator: Propagator, key: Key) -> None:
        if (graph := self._graphs.get(key.namespace)) is None:
            return
        for type_name, dependent in graph.dependents.get(_as_needed(propagator, key), ()):
            other = self._types[type_name]
            # The members of a cycle would wake each other for ever.
            if not self._fault(other, dependent):
                other.revisit(dependent)

    def _fault(self, propagator: Propagator, key: Key) -> Condition | None:
        """Return why this object's dependencies can never be met as they are."""
        graph, start = self._graphs.get(key.namespace, _Graph()), _as_needed(propagator, key)
        if start not in graph.faults:
            graph.faults[start] = order.fault(start, partial(self._needs, key.namespace))
        return graph.faults[start]

    def _reconsider(self, namespace: str) -> None:
        graph = self._graphs[namespace]
        graph.faults.clear()
        for dependent in graph.needs:
            self._types.revisit(*dependent)
        if not graph.needs:
            del self._graphs[namespace]

    def _needs(self, namespace: str, needed: Needed) -> tuple[Needed, ...] | None:
        """Return what an object depends on, or None if it does not exist."""
        key = Key(namespace, needed.own_name)
        propagator = self._types.of_kind(needed.kind, key)
        obj = propagator.store.items[key] if propagator else None
        return obj.order.depends_on if obj and obj.answers_to(needed.name) else None

    def _outcome(
        self, needed: Needed, namespace: str, member: str, *, any_revision: bool
    ) -> Outcome | None:
        """Return how far the member is with a dependency, or None if that is not placed there."""
        key = Key(namespace, needed.own_name)
        if (propagator := self._types.of_kind(needed.kind, key)) is None:
            return NOT_SYNCED
        obj = propagator.store.items[key]
        cached = propagator.plans.replan(obj)
        if cached.plan.placement_only:
            return DONE  # every cluster has that Namespace, and the dependent is within its limit
        if member not in cached.plan.selected:
            is_undecided = member in cached.plan.wanted.selected and not cached.plan.reports
            return NOT_SYNCED if is_undecided else None
        judge = propagator.plans.assigned_outcome if any_revision else propagator.plans.outcome
        return judge(obj, cached, member)


def _as_needed(propagator: Propagator, key: Key) -> Needed:
    obj = propagator.store.items.get(key)
    return Needed(propagator.kind.federated.kind, obj.copy_key.name if obj else key.name)
