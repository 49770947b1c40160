"""One fleet for the whole run: a sandbox of its own, or the clusters named on the command line."""

import json
import os
import sys
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import pytest

from e2e.harness import handshakes, lean, timers
from e2e.harness.cluster import Cluster
from e2e.harness.federated import on
from e2e.harness.fleet import Controller, Fleet, ForkedController
from e2e.harness.sweeper import Sweeper
from kubefed_py.admin.install import init
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.plane import connect
from kubefed_py.cli.options import split
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.sandbox import binaries, lifecycle
from kubefed_py.sandbox.layout import CONTROLLER, NODE, api_server, controller_manager
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import HOST, SandboxState

MEMBERS = 3
# These run first, so that no worker is still at one of them when the others have finished.
LONGEST = ("all_kinds", "chart", "sandbox", "soak", "removals", "delivery", "takeover", "shards")

# Dozens of Go programs share a few cores. By default, each spends much of its time waking its own
# threads and collecting garbage.
os.environ.setdefault("GOMAXPROCS", "1")
os.environ.setdefault("GOGC", "300")


def pytest_collection_modifyitems(items):
    ranks = {f"e2e/test_{name}.py": rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _loose_timers():
    timers.loosen()


@pytest.fixture(scope="session", autouse=True)
def _cheap_handshakes():
    with handshakes.by_p256():
        yield


@pytest.fixture
def exact_timers():
    """For a test that sleeps for milliseconds."""
    timers.tighten()
    yield
    timers.loosen()


@pytest.fixture(scope="session")
async def shared_fleet(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with AsyncExitStack() as stack:
        if kubeconfig := pytestconfig.getoption("--kubeconfig"):
            host, members = _given_contexts(pytestconfig)
            kubeconfig, sandbox = _with_current_context(kubeconfig, host, folder), None
            controller = await _install(kubeconfig, members, folder)
        else:
            stack.push_async_callback(lifecycle.down, folder)
            versions = split([pytestconfig.getoption("--kubernetes-version") or ""])
            sandbox = await lean.up(folder, MEMBERS, versions)
            kubeconfig, host, members = sandbox.kubeconfig, HOST, sandbox.state.members
            command = sandbox.commands[CONTROLLER]
            measures_memory = pytestconfig.getoption("--soak-minutes")
            kind = Controller if measures_memory else ForkedController
            controller = kind(sandbox.processes, command, sandbox.state.ports)
        stack.push_async_callback(controller.stop)  # gently, so that it can save its coverage
        program = await binaries.find_or_fetch(print) / "kubectl"
        cache = tmp_path_factory.mktemp("kubectl")
        kubectl = [program, f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}"]
        loaded = Kubeconfig.load(kubeconfig)
        clusters = [
            await stack.enter_async_context(Cluster(name, await loaded.connection(name), kubectl))
            for name in (host, *members)
        ]
        fleet = Fleet(kubeconfig, clusters[0], clusters[1:], controller, sandbox)
        if sandbox:
            fleet.sweeper = await stack.enter_async_context(aclosing(Sweeper(sandbox)))
            controller.sweeper = fleet.sweeper
        await fleet.configure({"clusterHealthCheck": {"period": "1s"}})
        for member in fleet.members:
            await fleet.readiness(member)
        yield fleet


@pytest.fixture
async def fleet(shared_fleet):
    """The fleet. Its test fails if the controller hits an unexpected error meanwhile."""
    known = len(shared_fleet.controller.log())
    yield shared_fleet
    log = shared_fleet.controller.log()[known:]
    print(log)
    await shared_fleet.clean_up()
    assert "Traceback" not in log


@pytest.fixture
async def crds_left_alone(fleet):
    """For a test that needs an outdated CRD to stay so."""
    async with fleet.controller.leaving_crds_alone():
        yield


@pytest.fixture
async def namespace(fleet):
    """The name of a fresh namespace that has reached every member."""
    federated = await fleet.namespace(on(*fleet.joined))
    await federated.propagated(*fleet.joined)
    return federated.key.name


@pytest.fixture(scope="session")
async def spare_cluster(shared_fleet):
    """A cluster that is no member. It starts when a test first asks for it."""
    sandbox = shared_fleet.sandbox or pytest.skip("needs a fourth member, from the sandbox")
    name = await _add_cluster(sandbox)
    connection = await Kubeconfig.load(sandbox.kubeconfig).connection(name)
    async with Cluster(name, connection, shared_fleet.host.kubectl_command) as cluster:
        yield cluster


@pytest.fixture(scope="module")
async def four_members(shared_fleet, spare_cluster):
    """`fleet.members` and a fourth, which stays joined until the test file ends."""
    async with shared_fleet.hosting(spare_cluster, {"region": "us-west"}):
        yield shared_fleet.joined


async def _add_cluster(sandbox):
    """Start one more cluster, which is not joined, and return its name."""
    cluster = sandbox.state.add_member()
    sandbox.layout.write_cluster_credentials()
    commands = sandbox.layout.commands()
    for name in (api_server(cluster), controller_manager(cluster), NODE):
        sandbox.commands[name] = commands[name]
    await sandbox.start_cluster(cluster)
    await sandbox.processes.stop(NODE)
    await sandbox.start_node()
    return cluster


def _given_contexts(config):
    host, members = config.getoption("--host-context"), config.getoption("--member-contexts")
    if not host or len((members or "").split(",")) != MEMBERS:
        pytest.exit(f"--kubeconfig needs --host-context, and {MEMBERS} --member-contexts")
    return host, members.split(",")


def _with_current_context(kubeconfig, host, folder):
    """A copy, so that the user's own file is never changed."""
    loaded = Kubeconfig.load(Path(kubeconfig))
    sections = {"cluster": loaded.clusters, "user": loaded.users, "context": loaded.contexts}
    config = {"apiVersion": "v1", "kind": "Config", "current-context": host}
    for section, entries in sections.items():
        config[f"{section}s"] = [{"name": name, section: entry} for name, entry in entries.items()]
    copy = folder / "kubeconfig"
    copy.write_text(json.dumps(config))
    return copy


async def _install(kubeconfig, members, folder):
    async with connect(kubeconfig) as plane:
        await init(plane)
        for member in members:
            await join(plane, JoinRequest(member))
    state = SandboxState.new(0)
    command = [
        *(sys.executable, "-m", "kubefed_py.cli.controller", f"--kubeconfig={kubeconfig}"),
        "--leader-elect=false",
        "--enable-cleanup",
        *("--enable-delivery", f"--kustomize={await binaries.kustomize(print)}"),
        f"--helm={await binaries.helm(print)}",
        *(f"--{name}-addr=127.0.0.1:{state.ports[name]}" for name in ("healthz", "metrics")),
    ]
    controller = Controller(Processes(folder, state), command, state.ports)
    await controller.start()
    return controller
