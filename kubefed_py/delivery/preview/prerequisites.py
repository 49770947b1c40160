"""What a run would set up on the host for its build: types, and shared FederatedNamespaces."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.apply.compiling import enabled_type
from kubefed_py.delivery.apply.enabling import may_enable, names_of, plan_types
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.namespaces import NamespaceNeeds, NamespacePlanner
from kubefed_py.errors import KubeFedError
from kubefed_py.federate.offline_types import kinds_lacking
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.reviews import may
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.plan.placement import Member
from kubefed_py.preview.member_access import members_of
from kubefed_py.preview.snapshot import HostSnapshot


@dataclass(frozen=True)
class Prerequisites:
    """Asks the host what a run would ask it, as the caller. Nothing is written."""

    plane: ControlPlane
    base: HostSnapshot
    """With the input's members."""
    account: Key
    types: list[FederatedType]
    """`lookup` adds those that the run would enable."""
    warn: Callable[[str], None]
    loop: asyncio.AbstractEventLoop

    def lookup(self, objects: list[Json]) -> Callable[[Json], FederatedType]:
        """Return the lookup of types for a build. It is called from the build's thread."""
        asyncio.run_coroutine_threadsafe(self._add_types(objects), self.loop).result()
        return partial(enabled_type, self.types)

    async def namespaces(
        self, built: Objects, placement: Json | None, release_namespace: str | None, given: Objects
    ) -> NamespaceNeeds:
        """Return what the run would do about namespaces, and give its warnings.

        The `given` objects stand in for the host's.
        """
        if self.base.served_namespace:
            return NamespaceNeeds(built)

        async def find(resource: Resource, key: Key) -> Json | None:
            return given.get(Address(resource, key)) or await self.plane.client.find(resource, key)

        async def members() -> list[Member]:
            return list(self.base.fleet.values())

        planner = NamespacePlanner(find, self._may_write, self.types, self.plane.namespace, members)
        needs = await planner.plan(built, placement, release_namespace)
        for warning in needs.warnings:
            self.warn(warning)
        return needs

    async def _may_write(self, address: Address, _: Json) -> bool:
        try:
            return await may(self.plane.client, self.account, "update", *address)
        except ForbiddenError:
            self.warn(f"would widen {address}, if ServiceAccount {self.account} may")
            return True

    async def _add_types(self, objects: list[Json]) -> None:
        plane, condition = self.plane, ""
        if not (missing := kinds_lacking(self.types, objects)):
            return
        try:
            if not await may_enable(plane.client, plane.namespace, self.account):
                return
        except ForbiddenError:
            condition = f", if ServiceAccount {self.account} may"
        # The input's types count too, and so do those of the builds before this one.
        configs = [each.manifest(plane.namespace) for each in self.types]
        configs += await plane.stored(TYPE_CONFIGS)
        members = partial(members_of, plane)
        try:
            planned = await plan_types(plane.client, configs, members, objects, missing)
        except KubeFedError as error:
            raise InvalidError(str(error)) from None
        self.types.extend(each.kind for each in planned)
        self.warn(f"would enable {names_of(planned)}{condition}")
