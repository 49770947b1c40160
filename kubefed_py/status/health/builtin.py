"""The health of Kubernetes' own kinds."""

from collections.abc import Callable, Set
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.codes import State
from kubefed_py.objects import Json, dig, group_of, maps_in
from kubefed_py.status import causes
from kubefed_py.status.health import (
    HEALTHY,
    OUTDATED,
    SUSPENDED,
    TERMINATING,
    UPDATING,
    Health,
    progressing,
    quote,
)

_UNSCHEDULABLE_FOR = 15
_NO_DEADLINE = 2**31 - 1
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"


class _Live(NamedTuple):
    """Safe access to a live object's status. A member may hold anything under these names."""

    obj: Json
    conditions: dict[str, Json]
    late_binding: Set[str]

    def count(self, name: str) -> int:
        found = dig(self.obj, "status", name)
        return found if isinstance(found, int) else 0

    @property
    def desired(self) -> int:
        found = dig(self.obj, "spec", "replicas")
        return found if isinstance(found, int) else 1

    @property
    def updates_on_delete(self) -> bool:
        return bool(dig(self.obj, "spec", "updateStrategy", "type") == "OnDelete")

    def says(self, condition: str, status: str = "True") -> bool:
        return self.conditions.get(condition, {}).get("status") == status

    def reason(self, condition: str) -> object:
        return self.conditions.get(condition, {}).get("reason")

    def quote(self, condition: str, state: State) -> Health:
        return quote(self.conditions[condition], state)

    def with_refusal(self, health: Health) -> Health:
        """Return the health in the words of the refusal of its pods, if there is one."""
        if self.says("ReplicaFailure") and self.reason("ReplicaFailure") == causes.FAILED_CREATE:
            name, failure = self.obj["metadata"]["name"], self.conditions["ReplicaFailure"]
            return causes.explained(health, causes.of_refusal(name, failure))
        return health


def assess(obj: Json, late_binding: Set[str] = frozenset()) -> Health:
    """Return the health of a built-in object, much as kstatus and Flux would.

    `late_binding` names the member's StorageClasses that wait for a claim's first consumer.
    """
    conditions = maps_in(dig(obj, "status", "conditions"))
    live = _Live(obj, {str(each.get("type")): each for each in conditions}, late_binding)
    kind = (group_of(obj), obj["kind"])
    if "deletionTimestamp" in obj["metadata"]:
        health = TERMINATING
    elif _is_outdated(kind, live):
        health = UPDATING if kind in _WORKLOADS else OUTDATED
    elif live.says("Reconciling"):
        health = live.quote("Reconciling", State.PROGRESSING)
    elif live.says("Stalled"):
        health = live.quote("Stalled", State.FAILED)
    else:
        health = _RULES.get(kind, _other)(live)
    ready, desired = _replicas(kind, live)
    return health if desired is None else health.counting(ready, desired)


def _replicas(kind: tuple[str, str], live: _Live) -> tuple[int | None, int | None]:
    if kind == ("apps", "DaemonSet"):
        return live.count("numberReady"), live.count("desiredNumberScheduled")
    if kind in _WORKLOADS or isinstance(dig(live.obj, "spec", "replicas"), int):
        return live.count("readyReplicas"), live.desired
    return None, None


def _is_outdated(kind: tuple[str, str], live: _Live) -> bool:
    """Whether the status is about another generation."""
    generation = live.obj["metadata"].get("generation")
    observed = dig(live.obj, "status", "observedGeneration")
    if observed is None and kind in _WORKLOADS:
        return True
    # A Pod's conditions keep the generation in which they last changed.
    summaries = () if kind in _RULES else ("Ready", "Stalled")
    claims = [observed, *(dig(live.conditions, name, "observedGeneration") for name in summaries)]
    return generation is not None and any(
        claim is not None and str(claim) != str(generation) for claim in claims
    )


def _deployment(live: _Live) -> Health:
    if live.reason("Progressing") == "ProgressDeadlineExceeded":
        return live.with_refusal(live.quote("Progressing", State.FAILED))
    if dig(live.obj, "spec", "paused"):
        return _paused_deployment(live)
    deadline = dig(live.obj, "spec", "progressDeadlineSeconds")
    finished = live.says("Progressing") and live.reason("Progressing") == "NewReplicaSetAvailable"
    updated = live.count("updatedReplicas")
    return _unless_updating(
        live,
        live.count("replicas") == live.desired <= min(updated, live.count("readyReplicas"))
        and live.count("availableReplicas") >= updated
        and live.says("Available")
        and (finished or deadline in (None, _NO_DEADLINE)),
    )


def _paused_deployment(live: _Live) -> Health:
    """Return a paused Deployment's health. One created paused has no pods, and is to have none."""
    pods = live.count("replicas")
    running = pods == 0 or live.count("availableReplicas") >= max(pods, live.desired)
    done = running and not live.says("ReplicaFailure")
    return _unless_updating(live, done, idle=not live.count("updatedReplicas"))


def _stateful_set(live: _Live) -> Health:
    running = live.count("replicas") == live.desired <= live.count("readyReplicas")
    updated = live.count("updatedReplicas")
    if live.updates_on_delete:
        return _unless_updating(live, running, idle=not updated)
    partition = dig(live.obj, "spec", "updateStrategy", "rollingUpdate", "partition")
    if isinstance(partition, int):
        done = running and updated >= live.desired - partition
        return _unless_updating(live, done, idle=not updated)
    current, update = (dig(live.obj, "status", f"{n}Revision") for n in ("current", "update"))
    done = running and live.count("currentReplicas") >= live.desired and current == update
    return _unless_updating(live, done)


def _daemon_set(live: _Live) -> Health:
    desired, updated = live.count("desiredNumberScheduled"), live.count("updatedNumberScheduled")
    counts = ("currentNumberScheduled", "numberAvailable", "numberReady")
    running = min(map(live.count, counts)) >= desired
    done = running and (live.updates_on_delete or updated >= desired)
    return _unless_updating(live, done, idle=not updated)


def _replica_set(live: _Live) -> Health:
    counts = ("fullyLabeledReplicas", "availableReplicas", "readyReplicas")
    enough = live.count("replicas") <= live.desired <= min(map(live.count, counts))
    return _unless_updating(live, enough and not live.says("ReplicaFailure"))


def _unless_updating(live: _Live, done: bool, *, idle: bool = False) -> Health:
    if done:
        return Health(idle=idle)
    if live.says("ReplicaFailure"):
        return live.with_refusal(live.quote("ReplicaFailure", State.PROGRESSING))
    return UPDATING


def _job(live: _Live) -> Health:
    if live.says("Failed"):
        return live.quote("Failed", State.FAILED)
    if live.says("Complete"):
        return HEALTHY
    # A parallelism of 0 is the older way to suspend a Job.
    if dig(live.obj, "spec", "suspend") or dig(live.obj, "spec", "parallelism") == 0:
        return SUSPENDED
    return progressing("JobNotComplete", "has not completed")


def _cron_job(live: _Live) -> Health:
    return SUSPENDED if dig(live.obj, "spec", "suspend") else HEALTHY


def _pod(live: _Live) -> Health:
    health = _pod_state(live)
    return health if health is HEALTHY else causes.explained(health, causes.of_pods([live.obj]))


def _pod_state(live: _Live) -> Health:
    phase = dig(live.obj, "status", "phase")
    if phase == "Succeeded" or (phase == "Running" and live.says("Ready")):
        return HEALTHY
    if phase == "Failed":
        return Health(State.FAILED, "PodFailed", "has failed")
    for container in maps_in(dig(live.obj, "status", "containerStatuses")):
        if dig(container, "state", "waiting", "reason") == "CrashLoopBackOff":
            message = f"container {container.get('name')} keeps crashing"
            return Health(State.FAILED, "CrashLoopBackOff", message)
    if phase == "Pending" and live.reason("PodScheduled") == "Unschedulable":
        health = live.quote("PodScheduled", State.PROGRESSING)
        with suppress(KeyError, ValueError):
            created = datetime.fromisoformat(live.obj["metadata"]["creationTimestamp"])
            failed = health._replace(state=State.FAILED)
            return health._replace(lapses_at=created.timestamp() + _UNSCHEDULABLE_FOR, then=failed)
        return health
    return progressing("PodNotReady", "is not ready")


def _claim(live: _Live) -> Health:
    phase, spec = dig(live.obj, "status", "phase"), live.obj.get("spec")
    if phase == "Bound":
        return HEALTHY
    if phase == "Lost":
        return Health(State.FAILED, "ClaimLost", "has lost its volume")
    annotations = live.obj["metadata"].get("annotations") or {}
    storage_class = annotations.get(_CLASS_ANNOTATION, dig(spec, "storageClassName"))
    # The scheduler selects a node once a pod uses the claim. A named volume is bound at once.
    is_due = _SELECTED_NODE in annotations or dig(spec, "volumeName")
    if str(storage_class) in live.late_binding and not is_due:
        return Health(reason="WaitForFirstConsumer", idle=True)
    return progressing("NotBound", "is not bound to a volume")


def _service(live: _Live) -> Health:
    spec = live.obj.get("spec")
    lacks_address = dig(spec, "type") == "LoadBalancer" and not dig(spec, "clusterIP")
    return progressing("NoClusterIP", "has no cluster IP yet") if lacks_address else HEALTHY


def _definition(live: _Live) -> Health:
    if live.says("NamesAccepted", "False"):
        return live.quote("NamesAccepted", State.FAILED)
    if live.says("Established", "False") and live.reason("Established") != "Installing":
        return live.quote("Established", State.FAILED)
    return HEALTHY if live.says("Established") else progressing("Installing", "is not established")


def _api_service(live: _Live) -> Health:
    if "Available" not in live.conditions:
        return OUTDATED
    return HEALTHY if live.says("Available") else live.quote("Available", State.PROGRESSING)


def _other(live: _Live) -> Health:
    unready = "Ready" in live.conditions and not live.says("Ready")
    return live.quote("Ready", State.PROGRESSING) if unready else HEALTHY


_Rule = Callable[[_Live], Health]
_WORKLOADS: dict[tuple[str, str], _Rule] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
}
_RULES: dict[tuple[str, str], _Rule] = {
    **_WORKLOADS,
    ("batch", "Job"): _job,
    ("batch", "CronJob"): _cron_job,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _api_service,
}
