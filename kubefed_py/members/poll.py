"""Asking the other shards how many removals they face in one member."""

import time
from collections.abc import Set
from dataclasses import dataclass

from kubefed_py.members.hostview import HostView
from kubefed_py.rules.contents import CopyId
from kubefed_py.rules.removals import Tally
from kubefed_py.telemetry.logs import log

PATIENCE = 30.0


@dataclass
class Poll:
    host: HostView
    member: str
    asked_for: Set[CopyId] = frozenset()
    """The removals that the open question is about. The answers say nothing of later ones."""
    _number: int = 0
    _opened: float = 0.0

    @property
    def has_news(self) -> bool:
        """Whether another shard has asked us, or all have answered."""
        notes = self.host.notes(self.member)
        return notes.owes_answer or bool(self.asked_for and not notes.silent(self._number))

    async def count(self, own: Tally, passing: Set[CopyId]) -> Tally | None:
        """What the other shards face. If any of ours would pass, None until each has counted."""
        host, member = self.host, self.member
        notes = host.notes(member)
        is_asked = passing & self.asked_for and notes.own.poll >= self._number
        if passing and not is_asked:
            await host.note_removals(member, notes.latest_poll + 1, own)
            self.asked_for, self._number = passing, notes.latest_poll + 1
            self._opened = time.monotonic()
            return None
        if notes.owes_answer:
            await host.note_removals(member, notes.latest_poll, own)
            notes = host.notes(member)
        if passing and (silent := notes.silent(self._number)):
            if time.monotonic() - self._opened >= PATIENCE:
                log.warning(
                    "removals wait for shards that do not answer", member=member, shards=silent
                )
            return None
        return notes.others_tally

    def close(self) -> None:
        self.asked_for = frozenset()
