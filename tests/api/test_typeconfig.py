from dataclasses import replace

import pytest

from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import FederatedType, plural_of, why_idle
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Resource
from tests.builders import TYPES


def config(name="mice.zoo.io", **changes):
    base = {"version": "v1", "scope": "Namespaced"}
    spec = {
        "targetType": base | {"kind": "Mouse"},
        "federatedType": base | {"kind": "FederatedBox", "group": "f.io"},
        "statusType": base | {"kind": "BoxStatus", "version": ""},
    }
    spec = {field: given | changes.get(field, {}) for field, given in spec.items()}
    switches = {"propagation": "Disabled", "statusCollection": "Enabled"}
    return {"metadata": {"name": name}, "spec": spec | switches}


def test_defaults_come_from_the_name_the_kind_and_the_federated_type():
    assert FederatedType.read(config()) == FederatedType(
        Resource("zoo.io", "v1", "mice", "Mouse"),
        Resource("f.io", "v1", "federatedboxes", "FederatedBox"),
        Resource("f.io", "v1", "boxstatuses", "BoxStatus"),
        propagates=False,
        collects_status=True,
    )


def test_a_manifest_reads_back_as_its_type():
    for kind in [*DEFAULT_TYPES, FederatedType.read(config())]:
        assert FederatedType.read(kind.manifest("system")) == kind


def test_plurals():
    kinds = ["Ingress", "Box", "Quiz", "Hero", "Patch", "Mesh", "Policy", "Gateway", "Pod"]
    expected = "ingresses boxes quizes heroes patches meshes policies gatewaies pods"
    assert " ".join(map(plural_of, kinds)) == expected


@pytest.mark.parametrize(
    ("field", "change", "problem"),
    [
        ("targetType", {"pluralName": "rats"}, "metadata.name: must be rats.zoo.io"),
        ("targetType", {"group": "A/b"}, "spec.targetType.group"),
        ("targetType", {"version": "1"}, "spec.targetType.version"),
        ("targetType", {"kind": "A b"}, "spec.targetType.kind"),
        ("targetType", {"scope": "Global"}, "spec.targetType.scope"),
        ("targetType", {"scope": "Cluster"}, "spec.federatedType.scope: must be Cluster"),
        ("federatedType", {"scope": "Cluster"}, "spec.federatedType.scope: must be Namespaced"),
        ("federatedType", {"group": None}, "spec.federatedType.group: .* with a dot"),
        ("federatedType", {"pluralName": "a" * 64}, "spec.federatedType.pluralName"),
        ("statusType", {"group": "nodot"}, "spec.statusType.group: .* with a dot"),
    ],
)
def test_rules(field, change, problem):
    with pytest.raises(InvalidError, match=f"^{problem}"):
        FederatedType.read(config(**{field: change}))


def test_the_default_types_are_kubefeds(shared):
    reference = Manifests.read([shared / "kubefed-reference/federatedtypeconfigs.yaml"])
    theirs = {each.obj["metadata"]["name"]: each.obj["spec"] for each in reference.documents}
    assert {kind.name: kind.manifest("system")["spec"] for kind in DEFAULT_TYPES} == theirs


NO_PUSH = {"featureGates": [{"name": "PushReconciler", "configuration": "Disabled"}]}


@pytest.mark.parametrize(
    ("kind", "config", "has_namespaces_type", "expected"),
    [
        (TYPES["Secret"], {"scope": "Namespaced"}, True, None),
        (TYPES["ClusterRole"], {}, False, None),
        (TYPES["Secret"], NO_PUSH, True, "PushReconciler"),
        (replace(TYPES["Secret"], propagates=False), {}, True, "propagation is Disabled"),
        (TYPES["Namespace"], {"scope": "Namespaced"}, True, "cluster-scoped"),
        (TYPES["Secret"], {}, False, "FederatedTypeConfig namespaces"),
    ],
)
def test_why_idle(kind, config, has_namespaces_type, expected):
    spec = ConfigSpec.parse({"scope": "Cluster"} | config)
    why = why_idle(kind, spec, has_namespaces_type=has_namespaces_type)
    assert why is None if expected is None else expected in why
