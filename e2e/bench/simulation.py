"""The cases whose members are simulated. They show only the controller's share of the work."""

import asyncio
import itertools
import resource
import sys
from contextlib import asynccontextmanager
from statistics import median

from e2e.bench.rig import rig
from e2e.bench.standin import StandIns
from e2e.bench.tenant import Tenant
from e2e.bench.workloads import CONFIG_MAPS, CONFIG_MAPS_EVERYWHERE
from e2e.harness.delivery import config_map, tenant_in
from e2e.harness.federated import Federated, on
from e2e.harness.fleet import system
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.objects import Key, Resource
from kubefed_py.status.cluster import is_ready

_PATIENCE = 900
_MEMBERS_PER_ROUND = 3
_ROUNDS_AT_ONCE = 5  # a round mostly waits for the host to set up its CRD


async def simulated(sizes):
    """One edit to many simulated members, with none and then a tenth of them hanging."""
    async with _simulation(sizes) as (servers, members):
        await members.join(sizes.simulated_members)
        await servers.fleet.controller.start()
        await servers.idle()
        tenant = Tenant(servers, CONFIG_MAPS, members.names)
        members.applied = tenant.saw
        async with tenant.watched():
            await tenant.create(sizes.edits)
            resting = await _idle_cpu(servers)
            well = median(await tenant.edit_singly(sizes.edits))
            members.hanging = set(members.names[::10])
            answering = [name for name in members.names if name not in members.hanging]
            unwell = median(await tenant.edit_singly(sizes.edits, answering))
        yield {
            "a tenth hanging, x none": unwell / well,
            "one edit, ms": 1000 * well,
            "one edit with a tenth hanging, ms": 1000 * unwell,
            "idle CPU, % of a core": 100 * resting,
            "peak memory, MiB": servers.peak_mib(),
        }


async def thousand(sizes):
    """A thousand simulated members, with many types enabled and every object on all of them."""
    async with _simulation(sizes) as (servers, members):
        fleet = servers.fleet
        for number in range(sizes.thousand_types - len(DEFAULT_TYPES)):
            await _enable(fleet.host, number)
        await members.join(sizes.thousand_members)
        await fleet.controller.start()
        await eventually(lambda: _are_ready(fleet.host), _PATIENCE)
        found = {"start: CPU, s": servers.cpu_seconds(), "start: memory, MiB": servers.mib()}
        tenant = Tenant(servers, CONFIG_MAPS_EVERYWHERE, members.names)
        members.applied = tenant.saw
        async with tenant.watched():
            cpu = servers.cpu_seconds()
            found["all done, s"] = await tenant.create(sizes.thousand_objects)
            found["all done: CPU, s"] = servers.cpu_seconds() - cpu
            found["idle CPU, % of a core"] = 100 * await _idle_cpu(servers)
            edits, cpu = [], servers.cpu_seconds()
            for name in tenant.spread(sizes.edits):
                edits.append(await tenant.edit([name]))
                await tenant.observed(name)
            found["one edit, ms"] = 1000 * median(edits)
            found["one edit and its status: CPU, s"] = (servers.cpu_seconds() - cpu) / len(edits)
        assert "RetrievingClusterHealthFailed" not in fleet.controller.log(), "load failed a probe"
        yield found | {
            "watches per member": members.watches / len(members.names),
            "memory at the end, MiB": servers.mib(),
            "peak memory, MiB": servers.peak_mib(),
        }


async def churn(sizes):
    """Rounds in which simulated members, a type and a delivery come and go, all by new names."""
    async with _simulation(sizes) as (servers, members):
        fleet, memory, series = servers.fleet, [], []
        (resident,) = await members.join(1)
        await fleet.controller.start("--max-removals=0")
        namespace = (await fleet.namespace()).key.name
        async with tenant_in(fleet, namespace, fleet.sandbox.folder) as tenant:
            for first in range(0, sizes.rounds, _ROUNDS_AT_ONCE):
                numbers = range(first, min(first + _ROUNDS_AT_ONCE, sizes.rounds))
                await asyncio.gather(*(_come_and_go(tenant, members, resident, n) for n in numbers))
                page = await fleet.controller.fetch("metrics", "/metrics")
                series.append(sum(not line.startswith("#") for line in page.splitlines()))
                memory.append(servers.mib())
                print(f"round {numbers.stop}: {memory[-1]:.1f} MiB", file=sys.stderr)
        found = {}
        for label, values in (("MiB", memory), ("series", series)):
            bounds = (len(values) * part // 4 for part in range(5))
            for quarter, (first, last) in enumerate(itertools.pairwise(bounds), 1):
                found[f"quarter {quarter}, median {label}"] = median(values[first:last])
        yield found


async def _come_and_go(tenant, members, resident, number):
    host, name = tenant.fleet.host, f"round-{number}"
    guests = await members.join(_MEMBERS_PER_ROUND)
    placement = on(resident, *guests)
    kind = await _enable(host, number)
    obj = Federated(host, kind, tenant.key(name))
    body = kind.federated.manifest(obj.key, spec={"placement": placement, "template": {}})
    await eventually(lambda: host.create(kind.federated, body))
    repository = await tenant.git.repository({"map.yaml": config_map(name, round=name)}, name)
    delivery = await tenant.create(name, repository, placement=placement)
    await delivery.reports()
    for each in (obj, tenant.federated("ConfigMap", name)):
        await each.propagated(resident, *guests)
    await members.unjoin(guests)
    await obj.discard()
    await obj.gone()
    await delivery.delete()
    await host.delete(TYPE_CONFIGS, system(kind.name))
    await host.lacks(TYPE_CONFIGS, system(kind.name))
    await host.delete(CRDS, Key("", kind.federated.name))


@asynccontextmanager
async def _simulation(sizes):
    """Yield a rig whose controller has yet to start, and simulated members that can join it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    async with rig(1, sizes.calm) as servers:
        fleet = servers.fleet
        await fleet.host.delete(CLUSTERS, system(fleet.members[0].name))
        async with StandIns().serving(fleet) as members:
            yield servers, members
            await fleet.controller.stop()


async def _enable(host, number):
    """Enable a custom type, which only the simulated members serve."""
    target = Resource("bench.example.com", "v1", f"kind{number}s", f"Kind{number}")
    kind = FederatedType.wrapping(target)
    await host.create(CRDS, federated_crd(kind.federated, TargetTraits()))
    await host.create(TYPE_CONFIGS, kind.manifest(names.SYSTEM_NAMESPACE))
    return kind


async def _are_ready(host):
    await asyncio.sleep(2)  # the list is long
    clusters = await host.items(CLUSTERS, names.SYSTEM_NAMESPACE)
    assert all(is_ready(each.get("status") or {}) for each in clusters)


async def _idle_cpu(servers):
    """Return the share of a core that the controller uses with nothing to do."""
    await asyncio.sleep(servers.calm)
    cpu = servers.cpu_seconds()
    await asyncio.sleep(10 * servers.calm)
    return (servers.cpu_seconds() - cpu) / (10 * servers.calm)
