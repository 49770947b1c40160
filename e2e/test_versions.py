"""What depends on a server's version. `make test-versions` runs this on each."""

import json

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.templates import workload
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.cleanup.host import HostLookup
from kubefed_py.cleanup.models import POLICIES
from kubefed_py.objects import Key, Resource
from kubefed_py.sandbox.binaries import KUBERNETES_VERSION

CONTROLLERS = FederatedType.wrapping(
    Resource("", "v1", "replicationcontrollers", "ReplicationController")
)


async def test_each_cluster_runs_the_version_that_was_chosen(fleet):
    sandbox = fleet.sandbox or pytest.skip("needs the sandbox")
    for cluster in (fleet.host, *fleet.members):
        chosen = sandbox.state.version_of(cluster.name) or KUBERNETES_VERSION
        assert await cluster.minor_version() == int(chosen.split(".")[1])


async def test_the_hosts_schemas_are_read(fleet):
    assert not await HostLookup(fleet.host, "", "").prunes(POLICIES)
    crd = Key("", CONTROLLERS.federated.name)
    try:
        assert "warning" not in (await fleet.kubefedctl("enable", CONTROLLERS.name)).err
        assert "retainReplicas" in json.dumps((await fleet.host.get(CRDS, crd))["spec"])
    finally:
        await fleet.kubefedctl("disable", CONTROLLERS.name, "--delete-crd")
        await fleet.host.lacks(TYPE_CONFIGS, system(CONTROLLERS.name))


async def test_a_field_that_is_too_new_for_a_member_is_left_out_and_named(fleet, namespace):
    template = workload(env=[{"name": "A", "value": "1"}, {"name": "A", "value": "2"}])
    template["spec"]["template"]["spec"]["os"] = {"name": "linux"}  # since 1.23
    key, placement = Key(namespace, "web"), on(*fleet.members)
    obj = await fleet.create("Deployment", key, template=template, placement=placement)
    status = await obj.propagated(*fleet.members)
    too_old = [member for member in fleet.members if await member.minor_version() < 23]
    assert ("spec.template.spec.os" in str(status.get("warnings"))) == bool(too_old)
    for member in fleet.members:
        await member.has(*obj.copy, {"spec/template/spec/containers/0/env/1/value": "2"})
    assert (await fleet.kubefedctl("diff", "-n", namespace)).code == 0
