"""`federate` and `convert`."""

from typing import Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError

app = Commands()

Printed = Annotated[
    output.Format | None, options.output_flag("Print the objects in this form; create nothing.")
]


@app.host_command(with_dry_run=True)
def federate(
    host: HostOptions,
    type_name: Annotated[str | None, typer.Argument(metavar="[TYPE]")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    namespace: options.Namespace = None,
    form: Printed = None,
    enable_type: Annotated[
        bool, typer.Option("--enable-type", "-t", help="Enable the types that are not yet.")
    ] = False,
    contents: Annotated[
        bool, typer.Option("--contents", "-c", help="With a namespace, take what is in it too.")
    ] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            "--skip-api-resources", "-s", help="Types and groups that -c leaves out: a,b,..."
        ),
    ] = None,
    with_dependencies: Annotated[
        bool,
        typer.Option(
            "--with-dependencies",
            help="Also take the ConfigMaps, Secrets, ServiceAccount and claims of a workload.",
        ),
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="If it is federated already, replace only its template."),
    ] = False,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
) -> None:
    """Wrap an object on the host, or those in files, so that every member gets it."""
    if filenames:
        from kubefed_py.federate.files import federate_files

        if type_name is not None:
            raise KubeFedError("-f takes no TYPE or NAME; repeat -f for each file")
        if overwrite:
            raise KubeFedError("-f only prints, and asks no host; drop --overwrite")
        if enable_type or contents or skip:
            output.warn("-f only prints what is in the files; -t, -c and -s are ignored")
        manifests = files.read(filenames, recursive)
        wrapped = federate_files(manifests, namespace, with_dependencies=with_dependencies)
        output.dump_objects(wrapped, form)
        files.finish(manifests)
        return

    from kubefed_py.admin import federate as live

    if type_name and name is None:
        type_name, _, name = type_name.partition("/")
    if not type_name or not name:
        raise KubeFedError("give a TYPE and a NAME, or files with -f")
    if form and enable_type:
        raise KubeFedError("--enable-type writes and --output only prints; pass one of them")
    skipped = [part.strip() for each in skip or [] for part in each.split(",") if part.strip()]
    request = live.FederateRequest(type_name, name, namespace, contents, skipped, with_dependencies)
    if form:
        prepared = host.run(live.prepare, request)
        output.dump_objects([each.manifest for each in prepared], form)
    else:
        host.run(live.federate, request, enable_types=enable_type, overwrite=overwrite)


@app.command()
def convert(
    filenames: files.Filenames = None, recursive: files.Recursive = False, form: Printed = None
) -> None:
    """Print manifests of KubeFed's older API groups, of Flux and of Kyverno as ours."""
    from kubefed_py.cleanup import kyverno
    from kubefed_py.delivery import flux
    from kubefed_py.delivery.helm.flux import HELM_GROUP, ReleaseConverter
    from kubefed_py.delivery.models import FLUX_GROUP
    from kubefed_py.federate import upgrade
    from kubefed_py.manifests import conversion

    manifests = files.read(filenames, recursive)
    releases = ReleaseConverter([each.obj for each in manifests.documents])
    converters = {
        **upgrade.CONVERTERS,
        **dict.fromkeys(kyverno.GROUPS, kyverno.convert),
        FLUX_GROUP: flux.convert,
        HELM_GROUP: releases.convert,
    }
    output.dump_objects(releases.without_folded(conversion.convert(manifests, converters)), form)
    files.finish(manifests)
