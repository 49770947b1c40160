"""The faults of the random test. Each lasts for one block, and yields the cluster that is down."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from random import Random
from signal import Signals

from e2e.harness.faults import Link, compact_etcd, with_token, without_secret
from e2e.harness.fleet import Fleet
from e2e.harness.proxy import NONSENSE, nonsense, only, plain_404, refusal
from e2e.soak.workload import Workload
from kubefed_py.sandbox.layout import CONTROLLER

# Low, so that the guard holds removals in a short run too.
FLAGS = ("--max-removals=20",)
QUICK = (
    *("throttling", "errors", "slow_replies", "compaction", "missing_secret", "kill_9"),
    *("plain_404s", "nonsense_replies", "cut_off"),
)
SLOW = (
    *("half_open", "bad_token", "wiped_member", "frozen_member", "member_down", "host_down"),
    "moving_namespace",
)
NEED_MEMBERSHIP = ("missing_secret", "bad_token", "frozen_member", "member_down", "cut_off")
"""The faults during which a member cannot be unjoined and joined."""
_NO_DEATH = ("missing_secret", "bad_token", "kill_9", "moving_namespace")
"""The faults that are no cause for a failover."""


@dataclass
class Chaos:
    fleet: Fleet
    links: dict[str, Link]
    workload: Workload
    dice: Random
    """For single requests. Their number varies, so they must not draw on the run's own seed."""

    def __post_init__(self):
        self._pid = self.process().pid

    def process(self):
        process = self.fleet.controller.processes.find(CONTROLLER)
        assert process, "the controller has exited"
        return process

    def check_process(self):
        assert self.process().pid == self._pid, "the controller is another process"

    def fault(self, name, member):
        if name not in _NO_DEATH:
            self.workload.may_seem_dead(member)
        return asynccontextmanager(getattr(self, name))(member, self.links[member.name])

    async def cut_off(self, member, link):
        with link.wire.refusing():
            yield
            await self.workload.failed_over(member)

    async def throttling(self, member, link):
        async def throttle(request):
            if self.dice.random() < 0.5:
                return refusal(429, "too many requests", **{"Retry-After": "1"})
            return None

        with link.http.meddling(throttle):
            yield

    async def errors(self, member, link):
        async def fail(request):
            if (roll := self.dice.random()) < 0.25 and request.method != "GET":
                (await link.http.forward(request)).close()  # it is done, but we are told otherwise
            return refusal(500, "internal error") if roll < 0.5 else None

        with link.http.meddling(fail):
            yield

    async def plain_404s(self, member, link):
        with link.http.meddling(only(lambda _: self.dice.random() < 0.5, plain_404)):
            yield

    async def nonsense_replies(self, member, link):
        replies = nonsense(self.dice.sample(NONSENSE, len(NONSENSE)))
        with link.http.meddling(only(lambda _: self.dice.random() < 0.5, replies)):
            yield

    async def slow_replies(self, member, link):
        with link.http.meddling(lambda _: asyncio.sleep(self.dice.uniform(0, 2))):
            yield

    async def half_open(self, member, link):
        link.wire.silence()
        yield

    async def compaction(self, member, link):
        with link.wire.refusing():
            yield
            await compact_etcd(self.fleet)

    async def missing_secret(self, member, link):
        async with without_secret(self.fleet, member):
            yield

    async def bad_token(self, member, link):
        async with with_token(self.fleet, member, "not-a-token"):
            yield

    async def wiped_member(self, member, link):
        with link.wire.refusing():
            yield
            await self.workload.wipe(member)

    async def frozen_member(self, member, link):
        async with self.fleet.frozen(member):
            yield member
            await self.fleet.readiness(member, ready=False)
            await self.workload.failed_over(member)

    async def member_down(self, member, link):
        async with self.fleet.down(member):
            yield member

    async def host_down(self, member, link):
        async with self.fleet.down(self.fleet.host):
            yield self.fleet.host

    async def kill_9(self, member, link):
        self.check_process()
        await self.fleet.controller.stop(Signals.SIGKILL)
        try:
            yield
        finally:
            await self.fleet.controller.start(*FLAGS)
            self._pid = self.process().pid

    async def moving_namespace(self, member, link):
        await self.workload.move_namespace()
        yield
