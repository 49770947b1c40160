"""A preference's next plan, from its last one and from how the members are doing.

`Preference.schedule` turns the stored plan into the `schedule` argument of `rules.plan.plan`.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.config import ControllerDuration
from kubefed_py.api.model import InvalidError, seconds
from kubefed_py.api.scheduling import ANY_MEMBER, PreferenceSpec, Share
from kubefed_py.objects import dig
from kubefed_py.rules.conditions import some_of
from kubefed_py.rules.contents import SCALES_DATA
from kubefed_py.rules.placement import Choice, Fleet, Member
from kubefed_py.rules.planner import distribute
from kubefed_py.rules.preference import Complaint, Preference, candidates
from kubefed_py.rules.render import Revision, render
from kubefed_py.rules.snapshot import Fault, Problem, Snapshot


@dataclass(frozen=True, slots=True)
class Facts:
    """What is known of one member, and of the workload's copy in it."""

    ready: bool | None = True
    """None until it has been probed."""
    for_seconds: float = float("inf")
    """How long it has been ready, or unready."""
    refuses_us: bool = False
    """It is unready because our credentials or settings are wrong, so it may well be serving."""
    writable: bool = True
    """False if it is paused, is not ours, or does not serve the type."""
    replicas: int | None = 0
    """The copy's `spec.replicas`: 0 if there is no copy, and None if we cannot see."""
    measured: bool = True
    """Whether `capacity` is a fresh reading."""
    capacity: int | None = None


class Allotment(NamedTuple):
    shares: list[Share]
    warnings: list[str]
    recheck_after: float | None
    """Seconds until a delay runs out, after which the same facts may give another plan."""


def allot(
    preference: Preference,
    obj: Snapshot,
    limit: Choice | Problem | None,
    fleet: Fleet,
    facts: Mapping[str, Facts],
    delays: ControllerDuration,
) -> Allotment | Complaint:
    """`facts` covers every member of `fleet`."""
    spec, revision = preference.spec, obj.revision
    if isinstance(spec, Complaint):
        return spec
    if isinstance(revision, Fault):
        return Complaint("InvalidTarget", f"{spec.target_kind} {obj.key.name}: {revision.message}")
    if not revision.scales:
        cure = "name a kind that has replicas, and set spec.replicas in its template"
        return Complaint(
            "InvalidTargetKind", f"spec.targetKind: {spec.target_kind} has none; {cure}"
        )
    if isinstance(limit, Problem):
        return Complaint("NoMembers", limit.message)
    members = candidates(obj, limit, fleet, intersects=preference.intersects)
    if isinstance(members, Problem):
        return Complaint("NoMembers", members.message)

    if spec.clusters and not spec.clusters.keys() & {ANY_MEMBER, *(m.name for m in members)}:
        message = "spec.clusters: names none of the members that have the namespace; add one, or *"
        return Complaint("NoMembers", message)

    if revision.scales_data and (unknown := (spec.clusters or {}).keys() - {ANY_MEMBER, *fleet}):
        message = f"spec.clusters: no member is named {some_of(sorted(unknown))}; {SCALES_DATA}"
        return Complaint("InvalidPreference", message)

    last = preference.shares or {}
    ours = outage_is_ours([each.ready for each in facts.values()])
    current, capacity, left_out, timers = {}, {}, [], []
    for member in members:
        name, share, known = member.name, last.get(member.name), facts[member.name]
        current[name] = share.replicas if share else _first_count(revision, obj, member, known)
        if share:
            was_out = bool(share.unavailable)
        else:
            was_out = not (known.ready and known.writable) and bool(
                last or name not in obj.recorded
            )
        wait = _until_change(known, delays, was_out=was_out, outage_is_ours=ours)
        if wait is not None and wait > 0:
            timers.append(wait)
        if was_out != (wait is not None and wait <= 0):
            left_out.append(name)
        elif (room := known.capacity if known.measured else _last_capacity(share)) is not None:
            capacity[name] = room
    key = str(obj.key)
    plan, overflow = distribute(spec, key, current.keys() - left_out, current, capacity)
    # Replicas that nobody else takes stay put. A member that we cannot reach may be serving.
    rest = {"total_replicas": spec.total_replicas - sum(plan.values()), "rebalance": False}
    kept = {name: current[name] for name in left_out}
    plan |= distribute(spec.model_copy(update=rest), key, left_out, kept, kept).plan
    shares = [
        Share(
            name=name,
            replicas=plan[name] + overflow.get(name, 0),
            capacity=capacity.get(name),
            unavailable=name in left_out or None,
        )
        for name in sorted(plan)
    ]
    warnings = list(_warnings(spec, plan, left_out, fleet))
    return Allotment(shares, warnings, min(timers, default=None))


def outage_is_ours(readiness: Sequence[bool | None]) -> bool:
    """When most members seem dead, the fault is more likely the host's."""
    return 2 * readiness.count(False) > len(readiness)


def _last_capacity(share: Share | None) -> int | None:
    return share.capacity if share else None


def _until_change(
    known: Facts, delays: ControllerDuration, *, was_out: bool, outage_is_ours: bool
) -> float | None:
    """Seconds until a member is left out, or taken back in. None if it is not heading there."""
    if was_out:
        returning = known.ready and known.writable
        return seconds(delays.available_delay) - known.for_seconds if returning else None
    dying = known.ready is False and not known.refuses_us and not outage_is_ours
    return seconds(delays.unavailable_delay) - known.for_seconds if dying else None


def _first_count(revision: Revision, obj: Snapshot, member: Member, known: Facts) -> int:
    """What runs there now. If we cannot see, it is most likely what the spec last asked for."""
    if known.replicas is not None:
        return known.replicas
    if member.name in obj.recorded:
        with suppress(InvalidError):
            asked = dig(render(revision, member).manifest(), "spec", "replicas")
            return asked if isinstance(asked, int) else 1
    return 0


def _warnings(
    spec: PreferenceSpec, plan: Mapping[str, int], left_out: Container[str], fleet: Fleet
) -> Iterator[str]:
    wishes = spec.clusters or {}
    for name, wish in wishes.items():
        if name != ANY_MEMBER and name not in fleet:
            yield f"spec.clusters: no member is named {name}"
        if wish.max_replicas is not None and wish.min_replicas > wish.max_replicas:
            yield f"spec.clusters.{name}: minReplicas is above maxReplicas, and may win"
    if unplaced := spec.total_replicas - sum(plan.values()):
        yield f"{unplaced} of {spec.total_replicas} replicas fit nowhere; check weights and maxima"
    if not spec.rebalance and max(plan.values(), default=0) > 1:
        for name in sorted(
            name for name, count in plan.items() if not count and name not in left_out
        ):
            own = wishes.get(name, wishes.get(ANY_MEMBER))
            if not wishes or (own and own.weight and own.max_replicas != 0):
                yield f"{name} has a weight but no replicas; set rebalance to move some there"
