import asyncio
from types import SimpleNamespace

import pytest

from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.tasks import Tasks
from kubefed_py.members.permissions import PERIOD, WritePermissions
from tests.clock import now, on_paused_clock


@pytest.mark.parametrize(
    ("writable", "alarms"),
    [
        pytest.param(set(), True, id="nowhere"),
        pytest.param({"ours"}, False, id="where our other copies are"),
        pytest.param({"theirs"}, False, id="granted meanwhile"),
    ],
)
@on_paused_clock
async def test_only_a_type_that_is_forbidden_everywhere_is_told(writable, alarms):
    writable, asked, changes = set(writable), [], []

    async def create(_, review):
        asked.append(now())
        return {
            "status": {"allowed": review["spec"]["resourceAttributes"]["namespace"] in writable}
        }

    permissions = WritePermissions(
        SimpleNamespace(create=create), Tasks(), lambda: ["ours"], lambda: changes.append(now())
    )
    for _ in range(100):
        permissions.denied(SECRETS, "theirs")
    await asyncio.sleep(1)
    assert ("forbids us to write secrets" in (permissions.refusal or "")) == alarms
    assert len(asked) <= 5
    writable.add("theirs")
    await asyncio.sleep(600)
    assert permissions.refusal is None
    assert changes == ([0, PERIOD] if alarms else [])
    assert max(asked) <= PERIOD
