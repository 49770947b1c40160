"""`spec.dependsOn` and `spec.suspend`."""

import asyncio

from e2e.harness.cleanup import proxied_host
from e2e.harness.federated import message, on, override
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.templates import data, job, slow, workload
from e2e.harness.waiting import TIMEOUT, consistently
from kubefed_py.kube.builtin import PODS
from kubefed_py.objects import Key, dig
from kubefed_py.sandbox.pods import DELAY_ANNOTATION


def needs(*names, kind="FederatedConfigMap"):
    return [{"kind": kind, "name": name} for name in names]


async def test_a_deployment_starts_in_each_member_once_its_job_is_done_there(
    fleet, four_members, namespace
):
    web = await fleet.create(
        "Deployment",
        Key(namespace, "web"),
        template=workload(1),
        placement=EVERYWHERE,
        dependsOn=needs("migrate", kind="FederatedJob"),
    )
    status = await web.reports(dict.fromkeys(four_members, "WaitingForDependency"))
    assert "there is no FederatedJob migrate" in message(status, four_members[0])

    template = slow(job(), 3600)
    template["spec"]["template"]["metadata"]["labels"] = {"app": "migrate"}
    key = Key(namespace, "migrate")
    migrate = await fleet.create("Job", key, template=template, placement=EVERYWHERE)
    for number, member in enumerate(four_members, 1):
        await member.has(*migrate.copy, {"status/active": 1})
        assert [await each.find(*web.copy) for each in four_members[number - 1 :]] == [None] * (
            5 - number
        )
        (pod,) = await member.items(PODS, namespace, "app=migrate")
        await member.patch(
            PODS, Key.of(pod), {"metadata": {"annotations": {DELAY_ANNOTATION: "0"}}}
        )
        await member.has(*web.copy)
        assert (await member.get(*migrate.copy))["status"]["succeeded"] == 1
    await web.ready()


async def test_a_cycle_is_named_and_ends_when_it_is_broken(fleet, namespace):
    first = fleet.members[0]
    a, b = [
        await fleet.create(
            "ConfigMap", Key(namespace, name), placement=on(first), dependsOn=needs(other)
        )
        for name, other in ("ab", "ba")
    ]
    cycle = "FederatedConfigMap a -> FederatedConfigMap b -> FederatedConfigMap a"
    assert cycle in (await a.stalled("Failed"))["message"]
    await b.edit(dependsOn=None)
    await a.ready()


async def test_a_failed_dependency_holds_changes_but_not_repairs(fleet, namespace):
    first, second, _ = fleet.members
    spec = {"template": data(v="1"), "placement": on(first, second)}
    base = await fleet.create("ConfigMap", Key(namespace, "base"), **spec)
    app = await fleet.create("ConfigMap", Key(namespace, "app"), **spec, dependsOn=needs("base"))
    await app.ready()
    await base.edit(overrides=[override(first, ("/data", {"not a key": ""}))])
    await base.reports({first: "UpdateFailed", second: None})
    await first.patch(*app.copy, data(v="drifted"))
    await first.has(*app.copy, {"data/v": "1"})
    await app.edit(template=data(v="2"))
    await app.reports({first: "DependencyFailed", second: None})
    await first.has(*app.copy, {"data/v": "1"})
    await base.edit(overrides=None)
    await first.has(*app.copy, {"data/v": "2"})


async def test_a_suspended_object_writes_nothing_and_keeps_reporting(fleet, namespace):
    first, second, third = fleet.members
    key = Key(namespace, "x")
    obj = await fleet.create("ConfigMap", key, template=data(v="1"), placement=on(first, second))
    await obj.ready()
    await obj.edit(suspend=True)
    await obj.ready()
    await first.patch(*obj.copy, data(v="drifted"))
    await obj.reports({first: "Suspended", second: None})
    await obj.edit(template=data(v="2"), placement=on(first, third))
    await obj.reports(dict.fromkeys(fleet.members, "Suspended"))

    async def untouched():
        copies = [await member.find(*obj.copy) for member in fleet.members]
        assert [copy and copy["data"]["v"] for copy in copies] == ["drifted", "1", None]

    await consistently(untouched, 1)
    await obj.edit(suspend=False)
    await obj.propagated(first, third)

    await obj.edit(suspend=True)
    await obj.delete()
    await obj.reports(dict.fromkeys((first, third), "Suspended"))
    await obj.edit(suspend=None)
    await obj.gone()
    await first.lacks(*obj.copy)


async def test_a_suspended_template_is_not_written_while_the_host_is_slow(
    fleet, namespace, tmp_path
):
    member, key = fleet.members[0], Key(namespace, "slow")
    obj = await fleet.create("ConfigMap", key, template=data(a="1"), placement=on(member))
    await obj.propagated(member)
    await obj.edit(suspend=True, template=data(a="never"))
    asked, answers = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        if request.method == "PATCH" and request.path.endswith("/slow"):
            asked.set()
            await answers.wait()

    async def is_not_written():
        assert dig(await member.find(*obj.copy), "data", "a") != "never"

    async with proxied_host(fleet, slowly, tmp_path):
        await obj.reports({member: "Suspended"})
        # Correcting this keeps the object's worker busy, so that no new plan is made.
        await obj.annotate({"kubefed.io/members": f"{member},{fleet.members[1]}"})
        await asyncio.wait_for(asked.wait(), TIMEOUT)
        await obj.edit(suspend=False, template=data(a="2"))
        await member.delete(*obj.copy)
        await consistently(is_not_written, 1)
        answers.set()
        await member.has(*obj.copy, {"data/a": "2"})
