"""The gate that one member's removals pass. It gathers a change, and has it judged as a whole."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kubefed_py.kube.client import Client
from kubefed_py.kube.tasks import for_each, in_turns
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members import poll
from kubefed_py.members.copies import Copies
from kubefed_py.members.hostview import HostView
from kubefed_py.members.inspector import Inspector
from kubefed_py.rules import contents, removals
from kubefed_py.rules.contents import Contents, CopyId
from kubefed_py.rules.plan import Intent, Remove
from kubefed_py.rules.removals import Judgement, Removal, Tally
from kubefed_py.rules.status import Outcome

# The edits of one `kubectl apply` arrive one after another, and are best judged as one change.
_LULL = 0.3
_LULL_OF_MANY = 1.0
_LONGEST_GATHERING = 10.0
# Another shard may ask about a change after we have judged our part of it.
_CHANGE_MEMORY = 5.0
# What a member holds changes without telling us, so a hold is looked at again, ever more seldom.
_RECHECK = (3.0, 300.0)


class _Wanted(NamedTuple):
    copies: Copies
    intent: Intent
    removal: Removal


@dataclass(slots=True)
class _Case:
    """What the gate remembers of a removal until the copy has gone, or may stay after all."""

    intent: Intent | None = None
    outcome: Outcome | None = None
    is_new: bool = True
    is_counted: bool = False
    contents: Contents | None = None
    leaving: Mapping[CopyId, Intent] | None = None
    """The copies that were leaving with it when `contents` was read."""


class Gate:
    def __init__(
        self,
        member: str,
        client: Client,
        host: HostView,
        copies: Mapping[str, Copies],
        types_started: Callable[[], bool],
    ) -> None:
        self._member, self._client, self._host = member, client, host
        self._copies, self._types_started = copies, types_started
        self._queue: WorkQueue[None] = WorkQueue(f"removals/{member}", self._run, workers=1)
        self._poll = poll.Poll(host, member)
        self._cases: dict[CopyId, _Case] = {}
        self._gathered = 0
        self._first_arrival: float | None = None
        self._last_arrival = self._last_run = self._last_recheck = 0.0

    def ask(self, copy: CopyId) -> None:
        """The copy gets its verdict through `Copies.rule`."""
        if copy not in self._cases:
            self._arrive(copy)
        self._queue.add(None)

    def reconsider(self, copy: CopyId) -> None:
        """The copy has gone or its object has changed, which may free a removal that waits."""
        if copy in self._cases:
            self._queue.add(None)

    def read_notes(self) -> None:
        if self._poll.has_news:
            self._queue.add(None)

    def close(self) -> None:
        self._queue.close()

    def _arrive(self, copy: CopyId) -> None:
        now = time.monotonic()
        if self._first_arrival is None:
            if now > self._last_arrival + self._lull:
                self._end_change()
            self._first_arrival = now
        self._cases[copy] = _Case()
        self._gathered += 1
        self._last_arrival = now

    def _end_change(self) -> None:
        self._gathered = 0
        for case in self._cases.values():
            case.is_new = case.is_new and case.outcome is None

    @property
    def _lull(self) -> float:
        return _LULL if self._gathered < removals.MANY else _LULL_OF_MANY

    def _gathering_left(self) -> float:
        """For how long the change that is arriving may still grow."""
        if self._first_arrival is None:
            return 0
        end = min(self._last_arrival + self._lull, self._first_arrival + _LONGEST_GATHERING)
        return end - time.monotonic()

    async def _run(self, _: None) -> Retry | None:
        now = time.monotonic()
        if (wait := max(self._gathering_left(), self._last_run + _LULL - now)) > 0:
            return Retry(wait)
        if not self._sees_everything():
            return Retry(_LULL)
        if self._first_arrival is None and now > self._last_arrival + _CHANGE_MEMORY:
            self._end_change()
        if now >= self._last_recheck + self._recheck_interval(now):
            self._last_recheck = now
            for case in self._cases.values():
                case.contents = None
        looked_at = await self._inspect(await self._wanted(), set())
        # A change that arrived meanwhile may have been seen only in part.
        wanted = await self._wanted()
        if self._gathering_left() > 0 or not self._sees_everything():
            return Retry(_LULL)
        self._first_arrival = None
        looked_at |= await self._inspect(wanted, set())
        try:
            retry = await self._decide(wanted, looked_at)
        finally:
            self._last_run = time.monotonic()
        if retry is None and any(case.outcome for case in self._cases.values()):
            return Retry(self._recheck_interval(now))
        return retry

    async def _decide(
        self, wanted: Mapping[CopyId, _Wanted], looked_at: set[CopyId]
    ) -> Retry | None:
        judgement = self._judge(wanted, Tally())
        # Nothing goes on the strength of an earlier look.
        while stale := wanted.keys() - judgement.delayed.keys() - looked_at:
            looked_at |= await self._inspect(wanted, stale)
            judgement = self._judge(wanted, Tally())
        late: set[CopyId] = set()
        if self._host.shard.count > 1:
            passing = judgement.limited.keys() - judgement.delayed.keys()
            own = judgement.tally.plus(Tally(copies=self._count_copies()))
            if (others := await self._poll.count(own, passing)) is None:
                self.read_notes()
                return Retry(poll.PATIENCE)
            judgement = self._judge(wanted, others)
            # Those that came after the question count against the limit, but wait for the next.
            late = passing - self._poll.asked_for - judgement.delayed.keys()
        going = wanted.keys() - judgement.delayed.keys() - late
        if count := sum(judgement.limited.get(copy, 0) for copy in going):
            await self._host.record_removals(self._member, count)
        self._poll.close()
        for copy in wanted.keys() - late:
            case, (copies, intent, removal) = self._cases[copy], wanted[copy]
            case.outcome, case.is_counted = judgement.delayed.get(copy), copy in going
            copies.rule(removal.key, intent, case.outcome)
        return Retry(0) if late else None

    def _judge(self, wanted: Mapping[CopyId, _Wanted], others: Tally) -> Judgement:
        own = Tally(self._host.recent_removals(self._member), copies=self._count_copies())
        described = [self._describe(each.removal) for each in wanted.values()]
        return removals.judge(described, self._host.guard, own.plus(others))

    def _describe(self, removal: Removal) -> Removal:
        """Add what the gate knows to what the host does. Status may lag behind our last verdict."""
        case = self._cases[removal.id]
        if case.outcome:
            held_for = case.outcome.held.reason if case.outcome.held else None
            removal = replace(removal, held_for=held_for, is_new=case.is_new)
        if case.is_counted:
            removal = replace(removal, held_for=None, is_counted=True)
        if removal.held_for and not case.outcome:
            case.is_new = False
        assert case.contents is not None
        return removal.holding(case.contents, case.leaving or {})

    def _recheck_interval(self, now: float) -> float:
        shortest, longest = _RECHECK
        return min(max(shortest, (now - self._last_arrival) / 2), longest)

    def _count_copies(self) -> int:
        return sum(each.stays(key) for each in self._copies.values() for key in each.seen)

    def _sees_everything(self) -> bool:
        """A type that fails for good is left out, or it would stop every removal."""
        return (
            self._host.is_current
            and self._types_started()
            and all(
                (each.watch.current or each.watch.error) and not each.source.is_catching_up
                for each in self._copies.values()
            )
        )

    async def _wanted(self) -> dict[CopyId, _Wanted]:
        """The removals that have yet to pass, with every object planned anew."""
        wanted, removed = {}, set()
        before = set(self._cases)
        for name, copies in list(self._copies.items()):
            async for key in in_turns(list(copies.seen)):
                copies.source.replan(key)
                intent = copies.intent(key)
                if not (isinstance(intent, Remove) and copies.stays(key)):
                    continue
                removed.add((name, key))
                if copies.awaits_gate(key, intent):
                    removal = copies.source.removal(key, self._member, copies.seen[key])
                    wanted[name, key] = _Wanted(copies, intent, removal)
        for copy in before - removed:
            del self._cases[copy]
        for copy, (_, intent, _) in wanted.items():
            case = self._cases.get(copy)
            if case is None or case.intent not in (None, intent):
                self._arrive(copy)
            self._cases[copy].intent = intent
        return wanted

    async def _inspect(self, wanted: Mapping[CopyId, _Wanted], also: set[CopyId]) -> set[CopyId]:
        """Read the contents of `also`, and of those whose last look is outdated. Return whose."""
        inspector, inside, looked_at = Inspector(self._client), self._leaving(wanted), set()

        async def inspect(copy: CopyId) -> None:
            (copies, _, removal), case = wanted[copy], self._cases[copy]
            leaving = inside.get(copy)
            if case.contents is not None and case.leaving == leaving and copy not in also:
                return
            seen = copies.seen.get(removal.key)
            if removal.disposable:  # only the order matters
                case.contents = Contents(copies=tuple(leaving or ()))
            elif seen is None or await copies.source.is_hosts_own(removal.key, seen.uid):
                case.contents = Contents()
            else:
                case.contents = await inspector.contents(
                    removal.target, removal.key, seen.uid, leaving or ()
                )
            case.leaving = leaving
            looked_at.add(copy)

        await for_each(also or wanted, inspect)
        return looked_at

    def _leaving(self, wanted: Mapping[CopyId, _Wanted]) -> dict[CopyId, dict[CopyId, Intent]]:
        """The copies that are leaving with each Namespace and CRD, and their intents."""
        inside: dict[CopyId, dict[CopyId, Intent]] = defaultdict(dict)
        if not any(contents.is_container(each.removal.target) for each in wanted.values()):
            return inside
        for name, copies in self._copies.items():
            for key in filter(copies.stays, copies.seen):
                for container in filter(wanted.__contains__, contents.containers((name, key))):
                    intent = copies.intent(key)
                    if removals.is_leaving(
                        copies.source.owner(key), intent, wanted[container].removal
                    ):
                        inside[container][name, key] = intent
        return inside
