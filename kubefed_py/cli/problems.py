"""Printing what `status --problems` has found, once or as it changes."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kubefed_py.cli import output
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.objects import timestamp

if TYPE_CHECKING:
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.problems.problem import FleetProblem
    from kubefed_py.problems.view import HostOverview

_MOST_PROBLEMS = 20
_MOST_NAMED = 3
_LONGEST_CAUSE = 600
_COLOURS = {"Critical": "red", "Error": "red", "Warning": "yellow"}
_Finder = Callable[["HostOverview"], list["FleetProblem"]]


class ProblemQuery(NamedTuple):
    """What `status --problems` was asked for."""

    target: str | None
    namespace: str
    selector: str
    flags: Sequence[str]
    """Those that name the host."""


async def show(plane: "ControlPlane", query: ProblemQuery, form: output.Format | None) -> bool:
    """Print the problems, and return whether there are any."""
    from kubefed_py.problems.reading import read_view

    find = await _finder(plane, query)
    view = await read_view(plane, query.namespace, query.selector)
    _note_limits(view, query)
    found = find(view)
    if form:
        output.dump([each.to_json() for each in found], form)
    else:
        sys.stdout.writelines(f"{line}\n" for line in report(view, found))
    return bool(found)


async def follow(plane: "ControlPlane", query: ProblemQuery, form: output.Format | None) -> None:
    """Print the problems whenever they change: as data, by redrawing a terminal, or in full."""
    from rich.live import Live
    from rich.text import Text

    changes = _changes(plane, query)
    if sys.stdout.isatty() and not form:
        with Live(auto_refresh=False) as live:
            async for view, found in changes:
                live.update(Text.from_ansi("\n".join(report(view, found))), refresh=True)
        return
    async for view, found in changes:
        if form is output.Format.YAML:
            output.emit("---\n")
        if form:
            output.dump([each.to_json() for each in found], form)
        else:
            print(f"--- {timestamp(view.now)}", *report(view, found), sep="\n")
        sys.stdout.flush()


async def _changes(
    plane: "ControlPlane", query: ProblemQuery
) -> AsyncIterator[tuple["HostOverview", list["FleetProblem"]]]:
    from kubefed_py.problems.reading import follow_view

    find = await _finder(plane, query)
    shown, was_lost = None, False
    async with aclosing(follow_view(plane, query.namespace, query.selector)) as updates:
        async for view, _, lost in updates:
            if bool(lost) != was_lost:
                was_lost = bool(lost)
                again = "the host answers again"
                output.note(
                    f"warning: cannot watch the host; still trying: {lost}" if lost else again
                )
            if lost:
                continue
            if shown is None:
                _note_limits(view, query)
            if (found := find(view)) != shown:
                shown = found
                yield view, found


def report(view: "HostOverview", found: Sequence["FleetProblem"]) -> Iterator[str]:
    """Yield the lines that tell of the problems, or the one that says that there are none."""
    if not found:
        where = f" in namespace {view.namespace}" if view.namespace else ""
        counts = f"members: {len(view.members)}, federated objects: {len(view.federated)}"
        yield f"Nothing needs attention{where} ({counts})."
    for position, problem in enumerate(found[:_MOST_PROBLEMS]):
        if position:
            yield ""
        yield from _lines(problem)
    if len(found) > _MOST_PROBLEMS:
        yield f"\n{len(found) - _MOST_PROBLEMS} more problems; narrow it with -n, or see -o yaml"


def _lines(problem: "FleetProblem") -> Iterator[str]:
    severity = output.coloured(problem.severity.upper(), _COLOURS[problem.severity])
    extent = f" ({problem.extent})" if problem.extent else ""
    yield f"{severity} {output.one_line(problem.reason)}{extent}"
    cause = problem.cause[:_LONGEST_CAUSE] + ("..." if len(problem.cause) > _LONGEST_CAUSE else "")
    objects = [f"{resource.kind} {key}" for resource, key in problem.sorted_objects]
    first, *others = problem.commands
    details = [
        ("Cause:", cause),
        ("Effect:", _first_few(problem.effects, "; ")),
        ("Members:", some_of(sorted(problem.members))),
        ("Objects:", _first_few(objects, ", ")),
        ("Next:", first),
        *(("Or:", command) for command in others),
    ]
    # A line break in a member's message could otherwise pass for a line of ours.
    yield from (f"  {label:<9}{output.one_line(text)}" for label, text in details if text)


def _first_few(texts: Sequence[str], separator: str) -> str:
    more = f" and {len(texts) - _MOST_NAMED} more" if len(texts) > _MOST_NAMED else ""
    return separator.join(texts[:_MOST_NAMED]) + more


def _note_limits(view: "HostOverview", query: ProblemQuery) -> None:
    """Say what could not be looked at, so that silence is not taken for health."""
    if view.namespace and not query.namespace and view.config.scope == "Cluster":
        output.note(f"only namespace {view.namespace}, as you may not list the others")
    if view.forbidden:
        output.note(f"left out, as you may not list them: {', '.join(view.forbidden)}")
    if view.liveness.unknown:
        output.note(f"cannot tell whether a controller is alive: {view.liveness.unknown}")


async def _finder(plane: "ControlPlane", query: ProblemQuery) -> _Finder:
    """Return what finds the problems in a view: all, or those that affect the query's target."""
    from kubefed_py.api.target_names import answers_to
    from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
    from kubefed_py.problems.rules import find_problems

    if not query.target:
        return partial(find_problems, flags=query.flags)
    kind, _, name = query.target.partition("/")
    if not kind:
        raise KubeFedError(f"{query.target!r} names no kind; write KIND or KIND/NAME")
    catalog = await Catalog.for_anyone(plane)
    resource = (catalog.fleet_resources(kind) or [catalog.find(kind).federated])[0]

    def find(view: "HostOverview") -> list["FleetProblem"]:
        named = {ref for ref, obj in view.of(resource).items() if not name or answers_to(obj, name)}
        if name and not named:
            raise HostObjectRef.at(resource, view.namespace, name).not_found()
        return [each for each in find_problems(view, query.flags, named) if each.objects & named]

    return find
