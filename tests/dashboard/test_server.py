import asyncio
import re
import socket
from pathlib import Path

import aiohttp
import orjson
import pytest
from yarl import URL

from kubefed_py.dashboard import server
from kubefed_py.errors import KubeFedError

DATA = "what only the caller may see"


async def pages(url):
    yield {"page": DATA, "url": str(url), "old": "1"}
    yield {"page": DATA, "url": str(url), "old": "1"}
    yield {"page": DATA, "url": str(url), "new": "2"}
    await asyncio.Event().wait()


@pytest.fixture
async def site():
    async with server.serving(pages) as address, aiohttp.ClientSession(address.origin()) as session:
        yield session, address.fragment.removeprefix("token=")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def test_a_page_is_sent_whole_and_then_only_its_changes(site):
    session, token = site
    async with session.get("/live/members/a?page=2", headers=bearer(token)) as response:
        first, sign_of_life, second = [await response.content.readline() for _ in range(3)]
    assert orjson.loads(first) == {"page": DATA, "url": "/members/a?page=2", "old": "1"}
    assert sign_of_life == b"\n"
    assert orjson.loads(second) == {"old": None, "new": "2"}


@pytest.mark.parametrize(
    "given",
    [
        pytest.param(lambda token: {}, id="none"),
        pytest.param(lambda token: {"headers": bearer("")}, id="empty"),
        pytest.param(lambda token: {"headers": bearer(token[:-1])}, id="cut short"),
        pytest.param(lambda token: {"headers": bearer("é")}, id="not ASCII"),
        pytest.param(lambda token: {"params": {"token": token}}, id="in the query"),
        pytest.param(lambda token: {"cookies": {"token": token}}, id="in a cookie"),
    ],
)
async def test_data_needs_the_token_in_a_header(site, given):
    session, token = site
    async with session.get("/live/", **given(token)) as response:
        assert response.status == 401
        assert DATA not in await response.text()


async def test_a_browser_is_given_a_private_file_and_no_token():
    async with server.serving(pages) as address:
        with server.redirect_file(address) as url:
            file = Path(URL(url).path)
            assert address.fragment.removeprefix("token=") not in url
            assert str(address) in file.read_text()
            assert file.parent.stat().st_mode & 0o077 == 0
    assert not file.parent.exists()


async def test_each_launch_has_its_own_token_and_listens_on_loopback(site):
    _, token = site
    async with server.serving(pages) as address, aiohttp.ClientSession() as session:
        assert address.host == "127.0.0.1"
        async with session.get(address.with_path("/live/"), headers=bearer(token)) as response:
            assert response.status == 401


@pytest.mark.parametrize("path", ["/", "/live/", "/live/a%0Ab", "/static/dashboard.js"])
@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8080", 200),
        ("127.0.0.1", 200),
        ("example.com", 421),
        ("localhost.example.com:8080", 421),
        ("127.0.0.1.example.com", 421),
    ],
)
async def test_only_the_names_of_loopback_are_answered(site, path, host, status):
    session, token = site
    async with session.get(path, headers={"Host": host, **bearer(token)}) as response:
        assert response.status == status


@pytest.mark.parametrize("path", ["/", "/live/", "/static/dashboard.css", "/static/none"])
async def test_every_answer_has_a_strict_policy(site, path):
    session, _ = site
    async with session.get(path) as response:
        policy = dict(
            d.split(" ", 1) for d in response.headers["Content-Security-Policy"].split("; ")
        )
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert response.headers["Cache-Control"] == "no-store"
        assert "Access-Control-Allow-Origin" not in response.headers


async def test_no_path_leads_to_an_api_and_nothing_can_be_written(site):
    session, token = site
    async with session.get("/") as response:
        shell = await response.text()
    assert token not in shell
    async with session.get("/api/v1/secrets", headers=bearer(token)) as response:
        assert await response.text() == shell
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        async with session.request(method, "/live/", headers=bearer(token)) as response:
            assert response.status == 405


def test_nothing_remote_is_named():
    files = [
        *Path(server.__file__).parent.glob("static/*"),
        *Path(server.__file__).parent.glob("templates/*"),
    ]
    named = {url for file in files for url in re.findall(r"\w+://[^\s\"']+", file.read_text())}
    assert named == {"http://www.w3.org/2000/svg"}


async def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(KubeFedError, match=f"cannot listen on port {port}: .*--port"):
            async with server.serving(pages, port):
                pass
