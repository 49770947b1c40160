"""Schemas and versions of old servers. `make test-versions` has real ones."""

import pytest

from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.kube import openapi
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.version import why_too_old
from kubefed_py.objects import Resource

BOXES = Resource("example.com", "v1", "boxes", "Box")
QUANTITY = "io.k8s.apimachinery.pkg.api.resource.Quantity"
PORT = "io.k8s.api.core.v1.ServicePort"


class Server:
    def __init__(self, pages):
        self.pages = pages

    async def read(self, path):
        if path not in self.pages:
            raise NotFoundError(404, {})
        return self.pages[path]


def v2():
    merged = {"type": "array", "items": {}, "x-kubernetes-patch-strategy": "merge,retainKeys"}
    box = {
        "x-kubernetes-group-version-kind": [{"group": BOXES.group, "version": "v1", "kind": "Box"}],
        "required": ["defaulted"],
        "properties": {
            "cpu": {"$ref": f"#/definitions/{QUANTITY}"},
            "env": merged | {"x-kubernetes-patch-merge-key": "name"},
            "finalizers": dict(merged),
            "ports": {
                "type": "array",
                "items": {"$ref": f"#/definitions/{PORT}"},
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["port", "protocol"],
            },
        },
    }
    port = {"required": ["port"], "properties": {"port": {}, "protocol": {"type": "string"}}}
    return {"definitions": {"com.example.v1.Box": box, QUANTITY: {"type": "string"}, PORT: port}}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        pytest.param({"cpu": 1}, [], id="a number is a quantity, and a CRD requires nothing"),
        pytest.param({"cpu": "much"}, [ViolationType.MISTYPED], id="no quantity"),
        pytest.param({"gpu": 1}, [ViolationType.UNKNOWN], id="unknown field"),
        pytest.param({"ports": [{}]}, [ViolationType.MISSING], id="built-in types require"),
        pytest.param({"env": [{"name": "a"}] * 2}, [ViolationType.REPEATED], id="merge key"),
        pytest.param({"finalizers": ["a", "a"]}, [ViolationType.REPEATED], id="set"),
        pytest.param(
            {"ports": [{"port": 1}, {"port": 1, "protocol": "TCP"}]},
            [ViolationType.REPEATED],
            id="defaulted key",
        ),
    ],
)
async def test_v2_is_read_as_v3(manifest, expected):
    schema = Schema.find(await openapi.read(Server({"/openapi/v2": v2()}), BOXES.root), BOXES)
    assert [each.type for each in schema.violations(manifest)] == expected


async def test_a_server_with_v3_is_not_asked_for_v2():
    with pytest.raises(NotFoundError):
        await openapi.read(Server({"/openapi/v3": {}, "/openapi/v2": v2()}), BOXES.root)


@pytest.mark.parametrize(
    ("version", "is_too_old"),
    [("v1.21.14-eks-1", True), ("v1.9.0", True), ("v1.22.0", False), ("odd", False), (None, False)],
)
async def test_why_too_old(version, is_too_old):
    server = Server({"/version": {"gitVersion": version}} if version else {})
    assert bool(await why_too_old(server)) is is_too_old
