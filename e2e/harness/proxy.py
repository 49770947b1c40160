"""Proxies on loopback, each in front of one of the fleet's own API servers."""

import asyncio
import itertools
import ssl
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

_FORWARDED = ("Authorization", "Content-Type", "Accept")
NONSENSE = (
    (200, "{}"),
    (200, "[]"),
    (200, "null"),
    (200, ""),
    (200, "<html><body>Please log in</body></html>"),
    (200, '{"items": []}'),
    (200, '{"items": null, "metadata": {}}'),
    (200, '{"items": [1], "metadata": {"resourceVersion": "1"}}'),
    (200, '{"items": [{"metadata": {"name": "a", "labels": [1]}}], "kind": "NodeList"}'),
    (200, '{"metadata": "a"}'),
    (200, '{"kind": "Status", "status": "Failure", "code": 404}'),
    (200, '{"type": "DELETED", "object": {"metadata": {}}}'),
    (200, '{"type": "ERROR", "object": {"code": 404}}'),
    (200, '{"type": "ERROR", "object": "a"}'),
    (404, '{"kind": "Status", "reason": "NotFound", "details": "a"}'),
    (404, '{"kind": "Status", "reason": "NotFound", "details": {"name": ["a"]}}'),
    (500, '{"kind": "Status", "message": {}, "reason": 1, "details": {"causes": [1]}}'),
)
"""Codes and bodies that no API server gives in answer to anything."""


class Proxy:
    """Passes bytes on, and breaks connections."""

    def __init__(self, server):
        self._target = urlsplit(server)
        self._writers = set()
        self._silenced = set()
        self._refusing = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()
        self._silenced.clear()

    def silence(self):
        """Leave the connections of this moment half open: never closed, and passing nothing."""
        self._silenced |= self._writers

    @contextmanager
    def refusing(self):
        self._refusing = True
        self.cut()
        try:
            yield
        finally:
            self._refusing = False

    async def _serve(self, reader, writer):
        if self._refusing:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(
            self._target.hostname, self._target.port
        )
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._pipe(reader, far_writer), self._pipe(far_reader, writer))

    async def _pipe(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(65536):
                if writer not in self._silenced:
                    writer.write(chunk)
                    await writer.drain()
        if writer not in self._silenced:
            writer.close()
            self._writers.discard(writer)


class HttpProxy:
    """Passes requests on, under the sandbox's own certificate, and spoils their answers."""

    def __init__(self, connection, pki):
        self._server, self._trust = connection.server, connection.tls()
        self._identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._identity.load_cert_chain(pki / "server.crt", pki / "server.key")
        self._meddler = None

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._trust, limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        server = web.Server(self._serve, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._identity).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    @contextmanager
    def meddling(self, meddler):
        """`await meddler(request)` gives an answer of its own, or None for the server's."""
        self._meddler = meddler
        try:
            yield
        finally:
            self._meddler = None

    async def forward(self, request):
        return await self._session.request(
            request.method,
            URL(self._server + request.raw_path, encoded=True),
            data=await request.read() or None,
            headers={name: request.headers[name] for name in _FORWARDED if name in request.headers},
        )

    async def _serve(self, request):
        answer = web.StreamResponse()
        try:
            if self._meddler and (own := await self._meddler(request)) is not None:
                return own
            async with await self.forward(request) as real:
                answer.set_status(real.status)
                answer.content_type = real.content_type
                await answer.prepare(request)
                async for chunk in real.content.iter_any():
                    await answer.write(chunk)
        except (aiohttp.ClientError, OSError):
            if request.transport:
                request.transport.abort()
        return answer


async def plain_404(_request):
    """A meddler that answers as a gateway with no route, or an API server for an unknown type."""
    return web.Response(status=404, text="404 page not found\n")


def nonsense(replies=NONSENSE):
    """A meddler that gives these replies in turn."""
    turns = itertools.cycle(replies)

    async def answer(_request):
        code, body = next(turns)
        return web.Response(status=code, text=f"{body}\n", content_type="application/json")

    return answer


def only(concerns, meddler):
    """A meddler that leaves alone the requests for which `concerns(request)` is false."""

    async def answer(request):
        return await meddler(request) if concerns(request) else None

    return answer


def not_found(name):
    """An API server's own answer for an object that it lacks."""
    status = {"kind": "Status", "code": 404, "reason": "NotFound", "details": {"name": name}}
    return web.json_response(status, status=404)


def refusal(code, message, **headers):
    status = {"kind": "Status", "apiVersion": "v1", "code": code, "message": message}
    return web.json_response(status, status=code, headers=headers)
