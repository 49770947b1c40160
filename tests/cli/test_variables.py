"""Variables in `kubefedctl build`, with the real kustomize."""

import pytest
import yaml

from e2e.harness.custom import definition
from e2e.harness.delivery import config_map, deployment
from e2e.harness.gitserver import write
from kubefed_py.cli.running import FAILURE
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Key, Resource

PIES = Resource("x.io", "v1", "pies", "Pie")
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}


@pytest.fixture
def build_command(kubefedctl, tmp_path):
    def run(files, *others, **spec):
        write(tmp_path, files)
        git, everywhere = {"url": "https://example.com/a"}, {"clusterSelector": {}}
        spec |= {"git": git, "placement": everywhere, "interval": "1m", "prune": True}
        head = {"apiVersion": "fleet.kubefed.io/v1alpha1", "kind": "FleetKustomization"}
        given = [{**head, "metadata": {"name": "app"}, "spec": spec}, *others]
        stdin = "---\n".join(map(to_yaml, given))
        code, out, err = kubefedctl("build", tmp_path, "-f", "-", stdin=stdin)
        return code, [obj["spec"] for obj in yaml.safe_load_all(out)], err

    return run


def test_passwords_survive_kustomize(build_command):
    passwords = ["!bang", "&amp", "#x", "a #b", "one\ntwo\n", "0123", "'a'", "*", "a: b", ""]
    variables = {f"v{n}": each for n, each in enumerate(passwords)}
    secret = {**SECRET, "stringData": {name: f"${{{name}}}" for name in variables}}
    _, (spec,), _ = build_command({"s.yaml": secret}, postBuild={"substitute": variables})
    assert spec["template"]["stringData"] == variables


def test_every_unset_variable_is_named(build_command):
    files = {"a.yaml": [config_map("a", v="${domian} ${u:=}"), config_map("b", **{"${HOME}": ""})]}
    code, specs, err = build_command(files, postBuild={"substitute": {"domain": "hunter2"}})
    assert (code, specs) == (FAILURE, [])
    said = "ConfigMap a: data.v: the variable domian is not set (also unset: HOME)"
    for words in (said, "$${domian}", "substitute: disabled"):
        assert words in err
    assert "hunter2" not in err


def test_without_a_post_build_nothing_is_touched(build_command):
    data = {"sh": 'echo $$; exec a "${CLUSTER_NAME}" "${HOME}" ${CLUSTER_NAME:-x} ${'}
    _, (spec,), _ = build_command({"a.yaml": config_map("a", **data)})
    assert spec == {"template": {"data": data}, "placement": {"clusterSelector": {}}}


def test_build_takes_schemas_from_its_files(build_command):
    web = deployment("web", "web:1")
    web["spec"]["replicas"] = "${n:=2}"
    pie = PIES.manifest(Key("team", "a"), spec={"name": "${n:=2}"})
    crd = definition(PIES, name={"type": "string"})
    _, specs, _ = build_command({"a.yaml": [web, pie]}, crd, postBuild={})
    assert specs[0]["template"]["spec"]["replicas"] == 2
    assert specs[1]["template"]["spec"] == {"name": "2"}
