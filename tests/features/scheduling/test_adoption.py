"""When a preference's members may be written to, as their answers come in on a paused clock."""

import asyncio
from itertools import permutations
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kubefed_py.api.codes import ClusterReason
from kubefed_py.api.config import ControllerDuration
from kubefed_py.features.scheduling.controller import Scheduler
from kubefed_py.kube.tasks import Tasks, Turns
from kubefed_py.members.reads import ReadQueue
from kubefed_py.objects import Key
from kubefed_py.plan.placement import Member
from kubefed_py.status.availability import AvailabilityTracker, Cordon
from kubefed_py.status.cluster import Probe
from tests.builders import TYPES, federated, snapshot
from tests.clock import now, on_paused_clock

KIND = TYPES["Deployment"]
WEB = Key("shop", "web")
NEVER = 3600
DELETES_CLAIMS = {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}


def member(name, replicas, after):
    """A member that answers so late that it runs so many replicas, which are not ours yet."""
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    live = KIND.target.manifest(
        WEB, {"uid": name, "resourceVersion": "1"}, spec={"replicas": replicas}, status=counts
    )
    client = SimpleNamespace(find=lambda *_: asyncio.sleep(after, live if replicas else None))
    session = SimpleNamespace(name=name, client=client, reads=ReadQueue(Tasks(), Turns(8)))
    cluster = Mock(session=session, restriction=None, since=float("-inf"))
    cluster.name, cluster.copies = name, lambda _: None
    cluster.is_starting = cluster.refuses = lambda _: False
    return cluster


class Adopting:
    """A new workload with a preference for six replicas. It is their Propagator and host too."""

    kind, started = KIND, True

    def __init__(self, members, template, spec):
        self.writes, self.first_writes = 0, {}
        """By member: when it was first free to be written to, and its share at that time."""
        self.obj = snapshot({"template": template})
        self.store = SimpleNamespace(items={WEB: self.obj})
        self.fleet = {name: Member(name) for name in members}
        self.plans = Mock()
        cached = self.plans.replan.return_value
        cached.plan.wanted.selected = self.fleet
        cached.inputs = SimpleNamespace(adjustments=(), namespace_placement=None)
        availability = AvailabilityTracker(now)
        for name in members:
            availability.put(name, Probe(ClusterReason.READY, ""), None, Cordon())
        clusters = {name: member(name, *its) for name, its in members.items()}
        self.scheduler = Scheduler(
            Mock(client=self, config=Mock(controller_duration=ControllerDuration())),
            Mock(fleet=self.fleet, clusters=clusters, availability=availability),
            Mock(namespaced=lambda: [self]),
        )
        for cluster in clusters.values():
            self.scheduler.session_started(cluster.session)
        wanted = {"targetKind": KIND.federated.kind, "totalReplicas": 6} | spec
        self.preference = federated(wanted, resourceVersion="1")
        self.preferences = self.scheduler.watches(KIND)[0].sink
        self.preferences.current = True

    async def set_status(self, _resource, _key, _uid, status):
        await asyncio.sleep(0.05)
        self.writes += 1
        metadata = self.preference["metadata"] | {"resourceVersion": str(self.writes + 1)}
        return self.preference | {"metadata": metadata, "status": status}

    def revisit(self, _key):
        for name, share in (self.scheduler.adjustment(KIND, self.obj).replicas or {}).items():
            if self.scheduler.restriction(self, self.obj, name, Mock(), None) is None:
                self.first_writes.setdefault(name, (now(), share))


async def adopting(members, template=None, **spec):
    world = Adopting(members, template or {}, spec)
    world.preferences.put(world.preference)
    await asyncio.sleep(30)
    return world


@pytest.mark.parametrize(
    ("rebalance", "template", "delay"), [(True, {}, 0), (False, {}, 1), (False, DELETES_CLAIMS, 10)]
)
@on_paused_clock
async def test_a_silent_member_is_waited_for_only_where_its_answer_matters(
    rebalance, template, delay
):
    members = {"a": (6, 0), "b": (0, 0), "c": (0, NEVER)}
    world = await adopting(members, template, rebalance=rebalance)
    assert world.first_writes.keys() == {"a", "b"}
    assert all(delay <= at < delay + 0.5 for at, _ in world.first_writes.values())


@on_paused_clock
async def test_a_first_plan_leaves_adopted_replicas_where_they_run():
    world = await adopting({"a": (6, 0.5), "b": (0, 0), "c": (0, 0)})
    assert {m: share for m, (_, share) in world.first_writes.items()} == {"a": 6, "b": 0, "c": 0}
    assert world.writes == 1


@pytest.mark.parametrize("rebalance", [True, False])
@pytest.mark.parametrize("delays", list(permutations([0, 0.02, 0.17, 3], 3)))
@on_paused_clock
async def test_nothing_is_scaled_down_whatever_the_order_of_the_answers(delays, rebalance):
    members = dict(zip("abc", zip((3, 3, 0), delays, strict=True), strict=True))
    world = await adopting(members, rebalance=rebalance)
    assert [world.first_writes[name][1] for name in "ab"] == [3, 3]


@on_paused_clock
async def test_a_late_workload_waits_until_plans_have_the_shares_that_count_it():
    world = Adopting({"a": (6, 3), "b": (0, 0)}, {}, {"rebalance": True})
    world.preferences.put(world.preference)
    await asyncio.sleep(1)
    world.preferences.current = False
    await asyncio.sleep(10)
    assert world.first_writes.keys() == {"b"}
    world.preferences.current = True
    await asyncio.sleep(10)
    assert world.first_writes["a"][1] == 6


@on_paused_clock
async def test_the_answers_of_a_large_fleet_are_gathered_into_a_few_writes():
    members = {f"m{number:03}": (2, number / 200) for number in range(100)}
    world = await adopting(members, rebalance=True, totalReplicas=150)
    assert len(world.first_writes) == 100
    assert world.writes <= 6
