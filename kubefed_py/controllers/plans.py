"""The plan of each object of one type, what each member may do about it, and how far it has got."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.holds import write_approvals
from kubefed_py.api.runs import MOST_RECORDED, Run, write_runs
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature, InputWatch
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.namespaces import NamespacePlacements
from kubefed_py.kube.metadata import Annotations
from kubefed_py.kube.store import Store
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Key
from kubefed_py.plan import kinds, moves
from kubefed_py.plan.affects import MemberChange
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Hold, Intent, Orphan, Plan, Remove
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet
from kubefed_py.plan.planner import Adjustment, plan
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.outcome import Awaiting, Outcome
from kubefed_py.status.summary import in_rollout

_FINALIZER_RACE = 5.0
_REMOVAL_CODES = (None, Code.REMOVAL_HELD, Code.WAITING_FOR_REMOVAL, Code.DELETION_FAILED)


class PlanInputs(NamedTuple):
    """All that a plan depends on, but for the fleet. It is stale once they differ."""

    of_object: object
    namespace_placement: NamespacePlacement
    adjustments: tuple[Adjustment, ...]

    def are_affected(self, obj: FederatedObject, change: MemberChange) -> bool:
        """Whether the plan may differ after this change. A feature may depend on any member."""
        return bool(self.adjustments) or change.affects(obj, self.namespace_placement)


@dataclass(slots=True)
class CachedPlan:
    """An object's plan, what it was made from, and what is remembered from earlier plans."""

    uid: str
    plan: Plan
    inputs: PlanInputs
    fleet: Fleet
    finalizer_asked_at: float = -math.inf
    finalizer_error: str | None = None
    """Why the host refuses the finalizer, without which no member is written to."""
    leaving: frozenset[str] = moves.NOBODY
    """The members that held a copy and were not selected, when the plan was made."""
    newcomers: frozenset[str] = moves.NOBODY
    """The members that the object is moving to."""
    former: frozenset[str] = moves.NOBODY
    """The members whose copy we removed. If a restore brings it back, it is not NotRecorded."""


@dataclass(eq=False)
class PlanCache:
    """The plans of one type. Keys are those of federated objects, unless they say otherwise."""

    host: Host
    kind: FederatedType
    store: Store[FederatedObject]
    registry: MemberRegistry
    namespaces: NamespacePlacements | None
    features: Sequence[Feature]

    def __post_init__(self) -> None:
        self._reports_remote_status = self.host.collects_raw_status(self.kind)
        self._tombstones: dict[Key, FederatedObject] = {}
        self._by_namespace: dict[str, dict[Key, CachedPlan]] = defaultdict(dict)
        self.watches = [InputWatch(self.kind.federated, self.store)]
        """The watches on the host that these plans depend on."""
        if namespaces := self.namespaces:
            self.watches.append(InputWatch(namespaces.resource, namespaces.store))
        for feature in self.features:
            self.watches += feature.watches(self.kind)

    def get(self, key: Key) -> CachedPlan | None:
        """Return the last plan that was made, which may be stale."""
        plans = self._by_namespace.get(key.namespace)
        return plans.get(key) if plans else None

    def current(self, obj: FederatedObject) -> CachedPlan | None:
        """Return the object's plan, unless something that it depends on has changed."""
        return self._current(obj, self._inputs(obj))

    def _current(self, obj: FederatedObject, inputs: PlanInputs) -> CachedPlan | None:
        cached, fleet = self.get(obj.key), self.registry.fleet
        if cached is None or cached.inputs != inputs:
            return None
        if cached.fleet is not fleet:
            changes = self.registry.changes_since(cached.fleet)
            if any(inputs.are_affected(obj, change) for change in changes):
                return None
            # Planning again would give the same intents.
            cached.fleet = fleet
            if cached.plan.has_copies:
                cached.plan = replace(cached.plan, fleet=fleet)
        return cached

    def replan(self, obj: FederatedObject) -> CachedPlan:
        """Return the object's plan, made anew if it is not current."""
        inputs = self._inputs(obj)
        if cached := self._current(obj, inputs):
            return cached
        previous, fleet = self.get(obj.key), self.registry.fleet
        if previous and previous.uid != obj.uid:
            previous = None
        made = plan(
            self.kind,
            obj,
            inputs.namespace_placement,
            fleet,
            system_namespace=self.host.system_namespace,
            adjustments=inputs.adjustments,
            previous=previous.plan if previous else None,
        )
        cached = CachedPlan(obj.uid, made, inputs, fleet)
        if previous:
            cached.finalizer_asked_at = previous.finalizer_asked_at
            cached.former = previous.former.difference(made.wanted.selected) or moves.NOBODY
        if leaving := moves.leaving(obj, made.wanted):
            known = previous.newcomers if previous and previous.leaving & leaving else moves.NOBODY
            cached.leaving = leaving
            cached.newcomers = moves.newcomers(obj, made.wanted, known)
        self._by_namespace[obj.key.namespace][obj.key] = cached
        return cached

    def try_replan(self, obj: FederatedObject) -> None:
        """Like `replan`, in a pass over many objects, where one must not hold up the others.

        If planning fails, the last plan stays. Being stale, it removes nothing, and
        `Propagator.restriction` stops its writes. The object's own reconcile logs why.
        """
        with suppress(Exception):
            self.replan(obj)

    def drop(self, key: Key) -> None:
        self._by_namespace[key.namespace].pop(key, None)
        if not self._by_namespace[key.namespace]:
            del self._by_namespace[key.namespace]

    def in_namespace(self, namespace: str) -> list[Key]:
        return list(self._by_namespace.get(namespace, ()))

    def namespace_placement(self, key: Key) -> NamespacePlacement:
        return self.namespaces.of(key.namespace) if self.namespaces else None

    def concerns(self, member: str, obj: FederatedObject) -> bool:
        """Whether the object's status may change when this member's health does."""
        cached = self.get(obj.key)
        if cached is None or member in cached.plan.wanted.selected or member in obj.recorded:
            return True
        if obj.reported(member):
            return True
        copies = self.registry.copies_in(member, self.kind.name)
        return bool(copies and copies.holds(obj.copy_key))

    def is_affected(self, change: MemberChange, obj: FederatedObject) -> bool:
        """Whether the object needs a new plan after a member came, went or was relabelled."""
        inputs = self._inputs(obj)
        return inputs.are_affected(obj, change) or not self._current(obj, inputs)

    def add_tombstone(self, obj: FederatedObject) -> bool:
        """Remember a deleted object if its copies are yet to be removed. Return whether they are.

        The server overlooks a finalizer that arrives while it handles a delete. Any other
        vanishing, such as a wiped host's, is no request to delete copies.
        """
        cached = self.get(obj.key)
        raced = cached and time.monotonic() < cached.finalizer_asked_at + _FINALIZER_RACE
        unfinalized = obj.has_finalizer and not obj.terminating and not obj.orphans
        if not (raced and unfinalized and self.store.current):
            return False
        self._tombstones[obj.key] = obj
        return True

    def drop_tombstone(self, key: Key, uid: str | None = None) -> None:
        """Drop the tombstone under this key or, given a UID, only that object's."""
        if (gone := self._tombstones.get(key)) and uid in (None, gone.uid):
            del self._tombstones[key]

    def intent(self, copy_key: Key, member: str) -> Intent:
        """Return what the member may do to a copy now, which can be less than the plan asks."""
        key = self.kind.federated_key(copy_key)
        obj, cached = self.store.items.get(key), self.get(key)
        if obj is None or obj.copy_key != copy_key:
            gone = self._tombstones.get(key)
            if gone and gone.copy_key == copy_key and member in gone.recorded:
                return Remove(gone.uid, owner_deleted=True)
            return Orphan() if self._is_informed() else Hold()
        intent = cached.plan.intent(member) if cached else Hold()
        if isinstance(intent, Apply):
            # Writing is safe only once a deletion would know to wait for this member.
            guarded = obj.has_finalizer and member in obj.recorded and not obj.terminating
            return intent if guarded and intent.owner == obj.uid else Hold()
        cached = self.current(obj) if self._is_informed() else None
        return cached.plan.intent(member) if cached else Hold()

    def involved(self, obj: FederatedObject, plan: Plan) -> set[str]:
        """Return the members that are selected, or may hold a copy."""
        known = obj.recorded.union(obj.held_in) & plan.fleet.keys()
        return plan.selected.keys() | known | self._holders(obj, plan)

    def expected_in(self, obj: FederatedObject) -> Iterator[Collection[str]]:
        """Yield the groups of members in which the object needs its type to be watched."""
        yield obj.recorded
        if cached := self.get(obj.key):
            yield from (cached.plan.selected, cached.plan.wanted.selected)
        yield from (obj.approvals, obj.kept, obj.held_in)

    def outcomes(self, obj: FederatedObject, cached: CachedPlan) -> dict[str, Outcome]:
        """Return each member's outcome. One whose copy is rightly gone has none."""
        found = {name: self.outcome(obj, cached, name) for name in self.involved(obj, cached.plan)}
        return {name: outcome for name, outcome in found.items() if outcome}

    def outcome(self, obj: FederatedObject, cached: CachedPlan, member: str) -> Outcome | None:
        """Return how far the member is with the object's newest revision."""
        outcome = self.assigned_outcome(obj, cached, member)
        return in_rollout(outcome, cached.plan, member) if outcome else None

    def assigned_outcome(
        self, obj: FederatedObject, cached: CachedPlan, member: str
    ) -> Outcome | None:
        """Return how far the member is with its intent, which may be an older revision."""
        key, intent = obj.copy_key, cached.plan.intent(member)
        if isinstance(intent, Hold):
            if member not in cached.plan.selected and (hold := _stored_hold(obj, member)):
                return hold
            return Outcome.of(intent.condition) if intent.condition else None
        copies = self.registry.copies_in(member, self.kind.name)
        if isinstance(intent, Orphan):
            return copies.orphaning(key, insists=member in obj.kept) if copies else None
        outcome = self.registry.outcome(member, self.kind.name, key, intent)
        if obj.sensitive and outcome.health.message:  # the copy's conditions can quote its spec
            where = "pods and events" if outcome.is_explained else "status"
            said = f"{outcome.health.reason}; see the copy's {where}"
            outcome = outcome._replace(health=outcome.health._replace(message=said))
        if outcome.awaiting is Awaiting.ANSWER and cached.finalizer_error:
            outcome = Outcome(Code.PENDING, cached.finalizer_error)
        is_unjudged = outcome.awaiting or outcome.code not in _REMOVAL_CODES
        if isinstance(intent, Remove) and is_unjudged:
            outcome = _stored_hold(obj, member) or outcome
        has_answered = outcome.awaiting not in (Awaiting.ANSWER, Awaiting.FIRST_SYNC)
        if self._reports_remote_status and has_answered and copies:
            outcome = outcome._replace(remote_status=copies.remote_status(key))
        return outcome if outcome.code or isinstance(intent, Apply) else None

    def vacated(self, obj: FederatedObject, plan: Plan) -> set[str]:
        """Return the members that are known to have removed or orphaned their copy, as planned."""
        key, vacated = obj.copy_key, set()
        for member in {*obj.recorded, *obj.approvals, *obj.kept} - plan.selected.keys():
            copies = self.registry.copies_in(member, self.kind.name)
            if copies and copies.has_let_go(key, plan.intent(member)):
                vacated.add(member)
        return vacated

    def annotations(
        self, obj: FederatedObject, cached: CachedPlan, vacated: set[str]
    ) -> Annotations | None:
        """Return the annotations that say where copies may be, now or after our next write.

        Return None if the object already has them.
        """
        plan, key = cached.plan, obj.copy_key
        if not plan.has_copies:
            return None
        holders = self._holders(obj, plan)
        # A copy that we did not place stays unrecorded, and so does one in a member that has left.
        members = set(obj.recorded & plan.fleet.keys()) | (holders & plan.selected.keys())
        members -= vacated
        for member in plan.selected.keys() - members:
            copies, intent = self.registry.copies_in(member, self.kind.name), plan.intent(member)
            if copies and isinstance(intent, Apply) and copies.may_write(key, intent):
                members.add(member)
        # A person's decision is for one removal. It ends when that is done, or no longer wanted.
        leaving = plan.fleet.keys() - plan.selected.keys() - vacated
        approvals = {member: each for member, each in obj.approvals.items() if member in leaving}
        kept = obj.kept & leaving
        moving_to = cached.newcomers if members & cached.leaving else moves.NOBODY
        runs = self._runs(obj, plan, members) if kinds.may_finish(self.kind.target) else obj.runs
        is_guarded = not (members or holders) or (obj.has_finalizer and obj.is_annotated)
        wanted = (frozenset(members), moving_to, approvals, kept, runs)
        stored = (obj.recorded, obj.moving_to, obj.approvals, obj.kept, obj.runs)
        if is_guarded and wanted == stored:
            return None
        return {
            names.MEMBERS_ANNOTATION: ",".join(sorted(members)),
            names.MOVING_TO_ANNOTATION: ",".join(sorted(moving_to)) or None,
            names.APPROVED_REMOVALS_ANNOTATION: write_approvals(approvals) or None,
            names.KEPT_COPIES_ANNOTATION: ",".join(sorted(kept)) or None,
            names.RUNS_ANNOTATION: write_runs(runs),
        }

    def _runs(self, obj: FederatedObject, plan: Plan, holders: set[str]) -> Mapping[str, Run]:
        """Return each member's last run. One that we cut short by removing it does not count."""
        key, found = obj.copy_key, dict(obj.runs)
        for member, intent in plan.selected.items():
            copies = self.registry.copies_in(member, self.kind.name)
            if copies and (run := copies.latest_run(key, intent)):
                found[member] = run
        is_full = len(found) > MOST_RECORDED
        return {
            member: run
            for member, run in found.items()
            if member in holders
            or (
                run.is_finished
                and (member in plan.fleet or not is_full)
                and not _is_uninstalled(obj, plan, member)
            )
        }

    def _holders(self, obj: FederatedObject, plan: Plan) -> set[str]:
        """Return the members in which we see a copy."""
        key, serving = obj.copy_key, self.registry.copies(self.kind.name)
        return {name for name, copies in serving if copies.holds(key) and name in plan.fleet}

    def _is_informed(self) -> bool:
        """Whether all that a plan rests on is being watched. Otherwise nothing is taken away."""
        return self.registry.host.is_current and all(each.is_current for each in self.watches)

    def _inputs(self, obj: FederatedObject) -> PlanInputs:
        given = [feature.adjustment(self.kind, obj) for feature in self.features]
        return PlanInputs(obj.inputs, self.namespace_placement(obj.key), tuple(filter(None, given)))


def _is_uninstalled(obj: FederatedObject, plan: Plan, member: str) -> bool:
    """Whether the member has left a chart's placement, so that a return is a new install."""
    if not (isinstance(obj.revision, Revision) and obj.revision.rendered_for):
        return False
    is_left_out = obj.revision.awaits_render(member) or member not in (obj.choice or [member])
    return is_left_out and isinstance(plan.intent(member), Remove)


def _stored_hold(obj: FederatedObject, member: str) -> Outcome | None:
    """Return the hold that status records. No outage, pause or mistake may overwrite it."""
    held = obj.held(member)
    return Outcome(Code.REMOVAL_HELD, held.message, held=held) if held else None
