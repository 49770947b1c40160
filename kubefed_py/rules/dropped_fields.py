"""Edits that would strip a copy by mistake: a misspelt field, or a template that is left out."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import field_path
from kubefed_py.objects import Json, dig
from kubefed_py.rules import ownership, strays
from kubefed_py.rules.conditions import some_of
from kubefed_py.rules.render import Copy
from kubefed_py.rules.schema import Schema, Sort, Steps

_OUR_MARKS = {("metadata", "annotations", name) for name in names.COPY_ANNOTATIONS}


def dropped(copy: Copy, live: Json) -> list[Steps]:
    """The fields that our last apply set in `live`, and that `copy` lacks."""
    if not dig(live, "metadata", "annotations", names.HASH_ANNOTATION):
        return []
    owned = dig(ownership.applied_entry(live), "fieldsV1") or {}
    spared = {*_OUR_MARKS, ("spec", "replicas")} if copy.retains_replicas else _OUR_MARKS
    return [path for path in _missing(copy.manifest(), owned, ()) if path not in spared]


def template_slip(copy: Copy, live: Json, lost: Sequence[Steps]) -> str | None:
    """Why `copy` must not be written over a copy that was made from a template."""
    had_none = dig(live, "metadata", "annotations", names.NO_TEMPLATE_ANNOTATION)
    if copy.revision.has_template or had_none:
        return None
    cure = "put it back, or write `template: {}` if that is meant"
    return f"spec.template is missing; {cure}. {_stays(lost)}"


def field_slip(copy: Copy, live: Json, lost: Sequence[Steps], schema: Schema) -> str | None:
    """The same for an unknown field that came with the edit that drops `lost`."""
    tolerated = set(map(_in_any_item, strays.left_out_of(live)))
    for flaw in schema.flaws(copy.manifest()):
        if flaw.sort is Sort.UNKNOWN and _in_any_item(flaw.path) not in tolerated:
            return (
                f"spec.template.{field_path(flaw.path)} {flaw.problem.rstrip('?')}. {_stays(lost)}"
            )
    return None


def _stays(lost: Sequence[Steps]) -> str:
    return f"The copy stays as it is, since it would lose {some_of(map(field_path, lost))}"


def _in_any_item(path: Steps) -> Steps:
    return tuple(step for step in path if isinstance(step, str))


def _missing(value: Any, owned: Json, path: Steps) -> Iterator[Steps]:
    for step, below in owned.items():
        form, _, name = step.partition(":")
        if form == "f":
            if dig(value, name) is None:
                yield (*path, name)
            else:
                yield from _missing(value[name], below, (*path, name))
        elif form == "k":
            if (position := _position(value, orjson.loads(name))) is None:
                yield path
            else:
                yield from _missing(value[position], below, (*path, position))


def _position(items: Any, identity: Json) -> int | None:
    """A key field may be missing from an item, and defaulted in the member."""
    for position, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict) and all(item.get(k, v) == v for k, v in identity.items()):
            return position
    return None
