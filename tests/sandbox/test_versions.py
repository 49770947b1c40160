"""Choosing a sandbox's Kubernetes versions."""

from pathlib import Path

import pytest

from kubefed_py.errors import KubeFedError
from kubefed_py.sandbox import binaries, lifecycle
from kubefed_py.sandbox.layout import Layout, api_server
from kubefed_py.sandbox.state import SandboxState

HERE = Path(__file__).parent


@pytest.mark.parametrize("given", ["1.29", "v1.29", "1.29.4"])
def test_a_version_may_be_short(given):
    assert binaries.full_version(given) == "1.29.4"


@pytest.mark.parametrize(
    ("versions", "folders"),
    [
        pytest.param([], ["usual"] * 3, id="none"),
        pytest.param(["a"], ["a"] * 3, id="one for all"),
        pytest.param(["a", "b"], ["a", "b", "b"], id="the last is repeated"),
    ],
)
def test_each_cluster_runs_its_version(versions, folders):
    state = SandboxState.new(2, versions=versions)
    commands = Layout(HERE, Path("usual"), state, {v: Path(v) for v in versions}).commands()
    assert [Path(commands[api_server(each)][0]).parent.name for each in state.clusters] == folders


@pytest.mark.parametrize(
    ("members", "versions", "complaint"),
    [
        pytest.param(None, ["1.27"], "no Kubernetes '1.27'; choose among 1.22, ", id="no build"),
        pytest.param(1, ["1.22"] * 3, "give fewer, or pass --members 2", id="too many"),
        pytest.param(None, ["1.22"], "the sandbox runs Kubernetes 1.34.3", id="one is stored"),
    ],
)
async def test_refusals(tmp_path, members, versions, complaint):
    SandboxState.load(HERE).save(tmp_path)
    with pytest.raises(KubeFedError, match=complaint):
        await lifecycle.up(tmp_path, members, versions=versions)
    assert SandboxState.load(tmp_path) == SandboxState.load(HERE)
