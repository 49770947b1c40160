"""What a FederatedNamespace allows the objects in it."""

from kubefed_py.api import names
from kubefed_py.api.codes import Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Json, Key
from kubefed_py.plan.federated import read_placement
from kubefed_py.plan.placement import Placement

NamespacePlacement = Placement | Condition | None
"""The members that a namespace allows, or why that is not known. None allows all."""


def read_namespace_placement(
    name: str, federated_namespace: Json | None, *, required: bool
) -> NamespacePlacement:
    """Return what a namespace allows. If `required`, it must have a FederatedNamespace."""
    if federated_namespace is None or "deletionTimestamp" in federated_namespace["metadata"]:
        message = (
            f"namespace {name} is not federated, so this object is not propagated; "
            f"create a FederatedNamespace named {name} in it"
        )
        return Condition(Reason.NAMESPACE_NOT_FEDERATED, message) if required else None
    placement = read_placement(federated_namespace)
    return in_namespace(placement, name) if isinstance(placement, Condition) else placement


def gives_only_placement(kind: FederatedType, key: Key, system_namespace: str) -> bool:
    """Whether this is a FederatedNamespace whose Namespace is never written or deleted."""
    reserved = (*names.BUILT_IN_NAMESPACES, system_namespace)
    return kind.is_namespace and key.name == key.namespace and key.name in reserved


def in_namespace(problem: Condition, name: str) -> Condition:
    """Return a problem of a FederatedNamespace, as the objects in it report it."""
    return Condition(problem.reason, f"FederatedNamespace {name}: {problem.message}")
