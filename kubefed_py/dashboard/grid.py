"""The grid of applications by member: filtered, folded by namespace and delivery, and paged."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from yarl import URL

from kubefed_py.api import selectors
from kubefed_py.dashboard import links
from kubefed_py.dashboard.fleet import FleetState
from kubefed_py.dashboard.states import Look, Mark, ObjectState, delivery_mark, worst
from kubefed_py.delivery.models import DeliveryKey
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

_MOST_WITH_WORDS = 6
_MOST_WITH_SHAPES = 28
_MOST_UNFOLDED = 40
_LINES_PER_PAGE = 100
# The top and height of each look's bars in a strip, so that they differ without colour.
_BARS = {
    Look.FAILED: [(0, 20)],
    Look.UNKNOWN: [(0, 7), (13, 7)],
    Look.HELD: [(0, 4), (8, 4), (16, 4)],
    Look.PROGRESSING: [(4, 12)],
    Look.WAITING: [(9, 2)],
    Look.HEALTHY: [(7, 6)],
    Look.ABSENT: [],
}


@dataclass(frozen=True)
class Fold:
    """The line of a namespace or a delivery, which stands for its objects while it is closed."""

    id: str
    name: str
    kind: str
    objects: Sequence[ObjectState]
    marks: Sequence[Mark]
    """Those of the deliveries that it stands for."""
    is_open: bool
    toggled: URL

    @property
    def own_mark(self) -> Mark | None:
        """The worst that is amiss in it and that no cell shows."""
        marks = list(self.marks) if self.kind or not self.is_open else []
        if not self.is_open:
            marks += filter(None, (each.own_mark for each in self.objects))
        amiss = (mark for mark in marks if mark.look is not Look.HEALTHY)
        return min(amiss, key=lambda mark: mark.look.rank, default=None)

    @cached_property
    def _placements(self) -> Counter[tuple[Look, frozenset[str]]]:
        return Counter(item for each in self.objects for item in each.members.items())

    @cached_property
    def members(self) -> dict[Look, frozenset[str]]:
        """The members in which any of its copies has each look."""
        found: dict[Look, frozenset[str]] = defaultdict(frozenset)
        for look, names in self._placements:
            found[look] |= names
        return found

    def mark_in(self, member: str) -> Mark:
        """Return the worst look among its copies in a member, and how many have it."""
        counts = Counter[Look]()
        for (look, names), count in self._placements.items():
            if member in names:
                counts[look] += count
        look = worst(counts)
        share = "" if len(counts) == 1 else f" of {counts.total()}"
        return Mark(look, f"{counts[look]}{share} {look}" if counts else "No copy")


class Line(NamedTuple):
    """One row of the grid."""

    depth: int
    item: Fold | ObjectState


class Grid:
    """The lines and columns that a URL asks for."""

    def __init__(self, fleet: FleetState, url: URL) -> None:
        self._fleet, self._url = fleet, url
        self.search = url.query.get("q", "")
        self.member_filter = url.query.get("members", "")
        self.only_unhealthy = url.query.get("show") == "unhealthy"
        self.error = ""
        try:
            self.columns = _members(fleet.members, self.member_filter)
        except KubeFedError as error:
            self.columns, self.error = [], str(error)
        self._shown = frozenset(self.columns)
        self._terms = self.search.lower().split()
        self.objects = list(filter(self._matches, fleet.objects.values()))
        self.page = links.paged(list(self._lines()), url, _LINES_PER_PAGE)

    @property
    def style(self) -> Literal["words", "shapes", "strips"]:
        """How a cell is drawn, which depends on the room that each member has."""
        if len(self.columns) <= _MOST_WITH_WORDS:
            return "words"
        return "shapes" if len(self.columns) <= _MOST_WITH_SHAPES else "strips"

    @property
    def is_filtered(self) -> bool:
        return bool(self._terms or self.member_filter or self.only_unhealthy)

    def strip(self, item: Fold | ObjectState) -> dict[Look, str]:
        """Return the paths that draw a line's cells. A member shows the worst of its looks."""
        looks: dict[str, Look] = {}
        for look in reversed(Look):
            looks |= dict.fromkeys(item.members.get(look, ()), look)
        return bars([looks.get(name, Look.ABSENT) for name in self.columns])

    def summary(self, item: Fold | ObjectState) -> Mark:
        """Return a line's worst look, and in which members it has that."""
        for look in Look:
            if names := self._shown & item.members.get(look, frozenset()):
                where = next(iter(names)) if len(names) == 1 else f"{len(names)} members"
                return Mark(look, f"{look.capitalize()} in {where}")
        return Mark(Look.ABSENT, "No copy")

    def _matches(self, each: ObjectState) -> bool:
        if not self._is_sought(each.namespace, each.kind, each.name, each.delivery):
            return False
        if not self.member_filter:
            return not (self.only_unhealthy and each.mark.look is Look.HEALTHY)
        looks = {look for look, names in each.members.items() if not self._shown.isdisjoint(names)}
        return bool(looks - {Look.HEALTHY} if self.only_unhealthy else looks)

    def _is_sought(self, namespace: str, kind: str, name: str, owner: DeliveryKey | None) -> bool:
        text = f"{namespace}/{name} {kind}/{name} {owner.key if owner else ''}".lower()
        return all(term in text for term in self._terms)

    def _lines(self) -> Iterator[Line]:
        marks = {
            DeliveryKey(resource.kind, key): delivery_mark(obj)
            for (resource, key), obj in self._fleet.view.deliveries.items()
        }
        tree = self._tree(marks)
        is_small = len(self.objects) <= _MOST_UNFOLDED
        for namespace, groups in sorted(tree.items()):
            held = [each for group in groups.values() for each in group]
            inner = [marks[owner] for owner in groups if owner in marks]
            name, opens = namespace or "Cluster-scoped", is_small or len(tree) == 1
            fold = self._fold(namespace or "-", name, "", held, inner, opens)
            yield Line(0, fold)
            if not fold.is_open:
                continue
            for owner in sorted(filter(None, groups), key=lambda each: (each.key.name, each)):
                name, own = f"{fold.id}/{owner.kind}/{owner.key}", groups[owner]
                inner = [marks[owner]] if owner in marks else []
                part = self._fold(name, owner.key.name, owner.kind, own, inner, is_small)
                yield Line(1, part)
                yield from (Line(2, each) for each in own if part.is_open)
            yield from (Line(1, each) for each in groups.get(None, ()))

    def _tree(
        self, deliveries: Mapping[DeliveryKey, Mark]
    ) -> dict[str, dict[DeliveryKey | None, list[ObjectState]]]:
        """Return the objects by namespace and delivery."""
        tree: dict[str, dict[DeliveryKey | None, list[ObjectState]]] = defaultdict(dict)
        for each in sorted(self.objects, key=lambda each: (each.name, each.kind)):
            tree[each.namespace].setdefault(each.delivery, []).append(each)
        # One that cannot fetch its source may have no object, or only healthy ones.
        shown = {each.delivery for each in self.objects}
        for owner, mark in deliveries.items():
            is_wanted = not (self.only_unhealthy and mark.look is Look.HEALTHY)
            is_sought = self._is_sought(owner.namespace, owner.kind, owner.key.name, None)
            if owner not in shown and is_wanted and is_sought and not self.member_filter:
                tree[owner.namespace][owner] = []
        return tree

    def _fold(
        self,
        fold_id: str,
        name: str,
        kind: str,
        objects: Sequence[ObjectState],
        marks: Sequence[Mark],
        opens: bool,
    ) -> Fold:
        """Return a fold. The URL lists those that the reader has opened or closed."""
        query = self._url.query
        opened, closed = set(query.getall("open", ())), set(query.getall("closed", ()))
        is_open = fold_id in opened or (opens and fold_id not in closed)
        opened, closed = opened - {fold_id}, closed - {fold_id}
        if is_open == opens:
            (closed if is_open else opened).add(fold_id)
        toggled = links.changed(
            self._url, open=sorted(opened), closed=sorted(closed), page=query.get("page", "")
        )
        return Fold(fold_id, name, kind, objects, marks, is_open, toggled)


def bars(looks: Collection[Look]) -> dict[Look, str]:
    """Return an SVG path for each look, in a box that is 20 high and has a unit for each cell."""
    paths: dict[Look, str] = defaultdict(str)
    left = 0
    for look, run in groupby(looks):
        width = len(list(run))
        for top, height in _BARS[look]:
            paths[look] += f"M{left} {top}h{width}v{height}h-{width}z"
        left += width
    return paths


def _members(members: Mapping[str, Json], wanted: str) -> list[str]:
    """Return the members that match a label selector, or have one of some words in their name."""
    if any(sign in wanted for sign in "=!("):
        selector = selectors.parse_query(wanted, "Members")
        return [name for name, member in members.items() if selector.matches(member["labels"])]
    words = wanted.lower().replace(",", " ").split() or [""]
    return [name for name in members if any(word in name for word in words)]
