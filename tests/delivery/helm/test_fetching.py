import base64
import gzip
import hashlib
import json
import socket

import pytest
from aiohttp import web

from e2e.harness.chartservers import BASIC, LOGIN, chart_server, oci_registry
from kubefed_py.api.model import FieldError
from kubefed_py.delivery.source import index, programs, server
from kubefed_py.delivery.source.charts import ChartRepository
from kubefed_py.sandbox import pki

WRONG = {"username": "robot", "password": "hunter2"}


@pytest.fixture
def fetch(tmp_path):
    async def fetch(url, version=None, secret=None, name="web", insecure=False):
        chart = await ChartRepository(url, name, version, secret or {}, insecure).resolve(tmp_path)
        archive = (await chart.download(tmp_path)).read_bytes()
        assert chart.fingerprint == f"sha256:{hashlib.sha256(archive).hexdigest()}"
        assert "sesame" not in repr(chart)
        return chart.revision, archive

    return fetch


@pytest.fixture
async def charts():
    async with chart_server() as served:
        yield served


async def refusal(fetching):
    with pytest.raises(FieldError) as caught:
        await fetching
    assert "hunter2" not in str(caught.value)
    return str(caught.value).removeprefix("spec.chart.")


def redirect(location):
    return lambda _: web.Response(status=307, headers={"Location": location})


INDEX = b"""
generated: {nested: [entries]}
entries:
  other: [{version: 9.0.0, urls: [other.tgz]}]
  web:
    - {version: 1.9.0, urls: [a.tgz, mirror.tgz], dependencies: [{version: 7.0.0}]}
    - {version: 1.10, urls: [b.tgz]}
    - {version: 2.0.0-rc.1, urls: [c.tgz]}
    - {version: 1.2.0+a, urls: [d.tgz]}
    - {version: 1.2.0+b, urls: [e.tgz]}
    - {version: 3.0.0}
    - nonsense
"""


@pytest.mark.parametrize(
    ("wanted", "url"),
    [("*", "b.tgz"), ("<1.10", "a.tgz"), (">=2.0.0-0", "c.tgz"), ("1.2.0+b", "e.tgz")],
)
def test_the_highest_version_in_range_is_chosen(wanted, url):
    assert index.find(INDEX, "web", wanted).url == url


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (INDEX, "web", "version: no version is in the range '5.x'; the chart has 2.0.0-rc.1, 1.10"),
        (INDEX, "webb", "name: the repository has no chart 'webb'; it has web, other"),
        *((text, "web", "is not valid") for text in (b"", b"<html>", b"entries: [", b"\xff\x00")),
    ],
)
def test_an_index_without_the_chart_says_what_it_has(text, name, expected):
    with pytest.raises(FieldError) as caught:
        index.find(text, name, "5.x")
    assert expected in str(caught.value)


async def test_an_index_is_read_only_when_it_changes(charts, fetch, monkeypatch):
    reads, run = [], programs.run_module
    monkeypatch.setattr(programs, "run_module", lambda *a, **k: reads.append(a) or run(*a, **k))
    first = charts.publish("web", "1.0.0")
    for _ in range(2):
        assert await fetch(charts.url) == ("1.0.0", first)
    assert "If-None-Match" in charts.requests[-2].headers
    body, encoding = gzip.compress(charts.files["/index.yaml"]), {"Content-Encoding": "gzip"}
    charts.files["/index.yaml"] = lambda _: web.Response(body=body, headers=encoding)
    charts.files["/web-1.0.0.tgz"] = lambda _: web.Response(body=first, headers=encoding)
    assert await fetch(charts.url) == ("1.0.0", first)
    assert len(reads) == 1

    charts.files["/web-1.0.0.tgz"] = b"other"
    assert "does not match its digest" in await refusal(fetch(charts.url))
    monkeypatch.setattr(server, "LARGEST_SOURCE", 4)
    assert "index.yaml has over" in await refusal(fetch(charts.url))
    monkeypatch.undo()

    second = charts.publish("web", "1.1.0", digest="")
    assert await fetch(charts.url) == ("1.1.0", second)


async def test_credentials_stay_with_their_origin(charts, fetch):
    charts.authorization = BASIC
    async with chart_server() as other:
        archive = other.files["/blob"] = charts.publish("web", "1.0.0")
        charts.files["/web-1.0.0.tgz"] = redirect(f"{other.url}/blob?signature=a%2Fb")
        assert await fetch(charts.url, secret=LOGIN) == ("1.0.0", archive)
        assert other.requests[0].raw_path == "/blob?signature=a%2Fb"
        other.files["/blob"] = charts.publish("web", "1.1.0", urls=[f"{other.url}/blob"])
        assert (await fetch(charts.url, secret=LOGIN))[0] == "1.1.0"
    assert [each.headers.get("Authorization") for each in other.requests] == [None, None]
    assert (await refusal(fetch(charts.url, secret=WRONG))).startswith("secretRef: 127.0.0.1 ans")


async def test_a_failed_request_names_its_port_and_cause(charts, fetch):
    assert "write http://" in await refusal(fetch(charts.url.replace("http", "https")))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"{address} failed: connection refused;" in await refusal(fetch(f"http://{address}"))


async def test_tls(charts, fetch, tmp_path):
    clients = pki.Authority()
    certificate, key = (each.decode() for each in clients.issue("client"))
    async with chart_server(tmp_path, clients.certificate.decode()) as secure:
        archive = secure.publish("web", "1.0.0")
        secret = {"ca.crt": secure.ca, "tls.crt": certificate, "tls.key": key}
        assert await fetch(secure.url, secret=secret) == ("1.0.0", archive)
        assert "is not trusted" in await refusal(fetch(secure.url))
        assert "only one of" in await refusal(fetch(secure.url, secret={"tls.key": key}))
        assert "no PEM" in await refusal(fetch(secure.url, secret={"ca.crt": "hunter2"}))

        secure.files["/web-1.0.0.tgz"] = redirect(charts.url)
        assert "not HTTPS" in await refusal(fetch(secure.url, secret=secret))
        challenge = {"WWW-Authenticate": f'Bearer realm="{charts.url}/token"'}
        secure.files["/v2/web/tags/list"] = lambda _: web.Response(status=401, headers=challenge)
        registry = secure.url.replace("https", "oci")
        assert "not HTTPS" in await refusal(fetch(registry, secret=secret | LOGIN))
    assert not charts.requests


async def test_bad_addresses(charts, fetch):
    with_login = charts.url.replace("//", "//robot:hunter2@")
    for url in ("file:///charts", "charts", "http://[", with_login):
        assert (await refusal(fetch(url))).startswith("repository: must look like")
    assert (await refusal(fetch(charts.url, name="../web"))).startswith("name: ")
    assert (await refusal(fetch(charts.url, "latest"))).startswith("version: 'latest' is no range")
    assert "404 for index.yaml" in await refusal(fetch(charts.url))
    charts.files["/index.yaml"] = redirect("/index.yaml")
    assert "without end" in await refusal(fetch(charts.url))


@pytest.mark.parametrize("auth", ["basic", "token"])
async def test_a_real_registry(auth, fetch, tmp_path):
    async with oci_registry(tmp_path / "registry", auth) as registry:
        old, new = [await registry.publish("web", each) for each in ("1.0.0", "1.1.0+build.1")]

        def pull(version=None, secret=LOGIN, name="web"):
            return fetch(registry.url, version, secret, name, insecure=True)

        assert await pull() == await pull("1.1.0+build.1") == ("1.1.0+build.1", new)
        login = {"auth": base64.b64encode(b"robot:open-sesame").decode()}
        config = {"auths": {"other.invalid": WRONG, f"https://{registry.host}/v1/": login}}
        assert await pull("1.0.0", {".dockerconfigjson": json.dumps(config)}) == ("1.0.0", old)
        assert (await refusal(pull("2.0.0"))).endswith("the chart has 1.1.0+build.1, 1.0.0")
        assert "has no chart 'charts/wbe'" in await refusal(pull(name="wbe"))
        for secret in ({}, WRONG, {".dockerconfigjson": "hunter2"}):
            assert (await refusal(pull(secret=secret))).startswith("secretRef: ")
        assert "insecure: true" in await refusal(fetch(registry.url))
        if auth == "token":
            public = await registry.publish("public", "1.0.0")
            assert await pull(secret={}, name="public") == ("1.0.0", public)


async def test_a_registry_with_pages_and_blobs_elsewhere(charts, fetch):
    """The real one has no pages of tags, and redirects only to a cloud's storage."""

    def tags(request):
        if request.headers.get("Authorization") != BASIC:
            return web.Response(status=401, headers={"WWW-Authenticate": "Basic"})
        if "last" in request.query:
            return web.json_response({"tags": ["v1.2.0", "7", "latest"]})
        link = {"Link": '</v2/web/tags/list?last=1.0.0>; rel="next"'}
        return web.json_response({"tags": ["1.0.0"]}, headers=link)

    digest = f"sha256:{hashlib.sha256(b'chart').hexdigest()}"
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": digest}
    url = charts.url.replace("http", "oci")
    async with chart_server() as storage:
        storage.files["/blob"] = b"chart"
        charts.files = {
            "/v2/web/tags/list": tags,
            "/v2/web/manifests/v1.2.0": json.dumps({"layers": [layer]}).encode(),
            "/v2/web/manifests/1.0.0": b'{"layers": []}',
            f"/v2/web/blobs/{digest}": redirect(f"{storage.url}/blob"),
        }
        assert await fetch(url, secret=LOGIN, insecure=True) == ("v1.2.0", b"chart")
    assert "Authorization" not in storage.requests[0].headers
    assert "is no Helm chart" in await refusal(fetch(url, "1.0.0", insecure=True))
