"""The lists of commands in `--help`."""

import pytest
import typer

from kubefed_py.cli import main
from kubefed_py.cli.help import TASKS

ROOT = typer.main.get_command(main.app)
GROUPS = {"": ROOT} | {n: each for n, each in ROOT.commands.items() if hasattr(each, "commands")}


def test_every_command_is_under_one_task():
    grouped = [name for names in TASKS.values() for name in names]
    assert [name for name in ROOT.commands if grouped.count(name) != 1] == [], "see cli/help.py"


def test_commands_are_listed_under_their_task(kubefedctl):
    _, out, _ = kubefedctl("--help")
    sections = {part.partition(":\n")[0]: part for part in out.split("\n\n")}
    assert list(sections)[-len(TASKS) :] == list(TASKS)
    assert "\n  join " in sections["Manage members"]


@pytest.mark.parametrize("columns", [80, 60, 52])
@pytest.mark.parametrize("group", GROUPS)
def test_no_description_is_cut(kubefedctl, monkeypatch, group, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    _, out, _ = kubefedctl(*group.split(), "--help")
    for name, command in GROUPS[group].commands.items():
        description = command.help.partition("\n\n")[0]
        assert "".join(f"{name}{description}".split()) in "".join(out.split())
    assert max(map(len, out.partition("--help")[2].splitlines())) <= columns
