"""KubeFedConfig: the control plane's settings, read once at start."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from kubefed_py.api import names
from kubefed_py.api.model import Count, Duration, Model, Scope, Switch, seconds
from kubefed_py.objects import Resource

CONFIGS = Resource(names.CORE_GROUP, names.VERSION, "kubefedconfigs", "KubeFedConfig")

PUSH_RECONCILER = "PushReconciler"
SCHEDULER_PREFERENCES = "SchedulerPreferences"
RAW_STATUS_COLLECTION = "RawResourceStatusCollection"
_GATES: dict[str, Switch] = {
    PUSH_RECONCILER: "Enabled",
    SCHEDULER_PREFERENCES: "Enabled",
    RAW_STATUS_COLLECTION: "Disabled",
}
RETIRED_GATES = frozenset({"CrossClusterServiceDiscovery", "FederatedIngress"})


class ControllerDuration(Model):
    """How long the controller waits before it acts on a change in a member's health."""

    available_delay: Duration = "20s"
    """How long a member must be back before scheduled replicas return to it."""
    unavailable_delay: Duration = "60s"
    """How long a member must be dead before scheduled replicas leave it."""
    cache_sync_timeout: Duration = "5m"
    """How long a member may take to list its copies of one type."""


class LeaderElect(Model):
    """The timings of leader election."""

    lease_duration: Duration = "15s"
    """How long a standby waits after the last renewal that it saw. The default is 15s."""
    renew_deadline: Duration = "10s"
    """How long the leader may write after its last renewal. The default is 10s."""
    retry_period: Duration = "5s"
    """The time between renewals. The default is 5s."""
    resource_lock: Literal["configmaps", "endpoints"] = "configmaps"
    """Not used, since the lock is always a Lease."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        lease, renew = seconds(self.lease_duration), seconds(self.renew_deadline)
        if not lease > renew > 1.2 * seconds(self.retry_period):
            raise ValueError("must have leaseDuration > renewDeadline > 1.2 x retryPeriod")
        return self


class ClusterHealthCheck(Model):
    """How members are probed."""

    period: Duration = "10s"
    """The time between probes. The default is 10s."""
    timeout: Duration = "3s"
    """How long a probe may take. The default is 3s."""
    failure_threshold: Count = 3
    """Failed probes in a row that make a ready member unready."""
    success_threshold: Count = 1
    """Good probes in a row that make an unready member ready."""


class SyncController(Model):
    """Settings for writing copies."""

    max_concurrent_reconciles: Count = 1
    """A lower bound on the workers that plan each type."""
    adopt_resources: Switch = "Enabled"
    """Whether an object that already has a copy's name is taken over."""

    @property
    def adopts(self) -> bool:
        return self.adopt_resources == "Enabled"


class StatusController(Model):
    """Settings for writing status."""

    max_concurrent_reconciles: Count = 1
    """A lower bound on the workers that write each type's status."""


class FeatureGate(Model):
    """A feature that is turned on or off."""

    name: str
    """PushReconciler, SchedulerPreferences or RawResourceStatusCollection."""
    configuration: Switch
    """Whether the feature is on."""


class ConfigSpec(Model):
    """The settings of a control plane."""

    scope: Scope
    """Whether the control plane serves every namespace, or only its own."""
    controller_duration: ControllerDuration = Field(default_factory=ControllerDuration)
    leader_elect: LeaderElect = Field(default_factory=LeaderElect)
    cluster_health_check: ClusterHealthCheck = Field(default_factory=ClusterHealthCheck)
    sync_controller: SyncController = Field(default_factory=SyncController)
    status_controller: StatusController = Field(default_factory=StatusController)
    feature_gates: list[FeatureGate] = Field(
        default_factory=lambda: [FeatureGate(name=n, configuration=c) for n, c in _GATES.items()]
    )
    """Features to turn on or off."""

    @field_validator("feature_gates")
    @classmethod
    def _known_once(cls, gates: list[FeatureGate]) -> list[FeatureGate]:
        given = [gate.name for gate in gates]
        for name in given:
            if name not in _GATES and name not in RETIRED_GATES:
                raise ValueError(f"has the unknown gate {name!r}; use {', '.join(_GATES)}")
            if given.count(name) > 1:
                raise ValueError(f"lists {name} twice; remove one")
        return gates

    def served_namespace(self, system_namespace: str) -> str:
        """Return the only namespace that is federated, or "" if any may be."""
        return system_namespace if self.scope == "Namespaced" else ""

    def enables(self, gate: str) -> bool:
        """Whether a feature gate is on."""
        given = {each.name: each.configuration for each in self.feature_gates}
        return given.get(gate, _GATES[gate]) == "Enabled"
