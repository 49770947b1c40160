"""A kind's OpenAPI schema, and the ways in which a manifest does not fit it."""

import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from kubefed_py.api.model import Steps
from kubefed_py.fields import fieldsets
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.objects import Json, Resource, dig

_NEAR = 0.7

_WORDS = {
    "object": "a map",
    "array": "a list",
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
}
_TYPES = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
}
_FOUND = {"boolean": "a boolean", "number": "a fraction"}
_BITS = {"int32": 32, "int64": 64}
_QUANTITY = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


class ViolationType(Enum):
    """The way in which a field does not fit its schema."""

    UNKNOWN = auto()
    REPEATED = auto()
    MISSING = auto()
    MISTYPED = auto()


class Violation(NamedTuple):
    """One field of a manifest that does not fit its schema."""

    type: ViolationType
    path: Steps
    wanted: Collection[str] = ()
    """The known fields, the list's keys, or the type. Never a value: it may be secret."""

    @property
    def problem(self) -> str:
        """What is wrong and the cure, in words that follow the field's path."""
        match self.type:
            case ViolationType.UNKNOWN:
                cure = suggestion(str(self.path[-1]), self.wanted) or "move or remove it"
                return f"is not a known field; {cure}"
            case ViolationType.REPEATED:
                same = " and ".join(self.wanted) or "value"
                return f"has the same {same} as a later item; keep one"
            case ViolationType.MISSING:
                return "is required; add it"
            case ViolationType.MISTYPED:
                return f"must be {''.join(self.wanted)}"


def suggestion(name: str, known: Collection[str]) -> str | None:
    """Return "did you mean ...?" if one of the `known` names is near to `name`."""
    lowered = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=_NEAR)
    return f"did you mean {lowered[near[0]]}?" if near else None


@dataclass(frozen=True)
class Schema:
    """One kind's OpenAPI v3 schema, with the definitions that it refers to."""

    root: Json
    definitions: Json

    @classmethod
    def find(cls, document: Json, resource: Resource) -> "Schema | None":
        """Take one kind from an OpenAPI v3 document, leaving the rest and all prose behind."""
        published = dig(document, "components", "schemas") or {}
        wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
        definitions: Json = {}
        for node in published.values():
            if wanted in node.get("x-kubernetes-group-version-kind", []):
                return cls(_essence(node, published, definitions), definitions)
        return None

    def violating_paths(self, manifest: Json, way: ViolationType) -> tuple[Steps, ...]:
        """Return the paths at which `manifest` does not fit in this one way."""
        return tuple(each.path for each in self.violations(manifest) if each.type is way)

    def violations(self, manifest: Json) -> Iterator[Violation]:
        """Yield each field of `manifest` that does not fit, in document order."""
        return self._violations(manifest, self.root, ())

    def fields(self, manifest: Json) -> Iterator[FieldPath]:
        """Yield the fields of `manifest`, as `managedFields` would have them."""
        return self._fields(manifest, self.root, ())

    def resolve(self, node: Json) -> Json:
        """Return a node of the schema with its `$ref` followed."""
        return self.definitions[node["$ref"]] | node if "$ref" in node else node

    def _fields(self, value: Any, node: Json, path: FieldPath) -> Iterator[FieldPath]:
        node = self.resolve(node)
        keys, extra = node.get("x-kubernetes-list-map-keys", ()), node.get("additionalProperties")
        if value and isinstance(value, dict) and node.get("x-kubernetes-map-type") != "atomic":
            for name, child in value.items():
                below = dig(node, "properties", name) or (extra if isinstance(extra, dict) else {})
                yield from self._fields(child, below, (*path, f"f:{name}"))
        elif isinstance(value, list) and node.get("x-kubernetes-list-type") in ("map", "set"):
            for item in value:
                step = fieldsets.item_step(item, keys)
                yield from self._fields(item if keys else None, node["items"], (*path, step))
        elif isinstance(value, list) and "x-kubernetes-patch-merge-key" in node:
            return  # an older server does not publish all its keys
        else:
            yield path

    def _violations(self, value: Any, node: Json, path: Steps) -> Iterator[Violation]:
        node = self.resolve(node)
        if expected := expected_type(value, node):
            yield Violation(ViolationType.MISTYPED, path, (expected,))
        elif isinstance(value, dict):
            yield from self._in_map(value, node, path)
        elif isinstance(value, list) and "items" in node:
            yield from self._in_list(value, node, path)

    def _in_map(self, value: Json, node: Json, path: Steps) -> Iterator[Violation]:
        known, extra = node.get("properties", {}), node.get("additionalProperties")
        is_open = not known or extra or node.get("x-kubernetes-preserve-unknown-fields")
        for name, child in value.items():
            if name in known or isinstance(extra, dict):
                yield from self._violations(child, known.get(name, extra), (*path, name))
            elif not is_open:
                yield Violation(ViolationType.UNKNOWN, (*path, name), known)
        for name in node.get("required", ()):
            if _is_missing(name, value, node):
                yield Violation(ViolationType.MISSING, (*path, name))

    def _in_list(self, value: list[Any], node: Json, path: Steps) -> Iterator[Violation]:
        keys = node.get("x-kubernetes-list-map-keys", ())
        identities = [self._identity(item, node, at) for at, item in enumerate(value)]
        last = {identity: at for at, identity in enumerate(identities)}
        for at, item in enumerate(value):
            if last[identities[at]] != at:
                yield Violation(ViolationType.REPEATED, (*path, at), keys)
            yield from self._violations(item, node["items"], (*path, at))

    def _identity(self, item: Any, node: Json, position: int) -> str | int:
        """Return what no two items of a list may share: their keys, value or position."""
        if node.get("x-kubernetes-list-type") == "set":
            return repr(item)
        keys = node.get("x-kubernetes-list-map-keys")
        if not keys or not isinstance(item, dict):
            return position
        fields = self.resolve(node["items"]).get("properties", {})
        return repr([item.get(key, dig(fields, key, "default")) for key in keys])


class NoSchema(Enum):
    """Why a server has no schema for a kind."""

    NOT_SERVED = auto()
    NOT_PUBLISHED = auto()
    """Served without a schema, as an aggregated API may be."""


Schemas = dict[Resource, Schema | NoSchema]


def _is_missing(name: str, value: Json, node: Json) -> bool:
    field = dig(node, "properties", name) or {}
    if value.get(name) is not None or (name in value and field.get("nullable")):
        return False
    # Only Go types use references, and they publish their zero values as defaults.
    is_go = "$ref" in node or "$ref" in field
    return not field.get("default") if is_go else "default" not in field


def _essence(node: Json, published: Json, definitions: Json) -> Json:
    """Return a node without its prose, and add what it refers to to `definitions`."""
    kept = {name: value for name, value in node.items() if name not in ("description", "allOf")}
    for part in node.get("allOf", []):  # Kubernetes wraps references in it, to describe them
        if "$ref" in part:
            kept["$ref"] = part["$ref"]
    if (reference := kept.get("$ref")) and reference not in definitions:
        definitions[reference] = {}  # a schema may contain itself
        target = published.get(reference.rpartition("/")[2], {})
        definitions[reference] = _essence(target, published, definitions)
    if "properties" in kept:
        kept["properties"] = {
            name: _essence(child, published, definitions)
            for name, child in kept["properties"].items()
        }
    for nested in ("items", "additionalProperties"):
        if isinstance(kept.get(nested), dict):
            kept[nested] = _essence(kept[nested], published, definitions)
    return kept


def expected_type(value: Any, node: Json) -> str | None:
    """Return what `value` must be to fit `node`, or None if it fits. Null always does."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():  # JSON does not tell 1.0 from 1
        value = int(value)
    allowed, actual = _allowed(node), _TYPES[type(value)]
    if allowed and not any(each in allowed for each in actual):
        return _mismatch(allowed, actual[0])
    if isinstance(value, str):
        return _expected_text(value, node)
    bits = _BITS.get(node.get("format", ""))
    if bits and isinstance(value, int) and not -(2 ** (bits - 1)) <= value < 2 ** (bits - 1):
        return f"an integer that fits in {bits} bits"
    return None


def _allowed(node: Json) -> list[str]:
    if node.get("x-kubernetes-int-or-string") or node.get("format") == "int-or-string":
        return ["integer", "string"]
    types = [each.get("type", "") for each in ([node] if "type" in node else node.get("oneOf", []))]
    return types if all(each in _WORDS for each in types) else []


def _mismatch(allowed: list[str], actual: str) -> str:
    wanted = " or ".join(_WORDS[each] for each in allowed)
    expected = f"{wanted}, not {_FOUND.get(actual, _WORDS[actual])}"
    if allowed == ["string"] and actual not in ("object", "array"):
        return f"{expected}; put it in quotes"
    return expected


def _expected_text(text: str, node: Json) -> str | None:
    if node.get("$ref", "").endswith(".api.resource.Quantity"):
        return None if _QUANTITY.fullmatch(text.strip()) else "a quantity, such as 500m or 2Gi"
    if node.get("format") == "byte":
        joined = text.replace("\n", "").replace("\r", "")
        return None if len(joined) % 4 == 0 and _BASE64.fullmatch(joined) else "base64"
    # To a built-in kind, an empty string asks for the default.
    if text and text not in node.get("enum", [text]):
        return f"one of {', '.join(str(each) for each in node['enum'] if each)}"
    return None
