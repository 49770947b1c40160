"""A KubeFedCluster's status: whether the member is ready, where it is, and what it serves."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.cluster import READ_ONLY, WRITE_FORBIDDEN
from kubefed_py.api.codes import ClusterReason
from kubefed_py.api.conditions import Condition, find_condition, new_condition
from kubefed_py.api.config import ClusterHealthCheck
from kubefed_py.objects import Json, timestamp
from kubefed_py.redact import publishable
from kubefed_py.status.apis import ServedApis

_CONDITIONS = {
    ClusterReason.READY: [("Ready", "True", ClusterReason.READY)],
    ClusterReason.NOT_READY: [
        ("Ready", "False", ClusterReason.NOT_READY),
        ("Offline", "False", ClusterReason.REACHABLE),
    ],
    ClusterReason.NOT_REACHABLE: [("Offline", "True", ClusterReason.NOT_REACHABLE)],
    ClusterReason.CONFIG_MALFORMED: [("ConfigMalformed", "True", ClusterReason.CONFIG_MALFORMED)],
}

_PREFIXES = ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")


@dataclass(frozen=True, slots=True)
class Probe:
    """The result of one health probe of a member."""

    reason: ClusterReason
    message: str
    version: str | None = None
    refused: bool = False
    """It answered, but would not take our credentials or we would not take its certificate."""

    @property
    def is_our_fault(self) -> bool:
        """Whether our credentials or configuration failed, so the member may be running."""
        return self.refused or self.reason is ClusterReason.CONFIG_MALFORMED

    @property
    def ready(self) -> bool:
        return self.reason is ClusterReason.READY


@dataclass(frozen=True, slots=True)
class ProbeHistory:
    """A member's recent probes, as far as the thresholds of the health check need them."""

    verdict: Probe | None = None
    """The result that counts. None until the first probe, which counts at once."""
    contradictions: int = 0
    """How many probes in a row have contradicted the verdict."""

    @property
    def version(self) -> str | None:
        """The member's version, if the last probe passed. A restart may bring another."""
        return self.verdict.version if self.verdict and not self.contradictions else None

    def after(self, probe: Probe, check: ClusterHealthCheck) -> "ProbeHistory":
        """Return the state after one more probe."""
        if self.verdict is None or probe.ready == self.verdict.ready:
            return ProbeHistory(probe)
        needed = check.success_threshold if probe.ready else check.failure_threshold
        if self.contradictions + 1 >= needed:
            return ProbeHistory(probe)
        return replace(self, contradictions=self.contradictions + 1)


class Topology(NamedTuple):
    """Where a member's nodes are."""

    region: str | None
    zones: list[str]


def is_ready(status: Json) -> bool:
    return find_condition(status, "Ready").get("status") == "True"


def why_read_only(cluster: Json) -> tuple[str, str] | None:
    """Return the reason and message of a KubeFedCluster's ReadOnly condition, if it has one."""
    return _why(cluster, READ_ONLY)


def why_restricted(cluster: Json) -> tuple[str, str] | None:
    """Return why we write nothing to a member, or else why it lets us write less than we must."""
    return why_read_only(cluster) or _why(cluster, WRITE_FORBIDDEN)


def _why(cluster: Json, kind: str) -> tuple[str, str] | None:
    if condition := find_condition(cluster.get("status") or {}, kind):
        return condition.get("reason", kind), condition.get("message", "")
    return None


def cluster_status(
    old: Json,
    probe: Probe,
    now: datetime,
    abnormal: Mapping[str, Condition] | None = None,
    location: Topology | None = None,
    apis: ServedApis | None = None,
) -> Json:
    """Return the KubeFedCluster status to store. It equals `old` unless something has changed.

    `abnormal` has, by type, the conditions that are True or else absent, such as ReadOnly.
    """
    conditions = [
        _condition(old, kind, value, Condition(reason, probe.message), now)
        for kind, value, reason in _CONDITIONS[probe.reason]
    ]
    for kind, why in (abnormal or {}).items():
        conditions.append(_condition(old, kind, "True", why, now))
    status: Json = {"conditions": conditions}
    if version := probe.version or old.get("kubernetesVersion"):
        status["kubernetesVersion"] = version
    earlier = old.get("apiVersions") or ()
    if served := (apis and apis.after(earlier)) or earlier:
        status["apiVersions"] = served
    region, zones = location or (old.get("region"), old.get("zones"))
    return status | {name: value for name, value in (("region", region), ("zones", zones)) if value}


def _condition(old: Json, kind: str, value: str, why: Condition, now: datetime) -> Json:
    """Return the stored condition if it says the same, so that a probe alone causes no write."""
    stored = find_condition(old, kind)
    said = stored.get("status"), stored.get("reason"), publishable(stored.get("message", ""))
    if said == (value, why.reason, publishable(why.message)):
        return stored
    condition = new_condition(old, kind, value, why.reason, why.message, now=now)
    return condition | {"lastProbeTime": timestamp(now)}


def topology(nodes: Iterable[Mapping[str, str]]) -> Topology:
    """Return the zones of nodes with these labels, and the region of most, whatever their order."""
    regions: Counter[str] = Counter()
    zones = set()
    for labels in nodes:
        if region := _label(labels, "region"):
            regions[region] += 1
        if zone := _label(labels, "zone"):
            zones.add(zone)
    return Topology(max(sorted(regions), key=regions.__getitem__, default=None), sorted(zones))


def _label(labels: Mapping[str, str], name: str) -> str | None:
    return next(filter(None, (labels.get(f"{prefix}/{name}") for prefix in _PREFIXES)), None)
