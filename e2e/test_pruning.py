"""What a FleetKustomization takes away, from which member, and when."""

import pytest

from e2e.harness.cluster import at
from e2e.harness.delivery import ACCOUNT, SUCCEEDED, binding, config_map, deployment, tenant_in
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import unique
from e2e.harness.removals import held_for
from e2e.harness.replicas import ENDLESS, replicas
from e2e.test_guards import running_with
from e2e.test_shards import namespaces
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, NAMESPACES, ROLE_BINDINGS
from kubefed_py.objects import Key

FEDERATED_CONFIG_MAPS = KINDS["ConfigMap"].federated
DISPOSABLE = "kubefed.io/disposable"
IMAGE = "/spec/template/spec/containers/0/image"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


def files(*listed, **data):
    return {f"{name}.yaml": config_map(name.rpartition("/")[2], **data) for name in listed}


def wrapped(kind, name, **spec):
    federated = KINDS[kind].federated
    head = {"apiVersion": federated.api_version, "kind": federated.kind}
    return {**head, "metadata": {"name": name}, "spec": spec}


def web(broken_in=(), folder=""):
    broken = [{"path": IMAGE, "value": "web:broken"}]
    overrides = [{"clusterName": each.name, "clusterOverrides": broken} for each in broken_in]
    template = {"spec": deployment("web", "web:1")["spec"]}
    obj = wrapped("Deployment", "web", template=template, overrides=overrides)
    return {f"{folder}web.yaml": obj}


async def test_each_member_is_pruned_once_it_is_healthy_and_workloads_go_first(fleet, tenant):
    good, bad, _ = fleet.members
    old, other = tenant.federated("ConfigMap", "old"), tenant.federated("ConfigMap", "other")
    repository, app = await tenant.deliver(web() | files("old", "other"), placement=on(good, bad))
    for each in (old, other, tenant.federated("Deployment", "web")):
        await each.ready()

    await repository.commit(web([bad]) | files("new") | {"old.yaml": None, "other.yaml": None})
    await app.request()
    await good.lacks(*old.copy)
    waiting = f"healthy in {bad.name}: FederatedDeployment {tenant.key('web')} (Progressing)"
    await app.reports("Progressing", waiting)
    await app.reports("Progressing", f"kubectl delete FederatedConfigMap/old -n {tenant.namespace}")
    assert await bad.find(*old.copy)

    await other.delete()
    await bad.lacks(*other.copy)
    assert await bad.find(*old.copy)
    await repository.commit(web())
    await app.request()
    await app.reports()
    assert await bad.find(*old.copy) is None

    # The workload stays for as long as it is suspended, and so does what it may mount.
    await tenant.federated("Deployment", "web").edit(suspend=True)
    await fleet.host.delete(KUSTOMIZATIONS, app.key)
    await app.reports("Progressing", f"{bad.name}: Suspended")
    assert await bad.find(CONFIG_MAPS, tenant.key("new"))
    await tenant.federated("Deployment", "web").edit(suspend=None)
    await fleet.host.lacks(KUSTOMIZATIONS, app.key)
    assert await bad.find(CONFIG_MAPS, tenant.key("new")) is None


async def test_an_uninstall_that_is_too_large_is_held_before_anything_goes(fleet, tenant):
    member, workload = fleet.members[0], tenant.federated("Deployment", "web")
    async with running_with(fleet, "--max-removals=2"):
        _, app = await tenant.deliver(web() | files("a", "b"), placement=on(member), wait=True)
        await app.reports()
        await fleet.host.delete(KUSTOMIZATIONS, app.key)
        await held_for(workload, member, "TooMany")
        await app.reports("PruneFailed", "removals approve")
        assert await member.find(*workload.copy)
        await fleet.kubefedctl("removals", "approve", member.name)
        await fleet.host.lacks(KUSTOMIZATIONS, app.key)


@pytest.mark.parametrize("is_dependant", [False, True], ids=["suspended", "dependant in waves"])
async def test_a_workload_that_moves_keeps_what_it_used_until_it_is_healthy(
    fleet, tenant, is_dependant
):
    good, bad, _ = fleet.members
    old, workload = tenant.federated("ConfigMap", "old"), tenant.federated("Deployment", "web")
    repository = await tenant.git.repository(files("a/old", "a/x", "b/y") | web(folder="a/"))
    common = {"placement": on(good, bad), "wait": True, "rollout": {} if is_dependant else None}
    giver = await tenant.create("a", repository, path="a", **common)
    needs = [{"name": "a"}] if is_dependant else None
    taker = await tenant.create("b", repository, path="b", dependsOn=needs, **common)
    for each in (giver, taker):
        await each.reports()
    await taker.edit(suspend=True)

    left = {"a/web.yaml": None, "a/old.yaml": None}
    await repository.commit(left | files("b/new") | web([bad], folder="b/"))
    await giver.request()
    # A dependant could never start if the giver were not Ready.
    reason = SUCCEEDED if is_dependant else "Progressing"
    await giver.reports(reason, f"{workload.key} (has yet to be taken over by {taker.name})")
    assert await good.find(*old.copy)

    await taker.edit(suspend=False)
    await good.lacks(*old.copy)
    await giver.reports(reason, f"in {bad.name}: FederatedDeployment {workload.key} (Progressing)")
    assert await bad.find(*old.copy)
    if is_dependant:  # it has a rollout, whose first release lacked the workload
        undo = ("rollout", "undo", "fleetkustomization/b", "-n", tenant.namespace)
        refusal = await fleet.kubefedctl(*undo, check=False)
        assert f"{workload.key} was taken over after release 1" in refusal.err

    revision = await repository.commit(web(folder="b/"))
    for each in (giver, taker):
        await each.request()
    await taker.reports(saying=revision)
    await giver.request()
    await old.gone()
    await giver.request()
    assert len((await giver.reports())["inventory"]["entries"]) == 1


async def test_an_undo_brings_back_what_was_pruned(fleet, tenant):
    first, second, _ = fleet.members
    a, b, kept = (tenant.federated("ConfigMap", name) for name in ("a", "b", "kept"))
    own = wrapped("ConfigMap", "a", template={"data": {"v": "1"}}, placement=on(first))
    repository, app = await tenant.deliver(
        {"a.yaml": own} | files("kept", v="1"), placement=on(first, second), wait=True
    )
    await app.reports()
    await repository.commit({"a.yaml": None} | files("b", "kept", v="2"))
    await app.edit(rollout={})
    await app.reports()
    await a.gone()
    assert await first.find(*a.copy) is None

    await app.edit(suspend=True)
    await fleet.kubefedctl("rollout", "undo", "fleetkustomization/app", "-n", tenant.namespace)
    await first.has(*a.copy, {"data/v": "1"})
    assert (await a.get())["spec"] == own["spec"]
    for member in (first, second):
        await member.has(*kept.copy, {"data/v": "1"})
        await member.lacks(*b.copy)

    await repository.commit(files("b", v="3"))
    await app.edit(suspend=False)
    await app.reports()
    assert await first.find(*a.copy) is None


async def test_a_rollout_prunes_no_member_in_which_it_has_failed(fleet, tenant):
    member, old = fleet.members[0], tenant.federated("ConfigMap", "old")
    repository, app = await tenant.deliver(web() | files("old"), placement=on(member), rollout={})
    await app.reports()
    uid = at(await member.get(*old.copy), "metadata/uid")
    await repository.commit(web([member]) | {"old.yaml": None})
    await app.edit(rollout={"progressDeadline": "1s"})
    await app.reports("RolloutStopped", f"waits until the release is healthy in {member.name}")
    await fleet.kubefedctl("rollout", "undo", "fleetkustomization/app", "-n", tenant.namespace)
    await old.propagated(member)
    assert at(await member.get(*old.copy), "metadata/uid") == uid


async def test_a_namespace_that_others_use_stays(fleet, tenant):
    host, member, name = fleet.host, fleet.members[0], unique("e2e")
    grant = binding(CLUSTER_ROLE_BINDINGS, Key("", name), "cluster-admin", tenant.key(ACCOUNT))
    await host.create(CLUSTER_ROLE_BINDINGS, grant)
    made = Federated(host, KINDS["Namespace"], Key(name, name))
    by_hand = await fleet.namespace(on(member))
    declared = [NAMESPACES.manifest(Key("", each)) for each in (name, by_hand.key.name)]
    try:
        _, app = await tenant.deliver({"all.yaml": declared}, placement=on(member), wait=True)
        await app.reports()
        fleet.created.append(made)
        theirs = await fleet.create("ConfigMap", Key(name, "theirs"), placement=on(member))
        await theirs.propagated(member)
        disposable = {"metadata": {"annotations": {DISPOSABLE: "true"}}}
        await host.patch(KUSTOMIZATIONS, app.key, disposable)
        await app.request()
        for each in (made, by_hand):
            assert DISPOSABLE not in (await each.get())["metadata"]["annotations"]

        await app.delete()
        for each in (made, by_hand):
            assert (await each.get())["spec"]["placement"] == on(member)
            assert "labels" not in (await each.get())["metadata"]
        assert await member.find(*theirs.copy)
    finally:
        await host.delete(CLUSTER_ROLE_BINDINGS, Key("", name))


async def test_a_suspended_or_terminating_object_holds_up_only_itself(fleet, tenant):
    host, member = fleet.host, fleet.members[0]
    fixed, stuck, plain = (tenant.federated("ConfigMap", n) for n in ("fixed", "stuck", "plain"))
    listed = ("fixed", "stuck", "plain")
    repository, app = await tenant.deliver(files(*listed, v="1"), placement=on(member))
    await stuck.propagated(member)
    await fixed.propagated(member)
    await fixed.edit(suspend=True)
    await fixed.propagated(member)
    await member.patch(*fixed.copy, {"data": {"v": "hotfix"}})
    finalizers = [*(await stuck.get())["metadata"]["finalizers"], "example.com/wait"]
    await host.patch(FEDERATED_CONFIG_MAPS, stuck.key, {"metadata": {"finalizers": finalizers}})
    try:
        await stuck.delete()
        await repository.commit(files(*listed, v="2"))
        await app.request()
        await member.has(*plain.copy, {"data/v": "2"})
        await app.reports("Progressing", f"made anew once gone: FederatedConfigMap {stuck.key}")
        await host.has(FEDERATED_CONFIG_MAPS, stuck.key, {"metadata/finalizers": finalizers[1:]})
    finally:
        await host.patch(FEDERATED_CONFIG_MAPS, stuck.key, {"metadata": {"finalizers": None}})
        suspended = (await fixed.get())["spec"].get("suspend")
    try:
        await member.has(*stuck.copy, {"data/v": "2"})
        await app.reports(saying=f"so not written to members: FederatedConfigMap {fixed.key}")
        assert suspended
        assert at(await member.get(*fixed.copy), "data/v") == "hotfix"
    finally:
        await fixed.edit(suspend=None)


async def test_a_replacement_that_is_being_deleted_holds_the_prune(fleet, tenant):
    host, member = fleet.host, fleet.members[0]
    old, new = tenant.federated("ConfigMap", "old"), tenant.federated("ConfigMap", "new")
    repository, app = await tenant.deliver(files("old", "new"), placement=on(member), wait=True)
    await app.reports()
    finalizers = [*(await new.get())["metadata"]["finalizers"], "example.com/wait"]
    await host.patch(FEDERATED_CONFIG_MAPS, new.key, {"metadata": {"finalizers": finalizers}})
    try:
        await new.delete()
        await member.lacks(*new.copy)
        await repository.commit({"old.yaml": None})
        await app.request()
        await app.reports("Progressing", f"{member.name}: FederatedConfigMap {new.key} (is being")
        assert await member.find(*old.copy)
    finally:
        await host.patch(FEDERATED_CONFIG_MAPS, new.key, {"metadata": {"finalizers": None}})
    await app.reports()
    assert await member.find(*old.copy) is None


@pytest.mark.parametrize("status", [{}, {"inventory": {"entries": []}}], ids=["lost", "stale"])
async def test_an_inventory_is_rebuilt(fleet, tenant, status):
    member, old = fleet.members[0], tenant.federated("ConfigMap", "old")
    repository, app = await tenant.deliver(files("old", "kept"), placement=on(member), wait=True)
    await app.reports()
    await app.edit(suspend=True)
    await app.request()
    await repository.commit({"old.yaml": None})
    uid = at(await app.get(), "metadata/uid")
    await fleet.host.set_status(KUSTOMIZATIONS, app.key, uid, status)
    await app.edit(suspend=False)
    await app.reports()
    assert await member.find(*old.copy) is None


async def test_deletion_follows_the_policy_and_the_reverse_of_depends_on(fleet, tenant):
    host, member = fleet.host, fleet.members[0]
    repository = await tenant.git.repository(files("base/operator", "top/user", "apart/orphan"))
    operator, user, orphan = (
        tenant.federated("ConfigMap", name) for name in ("operator", "user", "orphan")
    )

    async def create(name, **spec):
        return await tenant.create(name, repository, path=name, placement=on(member), **spec)

    base = await create("base", prune=False, deletionPolicy="Delete")
    top = await create("top", dependsOn=[{"name": "base"}], deletionPolicy="WaitForTermination")
    apart = await create("apart", deletionPolicy="Orphan")
    for each in (operator, user, orphan):
        await member.has(*each.copy)
    await user.propagated(member)
    finalizers = [*(await user.get())["metadata"]["finalizers"], "example.com/wait"]
    await host.patch(FEDERATED_CONFIG_MAPS, user.key, {"metadata": {"finalizers": finalizers}})
    try:
        await host.delete(KUSTOMIZATIONS, base.key)
        await base.reports("Progressing", f"as dependants stay: {top.name}")
        await host.delete(KUSTOMIZATIONS, top.key)
        await top.reports("Progressing", f"until these are gone: FederatedConfigMap {user.key}")
        await base.reports("Progressing", f"until its dependants are gone: {top.name}")
        assert await member.find(*operator.copy)
    finally:
        await host.patch(FEDERATED_CONFIG_MAPS, user.key, {"metadata": {"finalizers": None}})
    await host.lacks(KUSTOMIZATIONS, base.key)
    assert await member.find(*operator.copy) is None
    await apart.delete()
    await orphan.propagated(member)


async def test_a_file_moves_to_a_broken_and_suspended_build_in_another_shard(fleet, tmp_path):
    host, member, (here, there) = fleet.host, fleet.members[0], await namespaces(fleet)
    moving = Federated(host, KINDS["ConfigMap"], Key(here, "moving"))
    async with replicas(fleet, tmp_path, ENDLESS) as start:
        for name in ("first", "second"):
            await start(name, "--shards=2")
        async with (
            tenant_in(fleet, here, tmp_path) as giver,
            tenant_in(fleet, there, tmp_path) as taker,
        ):
            grant = binding(ROLE_BINDINGS, giver.key("taker"), ACCOUNT, taker.key(ACCOUNT))
            await host.create(ROLE_BINDINGS, grant)
            repository = await giver.git.repository(files("old/a", "old/b", "old/moving", "new/c"))
            common = {"placement": on(member), "targetNamespace": here, "wait": True}
            old = await giver.create("old", repository, path="old", **common)
            new = await taker.create("new", repository, path="new", **common)
            # Its account could take nothing, so it has no say.
            await taker.create("broken", repository, path="absent", serviceAccountName="nobody")
            for each in (old, new):
                await each.reports()
            uid = at(await member.get(*moving.copy), "metadata/uid")

            await new.edit(suspend=True)
            moved = {"old/b.yaml": None, "old/moving.yaml": None} | files("new/moving")
            await repository.commit(moved | {"new/c.yaml": "{"})
            await old.request()
            await old.reports("Progressing", f"a build of {new.name} (BuildFailed), which may")
            assert await member.find(CONFIG_MAPS, giver.key("b"))

            revision = await repository.commit(files("new/c"))
            await old.request()
            await old.reports("Progressing", f"has yet to be taken over by {new.name}")
            await new.edit(suspend=False)
            for each in (new, old):
                await each.reports(saying=revision)
            assert await member.find(CONFIG_MAPS, giver.key("b")) is None
            assert at(await member.get(*moving.copy), "metadata/uid") == uid
