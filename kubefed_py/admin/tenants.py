"""The tenants' roles. `init` installs them, and the chart's are generated from them."""

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.federated import SERVICE_STATUSES
from kubefed_py.api.model import Scope
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.kube.builtin import CLUSTER_ROLES, LEASES, ROLE_BINDINGS, ROLES
from kubefed_py.objects import Json, Key, Resource

_READ = ["get", "list", "watch"]
_WRITE = [*_READ, "create", "update", "patch", "delete", "deletecollection"]
# Each of these would let a tenant widen its own placement, or its rights in members.
BARRED = [
    f"federated{plural}"
    for plural in ("namespaces", "roles", "rolebindings", "clusterroles", "clusterrolebindings")
]
_RBAC = ROLES.group
_READERS = "kubefed-py-fleet-info"


def rules(role: str, scope: Scope = "Cluster") -> list[Json]:
    """Return the rules of the role `edit` or `view`. The first is for the Federated* kinds."""
    verbs = _WRITE if role == "edit" else _READ
    hidden = BARRED if role == "edit" else [*BARRED, "federatedsecrets"]
    plurals = sorted({kind.federated.plural for kind in DEFAULT_TYPES} - set(hidden))
    # The author of these kinds can use any account of its namespace, or any Secret. In the
    # Namespaced scope, those include the controller's account and the members' credentials.
    authoring = verbs if scope == "Cluster" else _READ
    return [
        _rule(names.TYPES_GROUP, plurals, verbs),
        _rule(PREFERENCES.group, [PREFERENCES.plural], verbs),
        # To follow a rollout. Steering one takes a patch of its owner.
        _rule(ROLLOUTS.group, [ROLLOUTS.plural], _READ),
        _rule(names.FLEET_GROUP, ["fleetcleanuppolicies"], authoring),
        _rule(
            names.FLEET_GROUP, [names.KUSTOMIZATION_PLURAL, names.HELM_RELEASE_PLURAL], authoring
        ),
        _rule(names.TYPES_GROUP, ["federatednamespaces"], _READ),
        _rule(SERVICE_STATUSES.group, [SERVICE_STATUSES.plural], _READ),
    ]


def chart_file() -> Json:
    """Return the data from which the chart's template makes the roles."""
    scopes: tuple[Scope, ...] = ("Cluster", "Namespaced")
    by_scope = {scope: {role: rules(role, scope) for role in ("edit", "view")} for scope in scopes}
    return {"barred": BARRED, "rules": by_scope}


def manifests(scope: Scope, namespace: str) -> list[tuple[Resource, Json]]:
    """Return the two roles, and a Role and binding for the fleet's ConfigMap and the Leases."""
    resource, key = CLUSTER_ROLES if scope == "Cluster" else ROLES, Key(namespace, _READERS)
    roles = [
        resource.manifest(Key(namespace, f"kubefed-py-tenant-{role}"), rules=rules(role, scope))
        for role in ("edit", "view")
    ]
    reading = _rule("", ["configmaps"], ["get"]) | {"resourceNames": [names.FLEET_INFO_NAME]}
    # Not by name, since those of the shards' Leases change with their number.
    liveness = _rule(LEASES.group, [LEASES.plural], ["get"])
    binding = ROLE_BINDINGS.manifest(
        key,
        roleRef={"apiGroup": _RBAC, "kind": ROLES.kind, "name": _READERS},
        subjects=[{"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}],
    )
    return [
        *((resource, role) for role in roles),
        (ROLES, ROLES.manifest(key, rules=[reading, liveness])),
        (ROLE_BINDINGS, binding),
    ]


async def install_roles(plane: ControlPlane, scope: Scope) -> None:
    """Create or upgrade the roles. Helm's are left alone, and so is a binding that exists."""
    for resource, obj in manifests(scope, plane.namespace):
        key = Key.of(obj)
        before = await plane.client.find(resource, key)
        if before:
            is_helms = "meta.helm.sh/release-name" in (before["metadata"].get("annotations") or {})
            if is_helms or before.get("rules") == obj.get("rules"):
                continue
        if not plane.dry_run:
            await plane.client.apply(resource, obj)
        plane.did(f"{resource.kind} {key} {'upgraded' if before else 'created'}")


def _rule(group: str, resources: list[str], verbs: list[str]) -> Json:
    return {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}
