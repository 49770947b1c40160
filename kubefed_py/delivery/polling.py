"""How often to look again at what a delivery waits for."""

import time

SOONEST, LATEST = 0.25, 15.0


def backoff(began: float) -> float:
    """Return a pause that grows with the wait, as most waits are short."""
    return min(max((time.monotonic() - began) / 4, SOONEST), LATEST)
