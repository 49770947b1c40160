"""The controller's own HTTP endpoints."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from kubefed_py.errors import KubeFedError

Page = Callable[[], web.Response]


def check(passes: Callable[[], bool]) -> Page:
    """Return a probe's page, which answers 200 while `passes`, and 503 otherwise."""
    return lambda: (
        web.Response(text="ok") if passes() else web.Response(text="not ready", status=503)
    )


def metrics_page() -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@asynccontextmanager
async def serving(address: str, pages: Mapping[str, Page]) -> AsyncIterator[None]:
    """Serve `pages` at `host:port`. No host means every interface, and `0` means not at all."""
    if address == "0":
        yield
        return
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise KubeFedError(f"cannot listen on {address!r}: give host:port or :port")

    async def handle(request: web.Request) -> web.Response:
        return pages[request.path]()

    app = web.Application()
    app.add_routes(web.get(path, handle) for path in pages)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except OSError as error:
            raise KubeFedError(f"cannot listen on {address}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
