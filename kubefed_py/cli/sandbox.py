"""`sandbox up`, `down` and `env`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from kubefed_py.cli.options import Commands, split
from kubefed_py.cli.output import note, say

app = Commands(help="Real local clusters with the control plane running.")

_Folder = Annotated[
    Path | None,
    typer.Option("--dir", envvar="KUBEFED_SANDBOX_DIR", help="Where the sandbox keeps its files."),
]


@app.command()
def up(
    members: Annotated[
        int | None, typer.Option(min=1, max=50, help="How many; 2 by default. Each takes 400 MB.")
    ] = None,
    no_node: Annotated[
        bool, typer.Option("--no-node", help="Leave out the simulated node, so pods stay Pending.")
    ] = False,
    versions: Annotated[
        list[str] | None,
        typer.Option(
            "--kubernetes-version",
            metavar="VERSION,...",
            help="Such as 1.29. A list is for the host and then each member; the last is repeated.",
        ),
    ] = None,
    folder: _Folder = None,
) -> None:
    """Start a host and its members, or restart what has stopped."""
    import asyncio

    from kubefed_py.sandbox import lifecycle

    sandbox = asyncio.run(
        lifecycle.up(_resolve(folder), members, note, node=not no_node, versions=split(versions))
    )
    program = "kubefedctl" if shutil.which("kubefedctl") else shlex.quote(sys.argv[0])
    where = f" --dir {shlex.quote(str(sandbox.folder))}" if folder else ""
    say(f"The sandbox is up, with the contexts {', '.join(sandbox.state.clusters)}. Next:\n")
    say(f'  eval "$({program} sandbox env{where})"')
    say("  kubefedctl clusters")
    say("  kubefedctl status -A")
    say("  kubefedctl dashboard")
    say(f"  kubefedctl sandbox down{where}")


@app.command()
def down(folder: _Folder = None) -> None:
    """Stop the sandbox and delete its files. Downloads stay cached."""
    import asyncio

    from kubefed_py.sandbox import lifecycle

    existed = asyncio.run(lifecycle.down(_resolve(folder)))
    note("The sandbox is gone." if existed else "There is no sandbox.")


@app.command()
def env(folder: _Folder = None) -> None:
    """Print the shell exports that point kubectl and kubefedctl at the sandbox."""
    from kubefed_py.sandbox import lifecycle

    for name, value in lifecycle.environment(_resolve(folder)).items():
        rest = ':"$PATH"' if name == "PATH" else ""
        say(f"export {name}={shlex.quote(value)}{rest}")


def _resolve(folder: Path | None) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return (folder or Path(state, "kubefed-sandbox")).resolve()
