"""What enabling a kind would write, and whether it may. `enable` and delivery both ask here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.targets import Target
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import Served
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.objects import Json, Key, Resource, dig

_OUR_GROUPS = (*names.TYPES_GROUPS, names.CORE_GROUP, *names.LEGACY_GROUPS)
# `extensions`, with each group that took over its kinds. Both names lead to the same objects.
_TWIN_GROUPS = [{"extensions", group} for group in ("apps", "networking.k8s.io", "policy")]
_PROTECTED_SUFFIXES = (".k8s.io", ".kubernetes.io")
_OTHER_GROUP = "pass --federated-group with another group, such as types.example.com"


class NameTakenError(KubeFedError):
    """Another kind has one of the Federated* kind's names, so it needs another group."""


class Enabling(NamedTuple):
    """A type to enable, which has passed every check."""

    kind: FederatedType
    crd: Json
    has_crd: bool
    """Whether the host has that CRD already."""


@dataclass
class EnablingPlanner:
    """Checks each kind against what the host has, and against the kinds that came before it."""

    client: Client
    enabled: Iterable[FederatedType]
    served: list[Served]
    planned: dict[str, Enabling] = field(default_factory=dict)
    """By the type's name."""

    async def add(
        self, target: Target, group: str | None = None, version: str | None = None
    ) -> Enabling:
        """Return what enabling the kind takes, or raise with the cure.

        Without a `group`, it keeps the one that it has, or gets the first in which it fits.
        """
        if current := next((t for t in self._types() if t.name == target.resource.name), None):
            group, version = group or current.federated.group, version or current.federated.version
        fitting, refusals = [], []
        for each in [group] if group else names.TYPES_GROUPS:
            try:
                fitting.append(await self._check(target, each, version or names.VERSION))
            except NameTakenError as error:
                refusals.append(error)
        if not fitting:
            raise refusals[0]
        # A CRD that has outlived `disable` may still hold objects.
        chosen = max(fitting, key=lambda each: each.has_crd)
        self.planned[chosen.kind.name] = chosen
        return chosen

    def _types(self) -> list[FederatedType]:
        return [*self.enabled, *(each.kind for each in self.planned.values())]

    async def _check(self, target: Target, group: str, version: str) -> Enabling:
        kind, crd = type_and_crd(target, group, version)
        for other in self._types():
            _check_no_conflict(kind, other)
        coming = (_as_served(each) for each in self.planned.values())
        _check_names_are_free(kind, crd, [*self.served, *coming])
        if installed := await self._installed(kind.federated):
            if "deletionTimestamp" in installed["metadata"]:
                raise KubeFedError(f"{CRDS.kind} {Key.of(crd)} is being deleted; retry once gone")
            in_use = any(each.name == kind.name for each in self.enabled)
            _check_reusable(kind, installed, in_use=in_use)
        return Enabling(kind, crd, installed is not None)

    async def _installed(self, federated: Resource) -> Json | None:
        try:
            return await self.client.find(CRDS, Key("", federated.name))
        except ForbiddenError:  # a preview needs no such right, unless there is a CRD to judge
            if any(each.resource.name == federated.name for each in self.served):
                raise
            return None


def type_and_crd(target: Target, group: str, version: str) -> tuple[FederatedType, Json]:
    """Return the federated type of a kind in this group and version, and its CRD."""
    resource = target.resource
    if resource.group in _OUR_GROUPS and resource.kind.startswith("Federated"):
        raise _already_federated(resource)
    kind = FederatedType.wrapping(resource, group, version)
    try:
        FederatedType.read(kind.manifest(names.SYSTEM_NAMESPACE))
    except InvalidError as error:
        raise KubeFedError(
            f"{resource.name} cannot be federated as {kind.federated.name} "
            f"{kind.federated.version}: {error}; check --federated-group and --federated-version"
        ) from None
    crd = federated_crd(kind.federated, target.traits)
    annotations = crd["metadata"].setdefault("annotations", {})
    if wrapped_by(crd) != kind.name:
        annotations[names.TARGET_ANNOTATION] = kind.name
    if f".{kind.federated.group}".endswith(_PROTECTED_SUFFIXES):  # or the server refuses the CRD
        annotations.setdefault("api-approved.kubernetes.io", "unapproved, predates API review")
    if not annotations:
        del crd["metadata"]["annotations"]
    return kind, crd


def wrapped_by(crd: Json) -> str | None:
    """Return the name of the type that a Federated* CRD was made for, if that is known."""
    default = (kind.name for kind in DEFAULT_TYPES if kind.federated.name == Key.of(crd).name)
    return dig(crd, "metadata", "annotations", names.TARGET_ANNOTATION) or next(default, None)


def _as_served(enabling: Enabling) -> Served:
    resource = enabling.kind.federated
    short_names = tuple(enabling.crd["spec"]["names"].get("shortNames", ()))
    return Served(resource, resource.kind.lower(), short_names, frozenset(), preferred=True)


def _already_federated(target: Resource) -> KubeFedError:
    return KubeFedError(
        f"{target.kind} is a kind of the control plane itself, and cannot be federated; "
        "name the kind that members should receive"
    )


def _check_no_conflict(kind: FederatedType, other: FederatedType) -> None:
    """Raise if `kind` cannot be enabled while `other` is."""
    ours, theirs = kind.federated, other.federated
    groups = {kind.target.group, other.target.group}
    if other.name == kind.name:
        if ours != theirs:
            raise KubeFedError(
                f"{kind.name} is already federated as {theirs.name} {theirs.version}, which "
                f"cannot change; keep it with --federated-group {theirs.group} "
                f"--federated-version {theirs.version}, or run `kubefedctl disable {kind.name}`"
            )
    elif theirs.name == kind.target.name:
        raise _already_federated(kind.target)
    elif kind.target.plural == other.target.plural and groups in _TWIN_GROUPS:
        raise KubeFedError(
            f"{kind.name} is already enabled under its other name; "
            f"run `kubefedctl disable {other.name}` first"
        )
    elif theirs.name == ours.name:
        raise NameTakenError(f"the CRD {ours.name} is used by {other.name}; {_OTHER_GROUP}")


def _check_names_are_free(kind: FederatedType, crd: Json, served: list[Served]) -> None:
    """Raise if another kind has one of the CRD's names. The server would never serve it."""
    ours = kind.federated
    wanted = {ours.plural, ours.kind.lower(), *crd["spec"]["names"].get("shortNames", ())}
    for other in served:
        is_sibling = other.resource.group == ours.group and other.resource.plural != ours.plural
        if is_sibling and (taken := wanted & other.names):
            raise NameTakenError(
                f"the name {min(taken)} is taken by {other.resource.name}; {_OTHER_GROUP}"
            )


def _check_reusable(kind: FederatedType, installed: Json, *, in_use: bool) -> None:
    """Raise if the objects of a CRD that outlived `disable` would come to mean another kind."""
    ours, spec = kind.federated, installed["spec"]
    owner = wrapped_by(installed)
    if owner not in (None, kind.name) and not in_use:
        raise NameTakenError(
            f"the CRD {ours.name} was made for {owner}; {_OTHER_GROUP}, "
            f"or run `kubefedctl disable {owner} --delete-crd`"
        )
    if (spec["names"]["kind"], spec["scope"] == "Namespaced") != (ours.kind, ours.namespaced):
        raise NameTakenError(f"the CRD {ours.name} has another kind or scope; {_OTHER_GROUP}")
    versions = [each["name"] for each in spec["versions"]]
    if versions != [ours.version]:
        raise KubeFedError(
            f"the CRD {ours.name} has version {', '.join(versions)}, not just {ours.version}; "
            f"keep its version with --federated-version, or {_OTHER_GROUP}"
        )
