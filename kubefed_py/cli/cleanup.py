"""`cleanup preview` and `cleanup run`."""

from dataclasses import replace
from typing import Annotated

import typer

from kubefed_py.cli import files, options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.cli.running import FAILURE

app = Commands(help="Try out and run cleanup policies.")


@app.host_command()
def preview(
    host: HostOptions,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    resources: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Judge these objects, and ask no cluster. Repeatable."),
    ] = None,
    namespace: options.Namespace = None,
    form: options.Output = None,
    member_contexts: options.MemberContexts = None,
    *,
    allowed_plugins: options.AllowedPlugins = None,
) -> None:
    """List what our policies, or Kyverno's, would delete, where and why. Deletes nothing."""
    import asyncio

    from kubefed_py.cleanup.preview import CleanupPreview

    result = CleanupPreview(files.read(filenames, recursive))
    with files.reported_on_failure(result.manifests):
        if resources:
            objects = files.read(resources, recursive)
            asyncio.run(result.offline(objects, namespace or "default", host.kubefed_namespace))
        else:
            host = replace(host, allowed_plugins=allowed_plugins)
            host.run(result.live, namespace, member_contexts or [])
    if form:
        output.dump([row.to_json() for row in result.rows], form)
    elif rows := result.rows:
        shown = ("policy", "cluster", "kind", "namespace", "name")
        cells = [[*(row.to_json()[part] or "-" for part in shown), row.why] for row in rows]
        output.table([part.upper() for part in (*shown, "why")], cells)
    elif not result.manifests.errors:
        output.note("nothing would be deleted")
    files.finish(result.manifests)


@app.host_command()
def run(
    host: HostOptions,
    name: Annotated[str, typer.Argument(help="A policy on the host, as NAME or KIND/NAME.")],
    namespace: options.Namespace = None,
    timeout: Annotated[str, typer.Option(help="How long to wait for the members.")] = "5m",
    form: options.Output = None,
) -> None:
    """Run a policy now, and wait until every member has been tried."""
    from kubefed_py.cleanup.status import TROUBLED
    from kubefed_py.cleanup.trigger import run_now

    members = host.run(run_now, name, namespace, timeout)
    if form:
        output.dump([each.to_json() for each in members], form)
    else:
        shown = ("name", "state", "matched", "deleted", "failed", "spared", "message")
        cells = [[str(each.to_json().get(part, "")) for part in shown] for each in members]
        output.table(["CLUSTER", *(part.upper() for part in shown[1:])], cells)
    if any(each.state in TROUBLED for each in members):
        raise typer.Exit(FAILURE)
