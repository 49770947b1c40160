"""Where a search reads objects: in a cluster, or in files that stand in for one."""

import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

import orjson

from kubefed_py.api.typeconfig import plural_of
from kubefed_py.cleanup import kyverno
from kubefed_py.cleanup.calls import ApiRequest
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.filters import Catalog, Labels
from kubefed_py.federate.offline_types import is_cluster_scoped
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import survey
from kubefed_py.kube.errors import ExpiredError, NotFoundError
from kubefed_py.kube.replies import check, shape_at
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in, version_of

_GLOBAL_ENTRIES = [
    Resource(kyverno.GROUP, version, "globalcontextentries", "GlobalContextEntry", False)
    for version in ("v2", "v2beta1", "v2alpha1")
]
_HELD_REPLIES = 16 * 2**20
_PAGE = 250


class ObjectSource(Protocol):
    """The reads that a search needs."""

    async def now(self) -> datetime:
        """Return the time by the clock that stamps the objects."""

    async def discover(self) -> tuple[Catalog, set[str]]:
        """Return the catalog of types, and the groups whose discovery failed."""

    def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]:
        """Yield the objects that have these labels. An empty namespace means all."""

    async def find(self, resource: Resource, key: Key) -> Json | None: ...

    async def reply(self, call: ApiRequest, entry_name: str) -> Json | None:
        """Return the reply to a context entry's request, or None if there is no such object.

        The entry must have dropped its previous reply, which no longer counts as held in memory.
        """


async def global_entry(host: ObjectSource, name: str) -> Json | None:
    """Return the host's GlobalContextEntry, in whichever version the host serves."""
    for resource in _GLOBAL_ENTRIES:
        if found := await host.find(resource, Key("", name)):
            return found
    return None


@dataclass(frozen=True)
class ClusterObjectSource:
    """The objects of a live cluster."""

    client: Callable[[], Client]
    """Returns the client for each request, or raises once the cluster must be left alone."""
    _held: dict[str, int] = field(default_factory=dict)
    """The size of each context entry's latest reply."""

    async def now(self) -> datetime:
        return await self.client().now()

    async def discover(self) -> tuple[Catalog, set[str]]:
        served, failed_groups = await survey(self.client())
        stored = (each for each in served if {"list", "delete"} <= each.verbs)
        return {each.resource: each.preferred for each in stored}, failed_groups

    async def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pages = self.client().pages(resource, namespace, selector, metadata_only=metadata_only)
        async for page in pages:
            yield page["items"]
            self.client()  # raises if the sweep must stop

    async def find(self, resource: Resource, key: Key) -> Json | None:
        return await self.client().find(resource, key)

    async def reply(self, call: ApiRequest, entry_name: str) -> Json | None:
        self._held[entry_name] = 0
        try:
            whole, self._held[entry_name] = await self._read_whole(
                call, _HELD_REPLIES - sum(self._held.values()), _PAGE
            )
        except NotFoundError:
            return None
        return whole

    async def _read_whole(
        self, call: ApiRequest, room: int, page_size: int | None
    ) -> tuple[Json, int]:
        """Return the reply and its size. A list is read to its end, or to the call's limit."""
        method, body = ("GET", None) if call.body is None else ("POST", orjson.dumps(call.body))
        headers = {"Content-Type": "application/json"}
        parameters = dict(call.parameters)
        wanted = int(call.parameters.get("limit", 0)) or sys.maxsize
        size = 0
        items: list[Json] = []
        while True:
            if page_size:
                parameters["limit"] = str(min(page_size, wanted - len(items)))
            try:
                raw = await self.client().transport.request(
                    method, call.path, parameters, body, headers, most=room - size + 1
                )
            except ExpiredError:
                if page_size and size:
                    return await self._read_whole(call, room, None)
                raise
            size += len(raw)
            if size > room:
                raise PolicyEvaluationError(
                    "the calls' answers are over 16 MiB together; add a labelSelector"
                )
            if not isinstance(page := decode(raw), dict):
                raise PolicyEvaluationError("the answer is not a JSON object")
            if method == "GET":
                check(shape_at(call.path), page, self.client().transport.server)
            if not (call.right and call.right.verb == "list"):
                return page, size
            items += page.get("items") or []
            if len(items) >= wanted or not (token := dig(page, "metadata", "continue")):
                return page | {"items": items}, size
            parameters["continue"] = token


class FileObjectSource:
    """The objects of files. What is not in them does not exist."""

    def __init__(self) -> None:
        self._objects: dict[Resource, dict[Key, Json]] = {}

    def add(self, obj: Json, default_namespace: str) -> None:
        """Add an object, with its metadata as a server would store it."""
        group, kind, metadata = group_of(obj), obj["kind"], obj["metadata"]
        is_global = (group, kind) == (kyverno.GROUP, _GLOBAL_ENTRIES[0].kind)
        namespaced = not (is_global or is_cluster_scoped(kind, group))
        version = version_of(obj)
        namespace = (metadata.get("namespace") or default_namespace) if namespaced else ""
        stored: Json = {
            "namespace": namespace,
            "managedFields": maps_in(metadata.get("managedFields")),
        }
        for part in metadata.keys() & {"labels", "annotations"}:  # a server stores null as ""
            stored[part] = {name: value or "" for name, value in (metadata[part] or {}).items()}
        obj = obj | {"metadata": metadata | stored}
        resource = Resource(group, version, plural_of(kind), kind, namespaced)
        self._objects.setdefault(resource, {})[Key.of(obj)] = obj

    async def now(self) -> datetime:
        return datetime.now(UTC)

    async def discover(self) -> tuple[Catalog, set[str]]:
        return dict.fromkeys(self._objects, True), set()

    async def pages(
        self, resource: Resource, namespace: str, labels: Labels, *, metadata_only: bool = False
    ) -> AsyncIterator[list[Json]]:
        yield [
            each
            for each in self._listed(resource.group, resource.plural, namespace)
            if labels.items() <= each["metadata"].get("labels", {}).items()
        ]

    async def find(self, resource: Resource, key: Key) -> Json | None:
        namespace = key.namespace if resource.namespaced else ""
        listed = self._listed(resource.group, resource.plural, namespace)
        return next((each for each in listed if Key.of(each).name == key.name), None)

    async def reply(self, call: ApiRequest, entry_name: str) -> Json | None:
        right = call.right
        if right is None or right.subresource or call.body is not None or call.parameters:
            raise PolicyEvaluationError("only a cluster can answer this call")
        namespace = "" if right.resource == "namespaces" else right.namespace
        listed = self._listed(right.group, right.resource, namespace)
        if not right.name:
            return {"items": listed}
        return next((each for each in listed if Key.of(each) == (namespace, right.name)), None)

    def _listed(self, group: str, plural: str, namespace: str) -> list[Json]:
        return [
            obj
            for resource, objects in self._objects.items()
            if (resource.group, resource.plural) == (group, plural)
            for key, obj in objects.items()
            if namespace in ("", key.namespace)
        ]
