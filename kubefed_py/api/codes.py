"""The reasons and codes that status reports, and the form of a member's message."""

from enum import StrEnum


class Reason(StrEnum):
    """Why an object's `Propagation` condition is False."""

    CHECK_CLUSTERS = "CheckClusters"
    COMPUTE_PLACEMENT_FAILED = "ComputePlacementFailed"
    NAMESPACE_NOT_FEDERATED = "NamespaceNotFederated"
    INVALID_NAME = "InvalidName"
    CHOOSE_MEMBERS_FAILED = "ChooseMembersFailed"
    LEADER_NOT_PLACED = "LeaderNotPlaced"


class Code(StrEnum):
    """What keeps one member from holding the right copy."""

    PENDING = "Pending"
    CLUSTER_NOT_READY = "ClusterNotReady"
    WAITING_FOR_REMOVAL = "WaitingForRemoval"
    REMOVAL_HELD = "RemovalHeld"
    PAUSED = "Paused"
    NOT_CLAIMED = "NotClaimed"
    SUSPENDED = "Suspended"
    WAITING_FOR_DEPENDENCY = "WaitingForDependency"
    DEPENDENCY_FAILED = "DependencyFailed"
    WAITING_FOR_ROLLOUT = "WaitingForRollout"
    WAITING_FOR_SOURCE = "WaitingForSource"
    WAITING_FOR_RENDER = "WaitingForRender"
    SOURCE_REFUSED = "SourceRefused"
    CACHED_RETRIEVAL_FAILED = "CachedRetrievalFailed"
    COMPUTE_RESOURCE_FAILED = "ComputeResourceFailed"
    APPLY_OVERRIDES_FAILED = "ApplyOverridesFailed"
    ALREADY_EXISTS = "AlreadyExists"
    MANAGED_LABEL_FALSE = "ManagedLabelFalse"
    FIELD_CONFLICT = "FieldConflict"
    RETRIEVAL_FAILED = "RetrievalFailed"
    CREATION_FAILED = "CreationFailed"
    UPDATE_FAILED = "UpdateFailed"
    DELETION_FAILED = "DeletionFailed"
    LABEL_REMOVAL_FAILED = "LabelRemovalFailed"
    CREATION_TIMED_OUT = "CreationTimedOut"
    UPDATE_TIMED_OUT = "UpdateTimedOut"
    DELETION_TIMED_OUT = "DeletionTimedOut"
    LABEL_REMOVAL_TIMED_OUT = "LabelRemovalTimedOut"


class HoldReason(StrEnum):
    """Why a member's entry says RemovalHeld."""

    DATA = "Data"
    NOT_OURS = "NotOurs"
    NOT_LISTED = "NotListed"
    CONTENTS_HELD = "ContentsHeld"
    UNKNOWN_MEMBER = "UnknownMember"
    LAST_COPY = "LastCopy"
    NOT_RECORDED = "NotRecorded"
    MOST_OF_MEMBER = "MostOfMember"
    TOO_MANY = "TooMany"
    TOO_MANY_DELETIONS = "TooManyDeletions"


HOLD_HEADINGS: dict[str, str] = {
    HoldReason.DATA: "Data would be lost",
    HoldReason.NOT_OURS: "Objects that are not ours would be lost",
    HoldReason.NOT_LISTED: "What would be lost cannot be seen",
    HoldReason.CONTENTS_HELD: "A copy inside is held",
    HoldReason.UNKNOWN_MEMBER: "Placement names a member that does not exist",
    HoldReason.LAST_COPY: "No member is selected, so no copy would be left",
    HoldReason.NOT_RECORDED: "This host has no record of placing the copy",
    HoldReason.MOST_OF_MEMBER: "One change deselects most of what the member holds",
    HoldReason.TOO_MANY: "Too many copies would go within ten minutes",
    HoldReason.TOO_MANY_DELETIONS: "Too many objects are deleted within ten minutes",
}
"""What each reason means, in the order in which held removals are listed."""


class State(StrEnum):
    """Whether a copy works."""

    HEALTHY = "Healthy"
    PROGRESSING = "Progressing"
    FAILED = "Failed"


class ClusterReason(StrEnum):
    """Why a member is, or is not, ready."""

    READY = "ClusterReady"
    NOT_READY = "ClusterNotReady"
    REACHABLE = "ClusterReachable"
    NOT_REACHABLE = "ClusterNotReachable"
    CONFIG_MALFORMED = "ClusterConfigMalformed"


# Reasons of the Ready condition.
NO_MEMBER_SELECTED = "NoMemberSelected"
TOO_FEW_MEMBERS = "TooFewMembers"
CHOOSING = "ChoosingMembers"
PLACEMENT_ONLY = "PlacementOnly"
CANNOT_LEAVE = "cannot leave "
"""How each warning of `cannot_leave` starts."""
ORPHANED_COPY = "spec.placement.count: an orphaned copy runs beside the chosen ones, in "
UNCHECKED_MEMBER = "spec.placement.count: cannot look for an orphaned copy in "
"""How the warnings of a search for orphaned copies start."""


def member_message(member: str, cause: str) -> str:
    """Return the message of a member's entry in `status.clusters`. The form is a stored one."""
    return f"{member}: {cause}"


def cannot_leave(member: str, why: str = "") -> str:
    """Return the warning that a drain or a failover is stuck. The form is a stored one."""
    return f"{CANNOT_LEAVE}{member}: {why}"


def member_cause(member: str, message: str) -> str:
    """Return the cause that `member_message` was given. Status keeps it nowhere else."""
    return message.removeprefix(f"{member}: ")
