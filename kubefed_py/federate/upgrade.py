"""Manifests of KubeFed's two older API groups, rewritten as today's."""

import copy
import re
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.cluster import ClusterSpec
from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.federated import FederatedSpec
from kubefed_py.api.model import FieldError, Model, Problem
from kubefed_py.api.typeconfig import FederatedType, TypeConfigSpec
from kubefed_py.federate import offline_types, wrapping
from kubefed_py.fields.unknown import refuse_unknown
from kubefed_py.manifests.conversion import Warn
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in
from kubefed_py.plan import overrides
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.plan.pointers import from_dotted
from kubefed_py.plan.render import LOCAL_ANNOTATIONS, SERVER_METADATA, render
from kubefed_py.plan.revisions import Revision

_SUFFIXES = [group.removeprefix("types.") for group in names.LEGACY_GROUPS]
OLD_GROUPS = frozenset(
    f"{part}.{suffix}"
    for part in ("types", "core", "scheduling", "primitives", "multiclusterdns")
    for suffix in _SUFFIXES
)
_OLD_PREFIX = re.compile(
    rf"(^|^/metadata/(?:labels|annotations)/)((?:core|types|scheduling)\.)?"
    rf"(?:{'|'.join(map(re.escape, _SUFFIXES))})(?=/|~1|$)"
)
_OLD_SYSTEM_NAMESPACE = "federation-system"
_RENAMED = {"FederatedCluster": "KubeFedCluster", "FederationConfig": "KubeFedConfig"}
# The kinds that only a controller writes.
RECORDS = ("PropagatedVersion", "ClusterPropagatedVersion", "FederatedServiceStatus")
_SPLIT_API = (
    "belongs to the 2018 API, which split template, placement and overrides into three objects; "
    f"merge them by hand into one Federated* object of {names.TYPES_GROUP}/{names.VERSION}"
)


def upgrade(given: Json, warn: Warn) -> list[Json]:
    """Return the object in today's API, or nothing if only a controller writes its kind.

    Raise InvalidError for what has no equivalent today, or could not work.
    """
    wrapping.check_metadata(given)
    wrapping.check_name(given)
    obj = copy.deepcopy(given)
    part = group_of(obj).partition(".")[0]
    kind = obj["kind"] = str(_RENAMED.get(obj["kind"], obj["kind"]))
    if kind in RECORDS:
        warn("is left out: only the controller writes this kind")
        return []
    _metadata(obj)
    version = names.VERSION
    match part, kind:
        case "core", "FederatedTypeConfig":
            _type_config(obj)
        case "core", "KubeFedCluster":
            _cluster(obj)
        case "core", "KubeFedConfig":
            obj["metadata"]["name"] = names.CONFIG_NAME
            _require_schema(ConfigSpec, _spec(obj))
        case "scheduling", "ReplicaSchedulingPreference":
            _spec(obj)
            version = "v1alpha1"
        case "types", _ if kind.startswith("Federated"):
            _federated(obj, warn)
        case "core" | "primitives", _ if kind.startswith("Federated"):
            raise FieldError("kind", _SPLIT_API)
        case _:
            raise FieldError("kind", "has no successor in today's API; remove the document")
    obj["apiVersion"] = f"{part}.kubefed.io/{version}"
    return [obj]


def refuse_old_group(group: str) -> None:
    """Raise FieldError for a group that only `convert` reads."""
    if group in OLD_GROUPS:
        raise FieldError("apiVersion", "is of an old KubeFed API; run `kubefedctl convert`")


def check_definition(crd: Json, warn: Warn) -> list[Json]:
    """Let a CRD through, unless it defines a kind of an old group."""
    if str(dig(crd, "spec", "group")) in OLD_GROUPS:
        cure = "`kubefedctl init` and `kubefedctl enable` install today's"
        raise FieldError("spec.group", f"defines a kind of an old API group; {cure}")
    return [crd]


def check_current(obj: Json, warn: Warn) -> list[Json]:
    """Let a current object through, but notice one of which only the group was changed."""
    if dig(obj, "spec", "placement", "clusterNames") is not None:
        why = "is ignored today; write `clusters: [{name: ...}]`"
        warn(Problem.at(("spec", "placement", "clusterNames"), why))
    return [obj]


def _current_name(name: Any) -> Any:
    """Return a group, label, annotation or finalizer, or the path to one, as it is spelt now."""
    return _OLD_PREFIX.sub(r"\1\2kubefed.io", name) if isinstance(name, str) else name


def _rename_keys(node: Any, *fields: str) -> None:
    for field in fields:
        if isinstance(dig(node, field), dict):
            node[field] = {_current_name(key): value for key, value in node[field].items()}


def _metadata(obj: Json) -> None:
    """Rewrite the metadata. In another group it is a new object, so the server's fields go."""
    obj.pop("status", None)
    metadata = obj["metadata"]
    for field in SERVER_METADATA:
        metadata.pop(field, None)
    for local in LOCAL_ANNOTATIONS:
        (metadata.get("annotations") or {}).pop(local, None)
    _rename_keys(metadata, "labels", "annotations")
    if isinstance(metadata.get("finalizers"), list):
        metadata["finalizers"] = [_current_name(each) for each in metadata["finalizers"]]
    for field in ("namespace", "name") if obj["kind"] == "FederatedNamespace" else ("namespace",):
        if metadata.get(field) == _OLD_SYSTEM_NAMESPACE:
            metadata[field] = names.SYSTEM_NAMESPACE


def _spec(obj: Json) -> Json:
    spec = obj.get("spec")
    if not isinstance(spec, dict):
        raise FieldError("spec", "is required, and must be a map")
    return spec


def _federated(obj: Json, warn: Warn) -> None:
    spec, target = _spec(obj), obj["kind"].removeprefix("Federated")
    if target == "CustomResourceDefinition" and dig(spec, "template", "spec") is None:
        raise FieldError("spec.template", "has no spec; put the CRD's fields under template.spec")
    is_cluster_scoped = target != "Namespace" and offline_types.is_cluster_scoped(target)
    if is_cluster_scoped and obj["metadata"].pop("namespace", None):
        warn(Problem.at(("metadata", "namespace"), f"is dropped, as a {target} has none"))
    if isinstance(spec.get("placement"), dict):
        _placement(spec["placement"])
    _rename_keys(dig(spec, "template", "metadata"), "labels", "annotations")
    _require_schema(FederatedSpec, spec)
    for override in maps_in(spec.get("overrides")):
        _pointers(override.get("clusterOverrides") or [], spec.get("template") or {})
    _check_rendering(target, FederatedSpec.parse(spec))


def _placement(placement: Json) -> None:
    listed = placement.pop("clusterNames", None)
    if listed is not None:
        if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
            raise FieldError("spec.placement.clusterNames", "must be a list of strings")
        if placement.get("clusters"):
            raise FieldError("spec.placement.clusterNames", "is given beside clusters; keep one")
        placement["clusters"] = [{"name": name} for name in listed]
    selector = placement.get("clusterSelector")
    if selector is not None and placement.get("clusters") == []:
        del placement["clusters"]  # it fell back to the selector then; today it selects nothing
    _rename_keys(selector, "matchLabels")
    for requirement in maps_in(dig(selector, "matchExpressions")):
        requirement["key"] = _current_name(requirement.get("key"))


def _pointers(operations: list[Json], template: Json) -> None:
    """Rewrite the overrides' dotted paths as JSON pointers.

    A dotted path created the maps on its way, so a pointer must set the first missing one.
    """
    document: Json = {"metadata": {}} | copy.deepcopy(template)
    for operation in operations:
        path = operation["path"]
        if not path.startswith("/") and not operation.get("op"):
            steps, node, depth = path.split("."), document, 0
            while depth < len(steps) - 1 and isinstance(node.get(steps[depth]), dict):
                node, depth = node[steps[depth]], depth + 1
            if node.get(steps[depth]) is None:
                for step in reversed(steps[depth + 1 :]):
                    operation["value"] = {step: operation.get("value")}
                node[steps[depth]] = copy.deepcopy(operation.get("value"))
                path = ".".join(steps[: depth + 1])
        operation["path"] = _current_name(from_dotted(path))


def _check_rendering(kind: str, spec: FederatedSpec) -> None:
    """Raise unless the controller could place and render it. The template's group is trusted."""
    if spec.placement:
        Placement.read(spec.placement)
    patches = overrides.Overrides.read(spec.overrides or [])
    template = spec.template or {}
    group = str(template.get("apiVersion") or "").rpartition("/")[0]
    target = Resource(group, "v1", "objects", kind)
    revision = Revision(target, Key("any", "any"), orjson.dumps(template), patches)
    for override in spec.overrides or []:
        if all(each.path != "/apiVersion" for each in override.cluster_overrides or []):
            render(revision, Member(override.cluster_name or ""))


def _type_config(obj: Json) -> None:
    spec = _spec(obj)
    if "template" in spec or "placement" in spec:
        raise FieldError("spec", _SPLIT_API)
    for old, new in (("target", "targetType"), ("status", "statusType")):
        if old in spec:
            spec[new] = spec.pop(old)
    for old, new in (("propagationEnabled", "propagation"), ("enableStatus", "statusCollection")):
        if isinstance(spec.get(old), bool):
            spec[new] = "Enabled" if spec.pop(old) else "Disabled"
    if isinstance(spec.get("namespaced"), bool):
        scope = "Namespaced" if spec.pop("namespaced") else "Cluster"
        is_namespace = obj["metadata"]["name"] == "namespaces"
        for side in maps_in([spec.get("federatedType"), spec.get("statusType")]):
            side["scope"] = "Namespaced" if is_namespace else scope
        for side in maps_in([spec.get("targetType")]):
            side["scope"] = "Cluster" if is_namespace else scope
    for side in maps_in([spec.get("federatedType"), spec.get("statusType")]):
        if str(side.get("group")) in names.LEGACY_GROUPS and side is spec.get("federatedType"):
            side["version"] = names.VERSION
        if "group" in side:
            side["group"] = _current_name(side["group"])
    _require_schema(TypeConfigSpec, spec)
    FederatedType.read(obj)


def _cluster(obj: Json) -> None:
    if "clusterRef" in _spec(obj):
        cure = "run `kubefedctl join` for this member"
        raise FieldError("spec.clusterRef", f"the address is in the cluster registry; {cure}")
    _require_schema(ClusterSpec, obj["spec"])


def _require_schema(model: type[Model], spec: Json) -> None:
    """Raise for a field that today's schema lacks, which the host would silently prune."""
    refuse_unknown(spec, model.parse(spec), "today's API")


CONVERTERS = {
    **dict.fromkeys(OLD_GROUPS, upgrade),
    "apiextensions.k8s.io": check_definition,
    names.TYPES_GROUP: check_current,
}
