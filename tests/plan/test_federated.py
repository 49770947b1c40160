import json

import pytest

from kubefed_py.plan.federated import FederatedObject
from tests.builders import FINALIZED, TYPES, federated, on, override, snapshot

FORBIDDEN = ["/metadata/name", "/metadata/namespace", "/metadata/generateName", "/kind"]
APPEND = {"op": "add", "path": "/a/-", "value": "hunter2"}


@pytest.mark.parametrize(
    ("spec", "code", "problem"),
    [
        (None, "ComputeResourceFailed", "spec: must be a map"),
        ({"template": ["hunter2"]}, "ComputeResourceFailed", "spec.template: must be a map"),
        ({"template": {"a": json.loads("[" * 99 + "]" * 99)}}, "ComputeResourceFailed", "nested"),
        ({"overrides": [override()] * 2}, "ApplyOverridesFailed", "overrides[1].clusterName"),
        ({"overrides": [override(APPEND, APPEND)]}, "ApplyOverridesFailed", "given twice"),
        ({"overrides": [override({"value": "hunter2"})]}, "ApplyOverridesFailed", "is required"),
        (
            {"overrides": [{"clusterSelector": {"matchLabels": {"a b": "c"}}}]},
            "ApplyOverridesFailed",
            "overrides[0].clusterSelector.matchLabels",
        ),
        ({"ignoreFields": ["spec"]}, "ComputeResourceFailed", "spec.ignoreFields[0]"),
        *[
            ({"overrides": [override({"path": path})]}, "ApplyOverridesFailed", "may not be")
            for path in FORBIDDEN
        ],
    ],
)
def test_a_bad_spec_is_kept_as_a_condition(spec, code, problem):
    failure = snapshot(spec).revision
    assert failure.reason == code
    assert problem in failure.message
    assert "hunter2" not in failure.message


@pytest.mark.parametrize(
    ("metadata", "recorded"),
    [
        pytest.param({"annotations": {"kubefed.io/members": "b,c"}}, "bc", id="our list"),
        pytest.param({"annotations": {"kubefed.io/members": ""}}, "", id="our empty list"),
        pytest.param(FINALIZED, "ab", id="KubeFed's status"),
        pytest.param({}, "a", id="replaced"),
    ],
)
def test_recorded_members(metadata, recorded):
    status = {"clusters": [{"name": "a"}, {"name": "b", "status": "Pending"}]}
    assert snapshot({}, status=status, **metadata).recorded == set(recorded)


@pytest.mark.parametrize(
    ("metadata", "same"),
    [({"resourceVersion": "2"}, True), ({"generation": 2}, False), ({"uid": "new"}, False)],
)
def test_the_spec_is_read_again_only_for_another_generation_or_object(metadata, same):
    known = snapshot({"placement": on("a")})
    new = FederatedObject.read(
        TYPES["Deployment"], federated({"placement": on("a")}, **metadata), known
    )
    assert (new.revision is known.revision, new.inputs == known.inputs) == (same, same)


def test_a_generation_that_comes_again_after_a_restore_is_read_again():
    lost = snapshot({"template": {"data": {"a": "lost"}}}, "ConfigMap")
    again = federated({"template": {"data": {"a": "new"}}})
    read = FederatedObject.read(TYPES["ConfigMap"], again, lost)
    assert b"new" in read.revision.template
    assert read.inputs != lost.inputs
