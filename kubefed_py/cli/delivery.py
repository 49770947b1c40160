"""`build`, `envsubst` and `reconcile`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Key

if TYPE_CHECKING:
    from kubefed_py.delivery.preview.simulation import BuildNote
    from kubefed_py.manifests.reader import Manifests

app = Commands()

_KIND_NAMES = {
    "FleetKustomization": ("fleetkustomization", "fks", "kustomization", "ks"),
    "FleetHelmRelease": ("fleethelmrelease", "fhr", "helmrelease", "hr"),
}


@app.command()
def build(
    path: Annotated[
        Path | None,
        typer.Argument(
            help="The folder or chart to build, or a checkout that holds it. "
            "A chart in a repository needs none."
        ),
    ] = None,
    filenames: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            help="A FleetKustomization, or a FleetHelmRelease and KubeFedClusters, "
            "with the ConfigMaps and Secrets that it names. Repeatable.",
        ),
    ] = None,
    recursive: files.Recursive = False,
    source_root: Annotated[
        Path | None,
        typer.Option(help="Nothing above this is read. The default is the top of the checkout."),
    ] = None,
    form: Annotated[output.Format | None, options.output_flag("The default is yaml.")] = None,
) -> None:
    """Print the Federated* objects that a folder or a chart makes. Needs no cluster."""
    import asyncio

    from kubefed_py.delivery.models import HELM_RELEASES
    from kubefed_py.delivery.preview.offline import build_folder
    from kubefed_py.manifests.reader import BUILD_NOTE
    from kubefed_py.sandbox import binaries

    given = None
    if filenames:
        given = files.read(filenames, recursive)
        if not given.documents and not given.errors:
            named = ", ".join(filenames)
            cure = "give a FleetKustomization or a FleetHelmRelease, or omit -f"
            raise KubeFedError(f"{named}: holds no objects; {cure}")
        files.finish(given)
    if given and any(each.obj["kind"] == HELM_RELEASES.kind for each in given.documents):
        objects, note = _build_chart(path, source_root, given)
    elif path is None:
        raise KubeFedError("give the PATH of a folder to build, or a FleetHelmRelease with -f")
    else:
        kustomize = asyncio.run(binaries.kustomize(output.note))
        objects, note = build_folder(path, source_root, given, str(kustomize), output.warn)
    # No object of its own, so that the output can still be applied.
    annotation = json.dumps(note.model_dump(mode="json", by_alias=True, exclude_defaults=True))
    if form is output.Format.JSON:
        output.dump_objects(objects, form, metadata={"annotations": {BUILD_NOTE: annotation}})
    else:
        output.emit(f"# {BUILD_NOTE}: {annotation}\n")
        output.dump_objects(objects)
    if not objects:
        output.warn("the build holds no objects")


def _build_chart(
    path: Path | None, root: Path | None, given: "Manifests"
) -> tuple[list[Json], "BuildNote"]:
    import asyncio

    from kubefed_py.delivery.preview.charts import build_release
    from kubefed_py.delivery.settings import Settings
    from kubefed_py.sandbox import binaries

    async def run() -> tuple[list[Json], "BuildNote"]:
        kustomize, helm = await binaries.kustomize(output.note), await binaries.helm(output.note)
        programs = Settings(kustomize=str(kustomize), helm=str(helm))
        return await build_release(path, root, given, programs, output.warn)

    return asyncio.run(run())


@app.command()
def envsubst(
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Fail on a variable that is not set and has no default."),
    ] = False,
) -> None:
    """Expand the variables in stdin from the environment, by Flux's grammar."""
    from kubefed_py.delivery.postbuild.envsubst import expand

    text = sys.stdin.buffer.read().decode(errors="surrogateescape")
    sys.stdout.buffer.write(
        expand(text, os.environ, strict=strict).encode(errors="surrogateescape")
    )


@app.host_command()
def reconcile(
    host: HostOptions,
    target: Annotated[str, typer.Argument(metavar="[KIND/]NAME")],
    name: Annotated[str | None, typer.Argument(hidden=True)] = None,
    namespace: options.Namespace = None,
    timeout: Annotated[str, typer.Option(help="How long to wait.")] = "5m",
) -> None:
    """Have a FleetKustomization or a FleetHelmRelease run now, and wait for the result."""
    from kubefed_py.api.model import seconds
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.delivery import requests

    kind, _, wanted = (f"{target}/{name}" if name else target).rpartition("/")
    word = kind.lower().partition(".")[0]
    kinds = [k for k, known in _KIND_NAMES.items() if not kind or {word, word[:-1]} & set(known)]
    if not (wanted and kinds):
        raise KubeFedError("give the NAME of a FleetKustomization or a FleetHelmRelease")
    try:
        limit = seconds(timeout)
    except ValueError as error:
        raise KubeFedError(f"--timeout: {error}") from None

    async def ask(plane: ControlPlane) -> str:
        key = Key(namespace or plane.default_namespace, wanted)
        return await requests.reconcile(plane, kinds, key, limit)

    output.say(host.run(ask))
