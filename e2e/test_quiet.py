"""No write that is not needed, by the API servers' own counters."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

from e2e.harness.federated import KINDS, on, override
from e2e.harness.fleet import EVERYWHERE, unique
from e2e.harness.removals import CLAIM, held_for
from e2e.harness.templates import data, job, workload
from e2e.harness.waiting import eventually, still
from e2e.test_life_cycle import CASES
from kubefed_py.admin.disable import disable
from kubefed_py.admin.enable import EnableRequest, enable
from kubefed_py.admin.plane import connect
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, ENDPOINTS, NAMESPACES
from kubefed_py.objects import Key, Resource, dig

# Endpoints and their slices get our label from a Service, and must not be taken for copies.
TARGETS = (
    CLAIMS,
    ENDPOINTS,
    Resource("", "v1", "resourcequotas", "ResourceQuota"),
    Resource("apps", "v1", "statefulsets", "StatefulSet"),
    Resource("autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    Resource("batch", "v1", "cronjobs", "CronJob"),
    Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice"),
    Resource("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget"),
)
MORE_KINDS = {target.kind: FederatedType.wrapping(target) for target in TARGETS}
ALL_KINDS = KINDS | MORE_KINDS
IN_MEMBERS = {"deployments/scale", *(kind.target.plural for kind in ALL_KINDS.values())}
# Events count only here. We make none in members, where Kubernetes makes many.
ON_HOST = {
    *IN_MEMBERS,
    *(f"{kind.federated.plural}{part}" for kind in ALL_KINDS.values() for part in ("", "/status")),
    *("federatedtypeconfigs", "federatedtypeconfigs/status", "kubefedclusters/status", "events"),
}


@pytest.fixture
async def more_kinds(fleet):
    async with connect(fleet.kubeconfig) as plane:
        names = [target.name for target in TARGETS]
        await asyncio.gather(*(enable(plane, EnableRequest(name)) for name in names))
        yield
        await fleet.clean_up()
        await asyncio.gather(*(disable(plane, name, delete_crd=True) for name in names))


async def writes(fleet):
    clusters = [fleet.host, *fleet.members]
    counts = await asyncio.gather(*(cluster.writes() for cluster in clusters))
    return Counter(
        {
            (cluster.name, resource): count
            for cluster, counted in zip(clusters, counts, strict=True)
            for resource, count in counted.items()
            if resource in (ON_HOST if cluster is fleet.host else IN_MEMBERS)
        }
    )


async def settled_writes(fleet):
    """The counts, once earlier tests' namespaces are gone and Kubernetes itself has calmed down."""

    async def calm():
        for cluster in (fleet.host, *fleet.members):
            assert {each["status"]["phase"] for each in await cluster.items(NAMESPACES)} == {
                "Active"
            }
        before = await writes(fleet)
        await assert_no_writes(fleet, before, 1)
        return before

    await fleet.apis_published()
    return await eventually(calm, 120)


async def assert_no_writes(fleet, before, seconds):
    async def unchanged():
        assert not await writes(fleet) - before

    await still(unchanged, seconds)


async def was_ever_pending(fleet, created, version):
    """Whether a status of these objects, since `version`, told of a member yet to answer."""
    unfinished = {obj.key for obj in created}
    changes = fleet.host.watch(created[0].kind.federated, version, created[0].key.namespace)
    async with aclosing(changes):
        async for change, obj in changes:
            if change == "MODIFIED" and (entries := dig(obj, "status", "clusters")):
                if any(entry.get("status") == "Pending" for entry in entries):
                    return True
                unfinished.discard(Key.of(obj))
            if not unfinished:
                return False
    pytest.fail("the watch ended early")


async def test_a_new_object_costs_two_host_writes_and_one_per_member(fleet, namespace):
    count, federated = 20, KINDS["ConfigMap"].federated
    for cluster in (fleet.host, *fleet.members):  # Kubernetes' own write must not be counted
        await cluster.has(CONFIG_MAPS, Key(namespace, "kube-root-ca.crt"))

    # On a busy machine a member may be silent for a second, and one more status rightly says so.
    for _ in range(5):
        before = await settled_writes(fleet)
        listed = await fleet.host.read(federated.collection(namespace))
        keys = [Key(namespace, unique("x")) for _ in range(count)]
        created = await asyncio.gather(
            *(fleet.create("ConfigMap", key, placement=EVERYWHERE) for key in keys)
        )
        for obj in created:
            await obj.propagated(*fleet.members)
        if not await was_ever_pending(fleet, created, listed["metadata"]["resourceVersion"]):
            break
    assert await settled_writes(fleet) - before == {
        (fleet.host.name, "federatedconfigmaps"): 2 * count,  # our own create, and the finalizer
        (fleet.host.name, "federatedconfigmaps/status"): count,
        **{(member.name, "configmaps"): count for member in fleet.members},
    }


async def busy_application(fleet, namespace, member):
    """Place objects that Kubernetes' controllers work on, and wait until each has done so."""
    pods = workload()["spec"]["selector"]
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "busy"}
    web, db = workload(), workload(2)
    del web["spec"]["replicas"]
    specs = {
        "ResourceQuota": ({"hard": {"pods": "50"}}, {"status/hard/pods": "50"}),
        "Deployment": (web["spec"], {"status/readyReplicas": 2}),
        "HorizontalPodAutoscaler": (
            {"scaleTargetRef": scaled, "minReplicas": 2, "maxReplicas": 3},
            {"status/currentReplicas": 2},
        ),
        "PodDisruptionBudget": (
            {"minAvailable": 1, "selector": pods},
            {"status/conditions/0/status": "True"},
        ),
        "Service": ({"ports": [{"port": 80}], "selector": pods["matchLabels"]}, {}),
        "StatefulSet": (db["spec"] | claims, {"status/readyReplicas": 2}),
        "PersistentVolumeClaim": (CLAIM, {"status/phase": "Bound"}),
        "CronJob": ({"schedule": "@yearly", "jobTemplate": job()}, {}),
    }
    key = Key(namespace, "busy")
    objects = {
        kind: await fleet.create(
            ALL_KINDS[kind], key, template={"spec": spec}, placement=on(member)
        )
        for kind, (spec, _) in specs.items()
    }
    for kind, (_, expected) in specs.items():
        await member.has(*objects[kind].copy, expected)
        await objects[kind].propagated(member)
    await member.has(ENDPOINTS, key, {"metadata/labels/kubefed.io~1managed": "true"})
    return objects


async def run_now(member, cron_job):
    """Make a CronJob seem to have missed a run, and wait until it has caught up."""
    missed = {"lastScheduleTime": "2020-01-01T00:00:00Z"}
    await member.patch(*cron_job.copy, {"status": missed}, "status")

    async def succeeded():
        assert dig(await member.get(*cron_job.copy), "status", "lastSuccessfulTime")

    await eventually(succeeded)


async def test_nothing_is_written_while_idle_or_after_a_restart(fleet, namespace, more_kinds):
    first, second, third = fleet.members
    home = await fleet.namespace(on(third))
    busy = await busy_application(fleet, home.key.name, third)
    limits = {"limits": {"cpu": "0.5"}}
    awkward = {"metadata": {"stray": "x"}, **workload(1, env=[], args=[], resources=limits)}
    specs = [
        (kind, {"template": case.template}) for kind, case in CASES.items() if kind != "Namespace"
    ]
    specs += [
        ("Deployment", {"template": awkward, "retainReplicas": True}),
        ("Secret", {"template": {"stringData": {"a": "1"}}}),
        ("ConfigMap", {"template": data(a="1"), "overrides": [override(first, ("/data/a", None))]}),
    ]
    for kind, spec in specs:
        obj = await fleet.create(kind, Key(namespace, unique("x")), placement=EVERYWHERE, **spec)
        await obj.propagated(*fleet.members)
    opted_out = {"labels": {"kubefed.io/managed": "false"}}
    await first.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, "taken"), opted_out))
    taken = await fleet.create("ConfigMap", Key(namespace, "taken"), placement=on(first))
    await taken.reports({first: "ManagedLabelFalse"})
    probe = await fleet.create(
        "ConfigMap", Key(namespace, "probe"), template=data(a="1"), placement=on(second)
    )
    await probe.propagated(second)

    before = await settled_writes(fleet)
    await run_now(third, busy["CronJob"])
    before[third.name, "jobs"] += 1
    await assert_no_writes(fleet, before, 3)
    await fleet.controller.restart()
    await assert_no_writes(fleet, before, 5)

    # The silence was not that of a controller that had yet to start.
    await probe.edit(template=data(a="2"))
    await probe.propagated(second)
    assert await settled_writes(fleet) - before == {
        (fleet.host.name, "federatedconfigmaps"): 1,
        (fleet.host.name, "federatedconfigmaps/status"): 1,
        (second.name, "configmaps"): 1,
    }

    # Of all that Kubernetes has added to the namespace, only the claims hold it.
    await home.delete()
    lost = [f"PersistentVolumeClaim {name}" for name in ("busy", "data-busy-0", "data-busy-1")]
    assert (await held_for(home, third, "Data"))["loss"]["objects"] == lost
