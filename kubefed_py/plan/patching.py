"""One JSON Patch operation, as KubeFed's Go library applies it."""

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
    op = operation.op
    node: Any = document
    walked: list[str] = []
    for text in parents:
        step = _index(text, len(node)) if isinstance(node, list) else text
        walked.append(str(step))
        makes_parent = op == SET or (op != "remove" and step in _IMPLIED_MAPS)
        if makes_parent and isinstance(node, dict) and node.get(step) is None:
            node[step] = {}
        node = node[step] if isinstance(step, int) else node.get(step)
        if not isinstance(node, dict | list):
            problem = "does not exist; add it first" if node is None else "is not a map or a list"
            raise InvalidError(f"{pointers.spell(walked)} {problem}")
    if isinstance(node, list):
        appends = op == "add" and last == "-"
        positions = len(node) + 1 if op == "add" else len(node)
        step = len(node) if appends else _index(last, positions)
        op = "replace" if op == SET else op
    else:
        step = last
        if op != "remove":
            op = "add"
        elif step not in node:
            raise InvalidError("it does not exist; drop the entry")
    if op == "remove":
        del node[step]
    elif op == "add" and isinstance(step, int):
        node.insert(step, operation.value)
    else:
        node[step] = operation.value
    return {"op": op, "path": pointers.spell([*walked, str(step)]), "value": operation.value}


def _index(text: str, positions: int) -> int:
    """Return the list index that `text` names. A negative one counts from the end."""
    if not _INDEX.fullmatch(text):
        raise InvalidError(f"{text!r} is not an index into the list")
    if not -positions <= int(text) < positions:
        raise InvalidError(f"index {text} is outside the list")
    return int(text) % positions
