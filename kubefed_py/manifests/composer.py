"""One YAML document to plain values, within limits.

Built on the parser's events, because PyYAML's own composer recurses without bound, expands
nothing until it is too late to refuse, and forgets line numbers.
"""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kubefed_py.api.model import Steps
from kubefed_py.manifests import scalars
from kubefed_py.objects import DEEPEST_NESTING

MOST_VALUES = 2_000_000
MOST_ALIASED_VALUES = 500_000
MOST_ALIASED_CHARACTERS = 16 * 2**20
TOO_DEEP = f"is nested over {DEEPEST_NESTING} levels deep; flatten it"

_TAG = "tag:yaml.org,2002:"
_TYPED = tuple(f"{_TAG}{name}" for name in ("int", "float", "bool", "null"))


class BadYamlError(Exception):
    """A document cannot be read. `line` counts from 0, within its text."""

    def __init__(self, line: int, problem: str, without_key: str | None = None) -> None:
        super().__init__(problem)
        self.line = line
        self.without_key = without_key
        """If a key is repeated: the problem without that key."""


class UnparsableError(BadYamlError):
    """The text is not YAML or JSON at all, as opposed to holding what we refuse."""


@dataclass
class AliasBudget:
    """How much more aliases may expand to.

    The documents of a file share one, or many small expansions would add up to a large one.
    """

    values: int = MOST_ALIASED_VALUES
    characters: int = MOST_ALIASED_CHARACTERS


class Composer:
    """Builds the value of one YAML document, and notes its repeated keys.

    With `keep_lines` it also notes the line of each field. Lines count from 0, within the text.
    """

    def __init__(self, text: str, budget: AliasBudget, *, keep_lines: bool = False) -> None:
        self.lines: dict[Steps, int] = {}
        self.repeated_keys: list[tuple[int, str]] = []
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self._text = text
        self._values_left = MOST_VALUES
        self._anchors: dict[str, Any] = {}
        self._budget = budget
        self._keep_lines = keep_lines

    def compose(self) -> Any:
        """Return the document's value, or raise BadYamlError."""
        try:
            roots = [
                self._value(event, ())
                for event in self._events
                if isinstance(event, yaml.NodeEvent)
            ]
        except yaml.reader.ReaderError as error:
            line = self._text.encode().count(b"\n", 0, error.position)
            raise UnparsableError(line, f"is not valid YAML: {error.reason}") from None
        except yaml.YAMLError as error:
            # The error's full text quotes the input, which may be secret.
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", "unreadable")
            raise UnparsableError(
                mark.line if mark else 0, f"is not valid YAML: {problem}"
            ) from None
        if len(roots) > 1:
            raise BadYamlError(0, "holds several documents; put `---` on a line between them")
        return roots[0] if roots else None

    def _value(self, event: Any, path: Steps) -> Any:
        line = event.start_mark.line
        if self._keep_lines:
            self.lines.setdefault(path, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                # Not named: it may be a password that starts with a star.
                raise BadYamlError(line, "an alias has no anchor before it; quote a leading *")
            return self._expand(self._anchors[event.anchor], len(path), line)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif len(path) >= DEEPEST_NESTING:
            raise BadYamlError(line, TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, at)) for at, item in enumerate(self._children())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        """Yield the first event of each item or key, up to the end of the collection."""
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            self._values_left -= 1
            if self._values_left < 0:
                problem = f"has over {MOST_VALUES} values in one document; split it with `---`"
                raise BadYamlError(event.start_mark.line, problem)
            yield event

    def _mapping(self, path: Steps) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: set[str] = set()
        for event in self._children():
            line = event.start_mark.line
            if isinstance(event, yaml.ScalarEvent) and event.value == "<<" and event.implicit[0]:
                merged = self._value(next(self._events), (*path, "<<"))
                for part in reversed(merged) if isinstance(merged, list) else [merged]:
                    if not isinstance(part, dict):
                        raise BadYamlError(line, "<< can only merge maps")
                    mapping |= part  # as in kubectl, a merge beats the keys before it
                continue
            key = self._key(event, path)
            if key in written:
                if not path:
                    cure = "separate documents with `---`, and remove other lines between them"
                    problem = f"is repeated; {cure}"
                    raise BadYamlError(line, f"the key {key!r} {problem}", f"a key {problem}")
                self.repeated_keys.append((line, key))
            written.add(key)
            if self._keep_lines:
                self.lines[*path, key] = line
            mapping[key] = self._value(next(self._events), (*path, key))
        return mapping

    def _key(self, event: Any, path: Steps) -> str:
        key = self._value(event, (*path, "?"))
        if key is None or isinstance(key, dict | list):
            raise BadYamlError(event.start_mark.line, "a key must be a string")
        return scalars.as_key(key)

    def _expand(self, value: Any, depth: int, line: int) -> Any:
        """Return a copy of an anchor's value, so that editing one use never edits another."""
        budget = self._budget
        budget.values -= 1
        budget.characters -= len(value) if isinstance(value, str) else 0
        if budget.values < 0 or budget.characters < 0:
            limits = f"{MOST_ALIASED_VALUES} values or {MOST_ALIASED_CHARACTERS // 2**20} MiB"
            raise BadYamlError(line, f"aliases expand to over {limits}; use fewer")
        if isinstance(value, dict | list) and depth >= DEEPEST_NESTING:
            raise BadYamlError(line, TOO_DEEP)
        if isinstance(value, dict):
            budget.characters -= sum(map(len, value))
            return {key: self._expand(child, depth + 1, line) for key, child in value.items()}
        if isinstance(value, list):
            return [self._expand(child, depth + 1, line) for child in value]
        return value


def _scalar(event: Any) -> scalars.Scalar:
    text: str = event.value
    if event.tag == f"{_TAG}binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise BadYamlError(event.start_mark.line, "!!binary must be base64") from None
    if not (event.tag in _TYPED or (event.tag is None and event.implicit[0])):
        return text
    value = scalars.resolve(text)
    if isinstance(value, float) and math.isnan(value):
        raise BadYamlError(event.start_mark.line, f"JSON has no {text}; put it in quotes")
    return value
