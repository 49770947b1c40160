import re
from copy import deepcopy

import jsonpatch
import pytest

from kubefed_py.api.model import FieldError
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.plan import patching
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.render import render
from tests.builders import FLEET, TYPES, federated, override, rendered

SPEC = {"n": 1, "l": ["a", "b"], "m": [{"k": "hunter2"}], "s": "hunter2"}
QUIRKS = {
    "replace is the default": ({"path": "/spec/l/0", "value": 2}, {"l": [2, "b"]}),
    "so is an empty op": ({"op": "", "path": "/spec/l/0", "value": 2}, {"l": [2, "b"]}),
    "replace adds a key": ({"op": "replace", "path": "/spec/x", "value": 2}, {"x": 2}),
    "no value is null": ({"path": "/spec/n"}, {"n": None}),
    "also in add": ({"op": "add", "path": "/spec/x"}, {"x": None}),
    "-1 is the last": ({"path": "/spec/l/-1", "value": 2}, {"l": ["a", 2]}),
    "also on the way": ({"op": "remove", "path": "/spec/m/-1/k"}, {"m": [{}]}),
    "remove from the end": ({"op": "remove", "path": "/spec/l/-2"}, {"l": ["b"]}),
    "add inserts": ({"op": "add", "path": "/spec/l/0", "value": 2}, {"l": [2, "a", "b"]}),
    **{
        f"add at {at} appends": ({"op": "add", "path": f"/spec/l/{at}"}, {"l": ["a", "b", None]})
        for at in ("-", "-1", "2")
    },
    "01": ({"path": "/spec/l/01", "value": 2}, {"l": ["a", 2]}),
    "+1": ({"path": "/spec/l/+1", "value": 2}, {"l": ["a", 2]}),
    "escapes": ({"path": "/spec/a~1b~01", "value": 2}, {"a/b~1": 2}),
    "bare tilde": ({"path": "/spec/a~b", "value": 2}, {"a~b": 2}),
    "a dash is a key in a map": ({"path": "/spec/-", "value": 2}, {"-": 2}),
    "and so is a number": ({"path": "/spec/01", "value": 2}, {"01": 2}),
}


@pytest.mark.parametrize("name", QUIRKS)
def test_patches_apply_as_in_go(name):
    operation, change = QUIRKS[name]
    assert rendered({"spec": SPEC}, operation).manifest()["spec"] == SPEC | change


def test_operations_apply_in_order_and_leave_no_trace_for_the_next_rendering():
    add = {"op": "add", "path": "/spec", "value": {"a": 1, "b": 2}}
    copy = rendered({}, add, {"op": "remove", "path": "/spec/a"})
    assert copy.manifest()["spec"] == copy.manifest()["spec"] == {"b": 2}


@pytest.mark.parametrize(
    ("op", "path", "problem"),
    [
        ("add", "/spec/x/y", "/spec/x does not exist"),
        ("replace", "/spec/s/0", "/spec/s is not a map or a list"),
        ("remove", "/spec/x", "does not exist"),
        ("replace", "/spec/l/2", "outside the list"),
        ("remove", "/spec/l/-3", "outside the list"),
        ("add", "/spec/l/3", "outside the list"),
        ("replace", "/spec/l/-", "not an index"),
        ("remove", "/spec/l/-", "not an index"),
        ("add", "/spec/m/-/k", "not an index"),
        # KubeFed ignored the text before the first slash, and took the empty path.
        *[("replace", path, "starts with a slash") for path in ("spec/n", "spec.n", "")],
    ],
)
def test_an_error_names_the_entry_and_never_a_value(op, path, problem):
    entry = re.escape("spec.overrides[0].clusterOverrides[1]")
    failing = {"op": op, "path": path, "value": "hunter2"}
    with pytest.raises(FieldError, match=f"^{entry}: .*{problem}") as raised:
        rendered({"spec": SPEC}, {"path": "/spec/n"}, failing)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        pytest.param("data.a", {"data": {"a": "new"}}, id="a dotted path"),
        pytest.param(
            "more.b", {"data": {"a": "old"}, "more": {"b": "new"}}, id="makes its parents"
        ),
        pytest.param("/data/a.b", {"data": {"a": "old", "a.b": "new"}}, id="a pointer stays one"),
    ],
)
def test_the_groups_of_2019_take_dotted_paths(path, expected):
    kind = FederatedType.wrapping(TYPES["Secret"].target, "types.kubefed.k8s.io")
    spec = {
        "template": {"data": {"a": "old"}},
        "overrides": [override({"path": path, "value": "new"})],
    }
    manifest = render(FederatedObject.read(kind, federated(spec)).revision, FLEET["a"]).manifest()
    assert expected.items() <= manifest.items()


@pytest.mark.parametrize("op", ["add", "replace", "remove", patching.SET])
@pytest.mark.parametrize("path", ["/a", "/a/0", "/a/-1", "/a/1/b~1c", "/m/0", "/m/-", "/m/~0"])
def test_the_returned_operation_does_the_same_in_any_json_patch_library(op, path):
    before = {"a": [1, {"b/c": 2}], "m": {"0": 3, "-": 4, "~": 5}}
    after = deepcopy(before)
    done = patching.apply(patching.Operation((), op, path, "new"), after)
    assert jsonpatch.apply_patch(before, [done]) == after != before
