"""`rollout`."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from kubefed_py.cli import options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.objects import Json

if TYPE_CHECKING:
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.features.rollout.commands import Rollout

app = Commands(help="Follow and steer a change that goes wave by wave.")

T = TypeVar("T")
_Target = Annotated[
    str, typer.Argument(metavar="KIND/NAME", help="An object with spec.rollout, or a FleetRollout.")
]
_COLOURS = {"Healthy": "green", "Progressing": "yellow", "Failed": "red", "Blocked": "red"}


@app.host_command()
def status(
    host: HostOptions,
    target: _Target,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow it to its end; fail unless it completes.")
    ] = False,
    namespace: options.Namespace = None,
    form: options.Output = None,
) -> None:
    """Show the waves, and where each member stands."""
    last = ""

    def progress(summary: Json) -> None:
        nonlocal last
        if summary["message"] != last:
            last = summary["message"]
            output.note(last)

    summary = _run(host, target, namespace, lambda r: r.follow(progress) if watch else r.status())
    _show(summary, form)
    if not form:
        _show_details(summary)
    if watch and summary["phase"] != "Complete":
        raise KubeFedError(f"the rollout is {summary['phase']}")


@app.host_command()
def history(
    host: HostOptions,
    target: _Target,
    namespace: options.Namespace = None,
    form: options.Output = None,
) -> None:
    """List the releases that are kept, and the members that have each."""
    releases = _run(host, target, namespace, lambda rollout: rollout.history())
    if form:
        output.dump(releases, form)
        return
    fields = ("number", "source", "published", "healthy")
    rows = [[*(str(r[f]) for f in fields), some_of(r["members"]) or "-"] for r in releases]
    output.table(["RELEASE", "SOURCE", "PUBLISHED", "HEALTHY", "MEMBERS"], rows)


@app.command("undo", help="Return members to the last healthy release, until the next change.")
@app.command("resume", help="End a pause.")
@app.host_command(
    "pause", help="Move no further member, in this release or a later one.", with_dry_run=True
)
def switch(
    host: HostOptions,
    invoked: typer.Context,
    target: _Target,
    namespace: options.Namespace = None,
    form: options.Output = None,
) -> None:
    _show(_run(host, target, namespace, methodcaller(str(invoked.info_name))), form)


@app.host_command(with_dry_run=True)
def approve(
    host: HostOptions,
    target: _Target,
    wave: Annotated[
        str | None, typer.Argument(help="The default is the one that awaits approval.")
    ] = None,
    namespace: options.Namespace = None,
    form: options.Output = None,
) -> None:
    """Let this release into a manual wave."""
    _show(_run(host, target, namespace, lambda rollout: rollout.approve(wave)), form)


@app.host_command(with_dry_run=True)
def skip(
    host: HostOptions,
    target: _Target,
    members: Annotated[list[str], typer.Argument(metavar="MEMBER...")],
    namespace: options.Namespace = None,
    form: options.Output = None,
) -> None:
    """In this release, neither wait for these members nor stop when they fail."""
    _show(_run(host, target, namespace, lambda rollout: rollout.skip(members)), form)


def _run(
    host: HostOptions, target: str, namespace: str | None, act: Callable[["Rollout"], Awaitable[T]]
) -> T:
    """Find the rollout that `target` names, and return the result of `act` on it."""
    from kubefed_py.controlplane.liveness import LivenessWatch
    from kubefed_py.features.rollout.commands import Rollout

    async def operation(plane: "ControlPlane") -> T:
        rollout = await Rollout.find(plane, target, namespace)
        async with LivenessWatch(plane, [rollout.key.namespace]):
            return await act(rollout)

    return host.run(operation)


def _show(summary: Json, form: output.Format | None) -> None:
    """Print a rollout's summary as data, or else its phase and message."""
    if form:
        output.dump(summary, form)
    else:
        phase, message = summary["phase"], summary["message"] or ""
        # The message also stands alone, in conditions, so it can begin with the phase.
        rest = re.sub(f"^(is )?{phase} ", "", message, flags=re.IGNORECASE)
        output.say(f"{phase}: {rest}")


def _show_details(summary: Json) -> None:
    """Print any pause, and the members. Those of a wave with one release and state share a row."""
    if summary["paused"] and summary["phase"] != "Paused":
        output.say("It is also paused; run `kubefedctl rollout resume`.")
    alike = defaultdict(list)
    for each in summary["members"]:
        alike[each["wave"], str(each["release"] or "-"), each["state"] or "-"].append(each["name"])
    if alike:
        output.say("")
        rows = [[*cells, some_of(members)] for cells, members in alike.items()]
        output.table(["WAVE", "RELEASE", "STATE", "MEMBERS"], rows, _COLOURS.get)
