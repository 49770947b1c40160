"""`cleanup run` against a host that shows a fixed series of statuses."""

from datetime import datetime

import pytest

from kubefed_py.cleanup.models import POLICIES, RUN_ANNOTATION
from kubefed_py.cleanup.trigger import run_now
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Key
from tests.cleanup.policies import spec
from tests.clock import on_paused_clock

BEGAN = "2026-03-04T12:00:00Z"


class Host:
    """Stores one policy. Each read after the request moves its status on, up to the last."""

    def __init__(self, *statuses):
        metadata = {"uid": "u", "generation": 1, "resourceVersion": "1", "creationTimestamp": BEGAN}
        self._policy = POLICIES.manifest(Key("shop", "p"), metadata, spec=spec())
        self._statuses = list(statuses)

    async def now(self):
        return datetime.fromisoformat(BEGAN)

    async def find(self, resource, _key):
        return self._policy if resource == POLICIES else None

    async def items(self, _resource, _namespace):
        return []

    async def patch(self, _resource, _key, patch):
        self._policy["metadata"] |= patch["metadata"]
        return self._policy

    async def get(self, _resource, _key):
        if self._statuses:
            request = self._policy["metadata"]["annotations"][RUN_ANNOTATION]
            self._policy["status"] = self._statuses.pop(0) | {"lastHandledRequest": request}
        return self._policy


def running(number):
    return {"runs": number, "runningSince": BEGAN, "clusters": [{"name": "a", "state": "Pending"}]}


def ended(number):
    return {"runs": number, "clusters": [{"name": "a", "state": "Done", "deleted": 3}]}


async def run_on(*statuses):
    plane = ControlPlane(Host(*statuses), None, "host", "system", False, print)
    return await run_now(plane, "p", "shop", "5s")


@on_paused_clock
async def test_a_tick_inside_the_requested_run_is_waited_out():
    (member,) = await run_on(running(1), running(2), running(2), ended(2))
    assert (member.state, member.deleted) == ("Done", 3)


@on_paused_clock
async def test_a_ticks_run_that_never_ends_is_no_result():
    with pytest.raises(KubeFedError, match="after 5s, the run has not ended"):
        await run_on(running(1), running(2))
