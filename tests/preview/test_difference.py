import pytest

from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.difference import differences

APPLIED = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}


@pytest.mark.parametrize(
    ("kind", "before", "after", "expected"),
    [
        pytest.param("A", {"x": {"a": 1}}, {"x": {"a": 2}}, ["~ x.a: 1 -> 2"], id="changed"),
        pytest.param("A", {}, {"x": {"a": None}}, ["+ x.a: null"], id="null is a value"),
        pytest.param("A", {"x": {}}, {}, ["- x: {}"], id="an empty map is a value"),
        pytest.param("A", {"x": [1, 2]}, {"x": [1, 3]}, ["~ x[1]: 2 -> 3"], id="list item"),
        pytest.param("A", {"x": [1]}, {"x": [1, 3]}, ["~ x: [1] -> [1,3]"], id="longer list"),
        pytest.param(
            "A",
            {"x": [{"name": "a", "v": 1}, {"name": "b", "v": 1}]},
            {"x": [{"name": "b", "v": 2}, {"name": "c"}]},
            ['- x[0]: {"name":"a","v":1}', "~ x[0].v: 1 -> 2", '+ x[1]: {"name":"c"}'],
            id="items are paired by name",
        ),
        pytest.param(
            "A",
            {"x": [{"name": "v", "mountPath": "/b"}]},
            {"x": [{"name": "v", "mountPath": "/a"}, {"name": "v", "mountPath": "/b"}]},
            ['+ x[0]: {"name":"v","mountPath":"/a"}'],
            id="or by another key",
        ),
        pytest.param(
            "A",
            {"x": [{"name": "a"}, {"name": "b"}]},
            {"x": [{"name": "b"}, {"name": "a"}]},
            ['~ x[*].name: ["a","b"] -> ["b","a"]'],
            id="a new order",
        ),
        pytest.param(
            "A", {"x": list(range(1, 99))}, {"x": list(range(99))}, ["+ x[0]: 0"], id="no key"
        ),
        pytest.param(
            "A",
            {"status": {"a": 1}},
            {"metadata": {"generation": 2, "annotations": {"kubefed.io/hash": "h"}}},
            [],
            id="bookkeeping",
        ),
        pytest.param(
            "Secret",
            {"data": {"a": "MQ=="}, "metadata": APPLIED},
            {"data": {"a": "Mg=="}, "metadata": {"labels": {"b": "c"}}},
            [
                "~ data.a: *** -> ***",
                "- metadata.annotations.kubectl.kubernetes.io/last-applied-configuration: ***",
                '+ metadata.labels.b: "c"',
            ],
            id="a Secret is masked",
        ),
    ],
)
def test_differences(kind, before, after, expected):
    head = {"apiVersion": "v1", "kind": kind, "metadata": {}}
    assert list(abridged(differences(head | before, head | after))) == expected
