"""A rollout's waves, as the stages of a pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kubefed_py.api.model import seconds
from kubefed_py.api.rollout import (
    LAST_WAVE,
    FleetRolloutStatus,
    MemberState,
    Phase,
    RolloutMemberStatus,
    RolloutSpec,
    WaveStatus,
)
from kubefed_py.dashboard.states import RESTORED, Look, Mark, ObjectState, worst_copies
from kubefed_py.features.rollout.waves import Strategy, Wave

_ENDINGS: dict[str | None, Mark] = {
    Phase.COMPLETE: Mark(Look.HEALTHY, "Done"),
    Phase.UNDONE: RESTORED,
}


class Soak(NamedTuple):
    """A soak that is running."""

    ends: datetime | None
    """None if that time has passed, as when the controller was down, which does not count."""
    most_left: int
    """In seconds, by what the controller has stored."""


class Stage(NamedTuple):
    """One wave, and how far it has come."""

    wave: Wave
    mark: Mark
    is_current: bool
    members: list[tuple[RolloutMemberStatus, Mark]]
    """Worst first."""
    soak: Soak | None


def stages(
    status: FleetRolloutStatus, released: Iterable[ObjectState], now: datetime
) -> Iterator[Stage]:
    """Yield the waves in order. The one for all other members is left out if it has none."""
    # An undo ends once the copies are written, so only they can say whether they are healthy.
    undone = released if status.phase == Phase.UNDONE else ()
    copies = worst_copies(undone, [each.name for each in status.members or ()])
    strategy = Strategy.read(status.strategy or RolloutSpec())
    reached = {each.name: each for each in status.waves or ()}
    is_over = status.phase in _ENDINGS
    for wave in strategy.waves:
        own = [each for each in status.members or () if each.wave == wave.name]
        if wave.name == LAST_WAVE and not own:
            continue
        members = sorted(
            ((m, _member_mark(m, status.phase, copies[m.name])) for m in own),
            key=lambda each: each[1].look.rank,
        )
        is_current = wave.name == status.wave and not is_over
        parts = (wave, strategy.canary_of(wave)) if wave != strategy.waves[0] else (wave,)
        soaks = (_soak(part, reached.get(part.name), now) for part in parts if is_current)
        soak = next(filter(None, soaks), None)
        marks = [mark for _, mark in members]
        mark = _wave_mark(status, reached.get(wave.name), marks, is_current, soak)
        yield Stage(wave, mark, is_current, members, soak)


def _member_mark(member: RolloutMemberStatus, phase: str | None, worst_copy: Mark) -> Mark:
    """Once a rollout has ended, only the members that lag behind have a state."""
    if member.state is None and member.previous_release is None and phase in _ENDINGS:
        return worst_copy if worst_copy.look.rank < Look.HEALTHY.rank else _ENDINGS[phase]
    return Mark.of(member.state or MemberState.WAITING)


def _wave_mark(
    status: FleetRolloutStatus,
    reached: WaveStatus | None,
    members: Sequence[Mark],
    is_current: bool,
    soak: Soak | None,
) -> Mark:
    if not members:
        return Mark(Look.ABSENT, "No members")
    if members[0].look is Look.FAILED:
        return members[0]
    if is_current:
        is_soaking = soak and status.phase == Phase.PROGRESSING
        return Mark.of("Soaking" if is_soaking else status.phase or Phase.PROGRESSING)
    if status.phase == Phase.UNDONE:
        return members[0]
    if status.phase == Phase.COMPLETE or (reached and reached.passed):
        return Mark(Look.HEALTHY, "Passed")
    return Mark.of(MemberState.WAITING)


def _soak(wave: Wave, reached: WaveStatus | None, now: datetime) -> Soak | None:
    length = seconds(wave.soak)
    if not (reached and reached.healthy_since and length) or reached.passed:
        return None
    ends = datetime.fromisoformat(reached.healthy_since) + timedelta(seconds=length)
    return Soak(ends if ends > now else None, round(length - (reached.elapsed_seconds or 0)))
