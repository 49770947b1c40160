"""Health by CEL expressions, with the meaning of Flux's `healthCheckExprs`."""

from dataclasses import dataclass
from functools import lru_cache

from kubefed_py.api.codes import State
from kubefed_py.api.model import FieldError
from kubefed_py.api.typeconfig import HealthExpressions
from kubefed_py.cel.predicate import EvaluationError, Predicate
from kubefed_py.objects import Json, dig
from kubefed_py.status.health import HEALTHY, OUTDATED, Health, progressing

_CURE = "if that lasts, check its controller, and the expression"


@dataclass(frozen=True)
class CelHealthCheck:
    """Compiled expressions in the order in which they are tried, each with the health it means."""

    field: str
    steps: tuple[tuple[Predicate, Health], ...] = ()
    error: FieldError | None = None
    """Why the expressions cannot be used. Nothing is healthy then."""

    @staticmethod
    @lru_cache(maxsize=256)
    def of(expressions: HealthExpressions, field: str = "spec.health") -> "CelHealthCheck":
        """Compile `expressions`, found at `field`. All who ask share the result."""
        steps = []
        try:
            for name, expression, state in (
                ("inProgress", expressions.in_progress, State.PROGRESSING),
                ("failed", expressions.failed, State.FAILED),
            ):
                if expression:
                    health = Health(state, state.value, f"{field}.{name} is true for it")
                    steps.append((Predicate(expression, f"{field}.{name}"), health))
            steps.append((Predicate(expressions.current, f"{field}.current"), HEALTHY))
        except FieldError as error:
            # A new one, since the cache would keep the frames of its traceback.
            return CelHealthCheck(field, error=FieldError(error.path, error.problem))
        return CelHealthCheck(field, tuple(steps))

    def assess(self, obj: Json, whose: str) -> Health:
        """Return a copy's health. `whose` says where the expressions are, such as "its type's"."""
        if self.error:
            return progressing("InvalidHealthCheck", f"{whose} {self.error}")
        observed = dig(obj, "status", "observedGeneration")
        if isinstance(observed, int) and observed != obj["metadata"].get("generation", observed):
            return OUTDATED
        try:
            for predicate, health in self.steps:
                if predicate.holds_for(obj):
                    return health
        except EvaluationError as error:
            return progressing("HealthCheckError", f"{error}; {_CURE}")
        return progressing("Progressing", f"{self.field}.current is not true for it; {_CURE}")
