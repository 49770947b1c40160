from datetime import UTC, datetime

import pytest

from kubefed_py.api.codes import ClusterReason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import ClusterHealthCheck
from kubefed_py.status.cluster import (
    Probe,
    ProbeHistory,
    Topology,
    cluster_status,
    is_ready,
    topology,
    why_read_only,
)

UP, DOWN = Probe(ClusterReason.READY, "ok", "v1.34.3"), Probe(ClusterReason.NOT_REACHABLE, "no")
EARLY, LATE = datetime(2030, 1, 1, tzinfo=UTC), datetime(2031, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("probes", "verdicts"),
    [
        pytest.param("-", "-", id="the first counts at once"),
        pytest.param("++++---", "++++++-", id="three failures in a row"),
        pytest.param("+--+--+", "+++++++", id="a success starts the count again"),
        pytest.param("-+-++", "----+", id="two successes in a row"),
    ],
)
def test_thresholds_count_consecutive_probes(probes, verdicts):
    readiness, check, seen = ProbeHistory(), ClusterHealthCheck(success_threshold=2), ""
    for probe in probes:
        readiness = readiness.after(UP if probe == "+" else DOWN, check)
        seen += "+" if readiness.verdict.ready else "-"
    assert seen == verdicts


@pytest.mark.parametrize(
    ("reason", "conditions"),
    [
        ("ClusterReady", ["Ready=True"]),
        ("ClusterNotReady", ["Ready=False", "Offline=False"]),
        ("ClusterNotReachable", ["Offline=True"]),
        ("ClusterConfigMalformed", ["ConfigMalformed=True"]),
    ],
)
def test_conditions_are_kubefeds_and_an_equal_probe_changes_nothing(reason, conditions):
    probe = Probe(ClusterReason(reason), "why")
    status = cluster_status(cluster_status({}, UP, EARLY), probe, EARLY)
    assert [f"{each['type']}={each['status']}" for each in status["conditions"]] == conditions
    assert is_ready(status) is probe.ready
    assert status["kubernetesVersion"] == "v1.34.3"
    assert cluster_status(status, probe, LATE) == status


@pytest.mark.parametrize(("probe", "year"), [(UP, "2031"), (Probe(DOWN.reason, "other"), "2030")])
def test_the_transition_time_moves_only_when_readiness_flips(probe, year):
    (condition,) = cluster_status(cluster_status({}, DOWN, EARLY), probe, LATE)["conditions"]
    assert condition["lastTransitionTime"].startswith(year)


@pytest.mark.parametrize("message", ["is paused", "two\nlines", "long " * 200])
def test_a_stored_condition_that_says_the_same_is_kept(message):
    read_only = {"ReadOnly": Condition("Paused", message)}
    stored = cluster_status({}, UP, EARLY, read_only)
    stored["conditions"][1]["message"] = message
    assert why_read_only({"status": stored}) == ("Paused", message)
    assert cluster_status(stored, UP, LATE, read_only) == stored
    assert cluster_status(stored, UP, LATE)["conditions"] == stored["conditions"][:1]


REGION, ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


@pytest.mark.parametrize(
    ("nodes", "region", "zones"),
    [
        pytest.param([{}], None, [], id="no labels"),
        pytest.param([{ZONE: "b"}, {OLD_ZONE: "a"}, {ZONE: "b"}], None, ["a", "b"], id="each once"),
        pytest.param([{ZONE: "b", OLD_ZONE: "a"}], None, ["b"], id="the new label wins"),
        pytest.param([{REGION: "a"}, {REGION: "b"}, {REGION: "b"}], "b", [], id="most nodes win"),
        pytest.param([{REGION: "b"}, {REGION: "a"}], "a", [], id="a tie goes by name"),
    ],
)
def test_topology(nodes, region, zones):
    assert topology(nodes) == topology(reversed(nodes)) == (region, zones)


def test_status_keeps_the_topology_until_another_is_known():
    up, now = Probe(ClusterReason.READY, "ok"), datetime(2030, 1, 1, tzinfo=UTC)
    status = cluster_status({}, up, now, location=Topology("eu", ["eu-a"]))
    assert (status["region"], status["zones"]) == ("eu", ["eu-a"])
    assert cluster_status(status, up, now) == status
    assert list(cluster_status(status, up, now, location=Topology(None, []))) == ["conditions"]
