"""Which objects a change to one member affects."""

from collections.abc import Hashable
from typing import NamedTuple

from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet, Member, Placement
from kubefed_py.plan.revisions import Revision


class MemberChange(NamedTuple):
    """A member has joined or left, or has other labels or values."""

    before: Member | None
    after: Member | None

    def affects(self, obj: FederatedObject, namespace_placement: NamespacePlacement) -> bool:
        """Whether a plan without adjustments, or its status, is different in the new fleet."""
        # What status says of a choice depends on the members that were passed over too.
        if obj.terminating or obj.rollout_revision or obj.has_choice:
            return True
        before = _role(self.before, obj, namespace_placement)
        return before != _role(self.after, obj, namespace_placement)


def changes(before: Fleet, after: Fleet) -> list[MemberChange]:
    """Return one change for each member that differs between two fleets."""
    pairs = (MemberChange(before.get(name), after.get(name)) for name in {*before, *after})
    return [pair for pair in pairs if pair.before != pair.after]


def _role(
    member: Member | None, obj: FederatedObject, namespace_placement: NamespacePlacement
) -> Hashable:
    """Return all that the object's plan takes from a member, or None if it ignores the member."""
    if member is None:
        return None
    name = member.name
    placement = obj.placement if isinstance(obj.placement, Placement) else Placement()
    overrides = obj.revision.overrides if isinstance(obj.revision, Revision) else None
    if placement.takes(member) and (
        not isinstance(namespace_placement, Placement) or namespace_placement.takes(member)
    ):
        return overrides.variant(member) if overrides else ()
    is_named = name in (placement.names or ()) or (overrides and name in overrides.named)
    return "mentioned" if is_named or name in obj.recorded or obj.reported(name) else None
