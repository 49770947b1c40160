"""A chart's values.schema.json, without the references that Helm would load files and URLs for."""

import json
import re
from typing import Any, NamedTuple

from kubefed_py.api.model import InvalidError
from kubefed_py.objects import Json

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BUILT_IN = re.compile(
    r"https?://json-schema\.org/(draft-0[467]/|draft/2019-09/|draft/2020-12/)?schema#?"
)
# With these, a part that admits more can make the whole refuse what is valid.
_INVERTING = {"not", "oneOf", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems"}


class Confined(NamedTuple):
    """A schema that refers only to itself, and what that has cost."""

    content: bytes
    warning: str | None


def confined(content: bytes) -> Confined:
    """Return the schema, written anew so that Helm reads just what was judged here."""
    keywords: set[str] = set()
    removed: set[str] = set()

    def without_references(fields: Json) -> Json:
        outside = {key for key, value in fields.items() if _leads_outside(key, value)}
        keywords.update(fields)
        removed.update(outside)
        return {key: value for key, value in fields.items() if key not in outside}

    try:
        schema = json.loads(content.strip() or b"{}", object_hook=without_references)
    except json.JSONDecodeError as error:
        raise InvalidError(f"line {error.lineno}: is not valid JSON: {error.msg}") from None
    except ValueError:
        raise InvalidError("is not valid JSON in UTF-8") from None
    warning = "refers to other files or URLs, which are not read, so {} values go unchecked"
    if removed and keywords & _INVERTING:
        return Confined(b"{}", warning.format("its"))
    return Confined(json.dumps(schema).encode(), warning.format("some") if removed else None)


def _leads_outside(key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    if key == "$schema":
        return not _BUILT_IN.fullmatch(value)
    return key in _REFERENCES and not value.startswith("#")
