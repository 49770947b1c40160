"""Holds a plan back, so that each member gets the revision that its release has."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson

from kubefed_py.api.codes import Code
from kubefed_py.api.rollout import MemberState, Phase, Progress, Release
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key
from kubefed_py.rules import releases
from kubefed_py.rules.conditions import Unfinished
from kubefed_py.rules.plan import Apply, Hold, Plan, Remove, copies, spared
from kubefed_py.rules.render import Revision
from kubefed_py.rules.snapshot import Fault, Snapshot, Staging, read_revision


@dataclass(frozen=True, eq=False)
class Stage:
    """What is known of one record. It is replaced whenever that changes."""

    record: Key
    owner: str | None = None
    """The UID of its owner."""
    progress: Progress = field(default_factory=Progress)
    stored: Mapping[str, bytes] = field(default_factory=dict)
    """Compressed revisions, by digest."""
    trouble: str | None = None
    """Why the record cannot be kept."""

    @cached_property
    def members(self) -> dict[str, Release]:
        numbered = {release.number: release for release in self.progress.releases or []}
        listed = self.progress.members or []
        return {m.name: numbered[m.release] for m in listed if m.release in numbered}

    def content(self, digest: str) -> bytes | None:
        try:
            content = zlib.decompress(self.stored[digest], wbits=31)
        except (KeyError, zlib.error):
            return None
        return content if releases.digest(content) == digest else None


def staged(
    wanted: Plan, kind: FederatedType, obj: Snapshot, stage: Stage | None, previous: Plan | None
) -> Plan:
    """`wanted` gives every member the newest revision. Without a `stage`, nothing is known yet."""
    staging = obj.staging
    if staging is None or not wanted.selected:
        return wanted
    if stage is None:
        return Plan(wanted.fleet, reports=False)
    if not staging.released_by and stage.owner != obj.uid:
        stage = Stage(stage.record, trouble=stage.trouble)
    name = releases.reference(kind, obj.key)
    is_undone = stage.progress.phase == Phase.UNDONE
    state = "the change is undone" if is_undone else "waits for its wave"
    why = f"{state}; see FleetRollout {stage.record}"
    if staging.released_by and stage.owner is None:  # no record is known that could say why
        why = stage.trouble or why
    selected: dict[str, Apply | Hold] = {}
    dropped: dict[str, Remove] = {}
    older: dict[str, list[str]] = {}
    for member, intent in wanted.selected.items():
        release = stage.members.get(member)
        digest = release.objects.get(name) if release else None
        if digest == staging.digest or wanted.awaits_share(member):
            selected[member] = intent
        elif digest:
            older.setdefault(digest, []).append(member)
        elif release and _has_dropped(release, name, staging, stage.progress):
            dropped[member] = Remove(obj.uid)
        else:
            selected[member] = Hold(Fault(Code.WAITING_FOR_ROLLOUT, why))
    for digest, members in older.items():
        revision = _revision(kind, obj, digest, stage, previous)
        who = [wanted.fleet[member] for member in members]
        selected |= copies(obj, revision, who, wanted.replicas or {}, previous)
    behind = {member: why for members in older.values() for member in members}
    others = wanted.others
    if isinstance(others, Remove) and any(isinstance(each, Hold) for each in selected.values()):
        others = spared("keeps its copy until the rollout has reached every selected member")
    summary = None if staging.released_by else _summary(stage, obj, name, wanted)
    judged = stage.progress.members or [] if summary and summary.stalled else []
    return replace(
        wanted,
        selected=selected,
        others=others,
        behind=behind,
        dropped=dropped,
        overdue=frozenset(each.name for each in judged if each.state == MemberState.FAILED),
        rollout=summary,
    )


def _has_dropped(release: Release, name: str, staging: Staging, progress: Progress) -> bool:
    """Whether lacking the object means that it must go, and not just that it has yet to come."""
    having = [each for each in progress.releases or [] if name in each.objects]
    if any(each.number < release.number for each in having):
        return True
    # An object that is older than the release had copies before it joined any.
    return bool(having) and progress.phase == Phase.UNDONE and staging.created >= release.published


def _revision(
    kind: FederatedType, obj: Snapshot, digest: str, stage: Stage, previous: Plan | None
) -> Revision | Fault:
    for known in previous.selected.values() if previous else ():
        if isinstance(known, Apply) and known.copy.revision.digest == digest:
            return known.copy.revision
    if (content := stage.content(digest)) is None:
        message = "its revision is no longer stored, so its copy is left as it is"
        return Fault(Code.COMPUTE_RESOURCE_FAILED, message)
    revision = read_revision(kind, obj.key, orjson.loads(content))
    if isinstance(revision, Fault):
        return revision
    # Going back to a release that has been healthy is no slip, even if it had no template.
    is_proven = any(
        r.healthy and digest in r.objects.values() for r in stage.progress.releases or []
    )
    return replace(revision, digest=digest, has_template=revision.has_template or is_proven)


def _summary(stage: Stage, obj: Snapshot, name: str, wanted: Plan) -> Unfinished | None:
    progress, newest = stage.progress, releases.newest(stage.progress)
    is_published = newest and obj.staging and newest.objects.get(name) == obj.staging.digest
    if is_published and progress.phase == Phase.COMPLETE:
        return None
    if stage.trouble:
        return Unfinished("RolloutNotRecorded", stage.trouble, stalled=True)
    # A verdict on an earlier generation says nothing of this one, which may be the cure.
    judged = progress.strategy, {member.name for member in progress.members or []}
    if not is_published or judged != (obj.order.rollout, set(wanted.selected)):
        return Unfinished(f"Rollout{Phase.PROGRESSING}", "the change has yet to be recorded")
    stalled = progress.phase in (Phase.STOPPED, Phase.UNDONE)
    return Unfinished(f"Rollout{progress.phase}", progress.message or "", stalled)
