"""OpenAPI schemas of Kubernetes' built-in kinds, made from the client library's models."""

import re
from functools import cache
from types import SimpleNamespace
from typing import Any

from kubefed_py.objects import Json

_REFERENCE = "#/components/schemas/"
_QUANTITY = "io.k8s.apimachinery.pkg.api.resource.Quantity"
_SHORT_GROUPS = ("", "apps", "autoscaling", "batch", "policy")
_VERSION = re.compile(r"V[0-9]+((alpha|beta)[0-9]+)?")
_SCALARS: dict[str, Json] = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "datetime": {"type": "string", "format": "date-time"},
    "object": {},
}

# The models call quantities and bytes `str`, and int-or-string `object`.
_QUANTITIES = {
    "CapacityRequestPolicy": ("default", "validValues"),
    "CapacityRequestPolicyRange": ("min", "max", "step"),
    "CapacityRequirements": ("requests",),
    "ContainerStatus": ("allocatedResources",),
    "Counter": ("value",),
    "CSIStorageCapacity": ("capacity", "maximumVolumeSize"),
    "DeviceCapacity": ("value",),
    "DeviceRequestAllocationResult": ("consumedCapacity",),
    "EmptyDirVolumeSource": ("sizeLimit",),
    "HPAScalingRules": ("tolerance",),
    "LimitRangeItem": ("default", "defaultRequest", "max", "maxLimitRequestRatio", "min"),
    "MetricTarget": ("averageValue", "value"),
    "MetricValueStatus": ("averageValue", "value"),
    "NodeAllocatableMappedResources": ("quantity",),
    "NodeAllocatableMapping": ("capacityMultiplier", "deviceMultiplier"),
    "NodeAllocatableOverhead": ("perContainer", "perPod"),
    "NodeAllocatableOverheadResources": ("perContainer", "perPod"),
    "NodeStatus": ("allocatable", "capacity"),
    "Overhead": ("podFixed",),
    "PersistentVolumeClaimStatus": ("allocatedResources", "capacity"),
    "PersistentVolumeSpec": ("capacity",),
    "PodSpec": ("overhead",),
    "PodStatus": ("allocatedResources",),
    "ResourceFieldSelector": ("divisor",),
    "ResourceQuotaSpec": ("hard",),
    "ResourceQuotaStatus": ("hard", "used"),
    "ResourceRequirements": ("limits", "requests"),
    "VolumeResourceRequirements": ("limits", "requests"),
}
_BYTES = {
    "APIServiceSpec": ("caBundle",),
    "CertificateSigningRequestSpec": ("request",),
    "CertificateSigningRequestStatus": ("certificate",),
    "ConfigMap": ("binaryData",),
    "Secret": ("data",),
    "WebhookClientConfig": ("caBundle",),
}
_INT_OR_STRING = ("maxSurge", "maxUnavailable", "minAvailable", "port", "targetPort")


@cache
def openapi(api_version: str, kind: str) -> Json | None:
    """Return an OpenAPI v3 document for a built-in kind, or None. Do not change it."""
    group, _, version = api_version.rpartition("/")
    if not (name := _model_name(group, version, kind)):
        return None
    quantity = {"oneOf": [{"type": "string"}, {"type": "number"}]}
    schemas: Json = {_QUANTITY: quantity}
    _define(name, schemas)
    identity = {"group": group, "version": version, "kind": kind}
    schemas[name]["x-kubernetes-group-version-kind"] = [identity]
    return {"components": {"schemas": schemas}}


def _library() -> Any:
    from kubernetes_asyncio import client  # it takes most of a second

    return client


def _model_name(group: str, version: str, kind: str) -> str | None:
    """Return the name of the library's model for a built-in kind, or None."""
    short = group.removesuffix(".k8s.io")
    if (short == group) != (short in _SHORT_GROUPS):
        return None
    prefix = "".join(part.capitalize() for part in (short or "core").split("."))
    api = getattr(_library(), f"{prefix}{version.capitalize()}Api", None)
    methods = {name.replace("_namespaced_", "").replace("_", "") for name in dir(api)}
    if not version.islower() or f"create{kind.lower()}" not in methods:
        return None
    # Where groups share a kind, such as Event, each model's name starts with its group.
    names = (f"{start}{version.capitalize()}{kind}" for start in (prefix, ""))
    return next((name for name in names if hasattr(_library(), name)), None)


def _define(name: str, schemas: Json) -> None:
    """Add a model to `schemas`, and all that it refers to."""
    if name in schemas:
        return
    model = getattr(_library(), name)
    properties: Json = {}
    fields = model.attribute_map
    required = [field for attribute, field in fields.items() if _is_required(model, attribute)]
    schemas[name] = {"type": "object", "properties": properties, "required": required}
    owner = name[match.end() :] if (match := _VERSION.search(name)) else name
    for attribute, field in fields.items():
        properties[field] = _schema(model.openapi_types[attribute], owner, field, schemas)


def _schema(type_name: str, owner: str, field: str, schemas: Json) -> Json:
    if inner := re.fullmatch(r"list\[(.+)\]", type_name):
        return {"type": "array", "items": _schema(inner[1], owner, field, schemas)}
    if inner := re.fullmatch(r"dict[(\[]str, (.+)[)\]]", type_name):
        return {"type": "object", "additionalProperties": _schema(inner[1], owner, field, schemas)}
    if field in _QUANTITIES.get(owner, ()):
        return {"$ref": _REFERENCE + _QUANTITY}
    if field in _BYTES.get(owner, ()):
        return {"type": "string", "format": "byte"}
    if type_name == "object" and field in _INT_OR_STRING:
        return {"x-kubernetes-int-or-string": True}
    if type_name in _SCALARS or not hasattr(_library(), type_name):
        return dict(_SCALARS.get(type_name, {}))
    _define(type_name, schemas)
    return {"$ref": _REFERENCE + type_name}


def _is_required(model: Any, attribute: str) -> bool:
    """Whether a field is required, which a model shows only by refusing None."""
    probe = model.__new__(model)
    probe.local_vars_configuration = SimpleNamespace(client_side_validation=True)
    try:
        setattr(probe, attribute, None)
    except ValueError:
        return True
    return False
