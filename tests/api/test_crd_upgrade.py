import copy

from kubefed_py.admin.crds import default_crds
from kubefed_py.api.crd_upgrade import upgraded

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
