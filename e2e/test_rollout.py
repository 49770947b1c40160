"""Rollouts on four members, whose pods run on the simulated node."""

import asyncio
import gzip
from base64 import b64decode
from contextlib import asynccontextmanager
from signal import Signals

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.templates import data, slow, workload
from e2e.harness.waiting import consistently, eventually, still
from kubefed_py.api import names
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.features.rollout import releases
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.objects import Key
from kubefed_py.plan.revisions import digest_of, revision_content
from kubefed_py.status.health.builtin import assess

IMAGE = "spec/template/spec/containers/0/image"
STAGES = ("canary", "prod", "prod", "last")


@pytest.fixture(scope="module")
async def members(shared_fleet, four_members):
    stages = zip(four_members, STAGES, strict=True)
    async with shared_fleet.labelled({member: {"stage": stage} for member, stage in stages}):
        yield four_members


def wave(stage, **fields):
    return {"name": stage, "clusterSelector": {"matchLabels": {"stage": stage}}, **fields}


HELD_AT_PROD = {"waves": [wave("canary"), wave("prod", approval="Manual")]}


def record_key(obj):
    return releases.rollout_key(obj.kind.federated, obj.key, names.SYSTEM_NAMESPACE)


async def record(obj, **expected):
    expected = {f"status/{field}": value for field, value in expected.items()}
    return (await obj.host.has(ROLLOUTS, record_key(obj), expected))["status"]


async def steer(fleet, verb, obj, *more):
    target = f"{obj.kind.federated.kind}/{obj.key.name}"
    return await fleet.kubefedctl("rollout", verb, target, *more, "-n", obj.key.namespace)


async def revisions(obj, uid):
    return await obj.host.items(SECRETS, names.SYSTEM_NAMESPACE, f"{names.REVISION_LABEL}={uid}")


async def released(fleet, kind, namespace, template, rollout, placement=EVERYWHERE):
    """An object whose first release is healthy everywhere, with `rollout` for the next."""
    key = Key(namespace, "web")
    obj = await fleet.create(kind, key, template=template, placement=placement, rollout={})
    await obj.ready()
    await obj.edit(rollout=rollout)
    return obj


@asynccontextmanager
async def histories(members, obj):
    """Every state of each copy meanwhile, in the order of the etcd that members share."""
    resource, key, states = *obj.copy, []

    async def follow(member, version):
        async for _, copy in member.watch(resource, version, key.namespace):
            if "spec" in copy:
                states.append((int(copy["metadata"]["resourceVersion"]), member, copy))

    lists = [await member.read(resource.collection(key.namespace)) for member in members]
    versions = [each["metadata"]["resourceVersion"] for each in lists]
    tasks = [asyncio.create_task(follow(*each)) for each in zip(members, versions, strict=True)]
    try:
        yield states
    finally:
        assert not any(task.done() for task in tasks)
        for task in tasks:
            task.cancel()
        states.sort(key=lambda state: state[0])


def image_of(copy):
    return copy["spec"]["template"]["spec"]["containers"][0]["image"]


async def test_a_broken_image_stops_at_the_canary_and_is_undone(fleet, members, namespace):
    canary, *others = members
    obj = await released(fleet, "Deployment", namespace, workload(1), {"waves": [wave("canary")]})
    async with histories(others, obj) as seen:
        await obj.edit(
            template=workload(1, image="nginx:broken"), rollout={"progressDeadline": "2s"}
        )
        stalled = await obj.stalled("RolloutStopped")
        assert f"wave canary: {canary.name}: is not healthy after 2s" in stalled["message"]
        await obj.condition("Stalled", 'cannot pull image "nginx:broken"')
        await canary.has(*obj.copy, {IMAGE: "nginx:broken"})
        entries = (await obj.get())["status"]["clusters"]
        assert [entry["health"] for entry in entries] == ["Failed", *["Progressing"] * 3]

        await others[0].kubectl("-n", namespace, "set", "image", "deployment/web", "web=drifted")
        await others[0].has(*obj.copy, {IMAGE: "nginx:1"})

        await steer(fleet, "undo", obj)
        await canary.has(*obj.copy, {IMAGE: "nginx:1", "status/updatedReplicas": 1})
        await obj.stalled("RolloutUndone")
    assert {image_of(copy) for _, _, copy in seen} == {"nginx:1", "drifted"}

    await obj.edit(template=workload(1, image="nginx:2"), rollout={"progressDeadline": None})
    await obj.ready()
    for member in members:
        await member.has(*obj.copy, {IMAGE: "nginx:2"})


async def test_a_good_release_passes_three_waves_though_the_controller_is_killed(
    fleet, members, namespace
):
    waves = [wave("canary", soak="1s"), wave("prod", maxConcurrent=1), wave("last")]
    obj = await released(fleet, "Deployment", namespace, workload(1), {"waves": waves})
    async with histories(members, obj) as seen:
        await obj.edit(template=slow(workload(1, image="nginx:2"), 1))
        await members[1].has(*obj.copy, {IMAGE: "nginx:2"})
        async with fleet.controller.stopped(Signals.SIGKILL):
            assert image_of(await members[3].get(*obj.copy)) == "nginx:1"
        await obj.ready()
    steps = [
        (member, assess(copy).state) for _, member, copy in seen if image_of(copy) == "nginx:2"
    ]
    in_turn = [(member, state) for member in members for state in ("Progressing", "Healthy")]
    assert list(dict.fromkeys(steps)) == in_turn


async def test_kubectl_waits_for_the_new_generation_everywhere(fleet, members, namespace):
    key = Key(namespace, "web")
    obj = await fleet.create("Deployment", key, template=workload(1), placement=EVERYWHERE)
    await obj.ready()
    await obj.edit(template=slow(workload(1, image="nginx:2"), 2))
    wait = ("wait", "--for=condition=Ready", "federateddeployment/web", "--timeout=60s")
    await fleet.host.kubectl("-n", namespace, *wait)
    for copy in await asyncio.gather(*(member.get(*obj.copy) for member in members)):
        assert image_of(copy) == "nginx:2"
        assert copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
        counts = [copy["status"][f] for f in ("replicas", "updatedReplicas", "readyReplicas")]
        assert counts == [1, 1, 1]
    assert await fleet.host.items(ROLLOUTS, namespace) == []


async def values(members, obj):
    copies = await asyncio.gather(*(member.find(*obj.copy) for member in members))
    return "".join(copy["data"]["v"] if copy else "-" for copy in copies)


async def settles(members, obj, expected):
    async def check():
        assert await values(members, obj) == expected

    await eventually(check)
    await consistently(check, 0.5)


async def test_a_joiner_gets_what_its_wave_has_and_a_restart_writes_nothing(
    fleet, members, namespace
):
    first, second, third, _ = members
    obj = await released(
        fleet, "ConfigMap", namespace, data(v="1"), HELD_AT_PROD, on(first, second)
    )
    await obj.edit(template=data(v="2"))
    await record(obj, phase="AwaitingApproval")
    await obj.edit(placement=on(*members))
    await obj.reports({first: None} | dict.fromkeys(members[1:], "WaitingForRollout"))
    await settles(members, obj, "2111")

    async def versions():
        found = [await obj.get(), await fleet.host.get(ROLLOUTS, record_key(obj))]
        found += [await member.get(*obj.copy) for member in members]
        return [each["metadata"]["resourceVersion"] for each in found]

    async def is_quiet():
        assert await versions() == before

    await obj.condition("Ready", reason="RolloutAwaitingApproval")
    before = await versions()
    await fleet.controller.restart()
    await still(is_quiet, 3)

    await third.delete(*obj.copy)
    await settles(members, obj, "2111")
    await steer(fleet, "approve", obj)
    await obj.ready()
    await settles(members, obj, "2222")


async def test_a_dead_member_holds_its_wave_until_it_is_skipped(fleet, members, namespace):
    waves = [wave("canary"), wave("prod")]
    obj = await released(fleet, "ConfigMap", namespace, data(v="1"), {"waves": waves})
    dead, alive = members[1], [members[0], *members[2:]]
    async with fleet.frozen(dead):
        await obj.edit(template=data(v="2"))
        await obj.condition("Ready", containing=f"held by {dead.name}")
        await settles(alive, obj, "221")
        await steer(fleet, "skip", obj, dead.name)
        await settles(alive, obj, "222")
    await obj.ready()
    await settles(members, obj, "2222")


async def test_a_rollout_that_arrives_with_a_change_can_be_undone(fleet, members, namespace):
    key = Key(namespace, "web")
    obj = await fleet.create("ConfigMap", key, template=data(v="1"), placement=EVERYWHERE)
    await obj.ready()
    await obj.edit(template=data(v="2"), rollout=HELD_AT_PROD)
    await settles(members, obj, "2111")
    # No dependency of the new revision stands in the way.
    await obj.edit(dependsOn=[{"kind": "FederatedJob", "name": "absent"}])
    await steer(fleet, "undo", obj)
    await settles(members, obj, "1111")


async def lose_record(obj):
    owner = f"kubefed.io/record-of={(await obj.get())['metadata']['uid']}"
    await obj.host.kubectl("-n", names.SYSTEM_NAMESPACE, "delete", "secrets", "-l", owner)


async def store_in_fleetrollout(obj, *values):
    """Leave a rollout as it was stored when the FleetRollout was its only record."""
    uid = (await obj.get())["metadata"]["uid"]
    await lose_record(obj)
    await obj.annotate({"kubefed.io/steering": None})
    for secret in await revisions(obj, uid):
        (blob,) = secret["data"].values()
        name = f"revision-{uid}-{digest_of(gzip.decompress(b64decode(blob)))}"
        await obj.host.delete(SECRETS, Key.of(secret))
        metadata = {**secret["metadata"], "name": name, "resourceVersion": None}
        await obj.host.create(SECRETS, {**secret, "metadata": metadata})
    status = await record(obj)
    for release, value in zip(status["releases"], values, strict=True):
        digest = digest_of(revision_content({"template": data(v=value)}))
        release["objects"] = dict.fromkeys(release["objects"], digest)
    await obj.host.patch(ROLLOUTS, record_key(obj), {"status": status}, "status")


async def test_a_lost_record_holds_and_one_in_a_fleetrollout_goes_on(fleet, members, namespace):
    async def half_way(name):
        spec = {"template": data(v="1"), "placement": EVERYWHERE, "rollout": {}}
        obj = await fleet.create("ConfigMap", Key(namespace, name), **spec)
        await obj.ready()
        await obj.edit(template=data(v="2"), rollout={"waves": [wave("canary", soak="1h")]})
        await obj.condition("Ready", containing="soaks until")
        return obj

    every = await asyncio.gather(*map(half_way, ("lost", "deleted", "paused", "undone")))
    lost, deleted, paused, undone = every
    await asyncio.gather(steer(fleet, "pause", paused), steer(fleet, "undo", undone))
    async with fleet.controller.stopped():
        await lose_record(lost)
        await fleet.host.delete(ROLLOUTS, record_key(deleted))
        for each in (paused, undone):
            await store_in_fleetrollout(each, "1", "2")
        for each in every:
            await each.edit(rollout={"waves": []})
    for each in (lost, deleted):
        await each.condition("Ready", reason="RolloutPaused", containing="record was lost")
    await paused.condition("Ready", reason="RolloutPaused")
    await undone.stalled("RolloutUndone")
    await members[1].delete(*paused.copy)
    expected = ((lost, "2111"), (deleted, "2111"), (paused, "2111"), (undone, "1111"))
    await asyncio.gather(*(settles(members, *each) for each in expected))
    await asyncio.gather(*(steer(fleet, "resume", each) for each in every[:3]))
    await asyncio.gather(*(settles(members, each, "2222") for each in every[:3]))


async def test_replicas_move_without_waiting_for_a_wave(fleet, members, namespace):
    obj = await released(fleet, "Deployment", namespace, workload(0), HELD_AT_PROD)
    await obj.edit(template=workload(0, image="nginx:2"))
    await record(obj, phase="AwaitingApproval")
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 4}
    await fleet.host.create(PREFERENCES, PREFERENCES.manifest(obj.key, spec=spec))
    for member, image in zip(members, ["nginx:2", *["nginx:1"] * 3], strict=True):
        await member.has(*obj.copy, {IMAGE: image, "spec/replicas": 1})
    await record(obj, release=2)


async def test_revisions_are_bounded_and_go_with_the_rollout(fleet, members, namespace):
    obj = await released(fleet, "ConfigMap", namespace, data(v="0"), HELD_AT_PROD)
    uid, last = (await obj.get())["metadata"]["uid"], releases.HISTORY + 2
    for number in range(1, last + 1):
        await obj.edit(template=data(v=str(number)))
        await record(obj, release=number + 1)

    async def kept(*numbers):
        blobs = [next(iter(each["data"].values())) for each in await revisions(obj, uid)]
        contents = {gzip.decompress(b64decode(blob)) for blob in blobs}
        assert contents == {revision_content({"template": data(v=str(n))}) for n in numbers}

    await eventually(lambda: kept(0, *range(3, last + 1)))

    await obj.edit(rollout={"waves": [wave("canary", soak="soon")]}, template=data(v="x"))
    stalled = await obj.stalled("Failed")
    assert "spec.rollout.waves[0].soak: must be a duration" in stalled["message"]
    await settles(members, obj, f"{last}000")
    await kept(0, *range(3, last + 1))

    await obj.edit(rollout=None)
    await settles(members, obj, "xxxx")
    await fleet.host.lacks(ROLLOUTS, record_key(obj))
    await eventually(kept)
    mark = f"metadata/annotations/{names.RECORD_ANNOTATION.replace('/', '~1')}"
    await fleet.host.has(obj.kind.federated, obj.key, {mark: None})


async def test_a_namesake_starts_afresh_and_a_deleted_object_leaves_nothing(
    fleet, members, namespace
):
    old = await released(fleet, "ConfigMap", namespace, data(v="1"), HELD_AT_PROD)
    uid = (await old.get())["metadata"]["uid"]
    await old.delete()
    await old.gone()
    spec = {"template": data(v="2"), "placement": EVERYWHERE, "rollout": HELD_AT_PROD}
    new = await fleet.create("ConfigMap", old.key, **spec)
    await settles(members, new, "2---")
    uids = [uid, (await new.get())["metadata"]["uid"]]
    await new.delete()

    async def nothing_is_kept():
        assert [await revisions(new, each) for each in uids] == [[], []]
        assert await fleet.host.items(ROLLOUTS, namespace) == []

    await eventually(nothing_is_kept)
