"""Printing what `status` has found, once or as it changes."""

import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator

from kubefed_py.api.codes import Code, Reason, State, member_cause
from kubefed_py.api.rollout import RESTORED, Phase
from kubefed_py.cli import output
from kubefed_py.errors import some_of
from kubefed_py.objects import Json

# With more members than this, one column counts them.
_MOST_COLUMNS = 8
_MOST_CAUSES = 5
# A cause that more objects than this have is told once, for them all.
_MOST_REPEATS = 3
_WAITING = (
    Code.WAITING_FOR_REMOVAL,
    Code.WAITING_FOR_ROLLOUT,
    Code.WAITING_FOR_DEPENDENCY,
    Code.WAITING_FOR_SOURCE,
    Code.WAITING_FOR_RENDER,
)
_COLOURS = {
    **dict.fromkeys((*Code, *Reason, State.FAILED, "NoMemberSelected", "False"), "red"),
    f"Rollout{Phase.UNDONE}": "red",
    **dict.fromkeys((*_WAITING, Code.PENDING, State.PROGRESSING, "Deleting", "Unknown"), "yellow"),
    **dict.fromkeys(("ok", "Propagated", RESTORED, State.HEALTHY, "True"), "green"),
}
_Updates = AsyncIterator[list[Json]]


def colour_of(cell: str) -> str | None:
    return _COLOURS.get(cell.partition("(")[0])


def show(objects: list[Json], with_namespace: bool) -> None:
    sys.stdout.writelines(f"{line}\n" for line in _report(objects, with_namespace))


async def follow(updates: _Updates, form: output.Format | None, with_namespace: bool) -> None:
    """Print each update: as data, by redrawing a terminal, or as the rows that changed."""
    if form:
        async for objects in updates:
            if form is output.Format.YAML:
                output.emit("---\n")
            output.dump(objects, form)
            sys.stdout.flush()
    elif sys.stdout.isatty():
        await _redraw(updates, with_namespace)
    else:
        await _append(updates, with_namespace)


async def _redraw(updates: _Updates, with_namespace: bool) -> None:
    """Redraw the screen on each update. What does not fit is cut, so healthy objects come last."""
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        async for objects in updates:
            ordered = sorted(objects, key=lambda obj: obj["health"] == State.HEALTHY)
            live.update(Text.from_ansi("\n".join(_report(ordered, with_namespace))), refresh=True)


async def _append(updates: _Updates, with_namespace: bool) -> None:
    """Print each row again when it changes, as kubectl does."""
    shown: dict[tuple[str, ...], list[str]] = {}
    name_columns = 2 if with_namespace else 1
    is_first = True
    async for objects in updates:
        header, *body = _rows(objects, None, with_namespace)
        rows = {tuple(row[:name_columns]): row for row in body}
        changed = [row for name, row in rows.items() if shown.get(name) != row]
        changed += [[*name, "Deleted", "-", "-", "-"] for name in shown if name not in rows]
        # The rows that have not changed only set the widths.
        heading, *lines = output.aligned(header, [*changed, *body], colour_of)
        if is_first:
            sys.stdout.write(f"{heading}\n")
        sys.stdout.writelines(f"{line}\n" for line in lines[: len(changed)])
        sys.stdout.flush()
        shown = rows
        is_first = False


def _report(objects: list[Json], with_namespace: bool) -> Iterator[str]:
    """Yield the lines of the table, and then each object's causes and warnings."""
    members = sorted({entry["name"] for obj in objects for entry in obj["clusters"]})
    columns = members if len(members) <= _MOST_COLUMNS else None
    header, *body = _rows(objects, columns, with_namespace)
    yield from output.aligned(header, body, colour_of)
    causes = [_members_by_cause(obj) for obj in objects]
    counts = Counter(cause for own in causes for cause in own)
    shared = [cause for cause, count in counts.most_common() if count > _MOST_REPEATS]
    for obj, own in zip(objects, causes, strict=True):
        rare = {cause: own[cause] for cause in own if counts[cause] <= _MOST_REPEATS}
        warnings = (each for each in obj["warnings"] if not obj["message"].startswith(each))
        if lines := [*_causes(rare), *(f"warning: {warning}" for warning in warnings)]:
            place = f" in {obj['namespace']}" if obj["namespace"] else ""
            yield _paragraph(f"{_name(obj)}{place}", lines)
    for cause in shared[:_MOST_CAUSES]:
        members = sorted({member for own in causes for member in own.get(cause, ())})
        yield _paragraph(f"{counts[cause]} objects", [_told(members, cause)])
    if len(shared) > _MOST_CAUSES:
        yield f"\n{len(shared) - _MOST_CAUSES} more causes are shared; see --problems"


def _paragraph(heading: str, lines: list[str]) -> str:
    return "\n  ".join([f"\n{heading}", *map(output.one_line, lines)])


def _rows(objects: list[Json], columns: list[str] | None, with_namespace: bool) -> list[list[str]]:
    """Return the header and a row for each object. Without `columns`, members are counted."""
    last = ["REPLICAS", "MEMBERS"] if columns is None else columns
    rows = [["NAMESPACE", "OBJECT", "STATE", "HEALTH", *last]]
    for obj in objects:
        entries = obj["clusters"]
        if columns is None:
            counts = Counter(map(_state, entries)).most_common()
            cells = [_replicas(entries), ", ".join(f"{n} {state}" for state, n in counts)]
        else:
            known = {entry["name"]: _cell(entry) for entry in entries}
            cells = [known.get(member, "") for member in columns]
        head = [obj["namespace"], _name(obj), obj["state"], obj["health"]]
        rows.append([cell or "-" for cell in (*head, *cells)])
    return [row if with_namespace else row[1:] for row in rows]


def _name(obj: Json) -> str:
    return output.one_line(f"{obj['kind']}/{obj['name']}")


def _state(entry: Json) -> str:
    is_unknown = entry["state"] == RESTORED and entry["health"] != State.HEALTHY
    state = entry["health"] if entry["state"] == "Propagated" or is_unknown else entry["state"]
    return "ok" if state in (None, State.HEALTHY) else str(state)


def _cell(entry: Json) -> str:
    replicas = _replicas([entry])
    return f"{_state(entry)}({replicas})" if replicas else _state(entry)


def _replicas(entries: list[Json]) -> str:
    counted = [entry for entry in entries if entry["desiredReplicas"] is not None]
    ready = sum(entry["readyReplicas"] or 0 for entry in counted)
    return f"{ready}/{sum(entry['desiredReplicas'] for entry in counted)}" if counted else ""


def _members_by_cause(obj: Json) -> dict[str, list[str]]:
    """Return why an object is not healthy, failures first. A cause of its own has no members."""
    alike = defaultdict(list)
    for entry in sorted(obj["clusters"], key=lambda entry: entry["health"] != State.FAILED):
        if entry["message"]:
            alike[member_cause(entry["name"], entry["message"])].append(entry["name"])
    own = [obj["message"]] if obj["message"] and not alike else []
    if obj["healthReason"].startswith("Rollout") and obj["healthMessage"] not in own:
        own.insert(0, f"rollout: {obj['healthMessage']}")
    return {cause: [] for cause in own} | alike


def _causes(members_by_cause: dict[str, list[str]]) -> Iterator[str]:
    for cause, members in list(members_by_cause.items())[:_MOST_CAUSES]:
        yield _told(members, cause)
    if len(members_by_cause) > _MOST_CAUSES:
        yield f"and {len(members_by_cause) - _MOST_CAUSES} more causes; see -o yaml"


def _told(members: list[str], cause: str) -> str:
    return f"{some_of(members)}: {cause}" if members else cause
