"""Learning a kind from its CRD, or from what members serve."""

import pytest

from kubefed_py.api.model import FieldError
from kubefed_py.controlplane.targets import Definition, Members, agreed, near_type
from kubefed_py.errors import KubeFedError


def crd(*versions, scope="Namespaced", group="a.io"):
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": "Pie", "plural": "pies"},
        "versions": [{"name": name.lstrip("-"), "served": name[0] != "-"} for name in versions],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {**head, "spec": spec}


def serving(*versions, **fields):
    return Definition.read(crd(*versions, **fields)).served


def test_a_crd_gives_its_served_versions_best_first():
    served = serving("odd", "v1alpha1", "v2beta1", "-v3", "v1", "v2beta10", "v2")
    ranked = ["v2", "v1", "v2beta10", "v2beta1", "v1alpha1", "odd"]
    assert [each.resource.version for each in served] == ranked


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (crd("-v1"), "spec.versions"),
        (crd("v1", scope="cluster"), "spec.scope"),
        (crd("v1", group=7), "spec.group"),
        (crd("v1") | {"spec": []}, "spec.group"),
    ],
)
def test_a_bad_crd_names_its_field(bad, field):
    with pytest.raises(FieldError, match=field):
        Definition.read(bad)


@pytest.mark.parametrize(
    ("members", "asked", "expected"),
    [
        pytest.param([("v2", "v1"), ("v2", "v1")], None, "v2", id="the best"),
        pytest.param([("v2", "v1"), ("v1",)], None, "v1", id="one that all have"),
        pytest.param([("v2", "v1"), ("v1",)], "v2", "v2", id="the one asked for"),
        pytest.param([("v1",)], "v2", None, id="nobody has it"),
    ],
)
def test_the_version(members, asked, expected):
    served = {f"m{at}": serving(*each) for at, each in enumerate(members)}
    found = agreed(served | {"bare": []}, "pie", asked)
    assert (found and found.resource.version) == expected


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ({"scope": "Cluster"}, "namespaced in one, but cluster-scoped in two"),
        ({"group": "b.io"}, "ambiguous; use one of pies.a.io, pies.b.io"),
    ],
)
def test_members_that_disagree(other, complaint):
    with pytest.raises(KubeFedError, match=complaint):
        agreed({"one": serving("v1"), "two": serving("v1", **other)}, "pies", None)


def test_only_a_few_ready_members_are_asked_and_those_with_the_group_first():
    def cluster(name, ready="True", served=()):
        status = {"conditions": [{"type": "Ready", "status": ready}], "apiVersions": served}
        return {"metadata": {"name": name}, "status": status}

    bare = [cluster(f"m{number}") for number in range(100)]
    clusters = [cluster("dead", "False", ["a.io/v1"]), *bare, cluster("has", served=["a.io/v1"])]
    asked = Members(clusters).to_ask("pies.a.io")
    assert (asked[0], len(asked), "dead" in asked) == ("has", 20, False)


@pytest.mark.parametrize(
    ("name", "near"), [("piess", "pies"), ("peis.a.io", "pies.a.io"), ("pies", None), ("x", None)]
)
def test_a_near_name_is_suggested(name, near):
    assert near_type(name, serving("v1")) == (near and f"did you mean {near}?")
