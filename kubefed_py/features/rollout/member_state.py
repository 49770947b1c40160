"""A member's state in a rollout, from the outcomes of its copies and from the stored status."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.model import seconds
from kubefed_py.api.rollout import Failure, MemberState, RolloutMemberStatus
from kubefed_py.features.rollout.timers import Stopwatch, TimerStatus
from kubefed_py.features.rollout.waves import Strategy, Wave
from kubefed_py.plan.placement import Member
from kubefed_py.status.outcome import DONE, Awaiting, Outcome

_CURE = "change the object, or run `kubefedctl rollout undo` or `skip`"
# No fault of the release, so no deadline runs for these.
_UNWRITABLE = (
    Code.CLUSTER_NOT_READY,
    Code.PAUSED,
    Code.NOT_CLAIMED,
    Code.SUSPENDED,
    Code.WAITING_FOR_RENDER,
)
_BLOCKING = (*_UNWRITABLE, Code.REMOVAL_HELD, Code.WAITING_FOR_DEPENDENCY, Code.WAITING_FOR_SOURCE)
_WORST_FIRST = (
    MemberState.FAILED,
    None,
    MemberState.PROGRESSING,
    MemberState.BLOCKED,
    MemberState.HEALTHY,
)


class ObservedMember(NamedTuple):
    """What one member shows of a release now, summed over the release's objects.

    Of a member that is not on the newest release, only the state Blocked counts.
    """

    member: Member
    state: MemberState | None
    """None while it has not been observed."""
    cause: str = ""
    holds_newest: bool = False
    """Its copies are those of the newest release, whatever the stored status says."""
    runs: frozenset[str] = frozenset()
    """The objects of the newest release that it runs, or may run once it has them."""
    failed_object: str | None = None
    """The one of those whose copy is written and is not healthy, if that is the cause."""
    unwritten: Outcome | None = None
    """Why its copies are not yet those of the release that it is given."""
    is_explained: bool = False
    """The cause says why pods do not run."""
    is_arriving: bool = False
    """A `count` has just chosen it, or it has yet to take the place of another member."""


class Observation(NamedTuple):
    """What the controller sees of the members that a rollout's newest release is for."""

    members: Mapping[str, ObservedMember] = {}
    error: str | None = None
    """Why it cannot be known which members those are."""


class ObjectOutcome(NamedTuple):
    """How far a member is with one object."""

    subject: str
    """The words that introduce its cause."""
    outcome: Outcome | None
    """None if the member rightly has no copy."""
    is_released: bool = True
    """The newest release has the object, and has not dropped it."""

    @property
    def runs(self) -> bool:
        """Whether there is a copy, and not one that is healthy only as it has nothing to run."""
        outcome = self.outcome
        return outcome is not None and not (outcome.state is State.HEALTHY and outcome.health.idle)


def started(member: Member, objects: Mapping[str, ObjectOutcome]) -> ObservedMember:
    """Return what a member that is given the newest release shows: its worst outcome."""
    outcomes = {name: each.outcome or DONE for name, each in objects.items()}
    runs = _running(objects)
    if not outcomes:
        return ObservedMember(member, MemberState.HEALTHY)
    explained_first = sorted(outcomes, key=lambda name: not outcomes[name].is_explained)
    worst = min(explained_first, key=lambda name: _WORST_FIRST.index(state_of(outcomes[name])))
    state = state_of(outcomes[worst])
    cause = objects[worst].subject + outcomes[worst].cause
    written = (name for name in sorted(runs) if outcomes[name].code is None)
    unhealthy = (name for name in written if outcomes[name].state is not State.HEALTHY)
    failed_object = next((name for name in unhealthy if state_of(outcomes[name]) is state), None)
    found = ObservedMember(member, state, cause, runs=runs, failed_object=failed_object)
    return found._replace(is_explained=outcomes[worst].is_explained)


def waiting(member: Member, objects: Mapping[str, ObjectOutcome]) -> ObservedMember:
    """Return what any other member shows, from the outcomes that the newest release would have."""
    obstacles = {name: each for name, each in objects.items() if _bars_start(each.outcome)}
    return started(member, obstacles)._replace(runs=_running(objects))


def unwritten(objects: Iterable[ObjectOutcome]) -> Outcome | None:
    """Return the first outcome that says that a copy has yet to be written or removed."""
    for subject, outcome, _ in objects:
        # The member's release lacks such an object, whose copy is left alone.
        if outcome and outcome.code not in (None, Code.WAITING_FOR_ROLLOUT):
            if outcome.awaiting is Awaiting.FIRST_SYNC:
                return outcome
            return Outcome(outcome.code, subject + outcome.cause)
    return None


def state_of(outcome: Outcome) -> MemberState | None:
    """Return the state that an outcome puts a member in, or None until it has been observed."""
    if outcome.awaiting is Awaiting.FIRST_SYNC:
        return None
    return MemberState.BLOCKED if outcome.code in _BLOCKING else MemberState(outcome.state.value)


def _running(objects: Mapping[str, ObjectOutcome]) -> frozenset[str]:
    """Return the names of the newest release's objects of which the member runs something."""
    return frozenset(name for name, each in objects.items() if each.is_released and each.runs)


def _bars_start(outcome: Outcome | None) -> bool:
    """Whether the outcome says that nothing can be written to the member now."""
    return outcome is not None and (
        outcome.awaiting is Awaiting.FIRST_SYNC or outcome.code in _UNWRITABLE
    )


@dataclass(eq=False)
class RolloutMember:
    """A member's state in the rollout, which `advance` changes as it walks over the waves."""

    name: str
    wave: Wave
    release: int | None = None
    previous_release: int | None = None
    state: str | None = None
    cause: str = ""
    is_explained: bool = False
    timer: TimerStatus | None = None
    """The timer of its deadline."""
    failure: Failure | None = None
    runs: frozenset[str] = frozenset()
    is_new: bool = False
    """The stored status does not list it."""
    is_observed: bool = True
    has_left: bool = False
    is_arriving: bool = False

    @property
    def is_done(self) -> bool:
        return self.is_observed and self.state in (MemberState.HEALTHY, MemberState.IDLE)

    def stored(self) -> RolloutMemberStatus:
        since, elapsed = self.timer or (None, None)
        return RolloutMemberStatus(
            name=self.name,
            wave=self.wave.name,
            release=self.release,
            previous_release=self.previous_release,
            state=self.state,
            since=since,
            elapsed_seconds=elapsed,
            failure=self.failure,
        )


@dataclass(frozen=True)
class MemberTracker:
    """Works out each member's state in the rollout of one release, and starts members on it."""

    release: int
    strategy: Strategy
    skipped: Collection[str]
    stopwatch: Stopwatch

    def members(
        self, observed: Mapping[str, ObservedMember], statuses: list[RolloutMemberStatus]
    ) -> list[RolloutMember]:
        """Return the selected members, and each one that failed before it left."""
        stored = {each.name: each for each in statuses}
        members = [self._member(each, stored.get(name)) for name, each in observed.items()]
        members += [
            self._left(each)
            for each in statuses
            if each.name not in observed and each.name not in self.skipped and self._failure(each)
        ]
        return sorted(members, key=lambda member: member.name)

    def start(self, member: RolloutMember) -> None:
        """Give the member the release."""
        member.previous_release = member.previous_release or member.release
        member.release = self.release
        if member.state == MemberState.WAITING:
            member.state = MemberState.PROGRESSING
            self._time(member, None)

    def _member(
        self, observed: ObservedMember, stored: RolloutMemberStatus | None
    ) -> RolloutMember:
        """Return a selected member's state, from what it shows now and what was stored."""
        name, state = observed.member.name, observed.state
        wave = self.strategy.wave_of(observed.member)
        member = RolloutMember(name, wave, state=state, cause=observed.cause, runs=observed.runs)
        member.is_explained = observed.is_explained
        member.is_new, member.is_arriving = stored is None, observed.is_arriving
        member.is_observed = state is not None
        stored = stored or RolloutMemberStatus(name=name, wave=wave.name)
        failure = self._failure(stored)
        member.release = stored.release
        member.previous_release = stored.previous_release if observed.unwritten else None
        if member.release is None and (observed.holds_newest or failure):
            member.release, member.state = self.release, MemberState.PROGRESSING
            member.is_observed = True
        if name in self.skipped:
            member.state, member.is_observed = MemberState.SKIPPED, True
        elif not member.is_observed:
            was = stored.state if stored.state != MemberState.SKIPPED else None
            member.state, member.failure = was or MemberState.WAITING, failure
            member.timer = TimerStatus.read(stored.since, stored.elapsed_seconds)
        elif member.release != self.release:
            member.state = state if state is MemberState.BLOCKED else MemberState.WAITING
        else:
            if member.state is MemberState.PROGRESSING:
                self._time(member, self._stored_timer(stored))
            self._judge(member, observed, failure)
        return member

    def _judge(
        self, member: RolloutMember, observed: ObservedMember, failure: Failure | None
    ) -> None:
        """Set or clear the failure of a member that has the release.

        A failure lasts until the member is healthy, and runs what failed. A refused write is not
        remembered: nothing ran, and the fault may be the member's.
        """
        if member.state is MemberState.FAILED and observed.failed_object:
            member.failure = Failure(release=self.release, object=observed.failed_object)
        elif member.state is not MemberState.HEALTHY:
            member.failure = failure
        elif failure and failure.object not in member.runs:
            member.state, member.failure = MemberState.FAILED, failure
            member.cause = f"failed, and now runs nothing that could show a recovery; {_CURE}"
        elif not member.runs:
            member.state = MemberState.IDLE

    def _left(self, stored: RolloutMemberStatus) -> RolloutMember:
        """Return the state of a member that failed, and is no longer selected."""
        waves = self.strategy.waves
        return RolloutMember(
            stored.name,
            next((each for each in waves if each.name == stored.wave), waves[0]),
            state=MemberState.FAILED,
            cause=f"failed, and is no longer selected; {_CURE}",
            failure=self._failure(stored),
            has_left=True,
        )

    def _time(self, member: RolloutMember, timer: TimerStatus | None) -> None:
        """Start or read the member's deadline, and fail the member if that has passed."""
        limit = self.strategy.deadline
        timer = timer or self.stopwatch.start(member.name)
        member.timer, is_over = self.stopwatch.read(member.name, timer, seconds(limit))
        if is_over:
            member.state = MemberState.FAILED
            member.cause = f"is not healthy after {limit}: {member.cause}"

    def _failure(self, stored: RolloutMemberStatus) -> Failure | None:
        """Return the member's failure in this release."""
        return stored.failure if stored.failure and stored.failure.release == self.release else None

    def _stored_timer(self, stored: RolloutMemberStatus) -> TimerStatus | None:
        """Return the timer of the member's deadline.

        Earlier versions stored no elapsed time: the state Failed says that it has run out.
        """
        if stored.since and stored.state == MemberState.FAILED and not stored.elapsed_seconds:
            return TimerStatus(stored.since, math.ceil(seconds(self.strategy.deadline)))
        return TimerStatus.read(stored.since, stored.elapsed_seconds)
