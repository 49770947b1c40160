import pytest

from kubefed_py.api.model import field_path
from kubefed_py.fields.schema import Schema
from kubefed_py.kube.models import openapi
from kubefed_py.objects import Resource


def problems(api_version, kind, fields):
    group, _, version = api_version.rpartition("/")
    schema = Schema.find(openapi(api_version, kind), Resource(group, version, "", kind))
    return [
        f"{field_path(violation.path)}: {violation.problem}"
        for violation in schema.violations(fields)
    ]


@pytest.mark.parametrize(
    ("api_version", "kind", "fields"),
    [
        ("v1", "Service", {"spec": {"ports": [{"port": 1, "targetPort": "http"}]}}),
        ("v1", "Service", {"spec": {"ports": [{"port": 1, "targetPort": 80}]}}),
        ("v1", "ResourceQuota", {"spec": {"hard": {"pods": 3, "cpu": 0.5, "memory": "1Gi"}}}),
        ("v1", "Secret", {"data": {"a": "YQ=="}, "metadata": {"creationTimestamp": None}}),
        ("v1", "Event", {"metadata": {}, "involvedObject": {}}),
        ("events.k8s.io/v1", "Event", {"eventTime": "2026-01-01T00:00:00.000000Z", "note": "a"}),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", {"rules": [{"verbs": ["get"]}]}),
    ],
)
def test_what_is_right_passes(api_version, kind, fields):
    assert problems(api_version, kind, fields) == []


@pytest.mark.parametrize(
    ("kind", "fields", "problem"),
    [
        ("Secret", {"data": {"a": "!"}}, "data.a: must be base64"),
        ("ConfigMap", {"data": {"a": 1}}, "data.a: must be a string, not an integer"),
        ("ConfigMap", {"dta": {}}, "dta: is not a known field; did you mean data?"),
        ("ResourceQuota", {"spec": {"hard": {"cpu": "1 core"}}}, "spec.hard.cpu: must be a quant"),
        ("Service", {"spec": {"ports": [{}]}}, "spec.ports[0].port: is required"),
    ],
)
def test_what_is_wrong_is_named(kind, fields, problem):
    (found,) = problems("v1", kind, fields)
    assert found.startswith(problem)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("serving.knative.dev/v1", "Service"),
        ("v1", "Deployment"),
        ("core/v1", "Pod"),
        ("networking/v1", "Ingress"),
        ("apps/v1", "deployment"),
        ("v1", "PodSpec"),
        ("", ""),
    ],
)
def test_other_kinds_have_no_schema(api_version, kind):
    assert openapi(api_version, kind) is None
