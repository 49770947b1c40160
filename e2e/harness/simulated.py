"""Objects with the status that a controller would give them, for fleets that would not fit."""

from e2e.harness.federated import KINDS
from e2e.harness.templates import workload
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.objects import Key

DEPLOYMENTS = KINDS["Deployment"].federated
HEALTHY = {"health": "Healthy", "readyReplicas": 2, "desiredReplicas": 2}
BAD_IMAGE = {
    **HEALTHY,
    "health": "Failed",
    "readyReplicas": 0,
    "reason": "ImagePullBackOff",
    "message": "cannot pull the image shop:broken",
}
NOT_READY = {"status": "ClusterNotReady", "health": "Progressing", "message": "is not ready"}


def member(name, labels=None, *, failure=None):
    """A KubeFedCluster that is ready, unless it is given the message of a `failure`."""
    ready = {"type": "Ready", "status": "True", "reason": "ClusterReady", "message": "ok"}
    offline = {**ready, "type": "Offline", "reason": "ClusterNotReachable", "message": failure}
    condition = (offline if failure else ready) | {"lastProbeTime": "2026-01-01T00:00:00Z"}
    return CLUSTERS.manifest(
        Key(names.SYSTEM_NAMESPACE, name),
        {"labels": labels or {}},
        spec={"apiEndpoint": "https://127.0.0.1:1", "secretRef": {"name": "none"}},
        status={"conditions": [condition], "kubernetesVersion": "v1.34.3"},
    )


def application(key, entries, labels=None):
    """A FederatedDeployment whose status has these entries, by member."""
    healths = {entry.get("health") for entry in entries.values()}
    health = next((each for each in ("Failed", "Progressing") if each in healths), "Healthy")
    conditions = [
        {"type": "Propagation", "status": "True"},
        {"type": "Ready", "status": str(health == "Healthy"), "reason": health},
        {"type": "Stalled", "status": str(health == "Failed"), "reason": health},
    ]
    clusters = [{"name": name, **entry} for name, entry in entries.items()]
    return DEPLOYMENTS.manifest(
        key,
        {"labels": labels or {}, "generation": 1},
        spec={"template": workload(2), "placement": {"clusterSelector": {}}},
        status={"observedGeneration": 1, "conditions": conditions, "clusters": clusters},
    )
