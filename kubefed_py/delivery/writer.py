"""Writes and prunes one FleetKustomization's objects on the host, as its account."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kubefed_py.api.model import field_path
from kubefed_py.api.rollout import Progress
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.delivery.handovers import Handovers
from kubefed_py.delivery.models import (
    KUSTOMIZATIONS,
    NAME_LABEL,
    NAMESPACE_LABEL,
    NotYetError,
    Reason,
    RefusedError,
    StepError,
)
from kubefed_py.delivery.rules import custody, history
from kubefed_py.delivery.rules.compiling import Item
from kubefed_py.delivery.rules.custody import Removal
from kubefed_py.delivery.rules.fields import lost_field
from kubefed_py.delivery.rules.inventory import Entry, Inventory
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.kube.refusals import outlined
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import releases
from kubefed_py.rules.plan import gives_only_placement
from kubefed_py.rules.redact import is_sensitive

# The core writes status and finalizers meanwhile, so a lost race is no news.
_TRIES = 5
# For want of a right, or by an admission policy.
_REFUSALS = (400, 403, 422)


class Address(NamedTuple):
    resource: Resource
    key: Key

    @classmethod
    def of(cls, item: Item) -> "Address":
        return cls(item.kind.federated, item.key)

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key}"


class Rehearsal(NamedTuple):
    live: dict[Address, Json | None]
    changing: list[Item]
    missing_namespaces: set[str]


@dataclass(frozen=True)
class Writer:
    """Every method raises StepError."""

    host: Host
    client: Client
    """Acts as the account."""
    owner: Key
    disposable: bool
    """Whether the owner is, and so all that it owns."""
    types: Collection[FederatedType]
    handovers: Handovers
    progress: Callable[[], Progress]
    """That of the owner's rollout."""
    warn: Callable[[Reason, str], None]

    async def read(
        self, addresses: Collection[Address], reason: Reason
    ) -> dict[Address, Json | None]:
        found: dict[Address, Json | None] = dict.fromkeys(addresses)

        async def read_one(address: Address) -> None:
            with _about(address, reason):
                found[address] = await self.client.find(*address)

        await for_each(addresses, read_one)
        return found

    async def rehearse(self, items: Sequence[Item]) -> Rehearsal:
        """Find what differs, and ask whether the host would take all of it. Nothing is written."""
        live = await self.read(list(map(Address.of, items)), Reason.RECONCILIATION_FAILED)
        await self._claim(live)
        for item in items:
            await self._check_takeover(item, live[Address.of(item)])
        changing = [i for i in items if self._wanted(i, it := live[Address.of(i)]) != it]
        declared = {item.key.name for item in items if item.kind.is_namespace}
        missing = set()

        async def rehearse_one(item: Item) -> None:
            with _about(item, Reason.RECONCILIATION_FAILED):
                try:
                    await self._put(item, live[Address.of(item)], dry_run=True)
                except ApiError as error:
                    if not (error.namespace_missing and item.key.namespace in declared):
                        raise
                    missing.add(item.key.namespace)

        await for_each(changing, rehearse_one)
        for name in missing:
            await self._create_namespace(name, dry_run=True)
        return Rehearsal(live, changing, missing)

    async def apply(self, rehearsal: Rehearsal) -> dict[Address, Json | None]:
        """Return what the host now holds."""
        stored = dict(rehearsal.live)

        async def apply_one(item: Item) -> None:
            address = Address.of(item)
            with _about(item, Reason.RECONCILIATION_FAILED):
                stored[address] = await self._put(item, stored[address])

        await for_each(rehearsal.missing_namespaces, self._create_namespace)
        await for_each((i for i in rehearsal.changing if i.kind.is_namespace), apply_one)
        await for_each((i for i in rehearsal.changing if not i.kind.is_namespace), apply_one)
        return stored

    async def let_go(
        self, stale: Inventory, in_use: Collection[str], *, prune: bool
    ) -> dict[Address, Json]:
        """Give up those whose copies are to stay, and return the rest.

        `in_use` are the namespaces in which the build still has objects.
        """
        ours = await self._ours(stale)
        spared = {
            address
            for address, live in ours.items()
            if not prune or custody.is_spared(live) or self.handovers.claimants(self.owner, address)
        }
        # A namespace would take along what is to stay in it, so it is given up first.
        inhabited = {*in_use, *(address.key.namespace for address in spared)}
        shelters = {a for a in ours if self._namespace_type(a) and a.key.name in inhabited}
        for group in (shelters, spared - shelters):
            await for_each(group, lambda address: self._disown(address, ours[address]))
        return await self._pass_on(
            {a: live for a, live in ours.items() if a not in shelters and a not in spared}
        )

    async def pass_on_disposable(self, inventory: Inventory) -> None:
        """Give the owner's annotation to all that it owns, or take it back. It needs no build."""
        await self._pass_on(await self._owned(inventory))

    async def abandon(self, inventory: Inventory) -> None:
        """Give up all that the host lets the account give up."""
        refusals: list[RefusedError] = []

        async def abandon_one(entry: Entry) -> None:
            try:
                await self.let_go({entry: inventory[entry]}, (), prune=False)
            except RefusedError as error:
                refusals.append(error)

        await for_each(inventory, abandon_one)
        if refusals:
            kept = f"{len(refusals)} of the delivered objects keep their owner's labels"
            self.warn(Reason.PRUNE_FAILED, f"{kept}: {refusals[0]}")

    async def being_pruned(self, inventory: Inventory) -> Inventory:
        """As far as the host shows it, for when there is no build to compare with."""
        return inventory_of(
            [
                address
                for address, live in (await self._ours(inventory)).items()
                if custody.is_emptied(live)
                or history.is_dropped(self.progress(), self._name_in_releases(address))
            ]
        )

    async def prune(self, doomed: Mapping[Address, Json]) -> dict[Address, Json]:
        """Take each a step further, and return those that are still there."""
        left = dict(doomed)

        async def advance(address: Address) -> None:
            live = left[address]
            step = custody.next_removal(live) if self.has_copies(address) else Removal.DELETE
            if step is Removal.EMPTY:
                left[address] = await self._edit(address, live, custody.emptied) or live
            elif step is Removal.DELETE and await self._delete(address, live):
                del left[address]

        await for_each([a for a in left if not self._namespace_type(a)], advance)
        # Without their FederatedNamespace, objects would keep their copies.
        inhabited = {a.key.namespace for a in left if not self._namespace_type(a)}
        await for_each(
            [a for a in left if self._namespace_type(a) and a.key.name not in inhabited], advance
        )
        return left

    def has_copies(self, address: Address) -> bool:
        """The FederatedNamespace of `default`, for one, has none, and so no status."""
        kind = self._namespace_type(address)
        return not (kind and gives_only_placement(kind, address.key, self.host.system_namespace))

    def _namespace_type(self, address: Address) -> FederatedType | None:
        kinds = (each for each in self.types if each.is_namespace)
        return next((each for each in kinds if each.federated == address.resource), None)

    def _name_in_releases(self, address: Address) -> str:
        """Empty if its type has been disabled."""
        kinds = (each for each in self.types if each.federated == address.resource)
        return next((releases.reference(kind, address.key) for kind in kinds), "")

    async def _owned(self, inventory: Inventory) -> dict[Address, Json]:
        addresses = [Address(e.resource(v, self.types), e.key) for e, v in inventory.items()]
        return {
            address: live
            for address, live in (await self.read(addresses, Reason.PRUNE_FAILED)).items()
            if live and custody.owner_of(live) == self.owner
        }

    async def _ours(self, inventory: Inventory) -> dict[Address, Json]:
        """Return what is owned, and is not being deleted."""
        owned = await self._owned(inventory)
        return {a: live for a, live in owned.items() if "deletionTimestamp" not in live["metadata"]}

    async def _pass_on(self, owned: Mapping[Address, Json]) -> dict[Address, Json]:
        """Return those that are still owned, each as disposable as the owner makes it."""
        inherit, stored = partial(custody.inheriting, disposable=self.disposable), dict(owned)

        async def pass_on_one(address: Address) -> None:
            if edited := await self._edit(address, owned[address], inherit):
                stored[address] = edited
            else:
                del stored[address]

        await for_each([a for a, live in owned.items() if inherit(live) != live], pass_on_one)
        return stored

    async def _disown(self, address: Address, live: Json) -> None:
        def is_proven(spec: Json) -> bool:
            return history.is_proven(self.progress(), self._name_in_releases(address), spec)

        stored = await self._edit(address, live, partial(custody.disowned, is_proven=is_proven))
        self.handovers.announce(self.owner, address)
        if dig(stored, "spec", "suspend") and not dig(live, "spec", "suspend"):
            cure = "unset its spec.suspend to send it to every member, or to delete it"
            message = f"{address} is let go, and suspended as its rollout did not complete; {cure}"
            self.warn(Reason.ROLLOUT_STOPPED, message)

    async def _claim(self, live: Mapping[Address, Json | None]) -> None:
        """Only an account that could write an object may keep its owner from pruning it."""
        claims = []

        async def claim_one(address: Address) -> None:
            if (obj := live[address]) and custody.owner_of(obj) not in (None, self.owner):
                with suppress(RefusedError), _about(address, Reason.RECONCILIATION_FAILED):
                    await self._try(address, obj, obj, dry_run=True)
                    claims.append(address)

        await for_each(live, claim_one)
        self.handovers.claim(self.owner, claims)

    async def _check_takeover(self, item: Item, live: Json | None) -> None:
        if live is None or custody.is_left_alone(item.obj, live):
            return
        if (other := custody.owner_of(live)) == self.owner:
            return
        if other and await self.host.client.find(KUSTOMIZATIONS, other):
            cure = "take it out of one of the builds"
            raise NotYetError(
                Reason.CONFLICT, f"{item} belongs to FleetKustomization {other}; {cure}"
            )
        if custody.would_move(item.obj, live):
            labels = f"{NAME_LABEL}={self.owner.name} {NAMESPACE_LABEL}={self.owner.namespace}"
            cure = f"take it out of the build, or label it `{labels}` to have that replaced"
            raise NotYetError(Reason.CONFLICT, f"{item} exists with another placement; {cure}")

    def _wanted(self, item: Item, live: Json | None) -> Json | None:
        if custody.is_left_alone(item.obj, live):
            return live
        if live and "deletionTimestamp" in live["metadata"]:
            message = f"{item} is being deleted, and is made anew once it is gone"
            raise StepError(Reason.RECONCILIATION_FAILED, message)
        return custody.inheriting(custody.updated(item.obj, live), disposable=self.disposable)

    async def _put(self, item: Item, live: Json | None, *, dry_run: bool = False) -> Json | None:
        """A write holds only if the object is still the one that was judged."""
        address = Address.of(item)
        for _ in range(_TRIES):
            wanted = self._wanted(item, live)
            if wanted is None or wanted == live:
                return live
            if stored := await self._try(address, live, wanted, dry_run=dry_run):
                if lost := lost_field(wanted["spec"], stored["spec"], ("spec",)):
                    cure = "correct it, or upgrade the CRD with `kubefedctl migrate`"
                    raise RequestError(f"{field_path(lost)}: the host would drop it; {cure}")
                return stored
            live = await self.client.find(*address)
            await self._check_takeover(item, live)
        raise RequestError("another writer keeps changing it")

    async def _edit(
        self, address: Address, live: Json, change: Callable[[Json], Json]
    ) -> Json | None:
        with _about(address, Reason.PRUNE_FAILED):
            for _ in range(_TRIES):
                if stored := await self._try(address, live, change(live)):
                    return stored
                found = await self.client.find(*address)
                if found is None or custody.owner_of(found) != self.owner:
                    return None
                live = found
            raise RequestError("another writer keeps changing it")

    async def _try(
        self, address: Address, live: Json | None, wanted: Json, *, dry_run: bool = False
    ) -> Json | None:
        """None if the object has changed since it was read."""
        try:
            write = self.client.replace if live else self.client.create
            with outlined(when=is_sensitive(wanted)):
                return await write(address.resource, wanted, dry_run=dry_run)
        except ApiError as error:
            if error.code != 409:
                raise
            return None

    async def _delete(self, address: Address, live: Json) -> bool:
        unchanged = {field: live["metadata"][field] for field in ("uid", "resourceVersion")}
        with _about(address, Reason.PRUNE_FAILED):
            try:
                with outlined(when=is_sensitive(live)):
                    await self.client.delete(*address, preconditions=unchanged)
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
        return True

    async def _create_namespace(self, name: str, *, dry_run: bool = False) -> None:
        """The host needs it to hold the federated objects. It stays when they go."""
        address = Address(NAMESPACES, Key("", name))
        with _about(address, Reason.RECONCILIATION_FAILED):
            await self._try(address, None, NAMESPACES.manifest(address.key), dry_run=dry_run)


def inventory_of(addresses: Collection[Address]) -> Inventory:
    return {Entry.of(*address): address.resource.version for address in addresses}


@contextmanager
def _about(what: object, reason: Reason) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        cure = ""
        if isinstance(error, ApiError) and error.namespace_missing:
            cure = "; create it on the host, or add the Namespace to the build"
        elif isinstance(error, ApiError) and error.code == 403 and " cannot " in str(error):
            cure = "; give the account that right, or set spec.serviceAccountName"
        is_refusal = isinstance(error, ApiError) and error.code in _REFUSALS
        raise (RefusedError if is_refusal else StepError)(
            reason, f"{what}: {error}{cure}"
        ) from None
