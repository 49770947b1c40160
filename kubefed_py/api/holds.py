"""Held removals and their approvals, and the counts by which too many removals are held."""

import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.codes import HoldReason
from kubefed_py.objects import Json, timestamp

MOST_NAMED = 200
"""How many objects of a loss status names."""
MANY = 10
"""From this many on, deselecting most of a member's copies is likely a mistake."""
_ANY = sys.maxsize


class Loss(NamedTuple):
    """What would go with a copy, and could not be brought back from the host."""

    objects: tuple[str, ...] = ()
    """Each as `Kind name`, data first. Past a limit they are only counted."""
    data: int = 0
    total: int = 0
    newest: str = ""
    """The latest `creationTimestamp` among them."""
    unlisted: tuple[str, ...] = ()
    """The types that could not be listed."""

    @classmethod
    def read(cls, stored: Json) -> "Loss":
        return cls(
            tuple(stored.get("objects") or ()),
            stored.get("data", 0),
            stored.get("total", 0),
            stored.get("newest", ""),
            tuple(stored.get("unlisted") or ()),
        )

    def to_json(self, most_named: int = MOST_NAMED) -> Json:
        fields = {**self._asdict(), "objects": list(self.objects[:most_named])}
        fields["unlisted"] = list(self.unlisted)
        return {name: value for name, value in fields.items() if value or name == "total"}


class HeldRemoval(NamedTuple):
    """Why a copy's removal waits for a person, and what would be lost."""

    reason: HoldReason
    message: str
    loss: Loss | None
    """None if the CRD has no room for it."""


class Approval(NamedTuple):
    """How much a person has agreed to lose in one member. The default is anything."""

    data: int = _ANY
    total: int = _ANY
    unlisted: str = "*"
    """A checksum of the types that could not be listed. No other may be missing."""
    newest: str = "9999"

    @classmethod
    def of(cls, loss: Loss | None, now: datetime) -> "Approval":
        """Return the approval of just this loss or, if it is not known, of all up to `now`."""
        if loss is None:
            return cls(newest=timestamp(now))
        return cls(loss.data, loss.total, _checksum(loss.unlisted), loss.newest)

    def covers(self, loss: Loss) -> bool:
        """Whether the loss is no more, and no newer, than was approved."""
        return (
            loss.data <= self.data
            and loss.total <= self.total
            and (not loss.unlisted or self.unlisted in ("*", _checksum(loss.unlisted)))
            and loss.newest <= self.newest
        )


def _checksum(types: tuple[str, ...]) -> str:
    return f"{zlib.crc32(','.join(types).encode()):x}"


def read_approvals(annotation: str) -> dict[str, Approval]:
    """Return the approvals in an annotation, by member.

    Each entry is `MEMBER` or `MEMBER/DATA/TOTAL/UNLISTED/NEWEST`. No other counts.
    """
    approvals = {}
    for entry in filter(None, annotation.split(",")):
        member, *bounds = entry.split("/")
        if not bounds:
            approvals[member] = Approval()
            continue
        with suppress(ValueError):
            data, total, unlisted, newest = bounds
            approvals[member] = Approval(int(data), int(total), unlisted, newest)
    return approvals


def write_approvals(approvals: Mapping[str, Approval]) -> str:
    """Return the annotation that `read_approvals` reads."""
    return ",".join(
        member if approval == Approval() else "/".join((member, *map(str, approval)))
        for member, approval in sorted(approvals.items())
    )


class Tally(NamedTuple):
    """Counts of one member's removals and copies, such as earlier ones or another shard's."""

    removals: int = 0
    deselected: int = 0
    copies: int = 0
    """How many copies the member holds in all."""

    def is_most(self, copies: int) -> bool:
        """Whether so many copies are many, and over half of the member's."""
        return copies >= MANY and 2 * copies > self.copies

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))


def read_counts(annotation: str) -> dict[str, int]:
    """Return each member's number from `a=3,b=150`, without any entry of another form."""
    entries = (each.partition("=") for each in annotation.split(","))
    return {member: int(count[:9]) for member, _, count in entries if count.isdecimal()}


def counts_text(counts: Mapping[str, int]) -> str:
    """Return the annotation that `read_counts` reads."""
    return ",".join(f"{member}={count}" for member, count in sorted(counts.items()))
