"""`valueTemplate`: a string that names the member, its labels or its values."""

import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

import orjson

from kubefed_py.api.model import InvalidError
from kubefed_py.objects import packed
from kubefed_py.plan import pointers
from kubefed_py.plan.placement import Member

NAME = "cluster.name"
LABEL = "cluster.labels."
VALUE = "cluster.values."
TO_STRING = " | toString"
"""After a value's key, it makes text of a value that stands alone."""
_MARK = re.compile(r"\$\$|\$\{([^}]*)(\}?)")
_VALUE = re.compile(r"cluster\.values\.(?P<key>[^\s|.]+(?:\.[^\s|.]+)*)(?P<text> *\| *toString)?")


def variables(template: str) -> Iterator[str]:
    """Yield the variables that a template uses.

    Raises InvalidError, which quotes nothing of the template: it may hold a secret.
    """
    for mark in _MARK.finditer(template):
        variable, closed = mark.groups()
        if variable is None:
            continue
        is_label = variable.startswith(LABEL) and variable != LABEL
        if not (closed and (variable == NAME or is_label or _VALUE.fullmatch(variable))):
            raise InvalidError(
                f"the ${{ at character {mark.start() + 1} must be ${{{NAME}}}, "
                f"${{{LABEL}KEY}} or ${{{VALUE}KEY}}; write $$ for a plain $"
            )
        yield variable


def value_keys(text: str) -> set[str]:
    """Return the KEY of each `${cluster.values.KEY}` in any text."""
    found = (_VALUE.fullmatch(variable) for variable in re.findall(r"\$\{([^${}]*)\}", text))
    return {each["key"] for each in found if each}


def is_typed(template: str) -> bool:
    """Whether the template is one of a member's values and nothing else, and so has its type."""
    found = template.startswith("${") and _VALUE.fullmatch(template[2:-1])
    return bool(found and not found["text"] and template.find("}") == len(template) - 1)


def variant(variable: str, member: Member) -> Hashable:
    """Return a key that is equal for members in which the variable gives the same result."""
    if variable == NAME:
        return member.name
    if value := _VALUE.fullmatch(variable):
        return member.values.problem or _lookup(member.values.json, value["key"])
    return member.labels.get(variable.removeprefix(LABEL))


def evaluate(template: str, member: Member) -> Any:
    """As `interpolate`, but a value that stands alone keeps its type."""
    return (
        _value_of(template[2:-1], member) if is_typed(template) else interpolate(template, member)
    )


def interpolate(template: str, member: Member) -> str:
    """Return the text with the variables filled in. What they give is never expanded again.

    Raises InvalidError if the member lacks a label or a value.
    """

    def fill(mark: re.Match[str]) -> str:
        return "$" if mark[1] is None else pointers.as_text(_value_of(mark[1], member))

    return _MARK.sub(fill, template)


def _value_of(variable: str, member: Member) -> Any:
    if variable == NAME:
        return member.name
    if value := _VALUE.fullmatch(variable):
        if member.values.problem:
            raise InvalidError(f"the member's KubeFedCluster: {member.values.problem}")
        if (found := _lookup(member.values.json, value["key"])) is None:
            cure = "set it in spec.values of its KubeFedCluster"
            raise InvalidError(f"the member has no value {value['key']!r}; {cure}")
        return orjson.loads(found)
    label = variable.removeprefix(LABEL)
    if label not in member.labels:
        raise InvalidError(f"the member has no label {label!r}; label its KubeFedCluster")
    return member.labels[label]


@lru_cache(maxsize=4096)  # object after object asks each member for the same few keys
def _lookup(values: str, key: str) -> bytes | None:
    """Return, as JSON, the value with this dotted key. A null counts as missing."""
    node = orjson.loads(values)
    while key and node is not None:
        if isinstance(node, dict) and key in node:  # it may have dots, as example.com/tier does
            node, key = node[key], ""
        else:
            step, _, key = key.partition(".")
            node = pointers.get(node, (step,))
    return None if node is None else packed(node)
