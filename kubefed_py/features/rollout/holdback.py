"""Holds a plan back, so that each member gets the revision that its release has, or none."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.api.rollout import FleetRolloutStatus, MemberState, Phase, Release
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.waves import Strategy
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject, RolloutRevision, read_revision
from kubefed_py.plan.intents import Apply, Hold, Orphan, Plan, Remove, spared
from kubefed_py.plan.planner import Adjustment, Fill, holds_up_removals, omitted, render_copies
from kubefed_py.plan.revisions import Revision, digest_of

LEAVE_ROLLOUT = (
    f"remove the annotation {names.RELEASED_BY_ANNOTATION} to send the spec to every member at once"
)
AWAITS_PRUNING = Condition(Code.WAITING_FOR_REMOVAL, "is pruned once the release is healthy there")


@dataclass(frozen=True, eq=False)
class RolloutSnapshot:
    """All that planning needs of one rollout. It is replaced whenever any of that changes."""

    key: Key
    """That of its FleetRollout."""
    owner: str | None = None
    """The UID of its owner."""
    status: FleetRolloutStatus = field(default_factory=FleetRolloutStatus)
    stored: Mapping[str, bytes] = field(default_factory=dict)
    """Compressed revisions, by digest."""
    error: str | None = None
    """Why its state cannot be read or stored."""

    @cached_property
    def members(self) -> dict[str, Release]:
        """The release that each member is given."""
        numbered = {release.number: release for release in self.status.releases or []}
        listed = self.status.members or []
        return {m.name: numbered[m.release] for m in listed if m.release in numbered}

    @cached_property
    def lagging(self) -> set[str]:
        """The members to which their release has yet to be written."""
        return {each.name for each in self.status.members or [] if each.previous_release}

    def has_proven(self, name: str, digest: str) -> bool:
        """Whether this revision of the object is in a release that has passed every wave."""
        return any(r.healthy and r.objects.get(name) == digest for r in self.status.releases or [])

    def content(self, digest: str) -> bytes | None:
        """Return a stored revision, or None if it is missing or damaged."""
        try:
            content = zlib.decompress(self.stored[digest], wbits=31)
        except (KeyError, zlib.error):
            return None
        return content if digest_of(content) == digest else None


@dataclass(frozen=True)
class RolloutAdjustment(Adjustment):
    """Gives each member the revision that its release has, and prunes where that is due."""

    rollout: RolloutSnapshot | None
    """None while the rollout's state has yet to be read."""

    def hold_back(
        self,
        wanted: Plan,
        kind: FederatedType,
        obj: FederatedObject,
        previous: Plan | None,
        fill: Fill,
    ) -> Plan:
        return _pruned(_by_release(wanted, kind, obj, self.rollout, previous, fill), obj)


def _pruned(plan: Plan, obj: FederatedObject) -> Plan:
    """Return the plan with removals in the members that the object is being pruned from."""
    pruned = (obj.pruned_from or frozenset()) & plan.placed
    if not pruned:
        return plan
    return replace(
        plan,
        selected={member: each for member, each in plan.selected.items() if member not in pruned},
        dropped={**plan.dropped, **dict.fromkeys(pruned, Remove(obj.uid))},
        behind={member: why for member, why in plan.behind.items() if member not in pruned},
    )


def _by_release(
    wanted: Plan,
    kind: FederatedType,
    obj: FederatedObject,
    rollout: RolloutSnapshot | None,
    previous: Plan | None,
    fill: Fill,
) -> Plan:
    """Return the plan in which each member gets the revision of the release it is given."""
    latest = obj.rollout_revision
    if latest is None or not wanted.placed:
        return wanted
    if rollout is None:
        return Plan(wanted.fleet, reports=False)
    if not latest.released_by and rollout.owner != obj.uid:
        rollout = RolloutSnapshot(rollout.key, error=rollout.error)
    name = releases.reference(kind, obj.key)
    why = _why_behind(rollout, latest)
    selected: dict[str, Apply | Hold] = {}
    dropped: dict[str, Remove | Orphan | Hold] = {}
    older: dict[str, list[str]] = {}
    for member in (*wanted.selected, *wanted.dropped):
        release = rollout.members.get(member)
        digest = release.objects.get(name) if release else None
        if digest == latest.digest or wanted.awaits_share(member):
            if member in wanted.selected:
                selected[member] = wanted.selected[member]
            else:
                dropped[member] = wanted.dropped[member]
        elif digest:
            older.setdefault(digest, []).append(member)
        elif release and _is_undone(release, name, latest, rollout.status):
            dropped[member] = Remove(obj.uid)
        else:
            has_left = release and releases.has_left(rollout.status, name, release)
            waits = Hold(AWAITS_PRUNING if has_left else Condition(Code.WAITING_FOR_ROLLOUT, why))
            (selected if member in wanted.selected else dropped)[member] = waits
    for digest, members in older.items():
        revision = _revision(kind, obj, digest, rollout, previous)
        if isinstance(revision, Revision):
            revision = fill(revision)
        who = [wanted.fleet[member] for member in members]
        selected |= render_copies(obj, revision, who, wanted.replicas or {}, previous)
        dropped |= omitted(obj, revision, who)
    if rollout.status.phase == Phase.UNDONE:
        added = _added_later(kind, obj, rollout, previous, dropped)
        dropped |= dict.fromkeys(added, Remove(obj.uid))
    behind = {m: why for members in older.values() for m in members if m in selected}
    others = wanted.others
    if isinstance(others, Remove) and holds_up_removals(selected.values()):
        others = spared("keeps its copy until the rollout has reached every selected member")
    summary = _orphaned(rollout) if latest.released_by else _summary(rollout, obj, name, wanted)
    judged = rollout.status.members or [] if summary and summary.stalled else []
    return replace(
        wanted,
        selected=selected,
        others=others,
        behind=behind,
        unproven=frozenset(
            m for digest, its in older.items() if not rollout.has_proven(name, digest) for m in its
        ),
        dropped=dropped,
        overdue=frozenset(each.name for each in judged if each.state == MemberState.FAILED),
        rollout=summary,
        warnings=(*wanted.warnings, *_warnings(obj, wanted)),
    )


def _why_behind(rollout: RolloutSnapshot, latest: RolloutRevision) -> str:
    """Return what to say of a member that does not get the object's latest revision."""
    if orphaned := _orphaned(rollout):
        return orphaned.message
    if latest.released_by and rollout.owner is None:
        return rollout.error or (
            f"waits for FleetRollout {rollout.key}, which has no record; if its owner is gone, "
            f"{LEAVE_ROLLOUT}"
        )
    is_undone = rollout.status.phase == Phase.UNDONE
    state = "the change is undone" if is_undone else "waits for its wave"
    return f"{state}; see FleetRollout {rollout.key}"


def _orphaned(rollout: RolloutSnapshot) -> Condition | None:
    if rollout.status.phase != Phase.ORPHANED:
        return None
    return Condition(f"Rollout{Phase.ORPHANED}", rollout.status.message or "", stalled=True)


def _warnings(obj: FederatedObject, wanted: Plan) -> list[Problem]:
    members = [wanted.fleet[name] for name in sorted(wanted.placed)]
    warning = obj.order.rollout and Strategy.read(obj.order.rollout).warning(members)
    return [Problem.at(("spec", "rollout", "waves", 0), warning)] if warning else []


def _is_undone(
    release: Release, name: str, latest: RolloutRevision, status: FleetRolloutStatus
) -> bool:
    """Whether an undo has returned to `release`, and the object came only with a later one."""
    having = [each.number for each in status.releases or [] if name in each.objects]
    if status.phase != Phase.UNDONE or max(having, default=0) < release.number:
        return False
    if min(having) < release.number:
        return True
    # One that is older than the release, or was taken over, had copies before it joined any.
    return latest.created >= release.published and not latest.was_taken_over


def _added_later(
    kind: FederatedType,
    obj: FederatedObject,
    rollout: RolloutSnapshot,
    previous: Plan | None,
    dropped: Collection[str],
) -> set[str]:
    """Return the `dropped` members whose release omits a chart's object, while a later has it."""
    name, added = releases.reference(kind, obj.key), set[str]()
    given = {m: its for m in dropped if (its := rollout.members.get(m)) and name in its.objects}
    for release in rollout.status.releases or []:
        earlier = {member for member, its in given.items() if its.number < release.number}
        if earlier and (digest := release.objects.get(name)):
            revision = _revision(kind, obj, digest, rollout, previous)
            if isinstance(revision, Revision) and revision.rendered_for:
                added |= earlier & revision.rendered_for.present
    return added


def _revision(
    kind: FederatedType,
    obj: FederatedObject,
    digest: str,
    rollout: RolloutSnapshot,
    previous: Plan | None,
) -> Revision | Condition:
    """Return an earlier revision of the object, or why it cannot be had."""
    for known in previous.selected.values() if previous else ():
        kept = known.copy.revision if isinstance(known, Apply) else None
        if kept and (kept.digest, kept.key) == (digest, obj.copy_key):
            return kept  # any values of a source in it are filled in anew
    if (content := rollout.content(digest)) is None:
        message = "its revision is no longer stored, so its copy is left as it is"
        return Condition(Code.COMPUTE_RESOURCE_FAILED, message)
    revision = read_revision(kind, obj.copy_key, orjson.loads(content))
    if isinstance(revision, Condition):
        return revision
    # Going back to a release that has been healthy is no mistake, even if it had no template.
    is_proven = rollout.has_proven(releases.reference(kind, obj.key), digest)
    return replace(revision, digest=digest, has_template=revision.has_template or is_proven)


def _summary(
    rollout: RolloutSnapshot, obj: FederatedObject, name: str, wanted: Plan
) -> Condition | None:
    """Return the condition that the rollout puts on its owner, or None once it is complete."""
    status, newest = rollout.status, releases.newest(rollout.status)
    latest = obj.rollout_revision
    is_published = newest and latest and newest.objects.get(name) == latest.digest
    if is_published and status.phase == Phase.COMPLETE:
        return None
    if rollout.error:
        return Condition("RolloutNotRecorded", rollout.error, stalled=True)
    # The status of an earlier generation says nothing of this one, which may be the cure.
    # A failed member that has left is listed without a release.
    present = {each.name for each in status.members or [] if each.release or not each.failure}
    is_current = status.strategy == obj.order.rollout and present == wanted.placed
    if not (is_published and is_current):
        return Condition(f"Rollout{Phase.PROGRESSING}", "the change has yet to be recorded")
    stalled = status.phase in (Phase.STOPPED, Phase.UNDONE)
    return Condition(f"Rollout{status.phase}", status.message or "", stalled)
