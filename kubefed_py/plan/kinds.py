"""The little that is special about particular kinds."""

import base64

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.objects import Json, Resource, dig, group_of, maps_in
from kubefed_py.plan import pointers
from kubefed_py.plan.pointers import Pointer

SCALABLE = ("deployments.apps", "replicasets.apps", "statefulsets.apps", "replicationcontrollers")
REPLICAS: Pointer = ("spec", "replicas")
PULL_SECRETS = "imagePullSecrets"

# In autoscaling/v1, these hold the parts of the spec that only later versions have fields for.
SPEC_ANNOTATIONS = tuple(f"autoscaling.alpha.kubernetes.io/{n}" for n in ("behavior", "metrics"))

# What a member allocates or binds. It stays even when the template stops naming it.
_ALLOCATED: dict[str, tuple[Pointer, ...]] = {
    "services": (("spec", "clusterIP"), ("spec", "clusterIPs"), ("spec", "healthCheckNodePort")),
    "persistentvolumeclaims": (("spec", "volumeName"), ("spec", "storageClassName")),
    "persistentvolumes": (("spec", "claimRef"),),
    "pods": (("spec", "nodeName"),),
    "namespaces": (("spec", "finalizers"),),
}
_JOB_LABELS = [
    f"{prefix}{name}"
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("controller-uid", "job-name")
]


_CA_BUNDLE_HOLDERS = {
    "mutatingwebhookconfigurations.admissionregistration.k8s.io": "/webhooks/*/clientConfig",
    "validatingwebhookconfigurations.admissionregistration.k8s.io": "/webhooks/*/clientConfig",
    "customresourcedefinitions.apiextensions.k8s.io": "/spec/conversion/webhook/clientConfig",
    "apiservices.apiregistration.k8s.io": "/spec",
}
_CERTIFICATE_KEYS = ("tls.crt", "tls.key", "ca.crt")
FINISHING = {
    ("", "Pod"),
    ("batch", "Job"),
    ("argoproj.io", "Workflow"),
    ("jobset.x-k8s.io", "JobSet"),
    ("tekton.dev", "PipelineRun"),
    ("tekton.dev", "TaskRun"),
}
"""The groups and kinds whose objects are meant to finish."""


def allocated_fields(target: Resource) -> tuple[Pointer, ...]:
    """Return the fields in which a member allocates or binds something, such as an IP address."""
    return _ALLOCATED.get(target.name, ())


def injected_fields(target: Resource, manifest: Json) -> list[Pointer]:
    """Return the fields that Kubernetes or a well-known controller fills in, often only once."""
    if holders := _CA_BUNDLE_HOLDERS.get(target.name):
        return [(*each, "caBundle") for each in pointers.expand(pointers.parse(holders), manifest)]
    match target.name:
        case "jobs.batch":
            labels = (("spec", "template", "metadata", "labels", name) for name in _JOB_LABELS)
            return [("spec", "selector"), *labels]
        case "secrets" if manifest.get("type") == "kubernetes.io/service-account-token":
            return [("data", key) for key in ("token", "ca.crt", "namespace")]
        case "secrets":
            return [("data", k) for k in _CERTIFICATE_KEYS if dig(manifest, "data", k) is not None]
        case "serviceaccounts":
            return [("secrets",)]
        case "clusterroles.rbac.authorization.k8s.io" if manifest.get("aggregationRule"):
            return [("rules",)]
        case "ingresses.networking.k8s.io":
            return [("spec", "ingressClassName")]
    return []


def admitted_fields(target: Resource, manifest: Json, live: Json) -> list[Pointer]:
    """Return the lists to which admission has only added, and from which no update may take."""
    if target.name != "pods":
        return []
    tolerated = maps_in(dig(live, "spec", "tolerations"))
    wanted = maps_in(dig(manifest, "spec", "tolerations"))
    has_all = tolerated and all(each in tolerated for each in wanted)
    return [("spec", "tolerations")] if has_all else []


def keeps_unowned_fields(live: Json) -> bool:
    """Whether admission has added much that nobody owns, and no update may take it away."""
    return bool(live["kind"] == "Pod")


def shares_pull_secrets(target: Resource) -> bool:
    """Whether members' controllers add to its `imagePullSecrets`, which is owned as one field."""
    return target.name == "serviceaccounts"


def has_members_values(target: Resource) -> bool:
    """Whether a copy may hold values of the member's that an apply of ours would take away."""
    return target.name == "services" or shares_pull_secrets(target)


def is_placeholder(value: object) -> bool:
    """Whether a value asks the member for one. Kubebuilder writes a newline in base64 for that."""
    return value in (None, "", "Cg==")


def may_be_empty(obj: Json, pointer: Pointer) -> bool:
    """Whether an empty string here is a value, and not a placeholder."""
    if pointer[0] in ("data", "binaryData"):
        return obj["kind"] != "Secret" or pointer[-1] not in _CERTIFICATE_KEYS
    return pointer[-1] == "value" or pointer[-2:-1] in (("labels",), ("annotations",))


def is_scaled(live: Json) -> bool:
    """Whether `spec.replicas` is a count of what runs, and not just a field of that name."""
    counts = (dig(live, "status", name) for name in ("replicas", "readyReplicas"))
    return group_of(live) in ("", "apps") or any(isinstance(count, int) for count in counts)


def cannot_become(live: Json, manifest: Json) -> str | None:
    """Return why `live` cannot be changed into `manifest`, where the server would not say so."""
    wanted = manifest.get("spec")
    is_headless = live["kind"] == "Service" and dig(live, "spec", "clusterIP") == "None"
    names_address = dig(wanted, "clusterIP") or dig(wanted, "clusterIPs")
    if is_headless and not names_address and dig(wanted, "type") != "ExternalName":
        return "spec.clusterIP: is immutable, and the Service is headless; set it to None"
    if ownerless_fields(live) and _requested(live) != _requested(manifest):
        return "spec: is immutable, and the server would ignore the change"
    return None


def _requested(request: Json) -> list[object]:
    """Return the part of a CertificateSigningRequest's spec that the server does not fill in."""
    pem = "".join(str(dig(request, "spec", "request")).split())
    rest = ("signerName", "usages", "expirationSeconds")
    return [pem, *(dig(request, "spec", field) or None for field in rest)]


def ownerless_fields(manifest: Json) -> tuple[str, ...]:
    """Return the top-level fields that have no recorded owner, as the server ignores edits."""
    group = str(manifest.get("apiVersion")).partition("/")[0]
    is_request = manifest.get("kind") == "CertificateSigningRequest"
    return ("spec",) if is_request and group == "certificates.k8s.io" else ()


def normalize(target: Resource, manifest: Json) -> None:
    """Respell, in place, what server-side apply would otherwise track wrongly."""
    match target.name:
        case "secrets":
            _encode_string_data(manifest)
        case "services":
            _drop_empty(manifest.get("spec"), "clusterIP", "clusterIPs", "healthCheckNodePort")
            for port in maps_in(dig(manifest, "spec", "ports")):
                _drop_empty(port, "nodePort")
        case "serviceaccounts":
            _drop_empty(manifest, "secrets")
        case "clusterroles.rbac.authorization.k8s.io" if manifest.get("aggregationRule"):
            manifest.pop("rules", None)


def drop_generated_selector(obj: Json) -> None:
    """Remove a Job's selector in place if the server made it. It holds the UID of that one Job."""
    if (group_of(obj), obj["kind"]) != ("batch", "Job") or dig(obj, "spec", "manualSelector"):
        return
    if dig(obj, "spec", "selector"):
        del obj["spec"]["selector"]
        for holder in (obj, dig(obj, "spec", "template")):
            if isinstance(labels := dig(holder, "metadata", "labels"), dict):
                for label in _JOB_LABELS:
                    labels.pop(label, None)


def _encode_string_data(secret: Json) -> None:
    # The server stores only `data`. Owning `stringData` would hide edits and keep dropped keys.
    plain, data = secret.pop("stringData", None) or {}, secret.get("data") or {}
    if not isinstance(plain, dict) or not isinstance(data, dict):
        raise InvalidError("data and stringData must be maps")
    for name, value in plain.items():
        if not isinstance(value, str | None):
            raise FieldError(f"stringData.{name}", "must be a string; put it in quotes")
        data[name] = base64.b64encode((value or "").encode()).decode()
    if data:
        secret["data"] = data


def _drop_empty(node: object, *fields: str) -> None:
    """Remove empty `fields`. They ask the member to choose, and owning them would undo that."""
    if isinstance(node, dict):
        for field in fields:
            if not node.get(field):
                node.pop(field, None)


def may_finish(target: Resource) -> bool:
    """Whether objects of this type run to an end, as a Job does."""
    return (target.group, target.kind) in FINISHING
