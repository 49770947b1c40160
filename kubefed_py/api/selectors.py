"""Label selectors. Both spellings, `matchLabels` and a query like `a=b`, become a `Selector`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.model import FieldError, Model, is_subdomain

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NAME_RULE = "up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_TAKES_VALUES = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}
_WORD = r"[^\s!=(),]"
_QUERY_TERM = re.compile(
    rf"!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)"
    rf"(\s*(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_COMMA_BETWEEN_TERMS = re.compile(r",(?![^(]*\))")


class Requirement(Model):
    """A condition on one label."""

    key: str
    """The key of a label."""
    operator: str
    """In, NotIn, Exists or DoesNotExist."""
    values: list[str] | None = None
    """The values for In and NotIn."""


class LabelSelector(Model):
    """Selects by labels. All of its parts must match."""

    match_labels: dict[str, str] | None = None
    """Labels that must have exactly these values."""
    match_expressions: list[Requirement] | None = None
    """Requirements that must all hold."""


class Term(NamedTuple):
    """One valid requirement on a label."""

    key: str
    operator: str
    values: frozenset[str]

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def __str__(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


@dataclass(frozen=True, slots=True)
class Selector:
    """A valid label selector. It matches if all its terms do."""

    terms: tuple[Term, ...]

    @classmethod
    def read(cls, selector: LabelSelector, field: str) -> "Selector":
        """Check a stored selector, found at `field`, or raise FieldError."""
        terms = []
        for key, value in (selector.match_labels or {}).items():
            check_label(key, value, f"{field}.matchLabels")
            terms.append(Term(key, "In", frozenset([value])))
        for index, given in enumerate(selector.match_expressions or []):
            where = f"{field}.matchExpressions[{index}]"
            if given.operator not in _TAKES_VALUES:
                known = ", ".join(_TAKES_VALUES)
                raise FieldError(f"{where}.operator", f"{given.operator!r} is not one of {known}")
            if bool(given.values) != _TAKES_VALUES[given.operator]:
                needs = "no values" if given.values else "at least one value"
                raise FieldError(f"{where}.values", f"{given.operator} takes {needs}")
            for value in given.values or [""]:
                check_label(given.key, value, where)
            terms.append(Term(given.key, given.operator, frozenset(given.values or [])))
        return cls(tuple(terms))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.matches(labels) for term in self.terms)

    def __str__(self) -> str:
        """Spell it as a query. Keys and values were checked, so none can break out of its place."""
        return ",".join(map(str, self.terms))


def check_label(key: str, value: str, field: str) -> None:
    """Raise FieldError unless this key and value, found at `field`, can be a label."""
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not is_subdomain(prefix)):
        raise FieldError(field, f"{key!r} is not a label key; use {_NAME_RULE}")
    if value and not _NAME.fullmatch(value):
        raise FieldError(field, f"{value!r} is not a label value; use {_NAME_RULE}")


def parse_query(query: str, field: str) -> Selector:
    """Read a query such as `app=web,tier in (a,b),!canary`."""
    return Selector(
        tuple(_parse_term(text.strip(), field) for text in _COMMA_BETWEEN_TERMS.split(query))
    )


def _parse_term(text: str, field: str) -> Term:
    if not (found := _QUERY_TERM.fullmatch(text)):
        raise FieldError(field, f"{text!r} is not k=v, k!=v, k, !k, k in (a,b) or k notin (a,b)")
    key, listed = found["absent"] or found["key"], found["value"] or found["values"] or ""
    values = frozenset(value.strip() for value in listed.split(","))
    for value in values:
        check_label(key, value, field)
    if operator := found["sign"] or found["word"]:
        return Term(key, "NotIn" if operator in ("!=", "notin") else "In", values)
    return Term(key, "DoesNotExist" if found["absent"] else "Exists", frozenset())
