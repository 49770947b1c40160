"""What we keep of a live copy: its drift, its health and a few facts, never the object."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import Steps
from kubefed_py.api.runs import Run
from kubefed_py.api.typeconfig import HealthExpressions
from kubefed_py.fields import drift, fieldsets, ownership, retention, unknown_fields, update
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.objects import Json, dig
from kubefed_py.plan.render import Copy
from kubefed_py.status.health import HEALTHY, Health
from kubefed_py.status.health.builtin import assess
from kubefed_py.status.runs import run_of

MANAGED_FIELDS = ("f:metadata", "f:managedFields")
"""Drift here means that the server no longer knows which fields we wrote."""
_NONE: frozenset[FieldPath] = frozenset()


class CopyStatus(NamedTuple):
    """What the copy says of itself. It is published, and never a reason to write the copy."""

    health: Health = HEALTHY
    status: Json | None = None
    judged_by: HealthExpressions | None = None
    """The federated object's own expressions, if they gave the health."""


@dataclass(frozen=True, slots=True)
class Observed:
    """A summary of one version of an object that has a copy's name in a member."""

    uid: str
    version: str = field(compare=False)
    hash: str | None
    ours: bool
    terminating: bool
    replicas: int | None
    unknown_fields: tuple[Steps, ...]
    """The template's fields that the member does not know, and that were left out."""
    compared: bool
    """Whether the fields below were worked out, against the copy with this `hash`."""
    drift: frozenset[FieldPath] = _NONE
    """The fields that others have changed or removed, or that a deployer has added."""
    other_manager: str | None = None
    """The field manager that now owns the first drifted field."""
    takes_apply: bool = field(default=False, compare=False)
    """Whether an apply can remove any of its fields."""
    run: Run | None = None
    written_for: str | None = field(default=None, compare=False)
    """The edit of its federated object, as its annotation gives that."""
    report: CopyStatus = field(default=CopyStatus(), compare=False)

    @property
    def is_workload(self) -> bool:
        return self.report.health.desired is not None

    def matches(self, copy: Copy) -> bool:
        """Whether it is this copy, and intact, so that nothing needs to be written."""
        intact = self.compared and not self.drift
        return self.hash == copy.hash and self.ours and intact and not self.terminating


def observe(
    live: Json,
    copy: Copy | None,
    excused: frozenset[FieldPath] = _NONE,
    *,
    keep_status: bool = False,
    assess_health: Callable[[Json], Health] = assess,
) -> Observed:
    """Sum up `live`, and compare it with `copy` if it claims to be that. `excused` is no drift."""
    metadata = live["metadata"]
    digest = dig(metadata, "annotations", names.HASH_ANNOTATION)
    left_out = unknown_fields.left_out_of(live)
    is_alone = ownership.is_ours_alone(live)
    fields = _compare(live, copy, left_out, is_alone) if copy and copy.hash == digest else None
    changed = (fields - excused or _NONE) if fields else _NONE
    replicas = dig(live, "spec", "replicas")
    return Observed(
        metadata["uid"],
        metadata["resourceVersion"],
        copy.hash if copy and copy.hash == digest else digest,  # share the string
        ours=ownership.is_ours(live),
        terminating="deletionTimestamp" in metadata,
        replicas=replicas if isinstance(replicas, int) else None,
        unknown_fields=left_out,
        compared=fields is not None,
        drift=changed,
        other_manager=ownership.other_manager(live, min(changed)) if changed else None,
        takes_apply=is_alone and not update.has_empty_list(live),
        run=run_of(live),
        written_for=dig(metadata, "annotations", names.EDIT_ANNOTATION),
        report=_report(live, assess_health(live), keep_status),
    )


def _report(live: Json, health: Health, keep_status: bool) -> CopyStatus:
    status = live.get("status")
    if keep_status and status and isinstance(status, dict):
        return CopyStatus(health, status)
    return _shared(health)


@lru_cache(maxsize=1024)
def _shared(health: Health) -> CopyStatus:
    """Return one status for equal healths, since most copies of a fleet say the same."""
    return CopyStatus(health)


def _compare(
    live: Json, copy: Copy, left_out: tuple[Steps, ...], is_alone: bool
) -> frozenset[FieldPath] | None:
    """Return the drift in `live`, or None if it is in another version.

    `is_alone` says that only we wrote it.
    """
    ours, whole, retained = retention.retain(copy, live, left_out)
    if ours["apiVersion"] != live["apiVersion"]:
        return None
    rest = retention.without(live, retained)
    if not (is_alone or ownership.is_in_our_hands(live)):
        return frozenset([MANAGED_FIELDS, *drift.differing(drift.tracked(ours), rest)])
    owned = ownership.our_fields(live)
    unowned = drift.unowned(ours, rest, owned)
    if is_alone and not unowned:  # as most copies are; then no other field manager has a say
        return unowned
    changed = set(unowned)
    # A PUT leaves us the list itself, so one that has lost its last item looks atomic.
    lists = (p for p, v in fieldsets.values(owned, ours) if v and isinstance(v, list))
    changed.update(p for p in lists if not dig(owned, *p) and ownership.other_manager(live, p))
    # A write inside an atomic list takes all of it from us, even if our part is intact.
    contested = fieldsets.tree(
        p for p in changed - {ownership.LABEL} if ownership.other_manager(live, p)
    )
    wanted, actual = (dict(fieldsets.values(contested, each)) for each in (ours, rest))
    changed -= {path for path in wanted if wanted[path] == actual[path]}
    return frozenset(changed.union(update.surplus(whole, live, ownership.deployers(live, ours))))
