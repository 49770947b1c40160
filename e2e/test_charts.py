"""FleetHelmRelease, from a chart's repository to its copies in members."""

import pytest

from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import tenant_in
from kubefed_py.kube.builtin import CONFIG_MAPS


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as made:
        yield made


async def test_a_chart_reaches_members(fleet, tenant):
    async with chart_server() as server:
        text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata: {a: b}\n"
        server.publish("app", "1.0.0", {"templates/app.yaml": text})
        release = await tenant.install("app", {"repository": server.url, "name": "app"})
        await release.reports()
        for member in fleet.members:
            await member.has(CONFIG_MAPS, tenant.key("app"), {"data/a": "b"})
