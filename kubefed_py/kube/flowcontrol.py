"""When to send a request: rate limits, backoff, and a server's `Retry-After`."""

import asyncio
import math
import random
import re
from collections.abc import Sequence

LONGEST_WAIT = 30.0
_MOST_RETRIES = 10
_SECONDS = re.compile(r"[0-9]{1,18}")


class TokenBucket:
    """A rate limit: tokens come at a steady rate, and up to `burst` of them are saved."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._rate = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._filled_at = -math.inf

    def take(self) -> bool:
        """Take a token if one is there."""
        self._refill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    async def wait(self) -> None:
        """Take a token, waiting for it behind earlier callers."""
        self._refill()
        self._tokens -= 1
        if self._tokens < 0:
            try:
                await asyncio.sleep(-self._tokens / self._rate)
            except asyncio.CancelledError:
                self._tokens += 1  # or callers that gave up would still delay all later ones
                raise

    def _refill(self) -> None:
        now = asyncio.get_running_loop().time()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Return a wait that doubles with each failure, with jitter so that waiters spread out."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.8, 1.2)


def next_wait(
    code: int,
    retry_after: str,
    waits: Sequence[float],
    timeout: float,
    longest: float = LONGEST_WAIT,
) -> float | None:
    """Return the seconds to wait before another try, or None to give up.

    As in client-go, the verb does not matter. `waits` are the earlier results for this request.
    Together they stay within its `timeout`, so that a health probe still fails in time.
    """
    if _SECONDS.fullmatch(retry_after) and (code == 429 or code >= 500):
        wait = min(int(retry_after), longest)
    elif code == 429:  # a gateway's may name no time
        wait = min(1, longest)
    else:
        return None
    return wait if len(waits) < _MOST_RETRIES and sum(waits) + wait <= timeout else None
