"""Telling a placement that never had a `count` from one whose `count` an old CRD has dropped.

Both read as "every selected member". Only the object's metadata, which is never pruned, differs.
"""

from contextlib import suppress

import orjson

from kubefed_py.api.codes import Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.objects import Json, dig
from kubefed_py.plan.render import LAST_APPLIED

COUNT_DROPPED = Condition(
    Reason.CHOOSE_MEMBERS_FAILED,
    "spec.placement.count: was written, but is not stored, as under an outdated CRD or after a "
    "patch, so copies stay as they are; with a current CRD, apply the object again, with or "
    "without it",
    path=("spec", "placement"),
)


def has_lost_count(obj: Json) -> bool:
    """Whether a stored object lacks a `count` that was last written to it."""
    placement = dig(obj, "spec", "placement")
    if not isinstance(placement, dict) or not placement.keys().isdisjoint(("count", "sameAs")):
        return False
    metadata = obj.get("metadata") or {}
    return _was_applied(metadata) or _was_stored(metadata)


def _was_applied(metadata: Json) -> bool:
    """Whether `kubectl apply` last sent a count, which the host may have pruned on the way in."""
    applied = dig(metadata, "annotations", LAST_APPLIED) or ""
    with suppress(orjson.JSONDecodeError):
        if '"count"' in applied:
            return dig(orjson.loads(applied), "spec", "placement", "count") is not None
    return False


def _was_stored(metadata: Json) -> bool:
    """Whether a count still has an owner. An edit that removes it ends that; pruning does not."""
    return any(
        dig(entry, "fieldsV1", "f:spec", "f:placement", "f:count") is not None
        for entry in metadata.get("managedFields") or ()
    )
