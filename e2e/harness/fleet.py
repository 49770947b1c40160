"""The host, its members and the controller that the tests share."""

import asyncio
import secrets
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals

import pytest

from e2e.harness.cluster import Cluster
from e2e.harness.commands import kubefedctl
from e2e.harness.federated import KINDS, Federated
from e2e.harness.waiting import eventually
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.plane import connect
from kubefed_py.admin.unjoin import unjoin
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.transport import Transport
from kubefed_py.objects import Key, dig
from kubefed_py.rules.readiness import is_ready
from kubefed_py.sandbox.layout import CONTROLLER, api_server
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.running import Sandbox

EVERYWHERE = {"clusterSelector": {}}


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def system(name):
    return Key(names.SYSTEM_NAMESPACE, name)


@dataclass
class Controller:
    processes: Processes
    command: list[str]
    ports: dict[str, int]

    async def start(self, *flags):
        self.processes.start(CONTROLLER, [*self.command, *flags])
        await eventually(lambda: self.fetch("healthz", "/readyz"))

    async def stop(self, number=Signals.SIGTERM):
        await self.processes.stop(CONTROLLER, number=number)

    async def restart(self, *flags):
        await self.stop()
        await self.start(*flags)

    @asynccontextmanager
    async def stopped(self, number=Signals.SIGTERM):
        await self.stop(number)
        try:
            yield
        finally:
            await self.start()

    async def fetch(self, listener, path):
        transport = Transport(Connection(f"http://127.0.0.1:{self.ports[listener]}", verify=False))
        try:
            return (await transport.request("GET", path)).decode()
        finally:
            await transport.close()

    def log(self):
        return self.processes.log(CONTROLLER).read_text()


@dataclass
class Fleet:
    kubeconfig: Path
    host: Cluster
    members: list[Cluster]
    controller: Controller
    sandbox: Sandbox | None
    created: list[Federated] = field(default_factory=list)
    guests: list[Cluster] = field(default_factory=list)
    """Members that are joined only for a while."""

    @property
    def joined(self):
        return [*self.members, *self.guests]

    async def kubefedctl(self, *arguments, **options):
        return await kubefedctl(*arguments, env={"KUBECONFIG": str(self.kubeconfig)}, **options)

    async def namespace(self, placement=EVERYWHERE, name=None):
        """Create a namespace on the host, and return its FederatedNamespace."""
        name = name or unique("e2e")
        await self.host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
        return await self.create("Namespace", Key(name, name), placement=placement)

    async def create(self, kind, key, metadata=None, **spec):
        """Create a federated object, which is deleted after the test. `kind` names its target."""
        kind = KINDS.get(kind, kind)
        key = key if kind.federated.namespaced else Key("", key.name)
        await self.host.create(kind.federated, kind.federated.manifest(key, metadata, spec=spec))
        self.created.append(Federated(self.host, kind, key))
        return self.created[-1]

    async def clean_up(self):
        """Delete what a test created. Namespaces finish terminating in the background."""
        created, self.created = self.created, []
        # A Namespace's approval covers the copies in it, so it is deleted first.
        outer = [each for each in created if not each.kind.target.namespaced]
        homes = {each.key.name for each in outer if each.kind.is_namespace} - {"default"}
        loose = [each for each in created if each.key.namespace not in homes]
        await asyncio.gather(*(each.discard() for each in (*outer, *loose)))
        await asyncio.gather(*(each.delete() for each in created))
        for each in created:
            if each.kind.is_namespace and each.key.name != "default":
                await self.host.delete(NAMESPACES, Key("", each.key.namespace))
            else:
                await each.gone()
        forget = {"metadata": {"annotations": {names.RECENT_REMOVALS_ANNOTATION: None}}}
        for cluster in await self.host.items(CLUSTERS, names.SYSTEM_NAMESPACE):
            if dig(cluster, "metadata", "annotations", names.RECENT_REMOVALS_ANNOTATION):
                await self.host.patch(CLUSTERS, Key.of(cluster), forget)

    async def label(self, member, labels):
        await self.host.patch(CLUSTERS, system(member.name), {"metadata": {"labels": labels}})

    @asynccontextmanager
    async def labelled(self, labels):
        """Each member has these labels too, and afterwards what it had before."""
        before = {}
        for member, given in labels.items():
            cluster = await self.host.get(CLUSTERS, system(member.name))
            before[member] = {key: dig(cluster, "metadata", "labels", key) for key in given}
            await self.label(member, given)
        try:
            yield
        finally:
            for member, given in before.items():
                await self.label(member, given)

    async def readiness(self, member, ready=True):
        async def check():
            cluster = await self.host.get(CLUSTERS, system(getattr(member, "name", member)))
            assert "status" in cluster
            assert is_ready(cluster["status"]) == ready, cluster["status"]
            return cluster["status"]

        return await eventually(check)

    async def configure(self, spec):
        """Merge `spec` into the KubeFedConfig, and restart the controller, which reads it once."""
        await self.host.patch(CONFIGS, system(names.CONFIG_NAME), {"spec": spec})
        await self.controller.restart()

    @asynccontextmanager
    async def configured(self, spec):
        before = (await self.host.get(CONFIGS, system(names.CONFIG_NAME)))["spec"]
        await self.configure(spec)
        try:
            yield
        finally:
            await self.host.patch(CONFIGS, system(names.CONFIG_NAME), {"spec": dict.fromkeys(spec)})
            await self.configure(before)

    @asynccontextmanager
    async def frozen(self, cluster, wait=True):
        """Its API server accepts connections and never answers."""
        processes = self._own_sandbox().processes
        processes.signal(api_server(cluster.name), Signals.SIGSTOP)
        try:
            yield
        finally:
            processes.signal(api_server(cluster.name), Signals.SIGCONT)
            if wait:
                await self._all_ready()

    @asynccontextmanager
    async def down(self, cluster):
        """Its API server is killed, and started again afterwards."""
        sandbox = self._own_sandbox()
        await sandbox.processes.stop(api_server(cluster.name))
        try:
            yield
        finally:
            await sandbox.start_cluster(cluster.name)
            await self._all_ready()

    @asynccontextmanager
    async def serving_with(self, cluster, flag):
        """Its API server runs with one more flag."""
        command = self._own_sandbox().commands[api_server(cluster.name)]
        async with self.down(cluster):
            command.append(flag)
        try:
            yield
        finally:
            async with self.down(cluster):
                command.remove(flag)

    @asynccontextmanager
    async def hosting(self, guest, labels):
        """One more cluster is a member."""
        async with connect(self.kubeconfig) as plane:
            await join(plane, JoinRequest(guest.name, labels=labels))
            self.guests.append(guest)
            try:
                await self.readiness(guest)
                yield
            finally:
                self.guests.remove(guest)
                await unjoin(plane, guest.name)

    async def _all_ready(self):
        for member in self.joined:
            await self.readiness(member)

    def _own_sandbox(self):
        return self.sandbox or pytest.skip("needs the sandbox's processes")
