"""The result of a run or of one of its steps, and the conditions that report it."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api import codes, names
from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import find_condition, new_condition
from kubefed_py.api.federated import PROPAGATION, READY, STALLED
from kubefed_py.api.target_names import real_key
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.models import HEALTHY, RECONCILING, DeliveryKey, RunReason, source_fields
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, Key, dig
from kubefed_py.status.causes import FAILED_CREATE
from kubefed_py.status.causes import REASONS as POD_REASONS


class RunResult(NamedTuple):
    """How a run, or a step of it, stands: the reason and message of the Ready condition."""

    reason: RunReason
    message: str
    checked: bool = False
    """It is the result of health checks."""

    @property
    def status(self) -> str:
        return {RunReason.SUCCEEDED: "True", RunReason.PROGRESSING: "Unknown"}.get(
            self.reason, "False"
        )

    @property
    def failed(self) -> bool:
        return self.status == "False"


class Obstacle(NamedTuple):
    """An object whose copy keeps a release from being healthy in a member."""

    cause: str
    has_failed: bool = False
    holds_ready: bool = True
    """False if it cannot go away before the delivery that prunes is Ready."""


def joined(*parts: RunResult | None) -> RunResult | None:
    """Return one result with all the messages, and the reason of the first of the worst."""
    found = sorted(filter(None, parts), key=lambda e: ("False", "Unknown", "True").index(e.status))
    return found[0]._replace(message="; ".join(e.message for e in found)) if found else None


def with_result(status: Json, result: RunResult, generation: int, now: datetime) -> Json:
    """Return `status` with the conditions for `result`. It is equal unless something changed."""
    wanted = {READY: (result.status, result.reason.value)}
    if result.status == "Unknown":
        wanted[RECONCILING] = ("True", RunReason.PROGRESSING.value)
    elif result.failed:
        wanted[RECONCILING] = ("True", "ProgressingWithRetry")
    if result.checked:
        reason = "Succeeded" if result.status == "True" else result.reason.value
        wanted[HEALTHY] = (result.status, reason)
    conditions = [
        new_condition(status, kind, value, reason, result.message, now=now, generation=generation)
        for kind, (value, reason) in wanted.items()
    ]
    observed = {"observedGeneration": generation} if result.status == "True" else {}
    return {**status, **observed, "conditions": conditions}


def current_condition(obj: Json, kind: str) -> Json:
    """Return the condition of this type, or an empty one if it is about an earlier spec."""
    condition = find_condition(obj.get("status") or {}, kind)
    return condition if condition.get("observedGeneration") == obj["metadata"]["generation"] else {}


def is_ready(obj: Json | None) -> bool:
    return obj is not None and current_condition(obj, READY).get("status") == "True"


def is_healthy(obj: Json | None) -> bool:
    """Whether the object is Ready, or would be without the copies that wait to be pruned."""
    if obj is None or is_ready(obj):
        return obj is not None
    if current_condition(obj, READY).get("reason") not in ("Progressing", "Failed"):
        return False
    entries = _staying(obj)
    is_pruning = len(entries) < len(obj["status"].get("clusters") or [])
    return is_pruning and all(each.get("health") == State.HEALTHY for each in entries)


def _staying(obj: Json) -> list[Json]:
    """Return the entries in status, less those of members whose release has lost the object."""
    absent = ownership.absent_members(obj)
    return [
        entry
        for entry in obj["status"].get("clusters") or []
        if entry["name"] not in absent or entry.get("status") == Code.WAITING_FOR_ROLLOUT
    ]


def source_of(obj: Json) -> tuple[object, ...]:
    """Return a value that is equal for deliveries that follow the same source."""
    spec, home = source_fields(obj), Key.of(obj).namespace
    if reference := spec.get("sourceRef"):
        return reference["kind"], reference.get("namespace") or home, reference["name"]
    if repository := spec.get("repository"):
        return repository, spec.get("name"), spec.get("version")
    return dig(spec, "git", "url"), dig(spec, "git", "ref") or None


def why_not_ready(dependency: Json | None, dependent: Json, revision: str) -> str | None:
    """Return why a dependency holds up its dependant's `revision`, or None if it does not."""
    if dependency is None:
        return "does not exist; create it"
    if not is_ready(dependency):
        return "is not ready"
    behind = dependency["status"].get("lastAppliedRevision") != revision
    if behind and source_of(dependency) == source_of(dependent):
        return f"has yet to apply {revision}"
    return None


def health(objects: Mapping[str, Json | None], *, overdue: bool) -> RunResult | None:
    """Return what is unhealthy, or None if nothing is. The keys name the objects."""
    failed: list[str] = []
    waiting: list[str] = []
    for what, obj in objects.items():
        if obj is None:
            waiting.append(f"{what} (does not exist)")
        elif not is_healthy(obj):
            stalled = current_condition(obj, STALLED).get("status") == "True"
            (failed if stalled else waiting).append(f"{what} ({_trouble(obj)})")
    cause = _pod_cause(objects)
    if failed or (waiting and overdue):
        message = f"unhealthy: {some_of(failed or waiting)}{cause}; see `kubefedctl status`"
        return RunResult(RunReason.HEALTH_CHECK_FAILED, message, checked=True)
    if waiting:
        message = f"waiting for {some_of(waiting)}{cause}"
        return RunResult(RunReason.PROGRESSING, message, checked=True)
    return None


def _pod_cause(objects: Mapping[str, Json | None]) -> str:
    """Return the words on the first copy whose pods say why they do not run, a failed one first."""
    found = [
        (what, entry)
        for what, obj in objects.items()
        if obj and current_condition(obj, READY)
        for entry in obj["status"].get("clusters") or []
        if entry.get("reason") in POD_REASONS
    ]
    if not found:
        return ""
    what, entry = min(found, key=lambda each: each[1].get("health") != State.FAILED)
    # Only a refusal has a member's own words, which may quote a secret.
    is_refusal = entry["reason"] == FAILED_CREATE
    said = f"{entry['name']}: {FAILED_CREATE}" if is_refusal else entry.get("message")
    return f"; {what} in {said}"


def obstacles(release: Mapping[str, Json | None], members: Collection[str]) -> dict[str, Obstacle]:
    """Return why the release is not healthy, for each of `members` in which it is not."""
    found: dict[str, Obstacle] = {}
    for what, obj in release.items():
        if obj is None or ownership.is_terminating(obj):
            absence = "is being deleted" if obj else "does not exist"
            found = dict.fromkeys(members, Obstacle(f"{what} ({absence})")) | found
            continue
        propagation = current_condition(obj, PROPAGATION)
        if not propagation or propagation.get("reason") not in (None, codes.Reason.CHECK_CLUSTERS):
            # It is not known where the object belongs.
            found = dict.fromkeys(members, Obstacle(f"{what} ({_trouble(obj)})")) | found
            continue
        # KubeFed's CRDs keep no health by member.
        presumed = State.HEALTHY if is_ready(obj) else State.PROGRESSING
        for entry in _staying(obj):
            member, state = entry["name"], entry.get("health", presumed)
            if member in members and (entry.get("status") or state != State.HEALTHY):
                cause = f"{what} ({entry.get('status') or state})"
                if member not in found or state == State.FAILED:
                    found[member] = Obstacle(cause, state == State.FAILED)
    return found


def awaiting_health(
    objects: Collection[Json],
    found: Mapping[str, Obstacle],
    *,
    overdue: bool,
    absent: Collection[Json] = (),
) -> RunResult | None:
    """Return what to say of the objects that keep their copies in members with an obstacle.

    The `absent` ones stay in the build for other members, so deleting them is no cure.
    """
    if not (objects or absent):
        return None
    causes = some_of(f"{member}: {each.cause}" for member, each in sorted(found.items()))
    failed = overdue or any(each.has_failed for each in found.values())
    listed = _listed([*objects, *absent])
    message = f"pruning {listed} waits until the release is healthy in {causes}"
    if not any(each.holds_ready for each in found.values()):
        return RunResult(RunReason.SUCCEEDED, message)
    mark = f"to prune a copy now, list its member in {names.PRUNED_WHERE_ABSENT_ANNOTATION}"
    return _waiting(f"{message}; {_how_to_force(objects) if objects else mark}", failed=failed)


def awaiting_builds(
    objects: Collection[Json], unknown: Mapping[DeliveryKey, str], *, overdue: bool
) -> RunResult | None:
    """Return the result for objects that may have moved to builds that are not known."""
    if not objects:
        return None
    others = some_of(f"{key} ({reason})" for key, reason in sorted(unknown.items()))
    message = f"pruning {_listed(objects)} waits for a build of {others}, which may want it"
    return _waiting(f"{message}; {_how_to_force(objects)}", failed=overdue)


def terminating(objects: Collection[str], *, overdue: bool) -> RunResult | None:
    """Return the result for built objects that are being deleted on the host."""
    reason = RunReason.RECONCILIATION_FAILED if overdue else RunReason.PROGRESSING
    message = f"being deleted, and made anew once gone: {some_of(objects)}"
    return RunResult(reason, message) if objects else None


def noting_suspended(result: RunResult, objects: Collection[str]) -> RunResult:
    """Return `result` with a note on the objects that were suspended by hand."""
    note = f"suspended by hand, so not written to members: {some_of(objects)}"
    return result._replace(message=f"{result.message}; {note}") if objects else result


def pruning(objects: Mapping[str, Json], *, overdue: bool) -> RunResult | None:
    """Return the result for pruned objects whose copies have yet to go."""
    if not objects:
        return None
    # What only waits its turn must not crowd out what needs a person.
    objects = {what: obj for what, obj in objects.items() if _held_removal(obj)} or objects
    listed = some_of(f"{what} ({_trouble(obj)})" for what, obj in objects.items())
    if held := next(filter(None, map(_held_removal, objects.values())), None):
        cure = f"undo the change, or run `kubefedctl removals approve {held}`, or `keep`"
        return RunResult(RunReason.PRUNE_FAILED, f"the removal guard holds {listed}; {cure}")
    if overdue:
        return RunResult(RunReason.PRUNE_FAILED, f"cannot prune {listed}; see `kubefedctl status`")
    return RunResult(RunReason.PROGRESSING, f"pruning {listed}")


def _waiting(message: str, *, failed: bool) -> RunResult:
    return RunResult(RunReason.PRUNE_FAILED if failed else RunReason.PROGRESSING, message)


def _listed(objects: Collection[Json]) -> str:
    return some_of(f"{obj['kind']} {real_key(obj)}" for obj in objects)


def _how_to_force(objects: Collection[Json]) -> str:
    example = _arguments(next(iter(objects)))
    return f"to prune an object now, delete it on the host, as in `kubectl delete {example}`"


def _arguments(obj: Json) -> str:
    key = Key.of(obj)
    return f"{obj['kind']}/{key.name}" + (f" -n {key.namespace}" if key.namespace else "")


def _held_removal(obj: Json) -> str | None:
    """Return the arguments that name one held removal of this object, and no other team's."""
    for entry in dig(obj, "status", "clusters") or []:
        if entry.get("status") == Code.REMOVAL_HELD:
            return f"{entry['name']} {_arguments(obj)}"
    return None


def _trouble(obj: Json) -> str:
    """Return why an object is not ready, in codes only: a member's words may quote a secret."""
    ready = current_condition(obj, READY)
    entries = dig(obj, "status", "clusters") or [] if ready else []
    members = [
        f"{entry['name']}: {entry.get('status') or entry.get('health')}"
        for entry in entries
        if entry.get("status") or entry.get("health") not in (State.HEALTHY, None)
    ]
    return some_of(members) or (ready.get("status") == "False" and ready["reason"]) or "pending"
