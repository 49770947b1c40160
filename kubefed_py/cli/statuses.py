"""Printing what `status` has found, once or as it changes."""

import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator

from kubefed_py.api.codes import Code, Reason, State, member_cause
from kubefed_py.cli import output
from kubefed_py.errors import some_of
from kubefed_py.objects import Json

# With more members than this, one column counts them.
_MOST_COLUMNS = 8
_MOST_CAUSES = 5
_WAITING = (
    Code.WAITING_FOR_REMOVAL,
    Code.WAITING_FOR_ROLLOUT,
    Code.WAITING_FOR_DEPENDENCY,
    Code.WAITING_FOR_SOURCE,
    Code.WAITING_FOR_RENDER,
)
_COLOURS = {
    **dict.fromkeys((*Code, *Reason, State.FAILED, "NoMemberSelected", "False"), "red"),
    **dict.fromkeys((*_WAITING, Code.PENDING, State.PROGRESSING, "Deleting"), "yellow"),
    **dict.fromkeys(("ok", "Propagated", State.HEALTHY, "True"), "green"),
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
    for obj in objects:
        warnings = (each for each in obj["warnings"] if not obj["message"].startswith(each))
        if lines := [*_causes(obj), *(f"warning: {warning}" for warning in warnings)]:
            place = f" in {obj['namespace']}" if obj["namespace"] else ""
            yield output.plain("\n  ".join([f"\n{obj['kind']}/{obj['name']}{place}", *lines]))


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
        head = [obj["namespace"], f"{obj['kind']}/{obj['name']}", obj["state"], obj["health"]]
        rows.append([cell or "-" for cell in (*head, *cells)])
    return [row if with_namespace else row[1:] for row in rows]


def _state(entry: Json) -> str:
    state = entry["health"] if entry["state"] == "Propagated" else entry["state"]
    return "ok" if state in (None, State.HEALTHY) else str(state)


def _cell(entry: Json) -> str:
    replicas = _replicas([entry])
    return f"{_state(entry)}({replicas})" if replicas else _state(entry)


def _replicas(entries: list[Json]) -> str:
    counted = [entry for entry in entries if entry["desiredReplicas"] is not None]
    ready = sum(entry["readyReplicas"] or 0 for entry in counted)
    return f"{ready}/{sum(entry['desiredReplicas'] for entry in counted)}" if counted else ""


def _causes(obj: Json) -> Iterator[str]:
    """Yield why an object is not healthy. Members with one cause share a line, failures first."""
    alike = defaultdict(list)
    for entry in sorted(obj["clusters"], key=lambda entry: entry["health"] != State.FAILED):
        if entry["message"]:
            alike[member_cause(entry["name"], entry["message"])].append(entry["name"])
    if obj["healthReason"].startswith("Rollout"):
        yield f"rollout: {obj['healthMessage']}"
    if obj["message"] and not alike:
        yield obj["message"]
    for cause, members in list(alike.items())[:_MOST_CAUSES]:
        yield f"{some_of(members)}: {cause}"
    if len(alike) > _MOST_CAUSES:
        yield f"and {len(alike) - _MOST_CAUSES} more causes; see -o yaml"
