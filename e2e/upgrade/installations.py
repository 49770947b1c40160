"""The earlier release, and each way to install it and then upgrade to the checkout."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from e2e.harness.cluster import Cluster
from e2e.harness.commands import kubefedctl, run
from e2e.harness.fleet import Controller, Fleet
from e2e.harness.lean import LeanLayout
from e2e.test_chart import CHART, helm, run_as_deployed
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.sandbox import binaries
from kubefed_py.sandbox.layout import Layout
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.running import REGIONS, Sandbox
from kubefed_py.sandbox.state import SandboxState

COMMIT = "2adcf33"
_REPOSITORY = Path(__file__).parents[2]


@dataclass
class EarlierRelease:
    source: Path

    @classmethod
    async def install(cls, folder):
        """Unpack the commit, and install it with the dependencies that it pinned."""
        release, archive = cls(folder / "source"), folder / "source.tar"
        release.source.mkdir()
        await run("git", "-C", _REPOSITORY, "archive", f"--output={archive}", COMMIT)
        await run("tar", "-xf", archive, "-C", release.source)
        await run(sys.executable, "-m", "venv", "--without-pip", release.source / ".venv")
        pinned = ("--no-deps", "--requirement", release.source / "requirements.lock")
        into = f"--python={release.program('python')}"
        # As in the Makefile: uv is faster, but does not read pip's settings.
        uv = (sys.executable, "-m", "uv", "pip", "install", into)
        if (await run(*uv, *pinned, release.source, check=False)).code:
            await run(sys.executable, "-m", "pip", into, "install", *pinned, release.source)
        return release

    def program(self, name):
        return self.source / ".venv/bin" / name

    async def kubefedctl(self, fleet, *arguments):
        env = {"KUBECONFIG": str(fleet.kubeconfig)}
        return await run(self.program("kubefedctl"), *arguments, env=env)


@dataclass
class Installation:
    fleet: Fleet
    upgrade: Callable[[], Awaitable[None]]


@asynccontextmanager
async def _fleet_of(sandbox):
    kubectl = [sandbox.layout.programs / "kubectl", f"--kubeconfig={sandbox.kubeconfig}"]
    kubectl.append(f"--cache-dir={sandbox.folder / 'kubectl-cache'}")
    loaded = Kubeconfig.load(sandbox.kubeconfig)
    async with AsyncExitStack() as stack:
        host, *members = [
            await stack.enter_async_context(Cluster(name, await loaded.connection(name), kubectl))
            for name in sandbox.state.clusters
        ]
        controller = Controller(sandbox.processes, [], sandbox.state.ports)
        yield Fleet(sandbox.kubeconfig, host, members, controller, sandbox)


@asynccontextmanager
async def in_sandbox(earlier, folder, *, stopped):
    """The earlier release's `sandbox up`, and later ours, with its processes `stopped` or not."""

    async def upgrade():
        state = SandboxState.load(folder)
        if stopped:
            await Processes(folder, state).stop(*state.processes)
        await kubefedctl("sandbox", "up", f"--dir={folder}")

    await run(earlier.program("kubefedctl"), "sandbox", "up", f"--dir={folder}")
    layout = Layout(folder, await binaries.find_or_fetch(print), SandboxState.load(folder))
    async with _fleet_of(Sandbox(layout)) as fleet:
        yield Installation(fleet, upgrade)


@asynccontextmanager
async def by_chart(earlier, folder):
    """The earlier chart, and later only `helm upgrade`. Each controller has its chart's rights."""
    layout = LeanLayout(folder, await binaries.find_or_fetch(print), SandboxState.new(2))
    layout.write_credentials()
    sandbox = Sandbox(layout)
    await sandbox.start_clusters()
    await sandbox.start_node()
    flags = f"--scratch-dir={folder / 'logs'}", f"--kustomize={await binaries.kustomize(print)}"

    async def upgrade():
        # It renders the new templates without the new defaults, so it is the harder way.
        await helm(fleet, "upgrade", "kubefed", CHART, "-n", SYSTEM_NAMESPACE, "--reuse-values")
        await run_as_deployed(fleet, *flags)

    async with _fleet_of(sandbox) as fleet:
        place = ("-n", SYSTEM_NAMESPACE, "--create-namespace")
        features = "--set=cleanup.enabled=true,delivery.enabled=true"
        await helm(fleet, "install", "kubefed", earlier.source / "config/chart", *place, features)
        for member, region in zip(fleet.members, REGIONS, strict=False):
            await earlier.kubefedctl(fleet, "join", member.name)
            await fleet.label(member, {"region": region})
        await run_as_deployed(fleet, *flags, python=earlier.program("python"))
        yield Installation(fleet, upgrade)
