"""Removals that wait for a person: listing them, approving them, and keeping the copies."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.holds import Approval, Loss, write_approvals
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog, federated_objects
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.metadata import annotate, retry_on_conflict
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json
from kubefed_py.plan.federated import FederatedObject


@dataclass(frozen=True)
class RemovalFilter:
    """Which removals a command is about. The default is all."""

    member: str | None = None
    namespace: str = ""
    objects: Collection[str] = ()
    """Each is `KIND/NAME`."""


class _Pending(NamedTuple):
    kind: FederatedType
    obj: FederatedObject
    member: str

    @property
    def loss(self) -> Loss | None:
        held = self.obj.held(self.member)
        return held.loss if held else None

    def row(self) -> Json:
        entry, held = self.obj.reported(self.member), self.obj.held(self.member)
        return {
            "cluster": self.member,
            "namespace": self.obj.key.namespace,
            "kind": self.kind.federated.kind,
            "name": self.obj.copy_key.name,
            "reason": held.reason.value if held else entry["status"],
            "message": entry.get("message", ""),
            "loss": (self.loss or Loss()).to_json(),
        }


_Finder = Callable[[FederatedObject], Iterator[str]]
"""Yields the members in which a command can act on the object."""


async def held_removals(plane: ControlPlane, selection: RemovalFilter) -> list[Json]:
    """Return a row for each removal that is held."""
    return _rows(await _pending(plane, selection, _held))


def held_removals_of(kind: FederatedType, stored: Json) -> list[Json]:
    """Return the rows that `held_removals` gives for one federated object."""
    obj = FederatedObject.read(kind, stored)
    return [_Pending(kind, obj, member).row() for member in _held(obj)]


async def approve_removals(plane: ControlPlane, selection: RemovalFilter) -> list[Json]:
    """Let the held removals go with what is listed for them now, and no more. Return them."""
    now = datetime.now(UTC)

    def annotations(obj: FederatedObject, pending: list[_Pending]) -> dict[str, str]:
        given = {each.member: Approval.of(each.loss, now) for each in pending}
        return {names.APPROVED_REMOVALS_ANNOTATION: write_approvals({**obj.approvals, **given})}

    return await _decide(plane, selection, _held, annotations)


async def keep_copies(plane: ControlPlane, selection: RemovalFilter) -> list[Json]:
    """Let go of the copies whose removal is held or stuck, so that they stay. Return them."""

    def stuck(obj: FederatedObject) -> Iterator[str]:
        for entry in obj.status.get("clusters") or []:
            # Unless it is named, a removal that is merely on its way is left to finish.
            waits = entry.get("status") == Code.WAITING_FOR_REMOVAL
            is_stuck = selection.objects if waits else obj.terminating and entry.get("status")
            if (is_stuck or obj.held(entry["name"])) and entry["name"] not in obj.kept:
                yield entry["name"]

    def annotations(obj: FederatedObject, pending: list[_Pending]) -> dict[str, str]:
        kept = obj.kept | {each.member for each in pending}
        return {names.KEPT_COPIES_ANNOTATION: ",".join(sorted(kept))}

    return await _decide(plane, selection, stuck, annotations)


def _held(obj: FederatedObject) -> Iterator[str]:
    return (member for member in obj.held_in if obj.held(member))


async def _pending(plane: ControlPlane, selection: RemovalFilter, find: _Finder) -> list[_Pending]:
    if selection.member:
        await plane.member(selection.member)
    found = [
        _Pending(kind, obj, member)
        async for kind, obj in federated_objects(plane, selection.namespace)
        for member in find(obj)
        if selection.member in (None, member)
    ]
    if not selection.objects:
        return found
    catalog = await Catalog.load(plane)
    return [each for target in set(selection.objects) for each in _named(target, catalog, found)]


def _named(target: str, catalog: Catalog, found: list[_Pending]) -> list[_Pending]:
    kind_name, _, name = target.partition("/")
    if not kind_name or not name:
        raise KubeFedError(f"{target!r} names no object; write KIND/NAME")
    kind = catalog.find(kind_name)
    named = [each for each in found if each.kind.name == kind.name and each.obj.answers_to(name)]
    homes = sorted({each.obj.key.namespace for each in named})
    if not homes:
        raise KubeFedError(f"no removal of {target} waits there; see `kubefedctl removals list`")
    if len(homes) > 1:
        raise KubeFedError(f"{target} is in the namespaces {', '.join(homes)}; pass -n")
    return named


async def _decide(
    plane: ControlPlane,
    selection: RemovalFilter,
    find: _Finder,
    annotations: Callable[[FederatedObject, list[_Pending]], dict[str, str]],
) -> list[Json]:
    """Annotate each object as it was listed. A removal that ends meanwhile is left out."""
    by_object = defaultdict(list)
    for each in await _pending(plane, selection, find):
        by_object[each.obj.uid].append(each)
    decided: list[_Pending] = []

    async def decide(pending: list[_Pending]) -> None:
        kind, listed, _ = pending[0]

        async def write(stored: Json) -> list[_Pending]:
            obj = FederatedObject.read(kind, stored)
            left = [each for each in pending if obj.uid == listed.uid and each.member in find(obj)]
            if left:
                changes = annotations(obj, left)
                await annotate(plane.client, kind.federated, obj.key, obj.resource_version, changes)
            return left

        if not plane.dry_run:
            pending = await retry_on_conflict(plane.client, kind.federated, listed.key, write) or []
        decided.extend(pending)

    await for_each(by_object.values(), decide)
    return _rows(decided)


def _rows(pending: list[_Pending]) -> list[Json]:
    order = ("cluster", "namespace", "kind", "name")
    return sorted((each.row() for each in pending), key=lambda row: [row[key] for key in order])
