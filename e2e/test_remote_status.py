"""Collecting the status of copies."""

from contextlib import asynccontextmanager

from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.waiting import still
from kubefed_py.api.federated import SERVICE_STATUSES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, ApiResource
from kubefed_py.objects import Key

SERVICE = {"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
BALANCER = {"loadBalancer": {"ingress": [{"hostname": "web.example.com"}]}}
RAW = {"featureGates": [{"name": "RawResourceStatusCollection", "configuration": "Enabled"}]}


@asynccontextmanager
async def collecting(fleet, name, **spec):
    spec["statusCollection"] = "Enabled"
    await fleet.host.patch(TYPE_CONFIGS, system(name), {"spec": spec})
    try:
        await fleet.host.has(TYPE_CONFIGS, system(name), {"status/statusController": "Running"})
        yield
    finally:
        await fleet.host.patch(TYPE_CONFIGS, system(name), {"spec": dict.fromkeys(spec)})
        await fleet.host.has(TYPE_CONFIGS, system(name), {"status/statusController": "NotRunning"})


async def test_raw_status_is_collected_and_a_kind_without_one_still_succeeds(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "x")
    async with (
        fleet.configured(RAW),
        collecting(fleet, "services"),
        collecting(fleet, "configmaps"),
    ):
        service = await fleet.create("Service", key, template=SERVICE, placement=on(member))
        await service.propagated(member)
        await member.patch(*service.copy, {"status": BALANCER}, "status")
        await fleet.host.has(
            service.kind.federated, key, {"status/clusters/0/remoteStatus": BALANCER}
        )
        config = await fleet.create("ConfigMap", key, placement=on(member))
        assert (await config.propagated(member))["clusters"][0].keys() == {"name", "health"}


async def test_a_federated_service_status_lists_every_ready_member(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "x")
    async with collecting(fleet, "services", statusType=ApiResource.of(SERVICE_STATUSES).to_json()):
        service = await fleet.create("Service", key, template=SERVICE, placement=on(member))
        await service.propagated(member)
        await member.patch(*service.copy, {"status": BALANCER}, "status")
        listed = [
            {"clusterName": name, "status": BALANCER if name == member.name else {}}
            for name in sorted(each.name for each in fleet.members)
        ]
        owner = {"metadata/ownerReferences/0/uid": (await service.get())["metadata"]["uid"]}
        await fleet.host.has(SERVICE_STATUSES, key, {"clusterStatus": listed, **owner})

        async def writes():
            return (await fleet.host.writes({"APPLY"}))[SERVICE_STATUSES.plural]

        async def quiet():
            assert await writes() == before

        before = await writes()
        await fleet.controller.restart()
        await still(quiet)
