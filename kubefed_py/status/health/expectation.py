"""What status to expect of a custom kind, from what a member says of the type."""

from typing import NamedTuple

from kubefed_py.objects import Json, Resource, dig, maps_in

_OPEN = "x-kubernetes-preserve-unknown-fields"
_BUILT_IN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates"),
        *("coordination", "discovery", "events", "flowcontrol.apiserver", "internal.apiserver"),
        *("networking", "node", "rbac.authorization", "resource", "scheduling", "storage"),
        "storagemigration",
    )
)
# These declare a status, but their controllers write it only on request, or for some objects.
_SILENT_GROUPS = (
    *(f"{name}.istio.io" for name in ("extensions", "networking", "security", "telemetry")),
    "policy.networking.k8s.io",
)
_SILENT_KINDS = {
    "argoproj.io": ("AppProject",),
    "cilium.io": ("CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"),
    "configuration.konghq.com": ("KongPlugin", "KongClusterPlugin"),
    "keda.sh": ("TriggerAuthentication", "ClusterTriggerAuthentication"),
    "monitoring.coreos.com": (
        *("AlertmanagerConfig", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig"),
        "ServiceMonitor",
    ),
    "secrets-store.csi.x-k8s.io": ("SecretProviderClass",),
    "source.toolkit.fluxcd.io": ("HelmRepository",),
}


class StatusExpectation(NamedTuple):
    """The status that a custom kind should get. The default is for a kind not yet described."""

    expected: bool = True
    """Whether a controller is meant to write a status."""
    fields: frozenset[str] | None = None
    """All the fields that a status may have. None if it may have any."""

    @classmethod
    def from_definition(cls, crd: Json, target: Resource) -> "StatusExpectation":
        """Read it from the member's CRD."""
        versions = maps_in(dig(crd, "spec", "versions"))
        version = next((each for each in versions if each.get("name") == target.version), None)
        root = dig(version, "schema", "openAPIV3Schema")
        status = dig(root, "properties", "status")
        named = dig(status, "properties")
        named = frozenset(named if isinstance(named, dict) else ())
        is_open = dig(status, _OPEN) or dig(status, "additionalProperties")
        is_open = is_open or (status is None and (root is None or dig(root, _OPEN)))
        # Scaffolding gives many kinds the subresource, and a status in which nothing can be stored.
        expected = named or (is_open and dig(version, "subresources", "status") is not None)
        return cls(bool(expected) and not _is_silent(target), None if is_open else named)

    @classmethod
    def from_discovery(cls, listing: Json, target: Resource) -> "StatusExpectation":
        """Read it from an APIResourceList, for an aggregated API or a CRD that we may not read."""
        names = [each.get("name") for each in maps_in(listing.get("resources"))]
        if target.plural not in names:
            return cls()
        return cls(f"{target.plural}/status" in names and not _is_silent(target))


def is_built_in(target: Resource) -> bool:
    """Whether Kubernetes itself defines the type."""
    return "." not in target.group or target.group in _BUILT_IN_GROUPS


def _is_silent(target: Resource) -> bool:
    return target.group in _SILENT_GROUPS or target.kind in _SILENT_KINDS.get(target.group, ())
