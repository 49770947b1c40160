"""A FleetKustomization's CEL: `healthCheckExprs` and `dependsOn[].readyExpr`, as in Flux."""

from collections.abc import Sequence
from functools import lru_cache

from kubefed_py.api.model import FieldError
from kubefed_py.api.typeconfig import HealthExpressions
from kubefed_py.cel.predicate import EvaluationError, Predicate
from kubefed_py.objects import Json, Resource
from kubefed_py.status.health.expressions import CelHealthCheck

# All are compiled in one go, which holds up the event loop.
_MOST_EXPRESSIONS = 100
_MOST_CHARACTERS = 16384


class CustomHealthCheck(HealthExpressions):
    """CEL expressions that judge the health of one kind."""

    api_version: str
    """The API version of the copies. Only its group is compared."""
    kind: str | None = None
    """The default is every kind of the group that has no entry of its own."""

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.api_version.rpartition("/")[0], self.kind or ""

    @property
    def expressions(self) -> HealthExpressions:
        return HealthExpressions.parse(self.to_json())


def check(health: Sequence[CustomHealthCheck], ready: Sequence[str | None]) -> None:
    """Raise InvalidError unless all can be used. `ready` has each dependency's `readyExpr`."""
    given = [*ready, *(text for h in health for text in (h.current, h.in_progress, h.failed))]
    lengths = [len(text) for text in given if text]
    if len(lengths) > _MOST_EXPRESSIONS or sum(lengths) > _MOST_CHARACTERS:
        raise FieldError(
            "spec",
            f"healthCheckExprs and dependsOn have over {_MOST_EXPRESSIONS} expressions, or "
            f"over {_MOST_CHARACTERS} characters of them; use fewer",
        )
    positions: dict[tuple[str, str], int] = {}
    for position, each in enumerate(health):
        field = f"spec.healthCheckExprs[{position}]"
        if (first := positions.setdefault(each.group_kind, position)) != position:
            raise FieldError(field, f"has the group and kind of entry {first}; keep one")
        if error := CelHealthCheck.of(each.expressions, field).error:
            raise FieldError(error.path, error.problem)
    for position, expression in enumerate(ready):
        if expression:
            _readiness(expression, position)


def health_of(target: Resource, health: Sequence[CustomHealthCheck]) -> HealthExpressions | None:
    """Return the expressions for the kind, or else those for its group."""
    entries = {each.group_kind: each for each in health}
    found = entries.get((target.group, target.kind)) or entries.get((target.group, ""))
    return found.expressions if found else None


def why_not_ready(expression: str, position: int, dependency: Json, dependent: Json) -> str | None:
    """Return why the dependency at `position` fails its `readyExpr`, or None if it passes."""
    predicate = _readiness(expression, position)
    try:
        is_ready = predicate.holds_for({"dep": dependency, "self": dependent})
    except EvaluationError as error:
        return f"is not ready: {error}"
    return None if is_ready else f"is not ready: {predicate.field} is false for it"


@lru_cache(maxsize=256)
def _readiness(expression: str, position: int) -> Predicate:
    return Predicate(expression, f"spec.dependsOn[{position}].readyExpr", {"dep", "self"})
