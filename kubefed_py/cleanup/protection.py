"""What no policy may delete or read, as far as one object or call can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kubefed_py.api import names
from kubefed_py.cleanup.calls import Right
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.fields import ownership
from kubefed_py.kube.builtin import ROLE_BINDINGS, ROLES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.objects import Json, Key, Resource, dig

_KUBERNETES_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")
# Each would take objects in system namespaces with it.
_KINDS = (
    "nodes",
    "customresourcedefinitions.apiextensions.k8s.io",
    "apiservices.apiregistration.k8s.io",
)
# KubeFed's own `join` left no mark on what it created.
_JOINED_PREFIX = "kubefed-controller-manager:"
_UNMANAGED = {names.MANAGED_LABEL: "false"}
_ACCESS_KINDS = frozenset(each.name for each in (SECRETS, SERVICE_ACCOUNTS, ROLES, ROLE_BINDINGS))


class SystemNamespaceUse(Enum):
    """What the control plane's namespace holds in one cluster."""

    SYSTEM = auto()
    """Nothing of users'."""
    COPIES = auto()
    """Users' workloads too: this is a member, under the scope Namespaced."""
    FEDERATED = auto()
    """Users' federated objects too: this is a host, under the scope Namespaced."""


@dataclass(frozen=True)
class Protection:
    """The rules for which objects of one cluster no policy may delete."""

    system_namespace: str
    type_configs: Sequence[Json] = ()
    """As they are stored. One that has become invalid still has its objects and copies."""
    use: SystemNamespaceUse = SystemNamespaceUse.SYSTEM
    takes_federated: bool = False
    """The policy says `host: true`. No other may delete what reaches into every member."""

    @property
    def held_kinds(self) -> set[str]:
        """The types of our copies, and of what `join` puts in a namespace."""
        return {Key.of(config).name for config in self.type_configs} | _ACCESS_KINDS

    def labels_to_list(self, resource: Resource) -> dict[str, str]:
        """Return the labels that narrow a search for protected objects of this type.

        An object of any type can be unmanaged. With no configs, any type may have copies too.
        """
        if self.is_federated(resource):
            return _UNMANAGED if self.takes_federated else {}
        return _UNMANAGED if self.type_configs and resource.name not in self.held_kinds else {}

    def is_federated(self, resource: Resource) -> bool:
        """Whether this is a type of ours, or a federated type of another group."""
        wrappers = (dig(config, "spec", "federatedType") for config in self.type_configs)
        return names.is_our_group(resource.group) or any(
            dig(each, "kind") == resource.kind and dig(each, "group") == resource.group
            for each in wrappers
        )

    def covers(self, resource: Resource, obj: Json) -> bool:
        """Whether the object itself is protected, whatever it holds or owns."""
        key = Key.of(obj)
        if (
            resource.name in _KINDS
            or ownership.managed_label(obj) in ("true", "false")
            or ownership.was_ours(obj)
            or dig(obj, "metadata", "annotations", names.JOINED_ANNOTATION) is not None
            or key.name.startswith(_JOINED_PREFIX)
        ):
            return True
        if not self.takes_federated and (
            self.is_federated(resource) or dig(obj, "metadata", "labels", names.REVISION_LABEL)
        ):
            return True
        if resource.name == "namespaces":
            return key.name in (*self._system, "default")
        if self.use is SystemNamespaceUse.SYSTEM or key.namespace != self.system_namespace:
            return key.namespace in self._system
        if self.use is SystemNamespaceUse.FEDERATED:
            return resource.group == names.CORE_GROUP or not resource.kind.startswith("Federated")
        return resource.name in _ACCESS_KINDS or key.name == names.STAMP_NAME

    def check_call(self, right: Right) -> None:
        """Raise for a read of Secrets that may include members' credentials.

        The controller's own account may read those, so its rights are no bound.
        """
        is_secret = (right.group, right.resource) == ("", "secrets")
        if is_secret and right.namespace in ("", *self._system):
            raise PolicyEvaluationError(
                "a call may not read Secrets in system namespaces; name another one"
            )

    @property
    def _system(self) -> tuple[str, ...]:
        return (*_KUBERNETES_NAMESPACES, self.system_namespace)
