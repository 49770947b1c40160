"""Which objects `get` masks."""

import pytest

from e2e.harness.federated import KINDS
from kubefed_py.admin.masking import SensitiveObjects, masked_cells
from kubefed_py.api import names
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.tables import Column
from kubefed_py.objects import Key, Resource

DEPLOYMENTS = KINDS["Deployment"]
PODS = Resource("", "v1", "pods", "Pod")
OURS = {
    "labels": {names.MANAGED_LABEL: "true"},
    "managedFields": [
        {
            "manager": names.FIELD_MANAGER,
            "operation": "Apply",
            "fieldsV1": {"f:metadata": {"f:labels": {f"f:{names.MANAGED_LABEL}": {}}}},
        }
    ],
}


class Host:
    async def pages(self, resource, namespace):
        if namespace == "closed":
            raise ForbiddenError(403, {})
        marked = {"annotations": {names.SENSITIVE_ANNOTATION: "true"}}
        yield {
            "items": [
                resource.manifest(Key(namespace, "plain")),
                resource.manifest(Key(namespace, "marked"), marked),
                resource.manifest(Key(namespace, "sourced"), spec={"templateFrom": {"name": "a"}}),
            ]
        }


def deployment(key, metadata=None):
    return DEPLOYMENTS.target.manifest(Key.parse(key), metadata)


def pod_of(replica_set):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set}
    return PODS.manifest(Key("a", "pod"), {"ownerReferences": [owner]})


def event(kind, name, namespace="a"):
    return EVENTS.manifest(Key(namespace, "e"), involvedObject={"kind": kind, "name": name})


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        pytest.param(deployment("a/plain", OURS), False, id="a plain copy"),
        pytest.param(deployment("a/marked", OURS), True, id="a sensitive copy"),
        pytest.param(deployment("a/marked"), True, id="one that was orphaned"),
        pytest.param(deployment("a/sourced", OURS), True, id="a copy of a source"),
        pytest.param(deployment("a/gone", OURS), True, id="its owner is gone"),
        pytest.param(deployment("closed/plain", OURS), True, id="its owner may not be read"),
        pytest.param(deployment("closed/own"), False, id="the member's own"),
        pytest.param(pod_of("marked-5d8f"), True, id="a sensitive workload's pod"),
        pytest.param(pod_of("plain-5d8f"), False, id="a plain workload's pod"),
        pytest.param(event("Deployment", "marked"), True, id="an event of a sensitive copy"),
        pytest.param(event("Pod", "marked-5d8f-x"), True, id="of its pod"),
        pytest.param(event("Secret", "own"), True, id="of a Secret"),
        pytest.param(event("Deployment", "plain", "closed"), True, id="of what may not be read"),
        pytest.param(event("Pod", "plain-5d8f-x"), False, id="of a plain workload's pod"),
        pytest.param(event("Deployment", "marked-2"), False, id="of a copy with a like name"),
        pytest.param(event("Node", "marked"), False, id="of another kind"),
    ],
)
async def test_sensitive_objects(obj, expected):
    assert await SensitiveObjects(Host(), [DEPLOYMENTS]).includes(obj) is expected


@pytest.mark.parametrize(("group", "ready"), [("apps", "1/1"), ("example.com", "***")])
def test_only_computed_cells_are_shown(group, ready):
    cells = {Column("Name"): "web", Column("Ready"): "1/1", Column("Images"): "secret"}
    shown = masked_cells(Resource(group, "v1", "things", "Thing"), cells)
    assert list(shown.values()) == ["web", ready, "***"]
