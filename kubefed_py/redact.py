"""Masking secret values, in messages and in objects."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import orjson

from kubefed_py.objects import Json, dig

MASK = "***"
SECRET_KINDS = ("Secret", "FederatedSecret")

_LONGEST = 600
# Shorter values are masked only where they stand alone, or no message would stay readable.
_DISTINCTIVE = 6
# The server prints a mistyped value in Go's own notation, which no search for it would find.
_GO_VALUE = re.compile(r"(, got ).*", re.DOTALL)
_GO_JSON = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


def publishable(message: str, manifest: Json | None = None) -> str:
    """Return `message` as one bounded line, without the values of `manifest` if it is a Secret."""
    if manifest and manifest.get("kind") in SECRET_KINDS:
        return masked(message, secret_values(manifest))
    return _one_line(message)


def masked(message: str, values: Iterable[str]) -> str:
    """Return `message` as one bounded line, with `values` masked: plain, quoted or in base64."""
    message = _GO_VALUE.sub(r"\1another type", message)
    spellings = {spelling for value in values for spelling in _spellings(value)}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= _DISTINCTIVE:
            message = message.replace(spelling, MASK)
        elif spelling:
            message = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", MASK, message)
    return _one_line(message)


def secret_values(obj: Json) -> Iterator[str]:
    """Yield the values of a Secret or a FederatedSecret, as written and decoded."""
    if obj["kind"] not in SECRET_KINDS:
        return
    secret = obj if obj["kind"] == "Secret" else dig(obj, "spec", "template")
    yield from _values(dig(secret, "stringData"))
    for value in _values(dig(secret, "data")):
        yield value
        with suppress(ValueError):
            yield base64.b64decode(value).decode(errors="ignore")


def is_secret_field(kind: str, path: Sequence[str | int]) -> bool:
    """Whether the field at `path` may hold a value of a Secret."""
    # Annotations may: `kubectl apply` keeps the whole Secret in one.
    return kind == "Secret" and tuple(path[:2]) not in (("type",), ("metadata", "labels"))


def masked_object(obj: Json) -> Json:
    """Return `obj` with every value masked but those that say which object it is."""

    def mask(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: mask(value) for name, value in node.items()}
        return list(map(mask, node)) if isinstance(node, list) else MASK

    hidden: Json = mask(obj) | {part: obj[part] for part in ("apiVersion", "kind")}
    hidden["metadata"] |= {k: v for k, v in obj["metadata"].items() if k in ("name", "namespace")}
    return hidden


def _values(data: Any) -> list[str]:
    return list(map(str, data.values())) if isinstance(data, dict) else []


def _spellings(value: str) -> tuple[str, ...]:
    """Return the forms in which a message may quote `value`."""
    raw = value.encode(errors="replace")
    text = raw.decode()
    quoted = orjson.dumps(text).decode()[1:-1]
    return text.strip(), quoted, quoted.translate(_GO_JSON), base64.b64encode(raw).decode()


def _one_line(message: str) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in message).split())
    if len(line) <= _LONGEST:
        return line
    # The cause often comes last, after a long quotation of the field.
    return f"{line[: _LONGEST * 2 // 3]} ... {line[-_LONGEST // 3 :]}"
