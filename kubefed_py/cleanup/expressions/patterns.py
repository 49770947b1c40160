"""Wildcards and regular expressions, both matched in linear time."""

import re
from collections.abc import Iterable

import re2

from kubefed_py.cleanup.expressions.budget import Budget, ExpressionError, PolicyEvaluationError

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_OPTIONS.max_mem = 2**19
_WILD = {"*": ".*", "?": "."}
_STEPS_PER_UNIT = 200
_LONGEST = 1024
# RE2 expands Unicode classes and counted repeats while it parses, whatever is left in the program.
_EXPANDED = re.compile(r"\\[pP]|\{\d")
_EXPANSION = 300
_FAILURE = 10_000


def is_wild(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def fits(pattern: str, text: str, budget: Budget) -> bool:
    """Whether all of `text` matches a wildcard pattern, in which only `*` and `?` are special."""
    budget.spend_on_text(len(pattern))
    if not is_wild(pattern):
        return pattern == text
    budget.spend(len(pattern))
    body = "".join(_WILD.get(each) or f"\\x{{{ord(each):x}}}" for each in pattern)
    return _search(rf"(?s)\A{body}\z", text, budget)


def fits_any(patterns: Iterable[str], text: str, budget: Budget) -> bool:
    return any(fits(pattern, text, budget) for pattern in patterns)


def finds(expression: str, text: str, budget: Budget) -> bool:
    """Whether a regular expression matches any part of `text`."""
    if len(expression) > _LONGEST:
        raise PolicyEvaluationError(
            f"a regular expression is over {_LONGEST} characters; shorten it"
        )
    budget.spend(_EXPANSION * len(_EXPANDED.findall(expression)))
    return _search(expression, text, budget)


def _search(expression: str, text: str, budget: Budget) -> bool:
    budget.spend(10 + len(expression) // 4)
    try:
        compiled = re2.compile(expression, _OPTIONS)
    except re2.error:
        budget.spend(_FAILURE)  # it may have filled max_mem first
        raise ExpressionError("a pattern is too large, or not RE2 syntax") from None
    size = compiled.programsize
    budget.spend(size + size * len(text) // _STEPS_PER_UNIT)
    return compiled.search(text) is not None
