"""`pause`, `resume` and `claim`."""

from typing import Annotated

import typer

from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError

app = Commands()

_OneOrAll = Annotated[str | None, typer.Argument(help="A member. The default is all.")]


@app.host_command(with_dry_run=True)
def pause(host: HostOptions, cluster: _OneOrAll = None) -> None:
    """Stop every write and delete to one member, or to all."""
    from kubefed_py.admin import pause

    host.run(pause.pause, cluster)


@app.host_command(with_dry_run=True)
def resume(host: HostOptions, cluster: _OneOrAll = None) -> None:
    """End a pause."""
    from kubefed_py.admin import pause

    host.run(pause.resume, cluster)


@app.host_command(with_dry_run=True)
def claim(
    host: HostOptions,
    clusters: Annotated[list[str] | None, typer.Argument(help="The members.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every member, as after a restore.")] = False,
) -> None:
    """Take over members that are stamped with another host, or another name."""
    from kubefed_py.admin import pause

    if bool(clusters) == every:
        raise KubeFedError("name the members to claim, or pass --all")
    host.run(pause.claim, clusters or None)
