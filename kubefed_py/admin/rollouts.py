"""Reading and steering a rollout. Only an annotation on its owner is ever written."""

from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kubefed_py.admin.catalog import Catalog
from kubefed_py.admin.following import views
from kubefed_py.admin.named import Named
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.api import names
from kubefed_py.api.rollout import LAST_WAVE, ROLLOUTS, Phase, Progress, Steering
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.polling import poll, until
from kubefed_py.kube.refusals import outlined
from kubefed_py.objects import Json, Key, dig, group_of
from kubefed_py.rules import releases, steering
from kubefed_py.rules.redact import is_sensitive

_PATIENCE = 10
_OWNERS_ONLY = "only who may change a rollout's owner may steer it"
_UNRECORDED = "the latest change has yet to be recorded"


class _Record(NamedTuple):
    steering: Steering
    progress: Progress
    version: str = ""
    """The owner's resourceVersion."""
    is_current: bool = False
    sensitive: bool = False

    @classmethod
    def read(cls, record: Json | None, owner: Json | None) -> "_Record":
        """One that an earlier owner of the same name has left counts as none."""
        uid = dig(owner, "metadata", "uid")
        if record is None or uid not in (None, _owner_reference(record).get("uid")):
            return cls(Steering(), Progress())
        where = f"{ROLLOUTS.kind} {Key.of(record)}"
        progress = Progress.parse(record.get("status") or {}, f"{where}: status")
        return cls(
            steering.read(owner)
            if owner
            else Steering.parse(record.get("spec") or {}, f"{where}: spec"),
            progress,
            owner["metadata"]["resourceVersion"] if owner else "",
            steering.has_caught_up(progress, owner),
            is_sensitive(owner),
        )


@dataclass(frozen=True)
class Rollout:
    """The methods that steer return what `status` would then show."""

    plane: ControlPlane
    key: Key
    owner: Named | None
    """None if the caller may read only the FleetRollout."""

    @classmethod
    async def find(
        cls, plane: ControlPlane, target: str, namespace: str | None = None
    ) -> "Rollout":
        """`target` is `KIND/NAME`, of a FleetRollout or of its owner."""
        catalog = await Catalog.for_anyone(plane)
        named = Named.parse(plane, catalog, target, namespace)
        obj = await named.get(plane)
        if named.resource == ROLLOUTS:
            return cls(plane, named.key, await _readable_owner(plane, catalog, obj))
        _check_rolls_out(named, obj)
        return cls(plane, releases.record_key(named.resource, named.key, plane.namespace), named)

    async def status(self) -> Json:
        return self._summary(await self._read())

    async def follow(self, changed: Callable[[Json], None]) -> Json:
        """Return the status once it is Complete, Stopped or Undone."""
        followed = [Named(ROLLOUTS, self.key), *filter(None, [self.owner])]
        shown: Json = {}
        extents = {(each.resource, each.key.namespace) for each in followed}
        async with aclosing(views(self.plane, extents)) as stream:
            async for view in stream:
                if followed[-1] not in view:
                    raise KubeFedError(f"{followed[-1]} was deleted")
                owner = None
                if self.owner:
                    _check_rolls_out(self.owner, owner := view[self.owner])
                summary = self._summary(_Record.read(view.get(followed[0]), owner))
                if summary != shown:
                    changed(shown := summary)
                if summary["phase"] in (Phase.COMPLETE, Phase.STOPPED, Phase.UNDONE):
                    break
        return shown

    async def history(self) -> list[Json]:
        progress = (await self._read()).progress
        return [
            {
                **release.to_json(),
                "members": [m.name for m in progress.members or [] if m.release == release.number],
            }
            for release in progress.releases or []
        ]

    async def pause(self) -> Json:
        """It holds for any release, so it need not wait until an edit is recorded."""
        return await self._steer(partial(steering.paused, pause=True), "paused", at_once=True)

    async def resume(self) -> Json:
        return await self._steer(partial(steering.paused, pause=False), "resumed")

    async def approve(self, wave: str | None = None) -> Json:
        return await self._steer(partial(steering.approved, wave=wave), "approved")

    async def skip(self, members: Collection[str]) -> Json:
        change = partial(steering.skipped, members=members)
        return await self._steer(change, f"skips {', '.join(members)}")

    async def undo(self) -> Json:
        return await self._steer(steering.undone, "undone")

    async def _read(self) -> _Record:
        owner = await self.owner.get(self.plane) if self.owner else None
        return _Record.read(await self.plane.client.find(ROLLOUTS, self.key), owner)

    async def _steer(
        self, change: Callable[[Steering, Progress], Steering], what: str, *, at_once: bool = False
    ) -> Json:
        if (owner := self.owner) is None:
            raise KubeFedError(
                f"{_OWNERS_ONLY}, and you cannot read that of FleetRollout {self.key}"
            )

        async def attempt() -> _Record | None:
            record = await self._read()
            if not (record.is_current or (at_once and record.version)):
                return None
            steered = record._replace(steering=change(record.steering, record.progress))
            return steered if steered == record or await self._write(owner, steered) else None

        async def heeded() -> _Record | None:
            record = await self._read()
            return record if steering.is_heeded(record.steering, record.progress) else None

        cure = "see `kubefedctl status`, and check that the controller runs"
        record = await until(attempt, _PATIENCE, f"{_UNRECORDED}, so nothing was done; {cure}")
        release = f"release {record.progress.release}" if record.is_current else "the rollout"
        self.plane.did(f"{owner}: {release} {what}")
        try:
            record = record if self.plane.dry_run else await poll(heeded, _PATIENCE)
        except TimeoutError:
            self.plane.report(f"warning: the controller has not confirmed it in {_PATIENCE}s")
        return self._summary(record)

    async def _write(self, owner: Named, record: _Record) -> bool:
        """False if the owner has changed since it was read."""
        annotations = {names.STEERING_ANNOTATION: steering.annotation(record.steering)}
        patch = {"metadata": {"resourceVersion": record.version, "annotations": annotations}}
        try:
            if not self.plane.dry_run:
                with outlined(when=record.sensitive):
                    await self.plane.client.patch(*owner, patch)
        except ApiError as error:
            if error.code == 403:
                raise KubeFedError(f"{_OWNERS_ONLY}: {error}") from None
            if error.code != 409:
                raise
            return False
        return True

    def _summary(self, record: _Record) -> Json:
        progress, newest = record.progress, releases.newest(record.progress)
        asked = steering.current(record.steering, progress)
        given = progress.strategy.waves if progress.strategy else None
        order = [*(wave.name for wave in given or []), LAST_WAVE]
        members = [
            {"name": each.name, "wave": wave, "release": each.release, "state": each.state}
            for wave in dict.fromkeys([*order, *(each.wave for each in progress.members or [])])
            for each in progress.members or []
            if each.wave == wave
        ]
        return {
            **self.key._asdict(),
            "phase": progress.phase if record.is_current else "Pending",
            "message": progress.message if record.is_current else _UNRECORDED,
            "release": progress.release,
            "source": newest.source if newest else None,
            "wave": progress.wave,
            "paused": bool(asked.paused),
            "approvedWaves": asked.approved_waves or [],
            "skippedMembers": asked.skipped_members or [],
            "undo": bool(asked.undo),
            "members": members,
        }


def _owner_reference(record: Json) -> Json:
    references: list[Json] = record["metadata"].get("ownerReferences") or [{}]
    return references[0]


async def _readable_owner(plane: ControlPlane, catalog: Catalog, record: Json) -> Named | None:
    reference = _owner_reference(record)
    for resource in (each.resource for each in catalog.served):
        if reference and (resource.group, resource.kind) == (
            group_of(reference),
            reference["kind"],
        ):
            home = Key.of(record).namespace if resource.namespaced else ""
            owner = Named(resource, Key(home, reference["name"]))
            # Whoever may edit the FleetRollout could point it at another object.
            if releases.record_key(*owner, plane.namespace) != Key.of(record):
                return None
            try:
                return owner if await plane.client.find(*owner) else None
            except ApiError as error:
                if error.code != 403:
                    raise
    return None


def _check_rolls_out(named: Named, obj: Json) -> None:
    if mark := dig(obj, "metadata", "annotations", names.RELEASED_BY_ANNOTATION):
        record = Key.parse(mark)
        raise KubeFedError(
            f"{named} is rolled out together with other objects; "
            f"name fleetrollout/{record.name} in namespace {record.namespace}"
        )
    is_recorded = dig(obj, "metadata", "annotations", names.RECORD_ANNOTATION)
    if dig(obj, "spec", "rollout") is None and not is_recorded:
        raise KubeFedError(f"{named} has no spec.rollout, so a change reaches all members at once")
