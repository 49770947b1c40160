"""`ignore`, `healthCheckExprs` and `readyExpr`."""

from functools import partial

import pytest

from e2e.harness.delivery import config_map, deployment
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.expressions import why_not_ready
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.postbuild.substitution import finish
from kubefed_py.manifests.writer import to_yaml
from tests.builders import delivery

USUAL = {
    "git": {"url": "https://example.com/fleet"},
    "placement": {"clusterSelector": {}},
    "interval": "1m",
    "prune": True,
}
BUILD = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
    config_map("map", {"labels": {"tier": "a"}, "annotations": {"example.com/by": "me"}}),
    deployment("web", "web:1"),
    {
        "apiVersion": "types.kubefed.io/v1beta1",
        "kind": "FederatedSecret",
        "metadata": {"name": "own", "namespace": "shop"},
        "spec": {
            "template": {"metadata": {"labels": {"tier": "b"}}},
            "ignoreFields": ["/own"],
            "health": {"current": "own"},
        },
    },
]
LOCKSTEP = """
dep.metadata.labels['v'] == self.metadata.labels['v'] &&
dep.status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True') &&
dep.metadata.generation == dep.status.observedGeneration
"""


def read(**spec):
    return KustomizationSpec.read_strictly(
        {"kind": "FleetKustomization", "metadata": {"name": "app"}, "spec": USUAL | spec}
    )


def compiled(field, **spec):
    compiler = Compiler(partial(enabled_type, DEFAULT_TYPES), None, delivery("team", "app"))
    objects = compiler.following(read(**spec)).compile(finish(map(to_yaml, BUILD), None, None))
    return {address.key.name: obj["spec"].get(field) for address, obj in objects.items()}


@pytest.mark.parametrize(
    ("target", "picked"),
    [
        ({}, "shop map web own"),
        ({"kind": "", "labelSelector": ""}, "shop map web own"),
        ({"kind": "Config"}, ""),
        ({"kind": "Config.*|Secret"}, "map own"),
        ({"group": "apps", "version": "v1"}, "web"),
        ({"group": "apps", "name": "map"}, ""),
        ({"namespace": "team"}, "map web"),
        ({"namespace": "shop"}, "own"),
        ({"labelSelector": "tier in (a,b)"}, "map own"),
        ({"labelSelector": "tier!=a"}, "shop web own"),
        ({"annotationSelector": "example.com/by=me"}, "map"),
    ],
    ids=str,
)
def test_a_target_picks_by_the_copy(target, picked):
    found = compiled("ignoreFields", ignore=[{"paths": ["/x"], "target": target}])
    assert [name for name, paths in found.items() if "/x" in (paths or ())] == picked.split()


def test_paths_are_merged_and_whole_metadata_is_spelled_out():
    ignore = [{"paths": ["/own", "/metadata/annotations"]}, {"paths": ["/a", "/own"]}]
    found = compiled("ignoreFields", ignore=ignore)
    assert found["own"] == ["/own", "/a"]
    assert found["map"] == ["/a", "/metadata/annotations/example.com~1by", "/own"]


def test_too_many_paths_for_one_object_are_refused():
    ignore = [{"paths": [f"/{side}/{n}" for n in range(60)]} for side in "ab"]
    with pytest.raises(InvalidError, match=r"shop: spec\.ignore gives it over 100 paths"):
        compiled("ignoreFields", ignore=ignore)


def test_an_objects_own_health_beats_its_kinds_which_beats_its_groups():
    entries = [
        {"apiVersion": "v9", "kind": "ConfigMap", "current": "kind", "failed": "no"},
        {"apiVersion": "v1", "current": "group"},
        {"apiVersion": "example.com/v1", "kind": "Deployment", "current": "other"},
    ]
    assert compiled("health", healthCheckExprs=entries) == {
        "shop": {"current": "group"},
        "map": {"current": "kind", "failed": "no"},
        "web": None,
        "own": {"current": "own"},
    }


def health(version="a/v1", **expressions):
    return {"apiVersion": version, "current": "true", **expressions}


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("ignore", [{"paths": ["/a", "a.b"]}], "spec.ignore[0].paths[1]: must be a path"),
        ("ignore", [{"paths": [""]}], "spec.ignore[0].paths[0]: must be a path"),
        ("ignore", [{"paths": ["/metadata/name"]}], "spec.ignore[0].paths[0]: covers"),
        ("ignore", [{"paths": [], "target": {"name": "*"}}], "spec.ignore[0].target.name: is not"),
        ("ignore", [{"paths": [], "target": {"labelSelector": "("}}], "spec.ignore[0].target.lab"),
        ("healthCheckExprs", [health(failed="(")], "spec.healthCheckExprs[0].failed: is not"),
        ("healthCheckExprs", [health(current="")], "spec.healthCheckExprs[0].current: is not"),
        ("healthCheckExprs", [health(), health("a/v2")], "spec.healthCheckExprs[1]: has the group"),
        ("healthCheckExprs", [health()] * 101, "spec: healthCheckExprs and dependsOn have over"),
        ("dependsOn", [{"name": "a", "readyExpr": "other.a"}], "spec.dependsOn[0].readyExpr: is"),
        ("dependsOn", [{"name": "a", "readyExpr": "1"}], "spec.dependsOn[0].readyExpr: must be"),
    ],
)
def test_what_cannot_be_used_is_named(field, value, error):
    with pytest.raises(InvalidError) as raised:
        read(**{field: value})
    assert str(raised.value).startswith(error)


@pytest.mark.parametrize(
    ("labels", "ready", "problem"),
    [
        ({"v": "1"}, "True", None),
        ({"v": "2"}, "True", "is false"),
        ({"v": "1"}, "False", "is false"),
        ({}, "True", "is neither true nor false"),
    ],
)
def test_a_ready_expression_sees_both_objects(labels, ready, problem):
    status = {
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "status": ready}],
        "inventory": {"entries": [{"id": f"{n:100}", "v": "v1"} for n in range(5000)]},
    }
    dependency = {"metadata": {"generation": 1, "labels": labels}, "status": status}
    said = why_not_ready(LOCKSTEP, 0, dependency, {"metadata": {"labels": {"v": "1"}}})
    assert f"spec.dependsOn[0].readyExpr {problem}" in said if problem else said is None
