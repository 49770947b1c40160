"""From an object in one cluster to a federated object that suits any."""

import copy
import re
from collections.abc import Callable
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import FieldError, check_namespace
from kubefed_py.api.target_names import annotations_for, federated_name, why_unusable
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.federate import hooks
from kubefed_py.federate.assigned import BOUND_BY_CONTROLLER, drop_assigned
from kubefed_py.objects import Json, dig, group_of, maps_in
from kubefed_py.plan import kinds
from kubefed_py.plan.render import LAST_APPLIED, LOCAL_ANNOTATIONS, SERVER_METADATA

_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")
_USUAL_KINDS = {
    side.kind.lower(): side.kind for each in DEFAULT_TYPES for side in (each.target, each.federated)
}
_API_VERSION = re.compile(r"[a-z0-9.-]+/[a-z][-a-z0-9]*|v[0-9]+")
# What a cluster's controllers note on an object that they have handled.
_CONTROLLER_ANNOTATIONS = (
    BOUND_BY_CONTROLLER,
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
    "batch.kubernetes.io/job-tracking",
    "deployment.kubernetes.io/revision-history",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
)


def check_metadata(obj: Json) -> None:
    """Raise InvalidError unless `obj` has a valid kind, name, labels and annotations."""
    check_identity(obj)
    metadata = obj["metadata"]
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            raise FieldError(f"metadata.{field}", "must be a map")
        for key, value in (metadata.get(field) or {}).items():
            if not isinstance(value, str | None):
                raise FieldError(f"metadata.{field}.{key}", "must be a string; put it in quotes")


def check_identity(obj: Json) -> None:
    """Raise InvalidError unless `obj` has a valid kind, apiVersion, name and namespace."""
    if not _KIND.fullmatch(obj["kind"]):
        raise FieldError("kind", f"{obj['kind']!r} is not a kind; write one such as ConfigMap")
    usual = _USUAL_KINDS.get(obj["kind"].lower(), obj["kind"])
    if usual != obj["kind"]:
        raise FieldError("kind", f"is case-sensitive; write {usual}")
    if not _API_VERSION.fullmatch(obj["apiVersion"]):
        raise FieldError("apiVersion", f"{obj['apiVersion']!r} must look like v1 or apps/v1")
    metadata = obj.get("metadata") or {}
    if metadata.get("name") in (None, ""):
        raise FieldError("metadata.name", "is required, as every copy has the same name")
    for field in ("name", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise FieldError(f"metadata.{field}", "must be a string; put it in quotes")
    if namespace := metadata.get("namespace"):
        check_namespace(namespace, "metadata.namespace")


def check_name(obj: Json) -> None:
    """Raise FieldError unless this object can be stored, or wrapped, with its name."""
    if problem := name_problem(obj):
        raise FieldError("metadata.name", problem)


def name_problem(obj: Json) -> str | None:
    """Return why this object cannot be stored, or wrapped, with its name, or None."""
    name, kind = obj["metadata"]["name"], obj["kind"]
    problem = why_unusable(group_of(obj), kind, name)
    wrapped = kind.removeprefix("Federated")
    if problem and wrapped != kind and not why_unusable(None, wrapped, name):
        annotation = f"{names.TARGET_NAME_ANNOTATION}: {name!r}"
        return f"{problem}; name it {federated_name(name)}, with the annotation {annotation}"
    return problem


def reason_to_skip(obj: Json) -> str | None:
    """Return why members should not be sent this object, as when each makes its own, or None."""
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
    if kind in (("", "Secret"), ("", "ConfigMap")) and _is_helm_record(metadata):
        return "it is Helm's record of a release here, and would replace a member's own"
    if kind == ("", "ConfigMap") and metadata["name"] == "kube-root-ca.crt":
        return "each cluster publishes its own"
    return hooks.reason_to_skip(obj)


def _is_helm_record(metadata: Json) -> bool:
    is_helms = dig(metadata, "labels", "owner") == "helm"
    return bool(is_helms and metadata["name"].startswith("sh.helm.release."))


def everywhere() -> Json:
    """Return the placement on every member."""
    return {"clusterSelector": {"matchLabels": {}}}


def wrap(
    kind: FederatedType, obj: Json, warn: Callable[[str], None], placement: Json | None = None
) -> Json:
    """Return `obj` as a federated object, by default on every member. `warn` hears of guesses."""
    name = obj["metadata"]["name"]
    namespace = name if kind.is_namespace else obj["metadata"].get("namespace")
    metadata: Json = {"name": federated_name(name)}
    if namespace and kind.federated.namespaced:
        metadata["namespace"] = namespace
    if annotations := annotations_for(name):
        metadata["annotations"] = annotations
    return {
        "apiVersion": kind.federated.api_version,
        "kind": kind.federated.kind,
        "metadata": metadata,
        "spec": {
            "template": _template(obj, warn),
            "placement": copy.deepcopy(placement) or everywhere(),
        },
    }


def needs_its_version(obj: Json) -> bool:
    """Whether the fields of a manifest may mean something else in the version that is enabled."""
    group, _, version = obj["apiVersion"].rpartition("/")
    is_custom = "." in group and not group.endswith(".k8s.io")
    return group == "autoscaling" or (is_custom and version != "v1")


def with_template(stored: Json, template: Json | None) -> Json:
    """Return a stored federated object as a manifest, with this template and no other change."""
    metadata = {k: v for k, v in stored["metadata"].items() if k not in SERVER_METADATA}
    annotations = {k: v for k, v in metadata.pop("annotations", {}).items() if k != LAST_APPLIED}
    spec = stored.get("spec") or {}
    return {
        "apiVersion": stored["apiVersion"],
        "kind": stored["kind"],
        "metadata": {**metadata, "annotations": annotations} if annotations else metadata,
        "spec": spec if template is None else {**spec, "template": template},
    }


def _template(obj: Json, warn: Callable[[str], None]) -> Json:
    """Return the object without all that belongs to the cluster that it was read from."""
    template = copy.deepcopy(obj)
    dropped, kept = drop_assigned(template)
    if dropped:
        warn(
            f"loses {', '.join(dropped)}, taken to be assigned by its cluster, as no "
            "managedFields say who set them; put back in the template any that you chose"
        )
    if kept:
        warn(
            f"keeps {', '.join(kept)}, named in a server-side apply; "
            "take out of the template any that its manifest left blank"
        )
    _drop_by_kind(template)
    given = template["metadata"]
    _drop(given.get("labels"), names.MANAGED_LABEL)
    _drop(given.get("annotations"), *LOCAL_ANNOTATIONS, *_CONTROLLER_ANNOTATIONS)
    _drop(dig(template, "spec", "template", "metadata"), "creationTimestamp")
    _drop(template, "apiVersion", "kind", "metadata", "status")
    metadata = {field: given[field] for field in ("labels", "annotations") if given.get(field)}
    return {"metadata": metadata, **template} if metadata else template


def _drop(node: Any, *fields: str) -> None:
    if isinstance(node, dict):
        for field in fields:
            node.pop(field, None)


def _drop_by_kind(obj: Json) -> None:
    """Remove what a cluster's controllers add to objects of this kind."""
    spec = obj.get("spec")
    is_bound_by_controller = dig(obj, "metadata", "annotations", BOUND_BY_CONTROLLER)
    match group_of(obj), obj["kind"]:
        case "", "Namespace":
            if dig(spec, "finalizers") == ["kubernetes"]:
                _drop(spec, "finalizers")
            _drop(obj["metadata"].get("labels"), "kubernetes.io/metadata.name")
        case "", "PersistentVolume":
            if is_bound_by_controller:
                _drop(spec, "claimRef")
            _drop(dig(spec, "claimRef"), "uid", "resourceVersion")
        case "", "PersistentVolumeClaim" if is_bound_by_controller:
            _drop(spec, "volumeName")
        case "", "Pod":
            _drop(spec, "ephemeralContainers")  # no Pod can be created with them
        case "batch", "Job":
            kinds.drop_generated_selector(obj)
        case "rbac.authorization.k8s.io", "ClusterRole" if obj.get("aggregationRule"):
            _drop(obj, "rules")
