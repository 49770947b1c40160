"""kubefedctl."""

import typer

from kubefed_py import __version__
from kubefed_py.cli import (
    brakes,
    cleanup,
    delivery,
    federate,
    membership,
    migrate,
    orphaning,
    overview,
    preview,
    removals,
    rollout,
    sandbox,
    types,
    validate,
    wait,
)
from kubefed_py.cli.output import say
from kubefed_py.cli.running import STYLE, run

app = typer.Typer(
    help="Manage a fleet of clusters from one host.",
    **STYLE,
)
app.add_typer(membership.app)
app.add_typer(migrate.app)
app.add_typer(types.app)
app.add_typer(orphaning.app, name="orphaning-deletion")
app.add_typer(overview.app)
app.add_typer(wait.app)
app.add_typer(federate.app)
app.add_typer(preview.app)
app.add_typer(validate.app)
app.add_typer(brakes.app)
app.add_typer(removals.app, name="removals")
app.add_typer(rollout.app, name="rollout")
app.add_typer(cleanup.app, name="cleanup")
app.add_typer(delivery.app)
app.add_typer(sandbox.app, name="sandbox")


@app.command()
def version() -> None:
    """Print the version."""
    say(f"kubefedctl version: {__version__}")


def main() -> None:
    run(app, "kubefedctl")


if __name__ == "__main__":
    main()
