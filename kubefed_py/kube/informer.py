"""Informers, which keep a cache of one type current by listing and then watching it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from contextlib import aclosing
from dataclasses import dataclass

from kubefed_py.kube.client import OPENED, Client
from kubefed_py.kube.errors import (
    LASTING_ERRORS,
    ApiError,
    InvalidReplyError,
    RequestError,
    TimedOutError,
    UnreachableError,
)
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.objects import Json, Key, Resource, is_older
from kubefed_py.telemetry.logs import log

# A restarting server fails for a moment. That is not worth telling every object about.
_REPORT_AFTER = 15.0
_LONGEST_BACKOFF = 10.0
_SLOW_EVENT = 0.002
_SHORTEST_WATCH = 1.0


class Sink(ABC):
    """Receives what an informer learns, and knows how far that can be trusted."""

    def __init__(self, watch_changed: Callable[[], None]) -> None:
        self.synced = asyncio.Event()
        """Set once the first list is in."""
        self.current = False
        """False during an outage, when what the sink holds or lacks proves nothing."""
        self.error: RequestError | None = None
        """Set when watching fails for good reason, or for long. It is still retried."""
        self._watch_changed = watch_changed

    @abstractmethod
    def put(self, obj: Json) -> None: ...

    @abstractmethod
    def drop(self, obj: Json) -> None: ...

    @abstractmethod
    def _retain(self, present: Set[Key]) -> None:
        """Forget every object but those that a complete list had."""

    def listing(self) -> None:
        self.current = False

    def listed(self, present: Set[Key]) -> None:
        self._retain(present)
        self.current = True
        self.synced.set()
        self._watch_changed()

    def failed(self, error: RequestError) -> None:
        self.error = error
        self._watch_changed()

    def recovered(self) -> None:
        if self.error:
            self.error = None
            self._watch_changed()

    def _is_news(self, version: str, known: str) -> bool:
        # In a list, any other version is news: a restored server may have gone back in time.
        return version != known and not (self.current and is_older(version, known))


@dataclass
class Informer:
    """Lists and watches one type into a sink until cancelled, and lists again after any error."""

    client: Client
    resource: Resource
    sink: Sink
    namespace: str = ""
    selector: str = ""
    list_timeout: float = 300.0
    keeps: Callable[[Json], bool] = lambda _: True
    """For what no selector can say. To the sink, any other object does not exist."""

    def __post_init__(self) -> None:
        self._failures = 0
        self._failing_since = 0.0

    async def run(self) -> None:
        while True:
            try:
                await self._follow(await self._list())
            except RequestError as error:
                self._note(error)
            except Exception:
                log.exception("watch handler failed", type=self.resource.name)
                self._note(RequestError("an internal error; see the controller's log"))
            await asyncio.sleep(backoff(self._failures, first=0.1, longest=_LONGEST_BACKOFF))

    async def _list(self) -> str:
        """Put every object into the sink, and return the list's resourceVersion."""
        present: set[Key] = set()
        version = ""
        pages = self.client.pages(
            self.resource, self.namespace, self.selector, start_over=present.clear
        )
        try:
            async with asyncio.timeout(self.list_timeout):
                async for page in pages:
                    version = page["metadata"].get("resourceVersion")
                    if not (version and all(map(_is_stored, page["items"]))):
                        raise InvalidReplyError(self.client.transport.server)
                    for item in filter(self.keeps, page["items"]):
                        present.add(Key.of(item))
                        self.sink.put(item)
                        # Many members list at once, and an edit needs a dozen turns of the loop.
                        await asyncio.sleep(0)
        except TimeoutError:
            raise TimedOutError(f"listing took over {self.list_timeout:g}s") from None
        self.sink.listed(present)
        return version

    async def _follow(self, version: str) -> None:
        """Watch from `version`, resuming ended streams, until an error calls for a new list."""
        loop = asyncio.get_running_loop()
        while True:
            # A list proves little, as RBAC may forbid the watch. A watch that stays open is proof.
            proof: asyncio.TimerHandle | None = None
            try:
                events = self.client.watch(self.resource, version, self.namespace, self.selector)
                async with aclosing(events):
                    async for kind, obj in events:
                        if kind == OPENED:
                            proof = loop.call_later(_SHORTEST_WATCH, self._working)
                            continue
                        version = obj["metadata"]["resourceVersion"]
                        if kind == "BOOKMARK":
                            continue
                        began = time.monotonic()
                        if kind == "DELETED" or not self.keeps(obj):
                            self.sink.drop(obj)
                        else:
                            self.sink.put(obj)
                        # Events that are already buffered arrive with no turn for other work.
                        if time.monotonic() - began > _SLOW_EVENT:
                            await asyncio.sleep(0)
            except UnreachableError as error:
                # Load balancers cut idle streams. Resume those, unless reconnecting fails too.
                if proof is None or isinstance(error, TimedOutError | InvalidReplyError):
                    raise
            finally:
                if proof:
                    proof.cancel()
            if proof is None or loop.time() < proof.when():
                raise UnreachableError(f"the watch on {self.resource.name} ended at once")

    def _working(self) -> None:
        self._failures = 0
        self.sink.recovered()

    def _note(self, error: RequestError) -> None:
        """Mark the sink as out of date, and tell it of an error that lasts."""
        # After any outage, list again: a rebuilt server would leave the watch silent.
        self.sink.listing()
        now = asyncio.get_running_loop().time()
        if not self._failures:
            self._failing_since = now
        self._failures += 1
        is_lasting = isinstance(error, LASTING_ERRORS)
        worth_telling = is_lasting or now - self._failing_since > _REPORT_AFTER
        # The text of one cause may vary from try to try, and every object would repeat it.
        if worth_telling and (self.sink.error is None or _code(self.sink.error) != _code(error)):
            server = self.client.transport.server
            log.warning("cannot watch", type=self.resource.name, server=server, error=str(error))
            self.sink.failed(error)


def _is_stored(obj: Json) -> bool:
    """Whether an object can be watched. One that a server computes cannot."""
    return bool(obj["metadata"].get("uid") and obj["metadata"].get("resourceVersion"))


def _code(error: RequestError) -> int | None:
    return error.code if isinstance(error, ApiError) else None
