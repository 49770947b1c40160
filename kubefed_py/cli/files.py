"""The `-f` flag, and telling people what was wrong with their files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli.output import note, warn
from kubefed_py.cli.running import FAILURE
from kubefed_py.errors import KubeFedError

if TYPE_CHECKING:
    from kubefed_py.manifests.reader import Manifests

Filenames = Annotated[
    list[str] | None,
    typer.Option(
        "--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin. Repeatable."
    ),
]
Recursive = Annotated[
    bool, typer.Option("--recursive", "-R", help="Also read the subfolders of each -f folder.")
]


def read(
    filenames: Sequence[str] | None, recursive: bool, *, allow_empty: bool = True
) -> "Manifests":
    """Return the documents of each -f. Errors in them are collected, and not raised."""
    from kubefed_py.manifests.reader import Manifests

    if not filenames:
        raise KubeFedError("name a file, a folder or - with -f")
    return Manifests.read(filenames, recursive=recursive, allow_empty=allow_empty)


def read_checked(filenames: Sequence[str] | None, recursive: bool) -> "Manifests":
    """Return the documents of each -f, with our own kinds checked. No -f may be empty."""
    from kubefed_py.admin.crds import FEATURE_RULES, feature_crds
    from kubefed_py.preview.own_kinds import check_own_kinds

    manifests = read(filenames, recursive, allow_empty=False)
    check_own_kinds(manifests, FEATURE_RULES, feature_crds)
    return manifests


def finish(manifests: "Manifests") -> None:
    """Print the warnings and errors, and exit if there are errors. Print the results first."""
    _report(manifests)
    if manifests.errors:
        raise typer.Exit(FAILURE)
    if not manifests.documents:
        warn("the input holds no objects")


@contextmanager
def reported_on_failure(manifests: "Manifests | None") -> Iterator[None]:
    """Print the files' errors if the block fails, since they are often the cause."""
    try:
        yield
    except KubeFedError:
        if manifests:
            _report(manifests)
        raise


def _report(manifests: "Manifests") -> None:
    for level, messages in (("warning", manifests.warnings), ("error", manifests.errors)):
        for message in sorted(messages, key=lambda each: (each.source, each.line or 0)):
            note(f"{level}: {message}")
