"""`pause`, `resume` and `claim`."""

from typing import Annotated

import typer

from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cli.options import (
    DryRun,
    Host,
    HostContext,
    KubeconfigPath,
    SystemNamespace,
)
from kubefed_py.errors import KubeFedError

app = typer.Typer()

_OneOrAll = Annotated[str | None, typer.Argument(help="A member. The default is all.")]


@app.command()
def pause(
    cluster: _OneOrAll = None,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Stop every write and delete to one member, or to all."""
    from kubefed_py.admin import brakes

    Host(kubeconfig, context, kubefed_namespace, dry_run).run(lambda p: brakes.pause(p, cluster))


@app.command()
def resume(
    cluster: _OneOrAll = None,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """End a pause."""
    from kubefed_py.admin import brakes

    Host(kubeconfig, context, kubefed_namespace, dry_run).run(lambda p: brakes.resume(p, cluster))


@app.command()
def claim(
    clusters: Annotated[list[str] | None, typer.Argument(help="The members.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every member, as after a restore.")] = False,
    kubeconfig: KubeconfigPath = None,
    context: HostContext = None,
    kubefed_namespace: SystemNamespace = SYSTEM_NAMESPACE,
    dry_run: DryRun = False,
) -> None:
    """Take over members that are stamped with another host, or another name."""
    from kubefed_py.admin import brakes

    if bool(clusters) == every:
        raise KubeFedError("name the members to claim, or pass --all")
    host = Host(kubeconfig, context, kubefed_namespace, dry_run)
    host.run(lambda plane: brakes.claim(plane, clusters or None))
