"""A FleetKustomization's `ignore`, `healthCheckExprs` and `readyExpr`."""

import pytest

from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.federated import KINDS, on
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.kube.builtin import CONFIG_MAPS

DEPLOYMENTS = KINDS["Deployment"].target
CONTAINER = "spec/template/spec/containers/0"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


def web(image):
    obj = deployment("web", image)
    obj["spec"]["template"]["spec"]["containers"][0]["args"] = ["a", "b", "c", "d"]
    return obj


def judged(**expressions):
    return [{"apiVersion": "v1", "kind": "ConfigMap", **expressions}]


async def test_ignored_fields_are_the_members_in_the_objects_that_are_picked(fleet, tenant):
    member, key = fleet.members[0], tenant.key("web")
    ignore = [
        {"paths": [f"/{CONTAINER}/args/1", f"/{CONTAINER}/args/2"], "target": {"group": "apps"}},
        {"paths": ["/data/v"], "target": {"kind": "ConfigMap", "name": "fr.*"}},
    ]
    maps = [config_map(name, v="1") for name in ("free", "unfree")]
    files = {"web.yaml": web("web:1"), "maps.yaml": maps}
    repository, app = await tenant.deliver(files, placement=on(member), ignore=ignore, wait=True)
    await app.reports()

    async def set_arguments(*arguments):
        patch = [{"op": "replace", "path": f"/{CONTAINER}/args", "value": arguments}]
        await member.patch(DEPLOYMENTS, key, patch)

    for name in ("free", "unfree"):
        await member.patch(CONFIG_MAPS, tenant.key(name), {"data": {"v": "mine"}})
    await set_arguments("a", "B", "C", "D")
    await member.has(CONFIG_MAPS, tenant.key("unfree"), {"data/v": "1"})
    await member.has(DEPLOYMENTS, key, {f"{CONTAINER}/args": ["a", "B", "C", "d"]})

    await set_arguments("a", "X", "Y", "d")
    revision = await repository.commit({"web.yaml": web("web:2")})
    await app.request()
    await app.reports(saying=revision)
    expected = {f"{CONTAINER}/args": ["a", "X", "Y", "d"], f"{CONTAINER}/image": "web:2"}
    await member.has(DEPLOYMENTS, key, expected)
    await member.has(CONFIG_MAPS, tenant.key("free"), {"data/v": "mine"})


async def test_expressions_judge_one_deliverys_copies_and_an_edit_rewrites_none(fleet, tenant):
    first, second, _ = fleet.members
    key, record = tenant.key("mood"), tenant.key("fleetkustomization-app")
    other = await fleet.create(
        "ConfigMap", tenant.key("other"), template={"data": {"v": "sour"}}, placement=on(first)
    )
    canary = {"name": "canary", "clusterSelector": {"matchLabels": {"picked": "yes"}}}
    await fleet.label(first, {"picked": "yes"})
    _, app = await tenant.deliver(
        {"mood.yaml": config_map("mood", v="sour")},
        placement=on(first, second),
        wait=True,
        rollout={"waves": [canary]},
        healthCheckExprs=judged(current="data.v == 'fine'", failed="data.v == 'sour'"),
    )
    await app.reports("RolloutStopped", "spec.health.failed is true")
    assert await second.find(CONFIG_MAPS, key) is None
    await other.ready()
    copy = await first.get(CONFIG_MAPS, key)

    await app.edit(healthCheckExprs=judged(current="data.v =="))
    await app.reports("InvalidSpec", "spec.healthCheckExprs[0].current: is not valid CEL")
    await app.edit(healthCheckExprs=judged(current="data.v == 'sour'"))
    await app.reports()
    await second.has(CONFIG_MAPS, key)

    await app.edit(healthCheckExprs=judged(current="true", failed="true"))
    await app.reports("HealthCheckFailed")
    await app.edit(healthCheckExprs=None)
    await app.reports()
    assert await first.get(CONFIG_MAPS, key) == copy
    assert (await fleet.host.get(ROLLOUTS, record))["status"]["release"] == 1
    await fleet.label(first, {"picked": None})


async def test_a_ready_expression_is_tried_again_when_either_side_changes(fleet, tenant):
    async def label(app, version):
        await fleet.host.patch(KUSTOMIZATIONS, app.key, {"metadata": {"labels": {"v": version}}})

    backend = await tenant.create("backend", git={"url": tenant.git.url + "/none"}, suspend=True)
    needs = [{"name": "backend", "readyExpr": "dep.metadata.labels.v == self.metadata.labels.v"}]
    _, frontend = await tenant.deliver({}, "frontend", dependsOn=needs)
    await frontend.reports("DependencyNotReady", "readyExpr is neither true nor false")
    await label(backend, "1")
    await label(frontend, "1")
    await frontend.reports()
    # Once it is ready, nothing but an event runs it again within the hour.
    await label(frontend, "2")
    await frontend.reports("DependencyNotReady", "spec.dependsOn[0].readyExpr is false")
    await label(backend, "2")
    await frontend.reports()
    await label(backend, "3")
    await frontend.reports("DependencyNotReady")
