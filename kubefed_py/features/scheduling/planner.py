"""KubeFed's replica planner. Its results are kept to the replica, so that a takeover moves none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.scheduling import ANY_MEMBER, MemberPreference, PreferenceSpec


class Distribution(NamedTuple):
    """How many replicas each member gets."""

    plan: dict[str, int]
    overflow: dict[str, int]
    """Replicas beyond a member's capacity. They wait there, and show when it has room again."""


@dataclass
class _Candidate:
    name: str
    wish: MemberPreference
    capacity: int | None
    plan: int = 0
    credit: int = 0
    """Running replicas that it keeps, and that count against its later shares."""


def distribute(
    spec: PreferenceSpec,
    key: str,
    members: Iterable[str],
    current: Mapping[str, int],
    capacity: Mapping[str, int],
) -> Distribution:
    """Return each member's replicas: its minimum, then what it runs, then the rest by weight.

    With `rebalance`, what it runs does not count. `key` names the workload, to break ties.
    """
    plan = dict.fromkeys(members, 0)
    wishes = spec.clusters or {ANY_MEMBER: MemberPreference(weight=1)}
    candidates = [
        _Candidate(name, wish, capacity.get(name))
        for name in plan
        if (wish := wishes.get(name, wishes.get(ANY_MEMBER))) is not None
    ]
    candidates.sort(key=lambda each: (-each.wish.weight, fnv1(each.name + key), each.name))
    left = spec.total_replicas
    for each in candidates:
        each.plan = _least(each.wish.min_replicas, left, each.capacity)
        left -= each.plan
    if not spec.rebalance:
        for each in candidates:
            running = _least(current.get(each.name, 0), each.wish.max_replicas, each.capacity)
            each.credit = max(0, min(running - each.plan, left))
            each.plan += each.credit
            left -= each.credit
    left, overflow = _share_by_weight(candidates, left)
    if not spec.rebalance:
        overflow = {name: min(extra, left) for name, extra in overflow.items() if left > 0}
    return Distribution(plan | {each.name: each.plan for each in candidates}, overflow)


def fnv1(text: str) -> int:
    """Return the FNV-1 hash, which breaks ties so that no member always gets the remainder."""
    value = 2166136261
    for byte in text.encode():
        value = (value * 16777619 % 2**32) ^ byte
    return value


def _share_by_weight(active: list[_Candidate], left: int) -> tuple[int, dict[str, int]]:
    """Add `left` replicas to the candidates. Return how many remain, and the overflow."""
    overflow = {}
    progressed = True
    while progressed and left > 0 and (weights := sum(each.wish.weight for each in active)):
        pool, progressed, remaining = left, False, []
        for each in active:
            share = min(-(-pool * each.wish.weight // weights), left)  # rounded up
            spent = min(share, each.credit)
            each.credit -= spent
            asked = each.plan + share - spent
            allowed = _least(asked, each.wish.max_replicas)
            granted = _least(allowed, each.capacity)
            if granted < allowed:
                overflow[each.name] = allowed - granted
            if granted == asked:
                remaining.append(each)
            progressed |= spent > 0 or granted > each.plan
            left -= granted - each.plan
            each.plan = granted
        active = remaining
    return left, overflow


def _least(first: int, *limits: int | None) -> int:
    return min([first, *(limit for limit in limits if limit is not None)])
