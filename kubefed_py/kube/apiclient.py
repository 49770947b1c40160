"""kubernetes_asyncio's ApiClient, with our overrides.

tests/kube/test_library.py shows each shortfall in the bare library, and fails once one is mended.
"""

import os
import socket
import ssl
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import aiohttp
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from kubernetes_asyncio.client import ApiClient, Configuration
from yarl import URL

from kubefed_py import __version__
from kubefed_py.kube.connection import Connection, Credential, CredentialsError, bearer
from kubefed_py.kube.credentials import Renewal
from kubefed_py.kube.fence import FencedBody
from kubefed_py.kube.proxies import proxy_for

SOCKS_ERRORS = (ProxyError, ProxyConnectionError, ProxyTimeoutError)
"""These are no `aiohttp.ClientError`."""
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class RawApiClient(ApiClient):
    """An ApiClient that sends bytes as they are, and leaves each response unread."""

    def __init__(self, target: Connection | ApiClient) -> None:
        """Open a session for a connection, or borrow the session and settings of a client."""
        # The library's constructor would open a session of its own, with its own TLS context.
        self._own = target if isinstance(target, Connection) else None
        self.renewal: Renewal | None = None
        self._credential: Credential | None = None
        self._tls: ssl.SSLContext | None = None
        """Replaces the session's. Connections are pooled by context, so this opens new ones."""
        if isinstance(target, Connection):
            self.server = target.server
            self.configuration, self._session = _open(target)
            self.default_headers = {"User-Agent": f"kubefed/{__version__}"}
            self.cookie = ""
            if target.issuer:
                self.renewal = Renewal(target.issuer, target.issued)
        else:
            self.server = str(target.configuration.host)
            self.configuration = target.configuration
            self._session = target.rest_client.pool_manager
            self.default_headers = target.default_headers
            self.cookie = target.cookie

    async def close(self) -> None:
        """Close the session, unless it is borrowed."""
        if self._own:
            await self._session.close()
        if self.renewal:
            await self.renewal.close()

    async def authenticate(self) -> Credential | None:
        """Return the issuer's current credential, if there is one, and use it from now on."""
        if not (self.renewal and self._own):
            return None
        credential = await self.renewal.current()
        if credential != self._credential:
            renewed = replace(self._own, certificate=credential.certificate, key=credential.key)
            self._tls = renewed.tls() if credential.certificate else None
            header = credential.authorization
            self.configuration.api_key = {"BearerToken": header} if header else {}
            self._credential = credential
        return credential

    def sanitize_for_serialization(self, obj: Any) -> Any:
        """Skip the search for models, which costs CPU. We pass only strings and bytes."""
        return obj

    async def request(
        self,
        method: str,
        url: str,
        query_params: Any = None,
        headers: Any = None,
        post_params: Any = None,
        body: bytes | None = None,
        _preload_content: bool = False,
        _request_timeout: Any = None,
    ) -> aiohttp.ClientResponse:
        if query_params:
            url = f"{url}?{_query(*query_params)}"
        return await self._session.request(
            method,
            URL(url, encoded=True),  # or an object named `..` would be taken for its namespace
            data=None if body is None else FencedBody(body),
            headers=headers,
            timeout=_request_timeout,
            ssl=self._tls or True,
            server_hostname=self.configuration.tls_server_name,
            proxy=self.configuration.proxy or None,
            proxy_headers=self.configuration.proxy_headers,
            allow_redirects=False,
            # Each warning is a header. A server may send 4,096 characters, in one or in many.
            max_field_size=2**15,
            max_headers=1024,
        )


@lru_cache(maxsize=16)  # all writes have the same few
def _query(*params: tuple[str, str]) -> str:
    return urlencode(params)


def _open(connection: Connection) -> tuple[Configuration, aiohttp.ClientSession]:
    """Return the library's settings for a connection, and a new session."""
    try:
        server = URL(connection.server)
        proxy = URL(connection.proxy or "") or proxy_for(server, os.environ)
        connector = _connector(proxy, connection.tls())
    except ValueError:
        raise CredentialsError("the server's or the proxy's URL is not valid") from None
    configuration = Configuration(str(server).rstrip("/"))
    configuration.tls_server_name = connection.server_name
    if proxy and not isinstance(connector, ProxyConnector):
        configuration.proxy = str(proxy)
    if connection.token:
        configuration.api_key["BearerToken"] = bearer(connection.token)
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    return configuration, session


def _connector(proxy: URL | None, tls: ssl.SSLContext) -> aiohttp.TCPConnector:
    # No pool limit: each watch holds a connection, and callers bound their own requests.
    if proxy and proxy.scheme == "socks5":
        return ProxyConnector.from_url(str(proxy), rdns=True, ssl=tls, limit=0)
    return aiohttp.TCPConnector(socket_factory=_kept_alive, ssl=tls, limit=0)


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket that notices within a minute when the other end has silently gone."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock
