"""Where the bare kubernetes_asyncio falls short, shown with servers on loopback.

When one of these fails after an upgrade, the code that its section names can go.
"""

import base64
import json
import os
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.http_exceptions import LineTooLong
from aiohttp.test_utils import RawTestServer
from kubernetes_asyncio.client import ApiClient, Configuration, CoreV1Api
from kubernetes_asyncio.config import ConfigException, list_kube_config_contexts
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from kubernetes_asyncio.watch import Watch

EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


@asynccontextmanager
async def serving(*answers):
    """Yield an ApiClient of a server that gives these answers and then `{}`, and its requests."""
    waiting, requests = list(answers), []

    async def answer(request):
        await request.read()
        requests.append(request)
        return waiting.pop(0) if waiting else web.json_response({})

    async with (
        RawTestServer(answer) as server,
        ApiClient(Configuration(f"http://localhost:{server.port}")) as api,
    ):
        yield api, requests


async def call(api, method="GET", path="/a", **options):
    async with await api.call_api(path, method, _preload_content=False, **options) as response:
        await response.read()
        return response


def kubeconfig(user=None, name="c", **cluster):
    return {
        "current-context": name,
        "clusters": [{"name": "k", "cluster": {"server": "https://k.invalid", **cluster}}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
        "contexts": [{"name": name, "context": {"cluster": "k", "user": "u"}}],
    }


async def load(document, **options):
    configuration = Configuration()
    await KubeConfigLoader(document, **options).load_and_set(configuration)
    return configuration


# apiclient.RawApiClient.request


async def test_an_apply_has_escapes_that_yaml_refuses_and_cannot_be_given_as_bytes():
    headers = {"Content-Type": "application/apply-patch+yaml"}
    async with serving() as (api, requests):
        await call(api, "PATCH", header_params=headers, body={"a": "🙂"})
        assert rb"\ud83d\ude42" in await requests[0].read()
        with pytest.raises(TypeError):
            await call(api, "PATCH", header_params=headers, body=b"{}")


async def test_a_redirect_turns_a_create_into_a_read_that_succeeds():
    async with serving(web.Response(status=302, headers={"Location": "/b"})) as (api, requests):
        assert (await call(api, "POST", body={"a": 1})).status == 200
    assert [each.method for each in requests] == ["POST", "GET"]


async def test_a_name_of_two_dots_is_taken_for_its_parent():
    async with serving() as (api, requests):
        await call(api, "DELETE", "/namespaces/a/secrets/..")
    assert requests[0].path == "/namespaces/a/"


async def test_a_long_warning_fails_the_request():
    async with serving(web.Response(headers={"Warning": "界" * 4096})) as (api, _):
        with pytest.raises(aiohttp.ClientResponseError):
            await call(api)


# apiclient._open, and proxies.py


async def test_cookies_are_kept():
    async with serving(web.Response(headers={"Set-Cookie": "user=a"})) as (api, requests):
        await call(api)
        await call(api)
    assert requests[1].cookies == {"user": "a"}


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="needs Linux")
async def test_a_dead_peer_goes_unnoticed_for_over_a_minute():
    async with serving(web.Response(body=b"a" * 2**23)) as (api, _):
        response = await api.call_api("/a", "GET", _preload_content=False)
        sock = response.connection.transport.get_extra_info("socket")
        idle = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)
        response.close()
    assert idle > 60


async def test_a_socks_proxy_is_spoken_to_in_http():
    async with serving() as (api, requests):
        api.rest_client.proxy = api.configuration.host.replace("http", "socks5")
        with suppress(aiohttp.ClientError):
            await call(api)
    assert [each.method for each in requests] == ["GET"]


async def test_no_proxy_knows_no_ranges(monkeypatch):
    async with serving() as (proxy, proxied), serving() as (api, _):
        monkeypatch.setenv("HTTP_PROXY", proxy.configuration.host)
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        await call(api, _host=api.configuration.host.replace("localhost", "127.0.0.1"))
    assert len(proxied) == 1


async def test_the_host_name_check_cannot_be_turned_off_alone():
    configuration = Configuration("https://k.invalid")
    configuration.assert_hostname = False
    async with ApiClient(configuration) as api:
        assert api.rest_client.pool_manager.connector._ssl.check_hostname


# transport.py


@pytest.mark.parametrize("code", [401, 429, 503])
async def test_a_refusal_is_neither_retried_nor_raised(code):
    async with serving(web.Response(status=code, headers={"Retry-After": "0"})) as (api, _):
        assert (await call(api)).status == code


async def test_a_watch_fails_on_an_event_that_a_server_can_store():
    event = {"type": "ADDED", "object": {"data": {"a": "\\u003c" * 2**20}}}
    async with serving(web.Response(text=json.dumps(event) + "\n")) as (api, _), Watch() as watch:
        with pytest.raises(LineTooLong):
            await anext(watch.stream(CoreV1Api(api).list_namespaced_config_map, "a"))


# kubeconfig.py


def test_in_a_merge_the_last_current_context_wins(tmp_path):
    for name in "12":
        (tmp_path / name).write_text(json.dumps(kubeconfig(name=name)))
    _, current = list_kube_config_contexts(f"{tmp_path}/1{os.pathsep}{tmp_path}/2")
    assert current["name"] == "2"


async def test_a_private_key_stays_in_a_temporary_file(tmp_path):
    user = {"client-key-data": base64.b64encode(str(tmp_path).encode()).decode()}
    loaded = await load(kubeconfig(user), temp_file_path=str(tmp_path))
    assert Path(loaded.key_file).read_text() == str(tmp_path)


async def test_false_in_quotes_turns_verification_off():
    assert not (await load(kubeconfig(**{"insecure-skip-tls-verify": "false"}))).verify_ssl


async def test_impersonation_is_ignored():
    async with ApiClient(await load(kubeconfig({"token": "t", "as": "tenant"}))) as api:
        assert api.configuration.api_key == {"BearerToken": "Bearer t"}
        assert "Impersonate-User" not in api.default_headers


# credentials.py


async def test_a_token_file_is_read_only_once(tmp_path):
    (tmp_path / "token").write_text("one")
    loaded = await load(kubeconfig({"tokenFile": str(tmp_path / "token")}))
    assert loaded.refresh_api_key_hook is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_refresh_token_is_spent_without_saving_the_next():
    async with serving(web.Response(status=500)) as (issuer, requests):
        config = {"client-id": "a", "client-secret": "b", "refresh-token": "c"}
        config["idp-issuer-url"] = issuer.configuration.host
        with suppress(ConfigException):
            await load(kubeconfig({"auth-provider": {"name": "oidc", "config": config}}))
    assert requests


# credentials.Plugin


async def test_a_plugin_is_told_no_cluster_and_its_stderr_is_quoted_instead_of_shown(capfd):
    script = 'echo "log in $KUBERNETES_EXEC_INFO" >&2; exit 1'
    plugin = {"apiVersion": EXEC, "command": "sh", "args": ["-c", script]}
    with pytest.raises(ConfigException, match="log in") as raised:
        await load(kubeconfig({"exec": plugin | {"provideClusterInfo": True}}))
    assert "k.invalid" not in str(raised.value)
    assert "log in" not in capfd.readouterr().err
