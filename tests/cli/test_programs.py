"""Both programs with no cluster to reach: exit codes, messages and completion."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp.test_utils import RawTestServer

from e2e.harness.proxy import refusal
from kubefed_py import __version__
from kubefed_py.cli import controller, main

CONFIG = "apiVersion: core.kubefed.io/v1beta1\nkind: KubeFedConfig\nmetadata: {name: kubefed}\n"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "DEFAULT_KUBEFED_SCOPE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", ["program", *arguments])
        with pytest.raises(SystemExit) as ended:
            program.main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def run_controller(run):
    """Returns the complaint of a controller that ends before it starts its event loop."""

    def run_controller(*arguments):
        code, out, err = run(controller, *arguments)
        assert (code, out) == (1, "")
        assert err.startswith("error: ")
        return err

    return run_controller


def test_versions(run):
    assert run(main, "version") == (0, f"kubefedctl version: {__version__}\n", "")
    assert run(controller, "--version") == (0, f"kubefed-controller version: {__version__}\n", "")


@pytest.mark.parametrize(
    ("program", "arguments", "word"),
    [
        pytest.param(main, [], "unjoin", id="no command"),
        pytest.param(main, ["sandbox"], "down", id="no subcommand"),
        pytest.param(main, ["join", "-h"], "--host-cluster-context", id="long flags are whole"),
        pytest.param(controller, ["-h"], "--kubefed-namespace", id="controller"),
    ],
)
def test_help(run, program, arguments, word):
    code, out, err = run(program, *arguments)
    assert (code, err) == (0, "")
    assert word in out


@pytest.mark.parametrize(
    ("arguments", "expected", "complaint"),
    [
        pytest.param("bogus", 1, "No such command", id="unknown command"),
        pytest.param("join a --bogus", 1, "No such option", id="unknown flag"),
        pytest.param("join", 255, "Missing argument", id="no name"),
        pytest.param("status -o wide", 255, "'--output'", id="bad value"),
        pytest.param("clusters", 255, "there is no kubeconfig", id="no kubeconfig"),
        pytest.param("clusters --kubeconfig .", 255, "Is a directory", id="kubeconfig is a folder"),
        pytest.param("init --kubefed-namespace=A/b", 255, "cannot be a namespace", id="namespace"),
        pytest.param("init --kubefed-namespace=", 255, "cannot be a namespace", id="no namespace"),
        pytest.param("status -n demo/", 255, "--namespace: 'demo/' cannot be", id="bad -n"),
        pytest.param("sandbox up --members=0 --dir=x", 255, "'--members'", id="no members"),
        pytest.param("sandbox env --dir=x", 255, "no sandbox is running", id="no sandbox"),
    ],
)
def test_exit_codes(run, arguments, expected, complaint):
    code, out, err = run(main, *arguments.split())
    assert (code, out) == (expected, "")
    assert complaint in err


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        pytest.param(["--bogus"], "No such option", id="unknown flag"),
        pytest.param(["--rest-config-qps=-1"], "--rest-config-qps", id="bad value"),
        pytest.param(["--shards=0"], "--shards", id="no shard"),
        pytest.param(["--shards=2", "--leader-elect=false"], "needs leader", id="unelected shards"),
        pytest.param(["--master=not a url"], "--master must be", id="bad master"),
        pytest.param(["--kubefed-config=absent"], "absent: cannot be read", id="no config file"),
    ],
)
def test_the_controller_refuses_bad_flags(run_controller, arguments, complaint):
    assert complaint in run_controller(*arguments)


@pytest.mark.usefixtures("run")
def test_the_controller_needs_a_kubeconfig():
    """In a process of its own, since it sets up logging and an event loop."""
    command = [sys.executable, "-m", controller.__name__, "--healthz-addr=0", "--metrics-addr=0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert "there is no kubeconfig" in done.stderr


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        pytest.param("a: [", "config.yaml", id="not YAML"),
        pytest.param(CONFIG.replace("KubeFedConfig", "Pod"), "exactly one", id="another kind"),
        pytest.param(CONFIG + "spec: {scope: Galaxy}", "spec.scope", id="bad field"),
    ],
)
def test_the_controller_refuses_a_bad_config_file(run_controller, content, complaint):
    Path("config.yaml").write_text(content)
    said = run_controller("--kubefed-config=config.yaml")
    assert complaint in said
    assert "config.yaml" in said


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        pytest.param("unj", ["unjoin"], id="command"),
        pytest.param("sandbox d", ["down"], id="subcommand"),
        pytest.param("join a --api", ["--api-endpoint"], id="flag"),
    ],
)
def test_bash_completes(words, expected):
    script = f"""
        eval "$(kubefedctl --show-completion bash)"
        COMP_WORDS=(kubefedctl {words}); COMP_CWORD={len(words.split())}
        $(complete -p kubefedctl | awk '{{print $(NF-1)}}') kubefedctl
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(["bash", "-c", script], env={**os.environ, "PATH": path})
    assert printed.decode().split() == expected


def test_the_controller_loads_only_the_settings_of_optional_features():
    program = "import sys, kubefed_py.cli.controller; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    features = ("kubefed_py.cleanup.", "kubefed_py.delivery.")
    assert [name for name in loaded if name.startswith(features)] == [
        "kubefed_py.delivery.settings"
    ]


async def test_refused_credentials_name_their_server(run, tmp_path):
    async def refuse(_request):
        return refusal(401, "Unauthorized")

    async with RawTestServer(refuse) as server:
        url = f"http://127.0.0.1:{server.port}"
        config = {
            "current-context": "c",
            "clusters": [{"name": "k", "cluster": {"server": url}}],
            "contexts": [{"name": "c", "context": {"cluster": "k"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        result = await asyncio.to_thread(run, main, "clusters", "--kubeconfig=config")
    assert result == (255, "", f"error: Unauthorized: {url} refuses the credentials; renew them\n")
