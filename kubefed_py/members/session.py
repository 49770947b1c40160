"""Everything that runs against a member for as long as it stays ready."""

import asyncio
import time
from collections import defaultdict

from kubefed_py.api import names
from kubefed_py.api.model import seconds
from kubefed_py.api.typeconfig import NAMESPACES_TYPE
from kubefed_py.kube.client import Client
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.ratelimit import TokenBucket
from kubefed_py.kube.tasks import Tasks
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members.capacity import CapacityGauge
from kubefed_py.members.copies import Copies
from kubefed_py.members.gate import Gate
from kubefed_py.members.hostview import HostView
from kubefed_py.members.source import Source, Sources
from kubefed_py.members.writer import Writer
from kubefed_py.objects import Key
from kubefed_py.rules.contents import CopyId
from kubefed_py.rules.plan import Apply
from kubefed_py.rules.status import WAITING, Outcome

CONCURRENT_WRITES = 24
_RECENTLY = 1.0

_Item = tuple[Copies, Key]


class Session:
    """One queue and one watch per type, shared with no other member."""

    def __init__(
        self,
        name: str,
        client: Client,
        host: HostView,
        sources: Sources,
        openings: TokenBucket,
        tasks: Tasks,
    ) -> None:
        self.name = name
        self.copies: dict[str, Copies] = {}
        self.capacity = CapacityGauge(name, client)
        self.gate = Gate(name, client, host, self.copies, lambda: sources.complete)
        self.restriction: Outcome | None = None
        self.client, self._config, self._namespace = client, host.config, host.served_namespace
        self._shard = host.shard
        self._queue: WorkQueue[_Item] = WorkQueue(
            f"member/{name}",
            self._sync,
            workers=CONCURRENT_WRITES,
            tenant_of=lambda item: item[1].namespace,
        )
        self._openings = openings
        self._tasks = tasks
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._awaiting_namespace: dict[str, set[_Item]] = defaultdict(set)
        self._last_success = 0.0
        for source in sources.values():
            self.attach(source)

    @property
    def blindness(self) -> str | None:
        """Why no type at all can be watched."""
        errors = [copies.watch.error for copies in self.copies.values()]
        return f"no watch works: {errors[0]}" if errors and all(errors) else None

    def restrict(self, restriction: Outcome | None) -> None:
        if restriction != self.restriction:
            self.restriction = restriction
            for copies in self.copies.values():
                copies.resume()

    @property
    def is_progressing(self) -> bool:
        """Whether it is working through its queue, as opposed to hanging or being idle."""
        return time.monotonic() - self._last_success < _RECENTLY

    def attach(self, source: Source) -> None:
        target = source.kind.target
        adopts = self._config.sync_controller.adopt_resources == "Enabled"
        copies = Copies(self, source, Writer(self.client, target, adopts, source.is_hosts_own))
        informer = Informer(
            self.client,
            target,
            copies.watch,
            self._namespace,
            f"{names.MANAGED_LABEL}=true",
            seconds(self._config.controller_duration.cache_sync_timeout),
            self._shard.keeps_namespace if source.kind.is_namespace else self._shard.keeps,
        )
        self.copies[target.name] = copies
        self._watches[target.name] = self._tasks.start(self._watch(informer))

    def detach(self, type_name: str) -> None:
        self._watches.pop(type_name).cancel()
        self.copies.pop(type_name).watch.stop()

    def close(self) -> None:
        self._tasks.cancel()
        self._queue.close()
        self.capacity.close()
        self.gate.close()

    def enqueue(self, copies: Copies, key: Key, *, urgent: bool) -> None:
        self._queue.add((copies, key), urgent=urgent)

    def start_review(self, copies: Copies) -> None:
        self._tasks.start(copies.review())

    def ask_gate(self, copy: CopyId) -> None:
        self.gate.ask(copy)

    def reconsider(self, copy: CopyId) -> None:
        self.gate.reconsider(copy)

    def expects_namespace(self, name: str) -> bool:
        namespaces, key = self.copies.get(NAMESPACES_TYPE), Key("", name)
        if not name or namespaces is None or namespaces.holds(key):
            return False
        intent = namespaces.source.intent(key, self.name)
        return isinstance(intent, Apply) and namespaces.outcome(key, intent) is WAITING

    def wake_with_namespace(self, copies: Copies, key: Key) -> None:
        self._awaiting_namespace[key.namespace].add((copies, key))

    async def _watch(self, informer: Informer) -> None:
        await self._openings.wait()
        await informer.run()

    async def _sync(self, item: _Item) -> Retry | None:
        copies, key = item
        if waiting := self._awaiting_namespace.get(key.namespace):
            waiting.discard(item)
            if not waiting:
                del self._awaiting_namespace[key.namespace]
        retry = await copies.sync(key)
        if retry is None:
            self._last_success = time.monotonic()
            if copies.source.kind.is_namespace:
                for woken in self._awaiting_namespace.pop(key.name, ()):
                    self._queue.add(woken)
        return retry
