"""What is meant to finish does so once for each revision and member."""

import json

from e2e.harness.federated import message, on
from e2e.harness.templates import data, job, nowhere, slow
from e2e.harness.waiting import eventually
from kubefed_py.api.names import FIELD_MANAGER
from kubefed_py.kube.builtin import EVENTS, NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.objects import Key, dig

AFTER_IT = [{"kind": "FederatedJob", "name": "migrate"}]


async def starts(member, key, count):
    """Wait until the Job controller has begun so many Jobs of this name, and no more."""

    async def check():
        about = [e["involvedObject"] for e in await member.items(EVENTS, key.namespace)]
        uids = {each["uid"] for each in about if (each["kind"], each["name"]) == ("Job", key.name)}
        assert len(uids) == count

    await eventually(check)


async def recorded(obj, result):
    async def check():
        assert result in (dig(await obj.get(), "metadata", "annotations", "kubefed.io/runs") or "")

    await eventually(check)


async def forget_runs(fleet, obj):
    patch = {"metadata": {"annotations": {"kubefed.io/runs": None}}}
    async with Client(fleet.host.connection, FIELD_MANAGER) as controller:
        await controller.patch(obj.kind.federated, obj.key, patch)


async def stamp_events(member, namespace, time):
    """Make the events look as they would if the Job controller's clock said this."""
    for event in await member.items(EVENTS, namespace):
        await member.patch(EVENTS, Key.of(event), {"firstTimestamp": time, "lastTimestamp": time})


async def test_a_job_with_a_ttl_runs_once_for_each_revision(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "migrate")
    placed = {"placement": on(member)}
    obj = await fleet.create("Job", key, template=job(ttlSecondsAfterFinished=0), **placed)
    await obj.ready()
    await member.lacks(*obj.copy)
    async with fleet.controller.stopped():  # as if it was killed before it could record the run
        await forget_runs(fleet, obj)
        await stamp_events(member, namespace, "1999-01-01T00:00:00Z")
    await recorded(obj, "Complete")
    app = await fleet.create("ConfigMap", key, template=data(a="1"), dependsOn=AFTER_IT, **placed)
    await app.ready()
    assert (await fleet.kubefedctl("diff", "-n", namespace)).out == ""
    await obj.edit(placement=on())
    await obj.propagated()
    await obj.edit(**placed)
    await obj.ready()
    await starts(member, key, 1)

    # The next revision ends, and is deleted, while no controller looks.
    await obj.edit(template=slow(job("nginx:2", ttlSecondsAfterFinished=0), 3))
    await recorded(obj, "Started")
    async with fleet.controller.stopped():
        await member.lacks(*obj.copy)
    await recorded(obj, "Complete")
    await obj.ready()
    first = {"op": "replace", "path": "/spec/template", "value": job(ttlSecondsAfterFinished=0)}
    await fleet.host.patch(obj.kind.federated, key, [first])
    await obj.ready()
    await starts(member, key, 2)

    # An unrecorded run does not count for the next revision, however late it seems.
    async with fleet.controller.stopped():
        await forget_runs(fleet, obj)
        await stamp_events(member, namespace, "2999-01-01T00:00:00Z")
        await obj.edit(template=job("nginx:3", ttlSecondsAfterFinished=0))
    await obj.ready()
    await starts(member, key, 3)


async def test_a_run_that_left_no_trace_is_neither_repeated_nor_called_healthy(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "migrate")
    template = nowhere(job(ttlSecondsAfterFinished=0))
    obj = await fleet.create("Job", key, template=template, placement=on(member))
    first = await member.has(*obj.copy, {"status/active": 1})
    await member.delete(*obj.copy)  # before it has finished, which is drift
    await starts(member, key, 2)
    second = (await member.get(*obj.copy))["metadata"]["uid"]
    assert second != first["metadata"]["uid"]
    await recorded(obj, second[:8])
    async with fleet.controller.stopped():
        await member.delete(*obj.copy)
    await obj.condition("Ready", "before we saw how it ended", status="False")
    assert "change its template" in message((await obj.get())["status"], member)
    assert await member.find(*obj.copy) is None


async def test_a_failed_job_stays_failed_and_a_new_namespace_gets_a_new_run(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "migrate")
    template = nowhere(job(ttlSecondsAfterFinished=0, activeDeadlineSeconds=1))
    obj = await fleet.create("Job", key, template=template, placement=on(member))
    await obj.condition("Ready", "failed, and was then deleted", status="False")
    before = json.loads((await obj.get())["metadata"]["annotations"]["kubefed.io/runs"])
    await member.delete(NAMESPACES, Key("", namespace))

    async def ran_again():
        assert json.loads((await obj.get())["metadata"]["annotations"]["kubefed.io/runs"]) != before

    await eventually(ran_again)
