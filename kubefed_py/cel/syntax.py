"""The syntax tree of a CEL expression, which the library gives only as a protocol buffer.

Field numbers are those of `cel/expr/syntax.proto` in the CEL specification.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

LIST, MAP, MESSAGE, INDEX = "[]", "{}", "message", "_[_]"
_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Literal(NamedTuple):
    """A constant."""

    text: str | None
    """Its value, if it is a string or bytes."""


class VariableNode(NamedTuple):
    """The name of a variable."""

    name: str


class CallNode(NamedTuple):
    """A function, an operator, a selection, or the making of a list or map."""

    function: str
    arguments: tuple["Node", ...]
    """A method's receiver comes first."""


class Comprehension(NamedTuple):
    """What a macro such as `all` or `filter` stands for."""

    variable: str
    range: "Node"
    accumulator: str
    start: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Literal | VariableNode | CallNode | Comprehension


def read(serialized: bytes) -> Node:
    """Return the tree of a ParsedExpr that is packed in an Any."""
    (parsed,) = _fields(serialized)[2]
    return _node(_fields(parsed)[2][0])


def expanded_size(node: Node, bound: Mapping[str, int]) -> int:
    """Return how many nodes there would be if each macro's variables were written out."""
    match node:
        case VariableNode(name):
            return bound.get(name, 1)
        case CallNode(_, arguments):
            return 1 + sum(expanded_size(each, bound) for each in arguments)
        case Comprehension():
            items, start = expanded_size(node.range, bound), expanded_size(node.start, bound)
            inner = {**bound, node.variable: items, node.accumulator: start}
            parts = node.condition, node.step, node.result
            return items + start + sum(expanded_size(each, inner) for each in parts)
    return 1


def _node(message: bytes) -> Node:
    ((kind, (body,)),) = (each for each in _fields(message).items() if each[0] > 2)
    fields = _fields(body)

    def text(number: int) -> str:
        return b"".join(fields[number]).decode(errors="replace")

    def nodes(*numbers: int) -> tuple[Node, ...]:
        return tuple(_node(each) for number in numbers for each in fields[number])

    match kind:
        case 3:
            return Literal(text(6) + text(7) if fields[6] or fields[7] else None)
        case 4:
            return VariableNode(text(1))
        case 5:
            return CallNode(INDEX, (*nodes(1), Literal(text(2))))
        case 6:
            return CallNode(text(2), nodes(1, 3))
        case 7:
            return CallNode(LIST, nodes(1))
        case 8:
            parts = (part for entry in map(_fields, fields[2]) for part in (*entry[3], *entry[4]))
            return CallNode(MESSAGE if text(1) else MAP, tuple(map(_node, parts)))
    return Comprehension(text(1), nodes(2)[0], text(3), *nodes(4, 5, 6, 7))


def _fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """Return the strings and messages in `message`, by field number. Numbers are skipped."""
    fields, at = defaultdict[int, list[bytes]](list), 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, at = _varint(message, at)
        elif wire_type == _BYTES:
            length, at = _varint(message, at)
            fields[number].append(message[at : at + length])
            at += length
        else:
            at += _FIXED_WIDTHS[wire_type]
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """Return the number that starts at `at`, and where it ends."""
    value = shift = 0
    while True:
        byte, at = message[at], at + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, at
