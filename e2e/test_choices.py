"""`count`, `spreadBy`, `failoverAfter` and `sameAs`."""

import json
from signal import Signals

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.templates import workload
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key, dig

WEB = {"sameAs": {"kind": "FederatedDeployment", "name": "web"}}
SETTINGS = {"data": {"a": "1"}}


async def chosen(fleet, obj, count):
    """Wait until the object is Ready in this many members and no other, and return them."""

    async def check():
        await obj.ready()
        choice = Choice.read(await obj.get())
        assert (len(choice.members), choice.leaving, choice.replaced) == (count, {}, set())
        members = [member for member in fleet.joined if member.name in choice.members]
        assert await holders(fleet, obj) == members
        return members

    return await eventually(check)


async def holders(fleet, obj):
    copies = [(member, await member.find(*obj.copy)) for member in fleet.joined]
    return [m for m, copy in copies if copy and not dig(copy, "metadata", "deletionTimestamp")]


def cordoned(fleet, *members):
    return fleet.annotated(names.CORDONED_ANNOTATION, *members)


async def test_a_choice_is_previewed_stored_and_changed_as_little_as_can_be(
    fleet, namespace, tmp_path
):
    key, (first, second, third) = Key(namespace, "web"), fleet.members
    follower = await fleet.create("ConfigMap", key, template=SETTINGS, placement=WEB)
    await follower.condition("Ready", "there is no FederatedDeployment web", status="False")
    zones = {first: {"site": "x"}, second: {"site": "x"}, third: {"site": "y"}}
    async with fleet.labelled(zones):
        spec = {"template": workload(1), "placement": {"count": 2, "spreadBy": "site"}}
        resource = follower.kind.federated.api_version
        document = {"apiVersion": resource, "kind": "FederatedDeployment", "spec": spec}
        file = tmp_path / "web.json"
        file.write_text(json.dumps(document | {"metadata": {"name": "web"}}))
        foreseen = await fleet.kubefedctl("diff", "-n", namespace, "-f", file, check=False)

        obj = await fleet.create("Deployment", key, **spec)
        one, other = await chosen(fleet, obj, 2)
        spare = second if one is first else first
        assert other is third
        assert [m for m in fleet.members if m.name in foreseen.out] == [one, third]
        assert "ConfigMap" in foreseen.out
        await follower.propagated(one, third)
        said = (await fleet.kubefedctl("explain", "-n", namespace, "deployment/web")).out
        assert "count: 2 chose it, for site=y" in said
        assert f"count: 2 is met, and site=x has {one.name}" in said

        # A restore has no status, and a relabel that spoils the spread moves nothing.
        stored = await obj.get()
        async with fleet.controller.stopped(Signals.SIGKILL):
            await fleet.host.set_status(obj.kind.federated, key, stored["metadata"]["uid"], {})
            await fleet.label(third, {"site": "x"})
            await fleet.label(spare, {"site": "y"})
        assert await chosen(fleet, obj, 2) == [one, third]
        assert "2 copies are in site=x" in (await obj.get())["status"]["warnings"][0]

        async with cordoned(fleet, spare):
            await obj.edit(placement={"count": 3})
            await obj.condition("Ready", "has 2 of 3 members", reason="TooFewMembers")
        await chosen(fleet, obj, 3)
        await follower.propagated(*fleet.members)

        await obj.edit(placement={"count": 1, "failoverAfter": "soon"})
        await obj.stalled("ChooseMembersFailed")
        await follower.condition("Ready", reason="LeaderNotPlaced")
        with pytest.raises(ApiError, match="count"):
            await obj.edit(placement={"count": 0})
        assert await holders(fleet, obj) == await holders(fleet, follower) == fleet.members

        await obj.edit(placement={"failoverAfter": None})
        await follower.propagated(*await chosen(fleet, obj, 1))

        await obj.edit(placement={"count": None, "spreadBy": None, **WEB})
        await obj.condition("Stalled", "goes in a cycle")
        await obj.edit(placement={"sameAs": None, **on()})
        await follower.propagated()
        assert names.CHOICE_ANNOTATION not in (await obj.get())["metadata"]["annotations"]


async def test_a_namespace_moves_as_one_and_a_preference_shares_among_the_chosen(fleet):
    first, second, third = fleet.members
    home = await fleet.namespace({"count": 2, **on(first, second)})
    key = Key(home.key.name, "web")
    settings = await fleet.create("ConfigMap", key, template=SETTINGS, placement=EVERYWHERE)
    web = await fleet.create("Deployment", key, template=workload(1), placement={"count": 1})
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 3}
    await fleet.host.apply(PREFERENCES, PREFERENCES.manifest(key, spec=spec))
    await settings.propagated(first, second)
    (runner,) = await chosen(fleet, web, 1)
    await runner.has(*web.copy, {"status/readyReplicas": 3})

    stays = second if runner is first else first
    await home.edit(placement=on(stays, third))

    await runner.lacks(*settings.copy)
    (successor,) = [m for m in await holders(fleet, web) if m is not runner]
    assert dig(await successor.get(*web.copy), "status", "readyReplicas") == 3
    await settings.propagated(stays, third)
    assert await chosen(fleet, home, 2) == [stays, third]


async def test_a_dead_member_is_replaced_and_cleaned_but_data_stays_put(fleet, namespace):
    dying, second, third = fleet.members
    placement = {"count": 1, "failoverAfter": "1s"}
    claiming = workload(1)
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    claiming["spec"]["template"]["spec"]["volumes"] = [claim]
    key = Key(namespace, "web")
    async with cordoned(fleet, second, third):
        rollout = {"waves": [{"name": "all", "clusterSelector": {}}], "progressDeadline": "2s"}
        web = await fleet.create(
            "Deployment", key, template=workload(1), placement=placement, rollout=rollout
        )
        settings = await fleet.create("ConfigMap", key, template=SETTINGS, placement=WEB)
        db = await fleet.create(
            "Deployment", Key(namespace, "db"), template=claiming, placement=placement
        )
        assert await chosen(fleet, web, 1) == [dying]
        await db.propagated(dying)
        await settings.propagated(dying)
    healthy = await dying.get(*web.copy)
    broken = workload(1)
    broken["spec"]["template"]["spec"]["nodeSelector"] = {"no": "such"}
    await web.edit(template=broken)
    await web.stalled("RolloutStopped")
    late = Key(namespace, "late")
    orphan = await fleet.create("ConfigMap", late, template=SETTINGS, placement=on(dying))
    await orphan.propagated(dying)
    await orphan.annotate({names.ORPHAN_ANNOTATION: "true"})
    await orphan.delete()
    await fleet.host.lacks(orphan.kind.federated, late)

    async with cordoned(fleet, third), fleet.frozen(dying):
        await second.has(*web.copy, {"spec/template": healthy["spec"]["template"]})
        await web.edit(template={"spec": {"template": {"spec": {"nodeSelector": None}}}})
        await web.ready()
        await settings.ready()
        await second.has(*settings.copy)

        async def is_pinned():
            assert "holds data" in "".join((await db.get())["status"].get("warnings", ()))

        await eventually(is_pinned)

        # A dead member holds up no new object, and a restart does not forget to look there.
        anew = await fleet.create("ConfigMap", late, template=SETTINGS, placement={"count": 1})
        await anew.propagated(second)
        assert Choice.read(await anew.get()).unchecked == {dying.name}
        await fleet.controller.restart()

    async def warns(expected):
        said = "".join((await anew.get())["status"].get("warnings", ()))
        assert (f"beside the chosen ones, in {dying.name} (ConfigMap {late})" in said) is expected

    await eventually(lambda: warns(True))
    assert await holders(fleet, anew) == [dying, second]
    await dying.delete(*anew.copy)
    await eventually(lambda: warns(False))

    assert await chosen(fleet, web, 1) == [second]
    await settings.propagated(second)
    await dying.lacks(*settings.copy)
    assert await holders(fleet, db) == [dying]
