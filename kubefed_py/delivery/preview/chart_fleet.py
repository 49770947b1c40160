"""What a command knows of the members that a chart is rendered for."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from kubefed_py.api.model import InvalidError, Model
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.errors import some_of
from kubefed_py.manifests.reader import Document, diagnose
from kubefed_py.objects import Json, Key
from kubefed_py.preview.scenario import Edits, edited_cluster
from kubefed_py.preview.snapshot import HostSnapshot


class _Capabilities(Model):
    """What a chart reads of a KubeFedCluster's status. A file needs no more of it."""

    kubernetes_version: str | None = None
    api_versions: list[str] | None = None


class ChartFleet(NamedTuple):
    """The members that a command knows of."""

    members: list[ChartMember] | None
    """None if there is neither a host nor a KubeFedCluster."""
    joined: Collection[str] = ()
    """Those that the host has. Each other is only in a file."""
    is_published: bool = False
    """Whether the host's come from the ConfigMap for tenants, which lists no APIs."""

    @classmethod
    def of(cls, base: HostSnapshot, edits: Edits, plane: ControlPlane | None) -> "ChartFleet":
        """Return the host's members as the input edits them, and those that it adds."""
        clusters = dict(base.clusters)
        for name, document in edits.clusters.items():
            status = base.clusters[name].get("status") if name in clusters else _status(document)
            key = Key(base.system_namespace, name)
            edited = edited_cluster(clusters.get(name), document.obj, key)
            clusters[name] = edited | {"status": status}
        members = list(map(ChartMember.read, clusters.values()))
        is_published = bool(plane and plane.fleet_info)
        return cls(members if members or plane else None, base.clusters, is_published)

    def is_known(self, member: ChartMember) -> bool:
        """Whether the controller would render for the member, now or once it has joined."""
        if member.name not in self.joined:
            return True
        return bool(member.kube_version) if self.is_published else member.is_probed

    def assumptions(self, members: Collection[ChartMember], *, reads_apis: bool) -> Iterable[str]:
        """Yield where Helm's defaults have stood in for what these members would say."""
        if unknown := [each.name for each in members if not each.kube_version]:
            yield (
                f"is rendered with Helm's default version for {some_of(unknown)}; "
                "give each KubeFedCluster status.kubernetesVersion and status.apiVersions"
            )
        if reads_apis and (unknown := [each.name for each in members if not each.api_versions]):
            why = "tenants may not read" if self.is_published else "the files lack"
            yield (
                f"asks which APIs a member serves, and {why} status.apiVersions of "
                f"{some_of(unknown)}; Helm's defaults stand in, so the result may differ"
            )


def _status(cluster: Document) -> Json:
    try:
        return _Capabilities.parse(cluster.obj.get("status") or {}, "status").to_json()
    except InvalidError as error:
        raise InvalidError(str(diagnose(cluster, error))) from None
