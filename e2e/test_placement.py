"""Where copies go, and what happens when that cannot be worked out."""

import pytest

from e2e.harness.federated import KINDS, Federated, message, on, override
from e2e.harness.fleet import EVERYWHERE, unique
from e2e.harness.templates import data
from e2e.harness.waiting import consistently
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.objects import Key
from kubefed_py.status.summary import propagation


async def test_placement_follows_labels(fleet, namespace):
    first, second, _ = fleet.members
    label = unique("tier")
    placement = {"clusterSelector": {"matchLabels": {label: "edge"}}}
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=placement)
    await obj.propagated()
    await fleet.label(first, {label: "edge"})
    await obj.propagated(first)
    await fleet.label(second, {label: "edge"})
    await fleet.label(first, {label: None})
    await obj.propagated(second)
    assert await first.find(*obj.copy) is None
    await fleet.label(second, {label: None})
    await obj.reports({second: "RemovalHeld"})


async def test_the_namespace_limits_placement(fleet):
    first, second, third = fleet.members
    namespace = await fleet.namespace(on(first, second))
    obj = await fleet.create("ConfigMap", namespace.key, placement=on(second, third))
    await obj.propagated(second)
    await namespace.edit(placement=on(first, third))
    await obj.propagated(third)
    await second.lacks(*obj.copy)


async def test_an_object_waits_for_its_federated_namespace(fleet):
    name = unique("late")
    await fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
    obj = await fleet.create("ConfigMap", Key(name, "x"), placement=EVERYWHERE)
    status = await obj.reports({}, "NamespaceNotFederated")
    assert f"create a FederatedNamespace named {name}" in propagation(status)["message"]
    await fleet.create("Namespace", Key(name, name), placement=EVERYWHERE)
    await obj.propagated(*fleet.members)


async def test_losing_the_federated_namespace_holds_copies(fleet, namespace):
    first = fleet.members[0]
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first))
    await obj.propagated(first)
    federated_namespace = Federated(fleet.host, KINDS["Namespace"], Key(namespace, namespace))
    await federated_namespace.annotate({"kubefed.io/orphan": "true"})
    await federated_namespace.delete()
    await obj.reports({}, "NamespaceNotFederated")
    await consistently(lambda: first.get(*obj.copy), 1)
    await obj.delete()
    await obj.gone()
    assert await first.find(*obj.copy) is None


_BAD_OPERATOR = {
    "matchExpressions": [{"key": "a", "operator": "Exists"}, {"key": "a", "operator": "Is"}]
}


@pytest.mark.parametrize(
    ("placement", "complaint"),
    [
        pytest.param(
            {"clusters": None, "clusterSelector": _BAD_OPERATOR},
            "spec.placement.clusterSelector.matchExpressions[1].operator",
            id="bad selector",
        ),
        pytest.param(None, "`clusters: []` to remove", id="no placement"),
    ],
)
async def test_unknown_placement_holds_copies(fleet, namespace, placement, complaint):
    first = fleet.members[0]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1"), placement=on(first)
    )
    await obj.propagated(first)
    await obj.edit(placement=placement, template=data(a="2"))
    status = await obj.reports({}, "ComputePlacementFailed")
    assert complaint in propagation(status)["message"]
    assert (await first.get(*obj.copy))["data"] == {"a": "1"}
    await obj.edit(placement={"clusters": []})
    await obj.propagated()
    assert await first.find(*obj.copy) is None


async def test_a_blank_placement_selects_nothing_and_removes_nothing(fleet, namespace):
    first = fleet.members[0]
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement={})
    await obj.propagated()
    await obj.stalled("NoMemberSelected")
    await obj.edit(placement=on(first))
    await obj.propagated(first)
    await obj.edit(placement={"clusters": None})
    status = await obj.reports({first: "WaitingForRemoval"})
    assert "`clusters: []` to remove" in message(status, first)
    assert await first.find(*obj.copy)


async def test_an_object_with_no_copy_is_ready_only_if_it_asks_for_none(fleet):
    first, second, _ = fleet.members
    namespace = await fleet.namespace(on(first))
    obj = await fleet.create("ConfigMap", namespace.key, placement=on(second))
    await obj.condition("Ready", f"is not placed on {second.name}", status="False")
    await obj.edit(placement=on("clutser1"))
    await obj.stalled("NoMemberSelected")
    await obj.propagated()
    named = (f"configmap/{obj.key.name}", "-n", obj.key.namespace)
    shown = await fleet.kubefedctl("status", *named)
    waited = await fleet.kubefedctl("wait", *named, check=False)
    cause = "no member is named clutser1; correct the name"
    assert ("NoMemberSelected" in shown.out, cause in shown.out) == (True, True)
    assert (waited.code, cause in waited.err) == (255, True)
    await obj.edit(placement=on())
    await obj.ready()


async def test_a_move_that_cannot_deliver_keeps_the_old_copy(fleet, namespace):
    first, second, _ = fleet.members
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first))
    await obj.propagated(first)
    await obj.edit(placement=on(second), overrides=[override(second, ("/dta/a", "x"))])
    await obj.reports({first: "WaitingForRemoval", second: "ApplyOverridesFailed"})
    assert await first.find(*obj.copy)
    await obj.edit(overrides=None)
    await obj.propagated(second)


async def test_an_override_that_does_not_fit_fails_only_its_member(fleet, namespace):
    first, second, _ = fleet.members
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1"), placement=on(first, second)
    )
    await obj.propagated(first, second)
    await obj.edit(
        template=data(a="2"), overrides=[override(second, ("/data/b", "x"), ("/no/c", "x"))]
    )
    status = await obj.reports({first: None, second: "ApplyOverridesFailed"})
    assert "spec.overrides[0].clusterOverrides[1]" in message(status, second)
    assert (await first.get(*obj.copy))["data"] == {"a": "2"}
    assert (await second.get(*obj.copy))["data"] == {"a": "1"}


async def test_invalid_overrides_fail_every_member_and_remove_nothing(fleet, namespace):
    first, second, third = fleet.members
    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(first, second, third))
    await obj.propagated(first, second, third)
    await obj.edit(placement=on(first, second), overrides=[override(second, ("/kind", "Secret"))])
    await obj.reports(
        {first: "ApplyOverridesFailed", second: "ApplyOverridesFailed", third: "WaitingForRemoval"}
    )
    assert all([await member.find(*obj.copy) for member in fleet.members])


async def test_an_object_cannot_leave_its_namespace(fleet, namespace):
    first, second, third = fleet.members
    elsewhere = {"name": unique("escaped"), "namespace": "kube-system"}
    obj = await fleet.create(
        "ConfigMap",
        Key(namespace, "x"),
        template={"kind": "Secret", "metadata": elsewhere},
        placement=EVERYWHERE,
        overrides=[
            override(second, ("/metadata", elsewhere)),
            override(third, ("/apiVersion", "apps/v1")),
        ],
    )
    await obj.reports({first: None, second: "ApplyOverridesFailed", third: "ApplyOverridesFailed"})
    await first.has(*obj.copy)
    for member in fleet.members:
        assert await member.find(obj.kind.target, Key("kube-system", elsewhere["name"])) is None


async def test_a_misnamed_federated_namespace_says_so_and_touches_nothing(fleet, namespace):
    other = await fleet.namespace(on(fleet.members[0]))
    await other.propagated(fleet.members[0])
    misnamed = await fleet.create("Namespace", Key(namespace, other.key.name), placement=EVERYWHERE)
    status = await misnamed.reports({}, "InvalidName")
    assert f"must be {namespace}" in propagation(status)["message"]
    assert await fleet.members[1].find(*other.copy) is None
    await misnamed.delete()
    await misnamed.gone()
    await other.propagated(fleet.members[0])
    assert "deletionTimestamp" not in (await fleet.members[0].get(*other.copy))["metadata"]


async def test_the_default_namespace_gives_placement_and_is_never_written(fleet):
    first = fleet.members[0]
    default = await fleet.create("Namespace", Key("default", "default"), placement=on(first))
    needs = [{"kind": "FederatedNamespace", "name": "default"}]
    key = Key("default", unique("x"))
    obj = await fleet.create("ConfigMap", key, placement=EVERYWHERE, dependsOn=needs)
    await default.condition("Ready", status="True", reason="PlacementOnly")
    await default.propagated()
    await obj.propagated(first)
    await default.edit(placement={"clusters": None})
    await default.stalled("NoMemberSelected")
    await obj.stalled("NoMemberSelected")
    await default.edit(placement=on(first))
    await default.ready()
    assert "finalizers" not in (await default.get())["metadata"]
    assert "kubefed.io/managed" not in (await first.get(*default.copy))["metadata"]["labels"]
