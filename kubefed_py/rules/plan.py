"""The plan: one intent for each member. Whatever is unknown or invalid means Hold."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import orjson

from kubefed_py.api import names
from kubefed_py.api.codes import Code, Reason
from kubefed_py.api.federated import DeleteOptions
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Json, Key
from kubefed_py.rules.conditions import Unfinished, some_of
from kubefed_py.rules.contents import SCALES_DATA
from kubefed_py.rules.patching import OverrideError
from kubefed_py.rules.placement import Choice, Fleet, Member
from kubefed_py.rules.preference import Schedule, candidates
from kubefed_py.rules.render import Copy, Revision, render
from kubefed_py.rules.snapshot import NO_PLACEMENT, Fault, Problem, Snapshot, read_choice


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
class Release:
    """Nothing owns the copy any more. It loses its label and stays."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Touch nothing. With a fault, status reports it for this member."""

    fault: Fault | None = None


Intent = Apply | Remove | Release | Hold

Limit = Choice | Problem | None
"""What a namespace allows: some members, nothing knowable, or all."""


@dataclass(frozen=True, slots=True)
class Plan:
    fleet: Fleet
    """The members that were considered. The plan says nothing of any other."""
    selected: Mapping[str, Apply | Hold] = field(default_factory=dict)
    others: Remove | Release | Hold = Hold()
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    reports: bool = True
    """Whether the object gets a status."""
    replicas: Mapping[str, int] | None = None
    """The members' shares, if a preference drives the object."""
    behind: Mapping[str, str] = field(default_factory=dict)
    """The members that a rollout keeps on an older revision, and why."""
    dropped: Mapping[str, Remove] = field(default_factory=dict)
    """The members whose release no longer has the object."""
    kept: frozenset[str] = frozenset()
    """The members whose copy is let go of, unless they are selected."""
    overdue: frozenset[str] = frozenset()
    """The members that a rollout has given up waiting for."""
    rollout: Unfinished | None = None

    def awaits_share(self, member: str) -> bool:
        return self.replicas is not None and member not in self.replicas

    def intent(self, member: str) -> Intent:
        if member not in self.fleet:
            return Hold()
        if member in self.kept and member not in self.selected:
            return Release()
        return self.selected.get(member) or self.dropped.get(member) or self.others


def namespace_limit(name: str, federated_namespace: Json | None, *, required: bool) -> Limit:
    if federated_namespace is None or "deletionTimestamp" in federated_namespace["metadata"]:
        message = (
            f"namespace {name} is not federated, so this object is not propagated; "
            f"create a FederatedNamespace named {name} in it"
        )
        return Problem(Reason.NAMESPACE_NOT_FEDERATED, message) if required else None
    choice = read_choice(federated_namespace)
    return _in_namespace(choice, name) if isinstance(choice, Problem) else choice


def gives_only_placement(kind: FederatedType, key: Key, system_namespace: str) -> bool:
    """Whether this is a FederatedNamespace whose Namespace is never written or deleted."""
    reserved = ("default", "kube-system", "kube-public", system_namespace)
    return kind.is_namespace and key.name == key.namespace and key.name in reserved


def plan(
    kind: FederatedType,
    obj: Snapshot,
    limit: Limit,
    fleet: Fleet,
    *,
    system_namespace: str = names.SYSTEM_NAMESPACE,
    schedule: Schedule | None = None,
    previous: Plan | None = None,
) -> Plan:
    """`previous` never changes the result. It only saves rendering the same copies again."""
    if kind.is_namespace and obj.key.name != obj.key.namespace:
        message = f"metadata.name: must be {obj.key.namespace}, the name of its namespace"
        return Plan({}, problem=Problem(Reason.INVALID_NAME, message))
    if gives_only_placement(kind, obj.key, system_namespace):
        return Plan({}, reports=False)
    made = _plan(obj, limit, fleet, schedule, previous)
    return replace(made, kept=obj.kept) if obj.kept else made


def _plan(
    obj: Snapshot, limit: Limit, fleet: Fleet, schedule: Schedule | None, previous: Plan | None
) -> Plan:
    if obj.terminating:
        return _deletion(obj, fleet)
    if isinstance(limit, Problem):
        own = obj.choice if schedule is None else None
        return Plan(fleet, problem=own if isinstance(own, Problem) else limit)
    if limit and limit.is_blank:
        return _blank(fleet, _in_namespace(NO_PLACEMENT, obj.key.namespace))
    if schedule and (isinstance(obj.revision, Fault) or obj.revision.scales):
        return _scheduled(obj, limit, fleet, schedule, previous)
    choice = obj.choice
    if isinstance(choice, Problem):
        return Plan(fleet, problem=choice)
    if choice.is_blank:
        return _blank(fleet, NO_PLACEMENT)
    asked = [member for member in fleet.values() if choice.takes(member)]
    members = [member for member in asked if limit is None or limit.takes(member)]
    unknown = some_of(sorted((choice.names or frozenset()) - fleet.keys()))
    warnings = [f"spec.placement.clusters: no member is named {unknown}"] if unknown else []
    revision = _misdirected_count(obj.revision, fleet) or obj.revision
    return _placed(obj, fleet, copies(obj, revision, members, {}, previous), warnings)


def _misdirected_count(revision: Revision | Fault, fleet: Fleet) -> Fault | None:
    """A misspelt override leaves its member with the template's count, which may be lower."""
    if isinstance(revision, Revision) and revision.scales_data:
        for position, name in revision.overrides.unknown_names(fleet).items():
            if revision.overrides.paths(name) & {"/spec", "/spec/replicas"}:
                message = f"spec.overrides[{position}]: no member is named {name}; {SCALES_DATA}"
                return Fault(Code.APPLY_OVERRIDES_FAILED, message)
    return None


def _blank(fleet: Fleet, problem: Problem) -> Plan:
    return Plan(fleet, others=spared(problem.message), warnings=(problem.message,))


def _scheduled(
    obj: Snapshot, limit: Choice | None, fleet: Fleet, schedule: Schedule, previous: Plan | None
) -> Plan:
    members = candidates(obj, limit, fleet, intersects=schedule.intersects)
    if isinstance(members, Problem):
        return Plan(fleet, problem=members)
    counts = schedule.replicas or {}
    why = f"waits for its share; see the status of ReplicaSchedulingPreference {obj.key.name}"
    waiting = {m.name: Hold(Fault(Code.PENDING, why)) for m in members if m.name not in counts}
    counted = [member for member in members if member.name in counts]
    selected = copies(obj, obj.revision, counted, counts, previous) | waiting
    return replace(_placed(obj, fleet, selected, []), replicas=counts)


def _placed(
    obj: Snapshot, fleet: Fleet, selected: dict[str, Apply | Hold], warnings: list[str]
) -> Plan:
    applied = (each.copy for each in selected.values() if isinstance(each, Apply))
    warnings += dict.fromkeys(warning for copy in applied for warning in copy.warnings)
    if isinstance(obj.revision, Revision):
        warnings += [
            f"spec.overrides[{position}]: "
            + (f"no member is named {name}" if name else "has no clusterName or clusterSelector")
            for position, name in obj.revision.overrides.unknown_names(fleet).items()
        ]
    faults = (each.fault for each in selected.values() if isinstance(each, Hold))
    fault = obj.revision if isinstance(obj.revision, Fault) else next(faults, None)
    if fault and not selected:
        warnings.append(fault.message)
    # A move that cannot deliver must not take away: the old copy may be the only good one.
    others = spared(f"keeps its copy until this is fixed: {fault.message}") if fault else None
    return Plan(fleet, selected, others or Remove(obj.uid), warnings=tuple(warnings))


def spared(why: str) -> Hold:
    return Hold(Fault(Code.WAITING_FOR_REMOVAL, why))


def _in_namespace(problem: Problem, name: str) -> Problem:
    return Problem(problem.reason, f"FederatedNamespace {name}: {problem.message}")


def _deletion(obj: Snapshot, fleet: Fleet) -> Plan:
    if obj.orphans or not obj.has_finalizer:
        return Plan(fleet, others=Release(), reports=False)
    field = f"metadata.annotations[{names.DELETE_OPTIONS_ANNOTATION}]"
    try:
        options = DeleteOptions.parse(orjson.loads(obj.delete_options or "{}"), field)
    except (orjson.JSONDecodeError, InvalidError) as error:
        problem = str(error) if isinstance(error, InvalidError) else f"{field}: is not JSON"
        fault = Fault(Code.DELETION_FAILED, f"{problem}; correct or remove the annotation")
        return Plan(fleet, others=Hold(fault))
    return Plan(fleet, others=Remove(obj.uid, True, options.to_json()))


def copies(
    obj: Snapshot,
    revision: Revision | Fault,
    members: list[Member],
    counts: Mapping[str, int],
    previous: Plan | None,
) -> dict[str, Apply | Hold]:
    if isinstance(revision, Fault):
        return dict.fromkeys((member.name for member in members), Hold(revision))
    rendered: dict[Hashable, Apply | Hold] = {}
    for known in previous.selected.values() if previous else ():
        if isinstance(known, Apply) and known.copy.revision is revision:
            variant = (revision.overrides.variant(known.copy.member), known.copy.replicas)
            rendered[variant] = Apply(obj.uid, known.copy, obj.recreates)
    selected = {}
    for member in members:
        variant = (revision.overrides.variant(member), counts.get(member.name))
        if variant not in rendered:
            rendered[variant] = _render(obj, revision, member, counts.get(member.name))
        selected[member.name] = rendered[variant]
    return selected


def _render(
    obj: Snapshot, revision: Revision, member: Member, replicas: int | None
) -> Apply | Hold:
    try:
        return Apply(obj.uid, render(revision, member, replicas), obj.recreates)
    except OverrideError as error:
        return Hold(Fault(Code.APPLY_OVERRIDES_FAILED, str(error)))
    except InvalidError as error:
        return Hold(Fault(Code.COMPUTE_RESOURCE_FAILED, str(error)))
