"""The CRDs that a host gets, and the checks on cleanup's and delivery's kinds."""

from collections.abc import Callable
from functools import partial

from kubefed_py.api.crds import core_crds, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES, cleanup_crds
from kubefed_py.delivery.kinds import delivery_crds, read_spec
from kubefed_py.delivery.models import DELIVERIES
from kubefed_py.objects import Json, Resource


def default_crds() -> list[Json]:
    """Return the core CRDs, and those of the default Federated* kinds."""
    federated = [federated_crd(kind.federated, traits) for kind, traits in DEFAULT_TYPES.items()]
    return core_crds() + federated


def feature_crds() -> list[Json]:
    """Return the CRDs of cleanup and delivery. Every host gets them, so a flag turns either on."""
    return [*cleanup_crds(), *delivery_crds()]


def _check_policy(resource: Resource, obj: Json) -> None:
    from kubefed_py.cleanup.kyverno import read_policy  # slow, and seldom needed

    read_policy(obj, resource, lambda: "default").check_target()


FEATURE_RULES: dict[Resource, Callable[[Json], object]] = {
    **dict.fromkeys(DELIVERIES.values(), read_spec),
    POLICIES: partial(_check_policy, POLICIES),
    CLUSTER_POLICIES: partial(_check_policy, CLUSTER_POLICIES),
}
"""For each kind, a check that raises InvalidError if its controller would refuse an object."""
