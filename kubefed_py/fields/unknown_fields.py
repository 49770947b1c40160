"""Leaving the fields that a member does not know out of a copy.

The copy itself lists them in an annotation. That is how the drift check and the warning still
know of them after a restart, with no schema and no request.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import Steps, field_path
from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.objects import Json, dig

MOST_LEFT_OUT = 100


def unknown(manifest: Json, schema: Schema | None) -> tuple[Steps, ...]:
    """Return the paths in `manifest` that the member's schema does not have."""
    return schema.violating_paths(manifest, ViolationType.UNKNOWN) if schema else ()


def leave_out(manifest: Json, paths: Sequence[Steps]) -> None:
    """Remove `paths`, given in document order, from `manifest`, and list them in it."""
    for *parents, last in reversed(paths):
        with suppress(LookupError, TypeError):
            node: Any = manifest
            for step in parents:
                node = node[step]
            del node[last]
    if paths:
        listed = orjson.dumps(paths).decode()
        manifest["metadata"]["annotations"][names.IGNORED_FIELDS_ANNOTATION] = listed


def left_out_of(live: Json) -> tuple[Steps, ...]:
    """Return the paths that a live copy lists as left out."""
    listed = dig(live, "metadata", "annotations", names.IGNORED_FIELDS_ANNOTATION)
    if not listed:
        return ()
    try:
        paths = tuple(tuple(steps) for steps in orjson.loads(listed) if isinstance(steps, list))
    except (orjson.JSONDecodeError, TypeError):
        return ()
    return tuple(filter(_is_plausible, paths))


def _is_plausible(steps: tuple[Any, ...]) -> bool:
    """Whether a listed path may be believed. Anyone in the member can edit the annotation."""
    is_path = bool(steps) and all(isinstance(step, str | int) for step in steps)
    is_field = is_path and isinstance(steps[-1], str)
    return is_field and steps not in (("metadata",), ("metadata", "annotations"))


def warning(path: Steps) -> str:
    return f"{field_path(path)} is not a known field, and was left out"
