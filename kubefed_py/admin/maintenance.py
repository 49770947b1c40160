"""Taking a member out of service, and back: `cordon`, `drain` and `uncordon`.

Each only annotates the KubeFedCluster. The controller does the moving, so a drain goes on
whatever becomes of the command.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog
from kubefed_py.controlplane.liveness import LivenessWatch
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.watching import View, watch_objects
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.render import LAST_APPLIED
from kubefed_py.preview import stored
from kubefed_py.preview.choices import chosen_by
from kubefed_py.preview.drain import DrainReport, Move, remaining
from kubefed_py.preview.snapshot import HostSnapshot
from kubefed_py.status.availability import Cordon

_CORDONED: Json = {names.CORDONED_ANNOTATION: "true"}
_DRAINING: Json = _CORDONED | {names.DRAINING_ANNOTATION: "true"}
# A new copy may fail for a moment, as when it arrives before its namespace.
_GRACE = 5.0
_PROGRESS_PERIOD = 2.0


class DrainError(KubeFedError):
    """A drain has left something in the member that should have moved."""

    def __init__(self, message: str, report: DrainReport) -> None:
        super().__init__(message)
        self.report = report


async def cordon(
    plane: ControlPlane, members: Sequence[str] = (), selector: str = ""
) -> dict[str, bool]:
    """Keep members from being newly chosen, and from getting more replicas.

    Give their names or a label selector. Return, for each, whether that was a change.
    """
    return await _annotate(plane, await _find(plane, members, selector), _CORDONED)


async def uncordon(
    plane: ControlPlane, members: Sequence[str] = (), selector: str = ""
) -> dict[str, bool]:
    """End a cordon or a drain, and call off unfinished moves. It returns what `cordon` does."""
    return await _annotate(plane, await _find(plane, members, selector), dict.fromkeys(_DRAINING))


async def drain(plane: ControlPlane, member: str, timeout: float = 600) -> DrainReport:
    """Cordon a member, and return once all that a `count` or a preference put there has left.

    Raise DrainError if something cannot move, or after `timeout` seconds.
    """
    cluster = await plane.member(member)
    is_asked = False
    catalog = await Catalog.load(plane)
    base = await stored.control_plane(plane, catalog)
    progress = _Progress(plane, base, member)
    resources = [kind.federated for kind in base.types if not base.why_idle(kind)]
    resources += (each.resource for each in catalog.served if each.resource == PREFERENCES)
    home = base.served_namespace
    collections = [(CLUSTERS, plane.namespace), *((each, home) for each in resources)]
    liveness = LivenessWatch(plane)
    views = watch_objects(plane, collections, changed=liveness.changed, read=_slim)
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline) as limit, liveness, aclosing(views):
            async for view in views:
                has_moved = progress.update(view)
                if not is_asked:  # only now, or the first moves would end unseen
                    await _annotate(plane, [cluster], _DRAINING)
                    plane.did(f"{member} cordoned")
                    is_asked = True
                if plane.dry_run or (progress.has_begun and not progress.report.moving):
                    break
                if liveness.current.outages or not (progress.has_begun and progress.is_blocked):
                    limit.reschedule(deadline)
                elif has_moved or limit.when() == deadline:
                    limit.reschedule(min(deadline, loop.time() + _GRACE))
    if not is_asked:
        raise KubeFedError(f"could not read the host in {timeout:g}s; give a longer --timeout")
    return progress.conclude(timeout, is_unattended=bool(liveness.current.outages))


class _Progress:
    """The latest report of a drain. A namespace is surveyed again only when it has changed."""

    def __init__(self, plane: ControlPlane, base: HostSnapshot, member: str) -> None:
        self.report = DrainReport()
        self.has_begun = False
        """Whether the host has shown the member as being drained."""
        self._plane, self._base, self._member = plane, base, member
        self._surveyed: dict[frozenset[str], tuple[View, DrainReport]] = {}
        self._seen: dict[str, Move] = {}
        """Every move so far, as it was first seen, unless it has since been given another goal."""
        self._stuck_in_part: dict[str, str] = {}
        """Why the other replicas stay, of each object of which only some move."""
        self._said, self._said_at = "", -_PROGRESS_PERIOD

    @property
    def is_blocked(self) -> bool:
        """Whether all that has yet to leave waits for a failure."""
        return all(move.is_blocked for move in self.report.moving.values())

    def update(self, view: View) -> bool:
        """Take in a view of the host, and return whether other objects are moving than before."""
        self._update_members(view)
        parts = _independent_parts(view).items()
        self._surveyed = {namespaces: self._survey(namespaces, part) for namespaces, part in parts}
        before, now = self.report, DrainReport.total(part for _, part in self._surveyed.values())
        for name, move in now.moving.items():
            first = self._seen.get(name)
            if name in now.stuck:
                self._stuck_in_part[name] = now.stuck[name]
            if first is None or not set(move.to) <= set(first.to):
                self._seen[name] = Move(move.to, first.replicas if first else move.replicas)
        gone = self._seen.keys() - now.moving.keys()
        now.moved = {
            n: self._seen[n] for n in gone if now.stuck.get(n) == self._stuck_in_part.get(n)
        }
        self.report = now
        self._say()
        return now.moving.keys() != before.moving.keys()

    def conclude(self, timeout: float, *, is_unattended: bool) -> DrainReport:
        """Return the last report, or raise DrainError with what is left."""
        report, member, dry_run = self.report, self._member, self._plane.dry_run
        goes_on = f"the drain goes on; to stop it, run `kubefedctl uncordon {member}`"
        if not self._base.availability[member].ready:
            self._plane.report(f"warning: {member} is not ready; it is emptied when it returns")
        waiting = {} if dry_run else report.moving
        if not (waiting or report.stuck):
            return report
        head = f"{member} cannot be drained fully:"
        if waiting and (is_unattended or not self.is_blocked):
            cause = ", and no controller is alive" if is_unattended else ""
            head = f"{member} is not drained after {timeout:g}s{cause}:"
        lines = [f"  {name} cannot move: {why}" for name, why in sorted(report.stuck.items())]
        lines += (
            f"  {name} has not moved{move.waits_for and f': {move.waits_for}'}"
            for name, move in sorted(waiting.items())
        )
        raise DrainError("\n".join([head, *lines, *([] if dry_run else [goes_on])]), report)

    def _update_members(self, view: View) -> None:
        member = self._member
        clusters = {key.name: obj for (resource, key), obj in view.items() if resource == CLUSTERS}
        if member not in clusters:
            raise KubeFedError(f"{member} has been unjoined")
        if Cordon.of(clusters[member]).is_draining:
            self.has_begun = True
        elif self.has_begun:
            raise KubeFedError(f"the drain is called off, since {member} has been uncordoned")
        else:
            metadata = clusters[member]["metadata"]
            marked = metadata | {"annotations": (metadata.get("annotations") or {}) | _DRAINING}
            clusters[member] = clusters[member] | {"metadata": marked}
        before, self._base = self._base, replace(self._base, clusters=clusters)
        if (before.fleet, before.availability) != (self._base.fleet, self._base.availability):
            self._surveyed = {}

    def _survey(self, namespaces: frozenset[str], view: View) -> tuple[View, DrainReport]:
        """Return the view of these namespaces, and the report on it."""
        if (known := self._surveyed.get(namespaces)) and known[0] == view:
            return known
        kinds = {kind.federated: kind for kind in self._base.types}
        objects: dict[FederatedType, dict[Key, Json]] = defaultdict(dict)
        preferences = {}
        for (resource, key), obj in view.items():
            if resource == PREFERENCES:
                preferences[key] = obj
            else:
                objects[kinds[resource]][key] = obj
        snapshot = replace(self._base, objects=dict(objects), preferences=preferences)
        return view, remaining(snapshot, self._member)

    def _say(self) -> None:
        report, now = self.report, asyncio.get_running_loop().time()
        if not (self.has_begun and report.moving) or now < self._said_at + _PROGRESS_PERIOD:
            return
        line = f"{len(report.moved)} of {len(report.moved) + len(report.moving)} moved"
        waits = ((name, move.waits_for) for name, move in report.moving.items() if move.waits_for)
        if first := min(waits, default=None):
            line += "; {}: {}".format(*first)
        if line != self._said:
            self._said, self._said_at = line, now
            self._plane.report(line)


def _independent_parts(view: View) -> dict[frozenset[str], View]:
    """Split the objects by namespace, but keep together those that one delivery chooses for."""
    by_namespace: dict[str, View] = defaultdict(dict)
    spans: dict[str, set[str]] = defaultdict(set)
    for (resource, key), obj in view.items():
        if resource != CLUSTERS:
            by_namespace[key.namespace][resource, key] = obj
            if delivery := chosen_by(obj):
                spans[delivery].add(key.namespace)
    tied = {name: frozenset([name]) for name in by_namespace}
    for span in spans.values():
        merged = frozenset[str]().union(*(tied[name] for name in span))
        tied |= dict.fromkeys(merged, merged)
    return {
        part: {ref: obj for name in sorted(part) for ref, obj in by_namespace[name].items()}
        for part in set(tied.values())
    }


def _slim(obj: Json, _: Json | None) -> Json:
    """Return the object without the larger half of it, which no plan depends on."""
    obj["metadata"].pop("managedFields", None)
    (obj["metadata"].get("annotations") or {}).pop(LAST_APPLIED, None)
    return obj


async def _find(plane: ControlPlane, members: Sequence[str], selector: str) -> list[Json]:
    """Return the KubeFedClusters that were asked for. A wrong name fails before any is changed."""
    if bool(members) == bool(selector.strip()):
        raise KubeFedError("name the members, or give a selector, but not both")
    found = {Key.of(each).name: each for each in await plane.stored(CLUSTERS, selector)}
    if unknown := next((name for name in members if name not in found), None):
        raise KubeFedError(f"{unknown!r} is not joined; see `kubefedctl clusters`")
    if not found:
        raise KubeFedError(f"no member matches {selector}; see `kubefedctl clusters`")
    return [found[name] for name in dict.fromkeys(members or found)]


async def _annotate(plane: ControlPlane, clusters: list[Json], marks: Json) -> dict[str, bool]:
    """Give the clusters these annotations, and return by name whether each needed that."""
    lacking = [
        Key.of(each)
        for each in clusters
        if any(dig(each, "metadata", "annotations", name) != marks[name] for name in marks)
    ]

    async def patch(key: Key) -> None:
        await plane.client.patch(CLUSTERS, key, {"metadata": {"annotations": marks}})

    await for_each(() if plane.dry_run else lacking, patch)
    return {key.name: key in lacking for key in map(Key.of, clusters)}
