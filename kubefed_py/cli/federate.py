"""`federate` and `convert`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError, some_of

if TYPE_CHECKING:
    from kubefed_py.federate.files import FileOptions
    from kubefed_py.manifests.reader import Manifests
    from kubefed_py.objects import Json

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
    clusters: Annotated[
        list[str] | None, typer.Option(help="Place it on these members: a,b,...")
    ] = None,
    cluster_selector: Annotated[
        str | None, typer.Option(help="Place it on the members that match, as in region=eu.")
    ] = None,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
) -> None:
    """Wrap an object on the host, or those in files, so that members get it."""
    from kubefed_py.federate.placement import placement_from

    placement = placement_from(options.split(clusters) if clusters else None, cluster_selector)
    if filenames:
        from kubefed_py.federate.files import FileOptions

        if type_name is not None:
            raise KubeFedError("-f takes no TYPE or NAME; repeat -f for each file")
        if overwrite:
            raise KubeFedError("-f only prints; drop --overwrite")
        if contents or skip:
            output.warn("-f only prints what is in the files; -c and -s are ignored")
        flags = FileOptions(namespace, placement, with_dependencies)
        manifests = files.read(filenames, recursive)
        with files.reported_on_failure(manifests):
            wrapped = _federate_files(host, manifests, flags, enable_types=enable_type)
        if not manifests.errors:  # half an application is worse than none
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
    request = live.FederateRequest(
        type_name, name, namespace, contents, options.split(skip), with_dependencies, placement
    )
    if form:
        prepared = host.run(live.prepare, request)
        output.dump_objects([each.manifest for each in prepared], form)
    else:
        host.run(live.federate, request, enable_types=enable_type, overwrite=overwrite)


def _federate_files(
    host: HostOptions, manifests: "Manifests", flags: "FileOptions", *, enable_types: bool
) -> "list[Json]":
    """Return the files' federated objects: for the host, or for any host if none answers."""
    from kubefed_py.admin.federate_files import NoHostError, federate_for_host
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.federate import namespaces
    from kubefed_py.federate.files import federate_files

    is_connected = False

    async def for_host(plane: ControlPlane) -> "list[Json]":
        nonlocal is_connected
        is_connected = True
        return await federate_for_host(plane, manifests, flags, enable_types=enable_types)

    try:
        return host.run(for_host)
    except KubeFedError as error:
        # The cluster that a pipeline's pod runs in need not be a host.
        is_host = is_connected and host.has_kubeconfig and not isinstance(error, NoHostError)
        if enable_types or is_host:
            raise
        objects = federate_files(manifests, flags)
        if (named := namespaces.named_in(objects)) and not manifests.errors:
            output.warn(
                f"no host was asked ({error}), so the output adds no namespace; "
                f"it needs {some_of(named)} to exist there, and to be federated"
            )
        return namespaces.namespaces_first(objects)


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
