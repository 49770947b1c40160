"""What all pages are made from: the latest view of the host, and what follows from it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kubefed_py.admin.overview import member_row
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.dashboard.states import Look, ObjectState, member_mark
from kubefed_py.features.removals.commands import held_removals_of
from kubefed_py.features.rollout.releases import rollout_key
from kubefed_py.objects import Json, Key
from kubefed_py.problems.commands import CommandLines
from kubefed_py.problems.problem import FleetProblem
from kubefed_py.problems.rules import find_problems
from kubefed_py.problems.view import HostOverview, Ref


@dataclass(frozen=True)
class FleetState:
    """The host at one moment. What it derives is worked out once, for all open pages."""

    view: HostOverview
    context: str
    flags: Sequence[str] = ()
    """Added to each command, to name the host."""
    lost: str = ""
    """Why the host cannot be read, if the view is only the last that was seen."""
    objects: Mapping[Ref, ObjectState] = field(default_factory=dict)

    def updated(self, view: HostOverview, lost: str = "") -> "FleetState":
        """Return the state of a later view. Only the objects that have changed are read."""
        objects = {}
        for ref, obj in view.federated.items():
            state, is_served = self.objects.get(ref), not view.liveness.outage_in(ref[1].namespace)
            if not (state and state.obj is obj and state.is_served == is_served):
                state = ObjectState.read(ref, obj, is_served=is_served)
            objects[ref] = state
        return replace(self, view=view, lost=lost, objects=objects)

    @property
    def commands(self) -> CommandLines:
        return CommandLines(self.view.system_namespace, self.flags)

    @cached_property
    def members(self) -> dict[str, Json]:
        """The rows of `kubefedctl clusters`, each with its `mark`."""
        is_probed = not self.view.liveness.outage_in(self.view.system_namespace)
        return {
            name: member_row(each) | {"mark": member_mark(each, is_probed=is_probed)}
            for name, each in self.view.members.items()
        }

    @cached_property
    def problems(self) -> list[FleetProblem]:
        return find_problems(self.view, self.flags)

    @cached_property
    def removals(self) -> list[Json]:
        """The rows of `kubefedctl removals list`, each with its object's `ref`."""
        types = {kind.federated: kind for kind in self.view.types}
        return [
            row | {"ref": ref}
            for ref, each in self.objects.items()
            if Look.HELD in each.members
            for row in held_removals_of(types[ref[0]], each.obj)
        ]

    @cached_property
    def rollout_owners(self) -> dict[Key, Ref]:
        """The object or delivery that each FleetRollout is about."""
        view = self.view
        owners = (*view.federated, *view.deliveries) if view.rollouts else ()
        keys = ((rollout_key(*ref, view.system_namespace), ref) for ref in owners)
        return {key: ref for key, ref in keys if (ROLLOUTS, key) in view.objects}

    def name_of(self, ref: Ref) -> str:
        """Return an object's namespace and name, as its copies have them."""
        resource, key = ref
        if resource.kind == "FederatedNamespace":
            return key.name
        return str(Key(key.namespace, self.objects[ref].name) if ref in self.objects else key)

    def problems_of(self, refs: Collection[Ref]) -> list[FleetProblem]:
        """Return the problems of only these objects, with the counts and commands for them."""
        found = self._problems_among([*refs, *self.view.of(CLUSTERS), *self.view.type_configs])
        return [problem for problem in found if problem.objects]

    def problems_in(self, member: str) -> list[FleetProblem]:
        """Return the member's own problems, and then those of its copies."""
        own = self._problems_among([(CLUSTERS, Key(self.view.system_namespace, member))])
        own = [problem for problem in own if problem.members]
        told = {problem.reason for problem in own}
        return own + [p for p in self.problems if member in p.members and p.reason not in told]

    def _problems_among(self, refs: Iterable[Ref]) -> list[FleetProblem]:
        objects = {ref: self.view.objects[ref] for ref in refs if ref in self.view.objects}
        return find_problems(replace(self.view, objects=objects, namespace=""), self.flags)
