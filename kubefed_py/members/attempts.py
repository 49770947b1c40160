"""What working on an intent has shown so far."""

import math
import time
from dataclasses import dataclass

from kubefed_py.objects import Key
from kubefed_py.rules import fights
from kubefed_py.rules.drift import FieldPath
from kubefed_py.rules.plan import Intent
from kubefed_py.rules.status import DONE, Outcome

_PATIENCE = 3.0
_VERDICT_LIFE = 5.0


@dataclass(slots=True)
class Attempt:
    intent: Intent
    started: float
    outcome: Outcome | None = None
    excused: frozenset[FieldPath] = frozenset()
    fight: fights.Fight | None = None
    passed_gate: float = -math.inf
    """When the gate let the removal pass."""
    delay: Outcome | None = None
    """Why the gate did not."""
    was_replaced: bool = False
    put_back: tuple[float, str] | None = None
    """Until when a replacement that failed is not tried again, and why it failed."""

    @property
    def is_delayed(self) -> bool:
        """Whether its outcome is the gate's verdict, and not the member's answer."""
        return self.delay is not None and self.outcome is self.delay

    def expire_verdict(self) -> None:
        self.passed_gate = -math.inf

    @property
    def may_remove(self) -> bool:
        """A verdict is good for one prompt try, since data may arrive at any time."""
        return time.monotonic() < self.passed_gate + _VERDICT_LIFE

    @property
    def patience(self) -> float:
        """For how much longer a namespace on its way, or a lost race, is not worth reporting."""
        return max(0.0, self.started + _PATIENCE - time.monotonic())

    @property
    def failed(self) -> bool:
        return self.outcome is not None and self.outcome is not DONE


class Attempts(dict[Key, Attempt]):
    """The latest attempt for each copy. It says nothing about any intent but its own."""

    def on(self, key: Key, intent: Intent) -> Attempt | None:
        attempt = self.get(key)
        return attempt if attempt and attempt.intent == intent else None

    def resume(self, key: Key, intent: Intent) -> Attempt:
        """The attempt on this intent, begun now if there is none."""
        attempt = self[key] = self.on(key, intent) or Attempt(intent, time.monotonic())
        return attempt
