"""Writes one delivery's objects on the host, as its account."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kubefed_py.api.federated import is_sensitive
from kubefed_py.api.model import field_path, lost_field
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.delivery.apply import inventory, namespaces, ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.listings import Listings
from kubefed_py.delivery.apply.transfers import Transfers
from kubefed_py.delivery.models import (
    DeliveryKey,
    NotYetError,
    RefusedError,
    RunReason,
    StepError,
)
from kubefed_py.features.choice.delivered import is_implicit
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import (
    BadRequestError,
    ConflictError,
    ForbiddenError,
    InvalidObjectError,
    MissingPermissionError,
    NamespaceNotFoundError,
    RequestError,
    TypeNotServedError,
)
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key
from kubefed_py.plan.data import is_container
from kubefed_py.plan.namespaces import gives_only_placement
from kubefed_py.plan.sources import source_name

# The core writes status and finalizers meanwhile, so a lost race is to be expected.
_TRIES = 5
# For want of a right, or by an admission policy.
_REFUSALS = (BadRequestError, ForbiddenError, InvalidObjectError)


class ChangeSet(NamedTuple):
    """What a dry run has found: the host's objects, and the writes that a build needs."""

    live: dict[Address, Json | None]
    changing: Objects
    missing_namespaces: set[str]
    unowned: Objects
    """As `NamespaceNeeds.shared`. No inventory lists them."""


@dataclass(frozen=True)
class HostWriter:
    """Reads and writes a delivery's objects. Every method raises StepError."""

    host: Host
    client: Client
    """Acts as the account."""
    owner: DeliveryKey
    disposable: bool
    """Whether the owner is, and so all that it owns."""
    types: Collection[FederatedType]
    transfers: Transfers
    listings: Listings
    _shared: set[Address] = field(default_factory=set)
    """The Namespaces and CRDs that others use too, for which the owner can approve nothing."""

    async def read(
        self, addresses: Collection[Address], reason: RunReason
    ) -> dict[Address, Json | None]:
        found: dict[Address, Json | None] = dict.fromkeys(addresses)

        async def read_one(address: Address) -> None:
            with _about(address, reason):
                found[address] = await self.client.find(*address)

        await for_each(addresses, read_one)
        return found

    async def dry_run(self, built: Objects, unowned: Objects) -> ChangeSet:
        """Return what differs, having checked by a dry run that the host would take it all."""
        live = await self.read(built, RunReason.RECONCILIATION_FAILED)
        await self._request_transfers(live)
        await self._find_shared({address: live[address] or built[address] for address in built})
        for address, obj in built.items():
            await self._check_takeover(address, obj, live[address])
        changing = {a: obj for a, obj in built.items() if self._wanted(a, obj, live[a]) != live[a]}
        declared = {a.key.name for a in (*built, *unowned) if a.is_namespace(self.types)}
        missing = set()

        async def dry_run_one(address: Address) -> None:
            with _about(address, RunReason.RECONCILIATION_FAILED):
                try:
                    if address in unowned:
                        await self._put_unowned(address, unowned[address], dry_run=True)
                    else:
                        await self._put(address, built[address], live[address], dry_run=True)
                except NamespaceNotFoundError:
                    if address.key.namespace not in declared:
                        raise
                    missing.add(address.key.namespace)

        await for_each([*unowned, *changing], dry_run_one)
        for name in missing:
            await self._create_namespace(name, dry_run=True)
        return ChangeSet(live, changing, missing, unowned)

    async def apply(
        self, changes: ChangeSet, sources: Callable[[Objects], Awaitable[None]] | None = None
    ) -> Objects:
        """Write namespaces and CRDs, any `sources` and the rest. Return what is now stored.

        A new object that follows a source goes before `sources`, so that it can own that.
        """
        stored = {address: live for address, live in changes.live.items() if live}
        changing = changes.changing

        async def apply_one(address: Address) -> None:
            with _about(address, RunReason.RECONCILIATION_FAILED):
                if obj := await self._put(address, changing[address], stored.pop(address, None)):
                    stored[address] = obj

        await for_each(changes.missing_namespaces, self._create_namespace)
        for address, obj in changes.unowned.items():
            with _about(address, RunReason.RECONCILIATION_FAILED):
                await self._put_unowned(address, obj)
        first = [address for address in changing if self._holds_others(address)]
        await for_each(first, apply_one)
        owners = [a for a, obj in changing.items() if a not in stored and source_name(obj["spec"])]
        await for_each(owners, apply_one)
        if sources:
            await sources(stored)
        await for_each(inventory.without(changing, [*first, *owners]), apply_one)
        return {address: stored[address] for address in changes.live if address in stored}

    async def owned(self, listed: Collection[Address]) -> Objects:
        """Return those of the listed objects that exist and have the owner's labels."""
        found = await self.read(listed, RunReason.PRUNE_FAILED)
        return {a: live for a, live in found.items() if live and self._owns(live)}

    async def unlisted(self, listed: Collection[Address] | None) -> list[Address]:
        """Return the owner's objects that its inventory lacks. `listed` is None if that is lost.

        Anyone can set the owner's labels, so only objects count that the account may read and,
        unless the inventory is lost, that a run has labelled.
        """
        labelled = await self.listings.labelled(self.owner)
        missing = [
            address
            for address in inventory.without(labelled, listed or ())
            if listed is None or ownership.was_labelled_by_a_run(labelled[address])
        ]
        found: list[Address] = []

        async def try_one(address: Address) -> None:
            with suppress(RefusedError):
                found.extend(await self.read([address], RunReason.RECONCILIATION_FAILED))

        await for_each(missing, try_one)
        return found

    async def may_write(self, address: Address, live: Json) -> bool:
        """Whether the host lets the account write the object, by a dry run."""
        with suppress(RefusedError), _about(address, RunReason.RECONCILIATION_FAILED):
            await self._try(address, live, live, dry_run=True)
            return True
        return False

    async def pass_on_disposable(self, owned: Objects) -> Objects:
        """Return those that are still owned, each as disposable as the owner makes it."""
        await self._find_shared(owned)
        return await self.edit_each(owned, self._inheriting)

    async def edit_each(self, owned: Objects, change: Callable[[Address, Json], Json]) -> Objects:
        """Apply `change` to each object. Return those that are still owned, as now stored."""
        stored = dict(owned)

        async def edit_one(address: Address) -> None:
            if edited := await self._edit(address, owned[address], partial(change, address)):
                stored[address] = edited
            else:
                del stored[address]

        await for_each([a for a, live in owned.items() if change(a, live) != live], edit_one)
        return stored

    def has_copies(self, address: Address) -> bool:
        """Whether the object makes copies. The FederatedNamespace of `default` makes none."""
        kind = address.type_in(self.types)
        return not (kind and gives_only_placement(kind, address.key, self.host.system_namespace))

    def _holds_others(self, address: Address) -> bool:
        kind = address.type_in(self.types)
        return kind is not None and is_container(kind.target)

    def _owns(self, live: Json) -> bool:
        return ownership.owner_of(live) == self.owner

    async def _find_shared(self, live: Mapping[Address, Json | None]) -> None:
        if self.disposable:
            inside = await self.listings.inside(live)
            others = [a for a, obj in inside.items() if a not in live and not self._owns(obj)]
            self._shared.update(ownership.shared(live, others, self.types))

    def _inheriting(self, address: Address, obj: Json) -> Json:
        return ownership.inheriting(obj, disposable=self.disposable and address not in self._shared)

    async def _request_transfers(self, live: Mapping[Address, Json | None]) -> None:
        """Ask for the built objects that others own. Only an account that could write one may."""
        wanted = []

        async def check_one(address: Address) -> None:
            obj = live[address]
            is_anothers = ownership.owner_of(obj or {}) not in (None, self.owner)
            if obj and is_anothers and await self.may_write(address, obj):
                wanted.append(address)

        await for_each(live, check_one)
        self.transfers.request(self.owner, wanted)

    async def _check_takeover(self, address: Address, built: Json, live: Json | None) -> None:
        """Raise NotYetError if the build may not take the object over."""
        other = ownership.owner_of(live or {})
        has_owner = bool(
            other and other != self.owner and await self.host.client.find(other.resource, other.key)
        )
        if conflict := ownership.conflict(built, live, has_owner=has_owner):
            raise NotYetError(RunReason.CONFLICT, f"{address} {conflict}")

    def _wanted(self, address: Address, built: Json, live: Json | None) -> Json | None:
        """Return the object as the host should hold it."""
        if ownership.is_terminating(live) or ownership.is_left_alone(built, live):
            return live
        return self._inheriting(address, ownership.updated(built, live))

    async def _put(
        self, address: Address, built: Json, live: Json | None, *, dry_run: bool = False
    ) -> Json | None:
        """Write the object and return it. If it has changed meanwhile, decide anew."""
        for _ in range(_TRIES):
            wanted = self._wanted(address, built, live)
            if wanted is None or wanted == live:
                return live
            if stored := await self._try(address, live, wanted, dry_run=dry_run):
                if lost := lost_field(wanted["spec"], stored["spec"], ("spec",)):
                    cure = "correct it, or upgrade the CRD with `kubefedctl init`"
                    raise RequestError(f"{field_path(lost)}: the host would drop it; {cure}")
                return stored
            live = await self.client.find(*address)
            await self._check_takeover(address, built, live)
        raise RequestError("another writer keeps changing it")

    async def _put_unowned(self, address: Address, obj: Json, *, dry_run: bool = False) -> None:
        """Create a FederatedNamespace, or add its members to those that other runs have listed."""
        # That of a built-in namespace is left to an admin, if the account may not create it.
        with suppress(*(() if is_implicit(obj) else _REFUSALS)):
            for _ in range(_TRIES):
                live = await self.client.find(*address)
                wanted = namespaces.widened(live, namespaces.listed_members(obj)) if live else obj
                if wanted == live or await self._try(address, live, wanted, dry_run=dry_run):
                    return
            raise RequestError("another writer keeps changing it")

    async def _edit(
        self, address: Address, live: Json, change: Callable[[Json], Json]
    ) -> Json | None:
        """Write `change(live)` and return it, or None if the object is no longer owned."""
        with _about(address, RunReason.PRUNE_FAILED):
            for _ in range(_TRIES):
                if stored := await self._try(address, live, change(live)):
                    return stored
                found = await self.client.find(*address)
                if found is None or not self._owns(found):
                    return None
                live = found
            raise RequestError("another writer keeps changing it")

    async def _try(
        self, address: Address, live: Json | None, wanted: Json, *, dry_run: bool = False
    ) -> Json | None:
        """Create or replace the object and return it, or None if it changed since it was read."""
        try:
            write = self.client.replace if live else self.client.create
            with redacted(when=is_sensitive(wanted)):
                return await write(address.resource, wanted, dry_run=dry_run)
        except ConflictError:
            return None

    async def delete(self, address: Address, live: Json) -> bool:
        """Delete the object. Return False if it has changed since it was read."""
        unchanged = {field: live["metadata"][field] for field in ("uid", "resourceVersion")}
        with _about(address, RunReason.PRUNE_FAILED):
            try:
                with redacted(when=is_sensitive(live)):
                    await self.client.delete(*address, preconditions=unchanged)
            except ConflictError:
                return False
        return True

    async def _create_namespace(self, name: str, *, dry_run: bool = False) -> None:
        """Create a namespace on the host, to hold federated objects. It stays when they go."""
        address = Address(NAMESPACES, Key("", name))
        with _about(address, RunReason.RECONCILIATION_FAILED):
            await self._try(address, None, NAMESPACES.manifest(address.key), dry_run=dry_run)


@contextmanager
def _about(address: Address, reason: RunReason) -> Iterator[None]:
    """Turn a failed request into a StepError that names the object, and the cure."""
    try:
        yield
    except RequestError as error:
        cure = ""
        if isinstance(error, NamespaceNotFoundError):
            cure = "; create it on the host, or add the Namespace to the build"
        elif isinstance(error, MissingPermissionError):
            cure = "; give the account that right, or set spec.serviceAccountName"
        error_class = RefusedError if isinstance(error, _REFUSALS) else StepError
        if isinstance(error, TypeNotServedError):  # another run may have just enabled it
            error_class = NotYetError
        raise error_class(reason, f"{address}: {error}{cure}") from None
