from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.status.health.builtin import assess

GROUPS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Pod", "PersistentVolumeClaim", "Service", "ConfigMap"), "v1"),
    "Job": "batch/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "CronJob": "batch/v1",
    "APIService": "apiregistration.k8s.io/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "PodDisruptionBudget": "policy/v1",
    "Node": "v1",
}
CREATED = datetime(2026, 1, 1, tzinfo=UTC)


def says(kind, status="True", reason=None, **more):
    return {"type": kind, "status": status, "reason": reason, **more}


def live(kind, *conditions, spec=None, **status):
    metadata = {"generation": 2, "creationTimestamp": "2026-01-01T00:00:00Z"}
    status = {"observedGeneration": 2, "conditions": list(conditions), **status}
    head = {"apiVersion": GROUPS[kind], "kind": kind, "metadata": metadata}
    return {**head, "spec": spec or {}, "status": status}


def deployment(progress="NewReplicaSetAvailable", deadline=600, paused=False, **status):
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 2)
    conditions = says("Available"), says("Progressing", reason=progress)
    spec = {"replicas": 2, "progressDeadlineSeconds": deadline, "paused": paused}
    return live("Deployment", *conditions, spec=spec, **counts | status)


def stateful(strategy=None, **status):
    counts = dict.fromkeys(("replicas", "readyReplicas", "currentReplicas"), 2)
    revisions = {"currentRevision": "a", "updateRevision": "a"}
    spec = {"replicas": 2, "updateStrategy": strategy}
    return live("StatefulSet", spec=spec, **counts | revisions | status)


def daemons(strategy=None, **status):
    names = ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled")
    counts = dict.fromkeys((*names, "numberAvailable", "numberReady"), 3)
    return live("DaemonSet", spec={"updateStrategy": strategy}, **counts | status)


def paused(**status):
    return deployment("DeploymentPaused", paused=True, **status)


def claim(storage_class, annotations=None, phase="Pending", **spec):
    spec = {"storageClassName": storage_class, **spec}
    obj = live("PersistentVolumeClaim", spec=spec, phase=phase)
    obj["metadata"]["annotations"] = annotations
    return obj


def replicas(*conditions, **status):
    names = ("replicas", "fullyLabeledReplicas", "availableReplicas", "readyReplicas")
    return live("ReplicaSet", *conditions, **dict.fromkeys(names, 1) | status)


ON_DELETE = {"type": "OnDelete"}
NO_PODS = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 0)
PARTITION = {"rollingUpdate": {"partition": 1}}
CRASHING = [{"name": "web", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
CRD = "CustomResourceDefinition"
HEALTHY = {
    "a finished Deployment": deployment(),
    "a Deployment without a deadline": deployment("ReplicaSetUpdated", 2**31 - 1),
    "a StatefulSet": stateful(),
    "a StatefulSet that updates on delete": stateful(ON_DELETE, updatedReplicas=1),
    "a DaemonSet that updates on delete": daemons(ON_DELETE, updatedNumberScheduled=1),
    "a Deployment that was paused when done": paused(),
    "a Job that was suspended when done": live("Job", says("Complete"), spec={"suspend": True}),
    "a CronJob": live("CronJob"),
    "an available APIService": live("APIService", says("Available")),
    "an autoscaler with no metrics": live(
        "HorizontalPodAutoscaler", says("ScalingActive", "False")
    ),
    "a budget that is spent": live("PodDisruptionBudget", says("DisruptionAllowed", "False")),
    "a partition that is updated": stateful(PARTITION, updatedReplicas=1, updateRevision="b"),
    "a DaemonSet": daemons(),
    "a ReplicaSet": replicas(),
    "a complete Job": live("Job", says("Complete")),
    "a ready Pod": live("Pod", says("Ready", observedGeneration=1), phase="Running"),
    "a Pod that succeeded": live("Pod", phase="Succeeded"),
    "a bound claim": live("PersistentVolumeClaim", phase="Bound"),
    "a balancer": live("Service", spec={"type": "LoadBalancer", "clusterIP": "10.0.0.1"}),
    "a ConfigMap": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}},
    "an established CRD": live(CRD, says("Established")),
    "another kind that is ready": live("Node", says("Ready")),
    "another kind that says nothing": live("Node"),
}
IDLE = {
    "a suspended Job": live("Job", spec={"suspend": True}),
    "a Job that may run no pod": live("Job", spec={"parallelism": 0}),
    "a suspended CronJob": live("CronJob", spec={"suspend": True}),
    "a claim that waits for a pod": claim("late"),
    "a class in the old annotation": claim(
        None, {"volume.beta.kubernetes.io/storage-class": "late"}
    ),
    "no replicas": live("ReplicaSet", spec={"replicas": 0}),
    "a Deployment that was created paused": paused(**NO_PODS),
    "a paused Deployment with old pods": paused(updatedReplicas=0),
    "a StatefulSet whose old pods stay": stateful(ON_DELETE, updateRevision="b"),
    "a partition that spares every pod": stateful({"rollingUpdate": {"partition": 2}}),
    "a DaemonSet whose old pods stay": daemons(ON_DELETE, updatedNumberScheduled=0),
}
PROGRESSING = {
    "OnDelete pods that never start": stateful(ON_DELETE, readyReplicas=0, updatedReplicas=2),
    "OnDelete daemons that never start": daemons(ON_DELETE, numberReady=0),
    "paused with pods that never start": paused(readyReplicas=0, availableReplicas=0),
    "paused with a new pod that never starts": paused(replicas=3, updatedReplicas=1),
    "a resumed Job": live("Job", says("Suspended"), spec={"suspend": False}),
    "a claim of a class that binds at once, or is missing": claim("other"),
    "a claim that a pod uses": claim("late", {"volume.kubernetes.io/selected-node": "a"}),
    "a claim of a volume that is missing": claim("late", volumeName="a"),
    "an APIService without its server": live("APIService", says("Available", "False")),
    "status of an older generation": deployment(observedGeneration=1),
    "an older generation's failure": deployment("ProgressDeadlineExceeded", observedGeneration=1),
    "no status yet, and no replicas": live("ReplicaSet", spec={"replicas": 0}) | {"status": {}},
    "an old replica that lingers": deployment(replicas=3),
    "too few updated": deployment(updatedReplicas=1),
    "too few ready": deployment(readyReplicas=1),
    "too few available": deployment(availableReplicas=1),
    "a rollout that has not ended": deployment("ReplicaSetUpdated"),
    "a StatefulSet between revisions": stateful(updateRevision="b"),
    "a partition that is not updated": stateful(PARTITION),
    "a DaemonSet that is not updated": daemons(updatedNumberScheduled=2),
    "a ReplicaSet over quota": replicas(says("ReplicaFailure")),
    "a running Job": live("Job", active=1),
    "an unready Pod": live("Pod", says("Ready", "False"), phase="Running"),
    "a pending claim": live("PersistentVolumeClaim", phase="Pending"),
    "a balancer without an address": live("Service", spec={"type": "LoadBalancer"}),
    "a CRD being installed": live(CRD, says("Established", "False", "Installing")),
    "another kind that is not ready": live("Node", says("Ready", "Unknown")),
    "another kind that is reconciling": live("Node", says("Ready"), says("Reconciling")),
    "Ready of an older generation": live("Node", says("Ready", observedGeneration=1)),
    "being deleted": live("ConfigMap") | {"metadata": {"deletionTimestamp": "x"}},
}
FAILED = {
    "a claim that lost its volume": claim("late", phase="Lost"),
    "a Job that was suspended too late": live("Job", says("Failed"), spec={"suspend": True}),
    "a Deployment past its deadline": deployment("ProgressDeadlineExceeded"),
    "a failed Job": live("Job", says("Failed", reason="BackoffLimitExceeded")),
    "a failed Pod": live("Pod", phase="Failed"),
    "a crashing Pod": live("Pod", phase="Running", containerStatuses=CRASHING),
    "a CRD whose names are taken": live(CRD, says("NamesAccepted", "False")),
    "a stalled object": live("Node", says("Ready"), says("Stalled")),
}


@pytest.mark.parametrize(
    ("obj", "state"),
    [
        pytest.param(obj, state, id=name)
        for state, rows in (("Healthy", HEALTHY), ("Progressing", PROGRESSING), ("Failed", FAILED))
        for name, obj in rows.items()
    ],
)
def test_state(obj, state):
    health = assess(obj, {"late"})
    assert (health.state, health.idle) == (state, False)
    assert bool(health.reason) == bool(health.message) == (state != "Healthy")


@pytest.mark.parametrize("name", IDLE)
def test_what_runs_nothing_of_this_revision_is_healthy_and_idle(name):
    health = assess(IDLE[name], {"late"})
    assert (health.state, health.idle) == ("Healthy", True)


@pytest.mark.parametrize(
    ("obj", "counts"),
    [
        (deployment(readyReplicas=1), (1, 2)),
        (daemons(numberReady=0), (0, 3)),
        (stateful(ON_DELETE, readyReplicas=0), (0, 2)),
        (live("Job"), (None, None)),
    ],
)
def test_replicas(obj, counts):
    assert (assess(obj).ready, assess(obj).desired) == counts


def test_an_unschedulable_pod_fails_after_fifteen_seconds():
    health = assess(live("Pod", says("PodScheduled", "False", "Unschedulable"), phase="Pending"))
    states = [health.at(CREATED.timestamp() + age).state for age in (14, 15)]
    assert states == ["Progressing", "Failed"]


JUNK = st.recursive(
    st.none() | st.integers() | st.sampled_from(["Ready", "True", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "status", "reason", "conditions", "replicas"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from(sorted(GROUPS)), JUNK, JUNK)
def test_nothing_that_a_member_holds_breaks_it(kind, spec, status):
    health = assess(live(kind) | {"spec": spec, "status": status})
    assert health.state == "Healthy" or health.message
