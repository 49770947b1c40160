"""From an object in one cluster to a federated object that suits any."""

import copy
import re
from collections.abc import Callable
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError, check_namespace, is_subdomain
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Json, dig, group_of, maps_in
from kubefed_py.rules import kinds
from kubefed_py.rules.render import LOCAL_ANNOTATIONS

_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")
_USUAL_KINDS = {
    side.kind.lower(): side.kind for each in DEFAULT_TYPES for side in (each.target, each.federated)
}
_API_VERSION = re.compile(r"[a-z0-9.-]+/[a-z][-a-z0-9]*|v[0-9]+")
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
# What a cluster's controllers note on an object that they have handled.
_CONTROLLERS_NOTES = (
    _BOUND_BY_CONTROLLER,
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
    "batch.kubernetes.io/job-tracking",
    "deployment.kubernetes.io/revision-history",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
)


def check(obj: Json) -> None:
    """Raises InvalidError unless `obj` says properly what it is."""
    if not _KIND.fullmatch(obj["kind"]):
        raise InvalidError(f"kind: {obj['kind']!r} is not a kind; write one such as ConfigMap")
    usual = _USUAL_KINDS.get(obj["kind"].lower(), obj["kind"])
    if usual != obj["kind"]:
        raise InvalidError(f"kind: is case-sensitive; write {usual}")
    if not _API_VERSION.fullmatch(obj["apiVersion"]):
        raise InvalidError(f"apiVersion: {obj['apiVersion']!r} must look like v1 or apps/v1")
    metadata = obj.get("metadata") or {}
    if metadata.get("name") in (None, ""):
        raise InvalidError("metadata.name: is required, as every copy has the same name")
    for field in ("name", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise InvalidError(f"metadata.{field}: must be a string; put it in quotes")
    if namespace := metadata.get("namespace"):
        check_namespace(namespace, "metadata.namespace")
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            raise InvalidError(f"metadata.{field}: must be a map")
        for key, value in (metadata.get(field) or {}).items():
            if not isinstance(value, str | None):
                raise InvalidError(f"metadata.{field}.{key}: must be a string; put it in quotes")


def name_problem(obj: Json) -> str | None:
    if is_subdomain(obj["metadata"]["name"]):
        return None
    return "a federated object needs a DNS name: lower-case letters, digits, '-' and '.'"


def reason_to_skip(obj: Json) -> str | None:
    """Why each member should make its own, and not be sent this one."""
    metadata, kind = obj["metadata"], (group_of(obj), obj["kind"])
    for owner in maps_in(metadata.get("ownerReferences")):
        # Samples generated from the API's schema have placeholders here, which name no owner.
        is_itself = "uid" in metadata and owner.get("uid") == metadata["uid"]
        if _KIND.fullmatch(str(owner.get("kind", ""))) and not is_itself:
            return f"it is owned by {owner['kind']} {owner.get('name')}; federate the owner"
    if kind == ("", "Secret") and obj.get("type") == "kubernetes.io/service-account-token":
        return "a ServiceAccount's token is valid only in its own cluster"
    if kind == ("", "Secret") and dig(metadata, "labels", names.REVISION_LABEL):
        return "it keeps a revision for a rollout on this host"
    if kind == ("", "ConfigMap") and metadata["name"] == "kube-root-ca.crt":
        return "each cluster publishes its own"
    return None


def wrap(kind: FederatedType, obj: Json) -> Json:
    """The federated object that places `obj` on every member."""
    name = obj["metadata"]["name"]
    namespace = name if kind.is_namespace else obj["metadata"].get("namespace")
    metadata = {"name": name}
    if namespace and kind.federated.namespaced:
        metadata["namespace"] = namespace
    return {
        "apiVersion": kind.federated.api_version,
        "kind": kind.federated.kind,
        "metadata": metadata,
        "spec": {"template": _template(obj), "placement": {"clusterSelector": {"matchLabels": {}}}},
    }


def _template(obj: Json) -> Json:
    template = copy.deepcopy(obj)
    if strip := _STRIPPERS.get((group_of(obj), obj["kind"])):
        strip(template)
    given = template["metadata"]
    _drop(given.get("labels"), names.MANAGED_LABEL)
    _drop(given.get("annotations"), *LOCAL_ANNOTATIONS, *_CONTROLLERS_NOTES)
    _drop(dig(template, "spec", "template", "metadata"), "creationTimestamp")
    _drop(template, "apiVersion", "kind", "metadata", "status")
    metadata = {field: given[field] for field in ("labels", "annotations") if given.get(field)}
    return {"metadata": metadata, **template} if metadata else template


def _drop(node: Any, *fields: str) -> None:
    if isinstance(node, dict):
        for field in fields:
            node.pop(field, None)


def _namespace(namespace: Json) -> None:
    _drop(namespace.get("spec"), "finalizers")
    _drop(namespace["metadata"].get("labels"), "kubernetes.io/metadata.name")


def _service(service: Json) -> None:
    spec = service.get("spec")
    is_headless = dig(spec, "clusterIP") == "None" or dig(spec, "clusterIPs") == ["None"]
    if not is_headless:
        _drop(spec, "clusterIP", "clusterIPs")
    _drop(spec, "healthCheckNodePort")
    for port in maps_in(dig(spec, "ports")):
        _drop(port, "nodePort")


def _claim(claim: Json) -> None:
    if dig(claim, "metadata", "annotations", _BOUND_BY_CONTROLLER):
        _drop(claim.get("spec"), "volumeName")


def _volume(volume: Json) -> None:
    if dig(volume, "metadata", "annotations", _BOUND_BY_CONTROLLER):
        _drop(volume.get("spec"), "claimRef")
    _drop(dig(volume, "spec", "claimRef"), "uid", "resourceVersion")


def _pod(pod: Json) -> None:
    if pod["metadata"].get("uid"):  # saved from a cluster, so its scheduler chose the node
        _drop(pod.get("spec"), "nodeName", "ephemeralContainers")


def _cluster_role(role: Json) -> None:
    if role.get("aggregationRule"):
        _drop(role, "rules")


_STRIPPERS: dict[tuple[str, str], Callable[[Json], None]] = {
    ("", "Namespace"): _namespace,
    ("", "PersistentVolume"): _volume,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("", "ServiceAccount"): lambda account: _drop(account, "secrets"),
    ("batch", "Job"): kinds.drop_generated_selector,
    ("rbac.authorization.k8s.io", "ClusterRole"): _cluster_role,
}
