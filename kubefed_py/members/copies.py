"""The copies of one type in one member: compared with their intents, and put right."""

import time
from typing import Protocol

from kubefed_py.api.codes import Code
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.kube.tasks import in_turns
from kubefed_py.kube.workqueue import Retry
from kubefed_py.members import failures
from kubefed_py.members.applying import Applier
from kubefed_py.members.attempts import Attempt
from kubefed_py.members.holdings import Holdings, Place
from kubefed_py.members.removing import Remover
from kubefed_py.members.replacing import Replacer
from kubefed_py.members.source import Source
from kubefed_py.members.writer import BlockedError, Writer
from kubefed_py.objects import Key
from kubefed_py.rules import fights, strays
from kubefed_py.rules.observed import Observed
from kubefed_py.rules.plan import Apply, Hold, Intent, Release, Remove
from kubefed_py.rules.status import DONE, UNHEARD, UNJUDGED, WAITING, Outcome
from kubefed_py.telemetry import metrics

_TERMINATING = Outcome(Code.WAITING_FOR_REMOVAL, "the copy is terminating")


class Home(Place, Protocol):
    """A live connection to one member, and the queue of work for it."""

    def enqueue(self, copies: "Copies", key: Key, *, urgent: bool) -> None: ...

    def start_review(self, copies: "Copies") -> None: ...

    def expects_namespace(self, name: str) -> bool: ...

    def wake_with_namespace(self, copies: "Copies", key: Key) -> None: ...


class Copies(Holdings):
    def __init__(self, home: Home, source: Source, writer: Writer) -> None:
        super().__init__(home, source, self._changed, self.resume)
        self._home = home
        self._remover, self._replacer = Remover(self, writer), Replacer(self, writer)
        self._applier = Applier(self, writer, self._replacer)
        self._edited_at: dict[Key, float] = {}
        self._latency = metrics.PROPAGATION_SECONDS.labels(home.name)

    def __repr__(self) -> str:
        return self.source.kind.name

    @property
    def usable(self) -> bool:
        """Whether the member serves this type to us, as far as we know."""
        return self.watch.synced.is_set() and self.watch.error is None

    def may_write(self, key: Key, intent: Intent) -> bool:
        return self.usable and self.restriction(key, intent) is None

    def has_let_go(self, key: Key, intent: Intent) -> bool:
        """Whether an intent to remove or release the copy is known to be carried out."""
        if isinstance(intent, Release):
            return self.usable and not self.holds(key)
        return isinstance(intent, Remove) and self.outcome(key, intent).code is None

    def rule(self, key: Key, intent: Intent, delay: Outcome | None) -> None:
        """Take the gate's verdict on one removal: why it is held or waits, or None if it goes."""
        if self.intent(key) != intent or not self.stays(key):
            return
        attempt = self.attempts.resume(key, intent)
        before = attempt.outcome
        # A member's refusal stands in status until the next try has been answered.
        if delay or attempt.is_delayed:
            attempt.outcome = attempt.delay = delay
        if delay is None:
            attempt.passed_gate = time.monotonic()
            self._home.enqueue(self, key, urgent=True)
        elif delay != before:
            self.source.copy_changed(key, self._home.name)

    def outcome(self, key: Key, intent: Intent) -> Outcome:
        if error := self.watch.error:
            unserved = isinstance(error, ApiError) and error.type_missing
            if unserved and isinstance(intent, Remove) and not self.holds(key):
                return DONE
            return failures.of_watch(self.source.kind.target, error)
        if not self.watch.synced.is_set():
            return UNHEARD
        seen, attempt = self.seen.get(key), self.attempts.on(key, intent)
        outcome = attempt.outcome if attempt and attempt.outcome else WAITING
        if isinstance(intent, Apply) and seen and seen.matches(intent.copy):
            warnings = tuple(map(strays.warning, seen.strays))
            return Outcome(warnings=warnings, health=seen.report.health.at(time.time()))
        if restriction := self.restriction(key, intent):
            return restriction if isinstance(intent, Apply) or self.holds(key) else DONE
        if not isinstance(intent, Apply) and self.holds(key) and not (attempt and attempt.failed):
            return UNJUDGED if self.stays(key) else _TERMINATING
        return outcome

    def look(self, key: Key, *, urgent: bool) -> None:
        """Queue the copy if its intent asks for something, unless a retry is due anyway."""
        intent = self.intent(key)
        attempt = self.attempts.on(key, intent)
        if attempt is None and isinstance(intent, Apply):
            self.attempts.pop(key, None)  # a failed edit that was undone gets a fresh try later
        self._home.reconsider((self.source.kind.name, key))
        is_edit = urgent and isinstance(intent, Apply)
        # No retry follows a verdict, and the gate forgets a removal while the plan spares it.
        is_due = attempt and attempt.failed and not attempt.is_delayed
        if self._needs_work(key, intent, is_edit) and not is_due:
            if is_edit:
                self._edited_at.setdefault(key, time.monotonic())
            self._home.enqueue(self, key, urgent=urgent)

    def resume(self) -> None:
        """Look at everything again, after a time in which nothing could be done."""
        self._home.start_review(self)
        self.source.member_changed(self._home.name)

    async def review(self) -> None:
        async for key in in_turns([*self.seen, *self.attempts]):
            if self._needs_work(key, self.intent(key)):
                self._home.enqueue(self, key, urgent=False)

    def forget(self, key: Key) -> None:
        self.attempts.pop(key, None)
        self._edited_at.pop(key, None)
        self._replacer.deleted.pop(key, None)

    async def sync(self, key: Key) -> Retry | None:
        intent = self.intent(key)
        attempt = self.attempts.on(key, intent)
        if not self._needs_work(key, intent, key in self._edited_at):
            # `look` leaves a failed attempt to its retry, and none follows this call.
            if attempt is None or self.objection(key, intent):
                self.forget(key)
            else:
                attempt.expire_verdict()
            return None
        attempt = self.attempts.resume(key, intent)
        before, seen_before = self.outcome(key, intent), self.seen.get(key)
        with self.watch.writing(key):
            try:
                if isinstance(intent, Apply):
                    retry = await self._apply(key, intent, attempt)
                else:
                    retry = await self._remover.remove(key, intent, attempt)
            except (RequestError, BlockedError) as error:
                retry = self._fail(key, attempt, error)
        if retry is None and not (isinstance(intent, Remove) or attempt.excused or attempt.fight):
            self.forget(key)
        if self.outcome(key, intent) != before or self.seen.get(key) is not seen_before:
            self.source.copy_changed(key, self._home.name)
        # The intent may have changed meanwhile, and was then compared with an outdated copy.
        if self.intent(key) != intent:
            self.look(key, urgent=True)
        return retry

    async def _apply(self, key: Key, intent: Apply, attempt: Attempt) -> Retry | None:
        patience = attempt.patience
        if key not in self.seen and patience and self._home.expects_namespace(key.namespace):
            self._home.wake_with_namespace(self, key)
            return Retry(patience)
        retry = await self._applier.apply(key, intent, attempt)
        if retry is None and (edited_at := self._edited_at.pop(key, None)):
            self._latency.observe(time.monotonic() - edited_at)
        return retry

    def _fail(self, key: Key, attempt: Attempt, error: RequestError | BlockedError) -> Retry:
        if isinstance(error, ApiError) and (error.namespace_missing or error.code == 409):
            if error.namespace_missing:
                self._home.wake_with_namespace(self, key)
            if attempt.patience:
                return Retry()
        outcome, retry = failures.of_write(
            attempt.intent, error, exists=key in self.seen, sensitive=self.is_sensitive(key)
        )
        if outcome != attempt.outcome:
            self.log.info("copy failed", object=str(key), code=outcome.code, cause=outcome.message)
        attempt.outcome = outcome
        metrics.MEMBER_ERRORS.labels(self._home.name, outcome.code).inc()
        return retry

    def _needs_work(self, key: Key, intent: Intent, is_edit: bool = False) -> bool:
        watch = self.watch
        # Its write is conditional, so an edit need not wait for the first list, which can be long.
        goes_ahead = is_edit and isinstance(intent, Apply) and not watch.synced.is_set()
        if isinstance(intent, Hold) or watch.error or not (watch.current or goes_ahead):
            return False
        return self._falls_short(key, intent) and not self.restriction(key, intent)

    def _falls_short(self, key: Key, intent: Intent) -> bool:
        seen = self.seen.get(key)
        if isinstance(intent, Apply):
            return not (seen and seen.matches(intent.copy))
        if isinstance(intent, Release):
            return self.holds(key)
        attempt = self.attempts.on(key, intent)
        confirmed = attempt is not None and attempt.outcome is DONE
        return not confirmed or (seen is not None and seen.ours and not seen.terminating)

    def _changed(self, key: Key, old: Observed | None) -> None:
        if not self.watch.current:
            return  # `resume` follows
        intent, new = self.intent(key), self.seen.get(key)
        if new != old and self._needs_work(key, intent):
            unverified = new and old and new.hash == old.hash and not new.compared
            if isinstance(intent, Apply) and old and old.matches(intent.copy) and not unverified:
                attempt = self.attempts.resume(key, intent)
                attempt.started, attempt.outcome = time.monotonic(), None
                attempt.fight = (attempt.fight or fights.Fight()).after_drift(attempt.started)
            self._home.enqueue(self, key, urgent=True)
        self.source.copy_changed(key, self._home.name)
