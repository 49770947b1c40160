"""Soaks and deadlines, measured so that no step of the wall clock can end one.

A process counts on its monotonic clock, and now and then stores how far it has come. Its successor
goes on from there. It cannot tell downtime from a stepped clock, so it counts neither.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

_FIRST_SAVE = 30.0
"""A process that lives this many seconds passes something on. Later saves are further apart."""
_MOST_LOST = 0.1
"""The share of a soak or a deadline that a restart may count again."""


class Moment(NamedTuple):
    """One reading of both clocks."""

    wall: datetime
    """Only for people to read."""
    monotonic: float


class TimerStatus(NamedTuple):
    """What a rollout's status keeps of one timer: when it started, and the seconds that passed."""

    since: str
    elapsed: int | None = None

    @classmethod
    def read(cls, since: str | None, elapsed: int | None) -> "TimerStatus | None":
        """Return the timer in a member's or a wave's status, if one runs."""
        return cls(since, elapsed) if since else None


class _Start(NamedTuple):
    """When this process took a timer up, and how many seconds it showed then."""

    monotonic: float
    elapsed: int


Timers = Mapping[tuple[str, str], _Start]
"""What a process remembers of one rollout's timers, by what is timed and since when."""


class Stopwatch:
    """Reads a rollout's timers at one moment."""

    def __init__(self, now: Moment, timers: Timers) -> None:
        self._now = now
        self._timers = dict(timers)
        self.recheck_after: float | None = None
        """The seconds until a timer that was read ends, or is to be stored again."""

    def start(self, name: str) -> TimerStatus:
        timer = TimerStatus(self._now.wall.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
        self._timers[name, timer.since] = _Start(self._now.monotonic, 0)
        return timer

    def read(self, name: str, timer: TimerStatus, limit: float) -> tuple[TimerStatus, bool]:
        """Return the timer to store, and whether `limit` seconds have passed."""
        saved = timer.elapsed or 0
        start = self._timers.setdefault((name, timer.since), _Start(self._now.monotonic, saved))
        elapsed = start.elapsed + self._now.monotonic - start.monotonic
        if elapsed >= limit:
            return timer._replace(elapsed=max(saved, math.ceil(limit)) or None), True

        def next_save() -> int:
            pause = min(max(saved - start.elapsed, _FIRST_SAVE), limit * _MOST_LOST)
            return saved + math.ceil(pause)

        if elapsed >= next_save():
            saved = math.floor(elapsed)
        wait = min(next_save(), limit) - elapsed
        self.recheck_after = min(wait, self.recheck_after or wait)
        return timer._replace(elapsed=saved or None), False

    def timers(self, running: Iterable[tuple[str, str]]) -> Timers:
        """Return what to remember of the timers that are still running."""
        return {each: self._timers[each] for each in running if each in self._timers}
