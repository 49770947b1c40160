"""What a failed request means for status, and when to try again."""

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.kube.errors import (
    AlreadyAllocatedError,
    ApiError,
    BadRequestError,
    ImmutableFieldError,
    InvalidObjectError,
    RequestError,
    RequestTooLargeError,
    SchemaMismatchError,
    TimedOutError,
    TypeNotServedError,
)
from kubefed_py.kube.redaction import redacted_message
from kubefed_py.kube.workqueue import RequeueAfter
from kubefed_py.members.writer import BlockedError
from kubefed_py.objects import Resource
from kubefed_py.plan.data import is_container, is_data
from kubefed_py.plan.intents import Apply, Intent, Remove
from kubefed_py.redact import publishable
from kubefed_py.status.health.expectation import is_built_in
from kubefed_py.status.outcome import Outcome

IN_THE_WAY = (Code.ALREADY_EXISTS, Code.MANAGED_LABEL_FALSE)

_BLOCKED_RECHECK = 10.0
# An invalid copy needs an edit, which is acted on at once. Only a change of policy needs a retry.
_INVALID_RECHECK = 600.0
_INVALID_COPY = (InvalidObjectError, SchemaMismatchError, BadRequestError, RequestTooLargeError)


def of_watch(target: Resource, error: RequestError) -> Outcome:
    """Return the outcome of every copy of a type whose watch fails."""
    if isinstance(error, TypeNotServedError):
        cure = "install it there"
        if is_built_in(target):
            cure = "its Kubernetes lacks that, so upgrade it or enable the type in another version"
        message = f"does not serve {target.name} {target.version}; {cure}"
    else:
        message = f"cannot watch {target.name}: {error}"
    return Outcome(Code.CACHED_RETRIEVAL_FAILED, message)


def of_write(
    intent: Intent, error: RequestError | BlockedError, *, exists: bool, sensitive: bool
) -> Outcome:
    """Return the outcome of a failed write. Its message holds no secret value."""
    if isinstance(error, BlockedError):
        return Outcome(error.code, str(error))
    failed, timed_out = _codes(intent, exists)
    code = timed_out if isinstance(error, TimedOutError) else failed
    manifest = intent.copy.manifest() if isinstance(intent, Apply) else None
    is_immutable = isinstance(error, ImmutableFieldError)
    cure = _cure(intent) if isinstance(intent, Apply) and is_immutable else ""
    said = redacted_message(error) if sensitive and isinstance(error, ApiError) else error
    return Outcome(code, publishable(f"{said}{cure}", manifest))


def recheck(error: RequestError | BlockedError) -> RequeueAfter | None:
    """Return when to look again at a failure that trying sooner would not cure, or else None."""
    if isinstance(error, BlockedError):
        return RequeueAfter(_BLOCKED_RECHECK)
    is_invalid = isinstance(error, _INVALID_COPY) and not isinstance(error, AlreadyAllocatedError)
    return RequeueAfter(_INVALID_RECHECK) if is_invalid else None


def _cure(intent: Apply) -> str:
    if intent.recreates:
        return "; it cannot be recreated, so delete it yourself"
    if is_data(target := intent.copy.revision.target) or is_container(target):
        return "; recreating it would lose data, so undo the change or replace the copy yourself"
    annotation = f'{names.RECREATE_ANNOTATION}: "true"'
    return f"; to replace the copy, annotate the federated object with {annotation}"


def _codes(intent: Intent, exists: bool) -> tuple[Code, Code]:
    if isinstance(intent, Apply):
        if exists:
            return Code.UPDATE_FAILED, Code.UPDATE_TIMED_OUT
        return Code.CREATION_FAILED, Code.CREATION_TIMED_OUT
    if isinstance(intent, Remove):
        return Code.DELETION_FAILED, Code.DELETION_TIMED_OUT
    return Code.LABEL_REMOVAL_FAILED, Code.LABEL_REMOVAL_TIMED_OUT
