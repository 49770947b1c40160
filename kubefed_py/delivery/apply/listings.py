"""The lists that pruning needs. They are read as the controller, as an account need not list."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.models import DELIVERIES, DeliveryKey, RunReason, failing_as
from kubefed_py.kube.errors import TypeNotServedError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, Resource


@dataclass(frozen=True)
class Listings:
    """Lists objects on the host, in all shards. Every method raises StepError."""

    host: Host
    types: Collection[FederatedType]

    async def deliveries(self) -> list[Json]:
        lists = [(resource, "") for resource in DELIVERIES.values()]
        return list((await self._list(lists, whole=True)).values())

    async def labelled(self, owner: DeliveryKey) -> Objects:
        """Return the metadata of the federated objects that have the owner's labels."""
        return await self._list([(each.federated, "") for each in self.types], owner)

    async def delivered(self, owner: DeliveryKey, addresses: Collection[Address]) -> Objects:
        """Return those of `addresses` that the owner has, in far fewer requests than gets take."""
        found = await self._list(
            {(a.resource, a.key.namespace) for a in addresses}, owner, whole=True
        )
        return {address: found[address] for address in addresses if address in found}

    async def around(self, owner: DeliveryKey, addresses: Collection[Address]) -> Objects:
        """Return the owner's objects, and all federated objects and preferences beside them."""
        resources = [PREFERENCES, *(e.federated for e in self.types if e.federated.namespaced)]
        namespaces = {address.key.namespace for address in addresses} - {""}
        found = await self._list(product(resources, namespaces), whole=True)
        return found | await self.delivered(owner, [a for a in addresses if not a.key.namespace])

    async def inside(self, addresses: Iterable[Address]) -> Objects:
        """Return the metadata of the federated objects in these Namespaces, and of these CRDs."""
        found = await self._list({c for a in addresses for c in ownership.contents(a, self.types)})
        return {a: obj for a, obj in found.items() if not ownership.is_terminating(obj)}

    async def _list(
        self,
        lists: Iterable[tuple[Resource, str]],
        owner: DeliveryKey | None = None,
        whole: bool = False,
    ) -> Objects:
        selector = owner.selector if owner else ""
        served = self.host.served_namespace
        found: Objects = {}

        async def list_one(which: tuple[Resource, str]) -> None:
            resource, namespace = which
            if served and not resource.namespaced:
                return
            with (
                failing_as(RunReason.RECONCILIATION_FAILED, f"cannot list {resource.name}: "),
                suppress(TypeNotServedError),
            ):
                async for page in self.host.client.pages(
                    resource, namespace or served, selector, metadata_only=not whole
                ):
                    found.update({Address(resource, Key.of(obj)): obj for obj in page["items"]})

        await for_each(lists, list_one)
        return found
