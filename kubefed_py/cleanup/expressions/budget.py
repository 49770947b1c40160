"""The errors of evaluating a policy on one object, and the bound on the work it may take."""

from typing import Any

from kubefed_py.errors import KubeFedError

_UNITS = 150_000
_CHARACTERS_PER_UNIT = 32


class PolicyEvaluationError(KubeFedError):
    """The policy cannot be evaluated on an object, which therefore stays.

    The text never holds an object's values.
    """


class ExpressionError(PolicyEvaluationError):
    """An expression does not fit its data. A variable's `default` may stand in for it."""


class Budget:
    """The work left for one object, in units of about a microsecond.

    It counts instead of timing, so that a preview and a sweep have the same outcome.
    """

    def __init__(self) -> None:
        self._left = _UNITS

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise PolicyEvaluationError("takes too much work for one object; simplify it")

    def spend_on_text(self, length: int) -> None:
        self.spend(1 + length // _CHARACTERS_PER_UNIT)

    def weigh(self, value: Any) -> None:
        """Spend the cost of a walk over `value`, which shared parts can make very large."""
        waiting = [value]
        while waiting:
            each = waiting.pop()
            if isinstance(each, str):
                self.spend_on_text(len(each))
            elif isinstance(each, dict):
                self.spend(len(each))
                waiting += [*each, *each.values()]
            elif isinstance(each, list):
                self.spend(len(each))
                waiting += each
