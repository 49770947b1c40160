"""How the controller copes with more objects, more members and busier copies."""

import asyncio
import time
from statistics import median

from e2e.bench.pairs import restart
from e2e.bench.rig import rig
from e2e.bench.tenant import LAST, Tenant
from e2e.bench.workloads import CONFIG_MAPS, DEPLOYMENTS


async def tenfold(sizes):
    """Half as many ConfigMaps as usual, and then ten times that, each beside another tenant."""
    async with rig(sizes.members, sizes.calm) as servers:
        found = {}
        for label, count in (("once", sizes.objects // 2), ("tenfold", 5 * sizes.objects)):
            await servers.wipe()
            await servers.fleet.controller.start()
            async with (
                Tenant(servers, CONFIG_MAPS).watched() as neighbour,
                Tenant(servers, CONFIG_MAPS).watched() as tenant,
            ):
                await neighbour.create(1)
                burst = await _burst(servers, tenant, neighbour, count)
                burst["peak memory, MiB"] = servers.peak_mib()
                found |= {f"{label}: {name}": value for name, value in burst.items()}
            await servers.fleet.controller.stop()
        yield {
            "tenfold, x once": found["tenfold: all done, s"] / found["once: all done, s"]
        } | found


async def fleet(sizes):
    """A burst onto many real members, beside another tenant. Then a relabelling, and a restart."""
    async with rig(sizes.fleet_members, sizes.calm) as servers:
        await servers.fleet.controller.start()
        async with (
            Tenant(servers, CONFIG_MAPS).watched() as neighbour,
            Tenant(servers, CONFIG_MAPS).watched(only=LAST) as tenant,
        ):
            await neighbour.create(1)
            found = await _burst(servers, tenant, neighbour, sizes.fleet_objects)
            found["one edit, ms"] = 1000 * median(await neighbour.edit_singly(sizes.edits))
            found |= await _relabel(servers)
            found["peak memory, MiB"] = servers.peak_mib()
            yield found | await restart(servers, tenant)


async def _burst(servers, tenant, neighbour, count):
    kind, edits, lags = tenant.workload.kind, [], []
    before, cpu = await servers.settled_writes(kind), servers.cpu_seconds()
    burst = asyncio.create_task(tenant.create(count))
    while not (await asyncio.wait([burst], timeout=servers.calm))[0] or not edits:
        began = time.monotonic()
        edits.append(await neighbour.edit([LAST]))
        lags.append(await neighbour.announced(LAST) - began)
    writes = await servers.settled_writes(kind) - before
    ours = [edit - lag for edit, lag in zip(edits, lags, strict=True)]
    return {
        "all done, s": burst.result(),
        "CPU, s": servers.cpu_seconds() - cpu,
        "host writes per object": (writes["host"] - 2 * len(edits)) / count,
        "member writes per copy": (writes["members"] / len(tenant.members) - len(edits)) / count,
        "neighbour's edit, median s": median(edits),
        "neighbour's edit, longest s": max(edits),
        "host's watch lag, median s": median(lags),
        "host's watch lag, longest s": max(lags),
        "edit beyond that lag, median s": median(ours),
        "edit beyond that lag, longest s": max(ours),
    }


async def _relabel(servers):
    cpu = servers.cpu_seconds()
    async with servers.stalls() as waits:
        await servers.fleet.label(servers.fleet.members[0], {"tier": "edge"})
        await servers.idle()
    return {
        "relabel: CPU, s": servers.cpu_seconds() - cpu,
        "relabel: longest stall, ms": 1000 * max(waits),
    }


async def health(sizes):
    """Host writes for Deployments whose pods start, on the sandbox's simulated node."""
    async with rig(sizes.members, sizes.calm, runs_pods=True) as servers:
        await servers.fleet.controller.start()
        async with Tenant(servers, DEPLOYMENTS).watched() as tenant:
            await tenant.ready()
            before = await servers.settled_writes(DEPLOYMENTS.kind)
            await tenant.create(sizes.running_objects)
            await tenant.ready()
            writes = await servers.settled_writes(DEPLOYMENTS.kind) - before
        yield {"host writes per object": writes["host"] / sizes.running_objects}
