"""Copies whose names are no DNS names."""

import json

import pytest

from e2e.harness.delivery import config_map, tenant_in
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import unique
from e2e.harness.removals import held_for
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.target_names import federated_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import CLUSTER_ROLES, ROLES
from kubefed_py.objects import Key, dig

CLUSTER_ROLE = KINDS["ClusterRole"]
ROLE = FederatedType.wrapping(ROLES)


def rules(verb):
    return {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]}


async def is_managed(member, key):
    copy = await member.get(CLUSTER_ROLES, key)
    return dig(copy, "metadata", "labels", names.MANAGED_LABEL) == "true"


async def orphaned(member, key):
    async def check():
        assert not await is_managed(member, key)

    await eventually(check)


@pytest.fixture
async def roles(fleet):
    await fleet.kubefedctl("enable", ROLES.name)
    yield
    await fleet.kubefedctl("disable", ROLES.name, "--delete-crd")


async def test_a_cluster_role_by_its_real_name(fleet):
    first, second, third = fleet.members
    host, ctl = fleet.host, fleet.kubefedctl
    key = Key("", unique("system:A b,c='d'?#é\x1b"))
    target = f"clusterrole/{key.name}"
    obj = Federated(host, CLUSTER_ROLE, Key("", federated_name(key.name)))
    fleet.created.append(obj)
    for cluster in (host, first):
        await cluster.create(CLUSTER_ROLES, CLUSTER_ROLES.manifest(key, **rules("get")))

    # An object that only has the derived name is neither the owner nor overwritten.
    plain = await fleet.create("ClusterRole", obj.key, template={}, placement=on(first))
    await plain.propagated(first)
    assert "there is no" in (await ctl("status", target, check=False)).err
    refused = await ctl("federate", "clusterrole", key.name, "--overwrite", check=False)
    assert "delete that first" in refused.err
    await plain.annotate({names.TARGET_NAME_ANNOTATION: key.name})
    await plain.reports({}, "InvalidName")
    await plain.delete()
    await plain.gone()
    assert await first.find(*plain.copy) is None
    assert not await is_managed(first, key)

    await ctl("federate", "clusterrole", key.name)
    await host.delete(CLUSTER_ROLES, key)
    assert "\x1b" not in (await ctl("wait", target)).out
    assert await is_managed(first, key)
    for command in ("status", "explain"):
        shown = json.loads((await ctl(command, target, "-ojson")).out)
        assert (shown[0] if command == "status" else shown)["name"] == key.name
    await second.patch(CLUSTER_ROLES, key, rules("delete"))
    await second.has(CLUSTER_ROLES, key, rules("get"))
    blocked = await ctl("migrate-back", "--dry-run", check=False)
    assert f"{obj.key}: KubeFed cannot name a copy" in blocked.err
    leaving = await ctl("unjoin", third.name, "--delete-resources", "--dry-run")
    assert f"{third.name}: ClusterRole system:A b" in leaving.err

    # A member that waits for its wave has the older revision repaired under the real name.
    canary = {"name": "canary", "clusterSelector": {"matchLabels": {"names": "canary"}}}
    rest = {"name": "others", "clusterSelector": {}, "approval": "Manual"}
    async with fleet.labelled({first: {"names": "canary"}}):
        await obj.edit(template=rules("list"), rollout={"waves": [canary, rest]})
        await first.has(CLUSTER_ROLES, key, rules("list"))
        await second.delete(CLUSTER_ROLES, key)
        await second.has(CLUSTER_ROLES, key, rules("get"))
        await ctl("rollout", "approve", target, "others")
        await ctl("rollout", "status", target, "--watch")
        await obj.edit(rollout=None)
        await obj.propagated(*fleet.members)

    edited = {**await obj.get(), "status": None}
    edited["spec"]["placement"] = on(first, second)
    diff = await ctl("diff", "-f-", "-ojson", stdin=json.dumps(edited), check=False)
    assert (diff.code, json.dumps(key.name, ensure_ascii=False) in diff.out) == (1, True), diff
    await obj.edit(placement=on(first, second, "misspelt"))
    await held_for(obj, third, "UnknownMember")
    assert "$'FederatedClusterRole/system:A b" in (await ctl("removals", "list", third.name)).out
    await ctl("removals", "approve", third.name, target)
    await third.lacks(CLUSTER_ROLES, key)
    await obj.edit(placement=on(first, second))
    await obj.propagated(first, second)
    assert (await ctl("orphaning-deletion", "enable", target)).err.count("system:A b") == 1

    # As `kubectl replace` does, unseen: every annotation goes, and the finalizer too.
    async with fleet.controller.stopped():
        bare = {"metadata": {"annotations": None, "finalizers": None}}
        await host.patch(CLUSTER_ROLE.federated, obj.key, bare)
    await obj.reports({}, "InvalidName")
    assert (await is_managed(first, key), await first.find(*obj.copy)) == (True, None)
    await obj.delete()
    await obj.gone()
    for member in (first, second):
        assert await member.find(CLUSTER_ROLES, key) is None


async def test_a_vanished_object_leaves_its_copy_to_the_member(fleet):
    member, key = fleet.members[0], Key("", unique("system:left"))
    annotated = {"annotations": {names.TARGET_NAME_ANNOTATION: key.name}}
    own = Key("", federated_name(key.name))
    obj = await fleet.create("ClusterRole", own, annotated, template={}, placement=on(member))
    await obj.propagated(member)
    await obj.edit(suspend=True)
    await obj.delete()
    await fleet.host.patch(CLUSTER_ROLE.federated, own, {"metadata": {"finalizers": None}})
    await orphaned(member, key)
    await member.delete(CLUSTER_ROLES, key)


async def test_delivery_of_a_role(fleet, roles, namespace, tmp_path):
    member, key = fleet.members[0], Key(namespace, "system::leader_locking")
    role = ROLES.manifest(key, **rules("get"))
    await fleet.host.create(ROLES, role)
    contents = await fleet.kubefedctl("federate", "ns", namespace, "--contents", "-oyaml")
    assert f"{names.TARGET_NAME_ANNOTATION}: {key.name}" in contents.out
    await fleet.host.delete(ROLES, key)

    needs = [{"kind": ROLE.federated.kind, "name": key.name}]
    spec = {"template": {}, "placement": on(member), "dependsOn": needs}
    dependant = await fleet.create("ConfigMap", Key(namespace, "dependant"), **spec)
    await dependant.reports({member: "WaitingForDependency"})
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        checks = [{"apiVersion": ROLES.api_version, "kind": ROLES.kind, "name": key.name}]
        files = {"role.yaml": role, "map.yaml": config_map("stays")}
        repository, app = await tenant.deliver(files, healthChecks=checks, placement=on(member))
        await app.reports()
        await member.has(ROLES, key, rules("get"))
        await dependant.propagated(member)

        await app.edit(healthChecks=[{"apiVersion": "v1", "kind": "ConfigMap", "name": key.name}])
        await app.reports("HealthCheckFailed", "needs a DNS name")

        await repository.commit({"role.yaml": None})
        await app.edit(healthChecks=None)
        await member.lacks(ROLES, key)
        await fleet.host.lacks(ROLE.federated, ROLE.federated_key(key))
