"""A `count` on a FleetKustomization or a FleetHelmRelease is chosen once for all in it."""

import json

import pytest

from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import ACCOUNT, binding, config_map, deployment, tenant_in
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import unique
from e2e.harness.waiting import eventually
from e2e.test_check import diff, effects
from e2e.test_hooks import chart, hook, ran
from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.delivery.models import HELM_RELEASES
from kubefed_py.kube.builtin import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    NAMESPACES,
)
from kubefed_py.objects import Key

IMAGE = "spec/template/spec/containers/0/image"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    """Its account may write in every namespace."""
    key, host = Key("", namespace), fleet.host
    rule = {"apiGroups": [names.TYPES_GROUP, ""], "resources": ["*"], "verbs": ["*"]}
    await host.create(CLUSTER_ROLES, CLUSTER_ROLES.manifest(key, rules=[rule]))
    bound = binding(CLUSTER_ROLE_BINDINGS, key, namespace, Key(namespace, ACCOUNT))
    await host.create(CLUSTER_ROLE_BINDINGS, bound)
    async with tenant_in(fleet, namespace, tmp_path) as made:
        yield made


def draining(fleet, *members):
    return fleet.annotated(names.DRAINING_ANNOTATION, *members)


async def chose(delivery, *members, leaving=None):
    async def check():
        choice = Choice.read(await delivery.get())
        assert choice
        assert choice.members == {member.name for member in members}
        assert set(choice.leaving) == ({leaving.name} if leaving else set())

    await eventually(check)


async def warns(delivery, text):
    async def check():
        assert text in "".join((await delivery.get())["status"].get("warnings", ()))

    await eventually(check)


async def test_a_folder_moves_as_one_without_its_source(fleet, tenant):
    first, second, third = fleet.members
    other = (await fleet.namespace(on(first, second))).key.name
    web, own = tenant.federated("Deployment", "web"), tenant.federated("ConfigMap", "own")
    role = Federated(fleet.host, KINDS["ClusterRole"], Key("", unique("role")))
    far = Federated(fleet.host, KINDS["ConfigMap"], Key(other, "far"))
    objects = [
        deployment("web", "nginx:1"),
        CLUSTER_ROLES.manifest(role.key),
        config_map("far", {"namespace": other}),
        own.kind.federated.manifest(own.key, spec={"template": {}, "placement": on(third)}),
    ]
    files = {f"{at}.yaml": json.dumps(each) for at, each in enumerate(objects)}
    repository, app = await tenant.deliver(files, placement=on(first), wait=True)
    await app.reports()

    async def only_in(member):
        await chose(app, member)
        for obj in (web, role, far):
            await obj.propagated(member)
        await own.propagated(third)

    # A count keeps the member that runs it, and a further run changes nothing.
    counted = {"clusters": None, "count": 1, "failoverAfter": "1s"}
    await app.edit(placement=counted)
    await only_in(first)
    await app.reports()
    settled = await web.get()
    await app.request()
    assert await web.get() == settled
    said = (await fleet.kubefedctl("explain", "-n", tenant.namespace, "deployment/web")).out
    assert f"{app.name} chooses for all its objects: count: 1 chose it" in said
    assert f"some are in namespace {other}, which is not placed on it" in said

    async with fleet.frozen(first):
        await chose(app, second)
        await second.has(*web.copy, {"status/readyReplicas": 1})
        await app.request()
        await app.reports()
    await only_in(second)

    # The old member stays until all is healthy in the new one.
    await app.edit(git={"url": f"{repository.url}-gone"})
    await app.reports("ArtifactFailed")
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 3}
    await fleet.host.apply(PREFERENCES, PREFERENCES.manifest(web.key, spec=spec))
    await second.has(*web.copy, {"status/readyReplicas": 3})
    foreseen = await fleet.kubefedctl("drain", second.name, "--dry-run")
    try:
        drained = await fleet.kubefedctl("drain", second.name)
    finally:
        await fleet.kubefedctl("uncordon", second.name)
    assert drained.out.count(f"moved to {first.name}") == 3
    assert drained.out == foreseen.out.replace(" (dry run)", "")
    assert await second.find(*role.copy) is None
    assert (await first.get(*web.copy))["status"]["readyReplicas"] == 3
    await only_in(first)

    claiming = deployment("db", "nginx:1")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    claiming["spec"]["template"]["spec"]["volumes"] = [volume]
    await repository.commit({"db.yaml": json.dumps(claiming)})
    await app.edit(git={"url": repository.url}, wait=False)
    await tenant.federated("Deployment", "db").propagated(first)
    async with draining(fleet, first):
        await warns(app, f"cannot leave {first.name}: FederatedDeployment {tenant.key('db')} holds")
        await chose(app, first)
    await app.edit(placement={"count": 3})
    await warns(app, "has 2 of 3 members, since placement and the namespace allow 2")
    await app.delete()
    assert not await third.find(*web.copy)


async def test_a_newly_chosen_member_installs_a_release_that_was_healthy(fleet, tenant):
    first, second, third = fleet.members
    home = unique("release")
    web = Federated(fleet.host, KINDS["Deployment"], Key(home, "web"))
    files = chart(
        hook("seed", "pre-install"),
        hook("migrate", "pre-upgrade"),
        deployment("web", "nginx:{{ .Values.tag }}"),
        config_map("facts", upgrade="{{ .Release.IsUpgrade }}"),
    )
    async with chart_server() as server:
        server.publish("app", "1.0.0", files)
        spec = {
            "chart": {"repository": server.url, "name": "app"},
            "placement": {"count": 1, **on(first, second)},
            "serviceAccountName": ACCOUNT,
            "targetNamespace": home,
            "values": {"tag": "1"},
            "rollout": {"waves": [{"name": "all", "clusterSelector": {}}]},
            "wait": True,
        }
        async with draining(fleet, second):
            given = json.dumps(HELM_RELEASES.manifest(tenant.key("app"), spec=spec))
            _, changes = await diff(fleet, "-f-", stdin=given)
            assert set(effects(changes)) == {
                (n, first.name) for n in (home, "seed", "web", "facts")
            }
            release = await tenant.install("app", **spec)
            await release.reports()
        await chose(release, first)
        assert not await second.find(NAMESPACES, Key("", home))
        await release.edit(values={"tag": "2"})
        await release.reports()
        await ran(first, home, seed=1, migrate=1)

        async with draining(fleet, first):
            await first.lacks(*web.copy)
            await second.has(*web.copy, {IMAGE: "nginx:2", "status/readyReplicas": 1})
            await second.has(CONFIG_MAPS, Key(home, "facts"), {"data/upgrade": "false"})
            await ran(second, home, seed=1)
            await web.propagated(second)
            await first.lacks(KINDS["Job"].target, Key(home, "migrate"))

        # The first comes back to an install, and not to the release that is under way.
        async def is_rendered_to_install():
            given = (await release.get())["status"]["memberReleases"]
            assert [each["revision"] for each in given] == [1]

        await eventually(is_rendered_to_install)
        await release.reports()
        await release.edit(values={"tag": "broken"})
        await second.has(*web.copy, {IMAGE: "nginx:broken"})
    async with draining(fleet, second):
        await first.has(*web.copy, {IMAGE: "nginx:2"})
        await ran(first, home, seed=2, migrate=1)
        await chose(release, first)
    assert not await third.find(NAMESPACES, Key("", home))
    await release.delete()
    await fleet.delete_namespace(home)


async def test_an_object_or_delivery_that_comes_late_finds_its_orphaned_copy(fleet, tenant):
    """As on a host that is rebuilt from Git."""
    *others, last = fleet.members
    orphans = {member.name: [member] for member in fleet.members} | {"twice": [others[0], last]}
    for name, members in orphans.items():
        key = tenant.key(name)
        obj = await fleet.create("ConfigMap", key, template={}, placement=on(*members))
        await obj.propagated(*members)
        await obj.annotate({"kubefed.io/orphan": "true"})
        await obj.delete()
        await fleet.host.lacks(obj.kind.federated, key)
    # A cordoned member is chosen only for the copy that it has.
    for member in others:
        async with fleet.annotated(names.CORDONED_ANNOTATION, member):
            key = tenant.key(member.name)
            obj = await fleet.create("ConfigMap", key, template={}, placement={"count": 1})
            await obj.propagated(member)
    async with fleet.annotated(names.CORDONED_ANNOTATION, last):
        files = {f"{name}.yaml": json.dumps(config_map(name)) for name in (last.name, "twice")}
        _, app = await tenant.deliver(files, placement={"count": 1})
        await chose(app, last)
        await tenant.federated("ConfigMap", last.name).propagated(last)

    async def names_the_extra_copy():
        said = "".join((await app.get())["status"].get("warnings", ()))
        assert f"in {others[0].name} (ConfigMap {tenant.key('twice')})" in said

    await eventually(names_the_extra_copy)
