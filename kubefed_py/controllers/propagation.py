"""Runs one federated type: plans its objects, guards them with a finalizer, and alerts members."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.ledger import Entry, Ledger
from kubefed_py.controllers.servicestatus import ServiceStatusWriter
from kubefed_py.controllers.status import StatusWriter
from kubefed_py.controllers.surroundings import Surroundings
from kubefed_py.controllers.sweep import Sweep, Test
from kubefed_py.controllers.ties import Ties
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.refusals import outlined
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key, dig
from kubefed_py.rules.observed import Observed
from kubefed_py.rules.plan import Apply, Intent
from kubefed_py.rules.reach import Change
from kubefed_py.rules.removals import Removal
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.status import SUSPENDED, Outcome
from kubefed_py.telemetry import metrics

_WORKERS = 24
# Longer than a write that was already on its way can take.
_BURIAL = 120.0


class Propagator:
    """The `Source` of one type. Nothing here ever awaits a member."""

    def __init__(
        self,
        host: Host,
        kind: FederatedType,
        roster: Roster,
        surroundings: Surroundings,
        ties: Ties,
        health_changed: Callable[[], None],
    ) -> None:
        self.kind, self.surroundings, self._ties = kind, surroundings, ties
        status_type = host.service_status_type(kind)
        self.keeps_status = host.collects_raw_status(kind) or status_type is not None
        self.store: Store[Snapshot] = Store(
            partial(Snapshot.read, kind), self._object_changed, self._store_health_changed
        )
        self.started = False
        self._host, self._roster, self._health_changed = host, roster, health_changed
        self.ledger = Ledger(host, kind, self.store, roster, surroundings, ties.rollouts.records)
        self._status = StatusWriter(host, kind, self.store, self.ledger, roster, self._remarks)
        self._queue: WorkQueue[Key] = WorkQueue(
            f"propagation/{kind.name}",
            self._reconcile,
            workers=max(_WORKERS, host.config.sync_controller.max_concurrent_reconciles),
            tenant_of=lambda key: key.namespace,
        )
        self._sweep = Sweep(kind.name, self.store.items, partial(self._queue.add, urgent=False))
        self._edited: set[Key] = set()
        self._may_start = asyncio.Event()
        self._service_status = (
            ServiceStatusWriter(host, kind, status_type, self.store, roster)
            if status_type
            else None
        )
        self._followers = [f for f in (surroundings.scheduler, self._service_status) if f]

    async def run(self) -> None:
        informer = self._host.informer(self.kind.federated, self.store)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(informer.run())
                await self._start()
                if self._service_status:
                    group.create_task(self._service_status.run())
        finally:
            self.started = False
            for obj in self.store.items.values():
                _count_copies(obj, None)
            self._roster.detach(self)
            self._ties.leave(self)
            self._queue.close()
            self._sweep.close()
            self._status.close()

    async def _start(self) -> None:
        await self._may_start.wait()
        # Plans come before members' lists, so that each copy is judged as it streams past.
        for key in list(self.store.items):
            if obj := self.store.items.get(key):
                with suppress(Exception):  # the queue meets it again, and holds up no other for it
                    self.ledger.replan(obj)
            await asyncio.sleep(0)
        self.started = True
        self._ties.join(self)
        self._roster.attach(self)
        self._members_changed(lambda _: True)
        # What was edited while no controller listened goes ahead of the resync.
        for key, obj in self.store.items.items():
            if obj.status.get("observedGeneration") != obj.generation:
                self.revisit(key)
        self._health_changed()

    def intent(self, key: Key, member: str) -> Intent:
        return self.ledger.intent(self.kind.federated_key(key), member)

    def restriction(
        self, key: Key, member: str, intent: Intent, seen: Observed | None
    ) -> Outcome | None:
        obj = self.owner(key)
        if obj and obj.order.suspended:
            return SUSPENDED
        if obj and obj.order.depends_on and isinstance(intent, Apply):
            return self._ties.dependencies.obstacle(self, obj, member, intent.copy, seen)
        return None

    def owner(self, key: Key) -> Snapshot | None:
        return self.store.items.get(self.kind.federated_key(key))

    def removal(self, key: Key, member: str, seen: Observed) -> Removal:
        return self.ledger.removal(self.kind.federated_key(key), member, seen)

    def is_moving_from(self, key: Key, member: str) -> bool:
        return self.ledger.is_moving_from(self.kind.federated_key(key), member)

    def reported_code(self, key: Key, member: str) -> str | None:
        obj = self.owner(key)
        return obj.reported(member).get("status") if obj else None

    @property
    def is_catching_up(self) -> bool:
        current = self.store.current and self.surroundings.are_current
        return not (current or self.store.error or any(e for _, e in self.surroundings.errors()))

    def replan(self, key: Key) -> None:
        if obj := self.owner(key):
            self.ledger.replan(obj)

    async def is_hosts_own(self, key: Key, uid: str) -> bool:
        if not self.kind.is_namespace:
            return False
        return bool(dig(await self._host.client.find(NAMESPACES, key), "metadata", "uid") == uid)

    def copy_changed(self, key: Key, member: str) -> None:
        owner = self.kind.federated_key(key)
        if owner in self.store.items:
            self._status.copy_changed(owner, member)
            self._tell_followers(owner)
            # A member that the object is leaving may be waiting for this one.
            is_applied = isinstance(self.ledger.intent(owner, member), Apply)
            if not is_applied or self.ledger.is_leaving_any(owner):
                self._queue.add(owner)

    def member_changed(self, member: str) -> None:
        self._members_changed(partial(self.ledger.concerns, member))

    def fleet_changed(self, change: Change) -> None:
        self._members_changed(partial(self.ledger.is_reached, change))

    def revisit(self, key: Key) -> None:
        if self.started and key in self.store.items:
            self._edited.add(key)
            self._queue.add(key)

    def namespace_changed(self, namespace: str) -> None:
        for key in self.ledger.in_namespace(namespace) if self.started else ():
            self._queue.add(key, urgent=False)

    def resume(self) -> None:
        if self.store.synced.is_set() and self.surroundings.have_heard:
            self._may_start.set()
        if self.started:
            self._sweep.ask(lambda _: True)
            for _, copies in self._roster.copies(self.kind.name):
                copies.resume()

    def _store_health_changed(self) -> None:
        self.resume()
        self._health_changed()

    def _members_changed(self, is_concerned: Test) -> None:
        if self.started:
            self._sweep.ask(is_concerned)
        for follower in self._followers:
            follower.members_changed()

    def _object_changed(self, key: Key, old: Snapshot | None, new: Snapshot | None) -> None:
        _count_copies(old, new)
        if not self.started:
            if new is None:
                self.ledger.drop(key)
        elif old is None or new is None or old.inputs != new.inputs:
            if new:
                self.ledger.forget_burial(key)
            elif old and self.ledger.bury(old):
                asyncio.get_running_loop().call_later(_BURIAL, self._end_burial, key)
            self._edited.add(key)
            self._queue.add(key)
            self._ties.dependencies.edited(self, key)
        elif (old.recorded, old.finalizers, old.record_mark) != (
            new.recorded,
            new.finalizers,
            new.record_mark,
        ):
            self._queue.add(key)
        else:
            self._status.object_changed(key, urgent=False)
            self._ties.object_changed(self, key)  # health can also change by time alone

    def _end_burial(self, key: Key) -> None:
        self.ledger.forget_burial(key)
        self._queue.add(key, urgent=False)

    async def _reconcile(self, key: Key) -> None:
        urgent = key in self._edited
        self._edited.discard(key)
        obj = self.store.items.get(key)
        if obj is None:
            self._let_go(key)
            return
        entry = self.ledger.replan(obj)
        # Members that are already recorded need not wait for the host's answer.
        self._alert(obj, entry, urgent)
        try:
            if obj.terminating:
                await self._finalize(obj, entry)
            elif await self._record(obj, entry):
                self._alert(obj, entry, urgent)
        finally:
            self._report(key, urgent=urgent)

    def _report(self, key: Key, *, urgent: bool) -> None:
        self._status.object_changed(key, urgent=urgent)
        self._tell_followers(key)

    def _tell_followers(self, key: Key) -> None:
        for follower in self._followers:
            follower.object_changed(key)
        self._ties.object_changed(self, key)

    def _remarks(self, obj: Snapshot) -> tuple[str, ...]:
        """A broken order is worth knowing before it holds back a change."""
        is_known = obj.order.depends_on and self._roster.sources.complete
        fault = is_known and self._ties.dependencies.fault(self, obj.key)
        return (fault.message,) if fault else ()

    def _alert(self, obj: Snapshot, entry: Entry, urgent: bool) -> None:
        involved, key = self.ledger.involved(obj, entry.plan), self.kind.copy_key(obj.key)
        for name, copies in self._roster.copies(self.kind.name) if entry.plan.fleet else ():
            if name in involved:
                copies.look(key, urgent=urgent)
            else:
                copies.forget(key)

    def _let_go(self, key: Key) -> None:
        self.ledger.drop(key)
        self._status.forget(key)
        self._report(key, urgent=False)
        copy_key = self.kind.copy_key(key)
        if self.kind.federated_key(copy_key) == key:  # a misnamed FederatedNamespace had no copies
            for _, copies in self._roster.copies(self.kind.name):
                copies.forget(copy_key)
                copies.look(copy_key, urgent=False)

    async def _record(self, obj: Snapshot, entry: Entry) -> bool:
        """Note on the object which members may hold a copy. Return whether that took a write."""
        if (annotations := self.ledger.to_record(obj, entry)) is None:
            return False
        metadata: Json = {"annotations": annotations}
        if not obj.has_finalizer:
            metadata["finalizers"] = [*obj.finalizers, names.SYNC_FINALIZER]
            entry.guarded_at = time.monotonic()
        try:
            await self._patch(obj, metadata)
        except ApiError as error:
            if error.code != 409:
                entry.record_error = f"waits for the finalizer, which the host refuses: {error}"
                warn = self._host.events.warn
                warn(self.kind.federated, obj.key, obj.uid, "EnsureFinalizerError", str(error))
            raise
        entry.record_error = None
        return True

    async def _finalize(self, obj: Snapshot, entry: Entry) -> None:
        if obj.has_finalizer and not self.ledger.outcomes(obj, entry):
            rest = [each for each in obj.finalizers if each != names.SYNC_FINALIZER]
            await self._patch(obj, {"finalizers": rest})

    async def _patch(self, obj: Snapshot, metadata: Json) -> None:
        """Fails with a conflict if the object is no longer the one that was judged."""
        patch = {"metadata": {**metadata, "resourceVersion": obj.resource_version}}
        try:
            with outlined(when=obj.sensitive):
                self.store.wrote(await self._host.client.patch(self.kind.federated, obj.key, patch))
        except ApiError as error:
            if error.code != 404:
                raise


def _count_copies(old: Snapshot | None, new: Snapshot | None) -> None:
    if old and new and old.status == new.status:
        return
    before, after = _states(old), _states(new)
    for states, change in ((before - after, -1), (after - before, 1)):
        for member, state in states:
            metrics.COPIES.labels(member, state).inc(change)


def _states(obj: Snapshot | None) -> set[tuple[str, str]]:
    entries = obj.status.get("clusters") or [] if obj else []
    return {(entry["name"], entry.get("status") or "Propagated") for entry in entries}
