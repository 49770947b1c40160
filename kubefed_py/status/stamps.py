"""Who may write to a member. It belongs to one host, under one name, and can be paused."""

from collections.abc import Container
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.model import Scope
from kubefed_py.objects import Json, Key, dig
from kubefed_py.status.outcome import Outcome


class Stamp(NamedTuple):
    """The host and name that a member belongs to, as a ConfigMap in the member records them."""

    host: str
    """The UID of the host's KubeFedConfig. A host restored from a backup has another."""
    member: str

    @classmethod
    def read(cls, config_map: Json) -> "Stamp":
        return cls(*(dig(config_map, "data", field) or "" for field in cls._fields))


def stamp_key(scope: Scope, system_namespace: str) -> Key:
    """Return where a member keeps its stamp."""
    # Two hosts must meet in one place, whatever their own namespaces are called.
    return Key("kube-system" if scope == "Cluster" else system_namespace, names.STAMP_NAME)


def is_paused(obj: Json | None) -> bool:
    """Whether a KubeFedCluster or the KubeFedConfig is annotated as paused."""
    return bool(dig(obj, "metadata", "annotations", names.PAUSED_ANNOTATION) == "true")


def is_second_name(ours: Stamp, found: Stamp, joined: Container[str]) -> bool:
    """Whether the stamp shows that this host has the cluster as a member by another name."""
    return found.member != ours.member and (found.host == ours.host or found.member in joined)


def restriction(
    ours: Stamp, found: Stamp | None, *, paused: bool, joined: Container[str] = ()
) -> Outcome | None:
    """Return why a member is only read, or None if we may write to it.

    `found` is None if the member does not let us keep a stamp.
    """
    if paused:
        return Outcome(Code.PAUSED, "is paused; run `kubefedctl resume`")
    if not ours.host:
        return Outcome(Code.NOT_CLAIMED, "is only read, since the host has lost its KubeFedConfig")
    if found is None or found == ours:
        return None
    cure = f"run `kubefedctl claim {ours.member}`"
    if is_second_name(ours, found, joined):
        why = f"is the same cluster as the member {found.member}; unjoin one name, or {cure}"
    else:
        why = f"belongs to another host, or to this one before a restore; to take it over, {cure}"
    return Outcome(Code.NOT_CLAIMED, why)
