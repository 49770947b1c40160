"""Conflict backoff: slowing the repairs of a copy that another field manager keeps changing."""

from dataclasses import dataclass

import orjson

from kubefed_py.fields import fieldsets
from kubefed_py.fields.ownership import REPLICAS
from kubefed_py.plan import pointers
from kubefed_py.plan.render import can_be_ignored
from kubefed_py.status.observed import Observed

FREE_REPAIRS = 5
"""How many repairs in a row are made at once."""
RESET_AFTER = 30.0
"""A repair that lasts this many seconds resets the backoff."""
_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 300.0


@dataclass(frozen=True, slots=True)
class ConflictBackoff:
    """How often in a row one copy has been repaired, and when last."""

    repairs: int = 0
    last_repair: float = 0.0

    def after_drift(self, now: float) -> "ConflictBackoff":
        return ConflictBackoff() if now - self.last_repair > RESET_AFTER else self

    def after_repair(self, now: float) -> "ConflictBackoff":
        return ConflictBackoff(self.repairs + 1, now)

    def pause(self, now: float) -> float:
        """Return the seconds until the next repair may be made."""
        if self.repairs < FREE_REPAIRS:
            return 0
        doublings = min(self.repairs - FREE_REPAIRS, 16)
        return max(0, self.last_repair + min(_FIRST_PAUSE * 2.0**doublings, _LONGEST_PAUSE) - now)


def backoff_message(seen: Observed | None, autoscaler: str | None = None) -> str:
    """Return what status says while repairs are slowed: who changes what, and the cure."""
    slowed = "so repairs are slowed"
    if seen is None or not seen.drift:
        return f"another writer keeps {'changing' if seen else 'deleting'} the copy, {slowed}"
    path = min(seen.drift)
    if autoscaler and path == REPLICAS:
        return f"{overruled(autoscaler)}, {slowed}; leave the count to one of them"
    writer = seen.other_manager or "another writer"
    what = f"{writer} keeps changing {fieldsets.describe(path)}, {slowed}"
    pointer = fieldsets.pointer_to(path)
    if not can_be_ignored(pointer):
        return f"{what}; stop it"
    line = orjson.dumps(pointers.spell(pointer)).decode()
    return f"{what}; stop it, or leave it the field with `ignoreFields: [{line}]` in spec"


def overruled(autoscaler: str) -> str:
    """Return the warning for an autoscaler whose replica count we overwrite."""
    return (
        f"HorizontalPodAutoscaler {autoscaler} also sets spec.replicas, "
        "and is overruled by an override or a preference"
    )
