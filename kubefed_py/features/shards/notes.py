"""What the shards tell each other of a member, in an annotation on its KubeFedCluster."""

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import orjson

from kubefed_py.api.holds import Tally
from kubefed_py.api.shards import Shard


class Note(NamedTuple):
    """What one shard says of one member."""

    poll: int = 0
    """The latest poll that it has opened or answered."""
    removals: int = 0
    """How many copies waited at its gate then, less those that it has let go since."""
    paused: bool = False
    deselected: int = 0
    """How many of those were deselected."""
    copies: int = 0
    """How many copies it had in the member."""


@dataclass(frozen=True, slots=True)
class Notes:
    """Every shard's note, as one of them sees it.

    A shard that wants to remove copies opens a poll, by a number above all others. Each other
    shard then counts its own removals afresh, and answers with that number.
    """

    index: int
    notes: tuple[Note, ...]

    @classmethod
    def read(cls, text: str | None, shard: Shard) -> "Notes":
        """Read the annotation. One that is damaged, or for another number of shards, is blank."""
        with suppress(ValueError, TypeError):
            notes = tuple(
                Note(int(poll), int(removals), bool(paused), *map(int, rest))
                for poll, removals, paused, *rest in orjson.loads(text or "[]")
            )
            if len(notes) == shard.count and all(0 <= n < 2**53 for e in notes for n in e):
                return cls(shard.index, notes)
        return cls(shard.index, (Note(),) * shard.count)

    @property
    def own(self) -> Note:
        return self.notes[self.index]

    @property
    def latest_poll(self) -> int:
        return max(note.poll for note in self.notes)

    @property
    def owes_answer(self) -> bool:
        return self.own.poll < self.latest_poll

    @property
    def others_tally(self) -> Tally:
        others = (note for index, note in enumerate(self.notes) if index != self.index)
        tallies = (Tally(note.removals, note.deselected, note.copies) for note in others)
        return reduce(Tally.plus, tallies, Tally())

    @property
    def others_have_paused(self) -> bool:
        return all(note.paused for index, note in enumerate(self.notes) if index != self.index)

    def silent(self, poll: int) -> list[int]:
        """Return the shards, counted from 1, that have yet to answer."""
        return [number for number, note in enumerate(self.notes, 1) if note.poll < poll]

    def text_with(self, **changes: Any) -> str:
        """Return the annotation with a change to our own note."""
        notes = list(self.notes)
        notes[self.index] = self.own._replace(**changes)
        return orjson.dumps([list(note) for note in notes]).decode()
