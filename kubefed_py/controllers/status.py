"""Writes the status of one type's objects, as seldom as the truth allows."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from kubefed_py.api.codes import State
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.plans import PlanCache
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status import events, pacing, summary
from kubefed_py.status.outcome import Outcome

GRACE = 1.0
"""How long members get to answer before status calls them Pending."""
BUSY_GRACE = 15.0
"""The same for members that are visibly working through a backlog."""
_WORKERS = 16


@dataclass(slots=True)
class _Wait:
    """A status write that waits for members to answer."""

    since: float
    members: set[str]
    """Those that were still working, and have had no news since."""


@dataclass(eq=False)
class StatusWriter:
    """Gathers the members' outcomes for an object, and writes them as its status."""

    host: Host
    kind: FederatedType
    store: Store[FederatedObject]
    plans: PlanCache
    registry: MemberRegistry
    warnings: Callable[[FederatedObject], tuple[str, ...]]
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._queue: WorkQueue[Key] = WorkQueue(
            f"status/{self.kind.name}",
            self._write,
            workers=max(_WORKERS, self.host.config.status_controller.max_concurrent_reconciles),
            tenant_of=lambda key: key.namespace,
        )
        self._paces: dict[Key, pacing.Pace] = {}
        self._waits: dict[Key, _Wait] = {}
        self._writing: dict[Key, Json] = {}
        self._crd_keeps_all = False

    def object_changed(self, key: Key, *, urgent: bool) -> None:
        if wait := self._waits.get(key):
            wait.members.clear()
        self._queue.add(key, urgent=urgent)

    def stored_changed(self, old: FederatedObject, new: FederatedObject) -> None:
        """Hear from the host's watch of a change that is no edit. Our own write needs no look."""
        is_our_write = old.status != new.status and new.status == self._writing.get(new.key)
        if not is_our_write:
            self.object_changed(new.key, urgent=False)

    def copy_changed(self, key: Key, member: str) -> None:
        """Queue the object when its last member answers. A look at each answer costs too much."""
        if wait := self._waits.get(key):
            wait.members.discard(member)
        if not (wait and wait.members):
            self._queue.add(key)

    def forget(self, key: Key) -> None:
        self._paces.pop(key, None)
        self._waits.pop(key, None)

    def close(self) -> None:
        self._queue.close()

    async def _write(self, key: Key) -> RequeueAfter | None:
        now = self.clock()
        if wait := self._waits.get(key):
            if (left := self._grace_left(wait, now)) > 0:
                return RequeueAfter(left)
            wait.members.clear()
        obj = self.store.items.get(key)
        cached = self.plans.current(obj) if obj else None
        if obj is None or cached is None or not cached.plan.reports:
            return None
        pace = self._paces.get(key)
        if pace and (window := pace.wait(obj.generation, now)) > 0:
            return RequeueAfter(window)
        outcomes = self.plans.outcomes(obj, cached)
        if obj.terminating and not outcomes:
            return None
        working = {name for name, outcome in outcomes.items() if outcome.in_progress}
        if summary.is_rotated(obj.status, cached.plan):
            working.clear()  # no new generation shows that the stored status is stale
        wait = self._waits[key] = _Wait(wait.since if wait else now, working)
        if (left := self._grace_left(wait, now)) > 0:
            return RequeueAfter(left)
        del self._waits[key]
        wanted = summary.build(obj, cached.plan, outcomes, datetime.now(UTC), self.warnings(obj))
        self._crd_keeps_all |= summary.is_unpruned(obj.status)
        if summary.is_stored(wanted, obj.status, crd_keeps_all=self._crd_keeps_all):
            return _when_health_lapses(outcomes)
        self._paces[key] = pacing.after_write(pace, obj.generation, now)
        self._writing[key] = wanted
        try:
            with redacted(when=obj.sensitive):
                answer = await self.host.client.set_status(
                    self.kind.federated, key, obj.uid, wanted
                )
            self._crd_keeps_all = summary.is_unpruned(answer["status"])
            self.store.wrote(answer)
        except NotFoundError:
            return None
        finally:
            del self._writing[key]
        for reason, message in events.warnings(obj.status, wanted):
            self.host.events.warn(self.kind.federated, key, obj.uid, reason, message)
        return _when_health_lapses(outcomes)

    def _grace_left(self, wait: _Wait, now: float) -> float:
        """Return how long to wait yet. Meanwhile `observedGeneration` shows status as stale."""
        if not wait.members:
            return 0
        waited = now - wait.since
        if waited < GRACE:
            return GRACE - waited
        clusters = map(self.registry.clusters.get, wait.members)
        busy = all(each and each.session and each.session.is_progressing for each in clusters)
        return min(GRACE, BUSY_GRACE - waited) if busy else 0


def _when_health_lapses(outcomes: Mapping[str, Outcome]) -> RequeueAfter | None:
    healths = (each.health for each in outcomes.values() if each.state is State.PROGRESSING)
    times = [health.lapses_at for health in healths if health.lapses_at]
    return RequeueAfter(max(min(times) - time.time(), pacing.WINDOW)) if times else None
