"""How long one member's background reads are waited for, on a paused clock."""

import asyncio

import pytest

from kubefed_py.kube.tasks import Tasks, Turns
from kubefed_py.members.reads import ReadQueue, RepeatedRead
from tests.clock import now, on_paused_clock


@pytest.mark.parametrize(
    ("takes", "answers", "ends_at"), [(3, 80, 30), (3600, 0, 10)], ids=["busy", "silent"]
)
@on_paused_clock
async def test_only_silence_ends_the_reads_that_wait(takes, answers, ends_at):
    queue, answered = ReadQueue(Tasks(), Turns(8)), []

    async def read():
        answered.append(await asyncio.sleep(takes))

    await asyncio.wait([queue.start(read) for _ in range(80)])
    assert (len(answered), now()) == (answers, ends_at)


@on_paused_clock
async def test_a_read_ends_with_its_session_and_is_due_in_the_next():
    tasks, ended = Tasks(), asyncio.Event()
    read = RepeatedRead(lambda _: 5, ended.set)
    read.start_if_due(ReadQueue(tasks, Turns(8)), asyncio.Event().wait)
    await asyncio.sleep(2)
    assert (read.due_in, read.first_silence) == (None, 2)
    tasks.cancel()
    await ended.wait()
    assert (now(), read.due_in, read.first_silence) == (2, 0, None)
