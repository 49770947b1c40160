"""What tenants may know of the control plane: the ConfigMap that stands in for its objects.

A KubeFedCluster may hold a proxy's password, in its spec, in an annotation or in a message. So only
named fields are taken from it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import orjson

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, VALUES_PROBLEM, MemberValues
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Resource, dig, maps_in, packed

_CORDON = (names.CORDONED_ANNOTATION, names.DRAINING_ANNOTATION)
_WITHHELD = "the details are in its KubeFedCluster, which you may not read"
_MOST_BYTES = 1_000_000
"""A ConfigMap holds 1 MiB."""
_NO_ROOM = "spec.values: too large to show to tenants; give the KubeFedCluster with -f"


def public_part(obj: Json) -> Json:
    """Return what is published of a KubeFedCluster or a FederatedTypeConfig."""
    metadata = {part: obj["metadata"][part] for part in ("name", "namespace")}
    head = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    if obj["kind"] != CLUSTERS.kind:
        return head | {"spec": obj.get("spec")}
    metadata["labels"] = obj["metadata"].get("labels") or {}
    if problem := MemberValues.of(obj).problem:
        head[VALUES_PROBLEM] = problem
    elif values := dig(obj, "spec", "values"):
        head["spec"] = {"values": values}
    annotations = obj["metadata"].get("annotations") or {}
    if marks := {name: "true" for name in _CORDON if annotations.get(name) == "true"}:
        metadata["annotations"] = marks
    if not obj.get("status"):
        return head
    conditions = [
        {part: each.get(part, "") for part in ("type", "status", "reason")} | {"message": _WITHHELD}
        for each in maps_in(dig(obj, "status", "conditions"))
    ]
    version = dig(obj, "status", "kubernetesVersion") or ""
    return head | {"status": {"conditions": conditions, "kubernetesVersion": version}}


def to_data(parts: Mapping[Resource, Sequence[Json]]) -> dict[str, str]:
    """Return the ConfigMap's data: for each kind, a JSON list in name order."""
    data = {resource.plural: _listed(objects) for resource, objects in parts.items()}
    excess = sum(len(text.encode()) for text in data.values()) - _MOST_BYTES
    if excess > 0:
        data[CLUSTERS.plural] = _listed(_with_fewer_values(parts[CLUSTERS], excess))
    return data


def _listed(objects: Iterable[Json]) -> str:
    return orjson.dumps(sorted(objects, key=_name), option=orjson.OPT_SORT_KEYS).decode()


def _with_fewer_values(clusters: Sequence[Json], excess: int) -> Iterator[Json]:
    """Yield the clusters, with the largest values left out until `excess` bytes are saved."""
    for cluster in sorted(clusters, key=lambda each: (-len(packed(each.get("spec"))), _name(each))):
        bare = {k: v for k, v in cluster.items() if k != "spec"} | {VALUES_PROBLEM: _NO_ROOM}
        saved = len(packed(cluster)) - len(packed(bare))
        if excess > 0 and saved > 0 and "spec" in cluster:
            excess -= saved
            yield bare
        else:
            yield cluster


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def objects_in(config_map: Json, resource: Resource) -> list[Json]:
    """Return the objects of one kind that the ConfigMap publishes."""
    try:
        return maps_in(orjson.loads(dig(config_map, "data", resource.plural)))
    except orjson.JSONDecodeError:
        raise KubeFedError(
            f"ConfigMap {names.FLEET_INFO_NAME} has no valid {resource.plural}; "
            "check that the controller runs, as it writes them"
        ) from None
