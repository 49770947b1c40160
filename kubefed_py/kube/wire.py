"""The API's wire format: JSON as servers send and take it, and the parts of a URL path."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson

from kubefed_py.objects import Json

# The server parses an apply body as YAML, which rejects or silently changes these characters.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# The closing quote is optional, or a string without one would be scanned over and over.
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
# Deeper than anything we accept from users, and shallow enough for the encoder.
_DEEPEST = 200
_API_PATH = re.compile(
    r"/(?:api|apis/([^/]+))(?:/([^/]+)"
    r"(?:(?:/namespaces/([^/]+))?/(?!(?:status|finalize)$)([^/]+)(?:/([^/]+)(?:/(.+))?)?)?)?"
)


def encode_for_apply(obj: Json) -> bytes:
    """Return JSON that a YAML parser reads as the same object."""
    body = orjson.dumps(obj)
    if body.isascii() and b"\x7f" not in body:
        return body
    return _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", body.decode()).encode()


def decode(body: bytes) -> Any:
    """Parse JSON, or return None.

    Servers store deeper nesting than the parser takes. Such depths are cut off, because one such
    object would otherwise hide all the others in its list.
    """
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" not in error.msg and "recursion" not in error.msg:
            return None
        try:
            return orjson.loads(_cut(body))
        except orjson.JSONDecodeError:
            return None


def _cut(body: bytes) -> bytes:
    """Return JSON with null in place of whatever is nested too deeply."""
    kept: list[bytes] = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept += [body[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]])


class ApiPath(NamedTuple):
    """The parts of a path under `/api` or `/apis/GROUP`. Those that it lacks are empty."""

    group: str = ""
    version: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def parse(cls, path: str) -> "ApiPath":
        """Split an API path. All parts are empty for any other path, such as `/version`."""
        found = _API_PATH.fullmatch(path)
        return cls(*map(unquote, found.groups(""))) if found else cls()
