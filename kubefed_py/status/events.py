"""Which changes of status deserve a Warning event. Success and progress deserve none."""

from collections import defaultdict
from collections.abc import Iterator

from kubefed_py.api.codes import (
    CANNOT_LEAVE,
    CHOOSING,
    ORPHANED_COPY,
    UNCHECKED_MEMBER,
    Code,
    Reason,
)
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.federated import STALLED
from kubefed_py.objects import Json
from kubefed_py.status.summary import propagation

# KubeFed's event reasons, where they differ from the status code.
_EVENT_REASONS: dict[str, str] = {
    Code.CREATION_FAILED: "CreateInClusterFailed",
    Code.UPDATE_FAILED: "UpdateInClusterFailed",
    Code.DELETION_FAILED: "DeleteInClusterFailed",
    Code.LABEL_REMOVAL_FAILED: "RemoveManagedLabelFromInClusterFailed",
    Code.CREATION_TIMED_OUT: "OperationTimeoutError",
    Code.UPDATE_TIMED_OUT: "OperationTimeoutError",
    Code.DELETION_TIMED_OUT: "OperationTimeoutError",
    Code.LABEL_REMOVAL_TIMED_OUT: "OperationTimeoutError",
}
# The event reason of an entry in `status.warnings`, by how it starts.
_WARNING_REASONS = {
    CANNOT_LEAVE: "CannotLeave",
    ORPHANED_COPY: "OrphanedCopy",
    UNCHECKED_MEMBER: "UncheckedMember",
}
_NO_FAILURE = (
    None,
    Code.PENDING,
    Code.WAITING_FOR_REMOVAL,
    Code.WAITING_FOR_DEPENDENCY,
    Code.WAITING_FOR_ROLLOUT,
    Code.WAITING_FOR_SOURCE,
    Code.WAITING_FOR_RENDER,
    Code.SUSPENDED,
)


def warnings(old: Json, new: Json) -> Iterator[tuple[str, str]]:
    """Yield at most one (reason, message) for each kind of failure that is new."""
    condition = propagation(new)
    reason = condition.get("reason")
    is_failure = reason not in (None, Reason.CHECK_CLUSTERS, CHOOSING)
    if is_failure and reason != propagation(old).get("reason"):
        yield condition["reason"], condition["message"]
    known = {entry["name"]: entry.get("status") for entry in old.get("clusters") or []}
    failures: dict[str, list[str]] = defaultdict(list)
    for entry in new.get("clusters", []):
        if (code := entry.get("status")) not in (*_NO_FAILURE, known.get(entry["name"])):
            failures[_EVENT_REASONS.get(code, code)].append(entry["message"])
    for event_reason, (first, *others) in failures.items():
        yield event_reason, f"{first} (and in {len(others)} more)" if others else first
    stalled = find_condition(new, STALLED)
    if stalled and not (failures or is_failure) and not find_condition(old, STALLED):
        yield stalled["reason"], stalled["message"]
    fresh: dict[str, list[str]] = defaultdict(list)
    for each in new.get("warnings", []):
        if each not in old.get("warnings", []):
            reasons = (it for start, it in _WARNING_REASONS.items() if each.startswith(start))
            fresh[next(reasons, "FieldsIgnored")].append(each)
    for event_reason, lines in fresh.items():
        yield event_reason, "; ".join(lines)
