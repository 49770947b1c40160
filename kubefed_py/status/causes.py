"""Why pods do not run, from their statuses and events. A member may hold anything in those.

A message has no pod's name, counter or time, so it is stable, and equal in members with the same
fault. It quotes nothing that a container wrote or was given.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from kubefed_py.api.codes import State, member_cause
from kubefed_py.api.conditions import Condition
from kubefed_py.objects import Json, dig, maps_in
from kubefed_py.status.health import LONGEST_MESSAGE, Health

FAILED_CREATE = "FailedCreate"
CRASH_LOOP = "CrashLoopBackOff"
REASONS = (
    *("InvalidImageName", "ErrImageNeverPull", "ImagePullBackOff"),
    *("CreateContainerConfigError", "CreateContainerError", CRASH_LOOP, "OOMKilled"),
    *("ContainerFailed", "Unschedulable", "FailedMount", "FailedAttachVolume"),
    *("FailedCreatePodSandBox", FAILED_CREATE),
)
"""The reason of every cause. Of several, the first is told."""
SETUP_REASONS = ("Unschedulable", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
"""Those that often pass by themselves, as when a node or a volume is on its way."""

_PULL_FAILURES = {
    "ErrImagePull": "ImagePullBackOff",
    "ImagePullBackOff": "ImagePullBackOff",
    "RegistryUnavailable": "ImagePullBackOff",
    "InvalidImageName": "InvalidImageName",
    "ErrImageNeverPull": "ErrImageNeverPull",
}
_SETUP_FAILURES = {
    "FailedMount": "cannot mount a volume",
    "FailedAttachVolume": "cannot attach a volume",
    "FailedCreatePodSandBox": "cannot create a pod's sandbox",
}
# The kubelet's words that are known to name objects and keys only. Others may quote a variable.
_HARMLESS = re.compile(
    r'(configmap|secret) "[-.\w]+" not found'
    r"|couldn't find key [-.\w]+ in (ConfigMap|Secret) [-./\w]+"
    r"|(configmap|secret) references non-existent \w+ key: [-.\w]+"
    r"|container has runAsNonRoot and image (will run as root|has non-numeric user)"
    r"|container's runAsUser breaks non-root policy"
)
_NODE_COUNT = re.compile(r"^0/\d+ nodes are available: ")
_PREEMPTION = re.compile(r"(no new claims to deallocate, )?preemption: .*")
_REFUSED_POD = re.compile(r'^.*?" is (forbidden|invalid): |^.*?(Error creating|failed error): ')
_QUOTA = re.compile(r"(exceeded quota: [^,]+), requested: (\S+), used: .*")
# What a controller adds to a workload's name: hashes that have no vowels, or an ordinal.
_POD_SUFFIX = r"(-([b-df-hj-np-tv-xz24-9]{5,10}|\d+)\b)+"
_LONGEST_READ = 2000
# A kubelet repeats an event about this often at least, while its cause lasts.
_REPEATED_WITHIN = 360


def of_pods(pods: Sequence[Json], before: Condition | None = None) -> Condition | None:
    """Return the cause that the pods' statuses show.

    A container that runs again after a crash may or may not crash again. That keeps the cause
    that was found `before`, and is none by itself.
    """
    shown: list[Condition] = []
    earlier: list[Condition] = []
    is_retried = any(dig(pod, "status", "phase") == "Running" for pod in pods)
    for pod in pods:
        shown += _unschedulable(pod)
        has_failed = dig(pod, "status", "phase") == "Failed"
        for name, image, status in _unready_containers(pod):
            if cause := _of_container(name, image, status, has_failed=has_failed):
                is_over = is_retried if has_failed else dig(status, "state", "running") is not None
                (earlier if is_over else shown).append(cause)
    return _first(shown) or (before if before in earlier else None)


def is_being_set_up(pod: Json) -> bool:
    """Whether a pod has a node but no sandbox yet. Only its events can say what holds it up."""
    statuses = [status for _, _, status in _unready_containers(pod)]
    waits = {str(dig(status, "state", "waiting", "reason")) for status in statuses}
    has_sandbox = _condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return bool(waits) and waits <= {"ContainerCreating", "PodInitializing"} and not has_sandbox


def of_pod_events(events: Iterable[Json]) -> Condition | None:
    """Return the cause that the events of a pod show, which `is_being_set_up`."""
    failures = [each for each in events if str(each.get("reason")) in _SETUP_FAILURES]
    since = max(map(_last_seen, failures), default=0) - _REPEATED_WITHIN
    named, vague = [], []
    for event in (each for each in failures if _last_seen(each) >= since):
        reason = event["reason"]
        if said := _HARMLESS.search(_message(event)):
            named.append(_cause(reason, f"{_SETUP_FAILURES[reason]}: {said[0]}"))
        else:
            vague.append(_cause(reason, f"{_SETUP_FAILURES[reason]}; see the pods' events"))
    return _first(named or vague)


def of_workload_events(name: str, events: Iterable[Json], pods: Iterable[Json]) -> Condition | None:
    """Return why a workload's pods are refused, unless one has been created since."""
    created = max((_time(pod["metadata"].get("creationTimestamp")) for pod in pods), default=0)
    refusals = [each for each in events if each.get("reason") == FAILED_CREATE]
    latest = max(refusals, key=_last_seen, default=None)
    return of_refusal(name, latest) if latest and _last_seen(latest) > created else None


def of_refusal(name: str, report: Json) -> Condition:
    """Return the cause in a FailedCreate event or condition of the workload with this name."""
    said = _REFUSED_POD.sub("", _message(report), count=1)
    if quota := _QUOTA.search(said):
        resources = (each.partition("=")[0] for each in quota[2].split(","))
        said = f"{quota[1]}, for {', '.join(resources)}"
    said = re.sub(rf"({re.escape(name)}){_POD_SUFFIX}", r"\1-*", said)
    return _cause(FAILED_CREATE, f"cannot create pods: {said}")


def of_older_revision(cause: Condition) -> Condition:
    return cause._replace(message=f"in an older revision, {cause.message}")


def explained(health: Health, cause: Condition | None) -> Health:
    """Return the health in the words of its cause. Its state stays as it is."""
    if cause is None:
        return health
    then = health.then and explained(health.then, cause)
    return health._replace(reason=cause.reason, message=cause.message + _verdict(health), then=then)


def reported(entry: Json, health: Health) -> Condition | None:
    """Return the cause that `explained` put into a member's entry in `status.clusters`."""
    if entry.get("reason") not in REASONS:
        return None
    message = member_cause(entry["name"], entry.get("message", ""))
    return Condition(entry["reason"], message.removesuffix(_verdict(health)))


def _verdict(health: Health) -> str:
    """Return the words that keep why a workload's controller has given up."""
    has_given_up = health.state is State.FAILED and health.reason not in (*REASONS, "PodFailed")
    return f"; it has failed with {health.reason}" if has_given_up else ""


def _unready_containers(pod: Json) -> Iterator[tuple[str, object, Json]]:
    """Yield the name for a message, the image and the status of each."""
    for title, specs, statuses in (
        ("init container", "initContainers", "initContainerStatuses"),
        ("container", "containers", "containerStatuses"),
    ):
        images = {str(c.get("name")): c.get("image") for c in maps_in(dig(pod, "spec", specs))}
        for status in maps_in(dig(pod, "status", statuses)):
            if not status.get("ready"):
                name = str(status.get("name"))
                yield f"{title} {name}", images.get(name, status.get("image")), status


def _of_container(name: str, image: object, status: Json, *, has_failed: bool) -> Condition | None:
    waiting = dig(status, "state", "waiting")
    reason = str(dig(waiting, "reason"))
    if reason in _PULL_FAILURES:
        return _cause(_PULL_FAILURES[reason], f'cannot pull image "{image}"')
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        said = _HARMLESS.search(_message(waiting))
        detail = f": {said[0]}" if said else "; see the pods' events"
        return _cause(reason, f"cannot create {name}{detail}")
    ended = dig(status, "state", "terminated")
    last = ended or dig(status, "lastState", "terminated")
    code, is_oom = dig(last, "exitCode"), dig(last, "reason") == "OOMKilled"
    how = f" with exit code {code}" if isinstance(code, int) else ""
    if has_failed:
        reason = "OOMKilled" if is_oom else "ContainerFailed"
        return _cause(reason, f"{name} ended{how}") if ended and code else None
    is_between_runs = not waiting and status.get("restartCount") and (code or not ended)
    if reason in (CRASH_LOOP, "RunContainerError") or (last and is_between_runs):
        return _cause(CRASH_LOOP, f"{name} keeps crashing{how}{', OOMKilled' if is_oom else ''}")
    return None


def _unschedulable(pod: Json) -> Iterator[Condition]:
    condition = _condition(pod, "PodScheduled")
    if (condition.get("status"), condition.get("reason")) == ("False", "Unschedulable"):
        said = _NODE_COUNT.sub("", _PREEMPTION.sub("", _message(condition))).rstrip(". ")
        if dig(pod, "metadata", "ownerReferences"):  # the names of its claims hold its own
            said = said.replace(pod["metadata"]["name"], "*")
        obstacles = ", ".join(sorted(filter(None, re.split(r"(?:^|, )\d+ ", said))))
        yield _cause("Unschedulable", ": ".join(filter(None, ["no node fits", obstacles])))


def _cause(reason: str, text: str) -> Condition:
    """Return a cause whose message has its reason, as conditions and rollouts quote only that."""
    return Condition(reason, f"{text[:LONGEST_MESSAGE]} ({reason})")


def _first(causes: Iterable[Condition]) -> Condition | None:
    return min(causes, key=lambda each: (REASONS.index(each.reason), each.message), default=None)


def _condition(pod: Json, kind: str) -> Json:
    conditions = maps_in(dig(pod, "status", "conditions"))
    return next((each for each in conditions if each.get("type") == kind), {})


def _message(part: object) -> str:
    return " ".join(str(dig(part, "message") or "")[:_LONGEST_READ].split())


def _last_seen(event: Json) -> float:
    times = (event.get("lastTimestamp"), event.get("eventTime"))
    return max(map(_time, (*times, dig(event, "series", "lastObservedTime"))))


def _time(text: object) -> float:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(text)).timestamp()
    return 0
