"""The checks of a federated object that need no schema: placement, overrides, waves and order."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import orjson

from kubefed_py.api.codes import TOO_FEW_MEMBERS, Code, Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError, Problem, Steps
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.scheduling import ANY_MEMBER
from kubefed_py.api.selectors import Selector
from kubefed_py.features.dependencies import order
from kubefed_py.features.rollout.waves import Strategy
from kubefed_py.features.scheduling.preference import Preference, overruled
from kubefed_py.fields.schema import suggestion
from kubefed_py.objects import Json, dig, packed
from kubefed_py.plan import pointers
from kubefed_py.plan.federated import NO_PLACEMENT, FederatedObject, Order
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.overrides import Overrides
from kubefed_py.plan.placement import Fleet, Member, Placement
from kubefed_py.plan.render import Copy, render, resolve
from kubefed_py.plan.revisions import Revision
from kubefed_py.plan.sources import Source
from kubefed_py.preview.origin import TEMPLATE
from kubefed_py.preview.schemas import ANY_KIND
from kubefed_py.preview.snapshot import HostSnapshot, Planned
from kubefed_py.status.health.expressions import CelHealthCheck

# The plan's warnings about these fields are failures here, and are not said twice.
_CHECKED_HERE = (("spec", "placement"), ("spec", "overrides"))
_ANYONE = "any-member"
_MATCHES_NONE = "matches no member; correct or remove it"


@dataclass
class CheckResult:
    """What the checks of one object found, and the copies to check against schemas."""

    failures: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unrendered: dict[str, Problem] = field(default_factory=dict)
    """Why no copy can be made, by member."""
    copies: dict[str, Copy] = field(default_factory=dict)
    """By the member whose schema they must fit."""
    samples: list[Copy] = field(default_factory=list)
    """What some member might get, where the members are not known or there are none."""


def check_object(obj: Json, planned: Planned, fleet: Fleet | None) -> CheckResult:
    """Check the object and render its copies. Without a `fleet`, members are not checked."""
    result = CheckResult(list(_check_placement(obj, planned, fleet)))
    revision = planned.revision
    health = planned.obj.health
    if health and (error := CelHealthCheck.of(health).error):
        result.failures.append(Problem.of(error))
    if isinstance(revision, Condition) and revision.reason == Code.WAITING_FOR_SOURCE:
        _check_without_source(result, planned, revision, fleet)
    elif isinstance(revision, Condition):
        result.failures.append(revision.problem)
    elif fleet is None:
        _render(result, planned, revision, _presumed_members(revision))
        result.samples = _samples(planned, revision, result.copies)
    else:
        members = _recipients(planned, fleet, misplaced=bool(result.failures))
        _render(result, planned, revision, members)
        _check_overrides(result, revision, fleet, members)
        _check_waves(result, planned.obj.order.rollout, fleet, members)
        if not members and planned.plan.wanted.fleet:
            why = "is placed on no member, so no member's schema was checked"
            result.warnings.append(Problem(why))
        if not result.copies:
            result.samples = _samples(planned, revision, ())
    result.warnings += _unmatched_images([*result.copies.values(), *result.samples])
    template = dig(obj, "spec", "template")
    if isinstance(template, dict) and not (result.copies or result.samples):
        result.failures += [
            Problem.at((*TEMPLATE, *f.path), f.problem) for f in ANY_KIND.violations(template)
        ]
    result.warnings += _choice_warnings(planned, fleet)
    said = {failure.message for failure in (*result.failures, *result.unrendered.values())}
    for warning in planned.warnings if fleet else planned.plan.wanted.warnings:
        if warning.message not in said and (warning.path or ())[:2] not in _CHECKED_HERE:
            result.warnings.append(warning)
    return result


def _choice_warnings(planned: Planned, fleet: Fleet | None) -> Iterator[Problem]:
    plan = planned.plan.wanted
    if plan.failure and _awaits_leader(planned) and fleet is not None:
        yield plan.failure.problem
    if fleet and plan.unplaced and plan.unplaced.reason == TOO_FEW_MEMBERS:
        yield Problem(plan.unplaced.message, ("spec", "placement", "count"))
    if fleet:
        yield from (w for w in plan.warnings if w.path == ("spec", "placement", "spreadBy"))


def _check_without_source(
    result: CheckResult, planned: Planned, why: Condition, fleet: Fleet | None
) -> None:
    """Check what can be, of an object whose source may be yet to come, or may not be read."""
    assert isinstance(planned.obj.revision, Revision)
    revision = replace(planned.obj.revision, source=Source())
    if why.problem not in planned.warnings:
        result.warnings.append(why.problem)
    result.samples = _samples(planned, revision, ())
    if fleet is not None:
        members = _recipients(planned, fleet, misplaced=bool(result.failures))
        _check_overrides(result, revision, fleet, members)
        _check_waves(result, planned.obj.order.rollout, fleet, members)


def check_preference(obj: Json, fleet: Fleet) -> Iterator[Problem]:
    """Yield a failure for each member that the preference names and the fleet lacks."""
    weighted = dig(obj, "spec", "clusters")
    for name in weighted if isinstance(weighted, dict) else ():
        if name != ANY_MEMBER and name not in fleet:
            yield Problem.at(("spec", "clusters", name), _no_member(name, fleet))


def preference_warnings(obj: FederatedObject, preference: Preference) -> Iterator[Problem]:
    """Yield where a preference overrules `spec.placement`, knowing only members' names."""
    by_name = isinstance(obj.placement, Placement) and obj.placement.names is not None
    if by_name and not preference.intersects and not isinstance(preference.spec, Condition):
        yield from overruled(obj, map(Member, {*(preference.spec.clusters or ())} - {ANY_MEMBER}))


def check_dependencies(planned: Planned, snapshot: HostSnapshot) -> Iterator[Problem]:
    """Yield what is wrong with `dependsOn`. A dependency that was not read may yet exist."""
    obj = planned.obj

    @cache
    def order_of(node: order.Node) -> Order:
        for kind, objects in snapshot.objects.items():
            if kind.federated.kind == node.kind and node.key in objects:
                return FederatedObject.read(kind, objects[node.key]).order
        return Order(batch=obj.order.batch)

    for at, needed in enumerate(obj.order.depends_on):
        if not needed.kind.startswith("Federated"):
            cure = f"write Federated{needed.kind}"
            yield Problem.at(("spec", "dependsOn", at, "kind"), f"must be a federated kind; {cure}")
    start = order.Node(planned.kind.federated.kind, obj.key)
    if obj.order.depends_on and (fault := order.fault(start, order_of)):
        yield fault.problem


def _check_placement(obj: Json, planned: Planned, fleet: Fleet | None) -> Iterator[Problem]:
    placement, failure = planned.obj.placement, planned.plan.wanted.failure
    if failure and not _awaits_leader(planned) and (fleet is not None or planned.schedule is None):
        yield failure.problem
    if planned.schedule is None:
        if isinstance(placement, Condition):
            yield placement.problem
        elif placement.is_blank:
            yield NO_PLACEMENT.problem
    listed = dig(obj, "spec", "placement", "clusters")
    for at, entry in enumerate(listed if isinstance(listed, list) else []):
        name = dig(entry, "name")
        if fleet is not None and isinstance(name, str) and name not in fleet:
            yield Problem.at(("spec", "placement", "clusters", at, "name"), _no_member(name, fleet))


def _awaits_leader(planned: Planned) -> bool:
    """Whether `sameAs` names what was not read, or has no members. Either may be yet to come."""
    failure = planned.plan.wanted.failure
    return failure is not None and failure.reason == Reason.LEADER_NOT_PLACED


def _recipients(planned: Planned, fleet: Fleet, *, misplaced: bool) -> list[Member]:
    """Return the members to render for. If placement is wrong, it must hide no other error."""
    placement, limit = planned.obj.placement, planned.namespace_placement
    if isinstance(placement, Placement) and placement.count and not isinstance(limit, Condition):
        # After a drain or a failover, any of them may be chosen.
        allowed = (m for m in fleet.values() if placement.allows(m))
        return [m for m in allowed if limit is None or limit.allows(m)]
    if planned.plan.wanted.selected or not misplaced:
        return [fleet[name] for name in planned.plan.wanted.selected]
    asked = [
        m for m in fleet.values() if not isinstance(placement, Condition) and placement.allows(m)
    ]
    return asked or list(fleet.values())


def _presumed_members(revision: Revision) -> list[Member]:
    """Return the members that overrides name, if their copies do not depend on labels."""
    overrides = revision.overrides
    named = (name for name, entry in overrides.named.items() if name and not entry.variables)
    return [] if overrides.selecting else [Member(name) for name in named]


def _samples(planned: Planned, revision: Revision, rendered: Collection[str]) -> list[Copy]:
    """Return the copy of a member that no override names, and that of one for each override."""
    placement, overrides = planned.obj.placement, revision.overrides
    names = placement.names if isinstance(placement, Placement) else None
    selector = placement.selector if isinstance(placement, Placement) and names is None else None
    labels = _labels_for(selector) if selector else {}
    members = [Member(name, labels) for name in overrides.named if name not in rendered]
    members += [Member(_ANYONE, labels | _labels_for(each)) for each, _ in overrides.selecting]
    if not names or not names <= overrides.named.keys():
        members.append(Member(_ANYONE, labels))
    # A real member may have labels or a name that make the overrides apply.
    copies = [copy for member in members if (copy := _try_render(revision, member))]
    if not copies and not rendered:
        bare = _try_render(_without_overrides(revision), Member(_ANYONE))
        copies = [bare] if bare else []
    return copies


def _without_overrides(revision: Revision) -> Revision:
    """Return the bare template, less the placeholders that members' values would replace."""
    template = orjson.loads(revision.template)
    pointers.remove(template, *map(pointers.parse, revision.overrides.typed_paths()))
    return replace(revision, template=packed(template), overrides=Overrides())


def _labels_for(selector: Selector) -> dict[str, str]:
    """Return labels that satisfy the selector's `In` and `Exists` terms."""
    wanted = (term for term in selector.terms if term.operator in ("In", "Exists"))
    return {term.key: min(term.values, default="") for term in wanted}


def _try_render(revision: Revision, member: Member) -> Copy | None:
    try:
        return render(revision, member)
    except InvalidError:
        return None


def _render(
    result: CheckResult, planned: Planned, revision: Revision, members: list[Member]
) -> None:
    for member in members:
        if revision.awaits_render(member.name):
            continue
        intent = planned.plan.wanted.selected.get(member.name)
        try:
            copy = intent.copy if isinstance(intent, Apply) else render(revision, member)
            result.copies[member.name] = copy
        except InvalidError as error:
            result.unrendered[member.name] = Problem.of(error)


def _check_overrides(
    result: CheckResult, revision: Revision, fleet: Fleet, members: list[Member]
) -> None:
    """Fail overrides that match no member, and warn of those that match none in `members`."""
    unknown = revision.overrides.unknown_names(fleet)
    unmatched = revision.overrides.unused(list(fleet.values()))
    for position in unmatched:
        where = ("spec", "overrides", position)
        if position not in unknown:
            failure = Problem.at((*where, "clusterSelector"), _MATCHES_NONE)
        elif name := unknown[position]:
            failure = Problem.at((*where, "clusterName"), _no_member(name, fleet))
        else:
            failure = Problem.at(where, "has no clusterName or clusterSelector; add one")
        result.failures.append(failure)
    result.warnings += [
        Problem.at(("spec", "overrides", position), "applies only to members that get no copy")
        for position in sorted(set(revision.overrides.unused(members)) - set(unmatched))
    ]


def _unmatched_images(copies: list[Copy]) -> Iterator[Problem]:
    """Yield a warning for each of `images` that matches nothing in any of these copies."""
    given, matched = set[Steps](), set[Steps]()
    for copy in {each.revision.overrides.variant(each.member): each for each in copies}.values():
        if rules := list(copy.revision.overrides.image_rules(copy.member)):
            given |= {rule.written_at for rule in rules}
            matched |= {each.written_at for each, _ in resolve(copy.revision, copy.member)}
    for where in sorted(given - matched):
        yield Problem.at((*where, "name"), "matches no container's image; correct or remove it")


def _check_waves(
    result: CheckResult, spec: RolloutSpec | None, fleet: Fleet, members: list[Member]
) -> None:
    """Fail waves that match no member: an empty canary lets a change straight through."""
    strategy = Strategy.read(spec or RolloutSpec())
    filled = {strategy.wave_of(member).name for member in members}
    for at, wave in enumerate(strategy.waves[:-1]):
        where = ("spec", "rollout", "waves", at, "clusterSelector")
        if not any(wave.selector.matches(member.labels) for member in fleet.values()):
            result.failures.append(Problem.at(where, _MATCHES_NONE))
        elif members and wave.name not in filled:
            why = "matches only members that get no copy, or that an earlier wave takes"
            result.warnings.append(Problem.at(where, why))


def _no_member(name: str, known: Collection[str]) -> str:
    return f"no member is named {name}; {suggestion(name, known) or 'correct or remove it'}"
