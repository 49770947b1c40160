"""CustomResourceDefinitions, generated from the models."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import orjson

from kubefed_py import __version__
from kubefed_py.api.cluster import CLUSTERS, ClusterSpec, ClusterStatus
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.federated import (
    PROPAGATION,
    READY,
    SERVICE_STATUSES,
    FederatedSpec,
    FederatedStatus,
    ServiceInMember,
)
from kubefed_py.api.model import Model
from kubefed_py.api.names import RELEASE_LABEL
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutSpec, FleetRolloutStatus
from kubefed_py.api.scheduling import PREFERENCES, SCHEDULED, PreferenceSpec, PreferenceStatus
from kubefed_py.api.typeconfig import TYPE_CONFIGS, TypeConfigSpec, TypeConfigStatus
from kubefed_py.objects import Json, Key, Resource, dig

CRDS = Resource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False
)
PRESERVE_UNKNOWN_FIELDS = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"


class TargetTraits(NamedTuple):
    """What a Federated* CRD takes from the kind that it wraps."""

    short_names: tuple[str, ...] = ()
    has_replicas: bool = False


def core_crds() -> list[Json]:
    """Return the CRDs of the control plane's own kinds."""
    return [
        crd_of(
            CLUSTERS,
            {"spec": schema_of(ClusterSpec), "status": schema_of(ClusterStatus)},
            ["kfc"],
            [
                column("Ready", condition_path("Ready", "status")),
                column("Kubernetes-Version", ".status.kubernetesVersion"),
                column("Cordoned", r".metadata.annotations.kubefed\.io/cordoned"),
                column("Draining", r".metadata.annotations.kubefed\.io/draining"),
            ],
        ),
        crd_of(
            TYPE_CONFIGS,
            {"spec": schema_of(TypeConfigSpec), "status": schema_of(TypeConfigStatus)},
            ["ftc"],
            [column("Propagation", ".status.propagationController")],
        ),
        crd_of(CONFIGS, {"spec": schema_of(ConfigSpec)}, [], [column("Scope", ".spec.scope")]),
        crd_of(
            PREFERENCES,
            {
                "spec": schema_of(PreferenceSpec),
                "status": {**schema_of(PreferenceStatus), "default": {}},
            },
            ["rsp"],
            [
                column("Target", ".spec.targetKind"),
                column("Replicas", ".spec.totalReplicas", "integer"),
                column("Scheduled", condition_path(SCHEDULED, "status")),
            ],
        ),
        crd_of(
            SERVICE_STATUSES,
            {
                "clusterStatus": {
                    "description": "The status of a FederatedService's copy in each member.",
                    "type": "array",
                    "items": schema_of(ServiceInMember),
                }
            },
            [],
            [],
        ),
        crd_of(
            ROLLOUTS,
            {"spec": schema_of(FleetRolloutSpec), "status": schema_of(FleetRolloutStatus)},
            [],
            [
                column("Release", ".status.release", "integer"),
                column("Phase", ".status.phase"),
                column("Message", ".status.message"),
            ],
        ),
    ]


def federated_crd(federated: Resource, traits: TargetTraits) -> Json:
    """Return the CRD of one Federated* kind."""
    spec = schema_of(FederatedSpec)
    if not traits.has_replicas:
        del spec["properties"]["retainReplicas"]
    return crd_of(
        federated,
        {"spec": spec, "status": {**schema_of(FederatedStatus), "default": {}}},
        [f"f{short}" for short in traits.short_names],
        [
            column("Propagated", condition_path(PROPAGATION, "status")),
            column("Reason", condition_path(PROPAGATION, "reason")),
            column("Ready", condition_path(READY, "status")),
            column("Status", condition_path(READY, "message")),
        ],
    )


def crd_of(
    resource: Resource, fields: Json, short_names: Sequence[str], columns: list[Json]
) -> Json:
    """Return a CRD whose top-level `fields` have these schemas."""
    names: Json = {"kind": resource.kind, "plural": resource.plural}
    if short_names:
        names["shortNames"] = list(short_names)
    text = {"type": "string"}
    head = {"apiVersion": dict(text), "kind": dict(text), "metadata": {"type": "object"}}
    required = {} if resource in (PREFERENCES, SERVICE_STATUSES) else {"required": ["spec"]}
    schema = {"type": "object", **required, "properties": {**head, **fields}}
    age = column("Age", ".metadata.creationTimestamp", "date")
    version: Json = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*columns, age],
        "schema": {"openAPIV3Schema": schema},
    }
    if "status" in fields:
        version["subresources"] = {"status": {}}
    scope = "Namespaced" if resource.namespaced else "Cluster"
    spec = {"group": resource.group, "names": names, "scope": scope, "versions": [version]}
    metadata = {"labels": {RELEASE_LABEL: __version__}}
    return CRDS.manifest(Key("", resource.name), metadata, spec=spec)


def version_schema(crd: Json, version: str) -> Json:
    """Return the schema of one version of a CRD. It is empty if there is none."""
    found = next((each for each in crd["spec"]["versions"] if each["name"] == version), None)
    return dig(found, "schema", "openAPIV3Schema") or {}


def column(name: str, path: str, kind: str = "string") -> Json:
    """Return one of `additionalPrinterColumns`."""
    return {"name": name, "type": kind, "jsonPath": path}


def condition_path(kind: str, field: str) -> str:
    """Return the JSONPath to a field of the condition of this type."""
    return f".status.conditions[?(@.type=='{kind}')].{field}"


def schema_of(model: type[Model]) -> Json:
    """Return a model's structural schema. Its docstrings become descriptions."""
    schema = orjson.loads(_json_schema(model))
    return _structural(schema, schema.pop("$defs", {}))


@cache  # every Federated* kind has the same two models
def _json_schema(model: type[Model]) -> bytes:
    return orjson.dumps(model.model_json_schema(by_alias=True))


def _structural(node: Json, definitions: Json) -> Json:
    """Rewrite JSON Schema as the subset that a CRD may use."""
    node = dict(node)
    if "anyOf" in node:  # optional fields are simply absent
        choices = [each for each in node.pop("anyOf") if each.get("type") != "null"]
        if [each.get("type") for each in choices] == ["integer", "string"]:
            choices = [{_INT_OR_STRING: True}]
        (choice,) = choices
        node = {**choice, **node}
    if "$ref" in node:
        node = {**definitions[node.pop("$ref").rpartition("/")[2]], **node}
    # Defaults stay in the code, so that the server never adds fields to what users wrote.
    node.pop("default", None)
    node.pop("title", None)
    if node.pop("x-unbounded", False):
        del node["minimum"], node["maximum"]
    if "x-default" in node:
        node["default"] = node.pop("x-default")
    if "properties" in node:
        node["properties"] = {
            name: _structural(child, definitions) for name, child in node["properties"].items()
        }
    if node.get("additionalProperties") is True:
        node[PRESERVE_UNKNOWN_FIELDS] = node.pop("additionalProperties")
    for nested in ("items", "additionalProperties"):
        if nested in node:
            node[nested] = _structural(node[nested], definitions)
    if "type" not in node and _INT_OR_STRING not in node:
        node[PRESERVE_UNKNOWN_FIELDS] = True
    elif node.get("type") == "integer":
        node["format"] = "int64"
    return dict(sorted(node.items()))
