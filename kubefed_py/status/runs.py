"""Objects that are meant to finish, such as Jobs. Each runs once for a revision and a member.

Kubernetes deletes them when they are done, so the federated object records each member's run.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from hashlib import sha256

from kubefed_py.api import names
from kubefed_py.api.codes import State
from kubefed_py.api.runs import HASH_LENGTH, UID_LENGTH, Result, Run
from kubefed_py.fields import drift
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in, timestamp
from kubefed_py.plan.kinds import FINISHING
from kubefed_py.status.health import HEALTHY, Health

_ANNOUNCED = ".kubefed-run"
_AGAIN = "to run it again, change its template"


_CONDITIONS = {
    ("Complete", "True"): Result.COMPLETE,
    ("Completed", "True"): Result.COMPLETE,
    ("Succeeded", "True"): Result.COMPLETE,
    ("Succeeded", "False"): Result.FAILED,
    ("Failed", "True"): Result.FAILED,
}
_PHASES = {"Succeeded": Result.COMPLETE, "Failed": Result.FAILED, "Error": Result.FAILED}
_JOB_EVENTS = {
    "Completed": Result.COMPLETE,
    "BackoffLimitExceeded": Result.FAILED,
    "DeadlineExceeded": Result.FAILED,
    "PodFailurePolicy": Result.FAILED,
}
_HEALTH = {
    Result.COMPLETE: HEALTHY,
    Result.FAILED: Health(State.FAILED, "RunFailed", f"failed, and was then deleted; {_AGAIN}"),
    Result.STARTED: Health(
        State.FAILED, "ResultUnknown", f"was deleted before we saw how it ended; {_AGAIN}"
    ),
}


def run_of(live: Json) -> Run | None:
    """Return the run that a live copy is, or None unless the copy is meant to finish."""
    if (group_of(live), live["kind"]) not in FINISHING:
        return None
    metadata = live["metadata"]
    digest = dig(metadata, "annotations", names.HASH_ANNOTATION)
    never_ends = live["kind"] == "Pod" and dig(live, "spec", "restartPolicy") == "Always"
    if never_ends or not isinstance(digest, str):
        return None
    created = metadata.get("creationTimestamp", "")
    return Run(digest[:HASH_LENGTH], metadata["uid"][:UID_LENGTH], created, _result(live))


def health_of(run: Run) -> Health:
    """Return what status says of a run once its object is gone."""
    return _HEALTH[run.result]


def with_events(run: Run, events: Iterable[Json]) -> Run:
    """Return the run with the result that the Job controller's events give, if they give one."""
    for event in events:
        is_about_it = str(dig(event, "involvedObject", "uid")).startswith(run.uid)
        if is_about_it and (result := _JOB_EVENTS.get(str(event.get("reason")))):
            return run._replace(result=result)
    return run


def announcement(
    kind: Resource, owner_uid: str, key: Key, digest: str, earlier: Iterable[str], now: datetime
) -> Json:
    """Return the event that tells a member which revision of a Job is about to be created.

    The Job controller's events name only a UID. Any UID but the `earlier` ones is this revision's.
    """
    notes = {
        names.HASH_ANNOTATION: _salted(digest, owner_uid),
        names.RUNS_ANNOTATION: " ".join(sorted(earlier)),
    }
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": key.namespace, "name": _announced_as(key), "annotations": notes},
        "involvedObject": {"apiVersion": kind.api_version, "kind": kind.kind, **key._asdict()},
        "type": "Normal",
        "reason": "CreatingJob",
        "message": f"kubefed-py is about to write Job {key.name}",
        "source": {"component": names.FIELD_MANAGER},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
    }


def is_announcement(event: Key) -> bool:
    """Whether the event is an `announcement`, which holds no value of its Job."""
    return event.name.endswith(_ANNOUNCED)


def events_by_run(events: Iterable[Json], name: str) -> dict[str, list[Json]]:
    """Return the events of each Job that has had this name, by its short UID."""
    by_uid: dict[str, list[Json]] = {}
    for event in events:
        about = [dig(event, "involvedObject", part) for part in ("apiVersion", "kind", "name")]
        if about == ["batch/v1", "Job", name]:
            uid = str(dig(event, "involvedObject", "uid"))
            by_uid.setdefault(uid[:UID_LENGTH], []).append(event)
    return by_uid


def unrecorded(events: Sequence[Json], owner_uid: str, key: Key, digest: str) -> Run | None:
    """Return the finished run of this revision of a Job that only events tell of, if any."""
    announced = next((e for e in events if e["metadata"]["name"] == _announced_as(key)), None)
    notes = dig(announced, "metadata", "annotations") or {}
    if notes.get(names.HASH_ANNOTATION) != _salted(digest, owner_uid):
        return None
    earlier = notes.get(names.RUNS_ANNOTATION, "").split()
    for uid, its in events_by_run(events, key.name).items():
        began = min(each["metadata"].get("creationTimestamp") or "" for each in its)
        run = with_events(Run(digest[:HASH_LENGTH], uid, began, Result.STARTED), its)
        if uid not in earlier and run.is_finished:
            return run
    return None


def cannot_become(live: Json, manifest: Json) -> str | None:
    """Return why a finished run cannot get this spec. The server says so only for a Job."""
    run = run_of(live)
    if run is None or not run.is_finished or live["kind"] == "Job":
        return None
    wanted, ran = manifest.get("spec"), live.get("spec")
    if live["kind"] == "Pod":  # little else of it can change, and admission adds much
        wanted = _images(wanted)
        ran = [image for image in _images(ran) if image in wanted]
    is_other = any(drift.differing(wanted, ran, ("f:spec",)))
    return "spec: is immutable, since it has finished" if is_other else None


def expires(manifest: Json) -> bool:
    """Whether it asks to be deleted when it has finished."""
    ttl = (dig(manifest, "spec", name) for name in ("ttlSecondsAfterFinished", "ttlStrategy"))
    return any(each is not None for each in ttl)


def _salted(digest: str, owner_uid: str) -> str:
    """Return a mark of one object's revision, by which no reader of events can guess a secret."""
    return sha256(f"{owner_uid} {digest}".encode()).hexdigest()


def _announced_as(key: Key) -> str:
    return key.name + _ANNOUNCED


def _images(pod_spec: object) -> list[object]:
    return [container.get("image") for container in maps_in(dig(pod_spec, "containers"))]


def _result(live: Json) -> Result:
    # A pod that is deleted while it runs ends in the phase Failed.
    is_killed = live["kind"] == "Pod" and "deletionTimestamp" in live["metadata"]
    if not is_killed and (result := _PHASES.get(str(dig(live, "status", "phase")))):
        return result
    for condition in maps_in(dig(live, "status", "conditions")):
        if result := _CONDITIONS.get((str(condition.get("type")), str(condition.get("status")))):
            return result
    return Result.STARTED
