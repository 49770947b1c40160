"""`make screenshot`: the README's picture, of a sandbox in which a release has gone wrong."""

from contextlib import asynccontextmanager

from playwright.async_api import expect

from e2e.harness.browser import chromium, dashboard, tab
from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.federated import on, override
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.removals import add_claim, held_for
from e2e.harness.templates import workload
from kubefed_py.objects import Key

WAVES = [
    {"name": "canary", "clusterSelector": {"matchLabels": {"stage": "canary"}}},
    {"name": "production", "clusterSelector": {}, "maxConcurrent": 1},
]


@asynccontextmanager
async def scene(fleet, folder):
    """A stopped rollout, a held removal and a delivery that is healthy."""
    first, second, third = fleet.members
    for member, stage in zip(fleet.members, ("canary", "production", "production"), strict=True):
        await fleet.label(member, {"stage": stage})
    *_, reports = [await fleet.namespace(name=name) for name in ("payments", "shop", "reports")]
    await reports.propagated(*fleet.members)
    await add_claim(third, Key("reports", "archive"))
    await reports.edit(placement=on(first, second))
    checkout = await fleet.create(
        "Deployment",
        Key("payments", "checkout"),
        template=workload(2, image="checkout:1.8"),
        placement=EVERYWHERE,
        overrides=[override(second, ("/spec/replicas", 4))],
        rollout={"progressDeadline": "1m", "waves": WAVES},
    )
    async with tenant_in(fleet, "shop", folder) as tenant:
        files = {"web.yaml": [deployment("web", "web:3.2"), config_map("settings")]}
        _, delivery = await tenant.deliver(files, "storefront", wait=True)
        await delivery.reports()
        await checkout.ready()
        broken = workload(2, image="checkout:broken")
        await checkout.edit(template=broken, rollout={"progressDeadline": "10s"})
        await checkout.stalled("RolloutStopped")
        await held_for(reports, third, "Data")
        yield


async def test_the_picture(fleet, tmp_path, pytestconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(fleet.kubeconfig))
    async with (
        chromium() as browser,
        scene(fleet, tmp_path),
        dashboard() as address,
        tab(browser, viewport={"width": 1280, "height": 800}) as page,
    ):
        await page.goto(address)
        await expect(page.locator("h1:visible")).to_have_text("2 problems need attention")
        await page.screenshot(path=pytestconfig.rootpath / "docs/dashboard.png", full_page=True)
