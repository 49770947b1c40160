"""Making a member's error text fit to publish."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.objects import Json, dig

_LONGEST = 600
_MASK = "***"
# Shorter values are masked only where they stand alone, or no message would stay readable.
_DISTINCTIVE = 6
# The server prints a mistyped value in Go's own notation, which no search for it would find.
_GO_VALUE = re.compile(r"(, got ).*", re.DOTALL)
_GO_JSON = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


def is_sensitive(obj: Json | None) -> bool:
    """Whether a federated object of any kind is marked as holding a secret value."""
    return bool(dig(obj, "metadata", "annotations", names.SENSITIVE_ANNOTATION) == "true")


def publishable(message: str, manifest: Json | None = None) -> str:
    """One bounded line that holds none of the values of `manifest`, if that is a Secret."""
    if manifest and manifest.get("kind") == "Secret":
        message = _GO_VALUE.sub(r"\1another type", message)
        for value in sorted(set(_spellings(manifest.get("data"))), key=len, reverse=True):
            if len(value) >= _DISTINCTIVE:
                message = message.replace(value, _MASK)
            elif value:
                message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", _MASK, message)
    line = " ".join("".join(c if c.isprintable() else " " for c in message).split())
    if len(line) <= _LONGEST:
        return line
    # The cause often comes last, after a long quotation of the field.
    return f"{line[: _LONGEST * 2 // 3]} ... {line[-_LONGEST // 3 :]}"


def _spellings(data: Any) -> Iterator[str]:
    for value in data.values() if isinstance(data, dict) else []:
        yield str(value)
        with suppress(ValueError, TypeError):
            text = base64.b64decode(value).decode(errors="ignore")
            quoted = orjson.dumps(text).decode()[1:-1]
            yield from (text.strip(), quoted, quoted.translate(_GO_JSON))
