"""Writes the status of one type's objects, as seldom as the truth allows."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from kubefed_py.api.codes import State
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.ledger import Ledger
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.refusals import outlined
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key
from kubefed_py.rules import news, pacing, status
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.status import Outcome

GRACE = 1.0
"""How long members get to answer before status calls them Pending."""
BUSY_GRACE = 15.0
"""The same for members that are visibly working through a backlog."""
_WORKERS = 16


@dataclass(slots=True)
class _Wait:
    since: float
    members: set[str]
    """Those that were still working, and have had no news since."""


class StatusWriter:
    def __init__(
        self,
        host: Host,
        kind: FederatedType,
        store: Store[Snapshot],
        ledger: Ledger,
        roster: Roster,
        remarks: Callable[[Snapshot], tuple[str, ...]],
    ) -> None:
        self._host, self._kind, self._store = host, kind, store
        self._ledger, self._roster, self._remarks = ledger, roster, remarks
        self._queue: WorkQueue[Key] = WorkQueue(
            f"status/{kind.name}",
            self._write,
            workers=max(_WORKERS, host.config.status_controller.max_concurrent_reconciles),
            tenant_of=lambda key: key.namespace,
        )
        self._paces: dict[Key, pacing.Pace] = {}
        self._waits: dict[Key, _Wait] = {}
        self._schema = status.Schema.KUBEFEDS

    def object_changed(self, key: Key, *, urgent: bool) -> None:
        if wait := self._waits.get(key):
            wait.members.clear()
        self._queue.add(key, urgent=urgent)

    def copy_changed(self, key: Key, member: str) -> None:
        """Only the last answer is worth a look. One for each would cost the members squared."""
        if wait := self._waits.get(key):
            wait.members.discard(member)
        if not (wait and wait.members):
            self._queue.add(key)

    def forget(self, key: Key) -> None:
        self._paces.pop(key, None)
        self._waits.pop(key, None)

    def close(self) -> None:
        self._queue.close()

    async def _write(self, key: Key) -> Retry | None:
        now = time.monotonic()
        if wait := self._waits.get(key):
            if (left := self._grace_left(wait, now)) > 0:
                return Retry(left)
            wait.members.clear()
        obj = self._store.items.get(key)
        entry = self._ledger.current(obj) if obj else None
        if obj is None or entry is None or not entry.plan.reports:
            return None
        pace = self._paces.get(key)
        if pace and (window := pace.wait(obj.generation, now)) > 0:
            return Retry(window)
        outcomes = self._ledger.outcomes(obj, entry)
        if obj.terminating and not outcomes:
            return None
        working = {name for name, outcome in outcomes.items() if outcome.in_progress}
        wait = self._waits[key] = _Wait(wait.since if wait else now, working)
        if (left := self._grace_left(wait, now)) > 0:
            return Retry(left)
        del self._waits[key]
        wanted = status.build(obj, entry.plan, outcomes, datetime.now(UTC), self._remarks(obj))
        if self._is_stored(wanted, obj.status):
            return _when_health_lapses(outcomes)
        self._paces[key] = pacing.after_write(pace, obj.generation, now)
        try:
            with outlined(when=obj.sensitive):
                answer = await self._host.client.set_status(
                    self._kind.federated, key, obj.uid, wanted
                )
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        if wanted.get("clusters"):
            self._schema = status.schema_shown_by(answer["status"])
        self._store.wrote(answer)
        for reason, message in news.warnings(obj.status, wanted):
            self._host.events.warn(self._kind.federated, key, obj.uid, reason, message)
        return _when_health_lapses(outcomes)

    def _grace_left(self, wait: _Wait, now: float) -> float:
        """Until then, `observedGeneration` tells readers that status is not current."""
        if not wait.members:
            return 0
        waited = now - wait.since
        if waited < GRACE:
            return GRACE - waited
        clusters = map(self._roster.clusters.get, wait.members)
        busy = all(each and each.session and each.session.is_progressing for each in clusters)
        return min(GRACE, BUSY_GRACE - waited) if busy else 0

    def _is_stored(self, wanted: Json, stored: Json) -> bool:
        self._schema = max(self._schema, status.schema_shown_by(stored))
        return status.as_stored(wanted, self._schema) == status.as_stored(stored, self._schema)


def _when_health_lapses(outcomes: Mapping[str, Outcome]) -> Retry | None:
    healths = (each.health for each in outcomes.values() if each.state is State.PROGRESSING)
    times = [health.fails_at for health in healths if health.fails_at]
    return Retry(max(min(times) - time.time(), pacing.WINDOW)) if times else None
