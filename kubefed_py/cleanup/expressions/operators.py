"""The 14 operators of Kyverno's conditions, with its rules for values of mixed types."""

import operator
import re
from collections.abc import Callable
from typing import Any

import orjson

from kubefed_py.cleanup.expressions import values
from kubefed_py.cleanup.expressions.budget import Budget
from kubefed_py.cleanup.expressions.patterns import fits, fits_any, is_wild

_ORDERS = {
    "GreaterThan": operator.gt,
    "GreaterThanOrEquals": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEquals": operator.le,
}
_END = r"([-+]?[0-9]+(?:\.[0-9]+)?[A-Za-z]*)"
_RANGE = re.compile(f"{_END}-{_END}")
_READING = 10
"""The units that it takes to read a value as a duration, quantity or version."""

_Pair = tuple[Any, Any]


def holds(key: Any, name: str, value: Any, budget: Budget) -> bool:
    """Whether `key` and `value` are related by the operator `name`."""
    budget.spend(_READING)
    budget.weigh([key, value])
    if key is None:
        return False
    if name.endswith("Equals") and "Than" not in name:
        return _equals(key, value, budget) == (name == "Equals")
    if name.endswith("In"):
        return _membership(key, name, value, budget)
    pair = _both(values.span, key, value) if name.startswith("Duration") else _ordered(key, value)
    return pair is not None and bool(_ORDERS[name.removeprefix("Duration")](*pair))


def _both(read: Callable[[Any], Any], key: Any, value: Any) -> _Pair | None:
    """Return the key and the value as `read` takes them, or None unless it takes both."""
    left, right = read(key), read(value)
    return None if left is None or right is None else (left, right)


def _durations(key: Any, value: Any) -> _Pair | None:
    """Return both in seconds, if one is a duration string and the other fits."""
    if "0" in (key, value) or not (isinstance(key, str) or isinstance(value, str)):
        return None
    return _both(values.span, key, value)


def _ordered(key: Any, value: Any) -> _Pair | None:
    """Return both as the first type that fits: durations, quantities, numbers or versions."""
    as_seconds = values.number(key)
    return (
        _durations(key, value)
        or _both(values.quantity, key, value)
        or _both(values.number, key, value)
        or (None if as_seconds is None else _durations(float(as_seconds), value))
        or _both(values.version, key, value)
    )


def _equals(key: Any, value: Any, budget: Budget) -> bool:
    if values.is_number(key):
        pair = _both(values.number, key, value)
        return pair is not None and bool(pair[0] == pair[1])
    if not isinstance(key, str):
        return _same(key, value)
    if pair := _durations(key, value):
        return bool(pair[0] == pair[1])
    if (size := values.quantity(key)) is not None:
        return size == values.quantity(value)
    return isinstance(value, str) and fits(value, key, budget)


def _same(left: Any, right: Any) -> bool:
    """Whether two JSON values are equal. Python's `==` would take True for 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[k], right[k]) for k in left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _membership(key: Any, name: str, value: Any, budget: Budget) -> bool:
    """Whether AnyIn, AllIn, AnyNotIn or AllNotIn holds."""
    if isinstance(key, dict):
        return False
    listed = isinstance(key, list)
    keys = [values.as_text(each) for each in (key if listed else [key])]
    found: list[bool] | None = None
    if isinstance(value, list):
        found = _among(keys, value, budget)
    elif isinstance(value, str):
        found = _in_text(
            keys, value, budget, listed=listed, if_unreadable=listed and name == "AnyNotIn"
        )
    elif isinstance(value, int | float) and listed and name.startswith("Any"):
        found = _among(keys, [value], budget)
    if found is None:
        return False
    return (any if name.startswith("Any") else all)(each != ("Not" in name) for each in found)


def _among(keys: list[str], items: list[Any], budget: Budget) -> list[bool]:
    """Return whether each key is among the items. Either side may have wildcards."""
    budget.spend(len(items))
    texts = dict.fromkeys(map(values.as_text, items))
    patterns = list(filter(is_wild, texts))
    return [
        key in texts
        or fits_any(patterns, key, budget)
        or (is_wild(key) and any(fits(key, text, budget) for text in texts))
        for key in keys
    ]


def _in_text(
    keys: list[str], text: str, budget: Budget, *, listed: bool, if_unreadable: bool
) -> list[bool] | None:
    """Return whether each key is in a pattern, a range or a JSON list, given as text.

    None makes every operator false. `if_unreadable` is for a key that a range cannot place.
    """
    if keys == [text] or (not listed and fits(text, keys[0], budget)):
        return [True]
    if ends := _RANGE.fullmatch(text):
        budget.spend(3 * _READING * len(keys))
        return [_within(key, ends[1], ends[2], if_unreadable) for key in keys]
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError:
        items = [text]
    if not isinstance(items, list) or not all(isinstance(each, str) for each in items):
        return None
    return _among(keys, items, budget) if listed else [keys[0] in items]


def _within(key: str, low: str, high: str, if_unreadable: bool) -> bool:
    """Whether the key is in a range of durations or of quantities."""
    for read in (values.duration, values.quantity):
        if (lower := _both(read, low, key)) and (upper := _both(read, key, high)):
            return bool(lower[0] <= lower[1] <= upper[1])
    return if_unreadable
