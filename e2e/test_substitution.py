"""Variables, from a Secret on the host to the copies in a member."""

import base64

import pytest

from e2e.harness import custom
from e2e.harness.delivery import config_map, deployment, marked, tenant_in
from e2e.harness.federated import Federated, on
from e2e.harness.fleet import system
from kubefed_py.admin.enable import EnableRequest, enable
from kubefed_py.admin.plane import connect
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Resource

PIES = FederatedType.wrapping(Resource("values.example.com", "v1", "pies", "Pie"))
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
PASSWORD = "!bang &amp #x 'é' ${n} $$\r\n---\ntwo: lines\n"


@pytest.fixture
async def pies(fleet):
    """A kind that only the host serves, whose `name` is a string."""
    await custom.install(fleet.host, custom.definition(PIES.target, name={"type": "string"}))
    async with connect(fleet.kubeconfig) as plane:
        await enable(plane, EnableRequest(PIES.name))
    await fleet.host.has(
        TYPE_CONFIGS, system(PIES.name), {"status/propagationController": "Running"}
    )
    yield
    await fleet.host.delete(TYPE_CONFIGS, system(PIES.name))
    for name in (PIES.federated.name, PIES.name):
        await custom.uninstall(fleet.host, name)


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


def encoded(value):
    return base64.b64encode(value).decode()


async def test_values_arrive_exactly_or_not_at_all(fleet, pies, tenant):
    host, member, key = fleet.host, fleet.members[0], tenant.key("db")
    password = encoded(PASSWORD.encode())
    given = {"v": password, "n": encoded(b"0"), "unused": encoded(b"\xff")}
    await host.create(SECRETS, SECRETS.manifest(key, data=given))
    web = deployment("db", "web:1")
    web["spec"]["replicas"] = "${n}"
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "N", "value": "${n}"}]
    template = {"spec": {"name": "${n}", "other": "${n}"}}
    objects = [
        web,
        SECRETS.manifest(key, stringData={"password": "${v}"}),
        config_map("db", password="${v}", n="${n}"),
        PIES.federated.manifest(key, spec={"template": template, "placement": on()}),
    ]
    repository, app = await tenant.deliver(
        {"a.yaml": objects},
        placement=on(member),
        postBuild={"substituteFrom": [{"kind": "Secret", "name": "db"}]},
    )
    await app.reports()
    await member.has(SECRETS, key, {"data": {"password": password}})
    await member.has(CONFIG_MAPS, key, {"data": {"password": PASSWORD, "n": "0"}})
    env = "spec/template/spec/containers/0/env/0/value"
    await member.has(DEPLOYMENTS, key, {"spec/replicas": 0, env: "0"})
    pie = await Federated(host, PIES, key).get()
    assert pie["spec"]["template"]["spec"] == {"name": "0", "other": 0}

    await repository.commit({"b.yaml": config_map("typo", v="${vv}")})
    await app.request()
    await app.reports("BuildFailed", "ConfigMap typo: data.v: the variable vv is not set")


async def test_member_variables_need_a_post_build(fleet, tenant):
    member, text = fleet.members[0], {"v": "${CLUSTER_NAME} $$"}
    repository, app = await tenant.deliver(
        {"a.yaml": config_map("a", **text)}, placement=on(member)
    )
    await app.reports()
    await member.has(CONFIG_MAPS, tenant.key("a"), {"data": text})
    await app.edit(postBuild={})
    await app.reports()
    await member.has(CONFIG_MAPS, tenant.key("a"), {"data/v": f"{member.name} $"})

    # The host now holds overrides that a build without postBuild would take away.
    before = await tenant.federated("ConfigMap", "a").get()
    await repository.commit({"a.yaml": config_map("b", **text)})
    await app.edit(postBuild=None)
    await app.reports("BuildFailed", "set `spec.postBuild: {}`")
    assert (await tenant.federated("ConfigMap", "a").get())["spec"] == before["spec"]
    await repository.commit({"a.yaml": config_map("a", marked("substitute", "disabled"), **text)})
    await app.request()
    await member.has(CONFIG_MAPS, tenant.key("a"), {"data": text})
