"""Makes the plan: one intent for each member. Whatever is unknown or invalid means Hold."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import orjson

from kubefed_py.api import names
from kubefed_py.api.codes import NO_MEMBER_SELECTED, Code, Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.federated import DeleteOptions
from kubefed_py.api.model import InvalidError, Problem
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import some_of
from kubefed_py.plan import choices
from kubefed_py.plan.data import SCALES_DATA
from kubefed_py.plan.federated import NO_PLACEMENT, FederatedObject, spec_failure
from kubefed_py.plan.intents import Apply, Hold, Orphan, Plan, Remove, spared
from kubefed_py.plan.namespaces import NamespacePlacement, gives_only_placement, in_namespace
from kubefed_py.plan.placement import Fleet, Member, Placement
from kubefed_py.plan.render import render
from kubefed_py.plan.revisions import Revision
from kubefed_py.plan.sources import FIELD, SOURCE_CODES

Fill = Callable[[Revision], Revision | Condition]
"""Returns a revision with all that it refers to filled in, or why that cannot be done."""

UNRENDERED = Condition(
    Code.WAITING_FOR_RENDER,
    "waits for a render of the chart for it; if that lasts, see the status of the "
    "FleetHelmRelease, or if that is gone, add the member to spec.renderedFor.present",
)
"""What is said of a member that `spec.renderedFor` does not list."""
_AWAITS_RENDER = Hold(UNRENDERED)
_AWAITS_PRUNING = Hold(
    Condition(
        Code.WAITING_FOR_REMOVAL,
        "the chart no longer makes it there, so it is pruned once the release is healthy there; "
        "if the FleetHelmRelease is gone, take the member out of spec.placement",
    )
)
_NO_MISTAKES = (*SOURCE_CODES, Code.WAITING_FOR_RENDER)
_UNFILLED = Condition.of(Code.WAITING_FOR_SOURCE, Problem.at(FIELD, "its source was not read"))


class Adjustment:
    """A feature's input to one object's plan, such as a replica schedule or a rollout's progress.

    Equal adjustments give equal plans. A subclass overrides the step that it has a say in.
    """

    def fill(self, revision: Revision) -> Revision | Condition:
        """Return the revision with what it refers to filled in, or why that cannot be done."""
        return revision

    def select(self, obj: FederatedObject) -> Placement | None:
        """Return a placement to use in place of `spec.placement`, or None."""
        return None

    def unwanted(self, fleet: Fleet) -> Iterable[str]:
        """Return the members in which a copy would do no work, and which a `count` chooses last."""
        return ()

    def place(
        self,
        obj: FederatedObject,
        namespace_placement: NamespacePlacement,
        fleet: Fleet,
        previous: Plan | None,
    ) -> Plan | None:
        """Return a plan to use in place of the one from `spec.placement`, or None."""
        return None

    def hold_back(
        self,
        wanted: Plan,
        kind: FederatedType,
        obj: FederatedObject,
        previous: Plan | None,
        fill: Fill,
    ) -> Plan | None:
        """Return the part of `wanted` that members may have for now, or None for all of it.

        Any revision but the object's own must pass through `fill` before it is rendered.
        """
        return None


def placement_only_plan(obj: FederatedObject) -> Plan:
    """Return the plan of a FederatedNamespace that only gives placement."""
    made = Plan({}, reports=False, placement_only=True, has_copies=False)
    if isinstance(obj.placement, Condition):
        return replace(made, failure=obj.placement)
    if obj.placement.is_blank:
        return replace(made, unplaced=_stalled(NO_PLACEMENT.message))
    return replace(made, unplaced=choices.why_short(obj.placement))


def plan(
    kind: FederatedType,
    obj: FederatedObject,
    namespace_placement: NamespacePlacement,
    fleet: Fleet,
    *,
    system_namespace: str = names.SYSTEM_NAMESPACE,
    adjustments: Sequence[Adjustment] = (),
    previous: Plan | None = None,
) -> Plan:
    """Return each member's intent for one object. The controller and every preview call this.

    `previous` never changes the result. It only saves rendering the same copies again.
    """
    if kind.is_namespace and obj.key.name != obj.key.namespace:
        rule = f"must be {obj.key.namespace}, the name of its namespace"
        problem = Problem.at(("metadata", "name"), rule)
        return Plan({}, failure=Condition.of(Reason.INVALID_NAME, problem), has_copies=False)
    if gives_only_placement(kind, obj.key, system_namespace):
        return placement_only_plan(obj)
    fill = partial(filled, adjustments)
    if isinstance(obj.revision, Revision) and (revision := fill(obj.revision)) is not obj.revision:
        obj = replace(obj, revision=revision)
    obj = selecting(adjustments, obj)
    wanted = _place(obj, namespace_placement, fleet, adjustments, previous and previous.wanted)
    if wanted.reports and not (obj.terminating or wanted.failure):
        wanted = choices.with_choices(wanted, obj, namespace_placement)
    if isinstance(obj.revision, Revision) and obj.revision.source:
        wanted = replace(wanted, source_version=obj.revision.source.version)
    if obj.kept:
        wanted = replace(wanted, kept=obj.kept)
    made = wanted = _orphaning(wanted, obj)
    for adjustment in adjustments:
        if held_back := adjustment.hold_back(made, kind, obj, previous, fill):
            made = replace(_orphaning(held_back, obj), eventual=wanted)
    return made


def selecting(adjustments: Sequence[Adjustment], obj: FederatedObject) -> FederatedObject:
    """Return the object with the placement that it is planned by."""
    for adjustment in adjustments:
        if placement := adjustment.select(obj):
            obj = replace(obj, placement=placement)
    return obj


def _orphaning(made: Plan, obj: FederatedObject) -> Plan:
    """Return the plan in which a chart's object that is to be kept loses no copy, as in Helm."""
    if not (obj.orphans and isinstance(obj.revision, Revision) and obj.revision.rendered_for):
        return made

    def spare(intent: Remove | Orphan | Hold) -> Orphan | Hold:
        return Orphan() if isinstance(intent, Remove) else intent

    dropped = {member: spare(intent) for member, intent in made.dropped.items()}
    return replace(made, others=spare(made.others), dropped=dropped)


def filled(adjustments: Sequence[Adjustment], revision: Revision) -> Revision | Condition:
    """Return the revision as it is rendered. Without its source, it would empty the copies."""
    for adjustment in adjustments:
        if isinstance(made := adjustment.fill(revision), Condition):
            return made
        revision = made
    return _UNFILLED if revision.source_name and not revision.source else revision


def _place(
    obj: FederatedObject,
    namespace_placement: NamespacePlacement,
    fleet: Fleet,
    adjustments: Sequence[Adjustment],
    previous: Plan | None,
) -> Plan:
    """Return the plan before any feature holds it back."""
    if obj.terminating:
        return _deletion(obj, fleet)
    if obj.name_failure:
        return Plan(fleet, failure=obj.name_failure)
    if made := choices.unchosen_plan(obj, namespace_placement, fleet):
        return made
    for adjustment in adjustments:
        if made := adjustment.place(obj, namespace_placement, fleet, previous):
            is_rendered = isinstance(obj.revision, Revision) and obj.revision.rendered_for
            if is_rendered and isinstance(made.others, Remove):
                taken = _taken(fleet, obj.placement, namespace_placement)
                return replace(made, dropped=omitted(obj, obj.revision, taken))
            return made
    if isinstance(namespace_placement, Condition):
        if isinstance(obj.placement, Condition):
            return Plan(fleet, failure=obj.placement)
        return Plan(fleet, failure=namespace_placement)
    if namespace_placement and namespace_placement.is_blank:
        return _blank(obj, fleet, in_namespace(NO_PLACEMENT, obj.key.namespace))
    placement = obj.placement
    if isinstance(placement, Condition):
        return Plan(fleet, failure=placement)
    if placement.is_blank:
        return _blank(obj, fleet, NO_PLACEMENT)
    if placement.is_unchosen:
        return Plan(fleet, reports=False)  # no feature follows `sameAs`
    members = _taken(fleet, placement, namespace_placement)
    unknown = some_of(sorted((placement.names or frozenset()) - fleet.keys()))
    listed_at = ("spec", "placement", "clusters")
    warnings = [Problem.at(listed_at, f"no member is named {unknown}")] if unknown else []
    revision = _misnamed_replica_override(obj.revision, fleet) or obj.revision
    made = plan_for(obj, fleet, render_copies(obj, revision, members, {}, previous), warnings)
    if members or _asks_for_none(obj):
        return replace(made, dropped=omitted(obj, revision, members))
    unplaced = _why_unplaced(placement, namespace_placement, fleet, obj.key.namespace)
    return replace(made, unplaced=unplaced)


def _taken(fleet: Fleet, *placements: NamespacePlacement) -> list[Member]:
    """Return the members that all the usable placements take."""
    members = list(fleet.values())
    for placement in placements:
        if isinstance(placement, Placement):
            members = [member for member in members if placement.takes(member)]
    return members


def omitted(
    obj: FederatedObject, revision: Revision | Condition, members: Iterable[Member]
) -> dict[str, Remove | Orphan | Hold]:
    """Return the intents of those of `members` for which a chart did not make the object.

    A copy stays until it is pruned, since what replaces it may yet fail.
    """
    if isinstance(revision, Condition) or not revision.rendered_for:
        return {}
    absent = [member.name for member in members if revision.omits(member.name)]
    if obj.orphans:
        return dict.fromkeys(absent, Orphan())
    return {m: Remove(obj.uid) if m in obj.pruned_where_absent else _AWAITS_PRUNING for m in absent}


def _asks_for_none(obj: FederatedObject) -> bool:
    return isinstance(obj.placement, Placement) and obj.placement.names == frozenset()


def _why_unplaced(
    placement: Placement, namespace_placement: Placement | None, fleet: Fleet, namespace: str
) -> Condition:
    """Return why no member is selected. It is Stalled only if every listed name is unknown.

    A label or the FederatedNamespace may be about to follow. The message says nothing of members
    that the object neither names nor gets: they cause no new plan.
    """
    home = f"FederatedNamespace {namespace}"
    if placement.same_as and placement.names is None:
        cause, cure = f"spec.placement.sameAs: {placement.same_as} has no member", "see its status"
    elif placement.same_as:
        cause = f"spec.placement.sameAs: {home} is placed on no member of {placement.same_as}"
        cure = "widen its placement"
    elif placement.names is not None:
        if not (known := placement.names & fleet.keys()):
            unknown = some_of(sorted(placement.names))
            cause = f"spec.placement.clusters: no member is named {unknown}"
            return _stalled(f"{cause}; correct the name, or join that member")
        cause = f"spec.placement.clusters: {home} is not placed on {some_of(sorted(known))}"
        cure = "add that to its placement, or name a member that it has"
    else:
        is_limited = namespace_placement and (
            namespace_placement.names is not None
            or namespace_placement.chooses
            or str(namespace_placement.selector)
        )
        among = f" that {home} is placed on" if is_limited else ""
        if query := str(placement.selector):
            cause = f"spec.placement.clusterSelector: no member{among} matches {query}"
            cure = "correct the selector, or label a member"
        else:
            cause, cure = f"spec.placement: there is no member{among}", "join one"
        cure += ", or widen the namespace's placement" if is_limited else ""
    return Condition(NO_MEMBER_SELECTED, f"{cause}; {cure}")


def _stalled(message: str) -> Condition:
    return Condition(NO_MEMBER_SELECTED, message, stalled=True)


def _misnamed_replica_override(revision: Revision | Condition, fleet: Fleet) -> Condition | None:
    """Return a failure if a replica count names no member, and scaling down deletes claims.

    The member that was meant would get the template's count, which may be lower.
    """
    if isinstance(revision, Revision) and revision.scales_data:
        for position, name in revision.overrides.unknown_names(fleet).items():
            if revision.overrides.paths(name) & {"/spec", "/spec/replicas"}:
                why = f"no member is named {name}; {SCALES_DATA}"
                problem = Problem.at(("spec", "overrides", position), why)
                return Condition.of(Code.APPLY_OVERRIDES_FAILED, problem)
    return None


def _blank(obj: FederatedObject, fleet: Fleet, cause: Condition) -> Plan:
    """Return the plan for a placement with neither list nor selector. Every copy stays."""
    why = cause.message
    unplaced = None if _asks_for_none(obj) else _stalled(why)
    return Plan(fleet, others=spared(why), warnings=(cause.problem,), unplaced=unplaced)


def plan_for(
    obj: FederatedObject, fleet: Fleet, selected: dict[str, Apply | Hold], warnings: list[Problem]
) -> Plan:
    """Return the plan in which `selected` have these intents, and others lose their copies."""
    applied = (each.copy for each in selected.values() if isinstance(each, Apply))
    warnings += dict.fromkeys(Problem(warning) for copy in applied for warning in copy.warnings)
    if isinstance(obj.revision, Revision):
        warnings += [
            Problem.at(
                ("spec", "overrides", position),
                f"no member is named {name}" if name else "has no clusterName or clusterSelector",
            )
            for position, name in obj.revision.overrides.unknown_names(fleet).items()
        ]
    held = (each.condition for each in selected.values() if isinstance(each, Hold))
    failures = (why for why in held if why != UNRENDERED)
    failure = obj.revision if isinstance(obj.revision, Condition) else next(failures, None)
    if failure and not selected:
        warnings.append(failure.problem)
    # A move that cannot deliver must not take away: the old copy may be the only good one.
    others: Remove | Hold = Remove(obj.uid)
    if failure and failure.reason not in SOURCE_CODES:
        others = spared(f"keeps its copy until this is fixed: {failure.message}")
    return Plan(fleet, selected, others, warnings=tuple(warnings))


def holds_up_removals(selected: Iterable[Apply | Hold]) -> bool:
    """Whether the intents of the selected members are a reason to let others keep their copies.

    A source or a render that is lacking is none: it is no mistake in the spec. A move still waits
    for the new member to be healthy.
    """
    held = (each.condition for each in selected if isinstance(each, Hold))
    return any(why is None or why.reason not in _NO_MISTAKES for why in held)


def _deletion(obj: FederatedObject, fleet: Fleet) -> Plan:
    """Return the plan for an object that is being deleted."""
    if obj.orphans or not obj.has_finalizer:
        return Plan(fleet, others=Orphan(), reports=False)
    field = f"metadata.annotations[{names.DELETE_OPTIONS_ANNOTATION}]"
    try:
        options = DeleteOptions.parse(orjson.loads(obj.delete_options or "{}"), field)
    except (orjson.JSONDecodeError, InvalidError) as error:
        problem = str(error) if isinstance(error, InvalidError) else f"{field}: is not JSON"
        message = f"{problem}; correct or remove the annotation"
        return Plan(fleet, others=Hold(Condition(Code.DELETION_FAILED, message)))
    return Plan(fleet, others=Remove(obj.uid, True, options.to_json()))


def render_copies(
    obj: FederatedObject,
    revision: Revision | Condition,
    members: list[Member],
    counts: Mapping[str, int],
    previous: Plan | None,
) -> dict[str, Apply | Hold]:
    """Return each member's Apply, or a Hold if its copy cannot be rendered. An `omitted` has none.

    `counts` are a preference's replicas. Equal copies are rendered once, or taken from `previous`.
    """
    if isinstance(revision, Condition):
        return dict.fromkeys((member.name for member in members), Hold(revision))
    rendered: dict[Hashable, Apply | Hold] = {}
    for known in previous.selected.values() if previous else ():
        if isinstance(known, Apply) and known.copy.revision is revision:
            variant = (revision.overrides.variant(known.copy.member), known.copy.replicas)
            rendered[variant] = Apply(obj.uid, known.copy, obj.recreates)
    selected: dict[str, Apply | Hold] = {}
    for member in members:
        variant = (revision.overrides.variant(member), counts.get(member.name))
        if revision.awaits_render(member.name):
            selected[member.name] = _AWAITS_RENDER
        elif not revision.omits(member.name):
            if variant not in rendered:
                rendered[variant] = _render(obj, revision, member, counts.get(member.name))
            selected[member.name] = rendered[variant]
    return selected


def _render(
    obj: FederatedObject, revision: Revision, member: Member, replicas: int | None
) -> Apply | Hold:
    try:
        return Apply(obj.uid, render(revision, member, replicas), obj.recreates)
    except InvalidError as error:
        return Hold(spec_failure(error))
