"""Making one copy what its intent says: creating, changing, repairing or replacing it."""

import time
from dataclasses import dataclass

from kubefed_py.api.codes import Code
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.workqueue import Retry
from kubefed_py.members import failures
from kubefed_py.members.attempts import Attempt
from kubefed_py.members.holdings import Holdings
from kubefed_py.members.replacing import Replacer
from kubefed_py.members.writer import Writer
from kubefed_py.objects import Json, Key
from kubefed_py.rules import fights
from kubefed_py.rules.observed import false_alarms
from kubefed_py.rules.plan import Apply
from kubefed_py.rules.status import Outcome
from kubefed_py.telemetry import metrics


@dataclass(frozen=True)
class Applier:
    known: Holdings
    writer: Writer
    replacer: Replacer

    async def apply(self, key: Key, intent: Apply, attempt: Attempt) -> Retry | None:
        """Return None if the member now holds the copy."""
        known, now = self.known, time.monotonic()
        if attempt.fight and (pause := attempt.fight.pause(now)):
            attempt.outcome = Outcome(Code.FIELD_CONFLICT, fights.complaint(known.seen.get(key)))
            return Retry(pause)
        is_overdue = not attempt.patience
        live, wrote = await self._put(key, intent, attempt)
        seen = known.observe(key, live, intent)
        if wrote and seen.drift:
            attempt.excused = false_alarms(live, intent.copy)
            seen = known.observe(key, live, intent)
        known.seen[key], attempt.outcome = seen, None
        if wrote and attempt.fight:
            attempt.fight = attempt.fight.after_repair(now)
            metrics.DRIFT_REPAIRS.labels(known.place.name).inc()
            known.log.info("drift repaired", object=str(key))
        elif wrote:
            known.log.debug("copy applied", object=str(key))
        if seen.matches(intent.copy):
            return None
        if is_overdue:
            message = "the member does not keep our label and annotation; check its webhooks"
            attempt.outcome = Outcome(Code.UPDATE_FAILED, message)
        return Retry()

    async def _put(self, key: Key, intent: Apply, attempt: Attempt) -> tuple[Json, bool]:
        seen, copy = self.known.seen.get(key), intent.copy
        if not await self.replacer.fill_gap(key, intent, attempt):
            read_first = seen.terminating if seen else self._may_exist(key, attempt)
            try:
                return await self.writer.put(copy, seen, read_first=read_first)
            except ApiError as error:
                may_replace = error.code == 422 and intent.recreates
                if not (may_replace and await self.replacer.make_way(key, intent, attempt)):
                    raise
            await self.replacer.fill_gap(key, intent, attempt)
        live, _ = await self.writer.put(copy, None, read_first=True)
        return live, True

    def _may_exist(self, key: Key, attempt: Attempt) -> bool:
        """What is in the way is not watched. Reading is harmless; trying to create is a write."""
        if not self.known.watch.synced.is_set():
            return True
        if attempt.outcome:
            return attempt.outcome.code in (*failures.IN_THE_WAY, Code.PENDING)
        return self.known.source.reported_code(key, self.known.place.name) in failures.IN_THE_WAY
