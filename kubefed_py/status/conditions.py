"""The conditions that sum up a federated object's members: Propagation, Ready and Stalled."""

from datetime import datetime
from functools import partial

from kubefed_py.api.codes import PLACEMENT_ONLY, Reason, State
from kubefed_py.api.conditions import Condition, find_condition, new_condition
from kubefed_py.api.federated import PROPAGATION, READY, STALLED
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, timestamp
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.planner import Plan


def propagation_condition(
    obj: FederatedObject, plan: Plan, clusters: list[Json], now: datetime
) -> Json:
    """Return the Propagation condition for these entries of `status.clusters`.

    Its times are KubeFed's: another reason is a transition too, and `lastUpdateTime` also moves
    with the generation and with any member's code.
    """
    why = _why_not_propagated(plan, clusters)
    reason, message = (why.reason, why.message) if why else (None, None)
    before = find_condition(obj.status, PROPAGATION)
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


def ready_conditions(
    obj: FederatedObject, plan: Plan, clusters: list[Json], now: datetime
) -> list[Json]:
    """Return Ready, and Stalled if it will not become so without a person. kstatus reads both."""
    condition = partial(new_condition, obj.status, now=now, generation=obj.generation)
    if why := _why_not_ready(plan, clusters):
        stalled = [condition(STALLED, True, why.reason, why.message)] if why.stalled else []
        return [condition(READY, False, why.reason, why.message), *stalled]
    if plan.placement_only:
        return [condition(READY, True, PLACEMENT_ONLY, "only gives placement, and has no copies")]
    count = f"{len(clusters)} of {len(clusters)} members are healthy"
    return [condition(READY, True, "Healthy", count if clusters else "no member is selected")]


def _why_not_propagated(plan: Plan, clusters: list[Json]) -> Condition | None:
    if plan.failure:
        return plan.failure
    behind = [f"{e['name']} ({e['status']})" for e in clusters if e.get("status")]
    return Condition(Reason.CHECK_CLUSTERS, f"check {some_of(behind)}") if behind else None


def _why_not_ready(plan: Plan, clusters: list[Json]) -> Condition | None:
    if failure := plan.failure:
        # In one `kubectl apply`, the FederatedNamespace may well come second.
        return failure._replace(stalled=failure.reason != Reason.NAMESPACE_NOT_FEDERATED)
    pending = plan.unplaced or plan.rollout
    if pending and pending.stalled:
        return pending
    if failed := [entry for entry in clusters if entry.get("health") == State.FAILED]:
        return Condition("Failed", _first_of(failed), stalled=True)
    behind = [entry for entry in clusters if entry.get("health") != State.HEALTHY]
    if pending or not behind:
        return pending
    count = f"{len(clusters) - len(behind)} of {len(clusters)} members are healthy"
    return Condition("Progressing", f"{count}; {_first_of(behind)}")


def _first_of(entries: list[Json]) -> str:
    """Return the first entry's message, and the names of the other members."""
    first, *others = entries
    also = f" (also {some_of(entry['name'] for entry in others)})" if others else ""
    return f"{first.get('message', first['name'])}{also}"


def _codes(clusters: list[Json]) -> dict[str, str | None]:
    return {entry["name"]: entry.get("status") for entry in clusters}
