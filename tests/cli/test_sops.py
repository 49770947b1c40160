"""Commands on an encrypted folder, with no key and no cluster."""

import asyncio
import base64
from pathlib import Path

import yaml

from e2e.harness.gitserver import write
from e2e.harness.sops import Sops
from kubefed_py.manifests.writer import to_yaml

SAMPLES = Path(__file__).parents[2] / "config/samples"
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}}
DECRYPTION = {"provider": "sops", "secretRef": {"name": "age"}}
FLUX = {
    "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
    "kind": "Kustomization",
    "metadata": {"name": "app", "namespace": "demo"},
    "spec": {
        "interval": "5m",
        "prune": True,
        "sourceRef": {"kind": "GitRepository", "name": "fleet"},
        "decryption": DECRYPTION,
    },
}


async def encrypted(folder):
    return (await Sops.fetch(folder)).manifests({**SECRET, "stringData": {"password": "hunter2"}})


def test_a_converted_kustomization_builds_and_renders_masked(kubefedctl, tmp_path):
    write(tmp_path, {"app/db.yaml": asyncio.run(encrypted(tmp_path))})
    _, converted, warnings = kubefedctl("convert", "-f", "-", stdin=to_yaml(FLUX))
    assert yaml.safe_load(converted)["spec"]["decryption"] == DECRYPTION
    assert "only age keys" in warnings

    _, built, _ = kubefedctl("build", tmp_path / "app", "-f", "-", stdin=converted)
    federated = yaml.safe_load(built)
    assert federated["spec"]["template"] == {}
    assert '"password":"***"' in federated["metadata"]["annotations"]["kubefed.io/decrypted"]

    files = ("-f", "-", "-f", SAMPLES / "fleet.yaml", "-f", SAMPLES / "demo/namespace.yaml")
    code, rendered, _ = kubefedctl("render", "--show-secrets", *files, stdin=built)
    assert (code, list(yaml.safe_load_all(rendered))[-1]["data"]) == (0, {"password": "***"})
    code, out, err = kubefedctl("validate", *files, stdin=built)
    assert (code, "templateFrom" in out + err) == (0, False)


def test_federate_refuses_ciphertext_unless_it_is_meant(kubefedctl, tmp_path):
    text = asyncio.run(encrypted(tmp_path))
    whole = yaml.safe_load(text)
    stripped = {**SECRET, "stringData": whole["stringData"]}
    generated = {**SECRET, "data": {"file": base64.b64encode(text.encode()).decode()}}
    meant = {"name": "db", "annotations": {"kustomize.toolkit.fluxcd.io/decrypt": "disabled"}}
    for obj in (whole, whole | {"kind": "ConfigMap"}, stripped, generated):
        code, out, err = kubefedctl("federate", "-f-", stdin=to_yaml(obj))
        assert (code, out, "is encrypted with SOPS; deliver it" in err) == (255, "", True)
        assert kubefedctl("federate", "-f-", stdin=to_yaml(obj | {"metadata": meant}))[0] == 0
