"""Whether a live copy works, judged as kstatus and Flux do."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.codes import State
from kubefed_py.objects import Json, dig, group_of, maps_in

_UNSCHEDULABLE_FOR = 15
_NO_DEADLINE = 2**31 - 1
_LONGEST_MESSAGE = 300


class Health(NamedTuple):
    state: State = State.HEALTHY
    reason: str = ""
    message: str = ""
    ready: int | None = None
    desired: int | None = None
    fails_at: float | None = None
    """The Unix time from which it counts as Failed, if nothing changes."""

    def at(self, now: float) -> "Health":
        overdue = self.fails_at is not None and now >= self.fails_at
        return self._replace(state=State.FAILED) if overdue else self


HEALTHY = Health()


class _Live(NamedTuple):
    """A member may hold anything under these names, so nothing is taken for granted."""

    obj: Json
    conditions: dict[str, Json]

    def count(self, name: str) -> int:
        found = dig(self.obj, "status", name)
        return found if isinstance(found, int) else 0

    @property
    def desired(self) -> int:
        found = dig(self.obj, "spec", "replicas")
        return found if isinstance(found, int) else 1

    def says(self, condition: str, status: str = "True") -> bool:
        return self.conditions.get(condition, {}).get("status") == status

    def reason(self, condition: str) -> object:
        return self.conditions.get(condition, {}).get("reason")

    def quote(self, condition: str, state: State) -> Health:
        found = self.conditions[condition]
        message = found.get("message") or f"{condition} is {found.get('status')}"
        return Health(state, str(found.get("reason") or condition), str(message)[:_LONGEST_MESSAGE])


def assess(obj: Json) -> Health:
    conditions = maps_in(dig(obj, "status", "conditions"))
    live = _Live(obj, {str(each.get("type")): each for each in conditions})
    kind = (group_of(obj), obj["kind"])
    ready, desired = _replicas(kind, live)
    if "deletionTimestamp" in obj["metadata"]:
        health = _waiting("Terminating", "is being deleted")
    elif _is_outdated(kind, live):
        health = _UPDATING if kind in _WORKLOADS else _OUTDATED
    elif live.says("Reconciling"):
        health = live.quote("Reconciling", State.PROGRESSING)
    elif live.says("Stalled"):
        health = live.quote("Stalled", State.FAILED)
    else:
        health = _RULES.get(kind, _other)(live)
    return health if desired is None else health._replace(ready=ready, desired=desired)


def _waiting(reason: str, message: str) -> Health:
    return Health(State.PROGRESSING, reason, message)


_OUTDATED = _waiting("NotObserved", "its controller has not seen this generation yet")
# One text for every step on the way, so that status is not written again for each.
_UPDATING = _waiting("ReplicasNotReady", "not all replicas are up to date and ready")


def _replicas(kind: tuple[str, str], live: _Live) -> tuple[int | None, int | None]:
    if kind == ("apps", "DaemonSet"):
        return live.count("numberReady"), live.count("desiredNumberScheduled")
    if kind in _WORKLOADS or isinstance(dig(live.obj, "spec", "replicas"), int):
        return live.count("readyReplicas"), live.desired
    return None, None


def _is_outdated(kind: tuple[str, str], live: _Live) -> bool:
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
        return live.quote("Progressing", State.FAILED)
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


def _stateful_set(live: _Live) -> Health:
    strategy = dig(live.obj, "spec", "updateStrategy")
    if dig(strategy, "type") == "OnDelete":
        return HEALTHY
    partition = dig(strategy, "rollingUpdate", "partition")
    if isinstance(partition, int):
        updated = live.count("updatedReplicas") >= live.desired - partition
    else:
        current, update = (dig(live.obj, "status", f"{n}Revision") for n in ("current", "update"))
        updated = live.count("currentReplicas") >= live.desired and current == update
    running = live.count("replicas") == live.desired <= live.count("readyReplicas")
    return _unless_updating(live, updated and running)


def _daemon_set(live: _Live) -> Health:
    counts = ("currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady")
    enough = min(map(live.count, counts)) >= live.count("desiredNumberScheduled")
    return _unless_updating(live, enough)


def _replica_set(live: _Live) -> Health:
    counts = ("fullyLabeledReplicas", "availableReplicas", "readyReplicas")
    enough = live.count("replicas") <= live.desired <= min(map(live.count, counts))
    return _unless_updating(live, enough and not live.says("ReplicaFailure"))


def _unless_updating(live: _Live, done: bool) -> Health:
    if done:
        return HEALTHY
    if live.says("ReplicaFailure"):
        return live.quote("ReplicaFailure", State.PROGRESSING)
    return _UPDATING


def _job(live: _Live) -> Health:
    if live.says("Failed"):
        return live.quote("Failed", State.FAILED)
    return HEALTHY if live.says("Complete") else _waiting("JobNotComplete", "has not completed")


def _pod(live: _Live) -> Health:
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
            return health._replace(fails_at=created.timestamp() + _UNSCHEDULABLE_FOR)
        return health
    return _waiting("PodNotReady", "is not ready")


def _claim(live: _Live) -> Health:
    bound = dig(live.obj, "status", "phase") == "Bound"
    return HEALTHY if bound else _waiting("NotBound", "is not bound to a volume")


def _service(live: _Live) -> Health:
    spec = live.obj.get("spec")
    lacks_address = dig(spec, "type") == "LoadBalancer" and not dig(spec, "clusterIP")
    return _waiting("NoClusterIP", "has no cluster IP yet") if lacks_address else HEALTHY


def _definition(live: _Live) -> Health:
    if live.says("NamesAccepted", "False"):
        return live.quote("NamesAccepted", State.FAILED)
    if live.says("Established", "False") and live.reason("Established") != "Installing":
        return live.quote("Established", State.FAILED)
    return HEALTHY if live.says("Established") else _waiting("Installing", "is not established")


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
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
}
