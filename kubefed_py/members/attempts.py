"""What working on one copy's intent has shown so far. Times are those of a monotonic clock."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.runs import Run
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.members.conflicts import ConflictBackoff
from kubefed_py.objects import Key
from kubefed_py.plan.intents import Intent
from kubefed_py.status.outcome import Outcome

_GRACE = 3.0
_PERMISSION_LIFE = 5.0


class FailedRecreation(NamedTuple):
    """A recreation that failed, so that the old copy was put back."""

    retry_at: float
    message: str


@dataclass(slots=True)
class Attempt:
    """One member's work on one intent."""

    intent: Intent
    started: float
    outcome: Outcome | None = None
    excused: frozenset[FieldPath] = frozenset()
    """Fields that differ from the template right after our write, and so are no drift."""
    conflict: ConflictBackoff | None = None
    """Set once the copy has drifted, to count how often we repair it."""
    autoscaler: str | None = None
    """The HorizontalPodAutoscaler that changes the copy's count."""
    overrules: bool = False
    """Whether we undo what that autoscaler does."""

    permitted_at: float = -math.inf
    permitted_uid: str | None = None
    """When the gate let the removal pass, and which object it had looked at."""
    delay: Outcome | None = None
    """Why the gate did not."""

    was_recreated: bool = False
    failed_recreation: FailedRecreation | None = None

    run: Run | None = None
    """The last that is known of a copy that is meant to finish, and is gone."""
    saw_deletion: bool = False
    stays_gone: bool | None = None
    """Whether that run was its only one. None until the member has been asked."""

    @property
    def failed(self) -> bool:
        """Whether the member refused it, or the gate delays it."""
        return self.outcome is not None and self.outcome.code is not None

    @property
    def is_delayed(self) -> bool:
        """Whether its outcome is the gate's, and not the member's."""
        return self.delay is not None and self.outcome == self.delay

    @property
    def will_retry(self) -> bool:
        """Whether the queue already has it in backoff. No retry follows a gate's delay."""
        return self.failed and not self.is_delayed

    @property
    def has_findings(self) -> bool:
        """Whether it knows something that is needed after the intent has been carried out."""
        return bool(self.excused or self.conflict or self.autoscaler or self.stays_gone)

    def may_remove(self, uid: str, now: float) -> bool:
        """Whether the gate's permission holds. It is brief, since data may arrive at any time."""
        return uid == self.permitted_uid and now < self.permitted_at + _PERMISSION_LIFE

    def revoke_permission(self) -> None:
        self.permitted_at = -math.inf

    def grace_left(self, now: float) -> float:
        """Return for how long a namespace on its way, or a lost race, is not worth reporting."""
        return max(0.0, self.started + _GRACE - now)


class Attempts(dict[Key, Attempt]):
    """The latest attempt for each copy. It says nothing about any intent but its own."""

    def on(self, key: Key, intent: Intent) -> Attempt | None:
        """Return the attempt on this intent, if there is one."""
        attempt = self.get(key)
        return attempt if attempt and attempt.intent == intent else None

    def resume(self, key: Key, intent: Intent, now: float) -> Attempt:
        """Return the attempt on this intent, begun now if there is none."""
        attempt = self[key] = self.on(key, intent) or Attempt(intent, now)
        return attempt
