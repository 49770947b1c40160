"""A sandbox that exists: starting its parts in order, and knowing when they work."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from functools import cache

import orjson

from kubefed_py.admin.crds import default_crds, feature_crds
from kubefed_py.admin.install import init
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.overview import clusters
from kubefed_py.admin.plane import connect
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import NODES
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.kube.tasks import until
from kubefed_py.objects import Key
from kubefed_py.sandbox.layout import (
    CONTROLLER,
    NODE,
    Layout,
    api_server,
    controller_manager,
    process_of,
)
from kubefed_py.sandbox.pods import NODE_NAME
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import HOST, is_free

REGIONS = ("us-east", "eu-west", "ap-south")
_START_TIMEOUT = 240


class PortTakenError(KubeFedError):
    """Something else listens where a sandbox process wants to."""


class Sandbox:
    """A host and its members on this machine, with a controller and a simulated node."""

    def __init__(self, layout: Layout) -> None:
        self.folder, self.state = layout.folder, layout.state
        self.layout = layout
        self.kubeconfig = layout.folder / "kubeconfig"
        self.commands = layout.commands()
        self.processes = Processes(layout.folder, layout.state)

    @property
    def stopped(self) -> list[str]:
        return [name for name in self.commands if not self.processes.find(name)]

    async def start(self, report: Callable[[str], None]) -> None:
        """Start whatever does not run, on a new port if another program has taken its own."""
        await self._leave_taken_ports(report)
        report(f"Starting etcd and the API servers of {', '.join(self.state.clusters)}")
        await self.start_clusters()
        async with connect(self.kubeconfig, HOST) as plane:
            if not self.state.complete:
                report("Preparing the host and joining the members")
                await init(plane)
                for number, member in enumerate(self.state.members):
                    labels = {"region": REGIONS[number % len(REGIONS)]}
                    await join(plane, JoinRequest(member, labels=labels))
            if self.state.former_ports:
                await self._update_endpoints(plane)
            report("Starting the controller")
            await _all(self.start_controller(), self.start_node())

            async def members_ready() -> bool:
                return all(member["ready"] for member in await clusters(plane))

            if not self.state.complete:
                await self._await(CONTROLLER, members_ready)
        self.state.complete, self.state.api_digest = True, _api_digest()
        self.state.save(self.folder)

    async def stop_other_release(self, report: Callable[[str], None]) -> None:
        """Stop the programs of another release. Our controller upgrades the CRDs as it starts."""
        if self.state.complete and self.state.api_digest != _api_digest():
            report("Upgrading the sandbox, which another release started")
            await self.processes.stop(CONTROLLER, NODE)

    async def start_clusters(self) -> None:
        self._launch("etcd")
        await _all(*map(self.start_cluster, self.state.clusters))

    async def start_cluster(self, cluster: str) -> None:
        self._launch(api_server(cluster))
        await self._await_answer(api_server(cluster), await self._connection(cluster), _is_ready)
        self._launch(controller_manager(cluster))

    async def start_node(self) -> None:
        if self.state.node:
            self._launch(NODE)
            for cluster in self.state.clusters:
                await self._await_answer(NODE, await self._connection(cluster), _has_node)

    async def start_controller(self) -> None:
        self._launch(CONTROLLER)
        address = f"http://127.0.0.1:{self.state.ports['healthz']}"
        await self._await_answer(CONTROLLER, Connection(address, verify=False), _is_ready)

    async def _leave_taken_ports(self, report: Callable[[str], None]) -> None:
        stopped = self.stopped
        taken = [
            listener
            for listener, port in self.state.ports.items()
            if process_of(listener) in stopped and not is_free(port)
        ]
        if taken:
            report(f"Moving to new ports, as another program has theirs: {', '.join(taken)}")
            # They read addresses only as they start. etcd has the data, and calls nobody.
            await self.processes.stop(*(name for name in self.commands if name != "etcd"))
            for listener in taken:
                self.state.move(listener)
            self.state.save(self.folder)
            self.commands = self.layout.commands()
        if self.state.former_ports:
            self.layout.update_kubeconfigs()

    async def _update_endpoints(self, plane: ControlPlane) -> None:
        """KubeFedClusters are matched by address, as a cluster may be joined under any name."""
        for cluster in await plane.client.items(CLUSTERS):
            endpoint = cluster["spec"]["apiEndpoint"]
            if (current := self.state.with_current_ports(endpoint)) != endpoint:
                patch = {"spec": {"apiEndpoint": current}}
                await plane.client.patch(CLUSTERS, Key.of(cluster), patch)
        self.state.former_ports.clear()

    def _launch(self, name: str) -> None:
        if not self.processes.find(name):
            self.processes.start(name, self.commands[name])

    async def _connection(self, cluster: str) -> Connection:
        return await Kubeconfig.load(self.layout.kubeconfig_of(cluster)).connection()

    async def _await_answer(
        self, name: str, connection: Connection, ask: Callable[[Client], Awaitable[bool]]
    ) -> None:
        """Wait until a server says yes. It may refuse, or be out of reach, until then."""
        async with Client(connection, "sandbox") as client:

            async def agrees() -> bool:
                try:
                    return await ask(client)
                except RequestError:
                    return False

            await self._await(name, agrees)

    async def _await(self, name: str, ready: Callable[[], Awaitable[bool]]) -> None:
        async def alive_and_ready() -> bool:
            for needed in ("etcd", name):
                if not self.processes.find(needed):
                    words = self.processes.last_words(needed)
                    failure = PortTakenError if "already in use" in words else KubeFedError
                    raise failure(f"{needed} stopped. The end of its log:\n{words}")
            return await ready()

        await until(alive_and_ready, _START_TIMEOUT, f"{name} is not ready; is the machine busy?")


@cache
def _api_digest() -> str:
    return hashlib.sha256(orjson.dumps(default_crds() + feature_crds())).hexdigest()


async def _is_ready(client: Client) -> bool:
    return await client.transport.request("GET", "/readyz", timeout=2) == b"ok"


async def _has_node(client: Client) -> bool:
    return bool(await client.get(NODES, Key("", NODE_NAME)))


async def _all(*work: Awaitable[None]) -> None:
    """Like `gather`, but nothing goes on starting processes after a failure."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
