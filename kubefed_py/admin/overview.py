"""`clusters` and `status`: the members, and each federated object's state in them."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.codes import NO_MEMBER_SELECTED, PLACEMENT_ONLY, Code, Reason, State
from kubefed_py.api.federated import READY
from kubefed_py.api.rollout import RESTORED, Phase
from kubefed_py.api.target_names import answers_to, real_key
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
from kubefed_py.controlplane.liveness import LivenessWatch
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.watching import watch_objects
from kubefed_py.delivery.models import DELIVERIES
from kubefed_py.delivery.results import current_condition
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ApiError, ForbiddenError
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.status.availability import Cordon
from kubefed_py.status.cluster import is_ready, why_restricted
from kubefed_py.status.liveness import NO_CONTROLLER, Liveness, Outage
from kubefed_py.status.readiness import readiness_of
from kubefed_py.status.summary import propagation

PROPAGATED = "Propagated"
UNKNOWN = "Unknown"


async def clusters(plane: ControlPlane, selector: str = "") -> list[Json]:
    """Return a row for each member whose labels match `selector`."""
    plane = await plane.for_anyone()
    return [member_row(cluster) for cluster in await plane.stored(CLUSTERS, selector)]


async def statuses(
    plane: ControlPlane, target: str | None = None, namespace: str = "", selector: str = ""
) -> list[Json]:
    """Return a row for each federated object, with its state in each member.

    `target` is `KIND` or `KIND/NAME`. Without one, each failing delivery has a row too. An empty
    `namespace` means all.
    """
    query = await _Query.parse(plane, target, namespace, selector)
    objects, _ = await query.read(plane)
    async with LivenessWatch(plane, query.namespaces(objects)) as liveness:
        return query.rows(objects, liveness.current)


async def watch_statuses(
    plane: ControlPlane, target: str | None = None, namespace: str = "", selector: str = ""
) -> AsyncGenerator[list[Json]]:
    """Yield what `statuses` returns, at first and whenever that changes."""
    query = await _Query.parse(plane, target, namespace, selector)
    objects, allowed = await query.read(plane)
    watched = Key.of(objects[0]).namespace if query.name and namespace else namespace
    collections = {(resource, watched) for resource in allowed}
    liveness = LivenessWatch(plane, query.namespaces(objects))
    views = watch_objects(plane, collections, selector, changed=liveness.changed)
    async with liveness, aclosing(views):
        shown = query.rows(objects, liveness.current)
        yield shown
        async for view in views:
            rows = query.rows(view.values(), liveness.current)
            if rows != shown:
                shown = rows
                yield rows


@dataclass(frozen=True)
class _Query:
    """The objects that `status` was asked for."""

    resources: list[Resource]
    name: str
    namespace: str
    selector: str
    extras: Sequence[Resource] = ()
    """The kinds of delivery, if they were not asked for. Only their failures are shown."""
    is_namespace: bool = False

    @classmethod
    async def parse(
        cls, plane: ControlPlane, target: str | None, namespace: str, selector: str
    ) -> "_Query":
        catalog = await Catalog.for_anyone(plane)
        kind_name, _, name = (target or "").partition("/")
        if target and not kind_name:
            raise KubeFedError(f"{target!r} names no kind; write KIND or KIND/NAME")
        if name and selector:
            raise KubeFedError("give a name or a selector, not both")
        deliveries = [r for r in catalog.fleet_resources(kind_name or None) if r.kind in DELIVERIES]
        if not kind_name:
            federated = [kind.federated for kind in catalog.installed(namespace)]
            return cls(federated, name, namespace, selector, deliveries)
        if deliveries:
            return cls(deliveries, name, namespace, selector)
        kind = catalog.find(kind_name)
        return cls([kind.federated], name, namespace, selector, is_namespace=kind.is_namespace)

    async def read(self, plane: ControlPlane) -> tuple[list[Json], list[Resource]]:
        """Return the objects, and the types that the caller may read."""
        refused: dict[Resource, ApiError] = {}

        async def if_allowed(resource: Resource) -> list[Json]:
            try:
                return await self._read_kind(plane, resource)
            except ForbiddenError as error:
                refused[resource] = error
                return []

        every = [*self.resources, *self.extras]
        found = chain(*await asyncio.gather(*map(if_allowed, every)))
        objects = [obj for obj in found if self._has_name(obj)]
        if missed := sorted(refused.keys() & self.resources, key=attrgetter("kind")):
            if len(missed) == len(set(self.resources)):
                raise refused[missed[0]]
            kinds = ", ".join(each.kind for each in missed)
            plane.report(f"left out, as you may not list them: {kinds}")
        if self.name and not objects:
            raise HostObjectRef.at(self.resources[0], self.namespace, self.name).not_found()
        return objects, [each for each in every if each not in refused]

    def namespaces(self, objects: list[Json]) -> set[str] | None:
        """Return the namespaces whose controllers matter, or None for all."""
        if self.name:
            return {Key.of(obj).namespace for obj in objects}
        return {self.namespace} if self.namespace else None

    def rows(self, objects: Iterable[Json], liveness: Liveness) -> list[Json]:
        rows = []
        for obj in filter(self._has_name, objects):
            is_delivery = obj["kind"] in DELIVERIES
            row = delivery_row(obj) if is_delivery else _object_row(obj)
            if is_delivery and self.extras and row["health"] != State.FAILED:
                continue
            outage = liveness.outage_in(row["namespace"])
            rows.append(_out_of_date(row, outage) if outage else row)
        return sorted(rows, key=lambda row: (row["namespace"], row["kind"], row["name"]))

    def _has_name(self, obj: Json) -> bool:
        return not self.name or answers_to(obj, self.name)

    async def _read_kind(self, plane: ControlPlane, resource: Resource) -> list[Json]:
        if not (self.name and self.namespace):
            return await plane.client.items(resource, self.namespace, self.selector)
        obj = await HostObjectRef.at(resource, self.namespace, self.name).find(plane)
        if obj is None and self.is_namespace:
            obj = await plane.client.find(resource, Key(self.name, self.name))
        return [obj] if obj else []


def member_row(cluster: Json) -> Json:
    """Return the row that `clusters` gives for a KubeFedCluster."""
    status = cluster.get("status") or {}
    condition: Json = next(iter(status.get("conditions") or []), {})
    restriction, why = why_restricted(cluster) or ("", "")
    cordon = Cordon.of(cluster)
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
        "cordoned": cordon.is_cordoned,
        "draining": cordon.is_draining,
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
    is_undone = health.reason == f"Rollout{Phase.UNDONE}"
    if is_undone and state == Reason.CHECK_CLUSTERS:
        state = health.reason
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
            | (_after_undo(e["olderRevision"]) if is_undone and e.get("olderRevision") else {})
            for e in status.get("clusters") or []
        ],
        "warnings": status.get("warnings") or [],
    }


def _after_undo(older: Json) -> Json:
    """Return the state and health of a member that waits for nothing, as its release is undone."""
    health = older.get("health")
    state = RESTORED if health == State.HEALTHY else older.get("reason") or health
    return {"state": state, "health": health}


def delivery_row(obj: Json) -> Json:
    """Return the row that `statuses` gives for a delivery."""
    ready = current_condition(obj, READY)
    by_status = {"True": State.HEALTHY, "False": State.FAILED}
    health = by_status.get(ready.get("status", ""), State.PROGRESSING)
    reason, message = ready.get("reason", Code.PENDING.value), ready.get("message", "")
    return {
        "kind": obj["kind"],
        **Key.of(obj)._asdict(),
        "state": reason,
        "message": "" if health is State.HEALTHY else message,
        "health": health.value,
        "healthReason": reason,
        "healthMessage": message,
        "clusters": [],
        "warnings": dig(obj, "status", "warnings") or [],
    }


def _out_of_date(row: Json, outage: Outage) -> Json:
    """Return the row without its claims of health, which no controller keeps true."""
    unknown = {"health": UNKNOWN, "readyReplicas": None, "desiredReplicas": None}
    entries = [
        entry | unknown if entry["health"] in (None, State.HEALTHY) else entry
        for entry in row["clusters"]
    ]
    state = UNKNOWN if row["state"] == PROPAGATED else row["state"]
    row = row | {"clusters": entries, "state": state}
    if row["health"] != State.HEALTHY:
        return row
    return row | {"health": UNKNOWN, "healthReason": NO_CONTROLLER, "healthMessage": str(outage)}
