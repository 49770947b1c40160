"""Results on stdout, everything else on stderr, and nothing that a terminal would obey."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Any

import typer

_Colouring = Callable[[str], str | None]


class Format(StrEnum):
    """What `-o` takes."""

    JSON = "json"
    YAML = "yaml"


def plain(text: str) -> str:
    """Return the text with its control characters escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(name: str) -> str:
    """Return a name with all that does not print escaped, line breaks and tabs too."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def shell_word(text: str) -> str:
    """Return the text as one argument of a command that can be pasted into a shell."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in text.encode()
    )
    return f"$'{''.join(escaped)}'"


def say(text: str, colour: str | None = None) -> None:
    """Print a line of results to stdout."""
    sys.stdout.write(f"{coloured(plain(text), colour)}\n")


def note(text: str) -> None:
    """Print a line of progress, a warning or an error to stderr."""
    sys.stderr.write(f"{plain(text)}\n")


def warn(text: str) -> None:
    note(f"warning: {text}")


def emit(text: str) -> None:
    """Print a document. It is UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())


def dump(value: Any, form: Format) -> None:
    from kubefed_py.manifests.writer import to_json, to_yaml

    emit(to_json(value) if form is Format.JSON else to_yaml(value))


def dump_objects(objects: Sequence[Any], form: Format | None = None, **fields: Any) -> None:
    """Print what `kubectl apply -f -` takes: YAML documents, or in JSON a List with `fields`."""
    from kubefed_py.manifests.writer import to_yaml_stream

    if form is Format.JSON:
        dump({"apiVersion": "v1", "kind": "List", **fields, "items": objects}, form)
    else:
        emit(to_yaml_stream(objects))


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], colour_of: _Colouring = lambda _: None
) -> None:
    """Print a table, aligned as kubectl does it. No cell is cut, so that it can be piped."""
    sys.stdout.writelines(f"{line}\n" for line in aligned(header, rows, colour_of))


def aligned(
    header: Sequence[str], rows: Sequence[Sequence[str]], colour_of: _Colouring
) -> Iterator[str]:
    """Yield the lines of a table, the header first."""
    lines = [[" ".join(plain(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            coloured(cell, colour_of(cell)) + " " * (width - len(cell))
            for cell, width in zip(line, widths, strict=True)
        )
        yield "   ".join(cells).rstrip()


def coloured(text: str, colour: str | None) -> str:
    wanted = colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return typer.style(text, fg=colour) if wanted else text
