"""A valid object of each built-in kind. All are inert: none selects, admits or dials anything."""

import base64

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from e2e.harness import custom
from e2e.harness.life_cycle import Case
from e2e.harness.templates import pod, workload
from kubefed_py.objects import Resource
from kubefed_py.sandbox.pki import new_key

WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
_SPROCKETS = Resource("example.com", "v1", "sprockets", "Sprocket")
_DRIVER = "none.example.com"
_IMAGE = "spec/template/spec/containers/0/image"
_NUMBERS = (2, 3, 4)
_NOWHERE = {"schedulerName": "nobody"}
_POD = {**pod(), "spec": {**pod()["spec"], **_NOWHERE}}
_JOB = {"spec": {"template": {"spec": {**_POD["spec"], "restartPolicy": "Never"}}}}
_NOBODY = {"matchLabels": {"app": "nobody"}}
_ROLE = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "absent"}
_BINDING = Case(
    {"roleRef": _ROLE, "subjects": [{"kind": "User", "name": "nobody"}]}, "subjects/0/name"
)
_VOLUME = {"accessModes": ["ReadWriteOnce"], "storageClassName": "absent"}
_CLAIM = {"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": "absent"}}]}}
_ABSENT_KIND = {
    "apiGroups": ["absent.example.com"],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["absents"],
}


def _spec(path=None, values=_NUMBERS, /, **spec):
    return Case({"spec": spec}, f"spec/{path}", values) if path else Case({"spec": spec})


def _signing_request():
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "nobody")])
    request = x509.CertificateSigningRequestBuilder(subject).sign(new_key(), hashes.SHA256())
    return base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()


def cases(namespace):
    """By qualified plural. The kinds that a new host federates have their own test."""
    about = {"kind": "Pod", "namespace": namespace, "name": "absent"}
    return {
        WIDGETS.name: _spec("size", size=1),
        "endpoints": Case({}),
        "events": Case({"involvedObject": about, "message": "created"}, "message"),
        "limitranges": _spec(limits=[{"type": "Container", "max": {"cpu": "0.5"}}]),
        "nodes": _spec(unschedulable=True),
        "persistentvolumeclaims": _spec(**_VOLUME, resources={"requests": {"storage": "2Gi"}}),
        "persistentvolumes": _spec(
            "capacity/storage",
            ("2Mi", "3Mi", "4Mi"),
            **_VOLUME,
            capacity={"storage": "1Mi"},
            csi={"driver": _DRIVER, "volumeHandle": "absent"},
        ),
        "pods": Case({"spec": _POD["spec"]}, "spec/containers/0/image"),
        "podtemplates": Case({"template": _POD}, "template/spec/containers/0/image"),
        "replicationcontrollers": Case({"spec": {"replicas": 0, "template": _POD}}, _IMAGE),
        "resourcequotas": _spec("hard/pods", ("20", "30", "40"), hard={"pods": "10"}),
        "mutatingwebhookconfigurations.admissionregistration.k8s.io": Case({"webhooks": []}),
        "validatingwebhookconfigurations.admissionregistration.k8s.io": Case({"webhooks": []}),
        "validatingadmissionpolicies.admissionregistration.k8s.io": _spec(
            "validations/0/expression",
            ("1 < 2", "1 < 3", "1 < 4"),
            matchConstraints={"resourceRules": [_ABSENT_KIND]},
            validations=[{"expression": "true"}],
        ),
        "validatingadmissionpolicybindings.admissionregistration.k8s.io": Case(
            {"spec": {"policyName": "absent", "validationActions": ["Audit"]}}, "spec/policyName"
        ),
        "customresourcedefinitions.apiextensions.k8s.io": Case(
            {"spec": custom.definition(_SPROCKETS)["spec"]},
            "spec/names/shortNames",
            (["spa"], ["spb"], ["spc"]),
        ),
        # Without a service, the API server answers for the group itself.
        "apiservices.apiregistration.k8s.io": _spec(
            "versionPriority",
            group="local.example.com",
            version="v1",
            groupPriorityMinimum=1,
            versionPriority=1,
        ),
        "controllerrevisions.apps": Case({"data": {"a": 1}, "revision": 1}, "revision", _NUMBERS),
        "daemonsets.apps": Case(
            {"spec": {"selector": workload()["spec"]["selector"], "template": _POD}}, _IMAGE
        ),
        "statefulsets.apps": Case(workload(), _IMAGE),
        "horizontalpodautoscalers.autoscaling": _spec(
            "maxReplicas",
            maxReplicas=1,
            scaleTargetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"},
        ),
        "cronjobs.batch": _spec(
            "startingDeadlineSeconds", schedule="@yearly", suspend=True, jobTemplate=_JOB
        ),
        "certificatesigningrequests.certificates.k8s.io": _spec(
            request=_signing_request(), signerName="example.com/absent", usages=["client auth"]
        ),
        "leases.coordination.k8s.io": _spec("leaseDurationSeconds", leaseDurationSeconds=1),
        "endpointslices.discovery.k8s.io": Case(
            {"addressType": "IPv4", "endpoints": [], "ports": [{"port": 80}]},
            "ports/0/port",
            _NUMBERS,
        ),
        "events.events.k8s.io": Case(
            {
                "regarding": about,
                "eventTime": "2025-01-01T00:00:00.000000Z",
                "reportingController": "example.com/test",
                "reportingInstance": "test",
                "action": "Test",
                "reason": "Test",
                "type": "Normal",
            }
        ),
        "flowschemas.flowcontrol.apiserver.k8s.io": _spec(
            "matchingPrecedence", priorityLevelConfiguration={"name": "catch-all"}
        ),
        "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io": _spec(
            "limited/lendablePercent",
            type="Limited",
            limited={"nominalConcurrencyShares": 1, "limitResponse": {"type": "Reject"}},
        ),
        "ingressclasses.networking.k8s.io": _spec(controller="example.com/absent"),
        "ipaddresses.networking.k8s.io": _spec(
            parentRef={"group": "example.com", "resource": "absents", "name": "absent"}
        ),
        "networkpolicies.networking.k8s.io": Case(
            {"spec": {"podSelector": _NOBODY}}, "spec/podSelector/matchLabels/app"
        ),
        "servicecidrs.networking.k8s.io": _spec(cidrs=["2001:db8:1::/112"]),
        "runtimeclasses.node.k8s.io": Case({"handler": "absent"}),
        "poddisruptionbudgets.policy": _spec("minAvailable", minAvailable=1, selector=_NOBODY),
        "clusterrolebindings.rbac.authorization.k8s.io": _BINDING,
        "rolebindings.rbac.authorization.k8s.io": _BINDING,
        "roles.rbac.authorization.k8s.io": Case(
            {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]},
            "rules/0/verbs",
            (["list"], ["watch"], ["patch"]),
        ),
        "deviceclasses.resource.k8s.io": _spec(selectors=[{"cel": {"expression": "false"}}]),
        "resourceclaims.resource.k8s.io": _spec(**_CLAIM),
        "resourceclaimtemplates.resource.k8s.io": _spec(spec=_CLAIM),
        "resourceslices.resource.k8s.io": _spec(
            "pool/generation",
            driver=_DRIVER,
            allNodes=True,
            pool={"name": "empty", "generation": 1, "resourceSliceCount": 1},
        ),
        "priorityclasses.scheduling.k8s.io": Case({"value": 1}, "description"),
        "csidrivers.storage.k8s.io": _spec(attachRequired=False),
        "csinodes.storage.k8s.io": _spec(drivers=[]),
        "csistoragecapacities.storage.k8s.io": Case(
            {"storageClassName": "absent"}, "capacity", ("2Mi", "3Mi", "4Mi")
        ),
        "storageclasses.storage.k8s.io": Case(
            {"provisioner": _DRIVER}, "mountOptions", (["ro"], ["rw"], ["sync"])
        ),
        "volumeattachments.storage.k8s.io": _spec(
            attacher=_DRIVER, nodeName="absent", source={"persistentVolumeName": "absent"}
        ),
        "volumeattributesclasses.storage.k8s.io": Case(
            {"driverName": _DRIVER, "parameters": {"speed": "slow"}}
        ),
    }


# Kinds whose objects cannot be named freely.
NAMES = {
    "apiservices.apiregistration.k8s.io": "v1.local.example.com",
    "customresourcedefinitions.apiextensions.k8s.io": _SPROCKETS.name,
    "ipaddresses.networking.k8s.io": "192.0.2.1",
}
