"""Every metric that the controller exports. Names are KubeFed's where it had one."""

from collections import defaultdict
from collections.abc import Iterator, Sized
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


class _QueueDepths(Collector):
    """A gauge with a series for each queue that exists, so that none outlives its queue."""

    def __init__(self) -> None:
        self.names: WeakKeyDictionary[Sized, str] = WeakKeyDictionary()
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        depths: dict[str, int] = defaultdict(int)
        for queue, name in self.names.items():
            depths[name] += len(queue)  # a queue may overlap with its successor
        family = GaugeMetricFamily(
            "workqueue_depth", "Items that wait in a queue.", labels=["name"]
        )
        for name, depth in depths.items():
            family.add_metric([name], depth)
        yield family


class _CopyCounts(Collector):
    """A gauge whose series end at zero, as those of a member that has left then do."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], int] = {}
        REGISTRY.register(self)

    def add(self, member: str, state: str, change: int) -> None:
        if count := self._counts.pop((member, state), 0) + change:
            self._counts[member, state] = count

    def collect(self) -> Iterator[GaugeMetricFamily]:
        meaning = "Copies by the state that status gives them."
        family = GaugeMetricFamily("kubefed_copies", meaning, labels=["cluster", "state"])
        for labels, count in self._counts.items():
            family.add_metric(labels, count)
        yield family


CLUSTER_STATE = Gauge(
    "kubefedcluster_total", "1 for the state a member is in.", ["state", "cluster"]
)
LEADING = Gauge("leader_election_master_status", "1 while this process leads.", ["name"])
JOINED_CLUSTERS = Gauge("joined_cluster_total", "Members that are joined.")
PROBE_SECONDS = Histogram("cluster_health_status_duration_seconds", "Time of a health probe.")
DISPATCH_SECONDS = Histogram(
    "dispatch_operation_duration_seconds", "Time of a write to a member.", ["action"]
)
RECONCILES = Counter(
    "controller_runtime_reconcile_total", "Finished reconciles.", ["controller", "result"]
)
_QUEUE_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)
RECONCILE_SECONDS = Histogram(
    "controller_runtime_reconcile_time_seconds",
    "Time of a reconcile.",
    ["controller"],
    buckets=_QUEUE_BUCKETS,
)
QUEUE_SECONDS = Histogram(
    "workqueue_queue_duration_seconds",
    "How long an item that could run waited for a worker.",
    ["controller"],
    buckets=_QUEUE_BUCKETS,
)
QUEUE_DEPTH = _QueueDepths()
DRIFT_REPAIRS = Counter("kubefed_drift_repairs_total", "Copies put right again.", ["cluster"])
MEMBER_ERRORS = Counter(
    "kubefed_member_errors_total", "Failed attempts to write a copy.", ["cluster", "code"]
)
PROPAGATION_SECONDS = Histogram(
    "kubefed_propagation_duration_seconds",
    "From planning an edit until a member confirms it.",
    ["cluster"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300),
)
COPIES = _CopyCounts()
_CLEANUP = ("cluster", "policy_namespace", "policy_name")
CLEANUP_DELETED = Counter(
    "kubefed_cleanup_deleted_total", "Objects that a policy deleted.", [*_CLEANUP, "resource_kind"]
)
CLEANUP_ERRORS = Counter("kubefed_cleanup_errors_total", "Failed sweeps and deletes.", _CLEANUP)
BUILDS = Counter("kubefed_delivery_builds_total", "Builds of folders and charts.")


def forget_member(name: str) -> None:
    """Stop exporting the series of a member that has left."""
    of_cleanup = CLEANUP_DELETED, CLEANUP_ERRORS
    for metric in (CLUSTER_STATE, DRIFT_REPAIRS, MEMBER_ERRORS, PROPAGATION_SECONDS, *of_cleanup):
        metric.remove_by_labels({"cluster": name})
