"""What reads an object inside a watch must not fail, or it would hold up the whole type."""

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.fields import ownership
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.status.health.builtin import assess


@pytest.mark.parametrize(
    "status",
    ["a", {"clusters": 1}, {"clusters": [{}]}, {"conditions": [{"type": "a", "status": []}]}],
    ids=str,
)
def test_a_status_that_makes_no_sense_counts_as_none(status):
    obj = {"metadata": {"namespace": "a", "name": "a"}, "spec": {}, "status": status}
    assert FederatedObject.read(next(iter(DEFAULT_TYPES)), obj).status == {}


def test_a_copy_with_odd_fields_is_still_judged():
    entry = {"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:spec": {"f:a": 1}}}
    live = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"managedFields": [entry]},
        "status": {"observedGeneration": 1, "currentRevision": []},
    }
    assert assess(live).state == "Progressing"
    assert ownership.paths_of(ownership.deployers(live, {})) == {("f:spec", "f:a")}
