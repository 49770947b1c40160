"""What a member ends up holding: content, drift, adoption and the fields that are its own."""

import asyncio
import base64
import json

import pytest

from e2e.harness.federated import KINDS, message, on, override
from e2e.harness.templates import data, workload
from e2e.harness.waiting import consistently, eventually
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key

CONTAINER = "spec/template/spec/containers/0"
AWKWARD = {"emoji": "🦀 é", "breaks": "a\x85b \u2028 c\x7f\uffff\r\n"}
LARGE = 900 * 1024
MANAGED = "metadata/labels/kubefed.io~1managed"


@pytest.fixture
def member(fleet):
    return fleet.members[0]


@pytest.fixture
def place(fleet, namespace, member):
    """Federate `web` to one member, and wait for it."""

    async def create(kind, template, **spec):
        key = Key(namespace, "web")
        obj = await fleet.create(kind, key, template=template, placement=on(member), **spec)
        await obj.propagated(member)
        return obj

    return create


async def arrives_and_is_repaired(place, member, content):
    obj = await place("ConfigMap", content)
    copy = await member.get(*obj.copy)
    assert all(copy[field] == content[field] for field in content)
    # The watch must get past events of this size too, or the drift would go unseen.
    await member.patch(*obj.copy, data(emoji="drifted"))
    await member.has(*obj.copy, {"data/emoji": AWKWARD["emoji"]})
    return obj


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(data(**AWKWARD, large="<" * 200 * 1024), id="text"),
        pytest.param(
            {**data(**AWKWARD), "binaryData": {"large": base64.b64encode(b"<" * LARGE).decode()}},
            id="binary",
        ),
    ],
)
async def test_awkward_content_arrives_byte_for_byte(place, member, content):
    await arrives_and_is_repaired(place, member, content)


async def test_900_kib_of_text_that_json_escapes_arrives_byte_for_byte(fleet, place, member):
    """As JSON each `<` takes six bytes, so only a host that stores CBOR has room for this."""
    async with fleet.serving_with(fleet.host, "--feature-gates=CBORServingAndStorage=true"):
        obj = await arrives_and_is_repaired(place, member, data(**AWKWARD, large="<" * LARGE))
        await obj.delete()
        await obj.gone()


async def test_an_apply_at_version_one_can_only_create(member, namespace):
    """Adoption rests on this, and Kubernetes does not document it."""
    manifest = CONFIG_MAPS.manifest(Key(namespace, "once"), {"resourceVersion": "1"})
    await member.apply(CONFIG_MAPS, manifest)
    with pytest.raises(ApiError) as refusal:
        await member.apply(CONFIG_MAPS, manifest)
    assert refusal.value.code == 409


async def test_what_leaves_the_template_leaves_the_copy(place, member):
    template = {"metadata": {"annotations": {"team": "a"}}, "stringData": {"a": "1", "b": "2"}}
    obj = await place("Secret", template)
    await member.has(*obj.copy, {"metadata/annotations/team": "a", "data/b": "Mg=="})
    await obj.edit(template={"metadata": None, "stringData": {"b": None}})
    await member.has(*obj.copy, {"metadata/annotations/team": None, "data": {"a": "MQ=="}})


async def test_a_deleted_or_unlabelled_copy_comes_back(place, member):
    obj = await place("ConfigMap", data(a="1"))
    await member.delete(*obj.copy)
    await member.has(*obj.copy, data(a="1"))
    await member.patch(*obj.copy, {"metadata": {"labels": None}})
    await member.has(*obj.copy, {MANAGED: "true"})


async def test_kubectls_additions_are_undone_and_all_others_stay(place, member, namespace):
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    obj = await place("Deployment", workload(env=env))
    web = ("-n", namespace, "deployment/web")
    await member.kubectl("rollout", "restart", *web)
    await member.kubectl("label", *web, "owner=me")
    await member.patch(*obj.copy, {"spec": {"minReadySeconds": 7}})
    await member.kubectl("set", "env", *web, "EXTRA=1")
    stays = {"metadata/labels/owner": "me", "spec/minReadySeconds": 7}
    live = await member.has(*obj.copy, {f"{CONTAINER}/env": env, **stays})
    assert (
        "kubectl.kubernetes.io/restartedAt" in live["spec"]["template"]["metadata"]["annotations"]
    )
    await member.patch(
        *obj.copy, [{"op": "replace", "path": f"/{CONTAINER}/env", "value": env[::-1]}]
    )
    await member.has(*obj.copy, {f"{CONTAINER}/env": env})
    await member.kubectl("scale", *web, "--replicas=2")
    await member.has(*obj.copy, {"spec/replicas": 0})


async def test_drift_that_a_forced_apply_cannot_merge_is_repaired(place, member):
    env = [{"name": "A", "value": "1"}]
    obj = await place("Deployment", workload(env=env))
    indirect = [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    await member.patch(
        *obj.copy, [{"op": "replace", "path": f"/{CONTAINER}/env", "value": indirect}]
    )
    await member.has(*obj.copy, {f"{CONTAINER}/env": env})


async def test_a_deployment_can_switch_to_recreate_and_back(place, member):
    obj = await place("Deployment", workload())
    await obj.edit(template={"spec": {"strategy": {"type": "Recreate"}}})
    await obj.propagated(member)
    await member.has(*obj.copy, {"spec/strategy": {"type": "Recreate"}})
    await obj.edit(template={"spec": {"strategy": None}})
    await member.has(*obj.copy, {"spec/strategy/type": "RollingUpdate"})


async def test_retain_replicas_leaves_the_count_to_an_autoscaler(place, member):
    obj = await place("Deployment", workload(2), retainReplicas=True)

    async def ship(image, replicas):
        await obj.edit(template=workload(2, image=image))
        await obj.propagated(member)
        live = await member.has(*obj.copy, {f"{CONTAINER}/image": image})
        assert live["spec"]["replicas"] == replicas

    await ship("nginx:2", 2)
    async with Client(member.connection, "kube-controller-manager") as autoscaler:
        await autoscaler.patch(*obj.copy, {"spec": {"replicas": 0}}, "scale")
    await ship("nginx:3", 0)
    await obj.edit(retainReplicas=False)
    await member.has(*obj.copy, {"spec/replicas": 2})
    await obj.edit(retainReplicas=True, overrides=[override(member, ("/spec/replicas", 1))])
    await member.has(*obj.copy, {"spec/replicas": 1})


async def test_a_service_keeps_its_address_and_ports(place, member):
    spec = {"type": "NodePort", "clusterIP": "", "ports": [{"name": "http", "port": 80}]}
    obj = await place("Service", {"spec": spec})
    before = (await member.get(*obj.copy))["spec"]
    kept = {
        "spec/clusterIP": before["clusterIP"],
        "spec/ports/0/nodePort": before["ports"][0]["nodePort"],
    }
    await obj.edit(template={"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}})
    await member.has(*obj.copy, {"spec/ports/0/targetPort": 8080, **kept})


async def test_stray_fields_are_left_out_with_a_warning(place, member):
    obj = await place("Deployment", {"metadata": {"app": "web"}, **workload(imagePolicy="x")})
    warnings = (await obj.get())["status"]["warnings"]
    assert [warning.split()[0] for warning in warnings] == [
        "metadata.app",
        "spec.template.spec.containers[0].imagePolicy",
    ]
    await obj.edit(template={"metadata": None, **workload()})
    assert "warnings" not in await obj.propagated(member)


async def test_a_refusal_is_explained_once(place, member):
    obj = await place("Deployment", workload())
    await obj.edit(template={"spec": {"replicas": "three"}})
    status = await obj.reports({member: "UpdateFailed"})
    assert message(status, member).startswith(f"{member.name}: ")
    assert ".spec.replicas" in message(status, member)

    async def one_event():
        assert [event["reason"] for event in await obj.events()] == ["UpdateInClusterFailed"]

    await eventually(one_event)
    await consistently(one_event, 1)


async def test_a_secrets_values_stay_out_of_errors(fleet, place, member):
    obj = await place("Secret", data(a=base64.b64encode(b"hunter2-marked").decode()))
    await obj.edit(template=data(b=739_184_462_917))
    status = await obj.reports({member: "UpdateFailed"})
    published = json.dumps([status, await obj.events()]) + fleet.controller.log()
    assert ".data.b" in published
    assert "739184462917" not in published


async def test_an_existing_object_is_adopted(fleet, place, member, namespace):
    await member.kubectl("create", "configmap", "web", "-n", namespace, "--from-literal=old=1")
    uid = (await member.get(CONFIG_MAPS, Key(namespace, "web")))["metadata"]["uid"]
    obj = await place("ConfigMap", data(new="1"))
    await member.has(*obj.copy, {"metadata/uid": uid, "data": {"new": "1"}, MANAGED: "true"})


async def test_without_adoption_an_existing_object_is_left_alone(fleet, member, namespace):
    key = Key(namespace, "web")
    theirs = await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key))
    async with fleet.configured({"syncController": {"adoptResources": "Disabled"}}):
        obj = await fleet.create("ConfigMap", key, placement=on(member))
        await obj.reports({member: "AlreadyExists"})
        await obj.delete()
        await obj.gone()
    assert await member.get(*obj.copy) == theirs


async def test_an_opted_out_copy_is_neither_written_nor_deleted(place, member):
    obj = await place("ConfigMap", data(a="1"))
    opt_out = {"metadata": {"labels": {"kubefed.io/managed": "false"}}, **data(a="mine")}
    await member.patch(*obj.copy, opt_out)
    await obj.reports({member: "ManagedLabelFalse"})
    await member.patch(*obj.copy, {"metadata": {"labels": {"kubefed.io/managed": "true"}}})
    await member.has(*obj.copy, data(a="1"))
    theirs = await member.patch(*obj.copy, opt_out)
    await obj.delete()
    await obj.gone()
    assert await member.get(*obj.copy) == theirs


async def test_a_fight_over_a_field_is_slowed_and_named(place, member):
    obj = await place("ConfigMap", data(a="ours", b="ours"))

    async def fight():
        async with Client(member.connection, "rival-operator") as rival:
            while True:
                await rival.patch(*obj.copy, data(a="theirs"))
                await member.has(*obj.copy, {"data/a": "ours"})

    fighting = asyncio.create_task(fight())
    try:
        status = await obj.reports({member: "FieldConflict"})
    finally:
        fighting.cancel()
    assert "rival-operator keeps changing data.a" in message(status, member)
    await obj.propagated(member)


async def test_a_template_that_is_nested_too_deeply_holds_up_no_other(
    fleet, place, member, namespace
):
    kind, key = KINDS["ConfigMap"].federated, Key(namespace, "poison")
    body = json.dumps(kind.manifest(key, spec={"placement": on(member), "template": {"x": "DEEP"}}))
    body = body.replace('"DEEP"', "[" * 2000 + "]" * 2000).encode()
    headers = {"Content-Type": "application/json"}
    await fleet.host.transport.request("POST", kind.collection(namespace), None, body, headers)
    await place("ConfigMap", data(a="1"))
    await fleet.host.has(kind, key, {"status/clusters/0/status": "ComputeResourceFailed"})


async def test_a_slip_in_the_template_leaves_copies_as_they_are(fleet, namespace):
    member = fleet.members[0]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1") | {"old": 1}, placement=on(member)
    )
    await obj.propagated(member)
    slips = {
        "spec.template.dta is not a known field; did you mean data": {
            "data": None,
            "dta": {"a": "1"},
        },
        "spec.template is missing": None,
    }
    for complaint, template in slips.items():
        await obj.edit(template=template)
        assert complaint in message(await obj.reports({member: "UpdateFailed"}), member)
        await member.has(*obj.copy, data(a="1"))
    # A stray that it came with stops no edit, and an empty template is no slip.
    await obj.edit(template=data(b="2") | {"old": 1})
    await member.has(*obj.copy, data(b="2"))
    await obj.edit(template={"data": None, "old": None})
    await member.has(*obj.copy, {"data": None})


async def test_an_object_that_never_had_a_template_follows_its_overrides(fleet, namespace):
    member = fleet.members[0]
    overrides = [override(member, ("/data", {"a": "1"}))]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), overrides=overrides, placement=on(member)
    )
    await member.has(*obj.copy, data(a="1"))
    await obj.edit(overrides=None)
    await member.has(*obj.copy, {"data": None})
