"""A federated object's status, from its plan and from what each member reports."""

from collections.abc import Mapping
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.federated import PROPAGATION, READY
from kubefed_py.objects import Json, timestamp
from kubefed_py.rules import conditions
from kubefed_py.rules.health import HEALTHY, Health
from kubefed_py.rules.holds import MOST_NAMED, HeldRemoval
from kubefed_py.rules.plan import Plan
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.snapshot import Snapshot

_MOST_WARNINGS = 100
# Of what held removals would lose, over all members.
_MOST_NAMED_IN_ALL = 1000
# The member, or we, have refused the copy. Any other code may well pass by itself.
_FAILURES = frozenset(
    {
        Code.COMPUTE_RESOURCE_FAILED,
        Code.APPLY_OVERRIDES_FAILED,
        Code.DEPENDENCY_FAILED,
        Code.ALREADY_EXISTS,
        Code.MANAGED_LABEL_FALSE,
        Code.FIELD_CONFLICT,
        Code.RETRIEVAL_FAILED,
        Code.CREATION_FAILED,
        Code.UPDATE_FAILED,
        Code.DELETION_FAILED,
        Code.LABEL_REMOVAL_FAILED,
    }
)
_PASSING = (
    None,
    Code.CLUSTER_NOT_READY,
    Code.WAITING_FOR_DEPENDENCY,
    Code.DEPENDENCY_FAILED,
    Code.WAITING_FOR_ROLLOUT,
)


class Outcome(NamedTuple):
    """How far one member is with its intent. No code means done."""

    code: Code | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    remote_status: Json | None = None
    health: Health = HEALTHY
    """Of the copy that the member holds. With a code, only its replica counts are of interest."""
    held: HeldRemoval | None = None

    @property
    def in_progress(self) -> bool:
        return self.code in (Code.PENDING, Code.WAITING_FOR_REMOVAL)

    @property
    def state(self) -> State:
        if self.code is None:
            return self.health.state
        return State.FAILED if self.code in _FAILURES else State.PROGRESSING

    @property
    def cause(self) -> str:
        """Why it is not healthy."""
        return self.message if self.code else self.health.message


DONE = Outcome()
WAITING = Outcome(Code.PENDING, "has not answered yet")
SUSPENDED = Outcome(Code.SUSPENDED, "is not written to while spec.suspend is true")
UNJUDGED = Outcome(
    Code.WAITING_FOR_REMOVAL, "the copy has yet to pass the removal guard, and be deleted"
)
UNHEARD = Outcome(Code.PENDING, "has not been heard from yet")
"""The member has neither synced nor failed, so what status said of it still stands."""


class Schema(IntEnum):
    """How much of our status a CRD keeps. It prunes the rest."""

    KUBEFEDS = 0
    WITHOUT_HEALTH = 1
    WITHOUT_LOSS = 2
    WHOLE = 3


_KUBEFED_CONDITION = ("type", "status", "reason", "lastTransitionTime", "lastUpdateTime")
_KUBEFED_ENTRY = ("name", "status", "remoteStatus")
_PRUNED = {
    Schema.WITHOUT_HEALTH: ("health", "reason", "readyReplicas", "desiredReplicas", "loss"),
    Schema.WITHOUT_LOSS: ("loss",),
}


def build(
    obj: Snapshot,
    plan: Plan,
    outcomes: Mapping[str, Outcome],
    now: datetime,
    remarks: tuple[str, ...] = (),
) -> Json:
    """Return the status to store. It equals the stored one unless something has changed."""
    old = obj.status
    same_generation = old.get("observedGeneration") == obj.generation
    standing = {e["name"]: e for e in old.get("clusters") or []} if same_generation else {}
    clusters = []
    warnings = set(map(publishable, (*plan.warnings[:_MOST_WARNINGS], *remarks)))
    holds = sum(outcome.held is not None for outcome in outcomes.values())
    most_named = min(MOST_NAMED, _MOST_NAMED_IN_ALL // max(holds, 1))
    for name, outcome in sorted(outcomes.items()):
        if name in standing and _stands(standing[name], outcome):
            clusters.append(_with_health(standing[name], old))
            warnings.update(old.get("warnings") or [])
        else:
            clusters.append(_entry(name, outcome, most_named))
            warnings.update(map(publishable, outcome.warnings))
    summary = [
        conditions.propagated(plan.problem, clusters),
        *conditions.readiness(plan.problem, clusters, plan.rollout),
    ]
    same_facts = same_generation and _codes(clusters) == _codes(old.get("clusters"))
    for condition in summary:
        _date(condition, conditions.find(old, condition["type"]), same_facts, timestamp(now))
        condition["observedGeneration"] = obj.generation
    status: Json = {"observedGeneration": obj.generation, "conditions": summary}
    if clusters:
        status["clusters"] = clusters
    if warnings:
        status["warnings"] = sorted(warnings)[:_MOST_WARNINGS]
    return status


def in_rollout(outcome: Outcome, plan: Plan, member: str) -> Outcome:
    """An older revision says nothing of this one, and a copy past its deadline has failed."""
    if member in plan.overdue and outcome.health.state is State.PROGRESSING:
        return outcome._replace(health=outcome.health._replace(state=State.FAILED))
    why = plan.behind.get(member)
    if why is None or (outcome.code and outcome.state is not State.FAILED):
        return outcome
    trouble = f"; its older revision: {outcome.cause}" if outcome.state is State.FAILED else ""
    return outcome._replace(code=Code.WAITING_FOR_ROLLOUT, message=why + trouble, warnings=())


def propagation(status: Json) -> Json:
    return conditions.find(status, PROPAGATION)


def schema_shown_by(status: Json) -> Schema:
    """The least that the CRD which stored this status must keep."""
    entries = status.get("clusters") or []
    if any("loss" in entry for entry in entries):
        return Schema.WHOLE
    if any("health" in entry for entry in entries):
        return Schema.WITHOUT_LOSS
    return Schema.WITHOUT_HEALTH if "observedGeneration" in propagation(status) else Schema.KUBEFEDS


def as_stored(status: Json, schema: Schema) -> Json:
    if schema is Schema.WHOLE:
        return status
    entries = sorted(status.get("clusters") or [], key=lambda entry: entry["name"])
    if pruned := _PRUNED.get(schema):
        kept = [{k: v for k, v in each.items() if k not in pruned} for each in entries]
        return {**status, "clusters": kept}
    return {
        "observedGeneration": status.get("observedGeneration"),
        "conditions": [_only(_KUBEFED_CONDITION, each) for each in status.get("conditions") or []],
        "clusters": [_only(_KUBEFED_ENTRY, entry) for entry in entries],
    }


def _only(fields: tuple[str, ...], whole: Json) -> Json:
    return {field: whole[field] for field in fields if field in whole}


def _date(condition: Json, before: Json, same_facts: bool, now: str) -> None:
    is_propagation = condition["type"] == PROPAGATION
    verdict = ("status", "reason") if is_propagation else ("status",)
    same = all(before.get(field) == condition.get(field) for field in verdict)
    condition["lastTransitionTime"] = (same and before.get("lastTransitionTime")) or now
    if is_propagation:
        condition["lastUpdateTime"] = (same and same_facts and before.get("lastUpdateTime")) or now


def _stands(entry: Json, outcome: Outcome) -> bool:
    """Whether `outcome` is no news: a failure that is being retried is still a failure."""
    failed = entry.get("status") not in _PASSING
    return outcome is UNHEARD or (outcome is WAITING and failed)


def _with_health(entry: Json, status: Json) -> Json:
    """An older CRD prunes `health`, which leaves the Ready condition to go by."""
    if "health" in entry:
        return entry
    ready = conditions.find(status, READY).get("status") == "True"
    state = State.HEALTHY if ready else State.PROGRESSING
    return {**entry, "health": (State.FAILED if entry.get("status") in _FAILURES else state).value}


def _entry(name: str, outcome: Outcome, most_named: int) -> Json:
    entry: Json = {"name": name, "health": outcome.state.value}
    health = outcome.health
    if outcome.code:
        entry["status"] = outcome.code.value
    elif health.reason:
        entry["reason"] = publishable(health.reason)
    if outcome.state is not State.HEALTHY:
        entry["message"] = publishable(f"{name}: {outcome.cause}")
    if held := outcome.held:
        entry["reason"] = held.reason.value
        entry |= {"loss": held.loss.to_json(most_named)} if held.loss else {}
    if health.desired is not None:
        entry |= {"readyReplicas": health.ready, "desiredReplicas": health.desired}
    if outcome.remote_status:
        entry["remoteStatus"] = outcome.remote_status
    return entry


def _codes(clusters: list[Json] | None) -> dict[str, str | None]:
    return {entry["name"]: entry.get("status") for entry in clusters or []}
