"""Measures how many replicas fit in one member, without anyone waiting for the answer."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, Field

from kubefed_py.api.model import InvalidError
from kubefed_py.kube.builtin import PODS
from kubefed_py.kube.client import Client
from kubefed_py.kube.replies import Reply, check
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members.source import Source
from kubefed_py.objects import Key, dig
from kubefed_py.rules.capacity import capacity, pod_query

# A pod that turns unschedulable changes nothing that we watch.
_PERIOD = 10.0
_Time = Annotated[AwareDatetime, Field(strict=False)]


class _Condition(Reply):
    last_transition_time: _Time | None = None


class _PodStatus(Reply):
    conditions: list[_Condition] | None = None


class _PodMetadata(Reply):
    creation_timestamp: _Time


class _Pod(Reply):
    metadata: _PodMetadata
    status: _PodStatus | None = None


class CapacityGauge:
    """Keys are those of preferences, each of which has one target."""

    def __init__(self, member: str, client: Client) -> None:
        self.readings: dict[Key, int | None] = {}
        self._member, self._client = member, client
        self._followed: dict[Key, Source] = {}
        self._queue: WorkQueue[Key] = WorkQueue(f"capacity/{member}", self._measure, workers=2)

    def follow(self, source: Source, key: Key) -> None:
        if self._followed.get(key) is not source:
            self.drop(key)
            self._followed[key] = source
            self._queue.add(key)

    def drop(self, key: Key) -> None:
        self._followed.pop(key, None)
        self.readings.pop(key, None)

    def close(self) -> None:
        self._queue.close()

    async def _measure(self, key: Key) -> Retry | None:
        if (source := self._followed.get(key)) is None:
            return None
        workload = await self._client.find(source.kind.target, key) or {}
        try:
            query = pod_query(workload)
        except InvalidError:
            query = ""
        pods = await self._client.items(PODS, key.namespace, query) if query else []
        for pod in pods:
            check(_Pod, pod, self._client.transport.server)
        replicas = dig(workload, "spec", "replicas")
        reading = capacity(replicas if isinstance(replicas, int) else 0, pods, datetime.now(UTC))
        if self._followed.get(key) is source and (key, reading) not in self.readings.items():
            self.readings[key] = reading
            source.copy_changed(key, self._member)
        return Retry(_PERIOD)
