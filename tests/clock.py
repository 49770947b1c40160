"""An event loop whose clock moves only when every task waits, and then jumps to the next timer."""

import asyncio
from functools import wraps
from selectors import DefaultSelector


class _Selector(DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return super().select(0)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def now():
    """The seconds since the test began."""
    return asyncio.get_running_loop().time()


def on_paused_clock(test):
    """Run an async test on a loop of its own, where sleeping takes no real time."""

    @wraps(test)
    def run(**arguments):
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(test(**arguments))

    return run
