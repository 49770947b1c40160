"""Tells a chart that was only rendered for other members from a change to any member's copy.

Such a render amends the newest release, and makes no new one. So a member that joins or leaves
ends no soak, approval or undo, and a new member gets the release when its wave has it.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from kubefed_py.api.choice import Choice
from kubefed_py.api.model import InvalidError
from kubefed_py.plan.placement import Fleet, Member
from kubefed_py.plan.render import render
from kubefed_py.plan.revisions import Revision


class Edit(NamedTuple):
    """One object in the newest release and in the next. None means that a release lacks it."""

    before: Revision | None
    after: Revision | None
    holders: Collection[str] = ()
    """The members that may hold a copy."""
    choice: Choice | None = None
    """With a `count`, the chart is also rendered for members that are not chosen."""

    def passes_over(self, member: str) -> bool:
        return self.choice is not None and member not in self.choice and member not in self.holders


def changes_no_copy(edits: Collection[Edit], fleet: Fleet) -> bool:
    """Whether the edits only add members that have no copies yet, or take members away."""
    if not all(each.rendered_for for edit in edits for each in edit[:2] if each):
        return False
    before = _members(edit.before for edit in edits)
    after = _members(edit.after for edit in edits)
    # With no member in common, nothing shows that it is the same chart.
    known = [edit for edit in edits if edit.choice or edit.holders]
    idle = {name for name in after if known and all(edit.passes_over(name) for edit in known)}
    common = [fleet.get(name) or Member(name) for name in (before & after) - idle]
    is_fresh = all((after - before).isdisjoint(edit.holders) for edit in edits)
    try:
        return bool(common) and is_fresh and all(_is_same(edit, common) for edit in edits)
    except InvalidError:
        return False


def _members(revisions: Iterable[Revision | None]) -> set[str]:
    """Return the members that any of these was rendered for."""
    lists = {each.rendered_for for each in revisions if each and each.rendered_for}
    return set[str]().union(*(part for each in lists for part in each))


def _is_same(edit: Edit, members: Iterable[Member]) -> bool:
    pair = edit.before, edit.after
    alike = {tuple(_variant(each, member) for each in pair): member for member in members}
    return all(_copy(edit.before, each) == _copy(edit.after, each) for each in alike.values())


def _has_copy(revision: Revision, member: Member) -> bool:
    return not (revision.omits(member.name) or revision.awaits_render(member.name))


def _variant(revision: Revision | None, member: Member) -> object:
    return revision and (_has_copy(revision, member), revision.overrides.variant(member))


def _copy(revision: Revision | None, member: Member) -> object:
    """Return all that decides what the member holds."""
    if revision is None or not _has_copy(revision, member):
        return None
    return (
        render(revision, member).hash,
        revision.retains_replicas,
        revision.ignored,
        revision.source_name,
    )
