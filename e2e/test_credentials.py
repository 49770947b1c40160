"""What a member's Secret may hold, credentials that expire, and what status says of a member."""

import base64
import json
from urllib.parse import urlsplit

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import system, unique
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, NODES, SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.credentials import in_cluster
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key
from kubefed_py.sandbox.layout import CERTIFICATE_USER

EXEC = "client.authentication.k8s.io/v1"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def kubeconfig(user, **cluster):
    return json.dumps(
        {
            "current-context": "c",
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        }
    )


def plugin(folder):
    """It says something on stderr, and answers with what `answer` last gave it."""
    path = folder / "plugin"
    path.write_text(f"#!/bin/sh\necho hunter2 >&2\ncat {folder}/answer\n")
    path.chmod(0o700)
    return {"exec": {"apiVersion": EXEC, "command": str(path)}}


def answer(folder, **status):
    credential = {"apiVersion": EXEC, "kind": "ExecCredential", "status": status}
    (folder / "answer").write_text(json.dumps(credential))


@pytest.fixture
async def store(fleet):
    """Replaces what the first member's Secret holds."""
    member = fleet.members[0]
    spec = (await fleet.host.get(CLUSTERS, system(member.name)))["spec"]
    key = system(spec["secretRef"]["name"])
    before = (await fleet.host.get(SECRETS, key))["data"]

    async def put(values):
        await fleet.host.patch(SECRETS, key, [{"op": "add", "path": "/data", "value": values}])

    async def store(values):
        await put({name: encoded(value) for name, value in values.items()})

    store.token = base64.b64decode(before["token"]).decode()
    yield store
    await put(before)
    await fleet.readiness(member)


@pytest.fixture
async def certificate(fleet):
    """A certificate and key that may do anything in the first member."""
    pki = (fleet.sandbox or pytest.skip("needs the sandbox's client CA")).folder / "pki"
    member, name = fleet.members[0], unique("certificate")
    grant = ("--clusterrole=cluster-admin", f"--user={CERTIFICATE_USER}")
    await member.kubectl("create", "clusterrolebinding", name, *grant)
    yield (pki / "user.crt").read_text(), (pki / "user.key").read_text()
    await member.delete(CLUSTER_ROLE_BINDINGS, Key("", name))


async def unready(fleet, cause):
    async def check():
        status = await fleet.readiness(fleet.members[0], ready=False)
        assert cause in status["conditions"][0]["message"]

    await eventually(check)


async def is_watched(fleet, namespace):
    """Only a working watch can tell the controller of a deleted copy."""
    member, key = fleet.members[0], Key(namespace, unique("watched"))
    await fleet.readiness(member)
    federated = await fleet.create("ConfigMap", key, template=data(a="1"), placement=on(member))
    await federated.propagated(member)
    await member.delete(*federated.copy)
    await member.has(*federated.copy)


async def test_each_kind_of_credential_takes_effect_at_once(fleet, namespace, certificate, store):
    crt, key = certificate
    inline = {"client-certificate-data": encoded(crt), "client-key-data": encoded(key)}
    # The KubeFedCluster's address and CA win over these.
    other = {"server": fleet.host.connection.server, "certificate-authority-data": encoded(crt)}
    for bad, cause, good in (
        ({"token": "revoked"}, "HTTP 401", {"tls.crt": crt, "tls.key": key}),
        ({"tls.crt": crt}, "`tls.key`", {"kubeconfig": kubeconfig(inline, **other)}),
        (
            {"kubeconfig": kubeconfig({"tokenFile": "token"}, **other)},
            "tokenFile names a local file",
            {"kubeconfig": kubeconfig({"token": store.token}, **other)},
        ),
    ):
        await store(bad)
        await unready(fleet, cause)
        await store(good)
        await is_watched(fleet, namespace)


async def test_a_stored_plugin_runs_only_if_allowed(fleet, namespace, certificate, store, tmp_path):
    user, (crt, key) = plugin(tmp_path), certificate
    await store({"kubeconfig": kubeconfig(user, server=fleet.members[0].connection.server)})
    await unready(fleet, "--allow-exec-plugin")
    await fleet.controller.restart(f"--allow-exec-plugin={user['exec']['command']}")
    try:
        await unready(fleet, "exited with 1")
        answer(tmp_path, token="hunter2")
        await unready(fleet, "HTTP 401")
        answer(tmp_path, clientCertificateData=crt, clientKeyData=key)
        await is_watched(fleet, namespace)
        assert "hunter2" not in fleet.controller.log()
    finally:
        await fleet.controller.restart()


async def test_the_cli_runs_a_plugin_and_shows_its_prompt(fleet, tmp_path):
    host = fleet.host.connection
    answer(tmp_path, token=host.token or pytest.skip("needs a token for the host"))
    trust = {"certificate-authority-data": encoded(host.ca.decode())}
    (tmp_path / "config").write_text(kubeconfig(plugin(tmp_path), server=host.server, **trust))
    result = await fleet.kubefedctl("clusters", f"--kubeconfig={tmp_path / 'config'}")
    assert fleet.members[0].name in result.out
    assert result.err == "hunter2\n"


async def test_a_pod_reads_its_token_again_when_it_is_refused(fleet, tmp_path, monkeypatch):
    host = fleet.host.connection
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(host.server).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(host.server).port))
    (tmp_path / "ca.crt").write_bytes(host.ca)
    (tmp_path / "token").write_text("expired")
    async with Client(in_cluster(tmp_path), "e2e") as pod:
        with pytest.raises(ApiError, match="Unauthorized"):
            await pod.items(CONFIG_MAPS, "default")
        (tmp_path / "token").write_text(host.token or pytest.skip("needs a token for the host"))
        assert len(await pod.items(CLUSTERS)) == len(fleet.members)


async def test_status_has_the_region_and_zones_and_a_restart_writes_none(fleet, namespace, store):
    member = fleet.members[0]
    if not fleet.sandbox:
        pytest.skip("needs a member without nodes")
    nodes = {
        "new": {"topology.kubernetes.io/region": "eu", "topology.kubernetes.io/zone": "eu-b"},
        "old": {"failure-domain.beta.kubernetes.io/zone": "eu-a"},
    }
    await fleet.apis_published()
    try:
        for name, labels in nodes.items():
            await member.create(NODES, NODES.manifest(Key("", name), {"labels": labels}))
        await fleet.controller.restart()
        expected = {"status/region": "eu", "status/zones": ["eu-a", "eu-b"]}
        cluster = await fleet.host.has(CLUSTERS, system(member.name), expected)
        assert cluster["status"]["kubernetesVersion"].startswith("v1.")
        await fleet.controller.restart()
        await is_watched(fleet, namespace)
        assert await fleet.host.get(CLUSTERS, system(member.name)) == cluster
    finally:
        for name in nodes:
            await member.delete(NODES, Key("", name))
    await store({"token": "revoked"})
    await unready(fleet, "HTTP 401")
    await store({"token": store.token})
    await fleet.host.has(CLUSTERS, system(member.name), dict.fromkeys(expected))
