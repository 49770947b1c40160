"""`init`, `join`, `unjoin` and `detach`."""

from typing import Annotated, Literal

import typer

from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cli import forecasts
from kubefed_py.cli.options import DryRun, Host, HostContext, KubeconfigPath, SystemNamespace
from kubefed_py.errors import KubeFedError

app = typer.Typer()

_Name = Annotated[str, typer.Argument(help="The member's name.")]
_ClusterContext = Annotated[str | None, typer.Option(help="The member's context, if not its name.")]
_HostName = Annotated[
    str | None, typer.Option(help="The host's name in the member's account, if not its context.")
]


@app.command()
def init(
    scope: Annotated[
        Literal["Cluster", "Namespaced"] | None,
        typer.Option(help="Federate every namespace (the default), or only the control plane's."),
    ] = None,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Prepare a host: namespace, CRDs, default types and KubeFedConfig. Safe to rerun."""
    from kubefed_py.admin import install
    from kubefed_py.features import feature_crds

    host = Host(kubeconfig, context, kubefed_namespace, dry_run)
    host.run(lambda plane: install.init(plane, scope, feature_crds()))


@app.command()
def join(
    name: _Name,
    cluster_context: _ClusterContext = None,
    host_cluster_name: _HostName = None,
    cluster_labels: Annotated[
        list[str] | None, typer.Option(help="Labels for placement: k=v,...")
    ] = None,
    api_endpoint: Annotated[
        str | None, typer.Option(help="Where the controller reaches it, if not where you do.")
    ] = None,
    secret_name: Annotated[
        str | None, typer.Option(help="The host's Secret for its token.")
    ] = None,
    error_on_existing: Annotated[
        bool | None,
        typer.Option(
            help="Refuse, or update, any existing object. By default, update only our own."
        ),
    ] = None,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Add a member. Safe to rerun; a failed join is rolled back."""
    from kubefed_py.admin import join as joining

    request = joining.JoinRequest(
        name,
        context=cluster_context,
        host_name=host_cluster_name,
        labels=_labels(",".join(cluster_labels or [])),
        api_endpoint=api_endpoint,
        secret_name=secret_name,
        error_on_existing=error_on_existing,
    )
    host = Host(kubeconfig, context, kubefed_namespace, dry_run)
    host.run(lambda plane: joining.join(plane, request))
    if dry_run:
        from kubefed_py.admin.diff import diff_join

        forecast = host.run(lambda p: diff_join(p, name, cluster_context or name, request.labels))
        forecasts.show_all(forecast)
        forecasts.show_notes(forecast)


@app.command()
def unjoin(
    name: _Name,
    cluster_context: _ClusterContext = None,
    host_cluster_name: _HostName = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on if the member cannot be cleaned up.")
    ] = False,
    delete_resources: Annotated[
        bool,
        typer.Option(
            "--delete-resources",
            help="Delete its copies, unless data or what is not ours would go.",
        ),
    ] = False,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Remove a member and what `join` created. Its copies stay, unless you ask."""
    from kubefed_py.admin import unjoin as leaving

    Host(kubeconfig, context, kubefed_namespace, dry_run).run(
        lambda plane: leaving.unjoin(
            plane,
            name,
            context=cluster_context,
            host_name=host_cluster_name,
            force=force,
            delete_resources=delete_resources,
        )
    )


def _labels(text: str) -> dict[str, str]:
    labels = {}
    for pair in filter(None, map(str.strip, text.split(","))):
        key, equals, value = pair.partition("=")
        if not equals:
            raise KubeFedError(f"--cluster-labels: {pair!r} has no value; write key=value")
        labels[key] = value
    return labels


@app.command()
def detach(
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Drop our finalizers on the host, once the controller has stopped. Members keep all."""
    from kubefed_py.admin.detach import detach as operation
    from kubefed_py.features import FEATURE_FINALIZERS

    host = Host(kubeconfig, context, kubefed_namespace, dry_run)
    host.run(lambda plane: operation(plane, FEATURE_FINALIZERS))
