from copy import deepcopy

import pytest

from kubefed_py.api.model import FieldError
from kubefed_py.plan.patching import Operation, apply

A, B = {"name": "a", "port": 80, "on": True}, {"name": "b=/c", "port": 81, "on": True}
NEW = {"name": "new"}
DOCUMENT = {"items": [A, "text", B], "map": {"name=a": 1}, "none": None, "metadata": {}}


def applied(op, path, value):
    document = deepcopy(DOCUMENT)
    done = apply(Operation(("here",), op, path, value), document)
    again = deepcopy(DOCUMENT)
    apply(Operation((), **done), again)
    assert again == document
    return {key: value for key, value in document.items() if value != DOCUMENT.get(key)}


@pytest.mark.parametrize(
    ("op", "path", "value", "changed"),
    [
        ("replace", "/items/name=a/port", 1, {"items": [A | {"port": 1}, "text", B]}),
        ("replace", "/items/port=81/x", 1, {"items": [A, "text", B | {"x": 1}]}),
        ("replace", "/items/name=a", NEW, {"items": [NEW, "text", B]}),
        ("remove", "/items/name=b=~1c", None, {"items": [A, "text"]}),
        ("add", "/items/name=new", NEW, {"items": [A, "text", B, NEW]}),
        ("add", "/items/port=80", {"port": 80}, {"items": [{"port": 80}, "text", B]}),
        ("add", "/absent/name=new", NEW, {"absent": [NEW]}),
        ("add", "/none/name=new", NEW, {"none": [NEW]}),
        ("add", "/map/name=a", 2, {"map": {"name=a": 2}}),
        ("add", "/metadata/annotations/a=b", "c", {"metadata": {"annotations": {"a=b": "c"}}}),
    ],
)
def test_a_step_picks_an_item(op, path, value, changed):
    assert applied(op, path, value) == changed


@pytest.mark.parametrize(
    ("op", "path", "value", "complaint"),
    [
        ("replace", "/items/name=x", NEW, "no item matches the step 'name=x'"),
        ("remove", "/items/name=x", None, "no item matches the step 'name=x'"),
        ("add", "/items/name=x/port", 1, "no item matches the step 'name=x'"),
        ("remove", "/items/on=true", None, "2 items match the step 'on=true'"),
        ("add", "/items/on=true", {"on": True}, "2 items match the step 'on=true'"),
        ("add", "/items/name=a", NEW, "'name=a' needs a value that is a map with name: a"),
        ("add", "/items/name=a", "text", "needs a value that is a map"),
        ("add", "/absent/name=a", NEW, "needs a value that is a map"),
        ("add", "/absent/deeper/name=new", NEW, "/absent does not exist"),
        ("replace", "/items/name=a/env/name=new", NEW, "/items/name=a/env does not exist"),
        ("remove", "/items/=a", None, "nor a step like name=web"),
    ],
)
def test_a_step_that_does_not_fit_is_named(op, path, value, complaint):
    with pytest.raises(FieldError) as refused:
        applied(op, path, value)
    assert complaint in str(refused.value)
