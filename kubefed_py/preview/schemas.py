"""The schemas that need no cluster: those of our CRDs, of the input's, and Kubernetes' own."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from kubefed_py.api import crds
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.fields.schema import NoSchema, Schema
from kubefed_py.kube.models import openapi
from kubefed_py.objects import Json, Resource, dig, maps_in
from kubefed_py.plan.render import SERVER_METADATA

_TEXT = {"type": "string"}
_METADATA = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("name", "namespace", "generateName"), _TEXT),
        **{f: {"type": "object", "additionalProperties": _TEXT} for f in ("labels", "annotations")},
        **{name: {"type": "array"} for name in ("finalizers", "ownerReferences")},
        **{name: {} for name in SERVER_METADATA},
    },
}
ANY_KIND = Schema(
    {"properties": {"metadata": _METADATA}, "x-kubernetes-preserve-unknown-fields": True}, {}
)
_HEAD = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA}
_KEYWORDS = {
    **dict.fromkeys(("type", "format", "x-kubernetes-list-type"), str),
    **dict.fromkeys(("enum", "required", "x-kubernetes-list-map-keys"), list),
    **dict.fromkeys(("nullable", "additionalProperties", "x-kubernetes-int-or-string"), bool),
    "x-kubernetes-preserve-unknown-fields": bool,
    "default": object,
}
_Versions = dict[str, Schema | NoSchema]


@dataclass
class LocalSchemas:
    """The schemas that need no member: Kubernetes' own, and those of the CRDs in the input."""

    _custom: dict[tuple[str, str], dict[str | None, _Versions]] = field(default_factory=dict)
    """By group and kind, and then by the member that gets the CRD."""

    def add_crd(self, crd: Json, member: str | None = None) -> None:
        """Note a CRD that `member` gets, or one that is for no member in particular."""
        group, kind = dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")
        versions: _Versions = {}
        for version in maps_in(dig(crd, "spec", "versions")):
            if version.get("served"):
                root = dig(version, "schema", "openAPIV3Schema")
                found = _custom_schema(root) if root else NoSchema.NOT_PUBLISHED
                versions[str(version.get("name"))] = found
        if versions:
            self._custom.setdefault((str(group), str(kind)), {})[member] = versions

    def delivered(self, resource: Resource, member: str | None) -> Schema | NoSchema | None:
        """Return what the member will serve once it has the input's CRD, if it gets one."""
        versions = self._custom.get((resource.group, resource.kind), {}).get(member)
        return versions.get(resource.version, NoSchema.NOT_SERVED) if versions else None

    def find(self, resource: Resource) -> Schema | NoSchema | None:
        """Return the schema from any CRD in the input, or else the built-in one."""
        for member in self._custom.get((resource.group, resource.kind), ()):
            return self.delivered(resource, member)
        return _built_in_schema(resource)


@cache
def _built_in_schema(resource: Resource) -> Schema | None:
    document = openapi(resource.api_version, resource.kind)
    return Schema.find(document, resource) if document else None


@cache
def federated_schema(kind: FederatedType) -> Schema:
    """Return the schema of the Federated* CRD that `enable` makes for this type."""
    traits = {each.name: traits for each, traits in DEFAULT_TYPES.items()}.get(kind.name)
    traits = traits or crds.TargetTraits(has_replicas=True)
    return own_schema(crds.federated_crd(kind.federated, traits))


def own_schema(crd: Json) -> Schema:
    """Return the schema of one of our CRDs."""
    root = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    # The host ignores the status of what is applied.
    fields = root["properties"] | {"metadata": _METADATA, "status": {}}
    return Schema(root | {"properties": fields}, {})


def _custom_schema(root: Any) -> Schema:
    """Return the schema for a user's `openAPIV3Schema`. What is malformed in it is ignored."""
    return Schema(_as_resource(_well_formed(root)), {})


def _well_formed(node: Any) -> Json:
    if not isinstance(node, dict):
        return {}
    kept: Json = {k: v for k, v in node.items() if isinstance(v, _KEYWORDS.get(k, ()))}
    for names in kept.keys() & {"required", "x-kubernetes-list-map-keys"}:
        kept[names] = list(map(str, kept[names]))
    for nested in ("items", "additionalProperties"):
        if isinstance(node.get(nested), dict):
            kept[nested] = _well_formed(node[nested])
    if isinstance(fields := node.get("properties"), dict):
        kept["properties"] = {name: _well_formed(child) for name, child in fields.items()}
    return _as_resource(kept) if node.get("x-kubernetes-embedded-resource") else kept


def _as_resource(node: Json) -> Json:
    """Return the schema with `apiVersion`, `kind` and `metadata`, which every resource has."""
    is_open = {} if node.get("properties") else {"x-kubernetes-preserve-unknown-fields": True}
    return node | is_open | {"properties": node.get("properties", {}) | _HEAD}
