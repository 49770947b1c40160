"""Sets of fields, as the `fieldsV1` trees of `managedFields` spell them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import orjson

from kubefed_py.api.model import field_path
from kubefed_py.objects import Json
from kubefed_py.plan.pointers import Pointer

FieldPath = tuple[str, ...]
"""Steps such as `f:spec` to a field, `k:{"name":"web"}` to a list item, or `v:"a"` into a set."""

# The only key of a built-in list that a manifest may leave out.
DEFAULT_KEYS = {"protocol": "TCP"}


def leaves(fields: Json) -> Iterator[FieldPath]:
    """Yield the path of each field in a `fieldsV1` tree."""
    return (leaf for leaf, _ in values(fields, None))


def values(fields: Json, node: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each field in `fields`, with the value that `node` has there, or None."""
    if isinstance(node, list):
        children = dict(zip(item_steps(node, fields), node, strict=True))
    else:
        children = {f"f:{k}": v for k, v in node.items()} if isinstance(node, dict) else {}
    for step, below in fields.items():
        if step == ".":
            yield path, node
        elif below and isinstance(below, dict):
            yield from values(below, children.get(step), (*path, step))
        else:
            yield (*path, step), children.get(step)


def tree(paths: Iterable[FieldPath]) -> Json:
    """Return the `fieldsV1` tree of these paths. It is the reverse of `leaves`."""
    root: Json = {}
    for path in sorted(paths, key=len, reverse=True):
        node = root
        for step in path:
            node = node.setdefault(step, {})
        if node:
            node["."] = {}
    return root


def item_steps(items: list[Any], fields: Json) -> list[str]:
    """Return the step to each item of a list, by the keys that the list's `fields` use."""
    # Go spells some characters in JSON otherwise than we do.
    spelt = {s[:2] + _text(orjson.loads(s[2:])): s for s in fields if s[:2] in ("k:", "v:")}
    names = {key for step in fields for key in keys(step)}
    return [spelt.get(step, step) for step in (item_step(item, names) for item in items)]


def keys(step: str) -> Json:
    """Return the fields that identify the list item at `step`, with their values."""
    return orjson.loads(step[2:]) if step.startswith("k:") else {}


def fields_of(node: Any, like: Json | None, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the fields that an apply of `node` would own. `like` shows how lists are keyed."""
    if isinstance(node, dict) and node and like != {}:
        for name, child in node.items():
            yield from fields_of(child, (like or {}).get(f"f:{name}"), (*path, f"f:{name}"))
    elif isinstance(node, list) and node and like:
        steps = item_steps(node, like)
        counts = Counter(steps)
        for step, item in zip(steps, node, strict=True):
            yield (*path, step)
            if like.get(step) and counts[step] == 1:  # items with one key are owned as one
                yield from fields_of(item, like[step], (*path, step))
    elif node is not None and (like == {} or not (node and isinstance(node, list))):
        yield path


def item_step(item: Any, names: Collection[str]) -> str:
    """Return the step to an item of a list with these keys, or to a value in a set."""
    if not (names and isinstance(item, dict)):
        return f"v:{_text(item)}"
    given = {key: DEFAULT_KEYS.get(key) if item.get(key) is None else item[key] for key in names}
    return f"k:{_text({key: value for key, value in given.items() if value is not None})}"


def is_below(path: FieldPath, roots: Collection[FieldPath]) -> bool:
    return any(path[: len(root)] == root for root in roots)


def describe(path: FieldPath) -> str:
    """Return a path as messages spell it, such as `spec.replicas`."""
    text = field_path([step[2:] if step.startswith("f:") else f"[{step[2:]}]" for step in path])
    return text.replace(".[", "[")


def pointer_to(path: FieldPath) -> Pointer:
    """Return the pointer to a field, or to the set that a value is in."""
    steps = []
    for step in path:
        if step.startswith("f:"):
            steps.append(step[2:])
        elif identity := keys(step):
            key = min(identity, key=lambda key: (key != "name", key in DEFAULT_KEYS))
            steps.append(f"{key}={identity[key]}")
    return tuple(steps)


def _text(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
