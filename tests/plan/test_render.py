from unittest.mock import ANY

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kubefed_py.api.model import InvalidError
from kubefed_py.plan.render import render
from tests.builders import FLEET, rendered

WEB = {"name": "web", "namespace": "shop"}
VALUES = st.sampled_from(
    [None, 1, "x", [], {}, "Secret", "v1", "apps/v2", "x.io/v1", "apps/v1/../../x", WEB]
) | st.fixed_dictionaries(
    {},
    optional={k: st.sampled_from([*WEB.values(), "", None]) for k in (*WEB, "generateName")},
)
PATHS = ["", "/", "/metadata", "x/metadata", "/metadata/labels", "/apiVersion", "x/kind"]
OPERATIONS = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "remove", ""]), "path": st.sampled_from(PATHS), "value": VALUES}
)


@given(
    st.dictionaries(st.sampled_from(["metadata", "kind", "apiVersion"]), VALUES, max_size=1),
    st.lists(OPERATIONS, max_size=2, unique_by=lambda each: each["path"]),
)
@example({}, [{"path": "/metadata", "value": WEB | {"namespace": "other"}}])
@example({}, [{"path": "/metadata", "value": WEB | {"generateName": "x"}}])
@example({}, [{"path": "/apiVersion", "value": "x.io/v1"}])
@example({"apiVersion": "x.io/v1"}, [])
def test_a_copy_never_leaves_its_name_namespace_or_kind(template, operations):
    try:
        copy = rendered(template, *operations)
    except InvalidError:
        return
    manifest = copy.manifest()
    assert manifest["kind"] == "Deployment"
    assert manifest["apiVersion"] in ("apps/v1", "apps/v2")
    assert manifest["metadata"].items() >= WEB.items()
    assert not manifest["metadata"].get("generateName")
    assert manifest["metadata"]["labels"]["kubefed.io/managed"] == "true"


def test_a_pasted_object_loses_what_belongs_to_its_cluster():
    metadata = {
        "name": "other",
        "namespace": "other",
        "uid": "1",
        "managedFields": [],
        "finalizers": ["x"],
        "ownerReferences": [{}],
        "labels": {"a": "b", "kubefed.io/managed": "false"},
        "annotations": {"c": "d", "deployment.kubernetes.io/revision": "3"},
    }
    copy = rendered({"apiVersion": "apps/v2", "kind": "Pod", "metadata": metadata, "status": {}})
    kept = {
        "labels": {"a": "b", "kubefed.io/managed": "true"},
        "annotations": {"c": "d", "kubefed.io/hash": copy.hash},
    }
    assert copy.manifest() == {
        "apiVersion": "apps/v2",
        "kind": "Deployment",
        "metadata": WEB | kept,
    }
    assert ["finalizers" in copy.warnings[0], "ownerReferences" in copy.warnings[1]] == [True] * 2


def test_the_hash_is_pinned_because_a_new_one_rewrites_every_copy():
    spec = {"replicas": 2, "note": "é", "ratio": 0.5}
    assert rendered({"spec": spec}).hash == "6cfdff5c7bd44a61ca936ee13ccd0a9f"


def test_the_hash_covers_content_and_not_how_it_came_about():
    plain = rendered({"spec": {"a": 1, "b": 2}})
    assert rendered({"spec": {"b": 2}}, {"path": "/spec/a", "value": 1}).hash == plain.hash
    assert render(plain.revision, FLEET["b"]).hash == plain.hash
    assert render(plain.revision, FLEET["b"], replicas=0).hash != plain.hash


@pytest.mark.parametrize(("path", "retains"), [("/spec/paused", True), ("/spec/replicas", False)])
def test_an_override_of_replicas_beats_retain_replicas(path, retains):
    copy = rendered({"spec": {"replicas": 1}}, {"path": path, "value": 2}, retainReplicas=True)
    assert copy.retains_replicas is retains


@pytest.mark.parametrize(
    ("kind", "template", "expected"),
    [
        ("Secret", {"data": {"a": "eA=="}, "stringData": {"a": "hi"}}, {"data": {"a": "aGk="}}),
        (
            "Service",
            {"spec": {"clusterIP": "", "ports": [{"nodePort": 0}]}},
            {"spec": {"ports": [{}]}},
        ),
        ("Service", {"spec": {"clusterIP": "None"}}, {"spec": {"clusterIP": "None"}}),
        ("ServiceAccount", {"secrets": []}, {}),
    ],
)
def test_kinds_are_respelled_for_server_side_apply(kind, template, expected):
    head = {"apiVersion": "v1", "kind": kind, "metadata": ANY}
    assert rendered(template, kind=kind).manifest() == head | expected
