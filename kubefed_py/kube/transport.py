"""Requests to one API server, through kubernetes_asyncio's ApiClient.

This adds what client-go has and the library lacks: timeouts, rate limits, retries, renewal after a
401, replies of bounded size, and typed errors.

Callers take a 404 for absence, and drop finalizers on it, so a gateway's must never pass for one.
The API server's NotFound for an object names that object. For a type that it does not serve, it
answers as a gateway would, so discovery must confirm that, each time: a CRD may come at any moment.
"""

import asyncio
import copy
import errno
import os
import random
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

import aiohttp
from aiohttp import ClientResponse, ClientTimeout
from aiohttp.http import HttpProcessingError
from kubernetes_asyncio.client import ApiClient

from kubefed_py.kube.apiclient import SOCKS_ERRORS, RawApiClient
from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.errors import (
    ApiError,
    InvalidReplyError,
    NoCredentialsError,
    NotFoundError,
    TimedOutError,
    TooLargeError,
    UnreachableError,
    UntrustedError,
)
from kubefed_py.kube.flowcontrol import LONGEST_WAIT, TokenBucket, next_wait
from kubefed_py.kube.replies import ApiGroupList, ApiResourceList, ApiVersions, R, check
from kubefed_py.kube.wire import ApiPath, decode
from kubefed_py.objects import Resource
from kubefed_py.redact import MASK

REQUEST_TIMEOUT = 30.0
LARGEST_OBJECT = 32 * 2**20
"""In bytes. etcd takes 1.5 MiB by default, which escaping can make six times as long."""
_USUAL_LIMITS = ClientTimeout(total=REQUEST_TIMEOUT)
_CONNECT_TIMEOUT = 10.0
# Masking a shorter one would garble the words of the message.
_SHORTEST_TOKEN = 8
_NETWORK_ERRORS = (
    aiohttp.ClientError,
    HttpProcessingError,
    OSError,
    EOFError,
    ValueError,  # an address that cannot be encoded
    *SOCKS_ERRORS,
)

Params = Mapping[str, str]


@dataclass(slots=True)
class Request:
    """One request, however often it has to be sent."""

    method: str
    path: str
    params: Params | None = None
    body: bytes | None = None
    headers: Params | None = None
    limits: ClientTimeout = _USUAL_LIMITS
    warnings: list[str] = field(default_factory=list)
    """Gains the `Warning` headers of each answer."""
    etag: str | None = None
    """Gains the `ETag` header of the answer."""
    date: str | None = None
    """Gains its `Date` header."""


class Transport:
    """Sends requests to any path of one server, and returns their bodies as bytes."""

    def __init__(
        self,
        target: Connection | ApiClient,
        limit: TokenBucket | None = None,
        longest_wait: float = LONGEST_WAIT,
    ) -> None:
        """If `target` is an ApiClient, `close` leaves it open."""
        self._api = RawApiClient(target)
        self.server = self._api.server
        self._limit = limit
        self._longest_wait = longest_wait
        self._headers = {"Accept": "application/json"}
        self._last_heard: dict[ClientResponse, float] = {}

    def acting_as(self, user: str) -> Self:
        """Return a transport that impersonates `user`. It shares this one's connections."""
        other = copy.copy(self)
        other._headers = {**self._headers, "Impersonate-User": user}
        return other

    async def close(self) -> None:
        await self._api.close()

    async def request(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: bytes | None = None,
        headers: Params | None = None,
        timeout: float = REQUEST_TIMEOUT,
        most: int = LARGEST_OBJECT,
    ) -> bytes:
        """Like `send`, for a caller that does not need the server's warnings."""
        limits = ClientTimeout(total=timeout)
        return await self.send(Request(method, path, params, body, headers, limits), most)

    async def send(self, request: Request, most: int = LARGEST_OBJECT) -> bytes:
        """Return the body of the answer, cut off after `most` bytes."""
        began = time.monotonic()
        try:
            with self._translated(request.limits.total or REQUEST_TIMEOUT):
                async with await self._open(request) as answer:
                    return await _body(answer, most)
        except TimedOutError:
            self._cut_streams(silent_since=began)
            raise

    async def lines(self, path: str, params: Params, silence: float) -> AsyncGenerator[bytes]:
        """Yield an empty line once the server answers, and then its lines."""
        limits = ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)
        with self._translated(REQUEST_TIMEOUT):
            async with asyncio.timeout(REQUEST_TIMEOUT):
                response = await self._open(Request("GET", path, params, limits=limits))
        self._last_heard[response] = time.monotonic()
        try:
            with self._translated(silence):
                async with response:
                    yield b""
                    unfinished = bytearray()
                    async for chunk in response.content.iter_any():
                        self._last_heard[response] = time.monotonic()
                        *whole, rest = chunk.split(b"\n")
                        for line in whole:
                            if line or unfinished:
                                yield b"".join((unfinished, line))
                            unfinished.clear()
                        unfinished += rest
                        if len(unfinished) > LARGEST_OBJECT:
                            raise TooLargeError(self.server)
        finally:
            del self._last_heard[response]

    def cut_watches(self, resource: Resource) -> None:
        """Close the watches of one type. Their informers resume them."""
        for response in self._last_heard:
            path = response.url.path
            if f"{resource.root}/" in path and path.endswith(f"/{resource.plural}"):
                response.close()

    def _cut_streams(self, *, silent_since: float) -> None:
        """Close the watches that have been silent since a request that timed out was sent.

        A dead watch looks idle, and a proxy answers TCP keepalive. Resuming a watch costs little.
        """
        for response, heard in self._last_heard.items():
            if heard < silent_since:
                response.close()

    async def _open(self, request: Request) -> ClientResponse:
        """Return the successful response. Raise a 404 only if it is the API server's own."""
        for is_repeat in (False, True):
            try:
                return await self._exchange(request)
            except NotFoundError as error:
                if await self._is_absent(error, request, is_repeat):
                    raise
            # Discovery answered, so the gateway is back, or a CRD has just been established.
            if request.method != "GET":
                break
        raise self._unconfirmed()

    async def _is_absent(self, error: ApiError, request: Request, is_repeat: bool) -> bool:
        """Whether a 404 means that what the request names does not exist."""
        target = ApiPath.parse(request.path)
        if error.name:
            is_ours = error.name == target.name
            is_its_namespace = (error.kind, error.name) == ("namespaces", target.namespace)
            if error.reason == "NotFound" and (is_ours or is_its_namespace):
                return True
            if request.method in ("GET", "DELETE"):
                raise self._unconfirmed()
            # Admission misses another object, such as a binding's Role. Ours may well exist.
            raise ApiError(HTTPStatus.FAILED_DEPENDENCY.value, {"message": str(error)})
        if is_repeat:
            # Discovery lists no such paths as /openapi, but it was heard between the two 404s.
            return not request.path.startswith("/api")
        try:
            return not await self._is_served(target, request.limits)
        except (ApiError, InvalidReplyError):
            raise self._unconfirmed() from None

    async def _is_served(self, target: ApiPath, limits: ClientTimeout) -> bool:
        """Whether discovery lists the group, version and resource that `target` names, if any.

        The groups come first. They settle the usual case, a missing CRD, in one small request.
        """

        async def get(shape: type[R], path: str) -> R:
            async with await self._exchange(Request("GET", path, limits=limits)) as answer:
                return check(shape, decode(await _body(answer, LARGEST_OBJECT)), self.server)

        if target.group:
            versions = (await get(ApiGroupList, "/apis")).versions.get(target.group, [])
        else:
            versions = (await get(ApiVersions, "/api")).versions
        if not target.version:
            return bool(versions)
        if target.version not in versions or not target.plural:
            return target.version in versions
        served = Resource(target.group, target.version, "", "")
        listed = await get(ApiResourceList, served.root)
        if listed.group_version != served.api_version:
            raise InvalidReplyError(self.server)
        wanted = f"{target.plural}/{target.subresource}".rstrip("/")
        return any(
            each.name == wanted and _fits_scope(target, namespaced=each.namespaced)
            for each in listed.resources or ()
        )

    def _unconfirmed(self) -> UnreachableError:
        return UnreachableError(
            f"{self.server} answered with HTTP 404, which the API server does not confirm; "
            "check the address, and any gateway before it"
        )

    async def _exchange(self, request: Request) -> ClientResponse:
        """Return the successful response, after any retries that the server asks for."""
        waits: list[float] = []
        renewed = False
        while True:
            if self._limit:
                await self._limit.wait()
            try:
                credential = await self._api.authenticate()
            except CredentialsError as cause:
                raise NoCredentialsError(str(cause)) from None
            response: ClientResponse = await self._api.call_api(
                request.path,
                request.method,
                query_params=request.params,
                header_params={**self._headers, **(request.headers or {})},
                body=request.body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=request.limits,
            )
            request.warnings += response.headers.getall("Warning", ())
            request.etag = response.headers.get("ETag")
            request.date = response.headers.get("Date")
            if response.status < 300:
                return response
            async with response:
                error = ApiError.from_response(response.status, await _without_token(response))
            if response.status == 401 and self._api.renewal and credential and not renewed:
                self._api.renewal.refused(credential)
                renewed = True
                continue
            asked = response.headers.get("Retry-After", "")
            timeout = request.limits.total or REQUEST_TIMEOUT
            wait = next_wait(response.status, asked, waits, timeout, self._longest_wait)
            if wait is None:
                if response.status == 401:  # the server says only "Unauthorized"
                    error.args = (f"{error}: {self.server} refuses the credentials; renew them",)
                raise error
            waits.append(wait)
            await asyncio.sleep(wait * random.uniform(1, 1.25))

    @contextmanager
    def _translated(self, timeout: float) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise TimedOutError(f"{self.server} did not answer within {timeout:g}s") from None
        except aiohttp.ClientSSLError as error:
            raise UntrustedError(f"cannot reach {self.server}: {cause_of(error)}") from None
        except _NETWORK_ERRORS as error:
            raise UnreachableError(f"cannot reach {self.server}: {cause_of(error)}") from None


async def _body(response: ClientResponse, most: int) -> bytes:
    chunks = []
    while most > 0 and (chunk := await response.content.readany()):
        chunks.append(chunk[:most])
        most -= len(chunk)
    return b"".join(chunks)


async def _without_token(response: ClientResponse) -> bytes:
    """Return an error's body with our token masked, as a gateway's page may repeat headers."""
    token = response.request_info.headers.get("Authorization", "").partition(" ")[2].encode()
    body = await _body(response, LARGEST_OBJECT)
    return body.replace(token, MASK.encode()) if len(token) >= _SHORTEST_TOKEN else body


def cause_of(error: Exception) -> str:
    """Say why, without aiohttp's text: it holds addresses of objects and the proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "verification failed")
        return f"its certificate is not trusted: {reason}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, (aiohttp.ClientProxyConnectionError, *SOCKS_ERRORS)):
        return "the proxy cannot be reached, or refused"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "the connection timed out"
    if isinstance(error, UnicodeError | aiohttp.InvalidURL):
        return "its address, or its proxy's, is not valid"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno).lower()
    return "the connection broke"


def _fits_scope(target: ApiPath, *, namespaced: bool) -> bool:
    return namespaced if target.namespace else not (namespaced and target.name)
