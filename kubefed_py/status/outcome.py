"""How far one member is with its intent for one object."""

from enum import Enum, auto
from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.holds import HeldRemoval
from kubefed_py.objects import Json
from kubefed_py.status import causes
from kubefed_py.status.health import HEALTHY, Health

# The member, or we, have refused the copy. Any other code may well pass by itself.
FAILURE_CODES = frozenset(
    {
        Code.COMPUTE_RESOURCE_FAILED,
        Code.APPLY_OVERRIDES_FAILED,
        Code.DEPENDENCY_FAILED,
        Code.SOURCE_REFUSED,
        Code.ALREADY_EXISTS,
        Code.MANAGED_LABEL_FALSE,
        Code.FIELD_CONFLICT,
        Code.RETRIEVAL_FAILED,
        Code.CREATION_FAILED,
        Code.UPDATE_FAILED,
        Code.DELETION_FAILED,
        Code.LABEL_REMOVAL_FAILED,
    }
)


class Awaiting(Enum):
    """What an outcome waits for, while it says nothing new of the copy."""

    FIRST_SYNC = auto()
    """The member has neither synced nor failed, so what status said of it still stands."""
    ANSWER = auto()
    """A write is queued or under way."""
    REMOVAL_GUARD = auto()


class Outcome(NamedTuple):
    """How far one member is with its intent. No code means done."""

    code: Code | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    remote_status: Json | None = None
    health: Health = HEALTHY
    """Of the copy that the member holds. With a code, only its replica counts are of interest."""
    held: HeldRemoval | None = None
    awaiting: Awaiting | None = None
    older: "Outcome | None" = None
    """With WaitingForRollout, how far the member is with the revision that it keeps."""

    @classmethod
    def of(cls, condition: Condition) -> "Outcome":
        """Return the outcome for a condition whose reason is a `Code`."""
        return cls(Code(condition.reason), condition.message)

    @property
    def in_progress(self) -> bool:
        """Whether a write or a removal is on its way."""
        return self.code in (Code.PENDING, Code.WAITING_FOR_REMOVAL)

    @property
    def state(self) -> State:
        if self.code is None:
            return self.health.state
        return State.FAILED if self.code in FAILURE_CODES else State.PROGRESSING

    @property
    def cause(self) -> str:
        """Why it is not healthy."""
        return self.message if self.code else self.health.message

    @property
    def is_explained(self) -> bool:
        """Whether `cause` says why the copy's pods do not run, and not only that they do not."""
        return self.code is None and self.health.reason in causes.REASONS


DONE = Outcome()
WAITING = Outcome(Code.PENDING, "has not answered yet", awaiting=Awaiting.ANSWER)
SUSPENDED = Outcome(Code.SUSPENDED, "is not written to while spec.suspend is true")
AWAITING_GUARD = Outcome(
    Code.WAITING_FOR_REMOVAL,
    "the copy has yet to pass the removal guard, and be deleted",
    awaiting=Awaiting.REMOVAL_GUARD,
)
NOT_SYNCED = Outcome(Code.PENDING, "has not been heard from yet", awaiting=Awaiting.FIRST_SYNC)
