"""Status conditions: finding one, and the one way to set one."""

from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.model import Problem, Steps
from kubefed_py.objects import Json, timestamp
from kubefed_py.redact import publishable


class Condition(NamedTuple):
    """The reason and message with which status says why something is not as it should be."""

    reason: str
    message: str
    stalled: bool = False
    """It will not pass until a person acts."""
    path: Steps | None = None
    """The field that the message starts with, if any. It is never stored."""

    @classmethod
    def of(cls, reason: str, problem: Problem) -> "Condition":
        return cls(reason, problem.message, path=problem.path)

    @property
    def problem(self) -> Problem:
        return Problem(self.message, self.path)


def find_condition(status: Json, kind: str) -> Json:
    """Return the stored condition of this type, or an empty one."""
    return next((c for c in status.get("conditions") or [] if c.get("type") == kind), {})


def new_condition(
    stored: Json,
    kind: str,
    status: bool | str,
    reason: str | None = None,
    message: str | None = None,
    *,
    now: datetime,
    generation: int | None = None,
) -> Json:
    """Return a condition to write over the `stored` status.

    As with apimachinery's SetStatusCondition, `lastTransitionTime` moves only when `status` does.
    """
    condition: Json = {"type": kind, "status": str(status)}
    if reason is not None:
        condition["reason"] = str(reason)
    if message is not None:
        condition["message"] = publishable(message)
    if generation is not None:
        condition["observedGeneration"] = generation
    before = find_condition(stored, kind)
    since = before.get("lastTransitionTime") if before.get("status") == str(status) else None
    condition["lastTransitionTime"] = since or timestamp(now)
    return condition
