"""One choice of members for all the objects of a delivery."""

from dataclasses import replace
from functools import partial

import pytest

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.model import FieldError
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.features.choice.delivered import DeliveredObjects
from kubefed_py.features.choice.group import Part
from kubefed_py.migration.downgrade import base_spec
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.preview.explanation import explain
from kubefed_py.preview.scenario import offline_snapshot
from tests.builders import FLEET, TYPES, delivery, on

OWNER = delivery("shop", "app")
ONE = {"count": 1}
CLAIMING = {"template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "db"}}]}}}
FOLLOWING = {"sameAs": {"kind": "FederatedConfigMap", "name": "settings"}}


def manifest(kind, name, namespace="shop", **fields):
    resource = TYPES[kind].target
    return resource.manifest(Key(namespace if resource.namespaced else "", name), **fields)


def federated(kind, name, placement, namespace="shop", metadata=None, **spec):
    spec = {"template": {}, "placement": placement, **spec}
    return TYPES[kind].federated.manifest(Key(namespace, name), metadata, spec=spec)


def build(*manifests, placement=ONE):
    compiler = Compiler(partial(enabled_type, TYPES.values()), placement, OWNER)
    return list(compiler.compile([Built(each, [], [], [], []) for each in manifests]).values())


def running(obj, choice=None, **healths):
    """The object as the host stores it, with its copies' health by member."""
    clusters = [{"name": member, "health": health} for member, health in healths.items()]
    obj = ownership.with_choice(obj, choice)
    annotations = obj["metadata"].get("annotations", {}) | {
        names.MEMBERS_ANNOTATION: ",".join(healths)
    }
    metadata = obj["metadata"] | {"generation": 1, "annotations": annotations}
    return obj | {"metadata": metadata, "status": {"observedGeneration": 1, "clusters": clusters}}


def kind_of(obj):
    return enabled_type(TYPES.values(), obj)


def host(objects, draining=""):
    stored = {}
    for obj in objects:
        stored.setdefault(kind_of(obj), {})[Key.of(obj)] = obj
    clusters = {
        name: {
            "metadata": {"annotations": {names.DRAINING_ANNOTATION: str(name in draining).lower()}}
        }
        for name in FLEET
    }
    return replace(offline_snapshot(), clusters=clusters, objects=stored)


def plans(snapshot, objects):
    return [snapshot.plan(kind_of(obj), Key.of(obj)) for obj in objects]


def places(objects, others=(), draining=""):
    found = plans(host([*objects, *others], draining), objects)
    return {"".join(sorted(each.plan.selected)) for each in found}


SPREAD_OUT = build(
    *(manifest("ConfigMap", f"map-{at}", f"team-{at % 2}") for at in range(8)),
    manifest("ClusterRole", "reader"),
    manifest("Namespace", "team-0"),
)
IN_A = [running(obj, Choice(frozenset("a")), a="Healthy") for obj in SPREAD_OUT]


def implicit(placement):
    metadata = {"annotations": {names.IMPLICIT_ANNOTATION: "true"}}
    return federated("Namespace", "team-1", placement, "team-1", metadata)


def test_all_objects_go_to_one_member():
    (place,) = places(SPREAD_OUT)
    assert len(place) == 1


@pytest.mark.parametrize("member", FLEET)
def test_one_namespace_limits_the_choice_for_all(member):
    limit = federated("Namespace", "team-1", on(member), "team-1")
    assert places(SPREAD_OUT, [limit]) == {member}
    snapshot = host([*SPREAD_OUT, limit])
    role = snapshot.plan(TYPES["ClusterRole"], Key("", "reader"))
    for other in FLEET.keys() - {member}:
        said = explain(snapshot, role, snapshot.fleet[other])["reasons"][0]
        assert said.startswith(f"{OWNER} chooses for all its objects: some are in namespace team-1")


@pytest.mark.parametrize("member", FLEET)
def test_a_new_count_keeps_the_member_that_holds_the_objects(member):
    assert places([running(obj, **{member: "Healthy"}) for obj in SPREAD_OUT]) == {member}


def test_a_drain_moves_all_and_widens_an_implicit_namespace():
    namespace = implicit(on("a"))
    assert places(IN_A, [namespace], draining="ab") == {"c"}
    assert places([namespace], IN_A, draining="ab") == {"ac"}


@pytest.mark.parametrize(
    ("other", "why"),
    [
        pytest.param(
            build(manifest("Deployment", "db", "team-1", spec=CLAIMING))[0],
            "FederatedDeployment team-1/db holds data",
            id="its own data",
        ),
        pytest.param(
            federated("Deployment", "db", on("a", "b"), "team-0", template={"spec": CLAIMING}),
            "FederatedDeployment team-0/db holds data",
            id="another's data in its namespace",
        ),
        pytest.param(
            ownership.disowned(running(build(manifest("Secret", "old", "team-0"))[0]), bool),
            "FederatedSecret team-0/old was let go",
            id="what it has let go in its namespace",
        ),
    ],
)
def test_what_pins_one_object_pins_all(other, why):
    snapshot = host([*IN_A, running(other, Choice(frozenset("a")), a="Healthy")], draining="a")
    for planned in plans(snapshot, IN_A):
        assert list(planned.plan.selected) == ["a"]
        assert planned.stuck["a"].startswith(why)


def test_data_that_only_shares_a_namespace_pins_nothing():
    other = federated("Deployment", "db", on("a", "b"), "team-1", template={"spec": CLAIMING})
    assert places(IN_A, [running(other, a="Healthy")], draining="ab") == {"c"}


MOVING = Choice(frozenset("bc"), {"a": "b"})
ARRIVED = {"a": "Healthy", "b": "Healthy", "c": "Healthy"}
NOT_YET = {"a": "Healthy", "c": "Healthy"}
HOOK = build(manifest("Job", "migrate"), placement={"count": 2})[0]
HOOK["spec"]["renderedFor"] = {"present": ["a"], "absent": ["b", "c"]}
WEB = build(manifest("Deployment", "web"), placement={"count": 2})[0]


@pytest.mark.parametrize(
    ("obj", "healths", "shares", "spared"),
    [
        pytest.param(WEB, ARRIVED, None, True, id="healthy in the new member"),
        pytest.param(WEB, ARRIVED | {"b": "Progressing"}, None, False, id="starting there"),
        pytest.param(WEB, NOT_YET, None, False, id="status has yet to name the new member"),
        pytest.param(WEB, ARRIVED, {"a": 1, "b": 1}, False, id="replicas have yet to move"),
        pytest.param(WEB, ARRIVED, {"a": 0, "b": 2}, True, id="replicas have moved"),
        pytest.param(HOOK, {"a": "Healthy"}, None, True, id="a hook that only the old one has"),
        pytest.param(federated("Secret", "s", FOLLOWING), NOT_YET, None, False, id="a follower"),
        pytest.param(federated("Secret", "s", on("a", "b")), NOT_YET, None, True, id="a stranger"),
    ],
)
def test_the_old_member_goes_when_all_has_arrived(obj, healths, shares, spared):
    (settings,) = build(manifest("ConfigMap", "settings"), placement={"count": 2})
    stored = [running(settings, MOVING, **ARRIVED), running(obj, MOVING, **healths)]
    parts = [Part.reported(kind_of(o), FederatedObject.read(kind_of(o), o)) for o in stored]
    delivered = DeliveredObjects(str(OWNER), parts, lambda p: shares if p is parts[1] else None)
    assert delivered.group(MOVING, FLEET).can_spare("a", MOVING.members) is spared


@pytest.mark.parametrize(("ready", "spared"), [(9, False), (0, True)])
def test_an_unhealthy_copy_goes_early_only_without_ready_replicas(ready, spared):
    stored = running(WEB, MOVING, a="Progressing", b="Progressing", c="Healthy")
    stored["status"]["clusters"][0]["readyReplicas"] = ready
    part = Part.reported(kind_of(stored), FederatedObject.read(kind_of(stored), stored))
    assert part.can_spare("a", MOVING.members) is spared


@pytest.mark.parametrize("placement", [ONE, FOLLOWING, on("a")])
def test_an_object_with_its_own_placement_keeps_it(placement):
    (obj,) = build(federated("Secret", "own", placement))
    assert obj["spec"]["placement"] == placement
    assert ownership.with_choice(obj, MOVING) == obj


def test_a_run_neither_drops_the_choice_nor_takes_it_for_another_placement():
    live = ownership.with_choice(ownership.updated(WEB, None), MOVING)
    assert Choice.read(live) == MOVING
    assert ownership.updated(WEB, live) == live
    assert ownership.updated(ownership.with_choice(WEB, MOVING), live) == live
    assert not ownership.would_move(WEB, live)
    (uncounted,) = build(manifest("Deployment", "web"), placement=on("a"))
    assert ownership.would_move(uncounted, live)
    assert not ownership.shares_choice(ownership.updated(uncounted, live))


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"placement": FOLLOWING}, "spec.placement.sameAs"),
        ({"alreadyInstalled": FOLLOWING}, "spec.alreadyInstalled.sameAs"),
        ({"alreadyInstalled": ONE}, "spec.alreadyInstalled.count"),
        ({"alreadyInstalled": {"spreadBy": "zone"}}, "spec.alreadyInstalled.spreadBy"),
        ({"alreadyInstalled": {"failoverAfter": "1m"}}, "spec.alreadyInstalled.failoverAfter"),
    ],
)
def test_a_choice_is_refused_where_it_has_no_meaning(spec, field):
    usual = {"chart": {"repository": "https://charts.test", "name": "app"}, "placement": ONE}
    with pytest.raises(FieldError, match=f"{field}: cannot be used"):
        HelmReleaseSpec.read({"metadata": {"name": "app"}, "spec": usual | spec})


def test_going_back_to_kubefed_lists_the_chosen_members():
    let_go = [ownership.disowned(obj, bool) for obj in IN_A]
    snapshot = host(let_go)
    for planned in plans(snapshot, let_go):
        assert base_spec(snapshot, planned, {"a": {}})["placement"] == on("a")
