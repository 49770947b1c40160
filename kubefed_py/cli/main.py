"""kubefedctl."""

import typer

from kubefed_py import __version__
from kubefed_py.cli import (
    cleanup,
    dashboard,
    delivery,
    federate,
    get,
    maintenance,
    membership,
    migrate,
    orphaning,
    overview,
    pause,
    preview,
    removals,
    rollout,
    sandbox,
    types,
    validate,
)
from kubefed_py.cli.help import CommandsByTask
from kubefed_py.cli.output import note, say
from kubefed_py.cli.running import STYLE, run
from kubefed_py.kube import warnings
from kubefed_py.objects import Json, dig

app = typer.Typer(help="Manage a fleet of clusters from one host.", cls=CommandsByTask, **STYLE)
app.add_typer(membership.app)
app.add_typer(migrate.app)
app.add_typer(types.app)
app.add_typer(orphaning.app, name="orphaning-deletion")
app.add_typer(overview.app)
app.add_typer(get.app)
app.add_typer(dashboard.app)
app.add_typer(federate.app)
app.add_typer(preview.app)
app.add_typer(validate.app)
app.add_typer(maintenance.app)
app.add_typer(pause.app)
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
    with warnings.heard_by(_warn, _may_hold_secret):
        run(app, "kubefedctl")


def _warn(text: str) -> None:
    note(f"Warning: {text}")


def _may_hold_secret(reply: Json) -> bool:
    """Whether the object is marked as sensitive, or the reply cannot show that it is not."""
    from kubefed_py.api import names
    from kubefed_py.api.federated import is_sensitive

    # A copy does not carry its federated object's mark.
    is_copy = dig(reply, "metadata", "labels", names.MANAGED_LABEL) is not None
    return is_copy or is_sensitive(reply) or not dig(reply, "metadata", "name")


if __name__ == "__main__":
    main()
