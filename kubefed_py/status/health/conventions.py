"""The health of a custom resource, by the conventions in which controllers report."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.codes import State
from kubefed_py.objects import Json, dig, maps_in
from kubefed_py.status.health import (
    HEALTHY,
    OUTDATED,
    SUSPENDED,
    UPDATING,
    Health,
    progressing,
    quote,
)
from kubefed_py.status.health.expectation import StatusExpectation

TIME_TO_REPORT = 20
"""The seconds that a controller which names no generation gets, to report on a change."""

# Conditions that must be True if they are there.
_GOOD = (
    *("Ready", "Available", "Healthy", "Succeeded", "Established", "Synced", "Reconciled"),
    *("Accepted", "Programmed", "ResolvedRefs", "Complete"),
)
# Conditions that must not be True.
_BUSY = ("Reconciling", "NotReady")
_BAD = ("Stalled", "Failed", "InvalidSpec", "Error", "ReconcileError", "ReleaseFailed")
_FAILED_PHASES = frozenset(
    {"crashloopbackoff", "degraded", "error", "errored", "failed", "failure", "invalid"}
)
_BUSY_PHASES = frozenset(
    {
        *("applyingchanges", "creating", "deleting", "deploying", "initializing", "inprogress"),
        *("installing", "missing", "notready", "paused", "pending", "processing", "progressing"),
        *("provisioning", "reconciling", "red", "scaling", "starting", "terminating"),
        *("unavailable", "unhealthy", "unknown", "updating", "upgrading", "waiting"),
    }
)
_READY_COUNTS = ("readyReplicas", "availableReplicas", "readyInstances")
_NO_STATUS = progressing(
    "NoStatus",
    "no controller has reported on it yet; check that its controller runs there, or, if this kind "
    'never gets a status, set spec.health.current to "true" in its FederatedTypeConfig',
)
_MAY_BE_STALE = progressing(
    "NotObserved", f"its status may predate the last change, and counts {TIME_TO_REPORT} s after it"
)


def assess_custom(obj: Json, expectation: StatusExpectation) -> Health:
    """Return the health of a custom resource, from its conditions, phase and replica counts."""
    report = _Report(obj, expectation)
    if dig(obj, "spec", "suspend") is True or dig(obj, "spec", "paused") is True:
        # Its controller may never look at it again, so only what is known to be wrong counts.
        health = report.failure() or report.unmet_condition() or SUSPENDED
    elif not report.exists:
        health = _NO_STATUS if expectation.expected else HEALTHY
    elif report.is_outdated():
        health = OUTDATED
    else:
        health = report.health()
        if health.state is not State.PROGRESSING and (changed := report.unanswered_change()):
            health = _MAY_BE_STALE._replace(lapses_at=changed + TIME_TO_REPORT, then=health)
    if report.desired is None:
        return health
    return health.counting(report.ready() or 0, report.desired)


class _Report:
    """What a controller says in an object's status, which may hold anything."""

    def __init__(self, obj: Json, expectation: StatusExpectation) -> None:
        self._obj, self._fields = obj, expectation.fields
        self._status: Json = obj["status"] if isinstance(obj.get("status"), dict) else {}
        self._generation = _number(obj["metadata"].get("generation"))
        self._entries = maps_in(obj["metadata"].get("managedFields"))
        self._reports = [e for e in self._entries if dig(e, "fieldsV1", "f:status") is not None]
        self._all_conditions = list(self._read_conditions())
        self._conditions = [each for each in self._all_conditions if not self._is_old(each)]
        self.exists = any(value not in (None, "", [], {}) for value in self._status.values())
        self.desired = _first_count(obj.get("spec"), ("replicas", "instances"))
        if self.desired is None and _first_count(self._status, _READY_COUNTS) is not None:
            self.desired = _first_count(self._status, ("desiredReplicas", "replicas"))

    def is_outdated(self) -> bool:
        """Whether the status says that it is about another generation."""
        old = [each for each in self._all_conditions if self._is_old(each)]
        return (
            self._is_old(self._status)
            or any(each.get("type") in _GOOD for each in old)
            # Other conditions may linger from earlier, but then something must be of this one.
            or bool(old and not self._names_this_generation())
        )

    def unanswered_change(self) -> float | None:
        """Return when we last changed the object, unless the status is known to be newer."""
        if self._generation == 1 or self._names_this_generation():
            return None
        changed = _latest(e for e in self._entries if e.get("manager") == names.FIELD_MANAGER)
        reported = _latest(self._reports)
        # The times are whole seconds, so equal ones prove nothing.
        return changed if changed and reported and reported <= changed else None

    def health(self) -> Health:
        return (
            self._quote(("Reconciling",), State.PROGRESSING)
            or self.failure()
            or self.unmet_condition()
            or self._phase_in(_BUSY_PHASES, State.PROGRESSING)
            or self._silent_parent()
            or self._rollout()
            or HEALTHY
        )

    def failure(self) -> Health | None:
        for each in self._conditions:
            gave_up = (each.get("type"), each.get("status")) == ("Succeeded", "False")
            if gave_up or each.get("reason") == "ProgressDeadlineExceeded":
                return quote(each, State.FAILED)
        # Many operators call an object degraded while it starts.
        degraded = State.PROGRESSING if self._moving() else State.FAILED
        return (
            self._quote(_BAD, State.FAILED)
            or self._phase_in(_FAILED_PHASES, State.FAILED)
            or self._quote(("Degraded",), degraded)
        )

    def unmet_condition(self) -> Health | None:
        for name in _GOOD:
            for each in self._conditions:
                if each.get("type") == name and not _is_true(each):
                    return quote(each, State.PROGRESSING)
        for flag in ("ready", "readyToUse"):
            if self._status.get(flag) is False:
                return progressing("NotReady", f"status.{flag} is false")
        return self._quote(_BUSY, State.PROGRESSING)

    def ready(self) -> int | None:
        """Return how many replicas are ready, or None if this kind does not count them."""
        if (count := _first_count(self._status, _READY_COUNTS)) is not None:
            return count
        # Go leaves out a count of 0, so the schema has to tell.
        if self._fields is not None:
            return 0 if self._fields.intersection(_READY_COUNTS) else None
        says_more = self._conditions or any(self._phases())
        return 0 if "replicas" in self._status and not says_more else None

    def _rollout(self) -> Health | None:
        ready, desired = self.ready(), self.desired or 0
        if ready is not None and ready < desired:
            return UPDATING
        # A controller that sums up knows best whether it means to update every replica.
        if self._true(("Ready", "Healthy")) or any(self._phases()):
            return None
        if moving := self._moving():
            return quote(moving, State.PROGRESSING)
        updated = _first_count(self._status, ("updatedReplicas",))
        return UPDATING if updated is not None and updated < desired else None

    def _moving(self) -> Json | None:
        """Return the Progressing condition, unless it is one that stays True at the end."""
        found = self._true(("Progressing",))
        ends = ("Available", "Complete", "Completed", "Succeeded")
        return None if str(dig(found, "reason")).endswith(ends) else found

    def _silent_parent(self) -> Health | None:
        """Return Progressing if a Gateway API parent has not reported on the object."""
        if "parents" not in self._status:
            return None
        heard = [dig(each, "parentRef", "name") for each in maps_in(self._status["parents"])]
        for name in self._parents():
            if name not in heard:
                cure = "check that it exists there, and that its controller runs"
                return progressing("NoStatus", f"its parent {name} has not reported on it; {cure}")
        return None

    def _parents(self) -> list[Any]:
        return [each.get("name") for each in maps_in(dig(self._obj, "spec", "parentRefs"))]

    def _read_conditions(self) -> Iterator[Json]:
        """Yield its own conditions, and those that Gateway API keeps for each related object."""
        status, parents = self._status, self._parents()
        parts = [status, *maps_in(status.get("listeners")), *maps_in(status.get("ancestors"))]
        # A former parent's controller may never take its entry away.
        parts += [
            each
            for each in maps_in(status.get("parents"))
            if not parents or dig(each, "parentRef", "name") in parents
        ]
        for part in parts:
            yield from maps_in(part.get("conditions"))

    def _phases(self) -> Iterator[str]:
        status = self._status
        found = map(status.get, ("phase", "state", "status", "health"))
        return (each for each in (*found, dig(status, "health", "status")) if isinstance(each, str))

    def _phase_in(self, phases: frozenset[str], state: State) -> Health | None:
        for phase in self._phases():
            if "".join(filter(str.isalpha, phase)).lower() in phases:
                message = self._status.get("message") or f"its status says {phase}"
                return quote({"reason": phase, "message": message}, state)
        return None

    def _true(self, types: tuple[str, ...]) -> Json | None:
        return next((c for c in self._conditions if c.get("type") in types and _is_true(c)), None)

    def _quote(self, types: tuple[str, ...], state: State) -> Health | None:
        found = self._true(types)
        return quote(found, state) if found else None

    def _names_this_generation(self) -> bool:
        return 0 in map(self._lag, (self._status, *self._conditions))

    def _is_old(self, part: Json) -> bool:
        # Without the status subresource, writing the status itself makes a new generation.
        is_inline = self._reports and not any(each.get("subresource") for each in self._reports)
        return self._lag(part) not in (None, 0, 1 if is_inline else 0)

    def _lag(self, part: Json) -> int | None:
        """Return by how many generations a status or a condition is behind, if it says."""
        observed = _number(part.get("observedGeneration"))
        return None if observed is None or self._generation is None else self._generation - observed


def _is_true(condition: Json) -> bool:
    return str(condition.get("status")).lower() == "true"


def _number(value: Any) -> int | None:
    with suppress(ValueError):
        return int(str(value))
    return None


def _first_count(part: Any, fields: tuple[str, ...]) -> int | None:
    return next((count for field in fields if type(count := dig(part, field)) is int), None)


def _latest(entries: Iterable[Json]) -> float | None:
    """Return the Unix time of the last of these `managedFields` entries."""
    times = []
    for entry in entries:
        with suppress(ValueError):
            times.append(datetime.fromisoformat(str(entry.get("time"))).timestamp())
    return max(times, default=None)
