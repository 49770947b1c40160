"""The host, its members and the controller that the tests share."""

import asyncio
import secrets
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals

import pytest

from e2e.harness.cluster import Cluster
from e2e.harness.commands import fork_controller, kubefedctl
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.sweeper import Sweeper
from e2e.harness.waiting import eventually
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.plane import connect
from kubefed_py.admin.unjoin import unjoin
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.transport import Transport
from kubefed_py.objects import Key, dig
from kubefed_py.sandbox.layout import CONTROLLER, api_server
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.running import Sandbox
from kubefed_py.status.apis import ServedApis
from kubefed_py.status.cluster import is_ready

EVERYWHERE = {"clusterSelector": {}}
_AT_ONCE = 24


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def system(name):
    return Key(names.SYSTEM_NAMESPACE, name)


@dataclass
class Controller:
    processes: Processes
    command: list[str]
    ports: dict[str, int]
    sweeper: Sweeper | None = field(default=None, kw_only=True)

    async def start(self, *flags):
        await self._launch([*self.command, *flags])
        await eventually(lambda: self.fetch("healthz", "/readyz"))

    async def stop(self, number=Signals.SIGTERM):
        if self.sweeper and self.processes.find(CONTROLLER):
            await self.sweeper.idle()  # it needs the controller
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

    @asynccontextmanager
    async def leaving_crds_alone(self):
        """It upgrades no CRD, also after a restart."""
        usual, self.command = self.command, [*self.command, "--upgrade-crds=false"]
        await self.restart()
        try:
            yield
        finally:
            self.command = usual
            await self.restart()

    async def fetch(self, listener, path):
        transport = Transport(Connection(f"http://127.0.0.1:{self.ports[listener]}", verify=False))
        try:
            return (await transport.request("GET", path)).decode()
        finally:
            await transport.close()

    def log(self):
        return self.processes.log(CONTROLLER).read_text()

    async def _launch(self, command):
        self.processes.start(CONTROLLER, command)


class ForkedController(Controller):
    """One that starts without paying for its imports. Its memory is not a real one's."""

    async def _launch(self, command):
        with closing(await fork_controller(command, self.processes.log(CONTROLLER))) as fork:
            self.processes.record(CONTROLLER, fork.pid, fork.arguments)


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
    sweeper: Sweeper | None = None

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

    async def follows_a_source(self, key, member):
        """Check that a ConfigMap that is labelled as a source reaches the member."""
        labelled = {"labels": {names.SOURCE_LABEL: "true"}}
        await self.host.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key, labelled, data={"a": "1"}))
        spec = {"templateFrom": {"name": key.name}, "placement": on(member)}
        obj = await self.create("ConfigMap", key, **spec)
        await member.has(*obj.copy, {"data/a": "1"})

    async def clean_up(self):
        """Delete what a test created. Namespaces finish terminating in the background."""
        created, self.created = self.created, []
        # A Namespace's approval covers the copies in it, so it is deleted first.
        outer = [each for each in created if not each.kind.target.namespaced]
        homes = {each.key.name for each in outer if each.kind.is_namespace} - {"default"}
        inner = [each for each in created if each.kind.target.namespaced]
        loose = [each for each in inner if each.key.namespace not in homes]
        inside = [each for each in inner if each.key.namespace in homes]
        await asyncio.gather(*(each.discard() for each in (*outer, *loose)))
        # Hundreds at once would each open a connection.
        for first in range(0, len(inside), _AT_ONCE):
            await asyncio.gather(*(each.delete() for each in inside[first : first + _AT_ONCE]))
        for name in homes:
            await self.delete_namespace(name)
        for each in created:
            if not (each.kind.is_namespace and each.key.name in homes):
                await each.gone()
        forget = {"metadata": {"annotations": {names.RECENT_REMOVALS_ANNOTATION: None}}}
        for cluster in await self.host.items(CLUSTERS, names.SYSTEM_NAMESPACE):
            if dig(cluster, "metadata", "annotations", names.RECENT_REMOVALS_ANNOTATION):
                await self.host.patch(CLUSTERS, Key.of(cluster), forget)

    async def delete_namespace(self, name):
        """Delete a namespace of the host's that no test will look at again."""
        await self.host.delete(NAMESPACES, Key("", name))
        if self.sweeper:
            self.sweeper.start(name, self.host, self.joined)

    async def settled(self):
        """Wait until the namespaces of earlier tests have gone.

        Whatever stops a program, meddles with requests or counts them calls this first.
        """
        if self.sweeper:
            await self.sweeper.idle()

    async def apis_published(self):
        """Wait until each KubeFedCluster lists what its member serves now.

        Otherwise a CRD of an earlier test causes a write up to a minute later. A restart is sooner.
        """

        async def check():
            for member in self.joined:
                served = ServedApis.of(each.resource for each in await discover(member))
                stored = await self.host.get(CLUSTERS, system(member.name))
                assert dig(stored, "status", "apiVersions") == list(served.entries)

        try:
            await check()
        except AssertionError:
            await self.controller.restart()
            await eventually(check, 90)

    async def label(self, member, labels):
        await self.host.patch(CLUSTERS, system(member.name), {"metadata": {"labels": labels}})

    async def set_values(self, member, values):
        await self.host.patch(CLUSTERS, system(member.name), {"spec": {"values": values}})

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

    @asynccontextmanager
    async def annotated(self, name, *members):
        """This annotation of each member is "true", and afterwards gone."""

        async def mark(value):
            patch = {"metadata": {"annotations": {name: value}}}
            for member in members:
                await self.host.patch(CLUSTERS, system(member.name), patch)

        await mark("true")
        try:
            yield
        finally:
            await mark(None)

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
        await self.settled()
        processes.find(api_server(cluster.name)).suspend()
        try:
            yield
        finally:
            processes.find(api_server(cluster.name)).resume()
            if wait:
                await self._all_ready()

    @asynccontextmanager
    async def down(self, cluster):
        """Its API server is killed, and started again afterwards."""
        sandbox = self._own_sandbox()
        await self.settled()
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
