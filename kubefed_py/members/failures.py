"""What a failed request means for status, and when to try again."""

import re

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.kube.errors import ApiError, RequestError, TimedOutError
from kubefed_py.kube.refusals import outline
from kubefed_py.kube.workqueue import Retry
from kubefed_py.members.writer import BlockedError
from kubefed_py.objects import Resource
from kubefed_py.rules import contents
from kubefed_py.rules.plan import Apply, Intent, Remove
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.status import Outcome

IN_THE_WAY = (Code.ALREADY_EXISTS, Code.MANAGED_LABEL_FALSE)

_IMMUTABLE = re.compile(r"immutable|may not change|cannot change|updates to .* are forbidden")
_BLOCKED_RECHECK = 10.0
# An invalid copy needs an edit, which is acted on at once. Only a change of policy needs a retry.
_INVALID_RECHECK = 600.0


def of_watch(target: Resource, error: RequestError) -> Outcome:
    if isinstance(error, ApiError) and error.type_missing:
        message = f"does not serve {target.name} {target.version}; install it there"
    else:
        message = f"cannot watch {target.name}: {error}"
    return Outcome(Code.CACHED_RETRIEVAL_FAILED, message)


def of_write(
    intent: Intent, error: RequestError | BlockedError, *, exists: bool, sensitive: bool
) -> tuple[Outcome, Retry]:
    if isinstance(error, BlockedError):
        return Outcome(error.code, str(error)), Retry(_BLOCKED_RECHECK)
    failed, timed_out = _codes(intent, exists)
    code = timed_out if isinstance(error, TimedOutError) else failed
    manifest = intent.copy.manifest() if isinstance(intent, Apply) else None
    cure = _cure(intent) if isinstance(intent, Apply) and _IMMUTABLE.search(str(error)) else ""
    said = outline(error) if sensitive and isinstance(error, ApiError) else error
    outcome = Outcome(code, publishable(f"{said}{cure}", manifest))
    return outcome, Retry(_INVALID_RECHECK if _is_invalid(error) else None)


def _cure(intent: Apply) -> str:
    if intent.recreates:
        return "; it cannot be recreated, so delete it yourself"
    if contents.is_data(target := intent.copy.revision.target) or contents.is_container(target):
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


def _is_invalid(error: RequestError) -> bool:
    if not isinstance(error, ApiError):
        return False
    # A taken port or address is also a 422, but may be free in a moment.
    invalid = error.code == 422 and "already allocated" not in str(error)
    return invalid or error.schema_mismatch or error.code == 413
