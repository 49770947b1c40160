"""What a rollout takes for evidence, and what it says really runs."""

import asyncio
import json

import pytest

from e2e.harness.cleanup import proxied_host
from e2e.harness.cluster import at
from e2e.harness.delivery import ACCOUNT, config_map, deployment, tenant_in
from e2e.harness.federated import on, override
from e2e.harness.templates import data, workload
from e2e.harness.waiting import eventually
from e2e.test_rollout import IMAGE, record, released, revisions, steer, wave
from kubefed_py.api.names import RELEASED_BY_ANNOTATION
from kubefed_py.kube.builtin import SERVICE_ACCOUNTS
from kubefed_py.objects import Key

CANARY_FIRST = {"waves": [wave("canary")]}


@pytest.fixture(scope="module")
async def members(shared_fleet):
    async with shared_fleet.labelled({shared_fleet.members[0]: {"stage": "canary"}}):
        yield shared_fleet.members


async def images(members, obj):
    return [at(await member.get(*obj.copy), IMAGE) for member in members]


async def test_the_next_member_is_the_canary_and_its_failure_outlasts_it(fleet, members, namespace):
    idle, next_one, last = members
    obj = await released(fleet, "Deployment", namespace, workload(1), CANARY_FIRST)
    await obj.edit(
        template=workload(1, image="nginx:broken"),
        overrides=[override(idle, ("/spec/replicas", 0))],
        rollout={"progressDeadline": "2s"},
    )
    await obj.condition("Stalled", containing=f"{next_one.name}: is not healthy")
    assert await images(members, obj) == ["nginx:broken", "nginx:broken", "nginx:1"]

    await obj.edit(placement={**on(last), "clusterSelector": None})
    stalled = await obj.condition("Stalled", containing=f"{next_one.name}: failed, and is no")
    assert "wave canary selects no member" in stalled["message"]
    assert "spec.rollout.waves[0]" in (await obj.get())["status"]["warnings"][0]
    assert await images([last], obj) == ["nginx:1"]


async def test_an_undo_says_what_a_suspended_object_still_runs(fleet, members, namespace):
    rollout = {"waves": [wave("canary", soak="1h")]}
    obj = await released(fleet, "ConfigMap", namespace, data(v="1"), rollout)
    await obj.edit(template=data(v="2"))
    await obj.condition("Ready", containing="soaks until")
    await obj.edit(suspend=True)
    shown = json.loads((await steer(fleet, "undo", obj, "-o", "json")).out)
    assert [each["release"] for each in shown["members"]] == [2, 1, 1]
    assert shown["members"][0]["state"] == "Blocked"
    await obj.condition("Stalled", containing=f"{members[0].name} still has release 2")

    await obj.edit(suspend=False)
    await obj.condition("Stalled", containing="members have release 1")
    assert (await members[0].get(*obj.copy))["data"] == {"v": "1"}


async def test_objects_keep_their_releases_when_their_owner_is_gone(
    fleet, members, namespace, tmp_path
):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        web, same = tenant.federated("Deployment", "web"), tenant.federated("ConfigMap", "same")
        files = {"web.yaml": deployment("web", "web:1"), "same.yaml": config_map("same", v="1")}
        repository, app = await tenant.deliver(files, rollout={})
        await app.reports()
        await app.edit(rollout={"waves": [wave("canary", soak="1h")]})
        await repository.commit({"web.yaml": deployment("web", "web:2")})
        await app.request()
        await app.reports("Progressing", "soaks until")
        uid = (await app.get())["metadata"]["uid"]
        await fleet.host.delete(SERVICE_ACCOUNTS, tenant.key(ACCOUNT))

    assert RELEASED_BY_ANNOTATION in (await web.stalled("RolloutOrphaned"))["message"]
    async with fleet.controller.stopped():
        for member in members:
            await member.delete(*web.copy)
        await same.edit(template=data(v="2"))
    for member, image in zip(members, ("web:2", "web:1", "web:1"), strict=True):
        await member.has(*web.copy, {IMAGE: image})
    await same.ready()

    await web.annotate({RELEASED_BY_ANNOTATION: None})
    await members[-1].has(*web.copy, {IMAGE: "web:2"})

    async def nothing_is_kept():
        assert await revisions(web, uid) == []

    await eventually(nothing_is_kept)


async def test_an_edit_goes_ahead_of_the_rollouts_that_a_relabelling_touches(
    fleet, members, namespace, tmp_path
):
    """Each look at a rollout reads its owner. The test lets those reads through one by one."""
    workers, reads, turns, is_holding = 16, [], asyncio.Semaphore(0), False

    async def hold_reads(request):
        if is_holding and request.method == "GET" and "/federatedconfigmaps/" in request.path:
            reads.append(request.path.rpartition("/")[2])
            await turns.acquire()

    async def has_read(count):
        assert len(reads) >= count

    spec = {"template": data(v="1"), "placement": on(members[0]), "rollout": {}}
    async with proxied_host(fleet, hold_reads, tmp_path):
        keys = [Key(namespace, f"x{number}") for number in range(workers + 8)]
        objects = await asyncio.gather(*(fleet.create("ConfigMap", key, **spec) for key in keys))
        await asyncio.gather(*(each.ready() for each in objects))
        await asyncio.gather(*(record(each, phase="Complete") for each in objects))
        is_holding = True
        async with fleet.labelled({members[-1]: {"unrelated": "true"}}):
            await eventually(lambda: has_read(workers))
            edited = next(each for each in reversed(objects) if each.key.name not in reads)
            await edited.edit(template=data(v="2"))
            await edited.condition("Ready", containing="yet to be recorded")
            turns.release()
            await eventually(lambda: has_read(workers + 1))
            assert reads[workers] == edited.key.name
