from pathlib import Path

import pytest
import yaml

from e2e.harness.delivery import config_map
from e2e.harness.gitserver import write
from kubefed_py.manifests.writer import to_yaml

TOP = Path(__file__).parents[2]
SAMPLES = TOP / "config/samples"
FLUX = {
    "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
    "kind": "Kustomization",
    "metadata": {"name": "app", "namespace": "team", "finalizers": ["finalizers.fluxcd.io"]},
    "spec": {
        "interval": "5m",
        "prune": True,
        "path": "./live",
        "sourceRef": {"kind": "GitRepository", "name": "fleet", "namespace": "flux-system"},
        "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]},
    },
    "status": {"observedGeneration": 1},
}


@pytest.mark.parametrize("path", [TOP, SAMPLES / "shop"], ids=["checkout", "folder"])
def test_the_sample_builds_and_renders(kubefedctl, path):
    code, built, _ = kubefedctl("build", path, "-f", SAMPLES / "delivery.yaml")
    assert code == 0
    files = ("-f", "-", "-f", SAMPLES / "fleet.yaml", "-f", SAMPLES / "demo/namespace.yaml")
    assert "url: https://cluster2.example.com" in kubefedctl("render", *files, stdin=built)[1]


def test_a_converted_kustomization_builds_with_its_variables(kubefedctl, tmp_path):
    code, converted, warnings = kubefedctl("convert", "-f", "-", stdin=to_yaml(FLUX))
    assert (code, yaml.safe_load(converted)) == (
        0,
        {
            "apiVersion": "fleet.kubefed.io/v1alpha1",
            "kind": "FleetKustomization",
            "metadata": {"name": "app", "namespace": "team"},
            "spec": {**FLUX["spec"], "placement": {"clusterSelector": {}}},
        },
    )
    for word in ("every member", "default account", "--allow-cross-namespace-refs"):
        assert word in warnings
    secret = {**config_map("vars", v="aGk="), "kind": "Secret"}
    limits = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "b"}}
    write(tmp_path, {"live/a.yaml": [config_map("a", v="${v}"), limits], "vars.yaml": secret})
    assert "add it with another -f" in kubefedctl("build", tmp_path, "-f", "-", stdin=converted)[2]
    files = ("-f", "-", "-f", tmp_path / "vars.yaml")
    _, out, err = kubefedctl("build", tmp_path, *files, stdin=converted)
    built = {obj["kind"]: obj for obj in yaml.safe_load_all(out)}
    assert built["FederatedConfigMap"]["spec"]["template"] == {"data": {"v": "hi"}}
    assert built["FederatedLimitRange"]["metadata"]["namespace"] == "team"
    assert "kubefedctl enable limitrange" in err


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"decryption": {"provider": "sops"}}, "spec.decryption.secretRef: is required"),
        ({"buildMetadata": ["originAnnotations"]}, "spec.buildMetadata: is no field"),
        ({"postBuild": {"substitute": {"CLUSTER_NAME": "a"}}}, "rename CLUSTER_NAME"),
    ],
)
def test_what_cannot_be_converted(kubefedctl, spec, complaint):
    given = to_yaml({**FLUX, "spec": {**FLUX["spec"], **spec}})
    code, out, err = kubefedctl("convert", "-f", "-", stdin=given)
    assert (code, out) == (255, "")
    assert complaint in err


@pytest.mark.parametrize(
    ("folder", "path", "extra", "code", "saying"),
    [
        pytest.param(".", "./apps/prd", "a.yaml", 255, "'./apps/prd' is no folder", id="last part"),
        pytest.param(".", "aps/prod", "notes", 255, "'aps/prod' is no folder", id="first part"),
        pytest.param("apps", "prd", "apps/.git", 255, "'prd' is no folder", id="a checkout"),
        pytest.param("apps/prod", "apps/dev", "notes", 0, "in place of", id="another folder"),
    ],
)
def test_a_path_that_is_not_there(kubefedctl, tmp_path, folder, path, extra, code, saying):
    write(tmp_path, {"apps/prod/a.yaml": config_map("a"), "apps/b.yaml": "", extra: ""})
    *_, sample = yaml.safe_load_all((SAMPLES / "delivery.yaml").read_text())
    sample["spec"]["path"] = path
    ended, out, err = kubefedctl("build", tmp_path / folder, "-f", "-", stdin=to_yaml(sample))
    assert (ended, bool(out)) == (code, not code)
    assert saying in err


def test_the_source_root_bounds_a_build(kubefedctl, tmp_path):
    write(tmp_path, {"a.yaml": config_map("a"), "live/Kustomization": {"resources": ["../a.yaml"]}})
    assert "within the source" in kubefedctl("build", tmp_path / "live")[2]
    assert "name: a\n" in kubefedctl("build", tmp_path / "live", "--source-root", tmp_path)[1]


@pytest.mark.parametrize("text", ["", "# to do\n---\n"])
def test_an_empty_file_is_named(kubefedctl, tmp_path, text):
    write(tmp_path, {"app/a.yaml": config_map("a"), "fleet.yaml": text})
    code, out, err = kubefedctl("build", tmp_path / "app", "-f", tmp_path / "fleet.yaml")
    assert (code, out) == (255, "")
    assert "fleet.yaml: holds no objects" in err
    assert "convert" not in err


def test_envsubst(kubefedctl, monkeypatch):
    monkeypatch.setenv("GREETING", "hi")
    text = "${GREETING^}\r\n${NOT_SET_ANYWHERE}$$"
    assert kubefedctl("envsubst", stdin=text) == (0, "Hi\r\n$", "")
    code, out, err = kubefedctl("envsubst", "--strict", stdin=text)
    assert (code, out) == (255, "")
    assert "NOT_SET_ANYWHERE is not set" in err
