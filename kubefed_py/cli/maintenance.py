"""`cordon`, `uncordon` and `drain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import options, output
from kubefed_py.cli.options import Commands, HostOptions

if TYPE_CHECKING:
    from kubefed_py.preview.drain import DrainReport

app = Commands()

_Members = Annotated[list[str] | None, typer.Argument(metavar="[MEMBER]...", help="The members.")]


@app.host_command(with_dry_run=True)
def cordon(host: HostOptions, members: _Members = None, selector: options.LabelQuery = "") -> None:
    """Keep members from being newly chosen, and from getting more replicas."""
    from kubefed_py.admin import maintenance

    _show_changes(host, host.run(maintenance.cordon, members or (), selector), "cordoned")


@app.host_command(with_dry_run=True)
def uncordon(
    host: HostOptions, members: _Members = None, selector: options.LabelQuery = ""
) -> None:
    """End a cordon or a drain. What has moved does not move back."""
    from kubefed_py.admin import maintenance

    _show_changes(host, host.run(maintenance.uncordon, members or (), selector), "uncordoned")


@app.host_command(with_dry_run=True)
def drain(
    host: HostOptions,
    member: Annotated[str, typer.Argument(metavar="MEMBER", help="The member to empty.")],
    timeout: options.Timeout = "10m",
) -> None:
    """Cordon a member, and move away what a count or a replica preference has put there.

    Each copy stays until it is healthy elsewhere. What a plain list or selector places stays.
    """
    from kubefed_py.admin import maintenance

    try:
        report = host.run(maintenance.drain, member, options.timeout_seconds(timeout))
    except maintenance.DrainError as error:
        _show_moves(host, error.report)
        raise
    _show_moves(host, report)
    _say(host, f"{member} drained")


def _show_changes(host: HostOptions, changed: dict[str, bool], state: str) -> None:
    for member, is_change in changed.items():
        _say(host, f"{member} {state if is_change else f'already {state}'}")


def _show_moves(host: HostOptions, report: "DrainReport") -> None:
    for name, move in sorted((report.moving if host.dry_run else report.moved).items()):
        count = move.replicas
        what = f"{name}: {count} {'replica' if count == 1 else 'replicas'}" if count else name
        _say(host, f"{what} moved to {', '.join(move.to) or 'its other members'}")
    if count := report.staying:
        what = "1 object stays" if count == 1 else f"{count} objects stay"
        output.say(f"{what}, placed by a list or a selector")


def _say(host: HostOptions, line: str) -> None:
    output.say(output.one_line(f"{line} (dry run)" if host.dry_run else line))
