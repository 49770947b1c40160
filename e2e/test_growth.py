"""What keeps a large fleet fast, shown by counts. The benchmark has the times."""

import asyncio
import re
from collections import Counter

import pytest
from aiohttp import web

from e2e.bench import pairs, report
from e2e.bench.rig import Rig
from e2e.bench.sizes import Sizes
from e2e.bench.workloads import CONFIG_MAPS as WORKLOAD
from e2e.harness.faults import proxied
from e2e.harness.federated import on
from e2e.harness.proxy import refusal
from e2e.harness.templates import data
from e2e.harness.waiting import consistently, eventually
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES
from kubefed_py.members.session import CONCURRENT_WRITES
from kubefed_py.objects import Key


async def many(fleet, namespace, count, member):
    keys = (Key(namespace, f"x{number}") for number in range(count))
    return await asyncio.gather(*(fleet.create("ConfigMap", k, placement=on(member)) for k in keys))


async def reconciles(fleet):
    page = await fleet.controller.fetch("metrics", "/metrics")
    return sum(map(float, re.findall(r'_total\{controller="propagation".*\} (\S+)', page)))


async def test_a_relabelling_replans_only_what_it_reaches(fleet, namespace):
    member = fleet.members[0]
    bystanders = await many(fleet, namespace, 30, member)
    edges = {"clusterSelector": {"matchLabels": {"growth": "edge"}}}
    selecting = await fleet.create("ConfigMap", Key(namespace, "edges"), placement=edges)
    await selecting.propagated()
    for obj in bystanders:
        await obj.propagated(member)
    before = await reconciles(fleet)
    try:
        await fleet.label(member, {"growth": "edge"})
        await selecting.propagated(member)
        assert await reconciles(fleet) - before < len(bystanders)
    finally:
        await fleet.label(member, {"growth": None})
    await selecting.reports({member: "RemovalHeld"})
    await member.delete(*bystanders[0].copy)
    await member.has(*bystanders[0].copy)


async def test_a_member_that_throttles_gets_only_so_many_writes_at_once(fleet, namespace):
    member, tries = fleet.members[0], Counter()

    async def throttle(request):
        if request.method != "PATCH" or "/configmaps/" not in request.path:
            return None
        tries[request.path] += 1
        return refusal(429, "too many requests", **{"Retry-After": "30"})

    async def is_at_the_limit():
        assert list(tries.values()) == [1] * CONCURRENT_WRITES

    async with proxied(fleet, member) as link:
        with link.http.meddling(throttle):
            objects = await many(fleet, namespace, CONCURRENT_WRITES + 6, member)
            await eventually(is_at_the_limit)
            await consistently(is_at_the_limit, 1)
    for obj in objects:
        await obj.propagated(member)


async def test_an_edit_does_not_wait_for_the_first_list_nor_does_that_undo_it(fleet, namespace):
    member, listed, released = fleet.members[0], asyncio.Event(), asyncio.Event()
    edited, untouched = await many(fleet, namespace, 2, member)
    await edited.propagated(member)
    await untouched.propagated(member)

    async def answer_the_list_late(request):
        if request.path != CONFIG_MAPS.collection() or "watch" in request.query:
            return None
        async with await link.http.forward(request) as real:
            page = await real.json()
        listed.set()
        await released.wait()
        return web.json_response(page)

    async with proxied(fleet, member) as link:
        with link.http.meddling(answer_the_list_late):
            await fleet.controller.restart()
            await listed.wait()
            before = await member.writes({"APPLY"})
            await edited.edit(template=data(a="2"))
            await member.has(*edited.copy, {"data/a": "2"})
            released.set()
            await edited.propagated(member)
        assert await member.writes({"APPLY"}) - before == {"configmaps": 1}


async def test_the_benchmark_still_runs(fleet):
    if not fleet.sandbox:
        pytest.skip("needs the sandbox's processes")
    sizes = Sizes(objects=10, edits=2, calm=0.3)
    try:
        async with Rig.on(fleet, sizes.calm) as servers:
            async with fleet.controller.stopped():
                floor = await pairs.of_floor(servers, WORKLOAD, sizes)
            run = pairs.compared(await pairs.of_controller(servers, WORKLOAD, sizes), floor)
    finally:
        for cluster in (fleet.host, *fleet.members):
            for each in await cluster.items(NAMESPACES):
                if each["metadata"]["name"].startswith("bench-"):
                    await cluster.delete(NAMESPACES, Key.of(each))
    assert run["member writes per copy"] >= 1
    assert "all done, x floor" in report.table("configmaps", [run])
    assert f">{run['all done, x floor']:.2f}<" in report.chart({"configmaps": [run]})
