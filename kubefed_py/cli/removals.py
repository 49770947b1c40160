"""`removals`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.api.codes import HOLD_HEADINGS, HoldReason, member_cause
from kubefed_py.cli import output
from kubefed_py.cli.options import Commands, HostOptions, Output, checked_namespace
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

if TYPE_CHECKING:
    from kubefed_py.features.removals.commands import RemovalFilter

app = Commands(help="Removals that wait for a person.", no_args_is_help=True)

_OnlyNamespace = Annotated[
    str,
    typer.Option("--namespace", "-n", callback=checked_namespace, help="Only those in this one."),
]
_Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MEMBER] [KIND/NAME]...", help="A member, and only these objects."),
]
_Every = Annotated[bool, typer.Option("--all", help="In every member, if none is named.")]
# For any other, the heading or the lost objects say it all.
_EXPLAINED_BY_MESSAGE = (HoldReason.UNKNOWN_MEMBER, HoldReason.CONTENTS_HELD, HoldReason.DATA)


@app.host_command("list")
def list_removals(
    host: HostOptions,
    targets: _Targets = None,
    namespace: _OnlyNamespace = "",
    form: Output = None,
) -> None:
    """List the held removals by cause, with what each would delete."""
    from kubefed_py.features.removals.commands import held_removals

    rows = host.run(held_removals, _selection(targets, namespace, every=True))
    _show(rows, form)
    if rows and not form:
        output.note("\nUndo the change, or run `kubefedctl removals approve` or `removals keep`.")


@app.command("keep", help="Leave the copies in place, unmanaged. A deletion that waits then ends.")
@app.host_command(
    "approve", help="Let held removals go, with what is listed for them now.", with_dry_run=True
)
def settle(
    host: HostOptions,
    invoked: typer.Context,
    targets: _Targets = None,
    every: _Every = False,
    namespace: _OnlyNamespace = "",
    form: Output = None,
) -> None:
    from kubefed_py.features.removals.commands import approve_removals, keep_copies

    keeps = invoked.info_name == "keep"
    operation, verb = (keep_copies, "kept") if keeps else (approve_removals, "approved")
    rows = host.run(operation, _selection(targets, namespace, every))
    if keeps and rows and not form:  # nothing is lost, so there is no cause to show
        output.say("\n".join(map(_subject, rows)))
    else:
        _show(rows, form)
    if rows:
        output.note(f"{len(rows)} {verb}{' (dry run)' if host.dry_run else ''}")


def _selection(targets: list[str] | None, namespace: str, every: bool) -> "RemovalFilter":
    from kubefed_py.features.removals.commands import RemovalFilter

    if targets and "/" not in targets[0]:
        return RemovalFilter(targets[0], namespace, targets[1:])
    if not every:
        raise KubeFedError("name a member, or pass --all")
    return RemovalFilter(None, namespace, targets or ())


def _show(rows: list[Json], form: output.Format | None) -> None:
    """Print the held removals, grouped by reason."""
    if form:
        output.dump(rows, form)
        return
    if not rows:
        output.note("No removals are held.")
    by_reason = defaultdict(list)
    for row in rows:
        by_reason[row["reason"]].append(row)
    order = [*HOLD_HEADINGS, *sorted(by_reason)]
    for position, reason in enumerate(sorted(by_reason, key=order.index)):
        heading = HOLD_HEADINGS.get(reason, "The removal is stuck")
        if position:
            output.say("")
        output.say(f"{heading} ({reason}):")
        for row in by_reason[reason]:
            _show_one(row)


def _subject(row: Json) -> str:
    """Return the arguments that name this removal on the command line."""
    home = f" -n {row['namespace']}" if row["namespace"] else ""
    target = output.shell_word(f"{row['kind']}/{row['name']}")
    return f"{row['cluster']} {target}{home}"


def _show_one(row: Json) -> None:
    output.say(f"  {_subject(row)}")
    loss = row["loss"]
    lost = loss.get("objects", [])
    details = [f"deletes {name}" for name in lost]
    if loss["total"] > len(lost):
        details.append(f"deletes {loss['total'] - len(lost)} more")
    if unlisted := loss.get("unlisted"):
        details.append(f"cannot list {', '.join(unlisted)}")
    if not details and row["reason"] in _EXPLAINED_BY_MESSAGE:
        details.append(member_cause(row["cluster"], row["message"]))
    for detail in details:
        output.say(f"    {output.one_line(detail)}")
