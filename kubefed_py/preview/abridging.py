"""Differences as lines for people to read: few, and none of them long."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

import orjson

from kubefed_py.api.model import field_path
from kubefed_py.preview.difference import Difference

_MOST_FIELDS = 60
_MOST_TEXT_LINES = 12
_WIDEST = 160
_CONTEXT = 30
_VERBS = {"+": "added", "-": "removed", "~": "changed"}

_Subtree = Sequence[Difference]


def abridged(fields: Sequence[Difference]) -> Iterator[str]:
    """Yield the lines that show `fields`. Each starts with `+`, `-` or `~`, after any indent."""
    for subtree in _subtrees(fields):
        if len(subtree) == 1:
            yield from _field(subtree[0])
            continue
        signs = Counter(each.sign for each in subtree)
        counts = ", ".join(f"{signs[sign]} {verb}" for sign, verb in _VERBS.items() if signs[sign])
        root = field_path(subtree[0].path[: _depth(subtree)]) or "."
        yield f"{subtree[0].sign if len(signs) == 1 else '~'} {_name(root)}: fields: {counts}"


def _subtrees(fields: _Subtree) -> list[_Subtree]:
    """Group the fields into few enough subtrees to print one line each.

    Small subtrees are opened first, so that a large change never hides a small one.
    """
    if len(fields) <= _MOST_FIELDS:
        return [[each] for each in fields]
    subtrees = [fields]
    while True:
        for at, subtree in sorted(enumerate(subtrees), key=lambda each: len(each[1])):
            parts = _branches(subtree)
            if len(parts) > 1 and len(subtrees) + len(parts) - 1 <= _MOST_FIELDS:
                subtrees[at : at + 1] = parts
                break
        else:
            return subtrees


def _branches(subtree: _Subtree) -> list[_Subtree]:
    """Split a subtree one level below its root."""
    depth, branches = _depth(subtree), defaultdict(list)
    for each in subtree:
        branches[each.path[: depth + 1]].append(each)
    return list(branches.values()) if len(branches) > 1 else [[each] for each in subtree]


def _depth(subtree: _Subtree) -> int:
    return _shared(*(each.path for each in subtree))


def _shared(*sequences: Sequence[object]) -> int:
    """Return the length of the start that all have in common."""
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _field(change: Difference) -> Iterator[str]:
    """Yield the lines for one field: its two values, or the changed lines of a long text."""
    before, after, name = change.before, change.after, _name(change.field)
    if before is None or after is None:
        yield f"{change.sign} {name}: {_cut(before or after or '')}"
    elif max(len(before), len(after)) <= _WIDEST:
        yield f"~ {name}: {before} -> {after}"
    elif len(old := _lines(before)) > 1 and len(new := _lines(after)) > 1:
        changed = list(_changed_lines(old, new))
        yield f"~ {name}: text of {len(old)} -> {len(new)} lines"
        yield from (f"    {line}" for line in changed[:_MOST_TEXT_LINES])
        if len(changed) > _MOST_TEXT_LINES:
            yield f"    ~ and {len(changed) - _MOST_TEXT_LINES} more lines"
    else:
        yield f"~ {name}: {' -> '.join(_excerpts(before, after))}"


def _lines(value: str) -> list[str]:
    return orjson.loads(value).split("\n") if value.startswith('"') else []


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for verb, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        was, becomes = old[start:end], new[new_start:new_end]
        if verb == "equal":
            continue
        if len(was) == len(becomes):
            for pair in zip(was, becomes, strict=True):
                removed, added = _excerpts(*pair)
                yield f"- {removed}"
                yield f"+ {added}"
        else:
            yield from (f"- {_cut(line)}" for line in was)
            yield from (f"+ {_cut(line)}" for line in becomes)


def _excerpts(before: str, after: str) -> tuple[str, str]:
    """Return both texts, from a little before their first difference if either is long."""
    is_long = max(len(before), len(after)) > _WIDEST
    start = max(_shared(before, after) - _CONTEXT, 0) if is_long else 0
    return _cut(before, start), _cut(after, start)


def _cut(text: str, start: int = 0) -> str:
    end = start + _WIDEST
    shown = f"...{text[start:end]}" if start else text[:end]
    return f"{shown}... ({len(text)} characters)" if len(text) > end else shown


def _name(field: str) -> str:
    half = _WIDEST // 2
    return field if len(field) <= _WIDEST else f"{field[:half]}...{field[-half:]}"
