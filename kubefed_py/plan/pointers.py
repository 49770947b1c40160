"""JSON Pointers whose steps into a list pick items by a key, as in `/containers/name=web/image`.

A step `*` picks every item. A pointer that leads nowhere in a document is no error.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import lru_cache
from typing import Any

import orjson

from kubefed_py.objects import Json, maps_in

Pointer = tuple[str, ...]

_EVERY_ITEM = "*"
_USUAL_KEYS = ("mountPath", "name", "host", "key", "containerPort", "port", "type", "path")


@lru_cache(maxsize=256)  # an override is applied for every member
def parse(text: str) -> Pointer:
    """Return the steps of a pointer such as `/spec/replicas`."""
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in text.split("/")[1:])


def spell(pointer: Iterable[str]) -> str:
    """Return a pointer as users write it."""
    return "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in pointer)


def get(node: Any, pointer: Pointer) -> Any:
    """Return the value at `pointer`, or None."""
    for step in pointer:
        if (place := _place(node, step)) is None:
            return None
        node = node[place]
    return node


def expand(pointer: Pointer, node: Any) -> Iterator[Pointer]:
    """Yield the pointers without `*` that `pointer` stands for, and that exist in `node`."""
    if not pointer:
        yield ()
        return
    steps = [pointer[0]]
    if pointer[0] == _EVERY_ITEM and isinstance(node, list):
        steps = _steps_to(node)
    for step in steps:
        if (place := _place(node, step)) is not None:
            yield from ((step, *rest) for rest in expand(pointer[1:], node[place]))


def remove(document: Json, *pointers: Pointer) -> None:
    """Remove what `pointers` name, and the maps and lists that held nothing else."""
    for found in reversed(_in_order(pointers, document)):
        for length in range(len(found), 0, -1):
            parent = get(document, found[: length - 1])
            if (place := _place(parent, found[length - 1])) is None:
                break
            del parent[place]
            if parent:
                break


def carry(source: Json, target: Json, *pointers: Pointer) -> None:
    """Give `target` what `source` has or lacks at `pointers`, in the list items that both have."""
    for found in reversed(_in_order(pointers, target)):
        item = _enclosing_item(found, target)
        if get(source, found) is None and get(source, item) is not None:
            remove(target, found)
    for found in _in_order(pointers, source):
        if get(target, _enclosing_item(found, source)) is not None:
            _put(source, target, found)


def _in_order(pointers: Iterable[Pointer], document: Json) -> list[Pointer]:
    """Return what `pointers` name, each once and by position, as a removal shifts later items."""
    by_places = {
        tuple(_place(get(document, found[:n]), step) for n, step in enumerate(found)): found
        for pointer in pointers
        for found in expand(pointer, document)
    }
    outermost = (p for p in by_places if not any(p[:n] in by_places for n in range(len(p))))
    return [by_places[places] for places in sorted(outermost)]


def _put(source: Any, target: Any, pointer: Pointer) -> None:
    """Copy the value at `pointer` from `source` to `target`, making the maps above it."""
    origin, place = _place(source, pointer[0]), _place(target, pointer[0])
    value, rest = source[origin], pointer[1:]
    if type(source) is not type(target):
        return
    if isinstance(target, list) and place is None:
        target.insert(origin, deepcopy(value))
    elif not rest:
        target[origin if place is None else place] = deepcopy(value)
    else:
        if place is None or target[place] is None:
            place, target[origin] = origin, type(value)()
        _put(value, target[place], rest)


def _enclosing_item(pointer: Pointer, document: Json) -> Pointer:
    """Return the pointer to the innermost list item around `pointer`, or to the document."""
    lists = [n for n in range(len(pointer) - 1) if isinstance(get(document, pointer[:n]), list)]
    return pointer[: lists[-1] + 1] if lists else ()


def _steps_to(items: list[Any]) -> list[str]:
    """Return a step to each item, by a key that tells them all apart, or else by position."""
    for key in _USUAL_KEYS:
        steps = [f"{key}={as_text(item[key])}" for item in maps_in(items) if key in item]
        if len(set(steps)) == len(items):
            return steps
    return [str(position) for position in range(len(items))]


def _place(node: Any, step: str) -> Any:
    """Return the key or index at which `node` has what `step` names, or None."""
    if isinstance(node, dict):
        return step if step in node else None
    if not isinstance(node, list):
        return None
    if step.isdecimal():
        return int(step) if len(step) < 10 and int(step) < len(node) else None
    return next(matches(node, step), None)


def matches(items: list[Any], step: str) -> Iterator[int]:
    """Yield the position of each item that a step such as `name=web` or `port=80` picks."""
    key, _, value = step.partition("=")
    for position, item in enumerate(items):
        if isinstance(item, dict) and key in item and as_text(item[key]) == value:
            yield position


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def from_dotted(path: str) -> str:
    """Return the JSON Pointer for a path such as `spec.replicas`, as KubeFed's first API had."""
    if path.startswith("/"):  # the last releases of that API already used pointers
        return path
    return spell(path.split("."))
