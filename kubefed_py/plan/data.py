"""Which kinds hold data, or take other objects with them when they are deleted."""

from typing import Literal

from kubefed_py.api.crds import CRDS
from kubefed_py.kube.builtin import CLAIMS, NAMESPACES
from kubefed_py.objects import Json, Key, Resource, dig

CopyId = tuple[str, Key]
"""The name of a copy's type, and its key."""

_VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
_SNAPSHOTS = Resource("snapshot.storage.k8s.io", "v1", "volumesnapshots", "VolumeSnapshot")
_DATA = (
    CLAIMS.name,
    _VOLUMES.name,
    _SNAPSHOTS.name,
    "volumesnapshotcontents.snapshot.storage.k8s.io",
    "volumegroupsnapshots.groupsnapshot.storage.k8s.io",
)
# The fields by which pods, StatefulSets and operators' kinds ask for volumes.
_STORAGE_FIELDS = frozenset(
    {
        "persistentVolumeClaim",
        "volumeClaimTemplate",
        "volumeClaimTemplates",
        "storage",
        "storageClass",
        "storageClassName",
        "persistence",
        "volume",
    }
)
# An ephemeral volume goes with its pod, and labels are users' own words.
_NO_STORAGE = ("ephemeral", "metadata", "selector", "nodeSelector", "matchLabels")
SCALES_DATA = "correct or remove that entry, since a wrong count would delete claims"
"""The cure for a replica count that names no member, where scaling down deletes claims."""


def is_data(target: Resource) -> bool:
    """Whether objects of this type hold data, which the host cannot bring back."""
    return target.name in _DATA


def holds_data(target: Resource, template: Json, overrides: list[Json] | None) -> bool:
    """Whether such copies are data, or have a spec that asks for volumes that outlive a pod."""
    if is_data(target) or is_definition(target):
        return is_data(target)
    operations = [op for entry in overrides or () for op in entry.get("clusterOverrides") or ()]
    patched = [(op["path"].split("/"), op.get("value")) for op in operations]
    return _names_storage(template.get("spec")) or any(
        steps[1:2] == ["spec"] and (not _STORAGE_FIELDS.isdisjoint(steps) or _names_storage(value))
        for steps, value in patched
    )


def _names_storage(node: object) -> bool:
    if isinstance(node, list):
        return any(map(_names_storage, node))
    return isinstance(node, dict) and any(
        (name in _STORAGE_FIELDS and bool(value)) or _names_storage(value)
        for name, value in node.items()
        if name not in _NO_STORAGE
    )


def is_namespace(target: Resource) -> bool:
    return target.name == NAMESPACES.name


def is_definition(target: Resource) -> bool:
    return target.name == CRDS.name


def is_container(target: Resource) -> bool:
    """Whether the server deletes other objects with one of this type, whoever owns them."""
    return is_namespace(target) or is_definition(target)


def containers(copy: CopyId) -> tuple[CopyId, CopyId]:
    """Return the Namespace and the CRD whose deletion would take a copy along, if they exist."""
    kind, key = copy
    return (NAMESPACES.name, Key("", key.namespace)), (CRDS.name, Key("", kind))


def has_retention_policy(target: Resource) -> bool:
    """Whether the type has `spec.persistentVolumeClaimRetentionPolicy`."""
    return target.name == "statefulsets.apps"


def deletes_its_claims(obj: Json | None, when: Literal["whenDeleted", "whenScaled"]) -> bool:
    """Whether a StatefulSet's retention policy deletes its claims on this occasion."""
    return bool(dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", when) == "Delete")


def ownable_data(target: Resource) -> tuple[Resource, ...]:
    """Return the types of data that the garbage collector could delete with such a copy."""
    inside = (CLAIMS, _SNAPSHOTS) if may_own_data(target) else (CLAIMS,)
    return inside if target.namespaced else (*inside, _VOLUMES, NAMESPACES, CRDS)


def may_own_data(target: Resource) -> bool:
    """Whether a controller is likely to make such a copy the owner of data, as operators do."""
    return "." in target.group and not target.group.endswith(".k8s.io")
