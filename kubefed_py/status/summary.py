"""A federated object's status, from its plan and from what each member reports.

It has an entry for each member, and conditions that sum them up: Propagation, Ready and Stalled.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import partial

from kubefed_py.api.codes import CHOOSING, PLACEMENT_ONLY, Code, Reason, State, member_message
from kubefed_py.api.conditions import Condition, find_condition, new_condition
from kubefed_py.api.federated import PROPAGATION, READY, STALLED
from kubefed_py.api.holds import MOST_NAMED
from kubefed_py.api.target_names import may_be_derived
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, timestamp
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Plan
from kubefed_py.redact import publishable
from kubefed_py.status import causes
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
    Code.WAITING_FOR_RENDER,
)
# In one `kubectl apply`, the FederatedNamespace or the leader may well come second.
_MAY_COME_SECOND = (Reason.NAMESPACE_NOT_FEDERATED, Reason.LEADER_NOT_PLACED)
# Of a member that a healthy one has replaced. Its copy goes in time, and Ready does not wait.
_BEING_REMOVED = (Code.CLUSTER_NOT_READY, Code.WAITING_FOR_REMOVAL)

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
        _propagation_condition(obj, plan, clusters, now),
        *_ready_conditions(obj, plan, clusters, now),
    ]
    status: Json = {"observedGeneration": obj.generation, "conditions": summary}
    if plan.source_version:
        status["observedSourceVersion"] = plan.source_version
    # Unlike any annotation, this outlives a `kubectl replace`.
    if (obj.recorded or clusters) and may_be_derived(obj.key.name):
        status["targetName"] = obj.copy_key.name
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
    if outcome.state is State.FAILED or outcome.is_explained:
        why += f"; its older revision: {outcome.cause}"
    return outcome._replace(code=Code.WAITING_FOR_ROLLOUT, message=why, warnings=(), older=outcome)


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
    if outcome.older:
        entry["olderRevision"] = _older_revision(outcome.older)
    if health.desired is not None:
        entry |= {"readyReplicas": health.ready, "desiredReplicas": health.desired}
    if outcome.remote_status:
        entry["remoteStatus"] = outcome.remote_status
    return entry


def _older_revision(outcome: Outcome) -> Json:
    """Return an entry's `olderRevision`."""
    if outcome.state is State.HEALTHY:
        return {"health": outcome.state.value}
    reason = outcome.code.value if outcome.code else outcome.health.reason
    said = {"health": outcome.state.value, "reason": reason, "message": outcome.cause}
    return {field: publishable(text) for field, text in said.items() if text}


def _propagation_condition(
    obj: FederatedObject, plan: Plan, clusters: list[Json], now: datetime
) -> Json:
    """Return the Propagation condition for these entries of `status.clusters`.

    Its times are KubeFed's: another reason is a transition too, and `lastUpdateTime` also moves
    with the generation and with any member's code.
    """
    why = _why_not_propagated(plan, clusters)
    reason, message = (why.reason, why.message) if why else (None, None)
    before = propagation(obj.status)
    same_reason = before.get("reason") == reason
    stored = obj.status if same_reason else {}
    condition = new_condition(
        stored, PROPAGATION, why is None, reason, message, now=now, generation=obj.generation
    )
    is_unchanged = (
        same_reason
        and before.get("status") == condition["status"]
        and obj.status.get("observedGeneration") == obj.generation
        and _codes(obj.status.get("clusters") or []) == _codes(clusters)
    )
    updated = before.get("lastUpdateTime") if is_unchanged else None
    return condition | {"lastUpdateTime": updated or timestamp(now)}


def _ready_conditions(
    obj: FederatedObject, plan: Plan, clusters: list[Json], now: datetime
) -> list[Json]:
    """Return Ready, and Stalled if it will not become so without a person. kstatus reads both."""
    condition = partial(new_condition, obj.status, now=now, generation=obj.generation)
    replaced = plan.replaced.difference(plan.selected)
    clusters = [e for e in clusters if not (e["name"] in replaced and _is_being_removed(e))]
    if why := _why_not_ready(plan, clusters):
        stalled = [condition(STALLED, True, why.reason, why.message)] if why.stalled else []
        return [condition(READY, False, why.reason, why.message), *stalled]
    if plan.placement_only:
        return [condition(READY, True, PLACEMENT_ONLY, "only gives placement, and has no copies")]
    count = f"{len(clusters)} of {len(clusters)} members are healthy"
    return [condition(READY, True, "Healthy", count if clusters else "no member is selected")]


def _is_being_removed(entry: Json) -> bool:
    return entry.get("status") in _BEING_REMOVED


def _why_not_propagated(plan: Plan, clusters: list[Json]) -> Condition | None:
    if plan.failure:
        return plan.failure
    behind = [f"{e['name']} ({e['status']})" for e in clusters if e.get("status")]
    if behind:
        return Condition(Reason.CHECK_CLUSTERS, f"check {some_of(behind)}")
    return plan.unplaced if plan.unplaced and plan.unplaced.reason == CHOOSING else None


def _why_not_ready(plan: Plan, clusters: list[Json]) -> Condition | None:
    if failure := plan.failure:
        return failure._replace(stalled=failure.reason not in _MAY_COME_SECOND)
    if stalled := next((why for why in (plan.unplaced, plan.rollout) if why and why.stalled), None):
        return stalled
    pending = plan.unplaced or plan.rollout
    if failed := [entry for entry in clusters if entry.get("health") == State.FAILED]:
        return Condition("Failed", _first_of(failed), stalled=True)
    behind = [entry for entry in clusters if entry.get("health") != State.HEALTHY]
    if pending or not behind:
        return pending
    behind.sort(key=lambda entry: entry.get("reason") not in causes.REASONS)
    count = f"{len(clusters) - len(behind)} of {len(clusters)} members are healthy"
    return Condition("Progressing", f"{count}; {_first_of(behind)}")


def _first_of(entries: list[Json]) -> str:
    """Return the first entry's message, and the names of the other members."""
    first, *others = entries
    also = f" (also {some_of(entry['name'] for entry in others)})" if others else ""
    return f"{first.get('message', first['name'])}{also}"


def _codes(clusters: list[Json]) -> dict[str, str | None]:
    return {entry["name"]: entry.get("status") for entry in clusters}
