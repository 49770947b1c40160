"""Running kubefedctl in this process, with no cluster and no kubeconfig."""

import functools
import io
import sys

import pytest
import structlog
import typer

from kubefed_py.cli import main
from kubefed_py.telemetry import logs

_get_command = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def _commands_built_once(monkeypatch):
    """Building the tree of commands takes longer than most of them do."""
    monkeypatch.setattr(typer.main, "get_command", _get_command)


@pytest.fixture(autouse=True)
def _own_logging(monkeypatch):
    """A program binds the log to its stderr, which here is closed when the test ends."""
    monkeypatch.setattr(logs, "configure", lambda **_: logs.only_errors())
    yield
    structlog.reset_defaults()


@pytest.fixture
def kubefedctl(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["kubefedctl", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main.main()
        return ended.value.code, *capsys.readouterr()

    return run
