"""What a stored choice of members means for a plan, while it is short, uneven or moving."""

from collections import Counter
from collections.abc import Iterator

from kubefed_py.api.codes import CHOOSING, TOO_FEW_MEMBERS
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.api.names import CHOICE_ANNOTATION, CHOSEN_BY_ANNOTATION
from kubefed_py.errors import some_of
from kubefed_py.plan.placement import Fleet, Member, Placement

UNCHOSEN = Condition(CHOOSING, "spec.placement.count: waits for its members to be chosen")


def why_unchosen(chosen_by: str | None) -> Condition:
    """Return what an object without a choice waits for. `chosen_by` is any delivery's name."""
    cure = f"if that is gone, remove the annotation {CHOSEN_BY_ANNOTATION}"
    message = f"{UNCHOSEN.message} by {chosen_by}; {cure}"
    return UNCHOSEN._replace(message=message) if chosen_by else UNCHOSEN


def allowed(placement: Placement, limit: Placement | None, member: Member) -> bool:
    """Whether the member may be chosen. `limit` is the placement of the object's namespace."""
    return placement.allows(member) and (limit is None or limit.keeps(member))


def why_unsettled(placement: Placement, limit: Placement | None, fleet: Fleet) -> Condition | None:
    """Return why the members that hold copies are not yet those that `count` asks for."""
    count, choice = placement.count, placement.choice
    if count is None or choice is None or placement.names == frozenset():
        return None
    members = [fleet[name] for name in choice.members if name in fleet]
    is_outdated = len(choice.members) > count or choice.spread_by != placement.spread_by
    if is_outdated or not all(allowed(placement, limit, member) for member in members):
        return UNCHOSEN
    if len(members) < count:
        among = sum(allowed(placement, limit, member) for member in fleet.values())
        why = (
            f"placement and the namespace allow {among}; allow or join more, or lower the count"
            if among < count
            else "no other is ready, writable and uncordoned; see `kubefedctl explain`"
        )
        if unjoined := some_of(sorted(choice.members - fleet.keys())):
            cure = f"join it again, or remove the annotation {CHOICE_ANNOTATION} to choose anew"
            why = f"{unjoined} is chosen, but not joined; {cure}"
        message = f"spec.placement.count: has {len(members)} of {count} members, since {why}"
        return Condition(TOO_FEW_MEMBERS, message)
    if choice.leaving:
        return Condition(CHOOSING, f"{some_of(sorted(choice.leaving))} {why_staying(placement)}")
    return None


def why_short(placement: Placement) -> Condition | None:
    """Return why the choice lacks members, as far as that can be told without the fleet."""
    count, choice = placement.count, placement.choice
    if count is None or choice is None:
        return UNCHOSEN if count else None
    message = f"spec.placement.count: has {len(choice.members)} of {count} members"
    return Condition(TOO_FEW_MEMBERS, message) if len(choice.members) < count else None


def why_staying(placement: Placement) -> str:
    """Return what a member waits for before it loses its copy."""
    choice = placement.choice
    if placement.same_as or choice is None:
        return f"keeps its copy for as long as {placement.same_as} does"
    arriving = choice.members.intersection(choice.leaving.values()) or choice.members
    return f"keeps its copy until it is healthy in {some_of(sorted(arriving)) or 'another member'}"


def spread_warnings(
    placement: Placement, limit: Placement | None, fleet: Fleet
) -> Iterator[Problem]:
    """Yield where the chosen members are not spread as `spreadBy` asks."""
    label, choice = placement.spread_by, placement.choice
    if not label or choice is None or choice.spread_by != label:
        return
    where = ("spec", "placement", "spreadBy")
    chosen = [fleet[name] for name in sorted(choice.members) if name in fleet]
    if lacking := [member.name for member in chosen if label not in member.labels]:
        yield Problem.at(where, f"{some_of(lacking)} has no label {label}; add it, or correct this")
    load = Counter(member.labels[label] for member in chosen if label in member.labels)
    most = max(load.values(), default=0)
    others = (m for m in fleet.values() if m.name not in choice.members and label in m.labels)
    if most > 1 and any(
        load[m.labels[label]] < most - 1 and allowed(placement, limit, m) for m in others
    ):
        crowded = min(value for value, count in load.items() if count == most)
        cure = "copies do not move for that; to spread them anew, remove the annotation"
        why = f"{most} copies are in {label}={crowded}, which is uneven; {cure} {CHOICE_ANNOTATION}"
        yield Problem.at(where, why)
