"""What KubeFed's controller would do with a stored object."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import FieldError
from kubefed_py.api.scheduling import PreferenceSpec
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.scheduling.planner import distribute
from kubefed_py.objects import Json, Key, Resource, dig, maps_in
from kubefed_py.plan import patching
from kubefed_py.plan.patching import Operation
from kubefed_py.plan.placement import Fleet, Placement

SCHEDULED_KINDS = ("FederatedDeployment", "FederatedReplicaSet")
VERSIONS = Resource(names.CORE_GROUP, "v1alpha1", "propagatedversions", "PropagatedVersion")
CLUSTER_VERSIONS = Resource(
    names.CORE_GROUP, "v1alpha1", "clusterpropagatedversions", "ClusterPropagatedVersion", False
)


def selected(fleet: Fleet, placement: object) -> set[str]:
    """Return the members that a placement takes. A missing or blank one takes none."""
    if not isinstance(placement, Placement):
        return set()
    return {name for name, member in fleet.items() if placement.takes(member)}


def replicas(
    spec: PreferenceSpec,
    key: Key,
    members: Iterable[str],
    copies: Mapping[str, Json],
    capacity: Mapping[str, int],
) -> dict[str, int]:
    """Return KubeFed's count for each member that gets any. Only ready pods count as running."""
    ready = {name: dig(copy, "status", "readyReplicas") or 0 for name, copy in copies.items()}
    plan, overflow = distribute(spec, str(key), members, ready, capacity)
    return {name: total for name in sorted(plan) if (total := plan[name] + overflow.get(name, 0))}


def before_overrides(target: Resource, spec: Json, live: Json) -> Json:
    """Return the template with the fields that KubeFed retains from the live copy."""
    body: Json = deepcopy(spec.get("template") or {})
    body |= {"apiVersion": body.get("apiVersion") or target.api_version, "kind": target.kind}
    metadata = body["metadata"] = body.get("metadata") or {}
    for name in ("name", "namespace", "resourceVersion", "annotations", "finalizers"):
        metadata.pop(name, None)
        _retain(metadata, live["metadata"], name)
    inner = body["spec"] if isinstance(body.get("spec"), dict) else {}
    if target.kind == "Service":
        service = body["spec"] = inner
        _retain(service, live["spec"], "clusterIP", "clusterIPs", "healthCheckNodePort")
        for port in maps_in(service.get("ports")):
            for other in maps_in(live["spec"].get("ports")):
                if all(port.get(name) == other.get(name) for name in ("name", "protocol", "port")):
                    _retain(port, other, "nodePort")
    elif target.kind == "ServiceAccount":
        if not body.get("secrets"):
            _retain(body, live, "secrets")
    elif spec.get("retainReplicas") and (count := dig(live, "spec", "replicas")) is not None:
        body["spec"] = {**inner, "replicas": count}
    return body


def _retain(node: Json, live: Json, *fields: str) -> None:
    node |= {name: deepcopy(live[name]) for name in fields if live.get(name)}


def overridden(body: Json, operations: Iterable[Operation]) -> tuple[Json, list[Operation]]:
    """Return `body` after those of the operations that apply to it, and these operations."""
    body, fitting = deepcopy(body), []
    for operation in operations:
        with suppress(FieldError):
            patching.apply(deepcopy(operation), body)
            fitting.append(operation)
    return body, fitting


def labelled(body: Json) -> Json:
    """Return `body` with the managed label."""
    labels = {**(body["metadata"].get("labels") or {}), names.MANAGED_LABEL: "true"}
    return {**body, "metadata": {**body["metadata"], "labels": labels}}


def version_key(kind: FederatedType, key: Key) -> Key:
    """Return the key of a federated object's PropagatedVersion."""
    return Key(key.namespace, f"{kind.target.kind.lower()}-{key.name}")


def version_status(spec: Json, copies: Mapping[str, Json]) -> Json:
    """Return a PropagatedVersion's status that tells KubeFed that these copies are current."""
    overrides = [_as_go_struct(entry) for entry in spec.get("overrides") or []]
    template = spec.get("template")
    return {
        "templateVersion": "" if template is None else _md5(_sorted(template)),
        "overridesVersion": _md5({"overrides": overrides or None}),
        "clusterVersions": [
            {"clusterName": name, "version": _version(copies[name])} for name in sorted(copies)
        ],
    }


def skips_update(status: Json, spec: Json, member: str, live: Json) -> bool:
    """Whether the status of a PropagatedVersion covers this spec and this copy."""
    wanted = version_status(spec, {member: live})
    (entry,) = wanted.pop("clusterVersions")
    return wanted.items() <= status.items() and entry in (status.get("clusterVersions") or [])


def _version(copy: Json) -> str:
    generation = copy["metadata"].get("generation")
    return f"gen:{generation}" if generation else f"rv:{copy['metadata']['resourceVersion']}"


def _as_go_struct(entry: Json) -> Json:
    """Return an override as Go writes it: fields in their declared order, and no empty ones."""
    operations = [
        ({"op": each["op"]} if each.get("op") else {})
        | {"path": each.get("path", "")}
        | ({} if each.get("value") is None else {"value": _sorted(each["value"])})
        for each in entry.get("clusterOverrides") or []
    ]
    listed = {"clusterOverrides": operations} if operations else {}
    return {"clusterName": entry.get("clusterName", ""), **listed}


def _sorted(value: object) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def _md5(value: object) -> str:
    """Return the digest of the text that Go's JSON encoder writes."""
    text = orjson.dumps(value).decode()
    for character in "<>&\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return hashlib.md5(f"{text}\n".encode(), usedforsecurity=False).hexdigest()
