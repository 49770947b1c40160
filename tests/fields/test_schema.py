import pytest

from kubefed_py.api.model import field_path
from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.objects import Resource

QUANTITY = "io.k8s.apimachinery.pkg.api.resource.Quantity"
TEXT = {"type": "string"}


def ref(name):
    return {"allOf": [{"$ref": f"#/components/schemas/{name}"}]}


SCHEMAS = {
    QUANTITY: {"oneOf": [TEXT, {"type": "number"}]},
    "IntOrString": {"format": "int-or-string", "oneOf": [{"type": "integer"}, TEXT]},
    "Env": {"type": "object", "required": ["name"], "properties": {"name": TEXT | {"default": ""}}},
    "Box": {
        "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Box"}],
        "properties": {
            "replicas": {"type": "integer", "format": "int32"},
            "image": TEXT,
            "hostIPC": {"type": "boolean"},
            "cpu": ref(QUANTITY),
            "port": ref("IntOrString"),
            "surge": {"x-kubernetes-int-or-string": True},
            "policy": TEXT | {"enum": ["Always", "Never"]},
            "data": {"type": "object", "additionalProperties": TEXT | {"format": "byte"}},
            "env": {"type": "array", "items": ref("Env"), "x-kubernetes-list-map-keys": ["name"]},
            "custom": {
                "required": ["on", "owner"],
                "properties": {"on": {"default": False}, "owner": {"nullable": True}},
            },
        },
    },
}
SCHEMA = Schema.find({"components": {"schemas": SCHEMAS}}, Resource("", "v1", "boxes", "Box"))
FITTING = {
    "null": {"replicas": None, "env": None},
    "whole float": {"replicas": 3.0},
    "port by number": {"port": 80, "surge": 1},
    "port by name": {"port": "http", "surge": "25%"},
    **{f"quantity {q}": {"cpu": q} for q in (1, 0.5, "500m", "1.5Gi", "1e3", ".5", "+2k")},
    "default of an enum": {"policy": ""},
    "folded base64": {"data": {"a": "aHVu\ndGVyMg==\n", "b": ""}},
    "required, but defaulted or nullable": {"custom": {"owner": None}},
}
FLAWED = [
    ({"replica": 1}, "replica: is not a known field; did you mean replicas?"),
    ({"hostipc": True}, "hostipc: is not a known field; did you mean hostIPC?"),
    ({"zzz": 1}, "zzz: is not a known field; move or remove it"),
    ({"replicas": "3"}, "replicas: must be an integer, not a string"),
    ({"replicas": True}, "replicas: must be an integer, not a boolean"),
    ({"replicas": 2**31}, "replicas: must be an integer that fits in 32 bits"),
    ({"image": 1}, "image: must be a string, not an integer; put it in quotes"),
    ({"env": {"x": 1}}, "env: must be a list, not a map"),
    ({"port": 1.5}, "port: must be an integer or a string, not a fraction"),
    ({"surge": []}, "surge: must be an integer or a string, not a list"),
    ({"cpu": "1GB"}, "cpu: must be a quantity, such as 500m or 2Gi"),
    ({"cpu": True}, "cpu: must be a string or a number, not a boolean"),
    ({"policy": "always"}, "policy: must be one of Always, Never"),
    ({"data": {"key": "hunter2"}}, "data.key: must be base64"),
    ({"env": [{}]}, "env[0].name: is required; add it"),
    ({"env": [{"name": None}]}, "env[0].name: is required; add it"),
    ({"custom": {}}, "custom.owner: is required; add it"),
    ({"env": [{"name": "a"}] * 2}, "env[0]: has the same name as a later item; keep one"),
]


@pytest.mark.parametrize("name", FITTING)
def test_what_a_server_takes_has_no_flaw(name):
    assert list(SCHEMA.violations(FITTING[name])) == []


@pytest.mark.parametrize(("manifest", "expected"), FLAWED, ids=[text for _, text in FLAWED])
def test_a_flaw_names_its_field_and_no_value(manifest, expected):
    assert [f"{field_path(f.path)}: {f.problem}" for f in SCHEMA.violations(manifest)] == [expected]


def test_only_what_a_create_tolerates_is_an_unknown_field():
    assert SCHEMA.violating_paths({"image": 1, "env": [{}], "x": 1}, ViolationType.UNKNOWN) == (
        ("x",),
    )
