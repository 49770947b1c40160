"""Which objects `get` masks."""

from datetime import UTC, datetime

import pytest

from e2e.harness.federated import KINDS
from kubefed_py.admin.masking import FederatedSensitivity, SensitiveObjects, masked_cells
from kubefed_py.api import names
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.discovery import Served
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.tables import Column
from kubefed_py.objects import Key, Resource
from kubefed_py.status.runs import announcement

DEPLOYMENTS = KINDS["Deployment"]
PODS = Resource("", "v1", "pods", "Pod")
REPLICA_SETS = Resource("apps", "v1", "replicasets", "ReplicaSet")
JOBS = KINDS["Job"].target
RESOURCES = {each.kind: each for each in (DEPLOYMENTS.target, REPLICA_SETS, JOBS, PODS, EVENTS)}
NOW, LATER = ({"creationTimestamp": f"2026-01-01T0{hour}:00:00Z"} for hour in (1, 2))
ANNOUNCED = announcement(KINDS["Job"].federated, "u", Key("a", "job"), "d", [], datetime.now(UTC))
ORPHANED = {"managedFields": [{"manager": names.ORPHAN_MANAGER, "operation": "Update"}]}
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
                resource.manifest(Key(namespace, "again"), LATER),
                resource.manifest(Key(namespace, "marked"), marked),
                resource.manifest(Key(namespace, "sourced"), spec={"templateFrom": {"name": "a"}}),
            ]
        }


def deployment(key, metadata=None):
    return DEPLOYMENTS.target.manifest(Key.parse(key), metadata)


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name}]}


def pod_of(replica_set, name="pod"):
    return PODS.manifest(Key("a", name), owned_by("ReplicaSet", replica_set))


def event(kind, name, namespace="a"):
    return EVENTS.manifest(Key(namespace, "e"), NOW, involvedObject={"kind": kind, "name": name})


class Member:
    async def pages(self, resource, namespace, metadata_only):
        objects = [
            deployment("a/own"),
            deployment("a/again", OURS | LATER),
            deployment("a/leaving", OURS),
            deployment("closed/plain", OURS),
            deployment("closed/own"),
            REPLICA_SETS.manifest(Key("a", "left"), owned_by("Deployment", "gone")),
            REPLICA_SETS.manifest(Key("a", "circle"), owned_by("ReplicaSet", "circle")),
            JOBS.manifest(Key("a", "sourced-5d8f7c")),
            PODS.manifest(Key("a", "bare")),
            pod_of("marked-5d8f7c", "renamed"),
        ]
        yield {"items": [each for each in objects if each["kind"] == resource.kind]}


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
        pytest.param(pod_of("marked-5d8f7c"), True, id="a sensitive workload's pod"),
        pytest.param(pod_of("plain-5d8f7c"), False, id="a plain workload's pod"),
        pytest.param(event("Deployment", "marked"), True, id="an event of a sensitive copy"),
        pytest.param(event("Pod", "marked-5d8f7c-x2x4z"), True, id="of its pod"),
        pytest.param(event("Pod", "sourced-5d8f7c-x2x4z"), True, id="a plain namesake's, or its"),
        pytest.param(event("Secret", "own"), True, id="of a Secret"),
        pytest.param(event("Deployment", "plain", "closed"), True, id="of what may not be read"),
        pytest.param(event("Pod", "plain-5d8f7c-x2x4z"), False, id="of a plain workload's pod"),
        pytest.param(ANNOUNCED, False, id="ours, before a Job"),
        pytest.param(event("Node", "marked"), False, id="of a node"),
        pytest.param(event("Deployment", "plain"), False, id="of a plain copy that has moved"),
        pytest.param(event("Deployment", "own"), False, id="of the member's own"),
        pytest.param(event("Deployment", "own", "closed"), False, id="whatever the host refuses"),
        pytest.param(event("Pod", "own-5d8f7c-x2x4z"), False, id="of its former pod"),
        pytest.param(event("Pod", "bare"), False, id="of a pod with no owner"),
        pytest.param(event("Pod", "renamed"), True, id="of a pod that only its owner gives away"),
        pytest.param(event("Deployment", "gone"), True, id="of what was deleted"),
        pytest.param(event("Pod", "gone-5d8f7c-x2x4z"), True, id="of a deleted one's pod"),
        pytest.param(event("Pod", "plain-db-5d8f7c-x2x4z"), True, id="named like a plain one's"),
        pytest.param(event("Deployment", "leaving"), True, id="of a copy that outlives its owner"),
        pytest.param(event("Deployment", "again"), True, id="of an earlier object of that name"),
        pytest.param(event("Dial", "gone"), True, id="of a kind that is gone too"),
        pytest.param(deployment("a/gone", ORPHANED), True, id="an orphan of a deleted object"),
        pytest.param(pod_of("left"), True, id="a pod that outlives its workload"),
        pytest.param(pod_of("circle"), True, id="owners in a circle"),
    ],
)
async def test_sensitive_objects(obj, expected):
    served = [Served(each, "", (), frozenset(), True) for each in RESOURCES.values()]
    sensitive = SensitiveObjects(FederatedSensitivity(Host(), [DEPLOYMENTS]), Member(), served, "")
    assert await sensitive.includes(RESOURCES[obj["kind"]], obj) is expected


@pytest.mark.parametrize(("group", "ready"), [("apps", "1/1"), ("example.com", "***")])
def test_only_computed_cells_are_shown(group, ready):
    cells = {Column("Name"): "web", Column("Ready"): "1/1", Column("Images"): "secret"}
    shown = masked_cells(Resource(group, "v1", "things", "Thing"), cells)
    assert list(shown.values()) == ["web", ready, "***"]
