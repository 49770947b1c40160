"""Gives a revision the values of the source that it names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.features.sources import eligibility
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Hold, Plan
from kubefed_py.plan.planner import Adjustment, Fill
from kubefed_py.plan.revisions import Revision
from kubefed_py.plan.sources import Source

UNREAD = Condition(Code.PENDING, "its source has yet to be read")


@dataclass(frozen=True)
class SourceAdjustment(Adjustment):
    """The sources that an object's revisions may name, as the host has them now."""

    sources: Mapping[str, Source | Condition]
    """By name. Any other is missing."""
    outage: Condition | None = None
    """Why nothing is known of any source."""

    def fill(self, revision: Revision) -> Revision | Condition:
        if revision.source_name is None:
            return revision
        found = self.outage or self.sources.get(revision.source_name)
        if isinstance(found, Source):
            return replace(revision, source=found)
        key = Key(revision.key.namespace, revision.source_name)
        return found or eligibility.missing(revision.target, key)

    def hold_back(
        self,
        wanted: Plan,
        kind: FederatedType,
        obj: FederatedObject,
        previous: Plan | None,
        fill: Fill,
    ) -> Plan | None:
        """Let the stored status stand until the sources have been read, as after a restart."""
        is_unread = self.outage == UNREAD and Hold(UNREAD) in wanted.selected.values()
        return replace(wanted, reports=False) if is_unread else None
