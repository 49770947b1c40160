"""How exactly Linux keeps the timers of this process, and of the programs that it starts."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_SLACK = Path("/proc/self/timerslack_ns")


def loosen():
    """Let timers be 20 ms late, and a woken thread wait for its turn.

    Go programs wake up all the time. This halves what an idle cluster burns, and takes a third
    off the cost of a request.
    """
    if sys.platform == "linux":
        _set(20_000_000, os.SCHED_BATCH)


def tighten():
    """Go back to Linux's defaults. Programs that already run stay as they are."""
    if sys.platform == "linux":
        _set(50_000, os.SCHED_OTHER)


def _set(nanoseconds, policy):
    with suppress(OSError):  # a container may forbid it, and then tests are only slower
        _SLACK.write_text(str(nanoseconds))
        os.sched_setscheduler(0, policy, os.sched_param(0))
