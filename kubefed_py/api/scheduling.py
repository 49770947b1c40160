"""ReplicaSchedulingPreference: how one workload's replicas are shared among members."""

from typing import Annotated

from pydantic import Field

from kubefed_py.api.federated import StatusCondition
from kubefed_py.api.model import Model
from kubefed_py.objects import Resource

PREFERENCES = Resource(
    "scheduling.kubefed.io",
    "v1alpha1",
    "replicaschedulingpreferences",
    "ReplicaSchedulingPreference",
)
SCHEDULED = "Scheduled"
ANY_MEMBER = "*"

# Checked here and not by the CRD, so that upgrading it never strands a stored preference.
_Amount = Annotated[int, Field(ge=0, le=2**31 - 1, json_schema_extra={"x-unbounded": True})]


class MemberPreference(Model):
    """One member's weight and bounds."""

    weight: _Amount = 0
    """The member's share, relative to the others. The default is 0."""
    min_replicas: _Amount = 0
    """The fewest replicas that it gets. The default is 0."""
    max_replicas: _Amount | None = None
    """The most replicas that it gets. The default is no limit."""


class PreferenceSpec(Model):
    """How a workload's replicas are shared among members."""

    target_kind: str
    """The Federated* kind of the object with this name, such as FederatedDeployment."""
    total_replicas: _Amount
    """How many replicas run in all members together."""
    rebalance: bool = False
    """Move running replicas to meet the weights."""
    intersect_with_cluster_selector: bool = False
    """Use only members that the selectors of the object and its FederatedNamespace both match."""
    clusters: dict[str, MemberPreference] | None = None
    """By member, or `*` for all others. Without any, every member has weight 1."""

    def asks_for(self, member: str) -> bool:
        """Whether the member's weight and bounds can give it a new replica."""
        if not self.clusters:
            return True
        own = self.clusters.get(member) or self.clusters.get(ANY_MEMBER) or MemberPreference()
        return own.min_replicas > 0 or (own.weight > 0 and own.max_replicas != 0)


class Share(Model):
    """The replicas that one member is given."""

    name: str
    """The name of the member."""
    replicas: int
    """How many replicas it is given now."""
    target_replicas: int | None = None
    """How many it will have. It keeps more until they are ready in other members."""
    capacity: int | None = None
    """How many fit, while the member has pods that cannot be scheduled."""
    unavailable: bool | None = None
    """The member is dead, has only just returned or cannot be written, and so is left out."""
    cordoned: bool | None = None
    """The member gets no more replicas than it has."""
    draining: bool | None = None
    """The member is being drained."""

    @property
    def target(self) -> int:
        return self.replicas if self.target_replicas is None else self.target_replicas


class PreferenceStatus(Model):
    """The shares that are in force."""

    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The generation that this status describes."""
    conditions: list[StatusCondition] | None = None
    """Scheduled, which says whether the preference is met."""
    target_kind: str | None = None
    """The Federated* kind that the shares apply to."""
    clusters: list[Share] | None = None
    """Each member's share."""
    warnings: list[str] | None = None
    """What the preference does that may be unintended."""
