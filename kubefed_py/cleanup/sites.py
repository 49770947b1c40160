"""Where objects are looked for: in a cluster, or in files that stand in for one."""

import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Protocol

import orjson

from kubefed_py.api.typeconfig import plural_of
from kubefed_py.cleanup.rules import kyverno
from kubefed_py.cleanup.rules.budget import DoubtError
from kubefed_py.cleanup.rules.calls import Call
from kubefed_py.cleanup.rules.filters import Labels
from kubefed_py.cleanup.rules.listings import Catalog
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import discover, failed_groups
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.kube.replies import check, shape_at
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in
from kubefed_py.rules.scopes import is_cluster_scoped

_GLOBAL_ENTRIES = [
    Resource(kyverno.GROUP, version, "globalcontextentries", "GlobalContextEntry", False)
    for version in ("v2", "v2beta1", "v2alpha1")
]
_HELD_REPLIES = 16 * 2**20
_PAGE = 250


class Site(Protocol):
    async def catalog(self) -> Catalog: ...

    async def failed_groups(self) -> set[str]:
        """Those whose types the catalog may lack."""

    def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]: ...

    async def find(self, resource: Resource, key: Key) -> Json | None: ...

    async def reply(self, call: Call, asker: str) -> Json | None:
        """None if there is no such thing. The asker lets go of its previous reply."""


def is_passing(error: RequestError) -> bool:
    """Whether the same request may well succeed later."""
    return not isinstance(error, ApiError) or error.code in (401, 410, 429) or error.code >= 500


async def global_entry(host: Site, name: str) -> Json | None:
    for resource in _GLOBAL_ENTRIES:
        if found := await host.find(resource, Key("", name)):
            return found
    return None


@dataclass(frozen=True)
class ClusterSite:
    client: Callable[[], Client]
    """Asked before each request. It raises once the cluster must be left alone."""
    _held: dict[str, int] = field(default_factory=dict)
    """The size of each asker's latest reply."""

    async def catalog(self) -> Catalog:
        served = await discover(self.client())
        return {
            each.resource: each.preferred for each in served if {"list", "delete"} <= each.verbs
        }

    async def failed_groups(self) -> set[str]:
        return await failed_groups(self.client())

    async def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pages = self.client().pages(resource, namespace, selector, metadata_only=metadata_only)
        async for page in pages:
            yield page["items"]
            self.client()

    async def find(self, resource: Resource, key: Key) -> Json | None:
        return await self.client().find(resource, key)

    async def reply(self, call: Call, asker: str) -> Json | None:
        self._held[asker] = 0
        try:
            whole, self._held[asker] = await self._whole(
                call, _HELD_REPLIES - sum(self._held.values())
            )
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        return whole

    async def _whole(self, call: Call, room: int) -> tuple[Json, int]:
        """The reply and its size. A list is read to its end, or to the call's own limit."""
        method, body = ("GET", None) if call.body is None else ("POST", orjson.dumps(call.body))
        headers, size = {"Content-Type": "application/json"}, 0
        parameters, wanted = (
            dict(call.parameters),
            int(call.parameters.get("limit", 0)) or sys.maxsize,
        )
        items: list[Json] = []
        while True:
            parameters["limit"] = str(min(_PAGE, wanted - len(items)))
            raw = await self.client().transport.request(
                method, call.path, parameters, body, headers, most=room - size + 1
            )
            if (size := size + len(raw)) > room:
                raise DoubtError("the calls' answers are over 16 MiB together; add a labelSelector")
            if not isinstance(page := decode(raw), dict):
                raise DoubtError("the answer is not a JSON object")
            if method == "GET":
                check(shape_at(call.path), page, self.client().transport.server)
            if not (call.right and call.right.verb == "list"):
                return page, size
            items += page.get("items") or []
            if len(items) >= wanted or not (token := dig(page, "metadata", "continue")):
                return page | {"items": items}, size
            parameters["continue"] = token


class FileSite:
    """What is not in the files does not exist."""

    def __init__(self) -> None:
        self._objects: dict[Resource, dict[Key, Json]] = {}

    def add(self, obj: Json, namespace: str) -> None:
        group, kind, metadata = group_of(obj), obj["kind"], obj["metadata"]
        is_global = (group, kind) == (kyverno.GROUP, _GLOBAL_ENTRIES[0].kind)
        namespaced = not (is_global or is_cluster_scoped(kind, group))
        version = obj["apiVersion"].rpartition("/")[2]
        home = (metadata.get("namespace") or namespace) if namespaced else ""
        stored: Json = {"namespace": home, "managedFields": maps_in(metadata.get("managedFields"))}
        for part in metadata.keys() & {"labels", "annotations"}:  # a server stores null as ""
            stored[part] = {name: value or "" for name, value in (metadata[part] or {}).items()}
        obj = obj | {"metadata": metadata | stored}
        resource = Resource(group, version, plural_of(kind), kind, namespaced)
        self._objects.setdefault(resource, {})[Key.of(obj)] = obj

    async def catalog(self) -> Catalog:
        return dict.fromkeys(self._objects, True)

    async def failed_groups(self) -> set[str]:
        return set()

    async def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]:
        yield [
            each
            for each in self._listed(resource.group, resource.plural, namespace)
            if labels.items() <= each["metadata"].get("labels", {}).items()
        ]

    async def find(self, resource: Resource, key: Key) -> Json | None:
        listed = self._listed(resource.group, resource.plural, key.namespace * resource.namespaced)
        return next((each for each in listed if Key.of(each).name == key.name), None)

    async def reply(self, call: Call, asker: str) -> Json | None:
        right = call.right
        if right is None or right.part or call.body is not None or call.parameters:
            raise DoubtError("only a cluster can answer this call")
        home = "" if right.plural == "namespaces" else right.namespace
        listed = self._listed(right.group, right.plural, home)
        if not right.name:
            return {"items": listed}
        return next((each for each in listed if Key.of(each) == (home, right.name)), None)

    def _listed(self, group: str, plural: str, namespace: str) -> list[Json]:
        return [
            obj
            for resource, objects in self._objects.items()
            if (resource.group, resource.plural) == (group, plural)
            for key, obj in objects.items()
            if namespace in ("", key.namespace)
        ]
