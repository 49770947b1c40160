"""The controller keeps the host's CRDs current, or says that it cannot."""

import copy
import json

import pytest

from e2e.harness.federated import KINDS, Federated
from e2e.harness.fleet import EVERYWHERE, system
from e2e.harness.kubefed import schema_of
from e2e.harness.waiting import eventually
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.names import RELEASE_LABEL
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.delivery.models import HELM_RELEASES
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.transport import Request
from kubefed_py.objects import Key, Resource

CONFIG_MAPS = KINDS["ConfigMap"]
TEMPLATES = FederatedType.wrapping(Resource("", "v1", "podtemplates", "PodTemplate"))
ONE = EVERYWHERE | {"count": 1}


def without_count(crd):
    old = copy.deepcopy(crd)
    placement = schema_of(old)["spec"]["properties"]["placement"]
    del placement["properties"]["count"], old["metadata"]["labels"]
    placement.pop("x-kubernetes-validations", None)
    return old


async def change(host, resource, edit):
    """Store `edit(crd)`, and return the CRD as it was before."""
    before = await host.get(CRDS, Key("", resource.name))
    await host.replace(CRDS, edit(copy.deepcopy(before)))
    return before


async def is_restored(host, crd):
    await host.has(CRDS, Key.of(crd), {"spec": crd["spec"]})


async def holders(fleet, obj):
    return [member for member in fleet.members if await member.find(*obj.copy)]


async def leaves_no_trace(host, key):
    """Check that an old CRD refuses a validated count, and that nothing shows any other."""
    resource = CONFIG_MAPS.federated
    manifest = resource.manifest(key, spec={"placement": ONE})
    with pytest.raises(ApiError, match="count"):
        await host.apply(resource, manifest, dry_run=True)
    strict, body = {"dryRun": "All", "fieldValidation": "Strict"}, json.dumps(manifest).encode()
    path, headers = resource.collection(key.namespace), {"Content-Type": "application/json"}
    with pytest.raises(ApiError, match="count"):
        await host.transport.send(Request("POST", path, strict, body, headers))
    stored = await host.create(resource, manifest, dry_run=True)
    assert stored["metadata"]["managedFields"]
    assert "count" not in json.dumps(stored).replace(key.namespace, "")


async def test_old_crds_are_upgraded_before_anything_is_planned_and_newer_ones_stay(
    fleet, namespace
):
    host = fleet.host

    def without_values(crd):
        del schema_of(crd)["spec"]["properties"]["values"]
        return crd

    def of_a_later_release(crd):
        crd["metadata"]["labels"][RELEASE_LABEL] = "99.0.0"
        schema_of(crd)["spec"]["description"] = "Later words."
        return crd

    async with fleet.controller.stopped():
        obj = await fleet.create("ConfigMap", Key(namespace, "a"), placement=ONE, template={})
        maps = await change(host, CONFIG_MAPS.federated, without_count)
        clusters = await change(host, CLUSTERS, without_values)
        secrets = await change(host, KINDS["Secret"].federated, of_a_later_release)
        releases = await host.get(CRDS, Key("", HELM_RELEASES.name))
        await host.delete(CRDS, Key.of(releases))
        await host.lacks(CRDS, Key.of(releases))
    for crd in (maps, clusters, releases):
        assert (await host.get(CRDS, Key.of(crd)))["spec"] == crd["spec"]
    await obj.ready()
    assert len(await holders(fleet, obj)) == 1

    written = (await host.writes())[CRDS.plural]
    await fleet.controller.restart()
    assert (await host.writes())[CRDS.plural] == written
    later = await host.get(CRDS, Key.of(secrets))
    assert schema_of(later)["spec"]["description"] == "Later words."

    # An old manifest, over a type that runs and for one that is new.
    await change(host, KINDS["Secret"].federated, without_count)
    await is_restored(host, secrets)
    fresh = federated_crd(TEMPLATES.federated, TargetTraits(("pt",)))
    await host.create(TYPE_CONFIGS, TEMPLATES.manifest(system("").namespace))
    await host.create(CRDS, without_count(fresh))
    try:
        expected = {"spec/versions": fresh["spec"]["versions"], "spec/names/shortNames": ["fpt"]}
        await host.has(CRDS, Key.of(fresh), expected)
    finally:
        await fleet.kubefedctl("disable", TEMPLATES.name, "--delete-crd")


@pytest.mark.usefixtures("crds_left_alone")
async def test_a_crd_that_stays_old_is_reported_and_a_dropped_count_goes_nowhere(
    fleet, namespace, tmp_path
):
    host, resource = fleet.host, CONFIG_MAPS.federated
    running = await fleet.create("ConfigMap", Key(namespace, "a"), placement=ONE, template={})
    await running.ready()
    chosen = await holders(fleet, running)
    applied = Federated(host, CONFIG_MAPS, Key(namespace, "b"))
    file = tmp_path / "b.json"
    spec = {"template": {"date": {}}, "placement": ONE, "data": {}}
    file.write_text(json.dumps(resource.manifest(applied.key, spec=spec), indent=1))
    lines = {line.split('"')[1]: n for n, line in enumerate(file.open(), 1) if '"' in line}

    async def is_named(command):
        ended = await fleet.kubefedctl(command, "-f", file, check=False)
        said, what = ended.out + ended.err, f"{resource.kind} b: spec"
        assert f"{file}:{lines['count']}: {what}.placement.count: the host would drop" in said
        assert said.count(f"{file}:{lines['data']}: {what}.data: is not a known field") == 1
        assert ended.code == 255
        assert f"{file}:{lines['date']}: " in said

    async def is_reported():
        message = (await host.get(TYPE_CONFIGS, system("configmaps")))["status"].get("message", "")
        assert "drops spec.placement.count" in message
        assert "kubefedctl init" in message
        events = await host.items(EVENTS, system("").namespace)
        assert message in [event["message"] for event in events]
        return message

    await change(host, resource, without_count)
    try:
        message = await eventually(is_reported)
        await eventually(lambda: is_named("diff"))
        await is_named("validate")
        await leaves_no_trace(host, Key(namespace, "d"))
        await host.kubectl("apply", "--validate=false", "-f", file)
        fleet.created.append(applied)
        await fleet.controller.restart()
        for obj in (applied, running):
            await obj.condition("Propagation", "is not stored", reason="ChooseMembersFailed")
        plain = await fleet.create("ConfigMap", Key(namespace, "c"), placement=EVERYWHERE)
        assert message in (await plain.propagated(*fleet.members))["warnings"]
    finally:
        await fleet.kubefedctl("init")
    await host.has(TYPE_CONFIGS, system("configmaps"), {"status/message": None})
    await host.has(resource, plain.key, {"status/warnings": None})
    assert [await holders(fleet, obj) for obj in (applied, running)] == [[], chosen]

    await host.kubectl("apply", "--validate=false", "-f", file)
    await running.edit(placement=ONE)
    for obj in (applied, running):
        await obj.ready()
    assert (len(await holders(fleet, applied)), await holders(fleet, running)) == (1, chosen)
    await running.edit(placement={"count": None})
    await running.propagated(*fleet.members)
