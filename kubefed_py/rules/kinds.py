"""The little that is special about particular kinds."""

import base64
from collections.abc import Callable

from kubefed_py.api.model import InvalidError
from kubefed_py.objects import Json, Resource, dig, group_of

# What a member allocates or binds. Whoever seems to own these, we never take them away.
_MEMBERS_OWN: dict[str, tuple[tuple[str, ...], ...]] = {
    "services": (("spec", "clusterIP"), ("spec", "clusterIPs"), ("spec", "healthCheckNodePort")),
    "serviceaccounts": (("secrets",),),
    "persistentvolumeclaims": (("spec", "volumeName"), ("spec", "storageClassName")),
    "persistentvolumes": (("spec", "claimRef"),),
    "namespaces": (("spec", "finalizers"),),
}


_JOB_LABELS = [
    f"{prefix}{name}"
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("controller-uid", "job-name")
]


def members_own_fields(target: Resource) -> tuple[tuple[str, ...], ...]:
    return _MEMBERS_OWN.get(target.name, ())


def ownerless_fields(manifest: Json) -> tuple[str, ...]:
    """Top-level fields for which the server records no owner, since it ignores edits to them."""
    group = str(manifest.get("apiVersion")).partition("/")[0]
    is_request = (group, manifest.get("kind")) == (
        "certificates.k8s.io",
        "CertificateSigningRequest",
    )
    return ("spec",) if is_request else ()


def normalize(target: Resource, manifest: Json) -> None:
    """Respell, in place, what server-side apply would otherwise track wrongly."""
    if respell := _NORMALIZERS.get(target.name):
        respell(manifest)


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


def _secret(secret: Json) -> None:
    # The server stores only `data`. Owning `stringData` would hide edits and keep dropped keys.
    plain, data = secret.pop("stringData", None) or {}, secret.get("data") or {}
    if not isinstance(plain, dict) or not isinstance(data, dict):
        raise InvalidError("data and stringData must be maps")
    for name, value in plain.items():
        if not isinstance(value, str | None):
            raise InvalidError(f"stringData.{name}: must be a string; put it in quotes")
        data[name] = base64.b64encode((value or "").encode()).decode()
    if data:
        secret["data"] = data


def _service(service: Json) -> None:
    _drop_empty(service.get("spec"), "clusterIP", "clusterIPs", "healthCheckNodePort")
    ports = dig(service, "spec", "ports")
    for port in ports if isinstance(ports, list) else []:
        _drop_empty(port, "nodePort")


def _cluster_role(role: Json) -> None:
    if role.get("aggregationRule"):
        role.pop("rules", None)


def _drop_empty(node: object, *fields: str) -> None:
    """An empty value asks the member to choose. Owning it would start a fight over the choice."""
    if isinstance(node, dict):
        for field in fields:
            if not node.get(field):
                node.pop(field, None)


_NORMALIZERS: dict[str, Callable[[Json], None]] = {
    "secrets": _secret,
    "services": _service,
    "serviceaccounts": lambda account: _drop_empty(account, "secrets"),
    "clusterroles.rbac.authorization.k8s.io": _cluster_role,
}
