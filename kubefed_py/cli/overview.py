"""`clusters`, `status` and `wait`."""

from typing import Annotated

import typer

from kubefed_py.api.codes import member_cause
from kubefed_py.cli import files, options, output, problems, statuses
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

app = Commands()

_HAS_PROBLEMS = 2


@app.host_command()
def clusters(
    host: HostOptions,
    selector: options.LabelQuery = "",
    form: options.Output = None,
) -> None:
    """List the members, and why any is not ready."""
    from kubefed_py.admin import overview

    members = host.run(overview.clusters, selector)
    if form:
        output.dump(members, form)
    elif not members:
        output.note("No members found. Add one with `kubefedctl join`.")
    else:
        rows = [
            [
                member["name"],
                _state(member),
                member["kubernetesVersion"] or "-",
                member["apiEndpoint"] or "-",
                ",".join(f"{key}={value}" for key, value in member["labels"].items()) or "-",
            ]
            for member in members
        ]
        output.table(["NAME", "READY", "VERSION", "ENDPOINT", "LABELS"], rows, statuses.colour_of)
        for member in members:
            if not member["ready"]:
                output.say(f"\n{member['name']}: {member['reason']}: {member['message']}")
            if member["restriction"]:
                why = member_cause(member["name"], member["restrictionMessage"])
                output.say(f"\n{member['name']}: {member['restriction']}: {why}")


def _state(member: Json) -> str:
    """Return a member's READY cell, such as `True,Paused,Cordoned`."""
    cordon = "Draining" if member["draining"] else "Cordoned" if member["cordoned"] else ""
    return ",".join(filter(None, [str(member["ready"]), member["restriction"], cordon]))


@app.host_command()
def status(
    host: HostOptions,
    target: Annotated[str | None, typer.Argument(metavar="[KIND[/NAME]]")] = None,
    name: Annotated[str | None, typer.Argument(hidden=True)] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    selector: options.LabelQuery = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    only_problems: Annotated[
        bool,
        typer.Option(
            "--problems",
            help="List only what needs attention, by cause, in every namespace that you may read.",
        ),
    ] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="With --problems, exit with 2 if there are any.")
    ] = False,
    form: options.Output = None,
) -> None:
    """Show federated objects by member, with their health and the cause of each failure."""
    from kubefed_py.admin import overview
    from kubefed_py.controlplane.plane import ControlPlane

    target = f"{target}/{name}" if name else target
    if exit_code and (watch or not only_problems):
        raise KubeFedError("--exit-code goes with --problems, and not with --watch")
    if only_problems:
        only_in = "" if all_namespaces else namespace or ""
        query = problems.ProblemQuery(target, only_in, selector, host.naming_flags)
        if watch:
            host.run(problems.follow, query, form)
        elif host.run(problems.show, query, form) and exit_code:
            raise typer.Exit(_HAS_PROBLEMS)
        return

    async def show(plane: ControlPlane) -> None:
        where = "" if all_namespaces else namespace or plane.default_namespace
        asked = (plane, target, where, selector)
        if watch:
            await statuses.follow(overview.watch_statuses(*asked), form, all_namespaces)
            return
        objects = await overview.statuses(*asked)
        if form:
            output.dump(objects, form)
        elif objects:
            statuses.show(objects, all_namespaces)
        else:
            hint = f" in namespace {where}; try -A" if where else ""
            output.note(f"No federated objects found{hint}.")

    host.run(show)


@app.host_command()
def wait(
    host: HostOptions,
    targets: Annotated[list[str] | None, typer.Argument(metavar="[KIND/NAME]...")] = None,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    timeout: options.Timeout = "10m",
    namespace: options.Namespace = None,
) -> None:
    """Wait until federated objects are healthy in every member. Fail as soon as one stalls."""
    from kubefed_py.admin.waiting import wait

    limit = options.timeout_seconds(timeout)
    manifests = files.read(filenames, recursive) if filenames else None
    with files.reported_on_failure(manifests):
        ready = host.run(wait, targets or (), manifests, namespace, limit)
    for each in ready:
        output.say(output.one_line(f"{each} is ready"))
