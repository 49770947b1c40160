"""The federated objects of one type, each with its plan and what members have made of it."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.codes import Code, State
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.records import Records
from kubefed_py.controllers.surroundings import Surroundings
from kubefed_py.kube.store import Store
from kubefed_py.members.copies import Copies
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key
from kubefed_py.rules import moves, releases
from kubefed_py.rules.holds import write_approvals
from kubefed_py.rules.observed import Observed
from kubefed_py.rules.placement import Fleet
from kubefed_py.rules.plan import Apply, Hold, Intent, Limit, Plan, Release, Remove, plan
from kubefed_py.rules.preference import Schedule
from kubefed_py.rules.reach import Change
from kubefed_py.rules.removals import Removal
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.staging import Stage, staged
from kubefed_py.rules.status import UNHEARD, UNJUDGED, WAITING, Outcome, in_rollout

_FINALIZER_RACE = 5.0
_RELEASING = Outcome(Code.WAITING_FOR_REMOVAL, "its copy is kept, and has yet to lose our label")
_VERDICTS = (None, Code.REMOVAL_HELD, Code.WAITING_FOR_REMOVAL, Code.DELETION_FAILED)


@dataclass(slots=True)
class Entry:
    """A plan, and what it was made from."""

    uid: str
    plan: Plan
    wanted: Plan
    """The plan as it would be if no rollout held it back."""
    inputs: tuple[Any, ...]
    fleet: Fleet
    record_error: str | None = None
    """Why the host would not let us record members, which holds back writes to them."""
    leaving: frozenset[str] = moves.NOBODY
    """The members that held a copy and were not selected, when the plan was made."""
    newcomers: frozenset[str] = moves.NOBODY
    """The members that the object is moving to."""
    former: frozenset[str] = moves.NOBODY
    """The members whose copy we have removed. One that their backup brings back is no surprise."""
    guarded_at: float = -math.inf
    """When we asked for the finalizer."""

    def carry_over(self, fleet: Fleet) -> None:
        """Take a fleet whose changes do not reach the object. Such a one has no rollout."""
        if self.plan.fleet is self.fleet:
            self.plan = self.wanted = replace(self.plan, fleet=fleet)
        self.fleet = fleet


class Ledger:
    def __init__(
        self,
        host: Host,
        kind: FederatedType,
        store: Store[Snapshot],
        roster: Roster,
        surroundings: Surroundings,
        records: Records,
    ) -> None:
        self._host, self._kind, self._store = host, kind, store
        self._roster, self._surroundings, self._records = roster, surroundings, records
        self._reports_remote_status = host.collects_raw_status(kind)
        self._overtaken: dict[Key, Snapshot] = {}
        self._entries: dict[str, dict[Key, Entry]] = defaultdict(dict)

    def in_namespace(self, namespace: str) -> list[Key]:
        return list(self._entries.get(namespace, ()))

    def concerns(self, member: str, obj: Snapshot) -> bool:
        entry = self._entry(obj.key)
        if entry is None or member in entry.wanted.selected or member in obj.recorded:
            return True
        if obj.reported(member):
            return True
        copies = self._copies(member)
        return bool(copies and copies.holds(self._kind.copy_key(obj.key)))

    def is_reached(self, change: Change, obj: Snapshot) -> bool:
        _, limit, schedule, _ = self._inputs(obj)
        return change.reaches(obj, limit, schedule) or not self.current(obj)

    def current(self, obj: Snapshot) -> Entry | None:
        """The object's entry, unless something that bears on it has changed since it was made."""
        entry = self._entry(obj.key)
        if entry is None or entry.inputs != self._inputs(obj):
            return None
        if entry.fleet is not self._roster.fleet:
            _, limit, schedule, _ = entry.inputs
            changes = self._roster.changes_since(entry.fleet)
            if any(change.reaches(obj, limit, schedule) for change in changes):
                return None
            entry.carry_over(self._roster.fleet)
        return entry

    def replan(self, obj: Snapshot) -> Entry:
        if entry := self.current(obj):
            return entry
        previous, fleet = self._entry(obj.key), self._roster.fleet
        _, limit, schedule, stage = inputs = self._inputs(obj)
        wanted = plan(
            self._kind,
            obj,
            limit,
            fleet,
            system_namespace=self._host.system_namespace,
            schedule=schedule,
            previous=previous.wanted if previous else None,
        )
        fresh = staged(wanted, self._kind, obj, stage, previous.plan if previous else None)
        entry = self._entries[obj.key.namespace][obj.key] = Entry(
            obj.uid, fresh, wanted, inputs, fleet
        )
        if previous:
            entry.guarded_at = previous.guarded_at
            if previous.former and previous.uid == obj.uid:
                entry.former = previous.former.difference(wanted.selected)
        if leaving := moves.leaving(obj, wanted):
            known = previous.newcomers if previous and previous.leaving & leaving else moves.NOBODY
            entry.leaving, entry.newcomers = leaving, moves.newcomers(obj, wanted, known)
        return entry

    def record_of(self, obj: Snapshot) -> Key | None:
        """The FleetRollout that says which revision of the object each member gets."""
        if obj.staging is None:
            return None
        if obj.staging.released_by:
            return Key.parse(obj.staging.released_by)
        return releases.record_key(self._kind.federated, obj.key, self._host.system_namespace)

    def bury(self, obj: Snapshot) -> bool:
        """Note that `obj` is gone. Return whether its copies are yet to be removed.

        The server overlooks a finalizer that arrives while it handles a delete. Any other
        vanishing, such as a wiped host's, is no request to delete copies.
        """
        entry = self._entry(obj.key)
        raced = entry is not None and time.monotonic() < entry.guarded_at + _FINALIZER_RACE
        unfinalized = obj.has_finalizer and not obj.terminating and not obj.orphans
        if overtaken := raced and unfinalized and self._store.current:
            self._overtaken[obj.key] = obj
        return overtaken

    def forget_burial(self, key: Key) -> None:
        self._overtaken.pop(key, None)

    def drop(self, key: Key) -> None:
        self._entries[key.namespace].pop(key, None)
        if not self._entries[key.namespace]:
            del self._entries[key.namespace]

    def intent(self, key: Key, member: str) -> Intent:
        """What the member may do right now, which can be less than the plan asks."""
        obj, entry = self._store.items.get(key), self._entry(key)
        if obj is None:
            if (gone := self._overtaken.get(key)) and member in gone.recorded:
                return Remove(gone.uid, owner_deleted=True)
            return Release() if self._is_informed() else Hold()
        intent = entry.plan.intent(member) if entry else Hold()
        if isinstance(intent, Apply):
            # Writing is safe only once a deletion would know to wait for this member.
            guarded = obj.has_finalizer and member in obj.recorded and not obj.terminating
            return intent if guarded and intent.owner == obj.uid else Hold()
        entry = self.current(obj) if self._is_informed() else None
        return entry.plan.intent(member) if entry else Hold()

    def holders(self, obj: Snapshot, plan: Plan) -> set[str]:
        """The members in which we see a copy."""
        key, serving = self._kind.copy_key(obj.key), self._roster.copies(self._kind.name)
        return {name for name, copies in serving if copies.holds(key) and name in plan.fleet}

    def involved(self, obj: Snapshot, plan: Plan) -> set[str]:
        known = obj.recorded.union(obj.held_in) & plan.fleet.keys()
        return plan.selected.keys() | known | self.holders(obj, plan)

    def is_leaving_any(self, key: Key) -> bool:
        entry = self._entry(key)
        return bool(entry and entry.leaving)

    def is_moving_from(self, key: Key, member: str) -> bool:
        entry = self._entry(key)
        return bool(entry and entry.newcomers and member in entry.leaving)

    def removal(self, key: Key, member: str, seen: Observed) -> Removal:
        """What the host knows of a copy whose intent is Remove."""
        target, copy_key = self._kind.target, self._kind.copy_key(key)
        obj, entry = self._store.items.get(key), self._entry(key)
        if obj is None or entry is None:  # it has no status, in which a hold could wait
            return Removal(target, copy_key, deleted=True, is_counted=True)
        plan, health = entry.plan, seen.report.health
        removal = Removal.of(
            target, copy_key, obj, self._surroundings.limit(key), plan, member, entry.former
        )
        if removal.deleted:
            return removal

        def is_healthy(other: str) -> bool:
            outcome = self.attainment(obj, entry, other)
            return outcome is not None and outcome.state is State.HEALTHY

        def has_copy(other: str) -> bool:
            return bool((copies := self._copies(other)) and copies.stays(copy_key))

        works = health.state is State.HEALTHY or bool(health.ready)
        return replace(
            removal,
            moves=bool(entry.newcomers),
            awaited=moves.awaited(
                plan.selected, entry.newcomers, is_healthy, has_copy, works=works
            ),
            is_workload=seen.is_workload,
        )

    def outcomes(self, obj: Snapshot, entry: Entry) -> dict[str, Outcome]:
        """What each member has to report. One whose copy is rightly gone has nothing."""
        found = {name: self.outcome(obj, entry, name) for name in self.involved(obj, entry.plan)}
        return {name: outcome for name, outcome in found.items() if outcome}

    def outcome(self, obj: Snapshot, entry: Entry, member: str) -> Outcome | None:
        """How far the member is with the object as it now stands."""
        outcome = self.attainment(obj, entry, member)
        return in_rollout(outcome, entry.plan, member) if outcome else None

    def attainment(self, obj: Snapshot, entry: Entry, member: str) -> Outcome | None:
        """How far the member is with its intent, which may be an older revision."""
        key, intent = self._kind.copy_key(obj.key), entry.plan.intent(member)
        if isinstance(intent, Hold):
            if member not in entry.plan.selected and (hold := _stored_hold(obj, member)):
                return hold
            return Outcome(*intent.fault) if intent.fault else None
        if isinstance(intent, Release):
            return self._releasing(key, member) if member in obj.kept else None
        outcome = self._roster.clusters[member].outcome(self._kind.name, key, intent)
        if obj.sensitive and outcome.health.message:  # the copy's conditions can quote its spec
            said = f"{outcome.health.reason}; see the copy's status"
            outcome = outcome._replace(health=outcome.health._replace(message=said))
        if outcome is WAITING and entry.record_error:
            outcome = Outcome(Code.PENDING, entry.record_error)
        if isinstance(intent, Remove) and _is_no_verdict(outcome):
            outcome = _stored_hold(obj, member) or outcome
        if self._reports_remote_status and outcome not in (WAITING, UNHEARD):
            outcome = outcome._replace(remote_status=self._remote_status(member, key))
        return outcome if outcome.code or isinstance(intent, Apply) else None

    def to_record(self, obj: Snapshot, entry: Entry) -> dict[str, str | None] | None:
        """The annotations that say where copies may be, now or after our next write.

        None if the object already has them.
        """
        plan, key = entry.plan, self._kind.copy_key(obj.key)
        if plan.fleet is not entry.fleet:
            return None
        holders = self.holders(obj, plan)
        # A copy that we did not place stays unrecorded, and so does one in a member that has left.
        members = set(obj.recorded & plan.fleet.keys()) | (holders & plan.selected.keys())
        # A decision is for one removal. It ends when that is done, or no longer wanted.
        decided = {*obj.approvals, *obj.kept} & plan.fleet.keys() - plan.selected.keys()
        for member in members | decided | plan.selected.keys():
            if (copies := self._copies(member)) is None:
                continue
            intent = plan.intent(member)
            if isinstance(intent, Apply) and copies.may_write(key, intent):
                members.add(member)
            elif copies.has_let_go(key, intent):
                entry.former |= members & {member}
                members.discard(member)
                decided.discard(member)
        moving_to = entry.newcomers if members & entry.leaving else moves.NOBODY
        approvals = {member: each for member, each in obj.approvals.items() if member in decided}
        is_guarded = not (members or holders) or (obj.has_finalizer and obj.is_annotated)
        wanted = (frozenset(members), moving_to, approvals, obj.kept & decided)
        if is_guarded and wanted == (obj.recorded, obj.moving_to, obj.approvals, obj.kept):
            return None
        return {
            names.MEMBERS_ANNOTATION: ",".join(sorted(members)),
            names.MOVING_TO_ANNOTATION: ",".join(sorted(moving_to)) or None,
            names.APPROVED_REMOVALS_ANNOTATION: write_approvals(approvals) or None,
            names.KEPT_COPIES_ANNOTATION: ",".join(sorted(obj.kept & decided)) or None,
        }

    def _releasing(self, key: Key, member: str) -> Outcome | None:
        """A kept copy loses its label before its object goes, if the member can be written to."""
        copies = self._copies(member)
        if copies and copies.holds(key) and copies.may_write(key, Release()):
            return _RELEASING
        return None

    def _copies(self, member: str) -> Copies | None:
        cluster = self._roster.clusters.get(member)
        return cluster.copies(self._kind.name) if cluster else None

    def _remote_status(self, member: str, key: Key) -> Json | None:
        copies = self._copies(member)
        seen = copies.watch.seen.get(key) if copies else None
        return seen.report.status if seen else None

    def _is_informed(self) -> bool:
        """Whether all that a plan rests on is being watched. Otherwise nothing is taken away."""
        return (
            self._store.current and self._surroundings.are_current and self._roster.host.is_current
        )

    def _entry(self, key: Key) -> Entry | None:
        entries = self._entries.get(key.namespace)
        return entries.get(key) if entries else None

    def _inputs(
        self, obj: Snapshot
    ) -> tuple[tuple[Any, ...], Limit, Schedule | None, Stage | None]:
        schedule = self._surroundings.schedule(self._kind.federated.kind, obj.key)
        stage = self._records.stage(record) if (record := self.record_of(obj)) else None
        return obj.inputs, self._surroundings.limit(obj.key), schedule, stage


def _is_no_verdict(outcome: Outcome) -> bool:
    """Whether the member's gate has yet to say what becomes of a removal, or cannot now."""
    return outcome is UNJUDGED or outcome.code not in _VERDICTS


def _stored_hold(obj: Snapshot, member: str) -> Outcome | None:
    """Status is the only record of a hold, so no outage, pause or mistake may overwrite it."""
    held = obj.held(member)
    return Outcome(Code.REMOVAL_HELD, held.message, held=held) if held else None
