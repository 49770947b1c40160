import base64
import json
import os
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubefed_py.kube import credentials
from kubefed_py.kube.connection import CredentialsError
from kubefed_py.kube.credentials import Renewal
from kubefed_py.kube.kubeconfig import Kubeconfig

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}


def write(path, cluster=None, user=None, name="c"):
    document = {
        "current-context": name,
        "clusters": [{"name": "k", "cluster": {"server": "k.invalid/", **(cluster or {})}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": name, "context": {"cluster": "k", "user": "u"}}],
    }
    path.write_text(json.dumps(document))
    return path


async def connect(folder, cluster=None, user=None):
    return await Kubeconfig.load(write(folder / "config", cluster, user)).connection()


def install_plugin(folder, status, code=0):
    answer = json.dumps({**PLUGIN, "kind": "ExecCredential", "status": status})
    (folder / "plugin").write_text(f"#!/bin/sh\necho '{answer}'\necho log in >&2\nexit {code}\n")
    (folder / "plugin").chmod(0o700)


async def test_in_a_merge_the_first_entry_wins_and_missing_files_are_skipped(tmp_path, monkeypatch):
    files = [write(tmp_path / n, user={"token": f"hunter{n}"}, name=n) for n in "12"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, ["", tmp_path / "absent", *files])))
    merged = Kubeconfig.load()
    connection = await merged.connection("2")
    assert (merged.context_name(), merged.namespace()) == ("1", "default")
    assert (connection.server, connection.token) == ("https://k.invalid", "hunter1")
    assert "hunter" not in f"{merged} {connection}"
    assert list(Kubeconfig.load(files[1]).contexts) == ["2"]
    with pytest.raises(CredentialsError, match="no context '3'; its contexts are: 1, 2"):
        merged.context_name("3")


async def test_paths_start_at_the_kubeconfig_and_data_beats_them(tmp_path):
    (tmp_path / "ca").write_text("file")
    user = {"client-key": "ca", "client-key-data": "ZGF0\nYQ=="}
    connection = await connect(tmp_path, {"certificate-authority": "ca"}, user)
    assert (connection.ca, connection.key) == (b"file", b"data")


@pytest.mark.parametrize(("skip", "verify"), [(True, False), (False, True), ("false", True)])
async def test_only_true_turns_verification_off(tmp_path, skip, verify):
    assert (await connect(tmp_path, {"insecure-skip-tls-verify": skip})).verify is verify


@pytest.mark.parametrize("also", [{}, {"token": "stale"}])
async def test_a_token_file_is_read_again(tmp_path, monkeypatch, also):
    monkeypatch.setattr(credentials, "_RENEW_AFTER", 0)
    (tmp_path / "token").write_text("one\n")
    connection = await connect(tmp_path, user={"tokenFile": "token", **also})
    renewal = Renewal(connection.issuer, connection.issued)
    assert (await renewal.current()).authorization == "Bearer one"
    (tmp_path / "token").write_text("two\n")
    assert (await renewal.current()).authorization == "Bearer two"


async def test_a_plugin_beside_the_kubeconfig_gives_a_token_or_a_certificate(tmp_path):
    install_plugin(tmp_path, {"token": "t"})
    assert (await connect(tmp_path, user={"exec": PLUGIN})).issued.authorization == "Bearer t"
    install_plugin(tmp_path, {"clientCertificateData": "cert", "clientKeyData": "key"})
    connection = await connect(tmp_path, user={"exec": PLUGIN})
    assert (connection.issued.certificate, connection.issued.key) == (b"cert", b"key")


@pytest.mark.parametrize("asks", [True, False])
async def test_a_plugin_is_told_of_the_cluster_if_it_asks(tmp_path, asks):
    install_plugin(tmp_path, {"token": "t"})
    script = f'echo "$KUBERNETES_EXEC_INFO" > {tmp_path}/info; {tmp_path}/plugin'
    spec = {**PLUGIN, "command": "sh", "args": ["-c", script], "provideClusterInfo": asks}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    await connect(tmp_path, {"extensions": extensions}, {"exec": spec})
    told = json.loads((tmp_path / "info").read_text())["spec"].get("cluster")
    assert told == ({"server": "https://k.invalid", "config": {"audience": "a"}} if asks else None)


async def test_a_password_is_sent_as_basic(tmp_path):
    connection = await connect(tmp_path, user={"username": "a", "password": "b"})
    assert connection.issued.authorization == "Basic YTpi"


@pytest.mark.parametrize("content", [b"", b" \n", b"hunter2\nhunter2", b"hunter2\xff"])
async def test_a_bad_token_file_is_never_quoted(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(CredentialsError, match="no credentials") as raised:
        await connect(tmp_path, user={"tokenFile": "token"})
    assert "hunter2" not in str(raised.value)


def test_a_pod_without_its_token_is_told_to_mount_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "k.invalid")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    with pytest.raises(CredentialsError, match="token file does not exist; mount its token"):
        credentials.in_cluster(tmp_path)


@pytest.fixture
def account(tmp_path, monkeypatch):
    """The ServiceAccount of a pod that has no kubeconfig."""
    for name, content in {"token": "t", "ca.crt": "ca", "namespace": "shop"}.items():
        (tmp_path / name).write_text(content)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    return tmp_path


async def test_a_pod_uses_its_account_until_it_has_a_kubeconfig(account):
    loaded = Kubeconfig.load_or_pod(None, account)
    connection = await loaded.connection()
    assert (connection.server, connection.ca) == ("https://[::1]:443", b"ca")
    assert (connection.issued.authorization, loaded.namespace()) == ("Bearer t", "shop")
    (account / ".kube").mkdir()
    write(account / ".kube/config")
    assert Kubeconfig.load_or_pod(None, account).current_context == "c"


def test_a_missing_kubeconfig_does_not_lead_to_the_pods_cluster(account, monkeypatch):
    with pytest.raises(CredentialsError, match="there is no kubeconfig"):
        Kubeconfig.load_or_pod(account / "absent", account)
    monkeypatch.setenv("KUBECONFIG", str(account / "absent"))
    with pytest.raises(CredentialsError, match="there is no kubeconfig"):
        Kubeconfig.load_or_pod(None, account)


async def test_an_auth_provider_gives_its_token(tmp_path):
    provider = {"name": "gcp", "config": {"access-token": "t"}}
    connection = await connect(tmp_path, user={"auth-provider": provider})
    assert connection.issued.authorization == "Bearer t"


def id_token(**claims):
    encoded = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{encoded}.hunter2"


def oidc(config):
    return {"auth-provider": {"name": "oidc", "config": config}}


@pytest.mark.parametrize("left", [3600, 120])
async def test_an_id_token_is_used_until_it_expires(tmp_path, left):
    expiry = int(time.time()) + left
    token = id_token(exp=expiry, name="???>>>~~~")
    issued = (await connect(tmp_path, user=oidc({"id-token": token}))).issued
    assert (issued.authorization, issued.renew_at) == (f"Bearer {token}", expiry)


@pytest.mark.parametrize("stored", [{"id-token": id_token(exp=1)}, {}], ids=["expired", "missing"])
async def test_a_refresh_token_is_never_spent(tmp_path, stored):
    asked = []

    async def answer(request):
        asked.append(request.path)
        return web.Response(status=500)

    async with RawTestServer(answer) as issuer:
        config = {"client-id": "a", "client-secret": "hunter2", "refresh-token": "hunter2"}
        config |= {"idp-issuer-url": str(issuer.make_url("/")), **stored}
        with pytest.raises(CredentialsError, match=r"context 'c'.*id-token.*kubectl") as raised:
            await connect(tmp_path, user=oidc(config))
    assert asked == []
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "code", "problem"), [({"token": "hunter2"}, 1, "exited with 1"), ({}, 0, "no token")]
)
async def test_a_failing_plugin_is_an_error(tmp_path, status, code, problem):
    install_plugin(tmp_path, status, code)
    with pytest.raises(CredentialsError, match=f"context 'c'.*{problem}") as raised:
        await connect(tmp_path, user={"exec": PLUGIN})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("cluster", "user", "problem"),
    [
        ({"server": ""}, {}, "has no cluster with a server"),
        ({"certificate-authority-data": "!!!!"}, {}, "certificate-authority-data is not base64"),
        ({}, {"client-key": "absent"}, "client-key .*absent: No such file"),
        ({}, {"as": "root"}, "impersonates"),
        ({}, {"tokenFile": "absent"}, "no credentials"),
        ({}, {"exec": PLUGIN}, "no credentials.*No such file"),
        ({}, {"exec": "plugin"}, "no credentials"),
    ],
)
async def test_a_bad_context_is_named(tmp_path, cluster, user, problem):
    with pytest.raises(CredentialsError, match=f"config: context 'c'.*{problem}"):
        await connect(tmp_path, cluster, user)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "there is no kubeconfig"),
        ("", "no current context"),
        ("a: 1\ntoken: hunter2: b", "config:2: the kubeconfig is not valid YAML"),
        ("hunter2", "is not a kubeconfig"),
        ("users: [hunter2]", "users must be a list of name and user"),
    ],
)
def test_a_bad_file_is_named_but_never_quoted(tmp_path, text, problem):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(CredentialsError, match=problem) as raised:
        Kubeconfig.load(tmp_path / "config").context_name()
    assert "hunter2" not in str(raised.value)
