"""One JSON Patch operation, as KubeFed's Go library applies it, with steps like `name=web`."""

import re
from typing import Any, NamedTuple

from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.objects import Json
from kubefed_py.plan import pointers

SET = "set"
"""The operation of a dotted path: replace, after making the maps above it as needed."""
# Whether a template has these is an accident, so an override may count on them.
_IMPLIED_MAPS = ("metadata", "labels", "annotations")
_INDEX = re.compile(r"[-+]?[0-9]{1,9}")


class Operation(NamedTuple):
    """One of `clusterOverrides`, with its value for one member."""

    written_at: Steps
    """Where the user wrote it."""
    op: str
    path: str
    value: Any

    @property
    def field(self) -> str:
        return field_path(self.written_at)


def apply(operation: Operation, document: Json) -> Json:
    """Change `document` in place, and return what was done, as an RFC 6902 operation.

    Raises FieldError, which names the path but never a value: that may be secret.
    """
    try:
        return _apply(operation, document)
    except InvalidError as error:
        problem = f"cannot {operation.op} {operation.path!r}: {error}"
        raise FieldError(operation.field, problem) from None


def _apply(operation: Operation, document: Json) -> Json:
    if not operation.path.startswith("/"):
        raise InvalidError("a path starts with a slash, like /spec/replicas")
    *parents, last = pointers.parse(operation.path)
    op, value = operation.op, operation.value
    node: Any = document
    walked: list[str] = []
    for depth, text in enumerate(parents, 1):
        step = _position(node, text) if isinstance(node, list) else text
        walked.append(str(step))
        if isinstance(node, dict) and node.get(step) is None:
            if op == SET or (op != "remove" and step in _IMPLIED_MAPS):
                node[step] = {}
            elif op == "add" and depth == len(parents) and _is_keyed(last):
                _check_item(value, last)
                node[step] = [value]
                return {"op": op, "path": pointers.spell(walked), "value": [value]}
        node = node[step] if isinstance(step, int) else node.get(step)
        if not isinstance(node, dict | list):
            problem = "does not exist; add it first" if node is None else "is not a map or a list"
            raise InvalidError(f"{pointers.spell(parents[:depth])} {problem}")
    if isinstance(node, list):
        op, step = _in_list(node, op, last, value)
    else:
        step = last
        if op != "remove":
            op = "add"
        elif step not in node:
            raise InvalidError("it does not exist; drop the entry")
    if op == "remove":
        del node[step]
    elif op == "add" and isinstance(step, int):
        node.insert(step, value)
    else:
        node[step] = value
    return {"op": op, "path": pointers.spell([*walked, str(step)]), "value": value}


def has_keyed_step(path: str) -> bool:
    """Whether a step of the path would pick an item by a key, if it led into a list."""
    return any(map(_is_keyed, pointers.parse(path)))


def _is_keyed(step: str) -> bool:
    return "=" in step[1:]


def _in_list(items: list[Any], op: str, step: str, value: Any) -> tuple[str, int]:
    """Return the RFC 6902 operation and the index for a path that ends in a list."""
    if op != "add":
        return "replace" if op == SET else op, _position(items, step)
    if not _is_keyed(step):
        return op, len(items) if step == "-" else _index(step, len(items) + 1)
    _check_item(value, step)
    if any(True for _ in pointers.matches(items, step)):
        return "replace", _position(items, step)
    return op, len(items)


def _check_item(value: Any, step: str) -> None:
    """Refuse to add an item that the step would not find."""
    if not list(pointers.matches([value], step)):
        key, _, wanted = step.partition("=")
        raise InvalidError(f"the step {step!r} needs a value that is a map with {key}: {wanted}")


def _position(items: list[Any], step: str) -> int:
    """Return the index of the one item that `step` names."""
    if not _is_keyed(step):
        return _index(step, len(items))
    found = list(pointers.matches(items, step))
    if not found:
        raise InvalidError(f"no item matches the step {step!r}; correct it, or add the item first")
    if len(found) > 1:
        raise InvalidError(f"{len(found)} items match the step {step!r}; pick one by another key")
    return found[0]


def _index(text: str, positions: int) -> int:
    """Return the list index that `text` names. A negative one counts from the end."""
    if not _INDEX.fullmatch(text):
        raise InvalidError(f"{text!r} is not an index into the list, nor a step like name=web")
    if not -positions <= int(text) < positions:
        raise InvalidError(f"index {text} is outside the list")
    return int(text) % positions
