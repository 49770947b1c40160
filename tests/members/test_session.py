"""When a session watches a type, and when it only lists it. The member is a stand-in."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from kubefed_py.api import names
from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.shards import Shard
from kubefed_py.kube.client import OPENED
from kubefed_py.kube.errors import ForbiddenError, TypeNotServedError, UnreachableError
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.tasks import Tasks, Turns
from kubefed_py.kube.workqueue import WorkerBudget
from kubefed_py.members.session import LINGER, FleetLimits, Session
from kubefed_py.members.unwatched import PERIOD
from kubefed_py.plan.intents import Hold
from tests.builders import TYPES
from tests.clock import on_paused_clock

LONG = 3 * LINGER


def labelled(name, tracking):
    """A Secret with our label. It is our copy if the annotation names it."""
    metadata = {
        "namespace": "shop",
        "name": name,
        "uid": "1",
        "resourceVersion": "1",
        "labels": {names.MANAGED_LABEL: "true"},
        "annotations": {names.TRACKING_ANNOTATION: tracking},
    }
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


COPY = labelled("web", "/Secret:shop/web")
INHERITOR = labelled("web-tls", "apps/Deployment:shop/web")


class Member:
    """Stands in for the client."""

    transport = SimpleNamespace(server="member")

    def __init__(self):
        self.secrets, self.lists, self.watched = [], Counter(), set()
        self.list_errors, self.watch_errors = {}, {}

    async def pages(self, resource, *_, metadata_only=False, **__):
        self.lists[resource.plural] += 1
        if error := self.list_errors.get(resource.plural):
            raise error
        shape = {"kind": "PartialObjectMetadata"} if metadata_only else {}
        items = [each | shape for each in self.secrets if resource.plural == "secrets"]
        yield {"metadata": {"resourceVersion": "1"}, "items": items}

    async def watch(self, resource, *_):
        if error := self.watch_errors.get(resource.plural):
            raise error
        self.watched.add(resource.plural)
        try:
            yield OPENED, {}
            await asyncio.Event().wait()
        finally:
            self.watched.remove(resource.plural)


@asynccontextmanager
async def serving(member, expected, lists_per_second=100):
    """Yield a session with three types. `expected` has those that objects place in the member."""
    host = SimpleNamespace(config=ConfigSpec.parse({"scope": "Cluster"}), shard=Shard())
    host.served_namespace = ""
    rates, tasks = (TokenBucket(100, 100), TokenBucket(lists_per_second, 1)), Tasks()
    limits = FleetLimits(*rates, WorkerBudget(1, 1), Turns(1))
    session = Session("a", member, host, limits, tasks)
    for kind in (TYPES["Secret"], TYPES["ConfigMap"], TYPES["Service"]):
        desired = SimpleNamespace(
            kind=kind,
            keeps_status=False,
            is_hosts_own=None,
            expects_copies=lambda _, name=kind.name: name in expected,
            intent=lambda *_: Hold(),
            owner=lambda _: None,
            member_changed=lambda _: None,
        )
        session.attach(desired)
    await asyncio.sleep(1)
    try:
        yield session
    finally:
        session.close()
        await tasks.stop()


@pytest.mark.parametrize(
    ("found", "watched"),
    [
        pytest.param([], set(), id="nothing"),
        pytest.param([INHERITOR], set(), id="an object that has only inherited our label"),
        pytest.param([INHERITOR, COPY], {"secrets"}, id="a copy"),
    ],
)
@pytest.mark.parametrize("is_later", [False, True])
@on_paused_clock
async def test_a_leftover_is_found_and_stays_watched(found, watched, is_later):
    member = Member()
    member.secrets = [] if is_later else found
    async with serving(member, set()):
        if is_later:
            member.secrets = found
            await asyncio.sleep(PERIOD + 1)
        assert member.watched == watched
        await asyncio.sleep(LONG)
        assert member.watched == watched
        assert member.lists["services"] <= 3


@on_paused_clock
async def test_a_watch_ends_a_while_after_its_last_use_and_the_lists_resume():
    member, expected = Member(), {"secrets"}
    async with serving(member, expected) as session:
        await asyncio.sleep(LONG)
        assert member.watched == {"secrets"}
        expected.clear()
        for _ in range(5):  # objects that come and go between two checks
            session.watch("secrets")
            await asyncio.sleep(LINGER - 1)
            assert (member.watched, member.lists["secrets"]) == ({"secrets"}, 1)
        await asyncio.sleep(LONG)
        assert (member.watched, session.copies) == (set(), {})
        assert session.is_empty("secrets")
        member.secrets = [COPY]
        await asyncio.sleep(PERIOD)
        assert member.watched == {"secrets"}


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        (TypeNotServedError(404, {}), False),
        (ForbiddenError(403, {}), True),
        (UnreachableError("cut"), True),
    ],
)
@on_paused_clock
async def test_a_list_that_fails_never_passes_for_an_empty_one(error, is_retried):
    member = Member()
    member.secrets, member.list_errors = [COPY], {"secrets": error}
    async with serving(member, set()) as session:
        await asyncio.sleep(LONG)
        assert not session.is_empty("secrets")
        assert ("secrets" in session.copies) == is_retried
        assert session.watch_failure is None
        member.list_errors.clear()
        await asyncio.sleep(15 if is_retried else PERIOD)
        assert "secrets" in member.watched


@pytest.mark.parametrize(
    ("forbidden", "watches"), [({"secrets"}, 1), ({"secrets", "configmaps", "services"}, 0)]
)
@on_paused_clock
async def test_no_watch_works_only_if_every_type_has_been_tried(forbidden, watches):
    member = Member()
    member.watch_errors = dict.fromkeys(forbidden, ForbiddenError(403, {}))
    async with serving(member, {"secrets"}) as session:
        for _ in range(10):
            assert (session.watch_failure is None) == bool(watches)
            await asyncio.sleep(LINGER)
        assert len(member.watched) == watches


@on_paused_clock
async def test_first_lists_are_paced_unless_something_waits_for_them():
    member = Member()
    async with serving(member, set(), lists_per_second=0.1) as session:
        assert (member.lists.total(), session.unwatched.are_listed) == (1, False)
        session.unwatched.hurry()
        await asyncio.sleep(10)
        assert (member.lists.total(), session.unwatched.are_listed) == (3, True)
