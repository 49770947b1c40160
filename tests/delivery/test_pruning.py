import random
from datetime import UTC, datetime

import pytest

from e2e.harness.federated import KINDS, on
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import inventory, ownership
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.models import FINALIZER, NAME_LABEL, NAMESPACE_LABEL, LifecycleSpec
from kubefed_py.delivery.prune import deletion, pruning
from kubefed_py.objects import Key, Resource
from tests.builders import delivery

OURS = {NAME_LABEL: "app", NAMESPACE_LABEL: "team"}
TYPES = {
    **KINDS,
    "CRD": FederatedType.wrapping(CRDS),
    "Widget": FederatedType.wrapping(Resource("example.com", "v1", "widgets", "Widget")),
}
ALL = list(TYPES.values())


def at(kind, name="x", namespace="team"):
    federated = TYPES[kind].federated
    return Address(federated, Key(namespace if federated.namespaced else "", name))


NAMESPACE, CRD = at("Namespace", "team"), at("CRD", "widgets.example.com")
WIDGET, WORKLOAD, CONFIG = at("Widget"), at("Deployment"), at("ConfigMap")


def live(address, members="a", needs=(), notes=None, **metadata):
    annotations = {names.MEMBERS_ANNOTATION: ",".join(members), **(notes or {})}
    depends_on = [{"kind": each.resource.kind, "name": each.key.name} for each in needs]
    metadata = {"labels": OURS, "annotations": annotations, **metadata}
    spec = {"placement": on(*members), "dependsOn": depends_on}
    return address.resource.manifest(address.key, metadata, spec=spec)


def by(manager, *fields):
    return [{"manager": manager, "fieldsV1": {"f:spec": {field: {} for field in fields}}}]


@pytest.mark.parametrize(
    ("stale", "staying", "expected"),
    [
        pytest.param([NAMESPACE, CRD, WIDGET], [], [NAMESPACE, CRD, WIDGET], id="all is ours"),
        pytest.param([NAMESPACE, CONFIG], [WORKLOAD], [CONFIG], id="a namespace in use"),
        pytest.param([NAMESPACE], [at("Job", namespace="b")], [NAMESPACE], id="another is in use"),
        pytest.param([CRD, WIDGET], [at("Widget", namespace="b")], [WIDGET], id="a CRD in use"),
        pytest.param([CRD], [CONFIG], [CRD], id="another kind is in use"),
    ],
)
def test_only_what_nobody_else_uses_is_pruned(stale, staying, expected):
    objects = {each: live(each) for each in stale}
    assert pruning.to_prune(objects, staying, ALL, prune=True) == set(expected)
    assert pruning.to_prune(objects, staying, ALL, prune=False) == set()


def test_what_is_spared_or_transferred_keeps_its_namespace_and_crd():
    objects = {each: live(each) for each in (NAMESPACE, CRD, WIDGET, CONFIG)}
    assert pruning.to_prune(objects, [], ALL, prune=True, transferred={WIDGET}) == {CONFIG}
    objects[WIDGET] = live(WIDGET, notes={names.ORPHAN_ANNOTATION: "true"})
    assert pruning.to_prune(objects, [], ALL, prune=True) == {CONFIG}


@pytest.mark.parametrize(
    ("address", "before", "is_pruned"),
    [
        pytest.param(NAMESPACE, None, True, id="made by the build"),
        pytest.param(NAMESPACE, {"labels": {}}, False, id="taken over"),
        pytest.param(NAMESPACE, {"managedFields": by("kubectl", ".")}, False, id="labelled"),
        pytest.param(NAMESPACE, {"managedFields": by("kubectl", "f:suspend")}, True, id="edited"),
        pytest.param(CONFIG, {"labels": {}}, True, id="no namespace"),
    ],
)
def test_a_namespace_that_was_federated_by_hand_stays(address, before, is_pruned):
    stored = ownership.updated(live(address), before and live(address, **before))
    stored = ownership.updated(live(address), stored)
    assert bool(pruning.to_prune({address: stored}, [], ALL, prune=True)) == is_pruned


def order_of(objects):
    """The groups in which the objects leave their one member."""
    groups = []
    while objects:
        steps = pruning.steps(objects, ALL, ())
        groups.append({address for address, step in steps.items() if step.is_last})
        assert groups[-1]
        objects = {address: obj for address, obj in objects.items() if address not in groups[-1]}
    return groups


def test_objects_go_in_reverse_order_of_dependence():
    user, job = at("Deployment", "user"), at("Job")
    objects = {each: live(each) for each in (NAMESPACE, CRD, WIDGET, WORKLOAD, CONFIG, job)}
    objects |= {user: live(user, needs=[WIDGET]), WORKLOAD: live(WORKLOAD, needs=[job])}
    assert order_of(objects) == [{user}, {WIDGET}, {WORKLOAD}, {job}, {CONFIG, CRD}, {NAMESPACE}]


@pytest.mark.parametrize("seed", range(20))
def test_no_dependencies_can_stall_a_prune(seed):
    draw = random.Random(seed)
    addresses = [at(draw.choice(["Widget", "Job", "Secret"]), f"n{n}") for n in range(8)]
    objects = {each: live(each, needs=draw.sample(addresses, 2)) for each in addresses}
    assert set().union(*order_of(objects)) == set(addresses)


def test_a_member_holds_up_only_itself():
    objects = {WORKLOAD: live(WORKLOAD, "bc"), CONFIG: live(CONFIG, "abc")}
    assert pruning.steps(objects, ALL, {"c"}) == {WORKLOAD: ({"b"}, False), CONFIG: ({"a"}, False)}


def test_a_prune_that_has_begun_in_a_member_is_not_taken_back():
    begun = ownership.pruned_from(live(CONFIG, "ab"), {"a"})
    assert pruning.steps({CONFIG: begun}, ALL, {"a", "b"}) == {CONFIG: ({"a"}, False)}
    emptied = ownership.emptied(begun)
    assert pruning.steps({CONFIG: emptied}, ALL, {"a", "b"}) == {CONFIG: ({"a", "b"}, True)}
    assert ownership.restored(emptied) == live(CONFIG, "ab")
    assert not ownership.is_being_pruned(ownership.updated(live(CONFIG), emptied))


@pytest.mark.parametrize(
    ("generation", "reason", "entry", "expected"),
    [
        pytest.param(1, None, {"health": "Healthy"}, {}, id="healthy"),
        pytest.param(1, None, {"health": "Progressing"}, {"a": False}, id="starting"),
        pytest.param(1, None, {"health": "Failed"}, {"a": True}, id="failed"),
        pytest.param(1, "CheckClusters", {"status": "ClusterNotReady"}, {"a": False}, id="dead"),
        pytest.param(2, None, {"health": "Healthy"}, {"a": False, "b": False}, id="old status"),
        pytest.param(1, "NamespaceNotFederated", {}, {"a": False, "b": False}, id="not placed"),
    ],
)
def test_obstacles(generation, reason, entry, expected):
    condition = {"type": "Propagation", "reason": reason, "observedGeneration": 1}
    status = {"conditions": [condition], "clusters": [{"name": "a", **entry}]}
    obj = {"metadata": {"generation": generation}, "status": status}
    found = results.obstacles({"web": obj}, {"a", "b"})
    assert {member: each.has_failed for member, each in found.items()} == expected


@pytest.mark.parametrize("obj", [None, live(CONFIG, deletionTimestamp="2026-01-01T00:00:00Z")])
def test_a_missing_or_terminating_object_is_an_obstacle_everywhere(obj):
    assert results.obstacles({"new": obj}, {"a", "b"}).keys() == {"a", "b"}


def test_only_a_suspension_by_hand_outlasts_a_run():
    plain = live(CONFIG)
    suspended = {**plain, "spec": {**plain["spec"], "suspend": True}}
    assert ownership.updated(plain, suspended)["spec"]["suspend"]
    assert "suspend" not in ownership.updated(plain, ownership.updated(suspended, None))["spec"]
    let_go = ownership.disowned(suspended, bool)
    let_go["metadata"]["managedFields"] = by("kubectl", "f:suspend")
    assert ownership.updated(plain, let_go)["spec"]["suspend"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, [False, True]),
        ("MirrorPrune", [False, True]),
        ("Delete", [True, True]),
        ("WaitForTermination", [True, True]),
        ("Orphan", [False, False]),
    ],
)
def test_deletion_policy(policy, expected):
    def prunes(**spec):
        return LifecycleSpec.parse({"deletionPolicy": policy, **spec}).prunes_on_deletion

    assert [prunes(prune=False), prunes(prune=True)] == expected
    assert not prunes(prune=True, suspend=True)


def kustomization(name, needs="", deleted=True):
    metadata = {"name": name, "namespace": "team", "finalizers": [FINALIZER]}
    metadata |= {"deletionTimestamp": "2026-01-01T00:00:00Z"} if deleted else {}
    spec = {"dependsOn": [{"name": each} for each in needs]}
    return {"kind": "FleetKustomization", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("needs", "others", "second", "waits"),
    [
        pytest.param("b", [kustomization("b")], 0, False, id="a dependency"),
        pytest.param("", [kustomization("b", "a")], 59, True, id="a dependant"),
        pytest.param("", [kustomization("b", "a", False)], 0, True, id="which may be deleted next"),
        pytest.param("", [kustomization("b", "a", False)], 10, False, id="which stays"),
        pytest.param("a", [], 0, False, id="itself"),
        pytest.param("c", [kustomization("b", "a"), kustomization("c", "b")], 0, False, id="cycle"),
    ],
)
def test_a_deletion_waits_for_dependants(needs, others, second, waits):
    own, now = kustomization("a", needs), datetime(2026, 1, 1, second=second, tzinfo=UTC)
    assert bool(deletion.awaiting_dependants(own, [own, *others], now)) == waits


NEXT_OWNER = delivery("team", "next")
ITS_LABELS = {**OURS, NAME_LABEL: "next"}
LET_GO = ownership.disowned(live(WORKLOAD, "ab"), bool, NEXT_OWNER)
LABELLED = {**LET_GO, "metadata": {**LET_GO["metadata"], "labels": ITS_LABELS}}
TAKEN = ownership.updated(live(WORKLOAD, "ab", labels=ITS_LABELS), LET_GO)


def other(name="next", needs="", listed=(WORKLOAD,), deleted=False):
    status = {"inventory": inventory.stored(listed)}
    return kustomization(name, needs, deleted) | {"status": status}


@pytest.mark.parametrize(
    ("obj", "others", "expected"),
    [
        pytest.param(LET_GO, [other(listed=())], {"a": True, "b": True}, id="let go"),
        pytest.param(LET_GO, [other()], {"a": True, "b": True}, id="about to be written"),
        pytest.param(LABELLED, [other()], {"a": True, "b": True}, id="labelled by hand"),
        pytest.param(TAKEN, [other(listed=())], {"a": True, "b": True}, id="in no build yet"),
        pytest.param(TAKEN, [other()], {"b": True}, id="healthy in one member"),
        pytest.param(TAKEN, [other(needs="m"), other("m", "g")], {"b": False}, id="a dependant"),
        pytest.param(LET_GO, [], {}, id="the next owner is gone"),
        pytest.param(LET_GO, [other(deleted=True)], {}, id="the next owner is being deleted"),
        pytest.param(ownership.disowned(live(WORKLOAD), bool), [other()], {}, id="for nobody"),
    ],
)
def test_an_object_that_moves_holds_the_prune_where_it_is_not_healthy(obj, others, expected):
    clusters = [{"name": "a", "health": "Healthy"}, {"name": "b", "health": "Progressing"}]
    status = {"conditions": [{"type": "Propagation", "observedGeneration": 1}]}
    obj = obj | {"metadata": obj["metadata"] | {"generation": 1}}
    obj["status"] = status | {"clusters": clusters}
    previous_owner = kustomization("g", deleted=False)
    moves = pruning.moves(
        {WORKLOAD: obj, NAMESPACE: LET_GO}, previous_owner, [previous_owner, *others], ALL
    )
    found = pruning.obstacles(moves, {"a", "b", "c"})
    assert {member: each.holds_ready for member, each in found.items()} == expected
