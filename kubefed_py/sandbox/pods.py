"""What a scheduler and a kubelet would make of a Pod, if containers took no effort to run."""

from dataclasses import dataclass
from datetime import datetime

from kubefed_py.api.selectors import Term
from kubefed_py.objects import Json, dig, timestamp

NODE_NAME = "simulated"
BROKEN_TAG = "broken"
DELAY_ANNOTATION = "sandbox.kubefed.io/start-seconds"
_ENDED = ("Succeeded", "Failed")
_TERMINATED_BY_SIGNAL = 143


def fits(pod: Json, node: Json) -> bool:
    """Whether the default scheduler could bind an unbound Pod to the node."""
    spec, labels = pod["spec"], node["metadata"].get("labels", {})
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = dig(spec, "affinity", "nodeAffinity", required, "nodeSelectorTerms")
    return (
        spec.get("schedulerName") == "default-scheduler"
        and not spec.get("schedulingGates")
        and not dig(node, "spec", "unschedulable")
        and all(_tolerates(pod, taint) for taint in dig(node, "spec", "taints") or [])
        and spec.get("nodeSelector", {}).items() <= labels.items()
        and (terms is None or any(_term_holds(term, node) for term in terms))
    )


def _tolerates(pod: Json, taint: Json) -> bool:
    return taint["effect"] == "PreferNoSchedule" or any(
        each.get("key") in (None, taint["key"])
        and each.get("effect") in (None, taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
        for each in pod["spec"].get("tolerations", [])
    )


def _term_holds(term: Json, node: Json) -> bool:
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    results = [_holds(each, labels) for each in term.get("matchExpressions", [])]
    results += [_holds(each, fields) for each in term.get("matchFields", [])]
    return bool(results) and all(results)


def _holds(requirement: Json, facts: Json) -> bool:
    key, operator = requirement["key"], requirement["operator"]
    term = Term(key, operator, frozenset(requirement.get("values", [])))
    return operator not in ("Gt", "Lt") and term.matches(facts)


@dataclass(frozen=True)
class Step:
    """A simulated Pod's next status, and when to look at it again."""

    status: Json | None = None
    """The fields to write, unless the Pod says so already."""
    wait: float | None = None
    """Seconds until time alone changes something."""


def advance(pod: Json, now: datetime) -> Step:
    """Return the next status of a Pod that is bound to the node."""
    old = pod["status"]
    if old.get("phase") in _ENDED:
        return Step()
    wait, hindrance = None, None
    if pod["metadata"].get("deletionTimestamp"):
        phase = "Failed"
    elif hindrance := _fault(pod):
        phase = "Pending"
    elif wait := _time_left(pod, now):
        phase, hindrance = "Pending", {"reason": "ContainerCreating"}
    else:
        phase = "Running" if pod["spec"]["restartPolicy"] == "Always" else "Succeeded"
    new = _status(pod, phase, hindrance, timestamp(now))
    # A server that does not keep `observedGeneration` must not be told it for ever.
    is_current = old.get("observedGeneration") in (None, new["observedGeneration"])
    return Step(None if is_current and _gist(new) == _gist(old) else new, wait)


def _fault(pod: Json) -> Json | None:
    for container in (*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]):
        image = container["image"]
        if image.partition("@")[0].endswith(f":{BROKEN_TAG}"):
            return {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
    if _delay(pod) is None:
        cure = f'the annotation {DELAY_ANNOTATION} must be whole seconds, such as "10"'
        return {"reason": "CreateContainerConfigError", "message": cure}
    return None


def _delay(pod: Json) -> int | None:
    text = pod["metadata"].get("annotations", {}).get(DELAY_ANNOTATION, "0")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _time_left(pod: Json, now: datetime) -> float | None:
    if not (delay := _delay(pod)) or pod["status"].get("phase") == "Running":
        return None
    since = datetime.fromisoformat(pod["status"].get("startTime") or timestamp(now))
    # The stored time is rounded down, and the delay is never to be cut short.
    left = delay + 1 - (now - since).total_seconds()
    return left if left > 0 else None


def _status(pod: Json, phase: str, hindrance: Json | None, now: str) -> Json:
    old, ready = pod["status"], phase == "Running"
    code = _TERMINATED_BY_SIGNAL if phase == "Failed" else 0
    if hindrance:
        state = {"waiting": hindrance}
    elif ready:
        state = {"running": {"startedAt": now}}
    else:
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}
        state = {"terminated": ended}
    readiness = {"status": str(ready)}
    if not ready:
        readiness["reason"] = "PodCompleted" if phase == "Succeeded" else "ContainersNotReady"
    conditions = {each["type"]: each for each in old.get("conditions", [])}
    for name, fields in {
        "PodScheduled": {"status": "True"},
        "Initialized": {"status": "True"},
        "ContainersReady": readiness,
        "Ready": readiness,
    }.items():
        before = conditions.get(name, {})
        since = before.get("lastTransitionTime") if before.get("status") == fields["status"] else ""
        conditions[name] = {"type": name, **fields, "lastTransitionTime": since or now}
    shared = {"imageID": "", "ready": ready, "started": ready, "restartCount": 0, "state": state}
    return {
        "phase": phase,
        "observedGeneration": pod["metadata"].get("generation"),
        "startTime": old.get("startTime", now),
        "conditions": list(conditions.values()),
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **shared}
            for each in pod["spec"]["containers"]
        ],
    }


def _gist(status: Json) -> object:
    """Return a status without its times, and without what the server may add or drop."""
    return (
        status.get("phase"),
        {each["type"]: each["status"] for each in status.get("conditions", [])},
        [
            (each.get("image"), dig(each, "state", "waiting"))
            for each in status.get("containerStatuses", [])
        ],
    )
