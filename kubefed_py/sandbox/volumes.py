"""What a scheduler and a provisioner would make of claims, if volumes took no disk.

Kubernetes' own binder does the rest: it asks for a volume, binds it, and releases it.
"""

from kubefed_py.objects import Json, Key, Resource, dig

STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
PROVISIONER = "sandbox.kubefed.io"
DEFAULT_CLASS = "standard"
WAITING_CLASS = "wait-for-first-consumer"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_WAITING_MODE = "WaitForFirstConsumer"


def storage_classes() -> list[Json]:
    """Return the StorageClasses that every cluster with the node has."""
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    return [
        STORAGE_CLASSES.manifest(Key("", DEFAULT_CLASS), default, provisioner=PROVISIONER),
        STORAGE_CLASSES.manifest(
            Key("", WAITING_CLASS), provisioner=PROVISIONER, volumeBindingMode=_WAITING_MODE
        ),
    ]


def claims_of(pod: Json) -> list[Key]:
    """Return the claims that a Pod mounts, with those made for its ephemeral volumes."""
    key, names = Key.of(pod), []
    for volume in pod["spec"].get("volumes", []):
        if "persistentVolumeClaim" in volume:
            names.append(volume["persistentVolumeClaim"]["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{key.name}-{volume['name']}")
    return [Key(key.namespace, name) for name in names]


def is_usable(claim: Json | None) -> bool:
    """Whether a Pod may start with the claim."""
    return dig(claim, "status", "phase") == "Bound" and not _is_deleted(claim)


def hindrance(name: str, claim: Json | None, storage_class: Json | None) -> str | None:
    """Return why a Pod with this claim cannot be scheduled, in the scheduler's words."""
    if claim is None:
        return f'persistentvolumeclaim "{name}" not found'
    if _is_deleted(claim):
        return f'persistentvolumeclaim "{name}" is being deleted'
    if not is_usable(claim) and dig(storage_class, "volumeBindingMode") != _WAITING_MODE:
        return "pod has unbound immediate PersistentVolumeClaims"
    return None


def awaits_consumer(claim: Json, storage_class: Json | None) -> bool:
    """Whether the claim gets no volume until a node is selected for it."""
    return (
        dig(storage_class, "volumeBindingMode") == _WAITING_MODE
        and _is_unbound(claim)
        and not _annotation(claim, SELECTED_NODE)
    )


def volume_for(claim: Json, storage_class: Json | None) -> Json | None:
    """Return the volume to create, if the binder has asked our provisioner for one."""
    if not (storage_class and _is_unbound(claim)):
        return None
    if _annotation(claim, _WANTED_FROM) != PROVISIONER:
        return None
    metadata, asked = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    spec = {
        "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
        "capacity": {"storage": asked["resources"]["requests"]["storage"]},
        "accessModes": asked["accessModes"],
        "volumeMode": asked["volumeMode"],
        "storageClassName": asked["storageClassName"],
        "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
        "csi": {"driver": PROVISIONER, "volumeHandle": name},
    }
    if attributes := asked.get("volumeAttributesClassName"):
        spec["volumeAttributesClassName"] = attributes
    annotations = {_PROVISIONED_BY: PROVISIONER}
    return VOLUMES.manifest(Key("", name), {"annotations": annotations}, spec=spec)


def is_reclaimable(volume: Json) -> bool:
    """Whether it is a volume of our provisioner that is to go, now that its claim has."""
    return (
        _annotation(volume, _PROVISIONED_BY) == PROVISIONER
        and dig(volume, "status", "phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        and not _is_deleted(volume)
    )


def _is_unbound(claim: Json) -> bool:
    return not claim["spec"].get("volumeName") and not _is_deleted(claim)


def _is_deleted(obj: Json | None) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def _annotation(obj: Json, name: str) -> object:
    return dig(obj, "metadata", "annotations", name)
