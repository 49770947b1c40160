"""A connection to the host, for one command."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from kubefed_py.api import fleet_info, names, selectors
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, ForbiddenError, TypeNotServedError
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Json, Key, Resource

# Not the controller's name: what people ask for by hand is no copy of ours.
FIELD_MANAGER = "kubefedctl"
_NOTHING = "a,!a"  # a selector that no object matches


@dataclass(frozen=True)
class ControlPlane:
    """A client of the host, the control plane's namespace, and the options of the operation."""

    client: Client
    kubeconfig: Kubeconfig
    context: str
    namespace: str
    dry_run: bool
    """Operations check and report as usual, but write nothing."""
    report: Callable[[str], None]
    """Receives a line for each step."""
    allowed_plugins: Collection[str] = ()
    """The commands that a member's stored kubeconfig may run."""
    fleet_info: Json | None = None
    """For a tenant, the ConfigMap that stands in for the control plane's own objects."""

    @property
    def default_namespace(self) -> str:
        return self.kubeconfig.namespace(self.context)

    def key(self, name: str) -> Key:
        """Return the key of an object in the control plane's namespace."""
        return Key(self.namespace, name)

    def did(self, what: str) -> None:
        """Report a write, marked if this is a dry run."""
        self.report(f"{what} (dry run)" if self.dry_run else what)

    def result(self, resource: Resource, key: Key, what: str) -> str:
        """Return a line for stdout, worded as KubeFed's scripts expect."""
        place = f" in namespace {key.namespace}" if key.namespace else ""
        line = f"{resource.kind.lower()}.{resource.group}/{key.name} {what}{place}"
        return f"{line} (dry run)" if self.dry_run else line

    async def for_anyone(self) -> "ControlPlane":
        """Return this plane, or a tenant's view of it if the caller may not list the members."""
        try:
            await self.client.items(CLUSTERS, self.namespace, _NOTHING)
        except ForbiddenError as refusal:
            return replace(self, fleet_info=await self._fleet_info(refusal))
        except ApiError:
            pass  # the command's own request reports it
        return self

    async def find_config(self) -> Json | None:
        """Return the KubeFedConfig, if there is one."""
        return await self.client.find(CONFIGS, self.key(names.CONFIG_NAME))

    async def identity(self) -> str:
        """Return the UID of the KubeFedConfig, by which members' stamps name this host."""
        if (config := await self.find_config()) is None:
            raise self._not_a_host()
        return str(config["metadata"]["uid"])

    async def config(self) -> ConfigSpec:
        """Return the KubeFedConfig's spec. Raise if the cluster is no host."""
        if self.fleet_info:
            stored = next(iter(await self.stored(CONFIGS)), None)
        else:
            stored = await self.find_config()
        if stored is None:
            raise self._not_a_host()
        return ConfigSpec.parse(stored.get("spec"), "KubeFedConfig spec")

    async def stored(self, resource: Resource, selector: str = "") -> list[Json]:
        """Return the objects of one kind in the control plane's namespace."""
        if self.fleet_info:
            found = fleet_info.objects_in(self.fleet_info, resource)
            if not selector.strip():
                return found
            wanted = selectors.parse_query(selector, "--selector")
            return [obj for obj in found if wanted.matches(obj["metadata"].get("labels") or {})]
        try:
            found = await self.client.items(resource, self.namespace, selector)
        except TypeNotServedError:
            raise self._not_a_host() from None
        if not found and await self.find_config() is None:
            raise self._not_a_host()
        return found

    async def member(self, name: str) -> Json:
        """Return the KubeFedCluster of this name."""
        for cluster in await self.stored(CLUSTERS):
            if cluster["metadata"]["name"] == name:
                return cluster
        raise KubeFedError(f"{name!r} is not joined; see `kubefedctl clusters`")

    async def _fleet_info(self, refusal: ApiError) -> Json:
        key = self.key(names.FLEET_INFO_NAME)
        try:
            found = await self.client.find(CONFIG_MAPS, key)
        except ForbiddenError:
            cure = "ask for the Role kubefed-py-fleet-info there"
            raise KubeFedError(f"{refusal}; nor may you get ConfigMap {key}; {cure}") from None
        if found is None:
            cure = "check that the controller runs, and is up to date"
            raise KubeFedError(f"{refusal}; and there is no ConfigMap {key}; {cure}")
        return found

    def _not_a_host(self) -> KubeFedError:
        return KubeFedError(
            f"context {self.context!r} has no control plane in namespace {self.namespace}; "
            "run `kubefedctl init`, or pass --host-cluster-context or --kubefed-namespace"
        )
