"""What an object's conditions say of its current generation."""

from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.federated import READY, STALLED
from kubefed_py.objects import Json


class Readiness(NamedTuple):
    """Whether an object is healthy, progressing or failed, with its condition's words."""

    state: State
    reason: str
    message: str


UNREPORTED = Readiness(
    State.PROGRESSING, Code.PENDING.value, "the controller has not reported on this generation"
)
DELETING = Readiness(State.PROGRESSING, "Deleting", "is being deleted")


def readiness_of(obj: Json) -> Readiness:
    """Return an object's readiness. The check in config/argocd follows the same rules."""
    if "deletionTimestamp" in obj["metadata"]:
        return DELETING
    if (stalled := _current(obj, STALLED)).get("status") == "True":
        return _quote(State.FAILED, stalled)
    if ready := _current(obj, READY):
        return _quote(State.HEALTHY if ready["status"] == "True" else State.PROGRESSING, ready)
    return UNREPORTED


def _current(obj: Json, kind: str) -> Json:
    """Return the condition of this type if it is about this generation, or else an empty one."""
    status = obj.get("status") or {}
    condition = find_condition(status, kind)
    # KubeFed's CRDs prune the condition's own.
    observed = condition.get("observedGeneration", status.get("observedGeneration"))
    return condition if observed == obj["metadata"]["generation"] else {}


def _quote(state: State, condition: Json) -> Readiness:
    reason = condition.get("reason", "")
    return Readiness(state, reason, condition.get("message") or reason)
