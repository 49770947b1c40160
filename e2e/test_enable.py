"""`enable`, `disable` and `orphaning-deletion`, and types that cannot run."""

import asyncio
import json
from dataclasses import replace

import pytest
import yaml

from e2e.harness import custom
from e2e.harness.federated import KINDS, message, on
from e2e.harness.fleet import system, unique
from e2e.harness.templates import data
from e2e.harness.waiting import consistently, eventually, still
from kubefed_py.admin.disable import disable
from kubefed_py.admin.enable import EnableRequest, enable, manifests
from kubefed_py.admin.install import init
from kubefed_py.admin.plane import connect
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.discovery import discover
from kubefed_py.migration.migrate import migrate
from kubefed_py.objects import Key, Resource, dig

GADGETS = FederatedType.wrapping(Resource("a.example.com", "v1", "gadgets", "Gadget", False))
AUTOSCALERS = FederatedType.wrapping(
    Resource("autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler")
)
RUNNING = {"status/propagationController": "Running"}
CRD_LINE = f"customresourcedefinition.apiextensions.k8s.io/{GADGETS.federated.name}"
CONFIG_LINE = f"federatedtypeconfig.core.kubefed.io/{GADGETS.name}"
HOME = f"in namespace {names.SYSTEM_NAMESPACE}"


@pytest.fixture
async def plane(fleet):
    """The control plane. Types and CRDs that the test adds are removed afterwards."""
    clusters = [fleet.host, *fleet.members]
    places = [(fleet.host, TYPE_CONFIGS), *((cluster, CRDS) for cluster in clusters)]
    known = [{Key.of(each) for each in await c.items(resource)} for c, resource in places]
    async with connect(fleet.kubeconfig) as plane:
        yield plane
    await fleet.clean_up()
    for (cluster, resource), before in zip(places, known, strict=True):
        added = {Key.of(each) for each in await cluster.items(resource)} - before
        await asyncio.gather(*(cluster.delete(resource, key) for key in added))
        await asyncio.gather(*(cluster.lacks(resource, key) for key in added))


async def serve(cluster, resource, short_names=(), **spec_fields):
    await custom.install(cluster, custom.definition(resource, short_names, **spec_fields))

    async def discovered():
        assert resource in [each.resource for each in await discover(cluster)]

    await eventually(discovered)


async def enable_gadgets(fleet, plane, *members):
    await asyncio.gather(*(serve(each, GADGETS.target) for each in (fleet.host, *members)))
    await enable(plane, EnableRequest(GADGETS.name))


async def refused(fleet, *arguments, **options):
    result = await fleet.kubefedctl(*arguments, check=False, **options)
    assert (result.code, result.out) == (255, "")
    return result.err


async def stored(fleet, kind):
    """The FederatedTypeConfig and the CRD."""
    return [
        await fleet.host.find(TYPE_CONFIGS, system(kind.name)),
        await fleet.host.find(CRDS, Key("", kind.federated.name)),
    ]


def spec_fields(crd):
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema["properties"]["spec"]["properties"]


async def test_enable_and_disable(fleet, plane):
    await serve(fleet.host, GADGETS.target, ["gd"], replicas={"type": "integer", "format": "int32"})
    created = [f"{CRD_LINE} created", f"{CONFIG_LINE} created {HOME}"]
    rehearsal = await fleet.kubefedctl("enable", "gd", "--dry-run")
    assert rehearsal.out.splitlines() == [f"{line} (dry run)" for line in created]
    printed = list(yaml.safe_load_all((await fleet.kubefedctl("enable", "gd", "-o", "yaml")).out))
    assert await stored(fleet, GADGETS) == [None, None]

    assert (await fleet.kubefedctl("enable", "GADGET")).out.splitlines() == created
    config, crd = await stored(fleet, GADGETS)
    assert FederatedType.read(config) == FederatedType.read(printed[0]) == GADGETS
    assert crd["spec"]["versions"] == printed[1]["spec"]["versions"]
    assert (crd["spec"]["scope"], crd["spec"]["names"]["shortNames"]) == ("Cluster", ["fgd"])
    assert "retainReplicas" in spec_fields(crd)
    await fleet.host.has(TYPE_CONFIGS, Key.of(config), RUNNING)

    edit = {"propagation": "Disabled", "statusCollection": "Enabled"}
    await fleet.host.patch(TYPE_CONFIGS, Key.of(config), {"spec": edit})
    again = await fleet.kubefedctl("enable", GADGETS.name)
    assert again.out.splitlines() == [line.replace("created", "updated") for line in created]
    kept = {"spec/propagation": "Enabled", "spec/statusCollection": "Enabled"}
    await fleet.host.has(TYPE_CONFIGS, Key.of(config), kept)

    deleted = [f"{CONFIG_LINE} deleted {HOME}", f"{CRD_LINE} deleted"]
    rehearsal = await fleet.kubefedctl("disable", "gadgets", "--delete-crd", "--dry-run")
    assert rehearsal.out.splitlines() == [f"{line} (dry run)" for line in deleted]
    config, crd = await stored(fleet, GADGETS)
    assert (config["spec"]["propagation"], crd["kind"]) == ("Enabled", CRDS.kind)
    assert (await fleet.kubefedctl("disable", "fgd", "--delete-crd")).out.splitlines() == deleted
    assert await stored(fleet, GADGETS) == [None, None]
    assert "does not exist" in (await fleet.kubefedctl("disable", "gadgets")).out


async def test_enabling_a_default_type_writes_what_init_does(plane):
    printed = await manifests(plane, [EnableRequest(kind.name) for kind in DEFAULT_TYPES])
    assert printed == [
        each
        for kind, traits in DEFAULT_TYPES.items()
        for each in (kind.manifest(plane.namespace), federated_crd(kind.federated, traits))
    ]


async def test_enable_from_a_file(fleet, plane):
    def directive(name, **spec):
        head = {"apiVersion": "core.kubefed.io/v1beta1", "kind": "EnableTypeDirective"}
        return json.dumps({**head, "metadata": {"name": name}, "spec": spec})

    error = await refused(fleet, "enable", "-f", "-", stdin=directive("hpa", version="v1"))
    assert "<stdin>:1: spec.version: is unknown" in error
    # The server protects groups under k8s.io, as the API of June 2019 was.
    group = "types.kubefed.k8s.io"
    good = directive("hpa", targetVersion="v1", federatedGroup=group, federatedVersion="v2")
    result = await fleet.kubefedctl(
        "enable", "-f", "-", stdin=f"[{directive('nothings')}, {good}]", check=False
    )
    assert result.code == 255
    assert "serves no type 'nothings'" in result.err
    kind = FederatedType.wrapping(replace(AUTOSCALERS.target, version="v1"), group, "v2")
    assert await stored(fleet, kind) == [None, None]
    await fleet.kubefedctl("enable", "-f", "-", stdin=good)
    config = await fleet.host.has(TYPE_CONFIGS, system(kind.name), RUNNING)
    assert FederatedType.read(config) == kind

    await disable(plane, "hpa")
    await fleet.kubefedctl(
        "disable", "hpa", "--delete-crd", "--version=v1", f"--federated-group={group}"
    )
    assert await stored(fleet, kind) == [None, None]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("enable", "either a TYPE or --filename"),
        ("enable hpa --version v9", "no type 'hpa' in version v9"),
        ("enable fdeploy", "FederatedDeployment is a kind of the control plane"),
        ("enable tokenreviews", "the server offers no delete, get, list, patch, watch"),
        ("enable hpa --federated-group nodot", "check --federated-group"),
        ("enable secrets --federated-version v1", "cannot change"),
        ("disable secrets --version v1", "only for use with --delete-crd"),
        ("disable secrets --delete-crd --federated-group a.b", "federated in types.kubefed.io"),
        ("disable secretz", "serves no type 'secretz'"),
        ("orphaning-deletion status fcm nothing", "no FederatedConfigMap 'nothing' in namespace"),
        ("orphaning-deletion enable pods web", "no federated type is named 'pods'"),
    ],
)
async def test_refusals(fleet, arguments, cause):
    assert cause in await refused(fleet, *arguments.split())


async def test_names_that_collide_need_another_group(fleet, plane):
    twin = replace(GADGETS.target, group="b.example.com")
    namesake = Resource("c.example.com", "v1", "decoys", "Decoy")
    await asyncio.gather(serve(fleet.host, twin), serve(fleet.host, namesake, ["deploy"]))
    await enable_gadgets(fleet, plane)
    with pytest.raises(KubeFedError, match=f"ambiguous; use one of .*{twin.name}"):
        await enable(plane, EnableRequest("gadgets"))
    with pytest.raises(KubeFedError, match=f"is used by {GADGETS.name}; pass --federated-group"):
        await enable(plane, EnableRequest(twin.name, federated_group=names.TYPES_GROUP))
    with pytest.raises(KubeFedError, match=r"fdeploy is taken by .*; pass --federated-group"):
        await enable(plane, EnableRequest("decoys", federated_group=names.TYPES_GROUP))
    assert await stored(fleet, FederatedType.wrapping(namesake)) == [None, None]

    await disable(plane, GADGETS.name)
    with pytest.raises(KubeFedError, match=f"was made for {GADGETS.name}"):
        await enable(plane, EnableRequest(twin.name, federated_group=names.TYPES_GROUP))
    with pytest.raises(KubeFedError, match=f"was made for {GADGETS.name}"):
        await disable(plane, twin.name, delete_crd=True)
    with pytest.raises(KubeFedError, match="has version v1beta1, not just v2"):
        await enable(plane, EnableRequest(GADGETS.name, federated_version="v2"))

    for target in (twin, namesake):
        await enable(plane, EnableRequest(target.name, federated_group="types.example.com"))
        await fleet.host.has(TYPE_CONFIGS, system(target.name), RUNNING)
    with pytest.raises(KubeFedError, match="FederatedDecoy is a kind of the control plane"):
        await enable(plane, EnableRequest("federateddecoys"))


async def test_disable_loses_no_object_and_no_copy(fleet, plane):
    first = fleet.members[0]
    await enable_gadgets(fleet, plane, first)
    template = {"spec": {"size": 1}}
    obj = await fleet.create(GADGETS, Key("", "one"), template=template, placement=on(first))
    await obj.propagated(first)

    before = await stored(fleet, GADGETS)
    assert "still has objects: one" in await refused(fleet, "disable", "gadgets", "--delete-crd")
    assert await stored(fleet, GADGETS) == before

    await disable(plane, "gadgets")
    with pytest.raises(KubeFedError, match="still has objects: one"):
        await disable(plane, "gadgets", delete_crd=True)
    await obj.edit(template={"spec": {"size": 2}})
    status = await fleet.kubefedctl("orphaning-deletion", "status", "federatedgadgets", "one")
    assert status.out == "Disabled\n"

    # Nor does a type start, however briefly, when it is created or edited as Disabled.
    off = replace(GADGETS, propagates=False).manifest(plane.namespace)
    await fleet.host.create(TYPE_CONFIGS, off)
    await fleet.host.has(TYPE_CONFIGS, Key.of(off), {"status/observedGeneration": 1})
    await fleet.host.patch(TYPE_CONFIGS, Key.of(off), {"spec": {"statusCollection": "Enabled"}})
    await fleet.host.has(TYPE_CONFIGS, Key.of(off), {"status/observedGeneration": 2})

    async def untouched():
        copy = await first.get(*obj.copy)
        assert (copy["spec"], copy["metadata"]["labels"]) == (
            {"size": 1},
            {names.MANAGED_LABEL: "true"},
        )

    await consistently(untouched, 1)
    await enable(plane, EnableRequest("gadgets"))
    await first.has(*obj.copy, {"spec/size": 2})


async def test_an_object_that_arrives_during_disable_saves_its_crd(fleet, plane, monkeypatch):
    await enable_gadgets(fleet, plane)
    key = system(GADGETS.name)
    await fleet.host.has(TYPE_CONFIGS, key, RUNNING)
    async with fleet.controller.stopped():
        disabling = asyncio.create_task(disable(plane, "gadgets", delete_crd=True))
        await fleet.host.has(TYPE_CONFIGS, key, {"spec/propagation": "Disabled"})
        obj = await fleet.create(GADGETS, Key("", "late"), placement=on())
    with pytest.raises(KubeFedError, match="still has objects: late"):
        await disabling
    await obj.propagated()
    await obj.delete()
    await obj.gone()

    async def delete_just_too_late(resource, key, **options):
        monkeypatch.undo()
        await fleet.create(GADGETS, obj.key, template={"spec": {"size": 3}}, placement=on())
        await plane.client.delete(resource, key, **options)

    monkeypatch.setattr(plane.client, "delete", delete_just_too_late)
    with pytest.raises(KubeFedError, match="still has objects: late"):
        await disable(plane, "gadgets", delete_crd=True)
    await fleet.host.has(TYPE_CONFIGS, key, {"spec/propagation": "Enabled"})
    assert (await obj.get())["spec"]["template"] == {"spec": {"size": 3}}


async def test_disable_does_not_need_a_controller(fleet, plane, monkeypatch):
    monkeypatch.setattr("kubefed_py.admin.disable._STOP_TIMEOUT", 0.3)
    await enable_gadgets(fleet, plane)
    await fleet.host.has(TYPE_CONFIGS, system(GADGETS.name), RUNNING)
    notes = []
    async with fleet.controller.stopped():
        await disable(replace(plane, report=notes.append), "gadgets")
        assert "no controller answered" in notes[0]
        with pytest.raises(KubeFedError, match="is being deleted"):
            await enable(plane, EnableRequest("gadgets"))
    await fleet.host.lacks(TYPE_CONFIGS, system(GADGETS.name))


async def test_a_crd_that_another_control_plane_uses_stays(fleet, plane):
    await enable_gadgets(fleet, plane)
    await fleet.host.create(TYPE_CONFIGS, GADGETS.manifest("default"))
    with pytest.raises(KubeFedError, match=f"used by FederatedTypeConfig default/{GADGETS.name}"):
        await disable(plane, "gadgets", delete_crd=True)


async def test_a_type_can_be_disabled_after_the_host_lost_its_target(fleet, plane):
    await enable_gadgets(fleet, plane)
    await custom.uninstall(fleet.host, GADGETS.name)
    await disable(plane, "Gadget", delete_crd=True)
    assert await stored(fleet, GADGETS) == [None, None]


async def test_orphaning_deletion(fleet, namespace):
    first, key = fleet.members[0], Key(namespace, unique("kept"))
    obj = await fleet.create("ConfigMap", key, template=data(a="1"), placement=on(first))
    await obj.propagated(first)

    async def run(verb, *flags, kind="federatedconfigmap"):
        command = ["orphaning-deletion", verb, kind, key.name, "-n", namespace, *flags]
        out = (await fleet.kubefedctl(*command)).out
        return out, dig(await obj.get(), "metadata", "annotations", names.ORPHAN_ANNOTATION)

    assert await run("enable", "--dry-run") == ("", None)
    assert await run("enable") == ("", "true")
    assert await run("disable", "--dry-run") == ("", "true")
    assert await run("status", kind="cm") == ("Enabled\n", "true")
    assert await run("disable") == ("", None)
    assert await run("enable", kind=KINDS["ConfigMap"].federated.name) == ("", "true")
    await obj.delete()
    await obj.gone()
    await first.has(*obj.copy, {"data/a": "1", "metadata/labels": None})


async def test_a_member_that_lacks_the_type_says_so_and_catches_up(fleet, plane):
    first, second, third = fleet.members
    await enable_gadgets(fleet, plane, first)
    everywhere = {"template": {"spec": {"size": 1}}, "placement": on(*fleet.members)}
    obj = await fleet.create(GADGETS, Key("", "one"), **everywhere)
    lacking = "CachedRetrievalFailed"
    status = await obj.reports({first: None, second: lacking, third: lacking})
    assert f"does not serve {GADGETS.name} v1" in message(status, second)

    await serve(second, GADGETS.target)
    await obj.reports({first: None, second: None, third: lacking})
    await second.has(*obj.copy, {"spec/size": 1})

    # Neither a member that never had the type, nor one that has lost it, holds up a deletion.
    await custom.uninstall(second, GADGETS.name)
    await obj.reports({first: None, second: lacking, third: lacking})
    await obj.delete()
    await obj.gone()
    assert await first.find(*obj.copy) is None


async def test_a_type_config_says_why_it_does_not_run(fleet, plane):
    key = system(GADGETS.name)

    def stopped(why):
        return {"status/propagationController": "NotRunning", "status/message": why}

    config = GADGETS.manifest(plane.namespace)
    config["spec"]["federatedType"]["scope"] = "Namespaced"
    await fleet.host.create(TYPE_CONFIGS, config)
    why = "spec.federatedType.scope: must be Cluster for Gadget"
    await fleet.host.has(TYPE_CONFIGS, key, stopped(why))

    await fleet.host.patch(TYPE_CONFIGS, key, {"spec": {"federatedType": {"scope": "Cluster"}}})
    why = f"the host does not serve {GADGETS.federated.name} v1beta1; install its CRD"
    await fleet.host.has(TYPE_CONFIGS, key, stopped(why))

    await enable_gadgets(fleet, plane)
    await fleet.host.has(TYPE_CONFIGS, key, {**RUNNING, "status/message": None})


async def test_a_template_may_use_another_version_of_its_kind(fleet, plane, namespace):
    first = fleet.members[0]
    await enable(plane, EnableRequest("hpa"))
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": web, "maxReplicas": 3}
    old = {"apiVersion": "autoscaling/v1", "spec": {**spec, "targetCPUUtilizationPercentage": 60}}
    obj = await fleet.create(AUTOSCALERS, Key(namespace, "web"), template=old, placement=on(first))
    await obj.propagated(first)
    cpu = "spec/metrics/0/resource/target/averageUtilization"
    uid = (await first.has(*obj.copy, {cpu: 60}))["metadata"]["uid"]

    await first.patch(*obj.copy, [{"op": "replace", "path": f"/{cpu}", "value": 10}])
    await first.has(*obj.copy, {cpu: 60})
    # An addition that the template's version cannot even express is undone too.
    addition = json.dumps({"spec": {"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}}})
    await first.kubectl("patch", "hpa", "web", "-n", namespace, "-p", addition)
    await first.has(*obj.copy, {cpu: 60, "spec/behavior": None})
    await obj.propagated(first)

    await fleet.settled()
    writes = (await first.writes())[AUTOSCALERS.target.plural]
    await fleet.controller.restart()

    async def quiet():
        assert (await first.writes())[AUTOSCALERS.target.plural] == writes

    await still(quiet)

    target = {"type": "Utilization", "averageUtilization": 70}
    metrics = [{"type": "Resource", "resource": {"name": "memory", "target": target}}]
    new = {"spec": {**spec, "metrics": metrics}}
    change = [{"op": "replace", "path": "/spec/template", "value": new}]
    await fleet.host.patch(AUTOSCALERS.federated, obj.key, change)
    await obj.propagated(first)
    await first.has(*obj.copy, {"spec/metrics": metrics, "metadata/uid": uid})


@pytest.mark.parametrize("upgrade", [init, migrate])
async def test_an_upgrade_reaches_the_crds_of_enabled_types(fleet, plane, upgrade):
    await enable(plane, EnableRequest(AUTOSCALERS.name))
    _, fresh = await stored(fleet, AUTOSCALERS)
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rollout"
    async with fleet.controller.stopped():  # which would be faster
        await fleet.host.patch(CRDS, Key.of(fresh), [{"op": "remove", "path": field}])
        await upgrade(plane)
        _, upgraded = await stored(fleet, AUTOSCALERS)
    assert upgraded["spec"] == fresh["spec"]
    assert upgraded["metadata"]["annotations"] == fresh["metadata"]["annotations"]
