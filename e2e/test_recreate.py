"""Changes that a member cannot make in place."""

import json

import pytest

from e2e.harness import custom
from e2e.harness.faults import proxied
from e2e.harness.federated import message, on
from e2e.harness.proxy import refusal
from e2e.harness.templates import job, workload
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import CLAIMS
from kubefed_py.objects import Key, Resource

IMAGE = "spec/template/spec/containers/0/image"


async def test_a_copy_is_replaced_only_on_request_and_only_by_a_valid_one(fleet, namespace):
    member = fleet.members[0]
    obj = await fleet.create("Job", Key(namespace, "x"), template=job("old"), placement=on(member))
    original = await member.has(*obj.copy)
    untouched = {"metadata/uid": original["metadata"]["uid"], IMAGE: "old"}

    await obj.edit(template=job("new"))
    complaint = message(await obj.reports({member: "UpdateFailed"}), member)
    assert "field is immutable" in complaint
    assert "kubefed.io/recreate" in complaint

    await obj.edit(template=job(""))
    await obj.reports({member: "UpdateFailed"})
    await obj.annotate({"kubefed.io/recreate": "true"})
    await obj.edit(template={"metadata": {"labels": {"try": "again"}}})
    assert "image: Required value" in message(await obj.reports({member: "UpdateFailed"}), member)
    await member.has(*obj.copy, untouched)

    await obj.edit(template=job("new"))
    await obj.propagated(member)
    replacement = await member.has(*obj.copy, {IMAGE: "new"})
    assert replacement["metadata"]["uid"] != original["metadata"]["uid"]


async def test_adding_the_annotation_is_enough(fleet, namespace):
    member = fleet.members[0]
    template = {"immutable": True, "data": {"a": "1"}}
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=template, placement=on(member)
    )
    await obj.propagated(member)
    await obj.edit(template={"data": {"a": "2"}})
    await obj.reports({member: "UpdateFailed"})
    await obj.annotate({"kubefed.io/recreate": "true"})
    await member.has(*obj.copy, {"data/a": "2"})


async def test_a_replacement_keeps_the_retained_replicas(fleet, namespace):
    member = fleet.members[0]
    annotated = {"annotations": {"kubefed.io/recreate": "true"}}
    obj = await fleet.create(
        "ReplicaSet",
        Key(namespace, "x"),
        annotated,
        template=workload(),
        placement=on(member),
        retainReplicas=True,
    )
    await obj.propagated(member)
    await member.patch(*obj.copy, {"spec": {"replicas": 2}}, "scale")
    labels = {"new": "label"}
    await obj.edit(
        template={
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}},
            }
        }
    )
    await member.has(*obj.copy, {"spec/selector/matchLabels/new": "label", "spec/replicas": 2})


_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_OWNS_CLAIMS = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}


@pytest.mark.parametrize(
    ("target", "spec", "change", "complaint"),
    [
        pytest.param(
            CLAIMS, _CLAIM, {"accessModes": ["ReadWriteMany"]}, "it holds data", id="a claim"
        ),
        pytest.param(
            Resource("apps", "v1", "statefulsets", "StatefulSet"),
            workload()["spec"] | _OWNS_CLAIMS,
            {"serviceName": "other"},
            "data would go with it: its claims",
            id="a StatefulSet that takes its claims along",
        ),
    ],
)
async def test_data_is_never_replaced(fleet, namespace, target, spec, change, complaint):
    member, annotated = fleet.members[0], {"annotations": {"kubefed.io/recreate": "true"}}
    await fleet.kubefedctl("enable", target.name)
    try:
        kind, key = FederatedType.wrapping(target), Key(namespace, "x")
        obj = await fleet.create(
            kind, key, annotated, template={"spec": spec}, placement=on(member)
        )
        uid = (await member.has(*obj.copy))["metadata"]["uid"]
        await obj.edit(template={"spec": change})
        assert complaint in message(await obj.reports({member: "UpdateFailed"}), member)
        await member.has(*obj.copy, {"metadata/uid": uid, "metadata/deletionTimestamp": None})
    finally:
        await fleet.clean_up()
        await fleet.kubefedctl("disable", target.name, "--delete-crd")


async def test_a_replacement_that_fails_all_the_same_puts_the_old_copy_back(fleet, namespace):
    member, annotated = fleet.members[0], {"annotations": {"kubefed.io/recreate": "true"}}
    obj = await fleet.create(
        "Job", Key(namespace, "x"), annotated, template=job("old"), placement=on(member)
    )
    await obj.propagated(member)
    rehearsed, sent, deletes = [], [], []

    async def refuse_the_new_one(request):
        if request.method == "DELETE":
            deletes.append(json.loads(await request.read())["preconditions"]["uid"])
        elif request.method == "POST" and b'"new"' in (body := await request.read()):
            (rehearsed if "dryRun" in request.query else sent).append(json.loads(body))
            return None if "dryRun" in request.query else refusal(403, "no room")
        return None

    async with proxied(fleet, member) as link:
        with link.http.meddling(refuse_the_new_one):
            await obj.edit(template=job("new"))
            complaint = message(await obj.reports({member: "UpdateFailed"}), member)
            assert "it was put back: no room" in complaint
            await member.has(*obj.copy, {IMAGE: "old"})
            # A delete that loses a race with the Job's controller is sent again, for the same UID.
            assert (sent, len(set(deletes))) == (rehearsed[-1:], 1)
            await obj.edit(template=job("newer"))
            await member.has(*obj.copy, {IMAGE: "newer"})
            await obj.propagated(member)


async def test_an_empty_map_and_a_blank_field_are_written_in_place_as_kubectl_does(
    fleet, namespace
):
    member, charts = fleet.members[0], Resource("recreate.example.com", "v1", "charts", "Chart")
    budget = {"type": "object", "properties": {"min": {"type": "integer"}}}
    for cluster in (fleet.host, member):
        await custom.install(cluster, custom.definition(charts, budget=budget))
    await fleet.kubefedctl("enable", charts.name)
    try:
        obj = await fleet.create(
            FederatedType.wrapping(charts),
            Key(namespace, "web"),
            {"annotations": {"kubefed.io/recreate": "true"}},
            template={"spec": {"budget": {"min": 1}}},
            placement=on(member),
        )
        uid = (await member.has(*obj.copy))["metadata"]["uid"]
        await obj.edit(template={"spec": {"budget": {"min": None}}})
        await member.has(*obj.copy, {"metadata/uid": uid, "spec": {"budget": {}}})
        spec = {"budget": None, "values": {"meant": None}}
        blank = [{"op": "replace", "path": "/spec/template/spec", "value": spec}]
        await fleet.host.patch(obj.kind.federated, obj.key, blank)
        await obj.propagated(member)
        await member.has(*obj.copy, {"metadata/uid": uid, "spec": {"values": {"meant": None}}})
    finally:
        await fleet.clean_up()
        await fleet.kubefedctl("disable", charts.name, "--delete-crd")
        for cluster in (fleet.host, member):
            await custom.uninstall(cluster, charts.name)
