"""Removals that wait for a person: listing them, approving them, and keeping the copies."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.admin.catalog import Catalog
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.admin.stored import federated_objects
from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json
from kubefed_py.rules.holds import Approval, Loss, write_approvals
from kubefed_py.rules.snapshot import Snapshot


@dataclass(frozen=True)
class Selection:
    """Which removals a command is about. The default is all."""

    member: str | None = None
    namespace: str = ""
    objects: Collection[str] = ()
    """Each is `KIND/NAME`."""


class _Pending(NamedTuple):
    kind: FederatedType
    obj: Snapshot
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
            "name": self.obj.key.name,
            "reason": held.reason.value if held else entry["status"],
            "message": entry.get("message", ""),
            "loss": (self.loss or Loss()).to_json(),
        }


_Finder = Callable[[Snapshot], Iterator[str]]
"""Yields the members in which a command can act on the object."""


async def held_removals(plane: ControlPlane, selection: Selection) -> list[Json]:
    return _rows(await _pending(plane, selection, _held))


async def approve_removals(plane: ControlPlane, selection: Selection) -> list[Json]:
    """Let the held removals go with what is listed for them now, and no more. Return them."""
    now = datetime.now(UTC)

    def annotations(obj: Snapshot, pending: list[_Pending]) -> dict[str, str]:
        given = {each.member: Approval.of(each.loss, now) for each in pending}
        return {names.APPROVED_REMOVALS_ANNOTATION: write_approvals({**obj.approvals, **given})}

    return await _decide(plane, selection, _held, annotations)


async def keep_copies(plane: ControlPlane, selection: Selection) -> list[Json]:
    """Let go of the copies whose removal is held or stuck, so that they stay. Return them."""

    def stuck(obj: Snapshot) -> Iterator[str]:
        for entry in obj.status.get("clusters") or []:
            # Unless it is named, a removal that is merely on its way is left to finish.
            waits = entry.get("status") == Code.WAITING_FOR_REMOVAL
            is_stuck = selection.objects if waits else obj.terminating and entry.get("status")
            if (is_stuck or obj.held(entry["name"])) and entry["name"] not in obj.kept:
                yield entry["name"]

    def annotations(obj: Snapshot, pending: list[_Pending]) -> dict[str, str]:
        kept = obj.kept | {each.member for each in pending}
        return {names.KEPT_COPIES_ANNOTATION: ",".join(sorted(kept))}

    return await _decide(plane, selection, stuck, annotations)


def _held(obj: Snapshot) -> Iterator[str]:
    return (member for member in obj.held_in if obj.held(member))


async def _pending(plane: ControlPlane, selection: Selection, find: _Finder) -> list[_Pending]:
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
    named = [each for each in found if (each.kind.name, each.obj.key.name) == (kind.name, name)]
    homes = sorted({each.obj.key.namespace for each in named})
    if not homes:
        raise KubeFedError(f"no removal of {target} waits there; see `kubefedctl removals list`")
    if len(homes) > 1:
        raise KubeFedError(f"{target} is in the namespaces {', '.join(homes)}; pass -n")
    return named


async def _decide(
    plane: ControlPlane,
    selection: Selection,
    find: _Finder,
    annotations: Callable[[Snapshot, list[_Pending]], dict[str, str]],
) -> list[Json]:
    """Annotate each object as it was listed. A removal that ends meanwhile is left out."""
    by_object = defaultdict(list)
    for each in await _pending(plane, selection, find):
        by_object[each.obj.uid].append(each)
    decided: list[_Pending] = []

    async def decide(pending: list[_Pending]) -> None:
        kind, obj, _ = pending[0]
        while pending and not plane.dry_run:
            locked = {
                "annotations": annotations(obj, pending),
                "resourceVersion": obj.resource_version,
            }
            try:
                await plane.client.patch(kind.federated, obj.key, {"metadata": locked})
                break
            except ApiError as error:
                if error.code not in (404, 409):
                    raise
            fresh = await plane.client.find(kind.federated, obj.key)
            if fresh is None or fresh["metadata"]["uid"] != obj.uid:
                return
            obj = Snapshot.read(kind, fresh)
            pending = [each for each in pending if each.member in find(obj)]
        decided.extend(pending)

    await for_each(by_object.values(), decide)
    return _rows(decided)


def _rows(pending: list[_Pending]) -> list[Json]:
    order = ("cluster", "namespace", "kind", "name")
    return sorted((each.row() for each in pending), key=lambda row: [row[key] for key in order])
