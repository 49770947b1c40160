from copy import deepcopy

import pytest

from kubefed_py.fields import unknown_fields
from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.objects import Resource

PORTS = {
    "items": {"properties": {"port": {}, "protocol": {"default": "TCP"}}},
    "x-kubernetes-list-map-keys": ["port", "protocol"],
}
BOX = {
    "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Box"}],
    "properties": {
        "metadata": {"type": "object"},
        "box": {"allOf": [{"$ref": "#/components/schemas/Box"}]},
        "description": {"additionalProperties": {"properties": {"a": {}}}},
        "open": {"properties": {"a": {}}, "x-kubernetes-preserve-unknown-fields": True},
        "ports": PORTS,
        "set": {"items": {}, "x-kubernetes-list-type": "set"},
        "args": {"items": {}},
    },
}
DOCUMENT = {"components": {"schemas": {"Box": BOX}}}
SCHEMA = Schema.find(DOCUMENT, Resource("", "v1", "boxes", "Box"))
P80, TCP, UDP = {"port": 80}, {"port": 80, "protocol": "TCP"}, {"port": 80, "protocol": "UDP"}
CASES = {
    "unknown": ({"x": 1, "box": {"box": {"x": 1}}}, {"box": {"box": {}}}),
    "in a map's values": ({"description": {"k": {"x": 1}}}, {"description": {"k": {}}}),
    "repeats stay": ({"ports": [P80 | {"x": 1}, UDP, TCP]}, {"ports": [P80, UDP, TCP]}),
    "free-form": ({"open": {"x": 1}, "args": [1, 1]},) * 2,
    "wrong types are the server's to refuse": ({"ports": [1, 1], "box": [1]},) * 2,
}


@pytest.mark.parametrize("name", CASES)
def test_unknown_fields_are_left_out_and_remembered_by_the_copy(name):
    given, expected = CASES[name]
    manifest = deepcopy(given) | {"metadata": {"annotations": {}}}
    found = SCHEMA.violating_paths(manifest, ViolationType.UNKNOWN)
    unknown_fields.leave_out(manifest, found)
    assert unknown_fields.left_out_of(manifest) == tuple(found)
    del manifest["metadata"]
    assert manifest == expected


def test_repeats_are_found_by_their_keys_and_its_defaults():
    manifest = {"ports": [P80, UDP, TCP], "set": [1, 2, 1], "args": [1, 1]}
    assert SCHEMA.violating_paths(manifest, ViolationType.REPEATED) == (("ports", 0), ("set", 0))


def test_an_item_that_was_once_left_out_as_a_repeat_is_due():
    live = {"metadata": {"annotations": {"kubefed.io/ignored-fields": '[["env",0],["x"]]'}}}
    assert unknown_fields.left_out_of(live) == (("x",),)


def test_an_unpublished_kind_has_no_schema():
    assert Schema.find(DOCUMENT, Resource("", "v2", "boxes", "Box")) is None


@pytest.mark.parametrize("text", ["{", "1", "[1]", "[[]]", "[[{}]]", '[["metadata"]]', '["a"]'])
def test_a_garbled_annotation_is_ignored(text):
    live = {"metadata": {"annotations": {"kubefed.io/ignored-fields": text}}}
    assert unknown_fields.left_out_of(live) == ()


def test_warnings_name_the_field():
    assert unknown_fields.warning(("env", 0, "x")).startswith("env[0].x is not a known field")
