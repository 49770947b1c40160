"""One delivery during a reconcile: its status, inventory and finalizer."""

from collections.abc import Iterable
from datetime import UTC, datetime

from kubefed_py.delivery import results
from kubefed_py.delivery.apply import inventory
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.delivery.models import (
    FINALIZER,
    REQUEST_ANNOTATION,
    LifecycleSpec,
    StepError,
)
from kubefed_py.delivery.results import RunResult
from kubefed_py.kube.metadata import set_finalizer
from kubefed_py.objects import Json, dig


class DeliveryState:
    """A delivery as a reconcile found it, and the status that `save` will store.

    `checked` is the `checked_inventory` of the previous reconcile.
    """

    def __init__(self, writer: HostWriter, obj: Json, checked: int | None) -> None:
        self._writer = writer
        self._client = writer.host.client
        self.obj = obj
        self.generation: int = obj["metadata"]["generation"]
        self.lifecycle = LifecycleSpec.parse(obj["spec"])
        self.status: Json = dict(obj.get("status") or {})
        self._is_checked = checked == self._hash_of_inventory()

    @property
    def request(self) -> str | None:
        """The token of the latest request for a run."""
        token: str | None = dig(self.obj, "metadata", "annotations", REQUEST_ANNOTATION)
        return token

    @property
    def inventory(self) -> list[Address]:
        return inventory.read(self.status, self._writer.types)

    @property
    def checked_inventory(self) -> int | None:
        """A hash of the inventory, if that is known to lack nothing."""
        return self._hash_of_inventory() if self._is_checked else None

    def set_inventory(self, addresses: Iterable[Address]) -> None:
        self.status["inventory"] = inventory.stored(addresses)

    def set_warnings(self, warnings: list[str]) -> None:
        self.status.pop("warnings", None)
        if warnings:
            self.status["warnings"] = warnings

    def stale(self, kept: Iterable[Address]) -> list[Address]:
        """Return the inventory without `kept`."""
        return inventory.without(self.inventory, kept)

    async def recover_inventory(self) -> None:
        """Add what the inventory lacks: a restore may have lost status, or brought an older one."""
        listed = self.inventory if "inventory" in self.status else None
        if listed is not None and self._is_checked:
            return
        try:
            found = await self._writer.unlisted(listed)
        except StepError:
            if listed is None:
                raise
            return  # a list that is there will do, and the next reconcile checks it again
        if found:
            self.set_inventory([*self.inventory, *found])
        self._is_checked = True

    def set_result(self, result: RunResult, generation: int) -> None:
        self.status = results.with_result(self.status, result, generation, datetime.now(UTC))

    async def save(self) -> None:
        """Store the status, if it has changed."""
        if self.status != self.obj.get("status"):
            owner, uid = self._writer.owner, self.obj["metadata"]["uid"]
            stored = await self._client.set_status(owner.resource, owner.key, uid, self.status)
            # The rest stays as it was found: a later request is for a later reconcile.
            self.obj = {**self.obj, "status": stored["status"]}

    async def set_finalizer(self, *, present: bool) -> None:
        written = await set_finalizer(
            self._client, self._writer.owner.resource, self.obj, FINALIZER, present=present
        )
        self.obj = written or self.obj

    def _hash_of_inventory(self) -> int:
        """Return a hash that changes with the inventory, and with each request for a run."""
        ids = (address.id for address in self.inventory)
        return hash((self.obj["metadata"]["uid"], self.request, *ids))
