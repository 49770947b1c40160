"""The list, in status, of the federated objects that were delivered."""

from collections.abc import Iterable
from typing import NamedTuple

from kubefed_py.api.target_names import real_key
from kubefed_py.api.typeconfig import FederatedType, plural_of
from kubefed_py.objects import Json, Key, Resource, dig


class Address(NamedTuple):
    """Where a federated object is on the host."""

    resource: Resource
    key: Key

    @property
    def id(self) -> tuple[str, str, str, str]:
        """The parts of its id in an inventory. They stay the same when the API version changes."""
        return *self.key, self.resource.group, self.resource.kind

    def type_in(self, types: Iterable[FederatedType]) -> FederatedType | None:
        """Return the object's type, or None if that has been disabled."""
        return next((each for each in types if each.federated == self.resource), None)

    def is_namespace(self, types: Iterable[FederatedType]) -> bool:
        """Whether the object's copies are Namespaces."""
        kind = self.type_in(types)
        return kind is not None and kind.is_namespace

    def shown(self, obj: Json | None) -> str:
        """Return the address for a message, with the name of the copies if `obj` says it."""
        return str(self._replace(key=real_key(obj)) if obj else self)

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key}"


Objects = dict[Address, Json]


def read(status: Json, types: Iterable[FederatedType]) -> list[Address]:
    """Return the objects in `status.inventory`. The resource of a disabled type is guessed."""
    enabled = {(each.federated.group, each.federated.kind): each.federated for each in types}
    addresses = []
    for entry in dig(status, "inventory", "entries") or []:
        namespace, name, group, kind = entry["id"].split("_")  # DNS names have no _
        resource = enabled.get((group, kind))
        if resource is None:
            resource = Resource(group, entry["v"], plural_of(kind), kind, bool(namespace))
        addresses.append(Address(resource, Key(namespace, name)))
    return addresses


def stored(addresses: Iterable[Address]) -> Json:
    """Return the value of `status.inventory`. Of two addresses of one object, the later counts."""
    versions = {address.id: address.resource.version for address in addresses}
    return {"entries": [{"id": "_".join(parts), "v": v} for parts, v in sorted(versions.items())]}


def without(addresses: Iterable[Address], others: Iterable[Address]) -> list[Address]:
    """Return those of `addresses` that are not among `others`, in any API version."""
    excluded = {address.id for address in others}
    return [address for address in addresses if address.id not in excluded]
