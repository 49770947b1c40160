"""Telling where one change to a member ends, by the pauses between its removals."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from kubefed_py.api.holds import MANY

# The edits of one `kubectl apply` arrive one after another, and are best judged together.
LULL = 0.3
_LULL_OF_MANY = 1.0
_LONGEST_BATCH = 10.0
# Another shard may ask about a change after we have judged our part of it.
_MEMORY = 5.0


@dataclass
class Arrivals:
    """A change is judged in one batch or, if it goes on for long, in several."""

    clock: Callable[[], float] = time.monotonic
    _change: int = 0
    _size: int = 0
    _last: float = -math.inf
    _batch_began: float | None = None

    def add(self) -> int:
        """Note a new removal. Return the number of the change that it belongs to."""
        now = self.clock()
        if self._batch_began is None:
            self._batch_began = now
            if now > self._last + self._lull:
                self._change, self._size = self._change + 1, 0
        self._size += 1
        self._last = now
        return self._change

    @property
    def wait(self) -> float:
        """For how many seconds the batch may still grow."""
        if self._batch_began is None:
            return 0
        end = min(self._last + self._lull, self._batch_began + _LONGEST_BATCH)
        return max(0, end - self.clock())

    def close_batch(self) -> None:
        self._batch_began = None

    def is_current(self, change: int) -> bool:
        return change == self._change and self.clock() <= self._last + _MEMORY

    @property
    def _lull(self) -> float:
        return LULL if self._size < MANY else _LULL_OF_MANY
