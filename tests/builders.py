"""Small inputs for the rules."""

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.delivery.models import DeliveryKey
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Member
from kubefed_py.plan.planner import plan
from kubefed_py.plan.render import render

TYPES = {kind.target.kind: kind for kind in DEFAULT_TYPES}
FLEET = {"a": Member("a", {"tier": "edge"}), "b": Member("b"), "c": Member("c")}
FINALIZED = {"finalizers": ["kubefed.io/sync-controller"]}


def on(*members):
    return {"clusters": [{"name": name} for name in members]}


def override(*operations, member="a"):
    return {"clusterName": member, "clusterOverrides": list(operations)}


def federated(spec, status=None, **metadata):
    identity = {"namespace": "shop", "name": "web", "uid": "u", "generation": 1}
    return {"metadata": identity | metadata, "spec": spec, "status": status}


def snapshot(spec, kind="Deployment", status=None, **metadata):
    return FederatedObject.read(TYPES[kind], federated(spec, status, **metadata))


def planned(spec, kind="Deployment", namespace_placement=None, **metadata):
    return plan(TYPES[kind], snapshot(spec, kind, **metadata), namespace_placement, FLEET)


def rendered(template, *operations, kind="Deployment", **spec):
    spec |= {"template": template, "overrides": [override(*operations)]}
    return render(snapshot(spec, kind).revision, FLEET["a"])


def fields(*paths):
    """`fieldsV1` from paths such as `spec/replicas`; `~` stands for a slash in a name."""
    tree = {}
    for path in paths:
        node = tree
        for step in path.split("/"):
            as_is = step == "." or step.startswith(("k:", "v:"))
            node = node.setdefault(step if as_is else f"f:{step.replace('~', '/')}", {})
    return tree


def entry(manager, *paths, operation="Update", **more):
    """One entry of `managedFields`."""
    head = {"manager": manager, "operation": operation, "apiVersion": "v1"}
    return {**head, "fieldsV1": fields(*paths), **more}


def delivery(namespace, name, kind="FleetKustomization"):
    return DeliveryKey(kind, Key(namespace, name))
