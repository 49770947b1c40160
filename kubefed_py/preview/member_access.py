"""Reaching a member: as the caller if they have a context for it, or else as the controller."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kubefed_py.api.cluster import CLUSTERS, ClusterSpec
from kubefed_py.api.model import seconds
from kubefed_py.controlplane.contexts import contexts_of
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.targets import Members
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.members.access import connection_to
from kubefed_py.members.probe import probe
from kubefed_py.preview import stored as host
from kubefed_py.preview.snapshot import HostSnapshot
from kubefed_py.status.stamps import Stamp, stamp_key


@dataclass(frozen=True)
class MemberAccess:
    """The way to each member, for a command: a kubeconfig context, or the stored credentials."""

    plane: ControlPlane
    snapshot: HostSnapshot
    contexts: Mapping[str, str]
    """By member. One that is not here is reached with the credentials that the host stores."""

    @classmethod
    def as_caller(
        cls, plane: ControlPlane, snapshot: HostSnapshot, pairs: Iterable[str] = ()
    ) -> "MemberAccess":
        """Return access by the `MEMBER=CONTEXT` pairs, and else by contexts named as members."""
        contexts = contexts_of(plane.kubeconfig, snapshot.clusters.values())
        for pair in pairs:
            member, _, context = pair.partition("=")
            if not member or not context:
                raise KubeFedError(f"--member-context: {pair!r} must be MEMBER=CONTEXT")
            snapshot.members([member])
            contexts[member] = plane.kubeconfig.context_name(context)
        return cls(plane, snapshot, contexts)

    async def connection(self, member: str) -> Connection:
        """Return how to connect to the member, or raise with what the caller can do."""
        if member in self.contexts:
            return await self.plane.kubeconfig.connection(self.contexts[member])
        cure = f"add a context named {member}, or pass --member-context {member}=CONTEXT"
        try:
            # Never the input's KubeFedCluster: a file must not choose where a stored token is sent.
            cluster = await self.plane.client.find(CLUSTERS, self.plane.key(member))
            if cluster is None:
                raise KubeFedError(f"it has not joined yet; {cure}")
            spec = ClusterSpec.parse(cluster.get("spec"))
            secret = await self.plane.client.find(SECRETS, self.plane.key(spec.secret_ref.name))
        except ForbiddenError:
            raise KubeFedError(f"you may not read its Secret on the host; {cure}") from None
        data = None if secret is None else secret.get("data") or {}
        return connection_to(spec, data, self.plane.allowed_plugins)

    async def check_ready(self, member: str, client: Client) -> None:
        """Raise unless the member is ready. It fails much sooner than a request would."""
        result = await probe(client, seconds(self.snapshot.config.cluster_health_check.timeout))
        if result.refused and member in self.contexts:
            context = self.contexts[member]
            raise KubeFedError(f"context {context!r} is refused; check its credentials and its CA")
        if not result.ready:
            raise KubeFedError(result.message)
        if member in self.contexts:
            await self._check_identity(member, client)

    async def _check_identity(self, member: str, client: Client) -> None:
        """Raise if the context leads to another member, by the stamp that the cluster has."""
        key = stamp_key(self.snapshot.config.scope, self.plane.namespace)
        try:
            stored = await client.find(CONFIG_MAPS, key)
        except ForbiddenError:
            return
        if stored and (actual := Stamp.read(stored).member) != member:
            raise KubeFedError(
                f"context {self.contexts[member]!r} leads to the member {actual}; "
                f"pass --member-context {member}=CONTEXT"
            )


async def members_of(plane: ControlPlane) -> Members:
    """Return the caller's way to ask members what they serve, if the cluster is a host."""
    if not (plane.fleet_info or await plane.find_config()):
        return Members()
    snapshot = await host.control_plane(plane)
    access = MemberAccess.as_caller(plane, snapshot)
    return Members(list(snapshot.clusters.values()), access.connection)
