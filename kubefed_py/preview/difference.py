"""The fields in which two states of an object differ, fit to be shown."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import Steps, field_path
from kubefed_py.objects import Json, dig
from kubefed_py.plan.render import SERVER_METADATA
from kubefed_py.redact import MASK, is_secret_field

_ABSENT = object()
# The fields by which Kubernetes' own lists tell their items apart. The first that fits counts.
_LIST_KEYS = (
    *("name", "mountPath", "devicePath", "containerPort", "port"),
    *("key", "topologyKey", "ip", "host", "path", "type"),
)
_SHORT_LIST = 80

_Pair = tuple[int | None, int | None]
"""An item's position before and after."""


class Difference(NamedTuple):
    """One field that differs. Values are JSON text, or None where the field is absent."""

    field: str
    before: str | None
    after: str | None
    path: Steps = ()

    @property
    def sign(self) -> str:
        return "+" if self.before is None else "-" if self.after is None else "~"

    @classmethod
    def of(cls, data: Json) -> "Difference":
        """Return the difference that `to_json` gave `data` for."""
        values = (data.get(side, _ABSENT) for side in ("before", "after"))
        before, after = (_shown(each, each == MASK) for each in values)
        return cls(data["field"], before, after, tuple(data["field"].split(".")))

    def to_json(self) -> Json:
        sides = {"before": self.before, "after": self.after}
        return {"field": self.field} | {
            side: text if text == MASK else orjson.loads(text)
            for side, text in sides.items()
            if text is not None
        }


def differences(
    before: Json, after: Json, *, show_secrets: bool = False, sensitive: bool = False
) -> list[Difference]:
    """Return the fields that differ, but for status and what every write changes.

    A Secret's values are masked, and all those of a `sensitive` object.
    """
    found = []
    for path, old, new in _compare(_content(before), _content(after), ()):
        masked = not show_secrets and (sensitive or is_secret_field(after["kind"], path))
        found.append(Difference(field_path(path), _shown(old, masked), _shown(new, masked), path))
    return found


def _content(obj: Json) -> Json:
    """Return the object without its status, and the metadata that the server or we write."""
    metadata = _without(obj["metadata"], SERVER_METADATA)
    annotations = metadata.pop("annotations", None)
    if isinstance(annotations, dict):  # between two overrides it may be anything
        annotations = _without(annotations, names.COPY_ANNOTATIONS)
    if annotations:
        metadata["annotations"] = annotations
    return _without(obj, ("status",)) | {"metadata": metadata}


def _without(node: Json, fields: tuple[str, ...]) -> Json:
    return {name: value for name, value in node.items() if name not in fields}


def _compare(old: Any, new: Any, path: Steps) -> Iterator[tuple[Steps, Any, Any]]:
    """Yield the path, old value and new value of each innermost field that differs."""
    if old == new:
        return
    maps: list[Any] = [{} if each is _ABSENT else each for each in (old, new)]
    if all(isinstance(each, dict) for each in maps) and any(maps):
        for name in sorted(maps[0].keys() | maps[1].keys()):
            yield from _compare(
                maps[0].get(name, _ABSENT), maps[1].get(name, _ABSENT), (*path, name)
            )
    elif isinstance(old, list) and isinstance(new, list):
        yield from _compare_lists(old, new, path)
    else:
        yield path, old, new


def _compare_lists(old: list[Any], new: list[Any], path: Steps) -> Iterator[tuple[Steps, Any, Any]]:
    """Compare lists item by item. An item has its new position, or its old one if it goes."""
    if key := next((key for key in _LIST_KEYS if _is_key(key, old) and _is_key(key, new)), None):
        was, now = ({item[key]: at for at, item in enumerate(each)} for each in (old, new))
        pairs = [(at, None) for name, at in was.items() if name not in now]
        is_reordered = [n for n in was if n in now] != [n for n in now if n in was]
        if is_reordered:
            yield (*path[:-1], f"{path[-1]}[*]", key), list(was), list(now)
        paired: list[_Pair] = [*pairs, *((was.get(name), at) for name, at in now.items())]
    elif len(old) != len(new) and len(orjson.dumps([old, new])) <= _SHORT_LIST:
        yield path, old, new
        return
    else:
        paired = list(_aligned(old, new))
    for before, after in paired:
        if before is not None and after is not None:
            yield from _compare(old[before], new[after], (*path, after))
        elif before is not None:
            yield (*path, before), old[before], _ABSENT
        elif after is not None:
            yield (*path, after), _ABSENT, new[after]


def _is_key(key: str, items: list[Any]) -> bool:
    """Whether the field `key` tells all the items apart."""
    values = [dig(item, key) for item in items]
    return all(isinstance(each, str | int) for each in values) and len(set(values)) == len(values)


def _aligned(old: list[Any], new: list[Any]) -> Iterator[_Pair]:
    """Pair items that have no key as `diff` pairs lines."""
    was, now = ([orjson.dumps(i, option=orjson.OPT_SORT_KEYS) for i in each] for each in (old, new))
    for _, start, end, new_start, new_end in SequenceMatcher(None, was, now).get_opcodes():
        yield from zip_longest(range(start, end), range(new_start, new_end))


def _shown(value: Any, masked: bool) -> str | None:
    if value is _ABSENT:
        return None
    return MASK if masked else orjson.dumps(value).decode()
