import re

import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.federate.upgrade import upgrade

ALPHA, BETA = "federation.k8s.io/v1alpha1", "kubefed.k8s.io/v1beta1"
ALL = {"clusterSelector": {}}


def old(kind="FederatedDeployment", part="types", era=ALPHA, metadata=None, **spec):
    metadata = {"name": "a", **(metadata or {})}
    return {"apiVersion": f"{part}.{era}", "kind": kind, "metadata": metadata, "spec": spec}


def overriding(*operations, **options):
    overrides = [{"clusterName": "c", "clusterOverrides": list(operations)}]
    return old(template={"spec": {"replicas": 1}}, overrides=overrides, **options)


def new(obj):
    [result] = upgrade(obj, pytest.fail)
    return result


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param({"clusterNames": ["a"]}, {"clusters": [{"name": "a"}]}, id="names"),
        pytest.param({"clusterNames": []}, {"clusters": []}, id="no names"),
        pytest.param({"clusterNames": [], **ALL}, ALL, id="no names fell back"),
        pytest.param({"clusters": [], **ALL}, ALL, id="no clusters fell back"),
        pytest.param(
            {"clusterNames": ["a"], **ALL}, {"clusters": [{"name": "a"}], **ALL}, id="names won"
        ),
    ],
)
def test_placement(given, expected):
    assert new(old(placement=given))["spec"]["placement"] == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param([("spec.replicas", 2)], [("/spec/replicas", 2)], id="dotted"),
        pytest.param([("/spec/a.b", 2)], [("/spec/a.b", 2)], id="pointer"),
        pytest.param(
            [("metadata.labels.a", "1"), ("metadata.labels.b/c", "2")],
            [("/metadata/labels", {"a": "1"}), ("/metadata/labels/b~1c", "2")],
            id="a dotted path made its parents",
        ),
    ],
)
def test_override_paths(given, expected):
    result = new(overriding(*({"path": path, "value": value} for path, value in given)))
    operations = result["spec"]["overrides"][0]["clusterOverrides"]
    assert operations == [{"path": path, "value": value} for path, value in expected]


@pytest.mark.parametrize("era", [ALPHA, BETA])
def test_names_change_and_server_state_goes(era):
    prefix = era.partition("/")[0]
    metadata = {
        "namespace": "federation-system",
        "resourceVersion": "1",
        "labels": {f"{prefix}/managed": "false", f"my.{prefix}/a": "b"},
        "annotations": {f"{prefix}/orphan": "true"},
        "finalizers": [f"{prefix}/sync-controller"],
    }
    assert new({**old(era=era, metadata=metadata), "status": {}}) == {
        "apiVersion": "types.kubefed.io/v1beta1",
        "kind": "FederatedDeployment",
        "metadata": {
            "name": "a",
            "namespace": "kube-federation-system",
            "labels": {"kubefed.io/managed": "false", f"my.{prefix}/a": "b"},
            "annotations": {"kubefed.io/orphan": "true"},
            "finalizers": ["kubefed.io/sync-controller"],
        },
        "spec": {},
    }


def test_the_first_type_config():
    given = old(
        "FederatedTypeConfig",
        "core",
        metadata={"name": "namespaces"},
        target={"version": "v1", "kind": "Namespace"},
        federatedType={"group": "types.federation.k8s.io", "version": "v1alpha1", "kind": "F"},
        namespaced=False,
        propagationEnabled=True,
    )
    assert new(given)["spec"] == {
        "targetType": {"version": "v1", "kind": "Namespace", "scope": "Cluster"},
        "federatedType": {
            "group": "types.kubefed.io",
            "version": "v1beta1",
            "kind": "F",
            "scope": "Namespaced",
        },
        "propagation": "Enabled",
    }


def test_core_kinds_are_renamed():
    config = new(old("FederationConfig", "core", scope="Cluster"))
    cluster = new(old("FederatedCluster", "core", apiEndpoint="a:1", secretRef={"name": "s"}))
    assert (config["kind"], config["metadata"]["name"]) == ("KubeFedConfig", "kubefed")
    assert (cluster["apiVersion"], cluster["kind"]) == ("core.kubefed.io/v1beta1", "KubeFedCluster")


def test_what_is_dropped_is_named():
    warnings = []
    assert upgrade(old("PropagatedVersion", "core"), warnings.append) == []
    [role] = upgrade(old("FederatedClusterRole", metadata={"namespace": "a"}), warnings.append)
    assert role["metadata"] == {"name": "a"}
    left_out, dropped = warnings
    assert left_out.startswith("is left out")
    assert dropped.path == ("metadata", "namespace")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (old("FederatedSecretPlacement", "primitives"), "2018 API"),
        (old("FederatedTypeConfig", "core", template={}), "2018 API"),
        (old(metadata={"name": " a "}), "needs a DNS name"),
        (old("DNSEndpoint", "multiclusterdns"), "no successor"),
        (old("FederatedCluster", "core", clusterRef={}), "kubefedctl join"),
        (old("FederatedCustomResourceDefinition", template={"group": "a"}), "has no spec"),
        (old(placement={"clusterNames": "a"}), "must be a list"),
        (old(placement={"clusterName": ["a"]}), "spec.placement.clusterName: is no field"),
        (old(overrides=[{"clusterName": "c", "replicas": 5}]), "spec.overrides[0].replicas"),
        (overriding({"path": 1}), "clusterOverrides[0].path"),
        (overriding({"path": "metadata.name", "value": "b"}), "may not be overridden"),
        (overriding({"path": "spec.replicas.a", "value": 1}), "is not a map"),
        ({**old(), "spec": None}, "spec: is required"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(InvalidError, match=re.escape(cause)):
        new(given)
