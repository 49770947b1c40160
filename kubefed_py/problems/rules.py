"""Finding the problems in a `HostOverview`.

Causes are looked at before their effects: the controller, members and types, then copies, then the
rollouts and deliveries that those hold up. An effect joins the problem of its cause.
"""

import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, WRITE_FORBIDDEN
from kubefed_py.api.codes import (
    CHOOSING,
    ORPHANED_COPY,
    Code,
    Reason,
    State,
    cannot_leave,
    member_cause,
)
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.federated import PROPAGATION, READY
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import ROLLOUTS, MemberState, Phase
from kubefed_py.api.scheduling import SCHEDULED
from kubefed_py.api.target_names import real_name
from kubefed_py.api.typeconfig import FederatedType, why_idle
from kubefed_py.cleanup.status import TROUBLED
from kubefed_py.delivery.apply.ownership import owner_of
from kubefed_py.delivery.models import DeliveryKey, RunReason
from kubefed_py.delivery.results import current_condition
from kubefed_py.features.rollout.releases import rollout_key
from kubefed_py.features.scheduling.allotment import MOVING, REFUSED
from kubefed_py.objects import Json, Key, dig, maps_in
from kubefed_py.problems.commands import CommandLines, target
from kubefed_py.problems.problem import FleetProblem, Severity
from kubefed_py.problems.view import HostOverview, Ref
from kubefed_py.status import causes
from kubefed_py.status.availability import Cordon
from kubefed_py.status.cluster import is_ready, why_restricted
from kubefed_py.status.liveness import NO_CONTROLLER
from kubefed_py.status.outcome import FAILURE_CODES
from kubefed_py.status.readiness import DELETING, UNREPORTED, Readiness, readiness_of
from kubefed_py.status.stamps import is_paused

STUCK_AFTER = timedelta(minutes=5)
"""How long something may be in progress."""
UNREPORTED_AFTER = timedelta(minutes=1)
"""How long a live controller may take to say anything of an edit."""
SETUP_AFTER = timedelta(seconds=30)
"""How long a pod may wait for a node or a volume."""

_MEMBER_CODES = (Code.CLUSTER_NOT_READY, Code.PAUSED, Code.NOT_CLAIMED)
# These are not failures, but neither are they progress.
_BLOCKED_CODES = (
    *_MEMBER_CODES,
    Code.SUSPENDED,
    Code.CACHED_RETRIEVAL_FAILED,
    Code.CREATION_TIMED_OUT,
    Code.UPDATE_TIMED_OUT,
    Code.DELETION_TIMED_OUT,
    Code.LABEL_REMOVAL_TIMED_OUT,
)
_DEPENDENCY_CODES = (Code.DEPENDENCY_FAILED, Code.WAITING_FOR_DEPENDENCY)
# The reasons of Ready that pass by themselves.
_PASSING = (CHOOSING, *Code)
# The reasons of Ready that only sum up the members' entries.
_SUMMARIES = ("Failed", "Progressing", Reason.CHECK_CLUSTERS)
# The reasons of a delivery that only repeat what is wrong with its objects.
_ECHOES = (
    RunReason.HEALTH_CHECK_FAILED,
    RunReason.ROLLOUT_STOPPED,
    RunReason.PRUNE_FAILED,
    RunReason.PROGRESSING,
)
# What differs among copies with one cause: counts, amounts, and whether a deadline has passed.
_PARTICULARS = re.compile(r"\b\d+ of \d+\b|(?<==)\d+\w*|; it has failed with \w+$")
_DENIED = re.compile(r"is forbidden: User .* cannot ")


def find_problems(
    view: HostOverview, flags: Sequence[str] = (), named: Container[Ref] = ()
) -> list[FleetProblem]:
    """Return the problems, worst first. `flags` are added to each command, to name the host.

    A problem that objects share has the words and commands of one that is `named`, if any is.
    """
    found = _Finder(view, CommandLines(view.system_namespace, flags), named).find()
    return sorted(found, key=_rank)


def _rank(problem: FleetProblem) -> tuple[int, bool, bool, int]:
    """Within a severity, a problem that holds up a rollout outranks one with more copies."""
    severity = list(Severity).index(problem.severity)
    return severity, problem.reason != NO_CONTROLLER, not problem.effects, -problem.count


class _Finder:
    """One pass over a view."""

    def __init__(self, view: HostOverview, lines: CommandLines, named: Container[Ref]) -> None:
        self._view, self._lines, self._named = view, lines, named
        self._problems: dict[Hashable, FleetProblem] = {}
        self._of_member: dict[str, FleetProblem] = {}
        self._of_object: dict[Ref, list[FleetProblem]] = defaultdict(list)
        self._of_copy: dict[tuple[Ref, str], FleetProblem] = {}
        self._unserved: set[Ref] = set()
        """The objects that no controller reports on."""

    def find(self) -> list[FleetProblem]:
        view = self._view
        self._controllers()
        for name, member in view.members.items():
            self._member(name, member)
            if Cordon.of(member).is_draining:
                self._drain(name)
        for ref, config in view.type_configs.items():
            self._type(ref, config)
        federated = self._named_first(view.federated)
        waiting = [(ref, entry) for ref, obj in federated for entry in self._object(ref, obj)]
        self._dependants(waiting)
        self._rollouts()
        self._deliveries()
        self._orphaned_copies()
        for ref, policy in self._named_first(view.policies):
            self._policy(ref, policy)
        for ref, preference in self._named_first(view.preferences):
            self._preference(ref, preference)
        is_narrowed = view.selector or (view.namespace and view.config.scope == "Cluster")
        found = self._problems.values()
        return [p for p in found if p.objects or p.reason == NO_CONTROLLER or not is_narrowed]

    def _named_first(self, objects: dict[Ref, Json]) -> list[tuple[Ref, Json]]:
        return sorted(objects.items(), key=lambda item: item[0] not in self._named)

    def _controllers(self) -> None:
        view, home = self._view, ("-n", self._view.system_namespace)
        served = [*view.federated, *view.deliveries, *view.policies, *view.preferences]
        for outage in view.liveness.outages:
            # Without an election there is no pod, and a tenant may not look at one.
            if outage.lease == names.HEARTBEAT_LEASE_NAME or view.is_tenant:
                command = self._lines.kubectl("get", "lease", outage.lease, *home, "-o", "yaml")
            else:
                command = self._lines.kubectl("get", "pods", *home)
            problem = self._add(outage, Severity.CRITICAL, NO_CONTROLLER, str(outage), command)
            problem.effects.append("nothing is propagated or repaired, and status is out of date")
            problem.objects.update(ref for ref in served if outage.shard.owns(ref[1].namespace))
            self._unserved |= problem.objects

    def _member(self, name: str, member: Json) -> None:
        status = member["status"]
        command = self._lines.kubefedctl("clusters")
        if not self._view.is_tenant:
            ref = CLUSTERS, Key(self._view.system_namespace, name)
            command = self._lines.kubectl("describe", *target(ref))
        if not status.get("conditions"):
            if self._view.liveness.outages or not self._is_unreported(member):
                return
            severity, reason, cause = Severity.WARNING, "NotProbed", "has not been probed"
        elif not is_ready(status):
            first = status["conditions"][0]
            severity, reason = Severity.CRITICAL, first.get("reason") or Code.CLUSTER_NOT_READY
            cause = f"is not ready: {member_cause(name, first.get('message') or reason)}"
        elif restriction := why_restricted(member):
            reason, why = restriction
            severity = Severity.WARNING if reason == Code.PAUSED else Severity.ERROR
            cause = f"is {reason}: {why}" if self._view.is_tenant else member_cause(name, why)
            if reason == Code.PAUSED and not self._view.is_tenant:
                command = self._lines.kubefedctl("resume", *([name] if is_paused(member) else []))
        else:
            return
        problem = self._add((CLUSTERS, reason), severity, reason, f"{name} {cause}", command)
        problem.members.add(name)
        self._of_member[name] = problem

    def _drain(self, member: str) -> None:
        """Add what says that it cannot leave a member which is being drained."""
        view, prefix = self._view, cannot_leave(member)
        words = ["clusters"] if view.is_tenant else ["drain", member, "--dry-run"]
        command = self._lines.kubefedctl(*words)
        for ref, obj in (view.federated | view.deliveries | view.preferences).items():
            for warning in obj["status"].get("warnings") or []:
                if why := warning.partition(prefix)[2]:
                    cause = f"the drain of {member} is stuck: {why}"
                    problem = self._add(prefix, Severity.WARNING, "DrainStuck", cause, command)
                    problem.members.add(member)
                    problem.objects.add(ref)

    def _orphaned_copies(self) -> None:
        """Add the copies that run beyond a `count`, though their object may well be Ready."""
        for ref, obj in self._named_first(self._view.federated | self._view.deliveries):
            for warning in obj["status"].get("warnings") or []:
                if warning.startswith(ORPHANED_COPY):
                    reason, command = "OrphanedCopy", self._lines.kubefedctl("status", *target(ref))
                    self._add(reason, Severity.WARNING, reason, warning, command).objects.add(ref)

    def _type(self, ref: Ref, config: Json) -> None:
        view, status = self._view, config["status"]
        try:
            kind = FederatedType.read(config)
        except InvalidError as error:
            objects, idle, why = {}, None, str(error)
        else:
            objects = view.of(kind.federated)
            idle = why_idle(kind, view.config, has_namespaces_type=True)
            is_stopped = status.get("propagationController") == "NotRunning"
            why = idle or status.get("message") or ("it says NotRunning" if is_stopped else "")
        if not why or (idle and not objects):
            return
        runs = not idle and status.get("propagationController") == "Running"
        reason = "InvalidType" if runs else "TypeNotRunning"
        command = self._lines.kubectl("describe", *target(ref))
        if view.is_tenant and objects:
            command = self._lines.kubefedctl("status", *target(next(iter(objects))))
        severity = Severity.WARNING if idle else Severity.ERROR
        cause = f"the type {ref[1].name} {'is invalid' if runs else 'does not run'}: {why}"
        problem = self._add((reason, why), severity, reason, cause, command)
        for each in objects:
            self._affects(problem, each)
        if not runs:
            self._unserved.update(objects)

    def _object(self, ref: Ref, obj: Json) -> list[Json]:
        """Add an object's problems. Return the entries that wait for a dependency."""
        readiness, status = _readiness(obj), obj["status"]
        if readiness.state is State.HEALTHY:
            return []
        if readiness is UNREPORTED:
            self._unreported(ref, obj, "the controller has not reported on the latest edit")
            # If none will, what was said of the edit before is the best that is known.
            if ref not in self._unserved:
                return []
        waiting = []
        for entry in status.get("clusters") or []:
            if entry.get("status") in _DEPENDENCY_CODES:
                waiting.append(entry)
            # KubeFed's CRDs keep no health by member.
            elif entry.get("status") or entry.get("health") not in (None, State.HEALTHY):
                self._copy(ref, obj, entry)
        if readiness is not UNREPORTED:
            self._whole_object(ref, obj, readiness)
        return waiting

    def _whole_object(self, ref: Ref, obj: Json, readiness: Readiness) -> None:
        """Add what is wrong with an object itself, and not with its copy in some member."""
        state, reason, cause = readiness
        severity = Severity.ERROR if state is State.FAILED else Severity.WARNING
        verb = "explain"
        if readiness is DELETING:
            if self._of_object[ref] or not self._has_lasted(STUCK_AFTER, ref, obj):
                return
            verb = "status"
            cause = f"its deletion waits for {', '.join(obj['metadata'].get('finalizers') or [])}"
        elif self._is_told_elsewhere(obj, reason) or (
            reason in _PASSING
            and state is not State.FAILED
            and not self._has_lasted(STUCK_AFTER, ref, obj)
        ):
            return
        command = self._lines.kubefedctl(verb, *target(ref))
        self._affects(self._add((reason, cause), severity, reason, cause, command), ref)

    def _is_told_elsewhere(self, obj: Json, reason: str) -> bool:
        """Whether the reason of Ready only repeats the members' entries, or the FleetRollout."""
        if reason in _SUMMARIES or reason == f"Rollout{Phase.PROGRESSING}":
            return True
        is_phase = reason.removeprefix("Rollout") in list(Phase)
        return is_phase and rollout_of(obj) in self._view.objects

    def _copy(self, ref: Ref, obj: Json, entry: Json) -> None:
        member, code = entry["name"], entry.get("status")
        if code == Code.WAITING_FOR_ROLLOUT:
            # To wait is no problem, but the revision that the member keeps may have one.
            entry = entry.get("olderRevision") or {}
            if entry.get("health") != State.FAILED and entry.get("reason") not in causes.REASONS:
                return
            code = entry["reason"] if entry.get("reason") in FAILURE_CODES else None
        reason = code or entry.get("reason") or entry["health"]
        cause = member_cause(member, entry.get("message") or reason)
        if (known := self._of_member.get(member)) and (
            code in _MEMBER_CODES or (known.reason == WRITE_FORBIDDEN and _DENIED.search(cause))
        ):
            self._affects(known, ref, member)
            return
        if code == Code.REMOVAL_HELD:
            self._held(ref, entry, cause)
            return
        has_failed = entry.get("health") == State.FAILED or code in FAILURE_CODES
        # Kubernetes calls a workload Progressing for ten minutes after its pods have failed.
        if reason in causes.REASONS and not has_failed:
            has_failed = reason not in causes.SETUP_REASONS or self._has_lasted(
                SETUP_AFTER, ref, obj
            )
        if not (has_failed or code in _BLOCKED_CODES):
            if not self._has_lasted(STUCK_AFTER, ref, obj):
                return
            cause = f"is stuck: {cause}"
        severity = Severity.ERROR if has_failed else Severity.WARNING
        # A quota or a webhook refuses each object by name.
        alike = _PARTICULARS.sub("", cause.replace(f'"{real_name(obj)}"', ""))
        if code in FAILURE_CODES:
            commands = [self._lines.kubefedctl("explain", *target(ref), "--cluster", member)]
        else:
            commands = [self._lines.kubefedctl("status", *target(ref))]
        if reason in causes.REASONS and not self._view.is_tenant:
            where = "-n", ref[1].namespace, "--cluster", member
            commands.append(self._lines.kubefedctl("get", "events", *where))
        self._affects(self._add((reason, alike), severity, reason, cause, *commands), ref, member)

    def _held(self, ref: Ref, entry: Json, cause: str) -> None:
        key, member = (Code.REMOVAL_HELD, entry.get("reason")), entry["name"]
        if self._view.is_tenant:
            command = self._lines.kubefedctl("status", *target(ref))
        else:
            home = ("-n", self._view.namespace) if self._view.namespace else ()
            command = self._lines.kubefedctl("removals", "list", *home)
        problem = self._add(key, Severity.WARNING, Code.REMOVAL_HELD, cause, command)
        self._affects(problem, ref, member)

    def _dependants(self, waiting: list[tuple[Ref, Json]]) -> None:
        """Add each waiting copy to the problem of what it waits for, however long the chain."""
        federated = self._view.federated
        by_name = {(resource.kind, key): (resource, key) for resource, key in federated}

        def cause_of(ref: Ref, member: str) -> FleetProblem | None:
            for each in maps_in(federated[ref]["spec"].get("dependsOn")):
                key = Key(each.get("namespace", ref[1].namespace), each["name"])
                needed = by_name.get((each["kind"], key))
                if needed and (found := self._of_copy.get((needed, member))):
                    return found
            return None

        while waiting:
            left = []
            for ref, entry in waiting:
                if problem := cause_of(ref, entry["name"]):
                    self._affects(problem, ref, entry["name"])
                else:
                    left.append((ref, entry))
            if len(left) == len(waiting):
                break
            waiting = left
        for ref, entry in waiting:
            self._copy(ref, federated[ref], entry)

    def _rollouts(self) -> None:
        view = self._view
        released = defaultdict(list)
        for ref, obj in view.federated.items():
            released[rollout_of(obj)].append(ref)
        for owner, _ in self._named_first(view.federated | view.deliveries):
            shown = ROLLOUTS, rollout_key(*owner, view.system_namespace)
            if shown in view.objects:
                self._rollout(owner, view.objects[shown]["status"], released[shown])

    def _rollout(self, owner: Ref, status: Json, released: list[Ref]) -> None:
        phase, wave = status.get("phase"), status.get("wave")
        subject = f"the rollout of {_named(owner)}"

        def command(verb: str) -> str:
            return self._lines.kubefedctl("rollout", verb, *target(owner))

        def causes_in(state: MemberState) -> list[FleetProblem]:
            members = [m["name"] for m in status.get("members") or [] if m.get("state") == state]
            copies = ((ref, member) for member in members for ref in released)
            return _distinct(self._of_copy.get(copy) for copy in copies)

        commands = [command("status")]
        match phase:
            case Phase.PROGRESSING:
                for problem in causes_in(MemberState.BLOCKED):
                    problem.effects.append(f"holds up {subject}")
                return
            case Phase.STOPPED:
                if any(each.get("healthy") for each in (status.get("releases") or [])[:-1]):
                    commands.insert(0, command("undo"))
                if found := causes_in(MemberState.FAILED):
                    for problem in found:
                        if not problem.effects:
                            problem.commands = commands
                        problem.effects.append(f"stopped {subject} in wave {wave}")
                        self._affects(problem, owner)
                    return
                severity, cause = Severity.ERROR, f"{subject} {status.get('message')}"
            case Phase.AWAITING_APPROVAL:
                commands.insert(0, command("approve"))
                severity, cause = Severity.WARNING, f"{subject} awaits approval of wave {wave}"
            case Phase.PAUSED:
                commands.insert(0, command("resume"))
                severity, cause = Severity.WARNING, f"{subject} is paused in wave {wave}"
            case Phase.UNDONE:
                severity = Severity.WARNING
                cause = f"{subject} is undone, but the change is still there; revert or fix it"
            case _:
                return
        problem = self._add((ROLLOUTS, owner), severity, f"Rollout{phase}", cause, *commands)
        self._affects(problem, owner)

    def _deliveries(self) -> None:
        deliveries = self._view.deliveries
        below: dict[Ref, list[FleetProblem]] = defaultdict(list)
        for ref, obj in self._view.federated.items():
            if self._of_object[ref] and (owner := owner_of(obj)):
                below[owner.resource, owner.key] += self._of_object[ref]
        done: set[Ref] = set()

        def visit(ref: Ref) -> list[FleetProblem]:
            """Return a delivery's problems, having added those of what it depends on first."""
            if ref in deliveries and ref not in done:
                done.add(ref)
                obj = deliveries[ref]
                needed = (
                    DeliveryKey.needed_by(obj, e) for e in maps_in(obj["spec"].get("dependsOn"))
                )
                above = [problem for each in needed for problem in visit((each.resource, each.key))]
                self._delivery(ref, obj, [*self._of_object[ref], *below[ref]], above)
            return self._of_object[ref]

        for ref, _ in self._named_first(deliveries):
            with suppress(RecursionError):  # so long a chain must not hide the other problems
                visit(ref)

    def _delivery(
        self, ref: Ref, obj: Json, own: list[FleetProblem], of_dependencies: list[FleetProblem]
    ) -> None:
        """Add a delivery to the problems of its objects or its dependencies, or give it its own."""
        ready = current_condition(obj, READY)
        if obj["spec"].get("suspend") or ready.get("status") == "True":
            return
        if not ready:
            self._unreported(ref, obj, "no controller has run it; is --enable-delivery set?")
            return
        reason, message = ready.get("reason", ""), ready.get("message", "")
        waits = reason == RunReason.DEPENDENCY_NOT_READY
        if found := of_dependencies if waits else own if reason in _ECHOES else []:
            for problem in _distinct(found):
                self._affects(problem, ref)
            return
        if ready["status"] == "False" and not waits:
            severity = Severity.ERROR
        else:
            shown = self._view.objects.get((ROLLOUTS, rollout_key(*ref, ref[1].namespace)))
            rolls_out = dig(shown, "status", "phase") == Phase.PROGRESSING
            if rolls_out or not self._has_lasted(STUCK_AFTER, ref, obj):
                return
            severity = Severity.WARNING
        describe = self._lines.kubectl("describe", *target(ref))
        again = self._lines.kubefedctl("reconcile", *target(ref))
        self._affects(self._add((reason, message), severity, reason, message, describe, again), ref)

    def _policy(self, ref: Ref, policy: Json) -> None:
        ready = current_condition(policy, READY)
        describe = self._lines.kubectl("describe", *target(ref))
        if not ready:
            self._unreported(ref, policy, "no controller has read it; is --enable-cleanup set?")
        elif ready.get("reason") == Reason.CHECK_CLUSTERS:
            for run in policy["status"].get("clusters") or []:
                if run.get("state") not in TROUBLED:
                    continue
                problem = self._of_member.get(run["name"]) if run["state"] == "Retrying" else None
                if problem is None:
                    reason, cause = f"Cleanup{run['state']}", run.get("message") or run["state"]
                    severity = Severity.WARNING if run["state"] == "Retrying" else Severity.ERROR
                    problem = self._add((reason, ref), severity, reason, cause, describe)
                problem.members.add(run["name"])
                self._affects(problem, ref)
        elif ready["status"] == "False":
            why = ready.get("reason", ""), ready.get("message", "")
            self._affects(self._add(why, Severity.ERROR, *why, describe), ref)

    def _preference(self, ref: Ref, preference: Json) -> None:
        scheduled = find_condition(preference["status"], SCHEDULED)
        if scheduled.get("status") != "False":
            return
        reason, message = scheduled.get("reason", ""), scheduled.get("message", "")
        kinds = (t.federated for t in self._view.types)
        targets = [(r, ref[1]) for r in kinds if r.kind == preference["spec"].get("targetKind")]
        found = [problem for each in targets for problem in self._of_object[each]]
        if not (found and reason in (MOVING, REFUSED)):
            since = scheduled.get("lastTransitionTime")
            if reason == MOVING and not self._is_past(STUCK_AFTER, since):
                return
            describe = self._lines.kubectl("describe", *target(ref))
            found = [self._add((reason, message), Severity.WARNING, reason, message, describe)]
        for problem in found:
            self._affects(problem, ref)

    def _unreported(self, ref: Ref, obj: Json, cause: str) -> None:
        if ref not in self._unserved and self._is_unreported(obj):
            # `describe` would print a FederatedSecret's values.
            command = self._lines.kubectl("get", *target(ref))
            self._affects(self._add(cause, Severity.WARNING, "NotReported", cause, command), ref)

    def _is_unreported(self, obj: Json) -> bool:
        edits = (entry["time"] for entry in obj["metadata"].get("managedFields") or [])
        return self._is_past(UNREPORTED_AFTER, obj["metadata"].get("creationTimestamp"), *edits)

    def _has_lasted(self, period: timedelta, ref: Ref, obj: Json) -> bool:
        """Whether it is known to have been not Ready for so long, with no edit or new code."""
        return ref not in self._unserved and self._is_past(
            period,
            find_condition(obj["status"], READY).get("lastTransitionTime"),
            find_condition(obj["status"], PROPAGATION).get("lastUpdateTime"),
            obj["metadata"].get("deletionTimestamp"),
        )

    def _is_past(self, period: timedelta, *times: str | None) -> bool:
        """Whether the latest of these times is more than `period` ago."""
        latest = max(filter(None, times), default=None)
        return latest is not None and self._view.now - datetime.fromisoformat(latest) > period

    def _add(
        self, key: Hashable, severity: Severity, reason: str, cause: str, *commands: str
    ) -> FleetProblem:
        """Return the problem with this key. The first of its kind gives it its words."""
        if (severity, key) not in self._problems:
            self._problems[severity, key] = FleetProblem(severity, str(reason), cause, [*commands])
        return self._problems[severity, key]

    def _affects(self, problem: FleetProblem, ref: Ref, member: str = "") -> None:
        if ref not in problem.objects:
            problem.objects.add(ref)
            self._of_object[ref].append(problem)
        if member:
            problem.members.add(member)
            problem.copies += 1
            self._of_copy[ref, member] = problem


def _readiness(obj: Json) -> Readiness:
    """Return an object's readiness. KubeFed writes no Ready, so its Propagation stands in."""
    found, status = readiness_of(obj), obj["status"]
    if found is not UNREPORTED or status.get("observedGeneration") != obj["metadata"]["generation"]:
        return found
    reason = find_condition(status, PROPAGATION).get("reason", "")
    return Readiness(State.FAILED if reason else State.HEALTHY, reason, reason)


def rollout_of(obj: Json) -> Ref | None:
    """Return the FleetRollout that releases a federated object."""
    annotations = obj["metadata"].get("annotations") or {}
    mark = annotations.get(names.RELEASED_BY_ANNOTATION) or annotations.get(names.RECORD_ANNOTATION)
    return (ROLLOUTS, Key.parse(mark)) if mark else None


def _named(ref: Ref) -> str:
    return f"{ref[0].kind} {ref[1]}"


def _distinct(problems: Iterable[FleetProblem | None]) -> list[FleetProblem]:
    return list({id(problem): problem for problem in problems if problem}.values())
