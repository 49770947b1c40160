"""Waiting on conditions."""

import asyncio
import time

import pytest

from kubefed_py.kube.errors import RequestError

TIMEOUT = 60
_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 0.5


async def eventually(check, timeout=TIMEOUT):
    """Call `check` until its assertions hold, and return its result."""
    began = time.monotonic()
    while True:
        try:
            return await check()
        except (AssertionError, RequestError, pytest.fail.Exception):  # `pytest.raises` is one too
            waited = time.monotonic() - began
            if waited > timeout:
                raise
        # Asking ever less often keeps many waiters from slowing down what they wait for.
        await asyncio.sleep(min(_SHORTEST_PAUSE + waited / 3, _LONGEST_PAUSE))


async def consistently(check, seconds=2.0):
    """Assert that `check` keeps holding. Only a window of time can show that nothing happens."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        await check()
        await asyncio.sleep(0.1)
    await check()


async def still(check, seconds=2.0):
    """Like `consistently`, for a check that cannot hold again once it has failed.

    A server's counters are such a thing, and reading them is costly.
    """
    await asyncio.sleep(seconds)
    await check()
