import pytest

from e2e.harness.delivery import marked
from e2e.harness.federated import on
from kubefed_py.api import names
from kubefed_py.api.model import lost_field
from kubefed_py.api.names import EMPTIED_ANNOTATION
from kubefed_py.api.rollout import FleetRolloutStatus
from kubefed_py.delivery.apply import history, inventory, ownership
from kubefed_py.delivery.models import (
    FORMER_OWNER_ANNOTATION,
    NAME_LABEL,
    NAMESPACE_LABEL,
)
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.revisions import digest_of, revision_content
from tests.builders import delivery

OURS = {NAME_LABEL: "app", NAMESPACE_LABEL: "team"}
RELEASED = {names.RELEASED_BY_ANNOTATION: "team/record"}
LET_GO = {FORMER_OWNER_ANNOTATION: "team/app"}
SEEN, NOWHERE, EVERYWHERE = {"observedGeneration": 2}, {"clusters": []}, {"clusterSelector": {}}


def federated(metadata=None, status=None, **spec):
    return {"metadata": {"generation": 2, **(metadata or {})}, "spec": spec, "status": status}


def test_an_update_takes_back_only_what_was_written():
    first = federated({"labels": {**OURS, "old": "1"}, "annotations": RELEASED}, template={"a": 1})
    live = ownership.updated(first, None)
    assert ownership.updated(first, live) == live
    live["metadata"]["labels"]["theirs"] = "1"
    live["spec"] = {**live["spec"], "retainReplicas": True}
    second = federated({"labels": OURS}, template={})
    assert ownership.updated(second, live) == federated(
        {"labels": {**OURS, "theirs": "1"}}, template={}
    )
    assert ownership.owner_of(live) == delivery("team", "app")
    assert ownership.disowned(live, bool)["metadata"] == {
        "annotations": LET_GO,
        "generation": 2,
        "labels": {"old": "1", "theirs": "1"},
    }


@pytest.mark.parametrize(
    ("built", "live", "expected"),
    [
        pytest.param({}, {}, False, id="no option"),
        pytest.param(marked("ssa", "ifnotpresent"), None, False, id="IfNotPresent creates"),
        pytest.param(marked("ssa", "IfNotPresent"), {}, True, id="and never updates"),
        pytest.param(marked("ssa", "Ignore"), None, True, id="ignored"),
        pytest.param({}, marked("reconcile", "disabled"), True, id="disabled on the host"),
        pytest.param(marked("ssa", "Ignore"), {"labels": OURS}, False, id="ours"),
        pytest.param(marked("ssa", "Ignore"), {"annotations": LET_GO}, False, id="let go"),
        pytest.param(
            marked("ssa", "Ignore"),
            {"labels": {**OURS, NAME_LABEL: "b"}, "annotations": LET_GO},
            True,
            id="another's",
        ),
    ],
)
def test_left_alone(built, live, expected):
    live = None if live is None else federated(live)
    built = federated({"labels": OURS}, template={"metadata": built})
    assert ownership.is_left_alone(built, live) == expected


@pytest.mark.parametrize(
    ("in_build", "on_host"),
    [
        (marked("ssa", "IfNotPresent"), {}),
        (marked("ssa", "Ignore"), {}),
        ({}, marked("reconcile", "disabled")),
    ],
)
@pytest.mark.parametrize(
    "since",
    [
        pytest.param(dict, id="untouched"),
        pytest.param(ownership.emptied, id="emptied"),
        pytest.param(lambda live: ownership.disowned(live, lambda _: False), id="suspended"),
    ],
)
def test_a_flux_option_freezes_only_template_and_overrides(in_build, on_host, since):
    notes = {**RELEASED, **on_host.get("annotations", {})}
    metadata = {"labels": OURS, "annotations": notes}
    live = since(federated(metadata, template={"a": 1}, placement=on("a")))
    spec = {"template": {"metadata": in_build}, "overrides": [{}], "placement": on("b")}
    built = federated({"labels": OURS, "annotations": RELEASED}, **spec)
    assert not ownership.is_left_alone(built, live)
    if ownership.owner_of(live) is None:
        metadata = {**metadata, "annotations": notes | {"kubefed.io/taken-over": "true"}}
    assert ownership.updated(built, live) == federated(
        metadata, template={"a": 1}, placement=on("b")
    )


def test_a_flux_option_goes_with_the_build_that_wrote_it():
    live = ownership.updated(federated(marked("ssa", "Ignore"), template={"a": 1}), None)
    assert ownership.updated(federated(template={"a": 2}), live) == federated(template={"a": 2})


@pytest.mark.parametrize("since", [dict, ownership.emptied])
@pytest.mark.parametrize(
    ("annotations", "spec", "proven", "added"),
    [
        pytest.param({}, {"placement": EVERYWHERE}, False, {}, id="no rollout"),
        pytest.param({}, {}, False, {}, id="no placement"),
        pytest.param(RELEASED, {"placement": on("a")}, True, {}, id="rolled out"),
        pytest.param(RELEASED, {"placement": on("a")}, False, {"suspend": True}, id="stopped"),
    ],
)
def test_what_is_let_go_keeps_its_placement(annotations, spec, proven, added, since):
    live = since(federated({"labels": OURS, "annotations": annotations}, **spec))
    expected = federated({"annotations": LET_GO}, **spec, **added)
    assert ownership.disowned(live, lambda _: proven) == expected


@pytest.mark.parametrize(
    "own", [{}, *({names.DISPOSABLE_ANNOTATION: v} for v in ("true", "false"))]
)
def test_disposable_is_inherited_only_while_the_owner_has_it(own):
    built = federated({"labels": OURS, "annotations": own}, template={})
    plain = ownership.updated(built, None)
    live = ownership.inheriting(plain, disposable=True)
    assert ownership.is_disposable(live)
    assert ownership.inheriting(ownership.updated(built, live), disposable=True) == live
    assert ownership.inheriting(live, disposable=False) == plain
    assert ownership.disowned(live, bool) == ownership.disowned(plain, bool)
    assert not ownership.is_disposable(ownership.updated(federated(template={}), live))


def test_an_object_stays_sensitive():
    notes = {"annotations": {names.SENSITIVE_ANNOTATION: "true"}}
    live = ownership.updated(federated(notes, template={"a": 1}), None)
    assert ownership.updated(federated(template={}), live) == federated(notes, template={})


def test_an_edit_after_emptying_is_not_undone():
    live = ownership.emptied(federated(placement=on("a")))
    assert ownership.emptied(live) == live
    assert ownership.restored({**live, "spec": {"placement": on("b")}}) == federated(
        placement=on("b")
    )
    live["metadata"]["annotations"][EMPTIED_ANNOTATION] = "{"
    assert ownership.restored(live) == live


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        pytest.param(federated(placement=on("b", "a")), False, id="another order"),
        pytest.param(federated(), False, id="none was chosen"),
        pytest.param(ownership.emptied(federated(placement=on("a", "b"))), False, id="emptied"),
        pytest.param(federated(placement=EVERYWHERE), True, id="narrowed"),
        pytest.param(federated(placement=NOWHERE), True, id="widened"),
    ],
)
def test_would_move(live, expected):
    assert ownership.would_move(federated(placement=on("a", "b")), live) == expected


@pytest.mark.parametrize(
    ("record", "proven", "dropped"),
    [
        pytest.param([], False, False, id="no record"),
        pytest.param([("now", True)], True, False, id="complete"),
        pytest.param([(None, True)], False, False, id="written but not offered"),
        pytest.param([(None, True), ("now", False)], False, False, id="added and stopped"),
        pytest.param([("old", True), ("now", False)], False, False, id="changed and stopped"),
        pytest.param([("now", True), ("old", True)], False, False, id="superseded"),
        pytest.param([("now", True), (None, False)], True, True, id="being pruned"),
        pytest.param([("now", False), (None, True)], False, True, id="reverted"),
    ],
)
def test_what_the_record_says(record, proven, dropped):
    def release(number, template, healthy):
        objects = {"x": digest_of(revision_content({"template": template}))}
        rest = {"source": "", "published": "2026-01-01T00:00:00Z", "healthy": healthy}
        return {"number": number, "objects": objects if template else {}, **rest}

    progress = FleetRolloutStatus.parse(
        {"releases": [release(n, *row) for n, row in enumerate(record, 1)]}
    )
    assert history.is_proven(progress, "x", {"template": "now"}) == proven
    assert history.is_dropped(progress, "x") == dropped


@pytest.mark.parametrize(
    ("annotations", "placement", "status", "expected"),
    [
        pytest.param(None, {"clusterSelector": {}}, SEEN, False, id="placed"),
        pytest.param(RELEASED, NOWHERE, SEEN, False, id="in a rollout"),
        pytest.param(None, NOWHERE, {"observedGeneration": 1}, False, id="old status"),
        pytest.param(None, NOWHERE, {**SEEN, "clusters": [{}]}, False, id="a member"),
        pytest.param({names.MEMBERS_ANNOTATION: "a"}, NOWHERE, SEEN, False, id="recorded"),
        pytest.param({names.MEMBERS_ANNOTATION: ""}, NOWHERE, SEEN, True, id="gone"),
    ],
)
def test_can_be_deleted(annotations, placement, status, expected):
    live = federated(annotations and {"annotations": annotations}, status, placement=placement)
    assert ownership.can_be_deleted(live) is expected


def test_lost_field():
    assert lost_field({"a": [{"b": 1, "c": False}]}, {"a": [{"b": 1}]}) == ("a", 0, "c")
    assert lost_field({"a": None, "b": {}}, {"b": {"default": 1}}) is None


def test_the_stored_inventory():
    ids = ["_admin_types.kubefed.io_FederatedClusterRole", "a_b_types.kubefed.io_FederatedJob"]
    stored = {"entries": [{"id": each, "v": "v1beta1"} for each in ids]}
    read = inventory.read({"inventory": stored}, [])
    assert [address.resource.path(address.key) for address in read] == [
        "/apis/types.kubefed.io/v1beta1/federatedclusterroles/admin",
        "/apis/types.kubefed.io/v1beta1/namespaces/a/federatedjobs/b",
    ]
    assert inventory.stored(read) == stored


def test_an_object_stays_the_same_in_another_api_version():
    old, new = (
        inventory.Address(Resource("g", version, "jobs", "Job"), Key("a", "b"))
        for version in ("v1beta1", "v1")
    )
    assert inventory.without([old], [new]) == []
    assert inventory.stored([old, new]) == {"entries": [{"id": "a_b_g_Job", "v": "v1"}]}


def test_a_namespace_that_another_has_applied_was_not_made_by_a_build():
    labels = {"fleet.kubefed.io/name": "a", "fleet.kubefed.io/namespace": "b"}
    applied = {"manager": "flux", "operation": "Apply", "fieldsV1": {"f:spec": {"f:placement": {}}}}
    for entries, expected in (([], False), ([applied], True)):
        metadata = {"labels": labels, "managedFields": entries}
        assert (
            ownership.is_adopted({"kind": "FederatedNamespace", "metadata": metadata}) is expected
        )
