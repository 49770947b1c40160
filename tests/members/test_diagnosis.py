"""When pods are looked at. What they show is in tests/status/test_causes.py."""

import asyncio
from types import SimpleNamespace

from kubefed_py.api.codes import State
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.members.diagnosis import BURST, GRACE, LONGEST_PERIOD, LOOKS_PER_SECOND, Diagnoser
from kubefed_py.objects import Key, Resource
from kubefed_py.status.health import HEALTHY, UPDATING, Health
from kubefed_py.status.observed import CopyStatus, Observed
from kubefed_py.telemetry.logs import log
from tests.clock import now, on_paused_clock

KEY = Key("shop", "web")
SETS = Resource("apps", "v1", "replicasets", "ReplicaSet")
FAILED = Health(State.FAILED, "Stalled")
BROKEN = {
    "metadata": {"ownerReferences": [{"uid": "u", "controller": True}]},
    "status": {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]},
}


class Member:
    """Stands in for the client, the reconciler and the host."""

    def __init__(self, error=None, delay=0):
        self.error, self.delay, self.log = error, delay, log
        self.seen, self.looks, self.told = {}, [], []
        self.observed = self.seen.get
        self.desired = SimpleNamespace(
            kind=SimpleNamespace(name=SETS.name, target=SETS),
            owner=lambda _: None,
            copy_changed=lambda *_: self.told.append((now(), self.reason())),
        )
        self.diagnoser = Diagnoser("a", self)

    async def find(self, _, key):
        spec = {"selector": {"matchLabels": {"app": "web"}}}
        return SETS.manifest(key, {"uid": "u"}, spec=spec)

    async def read(self, *_):
        self.looks.append(now())
        await asyncio.sleep(self.delay)
        if self.error:
            raise self.error
        return {"items": [BROKEN]}

    def becomes(self, health, key=KEY, digest="1"):
        old = self.seen.get(key)
        self.seen[key] = Observed(
            "u", "1", digest, True, False, 1, (), True, report=CopyStatus(health)
        )
        return self.diagnoser.follow(self, key, old)

    def reason(self):
        cause = self.diagnoser.cause(self, KEY, UPDATING)
        return cause and cause.reason


@on_paused_clock
async def test_a_copy_that_is_soon_healthy_costs_nothing():
    member = Member()
    member.becomes(UPDATING)
    await asyncio.sleep(GRACE - 0.1)
    member.becomes(HEALTHY)
    await asyncio.sleep(600)
    assert member.looks == []


@on_paused_clock
async def test_a_cause_is_told_once_and_looks_end_with_it():
    member = Member()
    member.becomes(UPDATING)
    await asyncio.sleep(600)
    assert member.told == [(GRACE, "ImagePullBackOff")]
    assert round(member.looks[-1] - member.looks[-2]) == LONGEST_PERIOD
    member.becomes(HEALTHY)
    await asyncio.sleep(600)
    assert max(member.looks) <= 600


@on_paused_clock
async def test_a_new_revision_does_not_inherit_the_cause():
    member = Member()
    member.becomes(UPDATING)
    await asyncio.sleep(10)
    member.becomes(UPDATING, digest="2")
    assert member.reason() is None
    await asyncio.sleep(GRACE + 1)
    assert member.told[1:] == [(10 + GRACE, "ImagePullBackOff")]


@on_paused_clock
async def test_many_copies_share_one_rate():
    member = Member()
    for number in range(1000):
        member.becomes(UPDATING, Key("shop", str(number)))
    await asyncio.sleep(GRACE + 60)
    assert BURST < len(member.looks) <= BURST + 60 * LOOKS_PER_SECOND


@on_paused_clock
async def test_forbidden_pods_are_seldom_asked_for():
    member = Member(ForbiddenError(403, {}))
    member.becomes(UPDATING)
    await asyncio.sleep(600)
    assert (len(member.looks), member.told) == (2, [])


@on_paused_clock
async def test_a_failure_waits_for_its_cause_but_not_for_long():
    quick, slow = Member(delay=0.25), Member(delay=20)
    for member in (quick, slow):
        assert not member.becomes(UPDATING)
        assert member.becomes(FAILED)
    await asyncio.sleep(2)
    assert (quick.told, slow.told) == ([(0.25, "ImagePullBackOff")], [(1, None)])
