"""Runs one federated type: plans its objects, gives them a finalizer, and notifies members."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.namespaces import NamespacePlacements
from kubefed_py.controllers.plans import CachedPlan, PlanCache
from kubefed_py.controllers.servicestatus import ServiceStatusWriter
from kubefed_py.controllers.status import StatusWriter
from kubefed_py.errors import some_of
from kubefed_py.kube.errors import ApiError, ConflictError, NotFoundError
from kubefed_py.kube.metadata import Annotations, set_finalizer
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import in_turns
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.members.writer import is_hosts_namespace
from kubefed_py.objects import Key
from kubefed_py.plan.affects import MemberChange
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Intent
from kubefed_py.plan.kinds import may_finish
from kubefed_py.redact import publishable
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import SUSPENDED, WAITING, Outcome
from kubefed_py.telemetry import metrics

_WORKERS = 24
# Longer than a write that was already on its way can take.
_TOMBSTONE_LIFE = 120.0

_Test = Callable[[FederatedObject], bool]


class StartedTypes(dict[str, "Propagator"]):
    """The types whose objects have been listed and planned, by name."""

    complete = False
    """Whether every type has started, or is known not to."""

    def of_kind(self, kind: str, key: Key) -> "Propagator | None":
        """Return the type of this Federated* kind that has the object."""
        of_kind = (each for each in self.values() if each.kind.federated.kind == kind)
        return next((each for each in of_kind if key in each.store.items), None)

    def revisit(self, type_name: str, key: Key) -> None:
        if propagator := self.get(type_name):
            propagator.revisit(key)


class Propagator:
    """The controller of one federated type, and the members' `DesiredState` for it.

    Nothing here ever awaits a member.
    """

    def __init__(
        self,
        host: Host,
        kind: FederatedType,
        registry: MemberRegistry,
        namespaces: NamespacePlacements | None,
        features: Sequence[Feature],
        started_types: StartedTypes,
        watch_changed: Callable[[], None],
    ) -> None:
        self.kind = kind
        self.namespaces = namespaces
        self.store: Store[FederatedObject] = Store(
            partial(FederatedObject.read, kind), self._object_changed, self._store_watch_changed
        )
        self.plans = PlanCache(host, kind, self.store, registry, namespaces, features)
        self.started = False
        status_type = host.service_status_type(kind)
        self.keeps_status = host.collects_raw_status(kind) or status_type is not None
        self._host = host
        self._registry = registry
        self._features = features
        self._started_types = started_types
        self._watch_changed = watch_changed
        self._records_runs = may_finish(kind.target)
        self._status = StatusWriter(host, kind, self.store, self.plans, registry, self._warnings)
        self._service_status = (
            ServiceStatusWriter(host, kind, status_type, self.store, registry)
            if status_type
            else None
        )
        self._queue: WorkQueue[Key] = WorkQueue(
            f"propagation/{kind.name}",
            self._reconcile,
            workers=max(_WORKERS, host.config.sync_controller.max_concurrent_reconciles),
            tenant_of=lambda key: key.namespace,
        )
        self._scans: WorkQueue[None] = WorkQueue(f"sweep/{kind.name}", self._scan, workers=1)
        self._scan_tests: list[_Test] = []
        self._edited: set[Key] = set()
        self._former_copies: dict[Key, set[Key]] = {}
        """By federated object: the keys that its copies had before the changes that are queued."""
        self._may_start = asyncio.Event()
        self._type_warnings: tuple[str, ...] = ()

    async def run(self) -> None:
        informer = self._host.informer(self.kind.federated, self.store)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(informer.run())
                await self._start()
                if self._service_status:
                    group.create_task(self._service_status.run())
        finally:
            self._stop()

    async def _start(self) -> None:
        await self._may_start.wait()
        # Plans come before members' lists, so that each copy is judged as it streams past.
        for key in list(self.store.items):
            if obj := self.store.items.get(key):
                self.plans.try_replan(obj)
            await asyncio.sleep(0)
        self.started = True
        self._started_types[self.kind.name] = self
        for feature in self._features:
            feature.type_started(self)
        self._registry.attach(self)
        self._members_changed(lambda _: True)
        # What was edited while no controller listened goes ahead of the resync.
        for key, obj in self.store.items.items():
            if obj.status.get("observedGeneration") != obj.generation:
                self.revisit(key)
        self._watch_changed()

    def _stop(self) -> None:
        self.started = False
        for obj in self.store.items.values():
            _count_copies(obj, None)
        self._registry.detach(self)
        if self._started_types.get(self.kind.name) is self:
            del self._started_types[self.kind.name]
            for feature in self._features:
                feature.type_stopped(self)
                feature.types_changed()
        self._queue.close()
        self._scans.close()
        self._status.close()

    # What members ask and report. See `DesiredState`.

    def intent(self, key: Key, member: str) -> Intent:
        return self.plans.intent(key, member)

    def restriction(
        self, key: Key, member: str, intent: Intent, seen: Observed | None
    ) -> Outcome | None:
        if (obj := self.owner(key)) is None:
            return None
        if obj.order.suspended:
            return SUSPENDED
        if not isinstance(intent, Apply):
            return None
        if not self.plans.current(obj):
            return WAITING  # the plan is of an earlier spec, which may never have been meant to go
        for feature in self._features:
            if restriction := feature.restriction(self, obj, member, intent, seen):
                return restriction
        return None

    def owner(self, key: Key) -> FederatedObject | None:
        obj = self.store.items.get(self.kind.federated_key(key))
        return obj if obj and obj.copy_key == key else None

    def expects_copies(self, member: str) -> bool:
        objects = self.store.items.values()
        return any(member in group for obj in objects for group in self.plans.expected_in(obj))

    async def is_hosts_own(self, key: Key, uid: str) -> bool:
        return await is_hosts_namespace(self._host.client, self.kind, key, uid)

    def adopted(self, key: Key, member: str, deployers: list[str]) -> None:
        if obj := self.owner(key):
            earlier = f" from {some_of(deployers)}" if deployers else ""
            message = publishable(f"adopted {self.kind.target.kind} {key} in {member}{earlier}")
            self._host.events.warn(
                self.kind.federated, obj.key, obj.uid, "Adopted", message, normal=True
            )

    def copy_changed(self, key: Key, member: str) -> None:
        if (obj := self.owner(key)) is None:
            return
        owner = obj.key
        self._status.copy_changed(owner, member)
        self._announce(owner)
        # A member that the object is leaving may be waiting for this one.
        is_leaving_any = (cached := self.plans.get(owner)) and cached.leaving
        is_applied = isinstance(self.plans.intent(key, member), Apply)
        if not is_applied or self._records_runs or is_leaving_any:
            self._queue.add(owner)

    def member_changed(self, member: str) -> None:
        self._members_changed(partial(self.plans.concerns, member))

    def fleet_changed(self, change: MemberChange) -> None:
        self._members_changed(partial(self.plans.is_affected, change))

    def resume(self) -> None:
        if all(watch.has_synced for watch in self.plans.watches):
            self._may_start.set()
        if self.started:
            self._queue_matching(lambda _: True)
            for _, copies in self._registry.copies(self.kind.name):
                copies.resync()

    # What puts an object on the queue.

    def revisit(self, key: Key) -> None:
        """Plan the object again, and act on that as promptly as on an edit."""
        if self.started and key in self.store.items:
            self._edited.add(key)
            self._queue.add(key)

    def warn_all(self, warning: str | None) -> None:
        """Put a warning into the status of every object, or with None, take it out."""
        before, self._type_warnings = self._type_warnings, (warning,) if warning else ()
        if self.started and before != self._type_warnings:
            self._queue_matching(lambda _: True)

    def namespace_changed(self, namespace: str) -> None:
        if self.started:
            for key in self.plans.in_namespace(namespace):
                self._queue.add(key, urgent=False)

    def _queue_matching(self, test: _Test) -> None:
        """Queue, soon, each object that passes the test. Tests that come together share a scan."""
        self._scan_tests.append(test)
        self._scans.add(None)

    async def _scan(self, _: None) -> None:
        tests, self._scan_tests = self._scan_tests, []
        async for key in in_turns(list(self.store.items)):
            if (obj := self.store.items.get(key)) and any(test(obj) for test in tests):
                self._queue.add(key, urgent=False)

    def _store_watch_changed(self) -> None:
        self.resume()
        self._watch_changed()

    def _members_changed(self, is_concerned: _Test) -> None:
        if self.started:
            self._queue_matching(is_concerned)
        if self._service_status:
            self._service_status.members_changed()
        for feature in self._features:
            feature.members_changed(self)

    def _object_changed(
        self, key: Key, old: FederatedObject | None, new: FederatedObject | None
    ) -> None:
        """Hear from the host's watch. An edit is queued as urgent, and our own status is not."""
        _count_copies(old, new)
        if not self.started:
            if new is None:
                self.plans.drop(key)
        elif old is None or new is None or old.inputs != new.inputs:
            if old:
                self._former_copies.setdefault(key, set()).add(old.copy_key)
            if new:
                self.plans.drop_tombstone(key)
            elif old and self.plans.add_tombstone(old):
                asyncio.get_running_loop().call_later(_TOMBSTONE_LIFE, self._expire_tombstone, old)
            self._edited.add(key)
            self._queue.add(key)
            for feature in self._features:
                feature.object_edited(self, key)
        elif _bookkeeping(old) != _bookkeeping(new):
            self._queue.add(key)
        else:
            self._status.stored_changed(old, new)
            self._announce(key)  # health can also change by time alone

    def _expire_tombstone(self, obj: FederatedObject) -> None:
        self.plans.drop_tombstone(obj.key, obj.uid)
        self._former_copies.setdefault(obj.key, set()).add(obj.copy_key)
        self._queue.add(obj.key, urgent=False)

    # Reconciling one object.

    async def _reconcile(self, key: Key) -> None:
        """Plan the object, record its members on it, notify them, and queue its status."""
        urgent = key in self._edited
        self._edited.discard(key)
        self._let_go(key)
        obj = self.store.items.get(key)
        if obj is None:
            self._forget(key)
            return
        cached = self.plans.replan(obj)
        self._registry.watch(self.kind.name, set().union(*self.plans.expected_in(obj)))
        # Members that are already recorded need not wait for the host's answer.
        self._notify_members(obj, cached, urgent)
        try:
            if obj.terminating:
                await self._finalize(obj, cached)
            elif await self._record(obj, cached):
                self._notify_members(obj, cached, urgent)
        finally:
            self._report(key, urgent=urgent)

    def _report(self, key: Key, *, urgent: bool) -> None:
        self._status.object_changed(key, urgent=urgent)
        self._announce(key)

    def _announce(self, key: Key) -> None:
        """Tell whoever follows the object that its plan or an outcome may be different."""
        if self._service_status:
            self._service_status.object_changed(key)
        for feature in self._features:
            feature.object_changed(self, key)

    def _warnings(self, obj: FederatedObject) -> tuple[str, ...]:
        lines = (line for feature in self._features for line in feature.warnings(self, obj))
        return (*self._type_warnings, *lines)

    def _notify_members(self, obj: FederatedObject, cached: CachedPlan, urgent: bool) -> None:
        """Hand the object over to each member that is involved with it."""
        involved, key = self.plans.involved(obj, cached.plan), obj.copy_key
        for name, copies in self._registry.copies(self.kind.name) if cached.plan.fleet else ():
            if name in involved:
                copies.notify(key, urgent=urgent)
            else:
                copies.forget(key)

    def _forget(self, key: Key) -> None:
        """Drop all that is known of a deleted object."""
        self.plans.drop(key)
        self._status.forget(key)
        self._report(key, urgent=False)

    def _let_go(self, key: Key) -> None:
        """Have members look at the copies that were this object's, and now have no owner."""
        for copy_key in self._former_copies.pop(key, ()):
            # A misnamed FederatedNamespace had no copies.
            if self.owner(copy_key) or self.kind.federated_key(copy_key) != key:
                continue
            for _, copies in self._registry.copies(self.kind.name):
                copies.forget(copy_key)
                copies.notify(copy_key, urgent=False)

    async def _record(self, obj: FederatedObject, cached: CachedPlan) -> bool:
        """Note on the object which members may hold a copy. Return whether that took a write."""
        vacated = self.plans.vacated(obj, cached.plan)
        if left := vacated & obj.recorded:
            cached.former |= left
        if (annotations := self.plans.annotations(obj, cached, vacated)) is None:
            return False
        if not obj.has_finalizer:
            cached.finalizer_asked_at = time.monotonic()
        try:
            await self._set_finalizer(obj, present=True, annotations=annotations)
        except ConflictError:
            raise
        except ApiError as error:
            cached.finalizer_error = f"waits for the finalizer, which the host refuses: {error}"
            warn = self._host.events.warn
            warn(self.kind.federated, obj.key, obj.uid, "EnsureFinalizerError", str(error))
            raise
        cached.finalizer_error = None
        return True

    async def _finalize(self, obj: FederatedObject, cached: CachedPlan) -> None:
        """Remove our finalizer once no member has anything left to do."""
        if obj.has_finalizer and not self.plans.outcomes(obj, cached):
            await self._set_finalizer(obj, present=False)

    async def _set_finalizer(
        self, obj: FederatedObject, *, present: bool, annotations: Annotations | None = None
    ) -> None:
        """Add or remove our finalizer. Raise ConflictError if `obj` is no longer current."""
        client, resource = self._host.client, self.kind.federated
        judged = resource.manifest(
            obj.key, {"resourceVersion": obj.resource_version, "finalizers": obj.finalizers}
        )
        with suppress(NotFoundError), redacted(when=obj.sensitive):
            written = await set_finalizer(
                client,
                resource,
                judged,
                names.SYNC_FINALIZER,
                present=present,
                annotations=annotations,
            )
            if written:
                self.store.wrote(written)


def _bookkeeping(obj: FederatedObject) -> object:
    """Return what we store in an object's metadata, and put back if it is lost."""
    return obj.recorded, obj.finalizers, obj.record_annotation


def _count_copies(old: FederatedObject | None, new: FederatedObject | None) -> None:
    """Update the metric of copies by member and state."""
    if old and new and old.status == new.status:
        return
    before, after = _states(old), _states(new)
    for states, change in ((before - after, -1), (after - before, 1)):
        for member, state in states:
            metrics.COPIES.add(member, state, change)


def _states(obj: FederatedObject | None) -> set[tuple[str, str]]:
    entries = obj.status.get("clusters") or [] if obj else []
    return {(entry["name"], entry.get("status") or "Propagated") for entry in entries}
