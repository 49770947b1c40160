"""What a run needs to know of the host. It is read afresh, since runs are rare."""

from contextlib import suppress
from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, TYPE_CONFIGS, FederatedType
from kubefed_py.cleanup.models import PRESERVE_UNKNOWN_FIELDS
from kubefed_py.cleanup.rights import Rights
from kubefed_py.cleanup.rules.listings import listings
from kubefed_py.cleanup.rules.policy import Policy
from kubefed_py.cleanup.rules.protection import Home, Protection
from kubefed_py.cleanup.sites import ClusterSite, Site
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.objects import Key, Resource, dig
from kubefed_py.rules.placement import Choice
from kubefed_py.rules.plan import Limit, namespace_limit
from kubefed_py.rules.schema import Schema
from kubefed_py.rules.snapshot import NO_PLACEMENT


@dataclass(frozen=True)
class Ground:
    client: Client
    system_namespace: str
    served_namespace: str

    @property
    def site(self) -> ClusterSite:
        return ClusterSite(lambda: self.client)

    async def protection(self, policy: Policy, site: Site) -> Protection:
        home = Home.SYSTEM
        if self.served_namespace:
            # A host may be joined as a member, of its own fleet or of another.
            config = Key(self.system_namespace, names.CONFIG_NAME)
            is_host = policy.spec.host or await site.find(CONFIGS, config)
            home = Home.FEDERATED if is_host else Home.COPIES
        configs = await self.client.items(TYPE_CONFIGS, self.system_namespace)
        return Protection(self.system_namespace, configs, home, policy.spec.host)

    async def prunes(self, resource: Resource) -> bool:
        """Whether the host drops unknown fields from the spec of this kind of policy."""
        # Every account may read this. The controller's may not read the CRD itself.
        schema = Schema.find(await self.client.read(f"/openapi/v3{resource.root}"), resource)
        if schema is None:
            raise RequestError(f"the host has not published the schema of {resource.name} yet")
        return not dig(schema.root, "properties", "spec", PRESERVE_UNKNOWN_FIELDS)

    def rights(self, policy: Policy) -> Rights:
        home = policy.key.namespace or self.system_namespace
        return Rights(self.client, Key(home, policy.spec.service_account_name))

    async def check_rights(self, policy: Policy) -> None:
        """An early word, for the kinds that the host has too. Each sweep checks for itself."""
        rights = self.rights(policy)
        for listing in listings(policy, await self.site.catalog())[0]:
            await rights.require_for(listing)
        for call in policy.fixed_calls:
            if call.right:
                Protection(self.system_namespace).check_call(call.right)
                await rights.require(call.right)

    async def limit(self, policy: Policy) -> Limit:
        if policy.spec.host or not (home := policy.key.namespace):
            return None
        stored = None
        if config := await self.client.find(
            TYPE_CONFIGS, Key(self.system_namespace, NAMESPACES_TYPE)
        ):
            with suppress(InvalidError):  # its own status says so
                stored = await self.client.find(
                    FederatedType.read(config).federated, Key(home, home)
                )
        limit = namespace_limit(home, stored, required=not self.served_namespace)
        return NO_PLACEMENT if isinstance(limit, Choice) and limit.is_blank else limit
