import pytest

from kubefed_py.fields.drift import differing, unowned
from kubefed_py.fields.fieldsets import describe
from tests.builders import fields

A, B, X = ({"name": name} for name in "abx")
OWN_A, OWN_B = (f'env/k:{{"name":"{name}"}}/name' for name in "ab")
PORT = 'ports/k:{"port":80,"protocol":"TCP"}/port'
TCP = {"port": 80, "protocol": "TCP"}
# What we sent, what is live, what we still own, and what has drifted.
CASES = {
    "canonicalised": ({"cpu": "0.5"}, {"cpu": "500m"}, ["cpu"], []),
    "taken": ({"s": {"a": 1, "b": 1}}, {"s": {"a": 1, "b": 2}}, ["s/a"], ["s.b"]),
    "nulls and empties": ({"a": None, "b": {}, "c": []}, {"a": 1}, [], []),
    "deny-all widened": ({"ingress": []}, {"ingress": [{}]}, [], ["ingress"]),
    "atomic map with defaults": ({"s": {"a": 1, "b": False}}, {"s": {"a": 1, "c": 2}}, ["s"], []),
    "map lost its last child": ({"s": {"a": 1}}, {"s": {"a": 2}}, ["s"], ["s"]),
    "foreign item": ({"env": [A, B]}, {"env": [A, X, B]}, [OWN_A, OWN_B], []),
    "item removed": ({"env": [A, B]}, {"env": [A]}, [OWN_A], ["env"]),
    "reordered": ({"env": [A, B]}, {"env": [B, A]}, [OWN_A, OWN_B], ["env"]),
    "item edited": ({"env": [A | {"v": 1}]}, {"env": [A]}, [OWN_A], ['env[{"name":"a"}].v']),
    "defaulted key": ({"ports": [{"port": 80}]}, {"ports": [TCP]}, [PORT], []),
    "one key twice": ({"env": [A, A]}, {"env": [A, A]}, ['env/k:{"name":"a"}'], []),
    "one of the two edited": (
        {"env": [A, A | {"v": 1}]},
        {"env": [A, A | {"v": 2}]},
        ['env/k:{"name":"a"}'],
        ["env"],
    ),
    "set intact": ({"l": ["a"]}, {"l": ["x", "a"]}, ['l/v:"a"'], []),
    "set lost an item": ({"l": ["a", "b"]}, {"l": ["a"]}, ['l/v:"a"'], ["l"]),
}


@pytest.mark.parametrize("name", CASES)
def test_drifted(name):
    sent, live, owned, expected = CASES[name]
    head = {"apiVersion": "v1", "kind": "A", "metadata": {"name": "a", "namespace": "b"}}
    assert sorted(map(describe, unowned(head | sent, live, fields(*owned)))) == expected


def test_without_owners_values_are_compared():
    sent = {"ports": [{"port": 80, "name": ""}, {"port": 81}], "a": {"b": 1}, "c": None}
    live = {"ports": [TCP, {"port": 82}], "a": {"b": 1, "default": 2}, "c": 3}
    assert list(map(describe, differing(sent, live))) == ["ports[1].port"]
