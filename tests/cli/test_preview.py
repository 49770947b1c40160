"""`render` with no cluster, and the exit codes of `diff`."""

import json
import subprocess
import sys

import pytest
import yaml

FLEET = """
apiVersion: v1
kind: List
items:
  - apiVersion: core.kubefed.io/v1beta1
    kind: KubeFedCluster
    metadata: {name: east, labels: {region: us}}
  - apiVersion: core.kubefed.io/v1beta1
    kind: KubeFedCluster
    metadata: {name: west}
"""


def federated(kind, spec, name="web"):
    head = f"---\napiVersion: types.kubefed.io/v1beta1\nkind: Federated{kind}\n"
    return f"{head}metadata: {{name: {name}}}\nspec:\n  {spec}\n"


def everywhere(template, kind="ConfigMap", name="web", more=""):
    spec = f"placement: {{clusterSelector: {{}}}}\n  template: {template}\n  {more}"
    return federated(kind, spec, name)


@pytest.fixture
def render(kubefedctl):
    def run(text, *flags):
        code, out, err = kubefedctl("render", "-f", "-", "-o", "json", *flags, stdin=FLEET + text)
        return code, json.loads(out or "null"), err

    return run


def test_a_missing_label_fails_that_member_alone(render):
    overrides = """overrides:
    - clusterSelector: {}
      clusterOverrides:
        - {path: /data/a, valueTemplate: "${cluster.name}.${cluster.labels.region}"}"""
    text = everywhere("{data: {}}", more=overrides)
    code, copies, err = render(text)
    assert (code, copies["east"][0]["data"], copies["west"]) == (255, {"a": "east.us"}, [])
    assert "error: <stdin>:21: FederatedConfigMap web: spec.overrides[0]" in err
    assert "has no label 'region'; label its KubeFedCluster (for west)" in err
    assert render(text, "--cluster", "east")[0] == 0


def test_a_federated_namespace_limits_and_comes_first(render):
    limit = federated("Namespace", "placement: {clusters: [{name: west}]}", "shop")
    code, copies, err = render(everywhere("{}") + limit, "-n", "shop")
    kinds = {name: [copy["kind"] for copy in got] for name, got in copies.items()}
    assert (code, kinds, err) == (0, {"east": [], "west": ["Namespace", "ConfigMap"]}, "")


def test_what_is_assumed_or_skipped_is_noted(render):
    code, _, err = render(everywhere("{}") + "---\n{apiVersion: v1, kind: Pod}")
    assert code == 0
    assert "no FederatedNamespace default, so that namespace sets no limit" in err
    assert "Pod is skipped" in err


def test_the_context_gives_the_namespace(render, tmp_path):
    contexts = [{"name": "c", "context": {"namespace": "team"}}]
    (tmp_path / "kubeconfig").write_text(json.dumps({"current-context": "c", "contexts": contexts}))
    assert render(everywhere("{}"))[1]["east"][0]["metadata"]["namespace"] == "team"


def test_a_preference_shares_replicas(render):
    preference = """---
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: web}
spec:
  targetKind: FederatedDeployment
  totalReplicas: 9
  clusters: {east: {weight: 2}, west: {weight: 1}}
"""
    _, copies, _ = render(federated("Deployment", "template: {}") + preference)
    assert [got[0]["spec"]["replicas"] for got in copies.values()] == [6, 3]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        pytest.param(everywhere("7", name="bad"), "spec.template", id="template"),
        pytest.param(federated("Job", "template: {}"), "spec.placement", id="no placement"),
        pytest.param(federated("Job", "[]"), "spec: must be a map", id="spec"),
        pytest.param(everywhere("{{ .Values.x }}", name="bad"), "Helm", id="Helm"),
    ],
)
def test_a_wrong_document_hides_no_other(render, wrong, message):
    code, copies, err = render(wrong + everywhere("{}"))
    assert (code, [len(got) for got in copies.values()]) == (255, [1, 1])
    assert message in err


def test_the_order_of_keys_does_not_show(kubefedctl):
    texts = (FLEET + everywhere(f"{{data: {{{keys}}}}}") for keys in ("a: x, b: z", "b: z, a: x"))
    one, other = (kubefedctl("render", "-f", "-", stdin=text) for text in texts)
    assert one == other


def test_an_unknown_member_is_refused(render):
    code, _, err = render(everywhere("{}"), "--cluster", "north")
    assert (code, err) == (255, "error: no member is named 'north'; the members are: east, west\n")


def test_scalars_are_read_and_written_as_kubectl_does(kubefedctl, render):
    plain = "[on, 0644, 1e3, 12:30, 2024-01-02]"
    quoted = "['on', '0644', '1e3', '12:30', '2024-01-02']"
    text = everywhere(f"{{plain: {plain}, quoted: {quoted}}}")
    copy = render(text)[1]["east"][0]
    assert copy["plain"] == [True, 420, 1000, "12:30", "2024-01-02"]
    assert copy["quoted"] == ["on", "0644", "1e3", "12:30", "2024-01-02"]
    _, out, _ = kubefedctl("render", "-f", "-", "--cluster", "east", stdin=FLEET + text)
    assert list(yaml.safe_load_all(out)) == [copy]
    assert '- "1e3"' in out  # PyYAML would take it for a string even without the quotes


@pytest.mark.parametrize("argument", ["version", "--help"])
def test_starting_loads_no_kubernetes_library(argument):
    command = [sys.executable, "-X", "importtime", "-m", "kubefed_py.cli.main", argument]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "kubefed_py.cli.validate" in done.stderr
    assert "kubernetes_asyncio" not in done.stderr


def test_offline_rendering_loads_no_network_library(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "kubefed_py.cli.main", "render", "-f", "-"]
    done = subprocess.run(
        command, input=FLEET + everywhere("{}"), capture_output=True, text=True, check=True
    )
    assert "kubefed_py.plan.planner" in done.stderr
    assert "aiohttp" not in done.stderr
    assert "kubernetes_asyncio" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["diff", "--nonsense"], id="unknown flag"),
        pytest.param(["diff", "stray"], id="extra argument"),
        pytest.param(["diff", "-f"], id="flag without its value"),
        pytest.param(["-n", "shop", "diff", "--nonsense"], id="flags before the command"),
        pytest.param(["diff"], id="no kubeconfig"),
    ],
)
def test_trouble_never_looks_like_a_difference(kubefedctl, arguments):
    code, out, err = kubefedctl(*arguments)
    assert (code, out, err[:6]) == (255, "", "error:")


@pytest.mark.parametrize("command", ["render", "validate"])
@pytest.mark.parametrize(("kind", "idle"), [("Deployment", False), ("Deploymnt", True)])
def test_a_preference_that_drives_nothing_is_named(kubefedctl, command, kind, idle):
    preference = f"""
---
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {{name: web}}
spec: {{targetKind: Federated{kind}, totalReplicas: 3}}"""
    text = FLEET + everywhere("{spec: {selector: {}, template: {}}}", "Deployment") + preference
    code, _, err = kubefedctl(command, "-f", "-", stdin=text)
    assert (code, "drives no object" in err) == (0, idle)
