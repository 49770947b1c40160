"""The Kubernetes verbs, on plain dicts."""

import copy
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self

import orjson
from kubernetes_asyncio.client import ApiClient

from kubefed_py.kube import replies, tables, warnings
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import (
    ApiError,
    ExpiredError,
    ForbiddenError,
    InvalidReplyError,
    NotFoundError,
    TooLargeError,
)
from kubefed_py.kube.flowcontrol import LONGEST_WAIT, TokenBucket
from kubefed_py.kube.redaction import without_quotations
from kubefed_py.kube.transport import LARGEST_OBJECT, Params, Request, Transport
from kubefed_py.kube.wire import ApiPath, decode, encode_for_apply
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.redact import SECRET_KINDS

OPENED = "OPENED"
"""The first event of every watch. It says that the server has accepted the request."""
_PAGE_SIZE = 250
_LARGEST_PAGE = 4 * LARGEST_OBJECT
# An aggregated API server may have only whole objects to give.
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_WATCH_SECONDS = (300, 600)
_WATCH_SLACK = 30


class Client:
    """The Kubernetes verbs for one API server. Every method raises RequestError on failure."""

    def __init__(
        self,
        target: Connection | ApiClient,
        manager: str,
        limit: TokenBucket | None = None,
        longest_wait: float = LONGEST_WAIT,
    ) -> None:
        """`manager` is the field manager. A `Retry-After` is cut to `longest_wait` seconds."""
        self.transport = Transport(target, limit, longest_wait)
        self._manager = manager

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.transport.close()

    def acting_as(self, user: str) -> Self:
        """Return a client that impersonates `user`, for as long as this one is open."""
        other = copy.copy(self)
        other.transport = self.transport.acting_as(user)
        return other

    async def read(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> Json:
        """GET any path that answers with JSON. A Table comes as `tables.as_list` gives it."""
        request = Request("GET", path, params, headers=headers)
        reply = self._decode(await self.transport.send(request, _LARGEST_PAGE), _LARGEST_PAGE)
        if headers == tables.AS_TABLE and tables.is_table(reply):
            return tables.as_list(reply, self.transport.server)
        self._check(replies.shape_at(path), reply)
        return reply

    async def now(self) -> datetime:
        """Return the time by the server's clock, to the second."""
        request = Request("GET", "/version")
        with suppress(ForbiddenError):  # a refusal has a date too
            await self.transport.send(request)
        try:
            return parsedate_to_datetime(request.date or "").replace(tzinfo=UTC)
        except ValueError:
            raise InvalidReplyError(self.transport.server) from None

    async def get(self, resource: Resource, key: Key) -> Json:
        reply = await self._send(resource, Request("GET", resource.path(key)))
        return self._object(resource, replies.StoredObject, reply, key.name)

    async def find(self, resource: Resource, key: Key) -> Json | None:
        """Like `get`, but None if the object or its whole type is absent."""
        try:
            return await self.get(resource, key)
        except NotFoundError:
            return None

    async def view(self, resource: Resource, key: Key, *, as_table: bool = False) -> Json:
        """Return one object as `pages` would. Unlike `get`, it takes one that is not stored."""
        reply = await self.read(resource.path(key), headers=tables.AS_TABLE if as_table else None)
        match reply:
            case {"metadata": {"name": key.name}}:
                return _typed(resource, reply)
            case {"items": [{"metadata": {"name": key.name}} as row]}:
                return _typed(resource, row)
        raise InvalidReplyError(self.transport.server)

    async def pages(
        self,
        resource: Resource,
        namespace: str = "",
        selector: str = "",
        *,
        fields: str = "",
        metadata_only: bool = False,
        as_table: bool = False,
        start_over: Callable[[], None] | None = None,
    ) -> AsyncGenerator[Json]:
        """List a page at a time. Items get the `apiVersion` and `kind` that lists leave out.

        If the continue token expires, the list is read again in one piece, as client-go's pager
        does, and only the items not yet given follow. A caller that needs the state at a single
        version passes `start_over`, which must forget the pages so far, and then gets every item.

        With `as_table`, an item is only good for its metadata and for `tables.cells_of`.
        """
        path = resource.collection(namespace)
        headers = {"Accept": _METADATA_LIST} if metadata_only else None
        headers = tables.AS_TABLE if as_table else headers
        selectors = {"labelSelector": selector, "fieldSelector": fields}
        given: set[Key] = set()
        limit, token, expiry = _PAGE_SIZE, "", None
        while True:
            size = "" if expiry else str(limit)
            params = {"limit": size, **selectors, "continue": token}
            try:
                page = await self.read(path, {k: v for k, v in params.items() if v}, headers)
            except TooLargeError:
                if expiry:
                    raise expiry from None
                if not (limit := limit // 10):
                    raise
                continue
            except ExpiredError as error:
                if expiry or not token:
                    raise
                token, expiry = "", error
                if start_over:
                    start_over()
                continue
            page["items"] = [_typed(resource, item) for item in page.get("items") or ()]
            if expiry:
                page["items"] = [item for item in page["items"] if Key.of(item) not in given]
            elif not start_over:
                given.update(map(Key.of, page["items"]))
            yield page
            if not (following := page["metadata"].get("continue")):
                return
            if following == token:
                raise InvalidReplyError(self.transport.server)
            token = following

    async def items(
        self, resource: Resource, namespace: str = "", selector: str = "", *, fields: str = ""
    ) -> list[Json]:
        """Return all the objects of a type, as they were at one moment."""
        found: list[Json] = []
        pages = self.pages(resource, namespace, selector, fields=fields, start_over=found.clear)
        async for page in pages:
            found += page["items"]
        return found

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
        """Send a forced server-side apply."""
        path, body = resource.path(Key.of(obj)), encode_for_apply(obj)
        return await self._write(
            resource, "PATCH", path, body, "apply-patch+yaml", dry_run, force="true"
        )

    async def patch(
        self, resource: Resource, key: Key, patch: Json | list[Json], subresource: str = ""
    ) -> Json:
        """Send a merge patch if `patch` is a map, and a JSON Patch if it is a list."""
        form = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        path = f"{resource.path(key)}/{subresource}" if subresource else resource.path(key)
        return await self._write(resource, "PATCH", path, orjson.dumps(patch), form)

    async def set_status(
        self, resource: Resource, key: Key, uid: str, status: Json, *, version: str = ""
    ) -> Json:
        """Replace the whole status, unless another object has taken the name.

        With a `version`, raise ConflictError if the object has changed in any way since then.
        """
        if version:
            lock = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
        else:
            lock = {"op": "test", "path": "/metadata/uid", "value": uid}
        patch: list[Json] = [lock, {"op": "add", "path": "/status", "value": status}]
        return await self.patch(resource, key, patch, "status")

    async def delete(self, resource: Resource, key: Key, **options: Any) -> Json | None:
        """Return the object if it lingers, a Status if it went, and None if it was absent."""
        body = orjson.dumps({"propagationPolicy": "Background", **options})
        path, headers = resource.path(key), {"Content-Type": "application/json"}
        try:
            reply = await self._send(resource, Request("DELETE", path, None, body, headers))
        except NotFoundError:
            return None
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
        reply = await self._send(resource, Request(method, path, params, body, headers))
        shape: type[replies.Object] = replies.NamedObject if dry_run else replies.StoredObject
        if method == "POST" and (resource.kind == "Binding" or resource.kind.endswith("Review")):
            shape = replies.Object  # these are never stored
        return self._object(resource, shape, reply, ApiPath.parse(path).name)

    async def _send(self, resource: Resource, request: Request) -> Json:
        """Return the reply to a request for one object, and pass on the server's warnings.

        Every write passes here, so no refusal quotes a Secret.
        """
        reply: Json = {}
        try:
            reply = self._decode(await self.transport.send(request))
        except ApiError as error:
            if request.method != "GET":
                error.args = (without_quotations(str(error), resource),)
            raise
        finally:
            warnings.pass_on(request.warnings, reply, secret=resource.kind in SECRET_KINDS)
        return reply

    def _event(self, resource: Resource, event: Json) -> tuple[str, Json]:
        match event:
            case {"type": "ADDED" | "MODIFIED" | "DELETED" as kind, "object": obj}:
                return kind, self._object(resource, replies.StoredObject, obj)
            case {"type": "BOOKMARK", "object": obj}:
                self._check(replies.Bookmark, obj)
                return "BOOKMARK", obj
            # A 404 would go unconfirmed here. If the type has gone, the next list says so.
            case {"type": "ERROR", "object": {"code": int(code)} as status} if code != 404:
                raise ApiError.from_status(code, status)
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
