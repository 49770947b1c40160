"""When status is written, on a paused clock. What it says is tested in tests/status."""

import asyncio
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kubefed_py.api.config import ConfigSpec
from kubefed_py.controllers.status import BUSY_GRACE, GRACE, StatusWriter
from kubefed_py.plan.planner import plan
from kubefed_py.status.outcome import DONE, WAITING
from tests.builders import FLEET, TYPES, on, snapshot
from tests.clock import now, on_paused_clock

KIND = TYPES["Deployment"]


class Edit:
    """An edit that members a and b have yet to answer, and the status writes that follow it."""

    def __init__(self, *, is_progressing=False):
        self.obj = snapshot({"placement": on("a", "b")})
        self.outcomes = {"a": WAITING, "b": WAITING}
        self.writes = []
        self.looks = 0
        cached = SimpleNamespace(plan=plan(KIND, self.obj, None, FLEET))
        cluster = SimpleNamespace(session=SimpleNamespace(is_progressing=is_progressing))
        self.writer = StatusWriter(
            SimpleNamespace(config=ConfigSpec(scope="Cluster"), client=self, events=None),
            KIND,
            SimpleNamespace(items={self.obj.key: self.obj}, wrote=self.wrote),
            SimpleNamespace(current=lambda _: cached, outcomes=self.look),
            SimpleNamespace(clusters=dict.fromkeys(FLEET, cluster)),
            lambda _: (),
            clock=now,
        )
        self.writer.object_changed(self.obj.key, urgent=True)

    def look(self, *_):
        self.looks += 1
        return dict(self.outcomes)

    async def set_status(self, _resource, _key, _uid, status):
        self.writes.append((now(), [entry.get("status") for entry in status["clusters"]]))
        return {"status": status}

    def wrote(self, answer):
        self.store(answer["status"])

    def store(self, status):
        old, self.obj = self.obj, replace(self.obj, status=status)
        self.writer.store.items[old.key] = self.obj
        self.writer.stored_changed(old, self.obj)

    async def answer(self, member, *, after):
        await asyncio.sleep(after)
        self.outcomes[member] = DONE
        self.writer.copy_changed(self.obj.key, member)


@on_paused_clock
async def test_status_is_looked_at_again_and_written_only_when_the_last_member_answers():
    edit = Edit()
    with closing(edit.writer):
        await edit.answer("a", after=0.25)
        await edit.answer("b", after=0.25)
        await asyncio.sleep(60)
    assert edit.writes == [(0.5, [None, None])]
    assert edit.looks == 2


@on_paused_clock
async def test_a_status_that_another_has_overwritten_is_put_back():
    edit = Edit()
    edit.outcomes = {"a": DONE, "b": DONE}
    with closing(edit.writer):
        await asyncio.sleep(10)
        edit.store({})
        await asyncio.sleep(60)
    assert edit.writes == [(0, [None, None]), (10, [None, None])]


@pytest.mark.parametrize(
    ("is_progressing", "expected"),
    [
        pytest.param(False, GRACE, id="a member that hangs"),
        pytest.param(True, BUSY_GRACE, id="a member that works through a backlog"),
    ],
)
@on_paused_clock
async def test_a_silent_member_is_called_pending_after_its_grace(is_progressing, expected):
    edit = Edit(is_progressing=is_progressing)
    with closing(edit.writer):
        await edit.answer("a", after=0.25)
        await asyncio.sleep(60)
    assert edit.writes == [(expected, [None, "Pending"])]
