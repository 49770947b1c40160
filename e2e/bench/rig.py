"""A sandbox to measure on, and the instruments."""

import asyncio
import json
import re
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from e2e.bench.delay import delayed
from e2e.bench.plain import Plain
from e2e.harness.cluster import Cluster
from e2e.harness.faults import encoded
from e2e.harness.fleet import Controller, Fleet, system
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.kube.transport import Transport
from kubefed_py.sandbox import lifecycle
from kubefed_py.sandbox.layout import CONTROLLER, api_server, controller_manager

# The share of a core. Probes and the polling of /healthz stay below it.
_RESTING = 0.08


@dataclass
class Rig:
    fleet: Fleet
    near: dict[str, Plain]
    """Each cluster, reached directly."""
    far: dict[str, Plain]
    """Each member, reached as the controller reaches it."""
    calm: float
    """How many seconds without a write count as having settled."""

    @classmethod
    @asynccontextmanager
    async def on(cls, fleet, calm, routes=None):
        direct = {each.name: each.connection for each in (fleet.host, *fleet.members)}
        routes = routes or {each.name: each.connection for each in fleet.members}
        async with AsyncExitStack() as stack:
            near, far = [
                {name: await stack.enter_async_context(Plain(way)) for name, way in ways.items()}
                for ways in (direct, routes)
            ]
            yield cls(fleet, near, far, calm)

    @property
    def host(self):
        return self.near[self.fleet.host.name]

    def cpu_seconds(self):
        return sum(self._controller().cpu_times()[:2])

    def others_cpu_seconds(self):
        """Where else the machine's time goes."""

        def used(*names):
            found = map(self.fleet.controller.processes.find, names)
            return sum(sum(process.cpu_times()[:2]) for process in found)

        return {
            "host's CPU, s": used(api_server(self.fleet.host.name)),
            "members' CPU, s": used(*map(api_server, self.far)),
            "etcd's CPU, s": used("etcd"),
            "client's CPU, s": time.process_time(),
        }

    def mib(self):
        return self._controller().memory_info().rss / 2**20

    def peak_mib(self):
        status = Path(f"/proc/{self._controller().pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    async def writes(self, kind):
        """The servers' own counts of writes to the objects of one type and their copies."""
        federated = kind.federated.plural
        at_host, *at_members = await asyncio.gather(
            *(cluster.writes() for cluster in (self.fleet.host, *self.fleet.members))
        )
        return Counter(
            host=at_host[federated] + at_host[f"{federated}/status"] + at_host["events"],
            members=sum(counts[kind.target.plural] for counts in at_members),
        )

    async def settled_writes(self, kind):
        before, counts = None, await self.writes(kind)
        while counts != before:
            await asyncio.sleep(self.calm)
            before, counts = counts, await self.writes(kind)
        return counts

    async def idle(self):
        """Wait until the controller all but rests, and return since when it has."""
        while True:
            since, used = time.monotonic(), self.cpu_seconds()
            await asyncio.sleep(self.calm)
            if self.cpu_seconds() - used < _RESTING * self.calm:
                return since

    @asynccontextmanager
    async def stalls(self):
        """Yield a list of how long /healthz takes to answer, which the event loop must do."""
        port, waits = self.fleet.controller.ports["healthz"], []
        transport = Transport(Connection(f"http://127.0.0.1:{port}", verify=False))

        async def poll():
            while True:
                began = time.monotonic()
                await transport.request("GET", "/healthz")
                waits.append(time.monotonic() - began)
                await asyncio.sleep(0.02)

        async with asyncio.TaskGroup() as group:
            polling = group.create_task(poll())
            yield waits
            polling.cancel()
        await transport.close()

    async def wipe(self):
        """Drop all that a run left, straight from etcd. Deleting it would take as long again."""
        sandbox = self.fleet.sandbox
        ca, certificate, key = (
            (sandbox.folder / "pki" / name).read_bytes()
            for name in ("ca.crt", "server.crt", "server.key")
        )
        url = sandbox.state.url("etcd")
        etcd = Transport(Connection(url, ca=ca, certificate=certificate, key=key))
        types = ("configmaps", "deployments", "namespaces")
        for cluster in sandbox.state.clusters:
            for folder in (*types, *(f"types.kubefed.io/federated{each}" for each in types)):
                prefix = f"/{cluster}/{folder}/bench"
                span = {"key": encoded(f"{prefix}-"), "range_end": encoded(f"{prefix}.")}
                await etcd.request("POST", "/v3/kv/deleterange", body=json.dumps(span).encode())
        await etcd.close()
        await asyncio.sleep(self.calm)

    def _controller(self):
        return self.fleet.controller.processes.find(CONTROLLER)


@asynccontextmanager
async def rig(members, calm, *, round_trip=0.0, runs_pods=False):
    """Its controller is stopped. Unless it runs pods, its clusters are bare API servers."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubefed-bench-")))
        stack.push_async_callback(lifecycle.down, folder)
        sandbox = await lifecycle.up(folder, members, node=runs_pods)
        state = sandbox.state
        idle = () if runs_pods else map(controller_manager, state.clusters)
        await sandbox.processes.stop(CONTROLLER, *idle)
        kubeconfig = Kubeconfig.load(sandbox.kubeconfig)
        direct = {name: await kubeconfig.connection(name) for name in state.clusters}
        host, *others = [
            await stack.enter_async_context(Cluster(name, connection, None))
            for name, connection in direct.items()
        ]
        routes = {}
        if round_trip:
            ports = [state.ports[name] for name in state.members]
            ports = await stack.enter_async_context(delayed(ports, round_trip))
            for name, port in zip(state.members, ports, strict=True):
                routes[name] = replace(direct[name], server=f"https://127.0.0.1:{port}")
                moved = {"spec": {"apiEndpoint": routes[name].server}}
                await host.patch(CLUSTERS, system(name), moved)
        controller = Controller(sandbox.processes, sandbox.commands[CONTROLLER], state.ports)
        fleet = Fleet(sandbox.kubeconfig, host, others, controller, sandbox)
        yield await stack.enter_async_context(Rig.on(fleet, calm, routes))
        await controller.stop()
        assert "Traceback" not in controller.log(), controller.log()
