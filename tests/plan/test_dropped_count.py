import json

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.plan.dropped_count import COUNT_DROPPED, has_lost_count
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.render import LAST_APPLIED

ALL = {"clusterSelector": {}}
KIND = next(kind for kind in DEFAULT_TYPES if kind.name == "configmaps")


def applied(**spec):
    return {"annotations": {LAST_APPLIED: json.dumps({"spec": spec})}}


def owned(*fields):
    placement = {f"f:{name}": {} for name in fields}
    return {"managedFields": [{}, {"fieldsV1": {"f:spec": {"f:placement": placement}}}]}


def stored(metadata, placement):
    identity = {"namespace": "a", "name": "a", "uid": "1", "generation": 1}
    return {"metadata": identity | metadata, "spec": {"placement": placement, "template": {}}}


@pytest.mark.parametrize(
    ("metadata", "placement", "lost"),
    [
        pytest.param({}, ALL, False, id="nothing is known"),
        pytest.param(applied(placement=ALL | {"count": 2}), ALL, True, id="pruned on the way in"),
        pytest.param(applied(placement=ALL | {"count": 2}), ALL | {"count": 3}, False, id="kept"),
        pytest.param(applied(placement=ALL | {"count": None}), ALL, False, id="applied as null"),
        pytest.param(applied(placement=ALL, template={"count": 1}), ALL, False, id="another count"),
        pytest.param({"annotations": {LAST_APPLIED: '{"count"'}}, ALL, False, id="unreadable"),
        pytest.param(owned("clusterSelector", "count"), ALL, True, id="pruned on the way out"),
        pytest.param(owned("clusterSelector"), ALL, False, id="removed by an edit"),
        pytest.param(owned("count"), {"sameAs": {}}, False, id="now follows another"),
    ],
)
def test_has_lost_count(metadata, placement, lost):
    assert has_lost_count(stored(metadata, placement)) == lost


def test_the_hold_begins_and_ends_with_no_new_generation():
    plain = FederatedObject.read(KIND, stored({}, ALL))
    held = FederatedObject.read(KIND, stored(applied(placement=ALL | {"count": 1}), ALL), plain)
    cured = FederatedObject.read(KIND, stored(applied(placement=ALL), ALL), held)
    assert (held.placement, cured.placement) == (COUNT_DROPPED, plain.placement)
    assert plain.inputs == cured.inputs != held.inputs
