"""The gate that one member's removals pass. It gathers a change, and has it judged as a whole."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubefed_py.kube.client import Client
from kubefed_py.kube.tasks import for_each, in_turns
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members import poll
from kubefed_py.members.arrivals import LULL, Arrivals
from kubefed_py.members.copies import Copies
from kubefed_py.members.hostview import HostView
from kubefed_py.members.inspector import Inspector
from kubefed_py.rules import removals
from kubefed_py.rules.contents import Contents, CopyId
from kubefed_py.rules.plan import Intent, Remove
from kubefed_py.rules.removals import Judgement, Removal, Tally
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.status import Outcome

# What a member holds changes without telling us, so a hold is looked at again, ever more seldom.
_SHORTEST_RECHECK, _LONGEST_RECHECK = 3.0, 300.0


class _Wanted(NamedTuple):
    copies: Copies
    intent: Intent
    removal: Removal


@dataclass(slots=True)
class _Case:
    """What the gate remembers of a removal until the copy has gone, or may stay after all."""

    change: int | None
    """The change that it came with. None if an earlier process held it."""
    arrived: float = field(default_factory=time.monotonic)
    intent: Intent | None = None
    outcome: Outcome | None = None
    """The last verdict, unless that let it go."""
    has_passed: bool = False
    contents: Contents = field(default_factory=Contents)
    leaving: Mapping[CopyId, Intent] = field(default_factory=dict)
    """The copies that were leaving with it when `contents` was read."""
    recheck_at: float = 0.0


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
        self._arrivals, self._poll = Arrivals(), poll.Poll(host, member)
        self._cases: dict[CopyId, _Case] = {}
        self._rests_until = 0.0

    def ask(self, copy: CopyId) -> None:
        """Have a removal judged. The copy gets its verdict through `Copies.rule`."""
        if copy not in self._cases:
            self._cases[copy] = _Case(self._arrivals.add())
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

    async def _run(self, _: None) -> Retry | None:
        if (wait := max(self._arrivals.wait, self._rests_until - time.monotonic())) > 0:
            return Retry(wait)
        if not self._sees_everything():
            return Retry(LULL)
        looked_at = await self._inspect(await self._wanted())
        # A change that arrived meanwhile may have been seen only in part.
        wanted = await self._wanted()
        if self._arrivals.wait or not self._sees_everything():
            return Retry(LULL)
        self._arrivals.close_batch()
        retry = await self._decide(wanted, looked_at | await self._inspect(wanted))
        now = time.monotonic()
        self._rests_until = now + LULL
        rechecks = [self._cases[c].recheck_at - now for c in wanted if self._cases[c].outcome]
        return retry or (Retry(max(min(rechecks), LULL)) if rechecks else None)

    async def _decide(
        self, wanted: Mapping[CopyId, _Wanted], looked_at: set[CopyId]
    ) -> Retry | None:
        judgement = self._judge(wanted, Tally())
        # Nothing goes on the strength of an earlier look.
        while stale := wanted.keys() - judgement.delayed.keys() - looked_at:
            for copy in stale:
                self._cases[copy].recheck_at = 0
            looked_at |= await self._inspect(wanted)
            judgement = self._judge(wanted, Tally())
        late: set[CopyId] = set()
        if self._host.shard.count > 1:
            passing = judgement.by_numbers - judgement.delayed.keys()
            own = judgement.tally.plus(Tally(copies=self._count_copies()))
            if (others := await self._poll.count(own, passing)) is None:
                self.read_notes()
                return Retry(poll.PATIENCE)
            judgement = self._judge(wanted, others)
            # Those that came after the question count against the limit, but wait for the next.
            late = passing - self._poll.asked_for - judgement.delayed.keys()
        going = wanted.keys() - judgement.delayed.keys() - late
        if count := sum(judgement.counted.get(copy, 0) for copy in going):
            await self._host.record_removals(self._member, count)
        self._poll.close()
        for copy in wanted.keys() - late:
            case, (copies, intent, removal) = self._cases[copy], wanted[copy]
            case.outcome, case.has_passed = judgement.delayed.get(copy), copy in going
            copies.rule(removal.key, intent, case.outcome)
        return Retry(0) if late else None

    def _judge(self, wanted: Mapping[CopyId, _Wanted], others: Tally) -> Judgement:
        own = Tally(self._host.recent_removals(self._member), copies=self._count_copies())
        described = [self._with_history(each.removal) for each in wanted.values()]
        stranded = self._stranded(wanted) if any(each.moves for each in described) else ()
        return removals.judge(described, self._host.guard, own.plus(others), stranded)

    def _with_history(self, removal: Removal) -> Removal:
        """Add what the gate knows to what the host does. Status may lag behind our last verdict."""
        case, held_for = self._cases[removal.id], removal.held_for
        if case.outcome or case.has_passed:
            held_for = case.outcome.held.reason if case.outcome and case.outcome.held else None
        is_new = case.change is not None and (
            case.outcome is None or self._arrivals.is_current(case.change)
        )
        removal = replace(
            removal,
            held_for=held_for,
            is_new=is_new,
            is_counted=removal.is_counted or case.has_passed,
        )
        return removal.with_contents(case.contents, case.leaving)

    def _stranded(self, wanted: Mapping[CopyId, _Wanted]) -> Iterator[CopyId]:
        """The workloads that are to move away, and that their plan or a suspension keeps here."""
        for copy in self._staying():
            copies, key = self._copies[copy[0]], copy[1]
            has_passed = copy in self._cases and self._cases[copy].has_passed
            is_kept = copies.seen[key].is_workload and not (copy in wanted or has_passed)
            if is_kept and copies.source.is_moving_from(key, self._member):
                yield copy

    def _staying(self) -> Iterator[CopyId]:
        for name, copies in self._copies.items():
            yield from ((name, key) for key in copies.seen if copies.stays(key))

    def _count_copies(self) -> int:
        return sum(1 for _ in self._staying())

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
        wanted, ended = {}, set(self._cases)
        for name, copies in list(self._copies.items()):
            async for key in in_turns(list(copies.seen)):
                copies.source.replan(key)
                intent = copies.intent(key)
                if isinstance(intent, Remove) and copies.stays(key):
                    ended.discard((name, key))
                if copies.awaits_gate(key, intent):
                    removal = copies.source.removal(key, self._member, copies.seen[key])
                    wanted[name, key] = _Wanted(copies, intent, removal)
        for copy in ended:
            del self._cases[copy]
        for copy, (_, intent, removal) in wanted.items():
            case = self._cases.get(copy)
            if case is None or case.intent not in (None, intent):
                case = self._cases[copy] = _Case(self._arrivals.add())
            if case.intent is None and removal.held_for:
                case.change = None
            case.intent = intent
        return wanted

    async def _inspect(self, wanted: Mapping[CopyId, _Wanted]) -> set[CopyId]:
        """Read the contents of each copy whose last look is outdated. Return which those were."""
        inspector, now = Inspector(self._client), time.monotonic()
        described = (each.removal for each in wanted.values())
        inside = removals.leaving_with(described, self._staying(), self._plan_of)
        outdated = {
            copy
            for copy in wanted
            if now >= self._cases[copy].recheck_at
            or self._cases[copy].leaving != inside.get(copy, {})
        }

        async def inspect(copy: CopyId) -> None:
            (copies, _, removal), case = wanted[copy], self._cases[copy]
            seen, leaving = copies.seen.get(removal.key), inside.get(copy, {})
            if removal.disposable:  # only the order matters
                found = Contents(copies=tuple(leaving))
            elif seen is None or await copies.source.is_hosts_own(removal.key, seen.uid):
                found = Contents()
            else:
                found = await inspector.contents(removal.target, removal.key, seen.uid, leaving)
            case.contents, case.leaving = found, leaving

        await for_each(outdated, inspect)
        now = time.monotonic()
        for case in map(self._cases.__getitem__, outdated):
            case.recheck_at = now + min(
                max((now - case.arrived) / 2, _SHORTEST_RECHECK), _LONGEST_RECHECK
            )
        return outdated

    def _plan_of(self, copy: CopyId) -> tuple[Snapshot | None, Intent]:
        copies, key = self._copies[copy[0]], copy[1]
        return copies.source.owner(key), copies.intent(key)
