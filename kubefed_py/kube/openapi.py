"""The schemas that a server publishes, in the form that the newest servers give them."""

from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.objects import Json, dig

_BUILT_IN = tuple(
    f"io.k8s.{package}."
    for package in ("api", "apimachinery", "apiextensions-apiserver", "kube-aggregator")
)
_QUANTITY = "io.k8s.apimachinery.pkg.api.resource.Quantity"
_PORTS = ("io.k8s.api.core.v1.ContainerPort", "io.k8s.api.core.v1.ServicePort")


async def read(client: Client, root: str) -> Json:
    """Return an OpenAPI v3 document with the kinds under a `Resource.root`.

    A server that has no such document raises NotFoundError. But one before Kubernetes 1.24 has
    only v2, which is converted, and holds all its kinds.
    """
    try:
        document = await client.read(f"/openapi/v3{root}")
    except NotFoundError:
        if await _has_v3(client):
            raise
        document = _from_v2(await client.read("/openapi/v2"))
    for definition in (dig(document, "components", "schemas") or {}).values():
        for field in (definition.get("properties") or {}).values():
            _add_list_type(field)
    return document


async def _has_v3(client: Client) -> bool:
    try:
        await client.read("/openapi/v3")
    except NotFoundError:
        return False
    return True


def _add_list_type(field: Json) -> None:
    """Say how an apply merges a list. Before Kubernetes 1.30, most have only a patch strategy."""
    merges = "merge" in str(field.get("x-kubernetes-patch-strategy")).split(",")
    if merges and field.get("type") == "array" and "x-kubernetes-list-type" not in field:
        key = field.get("x-kubernetes-patch-merge-key")
        field["x-kubernetes-list-type"] = "map" if key else "set"
        if key:
            field["x-kubernetes-list-map-keys"] = [key]


def _from_v2(document: Json) -> Json:
    """Return a v2 document as v3, making up for its lack of alternatives and defaults."""
    schemas = document["definitions"]
    schemas[_QUANTITY] = {"oneOf": [{"type": "string"}, {"type": "number"}]}
    for name, definition in schemas.items():
        if name in _PORTS and (protocol := dig(definition, "properties", "protocol")):
            protocol["default"] = "TCP"  # it is a key of their lists
        elif not name.startswith(_BUILT_IN):
            _require_nothing(definition)
    return {"components": {"schemas": schemas}}


def _require_nothing(node: object) -> None:
    """Make a CRD's fields optional, as any required one may have a default that v2 leaves out."""
    if isinstance(node, dict):
        node.pop("required", None)
        fields = node.get("properties")
        children = fields.values() if isinstance(fields, dict) else ()
        for child in (*children, node.get("items"), node.get("additionalProperties")):
            _require_nothing(child)
