"""`orphaning-deletion`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError

if TYPE_CHECKING:
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.controlplane.selection import SelectedObjects

app = Commands(help="Choose whether deleting a federated object leaves its copies.")

_Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TYPE [NAME]... | TYPE/NAME...]",
        help="TYPE is a Federated* kind, or the kind that it wraps.",
    ),
]
_Everything = Annotated[
    bool, typer.Option("--all", help="All in the namespace: of TYPE, or of every type.")
]


@app.command("status", help="Print Enabled or Disabled.")
@app.command("disable", help="Delete the copies with the object. This is the default.")
@app.host_command("enable", help="Leave the copies when the object is deleted.", with_dry_run=True)
def orphaning_deletion(
    host: HostOptions,
    invoked: typer.Context,
    arguments: _Arguments = None,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    labels: options.LabelQuery = "",
    everything: _Everything = False,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
) -> None:
    from kubefed_py.admin.orphaning import set_orphaning
    from kubefed_py.controlplane.selection import ObjectQuery, select

    manifests = files.read(filenames, recursive) if filenames else None
    query = ObjectQuery(arguments or (), manifests, labels, everything, namespace, all_namespaces)

    async def operation(plane: "ControlPlane") -> "SelectedObjects":
        selected = await select(plane, query)
        if invoked.info_name == "status":
            _show(selected, bare=query.is_one_name)
        else:
            await set_orphaning(plane, selected, enabled=invoked.info_name == "enable")
        return selected

    with files.reported_on_failure(manifests):
        selected = host.run(operation)
        if selected.failures:
            raise KubeFedError("\n".join(selected.failures))
    if manifests:
        files.finish(manifests)
    if not selected.objects and everything:
        output.note("there are no federated objects")
    elif not selected.objects:
        # A script's next step is often to delete, so a misspelt label must stop it.
        raise KubeFedError("no federated object was selected; check -n, -l and the files")


def _show(selected: "SelectedObjects", *, bare: bool) -> None:
    """Print a table, or with `bare` the one word that KubeFed printed for one object."""
    from kubefed_py.admin.orphaning import is_orphaning

    rows = [
        (
            key.namespace,
            f"{resource.kind}/{output.one_line(key.name)}",
            "Enabled" if is_orphaning(obj) else "Disabled",
        )
        for (resource, key), obj in selected.objects.items()
    ]
    if rows and bare:
        output.say(rows[0][-1])
    elif rows:
        output.table(("NAMESPACE", "NAME", "ORPHANING"), rows)
