"""`make bench-dashboard`: the dashboard with 2,000 objects on 200 simulated members.

The host and the browser are real. The members are only KubeFedClusters, and the controller is
stopped, so this writes each status and holds the Lease in its place.
"""

import asyncio
import statistics
import time
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
import orjson
import psutil
from playwright.async_api import expect

from e2e.harness.browser import chromium, tab
from e2e.harness.fleet import system
from e2e.harness.simulated import BAD_IMAGE, DEPLOYMENTS, HEALTHY, application, member
from kubefed_py.admin.plane import connect
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.dashboard import live
from kubefed_py.kube.builtin import LEASES, NAMESPACES
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Key
from kubefed_py.problems.reading import follow_view

MEMBERS = [f"simulated{number:03}" for number in range(200)]
NAMESPACE_NAMES = [f"team{number:02}" for number in range(40)]
KEYS = [Key(namespace, f"app{number:02}") for namespace in NAMESPACE_NAMES for number in range(50)]
RUNS = 5


class Reading(NamedTuple):
    """The wall clock, and the CPU seconds of this process, which is the dashboard's too."""

    wall: float
    cpu: float

    @classmethod
    def now(cls):
        return cls(time.perf_counter(), time.process_time())


def browser_cpu():
    """The CPU seconds of each of Chromium's processes."""
    found = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "chrom" in child.name():
                found[child.pid] = sum(child.cpu_times()[:2])
    return found


async def fill(fleet):
    host = fleet.host

    async def store(resource, obj):
        stored = await host.create(resource, {k: v for k, v in obj.items() if k != "status"})
        await host.set_status(resource, Key.of(obj), stored["metadata"]["uid"], obj["status"])

    await fleet.controller.stop()
    held = {"holderIdentity": "simulated", "leaseDurationSeconds": 86400}
    await host.patch(LEASES, system(names.HEARTBEAT_LEASE_NAME), {"spec": held})
    for real in fleet.members:
        await host.delete(CLUSTERS, system(real.name))
    for name in NAMESPACE_NAMES:
        await host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
    await for_each(MEMBERS, lambda name: store(CLUSTERS, member(name)))
    entries = dict.fromkeys(MEMBERS, HEALTHY)
    await for_each(KEYS, lambda key: store(DEPLOYMENTS, application(key, entries)))


@asynccontextmanager
async def launched(fleet, monkeypatch):
    """Yield a new dashboard's address, and the clocks when it had all of the host's data."""
    arrivals, address = [], asyncio.Future()

    async def timed(*arguments):
        async with aclosing(follow_view(*arguments)) as updates:
            async for update in updates:
                arrivals.append(Reading.now())
                yield update

    monkeypatch.setattr(live, "follow_view", timed)
    async with connect(fleet.kubeconfig) as plane, asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(live.serve(plane, address.set_result))
        yield await address, arrivals[0]
        serving.cancel()


async def shown(page, text):
    """Wait until the text is on the page, and that has been painted."""
    await page.wait_for_selector(f"main >> text={text}")
    await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


async def sizes(fleet, address, query, key):
    """Return the bytes of a page, and of what follows when one copy fails."""
    headers = {"Authorization": f"Bearer {address.fragment.removeprefix('token=')}"}
    async with (
        aiohttp.ClientSession(address.origin(), headers=headers, read_bufsize=2**20) as session,
        session.get(f"/live/?{query}") as response,
    ):
        whole = await response.content.readline()
        entries = dict.fromkeys(MEMBERS, HEALTHY) | {MEMBERS[77]: BAD_IMAGE}
        uid = (await fleet.host.get(DEPLOYMENTS, key))["metadata"]["uid"]
        began = time.perf_counter()
        await fleet.host.set_status(DEPLOYMENTS, key, uid, application(key, entries)["status"])
        while not (change := (await response.content.readline()).strip()):
            pass
    rows = [sum(p.count("<tr") for p in orjson.loads(x).values() if p) for x in (whole, change)]
    print(
        f"/?{query}: the page is {len(whole):,} bytes with {rows[0]} rows; one change is "
        f"{len(change):,} bytes with {rows[1]}, sent {time.perf_counter() - began:.2f} s later"
    )


async def open_and_unfold(page, address, arrived):
    """Return the seconds that each step takes, by its name."""
    before = browser_cpu()
    await page.goto(str(address))
    await shown(page, NAMESPACE_NAMES[-1])
    usable = Reading.now()
    browser = sum(used - before.get(pid, 0) for pid, used in browser_cpu().items())
    clicked = time.perf_counter()
    await page.get_by_role("link", name=NAMESPACE_NAMES[0]).click()
    await shown(page, "app49")
    return {
        "from the data to a usable page": usable.wall - arrived.wall,
        "  CPU time of the dashboard": usable.cpu - arrived.cpu,
        "  CPU time of Chromium": browser,
        "unfolding 50 objects": time.perf_counter() - clicked,
    }


async def test_2000_objects_on_200_simulated_members(shared_fleet, monkeypatch):
    fleet, process = shared_fleet, psutil.Process()
    await fill(fleet)
    runs, memory = [], process.memory_info().rss
    async with chromium() as browser:
        for run in range(RUNS):
            began = time.perf_counter()
            async with tab(browser) as page, launched(fleet, monkeypatch) as (address, arrived):
                steps = await open_and_unfold(page, address, arrived)
                runs.append({"reading the host": arrived.wall - began, **steps})
                await expect(page.locator("main")).to_contain_text("2,000 of 2,000 objects")
                if run == 0:
                    print(f"\nmemory: {(process.memory_info().rss - memory) / 2**20:.0f} MiB more")
                if run == RUNS - 1:
                    await sizes(fleet, address, "", KEYS[-1])
                    await sizes(fleet, address, f"open={NAMESPACE_NAMES[0]}", KEYS[0])
    print(f"load average: {psutil.getloadavg()[0]:.1f}, on {psutil.cpu_count()} cores")
    for step in runs[0]:
        times = [each[step] for each in runs]
        print(f"{step}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
