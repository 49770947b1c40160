"""Which rules decide the health of one type's copies in one member."""

from dataclasses import dataclass, field

from kubefed_py.api.codes import State
from kubefed_py.api.typeconfig import FederatedType, HealthExpressions
from kubefed_py.objects import Json
from kubefed_py.status.health import TERMINATING, Health
from kubefed_py.status.health.builtin import assess
from kubefed_py.status.health.conventions import assess_custom
from kubefed_py.status.health.expectation import StatusExpectation, is_built_in
from kubefed_py.status.health.expressions import CelHealthCheck


@dataclass(frozen=True)
class HealthChecker:
    """Assesses the health of one type's copies, with what their member has said of the type."""

    kind: FederatedType
    expectation: StatusExpectation = field(default_factory=StatusExpectation)
    late_binding: frozenset[str] = frozenset()
    """The StorageClasses that wait for a claim's first consumer."""
    clock_offset: float = 0
    """By how many seconds the member's clock is ahead of ours."""

    def assess(self, obj: Json, own: HealthExpressions | None = None) -> Health:
        """Return a copy's health. Its federated object's `own` expressions beat the type's."""
        if is_built_in(self.kind.target):
            usual = assess(obj, self.late_binding)
        else:
            usual = assess_custom(obj, self.expectation)
        if usual.lapses_at is not None:  # it was counted from one of the member's timestamps
            usual = usual._replace(lapses_at=usual.lapses_at - self.clock_offset)
        if "deletionTimestamp" in obj["metadata"]:
            health = TERMINATING
        elif own:
            health = CelHealthCheck.of(own).assess(obj, "its federated object's")
        elif self.kind.health:
            health = CelHealthCheck.of(self.kind.health).assess(obj, "its type's")
        else:
            return usual
        idle = usual.idle and health.state is State.HEALTHY
        return health._replace(idle=idle).counting(usual.ready, usual.desired)
