"""Which pods are a workload's, and which of them are of its current revision."""

from collections.abc import Iterable
from typing import NamedTuple

from kubefed_py.api.selectors import LabelSelector, Selector
from kubefed_py.objects import Json, dig, maps_in

WITH_PODS = frozenset(
    {
        *("deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps"),
        *("replicationcontrollers", "jobs.batch", "pods"),
    }
)
"""The types whose copies' pods we can find."""


def pod_query(workload: Json) -> str:
    """Return the label query for a workload's pods, or "" if it has none. Raise InvalidError."""
    selector = dig(workload, "spec", "selector") or {}
    if isinstance(selector, dict) and not selector.keys() & {"matchLabels", "matchExpressions"}:
        selector = {"matchLabels": selector}  # as in a ReplicationController
    return str(Selector.read(LabelSelector.parse(selector), "spec.selector"))


class OwnPods(NamedTuple):
    """The pods of one workload that have a say in its health."""

    current: list[Json]
    older: list[Json]


def own_pods(workload: Json, pods: Iterable[Json], replica_sets: Iterable[Json] = ()) -> OwnPods:
    """Return the workload's among `pods`. A Deployment's are those of its `replica_sets`."""
    uid = workload["metadata"]["uid"]
    sets = sorted((each for each in replica_sets if _controller(each) == uid), key=_revision)
    owners = [uid, *(each["metadata"].get("uid") for each in sets)]
    # Only for a Job is a pod that has ended more than a leftover, as of an eviction.
    ignored = ("Succeeded",) if workload["kind"] == "Job" else ("Succeeded", "Failed")
    found = OwnPods([], [])
    for pod in pods:
        is_gone = "deletionTimestamp" in pod["metadata"] or dig(pod, "status", "phase") in ignored
        if _controller(pod) in owners and not is_gone:
            is_current = _controller(pod) == owners[-1] and _has_current_template(workload, pod)
            (found.current if is_current else found.older).append(pod)
    return found


def is_ready(pod: Json) -> bool:
    conditions = maps_in(dig(pod, "status", "conditions"))
    return any((each.get("type"), each.get("status")) == ("Ready", "True") for each in conditions)


def _controller(obj: Json) -> object:
    owners = maps_in(obj["metadata"].get("ownerReferences"))
    return next((each.get("uid") for each in owners if each.get("controller")), None)


def _revision(replica_set: Json) -> tuple[int, str]:
    """Return what sorts ReplicaSets by their revision, which is a number in text."""
    text = dig(replica_set, "metadata", "annotations", "deployment.kubernetes.io/revision") or ""
    return len(text), text


def _has_current_template(workload: Json, pod: Json) -> bool:
    if workload["kind"] == "StatefulSet":
        label, wanted = "controller-revision-hash", dig(workload, "status", "updateRevision")
    elif workload["kind"] == "DaemonSet":
        label = "pod-template-generation"
        wanted = dig(
            workload, "metadata", "annotations", "deprecated.daemonset.template.generation"
        )
    else:
        return True
    return wanted in (None, dig(pod, "metadata", "labels", label))
