"""The web server: who may ask, and a stream of each page's changes."""

import os
import secrets
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from yarl import URL

from kubefed_py.dashboard.parts import Parts, changes
from kubefed_py.errors import KubeFedError

Follower = Callable[[URL], AsyncGenerator[Parts]]
"""Yields the page at a URL: at once, after each change, and at least every five seconds."""

_LOOPBACK = "127.0.0.1"
# Any port will do, since a tunnel may change it. DNS rebinding needs a name of its own.
_HOSTS = (_LOOPBACK, "localhost")
_STATIC = Path(__file__).with_name("static")
_LIVE = "/live"
_ANY_PATH = "/{page:(?s:.*)}"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serving(follow: Follower, port: int = 0) -> AsyncIterator[URL]:
    """Serve the pages, and yield the address to open. Its fragment holds a new token."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise KubeFedError(f"cannot listen on port {port}: {why}; choose another --port") from None
    token = secrets.token_urlsafe(24)
    # A stream never ends by itself, so there is nothing to wait for at the end.
    runner = web.AppRunner(
        _application(follow, token),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield URL(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/#token={token}")
    finally:
        await runner.cleanup()


@contextmanager
def redirect_file(address: URL) -> Iterator[str]:
    """Yield the URL of a file that leads to `address`, and that only this user can read.

    A browser is given this, since any user of the machine can read its command line.
    """
    with TemporaryDirectory(prefix="kubefed-dashboard-") as private:
        page = Path(private, "open.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
        yield page.as_uri()


def _application(follow: Follower, token: str) -> web.Application:
    async def live(request: web.Request) -> web.StreamResponse:
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized(
                text="Open the address that kubefedctl dashboard printed.\n",
                headers={hdrs.WWW_AUTHENTICATE: "Bearer"},
            )
        url = request.rel_url
        page = url.with_path(url.raw_path.removeprefix(_LIVE), encoded=True, keep_query=True)
        return await _stream(request, follow(page))

    app = web.Application(middlewares=[_check_host])
    app.on_response_prepare.append(_add_headers)
    app.router.add_static("/static", _STATIC)
    app.router.add_get(_LIVE + _ANY_PATH, live, allow_head=False)
    app.router.add_get(_ANY_PATH, _shell)
    return app


@web.middleware
async def _check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.headers.get(hdrs.HOST, "").partition(":")[0].lower() not in _HOSTS:
        raise web.HTTPMisdirectedRequest(text=f"Use {' or '.join(_HOSTS)} as the address.\n")
    return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _shell(_: web.Request) -> web.StreamResponse:
    """Answer any page's address with the same document, which holds no data."""
    return web.FileResponse(_STATIC / "index.html")


async def _stream(request: web.Request, pages: AsyncGenerator[Parts]) -> web.StreamResponse:
    """Send a line of JSON with the parts that have changed, or an empty one as a sign of life."""
    response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: "application/x-ndjson"})
    sent: Parts = {}
    with suppress(ConnectionError):  # the reader has moved on
        await response.prepare(request)
        async with aclosing(pages):
            async for parts in pages:
                changed, sent = changes(sent, parts), parts
                await response.write((orjson.dumps(changed) if changed else b"") + b"\n")
    return response
