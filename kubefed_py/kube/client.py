"""The Kubernetes verbs, on plain dicts."""

import copy
import random
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Self

import orjson

from kubefed_py.kube import replies
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.discretion import discreet
from kubefed_py.kube.errors import ApiError, InvalidReplyError, TooLargeError
from kubefed_py.kube.paths import ApiPath
from kubefed_py.kube.ratelimit import TokenBucket
from kubefed_py.kube.transport import LARGEST_OBJECT, Params, Transport
from kubefed_py.kube.wire import decode, encode_for_apply
from kubefed_py.objects import Json, Key, Resource

OPENED = "OPENED"
"""The first event of every watch. It says that the server has accepted the request."""
_PAGE_SIZE = 250
_LARGEST_PAGE = 4 * LARGEST_OBJECT
# An aggregated API server may have only whole objects to give.
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_WATCH_SECONDS = (300, 600)
_WATCH_SLACK = 30


class Client:
    """One API server. Every method raises RequestError on failure."""

    def __init__(
        self, connection: Connection, manager: str, limit: TokenBucket | None = None
    ) -> None:
        self.transport = Transport(connection, limit)
        self._manager = manager

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.transport.close()

    def acting_as(self, user: str) -> Self:
        """A client that impersonates `user`, for as long as this one is open."""
        other = copy.copy(self)
        other.transport = self.transport.acting_as(user)
        return other

    async def read(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> Json:
        """GET any path that answers with JSON."""
        answer = await self.transport.request(
            "GET", path, params, headers=headers, most=_LARGEST_PAGE
        )
        reply = self._decode(answer, _LARGEST_PAGE)
        self._check(replies.shape_at(path), reply)
        return reply

    async def get(self, resource: Resource, key: Key) -> Json:
        reply = self._decode(await self.transport.request("GET", resource.path(key)))
        return self._object(resource, replies.StoredObject, reply, key.name)

    async def find(self, resource: Resource, key: Key) -> Json | None:
        """Like `get`, but None if the object or its whole type is absent."""
        try:
            return await self.get(resource, key)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def pages(
        self,
        resource: Resource,
        namespace: str = "",
        selector: str = "",
        *,
        metadata_only: bool = False,
    ) -> AsyncIterator[Json]:
        """List a page at a time. Items get the `apiVersion` and `kind` that lists leave out."""
        limit, params = _PAGE_SIZE, {"labelSelector": selector}
        headers = {"Accept": _METADATA_LIST} if metadata_only else None
        path = resource.collection(namespace)
        while True:
            try:
                page = await self.read(path, {"limit": str(limit), **params}, headers)
            except TooLargeError:
                if not (limit := limit // 10):
                    raise
                continue
            page["items"] = [_typed(resource, item) for item in page.get("items") or ()]
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            if token == params.get("continue"):
                raise InvalidReplyError(self.transport.server)
            params["continue"] = token

    async def items(
        self, resource: Resource, namespace: str = "", selector: str = ""
    ) -> list[Json]:
        pages = self.pages(resource, namespace, selector)
        return [item async for page in pages for item in page["items"]]

    async def watch(
        self, resource: Resource, version: str, namespace: str = "", selector: str = ""
    ) -> AsyncGenerator[tuple[str, Json]]:
        """Yield (event type, object) from `version` on, until the server ends the stream."""
        duration = random.randint(*_WATCH_SECONDS)
        params = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(duration),
            "labelSelector": selector,
        }
        path = resource.collection(namespace)
        async with aclosing(self.transport.lines(path, params, duration + _WATCH_SLACK)) as lines:
            async for line in lines:
                yield self._event(resource, self._decode(line)) if line else (OPENED, {})

    async def create(self, resource: Resource, obj: Json, *, dry_run: bool = False) -> Json:
        path = resource.collection(obj["metadata"].get("namespace", ""))
        return await self._write(resource, "POST", path, orjson.dumps(obj), "json", dry_run)

    async def replace(self, resource: Resource, obj: Json, *, dry_run: bool = False) -> Json:
        path = resource.path(Key.of(obj))
        return await self._write(resource, "PUT", path, orjson.dumps(obj), "json", dry_run)

    async def apply(self, resource: Resource, obj: Json, *, dry_run: bool = False) -> Json:
        """A forced server-side apply."""
        path, body = resource.path(Key.of(obj)), encode_for_apply(obj)
        return await self._write(
            resource, "PATCH", path, body, "apply-patch+yaml", dry_run, force="true"
        )

    async def patch(
        self, resource: Resource, key: Key, patch: Json | list[Json], subresource: str = ""
    ) -> Json:
        """A merge patch if `patch` is a map, a JSON Patch if it is a list."""
        form = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        path = f"{resource.path(key)}/{subresource}" if subresource else resource.path(key)
        return await self._write(resource, "PATCH", path, orjson.dumps(patch), form)

    async def set_status(self, resource: Resource, key: Key, uid: str, status: Json) -> Json:
        """Replace the whole status, unless another object has taken the name."""
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        return await self.patch(resource, key, patch, "status")

    async def delete(self, resource: Resource, key: Key, **options: Any) -> Json | None:
        """Return the object if it lingers, a Status if it went, and None if it was absent."""
        body = orjson.dumps({"propagationPolicy": "Background", **options})
        headers = {"Content-Type": "application/json"}
        try:
            with discreet(resource):
                answer = await self.transport.request(
                    "DELETE", resource.path(key), None, body, headers
                )
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        reply = self._decode(answer)
        if reply.get("kind") == "Status":
            self._check(replies.Success, reply)
            return reply
        return self._object(resource, replies.NamedObject, reply, key.name)

    async def _write(
        self,
        resource: Resource,
        method: str,
        path: str,
        body: bytes,
        form: str,
        dry_run: bool = False,
        **params: str,
    ) -> Json:
        params["fieldManager"] = self._manager
        if dry_run:
            params["dryRun"] = "All"
        headers = {"Content-Type": f"application/{form}"}
        with discreet(resource):
            answer = await self.transport.request(method, path, params, body, headers)
        shape: type[replies.Object] = replies.NamedObject if dry_run else replies.StoredObject
        if method == "POST" and (resource.kind == "Binding" or resource.kind.endswith("Review")):
            shape = replies.Object  # these are never stored
        return self._object(resource, shape, self._decode(answer), ApiPath.parse(path).name)

    def _event(self, resource: Resource, event: Json) -> tuple[str, Json]:
        match event:
            case {"type": "ADDED" | "MODIFIED" | "DELETED" as kind, "object": obj}:
                return kind, self._object(resource, replies.StoredObject, obj)
            case {"type": "BOOKMARK", "object": obj}:
                self._check(replies.Bookmark, obj)
                return "BOOKMARK", obj
            # A 404 would go unconfirmed here. If the type has gone, the next list says so.
            case {"type": "ERROR", "object": {"code": int(code)} as status} if code != 404:
                raise ApiError(code, status)
        raise InvalidReplyError(self.transport.server)

    def _object(
        self, resource: Resource, shape: type[replies.Object], reply: Json, name: str = ""
    ) -> Json:
        """Return `reply`, having checked its shape, and that it has the `name` if one is given."""
        if name not in ("", self._check(shape, reply).metadata.name):
            raise InvalidReplyError(self.transport.server)
        return _typed(resource, reply)

    def _check(self, shape: type[replies.R], reply: Json) -> replies.R:
        return replies.check(shape, reply, self.transport.server)

    def _decode(self, body: bytes, most: int = LARGEST_OBJECT) -> Json:
        if len(body) >= most:
            raise TooLargeError(self.transport.server)
        if not isinstance(reply := decode(body), dict):
            raise InvalidReplyError(self.transport.server)
        return reply


def _typed(resource: Resource, obj: Json) -> Json:
    obj.setdefault("apiVersion", resource.api_version)
    obj.setdefault("kind", resource.kind)
    return obj
