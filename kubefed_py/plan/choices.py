"""What a stored choice of members means for a plan, while it is short, uneven or moving."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubefed_py.api.codes import CHOOSING, TOO_FEW_MEMBERS, Code, Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.api.names import CHOICE_ANNOTATION, CHOSEN_BY_ANNOTATION
from kubefed_py.errors import some_of
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Hold, Plan, Remove, spared
from kubefed_py.plan.namespaces import (
    NamespacePlacement,
    in_namespace,
)
from kubefed_py.plan.placement import Fleet, Member, Placement

UNCHOSEN = Condition(CHOOSING, "spec.placement.count: waits for its members to be chosen")


def with_choices(made: Plan, obj: FederatedObject, limit: NamespacePlacement) -> Plan:
    """Return the plan with what the object's choice of members, and its namespace's, add to it."""
    own = obj.placement if isinstance(obj.placement, Placement) else Placement()
    limit = limit if isinstance(limit, Placement) else None
    stored = [each.choice for each in (own, limit) if each and each.choice]
    if not stored or (limit and limit.is_unchosen):
        return made
    fleet, placed, staying = made.fleet, made.placed, dict[str, Hold]()
    for placement in (limit, own):
        if placement and (choice := placement.choice):
            # Until the next choice, nothing has taken the place of one that is no longer allowed.
            kept = (fleet[m] for m in (*choice.members, *choice.leaving) if m in fleet)
            waits = spared(why_staying(placement))
            staying |= {
                member.name: waits
                for member in kept
                if member.name not in placed and (placement is own or not placement.allows(member))
            }
    if isinstance(made.others, Remove) and not obj.is_emptied and obj.pruned_from is None:
        staying = _possibly_meant(own, limit, made) | staying
    return replace(
        made,
        staying=staying,
        choices=tuple(stored),
        unplaced=why_unsettled(own, limit, fleet) or made.unplaced,
        warnings=(*made.warnings, *spread_warnings(own, limit, fleet)),
    )


def _possibly_meant(own: Placement, limit: Placement | None, made: Plan) -> dict[str, Hold]:
    """Return the intents of the unselected members for which a mistyped chosen name may stand."""
    fleet = made.fleet
    ours, theirs = (
        {name for name in it.choice.members if name not in fleet} if it and it.choice else set()
        for it in (own, limit)
    )
    if not (ours or theirs):
        return {}
    waits = spared(f"keeps its copy while {why_unknown(ours | theirs)}")
    return {
        name: waits
        for name in fleet.keys() - made.placed
        if (own.allows if ours else own.takes)(fleet[name])
        if limit is None or (limit.allows if theirs else limit.takes)(fleet[name])
    }


def why_unknown(members: Iterable[str]) -> str:
    """Return what is said of chosen members that are mistyped, or have been unjoined."""
    listed = some_of(sorted(members))
    return f"the annotation {CHOICE_ANNOTATION} names {listed}, but no such member is joined"


def unchosen_plan(obj: FederatedObject, limit: NamespacePlacement, fleet: Fleet) -> Plan | None:
    """Return the plan while a `count` has no members. Not even a preference overrules that."""
    own = obj.placement
    if isinstance(own, Condition) and own.reason == Reason.CHOOSE_MEMBERS_FAILED:
        return Plan(fleet, failure=own)
    if isinstance(limit, Condition) or (limit and limit.is_blank):
        return None
    if limit and limit.is_unchosen:
        return awaiting_choice(fleet, in_namespace(UNCHOSEN, obj.key.namespace))
    if isinstance(own, Placement) and own.count and own.is_unchosen:
        return awaiting_choice(fleet, why_unchosen(obj.chosen_by))
    return None


def awaiting_choice(fleet: Fleet, why: Condition) -> Plan:
    """Return the plan that leaves every copy as it is until members have been chosen."""
    return Plan(fleet, others=Hold(Condition(Code.PENDING, why.message)), unplaced=why)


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
            cure = f"join it, or correct the annotation {CHOICE_ANNOTATION}, or remove that"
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
        cure = f'copies do not move for that; to spread them anew, annotate {CHOICE_ANNOTATION}=""'
        why = f"{most} copies are in {label}={crowded}, which is uneven; {cure}"
        yield Problem.at(where, why)
