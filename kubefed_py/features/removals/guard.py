"""The removal guard: which copies may go now, which must wait, and which need a person.

`judge` decides every removal, whatever caused it, for the controller and for the commands.
"""

from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from kubefed_py.api.codes import Code, HoldReason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.holds import Approval, HeldRemoval, Loss, Tally
from kubefed_py.errors import some_of
from kubefed_py.features.removals.contents import Contents
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.data import (
    CopyId,
    containers,
    is_container,
    is_data,
    is_definition,
    is_namespace,
)
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Intent, Orphan, Plan, Remove
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Placement
from kubefed_py.status.outcome import Outcome

_MOST_UIDS = 1000
_SHORT_UID = 8
MEMORY = 600
"""Removals count against the limit for this many seconds."""

_TOO_MANY = "too many copies would go within ten minutes"
_CURE = "run `kubefedctl removals approve` or `keep`"
_MOST = "one change deselects most of what the member holds"


@dataclass(frozen=True, slots=True)
class RemovalLimit:
    """The limit on how many copies may leave a member. Nothing turns off the other rules."""

    max_removals: int = 100
    """0 sets no limit."""
    counts_deletions: bool = True

    def counts(self, removal: "Removal") -> bool:
        return self.max_removals > 0 and (self.counts_deletions or not removal.deleted)


@dataclass(frozen=True, slots=True)
class Removal:
    """All that is known of one copy that is to leave one member."""

    target: Resource
    key: Key
    contents: Contents = Contents()  # noqa: RUF009 (a tuple)
    deleted: bool = False
    """Its object is deleted or pruned, as opposed to placed elsewhere."""
    among: int = 0
    """How many copies its prune takes from the member. The others may follow only after it."""
    explicit: bool = False
    """It was asked for in a way that is no typo, such as `clusters: []`."""
    by_selector: bool = False
    """No list of names leaves the member out, so its labels may be the cause."""
    mistake: Condition | None = None
    """Why it looks like a mistake, such as a misspelt member."""
    disposable: bool = False
    approval: Approval | None = None
    held_for: HoldReason | None = None
    """Why it has been held until now."""
    is_new: bool = True
    """It belongs to the change that is being judged."""
    is_counted: bool = False
    """The limit has let it pass before, or does not apply."""
    moves: bool = False
    """Its object is new in another member."""
    awaited: str | None = None
    """The member whose copy must be healthy first."""
    is_workload: bool = False
    after: tuple[CopyId, ...] = ()
    """The copies in it that must be gone first. It takes the rest of `contents.copies` along."""

    @classmethod
    def of(
        cls,
        target: Resource,
        key: Key,
        obj: FederatedObject,
        namespace_placement: NamespacePlacement,
        plan: Plan,
        member: str,
        former: Container[str] = (),
    ) -> "Removal":
        """Return a removal as the host alone knows it. `former` members once had a copy."""
        held = obj.held(member)
        removal = cls(
            target,
            key,
            deleted=obj.terminating or member in plan.dropped,
            among=obj.pruned_among.get(member, 0),
            disposable=obj.disposable,
            approval=obj.approvals.get(member),
            held_for=held.reason if held else None,
            is_new=held is None,
        )
        if member not in obj.recorded and member not in former:
            why = "this host has no record of placing it here, as after a restore or a new join"
            removal = replace(removal, mistake=Condition(HoldReason.NOT_RECORDED, why))
        if removal.deleted:
            return removal
        if member in plan.replaced:
            # A drain or a failover has put a healthy copy in its place, however many there are.
            removal = replace(removal, moves=True, is_counted=True)
        if obj.leader and not (plan.placed or plan.unplaced):  # its leader asks for no member
            return replace(removal, explicit=True)
        own = obj.placement if plan.replicas is None else None
        against = {
            whose: placement
            for whose, placement in (
                ("spec.placement", own),
                ("its FederatedNamespace", namespace_placement),
            )
            if isinstance(placement, Placement) and not placement.takes(plan.fleet[member])
        }
        if any(placement.names == frozenset() for placement in against.values()):
            return replace(removal, explicit=True)
        return replace(
            removal,
            by_selector=all(placement.names is None for placement in against.values()),
            mistake=_misnamed(against, plan) or removal.mistake or _last_copy(plan),
        )

    @property
    def id(self) -> CopyId:
        return self.target.name, self.key

    @property
    def copies(self) -> int:
        """How many copies go with this one request."""
        return 1 + len(self.contents.copies) - len(self.after)

    @property
    def is_approved(self) -> bool:
        if self.approval and not self.contents.failure and self.approval.covers(self.contents.loss):
            return True
        return self.disposable

    @property
    def is_deselected(self) -> bool:
        """Whether it leaves as it would for a wrong label."""
        return not (self.deleted or self.explicit or self.moves)

    def with_contents(self, contents: Contents, intents: Mapping[CopyId, Intent]) -> "Removal":
        """Add its contents, and which copies must go first: for a deletion, only planned ones."""
        after = (c for c in contents.copies if not self.deleted or isinstance(intents[c], Remove))
        return replace(self, contents=contents, after=tuple(after))


class Judgement(NamedTuple):
    """What `judge` decides on all the removals that one member faces."""

    delayed: dict[CopyId, Outcome]
    """What status says of each removal that is held or waits. The others may go now."""
    counted: dict[CopyId, int]
    """How many copies each removal counts for against the limit."""
    by_numbers: set[CopyId]
    """The removals that other shards' numbers could hold."""
    tally: Tally
    """What other shards must count."""


def judge(
    removals: Collection[Removal],
    limit: RemovalLimit,
    besides: Tally,
    stranded: Iterable[CopyId] = (),
) -> Judgement:
    """Judge all the removals that one member faces.

    `stranded` are the workloads that are to move away too, and cannot yet be removed.
    """
    disposed = {r.key.name for r in removals if r.disposable and is_namespace(r.target)}
    undecided = [r for r in removals if not (r.is_approved or r.key.namespace in disposed)]
    holds = {each.id: hold for each in undecided if (hold := _held_alone(each, limit))}
    waits = _waits(removals, holds, stranded)

    # What has long been held or waiting is no part of this change, and must not hold it up.
    change = [
        each
        for each in undecided
        if not each.is_counted and (each.is_new or not (each.id in holds or each.id in waits))
    ]
    counted = list(filter(limit.counts, change))
    for each in _over(counted, lambda n: n > limit.max_removals, besides.removals):
        holds.setdefault(each.id, _too_many(each, limit))
    deselected = [each for each in change if each.is_deselected]
    for each in _over(deselected, besides.is_most, besides.deselected):
        holds.setdefault(each.id, Condition(HoldReason.MOST_OF_MEMBER, _MOST))

    for each in undecided:
        if inner := next((copy for copy in each.after if copy in holds), None):
            why = f"it holds {_name(inner)}, whose removal is held"
            holds.setdefault(each.id, Condition(HoldReason.CONTENTS_HELD, why))

    delayed = {copy: Outcome(Code.WAITING_FOR_REMOVAL, wait) for copy, wait in waits.items()}
    for each in undecided:
        if each.id in holds:
            delayed[each.id] = _held(each, holds[each.id])
        elif failure := each.contents.failure:
            delayed[each.id] = Outcome(Code.DELETION_FAILED, failure)
    # One tenant's held change is nothing to other shards. A label may be theirs too.
    shared = {each.id for each in change if each.by_selector or each.id not in holds}
    tally = Tally(
        sum(each.copies for each in counted if each.id in shared),
        sum(each.copies for each in deselected if each.id in shared),
    )
    by_numbers = {each.id for each in (*counted, *deselected)}
    return Judgement(delayed, {each.id: each.copies for each in counted}, by_numbers, tally)


def judge_alone(removal: Removal) -> str | None:
    """Return why a single copy must stay, though a person has asked for it to go."""
    judgement = judge([replace(removal, is_counted=True)], RemovalLimit(), Tally())
    outcome = judgement.delayed.get(removal.id)
    return outcome and (outcome.held or outcome).message


def waits_for(copy: CopyId) -> str:
    """Return the message of a removal that must wait for another copy to go."""
    return f"waits until {_name(copy)} has gone"


def leaving_with(
    removals: Iterable[Removal],
    copies: Iterable[CopyId],
    plan_of: Callable[[CopyId], tuple[FederatedObject | None, Intent]],
) -> dict[CopyId, dict[CopyId, Intent]]:
    """Return, for each Namespace and CRD among `removals`, the copies in it that go too."""
    outer = {each.id: each for each in removals if is_container(each.target)}
    inside: dict[CopyId, dict[CopyId, Intent]] = {container: {} for container in outer}
    for copy in copies if outer else ():
        for container in outer.keys() & containers(copy):
            obj, intent = plan_of(copy)
            if _is_leaving(obj, intent, outer[container]):
                inside[container][copy] = intent
    return inside


def _is_leaving(obj: FederatedObject | None, intent: Intent, container: Removal) -> bool:
    if obj is None or isinstance(intent, Orphan):
        return False
    if isinstance(intent, Remove):
        return True
    if not is_namespace(container.target) or isinstance(intent, Apply):
        return False
    return not (container.deleted and (obj.orphans or obj.order.suspended))


def _held_alone(removal: Removal, limit: RemovalLimit) -> Condition | None:
    """Return why this removal is held whatever the others are, if it is."""
    loss, was = removal.contents.loss, removal.held_for
    if is_data(removal.target):
        return Condition(HoldReason.DATA, "it holds data")
    if loss.data:
        return Condition(HoldReason.DATA, f"data would go with it: {_some(loss, loss.data)}")
    if loss.total:
        return Condition(
            HoldReason.NOT_OURS, f"it holds what is not ours: {_some(loss, loss.total)}"
        )
    if is_definition(removal.target) and not (removal.deleted or removal.explicit):
        return Condition(HoldReason.DATA, "it is a CRD, which others in the member may rely on")
    # Holds for numbers never lapse, or undoing a change in part would release the rest.
    if was is _too_many(removal, limit).reason and limit.counts(removal):
        return _too_many(removal, limit)
    if was is HoldReason.MOST_OF_MEMBER and removal.is_deselected:
        return Condition(was, _MOST)
    if loss.unlisted and (was or not removal.contents.failure):
        unlisted = some_of(loss.unlisted)
        return Condition(HoldReason.NOT_LISTED, f"cannot see what would go with it: {unlisted}")
    return removal.mistake


def _held(removal: Removal, why: Condition) -> Outcome:
    """Return what status says of a held removal."""
    held = HeldRemoval(HoldReason(why.reason), why.message, removal.contents.loss)
    cure = _CURE if removal.deleted else f"undo the change, or {_CURE}"
    return Outcome(Code.REMOVAL_HELD, f"its removal is held: {why.message}; {cure}", held=held)


def _too_many(removal: Removal, limit: RemovalLimit) -> Condition:
    reason = HoldReason.TOO_MANY_DELETIONS if removal.deleted else HoldReason.TOO_MANY
    pruned = f"it is among {removal.among} copies that are pruned, which is too many at once"
    return Condition(reason, pruned if removal.among > limit.max_removals else _TOO_MANY)


def _over(removals: list[Removal], is_too_many: Callable[[int], bool], more: int) -> list[Removal]:
    """Return those that are too many. A group that is so alone does not count against the rest."""
    sizes: Counter[Hashable] = Counter()
    for each in removals:
        sizes.update(dict.fromkeys(_groups(each), each.copies))
    large = {group for group, size in sizes.items() if is_too_many(size)}

    def is_in_large(removal: Removal) -> bool:
        # A prune is a group too, though only one of its steps is here.
        return is_too_many(removal.among) or not large.isdisjoint(_groups(removal))

    rest = sum(each.copies for each in removals if not is_in_large(each))
    if is_too_many(rest + more):
        return removals
    return list(filter(is_in_large, removals))


def _groups(removal: Removal) -> list[Hashable]:
    """Return the groups it is in, each of which one act can remove: by tenant, type or label."""
    tenant = ("tenant", removal.key.name if is_namespace(removal.target) else removal.key.namespace)
    if removal.deleted:
        return [tenant, ("type", removal.target.name)]
    return [tenant, "labels"] if removal.by_selector else [tenant]


def _waits(
    removals: Collection[Removal], held: Container[CopyId], stranded: Iterable[CopyId]
) -> dict[CopyId, str]:
    """Return what must happen before each removal, with no decision by anyone."""
    moving = (r.id for r in removals if r.is_workload and r.moves and (r.awaited or r.id in held))
    workloads = {copy[1].namespace: copy for copy in sorted((*moving, *stranded), reverse=True)}
    waits = {}
    for each in removals:
        if each.awaited:
            waits[each.id] = f"keeps its copy until the one in {each.awaited} is healthy"
        elif each.after:
            waits[each.id] = waits_for(min(each.after))
        elif each.moves and not each.is_workload and each.key.namespace in workloads:
            # A workload that stays needs its configuration, Services and policies.
            workload = _name(workloads[each.key.namespace])
            waits[each.id] = f"keeps its copy until {workload} has moved"
    return waits


def _misnamed(against: Mapping[str, Placement], plan: Plan) -> Condition | None:
    """Return a hold if the member is left out only by lists that have a name of no member."""
    unknown = {
        whose: (placement.names or frozenset[str]()) - plan.fleet.keys()
        for whose, placement in against.items()
    }
    if not unknown or not all(unknown.values()):
        return None
    whose, names = next(iter(unknown.items()))
    why = f"{whose} names {some_of(sorted(names))}, which is no member"
    return Condition(HoldReason.UNKNOWN_MEMBER, why)


def _last_copy(plan: Plan) -> Condition | None:
    why = "no member is selected, so no copy would be left; if that is meant, write `clusters: []`"
    # A chart's object may well be for none of the members that are left.
    return None if plan.selected or plan.wanted.dropped else Condition(HoldReason.LAST_COPY, why)


def _some(loss: Loss, count: int) -> str:
    named = loss.objects[: min(count, 3)]
    return ", ".join(named) + (f" and {count - len(named)} more" if count > len(named) else "")


def _name(copy: CopyId) -> str:
    kind, key = copy
    return f"{kind}/{key.name}"


class RecentRemovals:
    """A member's removals in `MEMORY` seconds, as a JSON list of [time, count, short UIDs]."""

    def __init__(self, record: str | None, now: float) -> None:
        self._now = now
        self._entries: list[tuple[int, int, str]] = []
        with suppress(ValueError, TypeError):
            rows = orjson.loads(record or "[]")
            entries = [(int(at), int(count), " ".join(uids)) for at, count, *uids in rows]
            self._entries = [each for each in entries if each[0] > now - MEMORY and each[1] > 0]
        self.count = sum(count for _, count, _ in self._entries)
        self.short_uids = {uid for _, _, uids in self._entries for uid in uids.split()}

    def has_counted(self, uid: str) -> bool:
        """Whether this copy is among them, so that no restart counts it again."""
        return uid[:_SHORT_UID] in self.short_uids

    def with_more(self, count: int, uids: Iterable[str]) -> str:
        """Return the record with more removals."""
        room = max(0, _MOST_UIDS - len(self.short_uids))
        listed = " ".join(sorted(uid[:_SHORT_UID] for uid in uids)[:room])
        return orjson.dumps([*self._entries, (int(self._now), count, listed)]).decode()


def awaited(
    selected: Collection[str],
    new: Set[str],
    is_healthy: Callable[[str], bool],
    has_copy: Callable[[str], bool],
    *,
    works: bool,
) -> str | None:
    """Return the member whose copy must be healthy before a moving object's old copy goes.

    If the old copy does not work either, the new one need only exist.
    """
    is_there = is_healthy if works else has_copy
    if missing := next((member for member in sorted(new) if not is_there(member)), None):
        return missing
    return None if any(map(is_there, selected)) else min(selected, default=None)
