"""What every controller needs of the host cluster."""

from collections.abc import Collection
from dataclasses import dataclass, field

from kubefed_py.api.config import RAW_STATUS_COLLECTION, ConfigSpec
from kubefed_py.api.shards import Shard
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.client import Client
from kubefed_py.kube.events import Events
from kubefed_py.kube.informer import Informer, Sink
from kubefed_py.objects import Resource


@dataclass(frozen=True)
class Host:
    """The host's client, and the settings that this process runs with."""

    client: Client
    events: Events
    system_namespace: str
    config: ConfigSpec
    allowed_plugins: Collection[str] = ()
    """The commands that a member's stored kubeconfig may run."""
    shard: Shard = field(default_factory=Shard)

    def informer(self, resource: Resource, sink: Sink) -> Informer:
        """Return an informer for the objects that this process serves, and no other shard's."""
        return Informer(self.client, resource, sink, self.served_namespace, keeps=self.shard.keeps)

    def collects_raw_status(self, kind: FederatedType) -> bool:
        return kind.collects_status and self.config.enables(RAW_STATUS_COLLECTION)

    def service_status_type(self, kind: FederatedType) -> Resource | None:
        """Return the type in which KubeFed's older way collects a Service's status, if used."""
        wanted = kind.collects_status and kind.name == "services"
        return kind.status if wanted and not self.collects_raw_status(kind) else None

    @property
    def served_namespace(self) -> str:
        return self.config.served_namespace(self.system_namespace)
