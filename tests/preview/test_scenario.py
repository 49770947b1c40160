"""Files on top of a host, with no cluster."""

import json
from dataclasses import replace

import pytest

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.intents import Apply, Hold
from kubefed_py.preview.scenario import Edits, Scenario, offline_snapshot

EVERYWHERE = {"clusterSelector": {}}


def cluster(name, **labels):
    head = {"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedCluster"}
    return head | {"metadata": {"name": name, "labels": labels}}


def federated(kind, name="web", template=None, placement=EVERYWHERE, **metadata):
    return {
        "apiVersion": "types.kubefed.io/v1beta1",
        "kind": f"Federated{kind}",
        "metadata": {"name": name, "namespace": "shop", **metadata},
        "spec": {"template": template or {}, "placement": placement},
    }


def preference(total, **rest):
    return {
        "apiVersion": "scheduling.kubefed.io/v1alpha1",
        "kind": "ReplicaSchedulingPreference",
        "metadata": {"name": "web", "namespace": "shop", "generation": 1},
        "spec": {"targetKind": "FederatedDeployment", "totalReplicas": total},
        **rest,
    }


def read(*objects):
    manifests = Manifests()
    manifests.add("in.yaml", "".join(f"---\n{json.dumps(o)}\n" for o in objects).encode())
    return manifests


def on(base, *objects):
    return Scenario.of(Edits.read(read(*objects), base, lambda: "default"), base)


WIDGETS = FederatedType.wrapping(Resource("example.com", "v2", "widgets", "Widget"))


@pytest.mark.parametrize(
    ("documents", "api_version", "namespace"),
    [
        pytest.param([federated("Deployment")], "apps/v1", "shop", id="a default type"),
        pytest.param([federated("CronJob")], "batch/v1", "shop", id="a built-in kind"),
        pytest.param([federated("StorageClass")], "storage.k8s.io/v1", None, id="no namespace"),
        pytest.param([federated("Job", namespace=None)], "batch/v1", "default", id="unnamed"),
        pytest.param(
            [federated("Widget", template={"apiVersion": "example.com/v1"})],
            "example.com/v1",
            "shop",
            id="the template says",
        ),
        pytest.param(
            [federated("Widget"), WIDGETS.manifest("kube-federation-system")],
            "example.com/v2",
            "shop",
            id="a later FederatedTypeConfig says",
        ),
    ],
)
def test_the_target_is_known_offline(documents, api_version, namespace):
    ((_, planned),) = Scenario.offline(read(cluster("a"), *documents)).plans()
    copy = planned.plan.selected["a"].copy.manifest()
    assert (copy["apiVersion"], copy["metadata"].get("namespace")) == (api_version, namespace)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (federated("Widget"), "add its FederatedTypeConfig"),
        (federated("Job", name="A B"), "metadata.name: a federated object needs a DNS name"),
        (federated("Job") | {"apiVersion": "types.kubefed.io/v1"}, "must be types.kubefed.io/v1b"),
        (federated("Job") | {"apiVersion": "types.kubefed.k8s.io/v1beta1"}, "kubefedctl convert"),
        (cluster("b", tier=1), "metadata.labels.tier: must be a string"),
        (cluster("b") | {"kind": "KubefedCluster"}, "kind: must be one of KubeFedCluster"),
        (cluster("b") | {"apiVersion": "v1"}, "apiVersion: must be core.kubefed.io/v1beta1"),
        (preference(-1), "spec.totalReplicas"),
    ],
)
def test_a_wrong_document_hides_no_other(wrong, message):
    manifests = read(cluster("a"), wrong, federated("Secret"))
    assert [list(planned.plan.selected) for _, planned in Scenario.offline(manifests).plans()] == [
        ["a"]
    ]
    (error,) = manifests.errors
    assert message in error.message
    assert error.line == 4


def test_a_missing_federated_namespace_sets_no_limit_only_offline():
    documents = cluster("a"), federated("Secret")
    offline = on(offline_snapshot(), *documents)
    assert list(next(offline.plans())[1].plan.selected) == ["a"]
    assert "no FederatedNamespace shop" in offline.notes()[0]
    hosted = on(replace(offline_snapshot(), offline=False), *documents)
    assert "is not federated" in next(hosted.plans())[1].plan.failure.message
    assert hosted.notes() == []


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        pytest.param([], {"a": 5, "b": 1}, id="a stored plan stands"),
        pytest.param([preference(6)], {"a": 5, "b": 1}, id="also under the same spec"),
        pytest.param([preference(10)], {"a": 5, "b": 5}, id="a new total starts from it"),
        pytest.param([cluster("c")], {"a": 5, "b": 1, "c": 0}, id="so does a new member"),
    ],
)
def test_schedules(edits, expected):
    shares = [{"name": "a", "replicas": 5}, {"name": "b", "replicas": 1}]
    status = {"observedGeneration": 1, "targetKind": "FederatedDeployment", "clusters": shares}
    base = replace(
        offline_snapshot(),
        clusters={name: cluster(name) for name in "ab"},
        preferences={Key("shop", "web"): preference(6, status=status)},
    )
    ((_, planned),) = on(base, federated("Deployment"), *edits).plans()
    assert {name: each.copy.replicas for name, each in planned.plan.selected.items()} == expected


@pytest.mark.parametrize(("has_rollouts", "intent"), [(False, Apply), (True, Hold)])
def test_a_rollout_holds_the_plan_back_once_its_progress_is_read(has_rollouts, intent):
    obj = federated("ConfigMap", template={"data": {"a": "1"}})
    obj["spec"]["rollout"] = {"waves": [{"name": "first", **EVERYWHERE}]}
    base = replace(offline_snapshot(), has_rollouts=has_rollouts)
    ((_, planned),) = on(base, cluster("a"), obj).plans()
    assert isinstance(planned.plan.intent("a"), intent)
    assert isinstance(planned.plan.wanted.intent("a"), Apply)
