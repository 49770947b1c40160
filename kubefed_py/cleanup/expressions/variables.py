"""The `{{ }}` variables in the strings of a policy: checking them, and substituting them."""

import re
from collections.abc import Callable, Collection
from typing import Any

from kubefed_py.cleanup.expressions import interpreter
from kubefed_py.cleanup.expressions.budget import Budget, ExpressionError, PolicyEvaluationError
from kubefed_py.cleanup.expressions.values import as_text

_INNERMOST = re.compile(r"\{\{(?:\{[^{}]*+\}|[^{}])*+\}\}")
# Lone surrogates, which no JSON can hold, stand in for braces that are only text.
_HIDE = str.maketrans("{}", "\ud800\ud801")
_SHOW = str.maketrans("\ud800\ud801", "{}")


def substitute(value: Any, evaluate: Callable[[str], Any], budget: Budget) -> Any:
    """Return `value` with its variables replaced, innermost first.

    A string that is only one variable becomes that variable's value, of whatever type.
    """
    budget.spend(1)
    if isinstance(value, list):
        return [substitute(each, evaluate, budget) for each in value]
    if isinstance(value, dict):
        return {name: substitute(each, evaluate, budget) for name, each in value.items()}
    if not isinstance(value, str) or "{{" not in value:
        return value

    def spliced(variable: re.Match[str]) -> str:
        result = evaluate(_expression(variable[0]))
        budget.weigh(result)
        text = as_text(result)
        budget.spend(len(text) // 4)
        return text.translate(_HIDE) if variable[0].startswith("{{-") else _without_escapes(text)

    text = _without_escapes(value)
    count = 1
    while count:
        budget.spend(len(text) // 4)
        if _INNERMOST.fullmatch(text):
            return evaluate(_expression(text))
        text, count = _INNERMOST.subn(spliced, text)
    return text.translate(_SHOW)


def check(value: Any, names: Collection[str], budget: Budget) -> None:
    """Refuse the variables that no object could make work. `names` are the known roots."""
    if isinstance(value, str):
        _checked(value, names, budget)
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            check(each, names, budget)


def check_path(text: str, names: Collection[str], budget: Budget, *, on_context: bool) -> None:
    """Like `check`, for a `jmesPath`, which is an expression once it is substituted."""
    _check_either(_checked(text, names, budget), names if on_context else None, budget)


def _checked(text: str, names: Collection[str], budget: Budget) -> str:
    """Check each variable, and return the text with a NUL in place of each."""
    text = _without_escapes(text)
    while found := _INNERMOST.findall(text):
        budget.spend(len(text) // 4)
        for variable in found:
            _check_either(_expression(variable), names, budget)
        text = _INNERMOST.sub("\0", text)
    # As text it would equal nothing, and so be NotEquals to everything.
    if "{{" in text:
        raise PolicyEvaluationError(r"has a {{ that is not closed; as text, write \{{")
    return text.translate(_SHOW)


def _check_either(expression: str, names: Collection[str] | None, budget: Budget) -> None:
    """Check an expression in which a NUL may stand for a number or for a name."""
    try:
        tree = interpreter.parse(expression.replace("\0", "0"), budget)
    except ExpressionError:
        tree = interpreter.parse(expression.replace("\0", "target"), budget)
    interpreter.check_calls(tree)
    if names is not None and (unknown := set(interpreter.roots(tree)).difference(names)):
        raise PolicyEvaluationError(
            f"reads {min(unknown)!r}, which is not one of {', '.join(names)}"
        )


def _expression(variable: str) -> str:
    return variable[2:-2].removeprefix("-").strip().translate(_SHOW)


def _without_escapes(text: str) -> str:
    return text.replace(r"\{{", "{{".translate(_HIDE))
