"""A live connection to one ready member: its watches, and the queue of work for it."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Protocol

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import seconds
from kubefed_py.api.typeconfig import NAMESPACES_TYPE
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError, TypeNotServedError
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.tasks import Tasks, Turns, poll
from kubefed_py.kube.workqueue import RequeueAfter, WorkerBudget, WorkQueue
from kubefed_py.members.autoscalers import AutoscalerWatch
from kubefed_py.members.diagnosis import Diagnoser
from kubefed_py.members.host import DesiredState, HostView
from kubefed_py.members.lookups import HealthLookups
from kubefed_py.members.permissions import WritePermissions
from kubefed_py.members.reads import ReadQueue
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.members.unwatched import Listed, UnwatchedTypes, in_shard
from kubefed_py.members.writer import CopyWriter
from kubefed_py.objects import Json, Key, Resource, maps_in
from kubefed_py.plan.data import CopyId, is_definition
from kubefed_py.plan.intents import Apply, Hold
from kubefed_py.status.outcome import Awaiting, Outcome

CONCURRENT_WRITES = 24
LINGER = 120.0
"""How long a watch stays at least, once the member is no longer expected to hold a copy."""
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


class FleetLimits(NamedTuple):
    """The limits that all members share."""

    openings: TokenBucket
    """For first probes, and the first lists of watched types."""
    lists: TokenBucket
    """For the lists of unwatched types, which may not delay those."""
    writes: WorkerBudget
    """Each write that is under way takes a connection, and that takes memory."""
    turns: Turns
    """For the start of each write, watch, list and probe."""


class Session:
    """One queue, and a watch for each type of which the member may hold a copy."""

    def __init__(
        self, name: str, client: Client, host: HostView, limits: FleetLimits, tasks: Tasks
    ) -> None:
        self.name = name
        self.client = client
        self.tasks = tasks
        self.reads = ReadQueue(tasks, limits.turns)
        self.copies: dict[str, CopyReconciler] = {}
        """Of each watched type, by its name."""
        self.unwatched = UnwatchedTypes(name, client, host, self._await_list, self.watch)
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
        self._limits = limits
        self._queue: WorkQueue[_Item] = WorkQueue(
            f"member/{name}",
            self._reconcile,
            workers=CONCURRENT_WRITES,
            tenant_of=lambda item: item[1].namespace,
            budget=limits.writes,
        )
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._awaiting_namespace: dict[str, set[_Item]] = defaultdict(set)
        self._establishing: set[str] = set()
        self._last_success = 0.0
        self._unused: set[str] = set()
        """The watched types that nothing has needed since they were last checked."""
        tasks.start(self.unwatched.run())
        tasks.start(self._end_unused_watches())

    @property
    def watch_failure(self) -> str | None:
        """Why no type at all can be watched."""
        errors = [copies.cache.error for copies in self.copies.values()]
        is_blind = errors and all(errors) and not self._untried()
        return f"no watch works: {errors[0]}" if is_blind else None

    @property
    def is_progressing(self) -> bool:
        """Whether it is working through its queue, or we are too busy to tell that it hangs."""
        return time.monotonic() - self._last_success < _RECENTLY or self._limits.turns.are_awaited

    def restrict(self, restriction: Outcome | None) -> None:
        """Stop all writes for this reason or, with None, start them again."""
        if restriction != self.restriction:
            self.restriction = restriction
            for copies in self.copies.values():
                copies.resync()
            for desired in self.unwatched.types:
                desired.member_changed(self.name)

    def attach(self, desired: DesiredState) -> None:
        """Serve one type. It is watched at once only if the member is expected to hold copies."""
        if desired.expects_copies(self.name):
            self._start_watch(desired)
        else:
            self.unwatched.add(desired)
            desired.member_changed(self.name)

    def detach(self, type_name: str) -> None:
        if type_name in self.unwatched:
            self.unwatched.pop(type_name)
        else:
            self._end_watch(type_name)

    def watch(self, type_name: str) -> None:
        """Watch a type from now on, or for a while longer."""
        self._unused.discard(type_name)
        if listed := self.unwatched.listed(type_name):
            self._start_watch(self.unwatched.pop(type_name), was_empty=listed is Listed.NO_COPY)

    def watch_changed(self) -> None:
        """If every watch fails, try the other types, to learn whether the member is of any use."""
        if _all_fail(self.copies.values()):
            for type_name in self._untried():
                self.watch(type_name)

    def is_empty(self, type_name: str) -> bool:
        """Whether a list found no copy of the type, and no watch has said more since."""
        if copies := self.copies.get(type_name):
            return copies.is_presumed_empty
        return self.unwatched.listed(type_name) is Listed.NO_COPY

    def close(self) -> None:
        self.tasks.cancel()
        self._queue.close()
        self.diagnoser.close()

    def enqueue(self, copies: CopyReconciler, key: Key, *, urgent: bool) -> None:
        self._queue.add((copies, key), urgent=urgent)

    async def give_way(self) -> None:
        """Let the writes that are ready, in any member, start first."""
        await self._limits.turns.give_way()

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

    def stop_waiting(self, copies: CopyReconciler, key: Key) -> None:
        """Undo `wake_with_namespace`."""
        if waiting := self._awaiting_namespace.get(key.namespace):
            waiting.discard((copies, key))
            if not waiting:
                del self._awaiting_namespace[key.namespace]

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

    async def _await_list(self) -> None:
        await self._limits.lists.wait()
        await self._limits.turns.take()

    def _namespaces_in_use(self) -> set[str]:
        return {key.namespace for copies in self.copies.values() for key in copies.cache.seen}

    def _start_watch(self, desired: DesiredState, *, was_empty: bool = False) -> None:
        host, target = self._host, desired.kind.target
        adopts = host.config.sync_controller.adopts
        writer = CopyWriter(self.client, target, adopts, desired.is_hosts_own)
        copies = CopyReconciler(self, desired, writer, was_empty=was_empty)
        informer = Informer(
            self.client,
            target,
            copies.cache,
            host.served_namespace,
            names.MANAGED_SELECTOR,
            seconds(host.config.controller_duration.cache_sync_timeout),
            in_shard(host, desired),
        )

        async def run() -> None:
            if not was_empty:  # otherwise an edit waits for it
                await self._limits.openings.wait()
            await self._limits.turns.take()
            await HealthLookups(self.client, copies, host.served_namespace).run_beside(informer)

        self.copies[target.name], self._watches[target.name] = copies, self.tasks.start(run())

    def _end_watch(self, type_name: str) -> None:
        self._watches.pop(type_name).cancel()
        self._unused.discard(type_name)
        copies = self.copies.pop(type_name)
        copies.cache.stop()
        for key in copies.attempts:
            self.stop_waiting(copies, key)
        self.diagnoser.forget(copies)
        self.permissions.forget(type_name)

    async def _end_unused_watches(self) -> None:
        """End each watch that two checks in a row find unused, with no call for it in between."""
        while True:
            await asyncio.sleep(LINGER * random.uniform(1, 1.25))
            for name, copies in list(self.copies.items()):
                if not self._is_unused(copies):
                    self._unused.discard(name)
                elif name not in self._unused:
                    self._unused.add(name)
                else:
                    self._end_watch(name)
                    listed = Listed.NOT_SERVED if copies.cache.error else Listed.NO_COPY
                    self.unwatched.add(copies.desired, listed)

    def _is_unused(self, copies: CopyReconciler) -> bool:
        """Whether the member is known to hold no copy of the type, and is expected to hold none."""
        cache = copies.cache
        is_known = isinstance(cache.error, TypeNotServedError) if cache.error else cache.current
        if not is_known or any(seen.ours for seen in cache.seen.values()):
            return False
        others = [each for each in self.copies.values() if each is not copies]
        return not (_all_fail(others) or copies.desired.expects_copies(self.name))

    def _untried(self) -> list[str]:
        """Return the unwatched types for which a watch may work."""
        found = (desired.kind.name for desired in self.unwatched.types)
        return [name for name in found if self.unwatched.listed(name) is not Listed.NOT_SERVED]

    def _definition_written(self, type_name: str) -> None:
        if self.unwatched.listed(type_name) in (Listed.NOT_YET, Listed.NOT_SERVED):
            self.watch(type_name)  # objects of the type usually follow their CRD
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
            self._end_watch(target.name)
            self._start_watch(copies.desired)

    async def _reconcile(self, item: _Item) -> RequeueAfter | None:
        copies, key = item
        await self._limits.turns.take()
        self.stop_waiting(copies, key)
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


def _all_fail(watched: Collection[CopyReconciler]) -> bool:
    """Whether each of these watches fails, and not just because its type is not served."""
    errors = [copies.cache.error for copies in watched]
    return all(errors) and not all(isinstance(error, TypeNotServedError) for error in errors)
