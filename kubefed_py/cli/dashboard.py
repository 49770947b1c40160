"""`dashboard`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import output
from kubefed_py.cli.options import Commands, HostOptions, checked_namespace

if TYPE_CHECKING:
    from yarl import URL

app = Commands()


@app.host_command()
def dashboard(
    host: HostOptions,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", callback=checked_namespace, help="Only this one, not all of yours."
        ),
    ] = "",
) -> None:
    """Serve a live, read-only web page of the fleet, on this machine and with your rights."""
    import threading
    import webbrowser
    from contextlib import ExitStack

    from kubefed_py.dashboard.live import serve
    from kubefed_py.dashboard.server import redirect_file

    files = ExitStack()

    def opened(address: "URL") -> None:
        output.say(str(address))
        sys.stdout.flush()
        output.note("The dashboard is at this address, which holds its token. Ctrl-C stops it.")
        if not no_browser:  # some browsers return only when they are closed
            page = files.enter_context(redirect_file(address))
            threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()

    with files:
        host.run(serve, opened, port, namespace, host.naming_flags)
