"""How many of a workload's replicas fit in a member, judged by its pods."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field

from kubefed_py.api.model import InvalidError
from kubefed_py.kube.builtin import PODS
from kubefed_py.kube.client import Client
from kubefed_py.kube.replies import Reply, check
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.host import DesiredState
from kubefed_py.objects import Json, Key, dig
from kubefed_py.status.pods import pod_query

# A cluster autoscaler gets this long to make room.
UNSCHEDULABLE_FOR = timedelta(seconds=60)


def capacity(replicas: int, pods: Iterable[Json], now: datetime) -> int | None:
    """Return how many replicas fit, or None if no pod has been unschedulable for long.

    `now` is the time by the clock of the pods' cluster.
    """
    live = [
        pod
        for pod in pods
        if "deletionTimestamp" not in pod["metadata"]
        and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
    ]
    stuck = sum(now - since > UNSCHEDULABLE_FOR for since in map(_waiting_since, live) if since)
    # Just after scaling down, the pods that are about to go would otherwise count twice.
    return max(replicas, len(live)) - stuck if stuck else None


def _waiting_since(pod: Json) -> datetime | None:
    """Return since when the pod has been unschedulable, if it is."""
    for condition in dig(pod, "status", "conditions") or []:
        verdict = (condition.get("type"), condition.get("status"), condition.get("reason"))
        if verdict == ("PodScheduled", "False", "Unschedulable"):
            since = condition.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
            return datetime.fromisoformat(since)
    return None


# A pod that turns unschedulable changes nothing that we watch.
_PERIOD = 10.0
_Time = Annotated[AwareDatetime, Field(strict=False)]


class _PodCondition(Reply):
    last_transition_time: _Time | None = None


class _PodStatus(Reply):
    conditions: list[_PodCondition] | None = None


class _PodMetadata(Reply):
    creation_timestamp: _Time


class _Pod(Reply):
    """The fields of a pod that `capacity` relies on, which a member's reply is checked for."""

    metadata: _PodMetadata
    status: _PodStatus | None = None


class CapacityGauge:
    """Measures workloads' capacity in one member, without anyone waiting for the answer.

    Keys are those of preferences, each of which has one workload.
    """

    def __init__(self, member: str, client: Client) -> None:
        self.readings: dict[Key, int | None] = {}
        self._member, self._client = member, client
        self._followed: dict[Key, DesiredState] = {}
        self._queue: WorkQueue[Key] = WorkQueue(f"capacity/{member}", self._measure, workers=2)

    def follow(self, desired: DesiredState, key: Key) -> None:
        """Measure the workload from now on, and tell `desired` of each new reading."""
        if self._followed.get(key) is not desired:
            self.drop(key)
            self._followed[key] = desired
            self._queue.add(key)

    def drop(self, key: Key) -> None:
        self._followed.pop(key, None)
        self.readings.pop(key, None)

    def close(self) -> None:
        self._queue.close()

    async def _measure(self, key: Key) -> RequeueAfter | None:
        if (desired := self._followed.get(key)) is None:
            return None
        workload = await self._client.find(desired.kind.target, key) or {}
        try:
            query = pod_query(workload)
        except InvalidError:
            query = ""
        pods = await self._client.items(PODS, key.namespace, query) if query else []
        for pod in pods:
            check(_Pod, pod, self._client.transport.server)
        replicas, reading = dig(workload, "spec", "replicas"), None
        if any(map(_waiting_since, pods)):
            now = await self._client.now()
            reading = capacity(replicas if isinstance(replicas, int) else 0, pods, now)
        if self._followed.get(key) is desired and (key, reading) not in self.readings.items():
            self.readings[key] = reading
            desired.copy_changed(key, self._member)
        return RequeueAfter(_PERIOD)
