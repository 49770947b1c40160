"""What a scheduler and a kubelet would make of a Pod, if containers took no effort to run."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.selectors import Term
from kubefed_py.objects import Json, dig, timestamp

NODE_NAME = "simulated"
BROKEN_TAG = "broken"
OOM_TAG = "oom"
DELAY_ANNOTATION = "sandbox.kubefed.io/start-seconds"
_CRASH_TAG = re.compile(r"crash(?:-([1-9][0-9]{0,2}))?")
_ENDED = ("Succeeded", "Failed")
_KILLED, _TERMINATED_BY_SIGNAL = 137, 143
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_RECHECK_SECONDS = 2.0
# Admission gives one to every Pod. Its ConfigMap is in every namespace, and not worth a request.
_TOKEN_VOLUME = "kube-api-access-"


def is_due(pod: Json) -> bool:
    """Whether the default scheduler would look for a node for an unbound Pod."""
    return (
        pod["spec"].get("schedulerName") == "default-scheduler"
        and not pod["spec"].get("schedulingGates")
        and not pod["metadata"].get("deletionTimestamp")
    )


def misfit(pod: Json, node: Json) -> str | None:
    """Return why the Pod does not fit the node, in the scheduler's words."""
    spec, labels = pod["spec"], node["metadata"].get("labels", {})
    if dig(node, "spec", "unschedulable") and not _tolerates(pod, _CORDON):
        return "1 node(s) were unschedulable"
    for taint in dig(node, "spec", "taints") or []:
        if not _tolerates(pod, taint):
            return f"1 node(s) had untolerated taint {{{taint['key']}: {taint.get('value', '')}}}"
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = dig(spec, "affinity", "nodeAffinity", required, "nodeSelectorTerms")
    has_affinity = terms is None or any(_term_holds(term, node) for term in terms)
    if not (has_affinity and spec.get("nodeSelector", {}).items() <= labels.items()):
        return "1 node(s) didn't match Pod's node affinity/selector"
    return None


def unschedulable(pod: Json, why: str, now: datetime) -> Json | None:
    """Return the status of a Pod that the node cannot take, unless it says so already."""
    message = (
        f"0/1 nodes are available: {why}. "
        "preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."
    )
    old = pod["status"]
    verdict = {"status": "False", "reason": "Unschedulable", "message": message}
    conditions = _conditions(old, {"PodScheduled": verdict}, timestamp(now))
    is_news = old.get("phase") == "Pending" and conditions != old.get("conditions")
    return {"conditions": conditions} if is_news else None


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


class Reference(NamedTuple):
    """A ConfigMap or Secret without which a Pod cannot start."""

    kind: str
    name: str


Keys = Mapping[Reference, Set[str]]
"""The keys of each ConfigMap and Secret that exists."""


def references(pod: Json) -> set[Reference]:
    """Return what to look up for `advance`. A Pod that has started needs them no more."""
    if pod["status"].get("phase") != "Pending":
        return set()
    needs = [need for volume in pod["spec"].get("volumes", []) for need in _mounted(volume)]
    needs += [need for container in _containers(pod) for need in _environment(container)]
    return {reference for reference, _ in needs}


def named_in_arguments(pod: Json) -> set[str]:
    """Return the words that may name what a Pod would have made, as in `--secret-name=tls`."""
    return {each.rpartition("=")[2] for part in _containers(pod) for each in part.get("args", [])}


def _mounted(volume: Json) -> Iterator[tuple[Reference, list[str]]]:
    """Yield what a volume needs, with the keys that it names."""
    if volume["name"].startswith(_TOKEN_VOLUME):
        return
    for part in dig(volume, "projected", "sources") or [volume]:
        for field, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if (source := part.get(field)) and not source.get("optional"):
                name = source.get("name") or source.get("secretName", "")
                yield Reference(kind, name), [item["key"] for item in source.get("items", [])]


def _environment(container: Json) -> Iterator[tuple[Reference, list[str]]]:
    """Yield what a container's variables need, with the keys that they name."""
    variables = (each.get("valueFrom", {}) for each in container.get("env", []))
    for part in (*container.get("envFrom", []), *variables):
        for prefix, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
            source = part.get(f"{prefix}Ref") or part.get(f"{prefix}KeyRef")
            if source and not source.get("optional"):
                yield Reference(kind, source["name"]), [source["key"]] if "key" in source else []


def _mount_failure(pod: Json, keys: Keys) -> str | None:
    for volume in pod["spec"].get("volumes", []):
        failed = f'MountVolume.SetUp failed for volume "{volume["name"]}" : '
        for reference, wanted in _mounted(volume):
            if reference not in keys:
                return f'{failed}{reference.kind.lower()} "{reference.name}" not found'
            if lacking := [key for key in wanted if key not in keys[reference]]:
                kind = reference.kind.lower()
                what = "secret" if kind == "secret" else "config"
                return f"{failed}{kind} references non-existent {what} key: {lacking[0]}"
    return None


def _config_failure(pod: Json, container: Json, keys: Keys) -> str | None:
    for reference, wanted in _environment(container):
        if reference not in keys:
            return f'{reference.kind.lower()} "{reference.name}" not found'
        if lacking := [key for key in wanted if key not in keys[reference]]:
            where = f"{reference.kind} {pod['metadata']['namespace']}/{reference.name}"
            return f"couldn't find key {lacking[0]} in {where}"
    return None


@dataclass(frozen=True)
class Step:
    """A simulated Pod's next status, and when to look at it again."""

    status: Json | None = None
    """The fields to write, unless the Pod says so already."""
    wait: float | None = None
    """Seconds until time alone changes something, or until what it lacks is looked for again."""
    failed_mount: str | None = None
    """The message of a FailedMount event, which is all that a kubelet says of it."""


def advance(pod: Json, now: datetime, keys: Keys | None = None) -> Step:
    """Return the next status of a Pod that is bound to the node, given its `references`."""
    old = pod["status"]
    if old.get("phase") in _ENDED:
        return Step()
    wait, failed_mount = None, None
    if pod["metadata"].get("deletionTimestamp"):
        states = [_ended(_TERMINATED_BY_SIGNAL, "Error", now) for _ in _containers(pod)]
    else:
        known = (keys or {}) if references(pod) else None
        failed_mount = None if known is None else _mount_failure(pod, known)
        wait = _time_left(pod, now)
        states = _states(pod, known, now, is_held=bool(wait or failed_mount))
        reasons = [dig(each, "state", "waiting", "reason") for each in states]
        if failed_mount or (known is not None and "CreateContainerConfigError" in reasons):
            wait = _RECHECK_SECONDS
    new = _status(pod, states, timestamp(now))
    # A server that does not keep `observedGeneration` must not be told it for ever.
    is_current = old.get("observedGeneration") in (None, new["observedGeneration"])
    return Step(None if is_current and _gist(new) == _gist(old) else new, wait, failed_mount)


def _containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def _states(pod: Json, keys: Keys | None, now: datetime, *, is_held: bool) -> list[Json]:
    """Return the state of each container. Init containers come first, and hold up the rest."""
    inits = len(pod["spec"].get("initContainers", []))
    waiting = _waiting("PodInitializing" if inits else "ContainerCreating")
    states = []
    for index, container in enumerate(_containers(pod)):
        state = waiting if is_held else _state(pod, container, keys, now, is_init=index < inits)
        is_held = is_held or (index < inits and not _is_fine(state))
        states.append(state)
    return states


def _state(pod: Json, container: Json, keys: Keys | None, now: datetime, *, is_init: bool) -> Json:
    image = container["image"]
    _, colon, tag = image.partition("@")[0].rpartition(":")
    if colon and tag == BROKEN_TAG:
        error = f'failed to pull and unpack image "{image}": not found'
        message = f'Back-off pulling image "{image}": ErrImagePull: {error}'
        return _waiting("ImagePullBackOff", message=message)
    if _delay(pod) is None:
        cure = f'the annotation {DELAY_ANNOTATION} must be whole seconds, such as "10"'
        return _waiting("CreateContainerConfigError", message=cure)
    if keys is not None and (failure := _config_failure(pod, container, keys)):
        return _waiting("CreateContainerConfigError", message=failure)
    policy = pod["spec"]["restartPolicy"]
    is_sidecar = container.get("restartPolicy") == "Always"
    if colon and tag == OOM_TAG:
        crash = _ended(_KILLED, "OOMKilled", now)
    elif colon and (match := _CRASH_TAG.fullmatch(tag)):
        crash = _ended(int(match[1] or 1), "Error", now)
    elif policy == "Always" and (is_sidecar or not is_init):
        return {"state": {"running": {"startedAt": timestamp(now)}}}
    else:
        return _ended(0, "Completed", now)
    if policy == "Never" and not is_sidecar:
        return crash
    name, namespace, uid = (pod["metadata"].get(each) for each in ("name", "namespace", "uid"))
    message = f"back-off 10s restarting failed container={container['name']} "
    looping = _waiting("CrashLoopBackOff", message=f"{message}pod={name}_{namespace}({uid})")
    return {**looping, "lastState": crash["state"], "restartCount": 1}


def _waiting(reason: str, **more: str) -> Json:
    return {"state": {"waiting": {"reason": reason, **more}}}


def _ended(code: int, reason: str, now: datetime) -> Json:
    times = dict.fromkeys(("startedAt", "finishedAt"), timestamp(now))
    return {"state": {"terminated": {"exitCode": code, "reason": reason, **times}}}


def _is_fine(state: Json) -> bool:
    return "running" in state["state"] or dig(state, "state", "terminated", "exitCode") == 0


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


def _phase(inits: list[Json], mains: list[Json]) -> str:
    if any(dig(each, "state", "terminated", "exitCode") for each in inits):
        return "Failed"
    if any("waiting" in each["state"] and "lastState" not in each for each in mains):
        return "Pending"
    if all("terminated" in each["state"] for each in mains):
        return "Succeeded" if all(map(_is_fine, mains)) else "Failed"
    return "Running"


def _status(pod: Json, states: list[Json], now: str) -> Json:
    old, count = pod["status"], len(pod["spec"].get("initContainers", []))
    statuses = []
    for index, (container, state) in enumerate(zip(_containers(pod), states, strict=True)):
        is_running = "running" in state["state"]
        ready = _is_fine(state) if index < count else is_running
        facts = {"imageID": "", "ready": ready, "started": is_running, "restartCount": 0}
        statuses.append({"name": container["name"], "image": container["image"], **facts, **state})
    inits, mains = statuses[:count], statuses[count:]
    phase = _phase(inits, mains)
    readiness, initialized = {"status": "True"}, {"status": "True"}
    if not all(each["ready"] for each in mains):
        reasons = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}
        readiness = {"status": "False", "reason": reasons.get(phase, "ContainersNotReady")}
    if not all(each["ready"] for each in inits):
        initialized = {"status": "False", "reason": "ContainersNotInitialized"}
    verdicts = {
        "PodScheduled": {"status": "True"},
        "Initialized": initialized,
        "ContainersReady": readiness,
        "Ready": readiness,
    }
    return {
        "phase": phase,
        "observedGeneration": pod["metadata"].get("generation"),
        "startTime": old.get("startTime", now),
        "conditions": _conditions(old, verdicts, now),
        "initContainerStatuses": inits,
        "containerStatuses": mains,
    }


def _conditions(status: Json, verdicts: Mapping[str, Json], now: str) -> list[Json]:
    """Return a Pod's conditions with these among them."""
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    for name, fields in verdicts.items():
        before = conditions.get(name, {})
        if not fields.items() <= before.items():
            is_same = before.get("status") == fields["status"]
            since = before.get("lastTransitionTime") if is_same else None
            conditions[name] = {"type": name, **fields, "lastTransitionTime": since or now}
    return list(conditions.values())


def _gist(status: Json) -> object:
    """Return a status without its times, and without what the server may add or drop."""
    containers = (*status.get("initContainerStatuses", []), *status.get("containerStatuses", []))
    return (
        status.get("phase"),
        {each["type"]: each["status"] for each in status.get("conditions", [])},
        [(each.get("image"), dig(each, "state", "waiting")) for each in containers],
    )
