"""A client-go leader lock, and how long it counts as held."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import orjson

from kubefed_py.kube.builtin import CONFIG_MAPS, ENDPOINTS, LEASES
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, dig

LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
# Which of them holds a lock depends on client-go's release and on its settings.
LOCK_TYPES = (CONFIG_MAPS, ENDPOINTS, LEASES)
_USUAL_DURATION = 15
# Clocks that differ by more than this cost one renewal's worth of overlap, and no more.
_MOST_SKEW = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class LeaderRecord:
    """A leader's record. Each renewal makes a different one."""

    holder: str
    duration: int
    renewed: datetime | None
    text: str


def read_claim(lock: Json) -> LeaderRecord | None:
    """Return who holds the lock, or None. A record that makes no sense may still be someone's."""
    if lock["kind"] == "Lease":
        text = orjson.dumps(lock.get("spec") or {}).decode()
    else:
        text = dig(lock, "metadata", "annotations", LEADER_ANNOTATION) or "{}"
    record = decode(text.encode())
    holder = record.get("holderIdentity") if isinstance(record, dict) else "an unknown holder"
    if not holder:
        return None
    duration = dig(record, "leaseDurationSeconds")
    if not isinstance(duration, int) or duration <= 0:
        duration = _USUAL_DURATION
    return LeaderRecord(str(holder), duration, _moment(dig(record, "renewTime")), text)


def seconds_held(claim: LeaderRecord, now: datetime, *, saw_it_written: bool) -> int:
    """Return how long from now the lock stays held, unless it is renewed."""
    if saw_it_written or claim.renewed is None:
        return claim.duration
    abandoned = (now - claim.renewed - _MOST_SKEW).total_seconds() > claim.duration
    return 0 if abandoned else claim.duration


def _moment(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else None
