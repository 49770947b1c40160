"""What shards must agree on for each member: that they have paused, and how many copies go."""

import asyncio
import time
from collections.abc import Set
from contextlib import closing
from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.api.holds import Tally
from kubefed_py.controllers.clusters import ClusterController
from kubefed_py.controllers.feature import Feature
from kubefed_py.features.shards.notes import Notes
from kubefed_py.kube.metadata import Annotations
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.plan.data import CopyId
from kubefed_py.telemetry.logs import log

_PATIENCE = 30.0


class ShardCoordinator(Feature):
    """Keeps this shard's note on each KubeFedCluster, and reads those of the others."""

    def __init__(self, clusters: ClusterController) -> None:
        self._clusters = clusters
        self._queue: WorkQueue[str] = WorkQueue("shardnotes", self._note_pause, workers=4)

    async def run(self) -> None:
        with closing(self._queue):
            await asyncio.Event().wait()

    def has_paused(self, member: str) -> bool:
        return self.notes(member).others_have_paused

    def cluster_changed(self, member: str) -> None:
        if not self._clusters.shard.is_first:
            self._queue.add(member)

    def poll(self, member: str) -> "Poll":
        return Poll(self, member)

    def notes(self, member: str) -> Notes:
        text = self._clusters.annotation(member, names.SHARD_NOTES_ANNOTATION)
        return Notes.read(text, self._clusters.shard)

    async def note(self, member: str, **changes: int) -> None:
        """Change fields of our own note. Raise ConflictError if our view of the notes is stale."""
        text = self.notes(member).text_with(**changes)
        await self._clusters.annotate(member, {names.SHARD_NOTES_ANNOTATION: text})

    async def _note_pause(self, member: str) -> None:
        paused = self._clusters.is_paused(member)
        if member in self._clusters.joined and self.notes(member).own.paused != paused:
            await self.note(member, paused=paused)


@dataclass
class Poll:
    """Asks the other shards how many removals they face in one member."""

    coordinator: ShardCoordinator
    member: str
    asked_for: Set[CopyId] = frozenset()
    """The removals that the open question is about. The answers say nothing of later ones."""
    _number: int = 0
    _opened: float = 0.0

    @property
    def has_news(self) -> bool:
        """Whether another shard has asked us, or all have answered."""
        notes = self.coordinator.notes(self.member)
        return notes.owes_answer or bool(self.asked_for and not notes.silent(self._number))

    async def count(self, own: Tally, passing: Set[CopyId]) -> Tally | None:
        """Return what the other shards face. If any of ours would pass, None until all answer."""
        coordinator, member = self.coordinator, self.member
        notes = coordinator.notes(member)
        is_asked = passing & self.asked_for and notes.own.poll >= self._number
        if passing and not is_asked:
            await coordinator.note(member, poll=notes.latest_poll + 1, **own._asdict())
            self.asked_for, self._number = passing, notes.latest_poll + 1
            self._opened = time.monotonic()
            return None
        if notes.owes_answer:
            await coordinator.note(member, poll=notes.latest_poll, **own._asdict())
            notes = coordinator.notes(member)
        if passing and (silent := notes.silent(self._number)):
            if time.monotonic() - self._opened >= _PATIENCE:
                log.warning(
                    "removals wait for shards that do not answer", member=member, shards=silent
                )
            return None
        return notes.others_tally

    def after_removing(self, count: int) -> Annotations:
        notes = self.coordinator.notes(self.member)
        left = max(notes.own.removals - count, 0)
        return {names.SHARD_NOTES_ANNOTATION: notes.text_with(removals=left)}

    def close(self) -> None:
        self.asked_for = frozenset()
