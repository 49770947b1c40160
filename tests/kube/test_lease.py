import asyncio
from datetime import UTC, datetime

import pytest

from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.client import OPENED
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import UnreachableError
from kubefed_py.kube.lease import (
    Election,
    LeaseLostError,
    LeaseTerm,
    Timings,
    claim,
    new_identity,
    wait_for_expiry,
)
from kubefed_py.objects import Key
from tests.clock import now, on_paused_clock

NOW, STAMP = datetime(2030, 1, 1, tzinfo=UTC), "2030-01-01T00:00:00.000000Z"
KEY = Key("home", "lock")


def lease(holder, **spec):
    return {"spec": {"holderIdentity": holder, **spec}}


@pytest.mark.parametrize(
    ("old", "new", "wait"),
    [
        pytest.param(None, lease("you", leaseDurationSeconds=7), 7, id="the holder's duration"),
        pytest.param(None, lease("you", renewTime="2001-01-01T00:00:00Z"), 15, id="not its clock"),
        pytest.param(lease("you"), lease(""), 0, id="released"),
        pytest.param(None, lease("me"), 0, id="our own"),
        pytest.param(lease("you"), None, 15, id="deleted under its holder"),
        pytest.param(lease(""), None, 0, id="deleted while free"),
    ],
)
def test_wait_for_expiry(old, new, wait):
    assert wait_for_expiry(old, new, "me", 15) == wait


@pytest.mark.parametrize(
    ("holder", "acquired", "transitions"),
    [(None, STAMP, 0), ("me", "earlier", 3), ("you", STAMP, 4), ("", STAMP, 4)],
)
def test_claim(holder, acquired, transitions):
    found = None if holder is None else lease(holder, acquireTime="earlier", leaseTransitions=3)
    assert claim(found, "me", 1.5, NOW) == {
        "holderIdentity": "me",
        "acquireTime": acquired,
        "renewTime": STAMP,
        "leaseTransitions": transitions,
        "leaseDurationSeconds": 2,
    }


def test_one_holder_of_a_shared_lease_cannot_shorten_it_for_the_others():
    assert claim(lease("us", leaseDurationSeconds=60), "us", 15, NOW)["leaseDurationSeconds"] == 60
    assert claim(lease("you", leaseDurationSeconds=60), "us", 15, NOW)["leaseDurationSeconds"] == 15


def test_a_restarted_pod_is_someone_else(monkeypatch):
    monkeypatch.setenv("POD_NAME", "pod")
    assert new_identity().startswith("pod_")
    assert new_identity() != new_identity()


class Server:
    """Stands in for the client of a server that holds one Lease, until it is taken down."""

    def __init__(self, holder):
        stored = {"uid": "1", "resourceVersion": "1"}
        self.lease = LEASES.manifest(KEY, stored, **lease(holder, leaseDurationSeconds=15))
        self.written_at = []
        self.is_down = False

    async def pages(self, *_, **__):
        yield {"metadata": {"resourceVersion": "1"}, "items": [self.lease]}

    async def watch(self, *_):
        yield OPENED, {}
        await asyncio.Event().wait()

    async def find(self, *_):
        return self.lease

    async def replace(self, _resource, obj):
        if self.is_down:
            raise UnreachableError("it is down")
        self.written_at.append(now())
        self.lease = obj
        return obj


async def elected(server):
    """Return our term once it has begun, and the task that renews its Lease."""
    timings = Timings(lease=15, renew=10, retry=2)
    term = LeaseTerm(Election(Connection("unused"), "test", [KEY], timings, "me", clock=now))
    leads = asyncio.Event()
    holding = asyncio.create_task(term.hold(server, leads.set))
    await leads.wait()
    return term, holding


@pytest.mark.parametrize(("holder", "start"), [("", 0), ("you", 15)])
@on_paused_clock
async def test_a_lease_is_taken_once_it_has_expired_and_renewed_each_period(holder, start):
    server = Server(holder)
    term, _holding = await elected(server)
    await asyncio.sleep(5)
    assert server.written_at == [start, start + 2, start + 4]
    assert term.lasts()


@on_paused_clock
async def test_a_term_ends_at_the_deadline_after_its_last_renewal():
    server = Server("")
    term, holding = await elected(server)
    server.is_down = True
    await asyncio.sleep(9.9)
    assert term.lasts()
    await asyncio.sleep(0.11)
    assert not term.lasts()
    with pytest.raises(LeaseLostError, match="not renewed within 10s: it is down"):
        await holding
