import copy
import random

import pytest

from kubefed_py.admin.crds import default_crds, feature_crds
from kubefed_py.api.crd_upgrade import dropped_by, is_outdated, is_same_kind, upgraded
from kubefed_py.api.names import RELEASE_LABEL

OPEN = "x-kubernetes-preserve-unknown-fields"


def federated():
    return next(crd for crd in default_crds() if crd["spec"]["names"]["kind"] == "FederatedSecret")


def schema(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def test_a_current_crd_stays_as_it_is():
    for crd in default_crds():
        assert upgraded(crd, copy.deepcopy(crd)) == crd


def test_other_versions_and_the_choice_of_storage_stay():
    live = federated()
    (version,) = live["spec"]["versions"]
    live["spec"]["versions"] = [{**version, "storage": False}, {**version, "name": "v1"}]
    assert upgraded(federated(), live) == live


def test_a_crd_that_pruned_nothing_still_prunes_nothing():
    live = federated()
    live["spec"]["preserveUnknownFields"] = True
    result = upgraded(federated(), live)
    assert result["spec"]["preserveUnknownFields"] is False
    spec = schema(result)["properties"]["spec"]
    assert schema(result)[OPEN]
    assert spec[OPEN]
    assert spec["properties"]["overrides"]["items"][OPEN]
    assert schema(result)["properties"]["metadata"] == {"type": "object"}


def spec(crd):
    return schema(crd)["properties"]["spec"]


def labelled(release):
    return lambda crd: crd["metadata"].update(labels={RELEASE_LABEL: release} if release else {})


@pytest.mark.parametrize(
    ("change", "outdated", "dropped"),
    [
        pytest.param(lambda _: None, False, [], id="current"),
        pytest.param(labelled(None), True, [], id="from before the label"),
        pytest.param(labelled("0.0.10"), True, [], id="an earlier release"),
        pytest.param(labelled("10.0.0"), False, [], id="a later release"),
        pytest.param(lambda c: spec(c)["properties"].update(new={}), False, [], id="a newer field"),
        pytest.param(lambda c: spec(c).update(description="x"), False, [], id="other words"),
        pytest.param(
            lambda crd: spec(crd)["properties"]["overrides"]["items"]["properties"].pop("images"),
            True,
            [("spec", "overrides", "images")],
            id="a field of a list's items",
        ),
        pytest.param(
            lambda crd: spec(crd)["properties"]["template"].pop(OPEN),
            True,
            [("spec", "template")],
            id="a map that is no longer open",
        ),
        pytest.param(
            lambda crd: spec(crd).update({"properties": {}, OPEN: True}), False, [], id="open"
        ),
    ],
)
def test_what_is_outdated(change, outdated, dropped):
    live = federated()
    change(live)
    assert (is_outdated(federated(), live), dropped_by(federated(), live)) == (outdated, dropped)


def thinned(node, chance):
    """Take some fields out of a schema, at any depth."""
    for name in [name for name in node.get("properties", ()) if name != "metadata"]:
        if chance.random() < 0.1:
            del node["properties"][name]
        else:
            thinned(node["properties"][name], chance)
    if "items" in node:
        thinned(node["items"], chance)


@pytest.mark.parametrize("seed", range(3))
def test_two_releases_agree_after_one_upgrade_each(seed):
    chance = random.Random(seed)
    for crd in [federated(), *feature_crds()]:
        ours, theirs, live = (copy.deepcopy(crd) for _ in range(3))
        for each in (ours, theirs, live):
            thinned(schema(each), chance)
        result = upgraded(theirs, upgraded(ours, live))
        assert not any(is_outdated(each, result) for each in (ours, theirs, live))


def test_anothers_crd_is_not_ours_to_upgrade():
    wanted, live = federated(), federated()
    wanted["spec"]["group"] = live["spec"]["group"] = "types.example.com"
    assert is_same_kind(wanted, live)
    del spec(live)["properties"]["placement"]
    assert not is_same_kind(wanted, live)
    live = federated()
    live["spec"]["scope"] = "Cluster"
    assert not is_same_kind(federated(), live)
