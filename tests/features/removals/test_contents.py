import pytest

from kubefed_py.features.removals.contents import Listed, in_namespace
from kubefed_py.kube.builtin import (
    CLAIMS,
    CONFIG_MAPS,
    ENDPOINTS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from kubefed_py.objects import Key, Resource
from tests.builders import TYPES, fields

DEPLOYMENTS, SERVICES = TYPES["Deployment"].target, TYPES["Service"].target
SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
LISTED = (CLAIMS, CONFIG_MAPS, ENDPOINTS, PODS, SECRETS, SERVICE_ACCOUNTS, DEPLOYMENTS, SERVICES)
LABELLED = {"labels": {"kubefed.io/managed": "true"}}
OURS = LABELLED | {
    "managedFields": [
        {"manager": "kubefed", "fieldsV1": fields("metadata/labels/kubefed.io~managed")}
    ]
}
BORROWED = LABELLED | {"managedFields": [OURS["managedFields"][0] | {"manager": "operator"}]}
DYING = {"deletionTimestamp": "2030"}


def held(resource, name, *owners, **metadata):
    references = [
        {"apiVersion": each.obj["apiVersion"], "kind": each.obj["kind"], "uid": each.uid}
        for each in owners
    ]
    metadata |= {"uid": f"{resource.kind}/{name}", "ownerReferences": references}
    return Listed(resource, resource.manifest(Key("shop", name), metadata))


WEB, THEIRS = held(DEPLOYMENTS, "web", **OURS), held(DEPLOYMENTS, "theirs")
SERVICE, DEFAULT = held(SERVICES, "web", **OURS), held(SERVICE_ACCOUNTS, "default")
OF_DEFAULT = {"annotations": {"kubernetes.io/service-account.name": "default"}}
LINGERING = held(ENDPOINTS, "web", **LABELLED)
LOOP = held(CONFIG_MAPS, "loop")


@pytest.mark.parametrize(
    ("objects", "lost"),
    [
        pytest.param([WEB, held(PODS, "p", WEB)], [], id="our copy and its pod"),
        pytest.param([held(PODS, "p", WEB)], [], id="the pod of a copy that has gone"),
        pytest.param([SERVICE, held(ENDPOINTS, "web", **LABELLED)], [], id="its endpoints"),
        pytest.param([SERVICE, held(SLICES, "web-x", SERVICE, **LABELLED)], [], id="its slices"),
        pytest.param(
            [LINGERING, held(SLICES, "web-x", LINGERING, **LABELLED)],
            [],
            id="the endpoints of a copy that has gone",
        ),
        pytest.param(
            [held(SERVICES, "web", **LABELLED), LINGERING],
            ["Service web"],
            id="the endpoints of someone's Service",
        ),
        pytest.param([held(ENDPOINTS, "web", **OURS)], ["Endpoints web"], id="endpoints that stay"),
        pytest.param([held(ENDPOINTS, "web")], ["Endpoints web"], id="someone's endpoints"),
        pytest.param(
            [
                DEFAULT,
                held(CONFIG_MAPS, "kube-root-ca.crt"),
                held(SECRETS, "default-token-x", **OF_DEFAULT),
            ],
            [],
            id="what Kubernetes makes",
        ),
        pytest.param([DEFAULT, held(SECRETS, "ci", **OF_DEFAULT)], ["Secret ci"], id="a token"),
        pytest.param([THEIRS, held(PODS, "p", THEIRS)], ["Deployment theirs"], id="not ours"),
        pytest.param(
            [WEB, THEIRS, held(SECRETS, "s", WEB, THEIRS)], ["Deployment theirs"], id="shared"
        ),
        pytest.param([held(CONFIG_MAPS, "c", **OURS)], ["ConfigMap c"], id="a copy that stays"),
        pytest.param(
            [held(DEPLOYMENTS, "web", **BORROWED)], ["Deployment web"], id="a borrowed label"
        ),
        pytest.param(
            [WEB, held(SECRETS, "s", WEB, labels={"kubefed.io/managed": "false"})],
            ["Secret s"],
            id="opted out",
        ),
        pytest.param(
            [held(SECRETS, "s", held(TYPES["ClusterRole"].target, "r"))],
            ["Secret s"],
            id="owned from outside",
        ),
        pytest.param([held(CONFIG_MAPS, "loop", LOOP)], ["ConfigMap loop"], id="its own owner"),
        pytest.param([held(SECRETS, "s", **DYING)], [], id="being deleted"),
        pytest.param(
            [held(DEPLOYMENTS, "web", **DYING, finalizers=["orphan"]), held(PODS, "p", WEB)],
            ["Pod p"],
            id="being orphaned",
        ),
        pytest.param([WEB, held(CLAIMS, "c", WEB)], ["PersistentVolumeClaim c"], id="our claim"),
        pytest.param(
            [WEB, held(PODS, "p", WEB), held(CLAIMS, "c", held(PODS, "p"))],
            [],
            id="a pod's scratch",
        ),
        pytest.param(
            [THEIRS, held(CLAIMS, "z")],
            ["PersistentVolumeClaim z", "Deployment theirs"],
            id="data comes first",
        ),
    ],
)
def test_what_a_namespace_would_lose(objects, lost):
    loss = in_namespace(objects, {WEB.id, SERVICE.id}, (), LISTED, ()).loss
    assert (list(loss.objects), loss.total) == (lost, len(lost))


@pytest.mark.parametrize(("is_removed", "lost"), [(True, 0), (False, 1)])
def test_our_claim_counts_unless_it_is_judged_by_itself(is_removed, lost):
    claim = held(CLAIMS, "c", **OURS)
    found = in_namespace([claim], {claim.id}, {claim.id} if is_removed else (), LISTED, ())
    assert (found.loss.data, found.copies) == (lost, (claim.id,))
