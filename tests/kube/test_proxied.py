"""Each kind of outbound connection obeys the proxy variables, shown with two loopback servers."""

import os
import socket
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubefed_py.delivery.models import Git
from kubefed_py.delivery.source.git import Repository
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection

# It is loopback to git, and to the resolver below, but not to the rules for proxies.
HOST = "a.corp.localhost"


async def api_server(url, _folder):
    async with Client(Connection(url), "test") as client:
        await client.read("/version")


async def git(url, folder):
    await Repository(Git.parse({"url": f"{url}/a"}), {}).resolve(folder)


every_connection = pytest.mark.parametrize("connect", [api_server, git])


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


@every_connection
@pytest.mark.parametrize(
    ("no_proxy", "way"),
    [("*.corp.localhost", "direct"), (f"{HOST}:PORT", "direct"), (f"{HOST}:1", "proxy")],
)
async def test_the_way_taken(connect, no_proxy, way, monkeypatch, tmp_path):
    taken = set()

    def server(name):
        async def answer(request):
            if name == "proxy" and "Proxy-Authorization" not in request.headers:
                return web.Response(status=407, headers={"Proxy-Authenticate": 'Basic realm="a"'})
            taken.add((name, request.headers.get("Proxy-Authorization")))
            return web.json_response({})

        return RawTestServer(answer)

    async with server("direct") as target, server("proxy") as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"me:p%40ss@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", no_proxy.replace("PORT", str(target.port)))
        with suppress(*[KubeFedError] if connect is git else []):  # it finds no repository
            await connect(f"http://{HOST}:{target.port}", tmp_path)
    assert taken == {(way, "Basic bWU6cEBzcw==" if way == "proxy" else None)}


@every_connection
async def test_an_invalid_proxy_is_an_error(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("HTTP_PROXY", "ftp://127.0.0.1")
    async with RawTestServer(web.json_response) as target:
        with pytest.raises(KubeFedError, match="HTTP_PROXY must be"):
            await connect(f"http://{HOST}:{target.port}", tmp_path)
