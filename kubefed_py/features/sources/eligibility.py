"""Which of the host's Secrets and ConfigMaps may be sources."""

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.fields.ownership import is_source
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.sources import Source, unavailable

SELECTOR = f"{names.SOURCE_LABEL}=true"

_HELMS = "Helm's record of a release"
_ROLLOUTS = "a rollout's record or revision"
_CREDENTIALS = "a member's credentials"
_REFUSED_TYPES = {
    "kubernetes.io/service-account-token": "a ServiceAccount's token",
    "bootstrap.kubernetes.io/token": "a bootstrap token",
    "helm.sh/release.v1": _HELMS,
    "kubefed.io/record": _ROLLOUTS,
    "kubefed.io/revision": _ROLLOUTS,
}


def read(target: Resource, key: Key, obj: Json | None) -> Source | Condition:
    """Return the host's object as a source, or why it is none."""
    if obj is None or not is_source(obj):
        return missing(target, key)
    if what := never_served(obj):
        return _refused(target, key, what)
    if "deletionTimestamp" in obj["metadata"]:
        why = "is being deleted; create it again once it has gone"
        return unavailable(Code.WAITING_FOR_SOURCE, target, key, why)
    return Source.read(obj)


def missing(target: Resource, key: Key) -> Condition:
    """Return what to say of a source that is absent or unlabelled. A watch sees no difference."""
    why = f"is not on the host, or lacks the label {SELECTOR}; create it, or label it"
    return unavailable(Code.WAITING_FOR_SOURCE, target, key, why)


def credentials_of(cluster: Json, _: Key | None = None) -> Key:
    """Return the key of the Secret that a KubeFedCluster names."""
    return Key(Key.of(cluster).namespace, str(dig(cluster, "spec", "secretRef", "name") or ""))


def holds_credentials(target: Resource, key: Key) -> Condition:
    """Return what to say of a Secret that a KubeFedCluster names."""
    return _refused(target, key, _CREDENTIALS)


def never_served(obj: Json) -> str | None:
    """Return what the object is, if that must not leave the host whatever its labels say."""
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    if names.RECORD_LABEL in labels or names.REVISION_LABEL in labels:
        return _ROLLOUTS
    if metadata["name"].startswith("sh.helm.release."):  # its ConfigMaps have no type
        return _HELMS
    return _REFUSED_TYPES.get(str(obj.get("type")))


def _refused(target: Resource, key: Key, what: str) -> Condition:
    why = f"holds {what}, which is never served; name another"
    return unavailable(Code.SOURCE_REFUSED, target, key, why)
