"""A cluster loses what it stored, or its history."""

import asyncio
import json
from contextlib import aclosing
from random import Random

import pytest

from e2e.harness.changes import NEW, OLD, Changes
from e2e.harness.faults import as_backed_up, compact_etcd, emptied, proxied, rolled_back, with_token
from e2e.harness.federated import message, on
from e2e.harness.fleet import system
from e2e.harness.templates import data
from kubefed_py.admin.crds import default_crds
from kubefed_py.admin.install import install_crd
from kubefed_py.admin.plane import connect
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, SECRETS
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key


async def test_a_restored_host_only_reads_until_it_claims_and_replaces_no_copy(fleet, namespace):
    host, member = fleet.host, fleet.members[0]
    changes = await Changes.prepare(fleet, member, namespace)
    config = as_backed_up(await host.get(CONFIGS, system(names.CONFIG_NAME)))
    backup = [
        (resource, as_backed_up(obj))
        for resource in (CLUSTERS, SECRETS, TYPE_CONFIGS, *(k.federated for k in DEFAULT_TYPES))
        for each in ((names.SYSTEM_NAMESPACE, namespace) if resource.namespaced else ("",))
        for obj in await host.items(resource, each)
    ]
    Random(1).shuffle(backup)
    copies = await member.config_maps(namespace)

    await fleet.controller.stop()
    try:
        async with emptied(fleet, host), connect(fleet.kubeconfig) as plane:
            await asyncio.gather(*(install_crd(plane, crd) for crd in default_crds()))
            for name in (names.SYSTEM_NAMESPACE, namespace):
                await host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
            await host.create(CONFIGS, config)
            await fleet.controller.start()
            for resource, obj in backup:
                await host.create(resource, obj)
                await asyncio.sleep(0.05)  # so that the controller sees each partial state
            await changes.make()
            await changes.edited.reports({member: "NotClaimed"})
            await changes.objects["deleted"].reports({member: "NotClaimed"})
            assert await member.config_maps(namespace) == copies

            await fleet.kubefedctl("claim", "--all")
            await changes.arrived()
            await changes.objects["created"].delete()
            await changes.objects["created"].gone()
            await fleet.controller.stop()
    finally:
        await fleet.controller.restart()
        await fleet.kubefedctl("claim", "--all")
    await member.has(*changes.edited.copy, OLD)


async def test_a_snapshot_of_the_host_takes_no_copy_back_in_time(fleet, namespace, tmp_path):
    member = fleet.members[0]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1"), placement=on(member)
    )
    await obj.propagated(member)
    async with rolled_back(fleet, obj):
        for value in "234":
            await obj.edit(template=data(a=value))
        await obj.propagated(member)
    assert "later edit" in message(await obj.reports({member: "UpdateFailed"}), member)
    assert (await member.get(*obj.copy))["data"] == {"a": "4"}

    async def diff(value=None):
        file, stored = tmp_path / "x.json", await obj.get()
        spec = stored["spec"] | {"template": data(a=value)}
        file.write_text(json.dumps(as_backed_up(stored) | {"spec": spec}))
        files = ("-f", str(file)) if value else ()
        result = await fleet.kubefedctl("diff", "-n", namespace, *files, check=False)
        return result[0], "later edit" in result.out

    assert await diff() == await diff("1") == (255, True)
    assert await diff("5") == (1, False)

    await asyncio.sleep(1)  # the host notes the time of an edit to the second
    await obj.edit(template=data(a="5"))  # its generation is still below the copy's
    await member.has(*obj.copy, data(a="5"))


async def test_a_member_rebuilt_empty_is_filled_again(fleet, namespace):
    member = fleet.members[0]
    # The credentials outlive the rebuilding, so nothing on the host tells of it.
    async with with_token(fleet, member, member.connection.token):
        changes = await Changes.prepare(fleet, member, namespace)
        async with emptied(fleet, member):
            await changes.make()
            old_uids, changes.uids = changes.uids, {}
            await changes.arrived()
            kept = await member.get(*changes.objects["kept"].copy)
            assert kept["metadata"]["uid"] != old_uids["kept"]
            await member.has(CONFIG_MAPS, Key("kube-system", "kubefed-member"))
        # Its old data is back, as after a restore from backup. A copy with no owner is let go.
        await member.has(*changes.edited.copy, {"metadata/uid": old_uids["edited"], **NEW})
        await member.lacks(*changes.objects["moved"].copy)
        await member.has(*changes.objects["deleted"].copy, {"metadata/labels": None})


async def test_what_happened_in_compacted_history_is_noticed(fleet, namespace):
    member, compacted = fleet.members[0], asyncio.Event()

    async def hold_watches(request):
        if "watch" in request.query:
            await compacted.wait()

    # The server's cache would otherwise remember what etcd forgets.
    async with fleet.serving_with(member, "--watch-cache=false"), proxied(fleet, member) as link:
        changes = await Changes.prepare(fleet, member, namespace)
        kept = changes.objects["kept"]
        version = (await member.get(*kept.copy))["metadata"]["resourceVersion"]
        with link.http.meddling(hold_watches):
            link.wire.cut()
            await member.delete(*kept.copy)
            await changes.make()
            await compact_etcd(fleet)
            compacted.set()
        async with aclosing(member.watch(CONFIG_MAPS, version, namespace)) as events:
            await anext(events)
            with pytest.raises(ApiError, match="too old"):
                await anext(events)
        del changes.uids["kept"]
        await changes.arrived()
