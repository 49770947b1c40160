"""What a failed hook has stopped stays stopped: no old copy goes, and no new one comes."""

import json

import pytest

from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import config_map, deployment, marked, tenant_in
from e2e.harness.federated import on
from e2e.harness.templates import job, nowhere
from e2e.harness.waiting import eventually
from e2e.test_hooks import IMAGE, chart, end, hook
from kubefed_py.api import names
from kubefed_py.kube.builtin import EVENTS

KEEP = {"annotations": {"helm.sh/resource-policy": "keep"}}
UNMANAGED = {"metadata/labels/kubefed.io~1managed": None}


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as made:
        yield made


def gate(events):
    return hook("gate", events, template=nowhere(job(backoffLimit=0)))


async def test_a_rename_in_one_member_and_letting_go_of_a_failed_upgrade(fleet, tenant):
    first, second, _ = fleet.members
    old, new = (tenant.federated("Deployment", name) for name in ("old", "new"))
    spared, same = (tenant.federated("ConfigMap", name) for name in ("old-spared", "same"))
    files = chart(
        gate("pre-upgrade"),
        deployment("{{ .Values.name }}", "nginx:{{ .Values.tag }}"),
        config_map("{{ .Values.name }}-spared", marked("prune", "disabled")),
        config_map("same"),
    )

    def in_second(**values):
        return [{"clusterName": second.name, "values": values}]

    async def upgrade(phase="Succeeded", **spec):
        await release.edit(**spec)
        await end(second, tenant.key("gate"), phase)

    async with chart_server() as server:
        server.publish("app", "1.0.0", files)
        release = await tenant.install(
            "app",
            {"repository": server.url, "name": "app"},
            placement=on(first, second),
            values={"name": "old", "tag": "1"},
            wait=True,
        )
        await release.reports()

        await upgrade("Failed", overrides=in_second(name="new"))
        await new.reports({second: "DependencyFailed"})
        await release.reports("HealthCheckFailed", "pruning FederatedDeployment")
        await old.reports({first: None, second: "WaitingForRemoval"})
        await second.has(*old.copy)
        await second.has(*spared.copy, UNMANAGED)

        # A member's turn ends when it has been pruned, and no mark is left.
        await upgrade(overrides=in_second(name="new", tag="2"), rollout={})
        await release.reports()
        assert await second.find(*old.copy) is None
        assert (
            names.PRUNED_WHERE_ABSENT_ANNOTATION not in (await old.get())["metadata"]["annotations"]
        )

        # Nor does the next release let through what the last one's hook has stopped.
        await upgrade("Failed", overrides=in_second(name="new", tag="unmigrated"))
        await release.reports("RolloutStopped")
        await release.edit(overrides=in_second(name="new", tag="next"))
        await new.reports({second: "WaitingForDependency"})
        await second.has(*new.copy, {IMAGE: "nginx:2"})
        await end(second, tenant.key("gate"), "Succeeded")
        await release.reports()

        await upgrade(overrides=in_second(tag="3"), prune=False, rollout=None)
        await release.reports()
        await second.has(*old.copy, {IMAGE: "nginx:3"})

        await upgrade(overrides=in_second(name="new", tag="4"))
        await release.reports()
        await second.has(*old.copy, UNMANAGED)
        await old.propagated(first)

        await upgrade("Failed", overrides=in_second(name="new", tag="5"))
        await new.reports({second: "DependencyFailed"})
        await same.propagated(first, second)
        await release.delete()

    await new.reports({second: "Suspended"})
    await second.has(*new.copy, {IMAGE: "nginx:4"})

    async def is_told():
        told = json.dumps(await fleet.host.items(EVENTS, tenant.namespace))
        assert f"{new.key} is let go, and suspended as its hooks did not complete" in told

    await eventually(is_told)

    # What was past its hooks waits for none.
    await tenant.federated("Job", "gate").delete()
    await same.edit(template={"data": {"by": "hand"}})
    await second.has(*same.copy, {"data/by": "hand"})
    await new.edit(suspend=None)
    await second.has(*new.copy, {IMAGE: "nginx:5"})


async def test_an_undo_takes_a_rename_in_one_member_back(fleet, tenant):
    first, second, _ = fleet.members
    old, new = (tenant.federated("ConfigMap", name) for name in ("old", "new"))
    async with chart_server() as server:
        server.publish("app", "1.0.0", chart(config_map("{{ .Values.name }}")))
        source = {"repository": server.url, "name": "app"}
        release = await tenant.install(
            "app", source, placement=on(first, second), values={"name": "old"}, rollout={}
        )
        await release.reports()
        await release.edit(overrides=[{"clusterName": second.name, "values": {"name": "new"}}])
        await release.reports()
        assert await second.find(*old.copy) is None
        await fleet.kubefedctl("rollout", "undo", "fleethelmrelease/app", "-n", tenant.namespace)
        await second.has(*old.copy)
        await second.lacks(*new.copy)


async def test_uninstalling_a_failed_install_creates_nothing(fleet, tenant):
    member, kept = fleet.members[0], tenant.federated("ConfigMap", "kept")
    async with chart_server() as server:
        server.publish("app", "1.0.0", chart(gate("pre-install"), config_map("kept", KEEP)))
        source = {"repository": server.url, "name": "app"}
        release = await tenant.install("app", source, placement=on(member))
        await kept.reports({member: "WaitingForDependency"})
        await release.delete()
    await kept.reports({member: "Suspended"})
    assert await member.find(*kept.copy) is None
    await kept.edit(suspend=None)
