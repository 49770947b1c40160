"""Why each member does or does not get a copy, and how its copy came to be."""

from collections.abc import Iterator
from contextlib import suppress

from kubefed_py.api.codes import Code
from kubefed_py.api.model import InvalidError
from kubefed_py.objects import Json, dig
from kubefed_py.rules.delays import delays, wave_of
from kubefed_py.rules.difference import differences
from kubefed_py.rules.placement import Choice, Member
from kubefed_py.rules.plan import Apply, Hold, Remove, gives_only_placement
from kubefed_py.rules.readiness import is_ready, why_read_only
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.render import Revision, trace
from kubefed_py.rules.snapshot import Problem
from kubefed_py.rules.world import Planned, World


def explain(world: World, planned: Planned, member: Member, *, show_secrets: bool = False) -> Json:
    intent, revision = planned.plan.intent(member.name), planned.snapshot.revision
    selected = member.name in planned.plan.selected
    overrides = (
        list(_overrides(revision, member, show_secrets, planned.snapshot.sensitive))
        if selected and isinstance(revision, Revision)
        else []
    )
    wave = wave_of(world, planned, member.name) if selected else None
    return {
        "name": member.name,
        "selected": selected,
        "reasons": list(_reasons(world, planned, member)),
        "overrides": overrides,
        "scheduledReplicas": intent.copy.replicas if isinstance(intent, Apply) else None,
        "wave": wave.name if wave else None,
        "delays": list(delays(planned, wave)) if selected else [],
        "blockers": [
            {"code": str(code), "message": publishable(message)}
            for code, message in dict(_blockers(world, planned, member.name)).items()
        ],
    }


def _reasons(world: World, planned: Planned, member: Member) -> Iterator[str]:
    obj, limit, schedule = planned.snapshot, planned.limit, planned.schedule
    if idle := world.why_idle(planned.kind, obj.key):
        yield idle
    elif gives_only_placement(planned.kind, obj.key, world.system_namespace):
        yield f"the Namespace {obj.key.name} is never copied; this only limits the objects in it"
    elif obj.terminating:
        fate = "go" if isinstance(planned.plan.others, Remove) else "stay"
        yield f"the object is being deleted, and its copies {fate}"
    elif planned.plan.problem:
        yield "placement cannot be computed"
    else:
        namespace = f"FederatedNamespace {obj.key.namespace}"
        if schedule and (not isinstance(obj.revision, Revision) or obj.revision.scales):
            yield f"ReplicaSchedulingPreference {obj.key.name} replaces spec.placement"
            for whose, choice in (("spec.placement", obj.choice), (namespace, limit)):
                if schedule.intersects and isinstance(choice, Choice):
                    by_labels = _verdict(Choice(selector=choice.selector), member)
                    yield f"intersected with {whose}: {by_labels}"
        elif isinstance(obj.choice, Choice):
            yield f"spec.placement: {_verdict(obj.choice, member)}"
        if limit and not isinstance(limit, Problem):
            yield f"{namespace}: {_verdict(limit, member)}"


def _verdict(choice: Choice, member: Member) -> str:
    if choice.names is not None:
        ignored = "; clusterSelector is ignored beside it" if choice.selector else ""
        return f"clusters {'names' if choice.takes(member) else 'does not name'} it{ignored}"
    if choice.selector is None:
        return "has no clusterSelector"
    if not choice.selector.terms:
        return "the empty clusterSelector takes every member"
    if choice.takes(member):
        return f"its labels match {choice.selector}"
    has = {key: f"{key}={value}" for key, value in member.labels.items()}
    return "; ".join(
        f"needs {term}, but it has {has.get(term.key, 'no such label')}"
        for term in choice.selector.terms
        if not term.matches(member.labels)
    )


def _overrides(
    revision: Revision, member: Member, show_secrets: bool, sensitive: bool
) -> Iterator[Json]:
    with suppress(InvalidError):  # the steps up to the fault; the fault is among the blockers
        for operation, before, after in trace(revision, member):
            changes = differences(before, after, show_secrets=show_secrets, sensitive=sensitive)
            yield {
                "source": operation.field,
                "op": operation.op,
                "path": operation.path,
                "changes": [change.to_json() for change in changes],
            }


def _blockers(world: World, planned: Planned, member: str) -> Iterator[tuple[str, str]]:
    plan, obj, cluster = planned.plan, planned.snapshot, world.clusters[member]
    if plan.problem:
        yield plan.problem
    if member not in plan.fleet or not (member in plan.selected or member in obj.recorded):
        return
    intent, reported = plan.intent(member), obj.reported(member)
    if isinstance(intent, Hold) and intent.fault:
        yield intent.fault
    if not is_ready(cluster.get("status") or {}):
        conditions = dig(cluster, "status", "conditions") or [{}]
        yield Code.CLUSTER_NOT_READY, conditions[0].get("message") or "it has not been probed yet"
    if restricted := why_read_only(cluster):
        yield restricted
    if obj.status.get("observedGeneration") != obj.generation:
        yield Code.PENDING, "the controller has not reported on this generation; check that it runs"
    elif reported.get("status"):
        yield reported["status"], reported.get("message", "").removeprefix(f"{member}: ")
    elif isinstance(intent, Apply) and not reported:
        yield Code.PENDING, "the controller has not reported on this member; check that it runs"
