"""Random edits, drift, faults and mistakes, checked against a model. `make soak` runs it long."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, nullcontext
from itertools import zip_longest
from random import Random
from statistics import median

import pytest

from e2e.harness.faults import proxied
from e2e.soak.chaos import FLAGS, NEED_MEMBERSHIP, QUICK, SLOW, Chaos
from e2e.soak.mistakes import MISTAKES, QUICK_MISTAKES, REJOINS, Mistakes
from e2e.soak.protected import Protected
from e2e.soak.workload import Workload
from kubefed_py.admin.plane import connect

STEPS = 10
"""Operations before, during and after each fault."""
RESTARTS_END = 0.25
"""The share of a long run after which the controller is left running, to show its memory."""
MOST_GROWTH = 1.05


class Soak:
    def __init__(self, chaos, operator, random):
        self.faults, self.mistakes = Counter(), Counter()
        self.chaos, self._operator, self._random = chaos, operator, random

    def shuffled(self, names):
        return self._random.sample(names, len(names))

    async def round(self, fault, mistake, steps):
        began = time.monotonic()
        member = self._random.choice(self.chaos.fleet.members)
        protected = self._operator.protected
        try:
            await self._disturb(fault, mistake, member, steps)
            await protected.settled()
            await self.chaos.workload.check()
        finally:
            # Also when something else has failed, since either of these would be its cause.
            self.chaos.check_process()
            await protected.check()
        took = time.monotonic() - began
        print(f"{fault}, {mistake or 'no mistake'} ({member.name}): right again after {took:.1f} s")

    async def _disturb(self, fault, mistake, member, steps):
        """The mistake is made during the fault if it can be, and is undone last."""

        async def work(down=None):
            for _ in range(steps):
                await self.chaos.workload.step(down)
                await asyncio.sleep(0.02)  # so that the controller acts between operations

        self.faults[fault] += 1
        self.mistakes.update([mistake] if mistake else [])
        making = self._operator.make(mistake, member) if mistake else nullcontext()
        must_wait = fault == "host_down" or (mistake in REJOINS and fault in NEED_MEMBERSHIP)
        async with AsyncExitStack() as until_undone:
            await work()
            async with self.chaos.fault(fault, member) as down:
                if not must_wait:
                    await until_undone.enter_async_context(making)
                await work(down)
            if must_wait:
                await until_undone.enter_async_context(making)
            await work()


@pytest.fixture
def minutes(pytestconfig):
    return pytestconfig.getoption("--soak-minutes")


@pytest.fixture
async def soak(fleet, pytestconfig, minutes):
    seed = pytestconfig.getoption("--soak-seed")
    random = Random(seed)
    async with AsyncExitStack() as stack:
        links = {m.name: await stack.enter_async_context(proxied(fleet, m)) for m in fleet.members}
        plane = await stack.enter_async_context(connect(fleet.kubeconfig))
        await fleet.controller.restart(*FLAGS)
        stack.push_async_callback(fleet.controller.restart)
        protected = Protected(fleet)
        stack.push_async_callback(protected.remove)
        await protected.start()
        workload = Workload(fleet, plane, random, size=100 if minutes else 20)
        stack.push_async_callback(workload.remove)
        await workload.start(protected.shared)
        chaos = Chaos(fleet, links, workload, Random(seed))
        soak = Soak(chaos, Mistakes(fleet, plane, protected, workload, random), random)
        yield soak
        print(f"\nseed {seed}\nfaults: {dict(soak.faults)}\nmistakes: {dict(soak.mistakes)}")
        print(f"operations: {dict(workload.counts)}")
        print(f"must never go: {len(protected.tracked)} objects, {protected.checked} looks at them")


async def test_members_match_the_model_and_lose_nothing_through_faults_and_mistakes(soak, minutes):
    if not minutes:
        for fault, mistake in zip_longest(soak.shuffled(QUICK), soak.shuffled(QUICK_MISTAKES)):
            await soak.round(fault, mistake, STEPS)
        return

    start, faults, mistakes, memory = time.monotonic(), [], [], []
    while (elapsed := (time.monotonic() - start) / 60) < minutes:
        faults = faults or soak.shuffled([*QUICK, *QUICK, *SLOW])
        fault, is_measured = faults.pop(), elapsed >= minutes * RESTARTS_END
        if is_measured and fault == "kill_9":
            continue
        mistakes = mistakes or soak.shuffled(MISTAKES)
        await soak.round(fault, mistakes.pop(), 4 * STEPS)
        if is_measured:
            memory.append(soak.chaos.process().memory_info().rss / 2**20)
            print(f"minute {(time.monotonic() - start) / 60:.1f}: {memory[-1]:.1f} MiB")
    # The first third is left for the allocator to warm up.
    third = len(memory) // 3
    assert median(memory[-third:]) < median(memory[third:-third]) * MOST_GROWTH, memory
