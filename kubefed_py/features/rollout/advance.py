"""The rollout's state machine: from its status and what members show, the next status."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from kubefed_py.api.model import seconds
from kubefed_py.api.rollout import (
    FleetRolloutSpec,
    FleetRolloutStatus,
    MemberState,
    Phase,
    Release,
    RolloutMemberStatus,
    RolloutSpec,
    WaveStatus,
)
from kubefed_py.errors import some_of
from kubefed_py.features.rollout import releases, specs
from kubefed_py.features.rollout.holdback import LEAVE_ROLLOUT
from kubefed_py.features.rollout.member_state import (
    MemberTracker,
    Observation,
    ObservedMember,
    RolloutMember,
    state_of,
)
from kubefed_py.features.rollout.timers import Moment, Stopwatch, Timers, TimerStatus
from kubefed_py.features.rollout.waves import Strategy, Wave
from kubefed_py.redact import publishable
from kubefed_py.status.outcome import NOT_SYNCED, Awaiting, Outcome


class AdvanceResult(NamedTuple):
    """A rollout's next status, and when to advance it again."""

    status: FleetRolloutStatus
    recheck_after: float | None = None
    """When a soak or a deadline needs another look, in seconds."""
    timers: Timers = MappingProxyType({})
    """For the next call. Losing them only makes a soak or a deadline longer."""


def advance(
    status: FleetRolloutStatus,
    spec: FleetRolloutSpec,
    observation: Observation,
    now: Moment,
    timers: Timers,
) -> AdvanceResult:
    """Return the rollout's next status, in which every member whose turn it is has started.

    If the members could not be observed, only an undo moves any of them.
    """
    newest = releases.newest(status)
    if newest is None:
        return AdvanceResult(status)
    spec = specs.current(spec, status)
    fallback = releases.last_healthy(status) if spec.undo else None
    if spec.undo and not fallback:
        spec = spec.model_copy(update={"paused": True})
    is_complete = status.phase == Phase.COMPLETE
    if observation.error:
        if fallback:
            members = status.members or []
            unknown = {each.name: NOT_SYNCED for each in members if each.previous_release}
            return AdvanceResult(_ended(status, fallback, members, unknown))
        if is_complete:
            return AdvanceResult(status)
        message = publishable(f"waits for {observation.error}")
        changes = {"phase": Phase.PROGRESSING.value, "message": message}
        return AdvanceResult(status.model_copy(update=changes), timers=timers)
    observed = observation.members
    walk = _Walk(status, newest, spec, observed, Stopwatch(now, timers))
    if not (fallback or is_complete) and (wait := walk.work()):
        return walk.result(wait)
    present = [each for each in walk.statuses() if each.name in observed]
    unwritten = {name: each.unwritten for name, each in observed.items() if each.unwritten}
    return AdvanceResult(_ended(status, fallback or newest, present, unwritten, walk.warning))


class _Wait(NamedTuple):
    """What an unfinished rollout waits for, as its status will say it."""

    phase: Phase
    wave: str | None
    message: str


class _Walk:
    """One walk over the waves, in order, for the newest release."""

    def __init__(
        self,
        status: FleetRolloutStatus,
        newest: Release,
        spec: FleetRolloutSpec,
        observed: Mapping[str, ObservedMember],
        stopwatch: Stopwatch,
    ) -> None:
        self._status = status
        self._newest = newest
        self._spec = spec
        self._strategy = Strategy.read(status.strategy or RolloutSpec())
        self._reached = {wave.name: wave for wave in status.waves or []}
        self._rank = {wave.name: at for at, wave in enumerate(self._strategy.waves)}
        self._stopwatch = stopwatch
        skipped = spec.skipped_members or ()
        self._tracker = MemberTracker(newest.number, self._strategy, skipped, stopwatch)
        self._members = self._tracker.members(observed, status.members or [])
        self.warning = self._strategy.warning([each.member for each in observed.values()])

    def statuses(self) -> list[RolloutMemberStatus]:
        return [member.stored() for member in self._members]

    def result(self, wait: _Wait) -> AdvanceResult:
        """Return the status of a rollout that has yet to end."""
        first, *later = self._strategy.waves
        order = [first]
        for wave in later:
            order += [self._strategy.canary_of(wave), wave]
        waves = [self._reached[each.name] for each in order if each.name in self._reached]
        status = self._status.model_copy(update={"members": self.statuses(), "waves": waves})
        status = releases.trimmed(status)
        has_unobserved = any(
            not each.is_observed
            and (each.wave.name in self._reached or each.release == status.release)
            for each in self._members
        )
        # After a restart, the stored status stands until the members have been observed.
        if not (has_unobserved and status == self._status):
            message = "; ".join(filter(None, [wait.message, self.warning]))
            changes = {"phase": wait.phase.value, "message": publishable(message)}
            status = status.model_copy(update={**changes, "wave": wait.wave})
        running = [(member.name, member.timer.since) for member in self._members if member.timer]
        running += [
            (_timer_name(each.name), each.healthy_since) for each in waves if each.healthy_since
        ]
        return AdvanceResult(status, self._stopwatch.recheck_after, self._stopwatch.timers(running))

    def work(self) -> _Wait | None:
        """Start every member whose turn it is. Return what is being waited for, if anything."""
        if not self._members:
            return _Wait(Phase.PROGRESSING, None, "no member is selected")
        wait = None
        proven = frozenset[str]()  # the objects that earlier waves run
        for wave in self._strategy.waves:
            members = [member for member in self._members if member.wave is wave]
            counted = [member for member in members if member.state != MemberState.SKIPPED]
            if not members:
                self._reached.pop(wave.name, None)
            elif wait is None:
                self._reached.setdefault(wave.name, WaveStatus(name=wave.name))
            self._review(wave, counted)
            exposed = self._exposed(wave, counted, proven)
            if members:
                wait = wait or self._stopped() or self._work_on(wave, members, exposed, proven)
                self._catch_up(wave, members)
            proven |= _run_by(counted)
        if wait and self._spec.paused and wait.phase is not Phase.STOPPED:
            cure = "run `kubefedctl rollout resume`"
            return _Wait(Phase.PAUSED, wait.wave, f"is paused in wave {wait.wave}; {cure}")
        return wait

    def _review(self, wave: Wave, members: list[RolloutMember]) -> None:
        """Update a reached wave's status from its members.

        A relapse starts the soak again. A failure, or a straggler, reopens a passed wave.
        """
        if (before := self._reached.get(wave.name)) is None:
            return
        reopened = any(
            member.state == MemberState.FAILED or member.release not in (None, self._newest.number)
            for member in members
        )
        timer = None
        states = {member.state for member in members} - {MemberState.IDLE}
        if states == {MemberState.HEALTHY}:
            stored = TimerStatus.read(before.healthy_since, before.elapsed_seconds)
            timer = stored or self._stopwatch.start(_timer_name(wave.name))
        self._set_wave(wave, timer, passed=before.passed and not reopened)

    def _exposed(
        self, wave: Wave, members: list[RolloutMember], proven: frozenset[str]
    ) -> list[RolloutMember]:
        """Return the members that would run what no earlier wave has, and review their canaries.

        Those of the first wave are canaries by choice, and a revert has been proven before.
        """
        if wave is self._strategy.waves[0] or self._newest.healthy:
            return []
        exposed = [member for member in members if member.runs - proven]
        # Until all have been observed, it is not known who runs what.
        if all(member.is_observed for member in self._members if not self._is_after(member, wave)):
            canary = self._strategy.canary_of(wave)
            if not exposed or self._untried(exposed, proven):
                self._reached.pop(canary.name, None)
            else:
                self._reached.setdefault(canary.name, WaveStatus(name=canary.name))
                self._review(canary, [member for member in exposed if self._has_started(member)])
        return exposed

    def _untried(self, exposed: list[RolloutMember], proven: frozenset[str]) -> list[RolloutMember]:
        """Return the members that would run what no canary has been given either."""
        tried = proven | _run_by(filter(self._has_started, exposed))
        return [member for member in exposed if member.runs - tried]

    def _stopped(self) -> _Wait | None:
        """Return the stop that a failed member causes, if there is one."""
        failed = [member for member in self._members if member.state == MemberState.FAILED]
        # A revert to a proven release must get through, though members that kept it are failing.
        if self._newest.healthy:
            failed = [member for member in failed if member.wave.name in self._reached]
        if not failed:
            return None
        first, *others = failed
        also = f" (also {some_of(member.name for member in others)})" if others else ""
        message = f"stopped in wave {first.wave.name}: {first.name}: {first.cause}{also}"
        return _Wait(Phase.STOPPED, first.wave.name, message)

    def _work_on(
        self,
        wave: Wave,
        members: list[RolloutMember],
        exposed: list[RolloutMember],
        proven: frozenset[str],
    ) -> _Wait | None:
        """Start as many of the wave's members as may start. Return None once it has passed."""
        counted = [member for member in members if member.state != MemberState.SKIPPED]
        behind = [member for member in members if not self._has_started(member)]
        is_open = behind and not self._reached[wave.name].passed
        if is_open and wave.is_manual and wave.name not in (self._spec.approved_waves or ()):
            message = f"wave {wave.name} needs `kubefedctl rollout approve`"
            return _Wait(Phase.AWAITING_APPROVAL, wave.name, message)
        soaking = self._soak_canaries(wave, exposed) if exposed else None
        awaits_canary = exposed and not self._has_passed(self._strategy.canary_of(wave))
        if is_open and not self._is_held():
            waiting = (member for member in behind if member.state == MemberState.WAITING)
            ready = (m for m in waiting if m.is_observed and not self._needs_proven(m))
            able = sorted(ready, key=self._is_safe)
            if awaits_canary:
                able = self._next_with_canary(able, exposed, proven)
            busy = sum(not member.is_done for member in counted if self._has_started(member))
            for member in able[: max(wave.slots(len(members)) - busy, 0)]:
                self._tracker.start(member)
        if soaking:
            return soaking
        if unfinished := [member for member in counted if not member.is_done]:
            message = f"wave {wave.name}: {_waits_for(unfinished, len(counted))}"
            if awaits_canary:
                message += "; one goes at a time, as no earlier wave has run all of this release"
            if recovering := [
                each.name for each in self._members if each.failure and each.wave is not wave
            ]:
                message += f"; {some_of(recovering)} failed, and has yet to recover"
            return _Wait(Phase.PROGRESSING, wave.name, message)
        return self._soak(wave, wave, f"wave {wave.name}", protected=self._after(wave))

    def _is_held(self) -> bool:
        """Whether no member may start. One that failed need not be in the wave that would."""
        has_failed = any(member.failure for member in self._members) and not self._newest.healthy
        return bool(self._spec.paused) or has_failed

    def _needs_proven(self, member: RolloutMember) -> bool:
        """Whether it is needed to serve, as after a failover, and so is no place for a trial."""
        has_proven = releases.last_healthy(self._status) is not None
        return member.is_arriving and has_proven and not self._newest.healthy

    def _is_safe(self, member: RolloutMember) -> bool:
        """Whether it has no unproven release. A fix goes first to the members that need it."""
        healthy = [each.number for each in self._status.releases or [] if each.healthy]
        return member.release is None or member.release in healthy

    def _next_with_canary(
        self, able: list[RolloutMember], exposed: list[RolloutMember], proven: frozenset[str]
    ) -> list[RolloutMember]:
        """Return those of `able` that run nothing unproven, after the next canary if one is due."""
        is_due = all(member.is_done for member in exposed if self._has_started(member))
        untried = set(self._untried(exposed, proven) if is_due else ())
        canaries = [member for member in able if member in untried]
        return [*canaries[:1], *(member for member in able if member.runs <= proven)]

    def _soak_canaries(self, wave: Wave, exposed: list[RolloutMember]) -> _Wait | None:
        """Return the wait for the wave's canaries, if they are healthy and still soak."""
        canary = self._strategy.canary_of(wave)
        started = [member for member in exposed if self._has_started(member)]
        if canary.name not in self._reached or not all(member.is_done for member in started):
            return None
        who = f"{some_of(member.name for member in started)}, as the canary,"
        return self._soak(canary, wave, who, protected=[*exposed, *self._after(wave)])

    def _soak(
        self, part: Wave, wave: Wave, who: str, protected: list[RolloutMember]
    ) -> _Wait | None:
        """Pass `part` of `wave` once it has soaked, and until then return the wait.

        It need not soak if it runs nothing, or if all the `protected` members have started anyway.
        """
        reached = self._reached[part.name]
        timer = TimerStatus.read(reached.healthy_since, reached.elapsed_seconds)
        if timer is None or reached.passed:
            return None
        is_over = all(map(self._has_started, protected))
        if not is_over:
            timer, is_over = self._stopwatch.read(_timer_name(part.name), timer, seconds(part.soak))
        self._set_wave(part, timer, passed=is_over)
        message = f"{who} is healthy, and soaks until it has been so for {part.soak}"
        return None if is_over else _Wait(Phase.PROGRESSING, wave.name, message)

    def _set_wave(self, wave: Wave, timer: TimerStatus | None, *, passed: bool) -> None:
        since, elapsed = timer or (None, None)
        self._reached[wave.name] = WaveStatus(
            name=wave.name, healthy_since=since, elapsed_seconds=elapsed, passed=passed
        )

    def _has_passed(self, wave: Wave) -> bool:
        return wave.name in self._reached and self._reached[wave.name].passed

    def _has_started(self, member: RolloutMember) -> bool:
        return member.release == self._newest.number

    def _is_after(self, member: RolloutMember, wave: Wave) -> bool:
        return self._rank[member.wave.name] > self._rank[wave.name]

    def _after(self, wave: Wave) -> list[RolloutMember]:
        return [member for member in self._members if self._is_after(member, wave)]

    def _catch_up(self, wave: Wave, members: list[RolloutMember]) -> None:
        """Give members that have joined, or were skipped, the release that their wave has."""
        passed = self._has_passed(wave)
        older = {member.release for member in members if not member.is_new} - {self._newest.number}
        fallback = releases.last_healthy(self._status)
        shared = fallback.number if fallback else None
        if len(older) == 1:
            shared = older.pop()
        for member in members:
            if self._has_started(member) or member.has_left:
                continue
            is_due = passed and (member.release is None or not self._spec.paused)
            if fallback and self._needs_proven(member):
                member.release = member.release or fallback.number
            elif is_due or (member.is_new and self._newest.healthy):
                self._tracker.start(member)
            elif member.is_new:
                member.release = shared


def _run_by(members: Iterable[RolloutMember]) -> frozenset[str]:
    """Return the objects that any of these members runs."""
    return frozenset[str]().union(*(member.runs for member in members))


def _timer_name(wave: str) -> str:
    """Return a name for the wave's timer that no member has."""
    return f"wave {wave}"


def _waits_for(unfinished: list[RolloutMember], size: int) -> str:
    text = f"{size - len(unfinished)} of {size} members are healthy"
    if busy := [member for member in unfinished if member.state == MemberState.PROGRESSING]:
        text += f"; in progress: {some_of(member.name for member in busy)}"
    if stuck := next((member for member in busy if member.is_explained), None):
        text += f"; {stuck.name}: {stuck.cause}"
    if blocked := [member for member in unfinished if member.state == MemberState.BLOCKED]:
        who = some_of(member.name for member in blocked)
        text += f"; held by {who} until `kubefedctl rollout skip`: {blocked[0].cause}"
    return text


def _ended(
    status: FleetRolloutStatus,
    release: Release,
    members: list[RolloutMemberStatus],
    unwritten: Mapping[str, Outcome],
    warning: str | None = None,
) -> FleetRolloutStatus:
    """Return the status of a rollout that has ended on `release`: complete, or undone.

    Every member is given that release, and is followed only until it has been written there.
    `unwritten` says why a member lacks the release that `status` gives it.
    """
    *earlier, newest = status.releases or []
    is_complete = release.number == newest.number
    stored = {each.name: each for each in status.members or []}
    causes = {
        name: outcome
        for name, outcome in unwritten.items()
        if name in stored and stored[name].release == release.number
    }
    given = [
        _given(each, release, causes.get(each.name), stored.get(each.name, each).state)
        for each in members
    ]
    result = releases.trimmed(
        FleetRolloutStatus(
            phase=(Phase.COMPLETE if is_complete else Phase.UNDONE).value,
            message=status.message,
            release=newest.number,
            strategy=status.strategy,
            releases=[*earlier, newest.model_copy(update={"healthy": is_complete})],
            members=given,
        )
    )
    # After a restart, the stored status stands until the members have been observed.
    if result == status and any(each.awaiting is Awaiting.FIRST_SYNC for each in causes.values()):
        return status
    lag = _lag([each for each in given if each.previous_release], causes)
    if is_complete:
        parts = [f"release {newest.number} has passed every wave", lag, warning]
    else:
        outcome = f"members {'are to return to' if lag else 'have'} release {release.number}"
        parts = [f"release {newest.number} is undone", f"{outcome} until the next change", lag]
    return result.model_copy(update={"message": publishable("; ".join(filter(None, parts)))})


def orphaned(status: FleetRolloutStatus, owner: str) -> FleetRolloutStatus:
    """Return the status of a rollout whose owner is gone. No member moves any more."""
    message = (
        f"{owner} was deleted before this spec had passed every wave, so each member keeps the "
        f"release that it has; create that again, or {LEAVE_ROLLOUT}"
    )
    members = [
        RolloutMemberStatus(name=each.name, wave=each.wave, release=each.release)
        for each in status.members or []
    ]
    changes = {"phase": Phase.ORPHANED.value, "message": message, "members": members}
    return status.model_copy(update=changes)


def _given(
    member: RolloutMemberStatus, release: Release, cause: Outcome | None, was: str | None
) -> RolloutMemberStatus:
    """Return the member's status once it is given `release`, which it may not have yet."""
    given = RolloutMemberStatus(name=member.name, wave=member.wave, release=release.number)
    if member.actual_release in (None, release.number):
        return given
    state = (state_of(cause) or was) if cause else MemberState.PROGRESSING
    return given.model_copy(update={"previous_release": member.actual_release, "state": state})


def _lag(lagging: list[RolloutMemberStatus], causes: Mapping[str, Outcome]) -> str | None:
    """Return a message on the members that still have another release, a stuck one first."""
    if not lagging:
        return None
    first, *others = sorted(lagging, key=lambda each: each.state == MemberState.PROGRESSING)
    why = f": {causes[first.name].cause}" if first.name in causes else ""
    also = f" (also {some_of(each.name for each in others)})" if others else ""
    return f"{first.name} still has release {first.previous_release}{why}{also}"
