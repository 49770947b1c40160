from datetime import UTC, datetime, timedelta

import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery import results
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.models import RunReason
from kubefed_py.delivery.results import RunResult

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SPEC = {
    "git": {"url": "https://example.com/a"},
    "placement": {"clusterSelector": {}},
    "interval": "10m",
    "prune": True,
}


def read(name="a", **spec):
    return KustomizationSpec.read({"metadata": {"name": name}, "spec": {**SPEC, **spec}})


@pytest.mark.parametrize(
    ("spec", "timeout", "after_failure"),
    [
        ({}, 570, 600),
        ({"timeout": "2m", "retryInterval": "5s"}, 120, 5),
        ({"timeout": "1s", "interval": "1ms"}, 30, 1),
    ],
)
def test_times(spec, timeout, after_failure):
    assert (read(**spec).timeout_seconds, read(**spec).pause(failed=True)) == (
        timeout,
        after_failure,
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"git": None}, "neither sourceRef nor git"),
        ({"kubeConfig": {"secretRef": {"name": "a"}}}, "both placement and kubeConfig"),
        ({"placement": {}}, "neither clusters nor clusterSelector"),
        ({"rollout": {"waves": [{"name": "a", "clusterSelector": {}}] * 2}}, "spec.rollout"),
        ({"git": {"url": "file:///repository"}}, "spec.git.url"),
        ({"name": "a" * 64}, "up to 63"),
    ],
)
def test_invalid_specs(spec, message):
    with pytest.raises(InvalidError, match=message):
        read(**spec)


def test_conditions_through_a_failure_and_a_success():
    def summary(status):
        return [(c["type"], c["status"], c["reason"]) for c in status["conditions"]]

    failure, later = RunResult(RunReason.BUILD_FAILED, "why"), NOW + timedelta(hours=1)
    failed = results.with_result({"observedGeneration": -1}, failure, 3, NOW)
    assert summary(failed) == [
        ("Ready", "False", "BuildFailed"),
        ("Reconciling", "True", "ProgressingWithRetry"),
    ]
    assert failed["observedGeneration"] == -1
    assert results.with_result(failed, failure, 3, later) == failed
    done = results.with_result(failed, RunResult(RunReason.SUCCEEDED, "", checked=True), 3, later)
    assert summary(done) == [
        ("Ready", "True", "ReconciliationSucceeded"),
        ("Healthy", "True", "Succeeded"),
    ]
    assert {each["observedGeneration"] for each in (done, *done["conditions"])} == {3}
    assert done["conditions"][0]["lastTransitionTime"] == "2026-01-01T01:00:00Z"


def judged(generation=1, spec=SPEC, **conditions):
    listed = [
        {"type": kind, "status": str(value), "reason": "Why", "observedGeneration": 1}
        for kind, value in conditions.items()
    ]
    status = {"conditions": listed, "lastAppliedRevision": "old"}
    metadata = {"name": "a", "namespace": "b", "generation": generation}
    return {"metadata": metadata, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("obj", "overdue", "expected"),
    [
        pytest.param(judged(Ready=True), True, None, id="ready"),
        pytest.param(judged(2, Ready=True), False, RunReason.PROGRESSING, id="old success"),
        pytest.param(judged(2, Stalled=True), False, RunReason.PROGRESSING, id="old failure"),
        pytest.param(judged(Stalled=True), False, RunReason.HEALTH_CHECK_FAILED, id="stalled"),
        pytest.param(None, False, RunReason.PROGRESSING, id="missing"),
        pytest.param(judged(Ready=False), True, RunReason.HEALTH_CHECK_FAILED, id="overdue"),
    ],
)
def test_health(obj, overdue, expected):
    result = results.health({"it": obj}, overdue=overdue)
    assert (result and result.reason) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("ImagePullBackOff", "; it in a: its words"),
        ("FailedCreate", "; it in a: FailedCreate"),
        ("NotReady", ""),
    ],
)
def test_health_names_the_cause_but_quotes_no_member(reason, expected):
    obj = judged(Ready=False)
    entry = {"name": "a", "health": "Progressing", "reason": reason, "message": "a: its words"}
    obj["status"]["clusters"] = [entry]
    said = results.health({"it": obj}, overdue=False).message
    assert said == f"waiting for it (a: Progressing){expected}"


@pytest.mark.parametrize(
    ("dependency", "expected"),
    [
        pytest.param(judged(2, Ready=True), "is not ready", id="edited"),
        pytest.param(judged(Ready=True), "has yet to apply new", id="same source"),
        pytest.param(judged(spec={"git": {"url": "x"}}, Ready=True), None, id="other source"),
    ],
)
def test_dependencies(dependency, expected):
    assert results.why_not_ready(dependency, judged(), "new") == expected
