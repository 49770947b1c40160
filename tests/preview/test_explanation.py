"""The reasons and blockers that `explain` gives."""

import pytest

from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.objects import Key
from kubefed_py.preview.explanation import explain
from kubefed_py.preview.snapshot import HostSnapshot

KINDS = {kind.target.kind: kind for kind in DEFAULT_TYPES}
KEY, HOME = Key("shop", "web"), Key("shop", "shop")
ALL = {"clusterSelector": {}}
READY = {"type": "Ready", "status": "True"}
DONE = {"observedGeneration": 0, "clusters": [{"name": "east"}]}


def explained(placement=ALL, limit=ALL, conditions=(READY,), status=DONE, **spec):
    cluster = {"metadata": {"labels": {"tier": "edge"}}, "status": {"conditions": conditions}}
    maps, homes = KINDS["ConfigMap"], KINDS["Namespace"]
    obj = maps.federated.manifest(KEY, spec={"placement": placement, **spec}, status=status)
    limits = {HOME: homes.federated.manifest(HOME, spec={"placement": limit})} if limit else {}
    objects = {maps: {KEY: obj}, homes: limits}
    snapshot = HostSnapshot(
        ConfigSpec(scope="Cluster"), list(DEFAULT_TYPES), {"east": cluster}, objects
    )
    return explain(snapshot, snapshot.plan(maps, KEY), snapshot.fleet["east"])


@pytest.mark.parametrize(
    ("given", "selected", "reason"),
    [
        ({}, True, "spec.placement: the empty clusterSelector takes every member"),
        (
            {"placement": {"clusterSelector": {"matchLabels": {"tier": "core"}}}},
            False,
            "spec.placement: needs tier in (core), but it has tier=edge",
        ),
        (
            {"placement": {"clusters": [], **ALL}},
            False,
            "spec.placement: clusters does not name it; clusterSelector is ignored beside it",
        ),
        ({"limit": {"clusters": []}}, False, "FederatedNamespace shop: clusters does not name it"),
        (
            {"renderedFor": {"present": [], "absent": ["east"]}},
            False,
            "spec.renderedFor: the chart does not make this object for it",
        ),
        (
            {"renderedFor": {"present": ["west"]}},
            True,
            "spec.renderedFor: the chart has not been rendered for it",
        ),
    ],
)
def test_reasons(given, selected, reason):
    entry = explained(**given)
    assert entry["selected"] == selected
    assert reason in entry["reasons"]


@pytest.mark.parametrize(
    ("given", "codes"),
    [
        pytest.param({}, [], id="settled"),
        pytest.param({"limit": None}, ["NamespaceNotFederated"], id="no FederatedNamespace"),
        pytest.param({"conditions": ()}, ["ClusterNotReady"], id="never probed"),
        pytest.param({"status": None}, ["Pending"], id="no controller"),
        pytest.param(
            {"conditions": [READY, {"type": "ReadOnly", "status": "True", "reason": "Paused"}]},
            ["Paused"],
            id="paused",
        ),
        pytest.param(
            {"status": DONE | {"clusters": [{"name": "east", "status": "UpdateFailed"}]}},
            ["UpdateFailed"],
            id="refused",
        ),
    ],
)
def test_blockers(given, codes):
    assert [blocker["code"] for blocker in explained(**given)["blockers"]] == codes


def test_each_override_shows_its_own_change_up_to_a_fault():
    def setting(value, path="/data/a"):
        return {"clusterOverrides": [{"path": path, "value": value}]}

    overrides = [
        {"clusterName": "east"} | setting("x", "/no/where"),
        ALL | setting("2"),
        ALL | setting("2"),
    ]
    entry = explained(template={"data": {"a": "1"}}, overrides=overrides)
    assert [(step["source"][:17], step["changes"]) for step in entry["overrides"]] == [
        ("spec.overrides[1]", [{"field": "data.a", "before": "1", "after": "2"}]),
        ("spec.overrides[2]", []),
    ]
    assert entry["blockers"][0]["code"] == "ApplyOverridesFailed"


def test_what_delays_a_change():
    wave = {"name": "edge", "clusterSelector": {"matchLabels": {"tier": "edge"}}}
    entry = explained(
        suspend=True,
        dependsOn=[{"kind": "FederatedJob", "name": "migrate"}],
        rollout={"waves": [wave | {"approval": "Manual"}]},
    )
    assert entry["wave"] == "edge"
    assert entry["delays"] == [
        "waits while spec.suspend is true",
        "goes out with wave edge, once that is approved",
        "needs FederatedJob migrate to be healthy in the member first",
    ]
    assert (explained()["wave"], explained()["delays"]) == (None, [])
