"""The removal guard in the controller: a gate in each member that every deletion must pass.

The gate gathers the removals of one change, looks at what each would take with it, and has
`guard.judge` decide on them together.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from kubefed_py.api import names
from kubefed_py.api.codes import Code, State
from kubefed_py.api.holds import Tally
from kubefed_py.controllers.clusters import ClusterController
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.features.removals import guard
from kubefed_py.features.removals.arrivals import LULL, Arrivals
from kubefed_py.features.removals.contents import Contents
from kubefed_py.features.removals.guard import Judgement, RecentRemovals, Removal, RemovalLimit
from kubefed_py.features.removals.inspector import Inspector
from kubefed_py.kube.client import Client
from kubefed_py.kube.metadata import Annotations
from kubefed_py.kube.tasks import for_each, in_turns
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.members.session import Session
from kubefed_py.members.writer import BlockedError
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.plan.data import CopyId
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Intent, Remove
from kubefed_py.plan.sources import SOURCE_CODES
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import Outcome

# What a member holds changes without telling us, so a hold is looked at again, ever more seldom.
_SHORTEST_RECHECK, _LONGEST_RECHECK = 3.0, 300.0
_POLL_RECHECK = 30.0


class OtherShards(Protocol):
    """The processes that serve other namespaces, whose removals in a member count with ours."""

    asked_for: Set[CopyId]
    """The removals that the open poll is about."""

    @property
    def has_news(self) -> bool:
        """Whether another shard has asked us, or all have answered."""

    async def count(self, own: Tally, passing: Set[CopyId]) -> Tally | None:
        """Return what the other shards face, or None until each has answered."""

    def after_removing(self, count: int) -> Annotations:
        """Return what to store on the KubeFedCluster when so many of our removals pass."""

    def close(self) -> None:
        """End the open poll."""


@dataclass(eq=False)
class RemovalGuard(Feature):
    """Puts a gate before the deletions in each ready member."""

    limit: RemovalLimit
    clusters: ClusterController
    types: StartedTypes
    other_shards: Callable[[str], OtherShards] | None
    _gates: dict[str, "RemovalGate"] = field(default_factory=dict)

    def session_started(self, session: Session) -> None:
        shards = self.other_shards(session.name) if self.other_shards else None
        gate = RemovalGate(session, self.limit, self.clusters, self.types, shards)
        session.gate = self._gates[session.name] = gate

    def session_ended(self, session: Session) -> None:
        self._gates.pop(session.name).close()

    def cluster_changed(self, member: str) -> None:
        if gate := self._gates.get(member):
            gate.hear_shards()


class _Wanted(NamedTuple):
    """A removal that has yet to pass."""

    copies: CopyReconciler
    intent: Intent
    removal: Removal
    uid: str


@dataclass(slots=True)
class _Case:
    """What the gate remembers of a removal until the copy has gone, or may stay after all."""

    change: int | None
    """The change that it came with. None if an earlier process held it."""
    arrived: float = field(default_factory=time.monotonic)
    intent: Intent | None = None
    uid: str | None = None
    """The object that is inspected and judged. One that replaces it is a new case."""
    outcome: Outcome | None = None
    """The last verdict, unless that let it go."""
    has_passed: bool = False
    contents: Contents = field(default_factory=Contents)
    leaving: Mapping[CopyId, Intent] = field(default_factory=dict)
    """The copies that were leaving with it when `contents` was read."""
    recheck_at: float = 0.0


@dataclass(eq=False)
class RemovalGate:
    """Decides which of one member's removals go, wait or are held."""

    session: Session
    limit: RemovalLimit
    clusters: ClusterController
    types: StartedTypes
    shards: OtherShards | None

    def __post_init__(self) -> None:
        self._member, self._copies = self.session.name, self.session.copies
        self._queue: WorkQueue[None] = WorkQueue(f"removals/{self._member}", self._run, workers=1)
        self._arrivals = Arrivals()
        self._cases: dict[CopyId, _Case] = {}
        self._rests_until = 0.0

    def ask(self, copy: CopyId) -> None:
        if copy not in self._cases:
            self._cases[copy] = _Case(self._arrivals.add())
        self._queue.add(None)

    def reconsider(self, copy: CopyId) -> None:
        if copy in self._cases:
            self._queue.add(None)

    async def check_recreation(self, target: Resource, live: Json, *, disposable: bool) -> None:
        await check_recreation(self.session.client, target, live, disposable=disposable)

    def hear_shards(self) -> None:
        if self.shards and self.shards.has_news:
            self._queue.add(None)

    def close(self) -> None:
        self._queue.close()

    async def _run(self, _: None) -> RequeueAfter | None:
        """Judge the removals once a change has fully arrived and every watch is current."""
        if (wait := max(self._arrivals.wait, self._rests_until - time.monotonic())) > 0:
            return RequeueAfter(wait)
        if not self._sees_everything():
            self.session.unwatched.hurry()
            return RequeueAfter(LULL)
        looked_at = await self._inspect(await self._wanted())
        # A change that arrived meanwhile may have been seen only in part.
        wanted = await self._wanted()
        if self._arrivals.wait or not self._sees_everything():
            return RequeueAfter(LULL)
        self._arrivals.close_batch()
        requeue = await self._decide(wanted, looked_at | await self._inspect(wanted))
        now = time.monotonic()
        self._rests_until = now + LULL
        rechecks = [self._cases[c].recheck_at - now for c in wanted if self._cases[c].outcome]
        return requeue or (RequeueAfter(max(min(rechecks), LULL)) if rechecks else None)

    async def _decide(
        self, wanted: Mapping[CopyId, _Wanted], looked_at: set[CopyId]
    ) -> RequeueAfter | None:
        """Judge the removals together, count those that pass, and tell each copy's reconciler."""
        own = Tally(copies=sum(1 for _ in self._staying()))
        judgement = self._judge(wanted, own)
        # Nothing goes on the strength of an earlier look.
        while stale := wanted.keys() - judgement.delayed.keys() - looked_at:
            for copy in stale:
                self._cases[copy].recheck_at = 0
            looked_at |= await self._inspect(wanted)
            judgement = self._judge(wanted, own)
        late: set[CopyId] = set()
        if self.shards:
            passing = judgement.by_numbers - judgement.delayed.keys()
            if (others := await self.shards.count(judgement.tally.plus(own), passing)) is None:
                self.hear_shards()
                return RequeueAfter(_POLL_RECHECK)
            judgement = self._judge(wanted, own.plus(others))
            # Those that came after the question count against the limit, but wait for the next.
            late = passing - self.shards.asked_for - judgement.delayed.keys()
        going = wanted.keys() - judgement.delayed.keys() - late
        if count := sum(judgement.counted.get(copy, 0) for copy in going):
            uids = [wanted[copy].uid for copy in going if copy in judgement.counted]
            await self._record(count, uids)
        if self.shards:
            self.shards.close()
        for copy in wanted.keys() - late:
            case, (copies, intent, removal, uid) = self._cases[copy], wanted[copy]
            case.outcome, case.has_passed = judgement.delayed.get(copy), copy in going
            copies.removal_judged(removal.key, uid, intent, case.outcome)
        return RequeueAfter(0) if late else None

    async def _record(self, count: int, uids: list[str]) -> None:
        """Add passing removals to the member's count. Raise ConflictError if ours is stale."""
        record = self._recent_removals().with_more(count, uids)
        # In one write, so that no shard counts them twice or not at all.
        notes = self.shards.after_removing(count) if self.shards else {}
        await self.clusters.annotate(
            self._member, {names.RECENT_REMOVALS_ANNOTATION: record, **notes}
        )

    def _recent_removals(self) -> RecentRemovals:
        record = self.clusters.annotation(self._member, names.RECENT_REMOVALS_ANNOTATION)
        return RecentRemovals(record, time.time())

    def _judge(self, wanted: Mapping[CopyId, _Wanted], besides: Tally) -> Judgement:
        recent = self._recent_removals()
        described = [
            self._with_history(each.removal, was_counted=recent.has_counted(each.uid))
            for each in wanted.values()
        ]
        stranded = self._stranded(wanted) if any(each.moves for each in described) else ()
        return guard.judge(described, self.limit, besides.plus(Tally(recent.count)), stranded)

    def _with_history(self, removal: Removal, *, was_counted: bool) -> Removal:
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
            is_counted=removal.is_counted or case.has_passed or was_counted,
        )
        return removal.with_contents(case.contents, case.leaving)

    def _stranded(self, wanted: Mapping[CopyId, _Wanted]) -> Iterator[CopyId]:
        """Yield the workloads that are to move away, and that a plan or a suspension keeps here."""
        for copy in self._staying():
            name, key = copy
            has_passed = copy in self._cases and self._cases[copy].has_passed
            if copy in wanted or has_passed or not self._copies[name].cache.seen[key].is_workload:
                continue
            propagator = self.types[name]
            obj = propagator.owner(key)
            cached = propagator.plans.get(obj.key) if obj else None
            if cached and cached.newcomers and self._member in cached.leaving:
                yield copy

    def _staying(self) -> Iterator[CopyId]:
        for name, copies in self._copies.items():
            yield from ((name, key) for key in copies.cache.seen if copies.stays(key))

    def _sees_everything(self) -> bool:
        """Whether every watch is current. One that fails for good may not stop every removal."""
        if not (self.clusters.is_current and self.types.complete):
            return False
        if not self.session.unwatched.are_listed:
            return False
        for name, copies in self._copies.items():
            on_host = self.types[name].plans.watches
            if not (copies.cache.current or copies.cache.error):
                return False
            if not (all(w.is_current for w in on_host) or any(w.error for w in on_host)):
                return False
        return True

    def _describe(self, propagator: Propagator, key: Key, seen: Observed) -> Removal:
        """Return what the host knows of a copy whose intent is Remove."""
        kind, plans, obj = propagator.kind, propagator.plans, propagator.owner(key)
        cached = plans.get(obj.key) if obj else None
        if obj is None or cached is None:  # it has no status, in which a hold could wait
            return Removal(kind.target, key, deleted=True, is_counted=True)
        namespace_placement = plans.namespace_placement(obj.key)
        removal = Removal.of(
            kind.target, key, obj, namespace_placement, cached.plan, self._member, cached.former
        )
        if removal.deleted:
            return removal

        def is_healthy(member: str) -> bool:
            outcome = plans.assigned_outcome(obj, cached, member)
            if outcome and outcome.code in SOURCE_CODES:  # it keeps the values that it had
                return has_copy(member)
            return outcome is not None and outcome.state is State.HEALTHY

        def has_copy(member: str) -> bool:
            copies = self.clusters.registry.copies_in(member, kind.name)
            return bool(copies and copies.stays(key))

        works = seen.report.health.at(time.time()).works
        awaited = guard.awaited(
            cached.plan.selected, cached.newcomers, is_healthy, has_copy, works=works
        )
        moves = removal.moves or bool(cached.newcomers)
        return replace(removal, moves=moves, awaited=awaited, is_workload=seen.is_workload)

    async def _wanted(self) -> dict[CopyId, _Wanted]:
        """Return the removals that have yet to pass, with every object planned anew."""
        wanted, ended = {}, set(self._cases)
        served = [(name, copies, self.types[name]) for name, copies in self._copies.items()]
        for name, copies, propagator in served:
            async for key in in_turns(list(copies.cache.seen)):
                if obj := propagator.owner(key):
                    propagator.plans.try_replan(obj)
                intent = copies.intent(key)
                if isinstance(intent, Remove) and copies.stays(key):
                    ended.discard((name, key))
                if copies.awaits_gate(key, intent):
                    seen = copies.cache.seen[key]
                    removal = self._describe(propagator, key, seen)
                    wanted[name, key] = _Wanted(copies, intent, removal, seen.uid)
        for copy in ended:
            del self._cases[copy]
        for copy, (_, intent, removal, uid) in wanted.items():
            case = self._cases.get(copy)
            if case is None or case.intent not in (None, intent) or case.uid not in (None, uid):
                case = self._cases[copy] = _Case(self._arrivals.add())
            if case.intent is None and removal.held_for:
                case.change = None
            case.intent, case.uid = intent, uid
        return wanted

    async def _inspect(self, wanted: Mapping[CopyId, _Wanted]) -> set[CopyId]:
        """Read the contents of each copy whose last look is outdated. Return which those were."""
        inspector, now = Inspector(self.session.client), time.monotonic()
        described = (each.removal for each in wanted.values())
        inside = guard.leaving_with(described, self._staying(), self._plan_of)
        outdated = {
            copy
            for copy in wanted
            if now >= self._cases[copy].recheck_at
            or self._cases[copy].leaving != inside.get(copy, {})
        }

        async def inspect(copy: CopyId) -> None:
            (copies, _, removal, uid), case = wanted[copy], self._cases[copy]
            seen, leaving = copies.observed(removal.key), inside.get(copy, {})
            if removal.disposable:  # only the order matters
                found = Contents(copies=tuple(leaving))
            elif seen is None or await copies.desired.is_hosts_own(removal.key, uid):
                found = Contents()
            else:
                found = await inspector.contents(removal.target, removal.key, uid, leaving)
            case.contents, case.leaving = found, leaving

        await for_each(outdated, inspect)
        now = time.monotonic()
        for copy in outdated:
            case = self._cases[copy]
            pause = max((now - case.arrived) / 2, _SHORTEST_RECHECK)
            case.recheck_at = now + min(pause, _LONGEST_RECHECK)
        return outdated

    def _plan_of(self, copy: CopyId) -> tuple[FederatedObject | None, Intent]:
        copies, key = self._copies[copy[0]], copy[1]
        return copies.desired.owner(key), copies.intent(key)


async def check_recreation(
    client: Client, target: Resource, live: Json, *, disposable: bool
) -> None:
    """Raise BlockedError if deleting a copy, to create it anew, would lose something."""
    key = Key.of(live)
    found = await Inspector(client).contents(target, key, live["metadata"]["uid"])
    if found.failure and not disposable:
        raise BlockedError(Code.UPDATE_FAILED, found.failure)
    if why := guard.judge_alone(Removal(target, key, found, deleted=True, disposable=disposable)):
        cure = f"undo the change, or allow the loss with {names.DISPOSABLE_ANNOTATION}"
        raise BlockedError(Code.UPDATE_FAILED, f"is not recreated, since {why}; {cure}")
