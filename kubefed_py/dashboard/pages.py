"""The pages: which one a URL names, and what its template is given."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from yarl import URL

from kubefed_py.api.codes import HOLD_HEADINGS, member_cause
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutStatus, Phase
from kubefed_py.dashboard import links
from kubefed_py.dashboard.details import ObjectDetails
from kubefed_py.dashboard.fleet import FleetState
from kubefed_py.dashboard.grid import Grid, bars
from kubefed_py.dashboard.parts import Parts, render
from kubefed_py.dashboard.pipeline import stages
from kubefed_py.dashboard.states import Look, Mark, ObjectState
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout.commands import rollout_summary
from kubefed_py.objects import Json, Key
from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.difference import Difference
from kubefed_py.problems.commands import target
from kubefed_py.problems.problem import FleetProblem, Severity
from kubefed_py.problems.rules import rollout_of
from kubefed_py.problems.view import Ref
from kubefed_py.status.readiness import readiness_of

DetailsReader = Callable[[ObjectState, tuple[str, ...], str], Awaitable[ObjectDetails]]
"""Returns an object's details for some members, with the copy of one."""

_PER_PAGE = 50
_COPIES_PER_PAGE = 12


async def page(fleet: FleetState, url: URL, read_details: DetailsReader) -> Parts:
    """Return the page at a URL, or one that says why there is none."""
    try:
        match [part for part in url.parts[1:] if part]:
            case []:
                return _render("fleet", fleet, url, grid=Grid(fleet, url), bars=bars)
            case ["objects", resource, *names] if len(names) in (1, 2):
                key = Key(*names) if names[1:] else Key("", names[0])
                return await _object(fleet, url, resource, key, read_details)
            case ["members", name]:
                return _member(fleet, url, name)
            case ["rollouts"]:
                return _rollouts(fleet, url)
            case ["rollouts", namespace, name]:
                return _rollout(fleet, url, Key(namespace, name))
            case ["removals"]:
                return _removals(fleet, url)
        raise KubeFedError("there is no such page")
    except KubeFedError as error:
        return _render("missing", fleet, url, error=str(error))


async def _object(
    fleet: FleetState, url: URL, resource: str, key: Key, read_details: DetailsReader
) -> Parts:
    found = (each for (r, k), each in fleet.objects.items() if k == key and r.name == resource)
    if (obj := next(found, None)) is None:
        raise KubeFedError(f"there is no {resource} {key}, or none that you may see")
    reported = (name for names in obj.members.values() for name in names)
    copies = obj.copies({*fleet.members, *reported})
    members = sorted(copies, key=lambda name: (copies[name].mark.look.rank, name))
    chosen = url.query.get("member", "")
    if chosen not in copies:
        chosen = members[0] if members else ""
    listed = links.paged(members, url, _COPIES_PER_PAGE, members.index(chosen) if chosen else 0)
    try:
        details, error = await read_details(obj, tuple(listed.items), chosen), ""
    except KubeFedError as failure:
        details, error = ObjectDetails(), str(failure)
    rollout = rollout_of(obj.obj)
    owner = fleet.rollout_owners.get(rollout[1]) if rollout else None
    return _render(
        "object",
        fleet,
        url,
        obj=obj,
        readiness=readiness_of(obj.obj),
        problems=fleet.problems_of([obj.ref, *((rollout, owner) if rollout and owner else ())]),
        rollout=_rollout_row(fleet, rollout[1]) if rollout and owner else None,
        copies=copies,
        listed=listed,
        chosen=chosen,
        details=details,
        error=error,
        change_lines=lambda changes: list(abridged(list(map(Difference.of, changes)))),
    )


def _member(fleet: FleetState, url: URL, name: str) -> Parts:
    if name not in fleet.members:
        raise KubeFedError(f"{name!r} is not joined")
    looks = ((each.look_in(name), each) for each in fleet.objects.values())
    held = [(look, each) for look, each in looks if look is not Look.ABSENT]
    held.sort(key=lambda item: (item[0].rank, item[1].namespace, item[1].name))
    return _render(
        "member",
        fleet,
        url,
        member=fleet.members[name],
        problems=fleet.problems_in(name),
        looks=[look for look, _ in held],
        listed=links.paged([each for _, each in held], url, _PER_PAGE),
    )


def _rollouts(fleet: FleetState, url: URL) -> Parts:
    rows = [_rollout_row(fleet, key) for _, key in fleet.view.rollouts]
    rows.sort(key=lambda row: row["mark"].look.rank)
    return _render("rollouts", fleet, url, listed=links.paged(rows, url, _PER_PAGE))


def _rollout(fleet: FleetState, url: URL, key: Key) -> Parts:
    ref = ROLLOUTS, key
    if ref not in fleet.view.objects:
        raise KubeFedError(f"there is no FleetRollout {key}, or none that you may see")
    status = FleetRolloutStatus.parse(fleet.view.objects[ref]["status"], f"FleetRollout {key}")
    row = _rollout_row(fleet, key)
    released = [each for each in fleet.objects.values() if rollout_of(each.obj) == ref]
    released.sort(key=lambda each: (each.mark.look.rank, each.name))
    return _render(
        "rollout",
        fleet,
        url,
        rollout=row,
        status=status,
        stages=list(stages(status, released, fleet.view.now)),
        problems=fleet.problems_of([ref, row["owner"], *(each.ref for each in released)]),
        listed=links.paged(released, url, _PER_PAGE),
    )


def _rollout_row(fleet: FleetState, key: Key) -> Json:
    """Return what `kubefedctl rollout status` prints, with the rollout's mark and owner."""
    objects, owner = fleet.view.objects, fleet.rollout_owners.get(key)
    try:
        summary = rollout_summary(objects[ROLLOUTS, key], objects[owner] if owner else None)
    except InvalidError as error:  # in the owner's steering annotation
        summary = rollout_summary(objects[ROLLOUTS, key], None) | {"message": str(error)}
    return summary | {
        "key": key,
        "mark": Mark.of(summary["phase"] or Phase.PROGRESSING),
        "owner": owner or (ROLLOUTS, key),
    }


def _removals(fleet: FleetState, url: URL) -> Parts:
    order = list(HOLD_HEADINGS)
    rows = sorted(fleet.removals, key=lambda row: (order.index(row["reason"]), row["cluster"]))
    listed = links.paged(rows, url, _PER_PAGE)
    return _render(
        "removals", fleet, url, listed=listed, headings=HOLD_HEADINGS, cause=member_cause
    )


def _render(name: str, fleet: FleetState, url: URL, **values: Any) -> Parts:
    def link_to(ref: Ref) -> URL | None:
        """Return the page that says most about an object of any kind."""
        if ref in fleet.objects:
            return links.to_object(ref)
        return links.to_search(str(ref[1])) if ref in fleet.view.deliveries else None

    shared = {"links": links, "link_to": link_to, "target": target, "Look": Look}
    shared |= {"tally": _tally, "look_of": _look_of}
    return render(f"{name}.html", fleet=fleet, url=url, **shared, **values)


def _tally(looks: Iterable[Look]) -> list[Mark]:
    """Return how many there are of each look, worst first."""
    counts = Counter(looks)
    return [Mark(look, f"{counts[look]:,} {look}") for look in Look if counts[look]]


def _look_of(problem: FleetProblem) -> Look:
    return Look.HELD if problem.severity is Severity.WARNING else Look.FAILED
