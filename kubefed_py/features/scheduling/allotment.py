"""A preference's next shares, from its last ones and from how the members are doing.

Replicas move make-before-break: a member keeps its own until they are ready elsewhere.
"""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubefed_py.api.codes import Code, State, cannot_leave
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import ControllerDuration
from kubefed_py.api.model import InvalidError, Problem, seconds
from kubefed_py.api.names import DISPOSABLE_ANNOTATION
from kubefed_py.api.scheduling import ANY_MEMBER, PreferenceSpec, Share
from kubefed_py.errors import some_of
from kubefed_py.features.scheduling.planner import Distribution, distribute
from kubefed_py.features.scheduling.preference import Preference, candidates, overruled
from kubefed_py.objects import Json, dig
from kubefed_py.plan.data import SCALES_DATA
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Fleet, Member, Placement
from kubefed_py.plan.render import render
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.availability import Cordon

MOVING = "ReplicasMoving"
REFUSED = "ReplicasRefused"
NO_ROOM = "no other member can take its replicas; check weights, maxima, capacity and cordons"
# A member that waits for its wave still gets its share, of the older revision.
_NO_REFUSAL = (Code.PENDING, Code.WAITING_FOR_ROLLOUT, Code.WAITING_FOR_REMOVAL)


@dataclass(frozen=True, slots=True)
class MemberReplicas:
    """What is known of one member, and of the workload's copy in it."""

    ready: bool | None = True
    """None until it has been probed."""
    ready_for: float = float("inf")
    """How many seconds it has been ready, if it is."""
    dead_for: float | None = None
    """How many seconds it has been unready, unless the fault may be ours."""
    cordon: Cordon = field(default_factory=Cordon)
    writable: bool = True
    """False if it is paused, is not ours, or does not serve the type."""
    replicas: int | None = 0
    """The copy's `spec.replicas`: 0 if there is no copy, and None if we cannot see."""
    measured: bool = True
    """Whether `capacity` is a fresh reading."""
    capacity: int | None = None
    running: int | None = 0
    """How many of the copy's replicas are ready, and None if we cannot see."""
    awaits_adoption: bool = False
    """The counts are those of a workload that is not our copy yet."""

    @property
    def is_seen(self) -> bool:
        return self.replicas is not None


class Allotment(NamedTuple):
    """Each member's share of the replicas, and what status should say about them."""

    shares: list[Share]
    warnings: list[Problem]
    delay: Condition | None
    """Why the shares are not met yet."""
    recheck_after: float | None
    """Seconds until a delay runs out, after which the same inputs may give other shares."""


class _Counts(NamedTuple):
    """One member's replicas during a move."""

    target: int
    """What the planner gives it."""
    asked: int
    """What it has been asked to run until now."""
    ready: int | None
    """None if we cannot see."""
    surging: bool = False
    """It has been keeping more than its target."""
    capacity: int | None = None

    @property
    def running(self) -> int:
        """The ready replicas that can be relied on. Any beyond `asked` are about to go."""
        return min(self.ready or 0, self.asked)


class _Barred(NamedTuple):
    """The members that get no new replicas."""

    left_out: Set[str]
    """They cannot be reached or written."""
    cordoned: Mapping[str, int]
    """The others that are cordoned, each with the replicas that it has."""
    draining: Set[str]
    """Those of the cordoned whose replicas are to move away."""


def allot(
    preference: Preference,
    obj: FederatedObject,
    namespace_placement: Placement | Condition | None,
    fleet: Fleet,
    observed: Mapping[str, MemberReplicas],
    delays: ControllerDuration,
) -> Allotment | Condition:
    """Return the next shares, or a Condition that says why there can be none.

    `observed` covers every member of `fleet`.
    """
    spec, revision = preference.spec, obj.revision
    if isinstance(spec, Condition):
        return spec
    if isinstance(revision, Condition):
        return Condition("InvalidTarget", f"{spec.target_kind} {obj.key.name}: {revision.message}")
    if not revision.scales:
        cure = "name a kind that has replicas, and set spec.replicas in its template"
        problem = Problem.at(("spec", "targetKind"), f"{spec.target_kind} has none; {cure}")
        return Condition.of("InvalidTargetKind", problem)
    if isinstance(namespace_placement, Condition):
        return Condition("NoMembers", namespace_placement.message)
    members = candidates(obj, namespace_placement, fleet, intersects=preference.intersects)
    if isinstance(members, Condition):
        return Condition.of("NoMembers", members.problem)

    if spec.clusters and not spec.clusters.keys() & {ANY_MEMBER, *(m.name for m in members)}:
        why = "names none of the members that have the namespace; add one, or *"
        return Condition.of("NoMembers", Problem.at(("spec", "clusters"), why))

    if revision.scales_data and (unknown := (spec.clusters or {}).keys() - {ANY_MEMBER, *fleet}):
        why = f"no member is named {some_of(sorted(unknown))}; {SCALES_DATA}"
        return Condition.of("InvalidPreference", Problem.at(("spec", "clusters"), why))

    if revision.scales_data and not obj.disposable:
        spec, observed = _sparing_claims(preference, spec, observed)

    # A member that is no longer a candidate keeps its replicas like any other, with a target of 0.
    last = preference.shares or {}
    names = {member.name for member in members}
    asked = {
        name: _asked(last[name], observed[name])
        if name in last
        else _first_count(revision, obj, member, observed)
        for name, member in fleet.items()
        if name in names or name in (last or obj.recorded)
    }
    capacity = {name: _capacity(observed[name], last.get(name)) for name in asked}
    left_out, recheck_after = _left_out(names, last, obj, observed, delays)
    restarts = _is_redirected(preference, observed)
    current = {n: _current(last.get(n), asked[n], observed[n], restarts=restarts) for n in names}
    limits = {name: room for name in names - left_out if (room := capacity[name]) is not None}
    cordoned = {name: asked[name] for name in names - left_out if observed[name].cordon.is_cordoned}
    # Under a `count`, a drain replaces the member, and the replicas follow that choice.
    is_counted = any(
        isinstance(p, Placement) and p.count for p in (obj.placement, namespace_placement)
    )
    draining = {name for name in cordoned if observed[name].cordon.is_draining and not is_counted}
    pinned = why_pinned(obj) if draining else None
    barred = _Barred(left_out, cordoned, set() if pinned else draining)
    plan, overflow = _distribute(spec, str(obj.key), current, limits, barred)
    counts = {
        name: _Counts(
            target=plan.get(name, 0) + overflow.get(name, 0),
            asked=asked[name],
            ready=observed[name].running,
            surging=name in last and _is_surging(last[name], observed[name]),
            capacity=capacity[name],
        )
        for name in sorted(asked)
    }
    # What the preference asks for, were every member that it names there and able.
    named = {*asked, *(spec.clusters or ())} - {ANY_MEMBER}
    total = sum(distribute(spec, str(obj.key), named, asked, {}).plan.values())
    kept = _surge(counts, total)
    shares = [
        Share(
            name=name,
            replicas=each.target + kept.get(name, 0),
            target_replicas=each.target if name in kept else None,
            capacity=limits.get(name),
            unavailable=name in left_out or None,
            cordoned=observed[name].cordon.is_cordoned or None,
            draining=observed[name].cordon.is_draining or None,
        )
        for name, each in counts.items()
        if name in names or name in kept
    ]
    warnings = [*_warnings(spec, plan, barred, fleet), *overruled(obj, members)]
    warnings += (Problem(cannot_leave(n, pinned or NO_ROOM)) for n in sorted(draining) if plan[n])
    return Allotment(shares, warnings, _delay(obj, counts, total, kept, observed), recheck_after)


def _sparing_claims(
    preference: Preference, spec: PreferenceSpec, observed: Mapping[str, MemberReplicas]
) -> tuple[PreferenceSpec, Mapping[str, MemberReplicas]]:
    """Return the inputs under which only an edit of the preference lowers a member's count.

    Otherwise an outage, a full member or a join would delete claims with nobody asking.
    """
    if preference.status.observed_generation == preference.generation and preference.shares:
        spec = spec.model_copy(update={"rebalance": False})
    return spec, {
        name: replace(each, dead_for=None, capacity=None, measured=True)
        for name, each in observed.items()
    }


def why_pinned(obj: FederatedObject) -> str | None:
    """Return why a drain takes none of the workload's replicas away, with the cure."""
    if obj.order.suspended:
        return "it is suspended; unset spec.suspend"
    if obj.holds_data:
        cure = f"move that yourself, or annotate it {DISPOSABLE_ANNOTATION}=true"
        return f"its replicas hold data; {cure}"
    return None


def _distribute(
    spec: PreferenceSpec,
    key: str,
    current: Mapping[str, int],
    capacity: Mapping[str, int],
    barred: _Barred,
) -> Distribution:
    """Return the planner's counts, with the replicas that nobody else takes left in place.

    They stay first where they are known to run. A member that we cannot reach may be serving.
    """
    ceilings = {name: min(has, capacity.get(name, has)) for name, has in barred.cordoned.items()}
    takers = current.keys() - barred.left_out - barred.draining
    plan, overflow = distribute(spec, key, takers, current, {**capacity, **ceilings})
    for stay in (
        {name: ceilings[name] for name in barred.draining},
        {name: current[name] for name in barred.left_out},
    ):
        rest = {"total_replicas": spec.total_replicas - sum(plan.values()), "rebalance": False}
        plan |= distribute(spec.model_copy(update=rest), key, stay, stay, stay).plan
    return Distribution(plan, {name: n for name, n in overflow.items() if name not in ceilings})


def _left_out(
    names: Set[str],
    last: Mapping[str, Share],
    obj: FederatedObject,
    observed: Mapping[str, MemberReplicas],
    delays: ControllerDuration,
) -> tuple[set[str], float | None]:
    """Return the members that get no replicas for now, and the seconds until that may change."""
    left_out, timers = set(), []
    for name in names:
        known = observed[name]
        if name in last:
            was_out = bool(last[name].unavailable)
        else:
            is_new = bool(last) or name not in obj.recorded
            was_out = is_new and not (known.ready and known.writable)
        wait = _until_change(known, delays, was_out=was_out)
        is_out = was_out
        if wait is not None and wait > 0:
            timers.append(wait)
        elif wait is not None:
            is_out = not was_out
        if is_out:
            left_out.add(name)
    return left_out, min(timers, default=None)


def _is_redirected(preference: Preference, observed: Mapping[str, MemberReplicas]) -> bool:
    """Whether a move is under way, and the preference was edited or a drain has been ended."""
    last = preference.shares or {}
    if all(share.target_replicas is None for share in last.values()):
        return False
    return preference.status.observed_generation != preference.generation or any(
        share.draining and name in observed and not observed[name].cordon.is_draining
        for name, share in last.items()
    )


def _current(last: Share | None, asked: int, known: MemberReplicas, *, restarts: bool) -> int:
    """Return the count that the planner starts from: the last target, so that a move finishes.

    If it `restarts`, that is what runs instead, so that undoing the cause of a move calls it off.
    """
    if restarts:
        return asked if known.running is None else min(asked, known.running)
    return last.target if last else asked


def _delay(
    obj: FederatedObject,
    counts: Mapping[str, _Counts],
    total: int,
    kept: Mapping[str, int],
    observed: Mapping[str, MemberReplicas],
) -> Condition | None:
    """Return why the shares are not met. Pods that are merely starting count only in a move."""
    lacking = counts.items() if _shortfall(counts, total) else ()
    short = [
        n for n, each in lacking if each.running < each.target and (kept or observed[n].is_seen)
    ]
    unscaled = [
        name
        for name, each in counts.items()
        if observed[name].is_seen and observed[name].replicas != each.target + kept.get(name, 0)
    ]
    refusals = {name: _refusal(obj.reported(name)) for name in sorted({*short, *unscaled})}
    said = []
    if refusing := [name for name, refusal in refusals.items() if refusal]:
        listed = some_of(f"{name} ({refusals[name]})" for name in refusing)
        said.append(f"the share of {listed} is not taken")
    if kept:
        where = f"in {some_of(short)}" if short else "elsewhere, but no other member can take them"
        keepers = some_of(f"{count} in {name}" for name, count in kept.items())
        said.append(f"replicas are kept ({keepers}) until they are ready {where}")
    if refusing and (cause := obj.reported(refusing[0]).get("message")):
        said.append(cause)
    return Condition(REFUSED if refusing else MOVING, "; ".join(said)) if said else None


def _refusal(entry: Json) -> str | None:
    """Return what a member's entry in the object's status says against running more replicas."""
    code, reason = entry.get("status"), entry.get("reason")
    if code:
        return None if code in _NO_REFUSAL else str(code)
    # FailedCreate is the reason of a ReplicaFailure, as for a quota on pods.
    has_failed = entry.get("health") == State.FAILED or reason == "FailedCreate"
    return str(reason or State.FAILED) if has_failed else None


def _capacity(known: MemberReplicas, share: Share | None) -> int | None:
    """Return the fresh reading of the member's capacity, or else the stored one."""
    if known.measured:
        return known.capacity
    return share.capacity if share else None


def _until_change(
    known: MemberReplicas, delays: ControllerDuration, *, was_out: bool
) -> float | None:
    """Return the seconds until a member is left out or taken back, or None if neither is due."""
    if was_out:
        returning = known.ready and known.writable
        return seconds(delays.available_delay) - known.ready_for if returning else None
    return None if known.dead_for is None else seconds(delays.unavailable_delay) - known.dead_for


def _asked(last: Share, known: MemberReplicas) -> int:
    """Return what a member with a share has been asked to run, by us or by an earlier deployer."""
    return max(last.replicas, known.replicas or 0) if known.awaits_adoption else last.replicas


def _is_surging(last: Share, known: MemberReplicas) -> bool:
    """Whether a member has more than its target, as has a workload found after the first plan."""
    is_found_late = bool(known.running) and _asked(last, known) > last.replicas
    return last.target_replicas is not None or is_found_late


def _first_count(
    revision: Revision, obj: FederatedObject, member: Member, observed: Mapping[str, MemberReplicas]
) -> int:
    """Return what a member without a share runs. If unseen, guess what the spec asked for."""
    if (replicas := observed[member.name].replicas) is not None:
        return replicas
    if member.name in obj.recorded:
        with suppress(InvalidError):
            asked = dig(render(revision, member).manifest(), "spec", "replicas")
            return asked if isinstance(asked, int) else 1
    return 0


def _warnings(
    spec: PreferenceSpec, plan: Mapping[str, int], barred: _Barred, fleet: Fleet
) -> Iterator[Problem]:
    wishes = spec.clusters or {}
    for name, wish in wishes.items():
        if name != ANY_MEMBER and name not in fleet:
            yield Problem.at(("spec", "clusters"), f"no member is named {name}")
        if wish.max_replicas is not None and wish.min_replicas > wish.max_replicas:
            why = "minReplicas is above maxReplicas, and may win"
            yield Problem.at(("spec", "clusters", name), why)
    if unplaced := spec.total_replicas - sum(plan.values()):
        cure = "check weights and maxima"
        if barred.cordoned:
            cure += f", or uncordon {some_of(sorted(barred.cordoned))}"
        yield Problem(f"{unplaced} of {spec.total_replicas} replicas fit nowhere; {cure}")
    if not spec.rebalance and max(plan.values(), default=0) > 1:
        empty = {name for name, count in plan.items() if not count}
        for name in sorted(empty.difference(barred.left_out, barred.cordoned)):
            own = wishes.get(name, wishes.get(ANY_MEMBER))
            if not wishes or (own and own.weight and own.max_replicas != 0):
                cure = "set rebalance to move some there"
                yield Problem(f"{name} has a weight but no replicas; {cure}")


def _shortfall(members: Mapping[str, _Counts], total: int) -> int:
    """Return how many of `total` would not be running if every member had just its target."""
    return max(0, total - sum(min(each.running, each.target) for each in members.values()))


def _surge(members: Mapping[str, _Counts], total: int) -> dict[str, int]:
    """Return how many replicas members keep beyond their targets, to cover the shortfall.

    Nobody is asked for more than before, so what is kept only ever shrinks. Replicas that are
    known to run are kept first.
    """
    is_move = any(each.target > each.asked or each.surging for each in members.values())
    known = {name: each.running for name, each in members.items()}
    possible = {name: _may_run(each, is_move=is_move) for name, each in members.items()}
    kept, missing = dict.fromkeys(sorted(members), 0), _shortfall(members, total)
    for ceilings in (known, possible):
        for name in kept:
            more = max(0, min(missing, ceilings[name] - members[name].target - kept[name]))
            kept[name] += more
            missing -= more
    return {name: count for name, count in kept.items() if count}


def _may_run(member: _Counts, *, is_move: bool) -> int:
    """Return how many the member may run now or soon. A pod that restarts keeps its place."""
    if member.surging or member.ready is None:
        return member.asked
    if not (is_move and member.ready):
        return 0
    return member.asked if member.capacity is None else min(member.asked, member.capacity)
