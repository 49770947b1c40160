"""Asking the host whether a controller is alive."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Self

from kubefed_py.api import names
from kubefed_py.api.shards import Shard
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.errors import ForbiddenError, NotFoundError, RequestError
from kubefed_py.kube.locks import LOCK_TYPES, read_claim, seconds_held
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Json, dig
from kubefed_py.status.liveness import Liveness, Outage, judge, shards_of

POLL_SECONDS = 2.0
"""Tenants may get the Leases, but not watch them."""


async def read_liveness(plane: ControlPlane, now: datetime | None = None) -> Liveness:
    """Return which shards have no controller. `now` is the host's time, if it was just read."""
    # The time comes first, so that a slow answer cannot make a Lease look old.
    now = now or await plane.client.now()
    try:
        leases = await _leases(plane, [names.LEASE_NAME, names.HEARTBEAT_LEASE_NAME])
        shards = shards_of(leases.get(names.LEASE_NAME), plane.namespace)
        leases |= await _leases(plane, (shard.lease_name for shard in shards))
    except ForbiddenError:
        return Liveness(unknown=f"you may not get Leases in namespace {plane.namespace}")
    found = judge(leases, plane.namespace, now)
    if not leases and await _has_never_run(plane):
        whole = Shard(system_namespace=plane.namespace)
        found = Liveness((Outage(whole, "", "none has ever run on this host"),))
    if found.outages and await _kubefed_leads(plane, found.outages[0].last_renewed, now):
        return Liveness(unknown="KubeFed's controller holds its leader lock")
    return found


class LivenessWatch:
    """Follows the controllers of some namespaces while a command runs, and warns of an outage."""

    def __init__(self, plane: ControlPlane, namespaces: Iterable[str] | None = None) -> None:
        """Without `namespaces`, it follows every shard. "" is the cluster scope."""
        self.current = Liveness()
        self.changed = asyncio.Event()
        self._plane = plane
        self._namespaces = None if namespaces is None else set(namespaces)
        self._tasks = Tasks()

    async def __aenter__(self) -> Self:
        await self._read()
        self._tasks.start(self._keep_reading())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.stop()

    async def _keep_reading(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(RequestError):  # the command's own requests report it
                await self._read()

    async def _read(self) -> None:
        before, now = self.current, await read_liveness(self._plane)
        self.current = now if self._namespaces is None else now.within(self._namespaces)
        if self.current.outages == before.outages:
            return
        for outage in self.current.outages:
            if outage not in before.outages:
                self._plane.report(f"warning: {outage}; status is out of date")
        if not self.current.outages:
            self._plane.report("a controller is alive again")
        self.changed.set()


async def _leases(plane: ControlPlane, wanted: Iterable[str]) -> dict[str, Json]:
    found = await asyncio.gather(*(plane.client.find(LEASES, plane.key(name)) for name in wanted))
    return {lease["metadata"]["name"]: lease for lease in found if lease}


async def _has_never_run(plane: ControlPlane) -> bool:
    """Whether no type has a status, which every release and KubeFed write at their start."""
    try:
        configs = await plane.client.items(TYPE_CONFIGS, plane.namespace)
    except ForbiddenError:
        return False
    reported = (dig(config, "status", "propagationController") for config in configs)
    return bool(configs) and not any(reported)


async def _kubefed_leads(plane: ControlPlane, ours: datetime | None, now: datetime) -> bool:
    """Whether KubeFed holds its lock, and has renewed it since our controller's last renewal."""
    for resource in LOCK_TYPES:
        try:
            # Unlike `find`, this does not pass on the warning that Endpoints are deprecated.
            lock = await plane.client.read(resource.path(plane.key(names.KUBEFED_LOCK)))
        except (ForbiddenError, NotFoundError):
            continue
        claim = read_claim(lock)
        if claim is None or (ours and claim.renewed and claim.renewed < ours):
            continue
        if seconds_held(claim, now, saw_it_written=False):
            return True
    return False
