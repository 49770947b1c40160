"""How often one object's status may be written."""

from typing import NamedTuple

WINDOW = 0.5
"""The least time between two writes, in seconds."""
BURST = 10
"""How many writes a generation gets at that pace."""
SUSTAINED = 5.0
"""The time between writes once those are used up, as when health flaps. Calm earns them back."""


class Pace(NamedTuple):
    """The rate limit on one object's status writes: a token bucket for each generation."""

    generation: int
    last_write: float
    paid_until: float
    """When the bucket is full again."""

    def wait(self, generation: int, now: float) -> float:
        """Return the seconds until the next write is allowed. Zero or less means now."""
        window = self.last_write + WINDOW
        debt = self.paid_until - (BURST - 1) * SUSTAINED
        return (max(window, debt) if generation == self.generation else window) - now


def after_write(pace: Pace | None, generation: int, now: float) -> Pace:
    """Return the limit after a write. `pace` is None before the first."""
    owed = pace.paid_until if pace and pace.generation == generation else now
    return Pace(generation, now, max(owed, now) + SUSTAINED)
