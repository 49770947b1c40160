"""What tenants may know of the control plane: the ConfigMap that stands in for its objects.

A KubeFedCluster may hold a proxy's password, in its spec, in an annotation or in a message. So only
named fields are taken from it.
"""

from collections.abc import Iterable, Mapping

import orjson

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Resource, dig, maps_in

_WITHHELD = "the details are in its KubeFedCluster, which you may not read"


def public_part(obj: Json) -> Json:
    """Return what is published of a KubeFedCluster or a FederatedTypeConfig."""
    metadata = {part: obj["metadata"][part] for part in ("name", "namespace")}
    head = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    if obj["kind"] != CLUSTERS.kind:
        return head | {"spec": obj.get("spec")}
    metadata["labels"] = obj["metadata"].get("labels") or {}
    if not obj.get("status"):
        return head
    conditions = [
        {part: each.get(part, "") for part in ("type", "status", "reason")} | {"message": _WITHHELD}
        for each in maps_in(dig(obj, "status", "conditions"))
    ]
    version = dig(obj, "status", "kubernetesVersion") or ""
    return head | {"status": {"conditions": conditions, "kubernetesVersion": version}}


def to_data(parts: Mapping[Resource, Iterable[Json]]) -> dict[str, str]:
    """Return the ConfigMap's data: for each kind, a JSON list in name order."""
    return {
        resource.plural: orjson.dumps(
            sorted(objects, key=lambda obj: obj["metadata"]["name"]), option=orjson.OPT_SORT_KEYS
        ).decode()
        for resource, objects in parts.items()
    }


def objects_in(config_map: Json, resource: Resource) -> list[Json]:
    """Return the objects of one kind that the ConfigMap publishes."""
    try:
        return maps_in(orjson.loads(dig(config_map, "data", resource.plural)))
    except orjson.JSONDecodeError:
        raise KubeFedError(
            f"ConfigMap {names.FLEET_INFO_NAME} has no valid {resource.plural}; "
            "check that the controller runs, as it writes them"
        ) from None
