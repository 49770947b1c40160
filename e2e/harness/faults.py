"""Ways to come between the controller and a member of the sandbox."""

import base64
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from e2e.harness.etcd import Etcd
from e2e.harness.fleet import system, unique
from e2e.harness.proxy import HttpProxy, Proxy
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.objects import Key
from kubefed_py.sandbox.layout import api_server, controller_manager


@dataclass
class Link:
    wire: Proxy
    http: HttpProxy


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def _sandbox(fleet):
    return fleet.sandbox or pytest.skip("needs the sandbox")


def _pki(fleet):
    return _sandbox(fleet).folder / "pki"


@asynccontextmanager
async def respecified(fleet, member, **spec):
    """The member's KubeFedCluster has these fields for a while."""
    key = system(member.name)
    before = (await fleet.host.get(CLUSTERS, key))["spec"]
    await fleet.host.patch(CLUSTERS, key, {"spec": spec})
    try:
        yield
    finally:
        await fleet.host.patch(CLUSTERS, key, {"spec": {name: before.get(name) for name in spec}})
        await fleet.readiness(member)


@asynccontextmanager
async def proxied(fleet, member):
    """The controller reaches the member through proxies. The test still reaches it directly."""
    await fleet.settled()
    async with (
        HttpProxy(member.connection, _pki(fleet)) as http,
        Proxy(http.url) as wire,
        respecified(fleet, member, apiEndpoint=wire.url),
    ):
        yield Link(wire, http)


@asynccontextmanager
async def without_secret(fleet, member):
    """Yield the Secret that holds the member's token, which is gone from the host meanwhile."""
    cluster = await fleet.host.get(CLUSTERS, system(member.name))
    secret = as_backed_up(
        await fleet.host.get(SECRETS, system(cluster["spec"]["secretRef"]["name"]))
    )
    await fleet.host.delete(SECRETS, Key.of(secret))
    try:
        yield secret
    finally:
        await fleet.host.delete(SECRETS, Key.of(secret))
        await fleet.host.create(SECRETS, secret)


@asynccontextmanager
async def with_token(fleet, member, token):
    async with without_secret(fleet, member) as secret:
        await fleet.host.create(SECRETS, secret | {"data": {"token": encoded(token)}})
        yield


@asynccontextmanager
async def limited(fleet, member, *rules):
    """The controller uses an account with only these rights. Yield the account's key."""
    account = Key("default", unique("limited"))
    key = Key("", account.name)
    role = {"apiGroup": CLUSTER_ROLES.group, "kind": CLUSTER_ROLES.kind, "name": key.name}
    subjects = [{"kind": "ServiceAccount", **account._asdict()}]
    parts = {
        SERVICE_ACCOUNTS: SERVICE_ACCOUNTS.manifest(account),
        CLUSTER_ROLES: CLUSTER_ROLES.manifest(key, rules=rules),
        CLUSTER_ROLE_BINDINGS: CLUSTER_ROLE_BINDINGS.manifest(key, roleRef=role, subjects=subjects),
    }
    for resource, part in parts.items():
        await member.create(resource, part)
    try:
        token = await member.kubectl("create", "token", account.name, "-n", account.namespace)
        async with with_token(fleet, member, token.out.strip()):
            yield account
    finally:
        for resource, part in parts.items():
            await member.delete(resource, Key.of(part))
        await fleet.readiness(member)


@asynccontextmanager
async def emptied(fleet, cluster, *flags):
    """A new, empty cluster stands in for this one, with its address and its admin's token."""
    sandbox = _sandbox(fleet)
    command = sandbox.commands[api_server(cluster.name)]
    usual = list(command)
    await fleet.settled()

    async def restart(*flags):
        await sandbox.processes.stop(api_server(cluster.name), controller_manager(cluster.name))
        command[:] = [*usual, *flags]
        await sandbox.start_cluster(cluster.name)

    try:
        await restart(f"--etcd-prefix=/{unique('empty')}", *flags)
        yield
    finally:
        await restart()


def as_backed_up(obj):
    """What a backup tool restores: no UID, version or status."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    metadata = {name: value for name, value in obj["metadata"].items() if name in kept}
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}


@asynccontextmanager
async def rolled_back(fleet, *objects):
    """Afterwards the host has these federated objects as they are now, as from a snapshot."""
    etcd = Etcd(_sandbox(fleet))
    flags = _sandbox(fleet).commands[api_server(fleet.host.name)]
    prefix = next(flag.partition("=")[2] for flag in flags if flag.startswith("--etcd-prefix="))
    try:
        stored = []
        for obj in objects:
            resource = obj.kind.federated
            key = encoded(f"{prefix}/{resource.group}/{resource.plural}/{obj.key}")
            stored += (await etcd.call("range", key=key))["kvs"]
        yield
        async with fleet.controller.stopped():
            for each in stored:
                await etcd.call("put", key=each["key"], value=each["value"])
    finally:
        await etcd.close()


async def compact_etcd(fleet):
    """Drop all history, for every cluster of the sandbox."""
    etcd = Etcd(_sandbox(fleet))
    try:
        # A write first, because etcd refuses to compact twice at one revision.
        revision = (await etcd.call("put", key=encoded("/e2e")))["header"]["revision"]
        await etcd.call("compaction", revision=revision, physical=True)
    finally:
        await etcd.close()
