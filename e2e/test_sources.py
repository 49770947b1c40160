"""`spec.templateFrom`: copies follow a source on the host, whose values show nowhere else."""

import asyncio
import gzip
import json
from base64 import b64decode

from e2e.harness.faults import encoded
from e2e.harness.federated import message, on, override
from e2e.harness.waiting import still
from e2e.test_secrecy import MARK, is_marked, quoting
from kubefed_py.api import names
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.kube.builtin import CONFIG_MAPS, EVENTS, SECRETS
from kubefed_py.objects import Key

LABELLED = {"labels": {names.SOURCE_LABEL: "true"}}


def secret(key, version, **fields):
    return SECRETS.manifest(key, dict(LABELLED), data={"k": value(version)}, **fields)


def value(version):
    return encoded(f"{MARK}-{version}")


async def rotate(host, key, version):
    return await host.patch(SECRETS, key, {"data": {"k": value(version)}})


async def hold(obj, members, version):
    for member in members:
        await member.has(*obj.copy, {"data/k": value(version)})


async def assert_no_leak(fleet, *objects):
    """Search all that the host and the controller show for the values, and for copies' hashes."""
    host, namespace = fleet.host, objects[0].key.namespace
    shown = [*await host.items(EVENTS, namespace), *await host.items(ROLLOUTS, namespace)]
    shown += [await obj.get() for obj in objects]
    texts = [json.dumps(shown), fleet.controller.log()]
    texts.append(await fleet.controller.fetch("metrics", "/metrics"))
    uids = ",".join(each["metadata"]["uid"] for each in shown[-len(objects) :])
    for label in (names.RECORD_LABEL, names.REVISION_LABEL):
        for kept in await host.items(SECRETS, names.SYSTEM_NAMESPACE, f"{label} in ({uids})"):
            texts += (gzip.decompress(b64decode(each)).decode() for each in kept["data"].values())
    copies = [await fleet.members[0].get(*obj.copy) for obj in objects]
    hashes = [copy["metadata"]["annotations"][names.HASH_ANNOTATION][-12:] for copy in copies]
    lines = (line for text in texts for line in text.splitlines())
    assert not [line for line in lines if is_marked(line) or any(h in line for h in hashes)]


async def test_copies_follow_their_source(fleet, namespace):
    host, members, source = fleet.host, fleet.members, Key(namespace, "issued")
    first, second, third = members
    await fleet.controller.restart("-v", "4")

    def ctl(*arguments, **options):
        return fleet.kubefedctl(*arguments, "-n", namespace, **options)

    obj = await fleet.create(
        "Secret",
        Key(namespace, "tls"),
        templateFrom={"name": source.name},
        placement=on(*members),
        overrides=[override(first, ("/data/own", encoded("own")))],
    )
    status = await obj.reports(dict.fromkeys(members, "WaitingForSource"))
    assert f"Secret {source} is not on the host" in message(status, first)
    await host.kubectl("apply", "-f-", stdin=json.dumps(secret(source, 1)))
    await obj.ready()
    copy = await first.has(*obj.copy, {"data": {"k": value(1), "own": encoded("own")}})
    assert not is_marked(json.dumps(copy["metadata"]))  # as kubectl's annotation would be

    text = CONFIG_MAPS.manifest(source, LABELLED, data={"k": MARK}, binaryData={"b": value(1)})
    await host.create(CONFIG_MAPS, text)
    settings = await fleet.create(
        "ConfigMap", Key(namespace, "a"), templateFrom={"name": source.name}, placement=on(first)
    )
    await first.has(*settings.copy, {"data/k": MARK, "binaryData/b": value(1)})
    await settings.ready()

    # Even of a ConfigMap, a member's refusal is not quoted.
    async with quoting(first, *settings.copy, "string(object.data.k)") as policy:
        await host.patch(CONFIG_MAPS, source, {"data": {"k": f"{MARK}-2"}})
        assert policy in message(await settings.reports({first: "UpdateFailed"}), first)
        await assert_no_leak(fleet, obj, settings)
    await host.patch(CONFIG_MAPS, source, {"data": {"k": MARK}})
    await settings.ready()

    # Previews read the source, or take it from the files.
    shown = await ctl("diff", "-f-", stdin=json.dumps(secret(source, 2)), check=False)
    assert (shown.code, "data.k" in shown.out, is_marked(shown.out)) == (1, True, False), shown
    stored = json.dumps(await settings.get())
    assert "***" in (await ctl("render", "-f-", stdin=stored)).out
    assert MARK in (await ctl("render", "-f-", "--show-secrets", stdin=stored)).out
    assert "it holds this copy" in (await ctl("explain", "secret/tls")).out

    # A rotation while no controller runs does not fool `wait`. A restart writes nothing else.
    async def versions():
        found = [await settings.get(), await first.get(*settings.copy)]
        return [each["metadata"]["resourceVersion"] for each in found]

    before = await versions()
    async with fleet.controller.stopped():
        await rotate(host, source, 2)
        fooled = await ctl("wait", "secret/tls", "--timeout=2s", check=False)
        assert fooled.code, fooled
    await ctl("wait", "secret/tls")
    for member in members:
        assert (await member.get(*obj.copy))["data"]["k"] == value(2)

    async def is_quiet():
        assert await versions() == before

    await still(is_quiet, 1)

    # A rotation waits while the object is suspended, and not for a dependency.
    await obj.edit(suspend=True, dependsOn=[{"kind": "FederatedJob", "name": "absent"}])
    await obj.propagated(*members)
    await rotate(host, source, 3)
    await obj.reports(dict.fromkeys(members, "Suspended"))
    await obj.condition("Ready", status="False")
    await obj.edit(suspend=None)
    await hold(obj, members, 3)
    await obj.edit(dependsOn=None)

    # Without a source the copies stay, a move waits, and a member can still leave.
    await host.delete(SECRETS, source)
    await obj.edit(placement=on(first, second))
    await third.lacks(*obj.copy)
    await obj.reports(dict.fromkeys([first, second], "WaitingForSource"))
    await obj.edit(placement=on(first, third))
    waiting = dict.fromkeys([first, third], "WaitingForSource")
    await obj.reports(waiting | {second: "WaitingForRemoval"})
    await hold(obj, [first, second], 3)

    await host.create(SECRETS, secret(source, 4, type="example.com/other", immutable=True))
    status = await obj.reports({first: "UpdateFailed", third: None})
    assert names.RECREATE_ANNOTATION in message(status, first)
    await obj.annotate({names.RECREATE_ANNOTATION: "true"})
    await first.has(*obj.copy, {"type": "example.com/other", "data/k": value(4), "immutable": None})
    await assert_no_leak(fleet, obj, settings)

    await host.patch(CONFIG_MAPS, source, {"metadata": {"labels": None}})
    await settings.reports({first: "WaitingForSource"})
    await settings.delete()
    await settings.gone()
    await first.lacks(*settings.copy)


async def test_a_rotation_is_no_release_and_an_undo_keeps_it(fleet, namespace):
    host, members = fleet.host, fleet.members[:2]
    old, new = Key(namespace, "old"), Key(namespace, "new")
    await asyncio.gather(*(host.create(SECRETS, secret(key, key.name)) for key in (old, new)))
    canary = {"name": "canary", "clusterSelector": {"matchLabels": {"sources": "canary"}}}
    rest = {"name": "rest", "clusterSelector": {}, "approval": "Manual"}
    record = Key(namespace, "federatedsecret-tls")
    async with fleet.labelled({members[0]: {"sources": "canary"}}):
        spec = {"templateFrom": {"name": "old"}, "placement": on(*members), "rollout": {}}
        obj = await fleet.create("Secret", Key(namespace, "tls"), **spec)
        await obj.ready()
        await obj.edit(templateFrom={"name": "new"}, rollout={"waves": [canary, rest]})
        await host.has(ROLLOUTS, record, {"status/phase": "AwaitingApproval", "status/release": 2})
        for member, key in zip(members, (new, old), strict=True):
            await hold(obj, [member], key.name)
            await rotate(host, key, f"{key.name}-2")
            await hold(obj, [member], f"{key.name}-2")
        await fleet.kubefedctl("rollout", "undo", "secret/tls", "-n", namespace)
        await hold(obj, members, "old-2")
        await host.has(ROLLOUTS, record, {"status/phase": "Undone", "status/release": 2})
    await assert_no_leak(fleet, obj)


async def test_a_host_that_is_a_member_keeps_its_source(fleet):
    host, joined = fleet.host, ("itself", "--cluster-context", fleet.host.name)
    await fleet.kubefedctl("join", *joined)
    try:
        home = await fleet.namespace(on("itself"))
        key = Key(home.key.name, "tls")
        source = await host.create(SECRETS, secret(key, 1))
        spec = {"templateFrom": {"name": "tls"}, "placement": on("itself")}
        namesake = await fleet.create("Secret", key, **spec)
        other = await fleet.create("Secret", Key(key.namespace, "other"), **spec)
        assert "is a source" in message(
            await namesake.reports({"itself": "AlreadyExists"}), "itself"
        )
        await hold(other, [host], 1)

        # A copy that someone makes a source stays too.
        await host.patch(*other.copy, {"metadata": LABELLED})
        await other.reports({"itself": "AlreadyExists"})
        for obj in (namesake, other):
            await obj.delete()
            await obj.gone()
        assert await host.get(SECRETS, key) == source
        assert await host.find(*other.copy)
    finally:
        await fleet.kubefedctl("unjoin", *joined)
