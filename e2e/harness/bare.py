"""Clusters on which nothing of ours is installed."""

from contextlib import AsyncExitStack, asynccontextmanager

from e2e.harness.cluster import Cluster
from e2e.harness.fleet import Fleet, ForkedController
from e2e.harness.lean import LeanLayout
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.sandbox import binaries, lifecycle
from kubefed_py.sandbox.running import Sandbox
from kubefed_py.sandbox.state import SandboxState


@asynccontextmanager
async def bare_fleet(folder, size):
    """Yield a host and `size` other clusters. None is joined, and no controller runs."""
    state = SandboxState.new(size)
    layout = LeanLayout(folder, await binaries.find_or_fetch(print), state)
    layout.write_credentials()
    sandbox = Sandbox(layout)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(lifecycle.down, folder)
        await sandbox.start_clusters()
        loaded = Kubeconfig.load(sandbox.kubeconfig)
        kubectl = [layout.programs / "kubectl", f"--kubeconfig={sandbox.kubeconfig}"]
        kubectl.append(f"--cache-dir={folder / 'kubectl-cache'}")
        host, *members = [
            await stack.enter_async_context(Cluster(name, await loaded.connection(name), kubectl))
            for name in state.clusters
        ]
        controller = ForkedController(sandbox.processes, [], state.ports)
        yield Fleet(sandbox.kubeconfig, host, members, controller, sandbox)
