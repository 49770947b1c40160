import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.delivery.apply import transfers
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.apply.transfers import TransferFinder
from kubefed_py.delivery.models import KUSTOMIZATIONS, StepError
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Key
from tests.builders import delivery

OWNER = delivery("shop", "a")


@pytest.fixture
def tracker(monkeypatch):
    monkeypatch.setattr(transfers, "_PROMPT", 0)
    return transfers.Transfers(Tasks(), lambda _: None)


async def test_a_slow_answer_reaches_a_later_run_and_the_next_one_asks_anew(tracker):
    answered, searches = asyncio.Event(), []

    async def find():
        searches.append(None)
        await answered.wait()
        return {}

    assert [await tracker.ask(OWNER, "v1", run, find) for run in (1, 2)] == [None, None]
    answered.set()
    await asyncio.sleep(0)
    assert (await tracker.ask(OWNER, "v1", 3, find), len(searches)) == ({}, 1)
    await tracker.ask(OWNER, "v1", 4, find)
    assert len(searches) == 2


async def test_a_crash_in_anothers_build_fails_only_this_prune(tracker):
    async def find():
        raise UnicodeError

    with pytest.raises(StepError, match="internal error"):
        await tracker.ask(OWNER, "v1", 1, find)


async def test_a_build_wants_the_namespace_of_what_it_has_yet_to_write():
    kinds = {kind.target.kind: kind.federated for kind in DEFAULT_TYPES}
    used, empty = (Address(kinds["Namespace"], Key(name, name)) for name in ("used", "empty"))
    owner, other = (
        KUSTOMIZATIONS.manifest(Key("shop", name), spec={"git": {"url": "u"}}) for name in "ab"
    )
    listings = Mock(types=DEFAULT_TYPES, deliveries=AsyncMock(return_value=[owner, other]))
    find = AsyncMock(return_value=("v1", {Address(kinds["ConfigMap"], Key("used", "new"))}))
    finder = TransferFinder(
        listings, owner, "v1", {used: {}, empty: {}}, lambda _: Mock(build_latest=find)
    )
    assert (await finder.gather())[delivery("shop", "b")].addresses == {used}
