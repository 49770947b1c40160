"""A live connection to one ready member: its watches, and the queue of work for it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Protocol

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import seconds
from kubefed_py.api.typeconfig import NAMESPACES_TYPE
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.tasks import Tasks, poll
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.autoscalers import AutoscalerWatch
from kubefed_py.members.diagnosis import Diagnoser
from kubefed_py.members.host import DesiredState, HostView
from kubefed_py.members.lookups import HealthLookups
from kubefed_py.members.permissions import WritePermissions
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.members.writer import CopyWriter
from kubefed_py.objects import Json, Key, Resource, maps_in
from kubefed_py.plan.data import CopyId, is_definition
from kubefed_py.plan.planner import Apply, Hold
from kubefed_py.status.outcome import Awaiting, Outcome

CONCURRENT_WRITES = 24
_RECENTLY = 1.0
_ESTABLISH_TIMEOUT = 15.0

_Item = tuple[CopyReconciler, Key]


class Gate(Protocol):
    """What every deletion in one member must pass. A feature sets it on the session."""

    def ask(self, copy: CopyId) -> None:
        """Have a removal judged. The answer comes through `CopyReconciler.removal_judged`."""

    def reconsider(self, copy: CopyId) -> None:
        """Hear that a copy has gone or its object has changed, which may free another removal."""

    async def check_recreation(self, target: Resource, live: Json, *, disposable: bool) -> None:
        """Raise BlockedError if deleting the copy, to create it anew, would lose something."""


class Session:
    """One queue, and one watch for each type. It shares nothing with another member."""

    def __init__(
        self, name: str, client: Client, host: HostView, openings: TokenBucket, tasks: Tasks
    ) -> None:
        self.name = name
        self.client = client
        self.tasks = tasks
        self.copies: dict[str, CopyReconciler] = {}
        """By the name of their type."""
        self.gate: Gate | None = None
        self.restriction: Outcome | None = None
        """Why nothing may be written to the member."""
        self.autoscalers = AutoscalerWatch(client, host.served_namespace, tasks)
        self.diagnoser = Diagnoser(name, client)
        self.permissions = WritePermissions(
            client, tasks, self._namespaces_in_use, lambda: host.cluster_changed(name)
        )
        self.crd_written = asyncio.Event()
        """Set when a CRD may have been written, for whoever follows the member's APIs."""
        self._host = host
        self._openings = openings
        self._queue: WorkQueue[_Item] = WorkQueue(
            f"member/{name}",
            self._reconcile,
            workers=CONCURRENT_WRITES,
            tenant_of=lambda item: item[1].namespace,
        )
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._awaiting_namespace: dict[str, set[_Item]] = defaultdict(set)
        self._establishing: set[str] = set()
        self._last_success = 0.0

    @property
    def watch_failure(self) -> str | None:
        """Why no type at all can be watched."""
        errors = [copies.cache.error for copies in self.copies.values()]
        return f"no watch works: {errors[0]}" if errors and all(errors) else None

    @property
    def is_progressing(self) -> bool:
        """Whether it is working through its queue, as opposed to hanging or being idle."""
        return time.monotonic() - self._last_success < _RECENTLY

    def restrict(self, restriction: Outcome | None) -> None:
        """Stop all writes for this reason or, with None, start them again."""
        if restriction != self.restriction:
            self.restriction = restriction
            for copies in self.copies.values():
                copies.resync()

    def attach(self, desired: DesiredState) -> None:
        """Start watching and reconciling the copies of one type."""
        host, target = self._host, desired.kind.target
        adopts = host.config.sync_controller.adopts
        writer = CopyWriter(self.client, target, adopts, desired.is_hosts_own)
        copies = self.copies[target.name] = CopyReconciler(self, desired, writer)
        informer = Informer(
            self.client,
            target,
            copies.cache,
            host.served_namespace,
            f"{names.MANAGED_LABEL}=true",
            seconds(host.config.controller_duration.cache_sync_timeout),
            host.shard.keeps_namespace if desired.kind.is_namespace else host.shard.keeps,
        )
        lookups = HealthLookups(self.client, copies, host.served_namespace)
        self._watches[target.name] = self.tasks.start(self._watch(informer, lookups))

    def detach(self, type_name: str) -> None:
        self._watches.pop(type_name).cancel()
        copies = self.copies.pop(type_name)
        copies.cache.stop()
        self.diagnoser.forget(copies)
        self.permissions.forget(type_name)

    def close(self) -> None:
        self.tasks.cancel()
        self._queue.close()
        self.diagnoser.close()

    def enqueue(self, copies: CopyReconciler, key: Key, *, urgent: bool) -> None:
        self._queue.add((copies, key), urgent=urgent)

    def expects_namespace(self, name: str) -> bool:
        """Whether we are about to create this Namespace in the member."""
        namespaces, key = self.copies.get(NAMESPACES_TYPE), Key("", name)
        if not name or namespaces is None or namespaces.holds(key):
            return False
        intent = namespaces.intent(key)
        if not isinstance(intent, Apply):
            return False
        return namespaces.outcome(key, intent).awaiting is Awaiting.ANSWER

    def wake_with_namespace(self, copies: CopyReconciler, key: Key) -> None:
        """Queue the copy again when its Namespace has been written."""
        self._awaiting_namespace[key.namespace].add((copies, key))

    def expects_definition(self, type_name: str) -> bool:
        """Whether we deliver this type's CRD, and the member has yet to get it or to serve it."""
        definitions, key = self.copies.get(CRDS.name), Key("", type_name)
        if definitions is None or definitions.desired.owner(key) is None:
            return False
        intent = definitions.intent(key)
        if isinstance(intent, Apply):
            is_written = definitions.outcome(key, intent).code is None
            return type_name in self._establishing or not is_written
        return isinstance(intent, Hold) and not definitions.holds(key)

    def is_writing_definition(self, type_name: str) -> bool:
        """Whether a write of this type's CRD is queued or under way."""
        definitions, key = self.copies.get(CRDS.name), Key("", type_name)
        if definitions is None or not isinstance(intent := definitions.intent(key), Apply):
            return False
        return definitions.outcome(key, intent).awaiting is Awaiting.ANSWER

    def _namespaces_in_use(self) -> set[str]:
        return {key.namespace for copies in self.copies.values() for key in copies.cache.seen}

    def _definition_written(self, type_name: str) -> None:
        copies = self.copies.get(type_name)
        if copies and not copies.usable and type_name not in self._establishing:
            self._establishing.add(type_name)
            self.tasks.start(self._watch_once_served(copies))

    async def _watch_once_served(self, copies: CopyReconciler) -> None:
        """Start a type's watch afresh when its new CRD is served, ahead of the watch's backoff."""
        target = copies.desired.kind.target

        async def is_served() -> bool:
            with suppress(RequestError):
                listed = maps_in((await self.client.read(target.root)).get("resources"))
                return any(each.get("name") == target.plural for each in listed)
            return False

        with suppress(TimeoutError):
            await poll(is_served, _ESTABLISH_TIMEOUT)
        self._establishing.discard(target.name)
        if self.copies.get(target.name) is copies and not copies.usable:
            self.detach(target.name)
            self.attach(copies.desired)

    async def _watch(self, informer: Informer, lookups: HealthLookups) -> None:
        await self._openings.wait()
        await lookups.run_beside(informer)

    async def _reconcile(self, item: _Item) -> RequeueAfter | None:
        copies, key = item
        if waiting := self._awaiting_namespace.get(key.namespace):
            waiting.discard(item)
            if not waiting:
                del self._awaiting_namespace[key.namespace]
        requeue = await copies.reconcile(key)
        if requeue is None:
            self._last_success = time.monotonic()
            if is_definition(copies.desired.kind.target):
                self.crd_written.set()
            if copies.desired.kind.is_namespace:
                for woken in self._awaiting_namespace.pop(key.name, ()):
                    self._queue.add(woken)
            elif copies.desired.kind.name == CRDS.name and copies.stays(key):
                self._definition_written(key.name)
        return requeue
