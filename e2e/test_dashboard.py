"""The dashboard, in a real Chromium."""

import json
import re
from pathlib import Path

import pytest
from playwright.async_api import expect
from yarl import URL

from e2e.harness.browser import chromium, dashboard, tab
from e2e.harness.faults import encoded
from e2e.harness.federated import on, override
from e2e.harness.proxy import Proxy
from e2e.harness.removals import add_claim
from e2e.harness.templates import data, workload
from e2e.test_tenant_checks import kubeconfig_with
from kubefed_py.dashboard.server import redirect_file
from kubefed_py.objects import Key

MARKUP = "<b>web</b><img/src=/x/onerror=alert(1)>:broken"
PASSWORD = "hunter73519"


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


def row_of(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name))


def heading(page):
    return page.get_by_role("heading", level=1)


async def run_copied(fleet, page, *words):
    """Press the button beside a command, and run what it has put on the clipboard."""
    await page.get_by_role("button", name=f"Copy kubefedctl {' '.join(words)}").press("Enter")
    await expect(page.get_by_role("status")).to_have_text("Copied")
    _program, *arguments = (await page.evaluate("navigator.clipboard.readText()")).split(" ")
    await fleet.kubefedctl(*arguments)


async def test_a_bad_release_from_the_grid_to_its_cause_and_back(fleet, namespace, browser):
    canary, second, third = fleet.members
    waves = [{"name": "canary", "clusterSelector": {"matchLabels": {"stage": "canary"}}}]
    web = await fleet.create(
        "Deployment",
        Key(namespace, "web"),
        template=workload(1),
        placement=on(canary, second),
        overrides=[override(second, ("/spec/replicas", 2))],
        rollout={},
    )
    async with (
        fleet.labelled({canary: {"stage": "canary"}}),
        dashboard(f"--kubeconfig={fleet.kubeconfig}", "-n", namespace) as address,
        tab(browser, permissions=["clipboard-read", "clipboard-write"]) as page,
    ):
        with redirect_file(URL(address)) as file:
            await page.goto(file, wait_until="commit")
            await expect(heading(page)).to_have_text("Everything is healthy")
        assert "token" not in page.url
        await page.evaluate("window.wasNotReloaded = true")
        cells = row_of(page, "web Deployment").get_by_role("cell")
        await expect(cells).to_have_text(["Healthy 1/1", "Healthy 2/2", "No copy"])

        # What is being typed survives the updates.
        await page.keyboard.press("/")
        await page.keyboard.type("deployment/we")
        await expect(row_of(page, f"{namespace} Namespace")).to_have_count(0)
        await web.ready()
        rollout = {"waves": waves, "progressDeadline": "2s"}
        await web.edit(template=workload(1, image=MARKUP), rollout=rollout)
        await expect(page.get_by_label("Problems")).to_contain_text("stopped the rollout")
        await page.keyboard.type("b")
        await expect(page).to_have_url(re.compile(r"/\?q=deployment%2Fweb$"))
        await expect(cells).to_contain_text(["ImagePull", "WaitingForRollout", "No copy"])

        await cells.first.get_by_role("link").click()
        await expect(heading(page)).to_have_text("web")
        await expect(row_of(page, canary.name)).to_contain_text(MARKUP)
        await expect(page.get_by_label("Rendered copy")).to_contain_text(MARKUP)
        await expect(page.locator("main b, main img")).to_have_count(0)
        await expect(row_of(page, third.name)).to_contain_text("clusters does not name it")
        await expect(page.get_by_role("region", name="Events")).to_contain_text("RolloutStopped")
        await row_of(page, second.name).get_by_role("link").click()
        await expect(page.get_by_label("Rendered copy")).to_contain_text("image: nginx:1")
        await expect(page.locator("main")).to_contain_text("spec.replicas: 1 -> 2")

        await page.get_by_role("link", name="Rollout of release 2").click()
        stage = page.locator("[aria-current=step]")
        await expect(stage).to_contain_text(re.compile(f"canary.*Failed.*{canary.name}", re.S))
        await expect(page.locator("main b, main img")).to_have_count(0)

        for _ in range(3):
            await page.go_back()
        await expect(page.get_by_role("searchbox", name="Search")).to_have_value("deployment/web")
        await run_copied(fleet, page, "rollout", "undo")
        await expect(cells).to_have_text(["Restored 1/1", "Restored 2/2", "No copy"])
        await expect(cells.first).to_have_class("healthy")
        await web.edit(template=workload(1))
        await expect(heading(page)).to_have_text("Everything is healthy")
        assert await page.evaluate("window.wasNotReloaded")

        # A held removal, in another tab, and after a reload.
        [home] = [each for each in fleet.created if each.kind.is_namespace]
        await add_claim(third, Key(namespace, "archive"))
        await home.edit(placement=on(canary, second))
        async with page.context.expect_page() as opened:
            await page.get_by_role("link", name="Removals").click(modifiers=["ControlOrMeta"])
        other = await opened.value
        await expect(other.locator("main")).to_contain_text("PersistentVolumeClaim archive")
        await other.reload()
        await other.bring_to_front()
        await run_copied(fleet, other, "removals", "approve")
        await expect(other.locator("main")).to_contain_text("No removals are held")


async def test_a_tenant_sees_only_their_namespace_and_is_told_of_outages(
    fleet, namespace, browser, tmp_path
):
    member = fleet.members[0]
    await fleet.kubefedctl("init", "--tenant-roles")
    flag = await kubeconfig_with(fleet, namespace, "edit", tmp_path)
    theirs = Key((await fleet.namespace(on(member))).key.name, "theirs")
    await fleet.create("ConfigMap", theirs, template=data(a="1"), placement=on(member))
    secret = await fleet.create(
        "Secret",
        Key(namespace, "login"),
        template=data(password=encoded("another")),
        placement=on(member),
        overrides=[override(member, ("/data/password", encoded(PASSWORD)))],
    )
    await secret.propagated(member)
    async with Proxy(fleet.host.connection.server) as proxy, tab(browser) as page:
        file = Path(flag.partition("=")[2])
        config = json.loads(file.read_text())
        config["clusters"][0]["cluster"]["server"] = proxy.url
        file.write_text(json.dumps(config))
        async with dashboard(flag) as address:
            origin, main = address.partition("/#")[0], page.locator("main")
            await page.goto(origin)
            await expect(heading(page)).to_have_text("This page needs its token")
            await page.goto(address)
            await expect(main).to_contain_text(f"only namespace {namespace}")
            assert theirs.namespace not in await page.content()

            await row_of(page, "login").get_by_role("link").first.click()
            await expect(page.get_by_label("Rendered copy")).to_contain_text("password:")
            await expect(main).to_contain_text("data.password: *** -> ***")
            assert not re.search(f"{PASSWORD}|{encoded(PASSWORD)}", await page.content())

            await page.goto(f"{origin}/objects/federatedconfigmaps.types.kubefed.io/{theirs}")
            await expect(main).to_contain_text("none that you may see")
            await page.goto(f"{origin}/members/{member.name}")
            await expect(row_of(page, "login")).to_contain_text("Healthy")
            assert theirs.namespace not in await page.content()

            alerts = page.get_by_role("alert").get_by_role("paragraph")
            with proxy.refusing():
                await expect(alerts).to_contain_text("The host cannot be read")
            await expect(alerts).to_have_count(0)
        await expect(alerts).to_contain_text("The dashboard does not answer")
