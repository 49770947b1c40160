"""A gateway before a cluster answers in its place."""

from dataclasses import replace

import pytest

from e2e.harness.changes import Changes
from e2e.harness.faults import limited, proxied
from e2e.harness.proxy import HttpProxy, nonsense, only, plain_404
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, ROLE_BINDINGS
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.errors import ApiError, TypeNotServedError, UnreachableError
from kubefed_py.objects import Key, Resource


@pytest.mark.parametrize("meddler", [plain_404, nonsense([(200, "{}")])], ids=["404", "nonsense"])
async def test_a_deletion_waits_for_the_api_servers_own_answer(fleet, namespace, meddler):
    member = fleet.members[0]
    async with proxied(fleet, member) as link:
        changes = await Changes.prepare(fleet, member, namespace)
        with link.http.meddling(only(lambda request: namespace in request.path, meddler)):
            await changes.make()
            await changes.objects["deleted"].reports({member: "DeletionFailed"})
        await changes.arrived()


async def test_the_api_servers_own_404s_mean_absence(fleet):
    host, key = fleet.host, Key("default", "absent")
    unserved = [
        Resource("absent.example.com", "v1", "boxes", "Box"),
        Resource("apps", "v9", "deployments", "Deployment"),
        Resource("apps", "v1", "boxes", "Box"),
        Resource("core.kubefed.io", "v1beta1", "boxes", "Box"),
        replace(CONFIG_MAPS, plural="boxes"),
        replace(CONFIG_MAPS, version="v9"),
        Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", namespaced=True),
    ]
    for resource in (CONFIG_MAPS, NAMESPACES, *unserved):
        assert await host.find(resource, key) is None
        assert await host.delete(resource, key) is None
    for resource in unserved:
        with pytest.raises(ApiError) as raised:
            await host.items(resource, key.namespace)
        assert isinstance(raised.value, TypeNotServedError)
    for request in (
        lambda: host.set_status(NAMESPACES, key, "1", {}),
        lambda: host.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key("absent", "a"))),
        lambda: host.read(unserved[0].root),
        lambda: host.read(f"/openapi/v3{unserved[0].root}"),
    ):
        with pytest.raises(ApiError) as raised:
            await request()
        assert raised.value.code == 404


async def test_the_api_servers_own_replies_are_valid(fleet):
    listable = [each.resource for each in await discover(fleet.host) if "list" in each.verbs]
    assert CONFIG_MAPS in listable
    for resource in listable:
        await fleet.host.read(resource.collection(), {"limit": "2"})
    for root in {resource.root for resource in listable}:
        await fleet.host.read(root)
        await fleet.host.read(f"/openapi/v3{root}")


async def test_a_missing_role_is_not_the_absence_of_its_binding(fleet):
    role = {"apiGroup": ROLE_BINDINGS.group, "kind": "Role", "name": "absent"}
    binding = ROLE_BINDINGS.manifest(Key("default", "binding"), roleRef=role)
    rule = {"apiGroups": [ROLE_BINDINGS.group], "resources": ["rolebindings"], "verbs": ["*"]}
    async with limited(fleet, fleet.members[0], rule) as account:
        user = fleet.members[0].acting_as(f"system:serviceaccount:default:{account.name}")
        with pytest.raises(ApiError, match='"absent" not found') as raised:
            await user.apply(ROLE_BINDINGS, binding)
    assert raised.value.code != 404


async def test_a_gateway_that_recovers_at_once_proves_no_absence(fleet):
    sandbox, host = fleet.sandbox or pytest.skip("needs the sandbox"), fleet.host
    async with (
        HttpProxy(host.connection, sandbox.folder / "pki") as gateway,
        Client(replace(host.connection, server=gateway.url), "e2e") as client,
    ):
        with (
            gateway.meddling(only(lambda request: request.method == "PATCH", plain_404)),
            pytest.raises(UnreachableError),
        ):
            await client.patch(NAMESPACES, Key("", "default"), {})
