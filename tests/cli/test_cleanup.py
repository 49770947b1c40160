import json

import pytest
import yaml

from kubefed_py.api.names import MANAGED_LABEL
from kubefed_py.cli.running import FAILURE
from tests.cleanup.policies import any_of, pod, spec, when

OLD = {"creationTimestamp": "2020-01-01T00:00:00Z"}


def thing(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name, **OLD} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


OBJECTS = [
    pod("example", "default"),
    pod("example", "other", ownerReferences=[{"kind": "Job"}]),
    pod("example", "kube-system"),
    pod("copy", "holder", labels={MANAGED_LABEL: "true"}),
    thing("v1", "Secret", "test-secret"),
    *(thing("v1", "Namespace", name) for name in ("default", "cleanup-ns", "holder")),
    *(thing("apps/v1", "ReplicaSet", f"of-{n}", spec={"replicas": n}) for n in (0, 1)),
]


@pytest.fixture
def preview(kubefedctl, tmp_path):
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(OBJECTS))

    def run(policy, *flags):
        text = policy if isinstance(policy, str) else json.dumps(policy)
        resources = ("--resources", tmp_path / "objects.yaml")
        return kubefedctl("cleanup", "preview", "-f", "-", *resources, *flags, stdin=text)

    return run


def kyvernos(kind="ClusterCleanupPolicy", **fields):
    return thing("kyverno.io/v2beta1", kind, "p", spec=spec(**fields))


def listed(result):
    code, out, err = result
    assert code == 0, err
    return [f"{each['kind']} {each['namespace']}/{each['name']}" for each in json.loads(out)]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "bare-pods": "Pod default/example",
        "empty-replicasets": "ReplicaSet default/of-0",
        "namespace-by-name-v2beta1": "Namespace /cleanup-ns",
        "pod-cluster-wide": "Pod default/example",
        "pod-namespaced": "Pod default/example",
        "pod-with-context": "Pod default/example",
        "secret-by-name-v2beta1": "Secret default/test-secret",
    }.items(),
)
def test_real_policies_choose_the_same_once_converted(kubefedctl, preview, shared, name, expected):
    file = shared / f"cleanup-reference/policies/{name}.yaml"
    for text in (file.read_text(), kubefedctl("convert", "-f", file)[1]):
        assert listed(preview(text, "-o", "json")) == [expected]


@pytest.mark.parametrize(
    ("name", "cause"),
    {"configmap-context": "configMap", "schedule": "spec.schedule", "subjects": "subjects"}.items(),
)
def test_invalid_real_policies_are_refused(kubefedctl, preview, shared, name, cause):
    text = (shared / f"cleanup-reference/policies/invalid-{name}.yaml").read_text()
    for code, out, err in (kubefedctl("convert", "-f", "-", stdin=text), preview(text)):
        assert (code, out, cause in err) == (FAILURE, "", True)


def test_convert_places_a_policy_everywhere_and_keeps_the_entries_that_it_reads(kubefedctl):
    other = thing("kyverno.io/v2", "GlobalContextEntry", "other")
    given = yaml.safe_dump_all([kyvernos("CleanupPolicy") | {"status": {}}, other])
    code, out, err = kubefedctl("convert", "-f", "-", stdin=given)
    ours = {"apiVersion": "fleet.kubefed.io/v1alpha1", "kind": "FleetCleanupPolicy"}
    ours |= {"metadata": {"name": "p"}, "spec": spec(placement={"clusterSelector": {}})}
    assert (code, list(yaml.safe_load_all(out))) == (0, [ours, other])
    assert "set spec.serviceAccountName" in err


@pytest.mark.parametrize(
    ("api_version", "kind", "cause"),
    [
        ("policies.kyverno.io/v1", "DeletingPolicy", "CEL"),
        ("policies.kyverno.io/v1alpha1", "NamespacedDeletingPolicy", "CEL"),
        ("policies.kyverno.io/v1", "ValidatingPolicy", "is not a cleanup policy"),
        ("kyverno.io/v1", "ClusterPolicy", "is not a cleanup policy"),
        ("kyverno.io/v2", "CleanUpPolicy", "is not a cleanup policy"),
    ],
)
def test_convert_refuses_kyvernos_other_kinds(kubefedctl, api_version, kind, cause):
    given = yaml.safe_dump_all([thing(api_version, kind, "other"), kyvernos()])
    code, out, err = kubefedctl("convert", "-f", "-", stdin=given)
    assert (code, yaml.safe_load(out)["kind"]) == (FAILURE, "ClusterFleetCleanupPolicy")
    assert f"{kind} other: kind: " in err
    assert cause in err


def test_a_preview_does_not_pass_over_a_deleting_policy(preview):
    other = thing("policies.kyverno.io/v1", "DeletingPolicy", "other")
    code, _, err = preview(yaml.safe_dump_all([other, kyvernos()]))
    assert (code, "DeletingPolicy other: kind: " in err) == (FAILURE, True)


KEPT = {"resources": {"name": "kept"}}
EVERY_KIND = any_of({"kinds": ["Pod", "Namespace", "ClusterRole", "ClusterRoleBinding"]})
BESIDE_KYVERNO = ["ClusterRole /kyverno", "Namespace /shop", "Pod shop/kyverno"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, [*BESIDE_KYVERNO, "Pod shop/kept"], id="no exclusions"),
        pytest.param({"exclude": {"any": [KEPT]}}, BESIDE_KYVERNO, id="exclude any"),
        pytest.param(
            {"exclude": {"all": [KEPT, {"resources": {"kinds": ["Pod"]}}]}},
            BESIDE_KYVERNO,
            id="exclude all",
        ),
        pytest.param({"exclude": {}}, [], id="exclude everything"),
        pytest.param(
            {"conditions": {"any": when("{{ target.metadata.name }}", "Equals", "kyv*")["all"]}},
            ["ClusterRole /kyverno", "Pod shop/kyverno"],
            id="conditions of its own",
        ),
    ],
)
def test_kyvernos_own_objects_are_spared(kubefedctl, preview, tmp_path, fields, expected):
    rbac = "rbac.authorization.k8s.io/v1"
    objects = [
        *(pod("controller", "kyverno"), pod("kyverno"), pod("kept")),
        *(thing("v1", "Namespace", name) for name in ("kyverno", "shop")),
        *(thing(rbac, "ClusterRole", n) for n in ("kyverno", "kyverno:cleanup-controller:core")),
        thing(rbac, "ClusterRoleBinding", "kyverno:cleanup-controller"),
    ]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    given = json.dumps(kyvernos(match=EVERY_KIND, **fields))
    for text in (given, kubefedctl("convert", "-f", "-", stdin=given)[1]):
        assert set(listed(preview(text, "-o", "json"))) == set(expected)


def test_a_policy_in_kyvernos_namespace_spares_it(kubefedctl, preview, tmp_path):
    (tmp_path / "objects.yaml").write_text(json.dumps(pod("controller", "kyverno")))
    given = json.dumps(thing("kyverno.io/v2", "CleanupPolicy", "p", "kyverno", spec=spec()))
    assert listed(preview(kubefedctl("convert", "-f", "-", stdin=given)[1], "-o", "json")) == []


def test_convert_names_the_kinds_that_kyverno_would_spare(kubefedctl):
    given = kyvernos(match=any_of({"kinds": ["Pod", "apps/v1/ReplicaSet", "Event"]}))
    _, _, err = kubefedctl("convert", "-f", "-", stdin=json.dumps(given))
    assert "now deletes Event and ReplicaSet objects" in err


def test_a_field_beside_the_spec_is_refused(kubefedctl, preview):
    text = json.dumps(kyvernos() | {"exclude": {}})
    for code, out, err in (kubefedctl("convert", "-f", "-", stdin=text), preview(text)):
        assert (code, out, "exclude: is not a known field" in err) == (FAILURE, "", True)


def test_a_preview_says_what_and_why(preview):
    policy = kyvernos(
        "CleanupPolicy", conditions=when("{{ target.metadata.name }}", "Equals", "e*")
    )
    assert json.loads(preview(policy, "-n", "other", "-o", "json")[1]) == [
        {
            "policy": "p",
            "cluster": "",
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": "other",
            "name": "example",
        }
    ]
    assert "match.any[0]; {{ target.metadata.name }} Equals e*" in preview(policy)[1]


def test_a_namespace_that_holds_a_copy_stays(preview):
    policy = kyvernos(match=any_of({"kinds": ["Namespace"]}))
    assert listed(preview(policy, "-o", "json")) == ["Namespace /cleanup-ns"]


@pytest.mark.parametrize(
    ("fields", "remark"),
    [
        ({"maxDeletions": 1}, "2 objects match, over 1, so none is deleted"),
        ({"conditions": when("{{ target.status }}", "NotEquals", 1)}, "spared 2, such as Pod"),
    ],
)
def test_what_holds_a_policy_back_is_said(preview, fields, remark):
    result = preview(kyvernos(**fields), "-o", "json")
    assert (listed(result), remark in result[2]) == ([], True)


def test_a_misspelt_filter_is_refused_and_not_widened(preview):
    code, out, err = preview(kyvernos(match=any_of({"kinds": ["Pod"], "namespace": ["a"]})))
    assert (code, out, "did you mean namespaces?" in err) == (FAILURE, "", True)


def test_an_odd_object_hides_no_other(preview, tmp_path):
    odd = [pod("null", labels={"a": None}, managedFields=[1]), pod("number", labels={"a": 1})]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(odd))
    match = any_of({"kinds": ["Pod"], "selector": {"matchLabels": {"a": "*"}}})
    code, out, err = preview(kyvernos(match=match), "-o", "json")
    assert (code, [each["name"] for each in json.loads(out)]) == (FAILURE, ["null"])
    assert "Pod number: metadata.labels.a: must be" in err
