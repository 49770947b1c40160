"""The world that a host holds, read once. Only as much is read as the question needs."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from kubefed_py.admin.catalog import Catalog
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.admin.scenario import Edits, Scenario
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS, Progress
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.errors import ApiError
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.rules import releases
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.world import World

Extent = tuple[FederatedType, str]
"""A type's objects in one namespace, or in all if that is empty."""
_MARKS = {names.RECORD_ANNOTATION, names.RELEASED_BY_ANNOTATION}


async def control_plane(plane: ControlPlane, catalog: Catalog | None = None) -> World:
    """The settings, types and members, with no objects yet."""
    config, clusters = await plane.config(), await plane.stored(CLUSTERS)
    types = list((catalog or await Catalog.load(plane)).installed())
    members = {Key.of(each).name: each for each in clusters}
    return World(config, types, members, system_namespace=plane.namespace)


async def with_objects(plane: ControlPlane, world: World, extents: Iterable[Extent]) -> World:
    """Read these objects, and the FederatedNamespaces and preferences that bear on them."""
    wanted = {(kind, namespace or world.served_namespace) for kind, namespace in extents}
    homes = {namespace for kind, namespace in wanted if kind.target.namespaced}
    homes = {""} if "" in homes else homes
    if limits := world.namespace_type:
        wanted |= {(limits, namespace) for namespace in homes}
    wanted = {(kind, home) for kind, home in wanted if not home or (kind, "") not in wanted}
    objects: dict[FederatedType, dict[Key, Json]] = {kind: {} for kind, _ in wanted}
    preferences: dict[Key, Json] = {}

    async def read(resource: Resource, namespace: str, into: dict[Key, Json]) -> None:
        try:
            into |= {Key.of(each): each for each in await plane.client.items(resource, namespace)}
        except ApiError as error:
            if not error.type_missing:
                raise

    ends = await asyncio.gather(
        *(read(kind.federated, namespace, objects[kind]) for kind, namespace in wanted),
        *(read(PREFERENCES, namespace, preferences) for namespace in homes),
        return_exceptions=True,
    )
    if failure := next(filter(None, ends), None):
        raise failure
    return replace(world, objects=objects, preferences=preferences)


async def with_records(plane: ControlPlane, world: World) -> World:
    """Read how far the objects' rollouts have come."""
    homes = {
        world.record_key(kind, key).namespace
        for kind, objects in world.objects.items()
        for key, obj in objects.items()
        if _MARKS & (obj["metadata"].get("annotations") or {}).keys()
    }
    specs = {
        (releases.reference(kind, key), str(obj["metadata"]["generation"])): obj.get("spec")
        for kind, objects in world.objects.items()
        for key, obj in objects.items()
    }

    def digest(name: str, generation: str) -> str:
        """A FleetRollout shows only generations, but we have read the objects."""
        found = specs.get((name, generation))
        return releases.digest(releases.content(found)) if found else ""

    records = {
        Key.of(each): releases.renamed(
            Progress.parse(each.get("status") or {}, f"FleetRollout {Key.of(each)}: status"), digest
        )
        for home in homes
        for each in await plane.client.items(ROLLOUTS, home)
    }
    return replace(world, records=records)


async def federated_objects(
    plane: ControlPlane, namespace: str = ""
) -> AsyncIterator[tuple[FederatedType, Snapshot]]:
    """Every object that this control plane serves, or those in one namespace."""
    namespace = namespace or (await plane.config()).served_namespace(plane.namespace)
    for kind in (await Catalog.load(plane)).installed():
        if kind.federated.namespaced or not namespace:
            async for page in plane.client.pages(kind.federated, namespace):
                for obj in page["items"]:
                    yield kind, Snapshot.read(kind, obj)


def read_edits(
    plane: ControlPlane, world: World, manifests: Manifests, namespace: str | None
) -> Edits:
    return Edits.read(manifests, world, lambda: namespace or plane.default_namespace)


async def scenario(plane: ControlPlane, manifests: Manifests, namespace: str | None) -> Scenario:
    """The input on top of the host. `namespace` is for documents that name none."""
    world = await control_plane(plane)
    edits = read_edits(plane, world, manifests, namespace)
    extents = {(kind, key.namespace) for kind, key in edits.objects}
    return Scenario.of(edits, await with_objects(plane, world, extents))
