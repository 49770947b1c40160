"""Has anyone changed or removed a field that we wrote?

Unequal values cannot tell: servers canonicalise them and webhooks rewrite them. Ownership can: the
server takes a field out of our `managedFields` entry when someone else changes or removes it.
"""

from collections.abc import Iterator
from typing import Any

from kubefed_py.fields import fieldsets
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.objects import Json
from kubefed_py.plan.kinds import ownerless_fields

_UNTRACKED = ("apiVersion", "kind")
_UNTRACKED_METADATA = ("name", "namespace")


def tracked(manifest: Json) -> Json:
    """Return the part of `manifest` for which a server records owners."""
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in _UNTRACKED_METADATA}
    untracked = (*_UNTRACKED, *ownerless_fields(manifest))
    return {k: v for k, v in manifest.items() if k not in untracked} | {"metadata": metadata}


def unowned(manifest: Json, live: Json, owned: Json) -> frozenset[FieldPath]:
    """Return the fields of `manifest` that `owned`, our `fieldsV1`, does not vouch for."""
    return frozenset(_in_map(tracked(manifest), live, owned, ()))


def differing(wanted: Any, live: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the fields whose values differ. Servers add defaults and drop zeros; neither counts."""
    if isinstance(wanted, dict):
        actual = live if isinstance(live, dict) else {}
        for name, value in wanted.items():
            yield from differing(value, actual.get(name), (*path, f"f:{name}"))
    elif isinstance(wanted, list) and isinstance(live, list) and len(live) == len(wanted):
        for position, (item, actual_item) in enumerate(zip(wanted, live, strict=True)):
            yield from differing(item, actual_item, (*path, f"i:{position}"))
    elif not (wanted is None or live == wanted or (live is None and not wanted)):
        yield path


def _in_map(wanted: Json, live: Any, owned: Json, path: FieldPath) -> Iterator[FieldPath]:
    for name, value in wanted.items():
        step = f"f:{name}"
        node = owned.get(step)
        if node is not None and isinstance(value, str):  # most fields, so it is checked first
            continue
        actual = live.get(name) if isinstance(live, dict) else None
        if node is None:
            # An empty selector that someone filled in is drift, though we owned nothing below it.
            if value is not None and not (_is_empty(value) and _is_empty(actual)):
                yield (*path, step)
        elif isinstance(value, dict):
            if node:
                yield from _in_map(value, actual, node, (*path, step))
            elif any(differing(value, actual, path=(step,))):  # it looks atomic once emptied
                yield (*path, step)
        elif isinstance(value, list) and node:
            yield from _in_list(value, actual, node, (*path, step))


def _in_list(wanted: list[Any], live: Any, owned: Json, path: FieldPath) -> Iterator[FieldPath]:
    items = live if isinstance(live, list) else []
    steps = fieldsets.item_steps(items, owned)
    ours = [(step, item) for step, item in zip(steps, items, strict=True) if step in owned]
    if len(ours) != len(wanted):
        yield path
        return
    for item, (step, actual) in zip(wanted, ours, strict=True):
        if not owned[step]:  # a value in a set, or items with one key, which are owned as one
            if any(differing(item, actual, path=(step,))):
                yield path
        elif not isinstance(item, dict) or any(
            item.get(key) not in (value, None) for key, value in fieldsets.keys(step).items()
        ):
            yield path
        else:
            yield from _in_map(item, actual, owned[step], (*path, step))


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(_is_empty(child) for child in value.values())
    return value is None or value == []
