"""A federated object's status, from its plan and from what each member reports."""

from collections.abc import Mapping
from datetime import datetime

from kubefed_py.api.codes import Code, State, member_message
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.federated import PROPAGATION, READY
from kubefed_py.api.holds import MOST_NAMED
from kubefed_py.objects import Json
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.planner import Plan
from kubefed_py.redact import publishable
from kubefed_py.status import conditions
from kubefed_py.status.outcome import FAILURE_CODES, Awaiting, Outcome

_MOST_WARNINGS = 100
# Of what held removals would lose, over all members.
_MOST_NAMED_IN_ALL = 1000
# Stored codes that are no failure of ours to write, and so give way to Pending.
_TRANSIENT_CODES = (
    None,
    Code.CLUSTER_NOT_READY,
    Code.WAITING_FOR_DEPENDENCY,
    Code.DEPENDENCY_FAILED,
    Code.WAITING_FOR_ROLLOUT,
    Code.WAITING_FOR_SOURCE,
)


# The fields that KubeFed's CRDs keep.
_KUBEFED_CONDITION = ("type", "status", "reason", "lastTransitionTime", "lastUpdateTime")
_KUBEFED_ENTRY = ("name", "status", "remoteStatus")


def build(
    obj: FederatedObject,
    plan: Plan,
    outcomes: Mapping[str, Outcome],
    now: datetime,
    more_warnings: tuple[str, ...] = (),
) -> Json:
    """Return the status to store. It equals the stored one unless something has changed."""
    old = obj.status
    same_input = old.get("observedGeneration") == obj.generation and not is_rotated(old, plan)
    stored = {e["name"]: e for e in old.get("clusters") or []} if same_input else {}
    clusters = []
    planned = (each.message for each in plan.warnings[:_MOST_WARNINGS])
    warnings = set(map(publishable, (*planned, *more_warnings)))
    holds = sum(outcome.held is not None for outcome in outcomes.values())
    most_named = min(MOST_NAMED, _MOST_NAMED_IN_ALL // max(holds, 1))
    for name, outcome in sorted(outcomes.items()):
        if name in stored and _keeps_entry(stored[name], outcome):
            clusters.append(_with_health(stored[name], old))
            warnings.update(old.get("warnings") or [])
        else:
            clusters.append(_entry(name, outcome, most_named))
            warnings.update(map(publishable, outcome.warnings))
    summary = [
        conditions.propagation_condition(obj, plan, clusters, now),
        *conditions.ready_conditions(obj, plan, clusters, now),
    ]
    status: Json = {"observedGeneration": obj.generation, "conditions": summary}
    if plan.source_version:
        status["observedSourceVersion"] = plan.source_version
    if clusters:
        status["clusters"] = clusters
    if warnings:
        status["warnings"] = sorted(warnings)[:_MOST_WARNINGS]
    return status


def is_rotated(stored: Json, plan: Plan) -> bool:
    """Whether the stored status is about another version of the object's source."""
    return stored.get("observedSourceVersion") not in (None, plan.source_version)


def in_rollout(outcome: Outcome, plan: Plan, member: str) -> Outcome:
    """Return a member's outcome as a rollout makes it.

    An older revision says nothing of this one, and a copy past its deadline has failed.
    """
    if member in plan.overdue and outcome.health.state is State.PROGRESSING:
        return outcome._replace(health=outcome.health._replace(state=State.FAILED))
    why = plan.behind.get(member)
    if why is None or (outcome.code and outcome.state is not State.FAILED):
        return outcome
    trouble = f"; its older revision: {outcome.cause}" if outcome.state is State.FAILED else ""
    return outcome._replace(code=Code.WAITING_FOR_ROLLOUT, message=why + trouble, warnings=())


def propagation(status: Json) -> Json:
    """Return a status's Propagation condition, or an empty one."""
    return find_condition(status, PROPAGATION)


def is_unpruned(status: Json) -> bool:
    """Whether a stored status shows that its CRD keeps our fields, which KubeFed's do not."""
    return "observedGeneration" in propagation(status)


def is_stored(wanted: Json, stored: Json, *, crd_keeps_all: bool = False) -> bool:
    """Whether writing `wanted` would change nothing, given what the CRD may prune."""
    if crd_keeps_all or is_unpruned(stored):
        return wanted == stored
    return as_kubefed_stores(wanted) == as_kubefed_stores(stored)


def as_kubefed_stores(status: Json) -> Json:
    """Return what is left of `status` once KubeFed's CRD has pruned it."""
    entries = sorted(status.get("clusters") or [], key=lambda entry: entry["name"])
    return {
        "observedGeneration": status.get("observedGeneration"),
        "conditions": [_only(_KUBEFED_CONDITION, each) for each in status.get("conditions") or []],
        "clusters": [_only(_KUBEFED_ENTRY, entry) for entry in entries],
    }


def _only(fields: tuple[str, ...], whole: Json) -> Json:
    return {field: whole[field] for field in fields if field in whole}


def _keeps_entry(entry: Json, outcome: Outcome) -> bool:
    """Whether the stored entry still holds. A failure that is being retried is still a failure."""
    if outcome.awaiting is Awaiting.ANSWER:
        return entry.get("status") not in _TRANSIENT_CODES
    return outcome.awaiting is Awaiting.FIRST_SYNC


def _with_health(entry: Json, status: Json) -> Json:
    """Return the entry with its `health`, from the Ready condition if KubeFed's CRD pruned it."""
    if "health" in entry:
        return entry
    if entry.get("status") in FAILURE_CODES:
        state = State.FAILED
    elif find_condition(status, READY).get("status") == "True":
        state = State.HEALTHY
    else:
        state = State.PROGRESSING
    return entry | {"health": state.value}


def _entry(name: str, outcome: Outcome, most_named: int) -> Json:
    """Return a member's entry in `status.clusters`."""
    entry: Json = {"name": name, "health": outcome.state.value}
    health = outcome.health
    if outcome.code:
        entry["status"] = outcome.code.value
    elif health.reason:
        entry["reason"] = publishable(health.reason)
    if outcome.state is not State.HEALTHY:
        entry["message"] = publishable(member_message(name, outcome.cause))
    if held := outcome.held:
        entry["reason"] = held.reason.value
        if held.loss:
            entry["loss"] = held.loss.to_json(most_named)
    if health.desired is not None:
        entry |= {"readyReplicas": health.ready, "desiredReplicas": health.desired}
    if outcome.remote_status:
        entry["remoteStatus"] = outcome.remote_status
    return entry
