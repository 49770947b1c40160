"""A member that turns us, or a copy, away; and objects that are hard to digest."""

from e2e.harness.changes import NEW, Changes
from e2e.harness.faults import limited, without_secret
from e2e.harness.federated import message, on, override
from e2e.harness.fleet import EVERYWHERE, system
from e2e.harness.templates import data
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import CLUSTER_ROLES, CONFIG_MAPS, NAMESPACES, SERVICE_ACCOUNTS
from kubefed_py.objects import Key, Resource

QUOTAS = Resource("", "v1", "resourcequotas", "ResourceQuota")


def allow(*resources, verbs=("*",)):
    return {"apiGroups": ["*"], "resources": resources, "verbs": verbs}


async def test_a_revoked_token_is_named_and_a_new_one_catches_up(fleet, namespace):
    member = fleet.members[0]
    async with limited(fleet, member, allow("*")) as account:
        changes = await Changes.prepare(fleet, member, namespace)
        await member.delete(SERVICE_ACCOUNTS, account)
        await fleet.readiness(member, ready=False)
        await changes.make()
        assert "401" in message(await changes.edited.reports({member: "ClusterNotReady"}), member)
    await changes.arrived()


async def test_a_secret_that_goes_missing_removes_nothing(fleet, namespace):
    member = fleet.members[0]
    changes = await Changes.prepare(fleet, member, namespace)
    async with without_secret(fleet, member) as secret:
        await fleet.readiness(member, ready=False)
        await changes.make()
        status = await changes.edited.reports({member: "ClusterNotReady"})
        assert f"{secret['metadata']['name']} does not exist" in message(status, member)
        await changes.objects["deleted"].reports({member: "ClusterNotReady"})
    await changes.arrived()


async def test_a_forbidden_type_holds_up_no_other(fleet, namespace):
    member = fleet.members[0]
    forbidden = await Changes.prepare(fleet, member, namespace, "Secret")
    async with limited(fleet, member, allow("namespaces", "configmaps")):
        allowed = await Changes.prepare(fleet, member, namespace)
        await forbidden.edited.reports({member: "CachedRetrievalFailed"})
        await forbidden.make()
        await allowed.make()
        await allowed.arrived()
        status = await forbidden.objects["deleted"].reports({member: "CachedRetrievalFailed"})
        assert "secrets is forbidden" in message(status, member)
    await forbidden.arrived()


async def test_a_member_that_forbids_the_stamp_works_with_a_warning(fleet, namespace):
    member = fleet.members[0]
    async with limited(fleet, member, allow("namespaces", "secrets")):
        unstamped = {"status/conditions/0/status": "True", "status/conditions/1/type": "Unstamped"}
        await fleet.host.has(CLUSTERS, system(member.name), unstamped)
        changes = await Changes.prepare(fleet, member, namespace, "Secret")
        await changes.make()
        await changes.arrived()
    await fleet.host.has(CLUSTERS, system(member.name), {"status/conditions/1": None})


async def test_a_member_that_forbids_writes_says_so_until_it_allows_them(fleet, namespace):
    member, cluster = fleet.members[0], system(fleet.members[0].name)
    changes = await Changes.prepare(fleet, member, namespace, "Secret")
    reading = allow("*", verbs=("get", "list", "watch"))
    async with limited(fleet, member, reading) as account:
        await changes.make()
        await fleet.host.has(CLUSTERS, cluster, {"status/conditions/1/type": "WriteForbidden"})
        shown = (await fleet.kubefedctl("clusters")).out
        assert "True,WriteForbidden" in shown
        assert "forbids us to write secrets" in shown
        await member.patch(CLUSTER_ROLES, Key("", account.name), {"rules": [allow("*")]})
        await fleet.host.has(CLUSTERS, cluster, {"status/conditions/1": None})
        await changes.arrived()


async def test_a_member_that_allows_no_watch_is_not_ready(fleet, namespace):
    member = fleet.members[0]
    changes = await Changes.prepare(fleet, member, namespace)
    verbs = ("get", "list", "create", "patch", "delete")
    async with limited(fleet, member, allow("*", verbs=verbs)):
        await changes.edited.reports({member: "CachedRetrievalFailed"})
        blind = {"status/conditions/0/type": "Ready", "status/conditions/0/status": "False"}
        cluster = await fleet.host.has(CLUSTERS, system(member.name), blind)
        assert "no watch works" in cluster["status"]["conditions"][0]["message"]
        await changes.make()
    await changes.arrived()


async def test_copies_return_after_their_namespace_has_terminated(fleet, namespace):
    member, pin = fleet.members[0], Key(namespace, "pin")
    changes = await Changes.prepare(fleet, member, namespace)
    await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(pin, {"finalizers": ["example.com/pin"]}))
    try:
        await member.delete(NAMESPACES, Key("", namespace))
        await changes.make()
        status = await changes.objects["created"].reports({member: "CreationFailed"})
        assert "being terminated" in message(status, member)
    finally:
        await member.patch(CONFIG_MAPS, pin, {"metadata": {"finalizers": None}})
    changes.uids.clear()
    await changes.arrived()


async def test_a_copy_over_quota_arrives_once_there_is_room(fleet, namespace):
    member, quota = fleet.members[0], Key(namespace, "full")
    changes = await Changes.prepare(fleet, member, namespace)
    await member.create(QUOTAS, QUOTAS.manifest(quota, spec={"hard": {"configmaps": "0"}}))
    await member.has(QUOTAS, quota, {"status/hard/configmaps": "0"})
    await changes.make()
    status = await changes.objects["created"].reports({member: "CreationFailed"})
    assert "exceeded quota" in message(status, member)
    await fleet.host.has(CLUSTERS, system(member.name), {"status/conditions/1": None})
    await member.has(*changes.edited.copy, NEW)
    await member.delete(QUOTAS, quota)
    await changes.arrived()


async def test_huge_objects_and_thousands_of_overrides_hold_up_no_other(fleet, namespace):
    member = fleet.members[0]
    changes = await Changes.prepare(fleet, member, namespace)

    async def create(name, template, *overrides, placement=EVERYWHERE):
        key = Key(namespace, name)
        return await fleet.create(
            "ConfigMap", key, template=template, overrides=overrides, placement=placement
        )

    def operations(count):
        return override(member, *((f"/data/k{number}", "v") for number in range(count)))

    huge = await create("huge", data(a="x" * 1_000_000))
    too_huge = await create("too-huge", data(a="x" * 1_200_000), placement=on(member))
    many = await create("many", data(a="1"), operations(5000))
    too_many = await create("too-many", data(a="1"), operations(10_001), placement=on(member))
    await changes.make()
    await changes.arrived()
    await huge.propagated(*fleet.members)
    await many.propagated(*fleet.members)
    assert len((await member.get(*huge.copy))["data"]["a"]) == 1_000_000
    assert len((await member.get(*many.copy))["data"]) == 5001
    assert "Too long" in message(await too_huge.reports({member: "CreationFailed"}), member)
    assert "use fewer" in message(await too_many.reports({member: "ApplyOverridesFailed"}), member)
