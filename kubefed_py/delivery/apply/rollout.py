"""Hands a delivery's releases to the rollout controller, and reads their progress."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.api.rollout import FleetRolloutStatus, Phase, RolloutSpec
from kubefed_py.delivery.apply import history, ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.delivery.models import NotYetError, RunReason, failing_as
from kubefed_py.delivery.results import RunResult
from kubefed_py.features.rollout import specs
from kubefed_py.features.rollout.controller import NewRelease, Rollouts
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.features.rollout.storage import Owner
from kubefed_py.objects import Json, Key, dig


@dataclass(frozen=True)
class RolloutClient:
    """One delivery's access to its FleetRollout. Every method raises StepError."""

    rollouts: Rollouts
    obj: Json
    writer: HostWriter

    @property
    def owner(self) -> Owner:
        return Owner(self.writer.owner.resource, self.writer.owner.key, self.obj["metadata"]["uid"])

    @property
    def key(self) -> Key:
        """That of the FleetRollout."""
        return self.rollouts.key_of(self.owner.resource, self.owner.key)

    @property
    def snapshot(self) -> RolloutSnapshot | None:
        """How its rollout stands. None without one, or if an earlier owner left it."""
        states = self.rollouts.states
        snapshot = states.snapshot(self.key) if states.get(self.key) else None
        return snapshot if snapshot and snapshot.owner == self.owner.uid else None

    @property
    def phase(self) -> str | None:
        return self.snapshot.status.phase if self.snapshot else None

    def progress(self) -> FleetRolloutStatus:
        if snapshot := self.rollouts.states.snapshot(self.key):
            return snapshot.status
        raise NotYetError(RunReason.PROGRESSING, "the host's FleetRollouts have yet to be read")

    def release_of(self, built: Objects, stored: Objects) -> dict[str, bytes]:
        """Return the release that the `built` objects make, given how the host has them."""
        # One that is being deleted has the revision with which it will be made anew.
        objects = {a: built[a] if ownership.is_terminating(o) else o for a, o in stored.items()}
        return history.release_of(objects, self.key, self.writer.types)

    def progress_towards(self, release: Mapping[str, bytes]) -> FleetRolloutStatus | None:
        """Return the rollout's progress, if members are moving to `release`."""
        return self.progress() if self.is_newest(release) and self.phase != Phase.UNDONE else None

    def has_undone(self, release: Mapping[str, bytes]) -> bool:
        return history.has_undone(self.snapshot, self.owner.uid, release)

    def is_newest(self, release: Mapping[str, bytes]) -> bool:
        return history.is_recorded(self.snapshot, self.owner.uid, release)

    def undone_release(self) -> int | None:
        """Return the newest release's number if an undo of it is ordered, even if not yet begun."""
        progress, state = self.progress(), self.rollouts.states.get(self.key)
        with failing_as(RunReason.INVALID_SPEC):
            spec = specs.read(self.obj)
        if state and state.owner.uid == self.owner.uid:
            spec = specs.merged(state.spec, spec, progress)
        return progress.release if specs.current(spec, progress).undo else None

    def submit(
        self,
        strategy: RolloutSpec | None,
        release: Mapping[str, bytes],
        revision: str,
        candidates: Objects,
    ) -> RunResult | None:
        """Have the release rolled out. Return what it waits for, or None once it is complete."""
        had_rollout = dig(self.obj, "metadata", "annotations", names.RECORD_ANNOTATION)
        if strategy or had_rollout or self.rollouts.states.get(self.key):
            dropped = {
                self.name_of(a): ownership.without_content(live) for a, live in candidates.items()
            }
            self.rollouts.submit(
                NewRelease(self.owner, strategy, release, revision, dropped=dropped)
            )
        if strategy is None:
            return None
        return history.awaited(self.rollouts.states.snapshot(self.key), self.owner.uid, release)

    async def record_what_runs(self, strategy: RolloutSpec, listed: Collection[Address]) -> None:
        """Make what is healthy release 1, for an undo. Raises NotYetError until that is done."""
        if not listed or (self.snapshot and self.snapshot.status.releases):
            return
        running = {
            name: live
            for address, live in (await self.writer.owned(listed)).items()
            if (name := self.name_of(address))
            and not (ownership.is_being_pruned(live) or ownership.is_terminating(live))
        }
        if before := history.first_release(running):
            self.rollouts.submit(NewRelease(self.owner, strategy, before[0], before=before))
            if (snapshot := self.rollouts.states.snapshot(self.key)) and snapshot.error:
                raise NotYetError(RunReason.RECONCILIATION_FAILED, snapshot.error)
            raise NotYetError(RunReason.PROGRESSING, "recording what runs as the first release")

    async def mark_as_pruned(self, candidates: Objects) -> Objects:
        """Mark them as being pruned, so that a member's turn ends only when it has lost them."""
        progress = self.progress()

        def marked(address: Address, live: Json) -> Json:
            if ownership.is_emptied(live) or not history.is_named(progress, self.name_of(address)):
                return live
            return ownership.released_by(ownership.pruned_from(live, ()), str(self.key))

        return await self.writer.edit_each(candidates, marked)

    def to_bring_back(self, placement: Json | None) -> Objects:
        """Return what an undo has returned to, and the build lacks."""
        snapshot = self.snapshot
        state = self.rollouts.states.get(self.key)
        if not (snapshot and state):
            return {}
        types = self.writer.types
        return history.to_bring_back(snapshot, state.dropped, placement, self.writer.owner, types)

    def is_proven(self, address: Address, spec: Json) -> bool:
        """Whether this is the last spec of the object that has passed every wave."""
        return history.is_proven(self.progress(), self.name_of(address), spec)

    def name_of(self, address: Address) -> str:
        """Return how a release names the object, or "" if its type has been disabled."""
        return history.name_of(address, self.writer.types)
