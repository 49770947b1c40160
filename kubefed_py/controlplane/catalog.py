"""A host's federated types and objects, found by the names that people type."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.model import InvalidError
from kubefed_py.api.names import CORE_GROUP, FLEET_GROUP, TYPES_GROUPS
from kubefed_py.api.target_names import answers_to, federated_name
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.discovery import Served, discover, resolve
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.plan.federated import FederatedObject


def configured_types(plane: ControlPlane, configs: Iterable[Json]) -> list[FederatedType]:
    """Return the types of the valid FederatedTypeConfigs, and report the others."""
    types = []
    for config in configs:
        try:
            types.append(FederatedType.read(config))
        except InvalidError as error:
            plane.report(f"FederatedTypeConfig {config['metadata']['name']}: {error}")
    return types


def apparent_types(served: list[Served]) -> list[FederatedType]:
    """Return the types that the names in discovery suggest, enabled or not."""
    resources = [each.resource for each in served if each.preferred]
    # Where groups share a name, the core group's kind is the one that people mean.
    by_name = {(r.plural, r.kind): r for r in sorted(resources, key=lambda r: not r.group)}
    types = []
    for resource in filter(_is_wrapper, resources):
        name = resource.plural.removeprefix("federated"), resource.kind.removeprefix("Federated")
        if name in by_name and resource.group not in TYPES_GROUPS[1:]:
            types.append(FederatedType(by_name[name], resource))
        elif resource.group in TYPES_GROUPS:  # only members serve its target, or a namesake is here
            types.append(FederatedType(resource, resource))
    return types


def wrapping_types(
    types: Iterable[FederatedType], served: list[Served], name: str
) -> list[FederatedType]:
    """Return the types whose target has this name, whether or not the host serves the target."""
    word, _, group = name.lower().partition(".")
    named = {each.resource.name for each in served if each.answers_to(name)}
    short_names = {each.resource.name: each.short_names for each in served}

    def has_name(kind: FederatedType) -> bool:
        own = {kind.target.plural, kind.target.kind.lower()}
        own |= {each.removeprefix("federated") for each in own if kind.target == kind.federated}
        own |= {each.removeprefix("f") for each in short_names.get(kind.federated.name, ())}
        return word in own and group in ("", kind.target.group)

    return [kind for kind in types if kind.name in named or has_name(kind)]


def _is_wrapper(resource: Resource) -> bool:
    """Whether the kind is named as one that wraps another. FederatedTypeConfig, say, is not."""
    return resource.kind.startswith("Federated") and resource.group != CORE_GROUP


@dataclass(frozen=True)
class Catalog:
    """A host's federated types, and all the kinds that its API server serves."""

    types: list[FederatedType]
    served: list[Served]

    @classmethod
    async def load(cls, plane: ControlPlane) -> "Catalog":
        types = configured_types(plane, await plane.stored(TYPE_CONFIGS))
        return cls(types, await discover(plane.client))

    @classmethod
    async def for_anyone(cls, plane: ControlPlane) -> "Catalog":
        """Load the catalog. For a tenant, who may not read the configs, it comes from discovery."""
        try:
            return await cls.load(plane)
        except ForbiddenError:
            served = await discover(plane.client)
            if not (types := apparent_types(served)):
                raise
        return cls(types, served)

    def installed(self, namespace: str = "") -> list[FederatedType]:
        """Return the types whose Federated* CRD exists: all, or those that a namespace can hold."""
        resources = {s.resource for s in self.served if s.resource.namespaced or not namespace}
        return [kind for kind in self.types if kind.federated in resources]

    def fleet_resources(self, name: str | None = None) -> list[Resource]:
        """Return our kinds that wrap no other, such as FleetRollout: all, or the one named."""
        own = (each for each in self.served if each.resource.group == FLEET_GROUP)
        return [each.resource for each in own if name is None or each.answers_to(name)]

    def find(self, name: str) -> FederatedType:
        """Return the enabled type for any name of a Federated* kind, or of the kind it wraps."""
        named = {each.resource.name for each in self.served if each.answers_to(name)}
        wrappers = [kind for kind in self.installed() if kind.federated.name in named]
        wrapping = wrapping_types(self.installed(), self.served, name)
        for found in (wrappers, [kind for kind in wrapping if not kind.target.group] or wrapping):
            if len(found) > 1:
                choices = ", ".join(kind.federated.name for kind in found)
                raise KubeFedError(f"the type {name!r} is ambiguous; use one of {choices}")
            if found:
                return found[0]
        raise KubeFedError(f"no federated type is named {name!r}; see `kubectl get ftc -A`")

    def federated_resource(self, name: str) -> Resource:
        """Return the Federated* resource for a name, even if disabled: its objects remain."""
        try:
            return self.find(name).federated
        except KubeFedError:
            enabled = {kind.federated.name for kind in self.types}
            named = (each.resource for each in self.served if each.answers_to(name))
            if not any(_is_wrapper(each) and each.name not in enabled for each in named):
                raise
        return resolve(self.served, name).resource


async def federated_objects(
    plane: ControlPlane, namespace: str = ""
) -> AsyncIterator[tuple[FederatedType, FederatedObject]]:
    """Yield every object that this control plane serves, or those in one namespace."""
    namespace = namespace or (await plane.config()).served_namespace(plane.namespace)
    for kind in (await Catalog.load(plane)).installed(namespace):
        async for page in plane.client.pages(kind.federated, namespace):
            for obj in page["items"]:
                yield kind, FederatedObject.read(kind, obj)


class HostObjectRef(NamedTuple):
    """A reference to one object on the host. A federated one may go by the name of its copies."""

    resource: Resource
    key: Key

    @classmethod
    def at(cls, resource: Resource, namespace: str, name: str) -> "HostObjectRef":
        """Return the reference. The namespace is ignored if the type has none."""
        return cls(resource, Key(namespace if resource.namespaced else "", name))

    @classmethod
    def parse(
        cls, plane: ControlPlane, catalog: Catalog, target: str, namespace: str | None
    ) -> "HostObjectRef":
        """Return the object that `KIND/NAME` refers to.

        `KIND` is a federated kind, the kind that it wraps, or one such as FleetRollout.
        """
        kind_name, _, name = target.partition("/")
        if not kind_name or not name:
            raise KubeFedError(f"{target!r} names no object; write KIND/NAME")
        if own := catalog.fleet_resources(kind_name):
            return cls.at(own[0], namespace or plane.default_namespace, name)
        kind = catalog.find(kind_name)
        usual = name if kind.is_namespace else plane.default_namespace
        return cls.at(kind.federated, namespace or usual, name)

    @property
    def stored(self) -> "HostObjectRef":
        """The reference by the name that the object has on the host."""
        return self._replace(key=Key(self.key.namespace, federated_name(self.key.name)))

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key}"

    def not_found(self) -> KubeFedError:
        """Return the error that says that the object does not exist."""
        where = f" in namespace {self.key.namespace}" if self.key.namespace else ""
        return KubeFedError(f"there is no {self.resource.kind} {self.key.name!r}{where}")

    async def find(self, plane: ControlPlane) -> Json | None:
        obj = await plane.client.find(*self.stored)
        return obj if obj and answers_to(obj, self.key.name) else None

    async def get(self, plane: ControlPlane) -> Json:
        if (obj := await self.find(plane)) is None:
            raise self.not_found()
        return obj
