"""Guessing a kind's version, scope and federated type, when there is no server to ask."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.api.typeconfig import FederatedType, plural_of
from kubefed_py.federate.wrapping import check_identity
from kubefed_py.objects import Json, Resource, dig, group_of, version_of

_CLUSTER_SCOPED = {
    "": "Namespace Node PersistentVolume ComponentStatus",
    "admissionregistration.k8s.io": """
        MutatingWebhookConfiguration MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
        ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    """,
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodSecurityPolicy",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}
_BUILT_IN = {
    "v1": """
        ConfigMap Endpoints LimitRange Namespace PersistentVolume PersistentVolumeClaim Pod
        PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount
    """,
    "admissionregistration.k8s.io/v1": """
        MutatingWebhookConfiguration ValidatingWebhookConfiguration
        ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    """,
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1": "Ingress IngressClass NetworkPolicy",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver StorageClass VolumeAttributesClass",
}
_API_VERSIONS = {kind: version for version, kinds in _BUILT_IN.items() for kind in kinds.split()}
_VERSION = re.compile(r"v([0-9]{1,9})(?:(alpha|beta)([0-9]{1,9}))?")


class WrappedKind(NamedTuple):
    """A kind that members are to receive, as a manifest names it."""

    group: str
    kind: str
    version: str | None = None

    @classmethod
    def of(cls, obj: Json) -> "WrappedKind":
        """Return the kind of a plain manifest, or the one that a federated object wraps."""
        if group_of(obj) not in names.TYPES_GROUPS:
            return cls(group_of(obj), obj["kind"], version_of(obj))
        try:
            target = guess_federated_type(obj).target
        except FieldError:
            return cls("", obj["kind"].removeprefix("Federated"))
        return cls(target.group, target.kind, target.version)

    @property
    def name(self) -> str:
        """What `enable` takes for it."""
        return f"{self.kind.lower()}.{self.group}" if self.group else self.kind.lower()


def type_among(types: Iterable[FederatedType], obj: Json) -> FederatedType | None:
    """Return the type that wraps `obj`, or of which it is a federated object."""
    wanted = group_of(obj), obj["kind"]
    for each in types:
        if wanted in ((side.group, side.kind) for side in (each.target, each.federated)):
            return each
    return None


def kinds_lacking(types: Iterable[FederatedType], objects: Iterable[Json]) -> list[WrappedKind]:
    """Return the kinds of the valid objects that no type wraps, each in the best version used.

    Members must serve that version anyway.
    """
    types = list(types)
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for obj in objects:
        with suppress(InvalidError):
            check_identity(obj)
            group, kind, version = WrappedKind.of(obj)
            if not (type_among(types, obj) or names.is_our_group(group)):
                versions[group, kind] |= {version} if version else set()
    return [WrappedKind(*kind, *by_priority(used)[:1]) for kind, used in sorted(versions.items())]


def by_priority(versions: Iterable[str]) -> list[str]:
    """Return API versions as Kubernetes ranks them: v2, v1, v2beta1, v1alpha1, and the rest."""

    def rank(version: str) -> tuple[int, int, int, str]:
        if not (found := _VERSION.fullmatch(version)):
            return 3, 0, 0, version
        return (None, "beta", "alpha").index(found[2]), -int(found[1]), -int(found[3] or 0), ""

    return sorted(versions, key=rank)


def is_cluster_scoped(kind: str, group: str | None = None) -> bool:
    """Whether a built-in kind has no namespace. Without a group, any built-in one counts."""
    return any(
        kind in kinds.split() for name, kinds in _CLUSTER_SCOPED.items() if group in (name, None)
    )


def guess_type(
    api_version: str, kind: str, cluster_scoped: Container[tuple[str, str]] = ()
) -> FederatedType:
    """Return the type that `enable` would make for a kind.

    `cluster_scoped` has the custom kinds with no namespace, as `cluster_scoped_kinds` gives them.
    """
    group, _, version = api_version.rpartition("/")
    plural = "endpoints" if kind == "Endpoints" else plural_of(kind)
    namespaced = not (is_cluster_scoped(kind, group) or (group, kind) in cluster_scoped)
    return FederatedType.wrapping(Resource(group, version, plural, kind, namespaced))


def guess_federated_type(obj: Json) -> FederatedType:
    """Return the type of a Federated* object, by its template's apiVersion or a built-in kind."""
    kind = obj["kind"].removeprefix("Federated")
    api_version = dig(obj, "spec", "template", "apiVersion") or _API_VERSIONS.get(kind)
    if not kind or not isinstance(api_version, str):
        cure = "add its FederatedTypeConfig to the input, or set spec.template.apiVersion"
        raise FieldError("kind", f"wraps no built-in kind; {cure}")
    group, _, version = obj["apiVersion"].rpartition("/")
    return FederatedType.wrapping(guess_type(api_version, kind).target, group, version)


def cluster_scoped_kinds(objects: Iterable[Json]) -> set[tuple[str, str]]:
    """Return the group and kind of each cluster-scoped CRD among `objects`."""
    return {
        (str(dig(obj, "spec", "group")), str(dig(obj, "spec", "names", "kind")))
        for obj in objects
        if obj["kind"] == "CustomResourceDefinition" and dig(obj, "spec", "scope") == "Cluster"
    }
