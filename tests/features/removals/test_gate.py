"""What the gate lets pass while the member changes under it. Its rules are tested in test_guard."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from kubefed_py.api.codes import Code
from kubefed_py.api.holds import Loss
from kubefed_py.features.removals import gate
from kubefed_py.features.removals.contents import Contents
from kubefed_py.features.removals.guard import RemovalLimit
from kubefed_py.objects import Key
from kubefed_py.plan.intents import Remove
from tests.builders import TYPES

KIND, KEY = TYPES["Deployment"], Key("shop", "web")


class Member:
    """One copy that is to be removed. It stands in for the reconciler and the inspector."""

    def __init__(self, uid_after_first_look):
        self.cache = SimpleNamespace(seen={KEY: SimpleNamespace(uid="empty")}, current=True)
        self.desired = self
        self.observed = self.cache.seen.get
        self.verdict = asyncio.get_running_loop().create_future()
        self._next = SimpleNamespace(uid=uid_after_first_look)

    def intent(self, _key):
        return Remove("owner")

    def stays(self, _key):
        return True

    def awaits_gate(self, _key, _intent):
        return not self.verdict.done()

    async def is_hosts_own(self, _key, _uid):
        return False

    async def contents(self, _target, _key, uid, _leaving):
        self.cache.seen[KEY] = self._next
        return Contents(Loss(("a claim",), data=1, total=1) if uid == "owns-data" else Loss())

    def removal_judged(self, _key, uid, _intent, delay):
        self.verdict.set_result((uid, delay and delay.code))


class Types(dict):
    complete = True


@pytest.mark.parametrize(
    ("uid", "code"),
    [
        pytest.param("empty", None, id="not replaced"),
        pytest.param("also-empty", None, id="replaced by one without data"),
        pytest.param("owns-data", Code.REMOVAL_HELD, id="replaced by one with data"),
    ],
)
async def test_a_copy_is_judged_by_its_own_contents_and_not_its_predecessors(
    monkeypatch, uid, code
):
    member = Member(uid)
    monkeypatch.setattr(gate, "Inspector", lambda _: member)
    session = SimpleNamespace(name="a", client=None, copies={KIND.name: member})
    session.unwatched = SimpleNamespace(are_listed=True)
    clusters = SimpleNamespace(is_current=True, annotation=lambda *_: None)
    propagator = SimpleNamespace(kind=KIND, owner=lambda _: None, plans=SimpleNamespace(watches=[]))
    types = Types({KIND.name: propagator})
    with closing(gate.RemovalGate(session, RemovalLimit(), clusters, types, None)) as running:
        running.ask((KIND.name, KEY))
        assert await asyncio.wait_for(member.verdict, 30) == (uid, code)
