"""A file's text to plain values, one document at a time, whether it is YAML or JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from kubefed_py.api.model import Steps
from kubefed_py.manifests.composer import (
    TOO_DEEP,
    AliasBudget,
    BadYamlError,
    Composer,
    UnparsableError,
)
from kubefed_py.objects import DEEPEST_NESTING, nests_deeper

_SEPARATOR = re.compile(r"^\ufeff?(?:---(?=\s|\Z)|\.\.\.[ \t]*$)", re.MULTILINE)
# What scripts echo between the outputs of `kubectl get`.
_BANNER = re.compile(r"^(?:-{4,}|={4,})(?: .*)?$(?=\n\s*^(?:apiVersion|kind|items):)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^%(?:YAML|TAG) .*$", re.MULTILINE)
# Alert rules and dashboards hold Go templates too, but not Helm's own objects.
_HELM_OBJECT = re.compile(r"\{\{[^{}\n]{0,200}\.(?:Values|Release|Chart)\b")
HELM = "an unrendered Helm template; pass it through `helm template` first"
_UNQUOTED_ACTION = re.compile(r"\s*(?:- +)?(?:[^\s#]+: +)?\{\{")
_JSON_START = re.compile(r"\s*[\[{]\s*[\"{}\]\[]")
_NOT_BLANK = re.compile(r"\S")

_TAB = r" *\t"
# What pasting leaves behind, and a parser's own words would not name.
_PASTE_MISTAKES = {
    r"\s*```": "has a Markdown code fence; remove the line",
    r"\s*//": "has a // comment, which neither JSON nor YAML allows; remove the line",
    _TAB: "is indented with a tab, which YAML forbids; use spaces",
    r"(?:[^:]*:| *)\u00a0": "has a no-break space; type a plain one",
}


@dataclass(frozen=True)
class Chunk:
    """The text of one document."""

    text: str = field(repr=False)
    first_line: int

    def line(self, path: Steps) -> int:
        """Return the line of the field at `path`, or else of its nearest parent."""
        while path and path not in self._lines:
            path = path[:-1]
        return self.first_line + self._lines.get(path, 0)

    def helm_line(self) -> int | None:
        """Return the first line that names one of Helm's objects, if any."""
        found = _HELM_OBJECT.search(self.text)
        return self.first_line + self.text.count("\n", 0, found.start()) if found else None

    @cached_property
    def _lines(self) -> dict[Steps, int]:
        """The line of each field. It takes a second parse, so it waits until one is reported."""
        composer = Composer(self.text.replace("\t", " "), AliasBudget(), keep_lines=True)
        with suppress(BadYamlError):  # a little valid JSON is not YAML; keep what was found
            composer.compose()
        return composer.lines


class Parsed(NamedTuple):
    """A document that was read."""

    chunk: Chunk
    value: Any
    repeated_keys: list[tuple[int, str]]
    """The line and name of each."""


class Unreadable(NamedTuple):
    """Where and why a document could not be read."""

    line: int
    problem: str
    without_key: str | None = None
    """If a key is repeated: the problem without that key."""


def parse(text: str) -> Iterator[Parsed | Unreadable]:
    """Yield each document of a file. One that cannot be read does not hide the others."""
    budget = AliasBudget()
    for chunk in _chunks(text.replace("\r\n", "\n").replace("\r", "\n")):
        read = _json if _JSON_START.match(chunk.text) else _yaml
        try:
            yield from read(chunk, budget)
        except BadYamlError as error:
            yield _explain(chunk, error)


def _chunks(text: str) -> Iterator[Chunk]:
    line = 1
    for part in _SEPARATOR.split(_BANNER.sub("---", _DIRECTIVE.sub("", text))):
        if part and not part.isspace():
            yield Chunk(part, line)
        line += part.count("\n")


def _yaml(chunk: Chunk, budget: AliasBudget) -> list[Parsed]:
    composer = Composer(chunk.text, budget)
    value = composer.compose()
    return [Parsed(chunk, value, [(chunk.first_line + n, k) for n, k in composer.repeated_keys])]


def _json(chunk: Chunk, budget: AliasBudget) -> list[Parsed | Unreadable]:
    """Return the JSON values that follow each other in the chunk, as `jq` prints them."""
    results: list[Parsed | Unreadable] = []
    line = chunk.first_line
    start = end = 0
    try:
        while following := _NOT_BLANK.search(chunk.text, end):
            line += chunk.text.count("\n", start, following.start())
            start = following.start()
            end, repeated_keys = _scan_json(chunk.text, start)
            results.append(_load_json(Chunk(chunk.text[start:end], line), repeated_keys))
    except RecursionError:
        results.append(Unreadable(line, TOO_DEEP))
    except json.JSONDecodeError as error:
        with suppress(BadYamlError):  # it may still be YAML in flow style
            return [*_yaml(chunk, budget)]
        problem = f"is not valid JSON: {error.msg}"
        results.append(_explain(chunk, UnparsableError(error.lineno - 1, problem)))
    return results


def _scan_json(text: str, start: int) -> tuple[int, list[str]]:
    """Return what orjson cannot tell: where the value at `start` ends, and its repeated keys."""
    repeated: list[str] = []

    def note(pairs: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen:
                repeated.append(key)
            seen.add(key)

    _, end = json.JSONDecoder(object_pairs_hook=note, parse_int=str).raw_decode(text, start)
    return end, repeated


def _load_json(chunk: Chunk, repeated_keys: list[str]) -> Parsed | Unreadable:
    """Return one JSON value of valid syntax, unless no server would take it."""
    line = chunk.first_line
    try:
        value = orjson.loads(chunk.text)
    except orjson.JSONDecodeError as error:
        # Python's parser took it, so it is NaN, a lone surrogate, a huge number, or very deep.
        if "depth" in error.msg:
            return Unreadable(line, TOO_DEEP)
        problem = "holds a number or an escape that JSON does not allow"
        return Unreadable(line + error.lineno - 1, problem)
    if nests_deeper(value, DEEPEST_NESTING):
        return Unreadable(line, TOO_DEEP)
    return Parsed(chunk, value, [(line, key) for key in repeated_keys])


def _explain(chunk: Chunk, error: BadYamlError) -> Unreadable:
    """Return the error, or its likely cause: a Helm template or a mistake in pasting."""
    lines = chunk.text.split("\n")[: error.line + 1]
    # A parser often notices a line or two after the mistake.
    near = range(max(0, len(lines) - 3), len(lines))
    actions = (chunk.first_line + n for n in near if _UNQUOTED_ACTION.match(lines[n]))
    if line := next(actions, None) or chunk.helm_line():
        return Unreadable(line, f"is {HELM}")
    if isinstance(error, UnparsableError):
        is_json = _JSON_START.match(chunk.text)
        for number in reversed(near):
            for mistake, problem in _PASTE_MISTAKES.items():
                if re.match(mistake, lines[number]) and not (mistake == _TAB and is_json):
                    return Unreadable(chunk.first_line + number, problem)
    return Unreadable(chunk.first_line + error.line, str(error), error.without_key)
