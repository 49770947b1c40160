"""Where a field of a rendered copy was written: in the template, or in an override."""

from typing import Any, NamedTuple

from kubefed_py.api.model import Steps
from kubefed_py.fields.schema import Violation, ViolationType
from kubefed_py.objects import Json
from kubefed_py.plan import pointers
from kubefed_py.plan.render import Copy, resolve

TEMPLATE: Steps = ("spec", "template")
_VALUE_FIELDS = ("valueTemplate", "newName", "newTag", "digest")


class _Change(NamedTuple):
    written_at: Steps
    op: str
    target: list[str]
    field: str
    """The field of the override that the value comes from."""


class Origins:
    """A map from the fields of a copy to where they were written in its federated object."""

    def __init__(self, copy: Copy, obj: Json) -> None:
        """`obj` is the federated object that `copy` was rendered from."""
        self._changes = []
        for operation, done in resolve(copy.revision, copy.member):
            written: Any = obj
            for step in operation.written_at:
                written = written[step]
            target = list(pointers.parse(done["path"]))
            if len(target) < len(pointers.parse(operation.path)):  # it made the list for its item
                target.append("0")
            field = next((name for name in _VALUE_FIELDS if written.get(name) is not None), "value")
            self._changes.append(_Change(operation.written_at, done["op"], target, field))

    def of(self, violation: Violation) -> Steps:
        """Return the flawed field's path in the federated object, by undoing the overrides."""
        path = list(violation.path)
        for written_at, op, target, field in reversed(self._changes):
            depth = len(target) - 1
            if len(path) <= depth or list(map(str, path[:depth])) != target[:depth]:
                continue
            step, below = path[depth], path[depth + 1 :]
            if isinstance(step, int) and op == "remove":
                path[depth] = step + 1 if step >= int(target[depth]) else step
            elif str(step) == target[depth]:
                if op == "remove" or (violation.type is ViolationType.UNKNOWN and not below):
                    return (*written_at, "path")
                return (*written_at, field, *below)
            elif isinstance(step, int) and op == "add":
                path[depth] = step - 1 if step > int(target[depth]) else step
        return (*TEMPLATE, *path)
