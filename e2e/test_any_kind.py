"""Kinds that the host has never heard of, and namespaces that nobody has federated."""

import asyncio
import json
from dataclasses import replace

import pytest
import yaml

from e2e.harness import custom
from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import ACCOUNT, binding, config_map, tenant_in
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import system, unique
from e2e.harness.waiting import eventually
from e2e.test_enable import plane, serve  # noqa: F401 - `plane` removes what a test enables
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, NAMESPACES
from kubefed_py.objects import Key, Resource

pytestmark = pytest.mark.usefixtures("plane")

THEIRS = Resource("a.example.com", "v1beta1", "gizmos", "Gizmo")
SHIPPED = replace(THEIRS, group="b.example.com", version="v1")
FEDERATED_NAMESPACES = KINDS["Namespace"].federated
PUBLIC = Key("kube-public", "kube-public")


async def enabled(fleet):
    configs = await fleet.host.items(TYPE_CONFIGS, names.SYSTEM_NAMESPACE)
    return {Key.of(each).name for each in configs}


async def resumed(app):
    note = {"status": {"pendingTypes": [THEIRS.name]}}
    await app.host.patch(app.resource, app.key, note, "status")
    await app.request()
    assert await app.host.find(TYPE_CONFIGS, system(THEIRS.name))


def stream(*objects):
    return "\n---\n".join(map(json.dumps, objects))


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    try:
        async with tenant_in(fleet, namespace, tmp_path) as tenant:
            yield tenant
    finally:
        await fleet.host.delete(CLUSTER_ROLE_BINDINGS, Key("", namespace))
        await fleet.host.delete(FEDERATED_NAMESPACES, PUBLIC)
        await fleet.host.lacks(FEDERATED_NAMESPACES, PUBLIC)


async def test_a_delivery_enables_what_it_meets(fleet, tenant, tmp_path):
    host, (first, second, third), before = fleet.host, fleet.members, await enabled(fleet)
    await asyncio.gather(serve(first, THEIRS), serve(second, THEIRS))
    key, public = tenant.key("one"), Key(PUBLIC.name, tenant.namespace)
    files = {
        "crd.yaml": custom.definition(SHIPPED),
        "shipped.yaml": SHIPPED.manifest(key, spec={"size": 1}),
        "theirs.yaml": THEIRS.manifest(key, spec={"size": 2}),
        "public.yaml": config_map(public.name, {"namespace": public.namespace}),
    }
    bad = {"bad.yaml": config_map("bad", {"namespace": unique("absent")})}
    repository, app = await tenant.deliver(
        files | bad, placement=on(first, second), wait=True, rollout={}
    )
    kinds = "customresourcedefinition.apiextensions.k8s.io gizmo.a.example.com gizmo.b.example.com"
    await app.reports("ReconciliationFailed", f"`kubefedctl enable {kinds}`")

    grant = Key("", tenant.namespace), "cluster-admin", tenant.key(ACCOUNT)
    await host.create(CLUSTER_ROLE_BINDINGS, binding(CLUSTER_ROLE_BINDINGS, *grant))
    await app.request()
    await app.reports("ReconciliationFailed", "add the Namespace to the build")

    for name, obj in files.items():
        (tmp_path / "checkout").mkdir(exist_ok=True)
        (tmp_path / "checkout" / name).write_text(json.dumps(obj))
    obj = app.resource.manifest(app.key, spec=(await app.get())["spec"])
    flags = ("-f-", f"--source-root={tmp_path / 'checkout'}")
    checked = await fleet.kubefedctl("validate", *flags, stdin=json.dumps(obj))
    assert f"{SHIPPED.name} as federatedgizmos.types2.kubefed.io" in checked.err
    shown = await fleet.kubefedctl("diff", *flags, stdin=json.dumps(obj), check=False)
    assert shown.out.splitlines()[-1].startswith("8 created"), shown
    assert await enabled(fleet) == before
    assert await host.find(FEDERATED_NAMESPACES, PUBLIC) is None

    await repository.commit({"bad.yaml": None})
    await app.request()
    await app.reports()
    assert await enabled(fleet) - before == {CRDS.name, THEIRS.name, SHIPPED.name}
    for member in (first, second):
        assert (await member.get(SHIPPED, key))["spec"] == {"size": 1}
        assert (await member.get(THEIRS, key))["spec"] == {"size": 2}
        assert await member.find(CONFIG_MAPS, public)
    assert await host.find(CRDS, Key("", SHIPPED.name)) is None
    shared = await host.get(FEDERATED_NAMESPACES, PUBLIC)
    assert "labels" not in shared["metadata"]

    await fleet.kubefedctl("disable", THEIRS.name)
    await app.reports("ReconciliationFailed", "Gizmo is disabled on the host")
    # The host is now as a run leaves it that ends between the two writes, but for its note.
    await eventually(lambda: resumed(app))
    narrow = {"spec": {"placement": {"clusters": [{"name": first.name}]}}}
    await host.patch(FEDERATED_NAMESPACES, PUBLIC, narrow)
    await host.patch(
        app.resource, app.key, {"metadata": {"annotations": {names.DISPOSABLE_ANNOTATION: "true"}}}
    )
    await app.request()
    status = await app.reports()
    assert "pendingTypes" not in status
    [warning] = status["warnings"]
    assert f"is not placed on {second.name}" in warning

    await app.delete()
    assert await first.find(CRDS, Key("", SHIPPED.name)) is None
    assert await first.find(CONFIG_MAPS, public) is None
    assert await host.find(FEDERATED_NAMESPACES, PUBLIC)

    # A CRD that is held up shows what its objects report meanwhile.
    held = {"template": {"spec": custom.definition(THEIRS)["spec"]}, "suspend": True}
    crd = await fleet.create(
        FederatedType.wrapping(CRDS), Key("", THEIRS.name), placement=on(third), **held
    )
    await crd.reports({third: "Suspended"})
    late = await fleet.create(
        FederatedType.wrapping(THEIRS), tenant.key("late"), template={}, placement=on(third)
    )
    await late.reports({third: "WaitingForDependency"})
    await crd.edit(suspend=False)
    await late.propagated(third)


async def test_deliveries_share_the_namespace_of_a_release(fleet, tenant):
    host, (first, second, third), name = fleet.host, fleet.members, unique("e2e")
    home = Federated(host, KINDS["Namespace"], Key(name, name))
    grant = Key("", tenant.namespace), "cluster-admin", tenant.key(ACCOUNT)
    await host.create(CLUSTER_ROLE_BINDINGS, binding(CLUSTER_ROLE_BINDINGS, *grant))

    async def succeeds(delivery):  # once the API server has heard of the binding
        await delivery.request()
        assert (await delivery.get())["status"].get("lastAppliedRevision")

    async with chart_server() as server:
        template = json.dumps(config_map("{{ .Release.Name }}"))
        server.publish("app", "1.0.0", {"templates/a.yaml": template})
        chart = {"repository": server.url, "name": "app"}
        a = await tenant.install("a", chart, targetNamespace=name, placement=on(first))
        await eventually(lambda: succeeds(a))
        fleet.created.append(home)
        await home.propagated(first)

        spec = (await a.get())["spec"] | {"placement": on(first, second)}
        given = json.dumps(a.resource.manifest(tenant.key("b"), spec=spec))
        shown = await fleet.kubefedctl("diff", "-f-", stdin=given, check=False)
        assert shown.out.splitlines()[-1].startswith("3 created"), shown
        await tenant.install("b", **spec)
        await home.propagated(first, second)
        await second.has(CONFIG_MAPS, Key(name, "b"))

        # Neither a narrower release nor a deleted one takes anything of the other's along.
        await a.edit(placement=on(second))
        await first.lacks(CONFIG_MAPS, Key(name, "a"))
        await a.delete()
        await Federated(host, KINDS["ConfigMap"], Key(name, "b")).propagated(first, second)

        # A folder's objects are covered too, also in a member that it selects later.
        selector = {"clusterSelector": {"matchLabels": {name: "yes"}}}
        files = {"c.yaml": config_map("c", {"namespace": name})}
        _, folder = await tenant.deliver(files, placement=selector)
        await folder.reports()
        async with fleet.labelled({third: {name: "yes"}}):
            await third.has(CONFIG_MAPS, Key(name, "c"))
            await folder.delete()
        await home.propagated(first, second, third)


async def test_files_are_enabled_federated_and_applied_in_one_go(fleet, namespace):
    host, member, before = fleet.host, fleet.members[0], await enabled(fleet)
    await serve(member, THEIRS, ["gz"])
    new = unique("e2e")
    labelled = NAMESPACES.manifest(Key("", namespace), {"labels": {"team": "a"}})
    await host.kubectl("apply", "-f-", stdin=json.dumps(labelled))
    placement = (await host.get(FEDERATED_NAMESPACES, Key(namespace, namespace)))["spec"]
    given = [THEIRS.manifest(Key(new, "one")), NAMESPACES.manifest(Key("", namespace))]
    command = ("federate", "-f-", "--enable-type", f"--clusters={member.name}")

    failed = await fleet.kubefedctl(*command, stdin=stream(*given, config_map(7)), check=False)
    assert (failed.code, failed.out, await enabled(fleet)) == (255, "", before)

    printed = (await fleet.kubefedctl(*command, stdin=stream(*given))).out
    assert [(obj["kind"], Key.of(obj).name) for obj in yaml.safe_load_all(printed)] == [
        ("Namespace", new),
        ("FederatedNamespace", new),
        ("FederatedNamespace", namespace),
        ("FederatedGizmo", "one"),
    ]
    await host.kubectl("apply", "-f-", stdin=printed)
    fleet.created.append(Federated(host, KINDS["Namespace"], Key(new, new)))
    fleet.created.append(Federated(host, FederatedType.wrapping(THEIRS), Key(new, "one")))
    await fleet.created[-1].propagated(member)
    await host.has(NAMESPACES, Key.of(labelled), {"metadata/labels/team": "a"})
    kept = {"spec/placement": placement["placement"]}
    await host.has(FEDERATED_NAMESPACES, Key(namespace, namespace), kept)
    for name in ("gz", "Gizmo", THEIRS.name):
        await fleet.kubefedctl("status", f"{name}/one", "-n", new)

    definitions = stream(custom.definition(SHIPPED), config_map("ignored"))
    shown = await fleet.kubefedctl("enable", "-f-", "-oyaml", stdin=definitions)
    config, _ = yaml.safe_load_all(shown.out)
    assert FederatedType.read(config) == FederatedType.wrapping(SHIPPED, "types2.kubefed.io")
    assert await host.find(TYPE_CONFIGS, system(SHIPPED.name)) is None
