"""`migrate` and `migrate-back`."""

from dataclasses import replace
from typing import Annotated

import typer

from kubefed_py.cli.options import AllowedPlugins, Commands, HostOptions
from kubefed_py.cli.output import say
from kubefed_py.errors import KubeFedError

app = Commands()


@app.host_command()
def migrate(
    host: HostOptions,
    *,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Also list what would change in members; write nothing."),
    ] = False,
    allowed_plugins: AllowedPlugins = None,
) -> None:
    """Take a host over from KubeFed: upgrade its CRDs and retire its webhooks. Safe to rerun."""
    from kubefed_py.cli import diffs
    from kubefed_py.migration.migrate import migrate
    from kubefed_py.preview.diff import DiffRequest, diff

    host = replace(host, dry_run=dry_run, allowed_plugins=allowed_plugins)
    host.run(migrate)
    if not dry_run:
        return
    # With the stored credentials, since it is the controller that has to get in.
    result = host.run(diff, DiffRequest(member_contexts=None))
    diffs.show(result.findings())
    say(diffs.summary(result))
    if result.unreachable:
        causes = "".join(f"\n  {name}: {why}" for name, why in sorted(result.unreachable.items()))
        raise KubeFedError(
            f"the list is incomplete, as these members could not be checked:{causes}"
        )


@app.host_command(with_dry_run=True)
def migrate_back(host: HostOptions) -> None:
    """Rewrite a host's objects so that KubeFed can run again and change nothing. Safe to rerun."""
    from kubefed_py.migration.migrate_back import migrate_back

    host.run(migrate_back)
    say(
        "nothing stands in KubeFed's way (dry run)" if host.dry_run else "KubeFed can take over now"
    )
