"""What `join` tries before it says joined, and the names that it derives.

The host joins itself, by contexts that lead to it through a TLS server on loopback.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from e2e.harness.commands import kubefedctl
from e2e.harness.fleet import Fleet, system, unique
from e2e.harness.fronts import TlsFront
from kubefed_py.admin.plane import connect
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.kube.builtin import CLUSTER_ROLES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.objects import Key
from kubefed_py.preview import stored
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.status.cluster import is_ready


@dataclass
class Laptop:
    fleet: Fleet
    folder: Path
    name: str
    config: dict

    def add_context(self, name, like, cluster=None):
        """With the user of the context `like`, and its cluster unless one is given."""
        entry = next(each for each in self.config["contexts"] if each["name"] == like)["context"]
        if cluster:
            self.config["clusters"].append({"name": name, "cluster": cluster})
            entry = {**entry, "cluster": name}
        self.config["contexts"].append({"name": name, "context": entry})

    def saved(self, ca):
        (self.folder / "ca.pem").write_bytes(ca)
        return str(self.folder / "ca.pem")

    async def run(self, *arguments, code=0, **env):
        (self.folder / "kubeconfig").write_text(json.dumps(self.config))
        env["KUBECONFIG"] = str(self.folder / "kubeconfig")
        result = await kubefedctl(*arguments, env=env, check=False)
        assert result.code == code, result.err
        return result.err

    async def ready_spec(self):
        cluster = await self.fleet.host.get(CLUSTERS, system(self.name))
        assert is_ready(cluster.get("status", {}))
        return cluster["spec"]

    async def leftovers(self):
        kinds = (CLUSTERS, SECRETS, SERVICE_ACCOUNTS, CLUSTER_ROLES)
        found = [obj for k in kinds for obj in await self.fleet.host.items(k, SYSTEM_NAMESPACE)]
        return [Key.of(obj) for obj in found if self.name in Key.of(obj).name]


@pytest.fixture
async def laptop(fleet, tmp_path):
    laptop = Laptop(fleet, tmp_path, unique("guest"), json.loads(fleet.kubeconfig.read_text()))
    yield laptop
    await fleet.kubefedctl("unjoin", laptop.name, "--cluster-context", fleet.host.name, check=False)


async def test_a_server_name_is_stored_and_a_cloud_context_gives_one_member(fleet, laptop):
    context, namesake = f"admin@{laptop.name}", f"other@{laptop.name}"
    laptop.add_context(namesake, fleet.members[0].name)
    laptop.add_context("arn:aws:eks:us-east-1:1:cluster/hub", fleet.host.name)
    async with TlsFront(fleet.host, laptop.folder, misnamed=True) as front:
        cluster = {"server": front.url, "tls-server-name": "other.invalid"}
        cluster["certificate-authority"] = laptop.saved(front.ca)
        laptop.add_context(context, fleet.host.name, cluster)
        await laptop.run("join", context, "--dry-run")
        said = await laptop.run("join", context, "--context=arn:aws:eks:us-east-1:1:cluster/hub")
        assert f"joins as the member {laptop.name}\n" in said
        assert (await laptop.ready_spec())["tlsServerName"] == "other.invalid"

        async with connect(laptop.folder / "kubeconfig") as plane:
            access = MemberAccess.as_caller(plane, await stored.control_plane(plane))
        assert access.contexts[laptop.name] == context

        for command in (["join", "--error-on-existing=false"], ["unjoin"]):
            assert "is another cluster" in await laptop.run(*command, namesake, code=255)
        await laptop.run("unjoin", laptop.name)
    assert await laptop.leftovers() == []


async def test_the_systems_roots_must_be_the_controllers_too(fleet, laptop, monkeypatch):
    async with TlsFront(fleet.host, laptop.folder) as front:
        laptop.add_context(laptop.name, fleet.host.name, {"server": front.url})
        roots = laptop.saved(front.ca)
        said = await laptop.run("join", laptop.name, code=255, SSL_CERT_FILE=roots)
        assert "the controller cannot use" in said
        assert "certificate is not trusted" in said
        assert await laptop.leftovers() == []

        try:
            with monkeypatch.context() as patched:
                patched.setenv("SSL_CERT_FILE", roots)
                await fleet.controller.restart()
            await laptop.run("join", laptop.name, SSL_CERT_FILE=roots)
            assert "caBundle" not in await laptop.ready_spec()
        finally:
            await fleet.controller.restart()


async def test_an_endpoint_that_only_the_host_reaches_and_ones_that_fail(fleet, laptop):
    class Firewalled(TlsFront):
        """Hangs up on whoever comes before the controller can."""

        async def _greet(self, _reader, writer):
            if await fleet.host.find(CLUSTERS, system(laptop.name)) is None:
                writer.transport.abort()
                raise ConnectionAbortedError

    join = ("join", laptop.name, "--cluster-context", fleet.host.name)
    async with TlsFront(fleet.host, laptop.folder) as stranger:
        assert "not trusted" in await laptop.run(*join, f"--api-endpoint={stranger.url}", code=255)
    assert await laptop.leftovers() == []

    async with Firewalled(fleet.host, laptop.folder) as front:
        trust = front.ca + fleet.host.connection.ca
        cluster = {"server": fleet.host.connection.server}
        laptop.add_context(
            laptop.name, fleet.host.name, cluster | {"certificate-authority": laptop.saved(trust)}
        )
        await laptop.run("join", laptop.name, f"--api-endpoint={front.url}")
        spec = await laptop.ready_spec()

        # Nothing listens there any more.
        move = (f"--api-endpoint={stranger.url}", "--error-on-existing=false")
        assert "connection refused" in await laptop.run(*join, *move, code=255)
        await fleet.readiness(laptop.name)
        assert await laptop.ready_spec() == spec
