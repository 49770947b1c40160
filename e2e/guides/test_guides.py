"""Every guide, on one sandbox that the first of them starts."""

import socket
from pathlib import Path

import pytest

from e2e.guides.reader import shell, steps
from kubefed_py.sandbox import lifecycle
from kubefed_py.sandbox.layout import CONTROLLER
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import SandboxState

TOP = Path(__file__).parents[2]
LEAVING = TOP / "docs/guides/leaving-kubefed.md"
GUIDES = sorted(set(LEAVING.parent.glob("*.md")) - {LEAVING})
CHART_SERVER = ("127.0.0.1", 8879)


@pytest.fixture(scope="module")
async def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    yield folder
    await lifecycle.down(folder)


@pytest.fixture
async def reader(sandbox, tmp_path):
    """A shell among links to the checkout's files, so that what it writes stays out of there."""
    for each in TOP.iterdir():
        (tmp_path / each.name).symlink_to(each)
    socket.create_server(CHART_SERVER).close()  # or a guide would fetch from a stranger
    # The sandbox is the only cluster that a guide can reach, even if it forgets `sandbox env`.
    env = {"KUBEFED_SANDBOX_DIR": str(sandbox), "KUBECONFIG": str(sandbox / "kubeconfig")}
    async with shell(tmp_path, env) as reader:
        yield reader


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
async def test_a_guide(reader, guide):
    for step in steps(guide):
        await reader.follow(step)


async def test_leaving_kubefed(reader, sandbox):
    """This comes last, as it installs the chart and hands the host back to KubeFed."""
    await reader.run(
        'make demo\neval "$(.venv/bin/kubefedctl sandbox env)"\n'
        "kubectl apply -f e2e/guides/kubefed.yaml\n"
    )
    for step in steps(LEAVING):
        await reader.follow(step)
        # The sandbox's controller plays the chart's pods, which are only simulated.
        if "deployment kubefed-py --replicas=0" in step.commands:
            await Processes(sandbox, SandboxState.load(sandbox)).stop(CONTROLLER)
