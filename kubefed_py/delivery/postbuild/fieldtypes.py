"""Giving a substituted string the type of its field. No error quotes a value."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from kubefed_py.api.crds import CRDS, schema_of
from kubefed_py.api.federated import FederatedSpec
from kubefed_py.api.model import InvalidError, Steps
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.built import Built, Filled, describe
from kubefed_py.delivery.postbuild.member_variables import as_string
from kubefed_py.fields.schema import Schema, ViolationType, expected_type
from kubefed_py.manifests import scalars
from kubefed_py.manifests.composer import AliasBudget, BadYamlError, Composer
from kubefed_py.objects import Json, Resource, dig
from kubefed_py.plan import interpolation, pointers

MOST_PARSED = 2**20
"""The characters that one build may have read as maps and lists."""

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SCALARS = ("integer", "number", "boolean")
_COLLECTIONS = ("object", "array")
_NO_SCHEMA = Schema({}, {})
_STRING = {"type": "string"}
_STRINGS = {"type": "object", "additionalProperties": _STRING}
# The same for every kind, though no CRD says so.
_METADATA: dict[str, Json] = {
    "labels": _STRINGS,
    "annotations": _STRINGS,
    **dict.fromkeys(("name", "generateName", "namespace"), _STRING),
}


class FieldTypes:
    """The schemas of one build's kinds, and the typing of its values by them."""

    def __init__(
        self,
        build: Sequence[Built],
        type_of: Callable[[Json], FederatedType],
        built_in: Callable[[Resource], Schema | None],
    ) -> None:
        self._build, self._type_of, self._built_in = build, type_of, built_in
        self._crds = list(_crds_in(each.obj for each in build))
        self._aliases, self._parsed = AliasBudget(), 0

    def missing_crds(self) -> list[str]:
        """Return the names of the CRDs that would give a value its type, and are not built."""
        targets = {_target(kind, built.obj) for built, kind in self._with_variables()}
        return sorted({each.name for each in targets if self._schema(each, self._crds) is None})

    def apply(self, others: Iterable[Json]) -> None:
        """Type the values in place. The build's CRDs beat any in `others`. Raises InvalidError."""
        crds = [*self._crds, *_crds_in(others)]
        for built, kind in self._with_variables():
            schema = self._schema(target := _target(kind, built.obj), crds) or _NO_SCHEMA
            is_federated = built.obj["kind"] == kind.federated.kind
            for filled in built.filled:
                where = f"{describe(built.obj)}: {filled.field}"
                try:
                    if is_federated:
                        field = _federated_field(schema, built.obj, filled.path)
                    else:
                        field = _field(schema, filled.path)
                    self._set(built, filled, field)
                except InvalidError as error:
                    raise InvalidError(f"{where}: {error}") from None
                except (AttributeError, KeyError, TypeError):  # no server has checked a built CRD
                    cure = f"correct the CRD {target.name}"
                    raise InvalidError(f"{where}: has no valid schema; {cure}") from None

    def _with_variables(self) -> Iterator[tuple[Built, FederatedType]]:
        for built in self._build:
            if built.filled:
                with suppress(InvalidError):  # compiling names all kinds that are not enabled
                    yield built, self._type_of(built.obj)

    def _schema(self, target: Resource, crds: list[Json]) -> Schema | None:
        return self._built_in(target) or next(_custom_schemas(target, crds), None)

    def _set(self, built: Built, filled: Filled, field: Schema) -> None:
        for at, (path, template) in enumerate(built.per_member):
            if path == filled.path:
                built.per_member[at] = path, _fitted(template, field.root)
                return
        *steps, last = filled.path
        parent: Any = built.obj
        for step in steps:
            parent = parent[step]
        value = self._typed(parent[last], field.root, is_whole=filled.is_whole)
        subject = f"the value from {' and '.join(filled.names)}"
        if demand := expected_type(value, field.root):
            raise InvalidError(f"{subject} must be {demand}")
        for violation in field.violations(value):
            if violation.type is ViolationType.MISTYPED:  # its path is part of the value
                raise InvalidError(f"a part of {subject} {violation.problem}")
        parent[last] = value

    def _typed(self, text: str, node: Json, *, is_whole: bool) -> Any:
        """Return `text` as the type that `node` asks for, or unchanged if it is not one."""
        wanted = node.get("type")
        if node.get("x-kubernetes-int-or-string") or node.get("format") == "int-or-string":
            number = _read_back(text.strip())
            return number if type(number) is int else text
        if wanted in _SCALARS:
            scalar = scalars.resolve(text.strip())
            return scalar if isinstance(scalar, int | float) and math.isfinite(scalar) else text
        if wanted in _COLLECTIONS:
            return self._collection(text)
        if node.get("format") == "byte":  # `base64` wraps its lines, and a server does not
            return text.replace("\r", "").replace("\n", "")
        is_text = wanted == "string" or node.get("$ref", "").endswith(".api.resource.Quantity")
        return _read_back(text) if is_whole and not is_text else text

    def _collection(self, text: str) -> Any:
        self._parsed += len(text)
        if self._parsed > MOST_PARSED:
            limit = f"{MOST_PARSED // 2**20} MiB"
            raise InvalidError(f"variables give the build over {limit} of maps and lists; split it")
        with suppress(BadYamlError):
            if isinstance(value := Composer(text, self._aliases).compose(), dict | list):
                return value
        return text


def _fitted(template: str, node: Json) -> str:
    """Return the `valueTemplate` for a field with the schema `node`."""
    if interpolation.is_typed(template):
        is_text = node.get("type") == "string" and node.get("format") != "int-or-string"
        return as_string(template) if is_text else template
    if node.get("type") in (*_SCALARS, *_COLLECTIONS):
        raise InvalidError(
            "takes no string, but a member's name, its labels and any longer text are filled in "
            "as one; use a ${CLUSTER_VALUE_<KEY>} alone, or an override"
        )
    return template


def _read_back(text: str) -> scalars.Scalar:
    """Return the number or boolean that JSON spells just as `text`, or else `text`."""
    if text not in ("true", "false") and not _DECIMAL.fullmatch(text):
        return text
    value = scalars.resolve(text)
    is_exact = scalars.as_key(value) == text and not (isinstance(value, int) and value >= 2**63)
    return value if is_exact else text


def _target(kind: FederatedType, obj: Json) -> Resource:
    """Return the kind that members receive, in the version that `obj` is written in."""
    copy = dig(obj, "spec", "template") if obj["kind"] == kind.federated.kind else obj
    version = str(dig(copy, "apiVersion") or kind.target.version).rpartition("/")[2]
    return Resource(kind.target.group, version, kind.target.plural, kind.target.kind)


def _crds_in(objects: Iterable[Json]) -> Iterator[Json]:
    for obj in objects:
        if obj["kind"] == CRDS.kind:
            yield obj
        elif obj["kind"] == f"Federated{CRDS.kind}":
            yield dig(obj, "spec", "template")


def _custom_schemas(target: Resource, crds: list[Json]) -> Iterator[Schema]:
    for crd in crds:
        versions = dig(crd, "spec", "versions")
        defined = dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")
        if defined == (target.group, target.kind) and isinstance(versions, list):
            for version in versions:
                if dig(version, "name") == target.version:
                    yield Schema(dig(version, "schema", "openAPIV3Schema") or {}, {})


def _field(schema: Schema, path: Steps) -> Schema:
    """Return the schema of the field at `path`, which is empty if nothing is known of it."""
    node = schema.resolve(schema.root)
    for parent, step in zip((None, *path), path, strict=False):
        rest = node.get("items") or node.get("additionalProperties")
        child = dig(node, "properties", str(step)) or rest
        if not isinstance(child, dict):
            child = _METADATA.get(str(step), {}) if parent == "metadata" else {}
        node = schema.resolve(child)
    return Schema(node, schema.definitions)


def _federated_field(target: Schema, obj: Json, path: Steps) -> Schema:
    """As `_field`, for a federated object. Its template and overrides are of the target kind."""
    match path:
        case ("spec", "template", *rest):
            return _field(target, tuple(rest))
        case ("spec", "overrides", int(entry), "clusterOverrides", int(at), "value", *rest):
            pointer = str(obj["spec"]["overrides"][entry]["clusterOverrides"][at].get("path"))
            return _field(target, (*pointers.parse(pointer), *rest))
    return _field(Schema({"properties": {"spec": _federated_spec()}}, {}), path)


@cache
def _federated_spec() -> Json:
    return schema_of(FederatedSpec)
