"""The ways in which a request fails."""

import orjson

from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, maps_in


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


class ApiError(RequestError):
    """The server said no. A 404 is always the API server's own, never a gateway's."""

    def __init__(self, code: int, status: Json) -> None:
        super().__init__(_texts(status).get("message") or f"HTTP {code}")
        self.code = code
        self.reason = _texts(status).get("reason", "")
        details = status.get("details")
        self.details: Json = {**_texts(details)}
        if isinstance(details, dict) and (causes := maps_in(details.get("causes"))):
            self.details["causes"] = [_texts(cause) for cause in causes]

    @classmethod
    def from_response(cls, code: int, body: bytes) -> "ApiError":
        try:
            status = orjson.loads(body)
        except orjson.JSONDecodeError:
            status = None
        if not isinstance(status, dict) or status.get("kind") != "Status":
            text = " ".join(body[:500].decode(errors="replace").split())
            status = {"message": f"HTTP {code}: {text}" if text else ""}
        return cls(code, status)

    @property
    def type_missing(self) -> bool:
        """The server does not serve the type at all, as opposed to lacking one object."""
        return self.code == 404 and not self.details.get("name")

    @property
    def is_lasting(self) -> bool:
        """A list or watch is refused in a way that takes a person to cure."""
        return self.code in (403, 404, 405)

    @property
    def namespace_missing(self) -> bool:
        return self.code == 404 and self.details.get("kind") == "namespaces"

    @property
    def schema_mismatch(self) -> bool:
        """An apply held unknown, repeated or mistyped fields. The server calls that a 500."""
        return self.code == 500 and "failed to create typed patch object" in str(self)


class NoCredentialsError(ApiError):
    """No request was sent, as credentials could not be had. It counts as a 401."""

    def __init__(self, cause: str) -> None:
        super().__init__(401, {"message": f"no credentials: {cause}"})


def _texts(part: object) -> dict[str, str]:
    """The fields of a part of a Status that are strings, as all those that we read must be."""
    fields = part.items() if isinstance(part, dict) else ()
    return {name: value for name, value in fields if isinstance(value, str)}
