"""`clusters` and `status`: the members, and each federated object's state in them."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import chain

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.codes import NO_MEMBER_SELECTED, PLACEMENT_ONLY, Code
from kubefed_py.api.target_names import answers_to, real_key
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.watching import watch_objects
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ApiError, ForbiddenError
from kubefed_py.objects import Json, Key, dig
from kubefed_py.status.cluster import is_ready, why_read_only
from kubefed_py.status.readiness import readiness_of
from kubefed_py.status.summary import propagation

PROPAGATED = "Propagated"


async def clusters(plane: ControlPlane, selector: str = "") -> list[Json]:
    """Return a row for each member whose labels match `selector`."""
    plane = await plane.for_anyone()
    return [_member_row(cluster) for cluster in await plane.stored(CLUSTERS, selector)]


async def statuses(
    plane: ControlPlane, target: str | None = None, namespace: str = "", selector: str = ""
) -> list[Json]:
    """Return a row for each federated object, with its state in each member.

    `target` is `KIND` or `KIND/NAME`. An empty `namespace` means all.
    """
    kinds, name = await _parse_target(plane, target, namespace, selector)
    rows, _ = await _read(plane, kinds, name, namespace, selector)
    return rows


async def watch_statuses(
    plane: ControlPlane, target: str | None = None, namespace: str = "", selector: str = ""
) -> AsyncGenerator[list[Json]]:
    """Yield what `statuses` returns, at first and whenever that changes."""
    kinds, name = await _parse_target(plane, target, namespace, selector)
    shown, allowed = await _read(plane, kinds, name, namespace, selector)
    yield shown
    watched = shown[0]["namespace"] if name and namespace else namespace
    collections = {(kind.federated, watched) for kind in allowed}
    async with aclosing(watch_objects(plane, collections, selector)) as stream:
        async for view in stream:
            rows = _object_rows(view.values(), name)
            if rows != shown:
                shown = rows
                yield rows


async def _parse_target(
    plane: ControlPlane, target: str | None, namespace: str, selector: str
) -> tuple[list[FederatedType], str]:
    """Return the types that `target` stands for, and the name in it, if any."""
    catalog = await Catalog.for_anyone(plane)
    kind_name, _, name = (target or "").partition("/")
    if target and not kind_name:
        raise KubeFedError(f"{target!r} names no kind; write KIND or KIND/NAME")
    if name and selector:
        raise KubeFedError("give a name or a selector, not both")
    if kind_name:
        return [catalog.find(kind_name)], name
    return catalog.installed(namespace), name


async def _read(
    plane: ControlPlane, kinds: list[FederatedType], name: str, namespace: str, selector: str
) -> tuple[list[Json], list[FederatedType]]:
    """Return the rows, and the types that the caller may read."""

    async def of_kind(kind: FederatedType) -> list[Json]:
        if not (name and namespace):
            return await plane.client.items(kind.federated, namespace, selector)
        obj = await HostObjectRef.at(kind.federated, namespace, name).find(plane)
        if obj is None and kind.is_namespace:
            obj = await plane.client.find(kind.federated, Key(name, name))
        return [obj] if obj else []

    refused: dict[str, ApiError] = {}

    async def if_allowed(kind: FederatedType) -> list[Json]:
        try:
            return await of_kind(kind)
        except ForbiddenError as error:
            refused[kind.federated.kind] = error
            return []

    rows = _object_rows(chain(*await asyncio.gather(*map(if_allowed, kinds))), name)
    if refused:
        if len(refused) == len({kind.federated.kind for kind in kinds}):
            raise refused[min(refused)]
        plane.report(f"left out, as you may not list them: {', '.join(sorted(refused))}")
    if name and not rows:
        raise HostObjectRef.at(kinds[0].federated, namespace, name).not_found()
    return rows, [kind for kind in kinds if kind.federated.kind not in refused]


def _object_rows(objects: Iterable[Json], name: str) -> list[Json]:
    """Return the sorted rows of the objects, or of only those with a `name`."""
    rows = (_object_row(obj) for obj in objects if not name or answers_to(obj, name))
    return sorted(rows, key=lambda row: (row["namespace"], row["kind"], row["name"]))


def _member_row(cluster: Json) -> Json:
    status = cluster.get("status") or {}
    condition: Json = next(iter(status.get("conditions") or []), {})
    restriction, why = why_read_only(cluster) or ("", "")
    return {
        "name": cluster["metadata"]["name"],
        "ready": is_ready(status),
        "reason": condition.get("reason", "NotProbed"),
        "message": condition.get("message", "the controller has not probed it yet"),
        "kubernetesVersion": status.get("kubernetesVersion", ""),
        "apiEndpoint": dig(cluster, "spec", "apiEndpoint"),
        "labels": cluster["metadata"].get("labels") or {},
        "restriction": restriction,
        "restrictionMessage": why,
    }


def _object_row(obj: Json) -> Json:
    key, metadata, status = real_key(obj), obj["metadata"], obj.get("status") or {}
    condition = propagation(status)
    state, message = condition.get("reason") or PROPAGATED, condition.get("message", "")
    health = readiness_of(obj)
    if status.get("observedGeneration") != metadata["generation"]:
        state, message, status = Code.PENDING.value, "", {}
    elif state == PROPAGATED and health.reason == PLACEMENT_ONLY:
        state = PLACEMENT_ONLY
    elif state == PROPAGATED and health.reason == NO_MEMBER_SELECTED:
        state, message = NO_MEMBER_SELECTED, health.message
    if "deletionTimestamp" in metadata:
        state = "Deleting"
    return {
        "kind": obj["kind"],
        "namespace": key.namespace,
        "name": key.name,
        "state": state,
        "message": message,
        "health": health.state.value,
        "healthReason": health.reason,
        "healthMessage": health.message,
        "clusters": [
            {
                "name": e["name"],
                "state": e.get("status") or PROPAGATED,
                "message": e.get("message", ""),
                "health": e.get("health"),
                "readyReplicas": e.get("readyReplicas"),
                "desiredReplicas": e.get("desiredReplicas"),
            }
            for e in status.get("clusters") or []
        ],
        "warnings": status.get("warnings") or [],
    }
