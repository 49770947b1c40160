"""KubeFedConfig and KubeFedCluster, on a second control plane with only namespaced rights."""

import asyncio
import base64
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import pytest

from e2e.harness.commands import run
from e2e.harness.federated import on
from e2e.harness.fleet import Fleet, ForkedController, unique
from e2e.harness.fronts import ConnectProxy, SocksProxy, TlsFront
from e2e.harness.templates import data
from e2e.harness.waiting import consistently, eventually
from kubefed_py.admin.install import init
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.plane import connect
from kubefed_py.admin.unjoin import unjoin
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.kube.builtin import NAMESPACES, ROLE_BINDINGS, ROLES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Key
from kubefed_py.sandbox.layout import CONTROLLER
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import SandboxState

READ = ["get", "list", "watch"]
GROUPS = ["core.kubefed.io", "types.kubefed.io", "scheduling.kubefed.io", "fleet.kubefed.io"]
RULES = [
    {"apiGroups": GROUPS, "resources": ["*"], "verbs": [*READ, "create", "patch"]},
    {"apiGroups": [""], "resources": ["secrets", "configmaps", "endpoints"], "verbs": READ},
    {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": READ},
]


@dataclass
class Plane:
    namespace: str
    fleet: Fleet

    def key(self, name):
        return Key(self.namespace, name)

    async def propagates_to(self, *members):
        obj = await self.fleet.create(
            "ConfigMap", self.key(unique("x")), template=data(a="1"), placement=on(*members)
        )
        await obj.propagated(*members)
        for member in members:
            await member.has(*obj.copy, {"data/a": "1"})
        return obj

    async def condition(self, name, reason):
        expected = {"status/conditions/0/reason": reason}
        cluster = await self.fleet.host.has(CLUSTERS, self.key(name), expected)
        return cluster["status"]["conditions"][0]["message"]

    async def logs(self, text, since):
        async def check():
            assert text in self.fleet.controller.log()[since:]

        await eventually(check)

    @asynccontextmanager
    async def changed(self, resource, name, **fields):
        host, key = self.fleet.host, self.key(name)

        def put(values):
            patch = [{"op": "add", "path": f"/{field}", "value": values[field]} for field in fields]
            return host.patch(resource, key, patch)

        before = await host.get(resource, key)
        try:
            yield await put(fields)
        finally:
            await put(before)


def encoded(value):
    return base64.b64encode(value).decode()


async def token_of(cluster, account):
    made = await cluster.kubectl("create", "token", "-n", account.namespace, account.name)
    return made.out.strip()


async def restricted_kubeconfig(fleet, key, folder):
    host = fleet.host
    await host.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.manifest(key))
    await host.create(ROLES, ROLES.manifest(key, rules=RULES))
    binding = ROLE_BINDINGS.manifest(
        key,
        roleRef={"apiGroup": ROLES.group, "kind": "Role", "name": key.name},
        subjects=[{"kind": "ServiceAccount", "name": key.name, "namespace": key.namespace}],
    )
    await host.create(ROLE_BINDINGS, binding)
    loaded = Kubeconfig.load(fleet.kubeconfig)
    config = {
        "current-context": "it",
        "clusters": [
            {"name": "it", "cluster": loaded.clusters[loaded.contexts[host.name]["cluster"]]}
        ],
        "users": [{"name": "it", "user": {"token": await token_of(host, key)}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@pytest.fixture(scope="module")
async def second_plane(shared_fleet, tmp_path_factory):
    """The fleet's own controller serves every namespace, so it rests meanwhile."""
    namespace, folder, state = (
        unique("plane"),
        tmp_path_factory.mktemp("plane"),
        SandboxState.new(0),
    )
    host, members = shared_fleet.host, shared_fleet.members[:2]
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(shared_fleet.controller.stopped())
        admin = await stack.enter_async_context(connect(shared_fleet.kubeconfig, None, namespace))
        await init(admin, "Namespaced")
        stack.push_async_callback(host.delete, NAMESPACES, Key("", namespace))
        quick = {"spec": {"clusterHealthCheck": {"period": "500ms"}}}
        await host.patch(CONFIGS, Key(namespace, "kubefed"), quick)
        for member in members:
            await join(admin, JoinRequest(member.name))
            stack.push_async_callback(unjoin, admin, member.name)
        kubeconfig = await restricted_kubeconfig(shared_fleet, Key(namespace, "controller"), folder)
        command = [
            *(sys.executable, "-m", "kubefed_py.cli.controller", f"--kubeconfig={kubeconfig}"),
            *(f"--{name}-addr=127.0.0.1:{state.ports[name]}" for name in ("healthz", "metrics")),
            f"--kubefed-namespace={namespace}",
            "--leader-elect=false",
        ]
        controller = ForkedController(Processes(folder, state), command, state.ports)
        stack.push_async_callback(controller.stop)
        await controller.start()
        yield Plane(namespace, Fleet(shared_fleet.kubeconfig, host, members, controller, None))
        for config in await host.items(TYPE_CONFIGS, namespace):
            await host.delete(TYPE_CONFIGS, Key.of(config))
            await host.lacks(TYPE_CONFIGS, Key.of(config))


@pytest.fixture
async def plane(second_plane):
    fleet = second_plane.fleet
    known = len(fleet.controller.log())
    yield second_plane
    print(fleet.controller.log()[known:])
    await fleet.clean_up()
    assert "Traceback" not in fleet.controller.log()[known:]


async def test_namespaced_scope_needs_only_namespaced_rights(plane):
    fleet = plane.fleet
    first, second = fleet.members
    account = f"--as=system:serviceaccount:{plane.namespace}:{first.name}-{fleet.host.name}"
    allowed = await first.kubectl("auth", "can-i", "list", "configmaps", "-A", account, check=False)
    assert allowed.out.strip() == "no"
    elsewhere = await fleet.create("ConfigMap", Key("default", unique("x")), placement=on(first))

    obj = await plane.propagates_to(first, second)  # with no FederatedNamespace
    await first.patch(*obj.copy, data(a="drifted"))
    await first.has(*obj.copy, {"data/a": "1"})
    limit = await fleet.create("Namespace", plane.key(plane.namespace), placement=on(first))
    fleet.created.remove(limit)  # cleaning it up would delete its namespace
    await second.lacks(*obj.copy)
    await limit.ready()
    await limit.delete()
    await second.has(*obj.copy)
    await fleet.follows_a_source(plane.key("source"), first)

    for name in ("namespaces", "clusterroles.rbac.authorization.k8s.io"):
        stopped = {"status/propagationController": "NotRunning"}
        await fleet.host.has(TYPE_CONFIGS, plane.key(name), stopped)
    assert (await elsewhere.get())["status"] == {"observedGeneration": -1}
    assert "forbidden" not in fleet.controller.log()


@pytest.mark.parametrize("skipped", [[], ["SubjectName"]], ids=["verified", "partly verified"])
@pytest.mark.parametrize("proxy_type", [ConnectProxy, SocksProxy])
async def test_a_member_is_reached_only_through_its_proxy(plane, proxy_type, skipped):
    member = plane.fleet.members[0]
    spec = (await plane.fleet.host.get(CLUSTERS, plane.key(member.name)))["spec"]
    async with AsyncExitStack() as stack:
        async with proxy_type(member) as proxy:
            spec |= {"proxyURL": proxy.url, "disabledTLSValidations": skipped}
            await stack.enter_async_context(plane.changed(CLUSTERS, member.name, spec=spec))
            await plane.propagates_to(member)
            assert proxy.connections
        assert "proxy" in await plane.condition(member.name, "ClusterNotReachable")
    await plane.condition(member.name, "ClusterReady")


async def test_each_disabled_tls_validation_skips_only_its_own_check(plane, tmp_path):
    host, member = plane.fleet.host, plane.fleet.members[0]
    secret = (await host.get(CLUSTERS, plane.key(member.name)))["spec"]["secretRef"]
    flaws = {
        "SubjectName": ({"misnamed": True}, "mismatch"),
        "ValidityPeriod": ({"expired": True}, "expired"),
        "Issuer": ({}, "signed"),
    }
    async with AsyncExitStack() as stack:
        for flaw, (options, complaint) in flaws.items():
            front = await stack.enter_async_context(TlsFront(member, tmp_path, **options))
            ca = member.connection.ca if flaw == "Issuer" else front.ca
            for skipped in ([], ["SubjectName"], ["ValidityPeriod"], ["*"]):
                key = plane.key(unique("front"))
                spec = {"apiEndpoint": front.url, "caBundle": encoded(ca), "secretRef": secret}
                spec["disabledTLSValidations"] = skipped
                await host.create(CLUSTERS, CLUSTERS.manifest(key, spec=spec))
                try:
                    if skipped in ([flaw], ["*"]):
                        await plane.condition(key.name, "ClusterReady")
                    else:
                        assert complaint in await plane.condition(key.name, "ClusterNotReachable")
                finally:
                    await host.delete(CLUSTERS, key)


async def test_a_rotated_token_takes_effect_with_no_restart(plane):
    host, member = plane.fleet.host, plane.fleet.members[0]
    obj = await plane.propagates_to(member)
    secret = plane.key(f"{member.name}-token")
    await host.patch(SECRETS, secret, data(token=encoded(b"revoked")))
    assert "401" in await plane.condition(member.name, "ClusterNotReachable")
    fresh = await token_of(member, plane.key(f"{member.name}-{host.name}"))
    await host.patch(SECRETS, secret, data(token=encoded(fresh.encode())))
    await plane.condition(member.name, "ClusterReady")
    await member.patch(*obj.copy, data(a="drifted"))  # only a live watch sees this
    await member.has(*obj.copy, {"data/a": "1"})


async def test_an_existing_config_is_never_rewritten_and_a_retired_gate_warns(plane, monkeypatch):
    controller = plane.fleet.controller
    gates = [{"name": "FederatedIngress", "configuration": "Enabled"}]
    spec = {"scope": "Namespaced", "featureGates": gates}
    monkeypatch.setenv("DEFAULT_KUBEFED_SCOPE", "Cluster")
    async with plane.changed(CONFIGS, "kubefed", spec=spec) as stored:
        since = len(controller.log())
        await controller.restart()
        lines = map(json.loads, controller.log()[since:].splitlines())
        warned = [(line["gate"], line["level"]) for line in lines if "retired" in line["event"]]
        assert warned == [("FederatedIngress", "warning")]
        assert await plane.fleet.host.get(CONFIGS, plane.key("kubefed")) == stored


async def test_an_invalid_config_is_fatal_and_a_missing_one_is_created(plane, monkeypatch):
    host, controller, key = plane.fleet.host, plane.fleet.controller, plane.key("kubefed")
    monkeypatch.setenv("DEFAULT_KUBEFED_SCOPE", "Namespaced")
    async with controller.stopped():
        invalid = {"spec": {"clusterHealthCheck": {"period": "soon"}}}
        await host.patch(CONFIGS, key, invalid)
        async with asyncio.timeout(60):
            result = await run(*controller.command, check=False)
        await host.delete(CONFIGS, key)
    assert result.code == 1
    assert f"KubeFedConfig {key}: spec.clusterHealthCheck.period: must be a duration" in result.err
    created = {"spec/scope": "Namespaced", "spec/clusterHealthCheck/period": "10s"}
    await host.has(CONFIGS, key, created)
    # Its UID is the host's identity, so the members now belong to another.
    await plane.fleet.kubefedctl("claim", "--all", f"--kubefed-namespace={plane.namespace}")
    await plane.propagates_to(*plane.fleet.members)


async def test_a_lock_that_we_may_not_read_is_not_taken_for_dead(plane):
    fleet, member = plane.fleet, plane.fleet.members[0]
    await fleet.controller.stop()
    async with plane.changed(ROLES, "controller", rules=RULES[:-1]):
        obj = await fleet.create("ConfigMap", plane.key("waits"), placement=on(member))
        since = len(fleet.controller.log())
        fleet.controller.processes.start(CONTROLLER, fleet.controller.command)
        await plane.logs("let the controller list and watch leases", since)
        assert await fleet.controller.fetch("healthz", "/healthz") == "ok"

        async def untouched():
            assert "finalizers" not in (await obj.get())["metadata"]

        await consistently(untouched, 1)
    await obj.propagated(member)
