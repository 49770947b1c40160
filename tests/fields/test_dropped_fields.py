"""Which adoptions are slips. `e2e/test_in_use.py` has a real server fill in the defaults."""

import orjson
import pytest

from kubefed_py.api import names
from kubefed_py.fields import dropped_fields, update
from kubefed_py.fields.schema import Schema
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render
from kubefed_py.plan.revisions import Revision
from tests.builders import entry

BOXES = Resource("", "v1", "boxes", "Box")
ITEM = {"properties": {"name": {}, "mounts": {}}}
SPEC = {"properties": {"volumes": {"items": ITEM}, "policy": {}, "size": {}}}
FIELDS = {"apiVersion": {}, "kind": {}, "metadata": {}, "data": {}, "spec": SPEC}
SCHEMA = Schema({"properties": FIELDS}, {})
A, B, DATA = {"name": "a"}, {"name": "b"}, {"data": {"key": "1"}}


def copy_of(template):
    text, key = orjson.dumps(template or {}), Key("shop", "web")
    return render(Revision(BOXES, key, text, has_template=template is not None), Member("a"))


def deployed(content, *entries):
    metadata = {"uid": "u", "resourceVersion": "7", "managedFields": list(entries)}
    return BOXES.manifest(Key("shop", "web"), metadata, **content)


def why_refused(copy, live, member=lambda sent: sent):
    sent = update.Update(copy, live, SCHEMA).replacement
    return dropped_fields.why_adoption_is_unsafe(copy, live, SCHEMA, sent, member(sent))


# What is deployed, the template, and the unknown field with what it would lose.
MISTAKES = {
    "misspelt": (DATA, {"dta": {"key": "1"}}, "dta", "data"),
    "misnamed": (DATA, {"values": {"other": "1"}}, "values", "data"),
    "misplaced": (DATA, {"spec": DATA}, "spec.data", "data"),
    "misspelt and misplaced": (DATA, {"spec": {"dta": {}}}, "spec.dta", "data"),
    "not indented": (DATA, {"data": {"b": "1"}, "key": "1"}, "key", "data.key"),
    "half of it": (DATA, {"data": {"b": "1"}, "more": {"key": "1"}}, "more", "data.key"),
    "wrapped": ({"spec": {"size": 1}}, {"spec": {"x": {"size": 1}}}, "spec.x", "spec.size"),
    "in an item that has moved": (
        {"spec": {"volumes": [A, B | {"mounts": 1}]}},
        {"spec": {"volumes": [B | {"monts": 1}, A]}},
        "spec.volumes[0].monts",
        "spec.volumes[1].mounts",
    ),
    "the likelier of two": (DATA, {"x": 1, "dta": {}}, "dta", "data"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_unknown_field_that_would_strip_the_object_is_named(name):
    content, template, unknown, lost = MISTAKES[name]
    said = why_refused(copy_of(template), deployed(content))
    assert said.startswith(f"spec.template.{unknown} is not a known field; ")
    assert said.endswith(f"since it would lose {lost}")


@pytest.mark.parametrize(
    ("content", "template"),
    [
        pytest.param(DATA, DATA | {"x": 1}, id="nothing is lost"),
        pytest.param(DATA, {"data": {"key": "2"}, "x": 1}, id="a value changes"),
        pytest.param(DATA, {"data": {"b": "1"}, "x": 1}, id="the loss is elsewhere"),
        pytest.param(
            {"spec": {"volumes": [A, B]}},
            {"spec": {"volumes": [A | {"x": 1}]}},
            id="another item goes",
        ),
        pytest.param(DATA, {}, id="an empty template is meant"),
        pytest.param({}, None, id="no template and no content"),
    ],
)
def test_other_adoptions_go_ahead(content, template):
    assert why_refused(copy_of(template), deployed(content)) is None


def test_a_missing_template_strips_nothing():
    assert why_refused(copy_of(None), deployed(DATA)).startswith("spec.template is missing")


def test_what_a_controller_wrote_stays_so_is_no_loss():
    owners = entry("helm", "spec/size"), entry("operator", "data/key")
    live = deployed(DATA | {"spec": {"size": 1}}, *owners)
    assert why_refused(copy_of({"spec": {"size": 1}, "dta": {}}), live) is None


@pytest.mark.parametrize(("policy", "is_refused"), [("default", False), ("chosen", True)])
def test_a_default_that_comes_back_is_no_loss(policy, is_refused):
    live = deployed({"spec": {"policy": policy}}, entry("helm", "spec/policy"))
    said = why_refused(
        copy_of({"spec": {"x": 1}}), live, lambda s: s | {"spec": {"policy": "default"}}
    )
    assert (said is not None) == is_refused


@pytest.mark.parametrize(("unknown", "is_refused"), [("x", False), ("polcy", True)])
def test_if_the_member_refuses_the_copy_only_a_resemblance_counts(unknown, is_refused):
    live = deployed({"spec": {"policy": "default"}})
    assert (
        why_refused(copy_of({"spec": {unknown: 1}}), live, lambda _: None) is not None
    ) == is_refused


def test_an_unknown_field_that_the_copy_came_with_stops_no_repair():
    copy = copy_of({"x": 1})
    live = update.Update(copy, deployed({}), SCHEMA).replacement | DATA
    live["metadata"]["managedFields"].append(entry("kubectl-edit", "data/key"))
    assert why_refused(copy, live) is None
    assert why_refused(copy_of({"x": 2}), live) is None
    # An earlier release may have adopted it, and left its deployer's fields.
    del live["metadata"]["annotations"][names.TRACKING_ANNOTATION]
    assert why_refused(copy, live).endswith("would lose data")
