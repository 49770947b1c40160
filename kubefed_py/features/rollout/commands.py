"""What `kubefedctl rollout` does. It writes nothing but an annotation on the rollout's owner."""

from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.federated import is_sensitive
from kubefed_py.api.rollout import LAST_WAVE, ROLLOUTS, FleetRolloutSpec, FleetRolloutStatus, Phase
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.watching import watch_objects
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout import releases, specs
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ConflictError, ForbiddenError
from kubefed_py.kube.metadata import annotate
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.tasks import poll, until
from kubefed_py.objects import Json, Key, dig, group_of

_PATIENCE = 10
_OWNERS_ONLY = "only who may change a rollout's owner may steer it"
_UNRECORDED = "the latest change has yet to be recorded"

_Change = Callable[[FleetRolloutSpec, FleetRolloutStatus], FleetRolloutSpec]


class _CurrentRollout(NamedTuple):
    """A rollout as a command sees it: the FleetRollout's status, and its owner's annotation."""

    spec: FleetRolloutSpec
    status: FleetRolloutStatus
    version: str = ""
    """The owner's resourceVersion."""
    is_current: bool = False
    """The status is that of the owner's latest edit."""
    sensitive: bool = False
    recorded: FleetRolloutSpec | None = None
    """What the controller has stored of the annotation, and would put back if that were lost."""

    @classmethod
    def read(cls, shown: Json | None, owner: Json | None) -> "_CurrentRollout":
        """Read both objects. A FleetRollout that an earlier namesake has left counts as none."""
        uid = dig(owner, "metadata", "uid")
        if shown is None or uid not in (None, _owner_reference(shown).get("uid")):
            return cls(FleetRolloutSpec(), FleetRolloutStatus())
        where = f"{ROLLOUTS.kind} {Key.of(shown)}"
        status = FleetRolloutStatus.parse(shown.get("status") or {}, f"{where}: status")
        recorded = FleetRolloutSpec.parse(shown.get("spec") or {}, f"{where}: spec")
        spec = specs.read(owner) if owner else recorded
        return cls(
            spec,
            status,
            dig(owner, "metadata", "resourceVersion") or "",
            specs.has_caught_up(status, owner),
            is_sensitive(owner),
            recorded,
        )

    def covers(self, known: FleetRolloutSpec | None, asked: FleetRolloutSpec) -> bool:
        """Whether `asked` adds nothing to `known`."""
        if known is None:
            return False
        known = specs.merged(known, known, self.status)
        return specs.merged(known, asked, self.status) == known


@dataclass(frozen=True)
class Rollout:
    """One rollout, to read and to act on. Each action returns what `status` would then show."""

    plane: ControlPlane
    key: Key
    owner: HostObjectRef | None
    """None if the caller may read only the FleetRollout."""

    @classmethod
    async def find(
        cls, plane: ControlPlane, target: str, namespace: str | None = None
    ) -> "Rollout":
        """Return the rollout that `target` names: `KIND/NAME` of a FleetRollout or its owner."""
        catalog = await Catalog.for_anyone(plane)
        named = HostObjectRef.parse(plane, catalog, target, namespace)
        obj = await named.get(plane)
        if named.resource == ROLLOUTS:
            return cls(plane, named.key, await _readable_owner(plane, catalog, obj))
        _check_rolls_out(named, obj)
        return cls(plane, releases.rollout_key(*named.stored, plane.namespace), named)

    async def status(self) -> Json:
        return _summary(self.key, await self._read())

    async def follow(self, changed: Callable[[Json], None]) -> Json:
        """Return the status once it is Complete, Stopped or Undone."""
        rollout = HostObjectRef(ROLLOUTS, self.key)
        named = self.owner or rollout
        shown: Json = {}
        extents = {(each.resource, each.key.namespace) for each in (rollout, named)}
        async with aclosing(watch_objects(self.plane, extents)) as stream:
            async for view in stream:
                if named.stored not in view:
                    raise KubeFedError(f"{named} was deleted")
                owner = None
                if self.owner:
                    owner = view[self.owner.stored]
                    _check_rolls_out(self.owner, owner)
                summary = _summary(self.key, _CurrentRollout.read(view.get(rollout), owner))
                if summary != shown:
                    shown = summary
                    changed(summary)
                if summary["phase"] in (Phase.COMPLETE, Phase.STOPPED, Phase.UNDONE):
                    break
        return shown

    async def history(self) -> list[Json]:
        """Return the releases, oldest first, each with the members that have it."""
        status = (await self._read()).status
        members = status.members or []
        return [
            {
                **release.to_json(),
                "members": [m.name for m in members if m.actual_release == release.number],
            }
            for release in status.releases or []
        ]

    async def pause(self) -> Json:
        """Move no further member. That holds for any release, so it waits for none."""
        asked = await self._ask(partial(specs.paused, pause=True), at_once=True)
        return self._did(await self._confirmed(asked), "paused")

    async def resume(self) -> Json:
        """End a pause. That ends neither an undo nor a stop."""
        current = await self._confirmed(await self._ask(partial(specs.paused, pause=False)))
        return self._did(current, _resumed(current))

    async def approve(self, wave: str | None = None) -> Json:
        return await self._steer_release(partial(specs.approved, wave=wave), "approved")

    async def skip(self, members: Collection[str]) -> Json:
        change = partial(specs.skipped, members=members)
        return await self._steer_release(change, f"skips {', '.join(members)}")

    async def undo(self) -> Json:
        await self._check_nothing_was_taken_over()
        await self._check_no_decrypted_secret_is_gone()
        return await self._steer_release(specs.undone, "undone")

    async def _check_nothing_was_taken_over(self) -> None:
        """Raise if an undo would leave an object on its new revision, without what that needs."""
        status = (await self._read()).status
        newest, target = releases.newest(status), releases.last_healthy(status)
        if not (newest and target and (added := newest.objects.keys() - target.objects.keys())):
            return
        types = {kind.name: kind for kind in (await Catalog.for_anyone(self.plane)).installed()}
        for type_name, key in map(releases.referent, sorted(added)):
            if (kind := types.get(type_name)) is None:
                continue
            with suppress(ForbiddenError):  # the controller spares its copies all the same
                obj = await self.plane.client.find(kind.federated, key)
                if dig(obj, "metadata", "annotations", names.TAKEN_OVER_ANNOTATION):
                    raise KubeFedError(
                        f"{kind.federated.kind} {key} was taken over after release "
                        f"{target.number}, which has no revision of it to return to; "
                        "revert the commit instead"
                    )

    async def _check_no_decrypted_secret_is_gone(self) -> None:
        """Raise if an undo would need a Secret whose values may be in no release."""
        if not (self.owner and dig(await self.owner.get(self.plane), "spec", "decryption")):
            return
        status = (await self._read()).status
        newest, target = releases.newest(status), releases.last_healthy(status)
        dropped = target.objects.keys() - newest.objects.keys() if newest and target else ()
        types = {kind.name: kind for kind in (await Catalog.for_anyone(self.plane)).installed()}
        for type_name, key in map(releases.referent, sorted(dropped)):
            if type_name == SECRETS.name and (kind := types.get(type_name)):
                with suppress(ForbiddenError):  # the controller warns all the same
                    if await self.plane.client.find(kind.federated, key) is None:
                        raise KubeFedError(
                            f"{kind.federated.kind} {key} has been pruned, and no release keeps "
                            "what spec.decryption decrypts; revert the commit instead"
                        )

    async def _read(self) -> _CurrentRollout:
        owner = await self.owner.get(self.plane) if self.owner else None
        return _CurrentRollout.read(await self.plane.client.find(ROLLOUTS, self.key), owner)

    async def _steer_release(self, change: _Change, what: str) -> Json:
        """Give an order that holds for the newest release alone, and wait for the controller."""
        asked = await self._ask(change)
        current = await self._confirmed(asked)
        if (release := current.status.release) != asked.status.release:
            raise KubeFedError(
                f"{self.owner}: the order was for release {asked.status.release}, but release "
                f"{release} has begun since, and is not affected; see `kubefedctl rollout status`"
            )
        return self._did(current, what)

    def _did(self, current: _CurrentRollout, what: str) -> Json:
        release = f"release {current.status.release}" if current.is_current else "the rollout"
        self.plane.did(f"{self.owner}: {release} {what}")
        return _summary(self.key, current)

    async def _ask(self, change: _Change, *, at_once: bool = False) -> _CurrentRollout:
        """Write the changed spec to the owner, and return the rollout with it."""
        if (owner := self.owner) is None:
            raise KubeFedError(
                f"{_OWNERS_ONLY}, and you cannot read that of FleetRollout {self.key}"
            )

        async def attempt() -> _CurrentRollout | None:
            current = await self._read()
            if not (current.is_current or (at_once and current.version)):
                return None
            edited = current._replace(spec=change(current.spec, current.status))
            return edited if edited == current or await self._write(owner, edited) else None

        cure = "see `kubefedctl status`, and check that the controller runs"
        return await until(attempt, _PATIENCE, f"{_UNRECORDED}, so nothing was done; {cure}")

    async def _confirmed(self, edited: _CurrentRollout) -> _CurrentRollout:
        """Wait for the controller to act. Raise KubeFedError unless it has recorded the edit."""
        if self.plane.dry_run:
            return edited
        asked = edited.spec

        async def observed() -> _CurrentRollout | None:
            current = await self._read()
            is_recorded = current.covers(current.recorded, asked)
            return current if is_recorded and specs.is_observed(asked, current.status) else None

        with suppress(TimeoutError):
            return await poll(observed, _PATIENCE)
        current = await self._read()
        if current.covers(current.recorded, asked):  # an undo takes as long as pods take to start
            self.plane.report("the controller has recorded the order, and is still carrying it out")
            return current
        if not current.covers(current.spec, asked):
            raise KubeFedError(
                f"{self.owner}: the order was overwritten before a controller confirmed it; "
                "see `kubefedctl rollout status`, and run this command again"
            )
        raise KubeFedError(
            f"{self.owner}: the order is stored, but no controller has confirmed it in "
            f"{_PATIENCE}s, so it may not be in effect, and a `kubectl replace` of the object "
            "would lose it; check that the controller runs, and run this command again"
        )

    async def _write(self, owner: HostObjectRef, current: _CurrentRollout) -> bool:
        """Annotate the owner. Return False if it has changed since it was read."""
        annotations = {names.STEERING_ANNOTATION: specs.annotation(current.spec)}
        try:
            if not self.plane.dry_run:
                with redacted(when=current.sensitive):
                    await annotate(self.plane.client, *owner.stored, current.version, annotations)
        except ForbiddenError as error:
            raise KubeFedError(f"{_OWNERS_ONLY}: {error}") from None
        except ConflictError:
            return False
        return True


def rollout_summary(shown: Json, owner: Json | None) -> Json:
    """Return what `Rollout.status` gives for a FleetRollout and its owner."""
    return _summary(Key.of(shown), _CurrentRollout.read(shown, owner))


def _resumed(current: _CurrentRollout) -> str:
    """Return what ending a pause has done to the release."""
    if specs.current(current.spec, current.status).undo:
        return "is not paused, but stays undone until the next change"
    if current.status.phase == Phase.STOPPED:
        return "is not paused, but stays stopped"
    return "resumed"


def _summary(key: Key, current: _CurrentRollout) -> Json:
    status, newest = current.status, releases.newest(current.status)
    spec = specs.current(current.spec, status)
    given = status.strategy.waves if status.strategy else None
    order = [*(wave.name for wave in given or []), LAST_WAVE]
    members = [
        {"name": each.name, "wave": wave, "release": each.actual_release, "state": each.state}
        for wave in dict.fromkeys([*order, *(each.wave for each in status.members or [])])
        for each in status.members or []
        if each.wave == wave
    ]
    return {
        **key._asdict(),
        "phase": status.phase if current.is_current else "Pending",
        "message": status.message if current.is_current else _UNRECORDED,
        "release": status.release,
        "source": newest.source if newest else None,
        "wave": status.wave,
        "paused": bool(spec.paused),
        "approvedWaves": spec.approved_waves or [],
        "skippedMembers": spec.skipped_members or [],
        "undo": bool(spec.undo),
        "members": members,
    }


def _owner_reference(shown: Json) -> Json:
    references: list[Json] = shown["metadata"].get("ownerReferences") or [{}]
    return references[0]


async def _readable_owner(
    plane: ControlPlane, catalog: Catalog, shown: Json
) -> HostObjectRef | None:
    """Return the FleetRollout's owner, if it exists and the caller may read it."""
    reference = _owner_reference(shown)
    if not reference:
        return None
    for resource in (each.resource for each in catalog.served):
        if resource.group == group_of(reference) and resource.kind == reference["kind"]:
            home = Key.of(shown).namespace if resource.namespaced else ""
            owner = HostObjectRef(resource, Key(home, reference["name"]))
            # Whoever may edit the FleetRollout could point it at another object.
            if releases.rollout_key(*owner, plane.namespace) != Key.of(shown):
                return None
            with suppress(ForbiddenError):
                return owner if await plane.client.find(*owner) else None
    return None


def _check_rolls_out(named: HostObjectRef, obj: Json) -> None:
    """Raise KubeFedError unless the object has a rollout of its own."""
    if mark := dig(obj, "metadata", "annotations", names.RELEASED_BY_ANNOTATION):
        key = Key.parse(mark)
        raise KubeFedError(
            f"{named} is rolled out together with other objects; "
            f"name fleetrollout/{key.name} in namespace {key.namespace}"
        )
    is_recorded = dig(obj, "metadata", "annotations", names.RECORD_ANNOTATION)
    if dig(obj, "spec", "rollout") is None and not is_recorded:
        raise KubeFedError(f"{named} has no spec.rollout, so a change reaches all members at once")
