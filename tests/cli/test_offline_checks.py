"""What `validate`, `render` and `diff` find in files with no cluster to ask."""

import json

import pytest

FLEET = """---
apiVersion: core.kubefed.io/v1beta1
kind: KubeFedCluster
metadata: {name: east, labels: {zone: a}}
"""
GATES = ["validate", "render", "diff"]


def document(api_version, kind, name="a", **fields):
    head = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
    return f"---\n{json.dumps(head | fields)}\n"


def federated(kind, template, name="a", **more):
    spec = {"placement": {"clusterSelector": {}}, "template": template, **more}
    return document("types.kubefed.io/v1beta1", f"Federated{kind}", name, spec=spec)


def deployment(overrides=(), **spec):
    template = {"spec": {"selector": {}, "template": {}, **spec}}
    return federated("Deployment", template, overrides=list(overrides))


def override(path, value, **whom):
    return {**whom, "clusterOverrides": [{"op": "add", "path": path, "value": value}]}


def fleet_kind(kind, spec):
    return document("fleet.kubefed.io/v1alpha1", kind, spec=spec)


def core_kind(kind, spec):
    return document("core.kubefed.io/v1beta1", kind, spec=spec)


DELIVERY = {
    "interval": "1m",
    "prune": True,
    "sourceRef": {"kind": "GitRepository", "name": "a"},
    "placement": {"clusterSelector": {}},
}
POLICY = {
    "schedule": "0 * * * *",
    "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
    "placement": {"clusterSelector": {}},
}
OWN_KINDS = {
    "did you mean prune?": fleet_kind("FleetKustomization", DELIVERY | {"prnue": True}),
    "spec.wait: must be true or false": fleet_kind("FleetKustomization", DELIVERY | {"wait": "y"}),
    "has both sourceRef and git": fleet_kind(
        "FleetKustomization", DELIVERY | {"git": {"url": "https://example.com/a"}}
    ),
    "did you mean dryRun?": fleet_kind("FleetCleanupPolicy", POLICY | {"dryrun": True}),
    "spec.schedule": fleet_kind("ClusterFleetCleanupPolicy", POLICY | {"schedule": "daily"}),
    "spec.zzz: is not a known field": fleet_kind("FleetRollout", {"zzz": 1}),
    "did you mean FleetKustomization?": fleet_kind("FleetKustomisation", DELIVERY),
    "must be fleet.kubefed.io/v1alpha1": document("fleet.kubefed.io/v1", "FleetKustomization"),
    "spec.proxyURL: must be a URL": core_kind("KubeFedCluster", {"proxyURL": "ftp://a:73519@b"}),
    "must be a duration": core_kind(
        "KubeFedConfig", {"scope": "Cluster", "clusterHealthCheck": {"period": "often"}}
    ),
    "spec.totalReplicas: must be": document(
        "scheduling.kubefed.io/v1alpha1",
        "ReplicaSchedulingPreference",
        spec={"targetKind": "FederatedDeployment", "totalReplicas": "3"},
    ),
}


@pytest.mark.parametrize("command", GATES)
@pytest.mark.parametrize("problem", OWN_KINDS)
def test_a_mistake_in_a_kind_of_ours_is_said_once(kubefedctl, command, problem):
    code, out, err = kubefedctl(command, "-f", "-", stdin=FLEET + OWN_KINDS[problem])
    assert (code, (out + err).count(problem)) == (255, 1)
    assert "73519" not in out + err


def test_a_good_policy_passes(kubefedctl):
    assert kubefedctl("validate", "-f", "-", stdin=fleet_kind("FleetCleanupPolicy", POLICY))[0] == 0


@pytest.mark.parametrize("command", GATES)
def test_the_only_members_misspelt_kind_is_named(kubefedctl, command):
    text = FLEET.replace("KubeFedCluster", "KubefedClustr") + deployment()
    code, out, err = kubefedctl(command, "-f", "-", stdin=text)
    assert code == 255
    assert (out + err).count("KubefedClustr east: kind: ") == 1
    assert "did you mean KubeFedCluster?" in out + err


@pytest.mark.parametrize("command", GATES)
@pytest.mark.parametrize("piped", ["", "# nothing\n---\n"])
def test_a_failed_pipe_fails_even_beside_a_good_file(kubefedctl, tmp_path, command, piped):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    code, out, err = kubefedctl(command, "-f", tmp_path / "fleet.yaml", "-f", "-", stdin=piped)
    assert code == 255
    assert "<stdin>: holds no objects" in out + err


def test_subfolders_are_read_with_the_flag_and_named_without(kubefedctl, tmp_path):
    top = tmp_path / "in"
    for name, text in {"fleet.yaml": FLEET, "a/b/bad.yaml": "kind: X", ".git/x.yml": "["}.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    (top / "a/loop").symlink_to(top)
    code, _, err = kubefedctl("validate", "-f", top)
    assert code == 0
    assert f"such as {top}/a/b/bad.yaml; pass -R" in err
    code, out, err = kubefedctl("validate", "-Rf", top)
    assert (code, out) == (255, f"{top}/a/b/bad.yaml:1: has no apiVersion; add it\n")
    assert "pass -R" not in err


@pytest.mark.parametrize(
    "command",
    [*GATES, "build", "convert", "enable", "federate", "wait", "cleanup preview"],
)
def test_whatever_takes_files_takes_subfolders(kubefedctl, command):
    assert "--recursive" in kubefedctl(*command.split(), "--help")[1]


SCHEMA = {"properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}}}
VERSION = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": SCHEMA}}
CRD_SPEC = {
    "group": "example.com",
    "scope": "Namespaced",
    "names": {"kind": "Widget", "plural": "widgets"},
    "versions": [VERSION],
}
CRD = document("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec=CRD_SPEC)
FEDERATED_CRD = federated("CustomResourceDefinition", {"spec": CRD_SPEC}, "widgets.example.com")
ZONE = {"matchLabels": {"zone": "a"}}
NOT_A_NUMBER = "must be an integer, not a string"


def widget(version="v1", **spec):
    return federated("Widget", {"apiVersion": f"example.com/{version}", "spec": spec})


COPIES = {
    "a good template": (deployment(replicas=2), None),
    "a wrong type": (deployment(replicas="x"), f"Deployment a: spec.replicas: {NOT_A_NUMBER}"),
    "a misspelt field": (deployment(replicsa=1), "did you mean replicas?"),
    "a missing field": (federated("Deployment", {"spec": {"selector": {}}}), "is required"),
    "an override by name": (
        deployment([override("/spec/replicas", "3", clusterName="east")]),
        NOT_A_NUMBER,
    ),
    "an override by label": (
        deployment([override("/spec/replicas", "3", clusterSelector=ZONE)]),
        NOT_A_NUMBER,
    ),
    "a field that only an override adds": (
        federated(
            "Deployment",
            {"spec": {"selector": {}}},
            overrides=[override("/spec/template", {}, clusterSelector=ZONE)],
        ),
        None,
    ),
    "no template": (federated("Deployment", None), None),
    "a plain object": (document("v1", "ConfigMap", data={"a": 1}), "put it in quotes"),
    "a good custom object": (CRD + widget(size=1), None),
    "a plain CRD": (CRD + widget(size="x"), f"spec.size: {NOT_A_NUMBER}"),
    "a federated CRD": (widget(sise=1) + FEDERATED_CRD, "did you mean size?"),
    "a version that the CRD lacks": (CRD + widget("v2"), "example.com/v2 is not served"),
    "no CRD": (widget(size="x"), None),
    "a malformed CRD": (
        CRD.replace('{"type": "integer"}', '{"$ref": "a", "required": 1}') + widget(size={}),
        "required: must be a list",
    ),
}


@pytest.mark.parametrize("fleet", [FLEET, ""], ids=["with a fleet", "without"])
@pytest.mark.parametrize("case", COPIES)
def test_copies_are_checked_offline(kubefedctl, case, fleet):
    text, problem = COPIES[case]
    code, out, err = kubefedctl("validate", "--offline", "-f", "-", stdin=text + fleet)
    assert (code, len(out.splitlines())) == ((255, 1) if problem else (0, 0)), out
    assert (problem or "") in out
    assert ("example.com/v1 Widget is not built in" in err) == (case == "no CRD")
