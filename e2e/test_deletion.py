"""Deleting federated objects: nothing leaks, and nothing goes that is not ours."""

import asyncio

from e2e.harness.federated import message, on
from e2e.harness.fleet import system, unique
from e2e.harness.templates import data, workload
from e2e.harness.waiting import consistently, eventually
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.objects import Key

MANAGED = "metadata/labels/kubefed.io~1managed"


async def test_orphaned_copies_stay_without_our_marks(fleet, namespace):
    first = fleet.members[0]
    metadata = {"annotations": {"kubefed.io/orphan": "true"}}
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), metadata, template=data(a="1"), placement=on(first)
    )
    await obj.propagated(first)
    await obj.delete()
    await obj.gone()
    await first.has(*obj.copy, {MANAGED: None, "metadata/annotations": None, **data(a="1")})


async def test_delete_options_reach_members_and_bad_ones_block(fleet, namespace):
    first = fleet.members[0]
    metadata = {"annotations": {"kubefed.io/deleteoption": "{oops"}}
    obj = await fleet.create(
        "Deployment", Key(namespace, "x"), metadata, template=workload(1), placement=on(first)
    )
    await first.has(*obj.copy, {"status/replicas": 1})
    await obj.delete()
    status = await obj.reports({first: "DeletionFailed"})
    assert "kubefed.io/deleteoption" in message(status, first)
    await obj.annotate({"kubefed.io/deleteoption": '{"propagationPolicy": "Orphan"}'})
    await obj.gone()
    assert await first.find(*obj.copy) is None
    owners = "-o=jsonpath={.items[*].kind}{.items[*].metadata.ownerReferences}"
    assert (await first.kubectl("get", "replicasets", "-n", namespace, owners)).out == "ReplicaSet"


async def test_deletion_waits_for_a_terminating_copy(fleet, namespace):
    first = fleet.members[0]
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first))
    await obj.propagated(first)
    await first.patch(*obj.copy, {"metadata": {"finalizers": ["example.com/hold"]}})
    await obj.delete()
    await obj.reports({first: "WaitingForRemoval"})
    await first.patch(*obj.copy, {"metadata": {"finalizers": None}})
    await obj.gone()


async def test_a_delete_that_races_the_finalizer_leaks_nothing(fleet, namespace, exact_timers):
    first = fleet.members[0]

    async def flash(number):
        key, uncounted = Key(namespace, f"x{number}"), {"kubefed.io/disposable": "true"}
        obj = await fleet.create("ConfigMap", key, {"annotations": uncounted}, placement=on(first))
        await asyncio.sleep(number % 20 / 4000)  # sweeps the delete across the finalizer's patch
        await obj.delete()

    for number in range(200):
        await flash(number)

    async def empty():
        names = {each["metadata"]["name"] for each in await first.items(CONFIG_MAPS, namespace)}
        assert names <= {"kube-root-ca.crt"}

    # The last write may still be on its way, so being empty for a moment proves nothing.
    await eventually(lambda: consistently(empty, 1), 20)


async def test_a_borrowed_label_proves_nothing(fleet, namespace):
    first, second, _ = fleet.members
    labelled = {"labels": {"kubefed.io/managed": "true"}}
    theirs = [
        await second.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, name), labelled))
        for name in ("x", "no-owner")
    ]
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first))
    await obj.propagated(first)
    await obj.delete()
    await obj.gone()
    assert [await second.get(CONFIG_MAPS, Key.of(each)) for each in theirs] == theirs


async def test_a_copy_whose_owner_vanished_loses_its_label_and_stays(fleet, namespace):
    first = fleet.members[0]
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first))
    await obj.propagated(first)
    async with fleet.controller.stopped():
        await fleet.host.patch(obj.kind.federated, obj.key, {"metadata": {"finalizers": None}})
        await obj.delete()
    await first.has(*obj.copy, {MANAGED: None})


async def test_a_member_that_never_held_a_copy_never_blocks(fleet, namespace):
    first, ghost = fleet.members[0], unique("ghost")
    spec = {"apiEndpoint": first.connection.server, "secretRef": {"name": "missing"}}
    await fleet.host.create(CLUSTERS, CLUSTERS.manifest(system(ghost), spec=spec))
    try:
        obj = await fleet.create("ClusterRole", Key("", unique("x")), placement=on(first, ghost))
        status = await obj.reports({first: None, ghost: "ClusterNotReady"})
        assert "Secret missing does not exist" in message(status, ghost)
        await obj.delete()
        await obj.gone()
    finally:
        await fleet.host.delete(CLUSTERS, system(ghost))


async def test_the_hosts_own_namespace_is_only_unlabelled(fleet):
    await fleet.kubefedctl("join", "itself", "--cluster-context", fleet.host.name)
    try:
        namespace = await fleet.namespace(on("itself"))
        for leave in (lambda: namespace.edit(placement=on()), namespace.delete):
            await namespace.edit(placement=on("itself"))
            await namespace.propagated("itself")
            await fleet.host.has(*namespace.copy, {MANAGED: "true"})
            await leave()
            await fleet.host.has(*namespace.copy, {MANAGED: None, "status/phase": "Active"})
        await namespace.gone()
    finally:
        await fleet.kubefedctl("unjoin", "itself", "--cluster-context", fleet.host.name)


async def test_a_disabled_type_leaves_its_copies_alone(fleet, namespace):
    first, config = fleet.members[0], system("configmaps")
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1"), placement=on(first)
    )
    await obj.propagated(first)
    copy = await first.get(*obj.copy)

    async def untouched():
        assert await first.get(*obj.copy) == copy

    await fleet.host.patch(TYPE_CONFIGS, config, {"spec": {"propagation": "Disabled"}})
    try:
        await fleet.host.has(TYPE_CONFIGS, config, {"status/propagationController": "NotRunning"})
        await obj.edit(template=data(a="2"))
        await consistently(untouched, 1)
    finally:
        await fleet.host.patch(TYPE_CONFIGS, config, {"spec": {"propagation": "Enabled"}})
    await first.has(*obj.copy, data(a="2"))
