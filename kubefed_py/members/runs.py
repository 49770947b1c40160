"""Keeps a Job, or the like, from running again once it has finished and been deleted."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from kubefed_py.api.runs import Result, Run
from kubefed_py.kube.builtin import EVENTS, NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, ForbiddenError, NamespaceNotFoundError
from kubefed_py.members.attempts import Attempt, Attempts
from kubefed_py.members.cache import CopyCache
from kubefed_py.members.host import DesiredState
from kubefed_py.objects import Json, Key
from kubefed_py.plan.intents import Apply, Intent
from kubefed_py.plan.render import Copy
from kubefed_py.status import runs
from kubefed_py.status.observed import Observed
from kubefed_py.telemetry.logs import log


async def final_run(client: Client, copy: Copy, run: Run, *, interrupted: bool) -> Run | None:
    """Return how the run of an absent copy ended, or None if the copy is to be created again.

    `interrupted` says that we saw it being deleted before it had finished.
    """
    key = copy.revision.key
    with suppress(ForbiddenError):
        namespace = await client.find(NAMESPACES, Key("", key.namespace))
        # In a rebuilt member or namespace, nothing is left of what it did.
        if namespace is None or namespace["metadata"]["creationTimestamp"] > run.created:
            return None
    if not run.is_finished:
        with suppress(ForbiddenError):
            run = runs.with_events(run, await _events_about(client, key))
    may_have_finished = not interrupted and runs.expires(copy.manifest())
    return run if run.is_finished or may_have_finished else None


async def _events_about(client: Client, key: Key) -> list[Json]:
    name = re.sub(r"[\\,=]", r"\\\g<0>", key.name)  # as a field selector escapes these
    return await client.items(EVENTS, key.namespace, fields=f"involvedObject.name={name}")


@dataclass(frozen=True)
class Runs:
    """The runs of one type's copies in one member."""

    member: str
    client: Client
    desired: DesiredState
    cache: CopyCache
    attempts: Attempts

    def latest(self, key: Key, intent: Intent) -> Run | None:
        """Return the member's last run, of whichever revision."""
        seen, attempt = self.cache.seen.get(key), self.attempts.on(key, intent)
        owner = self.desired.owner(key)
        recorded = owner.runs.get(self.member) if owner else None
        last = seen.run if seen and seen.ours else attempt.run if attempt else None
        return last.after(recorded) if last else recorded

    def past(self, key: Key, intent: Intent) -> Run | None:
        """Return the run of this very copy, if the copy is gone or going."""
        seen = self.cache.seen.get(key)
        if not isinstance(intent, Apply) or (seen and not seen.terminating):
            return None
        run = self.latest(key, intent) if intent.copy.revision.may_finish else None
        return run.of_revision(intent.copy.hash) if run else None

    def ended(self, key: Key, intent: Intent) -> Run | None:
        """Return the run that stands in for the copy in status."""
        run, attempt = self.past(key, intent), self.attempts.on(key, intent)
        if attempt and attempt.stays_gone is not None:
            return run if attempt.stays_gone else None
        return run if run and run.is_finished else None

    def is_settled(self, key: Key, intent: Intent) -> bool:
        """Whether the copy is known to have had its run, so that nothing is to be written."""
        attempt = self.attempts.on(key, intent)
        return bool(attempt and attempt.stays_gone and self.past(key, intent))

    def is_spent_hook(self, key: Key, intent: Intent) -> bool:
        """Whether a chart's hook goes back, as in an undo, to a revision that has completed."""
        owner, run = self.desired.owner(key), self.past(key, intent)
        return bool(owner and owner.order.batch and run and run.result is Result.COMPLETE)

    def deleted(self, key: Key, old: Observed) -> None:
        """Keep the last that was seen of a copy, since the host's record may lag."""
        if old.ours and old.run:
            intent = self.desired.intent(key, self.member)
            attempt = self.attempts.resume(key, intent, time.monotonic())
            attempt.run, attempt.stays_gone = old.run, None
            attempt.saw_deletion = self.cache.current

    def doubt(self, key: Key, intent: Intent) -> None:
        """Ask the member again, since the copy's namespace may be a new one."""
        if (attempt := self.attempts.on(key, intent)) and attempt.stays_gone:
            attempt.stays_gone = None

    async def is_over(self, key: Key, intent: Apply, attempt: Attempt) -> bool:
        """Whether the copy has had its run, so that it must not be created."""
        if attempt.stays_gone is False:
            return False
        if (run := self.past(key, intent) or await self._unrecorded(key, intent)) is None:
            return False
        if self.cache.seen.get(key) is None:
            final = await final_run(self.client, intent.copy, run, interrupted=attempt.saw_deletion)
        elif run.is_finished:
            final = run
        else:
            return False  # it may yet finish while it terminates
        attempt.run, attempt.stays_gone = final or run, final is not None
        return attempt.stays_gone

    async def _unrecorded(self, key: Key, intent: Apply) -> Run | None:
        """Return the run of a Job that an earlier process created, and did not live to record."""
        owner, copy = self.desired.owner(key), intent.copy
        is_absent_job = copy.revision.target.kind == "Job" and key not in self.cache.seen
        if not (is_absent_job and owner and self.member in owner.recorded_earlier):
            return None
        with suppress(ForbiddenError):
            events = await _events_about(self.client, key)
            return runs.unrecorded(events, owner.uid, key, copy.hash)
        return None

    async def announce(self, key: Key, intent: Apply) -> None:
        """Leave the event by which `_unrecorded` tells this revision's run from earlier ones."""
        owner, copy, seen = self.desired.owner(key), intent.copy, self.cache.seen.get(key)
        has_begun = seen and seen.hash == copy.hash and not seen.terminating
        if copy.revision.target.kind != "Job" or owner is None or has_begun:
            return
        kind, last = self.desired.kind.federated, self.latest(key, intent)
        try:
            events = await _events_about(self.client, key)
            earlier = {*runs.events_by_run(events, key.name), *([last.uid] if last else [])}
            event = runs.announcement(kind, owner.uid, key, copy.hash, earlier, datetime.now(UTC))
            await self.client.apply(EVENTS, event)
        except NamespaceNotFoundError:
            raise  # the Job would meet the same
        except ApiError as error:  # a member that refuses events still gets its Jobs
            log.warning("run not announced", member=self.member, object=str(key), error=str(error))
