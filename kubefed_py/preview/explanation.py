"""Why each member does or does not get a copy, and how its copy came to be."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import Code, member_cause
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.api.names import CHOSEN_BY_NOBODY
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, dig
from kubefed_py.plan import choices
from kubefed_py.plan.intents import Apply, Hold, Orphan, Remove
from kubefed_py.plan.namespaces import gives_only_placement
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.plan.planner import selecting
from kubefed_py.plan.render import trace
from kubefed_py.plan.revisions import Revision
from kubefed_py.preview.difference import differences
from kubefed_py.preview.snapshot import HostSnapshot, Planned
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import is_ready, why_read_only


def explain(
    snapshot: HostSnapshot, planned: Planned, member: Member, *, show_secrets: bool = False
) -> Json:
    """Return the member's entry: the copy that it is given now, and what a rollout brings later."""
    obj, plan = planned.obj, planned.plan
    intent, wanted = plan.intent(member.name), plan.wanted.intent(member.name)
    selected = member.name in plan.wanted.selected

    def changes(before: Json, after: Json) -> list[Json]:
        found = differences(before, after, show_secrets=show_secrets, sensitive=obj.sensitive)
        return [each.to_json() for each in found]

    revision: Revision | Condition | None = planned.revision
    later, overrides = [], []
    if intent != wanted:
        revision = intent.copy.revision if isinstance(intent, Apply) else None
        if isinstance(intent, Apply) and isinstance(wanted, Apply):
            later = changes(intent.copy.manifest(), wanted.copy.manifest())
    if selected and isinstance(revision, Revision):
        overrides = list(_overrides(revision, member, changes))
    wave = planned.wave_of(member.name) if selected else None
    return {
        "name": member.name,
        "selected": selected,
        "reasons": list(_reasons(snapshot, planned, member)),
        "overrides": overrides,
        "scheduledReplicas": intent.copy.replicas if isinstance(intent, Apply) else None,
        "wave": wave.name if wave else None,
        "release": planned.release_of(member.name) if selected else None,
        "later": later,
        "delays": list(planned.delays(wave)) if selected else [],
        "blockers": [
            {"code": str(code), "message": publishable(message)}
            for code, message in dict(_blockers(snapshot, planned, member.name)).items()
        ],
    }


def _reasons(snapshot: HostSnapshot, planned: Planned, member: Member) -> Iterator[str]:
    """Yield why the member is selected or not."""
    obj = planned.obj
    schedule = planned.schedule
    namespace_placement = planned.namespace_placement
    if idle := snapshot.why_idle(planned.kind, obj.key):
        yield idle
    elif gives_only_placement(planned.kind, obj.key, snapshot.system_namespace):
        yield f"the Namespace {obj.key.name} is never copied; this only limits the objects in it"
    elif obj.terminating:
        fate = "go" if isinstance(planned.plan.wanted.others, Remove) else "stay"
        yield f"the object is being deleted, and its copies {fate}"
    elif planned.plan.failure:
        yield "placement cannot be computed"
    else:
        namespace = f"FederatedNamespace {obj.key.namespace}"
        own = selecting(planned.adjustments, obj).placement
        limit = namespace_placement if isinstance(namespace_placement, Placement) else None
        if isinstance(own, Placement) and own.chooses:
            outer = None if planned.kind.is_namespace else limit
            whose, delivery = "spec.placement", obj.chosen_by
            if delivery and delivery != CHOSEN_BY_NOBODY:
                whose = f"{delivery} chooses for all its objects"
                if own.allows(member) and (barred := snapshot.barred_by(delivery, member.name)):
                    outer = Placement(frozenset())
                    yield f"{whose}: some are in namespace {barred}, which is not placed on it"
            yield from (f"{whose}: {x}" for x in _why_chosen(snapshot, own, outer, member))
            if schedule:
                yield f"ReplicaSchedulingPreference {obj.key.name} shares replicas among the chosen"
        elif schedule and (not isinstance(obj.revision, Revision) or obj.revision.scales):
            yield f"ReplicaSchedulingPreference {obj.key.name} replaces spec.placement"
            for whose, placement in (
                ("spec.placement", obj.placement),
                (namespace, namespace_placement),
            ):
                if schedule.intersects and isinstance(placement, Placement):
                    by_labels = _why_selected(Placement(selector=placement.selector), member)
                    yield f"intersected with {whose}: {by_labels}"
        elif isinstance(obj.placement, Placement):
            yield f"spec.placement: {_why_selected(obj.placement, member)}"
        if limit and not (limit.chooses and planned.kind.is_namespace):
            yield from (f"{namespace}: {x}" for x in _why_chosen(snapshot, limit, None, member))
        if isinstance(obj.revision, Revision) and obj.revision.rendered_for:
            yield f"spec.renderedFor: {_how_rendered(obj.revision, member.name)}"
            if isinstance(planned.plan.wanted.intent(member.name), Orphan):
                yield "the object is marked to stay, so any copy there is orphaned"


def _how_rendered(revision: Revision, member: str) -> str:
    if revision.awaits_render(member):
        return "the chart has not been rendered for it"
    return f"the chart {'does not make' if revision.omits(member) else 'makes'} this object for it"


def _why_chosen(
    snapshot: HostSnapshot, placement: Placement, limit: Placement | None, member: Member
) -> Iterator[str]:
    """Yield why the placement takes the member, or why it does not."""
    if placement.same_as:
        yield f"{placement.same_as} is {'' if placement.allows(member) else 'not '}placed on it"
        return
    yield _why_selected(placement, member)
    choice, label = placement.choice, placement.spread_by
    if choice is None:
        return
    if member.name in choice.leaving:
        yield f"it is no longer chosen, and {choices.why_staying(placement)}"
    elif choices.allowed(placement, limit, member):
        domain = f"{label}={member.labels[label]}" if label and label in member.labels else None
        if member.name in choice.members:
            yield f"count: {placement.count} chose it{f', for {domain}' if domain else ''}"
        else:
            yield f"count: {placement.count} {_why_passed_over(snapshot, choice, label, member)}"


def _why_passed_over(
    snapshot: HostSnapshot, choice: Choice, label: str | None, member: Member
) -> str:
    if obstacle := snapshot.availability[member.name].obstacle:
        return f"passed it over, as it is {obstacle}"
    if label and label not in member.labels:
        return f"passed it over, as it has no label {label}"
    chosen = [snapshot.fleet[name] for name in sorted(choice.members & snapshot.fleet.keys())]
    if label and (alike := [m.name for m in chosen if m.labels.get(label) == member.labels[label]]):
        return f"is met, and {label}={member.labels[label]} has {some_of(alike)}"
    return f"is met by {some_of(sorted(choice.members))}"


def _why_selected(placement: Placement, member: Member) -> str:
    """Return why the placement's list or selector has the member, or why it does not."""
    if placement.names is not None:
        ignored = "; clusterSelector is ignored beside it" if placement.selector else ""
        return f"clusters {'names' if placement.allows(member) else 'does not name'} it{ignored}"
    if placement.selector is None:
        return "has no clusterSelector"
    if not placement.selector.terms:
        return "the empty clusterSelector takes every member"
    if placement.allows(member):
        return f"its labels match {placement.selector}"
    has = {key: f"{key}={value}" for key, value in member.labels.items()}
    return "; ".join(
        f"needs {term}, but it has {has.get(term.key, 'no such label')}"
        for term in placement.selector.terms
        if not term.matches(member.labels)
    )


def _overrides(
    revision: Revision, member: Member, changes: Callable[[Json, Json], list[Json]]
) -> Iterator[Json]:
    """Yield each override's operation for this member, with the fields that it changes."""
    with suppress(InvalidError):  # the steps up to the fault; the fault is among the blockers
        for operation, before, after in trace(revision, member):
            yield {
                "source": operation.field,
                "op": operation.op,
                "path": operation.path,
                "changes": changes(before, after),
            }


def _blockers(snapshot: HostSnapshot, planned: Planned, member: str) -> Iterator[tuple[str, str]]:
    """Yield the code and message of all that keeps the member from holding its copy."""
    obj, plan = planned.obj, planned.plan
    cluster = snapshot.clusters[member]
    if plan.failure:
        yield plan.failure.reason, plan.failure.message
    if member not in plan.fleet or not (member in plan.selected or member in obj.recorded):
        return
    intent, reported = plan.intent(member), obj.reported(member)
    if member in plan.behind:
        yield Code.WAITING_FOR_ROLLOUT, plan.behind[member]
    elif member in plan.dropped and member in plan.wanted.selected:
        yield Code.WAITING_FOR_ROLLOUT, "its release lacks this object, so it is given no copy"
    elif isinstance(intent, Hold) and intent.condition:
        yield intent.condition.reason, intent.condition.message
    if not is_ready(cluster.get("status") or {}):
        conditions = dig(cluster, "status", "conditions") or [{}]
        yield Code.CLUSTER_NOT_READY, conditions[0].get("message") or "it has not been probed yet"
    if read_only := why_read_only(cluster):
        yield read_only
    if obj.status.get("observedGeneration") != obj.generation:
        yield Code.PENDING, "the controller has not reported on this generation; check that it runs"
    elif reported.get("status"):
        yield reported["status"], member_cause(member, reported.get("message", ""))
    elif isinstance(intent, Apply) and not reported:
        yield Code.PENDING, "the controller has not reported on this member; check that it runs"
