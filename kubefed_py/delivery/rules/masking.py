"""Keeping secret values out of what is said about a failure."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kubefed_py.objects import Json, dig
from kubefed_py.rules.redact import publishable

# The ways in which kustomize quotes its input, and what to say in their place.
_QUOTATIONS = {
    r" with config: `.*`(?=: )": "",
    r"(SM or JSON patch) from .*": r"\1",
    r"(node contents|for value|literal sources?|invalid utf8 bytes|separator)\b.*": r"\1 ***",
    # A value that lacks its quotes is read as an alias, a key or a tag, and named as such.
    r"(yaml: (?:unknown anchor|anchor|cannot|invalid|unmarshal errors)).*": r"\1 ***",
    r"\[[0-9 ]{5,}\]|\[patch: .*\]|map\[.*\]|\{.*\}|`[^`]*`|\"[^\"]*\\n.*\"": "***",
    # It tries a file again as a folder, and reports that too.
    r"': must build at directory: .*": "",
    r"^Error: |accumulating (?:resources|components): |accumulation err='": "",
}


def masked(message: str, values: Iterable[str]) -> str:
    """One bounded line without `values`."""
    encoded = (base64.b64encode(value.encode(errors="replace")).decode() for value in values)
    return publishable(message, {"kind": "Secret", "data": dict(enumerate(encoded))})


def without_key(complaint: str) -> str:
    """Our reader's complaint, less the key that it names: that may be a line of a value."""
    return re.sub(r"the key .* is repeated", "a key is repeated", complaint)


def secret_values(obj: Json) -> Iterator[str]:
    """Yield the values of a Secret or a FederatedSecret, and nothing for another kind."""
    holders = {"Secret": obj, "FederatedSecret": dig(obj, "spec", "template")}
    for field in ("data", "stringData"):
        given = dig(holders.get(obj["kind"]), field)
        for value in map(str, given.values() if isinstance(given, dict) else ()):
            yield value
            with suppress(ValueError):
                yield base64.b64decode(value, validate=True).decode()


def without_quotations(stderr: str) -> str:
    """kustomize's error, less the files and patches that it repeats."""
    message = stderr[max(stderr.find("Error: "), 0) :]  # warnings come first
    for quotation, rest in _QUOTATIONS.items():
        message = re.sub(quotation, rest, message, flags=re.DOTALL)
    return message
