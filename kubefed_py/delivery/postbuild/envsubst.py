"""Flux's `${name}` grammar. No error quotes the text or a value, as either may be secret."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from kubefed_py.api.model import InvalidError

MARK = re.compile(r"\$[${]")
_LENGTH = "length"
_DEEPEST = 50
_HEAD = re.compile(
    r"\$\{(?:#(?P<measured>\w+)|(?P<name>\w+)(?P<op>:[-=?+]?|=|\^\^?|,,?|##?|%%?|/[/#%]?|))"
)
_DEFAULTS = ("=", ":=", ":-", ":?", ":+")
_CASES: dict[str, Callable[[str], str]] = {
    "^": lambda value: value[:1].upper() + value[1:],
    "^^": str.upper,
    ",": lambda value: value[:1].lower() + value[1:],
    ",,": str.lower,
}
_ESCAPE = r"\\[\\/]|\$\$"
_TO_BRACE = re.compile(r"(?:(?!\$\{)[^}])+")
_TO_COLON = re.compile(r"(?:(?!\$\{)[^}:])+")
_PATTERN = re.compile(rf"(?:{_ESCAPE}|(?!\$\{{)[^/])+")
_REPLACEMENT = re.compile(rf"(?:{_ESCAPE}|(?!\$\{{)[^}}])+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


class BadSyntaxError(InvalidError):
    """A `${` starts no form of the grammar."""


class UnsetError(InvalidError):
    """In strict mode, a variable has no value."""


class Form(NamedTuple):
    """One `${...}`."""

    name: str
    op: str
    arguments: tuple["str | Form", ...]

    def names(self) -> Iterator[str]:
        yield self.name
        for argument in self.arguments:
            if isinstance(argument, Form):
                yield from argument.names()

    def unset(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Yield the names that have neither a value nor a default."""
        if self.op not in _DEFAULTS and self.name not in variables:
            yield self.name
        for argument in self.arguments:
            if isinstance(argument, Form):
                yield from argument.unset(variables)


def expand(text: str, variables: Mapping[str, str], *, strict: bool = False) -> str:
    """Return `text` with its variables substituted. With `strict`, an unset one is an error."""
    parts, at = [], 0
    while mark := MARK.search(text, at):
        parts.append(text[at : mark.start()])
        if mark[0] == "$$":
            value, at = "$", mark.end()
        else:
            form, at = read_form(text, mark.start())
            if strict and (name := next(form.unset(variables), None)):
                raise UnsetError(
                    f"the variable {name} is not set; set it, give it a default, "
                    f"or write $${{{name}}} to keep the text"
                )
            value = evaluate(form, variables)
        parts.append(value)
    return "".join([*parts, text[at:]])


def read_form(text: str, start: int) -> tuple[Form, int]:
    """Return the form that begins at `start`, and where it ends."""
    reader = _Reader(text, start)
    return reader.form(0), reader.at


class _Reader:
    def __init__(self, text: str, start: int) -> None:
        self._text, self._start, self.at = text, start, start

    def form(self, depth: int) -> Form:
        head = _HEAD.match(self._text, self.at)
        if head is None or depth > _DEEPEST:
            raise self._error()
        self.at = head.end()
        op = _LENGTH if head["measured"] else head["op"]
        arguments = tuple(self._arguments(op, depth + 1))
        self._expect("}")
        return Form(head["measured"] or head["name"], op, arguments)

    def _arguments(self, op: str, depth: int) -> Iterator[str | Form]:
        if op in _DEFAULTS:
            while not self._sees("}"):
                yield self._argument(_TO_BRACE, depth)
        elif op == ":":
            yield self._argument(_TO_COLON, depth)
            if self._sees(":"):
                self._expect(":")
                yield self._argument(_TO_BRACE, depth)
        elif op.startswith(("#", "%")):
            yield self._argument(_TO_BRACE, depth)
        elif op.startswith("/"):
            yield _unescaped(self._argument(_PATTERN, depth))
            self._expect("/")
            yield "" if self._sees("}") else _unescaped(self._argument(_REPLACEMENT, depth))

    def _argument(self, plain: re.Pattern[str], depth: int) -> str | Form:
        if self._sees("${"):
            return self.form(depth)
        if not (found := plain.match(self._text, self.at)):
            raise self._error()
        self.at = found.end()
        return found[0]

    def _sees(self, token: str) -> bool:
        return self._text.startswith(token, self.at)

    def _expect(self, token: str) -> None:
        if not self._sees(token):
            raise self._error()
        self.at += len(token)

    def _error(self) -> BadSyntaxError:
        line = self._text.count("\n", 0, self._start) + 1
        return BadSyntaxError(
            f"the ${{ in line {line} starts no form such as ${{name}} or ${{name:=default}}; "
            "write $${ for a plain ${"
        )


def _unescaped(argument: str | Form) -> str | Form:
    if isinstance(argument, Form):
        return argument
    return re.sub(_ESCAPE, lambda escape: escape[0][1], argument)


def evaluate(form: Form, variables: Mapping[str, str]) -> str:
    """Return what `form` stands for. An unset variable is empty."""
    name, op = form.name, form.op
    arguments = [
        each if isinstance(each, str) else evaluate(each, variables) for each in form.arguments
    ]
    value = variables.get(name, "")
    if op in _DEFAULTS:
        return value or "".join(arguments)
    if op == _LENGTH:
        return str(len(_bytes(value)))
    if op in _CASES:
        return _CASES[op](value)
    if op == ":":
        return _slice(name, value, arguments)
    if op.startswith("#"):
        return _cut(value, arguments[0], longest=op == "##")
    if op.startswith("%"):  # as in Flux, the glob is reversed too, which breaks [..]
        return _cut(value[::-1], arguments[0][::-1], longest=op == "%%")[::-1]
    return _replace(value, op, *arguments) if op else value


def _bytes(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


def _slice(name: str, value: str, bounds: list[str]) -> str:
    if not all(map(_INTEGER.fullmatch, bounds)):
        return value
    start, *length = map(int, bounds)
    rest = _bytes(value)[start:]
    if length and length[0] < 0:
        raise BadSyntaxError(f"a slice of {name} has a negative length; count from its start")
    return (rest[: length[0]] if length else rest).decode(errors="surrogateescape")


def _cut(value: str, glob: str, *, longest: bool) -> str:
    glob = re.sub(r"\\(.)|\[\^", lambda found: _literal(found[1]) if found[1] else "[!", glob)
    lengths = range(len(value), 0, -1) if longest else range(1, len(value) + 1)
    return value[next((n for n in lengths if fnmatchcase(value[:n], glob)), 0) :]


def _literal(character: str) -> str:
    return f"[{character}]" if character in "*?[" else character


def _replace(value: str, op: str, old: str, new: str) -> str:
    if op == "/#":
        return new + value.removeprefix(old) if new and value.startswith(old) else value
    if op == "/%":
        return value.removesuffix(old) + new if new and value.endswith(old) else value
    return value.replace(old, new, 1 if op == "/" else -1)
