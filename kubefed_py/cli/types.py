"""`enable` and `disable`."""

from typing import Annotated

import typer

from kubefed_py.api.names import TYPES_GROUP, VERSION
from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.cli.running import FAILURE
from kubefed_py.errors import KubeFedError

app = Commands()

_TYPE = "A plural, singular, kind, short name or plural.group."


@app.host_command(with_dry_run=True)
def enable(
    host: HostOptions,
    name: Annotated[str | None, typer.Argument(metavar="[TYPE]", help=_TYPE)] = None,
    version: Annotated[
        str | None, typer.Option(help="The kind's version, if not the preferred one.")
    ] = None,
    federated_group: Annotated[
        str, typer.Option(help="The Federated* kind's group.")
    ] = TYPES_GROUP,
    federated_version: Annotated[
        str, typer.Option(help="The Federated* kind's version.")
    ] = VERSION,
    form: Annotated[
        output.Format | None,
        options.output_flag("Print the FederatedTypeConfig and CRD; write nothing."),
    ] = None,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
) -> None:
    """Let a kind be federated: create its Federated* CRD and FederatedTypeConfig."""
    if bool(name) == bool(filenames):
        raise KubeFedError("give either a TYPE or --filename")
    from kubefed_py.admin import enable

    flags = enable.EnableRequest(name or "", version, federated_group, federated_version)
    requests = [flags]
    if filenames:
        manifests = files.read(filenames, recursive)
        requests = enable.read_directives(manifests, flags)
        files.finish(manifests)
    if form:
        output.dump_objects(host.run(enable.manifests, requests), form)
        return
    lines, errors = host.run(enable.enable_all, requests)
    for line in lines:
        output.say(line)
    for error in errors:
        output.note(f"error: {error}")
    raise typer.Exit(FAILURE if errors else 0)


@app.host_command(with_dry_run=True)
def disable(
    host: HostOptions,
    name: Annotated[str, typer.Argument(metavar="TYPE", help=_TYPE)],
    delete_crd: Annotated[
        bool, typer.Option("--delete-crd", help="Also delete its Federated* CRD, if that is empty.")
    ] = False,
    version: Annotated[
        str | None, typer.Option(help="With --delete-crd: the version in which to look TYPE up.")
    ] = None,
    federated_group: Annotated[
        str | None,
        typer.Option(help="With --delete-crd: the CRD's group, if the type is already disabled."),
    ] = None,
) -> None:
    """Stop federating a kind. Its federated objects and their copies stay."""
    from kubefed_py.admin.disable import disable

    lines = host.run(
        disable, name, delete_crd=delete_crd, version=version, federated_group=federated_group
    )
    for line in lines:
        output.say(line)
