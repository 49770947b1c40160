import pytest

from kubefed_py.api.model import InvalidError, Problem
from kubefed_py.delivery import flux

SPEC = {"interval": "1m", "prune": False, "sourceRef": {"kind": "ExternalArtifact", "name": "a"}}


def warnings_for(fields):
    said, metadata = [], {"name": "app", "namespace": "team"}
    head = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    flux.convert({**head, "metadata": metadata, "spec": SPEC | fields}, said.append)
    return "\n".join(Problem.of(each).message for each in said)


@pytest.mark.parametrize(
    ("fields", "phrases"),
    [
        ({"postBuild": {}}, ["not into YAML source", "unset variable", "${CLUSTER_LABEL_*}"]),
        ({"prune": True}, ["release is healthy", "removal guard"]),
        ({"kubeConfig": {"secretRef": {"name": "a"}}}, ["joined member"]),
        ({"serviceAccountName": "a"}, ["account on the host"]),
        ({"dependsOn": [{"name": "a"}]}, ["convert those too"]),
        ({"wait": True}, ["all its members"]),
        ({"healthChecks": [{"kind": "Deployment", "name": "a"}]}, ["a federated object"]),
        ({"suspend": True}, ["still repaired"]),
    ],
)
def test_a_difference_is_named_only_where_it_applies(fields, phrases):
    for phrase in phrases:
        assert phrase in warnings_for(fields)
        assert phrase not in warnings_for({})


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"targetNamspace": "a"}, "did you mean targetNamespace"),
        ({"buildMetadata": ["originAnnotations"]}, "spec.buildMetadata"),
        ({"postBuild": {"substituteStrategy": "Always"}}, "spec.postBuild.substituteStrategy"),
        ({"kubeConfig": {"configMapRef": {"name": "a"}}}, "spec.kubeConfig.configMapRef"),
    ],
)
def test_a_field_that_we_lack_is_an_error(fields, name):
    with pytest.raises(InvalidError, match=name):
        warnings_for(fields)
