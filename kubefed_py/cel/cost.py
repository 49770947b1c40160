"""The most that a CEL expression can cost for one object, worked out before it is evaluated.

The library cannot be interrupted, and limits neither time nor memory. So, as Kubernetes does for
a CRD's rules, we assume the worst: every branch is taken, and no loop ends early. A unit is about
one byte that is read or written. The work of estimating is charged to the same budget.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from kubefed_py.cel import syntax
from kubefed_py.cel.syntax import CallNode, Comprehension, Literal, Node, VariableNode
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

BUDGET = 5_000_000
_STEP = 25
"""The cost of one operation, and of one item's place in a list or map."""
_MEASURING = 200
"""The cost of looking at one of the object's values here."""
_LONGEST_NUMBER = 400
_MOST_REPEATS = 1000  # RE2's limit, also for repeats within repeats
_UNICODE_CLASS = re.compile(r"\\[pP]|-(?:\\x|[^\x00-\x7f])")
_PER_UNICODE_CLASS = 4000  # RE2 makes thousands of instructions of one such as \pL

_LOGIC = {"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "none"}
_ARITHMETIC = {"-_", "_-_", "_*_", "_/_", "_%_"}
_COMPARISONS = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "startsWith", "endsWith"}
_SELECTIONS = {syntax.INDEX, "_[?_]", "_?._"}
_CHOICES = {"dyn", "of", "ofNonZeroValue", "value", "or", "orValue"}
_SEARCHES = {"contains", "indexOf", "lastIndexOf"}
_TIME_ZONE = re.compile(r"[A-Za-z][\w/+-]{0,63}|[+-]?\d\d?:\d\d")


class OverBudgetError(KubeFedError):
    """The expression may cost more than the budget, or its cost cannot be known."""


class _Size(NamedTuple):
    """The largest that a value can be. An optional counts as what it holds."""

    length: int
    """Its items or bytes."""
    weight: int
    """The cost of reading all of it."""
    values: Sequence[Any] | None = None
    """All that it can be, if that is known."""
    item: "_Size | None" = None
    """Of any item, key or value in it, if more is known than that it is no larger."""

    @property
    def is_plain(self) -> bool:
        """Whether it can be no list, and only one string, which is known."""
        if self.values is None or len(self.values) > 1:
            return False
        return not any(isinstance(each, list) for each in self.values)

    @property
    def texts(self) -> list[str]:
        """The strings that it can be. Raises OverBudgetError if they are not known."""
        if self.values is None:
            raise OverBudgetError
        return [each for each in self.values if isinstance(each, str)]


_SCALAR = _Size(0, _STEP, ())
_Scope = Mapping[str, _Size]


def estimate(tree: Node, variables: Json) -> int:
    """Return the cost. Raises OverBudgetError as soon as it passes the budget."""
    estimator = _Estimator(variables)
    estimator.spend(estimator.visit(tree, {}).weight)
    return estimator.spent


class _Estimator:
    """A walk over one expression that adds up its cost."""

    def __init__(self, variables: Json) -> None:
        self.spent = 0
        self._variables = variables
        self._repeats = 1
        """How often the loops around the present node can reach it."""

    def spend(self, cost: int, *, once: bool = False) -> None:
        self.spent += cost if once else cost * self._repeats
        if self.spent > BUDGET:
            raise OverBudgetError

    def visit(self, node: Node, scope: _Scope) -> _Size:
        self.spend(_STEP)
        if isinstance(node, Literal):
            return _SCALAR if node.text is None else self._measure([node.text])
        if isinstance(node, Comprehension):
            return self._loop(node, scope)
        if isinstance(node, VariableNode):
            return self._variable(node, scope)
        if path := self._path(node, scope):
            return self._measure(path)
        return self._call(node, [self.visit(each, scope) for each in node.arguments])

    def _variable(self, node: VariableNode, scope: _Scope) -> _Size:
        if node.name in scope:
            return scope[node.name]
        name = node.name.removeprefix(".")
        return self._any_of([self._measure([self._variables.get(name)]), scope.get(name, _SCALAR)])

    def _path(self, node: Node, scope: _Scope) -> list[Any] | None:
        """Return the value at a path such as `spec.size`, without measuring what lies around it."""
        match node:
            case VariableNode(name) if name not in scope and not name.startswith("."):
                return [self._variables.get(name)]
            case CallNode(function, (operand, Literal(str(field)))) if function in _SELECTIONS:
                if found := self._path(operand, scope):
                    self.spend(_STEP + len(field))
                    return [found[0].get(field) if isinstance(found[0], dict) else None]
        return None

    def _loop(self, node: Comprehension, scope: _Scope) -> _Size:
        source, result = self.visit(node.range, scope), self.visit(node.start, scope)
        inner = {**scope, node.variable: self._item(source), node.accumulator: result}
        rounds, outer = max(source.length, 1), self._repeats
        self._repeats *= rounds
        self.visit(node.condition, inner)
        step = self.visit(node.step, inner)
        if node.start == CallNode(syntax.LIST, ()) and step.length:
            self.spend(rounds * _STEP // 2)  # `map` and `filter` copy their result in each round
            result = _Size(rounds * step.length, rounds * step.weight, item=self._item(step))
        self._repeats = outer
        return self.visit(node.result, {**scope, node.accumulator: result})

    def _call(self, node: CallNode, sizes: list[_Size]) -> _Size:
        function, total = node.function, sum(each.weight for each in sizes)
        if function in _LOGIC or function in _ARITHMETIC:
            return _SCALAR
        if function == "_?_:_":
            return self._any_of(sizes[1:])
        if function in _CHOICES:
            return self._any_of(sizes)
        if function in _SELECTIONS:
            self.spend(sizes[1].weight)
            return self._select(sizes[0], node.arguments[1])
        if function == "size":
            self.spend(sum(each.length for each in sizes))
            return _SCALAR
        if function in _COMPARISONS:
            pairs = zip(node.arguments, sizes, strict=True)
            self.spend(min((s.weight for n, s in pairs if isinstance(n, Literal)), default=total))
            return _SCALAR
        self.spend(total)
        return self._reading_all(node, sizes, total)

    def _reading_all(self, node: CallNode, sizes: list[_Size], total: int) -> _Size:
        """Return the result of a function that reads its arguments, and charge for the rest."""
        match node.function, sizes:
            case syntax.LIST | syntax.MAP, _:
                return _Size(len(sizes), total + _STEP, item=self._any_of(sizes))
            case "_+_", [left, right] if left.is_plain and right.is_plain:
                return self._measure([a + b for a in left.texts for b in right.texts])
            case "_+_", [left, right]:
                item = self._any_of([self._item(left), self._item(right)])
                return _Size(left.length + right.length, total, item=item)
            case "@in", [wanted, among]:
                self.spend(among.length * wanted.weight)
                return _SCALAR
            case function, [text, wanted, *_] if function in _SEARCHES:
                self.spend(_search(text, wanted))
                return _SCALAR
            case "matches", [text, pattern]:
                program = max(map(_program_size, pattern.texts), default=0)
                self.spend(program * (2 * _STEP + text.length) + 100 * _STEP)
                return _SCALAR
            case "split", [text, separator, *_]:
                self.spend(_search(text, separator) + (weight := text.weight * (_STEP + 1)))
                return _Size(text.length + 1, weight, item=_Size(text.length, text.weight))
            case "replace", [text, old, new, *_]:
                self.spend(_search(text, old))
                length = text.length + (text.length + 1) * new.length
            case "join", [items, separator]:
                length = items.weight + items.length * separator.length
            case "format", [template, arguments]:
                length = max(map(_formatted_size, template.texts), default=0)
                length += arguments.weight * _LONGEST_NUMBER // _STEP
            case function, [_, zone] if function.startswith("get"):
                # The library opens a file of this name, and remembers the name for good.
                is_literal = isinstance(node.arguments[1], Literal)
                if not (is_literal and all(map(_TIME_ZONE.fullmatch, zone.texts))):
                    raise OverBudgetError
                self.spend(100 * _STEP)
                return _SCALAR
            case syntax.MESSAGE, _:
                raise OverBudgetError
            case _:  # conversions and the like, of which `quote` grows a string most
                length = 2 * total
        self.spend(length)
        return _Size(length, length + _STEP)

    def _select(self, operand: _Size, key: Node) -> _Size:
        if operand.values is None or not isinstance(key, Literal) or key.text is None:
            return self._item(operand)
        self.spend(len(operand.values) * _STEP, once=True)
        return self._measure([v.get(key.text) for v in operand.values if isinstance(v, dict)])

    def _item(self, size: _Size) -> _Size:
        if size.values is None:
            return size.item or _Size(size.weight, size.weight)
        self.spend(len(size.values) * _STEP, once=True)
        items: list[Any] = []
        for value in size.values:
            if isinstance(value, list | dict):
                self.spend(len(value) * _STEP, once=True)
                items += [*value, *value.values()] if isinstance(value, dict) else value
        return self._measure(items)

    def _any_of(self, sizes: Sequence[_Size]) -> _Size:
        filled = [each for each in sizes if each.length]
        length = max((each.length for each in sizes), default=0)
        weight = max((each.weight for each in sizes), default=_STEP)
        if any(each.values is None for each in filled):
            return filled[0] if len(filled) == 1 else _Size(length, weight)
        known = [[""] if each.values is None else each.values for each in sizes]
        self.spend(sum(map(len, known)), once=True)
        return _Size(length, weight, [value for values in known for value in values])

    def _measure(self, values: Sequence[Any]) -> _Size:
        self.spend(len(values) * _MEASURING, once=True)
        length = weight = 0
        for value in values:
            if isinstance(value, str | list | dict):
                text = orjson.dumps(value)
                self.spend(len(text) // 4, once=True)
                is_text = isinstance(value, str)
                parts = 0 if is_text else sum(map(text.count, b",:["))
                length = max(length, len(text) - 2 if is_text else len(value))
                weight = max(weight, len(text) + parts * _STEP)
        return _Size(length, weight + _STEP, values)


def _search(text: _Size, wanted: _Size) -> int:
    """Return the cost of looking for one string in another."""
    return text.length * (1 + wanted.length // 4)


def _program_size(pattern: str) -> int:
    """Return a bound on the instructions that RE2 makes of a regular expression."""
    counts = (max(_numbers(each), default=1) for each in re.findall(r"\{([\d,]+)\}", pattern))
    repeats = 1
    for count in counts:
        repeats = min(repeats * max(count, 1), _MOST_REPEATS)
    return (len(pattern) + len(_UNICODE_CLASS.findall(pattern)) * _PER_UNICODE_CLASS) * repeats


def _formatted_size(template: str) -> int:
    """Return a bound on what `format` adds to its arguments. Any number may be a precision."""
    return len(template) + template.count("%") * _LONGEST_NUMBER + sum(_numbers(template))


def _numbers(text: str) -> list[int]:
    return [int(each) if len(each) < 9 else BUDGET for each in re.findall("[0-9]+", text)]
