"""The errors of a request, with a class for each answer that a caller may act on.

`ApiError.from_status` is the only place that reads a Status's code or text to tell them apart.
"""

import re
from typing import NamedTuple

from kubefed_py.errors import KubeFedError
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, dig, maps_in

# For these failures an API server gives no reason or cause of their own, but only text.
_RBAC_DENIAL = re.compile(r"cannot \w+ resource")
_IMMUTABLE = re.compile(r"immutable|may not change|cannot change|updates to .* are forbidden")
_FIELD_MANAGER = re.compile(
    r"typed patch object|not declared in schema|failed to (convert|prune)|resourceVersion", re.I
)


class RequestError(KubeFedError):
    """A request did not succeed."""


class UnreachableError(RequestError):
    """No answer came. A write may or may not have happened."""


class TimedOutError(UnreachableError):
    """No answer came in time."""


class UntrustedError(UnreachableError):
    """Something answered, but TLS could not be agreed with it."""


class InvalidReplyError(UnreachableError):
    """Something answered, but not as an API server does."""

    def __init__(self, server: str) -> None:
        super().__init__(f"{server} does not answer like a Kubernetes API server")


class TooLargeError(InvalidReplyError):
    """The reply was longer than we are willing to hold."""


class Cause(NamedTuple):
    """One field that the server refused."""

    path: str
    """Such as `spec.ports[0].name`."""
    reason: str
    """Such as `FieldValueRequired`."""


class ApiError(RequestError):
    """The server answered with an error. `kind` and `name` are those of the object it blames."""

    def __init__(self, code: int, status: Json) -> None:
        super().__init__(_text(status, "message") or f"HTTP {code}")
        self.code = code
        self.reason = _text(status, "reason")
        self.kind = _text(status, "details", "kind")
        self.name = _text(status, "details", "name")
        self.causes = [
            Cause(_text(cause, "field"), _text(cause, "reason"))
            for cause in maps_in(dig(status, "details", "causes"))
            if _text(cause, "field")
        ]

    @staticmethod
    def from_status(code: int, status: Json) -> "ApiError":
        """Return the error of the most specific class that fits a Status."""
        return _class_of(ApiError(code, status))(code, status)

    @staticmethod
    def from_response(code: int, body: bytes) -> "ApiError":
        """Like `from_status`, for a body that may be a gateway's page instead of a Status."""
        status = decode(body)
        if not isinstance(status, dict) or status.get("kind") != "Status":
            text = " ".join(body[:500].decode(errors="replace").split())
            status = {"message": f"HTTP {code}: {text}" if text else ""}
        return ApiError.from_status(code, status)


class BadRequestError(ApiError):
    """400: the request is malformed, or an admission webhook denied it."""


class UnauthorizedError(ApiError):
    """401: the server does not accept our credentials."""


class NoCredentialsError(UnauthorizedError):
    """No request was sent, as credentials could not be had."""

    def __init__(self, cause: str) -> None:
        super().__init__(401, {"message": f"no credentials: {cause}"})


class ForbiddenError(ApiError):
    """403: authorization or admission denied the request."""


class MissingPermissionError(ForbiddenError):
    """The user lacks an RBAC permission, as opposed to being denied by admission."""


class NotFoundError(ApiError):
    """404: the object does not exist. This is always the API server's word, never a gateway's."""


class TypeNotServedError(NotFoundError):
    """The server does not serve the type at all."""


class NamespaceNotFoundError(NotFoundError):
    """The namespace does not exist."""


class MethodNotAllowedError(ApiError):
    """405: the type does not support the verb."""


class ConflictError(ApiError):
    """409: the object is not at the version, or does not have the UID, that the request names."""


class AlreadyExistsError(ConflictError):
    """The name is taken. A server checks this last, after validation and admission."""


class ExpiredError(ApiError):
    """410: the server has dropped the version that a watch or a continue token names."""


class RequestTooLargeError(ApiError):
    """413: the object is larger than the server takes."""


class UnsupportedMediaTypeError(ApiError):
    """415: the type does not support this form of patch."""


class InvalidObjectError(ApiError):
    """422: the object fails validation. `causes` has the paths of the fields at fault."""


class ImmutableFieldError(InvalidObjectError):
    """The update changes a field that cannot be changed in place."""


class AlreadyAllocatedError(InvalidObjectError):
    """A port or an address is taken, and may be free in a moment."""


class FieldManagerError(ApiError):
    """A server-side apply could not be merged. The server calls that a 500."""


class SchemaMismatchError(FieldManagerError):
    """A server-side apply held unknown, repeated or mistyped fields."""


AUTH_ERRORS = (UnauthorizedError, ForbiddenError)
"""The server does not know us, or does not allow the request."""

LASTING_ERRORS = (ForbiddenError, NotFoundError, MethodNotAllowedError)
"""A read, list or watch is refused in a way that takes a person to cure."""

APPLY_ERRORS = (
    BadRequestError,
    MethodNotAllowedError,
    UnsupportedMediaTypeError,
    InvalidObjectError,
    FieldManagerError,
)
"""An apply is refused in a way that a POST or a PUT of the same content may not be."""

_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequestError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    405: MethodNotAllowedError,
    409: ConflictError,
    410: ExpiredError,
    413: RequestTooLargeError,
    415: UnsupportedMediaTypeError,
    422: InvalidObjectError,
}


def is_transient(error: Exception) -> bool:
    """Whether the same request may well succeed later."""
    return not isinstance(error, ApiError) or error.code in (401, 410, 429) or error.code >= 500


def _class_of(error: ApiError) -> type[ApiError]:
    text = str(error)
    match error.code:
        case 403 if _RBAC_DENIAL.search(text):
            return MissingPermissionError
        case 404 if not error.name:
            return TypeNotServedError
        case 404 if error.kind == "namespaces":
            return NamespaceNotFoundError
        case 409 if error.reason == "AlreadyExists":
            return AlreadyExistsError
        case 422 if "already allocated" in text:
            return AlreadyAllocatedError
        case 422 if _IMMUTABLE.search(text):
            return ImmutableFieldError
        case 500 if "failed to create typed patch object" in text:
            return SchemaMismatchError
        case 500 if _FIELD_MANAGER.search(text):
            return FieldManagerError
    return _BY_CODE.get(error.code, ApiError)


def _text(part: Json, *path: str) -> str:
    """Return a field of a Status, or nothing if it is not the string that it should be."""
    value = dig(part, *path)
    return value if isinstance(value, str) else ""
