"""Keeps a FederatedServiceStatus beside each FederatedService."""

from contextlib import closing
from dataclasses import dataclass

from kubefed_py.api.federated import ServiceInMember
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status.pacing import WINDOW


@dataclass(eq=False)
class ServiceStatusWriter:
    """Collects each Service's status from the members, as KubeFed did."""

    host: Host
    kind: FederatedType
    resource: Resource
    services: Store[FederatedObject]
    registry: MemberRegistry

    def __post_init__(self) -> None:
        self._stored: Store[Json] = Store(
            whole, lambda key, _old, _new: self.object_changed(key), self.members_changed
        )
        self._queue: WorkQueue[Key] = WorkQueue(
            "federatedservicestatus", self._write, workers=8, rest=WINDOW
        )

    async def run(self) -> None:
        with closing(self._queue):
            await self.host.informer(self.resource, self._stored).run()

    def object_changed(self, key: Key) -> None:
        self._queue.add(key)

    def members_changed(self) -> None:
        for key in self.services.items:
            self._queue.add(key, urgent=False)

    async def _write(self, key: Key) -> None:
        service, stored = self.services.items.get(key), self._stored.items.get(key, {})
        if service is None or service.terminating or not self._stored.current:
            return  # Kubernetes deletes it along with its owner
        federated = self.kind.federated
        owner = {"apiVersion": federated.api_version, "kind": federated.kind, "name": key.name}
        owners = [{**owner, "uid": service.uid}]
        before = stored.get("clusterStatus") or []
        entries = self._entries(key, before)
        if stored and (entries, owners) == (before, stored["metadata"].get("ownerReferences")):
            return
        wanted = self.resource.manifest(key, {"ownerReferences": owners}, clusterStatus=entries)
        self._stored.wrote(await self.host.client.apply(self.resource, wanted))

    def _entries(self, key: Key, before: list[Json]) -> list[Json]:
        entries = []
        for name, cluster in sorted(self.registry.clusters.items()):
            if cluster.is_starting(self.kind.name):
                entries += [entry for entry in before if entry["clusterName"] == name]
            elif cluster.session:
                copies = cluster.copies(self.kind.name)
                status = (copies.remote_status(key) if copies else None) or {}
                entries.append(ServiceInMember(cluster_name=name, status=status).to_json())
        return entries
