"""`validate` with no cluster. A line that must get a finding ends in `# !` and part of its text."""

import io
import json

import pytest

FLEET = "".join(
    "---\napiVersion: core.kubefed.io/v1beta1\nkind: KubeFedCluster\n"
    f"metadata: {{name: {name}, labels: {{{labels}}}}}\n"
    for name, labels in {"east": "zone: a", "west": "zone: b", "north": ""}.items()
)
HEAD = "apiVersion: types.kubefed.io/v1beta1\nkind: FederatedConfigMap\nmetadata: {name: a}\n"
GOOD = HEAD + "spec:\n  template: {data: {k: v}}\n  placement: {clusterSelector: {}}\n"
CASES = {
    "nothing wrong": GOOD,
    "misspelt placement": HEAD
    + """spec:  # ! has neither clusters nor clusterSelector
  placment: {clusterSelector: {}}  # ! did you mean placement?
""",
    "misspelt overrides": GOOD
    + """  overrides:
    - clusterName: east
      clusterOverides: []  # ! did you mean clusterOverrides?
""",
    "a wrong type is said once": GOOD
    + "  overrides: {}  # ! spec.overrides: must be a list, not a map\n",
    "a field of other kinds": GOOD + "  retainReplicas: true  # ! is not a known field\n",
    "metadata": GOOD.replace("{name: a}", "{name: a, namspace: b}  # ! did you mean namespace?"),
    "unknown members": HEAD
    + """spec:
  template:
    metadata:
      lables: {}  # ! east, north, west: ConfigMap a: metadata.lables: is not a known field
  placement:
    clusters:
      - name: eats  # ! no member is named eats; did you mean east?
  overrides:
    - clusterName: mars  # ! no member is named mars
    - clusterSelector: {matchLabels: {zone: c}}  # ! matches no member
    - clusterOverrides: []  # ! has no clusterName or clusterSelector
""",
    "a missing value": GOOD
    + """  overrides:
    - clusterName: east
      clusterOverrides:
        - path: /data/n
          valueTemplate: ${cluster.values.n}  # ! no value 'n'; set it in spec.values
""",
    "a bad image": GOOD
    + """  overrides:
    - clusterSelector: {}
      images:
        - name: nginx
          newName: nginx:1.27  # ! put a tag in newTag
""",
    "overrides that fail some members": GOOD
    + """  overrides:
    - clusterSelector: {}
      clusterOverrides:
        - path: /data/zone
          valueTemplate: ${cluster.labels.zone}  # ! north: FederatedConfigMap a
    - clusterName: east
      clusterOverrides:
        - {path: /dta/k, value: x}  # ! east: FederatedConfigMap a
    - clusterName: west
      clusterOverrides:
        - path: /metadata/labels
          value:
            tier: 1  # ! west: ConfigMap a: metadata.labels.tier: must be a string
""",
    "a wave that matches no member": GOOD
    + """  rollout:
    waves:
      - name: canary
        clusterSelector: {matchLabels: {zone: c}}  # ! matches no member
""",
    "bad waves": GOOD
    + """  rollout:
    waves:
      - name: a
        clusterSelector: {}
        soak: 5  # ! soak: must be a string
""",
    "a bad share": GOOD
    + """  rollout:
    waves:
      - {name: a, clusterSelector: {}, maxConcurrent: 200%}  # ! from 1% to 100%
""",
    "a wave twice": GOOD
    + """  rollout:
    waves:
      - {name: a, clusterSelector: {}}
      - {name: a, clusterSelector: {}}  # ! two waves are named a
""",
    "a cycle": GOOD
    + "  dependsOn: [{kind: FederatedConfigMap, name: b}]  # ! is a cycle\n---\n"
    + GOOD.replace("name: a", "name: b")
    + "  dependsOn: [{kind: FederatedConfigMap, name: a}]  # ! is a cycle\n",
    "a dependency that may be on the host": GOOD + "  dependsOn: [{kind: FederatedJob, name: b}]\n",
    "a plain kind as a dependency": GOOD
    + "  dependsOn: [{kind: Job, name: b}]  # ! write FederatedJob\n",
    "a Secret's value": """apiVersion: types.kubefed.io/v1beta1
kind: FederatedSecret
metadata: {name: a}
spec:
  placement: {clusters: [{name: east}]}
  template:
    stringData:
      pin: 73519  # ! east: FederatedSecret a: stringData.pin: must be a string
""",
    "preference": """apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: a}
spec:
  targetKind: FederatedDeployment
  totalReplicas: 3
  clusters:
    "*": {wieght: 1}  # ! did you mean weight?
    us.west: {weight: 1}  # ! no member is named us.west
""",
    "member": """apiVersion: core.kubefed.io/v1beta1
kind: KubeFedCluster
metadata:
  name: south
  label: {zone: c}  # ! did you mean labels?
""",
    "a health expression": """apiVersion: core.kubefed.io/v1beta1
kind: FederatedTypeConfig
metadata: {name: widgets.example.com}
spec:
  targetType: {version: v1, kind: Widget, scope: Namespaced}
  federatedType: {group: types.kubefed.io, version: v1, kind: FederatedWidget, scope: Namespaced}
  propagation: Enabled
  health:
    current: status.ready
    failed: status.phase = 'Broken'  # ! spec.health.failed: is not valid CEL
""",
    "a bad document hides no other": """a: {{ .Values.a }}  # ! unrendered Helm template
---
b: c: d  # ! is not valid YAML
---
"""
    + GOOD
    + "  overides: []  # ! did you mean overrides?\n",
}


@pytest.fixture
def validate(kubefedctl, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def validate(text, *flags):
        (tmp_path / "in.yaml").write_text(text)
        return kubefedctl("validate", "-f", "in.yaml", *flags)

    return validate


@pytest.mark.parametrize("name", CASES)
def test_findings_are_at_the_lines_that_cause_them(validate, name):
    code, out, err = validate(CASES[name] + FLEET)
    lines = enumerate(CASES[name].splitlines(), 1)
    expected = [(at, line.partition("# ! ")[2]) for at, line in lines if "# ! " in line]
    assert len(out.splitlines()) == len(expected), out
    for found, (at, text) in zip(out.splitlines(), expected, strict=True):
        assert found.startswith(f"in.yaml:{at}: ")
        assert text in found
    assert code == (255 if expected else 0)
    assert "offline: no member's schema was read" in err
    assert "73519" not in out + err


def test_json(validate):
    code, out, _ = validate(
        GOOD.replace("{data:", "{metadata: {x: 1}, data:") + FLEET, "-o", "json"
    )
    assert code == 255
    assert json.loads(out)["findings"] == [
        {
            "file": "in.yaml",
            "line": 5,
            "members": ["east", "north", "west"],
            "message": "ConfigMap a: metadata.x: is not a known field; move or remove it",
        }
    ]


def test_without_a_fleet_paths_are_checked_and_names_are_not(validate):
    code, out, err = validate(
        GOOD + "  overrides: [{clusterName: mars, clusterOverrides: [{path: /dta/k}]}]\n"
    )
    assert code == 255
    (finding,) = out.splitlines()
    assert finding.startswith("in.yaml:7: mars: ")
    assert "/dta does not exist" in finding
    assert "the input has no KubeFedCluster" in err


def test_an_override_for_a_member_with_no_copy_is_only_a_warning(validate):
    placed = GOOD.replace("clusterSelector: {}", "clusters: [{name: east}]")
    code, out, err = validate(placed + "  overrides: [{clusterName: west}]\n" + FLEET)
    assert (code, out) == (0, "")
    assert "in.yaml:7: FederatedConfigMap a: spec.overrides[0]: applies only to members" in err


def test_a_finding_stays_on_one_line(validate):
    _, out, _ = validate(GOOD + '  "a\\nb\\e[2J": 1\n')
    assert out.count("\n") == 1
    assert "\x1b" not in out


@pytest.mark.parametrize("fleet", [FLEET, ""], ids=["with a fleet", "without"])
def test_what_a_preference_overrules_is_a_warning(validate, fleet):
    code, out, err = validate(
        HEAD.replace("ConfigMap", "Deployment")
        + """spec:
  template: {spec: {selector: {}, template: {}}}
  retainReplicas: true
  placement: {clusters: [{name: east}, {name: north}]}
---
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: a}
spec: {targetKind: FederatedDeployment, totalReplicas: 3, clusters: {west: {weight: 1}}}
"""
        + fleet
    )
    assert (code, out) == (0, "")
    assert err.count("places copies in west, which spec.placement leaves out") == 1
    assert err.count("overrules spec.retainReplicas") == 1


def test_a_finding_is_printed_in_an_ascii_locale(kubefedctl, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr("sys.stdout", stdout)
    text = GOOD + "  r\u00e9gion: a\n"
    kubefedctl("validate", "--offline", "-f", "-", stdin=text)
    assert b"r\\xe9gion" in stdout.buffer.getvalue()
