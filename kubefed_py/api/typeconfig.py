"""FederatedTypeConfig: which kind is federated, and by which Federated* kind."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kubefed_py.api import names
from kubefed_py.api.config import PUSH_RECONCILER, ConfigSpec
from kubefed_py.api.model import FieldError, Model, Scope, Switch, is_subdomain
from kubefed_py.api.target_names import federated_name
from kubefed_py.objects import Json, Key, Resource

TYPE_CONFIGS = Resource(
    names.CORE_GROUP, names.VERSION, "federatedtypeconfigs", "FederatedTypeConfig"
)
NAMESPACES_TYPE = "namespaces"

_DNS_1035 = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_Running = Literal["Running", "NotRunning"]


class ApiResource(Model):
    """A type, as an API server serves it."""

    group: str | None = None
    """The API group. It is empty for the core group."""
    version: str
    """The API version, such as v1."""
    kind: str
    """The kind, such as Deployment."""
    plural_name: str | None = None
    """The name in URLs, such as deployments."""
    scope: Scope
    """Whether objects of the kind have a namespace."""

    @classmethod
    def of(cls, resource: Resource) -> "ApiResource":
        return cls(
            group=resource.group or None,
            version=resource.version,
            kind=resource.kind,
            plural_name=resource.plural,
            scope="Namespaced" if resource.namespaced else "Cluster",
        )


class HealthExpressions(Model):
    """CEL over a copy's top-level fields. The first of inProgress, failed and current decides."""

    current: str
    """A CEL expression that is true if the copy is healthy."""
    in_progress: str | None = None
    """A CEL expression that is true if the copy is still progressing."""
    failed: str | None = None
    """A CEL expression that is true if the copy has failed."""


class TypeConfigSpec(Model):
    """A type to propagate, and the Federated* type that wraps it."""

    target_type: ApiResource
    """The kind that members receive."""
    federated_type: ApiResource
    """The kind that users write on the host."""
    status_type: ApiResource | None = None
    """Only for Services: the kind in which their copies' status is collected."""
    propagation: Switch
    """Whether objects of the type are sent to members."""
    status_collection: Switch | None = None
    """Whether the copies' own status is collected on the host."""
    health: HealthExpressions | None = None
    """How to judge the health of the copies, in place of the usual conventions."""


class TypeConfigStatus(Model):
    """Whether the type is propagated, and if not, why."""

    observed_generation: int
    """The generation that this status describes."""
    propagation_controller: _Running
    """Whether the type is being propagated."""
    status_controller: _Running | None = None
    """Whether its copies' status is being collected."""
    message: str | None = None
    """Why the type is not running, or not working."""


@dataclass(frozen=True)
class FederatedType:
    """A FederatedTypeConfig with its defaults filled in and its rules checked."""

    target: Resource
    federated: Resource
    status: Resource | None = None
    propagates: bool = True
    collects_status: bool = False
    health: HealthExpressions | None = None

    @classmethod
    def read(cls, config: Json) -> "FederatedType":
        """Check a FederatedTypeConfig, or raise FieldError."""
        spec = TypeConfigSpec.parse(config.get("spec"))
        name = config["metadata"]["name"]
        plural, _, group = name.partition(".")
        target = _resolve(spec.target_type, "targetType", group, plural=plural)
        if target.name != name:
            raise FieldError("metadata.name", f"must be {target.name}, after its target type")
        federated = _resolve(spec.federated_type, "federatedType")
        status = None
        if spec.status_type:
            status = _resolve(spec.status_type, "statusType", federated.group, federated.version)
        result = cls(
            target,
            federated,
            status,
            propagates=spec.propagation == "Enabled",
            collects_status=spec.status_collection == "Enabled",
            health=spec.health,
        )
        # A namespaced wrapper around a cluster-scoped kind would let a tenant out of its fence.
        if federated.namespaced != (target.namespaced or result.is_namespace):
            scope = "Cluster" if federated.namespaced else "Namespaced"
            raise FieldError("spec.federatedType.scope", f"must be {scope} for {target.kind}")
        return result

    @classmethod
    def wrapping(
        cls, target: Resource, group: str = names.TYPES_GROUP, version: str = names.VERSION
    ) -> "FederatedType":
        """Return the conventional Federated* type for `target`."""
        namespaced = target.namespaced or target.name == NAMESPACES_TYPE
        plural, kind = f"federated{target.plural}", f"Federated{target.kind}"
        return cls(target, Resource(group, version, plural, kind, namespaced))

    @cached_property
    def name(self) -> str:
        return self.target.name

    @cached_property
    def is_namespace(self) -> bool:
        return self.name == NAMESPACES_TYPE

    def copy_key(self, key: Key, name: str) -> Key:
        """Return the key of the copies, named `name`, of the federated object `key`."""
        if self.is_namespace:
            return Key("", name)
        return key if name == key.name else Key(key.namespace, name)

    def federated_key(self, copy_key: Key) -> Key:
        """Return the key of the only federated object that a copy can belong to.

        It does belong to it only if that object's `copy_key` agrees.
        """
        namespace, name = copy_key
        if self.is_namespace:
            return Key(name, name)
        wrapper = federated_name(name)
        return copy_key if wrapper == name else Key(namespace, wrapper)

    def manifest(self, namespace: str) -> Json:
        """Return the FederatedTypeConfig that `read` reads as this type."""
        spec = TypeConfigSpec(
            target_type=ApiResource.of(self.target),
            federated_type=ApiResource.of(self.federated),
            status_type=ApiResource.of(self.status) if self.status else None,
            propagation="Enabled" if self.propagates else "Disabled",
            status_collection="Enabled" if self.collects_status else None,
            health=self.health,
        )
        return TYPE_CONFIGS.manifest(Key(namespace, self.name), spec=spec.to_json())


def plural_of(kind: str) -> str:
    """Return the plural that KubeFed guesses for a kind."""
    word = kind.lower()
    if word.endswith(("s", "x", "z", "o", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word.endswith("y") else f"{word}s"


def _resolve(
    given: ApiResource, field: str, group: str = "", version: str = "", plural: str = ""
) -> Resource:
    group, version = given.group or group, given.version or version
    plural = given.plural_name or plural or plural_of(given.kind)
    labels = {"version": version, "pluralName": plural, "kind": given.kind.lower()}
    for part, text in labels.items():
        if not _DNS_1035.fullmatch(text):
            raise FieldError(f"spec.{field}.{part}", "must be a letter, then letters, digits or -")
    if group and not is_subdomain(group):
        raise FieldError(f"spec.{field}.group", "must be a DNS name")
    if field != "targetType" and "." not in group:
        raise FieldError(f"spec.{field}.group", "must be a DNS name with a dot")
    return Resource(group, version, plural, given.kind, given.scope == "Namespaced")


def why_idle(kind: FederatedType, config: ConfigSpec, *, has_namespaces_type: bool) -> str | None:
    """Return why a valid FederatedTypeConfig is not acted on, or None if it is."""
    if not config.enables(PUSH_RECONCILER):
        return f"the feature gate {PUSH_RECONCILER} is Disabled in the KubeFedConfig"
    if not kind.propagates:
        return f"propagation is Disabled in the FederatedTypeConfig {kind.name}"
    if config.scope == "Namespaced" and not kind.target.namespaced:
        return f"{kind.target.kind} is cluster-scoped, and the KubeFedConfig's scope is Namespaced"
    if kind.target.namespaced and not has_namespaces_type:
        return f"namespaced types need the FederatedTypeConfig {NAMESPACES_TYPE}; create it"
    return None
