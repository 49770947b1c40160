"""The conditions that sum up a federated object's members."""

from collections.abc import Iterable
from typing import NamedTuple

from kubefed_py.api.codes import Reason, State
from kubefed_py.api.federated import PROPAGATION, READY, STALLED
from kubefed_py.objects import Json
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.snapshot import Problem

_MOST_NAMED = 5
_LONGEST_NAME = 300


class Unfinished(NamedTuple):
    """What a rollout that is not complete has to say."""

    reason: str
    message: str
    stalled: bool = False


def find(status: Json, kind: str) -> Json:
    return next((c for c in status.get("conditions") or [] if c.get("type") == kind), {})


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(name[:_LONGEST_NAME] for name in listed[:_MOST_NAMED]) + more


def propagated(problem: Problem | None, clusters: list[Json]) -> Json:
    if problem:
        return _condition(PROPAGATION, False, *problem)
    if behind := [f"{e['name']} ({e['status']})" for e in clusters if e.get("status")]:
        return _condition(PROPAGATION, False, Reason.CHECK_CLUSTERS, f"check {some_of(behind)}")
    return {"type": PROPAGATION, "status": "True"}


def readiness(
    problem: Problem | None, clusters: list[Json], rollout: Unfinished | None
) -> list[Json]:
    """Ready, and Stalled if it will not become so without a person. kstatus reads both."""
    why = _unfinished(problem, clusters, rollout)
    if why is None:
        count = f"{len(clusters)} of {len(clusters)} members are healthy"
        return [_condition(READY, True, "Healthy", count if clusters else "no member is selected")]
    stalled = [_condition(STALLED, True, why.reason, why.message)] if why.stalled else []
    return [_condition(READY, False, why.reason, why.message), *stalled]


def _unfinished(
    problem: Problem | None, clusters: list[Json], rollout: Unfinished | None
) -> Unfinished | None:
    if problem:
        # In one `kubectl apply`, the FederatedNamespace may well come second.
        return Unfinished(*problem, stalled=problem.reason != Reason.NAMESPACE_NOT_FEDERATED)
    if rollout and rollout.stalled:
        return rollout
    if failed := [entry for entry in clusters if entry.get("health") == State.FAILED]:
        return Unfinished("Failed", _first_of(failed), stalled=True)
    behind = [entry for entry in clusters if entry.get("health") != State.HEALTHY]
    if rollout or not behind:
        return rollout
    count = f"{len(clusters) - len(behind)} of {len(clusters)} members are healthy"
    return Unfinished("Progressing", f"{count}; {_first_of(behind)}")


def _first_of(entries: list[Json]) -> str:
    first, *others = entries
    also = f" (also {some_of(entry['name'] for entry in others)})" if others else ""
    return f"{first.get('message', first['name'])}{also}"


def _condition(kind: str, holds: bool, reason: str, message: str) -> Json:
    verdict = {"status": str(holds), "reason": str(reason), "message": publishable(message)}
    return {"type": kind, **verdict}
