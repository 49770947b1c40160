"""`rollout` and `wait`."""

import asyncio
import json

import pytest

from e2e.harness.federated import on, override
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from kubefed_py.admin.plane import connect
from kubefed_py.admin.waiting import wait
from kubefed_py.api.names import STEERING_ANNOTATION
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout import commands
from kubefed_py.features.rollout.commands import Rollout
from kubefed_py.kube.metadata import retry_on_conflict
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key
from kubefed_py.preview.diff import DiffRequest, diff

RIGHTS = (
    ("get,list,watch,patch", "federatedconfigmaps"),
    ("get,list,watch", "federatedserviceaccounts"),
    ("*", "fleetrollouts,fleetrollouts/status"),
)


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    """Runs kubefedctl as a user who may change one federated kind, and any FleetRollout."""
    kubectl = fleet.host.kubectl
    await kubectl("-n", namespace, "create", "serviceaccount", "tenant")
    for name, (verbs, resources) in zip("abc", RIGHTS, strict=True):
        create = ("-n", namespace, "create")
        await kubectl(*create, "role", name, f"--verb={verbs}", f"--resource={resources}")
        account = f"--serviceaccount={namespace}:tenant"
        await kubectl(*create, "rolebinding", name, f"--role={name}", account)
    token = (await kubectl("-n", namespace, "create", "token", "tenant")).out.strip()
    config = json.loads((await kubectl("config", "view", "--minify", "--flatten", "-ojson")).out)
    config["users"][0]["user"] = {"token": token}
    config["contexts"][0]["context"]["namespace"] = namespace
    (tmp_path / "config").write_text(json.dumps(config))

    async def run(command, *more, **options):
        return await fleet.kubefedctl(
            *command.split(), *more, f"--kubeconfig={tmp_path / 'config'}", **options
        )

    return run


async def refusal(tenant, command):
    result = await tenant(command, check=False)
    assert result.code == 255, result
    return result.err


async def test_a_tenant_steers_a_rollout(fleet, namespace, tenant):
    first, second, third = (member.name for member in fleet.members)
    waves = [
        {"name": "canary", "clusterSelector": {"matchLabels": {"region": "us-east"}}},
        {"name": "prod", "clusterSelector": {}, "approval": "Manual"},
    ]
    obj = await fleet.create(
        "ConfigMap",
        Key(namespace, "a"),
        placement=on(*fleet.members),
        template=data(v="1"),
        rollout={"waves": waves},
    )
    record = (ROLLOUTS, Key(namespace, "federatedconfigmap-a"))

    async def spec():
        return (await fleet.host.get(*record))["spec"]

    await fleet.host.has(*record, {"status/phase": "AwaitingApproval"})
    assert [
        line.split() for line in (await tenant("rollout status cm/a")).out.splitlines()[2:]
    ] == [
        ["WAVE", "RELEASE", "STATE", "MEMBERS"],
        ["canary", "1", "Healthy", first],
        ["prod", "-", "Waiting", f"{second},", third],
    ]
    assert "none to return to" in await refusal(tenant, "rollout undo cm/a")
    rehearsed = json.loads((await tenant("rollout approve cm/a --dry-run -ojson")).out)
    assert (rehearsed["approvedWaves"], await spec()) == (["prod"], {})
    await tenant("rollout approve fleetrollout/federatedconfigmap-a")
    await tenant("wait cm/a")
    assert (await tenant("rollout status cm/a --watch")).out.startswith("Complete")
    assert await spec() == {"release": 1, "approvedWaves": ["prod"]}

    async def replace(**changes):
        """Does what `kubectl replace` does with a file from Git, which has no annotations."""

        async def write(live):
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            file = obj.kind.federated.manifest(obj.key, version, spec=live["spec"] | changes)
            await fleet.host.replace(obj.kind.federated, file)

        await retry_on_conflict(fleet.host, obj.kind.federated, obj.key, write)

    await tenant("rollout pause cm/a")
    await replace(template=data(v="2"))
    assert (await tenant(f"rollout skip cm/a {third}")).out.startswith("Paused: in wave")
    assert await spec() == {"paused": True, "release": 2, "skippedMembers": [third]}
    await tenant("rollout resume cm/a")
    await fleet.members[0].has(*obj.copy, {"data/v": "2"})

    async with connect(fleet.kubeconfig) as plane:
        drift = await diff(plane, DiffRequest(namespace=namespace))
        edit = obj.kind.federated.manifest(obj.key, spec=(await obj.get())["spec"])
        manifests = Manifests()
        manifests.add("edit", json.dumps(edit).encode())
        change = await diff(plane, DiffRequest(manifests))
    assert (drift.differs, drift.counts()["held"]) == (False, 2)
    assert [(finding.details, members) for finding, members in change.findings()] == [
        (("goes out with wave prod, once that is approved",), [second, third])
    ]

    assert (await tenant("rollout undo cm/a")).out.startswith("Undone")
    assert "not paused, but stays undone" in (await tenant("rollout resume cm/a")).err
    await replace()

    async def is_put_back():
        assert '"undo":true' in str((await obj.get())["metadata"].get("annotations"))

    await eventually(is_put_back)
    await fleet.members[0].has(*obj.copy, {"data/v": "1"})
    await obj.stalled("RolloutUndone")
    row = (await tenant("status cm/a")).out.splitlines()[1].split()
    assert row[1:] == ["RolloutUndone", "Failed", "Restored", "Restored", "Restored"]
    assert "is Undone" in await refusal(tenant, "rollout status cm/a --watch")
    history = json.loads((await tenant("rollout history cm/a -ojson")).out)
    assert [(each["number"], each["healthy"], each["members"]) for each in history] == [
        (1, True, [first, second, third]),
        (2, False, []),
    ]
    assert (await obj.get())["metadata"]["generation"] == 2


async def test_only_who_may_change_the_owner_steers_it(fleet, namespace, tenant):
    member, key = fleet.members[0], Key(namespace, "admins")
    name = "federatedserviceaccount-admins"
    shown = (ROLLOUTS, Key(namespace, name))

    def template(value):
        return {"metadata": {"labels": {"v": value}}}

    async def as_tenant(*arguments):
        user = f"--as=system:serviceaccount:{namespace}:tenant"
        await fleet.host.kubectl(user, "-n", namespace, *arguments)

    async def patch(change, *more):
        await as_tenant("patch", "fleetrollout", name, "--type=merge", "-p", change, *more)

    async def is_put_back():
        found = await fleet.host.get(*shown)
        assert (found["spec"], found.get("status")) == ({}, true["status"])

    obj = await fleet.create(
        "ServiceAccount", key, placement=on(member), template=template("old"), rollout={}
    )
    earlier = await fleet.host.has(*shown, {"status/phase": "Complete"})
    await obj.edit(template=template("new"))
    true = await fleet.host.has(*shown, {"status/phase": "Complete", "status/release": 2})
    copy = await member.has(*obj.copy, {"metadata/labels/v": "new"})

    for target in ("federatedserviceaccount/admins", f"fleetrollout/{name}"):
        assert "only who may change" in await refusal(tenant, f"rollout undo {target}")
    await patch(json.dumps({"spec": {"release": 2, "undo": True}}))
    await eventually(is_put_back)
    async with fleet.controller.stopped():
        await patch(json.dumps({"status": earlier["status"]}), "--subresource=status")
    await eventually(is_put_back)
    assert await member.get(*obj.copy) == copy

    await obj.annotate({"kubefed.io/steering": '{"pasued": true}'})
    await obj.edit(template=template("newer"))
    assert "kubefed.io/steering: pasued" in (await obj.stalled("RolloutNotRecorded"))["message"]
    await obj.annotate({"kubefed.io/steering": None})
    await member.has(*obj.copy, {"metadata/labels/v": "newer"})


async def test_an_unconfirmed_order_fails_and_an_export_comes_back_paused(
    fleet, namespace, monkeypatch
):
    member, said = fleet.members[0], []
    spec = {"placement": on(member), "template": data(v="1"), "rollout": {}}
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), **spec)
    shown = (ROLLOUTS, Key(namespace, "federatedconfigmap-a"))
    await fleet.host.has(*shown, {"status/phase": "Complete"})
    await obj.ready()
    exported = await obj.get()

    async with connect(fleet.kubeconfig, report=said.append) as plane:
        rollout = await Rollout.find(plane, "cm/a", namespace)
        async with fleet.controller.stopped():
            with monkeypatch.context() as patched:
                patched.setattr(commands, "_PATIENCE", 1)
                lost = asyncio.create_task(rollout.pause())
                await eventually(lambda: is_asked(obj))
                await obj.annotate({STEERING_ANNOTATION: None})
                with pytest.raises(KubeFedError, match="was overwritten"):
                    await lost
                with pytest.raises(KubeFedError, match="is stored, but no controller"):
                    await rollout.pause()
        assert said == []
        await fleet.host.has(*shown, {"spec/paused": True})
        assert (await rollout.pause())["paused"]

        await obj.delete()
        await fleet.host.lacks(obj.kind.federated, obj.key)
        del exported["metadata"]["resourceVersion"]
        await fleet.host.create(obj.kind.federated, exported)
        await obj.condition("Ready", reason="RolloutPaused", containing="record was lost")
        assert await member.find(*obj.copy) is None
        await rollout.resume()
    assert said[-1].endswith("release 1 resumed")
    await member.has(*obj.copy, {"data/v": "1"})


async def test_an_order_that_a_new_release_overtakes_fails(fleet, namespace, monkeypatch):
    member = fleet.members[0]
    spec = {"placement": on(member), "template": data(v="1"), "rollout": {}}
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), **spec)
    shown = (ROLLOUTS, Key(namespace, "federatedconfigmap-a"))

    async def release(number):
        await obj.edit(template=data(v=str(number)))
        await fleet.host.has(*shown, {"status/release": number, "status/phase": "Complete"})

    async def write_late(rollout, *_):
        await release(3)
        await obj.annotate({STEERING_ANNOTATION: '{"release": 2, "undo": true}'})
        return True

    await fleet.host.has(*shown, {"status/phase": "Complete"})
    await release(2)
    monkeypatch.setattr(Rollout, "_write", write_late)
    async with connect(fleet.kubeconfig) as plane:
        with pytest.raises(KubeFedError, match="was for release 2, but release 3 has begun"):
            await (await Rollout.find(plane, "cm/a", namespace)).undo()
    await member.has(*obj.copy, {"data/v": "3"})


async def is_asked(obj):
    assert STEERING_ANNOTATION in (await obj.get())["metadata"]["annotations"]


async def test_wait_heeds_only_the_current_generation(fleet, namespace):
    member = fleet.members[0]
    mistake = [override(member, ("/no/parent", 1))]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "a"), placement=on(member), overrides=mistake
    )
    progress = asyncio.Queue()
    async with connect(fleet.kubeconfig, report=progress.put_nowait) as plane:

        def waiting(timeout=60):
            return asyncio.create_task(wait(plane, ["cm/a"], None, namespace, timeout))

        with pytest.raises(KubeFedError, match=f"will not become ready:\n.* {member.name}: "):
            await waiting()
        async with fleet.controller.stopped():
            await obj.edit(overrides=None)
            mended = waiting()
            with pytest.raises(KubeFedError, match=r"not ready after 1s:\n.*no controller"):
                await waiting(1)
            assert not mended.done()
        assert await mended == [(obj.kind.federated, obj.key)]

        await obj.edit(dependsOn=[{"kind": "FederatedJob", "name": "absent"}], template=data(v="2"))
        doomed = waiting()
        while "no FederatedJob absent" not in await progress.get():
            pass
        await obj.delete()
        with pytest.raises(KubeFedError, match="deleted"):
            await doomed


async def test_wait_and_rollout_name_what_they_cannot_follow(fleet, namespace):
    await fleet.create("ConfigMap", Key(namespace, "a"), placement=on())
    async with connect(fleet.kubeconfig) as plane:
        for attempt, complaint in (
            (Rollout.find(plane, "cm/a", namespace), "has no spec.rollout"),
            (Rollout.find(plane, "fleetrollout/b", namespace), "there is no FleetRollout 'b'"),
            (wait(plane, ["cm/b"], None, namespace), "there is no FederatedConfigMap 'b'"),
            (wait(plane, ["cm"]), "write KIND/NAME"),
            (wait(plane), "no federated object to wait for"),
        ):
            with pytest.raises(KubeFedError, match=complaint):
                await attempt
