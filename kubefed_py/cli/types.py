"""`enable` and `disable`."""

from dataclasses import replace
from typing import Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError

app = Commands()

_TYPE = "A plural, singular, kind, short name or plural.group."


@app.host_command(with_dry_run=True)
def enable(
    host: HostOptions,
    types: Annotated[list[str] | None, typer.Argument(metavar="[TYPE]...", help=_TYPE)] = None,
    version: Annotated[
        str | None, typer.Option(help="The kind's version, if not the preferred one.")
    ] = None,
    federated_group: Annotated[
        str | None, typer.Option(help="The Federated* kind's group, if not types.kubefed.io.")
    ] = None,
    federated_version: Annotated[
        str | None, typer.Option(help="The Federated* kind's version, if not v1beta1.")
    ] = None,
    form: Annotated[
        output.Format | None,
        options.output_flag("Print the FederatedTypeConfig and CRD; write nothing."),
    ] = None,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
) -> None:
    """Let kinds be federated: create a Federated* CRD and a FederatedTypeConfig for each."""
    types = options.split(types)
    if bool(types) == bool(filenames):
        raise KubeFedError("give either a TYPE or --filename")
    from kubefed_py.admin import enable
    from kubefed_py.controlplane.targets import Definition

    flags = enable.EnableRequest("", version, federated_group, federated_version)
    requests = [replace(flags, name=name) for name in types]
    definitions: list[Definition] = []
    if filenames:
        manifests = files.read(filenames, recursive)
        requests, definitions = enable.read_requests(manifests, flags)
        files.finish(manifests)
    if form:
        output.dump_objects(host.run(enable.manifests, requests, definitions), form)
        return
    for line in host.run(enable.enable, *requests, definitions=definitions):
        output.say(line)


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
