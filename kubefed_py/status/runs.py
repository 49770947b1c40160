"""Objects that are meant to finish, such as Jobs. Each runs once for a revision and a member.

Kubernetes deletes them when they are done, so the federated object records each member's run.
"""

from collections.abc import Iterable

from kubefed_py.api import names
from kubefed_py.api.codes import State
from kubefed_py.api.runs import HASH_LENGTH, UID_LENGTH, Result, Run
from kubefed_py.fields import drift
from kubefed_py.objects import Json, dig, group_of, maps_in
from kubefed_py.plan.kinds import FINISHING
from kubefed_py.status.health import HEALTHY, Health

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


def unrecorded(
    events: Iterable[Json], name: str, digest: str, edited: str, recorded: Run | None
) -> Run | None:
    """Return the finished run of a Job that only the Job controller's events tell of, if any.

    It counts as the revision `digest` if it began after both the last edit and the `recorded` run.
    """
    by_uid: dict[str, list[Json]] = {}
    for event in events:
        about = event.get("involvedObject") or {}
        if [about.get(part) for part in ("apiVersion", "kind", "name")] == [
            "batch/v1",
            "Job",
            name,
        ]:
            by_uid.setdefault(str(about.get("uid"))[:UID_LENGTH], []).append(event)
    for uid, its in by_uid.items():
        began = min(each.get("firstTimestamp") or "" for each in its)
        is_new = recorded is None or (uid != recorded.uid and began > recorded.created)
        run = with_events(Run(digest[:HASH_LENGTH], uid, began, Result.STARTED), its)
        if is_new and began >= edited and run.is_finished:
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
