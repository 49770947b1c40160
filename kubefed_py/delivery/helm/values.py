"""A chart's values: reading them, merging them, and filling in what a member says of itself."""

import re
from collections.abc import Iterator
from typing import Any

from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.manifests.parsing import Unreadable, parse
from kubefed_py.objects import Json
from kubefed_py.plan import interpolation
from kubefed_py.plan.placement import Member

_VARIABLE = re.compile(r"\$(?P<escape>\$?)\{cluster\.[^}]*\}?")
_KEY = r"(?:\\.|[^\\.,=\[])+"
_SEGMENT = rf"{_KEY}(?:\[[0-9]{{1,4}}\])*"
_DEEPEST_PATH = 30
_PATH = re.compile(rf"{_SEGMENT}(?:\.{_SEGMENT})*")
_STEP = re.compile(rf"\[([0-9]+)\]|({_KEY})")
_ITEM = re.compile(r"((?:\\.|\\\Z|[^\\,])*+)(,?)", re.DOTALL)
_WORDS = {"true": True, "false": False, "null": None, "0": 0}
_INTEGER = re.compile(r"(?!0)[-+]?[0-9]{1,19}")


def merged(*layers: Json) -> Json:
    """Return the layers merged as Helm merges values files: maps by key, and else the last wins.

    A null stays, so that it deletes the chart's default.
    """
    result: Json = {}
    for layer in layers:
        for key, value in layer.items():
            are_maps = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if are_maps else value
    return result


def read_values(text: str, what: str) -> Json:
    """Return the values in a file's text. Raises InvalidError, which quotes none of it."""
    layers = []
    for found in parse(text):
        if isinstance(found, Unreadable):
            raise InvalidError(f"{what}: line {found.line}: {found.without_key or found.problem}")
        if not isinstance(found.value, dict | None):
            raise InvalidError(f"{what}: must hold a map, such as `replicaCount: 2`")
        layers.append(found.value or {})
    return merged(*layers)


def with_target_path(values: Json, path: str, text: str, *, literal: bool) -> Json:
    """Return `values` with `text` at `path`, as `helm --set` or `--set-literal` would put it."""
    found = _STEP.findall(path) if _PATH.fullmatch(path) else []
    if not 0 < len(found) <= _DEEPEST_PATH:
        raise InvalidError(
            rf"targetPath {path!r} must look like a.b[0].c, in up to {_DEEPEST_PATH} steps; "
            r"write \. for a dot in a key"
        )
    steps = tuple(int(index) if index else _unescaped(key) for index, key in found)
    result: Json = _with(values, steps, text if literal else _set_value(text, path))
    return result


def for_member(values: Json, member: Member) -> Json:
    """Return `values` with each `${cluster...}` in its strings filled in, as a `valueTemplate` is.

    `$${cluster.` stands for `${cluster.`, and any other `$` is the chart's. Raises FieldError.
    """

    def fill(node: Any, path: Steps) -> Any:
        if isinstance(node, dict):
            return {key: fill(child, (*path, key)) for key, child in node.items()}
        if isinstance(node, list):
            return [fill(child, (*path, at)) for at, child in enumerate(node)]
        if not isinstance(node, str):
            return node
        try:
            if interpolation.is_typed(node):
                return interpolation.evaluate(node, member)
            return _VARIABLE.sub(lambda found: _filled(found, member), node)
        except InvalidError as error:
            raise FieldError(field_path(path), str(error)) from None

    result: Json = fill(values, ("values",))
    return result


def without_typed(values: Json) -> Json:
    """Return `values` less the keys that only a member can give a type. The chart's then count."""
    return {
        key: without_typed(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not (isinstance(value, str) and interpolation.is_typed(value))
    }


def escaped(node: Any) -> Any:
    """Return values from which `for_member` makes `node` itself, in every member."""
    if isinstance(node, dict):
        return {key: escaped(child) for key, child in node.items()}
    if isinstance(node, list):
        return list(map(escaped, node))
    return _VARIABLE.sub(r"$\g<0>", node) if isinstance(node, str) else node


def leaves(node: Any) -> Iterator[Any]:
    """Yield every value that is no map or list."""
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from leaves(child)
    else:
        yield node


def _filled(found: re.Match[str], member: Member) -> str:
    if found["escape"]:
        return found[0][1:]
    try:
        list(interpolation.variables(found[0]))
    except InvalidError:
        raise InvalidError(
            "${cluster. must start ${cluster.name}, ${cluster.labels.KEY} or "
            "${cluster.values.KEY}; write $${cluster. to keep the text"
        ) from None
    return interpolation.interpolate(found[0], member)


def _with(node: Any, steps: Steps, value: Any) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        fields = node if isinstance(node, dict) else {}
        return fields | {step: _with(fields.get(step), rest, value)}
    items = list(node) if isinstance(node, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = _with(items[step], rest, value)
    return items


def _set_value(text: str, path: str) -> Any:
    """Return what `--set` makes of the text. As in Flux, quotes around it keep it a string."""
    is_quoted = text.startswith(("'", '"')) and text.endswith(text[0])
    text = text.strip("'\"") if is_quoted else text
    is_list = text.startswith("{")
    items = _items(text[1:-1] if is_list else text)
    # After a comma Helm would go on to set other paths, which the value's author may not choose.
    if (not text.endswith("}") or "}" in text[:-1]) if is_list else len(items) > 1:
        raise InvalidError(
            f"the value for targetPath {path!r} has a comma or a brace that `helm --set` "
            "would interpret; set literal: true"
        )
    typed = items if is_quoted else list(map(_typed, items))
    return typed if is_list else typed[0]


def _items(text: str) -> list[str]:
    items = []
    for item, comma in _ITEM.findall(text):
        items.append(_unescaped(item))
        if not comma:
            break
    return items


def _typed(text: str) -> Any:
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return _WORDS.get(text.lower(), text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL)
