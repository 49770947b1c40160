"""Looks at the pods of a member's unhealthy copies, to name the cause."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubefed_py.api.codes import State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.kube.builtin import EVENTS, PODS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import LASTING_ERRORS, RequestError
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.status import causes
from kubefed_py.status.health import Health
from kubefed_py.status.observed import Observed
from kubefed_py.status.pods import WITH_PODS, OwnPods, is_ready, own_pods, pod_query

if TYPE_CHECKING:
    from kubefed_py.members.reconciler import CopyReconciler

GRACE = 3.0
"""How long a copy gets to turn healthy before its pods are looked at."""
GRACE_IN_ROLLOUT = 1.0
"""Less, so that even a short `progressDeadline` stops a rollout with its cause known."""
LONGEST_PERIOD = 30.0
LOOKS_PER_SECOND, BURST = 3, 20
_FORBIDDEN_PERIOD = 300.0
_FAILURE_DELAY = 1.0
_MOST_ITEMS = 200
_REPLICA_SETS = Resource("apps", "v1", "replicasets", "ReplicaSet")
# Pods have nothing to add to these.
_SELF_EXPLAINING = (causes.FAILED_CREATE, "InvalidHealthCheck", "HealthCheckError", "Terminating")

_Item = tuple["CopyReconciler", Key]


@dataclass(slots=True)
class _Finding:
    """What is known of one revision of a copy, for as long as it is unhealthy."""

    revision: tuple[str, str | None]
    since: float
    first_look: asyncio.TimerHandle
    trusts_status: bool
    """The copy was unhealthy when we came, so the stored cause stands until we have looked."""
    cause: Condition | None = None
    is_due: bool = False
    """Its grace is over. Until then, only a look at an earlier revision can be queued."""
    is_awaited: bool = False
    """The host has yet to hear that the copy has failed."""


class Diagnoser:
    """Finds why the workloads of one member are unhealthy, at a bounded rate."""

    def __init__(self, member: str, client: Client) -> None:
        self._member, self._client = member, client
        self._findings: dict[_Item, _Finding] = {}
        self._rate = TokenBucket(LOOKS_PER_SECOND, BURST)
        self._queue: WorkQueue[_Item] = WorkQueue(
            f"diagnosis/{member}", self._look, workers=2, tenant_of=lambda item: item[1].namespace
        )

    def follow(self, copies: "CopyReconciler", key: Key, old: Observed | None) -> bool:
        """Hear that a copy has changed. Return True if we will tell the host of that ourselves.

        A failure ends a `wait` at once, so it gets a moment to arrive together with its cause.
        """
        if copies.desired.kind.name not in WITH_PODS:
            return False
        item, seen, loop = (copies, key), copies.observed(key), asyncio.get_running_loop()
        is_unhealthy = seen is not None and _needs_cause(seen)
        finding = self._findings.get(item)
        if finding and not (seen and is_unhealthy and finding.revision == (seen.uid, seen.hash)):
            self._findings.pop(item).first_look.cancel()
        if not (seen and is_unhealthy):
            return False
        if item not in self._findings:
            owner = copies.desired.owner(key)
            grace = GRACE_IN_ROLLOUT if owner and owner.rollout_revision else GRACE
            timer = loop.call_later(grace, self._start, item)
            self._findings[item] = _Finding((seen.uid, seen.hash), loop.time(), timer, old is None)
        finding = self._findings[item]
        if old and _has_failed(seen) and not _has_failed(old) and finding.cause is None:
            finding.is_awaited = True
            self._start(item)
            loop.call_later(_FAILURE_DELAY, self._tell_failure, item, finding)
        return finding.is_awaited

    def cause(self, copies: "CopyReconciler", key: Key, health: Health) -> Condition | None:
        """Return why a copy has this health, if that is known."""
        if (finding := self._findings.get((copies, key))) is None:
            return None
        owner = copies.desired.owner(key) if finding.trusts_status else None
        if owner and owner.status.get("observedGeneration") == owner.generation:
            return causes.reported(owner.reported(self._member), health)
        return finding.cause

    def forget(self, copies: "CopyReconciler") -> None:
        """Stop looking at the copies of one type."""
        for item in [each for each in self._findings if each[0] is copies]:
            self._findings.pop(item).first_look.cancel()

    def close(self) -> None:
        self._queue.close()

    def _start(self, item: _Item) -> None:
        finding = self._findings[item]
        finding.first_look.cancel()
        finding.is_due = True
        self._queue.add(item)

    def _tell_failure(self, item: _Item, finding: _Finding) -> None:
        if finding.is_awaited and self._findings.get(item) is finding:
            finding.is_awaited = False
            item[0].desired.copy_changed(item[1], self._member)

    async def _look(self, item: _Item) -> RequeueAfter | None:
        copies, key = item
        finding, now = self._findings.get(item), asyncio.get_running_loop().time()
        if finding is None or not finding.is_due:
            return None
        await self._rate.wait()
        if self._findings.get(item) is not finding:
            return None
        if (seen := copies.observed(key)) is None or not _needs_cause(seen):
            del self._findings[item]  # we have deleted or orphaned it, which no event tells
            return None
        health = seen.report.health
        cause = before = self.cause(copies, key, health)
        period = min(max(GRACE, (now - finding.since) / 2), LONGEST_PERIOD)
        is_over = seen.run is not None and seen.run.is_finished
        try:
            cause = await self._diagnose(copies.desired.kind.target, key, health, before)
        except (RequestError, InvalidError) as error:
            copies.log.debug("cannot look at pods", object=str(key), error=str(error))
            if isinstance(error, LASTING_ERRORS):
                cause, period = None, _FORBIDDEN_PERIOD
            is_over = False
        # A Job that fails deletes the pods that still run, and with them the evidence.
        finding.cause = cause or (before if is_over else None)
        finding.trusts_status = False
        if finding.cause != before or finding.is_awaited:
            finding.is_awaited = False
            copies.desired.copy_changed(key, self._member)
        return None if is_over else RequeueAfter(period)

    async def _diagnose(
        self, target: Resource, key: Key, health: Health, before: Condition | None
    ) -> Condition | None:
        if (live := await self._client.find(target, key)) is None:
            return None
        current, older = await self._pods_of(live)
        if cause := await self._of_pods(current, before):
            return cause
        # A Deployment or a ReplicaSet says in a condition that its pods are refused.
        may_be_refused = live["kind"] in ("StatefulSet", "DaemonSet", "Job")
        if may_be_refused and len(current) + len(older) < (health.desired or 1):
            events = await self._warnings_about(live)
            if cause := causes.of_workload_events(key.name, events, [*current, *older]):
                return cause
        # While new pods are starting, what is wrong with those that they replace is history.
        if all(map(is_ready, current)) and (cause := await self._of_pods(older, None)):
            return causes.of_older_revision(cause)
        return None

    async def _of_pods(self, pods: list[Json], before: Condition | None) -> Condition | None:
        cause = causes.of_pods(pods, before)
        if cause is None and (pod := next(filter(causes.is_being_set_up, pods), None)):
            return causes.of_pod_events(await self._warnings_about(pod))
        return cause

    async def _pods_of(self, live: Json) -> OwnPods:
        if live["kind"] == PODS.kind:
            return OwnPods([live], [])
        if not (query := pod_query(live)):
            return OwnPods([], [])
        pods = await self._some(PODS, live, labelSelector=query)
        if len(pods) >= _MOST_ITEMS:  # most causes keep a pod pending
            fields = "status.phase=Pending"
            pods += await self._some(PODS, live, labelSelector=query, fieldSelector=fields)
        if live["kind"] != "Deployment" or all(map(is_ready, pods)):
            return own_pods(live, pods)
        return own_pods(live, pods, await self._some(_REPLICA_SETS, live, labelSelector=query))

    async def _warnings_about(self, obj: Json) -> list[Json]:
        fields = f"type=Warning,involvedObject.uid={obj['metadata'].get('uid')}"
        try:
            return await self._some(EVENTS, obj, fieldSelector=fields)
        except LASTING_ERRORS:
            return []  # the pods themselves are still worth following

    async def _some(self, resource: Resource, beside: Json, **selectors: str) -> list[Json]:
        """Return the first page of a list in an object's namespace."""
        path = resource.collection(Key.of(beside).namespace)
        page = await self._client.read(path, {"limit": str(_MOST_ITEMS), **selectors})
        return (page.get("items") or [])[:_MOST_ITEMS]


def _needs_cause(seen: Observed) -> bool:
    health = seen.report.health
    return seen.ours and health.state is not State.HEALTHY and health.reason not in _SELF_EXPLAINING


def _has_failed(seen: Observed) -> bool:
    return seen.report.health.state is State.FAILED
