import copy

import pytest

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.federate.references import PodReference, references
from kubefed_py.federate.wrapping import reason_to_skip, wrap
from kubefed_py.objects import Resource

BOUND = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}
JOB_LABELS = {"app": "a", "job-name": "a", "batch.kubernetes.io/controller-uid": "1"}
SELECTOR = {"selector": {"matchLabels": {"a": "b"}}}
HEADLESS = {"spec": {"clusterIP": "None", "clusterIPs": ["None"]}}
MOUNTABLE = {"secrets": [{"name": "a"}]}
FINALIZED = {"spec": {"finalizers": ["kubernetes", "example.com/backup"]}}
HELMS = {
    "labels": {"app.kubernetes.io/managed-by": "Helm"},
    "annotations": {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "b"},
}
TEMPLATES = {
    "only the user's metadata stays": (
        "ConfigMap",
        {
            "metadata": {
                "uid": "1",
                "finalizers": ["a/b"],
                "labels": {"app": "a", "kubefed.io/managed": "true"},
                "annotations": {"team": "a", "deployment.kubernetes.io/revision": "2"},
            },
            "data": {"status": "up"},
            "status": {"a": 1},
        },
        {
            "metadata": {"labels": {"app": "a"}, "annotations": {"team": "a"}},
            "data": {"status": "up"},
        },
    ),
    "headless stays headless": ("Service", HEADLESS, HEADLESS),
    "a person's Secrets stay": ("ServiceAccount", MOUNTABLE, MOUNTABLE),
    "the server's finalizer goes": (
        "Namespace",
        {"spec": {"finalizers": ["kubernetes"]}},
        {"spec": {}},
    ),
    "a person's finalizer stays": ("Namespace", FINALIZED, FINALIZED),
    "Helm can manage the copy again": (
        "ConfigMap",
        {"metadata": {"uid": "1", **HELMS}},
        {"metadata": HELMS},
    ),
    "a binding goes": (
        "PersistentVolumeClaim",
        {"metadata": BOUND, "spec": {"volumeName": "pv"}},
        {"spec": {}},
    ),
    "a chosen volume stays": (
        "PersistentVolumeClaim",
        {"spec": {"volumeName": "pv"}},
        {"spec": {"volumeName": "pv"}},
    ),
    "a generated selector goes": (
        "Job",
        {"spec": {**SELECTOR, "template": {"metadata": {"labels": JOB_LABELS}}}},
        {"spec": {"template": {"metadata": {"labels": {"app": "a"}}}}},
    ),
    "a manual selector stays": (
        "Job",
        {"spec": {**SELECTOR, "manualSelector": True}},
        {"spec": {**SELECTOR, "manualSelector": True}},
    ),
    "a scheduled node goes": (
        "Pod",
        {"metadata": {"uid": "1"}, "spec": {"nodeName": "n"}},
        {"spec": {}},
    ),
}


def build(kind, metadata=None, **fields):
    version = "batch/v1" if kind == "Job" else "v1"
    metadata = {"name": "a", **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name):
    kind, fields, expected = TEMPLATES[name]
    obj = build(kind, **fields)
    before = copy.deepcopy(obj)
    wrapped = wrap(FederatedType.wrapping(Resource("", "v1", f"{kind.lower()}s", kind)), obj, print)
    assert wrapped["spec"]["template"] == expected
    assert obj == before


@pytest.mark.parametrize(
    ("obj", "reason"),
    [
        (build("Pod", {"ownerReferences": [{"kind": "Job", "name": "j"}]}), "owned by Job j"),
        (build("Secret", type="kubernetes.io/service-account-token"), "token"),
        (build("Secret", {"labels": {"kubefed.io/revision-of": "1"}}), "revision"),
        (build("Secret", {"name": "sh.helm.release.v1.a.v1", "labels": {"owner": "helm"}}), "Helm"),
        (build("Secret", {"labels": {"owner": "helm"}}), None),
        (build("ConfigMap", {"name": "kube-root-ca.crt"}), "its own"),
        (build("Pod", {"ownerReferences": [{"kind": "string"}]}), None),
        (build("Secret", type="Opaque"), None),
        (build("Pod", {"annotations": {"helm.sh/hook": "Test, pre-delete"}}), "pre-delete, test"),
        (build("Pod", {"annotations": {"helm.sh/hook": "pre-install,pre-rollback"}}), None),
    ],
)
def test_what_is_skipped(obj, reason):
    assert reason in reason_to_skip(obj) if reason else reason_to_skip(obj) is None


POD = {
    "serviceAccountName": "account",
    "imagePullSecrets": [{"name": "pull"}],
    "volumes": [
        {"configMap": {"name": "files", "optional": True}},
        {"secret": {"secretName": "tls"}},
        {"persistentVolumeClaim": {"claimName": "data"}},
        {"projected": {"sources": [{"secret": {"name": "extra", "optional": True}}]}},
        {"csi": {"nodePublishSecretRef": {"name": "csi"}}},
        "junk",
    ],
    "initContainers": [{"envFrom": [{"configMapRef": {"name": "files"}}]}],
    "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "db"}}}, {"value": "x"}]}],
}


@pytest.mark.parametrize(
    "workload",
    [
        build("Pod", spec=POD),
        build("Job", spec={"template": {"spec": POD}}),
        build("CronJob", spec={"jobTemplate": {"spec": {"template": {"spec": POD}}}}),
    ],
    ids=lambda obj: obj["kind"],
)
def test_references(workload):
    assert sorted(references(workload)) == [
        PodReference("ConfigMap", "files"),
        PodReference("PersistentVolumeClaim", "data"),
        PodReference("Secret", "csi"),
        PodReference("Secret", "db"),
        PodReference("Secret", "extra", optional=True),
        PodReference("Secret", "pull"),
        PodReference("Secret", "tls"),
        PodReference("ServiceAccount", "account"),
    ]


def test_the_default_account_is_no_dependency():
    assert references(build("Pod", spec={"serviceAccountName": "default"})) == []
