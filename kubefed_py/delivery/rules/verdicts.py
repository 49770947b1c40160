"""What a FleetKustomization's status says."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api.codes import Code, State
from kubefed_py.api.federated import READY, STALLED
from kubefed_py.api.rollout import Phase
from kubefed_py.delivery.models import HEALTHY, RECONCILING, Reason
from kubefed_py.objects import Json, Key, dig, timestamp
from kubefed_py.rules import releases
from kubefed_py.rules.conditions import find, some_of
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.staging import Stage


class Verdict(NamedTuple):
    reason: Reason
    message: str
    checked: bool = False
    """It is the result of health checks."""

    @property
    def status(self) -> str:
        return {Reason.SUCCEEDED: "True", Reason.PROGRESSING: "Unknown"}.get(self.reason, "False")

    @property
    def failed(self) -> bool:
        return self.status == "False"


def with_verdict(status: Json, verdict: Verdict, generation: int, now: datetime) -> Json:
    """It equals `status` unless something has changed."""
    wanted = {READY: (verdict.status, verdict.reason.value)}
    if verdict.status == "Unknown":
        wanted[RECONCILING] = ("True", Reason.PROGRESSING.value)
    elif verdict.failed:
        wanted[RECONCILING] = ("True", "ProgressingWithRetry")
    if verdict.checked:
        reason = "Succeeded" if verdict.status == "True" else verdict.reason.value
        wanted[HEALTHY] = (verdict.status, reason)
    conditions = []
    for kind, (value, reason) in wanted.items():
        before = find(status, kind)
        since = before.get("lastTransitionTime") if before.get("status") == value else None
        conditions.append(
            {
                "type": kind,
                "status": value,
                "reason": reason,
                "message": publishable(verdict.message),
                "observedGeneration": generation,
                "lastTransitionTime": since or timestamp(now),
            }
        )
    observed = {"observedGeneration": generation} if verdict.status == "True" else {}
    return {**status, **observed, "conditions": conditions}


def current_condition(obj: Json, kind: str) -> Json:
    """Empty if the condition is about an earlier spec."""
    condition = find(obj.get("status") or {}, kind)
    return condition if condition.get("observedGeneration") == obj["metadata"]["generation"] else {}


def is_ready(obj: Json | None) -> bool:
    return obj is not None and current_condition(obj, READY).get("status") == "True"


def source_of(obj: Json) -> tuple[object, ...]:
    """Equal for FleetKustomizations that follow the same source."""
    spec, home = obj["spec"], Key.of(obj).namespace
    if reference := spec.get("sourceRef"):
        return reference["kind"], reference.get("namespace") or home, reference["name"]
    return dig(spec, "git", "url"), dig(spec, "git", "ref") or None


def why_not_ready(dependency: Json | None, dependent: Json, revision: str) -> str | None:
    if dependency is None:
        return "does not exist; create it"
    if not is_ready(dependency):
        return "is not ready"
    behind = dependency["status"].get("lastAppliedRevision") != revision
    if behind and source_of(dependency) == source_of(dependent):
        return f"has yet to apply {revision}"
    return None


def rollout(stage: Stage | None, owner: str, release: Mapping[str, bytes]) -> Verdict | None:
    """None once the record says that `release` has passed every wave."""
    if stage and stage.trouble:
        return Verdict(Reason.RECONCILIATION_FAILED, stage.trouble)
    newest = releases.newest(stage.progress) if stage and stage.owner == owner else None
    digests = {name: releases.digest(content) for name, content in release.items()}
    if stage is None or newest is None or newest.objects != digests:
        return Verdict(Reason.PROGRESSING, "the release has yet to be recorded")
    phase, message = stage.progress.phase, f"rollout: {stage.progress.message}"
    if phase in (Phase.STOPPED, Phase.UNDONE):
        return Verdict(Reason.ROLLOUT_STOPPED, message)
    return None if phase == Phase.COMPLETE else Verdict(Reason.PROGRESSING, message)


def health(objects: Mapping[str, Json | None], *, overdue: bool) -> Verdict | None:
    """None if all are healthy. The keys say what each is."""
    failed: list[str] = []
    waiting: list[str] = []
    for what, obj in objects.items():
        if obj is None:
            waiting.append(f"{what} (does not exist)")
        elif not is_ready(obj):
            stalled = current_condition(obj, STALLED).get("status") == "True"
            (failed if stalled else waiting).append(f"{what} ({_trouble(obj)})")
    if failed or (waiting and overdue):
        message = f"unhealthy: {some_of(failed or waiting)}; see `kubefedctl status`"
        return Verdict(Reason.HEALTH_CHECK_FAILED, message, checked=True)
    if waiting:
        return Verdict(Reason.PROGRESSING, f"waiting for {some_of(waiting)}", checked=True)
    return None


def pruning(objects: Mapping[str, Json], *, overdue: bool) -> Verdict | None:
    """Of the objects whose copies have yet to go."""
    if not objects:
        return None
    listed = some_of(f"{what} ({_trouble(obj)})" for what, obj in objects.items())
    if held := next(filter(None, map(_held_removal, objects.values())), None):
        cure = f"undo the change, or run `kubefedctl removals approve {held}`, or `keep`"
        return Verdict(Reason.PRUNE_FAILED, f"the removal guard holds {listed}; {cure}")
    if overdue:
        return Verdict(Reason.PRUNE_FAILED, f"cannot prune {listed}; see `kubefedctl status`")
    return Verdict(Reason.PROGRESSING, f"pruning {listed}")


def _held_removal(obj: Json) -> str | None:
    """The arguments that name one held removal of this object, and no other team's."""
    key = Key.of(obj)
    for entry in dig(obj, "status", "clusters") or []:
        if entry.get("status") == Code.REMOVAL_HELD:
            home = f" -n {key.namespace}" if key.namespace else ""
            return f"{entry['name']} {obj['kind']}/{key.name}{home}"
    return None


def _trouble(obj: Json) -> str:
    """Only codes: a member's own words may quote a substituted value."""
    ready = current_condition(obj, READY)
    entries = dig(obj, "status", "clusters") or [] if ready else []
    members = [
        f"{entry['name']}: {entry.get('status') or entry.get('health')}"
        for entry in entries
        if entry.get("status") or entry.get("health") not in (State.HEALTHY, None)
    ]
    return some_of(members) or (ready.get("status") == "False" and ready["reason"]) or "pending"
