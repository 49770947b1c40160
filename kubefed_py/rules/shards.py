"""Which process serves which namespace, and what the processes tell each other of a member."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.objects import Json
from kubefed_py.rules.removals import Tally


@dataclass(frozen=True, slots=True)
class Shard:
    index: int = 0
    count: int = 1
    system_namespace: str = names.SYSTEM_NAMESPACE

    @property
    def is_first(self) -> bool:
        """The first shard also does all that belongs to no namespace."""
        return self.index == 0

    @property
    def lease_name(self) -> str:
        part = f"-{self.index + 1}-of-{self.count}" if self.count > 1 else ""
        return names.LEASE_NAME + part

    def owns(self, namespace: str) -> bool:
        """The hash may never change: two releases serve one fleet during an update."""
        # The system namespace keeps the FleetRollouts of cluster-scoped objects.
        if self.count == 1 or namespace in ("", self.system_namespace):
            return self.is_first
        digest = hashlib.sha256(namespace.encode()).digest()
        return int.from_bytes(digest[:8]) % self.count == self.index

    def keeps(self, obj: Json) -> bool:
        return self.owns(obj["metadata"].get("namespace", ""))

    def keeps_namespace(self, namespace: Json) -> bool:
        return self.owns(namespace["metadata"]["name"])


def split(count: int, system_namespace: str) -> list[Shard]:
    return [Shard(index, count, system_namespace) for index in range(count)]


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
        """Notes that are damaged, or from another number of shards, count as blank."""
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
        """The shards, counted from 1, that have yet to answer."""
        return [number for number, note in enumerate(self.notes, 1) if note.poll < poll]

    def text_with(self, **changes: Any) -> str:
        """What to store for a change to our own note."""
        notes = list(self.notes)
        notes[self.index] = self.own._replace(**changes)
        return orjson.dumps([list(note) for note in notes]).decode()
