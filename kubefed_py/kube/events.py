"""Recording Kubernetes Events, at a limited rate and in the background."""

import time
from collections import defaultdict
from datetime import UTC, datetime

from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Json, Key, Resource, timestamp
from kubefed_py.telemetry.logs import log

_BURST = 25
_PER_SECOND = 0.2
_REPEAT_AFTER = 600
_LONGEST_MESSAGE = 1024


class Events:
    """An event recorder. Each reason has its own rate limit, so one cannot hide the others."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._limits: dict[str, TokenBucket] = defaultdict(lambda: TokenBucket(_PER_SECOND, _BURST))
        self._sent: dict[tuple[str, str, str], float] = {}
        self._tasks = Tasks()

    def warn(
        self,
        resource: Resource,
        key: Key,
        uid: str,
        reason: str,
        message: str,
        *,
        normal: bool = False,
    ) -> None:
        """Record an event, unless it repeats a recent one or its reason is over the limit."""
        now = time.monotonic()
        if self._sent.get((uid, reason, message), 0) > now or not self._limits[reason].take():
            return
        self._sent = {event: until for event, until in self._sent.items() if until > now}
        self._sent[uid, reason, message] = now + _REPEAT_AFTER
        (log.info if normal else log.warning)(
            message, reason=reason, kind=resource.kind, object=str(key)
        )
        moment = timestamp(datetime.now(UTC))
        event = EVENTS.manifest(
            Key(key.namespace or "default", f"{uid}.{time.time_ns():x}"),
            involvedObject={
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": key.namespace,
                "name": key.name,
                "uid": uid,
            },
            type="Normal" if normal else "Warning",
            reason=reason,
            message=message[:_LONGEST_MESSAGE],
            source={"component": f"{resource.kind.lower()}-controller"},
            firstTimestamp=moment,
            lastTimestamp=moment,
            count=1,
        )
        self._tasks.start(self._send(event))

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _send(self, event: Json) -> None:
        try:
            await self._client.create(EVENTS, event)
        except RequestError as error:
            log.debug("event not recorded", error=str(error))
