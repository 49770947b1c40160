"""Finding a chart in an index.yaml. A large one takes seconds, so it has a process of its own."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import yaml

from kubefed_py.api.model import FieldError
from kubefed_py.delivery.source import versions
from kubefed_py.errors import some_of
from kubefed_py.objects import Json

_LONGEST_FIELD = 4096
_Events = Iterator[Any]


class Entry(NamedTuple):
    """One version of a chart."""

    version: str
    url: str
    digest: str
    """It is empty if the index has none."""


def choose(available: Iterable[str], wanted: str) -> str:
    """Return the version that is spelt as `wanted`, or else the highest in that range."""
    known = {name: version for name in available if (version := versions.parse(name))}
    if wanted in known and wanted.count(".") >= 2:
        return wanted
    if highest := versions.Range.parse(wanted).highest(known):
        return highest[0]
    newest = some_of(sorted(known, key=known.__getitem__, reverse=True)) or "none"
    raise FieldError(
        "spec.chart.version", f"no version is in the range {wanted!r}; the chart has {newest}"
    )


def find(index: IO[bytes], name: str, wanted: str) -> Entry:
    """Return the chart's entry for a range of versions. Only that chart's are kept in memory."""
    events: _Events = yaml.parse(index, yaml.CSafeLoader)
    others = []
    try:
        root = next((each for each in events if isinstance(each, yaml.NodeEvent)), None)
        for chart, first in _fields(events, _field(events, root, "entries")):
            if chart == name:
                entries = [_entry(events, item) for item in _items(events, first)]
                usable = {each.version: each for each in reversed(entries) if each.url}
                return usable[choose(usable, wanted)]
            others.append(chart)
            _skip(events, first)
    except yaml.YAMLError:
        others = []
    if not others:
        problem = "its index.yaml is not valid, or lists no charts; check the address"
        raise FieldError("spec.chart.repository", problem)
    similar = sorted(others, key=lambda other: name not in other and other not in name)
    raise FieldError(
        "spec.chart.name", f"the repository has no chart {name!r}; it has {some_of(similar)}"
    )


def _entry(events: _Events, start: Any) -> Entry:
    found = {}
    for key, first in _fields(events, start):
        if key == "urls":
            urls = [_text(events, each) for each in _items(events, first)]
            found[key] = urls[0] if urls else ""
        else:
            found[key] = _text(events, first)
    return Entry(*(found.get(key, "") for key in ("version", "urls", "digest")))


def _field(events: _Events, start: Any, wanted: str) -> Any:
    """Return the first event of a map's field, or None."""
    for key, first in _fields(events, start):
        if key == wanted:
            return first
        _skip(events, first)
    return None


def _fields(events: _Events, start: Any) -> Iterator[tuple[str, Any]]:
    """Yield a map's keys, each with the first event of its value, which the caller must use up."""
    for key in _items(events, start, yaml.MappingStartEvent):
        yield _text(events, key), next(events)


def _items(events: _Events, start: Any, kind: type = yaml.SequenceStartEvent) -> _Events:
    if not isinstance(start, kind):
        _skip(events, start)
        return
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _text(events: _Events, start: Any) -> str:
    _skip(events, start)
    return str(start.value[:_LONGEST_FIELD]) if isinstance(start, yaml.ScalarEvent) else ""


def _skip(events: _Events, start: Any) -> None:
    depth = int(isinstance(start, yaml.CollectionStartEvent))
    while depth:
        event = next(events)
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1


def _answer(file: str, name: str, wanted: str) -> Json:
    try:
        with Path(file).open("rb") as index:
            return {"entry": find(index, name, wanted)}
    except FieldError as error:
        return {"error": [error.path, error.problem]}


if __name__ == "__main__":
    json.dump(_answer(*json.load(sys.stdin)), sys.stdout)
