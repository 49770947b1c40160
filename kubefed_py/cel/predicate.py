"""CEL predicates over an object, whose top-level fields are the variables."""

import re
from collections.abc import Set
from functools import cache
from typing import Any

import orjson

from kubefed_py.api.model import FieldError
from kubefed_py.cel import cost, syntax
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

LONGEST_EXPRESSION = 4096
_LARGEST_CHECKED = 2000
_VARIABLE = re.compile(r"(?<![\w.])(?<!\.\?)[A-Za-z_]\w*(?![\w(])")
_TYPE_NAMES = {
    *("bool", "bytes", "double", "dyn", "int", "list", "map", "null_type", "optional_type"),
    *("string", "type", "uint"),
}
_TOO_COSTLY = f"may cost more than the limit of {cost.BUDGET:,}"


class EvaluationError(KubeFedError):
    """A predicate has no answer for one object. The text holds none of the object's values."""


class Predicate:
    """A compiled expression that is true or false, and whose cost is limited.

    Errors name it by its `field`. Without `variables`, any name may be one.
    """

    def __init__(self, expression: str, field: str, variables: Set[str] | None = None) -> None:
        if len(expression) > LONGEST_EXPRESSION:
            raise FieldError(field, f"has over {LONGEST_EXPRESSION} characters; shorten it")
        self.field = field
        # Declaring every name lets the checker see the rest.
        self._names = variables or set(_VARIABLE.findall(expression))
        try:
            self._program = checked = _shared_environment().compile(expression, disable_check=True)
            self._tree = syntax.read(self._program.serialize())
            cost.estimate(self._tree, {})
            # The checker's types can double with each macro. And to it `type` is a type, but a
            # Secret has a field of that name.
            is_small = syntax.expanded_size(self._tree, {}) <= _LARGEST_CHECKED
            if is_small and "type" not in self._names:
                checked = _environment(self._names - _TYPE_NAMES).compile(expression)
        except (cost.OverBudgetError, RecursionError):
            raise FieldError(field, f"{_TOO_COSTLY}; simplify it") from None
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise FieldError(field, f"is not valid CEL; correct it: {cause}") from None
        if checked.return_type().name() not in ("BOOL", "DYN"):
            raise FieldError(field, "must be true or false; compare its value with another")

    def holds_for(self, obj: Json) -> bool:
        """Whether the expression is true for `obj`. Raises EvaluationError if it has no answer."""
        variables = {name: obj[name] for name in self._names if name in obj}
        try:
            cost.estimate(self._tree, variables)
            answer = self._program.eval(data=variables).value()
        except cost.OverBudgetError:
            raise EvaluationError(f"{self.field} {_TOO_COSTLY} for an object this large") from None
        except (RuntimeError, orjson.JSONEncodeError):
            answer = None
        # The library's own account of a failure can quote the object.
        if not isinstance(answer, bool):
            raise EvaluationError(
                f"{self.field} is neither true nor false for it, as when a field is missing"
            )
        return answer


@cache
def _shared_environment() -> Any:
    """Return one environment for all programs. Each keeps its own alive, and that is large."""
    return _environment(set())


def _environment(variables: Set[str]) -> Any:
    # The library takes 15 MiB, which only those who write expressions should pay.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_optional, ext_strings

    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[
            ext_encoders.ExtEncoders(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )
