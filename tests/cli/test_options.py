"""The host's flags reach every command that takes them."""

from pathlib import Path

import pytest

from kubefed_py.cli.options import HostOptions
from kubefed_py.errors import KubeFedError

FLAGS = "--kubeconfig k --context c --kubefed-namespace n"


@pytest.mark.parametrize(
    ("command", "more"),
    [
        ("clusters", {}),
        ("detach", {}),
        ("detach --dry-run", {"dry_run": True}),
        ("rollout undo deploy/web --dry-run", {"dry_run": True}),
        ("diff --allow-exec-plugin aws", {"allowed_plugins": ["aws"]}),
        ("migrate --dry-run --allow-exec-plugin a", {"dry_run": True, "allowed_plugins": ["a"]}),
    ],
)
def test_a_command_runs_on_the_host_that_its_flags_name(kubefedctl, monkeypatch, command, more):
    hosts = []

    def run(host, *_, **__):
        hosts.append(host)
        raise KubeFedError("there is no host")

    monkeypatch.setattr(HostOptions, "run", run)
    kubefedctl(*command.split(), *FLAGS.split())
    assert hosts == [HostOptions(Path("k"), "c", "n", **more)]


def test_a_command_with_no_dry_run_refuses_the_flag(kubefedctl):
    code, _, err = kubefedctl("cleanup", "run", "old-jobs", "--dry-run")
    assert (code, "No such option" in err) == (1, True)
