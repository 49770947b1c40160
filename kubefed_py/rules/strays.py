"""Leaving stray fields out of a copy.

The copy itself lists them in an annotation. That is how the drift check and the warning still
know of them after a restart, with no schema and no request.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import field_path
from kubefed_py.objects import Json, dig
from kubefed_py.rules.schema import Steps

MOST_STRAYS = 100


def leave_out(manifest: Json, strays: Sequence[Steps]) -> None:
    """Remove `strays`, which are in document order, from `manifest` in place."""
    for *parents, last in reversed(strays):
        with suppress(LookupError, TypeError):
            node: Any = manifest
            for step in parents:
                node = node[step]
            del node[last]
    if strays:
        listed = orjson.dumps(strays).decode()
        manifest["metadata"]["annotations"][names.IGNORED_FIELDS_ANNOTATION] = listed


def leave_out_nulls(manifest: Json, refused: Collection[str]) -> bool:
    """Remove the nulls at these fields, in place. Return whether there were any.

    A plain create drops a null that the schema does not allow. Server-side apply refuses it.
    """
    found = [(node, path) for node, path in _nulls(manifest, ()) if field_path(path) in refused]
    for node, path in found:
        del node[path[-1]]
    return bool(found)


def _nulls(value: Any, path: Steps) -> Iterator[tuple[dict[Any, Any], Steps]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from [(value, (*path, name))] if child is None else _nulls(child, (*path, name))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _nulls(item, (*path, position))


def left_out_of(live: Json) -> tuple[Steps, ...]:
    listed = dig(live, "metadata", "annotations", names.IGNORED_FIELDS_ANNOTATION)
    if not listed:
        return ()
    try:
        strays = tuple(tuple(steps) for steps in orjson.loads(listed) if isinstance(steps, list))
    except (orjson.JSONDecodeError, TypeError):
        return ()
    return tuple(filter(_is_plausible, strays))


def _is_plausible(steps: tuple[Any, ...]) -> bool:
    """Anyone in the member can edit the annotation, so it may not name what we rely on."""
    is_path = bool(steps) and all(isinstance(step, str | int) for step in steps)
    return is_path and steps not in (("metadata",), ("metadata", "annotations"))


def warning(stray: Steps) -> str:
    if isinstance(stray[-1], int):
        return f"{field_path(stray)} is repeated later in its list, and was left out"
    return f"{field_path(stray)} is not a known field, and was left out"
