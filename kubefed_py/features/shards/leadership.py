"""The Leases that a process must hold to write for a shard.

Each shard has a Lease. Their leaders also hold the unsharded controller's Lease together, under one
name that says how many shards there are. So only one way of splitting the work writes at a time.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.shards import Shard, joint_identity
from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import ConflictError, RequestError
from kubefed_py.kube.lease import RELEASE_TIMEOUT, Election, Timings, holder, why
from kubefed_py.objects import Key
from kubefed_py.telemetry.logs import log


class Leadership:
    """Competes for a shard's Lease, and for the one that all shards hold together."""

    def __init__(self, connection: Connection, timings: Timings, shards: Sequence[Shard]) -> None:
        namespace = shards[0].system_namespace
        election = partial(Election, connection, names.FIELD_MANAGER, timings=timings)
        self._connection = connection
        self._shards = {Key(namespace, shard.lease_name): shard for shard in shards}
        self._fleet_key = Key(namespace, names.LEASE_NAME)
        self._shard = election(list(self._shards))
        self._fleet = election([self._fleet_key], identity=joint_identity(len(shards)), shared=True)

    @property
    def standing_by(self) -> bool:
        return self._shard.standing_by or self._fleet.standing_by

    async def lead(self, work: Callable[[Shard], Coroutine[Any, Any, None]]) -> None:
        """Run `work` for whichever shard comes free, until cancelled or LeaseLostError."""
        if len(self._shards) == 1:
            await self._shard.lead(lambda key: work(self._shards[key]))
            return
        try:
            await self._shard.lead(lambda key: self._fleet.lead(lambda _: work(self._shards[key])))
        finally:
            try:
                async with (
                    asyncio.timeout(RELEASE_TIMEOUT),
                    Client(self._connection, names.FIELD_MANAGER) as client,
                ):
                    await self._release_if_last(client)
            except (RequestError, TimeoutError) as error:
                log.warning(
                    "cannot release the lease", lease=str(self._fleet_key), error=why(error)
                )

    async def _release_if_last(self, client: Client) -> None:
        """Release the common Lease unless a shard still has a leader.

        A leader writes the common Lease after taking its own, so one that we miss conflicts.
        """
        while True:
            listed = await client.items(LEASES, self._fleet_key.namespace)
            leases = {Key.of(lease): lease for lease in listed}
            common = leases.get(self._fleet_key, {})
            is_used = any(holder(leases.get(key)) for key in self._shards)
            if is_used or holder(common) != self._fleet.identity:
                return
            common["spec"]["holderIdentity"] = ""
            with suppress(ConflictError):
                await client.replace(LEASES, common)
