"""HTTP to one API server: TLS, proxies, credentials, timeouts, 404 and 429."""

import asyncio
import copy
import errno
import os
import random
import socket
import ssl
import time
import urllib.request
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Self
from urllib.parse import urlencode

import aiohttp
from aiohttp.http import HttpProcessingError
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from yarl import URL

from kubefed_py import __version__
from kubefed_py.kube.connection import Connection, Credential, CredentialsError
from kubefed_py.kube.credentials import Renewal
from kubefed_py.kube.errors import (
    ApiError,
    InvalidReplyError,
    NoCredentialsError,
    TimedOutError,
    TooLargeError,
    UnreachableError,
    UntrustedError,
)
from kubefed_py.kube.fence import FencedBody
from kubefed_py.kube.notfound import is_served, names_target
from kubefed_py.kube.paths import ApiPath
from kubefed_py.kube.ratelimit import TokenBucket
from kubefed_py.kube.wire import decode

REQUEST_TIMEOUT = 30.0
LARGEST_OBJECT = 32 * 2**20
"""In bytes. etcd takes 1.5 MiB by default, which escaping can make six times as long."""
_CONNECT_TIMEOUT = 10.0
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_THROTTLED_TRIES = 4
# Masking a shorter one would garble the words of the message.
_SHORTEST_TOKEN = 8
_LONGEST_RETRY_AFTER = 30
_NETWORK_ERRORS = (
    aiohttp.ClientError,
    HttpProcessingError,
    OSError,
    EOFError,
    ValueError,  # an address that cannot be encoded
    ProxyError,
    ProxyConnectionError,
    ProxyTimeoutError,
)

Params = Mapping[str, str]


class Transport:
    def __init__(self, connection: Connection, limit: TokenBucket | None = None) -> None:
        self.server = connection.server
        self._connection = connection
        self._limit = limit
        self._impersonation: Params = {}
        self._renewal = Renewal(connection.issuer, connection.issued) if connection.issuer else None
        self._identity: tuple[bytes, ssl.SSLContext] | None = None
        self._last_heard: dict[aiohttp.ClientResponse, float] = {}
        try:
            self._base = str(URL(connection.server)).rstrip("/")
            proxy = connection.proxy or _environment_proxy(URL(connection.server))
            socks = proxy if proxy and proxy.startswith("socks5://") else None
            # No pool limit: each watch holds a connection, and callers bound their own requests.
            connector = (
                ProxyConnector.from_url(socks, rdns=True, ssl=connection.tls(), limit=0)
                if socks
                else aiohttp.TCPConnector(ssl=connection.tls(), limit=0, socket_factory=_kept_alive)
            )
        except ValueError:
            raise CredentialsError("the server's or the proxy's URL is not valid") from None
        self._proxy = None if socks else proxy
        headers = {"User-Agent": f"kubefed/{__version__}", "Accept": "application/json"}
        self._session = aiohttp.ClientSession(
            connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
        )

    def acting_as(self, user: str) -> Self:
        """Shares this one's connections, so it needs no closing."""
        other = copy.copy(self)
        other._impersonation = {"Impersonate-User": user}
        return other

    async def close(self) -> None:
        await self._session.close()
        if self._renewal:
            await self._renewal.close()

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
        """Return the body of the answer, cut off after `most` bytes."""
        limits, began = aiohttp.ClientTimeout(total=timeout), time.monotonic()
        try:
            with self._translated(timeout):
                async with await self._send(method, path, params, body, headers, limits) as answer:
                    return await _body(answer, most)
        except TimedOutError:
            self._cut_streams(silent_since=began)
            raise

    async def lines(self, path: str, params: Params, silence: float) -> AsyncGenerator[bytes]:
        """Yield an empty line once the server answers, and then its lines."""
        limits = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)
        with self._translated(REQUEST_TIMEOUT):
            async with asyncio.timeout(REQUEST_TIMEOUT):
                response = await self._send("GET", path, params, None, None, limits)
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

    def _cut_streams(self, *, silent_since: float) -> None:
        """What swallowed a request may have swallowed them too, and a dead watch looks idle.

        TCP keepalive cannot tell, because a proxy answers it. Resuming a watch costs little.
        """
        for response, heard in self._last_heard.items():
            if heard < silent_since:
                response.close()

    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        headers: Params | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Return the successful response. Raise a 404 only if it is the API server's own."""
        send = partial(self._exchange, method, path, params, body, headers, limits)
        for is_repeat in (False, True):
            try:
                return await send()
            except ApiError as error:
                if error.code != 404 or await self._is_absent(
                    error, method, path, limits, is_repeat
                ):
                    raise
            # Discovery answered, so the gateway is back, or a CRD has just been established.
            if method != "GET":
                break
        raise self._unconfirmed()

    async def _is_absent(
        self,
        error: ApiError,
        method: str,
        path: str,
        limits: aiohttp.ClientTimeout,
        is_repeat: bool,
    ) -> bool:
        """Whether a 404 means that what `path` names does not exist."""
        target = ApiPath.parse(path)
        if names_target(error, target):
            return True
        if error.details.get("name"):
            if method in ("GET", "DELETE"):
                raise self._unconfirmed()
            # Admission misses another object, such as a binding's Role. Ours may well exist.
            raise ApiError(HTTPStatus.FAILED_DEPENDENCY.value, {"message": str(error)})
        if is_repeat:
            # Discovery lists no such paths as /openapi, but it was heard between the two 404s.
            return not path.startswith("/api")
        try:
            return not await is_served(target, partial(self._discover, limits), self.server)
        except (ApiError, InvalidReplyError):
            raise self._unconfirmed() from None

    async def _discover(self, limits: aiohttp.ClientTimeout, path: str) -> object:
        async with await self._exchange("GET", path, None, None, None, limits) as answer:
            return decode(await _body(answer, LARGEST_OBJECT))

    def _unconfirmed(self) -> UnreachableError:
        return UnreachableError(
            f"{self.server} answered with HTTP 404, which the API server does not confirm; "
            "check the address, and any gateway before it"
        )

    async def _exchange(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        headers: Params | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        url = URL(f"{self._base}{path}?{urlencode(params or {})}".rstrip("?"), encoded=True)
        headers = {**(headers or {}), **self._impersonation}
        # Not among the session's headers: aiohttp also sends those to a proxy, in the clear.
        if self._connection.token:
            headers = {**headers, "Authorization": f"Bearer {self._connection.token}"}
        tries, renewed = 0, False
        while True:
            if self._limit:
                await self._limit.wait()
            credential, tls = await self._credential()
            if credential and credential.authorization:
                headers = {**headers, "Authorization": credential.authorization}
            response = await self._session.request(
                method,
                url,
                data=None if body is None else FencedBody(body),
                ssl=tls or True,
                headers=headers,
                timeout=limits,
                proxy=self._proxy,
                server_hostname=self._connection.server_name,
                allow_redirects=False,
            )
            if response.status < 300:
                return response
            async with response:
                error = ApiError.from_response(response.status, await _without_token(response))
            if response.status == 401 and self._renewal and credential and not renewed:
                self._renewal.refused(credential)
                renewed = True
                continue
            tries += 1
            if response.status != 429 or tries == _THROTTLED_TRIES:
                raise error
            await asyncio.sleep(_retry_after(response.headers.get("Retry-After", "")))

    async def _credential(self) -> tuple[Credential | None, ssl.SSLContext | None]:
        """Connections are pooled by TLS context, so a new certificate gets new ones."""
        if self._renewal is None:
            return None, None
        try:
            credential = await self._renewal.current()
            if not (certificate := credential.certificate):
                return credential, None
            if self._identity is None or self._identity[0] != certificate:
                renewed = replace(self._connection, certificate=certificate, key=credential.key)
                self._identity = certificate, renewed.tls()
        except CredentialsError as error:
            raise NoCredentialsError(str(error)) from None
        return credential, self._identity[1]

    @contextmanager
    def _translated(self, timeout: float) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise TimedOutError(f"{self.server} did not answer within {timeout:g}s") from None
        except _NETWORK_ERRORS as error:
            failure = (
                UntrustedError if isinstance(error, aiohttp.ClientSSLError) else UnreachableError
            )
            raise failure(f"cannot reach {self.server}: {_cause(error)}") from None


async def _body(response: aiohttp.ClientResponse, most: int) -> bytes:
    chunks = []
    while most > 0 and (chunk := await response.content.readany()):
        chunks.append(chunk[:most])
        most -= len(chunk)
    return b"".join(chunks)


async def _without_token(response: aiohttp.ClientResponse) -> bytes:
    """A gateway's error page may repeat the headers of the request."""
    token = response.request_info.headers.get("Authorization", "").partition(" ")[2].encode()
    body = await _body(response, LARGEST_OBJECT)
    return body.replace(token, b"***") if len(token) >= _SHORTEST_TOKEN else body


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket that notices within a minute when the other end has silently gone."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _cause(error: Exception) -> str:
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
    if isinstance(error, aiohttp.ClientProxyConnectionError | ProxyError | ProxyConnectionError):
        return "the proxy cannot be reached, or refused"
    if isinstance(error, UnicodeError | aiohttp.InvalidURL):
        return "its address, or its proxy's, is not valid"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno).lower()
    return "the connection broke"


def _retry_after(header: str) -> float:
    wanted = int(header) if header.isdecimal() else 1
    return min(wanted, _LONGEST_RETRY_AFTER) * random.uniform(1, 1.25)


def _environment_proxy(server: URL) -> str | None:
    # Resolved once: aiohttp's trust_env would look it up in a thread for every request.
    host = server.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(server.scheme)
