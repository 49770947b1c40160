"""`kubefedctl sandbox`, on a sandbox of its own. Starts are slow, so one test tells its life."""

import shlex
import socket
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from e2e.harness.commands import run
from e2e.harness.waiting import eventually
from kubefed_py.sandbox import binaries, lifecycle
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.state import SandboxState

KUBEFEDCTL = (sys.executable, "-m", "kubefed_py.cli.main")
DEMO = Path(__file__).parent.parent / "config/samples/demo"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


@dataclass
class User:
    home: Path
    folder: Path
    env: dict[str, str]

    async def sandbox(self, *arguments, code=0):
        command = [*KUBEFEDCTL, "sandbox", *arguments, "--dir", self.folder]
        result = await run(*command, env=self.env, check=False)
        assert result.code == code, result.err
        return result

    async def shell(self, script):
        env = shlex.join([*KUBEFEDCTL, "sandbox", "env", "--dir", str(self.folder)])
        return (await run("sh", "-ec", f'eval "$({env})"; {script}', env=self.env)).out

    def processes(self):
        return {
            process.pid
            for process in psutil.process_iter(["cmdline"])
            if any(str(self.folder) in word for word in process.info["cmdline"] or [])
        }

    def files(self):
        return {path: path.read_bytes() for path in self.home.rglob("*") if path.is_file()}

    async def crash(self):
        state = SandboxState.load(self.folder)
        await Processes(self.folder, state).stop(*state.processes)
        return state


@pytest.fixture
async def user(tmp_path):
    home = tmp_path / "home"
    (home / ".kube").mkdir(parents=True)
    (home / ".kube/config").write_text("current-context: mine\n")
    programs = await binaries.find_or_fetch(print)
    env = {"HOME": str(home), "KUBECONFIG": "", "KUBEBUILDER_ASSETS": str(programs)}
    user = User(home, home / "it's a $box", env)
    yield user
    await lifecycle.down(user.folder)


async def test_a_sandbox_from_up_to_down(user):
    async def has_web():
        copies = await user.shell("kubectl --context cluster1 get deployments -A -o name")
        assert copies == "deployment.apps/web\n"

    before = user.files()
    started = await user.sandbox("up", "--members=1")
    assert "sandbox env" in started.out
    assert "warning" not in started.err.lower()
    assert await user.shell("kubectl config get-contexts -o name") == "cluster1\nhost\n"
    member = (await user.shell("kubefedctl clusters")).splitlines()[1].split()
    assert (member[:2], member[-1]) == (["cluster1", "True"], "region=us-east")
    await user.shell(f"kubectl apply -f {shlex.quote(str(DEMO))}")
    await eventually(has_web)
    await user.shell(
        "kubectl --context cluster1 wait deployments -A --all --for=condition=Available"
    )

    running = user.processes()
    assert len(running) == 7
    assert "already running" in (await user.sandbox("up")).err
    assert "sandbox down" in (await user.sandbox("up", "--members=2", code=255)).err
    assert "sandbox down" in (await user.sandbox("up", "--no-node", code=255)).err
    assert user.processes() == running

    await user.crash()
    assert "no sandbox is running" in (await user.sandbox("env", code=255)).err
    assert "Restarting" in (await user.sandbox("up")).err
    await user.shell("kubectl --context cluster1 delete deployments -A --all --wait=false")
    await eventually(has_web)

    state = await user.crash()
    state.node = False
    state.save(user.folder)
    with ExitStack() as others:
        for port in state.ports.values():
            others.enter_context(socket.create_server(("127.0.0.1", port)))
        await user.sandbox("up")
    assert not set(SandboxState.load(user.folder).ports.values()) & set(state.ports.values())
    await has_web()
    await user.shell("kubectl --context cluster1 delete deployments -A --all --wait=false")
    await eventually(has_web)
    assert len(user.processes()) == 6
    assert "already running" in (await user.sandbox("up", "--no-node")).err

    await user.sandbox("down")
    assert user.processes() == set()
    assert not user.folder.exists()
    assert user.files() == before
    assert "no sandbox" in (await user.sandbox("down")).err


async def test_a_folder_with_other_files_is_left_alone(user):
    user.folder.mkdir()
    (user.folder / "kubeconfig").write_text("mine")
    before = user.files()
    assert "holds other files" in (await user.sandbox("up", code=255)).err
    await user.sandbox("down")
    assert user.files() == before


@pytest.mark.parametrize(
    ("programs", "complaint"),
    [
        pytest.param(PROGRAMS[1:], "lacks etcd", id="a program is missing"),
        pytest.param(PROGRAMS, "out of order", id="the programs fail"),
    ],
)
async def test_bad_assets_are_named_and_leave_nothing(user, tmp_path, programs, complaint):
    for name in programs:
        (tmp_path / name).write_text("#!/bin/sh\necho out of order; exit 1\n")
        (tmp_path / name).chmod(0o755)
    user.env["KUBEBUILDER_ASSETS"] = str(tmp_path)
    assert complaint in (await user.sandbox("up", "--members=1", code=255)).err
    assert user.processes() == set()
    assert not user.folder.exists()
