"""The removal guard: which copies may go now, which must wait, and which need a person.

`judge` decides every removal, whatever caused it, for the controller and for the commands.
"""

from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from kubefed_py.api.codes import Code, HoldReason
from kubefed_py.objects import Key, Resource
from kubefed_py.rules.conditions import some_of
from kubefed_py.rules.contents import (
    Contents,
    CopyId,
    containers,
    is_container,
    is_data,
    is_definition,
    is_namespace,
)
from kubefed_py.rules.holds import Approval, HeldRemoval, Loss
from kubefed_py.rules.placement import Choice
from kubefed_py.rules.plan import Apply, Intent, Limit, Plan, Release, Remove
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.status import Outcome

MEMORY = 600
"""Removals count against the limit for this many seconds."""
MANY = 10
"""From this many on, deselecting most of a member's copies is a likely slip."""

_TOO_MANY = "too many copies would go within ten minutes"
_CURE = "run `kubefedctl removals approve` or `keep`"
_MOST = "one change deselects most of what the member holds"


class Why(NamedTuple):
    """The cause of a hold."""

    reason: HoldReason
    message: str


@dataclass(frozen=True, slots=True)
class Guard:
    """The limit on numbers. Nothing turns off the other rules."""

    max_removals: int = 100
    """0 sets no limit."""
    counts_deletions: bool = True

    def counts(self, removal: "Removal") -> bool:
        return self.max_removals > 0 and (self.counts_deletions or not removal.deleted)


class Tally(NamedTuple):
    """What else counts in a member: earlier removals, and those of other shards."""

    removals: int = 0
    deselected: int = 0
    copies: int = 0
    """How many copies the member holds in all."""

    def is_most(self, copies: int) -> bool:
        return copies >= MANY and 2 * copies > self.copies

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))


@dataclass(frozen=True, slots=True)
class Removal:
    """All that is known of one copy that is to leave one member."""

    target: Resource
    key: Key
    contents: Contents = Contents()  # noqa: RUF009 (a tuple)
    deleted: bool = False
    """Its object is deleted or pruned, as opposed to placed elsewhere."""
    explicit: bool = False
    """It was asked for in a way that is no typo, such as `clusters: []`."""
    by_selector: bool = False
    """No list of names leaves the member out, so its labels may be the cause."""
    slip: Why | None = None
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
        obj: Snapshot,
        limit: Limit,
        plan: Plan,
        member: str,
        former: Container[str] = (),
    ) -> "Removal":
        """What the host alone knows of it. The `former` members are known to have had a copy."""
        held = obj.held(member)
        removal = cls(
            target,
            key,
            deleted=obj.terminating or member in plan.dropped,
            disposable=obj.disposable,
            approval=obj.approvals.get(member),
            held_for=held.reason if held else None,
            is_new=held is None,
        )
        if member not in obj.recorded and member not in former:
            why = "this host has no record of placing it here, as after a restore or a new join"
            removal = replace(removal, slip=Why(HoldReason.NOT_RECORDED, why))
        if removal.deleted:
            return removal
        own = obj.choice if plan.replicas is None else None
        against = {
            whose: choice
            for whose, choice in (("spec.placement", own), ("its FederatedNamespace", limit))
            if isinstance(choice, Choice) and not choice.takes(plan.fleet[member])
        }
        if any(choice.names == frozenset() for choice in against.values()):
            return replace(removal, explicit=True)
        return replace(
            removal,
            by_selector=all(choice.names is None for choice in against.values()),
            slip=_misnamed(against, plan) or removal.slip or _last_copy(plan),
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
    delayed: dict[CopyId, Outcome]
    """What status says of each removal that is held or waits. The others may go now."""
    counted: dict[CopyId, int]
    """How many copies each removal counts for against the limit."""
    by_numbers: set[CopyId]
    """The removals that other shards' numbers could hold."""
    tally: Tally
    """What other shards must count."""


def judge(
    removals: Collection[Removal], guard: Guard, besides: Tally, stranded: Iterable[CopyId] = ()
) -> Judgement:
    """Judge all the removals that one member faces.

    `stranded` are the workloads that are to move away too, and cannot yet be removed.
    """
    disposed = {r.key.name for r in removals if r.disposable and is_namespace(r.target)}
    undecided = [r for r in removals if not (r.is_approved or r.key.namespace in disposed)]
    holds = {each.id: hold for each in undecided if (hold := _held_alone(each, guard))}
    waits = _waits(removals, holds, stranded)

    # What has long been held or waiting is no part of this change, and must not hold it up.
    change = [
        each
        for each in undecided
        if not each.is_counted and (each.is_new or not (each.id in holds or each.id in waits))
    ]
    counted = list(filter(guard.counts, change))
    for each in _over(counted, lambda n: n > guard.max_removals, besides.removals):
        holds.setdefault(each.id, _too_many(each))
    deselected = [each for each in change if each.is_deselected]
    for each in _over(deselected, besides.is_most, besides.deselected):
        holds.setdefault(each.id, Why(HoldReason.MOST_OF_MEMBER, _MOST))

    for each in undecided:
        if inner := next((copy for copy in each.after if copy in holds), None):
            why = f"it holds {_name(inner)}, whose removal is held"
            holds.setdefault(each.id, Why(HoldReason.CONTENTS_HELD, why))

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
    """Why a single copy must stay, though a person has asked for it to go."""
    outcome = judge([replace(removal, is_counted=True)], Guard(), Tally()).delayed.get(removal.id)
    return outcome and (outcome.held or outcome).message


def waits_for(copy: CopyId) -> str:
    return f"waits until {_name(copy)} has gone"


def leaving_with(
    removals: Iterable[Removal],
    copies: Iterable[CopyId],
    plan_of: Callable[[CopyId], tuple[Snapshot | None, Intent]],
) -> dict[CopyId, dict[CopyId, Intent]]:
    """For each Namespace and CRD among `removals`, the copies in it that are meant to go too."""
    outer = {each.id: each for each in removals if is_container(each.target)}
    inside: dict[CopyId, dict[CopyId, Intent]] = {container: {} for container in outer}
    for copy in copies if outer else ():
        for container in outer.keys() & containers(copy):
            obj, intent = plan_of(copy)
            if _is_leaving(obj, intent, outer[container]):
                inside[container][copy] = intent
    return inside


def _is_leaving(obj: Snapshot | None, intent: Intent, container: Removal) -> bool:
    if obj is None or isinstance(intent, Release):
        return False
    if isinstance(intent, Remove):
        return True
    if not is_namespace(container.target) or isinstance(intent, Apply):
        return False
    return not (container.deleted and (obj.orphans or obj.order.suspended))


def _held_alone(removal: Removal, guard: Guard) -> Why | None:
    """Why this removal is held whatever the others are, if it is."""
    loss, was = removal.contents.loss, removal.held_for
    if is_data(removal.target):
        return Why(HoldReason.DATA, "it holds data")
    if loss.data:
        return Why(HoldReason.DATA, f"data would go with it: {_some(loss, loss.data)}")
    if loss.total:
        return Why(HoldReason.NOT_OURS, f"it holds what is not ours: {_some(loss, loss.total)}")
    if is_definition(removal.target) and not (removal.deleted or removal.explicit):
        return Why(HoldReason.DATA, "it is a CRD, which others in the member may rely on")
    # Holds for numbers never lapse, or undoing a change in part would release the rest.
    if was is _too_many(removal).reason and guard.counts(removal):
        return _too_many(removal)
    if was is HoldReason.MOST_OF_MEMBER and removal.is_deselected:
        return Why(was, _MOST)
    if loss.unlisted and (was or not removal.contents.failure):
        unlisted = some_of(loss.unlisted)
        return Why(HoldReason.NOT_LISTED, f"cannot see what would go with it: {unlisted}")
    return removal.slip


def _held(removal: Removal, why: Why) -> Outcome:
    held = HeldRemoval(*why, removal.contents.loss)
    cure = _CURE if removal.deleted else f"undo the change, or {_CURE}"
    return Outcome(Code.REMOVAL_HELD, f"its removal is held: {why.message}; {cure}", held=held)


def _too_many(removal: Removal) -> Why:
    return Why(HoldReason.TOO_MANY_DELETIONS if removal.deleted else HoldReason.TOO_MANY, _TOO_MANY)


def _over(removals: list[Removal], is_too_many: Callable[[int], bool], more: int) -> list[Removal]:
    """Those that are too many. A group that is so by itself does not count against the rest."""
    sizes: Counter[Hashable] = Counter()
    for each in removals:
        sizes.update(dict.fromkeys(_groups(each), each.copies))
    large = {group for group, size in sizes.items() if is_too_many(size)}
    rest = sum(each.copies for each in removals if large.isdisjoint(_groups(each)))
    if is_too_many(rest + more):
        return removals
    return [each for each in removals if not large.isdisjoint(_groups(each))]


def _groups(removal: Removal) -> list[Hashable]:
    """What one act can remove: a tenant's copies, a type's, or those that a label selects."""
    tenant = ("tenant", removal.key.name if is_namespace(removal.target) else removal.key.namespace)
    if removal.deleted:
        return [tenant, ("type", removal.target.name)]
    return [tenant, "labels"] if removal.by_selector else [tenant]


def _waits(
    removals: Collection[Removal], held: Container[CopyId], stranded: Iterable[CopyId]
) -> dict[CopyId, str]:
    """What must happen before each removal, with no decision by anyone."""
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
            waits[each.id] = (
                f"keeps its copy until {_name(workloads[each.key.namespace])} has moved"
            )
    return waits


def _misnamed(against: Mapping[str, Choice], plan: Plan) -> Why | None:
    """A name that no member has, if only such lists leave the member out."""
    unknown = {
        whose: (choice.names or frozenset[str]()) - plan.fleet.keys()
        for whose, choice in against.items()
    }
    if not unknown or not all(unknown.values()):
        return None
    whose, names = next(iter(unknown.items()))
    why = f"{whose} names {some_of(sorted(names))}, which is no member"
    return Why(HoldReason.UNKNOWN_MEMBER, why)


def _last_copy(plan: Plan) -> Why | None:
    why = "no member is selected, so no copy would be left; if that is meant, write `clusters: []`"
    return None if plan.selected else Why(HoldReason.LAST_COPY, why)


def _some(loss: Loss, count: int) -> str:
    named = loss.objects[: min(count, 3)]
    return ", ".join(named) + (f" and {count - len(named)} more" if count > len(named) else "")


def _name(copy: CopyId) -> str:
    kind, key = copy
    return f"{kind}/{key.name}"


def recent_count(record: str | None, now: float) -> int:
    return sum(count for _, count in _recent(record, now))


def with_removals(record: str | None, count: int, now: float) -> str:
    """The record is a JSON list of [Unix time, count]."""
    return orjson.dumps([*_recent(record, now), (int(now), count)]).decode()


def _recent(record: str | None, now: float) -> Iterable[tuple[int, int]]:
    with suppress(ValueError, TypeError):
        entries = [(int(at), int(count)) for at, count in orjson.loads(record or "[]")]
        return [(at, count) for at, count in entries if at > now - MEMORY and count > 0]
    return []
