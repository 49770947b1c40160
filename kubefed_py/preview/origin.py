"""Where a field of a rendered copy was written: in the template, or in an override."""

from typing import Any, NamedTuple

from kubefed_py.api.model import Steps
from kubefed_py.fields.schema import Violation, ViolationType
from kubefed_py.objects import Json
from kubefed_py.plan import patching
from kubefed_py.plan.render import Copy

TEMPLATE: Steps = ("spec", "template")


class _Change(NamedTuple):
    written_at: Steps
    op: str
    target: list[str]
    is_interpolated: bool


class Origins:
    """A map from the fields of a copy to where they were written in its federated object."""

    def __init__(self, copy: Copy, obj: Json) -> None:
        """`obj` is the federated object that `copy` was rendered from."""
        revision = copy.revision
        template = revision.whole_template()
        document = {"apiVersion": "", **template, "metadata": template.get("metadata") or {}}
        self._changes = []
        for operation in revision.overrides.operations(copy.member):
            done = patching.apply(operation, document)
            written: Any = obj
            for step in operation.written_at:
                written = written[step]
            steps = done["path"].split("/")[1:]
            self._changes.append(
                _Change(
                    operation.written_at,
                    done["op"],
                    [step.replace("~1", "/").replace("~0", "~") for step in steps],
                    written.get("valueTemplate") is not None,
                )
            )

    def of(self, violation: Violation) -> Steps:
        """Return the flawed field's path in the federated object, by undoing the overrides."""
        path = list(violation.path)
        for written_at, op, target, is_interpolated in reversed(self._changes):
            depth = len(target) - 1
            if len(path) <= depth or list(map(str, path[:depth])) != target[:depth]:
                continue
            step, below = path[depth], path[depth + 1 :]
            if isinstance(step, int) and op == "remove":
                path[depth] = step + 1 if step >= int(target[depth]) else step
            elif str(step) == target[depth]:
                if op == "remove" or (violation.type is ViolationType.UNKNOWN and not below):
                    return (*written_at, "path")
                return (*written_at, "valueTemplate" if is_interpolated else "value", *below)
            elif isinstance(step, int) and op == "add":
                path[depth] = step - 1 if step > int(target[depth]) else step
        return (*TEMPLATE, *path)
