"""JMESPath as Kyverno has it, on a budget: with more functions, and a plain path must exist."""

import base64
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import jmespath
import orjson
from jmespath import functions
from jmespath.visitor import Options, TreeInterpreter
from semver import Version

from kubefed_py.cleanup.expressions import values
from kubefed_py.cleanup.expressions.budget import Budget, ExpressionError, PolicyEvaluationError
from kubefed_py.cleanup.expressions.patterns import finds, fits
from kubefed_py.objects import Json

Tree = Any

_CHAINS = ("subexpression", "index_expression")
# Only the first child of these sees the document.
_LEADING = (*_CHAINS, "pipe", "flatten", "projection", "filter_projection", "value_projection")
_ITEMS_PER_UNIT = 16
_CALL = 20
# These never look inside their arguments' items.
_SHALLOW = frozenset(
    ("length", "type", "not_null", "keys", "values", "map", "sort_by", "min_by", "max_by")
)
_SIGN_ALIASES = {"!": "!=", "=": "=="}
_BOUND = re.compile(r"(>=|<=|!=|==|[<>!=]|) ?([^\s<>!=]+)")


def parse(expression: str, budget: Budget) -> Tree:
    """Return the syntax tree of an expression."""
    budget.spend(2 * len(expression))
    try:
        return jmespath.compile(expression).parsed
    except (ValueError, RecursionError):
        raise ExpressionError("is not JMESPath; check its quotes and brackets") from None


def roots(tree: Tree) -> Iterator[str]:
    """Yield the names that an expression reads from its document. `@` is all of it."""
    if tree["type"] == "field":
        yield tree["value"]
    elif tree["type"] in ("current", "identity"):
        yield "@"
    elif tree["type"] != "expref":
        for child in tree["children"][: 1 if tree["type"] in _LEADING else None]:
            yield from roots(child)


def search(tree: Tree, document: Any, now: datetime, budget: Budget) -> Any:
    """Return the value of an expression. A missing key of a plain path is an error."""
    interpreter = _Interpreter(now, budget)
    if not _is_plain(tree):
        try:
            return interpreter.visit(tree, document)
        except (TypeError, ValueError):
            raise ExpressionError("compares or slices values that do not fit") from None
    for step in _steps(tree):
        if step["type"] == "field" and not (
            isinstance(document, dict) and step["value"] in document
        ):
            raise ExpressionError("a key of its path is missing; to allow that, add `|| DEFAULT`")
        document = interpreter.visit(step, document)
    return document


def check_calls(tree: Tree) -> None:
    """Raise if an expression calls an unknown function, or with too few or many arguments."""
    if tree["type"] == "function_expression":
        name, given = tree["value"], len(tree["children"])
        if name not in _Functions.FUNCTION_TABLE:
            raise PolicyEvaluationError(f"the function {name}() is not supported")
        wanted = _Functions.FUNCTION_TABLE[name]["signature"]
        if given < len(wanted) or (
            given > len(wanted) and not any("variadic" in w for w in wanted)
        ):
            raise PolicyEvaluationError(f"{name}() takes {len(wanted)} arguments, not {given}")
    if tree["type"] != "slice":
        for child in tree["children"]:
            check_calls(child)


def _steps(tree: Tree) -> Iterator[Tree]:
    if tree["type"] in _CHAINS:
        for child in tree["children"]:
            yield from _steps(child)
    else:
        yield tree


def _is_plain(tree: Tree) -> bool:
    """Whether an expression is only a path of fields and indexes."""
    return all(step["type"] in ("field", "index", "identity") for step in _steps(tree))


class _Interpreter(TreeInterpreter):
    """An interpreter that spends budget on each step, and ahead of those that may be costly."""

    def __init__(self, now: datetime, budget: Budget) -> None:
        super().__init__(Options(custom_functions=_Functions(now, budget)))
        self._budget = budget

    def visit(self, node: Tree, *args: Any, **_: Any) -> Any:
        result = super().visit(node, *args)
        size = len(result) if isinstance(result, list | dict | str) else 0
        self._budget.spend(1 + size // (256 if isinstance(result, str) else _ITEMS_PER_UNIT))
        return result

    def visit_flatten(self, node: Tree, value: Any) -> Any:
        (base,) = operands = self._operands(node, value)
        for item in base if isinstance(base, list) else ():
            self._budget.spend(1 + (len(item) // _ITEMS_PER_UNIT if isinstance(item, list) else 0))
        return super().visit_flatten(_with_literals(node, operands), value)

    def visit_comparator(self, node: Tree, value: Any) -> Any:
        operands = self._operands(node, value)
        # The library orders text too. JMESPath and Kyverno order only numbers.
        if node["value"] not in ("eq", "ne") and all(isinstance(each, str) for each in operands):
            return None
        if all(isinstance(each, list | dict) and each for each in operands):
            self._budget.weigh(operands)
        return super().visit_comparator(_with_literals(node, operands), value)

    def _operands(self, node: Tree, value: Any) -> list[Any]:
        return [self.visit(child, value) for child in node["children"]]


def _with_literals(node: Tree, operands: list[Any]) -> Tree:
    """Return `node` with its operands already evaluated, so that none is evaluated twice."""
    return node | {"children": [{"type": "literal", "value": each} for each in operands]}


def _takes(*types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that declares a function's argument types. `a|b` allows either."""
    arguments: Any = [{"types": each.split("|")} for each in types]
    return functions.signature(*arguments)


class _Functions(functions.Functions):
    """The function table of the interpreter. `_func_x` is the function `x`."""

    def __init__(self, now: datetime, budget: Budget) -> None:
        self._now = now.astimezone(UTC).replace(microsecond=0)
        self._budget = budget

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        self._budget.spend(_CALL)
        if function_name not in self.FUNCTION_TABLE:  # the name came out of an object
            raise PolicyEvaluationError("calls an unknown function")
        if function_name not in _SHALLOW:
            self._budget.weigh(resolved_args)
        try:
            return super().call_function(function_name, resolved_args)
        except (ValueError, TypeError, ArithmeticError, OSError):
            # The library's own text quotes the argument, which may be secret.
            raise ExpressionError(f"an argument does not fit {function_name}()") from None

    @_takes("string", "array-string")
    def _func_join(self, separator: str, parts: list[str]) -> str:
        self._budget.spend_on_text(len(separator) * len(parts))
        return separator.join(parts)

    @_takes("string", "string", "string")
    def _func_time_since(self, layout: str, start: str, end: str) -> str:
        self._budget.spend(100 * len(layout))  # each new layout is compiled
        until = values.parse_time(end, layout) if end else self._now
        return values.format_duration(until - values.parse_time(start, layout))

    @_takes("string", "string")
    def _func_time_diff(self, start: str, end: str) -> str:
        return values.format_duration(values.parse_time(end) - values.parse_time(start))

    @_takes()
    def _func_time_now(self) -> str:
        return values.format_time(self._now)

    _func_time_now_utc = _func_time_now

    @_takes("string")
    def _func_time_utc(self, at: str) -> str:
        return values.format_time(values.parse_time(at).astimezone(UTC))

    @_takes("string", "string")
    def _func_time_add(self, at: str, span: str) -> str:
        return values.format_time(values.parse_time(at) + values.parse_duration(span))

    @_takes("string", "string")
    def _func_time_truncate(self, at: str, step: str) -> str:
        return values.format_time(
            values.truncated(values.parse_time(at), values.parse_duration(step))
        )

    @_takes("string", "string")
    def _func_time_before(self, first: str, second: str) -> bool:
        return values.parse_time(first) < values.parse_time(second)

    @_takes("string", "string")
    def _func_time_after(self, first: str, second: str) -> bool:
        return values.parse_time(first) > values.parse_time(second)

    @_takes("string", "string", "string")
    def _func_time_between(self, at: str, start: str, end: str) -> bool:
        return values.parse_time(start) < values.parse_time(at) < values.parse_time(end)

    @_takes("string", "string")
    def _func_time_parse(self, layout: str, text: str) -> str:
        self._budget.spend(100 * len(layout))
        # Read as seconds, a date such as 20260304 would be in 1970, and so long expired.
        is_epoch = layout.isdecimal() and not layout.startswith("2006")
        at = values.parse_epoch(text) if is_epoch else values.parse_time(text, layout)
        return values.format_time(at)

    @_takes("string", "string|number")
    def _func_regex_match(self, expression: str, subject: Any) -> bool:
        return finds(expression, values.as_text(subject), self._budget)

    @_takes("string", "string|number")
    def _func_pattern_match(self, pattern: str, subject: Any) -> bool:
        return fits(pattern, values.as_text(subject), self._budget)

    @_takes("object", "object")
    def _func_label_match(self, wanted: Json, had: Json) -> bool:
        return all(name in had and had[name] == value for name, value in wanted.items())

    @_takes("string", "string")
    def _func_semver_compare(self, version: str, ranges: str) -> bool:
        self._budget.spend(3 * len(ranges) + len(version))
        given = Version.parse(version)
        outcomes = []
        for alternative in ranges.split("||"):
            if not (bounds := _BOUND.findall(alternative)):
                raise ValueError
            outcomes.append([given.match(_SIGN_ALIASES.get(op, op) + at) for op, at in bounds])
        return any(map(all, outcomes))

    @_takes("string", "string")
    def _func_split(self, text: str, separator: str) -> list[str]:
        self._budget.spend(text.count(separator))
        return text.split(separator) if separator else list(text)

    @_takes("string")
    def _func_to_lower(self, text: str) -> str:
        return text.lower()

    @_takes("string")
    def _func_to_upper(self, text: str) -> str:
        return text.upper()

    @_takes("string")
    def _func_to_boolean(self, text: str) -> bool:
        if text.lower() not in ("true", "false"):
            raise ValueError
        return text.lower() == "true"

    @_takes("string")
    def _func_parse_json(self, text: str) -> Any:
        return orjson.loads(text)

    @_takes("string", "string")
    def _func_equal_fold(self, left: str, right: str) -> bool:
        return left.casefold() == right.casefold()

    @_takes("string", "string")
    def _func_trim_prefix(self, text: str, prefix: str) -> str:
        return text.removeprefix(prefix)

    @_takes("string", "string", "string")
    def _func_replace_all(self, text: str, old: str, new: str) -> str:
        self._budget.spend_on_text(text.count(old) * len(new))
        return text.replace(old, new)

    @_takes("string")
    def _func_base64_decode(self, text: str) -> str:
        return base64.b64decode(text, validate=True).decode()
