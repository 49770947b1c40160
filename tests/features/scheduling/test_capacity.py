import asyncio
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from kubefed_py.features.scheduling.capacity import CapacityGauge
from kubefed_py.objects import Key


@pytest.mark.parametrize(("now", "fit"), [("1999-01-01T00:00:30Z", None), ("1999-01-01T00:02Z", 1)])
async def test_how_long_a_pod_has_waited_goes_by_the_members_clock(now, fit):
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    created = {"creationTimestamp": "1999-01-01T00:00:00Z"}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "a"}}}
    client = SimpleNamespace(
        find=AsyncMock(return_value={"spec": spec}),
        items=AsyncMock(return_value=[{"metadata": created, "status": {"conditions": [waiting]}}]),
        now=AsyncMock(return_value=datetime.fromisoformat(now)),
        transport=Mock(),
    )
    gauge, key, measured = CapacityGauge("member", client), Key("a", "a"), asyncio.Event()
    gauge.follow(Mock(copy_changed=lambda *_: measured.set()), key)
    await asyncio.wait_for(measured.wait(), 30)
    gauge.close()
    assert gauge.readings == {key: fit}
