"""`migrate` and `migrate-back`."""

from typing import Annotated

import typer

from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cli import forecasts
from kubefed_py.cli.options import (
    AllowedPlugins,
    DryRun,
    Host,
    HostContext,
    KubeconfigPath,
    SystemNamespace,
)
from kubefed_py.cli.output import say
from kubefed_py.errors import KubeFedError

app = typer.Typer()


@app.command()
def migrate(
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Also list what would change in members; write nothing."),
    ] = False,
    allowed_plugins: AllowedPlugins = None,
) -> None:
    """Take a host over from KubeFed: upgrade its CRDs and retire its webhooks. Safe to rerun."""
    from kubefed_py.admin import migrate as migrating
    from kubefed_py.admin.diff import DiffRequest, diff
    from kubefed_py.features import feature_crds

    host = Host(kubeconfig, context, kubefed_namespace, dry_run, allowed_plugins)
    host.run(lambda plane: migrating.migrate(plane, feature_crds()))
    if not dry_run:
        return
    # With the stored credentials, since it is the controller that has to get in.
    forecast = host.run(lambda plane: diff(plane, DiffRequest(member_contexts=None)))
    forecasts.show(forecast.findings())
    say(forecasts.summary(forecast))
    if forecast.unreachable:
        causes = "".join(f"\n  {name}: {why}" for name, why in sorted(forecast.unreachable.items()))
        raise KubeFedError(
            f"the list is incomplete, as these members could not be checked:{causes}"
        )


@app.command()
def migrate_back(
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Rewrite a host's objects so that KubeFed can run again and change nothing. Safe to rerun."""
    from kubefed_py.admin.migrate_back import migrate_back as operation

    Host(kubeconfig, context, kubefed_namespace, dry_run).run(operation)
