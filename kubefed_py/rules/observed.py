"""What we keep of a live copy: a verdict and a few facts, never the object."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.objects import Json, dig
from kubefed_py.rules import drift, kinds, ownership, strays
from kubefed_py.rules.drift import FieldPath
from kubefed_py.rules.health import HEALTHY, Health, assess
from kubefed_py.rules.render import Copy
from kubefed_py.rules.schema import Steps

_REPLICAS = ("f:spec", "f:replicas")
_NONE: frozenset[FieldPath] = frozenset()


class Report(NamedTuple):
    """What the copy says of itself. It is published, and never a reason to write the copy."""

    health: Health = HEALTHY
    status: Json | None = None


_NO_REPORT = Report()


@dataclass(frozen=True, slots=True)
class Observed:
    uid: str
    version: str = field(compare=False)
    hash: str | None
    ours: bool
    terminating: bool
    replicas: int | None
    strays: tuple[Steps, ...]
    compared: bool
    """Whether the fields below were worked out, against the copy with this `hash`."""
    drift: frozenset[FieldPath] = _NONE
    rival: str | None = None
    has_additions: bool = False
    report: Report = field(default=_NO_REPORT, compare=False)

    @property
    def is_workload(self) -> bool:
        return self.report.health.desired is not None

    def matches(self, copy: Copy) -> bool:
        intact = self.compared and not self.drift and not self.has_additions
        return self.hash == copy.hash and self.ours and intact and not self.terminating


def observe(
    live: Json,
    copy: Copy | None,
    excused: frozenset[FieldPath] = _NONE,
    *,
    keep_status: bool = False,
) -> Observed:
    """Sum up `live`, and compare it with `copy` if it claims to be that. See `false_alarms`."""
    metadata = live["metadata"]
    digest = dig(metadata, "annotations", names.HASH_ANNOTATION)
    left_out = strays.left_out_of(live)
    fields = _compare(live, copy, left_out) if copy and copy.hash == digest else None
    changed = (fields - excused or _NONE) if fields else _NONE
    replicas = dig(live, "spec", "replicas")
    return Observed(
        metadata["uid"],
        metadata["resourceVersion"],
        copy.hash if copy and copy.hash == digest else digest,  # share the string
        ours=ownership.is_ours(live),
        terminating="deletionTimestamp" in metadata,
        replicas=replicas if isinstance(replicas, int) else None,
        strays=left_out,
        compared=fields is not None,
        drift=changed,
        rival=ownership.rival(live, min(changed)) if changed else None,
        has_additions=ownership.claim(live, spared_fields(copy)) is not None if copy else False,
        report=_report(live, keep_status),
    )


def false_alarms(applied: Json, copy: Copy) -> frozenset[FieldPath]:
    """What looks like drift in the very answer to our apply. Applying again would not help."""
    return observe(applied, copy).drift


def spared_fields(copy: Copy) -> list[FieldPath]:
    """Fields that belong to the member, even when a person set them."""
    own = kinds.members_own_fields(copy.revision.target)
    spared = [tuple(f"f:{step}" for step in path) for path in own]
    return [*spared, _REPLICAS] if copy.retains_replicas else spared


def _report(live: Json, keep_status: bool) -> Report:
    status = live.get("status")
    if keep_status and status and isinstance(status, dict):
        return Report(assess(live), status)
    return _shared(assess(live))


@lru_cache(maxsize=1024)
def _shared(health: Health) -> Report:
    """Most copies of a fleet say the same."""
    return Report(health)


def _compare(live: Json, copy: Copy, left_out: tuple[Steps, ...]) -> frozenset[FieldPath] | None:
    manifest = copy.manifest()
    if manifest["apiVersion"] != live["apiVersion"]:
        return None
    strays.leave_out(manifest, left_out)
    if copy.retains_replicas and isinstance(manifest.get("spec"), dict):
        manifest["spec"].pop("replicas", None)
    return drift.drifted(manifest, live, dig(ownership.applied_entry(live), "fieldsV1") or {})
