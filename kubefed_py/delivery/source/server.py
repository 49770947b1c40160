"""Requests to a chart repository or registry, whose credentials go to no other origin."""

import asyncio
import base64
import hashlib
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import orjson
from aiohttp_socks import ProxyConnector
from yarl import URL

from kubefed_py.api.model import FieldError
from kubefed_py.delivery.source.archive import LARGEST_SOURCE
from kubefed_py.kube.apiclient import SOCKS_ERRORS
from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.proxies import proxy_for
from kubefed_py.kube.transport import cause_of
from kubefed_py.objects import Json, dig

REPOSITORY = "spec.chart.repository"
SECRET = "spec.chart.secretRef"
_DOCKER_CONFIG = ".dockerconfigjson"
DOCKER_HUB = ("registry-1.docker.io", "docker.io", "index.docker.io")
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_LARGEST_REPLY = 4 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10.0)


class Server:
    """An origin, and the Secret that opens it."""

    def __init__(self, url: URL, secret: Mapping[str, str], *, insecure: bool = False) -> None:
        self.url, self.secret = url, secret
        self._allows_http = insecure or url.scheme == "http"
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self.authorization: str | None = None
        """The header that requests to the origin get."""

    def is_own(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.url.scheme, self.url.host, self.url.port)

    def check_scheme(self, url: URL) -> None:
        if url.scheme != "https" and not (url.scheme == "http" and self._allows_http):
            problem = f"{self.url.host} sends us on to an address that is not HTTPS"
            raise FieldError(REPOSITORY, f"{problem}; have it corrected, or set insecure: true")

    def basic(self) -> str | None:
        """Return the Authorization header for the Secret's user name and password, if any."""
        pair = ":".join(self.secret.get(key, "").strip() for key in ("username", "password"))
        if pair == ":" and _DOCKER_CONFIG in self.secret:
            pair = _docker_login(self.secret[_DOCKER_CONFIG], self.url)
        encoded = base64.b64encode(pair.encode(errors="replace")).decode()
        return None if pair == ":" else f"Basic {encoded}"

    @asynccontextmanager
    async def get(
        self, url: URL, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the response, whatever its status, after any redirects."""
        try:
            for _ in range(_MOST_REDIRECTS):
                async with self._request(url, dict(headers or {})) as response:
                    if response.status not in _REDIRECTS:
                        yield response
                        return
                    # As it is, since it may be signed.
                    url = url.join(URL(response.headers.get("Location", ""), encoded=True))
        except (aiohttp.ClientError, ValueError, *SOCKS_ERRORS) as error:
            raise FieldError(REPOSITORY, _unreachable(url, error)) from None
        raise FieldError(REPOSITORY, f"{self.url.host} redirects without end; check the address")

    @asynccontextmanager
    async def _request(
        self, url: URL, headers: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self.check_scheme(url)
        if self.authorization and self.is_own(url):
            headers["Authorization"] = self.authorization
        tls = await self._tls(self.is_own(url)) if url.scheme == "https" else True
        proxy, connector = proxy_for(url, os.environ), None
        if proxy and proxy.scheme == "socks5":
            proxy, connector = None, ProxyConnector.from_url(str(proxy), rdns=True)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session,
            session.get(
                url.with_user(None),
                headers={"Accept-Encoding": "identity"} | headers,
                # Some servers call a .tgz gzip-encoded, though its digest is that of the .tgz.
                auto_decompress="Accept-Encoding" in headers,
                allow_redirects=False,
                proxy=proxy,
                ssl=tls,
            ) as response,
        ):
            yield response

    async def _tls(self, is_own: bool) -> ssl.SSLContext:
        if is_own not in self._contexts:
            self._contexts[is_own] = await asyncio.to_thread(_context, self.secret, is_own)
        return self._contexts[is_own]


def check(response: aiohttp.ClientResponse, what: str) -> None:
    """Raise unless the answer is 200. The body is not shown: it may be any page that we reach."""
    problem = f"{response.url.host} answered {response.status} for {what}"
    if response.status in (401, 403):
        raise FieldError(SECRET, f"{problem}; check the credentials, and the chart's name")
    if response.status != 200:
        is_passing = response.status == 429 or response.status >= 500
        cure = "it will be asked again" if is_passing else "check the address"
        raise FieldError(REPOSITORY, f"{problem}; {cure}")


async def save(response: aiohttp.ClientResponse, path: Path, what: str) -> str:
    """Write the body to a file, and return its digest."""
    check(response, what)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        async for chunk in response.content.iter_chunked(2**16):
            digest.update(chunk)
            file.write(chunk)
            if file.tell() > LARGEST_SOURCE:
                limit = f"{LARGEST_SOURCE // 2**20} MiB"
                raise FieldError(REPOSITORY, f"{what} has over {limit}; use a smaller one")
    return f"sha256:{digest.hexdigest()}"


async def read_json(response: aiohttp.ClientResponse, what: str) -> Json:
    check(response, what)
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_REPLY:
            raise FieldError(REPOSITORY, f"{what} has over {_LARGEST_REPLY // 2**20} MiB")
    if not isinstance(value := _json(body), dict):
        raise FieldError(REPOSITORY, f"{what} is no JSON object; check that this is a registry")
    return value


def _json(text: str | bytearray) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _context(secret: Mapping[str, str], with_identity: bool) -> ssl.SSLContext:
    ca, certificate, key = (
        secret.get(name, "").encode(errors="replace") for name in ("ca.crt", "tls.crt", "tls.key")
    )
    if bool(certificate) != bool(key):
        raise FieldError(SECRET, "has only one of tls.crt and tls.key; set both")
    try:
        identity = certificate if with_identity else None
        context = Connection("", ca=ca, certificate=identity, key=key).tls()
    except CredentialsError as error:
        raise FieldError(SECRET, str(error)) from None
    if ca:
        context.load_default_certs()  # a private registry may keep its blobs in a public cloud
    return context


def _docker_login(config: str, url: URL) -> str:
    """Return `user:password` for a server, from a Docker configuration."""
    host = url.host_port_subcomponent
    logins = dig(_json(config), "auths")
    for address, login in logins.items() if isinstance(logins, dict) else ():
        name = address.split("://")[-1].partition("/")[0].lower()
        if name != host and not (name in DOCKER_HUB and host in DOCKER_HUB):
            continue
        if dig(login, "username"):
            return f"{login['username']}:{login.get('password', '')}"
        try:
            return base64.b64decode(dig(login, "auth")).decode()
        except (ValueError, TypeError):
            break
    raise FieldError(SECRET, f"{_DOCKER_CONFIG} has no valid entry for {host}; add one")


def _unreachable(url: URL, error: Exception) -> str:
    """Return why a request failed. The error's own text may hold a signed URL or a password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"the certificate of {url.host} is not trusted; put its CA in the Secret's ca.crt"
    address = url.host_port_subcomponent
    if isinstance(error, aiohttp.ClientSSLError):
        return (
            f"TLS with {address} failed; if it serves plain HTTP, write http:// in place of "
            "https://, or set insecure: true with oci://; if not, check the Secret's tls.crt"
        )
    cure = "check the address, and that the controller can reach it"
    return f"the request to {address} failed: {cause_of(error)}; {cure}"
