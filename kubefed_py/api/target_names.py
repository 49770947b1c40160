"""Copies whose names are no DNS names, and the names of the federated objects that wrap them."""

import base64
import hashlib
import re
from functools import lru_cache

from kubefed_py.api import names
from kubefed_py.api.model import is_subdomain
from kubefed_py.objects import Json, Key, dig

LONGEST_NAME = 1000
"""In bytes. Kubernetes sets no limit, but a name must fit in a URL."""

# Every other built-in kind, and every custom resource, needs a DNS name. Kinds, and their groups.
_TAKE_OTHER_NAMES = {
    "CertificateSigningRequest": "certificates.k8s.io",
    "ClusterTrustBundle": "certificates.k8s.io",
    "IPAddress": "networking.k8s.io",
    "PodDisruptionBudget": "policy",
    "ClusterRole": "rbac.authorization.k8s.io",
    "ClusterRoleBinding": "rbac.authorization.k8s.io",
    "Role": "rbac.authorization.k8s.io",
    "RoleBinding": "rbac.authorization.k8s.io",
}
# Derived names are stored, so these may never change. Together they fit in a label's value.
_LONGEST_SLUG = 30
_DIGEST_LENGTH = 32  # 160 bits
_DERIVED = re.compile(rf"[-a-z0-9]{{1,{_LONGEST_SLUG}}}-[a-z2-7]{{{_DIGEST_LENGTH}}}")


@lru_cache(maxsize=1024)  # each question about a copy starts here
def federated_name(name: str) -> str:
    """Return the name of the federated object whose copies have this name.

    That is the name itself if it is a DNS name, and otherwise one that is derived from it.
    """
    if is_subdomain(name):
        return name
    slug = "-".join(re.findall("[A-Za-z0-9]+", name)).lower()[:_LONGEST_SLUG].rstrip("-")
    digest = base64.b32encode(hashlib.sha256(_encoded(name)).digest()).decode().lower()
    return f"{slug or 'x'}-{digest[:_DIGEST_LENGTH]}"


def may_be_derived(name: str) -> bool:
    """Whether a federated object with this name could have copies with another."""
    return _DERIVED.fullmatch(name) is not None


def annotations_for(name: str) -> dict[str, str]:
    """Return the annotations that a federated object needs for its copies to have this name."""
    return {} if is_subdomain(name) else {names.TARGET_NAME_ANNOTATION: name}


def why_unusable(group: str | None, kind: str, name: str) -> str | None:
    """Return why no copy of this kind can have this name, or None. Without a group, any counts."""
    if is_subdomain(name):
        return None
    if kind not in _TAKE_OTHER_NAMES or group not in (None, _TAKE_OTHER_NAMES[kind]):
        return "a federated object needs a DNS name: lower-case letters, digits, '-' and '.'"
    if name in ("", ".", "..") or "/" in name or "%" in name:
        return "Kubernetes takes no name that is empty, '.' or '..', or has '/' or '%'; rename it"
    if len(_encoded(name)) > LONGEST_NAME:
        return f"a name may have at most {LONGEST_NAME} bytes; shorten it"
    return None


def recorded_name(obj: Json) -> str | None:
    """Return the name that a federated object's status gives for its copies."""
    return _if_its_own(obj, dig(obj, "status", "targetName"))


def real_name(obj: Json) -> str:
    """Return the name of a federated object's copies, by which commands show it."""
    annotated = dig(obj, "metadata", "annotations", names.TARGET_NAME_ANNOTATION)
    return recorded_name(obj) or _if_its_own(obj, annotated) or str(dig(obj, "metadata", "name"))


def real_key(obj: Json) -> Key:
    """Return a federated object's namespace, and its `real_name`."""
    return Key.of(obj)._replace(name=real_name(obj))


def answers_to(obj: Json, name: str) -> bool:
    """Whether `name` is the federated object's own, or that of its copies."""
    return name in (obj["metadata"]["name"], real_name(obj))


def _if_its_own(obj: Json, name: object) -> str | None:
    """Return `name` if copies with that name would belong to this federated object."""
    if isinstance(name, str) and federated_name(name) == dig(obj, "metadata", "name"):
        return name
    return None


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")  # an argument need not be valid UTF-8
