import os
from pathlib import Path

import pytest

from kubefed_py.errors import KubeFedError
from kubefed_py.sandbox.layout import NODE, Layout
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import STATE_FILE, SandboxState

HERE = Path(__file__).parent


def test_the_first_format_keeps_loading():
    """Otherwise an upgrade strands a running sandbox. Never edit the file; add another."""
    state = SandboxState.load(HERE)
    assert (state.clusters, state.complete) == (["host", "cluster1"], True)
    assert state.url("cluster1") == "https://127.0.0.1:20006"
    etcd = state.processes["etcd"]
    assert (etcd.pid, etcd.arguments) == (4242, ["--data-dir=/sandbox/etcd"])


def test_a_sandbox_from_before_the_node_gains_it():
    assert NODE in Layout(HERE, HERE, SandboxState.load(HERE)).commands()


def test_a_process_that_took_a_recorded_id_is_not_ours():
    state = SandboxState.load(HERE)
    state.processes["etcd"].pid = os.getpid()
    assert Processes(HERE, state).find("etcd") is None


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "members": [], "ports": {}}'])
def test_an_unreadable_state_says_what_to_do(tmp_path, text):
    (tmp_path / STATE_FILE).write_text(text)
    with pytest.raises(KubeFedError, match="damaged, or from a newer release"):
        SandboxState.load(tmp_path)
