"""How `wait`, `status` and Argo CD's check read the statuses that the controller writes."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kubefed_py.api.codes import Code, State
from kubefed_py.api.conditions import Condition
from kubefed_py.plan.federated import read_placement
from kubefed_py.status import summary
from kubefed_py.status.health import Health
from kubefed_py.status.outcome import DONE, SUSPENDED, Outcome
from kubefed_py.status.readiness import readiness_of
from tests import argocd
from tests.builders import federated, on, planned, snapshot

FAILED = Outcome(Code.UPDATE_FAILED, "is refused")
STARTING = Outcome(health=Health(State.PROGRESSING, "PodNotReady", "is not ready"))


@pytest.fixture(scope="module")
async def argo(pytestconfig, tmp_path_factory):
    """A function that returns the health and the message that Argo CD would show for an object."""
    if pytestconfig.getoption("--argocd"):
        return await argocd.own_evaluator(tmp_path_factory.mktemp("argocd"))
    return argocd.in_lua


def reported(outcome, rollout=None, generation=1, pruned=False, **spec):
    spec |= {"placement": on("a")}
    plan = replace(planned(spec), rollout=rollout)
    built = summary.build(snapshot(spec), plan, {"a": outcome}, datetime.now(UTC))
    return federated(
        spec, summary.as_kubefed_stores(built) if pruned else built, generation=generation
    )


def in_phase(phase, stalled=False):
    return reported(DONE, Condition(f"Rollout{phase}", "in wave one", stalled))


@pytest.mark.parametrize(
    ("obj", "ours", "argos", "said"),
    [
        pytest.param(reported(DONE), "Healthy", "Healthy", "1 of 1", id="healthy"),
        pytest.param(reported(STARTING), "Progressing", "Progressing", "a: is not", id="starting"),
        pytest.param(reported(FAILED), "Failed", "Degraded", "a: is refused", id="failed"),
        pytest.param(federated({}), "Progressing", "Progressing", "not reported", id="no status"),
        pytest.param(
            reported(DONE, generation=2),
            "Progressing",
            "Progressing",
            "not reported",
            id="was ready",
        ),
        pytest.param(
            reported(FAILED, generation=2),
            "Progressing",
            "Progressing",
            "not rep",
            id="had stalled",
        ),
        pytest.param(
            reported(DONE, pruned=True),
            "Healthy",
            "Healthy",
            "Healthy",
            id="old CRD",
        ),
        pytest.param(
            reported(SUSPENDED, suspend=True), "Progressing", "Suspended", "suspend", id="suspended"
        ),
        pytest.param(in_phase("Progressing"), "Progressing", "Progressing", "wave", id="rolling"),
        pytest.param(in_phase("Paused"), "Progressing", "Suspended", "wave", id="paused"),
        pytest.param(in_phase("AwaitingApproval"), "Progressing", "Suspended", "wave", id="manual"),
        pytest.param(in_phase("Stopped", True), "Failed", "Degraded", "wave", id="stopped"),
    ],
)
def test_health(argo, obj, ours, argos, said):
    found = readiness_of(obj)
    assert found.state == ours
    assert said in found.message
    assert argo(obj) == (argos, found.message)


def without_copies(placement, kind="Deployment", within=None, **metadata):
    spec = {"placement": placement}
    limit = None if within is None else read_placement({"spec": {"placement": within}})
    plan = planned(spec, kind, limit, **metadata)
    built = summary.build(snapshot(spec, kind, **metadata), plan, {}, datetime.now(UTC))
    return federated(spec, built, **metadata)


def tier(value):
    return {"clusterSelector": {"matchLabels": {"tier": value}}}


ARGOS = {"Healthy": "Healthy", "Progressing": "Progressing", "Failed": "Degraded"}


@pytest.mark.parametrize(
    ("placement", "within", "state", "said"),
    [
        (on(), None, "Healthy", "no member is selected"),
        (on(), {}, "Healthy", "no member is selected"),
        ({}, None, "Failed", "has neither clusters nor clusterSelector"),
        (on("a"), {}, "Failed", "FederatedNamespace shop: spec.placement: has neither"),
        (on("y", "z"), None, "Failed", "no member is named y, z; correct the name"),
        (tier("x"), {"clusterSelector": {}}, "Progressing", "no member matches tier in (x); corr"),
        (tier("edge"), on("b"), "Progressing", "no member that FederatedNamespace shop is placed"),
        (on("a", "z"), on("b"), "Progressing", "FederatedNamespace shop is not placed on a; add"),
        ({"clusterSelector": {}}, on(), "Progressing", "widen the namespace's placement"),
    ],
)
def test_no_copy_anywhere_is_ready_only_if_that_was_asked_for(argo, placement, within, state, said):
    obj = without_copies(placement, within=within)
    found = readiness_of(obj)
    assert (found.state, said in found.message) == (state, True)
    assert argo(obj) == (ARGOS[state], found.message)
    assert summary.propagation(obj["status"])["status"] == "True"


def test_an_unknown_name_among_known_ones_is_only_a_warning():
    spec = {"placement": on("a", "z")}
    built = summary.build(snapshot(spec), planned(spec), {"a": DONE}, datetime.now(UTC))
    assert readiness_of(federated(spec, built)).state == "Healthy"
    assert built["warnings"] == ["spec.placement.clusters: no member is named z"]


@pytest.mark.parametrize(
    ("placement", "state", "said"),
    [
        (on("a"), "Healthy", "only gives placement"),
        ({}, "Failed", "has neither"),
        (None, "Failed", "has neither"),
        (tier("a b"), "Failed", "spec.placement.clusterSelector"),
    ],
)
def test_a_namespace_that_only_gives_placement_is_judged_by_it(argo, placement, state, said):
    obj = without_copies(placement, "Namespace", name="default", namespace="default")
    found = readiness_of(obj)
    assert (found.state, said in found.message) == (state, True)
    assert argo(obj) == (ARGOS[state], found.message)
