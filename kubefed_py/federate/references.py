"""The ConfigMaps, Secrets, ServiceAccount and claims that a workload names."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubefed_py.objects import Json, dig, maps_in

_Paths = tuple[tuple[str, ...], ...]

_OWN_SPECS: dict[str, _Paths] = {"Pod": (("spec",),), "ServiceAccount": ((),)}
_POD_SPECS: _Paths = (
    ("spec", "template", "spec"),
    ("spec", "jobTemplate", "spec", "template", "spec"),
    ("template", "spec"),
)
# Where a name is found, within a volume, a source of one, or a container's environment.
_NAMES = (
    ("ConfigMap", "configMap", "name"),
    ("ConfigMap", "configMapRef", "name"),
    ("ConfigMap", "configMapKeyRef", "name"),
    ("Secret", "secret", "name"),
    ("Secret", "secret", "secretName"),
    ("Secret", "secretRef", "name"),
    ("Secret", "secretKeyRef", "name"),
    ("Secret", "nodePublishSecretRef", "name"),
    ("Secret", "azureFile", "secretName"),
    ("PersistentVolumeClaim", "persistentVolumeClaim", "claimName"),
)


class PodReference(NamedTuple):
    """An object of the core group that a Pod needs, in the Pod's own namespace."""

    kind: str
    name: str
    optional: bool = False


def references(obj: Json) -> list[PodReference]:
    """Return each object that a workload names, once. A ServiceAccount names its pull Secrets."""
    paths = _OWN_SPECS.get(obj["kind"], _POD_SPECS)
    optional: dict[tuple[str, str], bool] = {}
    for spec in maps_in([dig(obj, *path) for path in paths]):
        for kind, name, is_optional in _in_pod(spec):
            if name and isinstance(name, str):
                optional[kind, name] = is_optional and optional.get((kind, name), True)
    return [PodReference(*named, is_optional) for named, is_optional in optional.items()]


def _in_pod(spec: Json) -> Iterator[tuple[str, Any, bool]]:
    """Yield the kind and name of each object that a Pod spec names, and whether it is optional."""
    account = spec.get("serviceAccountName") or spec.get("serviceAccount")
    if account != "default":  # every namespace has its own
        yield "ServiceAccount", account, False
    for secret in maps_in(spec.get("imagePullSecrets")):
        yield "Secret", secret.get("name"), False
    for holder in _holders(spec):
        for kind, field, key in _NAMES:
            yield kind, dig(holder, field, key), dig(holder, field, "optional") is True


def _holders(spec: Json) -> Iterator[Any]:
    """Yield the parts of a Pod spec in which `_NAMES` may be found."""
    for volume in maps_in(spec.get("volumes")):
        yield volume
        yield from volume.values()  # drivers such as csi and rbd name a Secret
        yield from maps_in(dig(volume, "projected", "sources"))
    for container in (*maps_in(spec.get("initContainers")), *maps_in(spec.get("containers"))):
        yield from maps_in(container.get("envFrom"))
        yield from (variable.get("valueFrom") for variable in maps_in(container.get("env")))
