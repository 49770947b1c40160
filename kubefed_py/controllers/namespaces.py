"""What each namespace's FederatedNamespace allows the objects in it."""

from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.api.choice import Choice
from kubefed_py.api.config import PUSH_RECONCILER
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import (
    NamespacePlacement,
    gives_only_placement,
    read_namespace_placement,
)
from kubefed_py.plan.planner import placement_only_plan
from kubefed_py.status import summary


class _Namespace(NamedTuple):
    placement: NamespacePlacement
    obj: FederatedObject | None
    """The object, if it only gives placement, or if members are chosen for it."""


class NamespacePlacements:
    """The placement of each FederatedNamespace.

    It has a watch of its own, because it holds while Namespaces are not propagated. For the same
    reason, the status of those that only give placement is written here.
    """

    def __init__(
        self,
        host: Host,
        resource: Resource,
        changed: Callable[[str], None],
        watch_changed: Callable[[], None],
    ) -> None:
        self.resource = resource
        self.store: Store[_Namespace] = Store(self._read, self._namespace_changed, watch_changed)
        self._host, self._changed = host, changed
        self._kind = FederatedType(NAMESPACES, resource)
        self._queue: WorkQueue[Key] = WorkQueue("status/placement-only", self._report, workers=1)

    async def run(self) -> None:
        with closing(self._queue):
            await self._host.informer(self.resource, self.store).run()

    def of(self, namespace: str) -> NamespacePlacement:
        found = self.store.items.get(Key(namespace, namespace))
        return found.placement if found else self._placement(namespace, None)

    def stored(self, key: Key) -> FederatedObject | None:
        """Return a FederatedNamespace that only gives placement, or has members chosen for it."""
        found = self.store.items.get(key)
        return found.obj if found and key.name == key.namespace else None

    def _placement(self, namespace: str, obj: Json | None) -> NamespacePlacement:
        return read_namespace_placement(namespace, obj, required=not self._host.served_namespace)

    def _read(self, obj: Json, _: _Namespace | None) -> _Namespace:
        key = Key.of(obj)
        chooses = dig(obj, "spec", "placement", "count") or Choice.read(obj)
        snapshot = FederatedObject.read(self._kind, obj) if chooses or self._reports(key) else None
        return _Namespace(self._placement(key.namespace, obj), snapshot)

    def _reports(self, key: Key) -> bool:
        return gives_only_placement(self._kind, key, self._host.system_namespace)

    def _namespace_changed(self, key: Key, old: _Namespace | None, new: _Namespace | None) -> None:
        if old is None or new is None or old.placement != new.placement:
            self._changed(key.namespace)
        if new and self._reports(key) and self._host.config.enables(PUSH_RECONCILER):
            self._queue.add(key)

    async def _report(self, key: Key) -> None:
        if (obj := self.stored(key)) is None:
            return
        wanted = summary.build(obj, placement_only_plan(obj), {}, datetime.now(UTC))
        if not summary.is_stored(wanted, obj.status):
            with suppress(NotFoundError):
                client = self._host.client
                self.store.wrote(await client.set_status(self.resource, key, obj.uid, wanted))
