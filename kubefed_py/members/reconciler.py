"""Reconciles the copies of one type in one member with their intents.

The host calls `notify` when an intent may have changed, and the member's watch calls `_changed`
when a copy has. Either queues the key. `reconcile` then asks for the intent, writes, and reports
`copy_changed`, upon which the host reads `outcome`.
"""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from kubefed_py.api.codes import Code
from kubefed_py.api.runs import Run
from kubefed_py.fields import unknown_fields
from kubefed_py.fields.ownership import REPLICAS
from kubefed_py.kube.errors import (
    ConflictError,
    InvalidObjectError,
    MissingPermissionError,
    NamespaceNotFoundError,
    RequestError,
    TypeNotServedError,
)
from kubefed_py.kube.tasks import in_turns
from kubefed_py.kube.workqueue import RequeueAfter, UnfinishedError
from kubefed_py.members import conflicts, failures
from kubefed_py.members.attempts import Attempt, Attempts
from kubefed_py.members.cache import CopyCache
from kubefed_py.members.conflicts import ConflictBackoff
from kubefed_py.members.host import DesiredState
from kubefed_py.members.recreate import Recreator
from kubefed_py.members.runs import Runs
from kubefed_py.members.writer import BlockedError, CopyWriter, Put
from kubefed_py.objects import Json, Key
from kubefed_py.plan import kinds
from kubefed_py.plan.intents import Apply, Hold, Intent, Orphan, Remove
from kubefed_py.status import causes
from kubefed_py.status.health import Health, progressing
from kubefed_py.status.health.checker import HealthChecker
from kubefed_py.status.observed import Observed, observe
from kubefed_py.status.outcome import AWAITING_GUARD, DONE, NOT_SYNCED, WAITING, Awaiting, Outcome
from kubefed_py.status.runs import health_of
from kubefed_py.telemetry import metrics
from kubefed_py.telemetry.logs import log

if TYPE_CHECKING:
    from kubefed_py.members.session import Session

_TERMINATING = Outcome(Code.WAITING_FOR_REMOVAL, "the copy is terminating")
_ORPHANING = Outcome(Code.WAITING_FOR_REMOVAL, "its copy is kept, and has yet to lose our label")
_UNDEFINED = Outcome(Code.WAITING_FOR_DEPENDENCY, "waits until its CRD is established there")
_DEFINITION_RECHECK = 0.1
_NOT_JUDGED = progressing("Progressing", "has yet to be judged by the new spec.health")


class CopyReconciler:
    """The copies of one type in one member. Keys are those of copies."""

    def __init__(
        self, session: "Session", desired: DesiredState, writer: CopyWriter, *, was_empty: bool
    ) -> None:
        """`was_empty` says that the member had no copy when the type was last listed."""
        self.session = session
        self.desired = desired
        self.cache = CopyCache(self._observe, self._changed, self._watch_changed)
        self.attempts = Attempts()
        self.health_checker = HealthChecker(desired.kind)
        """How health is judged, given what the member says of the type."""
        self.log = log.bind(member=session.name, type=desired.kind.name)
        self._member = session.name
        self._writer = writer
        self._was_empty = was_empty
        self._seen = self.cache.seen
        self._recreator = Recreator(self, writer)
        runs = Runs(session.name, session.client, desired, self.cache, self.attempts)
        self._runs = runs if kinds.may_finish(desired.kind.target) else None
        self._edited_at: dict[Key, float] = {}
        self._latency = metrics.PROPAGATION_SECONDS.labels(session.name)

    def __repr__(self) -> str:
        return self.desired.kind.name

    # What the host side may ask. No question changes anything.

    @property
    def usable(self) -> bool:
        """Whether the member serves this type to us, as far as we know."""
        return self.cache.synced.is_set() and self.cache.error is None

    @property
    def is_presumed_empty(self) -> bool:
        """Whether the watch's first list is on its way, and the list before it found no copy."""
        return self._was_empty and not self.cache.synced.is_set() and self.cache.error is None

    def observed(self, key: Key) -> Observed | None:
        """Return what was last seen under the copy's name."""
        return self._seen.get(key)

    def holds(self, key: Key) -> bool:
        """Whether the member holds our copy."""
        seen = self._seen.get(key)
        return seen is not None and seen.ours

    def stays(self, key: Key) -> bool:
        """Whether the member holds our copy, and it is not terminating."""
        return self.holds(key) and not self._seen[key].terminating

    def remote_status(self, key: Key) -> Json | None:
        """Return the copy's own status, if its type collects that."""
        seen = self._seen.get(key)
        return seen.report.status if seen else None

    def latest_run(self, key: Key, intent: Intent) -> Run | None:
        """Return the last run of a copy that is meant to finish."""
        return self._runs.latest(key, intent) if self._runs else None

    def intent(self, key: Key) -> Intent:
        return self.desired.intent(key, self._member)

    def restriction(self, key: Key, intent: Intent) -> Outcome | None:
        """Return why the intent may not be carried out now: for the member, or for the object."""
        return self.session.restriction or self._object_restriction(key, intent)

    def may_write(self, key: Key, intent: Intent) -> bool:
        """Whether a write can follow. Members whose watch is starting are recorded together."""
        return (self.usable or self.is_presumed_empty) and self.restriction(key, intent) is None

    def has_let_go(self, key: Key, intent: Intent) -> bool:
        """Whether an intent to remove or orphan the copy is known to be carried out."""
        if isinstance(intent, Orphan):
            return self.usable and not self.holds(key)
        return isinstance(intent, Remove) and self.outcome(key, intent).code is None

    def awaits_gate(self, key: Key, intent: Intent) -> bool:
        """Whether only the gate's permission is lacking for the copy to be deleted."""
        if not (self.session.gate and isinstance(intent, Remove) and self.stays(key)):
            return False
        attempt = self.attempts.on(key, intent)
        is_permitted = attempt and attempt.may_remove(self._seen[key].uid, time.monotonic())
        return not is_permitted and not self._object_restriction(key, intent)

    def is_sensitive(self, key: Key) -> bool:
        """Whether the copy may hold a secret value, whatever its kind."""
        owner, intent = self.desired.owner(key), self.intent(key)
        has_source = isinstance(intent, Apply) and intent.copy.revision.source is not None
        return owner is None or owner.sensitive or has_source

    def outcome(self, key: Key, intent: Intent) -> Outcome:
        """Return how far the member is with this intent."""
        if error := self.cache.error:
            is_unserved = isinstance(error, TypeNotServedError)
            if is_unserved and isinstance(intent, Remove) and not self.holds(key):
                return DONE
            if is_unserved and self.session.expects_definition(self.desired.kind.name):
                return _UNDEFINED
            return failures.of_watch(self._writer.target, error)
        if self.is_presumed_empty and isinstance(intent, Apply):
            return self.restriction(key, intent) or WAITING
        if not self.cache.synced.is_set():
            return NOT_SYNCED
        seen, attempt = self._seen.get(key), self.attempts.on(key, intent)
        if isinstance(intent, Apply) and seen and seen.matches(intent.copy):
            warnings = (*map(unknown_fields.warning, seen.unknown_fields), *_overruled(attempt))
            return Outcome(warnings=warnings, health=self._health(key))
        if self._runs and (run := self._runs.ended(key, intent)):
            return Outcome(health=health_of(run))
        if restriction := self.restriction(key, intent):
            return restriction if isinstance(intent, Apply) or self.holds(key) else DONE
        if not isinstance(intent, Apply) and self.holds(key) and not (attempt and attempt.failed):
            return AWAITING_GUARD if self.stays(key) else _TERMINATING
        outcome = attempt.outcome if attempt and attempt.outcome else WAITING
        if outcome.awaiting is Awaiting.ANSWER and seen and seen.drift == {REPLICAS}:
            return NOT_SYNCED  # the stored status stands while we look for an autoscaler
        return outcome._replace(warnings=_overruled(attempt))

    def orphaning(self, key: Key, *, insists: bool) -> Outcome | None:
        """Return an outcome while a copy that is to be orphaned can yet lose our label.

        A member's refusal ends the wait, unless a person `insists` by having named the member.
        """
        if not (self.holds(key) and self.may_write(key, Orphan())):
            return None
        attempt = self.attempts.on(key, Orphan())
        return _ORPHANING if insists or not (attempt and attempt.failed) else None

    # What puts a copy on the queue.

    def notify(self, key: Key, *, urgent: bool) -> None:
        """Hear that the copy's intent may have changed, and queue it if that asks for a write."""
        intent = self.intent(key)
        attempt = self.attempts.on(key, intent)
        if attempt is None and isinstance(intent, Apply):
            self.attempts.pop(key, None)  # a failed edit that was undone gets a fresh try later
        if gate := self.session.gate:
            gate.reconsider((self.desired.kind.name, key))
        is_edit = urgent and isinstance(intent, Apply)
        if self._needs_write(key, intent, is_edit) and not (attempt and attempt.will_retry):
            if is_edit:
                self._edited_at.setdefault(key, time.monotonic())
            self.session.enqueue(self, key, urgent=urgent)
        elif is_edit and self.is_presumed_empty:
            self._edited_at.setdefault(key, time.monotonic())  # it is queued when the list is in
        elif self._has_stale_health(key):
            self.session.enqueue(self, key, urgent=False)

    def forget(self, key: Key) -> None:
        """Drop all that was learnt from working on the copy."""
        self.attempts.pop(key, None)
        self._edited_at.pop(key, None)
        self._recreator.deleted.pop(key, None)
        self.session.stop_waiting(self, key)

    def resync(self) -> None:
        """Look at every copy again, after a time in which nothing could be done."""
        self.session.tasks.start(self._queue_all())
        self.desired.member_changed(self._member)

    def removal_judged(self, key: Key, uid: str, intent: Intent, delay: Outcome | None) -> None:
        """Hear from the gate why a removal is held or waits, or None if it may go."""
        if self.intent(key) != intent or not self.stays(key):
            return
        now = time.monotonic()
        attempt = self.attempts.resume(key, intent, now)
        before = attempt.outcome
        # A member's refusal stands in status until the next try has been answered.
        if delay or attempt.is_delayed:
            attempt.outcome = attempt.delay = delay
        if delay is None:
            attempt.permitted_at = now
            attempt.permitted_uid = uid
            self.session.enqueue(self, key, urgent=True)
        elif delay != before:
            self.desired.copy_changed(key, self._member)

    def _watch_changed(self) -> None:
        if self._was_empty and not self.is_presumed_empty:
            self._was_empty = False
            for key in self._edited_at:
                self.session.enqueue(self, key, urgent=True)
        self.resync()
        self.session.watch_changed()

    async def _queue_all(self) -> None:
        async for key in in_turns([*self._seen, *self.attempts]):
            if self._needs_write(key, self.intent(key)) or self._has_stale_health(key):
                self.session.enqueue(self, key, urgent=False)

    def _changed(self, key: Key, old: Observed | None) -> None:
        """Hear from the watch that a copy has changed. If it has drifted, queue the repair."""
        new = self._seen.get(key)
        if self._runs and old and new is None:
            self._runs.deleted(key, old)
        is_told_later = self.session.diagnoser.follow(self, key, old)
        if not self.cache.current:
            return  # `resync` follows
        intent = self.intent(key)
        if old and new and old.replicas and new.replicas == 0:
            self._autoscaler_gone(key)  # a count of 0 switches it off
        if new != old and self._needs_write(key, intent):
            is_unverified = new and old and new.hash == old.hash and not new.compared
            if isinstance(intent, Apply) and old and old.matches(intent.copy) and not is_unverified:
                now = time.monotonic()
                attempt = self.attempts.resume(key, intent, now)
                attempt.started = now
                attempt.outcome = None
                attempt.conflict = (attempt.conflict or ConflictBackoff()).after_drift(now)
            self.session.enqueue(self, key, urgent=True)
        if not is_told_later:
            self.desired.copy_changed(key, self._member)

    def _autoscaler_gone(self, key: Key) -> None:
        """Let another count than the template's be drift again, until an autoscaler is found."""
        seen, attempt = self._seen.get(key), self.attempts.get(key)
        if seen and attempt and attempt.autoscaler:
            self.cache.record(key, replace(seen, drift=seen.drift | (attempt.excused & {REPLICAS})))
            attempt.autoscaler = None
            attempt.excused -= {REPLICAS}
            self.notify(key, urgent=False)
            self.desired.copy_changed(key, self._member)

    def _needs_write(self, key: Key, intent: Intent, is_edit: bool = False) -> bool:
        # A write is conditional, so an edit need not wait for the first list, which can be long.
        # What is meant to finish does wait, since only the list shows whether it has run.
        # An empty list takes no longer than the read that an early write would need.
        is_early = is_edit and not (self.cache.synced.is_set() or self._was_empty)
        goes_ahead = is_early and isinstance(intent, Apply) and not intent.copy.revision.may_finish
        if isinstance(intent, Hold) or self.cache.error or not (self.cache.current or goes_ahead):
            return False
        return not self._is_carried_out(key, intent) and not self.restriction(key, intent)

    def _is_carried_out(self, key: Key, intent: Intent) -> bool:
        if isinstance(intent, Apply):
            if (seen := self._seen.get(key)) and seen.matches(intent.copy):
                return True
            return bool(self._runs and self._runs.is_settled(key, intent))
        if isinstance(intent, Orphan):
            return not self.holds(key)
        attempt = self.attempts.on(key, intent)
        is_confirmed = attempt is not None and attempt.outcome == DONE
        return is_confirmed and not self.stays(key)

    def _object_restriction(self, key: Key, intent: Intent) -> Outcome | None:
        return self.desired.restriction(key, self._member, intent, self._seen.get(key))

    # Reconciling one copy.

    async def reconcile(self, key: Key) -> RequeueAfter | None:
        """Judge the copy's health again if need be, and carry out its intent."""
        if self._has_stale_health(key):
            try:
                if live := await self._writer.find(key):
                    self.reassess(live)
            except RequestError as error:
                self.log.debug("lookup failed", object=str(key), error=str(error))
                if requeue := await self._carry_out(key):
                    return requeue
                raise UnfinishedError("the copy could not be read") from error
        return await self._carry_out(key)

    async def _carry_out(self, key: Key) -> RequeueAfter | None:
        """Ask for the intent, write if the member falls short of it, and report."""
        intent = self.intent(key)
        if self._runs:
            self._runs.doubt(key, intent)
        if not self._needs_write(key, intent, key in self._edited_at):
            # `notify` leaves a failed attempt to its retry, and none follows this call.
            attempt = self.attempts.on(key, intent)
            if attempt is None or self._object_restriction(key, intent):
                # A copy that we deleted to recreate it stays saved, so that it can be put back.
                self.attempts.pop(key, None)
                self._edited_at.pop(key, None)
            else:
                attempt.revoke_permission()
            return None
        # A retry that ends as the last try did is no news, but a copy's first write always is.
        is_first = isinstance(intent, Apply) and self.attempts.on(key, intent) is None
        attempt = self.attempts.resume(key, intent, time.monotonic())
        before = None if is_first else self._reported(key, intent)
        try:
            requeue = await self._write(key, intent, attempt)
        except UnfinishedError:
            self._report(key, intent, before)
            raise
        if requeue is None and not (isinstance(intent, Remove) or attempt.has_findings):
            self.forget(key)
        self._report(key, intent, before)
        return requeue

    def _reported(self, key: Key, intent: Intent) -> object:
        """Return all that the host side can read of the copy, to compare."""
        seen = self._seen.get(key)
        return self.outcome(key, intent), seen, seen and seen.version

    def _report(self, key: Key, intent: Intent, before: object) -> None:
        if before is None or self._reported(key, intent) != before:
            self.desired.copy_changed(key, self._member)
        # The intent may have changed meanwhile, and was then compared with an outdated copy.
        if self.intent(key) != intent:
            self.notify(key, urgent=True)

    async def _write(self, key: Key, intent: Intent, attempt: Attempt) -> RequeueAfter | None:
        with self.cache.writing(key):
            try:
                if isinstance(intent, Apply):
                    return await self._apply(key, intent, attempt)
                await self._remove(key, intent, attempt)
            except (RequestError, BlockedError) as error:
                return self._fail(key, attempt, error)
        return None

    async def _apply(self, key: Key, intent: Apply, attempt: Attempt) -> RequeueAfter | None:
        """Create, change or repair the copy. Return None if the member now holds it."""
        if self._runs and await self._runs.is_over(key, intent, attempt):
            attempt.outcome = None
            self.session.wake_with_namespace(self, key)
            return None
        now = time.monotonic()
        grace = attempt.grace_left(now)
        if key not in self._seen and grace and self.session.expects_namespace(key.namespace):
            self.session.wake_with_namespace(self, key)
            return RequeueAfter(grace)
        if self.session.is_writing_definition(self.desired.kind.name):
            return RequeueAfter(_DEFINITION_RECHECK)  # the copy may need a new field or version
        if attempt.conflict and (pause := attempt.conflict.pause(now)):
            message = conflicts.backoff_message(self._seen.get(key), attempt.autoscaler)
            attempt.outcome = Outcome(Code.FIELD_CONFLICT, message)
            self._follow_autoscaler(key, attempt)
            return RequeueAfter(pause)
        if self._runs:
            await self._runs.announce(key, intent)
        put = await self._put(key, intent, attempt)
        await self.session.give_way()  # judging the answer can wait, and an edit cannot
        self._record_put(key, intent, attempt, put)
        if put.wrote and attempt.conflict:
            attempt.conflict = attempt.conflict.after_repair(now)
            metrics.DRIFT_REPAIRS.labels(self._member).inc()
            self.log.info("drift repaired", object=str(key))
        elif put.wrote:
            self.log.debug("copy applied", object=str(key))
        if not self._seen[key].matches(intent.copy):
            if not grace:
                message = "the member does not keep our label and annotation; check its webhooks"
                attempt.outcome = Outcome(Code.UPDATE_FAILED, message)
            raise UnfinishedError("the member did not keep the copy as it was written")
        self._follow_autoscaler(key, attempt)
        if edited_at := self._edited_at.pop(key, None):
            self._latency.observe(time.monotonic() - edited_at)
        return None

    async def _put(self, key: Key, intent: Apply, attempt: Attempt) -> Put:
        """Write the copy, recreating it if the member refuses the change and the intent allows."""
        seen, recreator = self._seen.get(key), self._recreator
        if owner := self.desired.owner(key):
            intent = replace(intent, copy=replace(intent.copy, edit=owner.edit))
        if not await recreator.create(key, intent, attempt):
            read_first = seen.terminating if seen else self._may_exist(key, attempt)
            try:
                return await self._writer.put(intent.copy, seen, read_first=read_first)
            except InvalidObjectError:
                if not (intent.recreates and await recreator.delete(key, intent, attempt)):
                    raise
            if self._runs and self._runs.is_spent_hook(key, intent):
                recreator.deleted.pop(key, None)
                raise UnfinishedError("the hook that it goes back to has had its run")
            await recreator.create(key, intent, attempt)
        return (await self._writer.put(intent.copy, None, read_first=True))._replace(wrote=True)

    def _may_exist(self, key: Key, attempt: Attempt) -> bool:
        """Whether an object that we do not watch may have the name, so that we read it first."""
        if not self.cache.synced.is_set():
            return True
        if attempt.outcome:
            return attempt.outcome.code in (*failures.IN_THE_WAY, Code.PENDING)
        owner = self.desired.owner(key)
        return bool(owner and owner.reported(self._member).get("status") in failures.IN_THE_WAY)

    def _record_put(self, key: Key, intent: Apply, attempt: Attempt, put: Put) -> None:
        attempt.autoscaler = put.autoscaler
        attempt.overrules = put.overrules
        attempt.excused = frozenset()
        seen = self._observe(key, put.live, intent)
        if seen.drift:
            # What differs right after our write is the member's doing, and no drift.
            attempt.excused = seen.drift
            seen = self._observe(key, put.live, intent)
        self._record(key, seen)
        attempt.outcome = None
        if put.adopted_from is not None:
            self.desired.adopted(key, self._member, put.adopted_from)

    def _follow_autoscaler(self, key: Key, attempt: Attempt) -> None:
        if attempt.autoscaler:
            self.session.autoscalers.when_gone(
                Key(key.namespace, attempt.autoscaler),
                self.desired.kind.name,
                partial(self._autoscaler_gone, key),
            )

    async def _remove(self, key: Key, intent: Intent, attempt: Attempt) -> None:
        """Delete or orphan the copy. A deletion first needs the permission of the gate."""
        gate, copy_id = self.session.gate, (self.desired.kind.name, key)
        if not isinstance(intent, Remove):
            await self._orphan(key, self._seen[key])
        elif not self.holds(key):
            # A watch may lag, so absence is confirmed by reading.
            self.cache.record_remains(key, await self._writer.find(key))
        elif gate and self.awaits_gate(key, intent):
            gate.ask(copy_id)
            if attempt.will_retry:  # it keeps its backoff while the gate looks again
                raise UnfinishedError("the last delete failed")
            return
        else:
            try:
                await self._delete(key, self._seen[key], intent.options or {})
            finally:
                attempt.revoke_permission()
        if gate:
            gate.reconsider(copy_id)
        attempt.outcome = DONE
        if self.stays(key):
            raise UnfinishedError("the copy is still there")

    async def _delete(self, key: Key, seen: Observed, options: Json) -> None:
        if await self.desired.is_hosts_own(key, seen.uid):
            await self._orphan(key, seen)
        else:
            self.cache.record_remains(key, await self._writer.delete(key, seen, options))
            self.log.info("copy removed", object=str(key))

    async def _orphan(self, key: Key, seen: Observed) -> None:
        self.cache.record_remains(key, await self._writer.orphan(key, seen))
        self.log.info("copy orphaned", object=str(key))

    def _fail(self, key: Key, attempt: Attempt, error: RequestError | BlockedError) -> RequeueAfter:
        """Make a failed write the attempt's outcome. Return when to try again, or raise."""
        if isinstance(error, NamespaceNotFoundError):
            self.session.wake_with_namespace(self, key)
        elif isinstance(error, MissingPermissionError):
            self.session.permissions.denied(self._writer.target, key.namespace)
        is_race = isinstance(error, NamespaceNotFoundError | ConflictError)
        if is_race and attempt.grace_left(time.monotonic()):
            raise UnfinishedError("the write lost a race") from error
        outcome = failures.of_write(
            attempt.intent, error, exists=key in self._seen, sensitive=self.is_sensitive(key)
        )
        if outcome != attempt.outcome:
            self.log.info("copy failed", object=str(key), code=outcome.code, cause=outcome.message)
        attempt.outcome = outcome
        metrics.MEMBER_ERRORS.labels(self._member, outcome.code).inc()
        if requeue := failures.recheck(error):
            return requeue
        raise UnfinishedError("the write failed") from error

    # Judging a live copy.

    def reassess(self, live: Json) -> None:
        """Judge a copy's health again. Any other version of it is the watch's to bring."""
        key = Key.of(live)
        seen = self._seen.get(key)
        if seen is None or seen.version != live["metadata"].get("resourceVersion"):
            return
        if (report := self._observe(key, live).report) != seen.report:
            self._record(key, replace(seen, report=report))
            self.desired.copy_changed(key, self._member)

    def _record(self, key: Key, seen: Observed) -> None:
        old = self._seen.get(key)
        self.cache.record(key, seen)
        self.session.diagnoser.follow(self, key, old)

    def _observe(self, key: Key, live: Json, intent: Intent | None = None) -> Observed:
        """Return a live copy's drift from its intent, and its health."""
        intent = intent or self.intent(key)
        attempt, owner = self.attempts.on(key, intent), self.desired.owner(key)
        own = owner.health if owner else None
        seen = observe(
            live,
            intent.copy if isinstance(intent, Apply) else None,
            attempt.excused if attempt else frozenset(),
            keep_status=self.desired.keeps_status,
            assess_health=partial(self.health_checker.assess, own=own),
        )
        return replace(seen, report=seen.report._replace(judged_by=own)) if own else seen

    def _health(self, key: Key) -> Health:
        health = self._seen[key].report.health.at(time.time())
        if self._has_stale_health(key):
            return _NOT_JUDGED.counting(health.ready, health.desired)
        return causes.explained(health, self.session.diagnoser.cause(self, key, health))

    def _has_stale_health(self, key: Key) -> bool:
        """Whether its federated object's `spec.health` has changed since the copy was judged."""
        seen = self._seen.get(key)
        if seen is None or (owner := self.desired.owner(key)) is None:
            return False
        return seen.report.judged_by != owner.health


def _overruled(attempt: Attempt | None) -> tuple[str, ...]:
    """Return a warning if we undo what an autoscaler does."""
    if attempt and attempt.autoscaler and attempt.overrules:
        return (conflicts.overruled(attempt.autoscaler),)
    return ()
