"""Policies in files: Kyverno's, turned into ours, and ours, checked as strictly."""

from collections.abc import Callable

from kubefed_py.api.model import FieldError, field_path
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES
from kubefed_py.cleanup.policy import Policy, check_top_level
from kubefed_py.fields.schema import ViolationType
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.plan.render import LAST_APPLIED
from kubefed_py.preview.schemas import ANY_KIND

GROUP = "kyverno.io"
GROUPS = (GROUP, f"policies.{GROUP}", f"reports.{GROUP}", f"cli.{GROUP}")
_VERSIONS = (f"{GROUP}/v2", f"{GROUP}/v2beta1")
_KINDS = {"CleanupPolicy": POLICIES, "ClusterCleanupPolicy": CLUSTER_POLICIES}
_DELETING_KINDS = ("DeletingPolicy", "NamespacedDeletingPolicy")

# What the resourceFilters of Kyverno's chart spare by default, and `Protection` does not.
_NAMESPACE = "kyverno"
_FILTERED_NAMES = {
    "Namespace": _NAMESPACE,
    "ClusterRole": "kyverno:*",
    "ClusterRoleBinding": "kyverno:*",
}
_FILTERED_KINDS = {
    *("Event", "ReplicaSet", "EphemeralReport", "ClusterEphemeralReport"),
    *("AdmissionReport", "ClusterAdmissionReport"),
    *("BackgroundScanReport", "ClusterBackgroundScanReport"),
}


def policy_type(obj: Json) -> Resource | None:
    """Return our type that this object is or converts to, or None if it is no cleanup policy.

    Raises for a policy of Kyverno's that deletes objects and cannot be converted.
    """
    if group_of(obj) in GROUPS and obj["kind"] in _DELETING_KINDS:
        raise FieldError(
            "kind",
            f"{obj['kind']} selects objects with CEL, which cannot be translated; "
            f"rewrite it as a {POLICIES.kind} or {CLUSTER_POLICIES.kind}",
        )
    if group_of(obj) == GROUP:
        return _KINDS.get(obj["kind"])
    ours = {(each.group, each.kind): each for each in _KINDS.values()}
    return ours.get((group_of(obj), obj["kind"]))


def check_metadata(obj: Json) -> None:
    """Refuse what a server would never have stored."""
    for violation in ANY_KIND.violations(obj):
        if violation.type is ViolationType.MISTYPED:
            raise FieldError(field_path(violation.path), violation.problem)
    if not dig(obj, "metadata", "name"):
        raise FieldError("metadata.name", "is required; add it")


def read_policy(obj: Json, resource: Resource, default_namespace: Callable[[], str]) -> Policy:
    """Return the policy in a file. One of Kyverno's is read as `convert` would write it."""
    is_kyvernos = group_of(obj) == GROUP
    versions = _VERSIONS if is_kyvernos else (resource.api_version,)
    if obj["apiVersion"] not in versions:
        raise FieldError("apiVersion", f"must be {' or '.join(versions)}")
    check_metadata(obj)
    check_top_level(obj)
    name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
    key = Key((namespace or default_namespace()) if resource.namespaced else "", name)
    policy = Policy.read(key, obj.get("spec"))
    return Policy.read(key, _with_resource_filters(obj["spec"], policy)) if is_kyvernos else policy


def convert(obj: Json, warn: Callable[[str], None]) -> list[Json]:
    """Return our policy for one of Kyverno's. Its other kinds are refused."""
    if obj["kind"] == "GlobalContextEntry":  # policies read it from the host as it is
        return [obj]
    if (resource := policy_type(obj)) is None:
        raise FieldError(
            "kind",
            f"{obj['kind']} of {group_of(obj)} is not a cleanup policy; only "
            f"{' and '.join(_KINDS)} of {GROUP} are converted, so leave it out of the input",
        )
    policy = read_policy(obj, resource, lambda: "default")
    spec = _with_resource_filters(obj["spec"], policy)
    if spec != obj["spec"]:
        warn(
            "has new spec.conditions that spare Kyverno's own objects, as its resourceFilters do; "
            f"edit them if its namespace or Helm release is not named {_NAMESPACE}"
        )
    # A policy has to spell out its kinds, so to spare these would undo what it asks for.
    if kinds := sorted(_matched_kinds(policy) & _FILTERED_KINDS):
        warn(
            f"now deletes {' and '.join(kinds)} objects, which Kyverno's default resourceFilters "
            "name; to spare them, take those kinds out of spec.match"
        )
    if not (policy.placement or policy.spec.host):
        spec["placement"] = {"clusterSelector": {}}
    if "serviceAccountName" not in spec:
        warn(
            "now runs in every member, within the rights of a ServiceAccount on the host; "
            "set spec.serviceAccountName to one that may list and delete its kinds"
        )
    given = obj["metadata"]
    kept = ("name", "namespace", "labels") if resource.namespaced else ("name", "labels")
    metadata = {part: given[part] for part in kept if given.get(part)}
    annotations = {k: v for k, v in (given.get("annotations") or {}).items() if k != LAST_APPLIED}
    if annotations:
        metadata["annotations"] = annotations
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return [{**head, "metadata": metadata, "spec": spec}]


def _with_resource_filters(spec: Json, policy: Policy) -> Json:
    """Return a copy of `spec` that spares Kyverno's own objects.

    It adds conditions, since no alternative can be added to an `exclude` that uses `all`.
    """
    added: list[Json] = []
    if policy.key.namespace in ("", _NAMESPACE):
        key = "{{ request.namespace }}"
        added.append({"key": key, "operator": "NotEquals", "value": _NAMESPACE})
    kinds = _matched_kinds(policy)
    if spared := [f"{kind}/{name}" for kind, name in _FILTERED_NAMES.items() if kind in kinds]:
        key = "{{ target.kind }}/{{ target.metadata.name }}"
        added.append({"key": key, "operator": "AllNotIn", "value": spared})
    if not added:
        return dict(spec)
    conditions = spec.get("conditions") or {}
    return spec | {"conditions": conditions | {"all": [*(conditions.get("all") or []), *added]}}


def _matched_kinds(policy: Policy) -> set[str]:
    return {scope.kind.kind for scope in policy.match.scopes()}
