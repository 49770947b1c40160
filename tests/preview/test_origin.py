import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.model import field_path
from kubefed_py.fields.schema import Violation, ViolationType
from kubefed_py.plan.render import render
from kubefed_py.preview.origin import Origins
from tests.builders import FLEET, federated, override, snapshot

FIRST, SECOND = (f"spec.overrides[0].clusterOverrides[{index}]" for index in (0, 1))


def traced(template, operations):
    spec = {"template": template, "overrides": [override(*operations)]}
    copy = render(snapshot(spec).revision, FLEET["a"])
    return federated(spec), copy, Origins(copy, federated(spec))


CASES = {
    "untouched": ([{"path": "/spec/b"}], ViolationType.MISTYPED, ("a",), "spec.template.spec.a"),
    "set": ([{"path": "/spec/a", "value": 1}], ViolationType.MISTYPED, ("a",), f"{FIRST}.value"),
    "named by the path": ([{"path": "/spec/b"}], ViolationType.UNKNOWN, ("b",), f"{FIRST}.path"),
    "escaped": ([{"path": "/spec/b~1c"}], ViolationType.UNKNOWN, ("b/c",), f"{FIRST}.path"),
    "removed": (
        [{"op": "remove", "path": "/spec/a"}],
        ViolationType.MISSING,
        ("a",),
        f"{FIRST}.path",
    ),
    "interpolated": (
        [{"path": "/spec/a", "valueTemplate": "${cluster.name}"}],
        ViolationType.MISTYPED,
        ("a",),
        f"{FIRST}.valueTemplate",
    ),
    "the last change counts": (
        [{"path": "/spec/a/x", "value": 1}, {"path": "/spec/a", "value": {"x": 2}}],
        ViolationType.UNKNOWN,
        ("a", "x"),
        f"{SECOND}.value.x",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_origin(name):
    operations, sort, path, expected = CASES[name]
    _, _, origins = traced({"spec": {"a": {}}}, operations)
    assert field_path(origins.of(Violation(sort, ("spec", *path)))) == expected


@given(st.dictionaries(st.integers(-4, 3), st.sampled_from(["add", "remove", "replace"])))
def test_list_items_are_followed_as_they_shift(changes):
    operations = [{"op": op, "path": f"/args/{i}", "value": f"new{i}"} for i, op in changes.items()]
    obj, copy, origins = traced({"args": list(range(12))}, operations)
    for at, item in enumerate(copy.manifest()["args"]):
        written = obj
        for step in origins.of(Violation(ViolationType.MISTYPED, ("args", at))):
            written = written[step]
        assert written == item
