"""The host as one caller may see it, at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES
from kubefed_py.delivery.models import DELIVERIES
from kubefed_py.objects import Json, Key, Resource, maps_in
from kubefed_py.plan.render import LAST_APPLIED
from kubefed_py.status.liveness import Liveness

Ref = tuple[Resource, Key]
"""Names an object on the host. It equals the `HostObjectRef` of that object."""

# These may hold a secret, and are most of an object's size.
_DROPPED_FROM_SPEC = {"template", "overrides", "values", "postBuild", "patches", "proxyURL"}


@dataclass(frozen=True)
class HostOverview:
    """The members, types, federated objects and all else that has a status, as `trimmed` objects.

    A tenant's members and types have only what `api/fleet_info.py` publishes.
    """

    objects: Mapping[Ref, Json]
    now: datetime
    """By the host's clock."""
    types: Sequence[FederatedType] = ()
    """Those whose CRDs are installed."""
    config: ConfigSpec = field(default_factory=lambda: ConfigSpec(scope="Cluster"))
    liveness: Liveness = field(default_factory=Liveness)
    system_namespace: str = names.SYSTEM_NAMESPACE
    namespace: str = ""
    """The only one that was read, by request or for lack of rights. "" is all."""
    selector: str = ""
    is_tenant: bool = False
    forbidden: Sequence[str] = ()
    """The kinds that the caller may not list in all that the view covers."""

    def of(self, *resources: Resource) -> dict[Ref, Json]:
        """Return the objects of these types, in order of type, namespace and name."""
        return {ref: obj for each in resources for ref, obj in self._by_type.get(each, [])}

    @cached_property
    def members(self) -> dict[str, Json]:
        """The KubeFedClusters, by name."""
        return {key.name: obj for (_, key), obj in self.of(CLUSTERS).items()}

    @cached_property
    def federated(self) -> dict[Ref, Json]:
        return self.of(*(kind.federated for kind in self.types))

    @property
    def type_configs(self) -> dict[Ref, Json]:
        return self.of(TYPE_CONFIGS)

    @property
    def rollouts(self) -> dict[Ref, Json]:
        return self.of(ROLLOUTS)

    @property
    def deliveries(self) -> dict[Ref, Json]:
        return self.of(*DELIVERIES.values())

    @property
    def policies(self) -> dict[Ref, Json]:
        return self.of(POLICIES, CLUSTER_POLICIES)

    @property
    def preferences(self) -> dict[Ref, Json]:
        return self.of(PREFERENCES)

    @cached_property
    def _by_type(self) -> dict[Resource, list[tuple[Ref, Json]]]:
        found: dict[Resource, list[tuple[Ref, Json]]] = {}
        for ref in sorted(self.objects, key=lambda ref: ref[1]):
            found.setdefault(ref[0], []).append((ref, self.objects[ref]))
        return found


def trimmed(obj: Json, _: Json | None = None) -> Json:
    """Return what a view keeps of an object: no template, values or other place for a secret."""
    metadata = dict(obj["metadata"])
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {k: v for k, v in annotations.items() if k != LAST_APPLIED}
    # What is left of these says when the spec was last edited.
    metadata["managedFields"] = [
        {"time": entry["time"]}
        for entry in maps_in(metadata.get("managedFields"))
        if "time" in entry and "f:spec" in (entry.get("fieldsV1") or ())
    ]
    spec = {k: v for k, v in (obj.get("spec") or {}).items() if k not in _DROPPED_FROM_SPEC}
    head = {part: obj[part] for part in ("apiVersion", "kind")}
    return head | {"metadata": metadata, "spec": spec, "status": obj.get("status") or {}}
