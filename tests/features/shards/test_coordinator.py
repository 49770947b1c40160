"""One shard's poll of the others. Removals in two real shards are in e2e/."""

from dataclasses import dataclass

from kubefed_py.api.holds import Tally
from kubefed_py.api.shards import Shard
from kubefed_py.features.shards.coordinator import Poll
from kubefed_py.features.shards.notes import Notes


@dataclass
class FirstOfTwo:
    text: str | None = None

    def notes(self, _member):
        return Notes.read(self.text, Shard(0, 2))

    async def note(self, member, **changes):
        self.text = self.notes(member).text_with(**changes)

    def other_writes(self, tally, asks=False):
        other = Notes.read(self.text, Shard(1, 2))
        self.text = other.text_with(poll=other.latest_poll + asks, **tally._asdict())


async def test_a_late_removal_reopens_no_poll_and_waits_for_the_next():
    host = FirstOfTwo()
    poll = Poll(host, "member")
    assert await poll.count(Tally(1), {"first"}) is None
    assert not poll.has_news
    host.other_writes(Tally(3, 2, 9))
    assert poll.has_news
    assert await poll.count(Tally(2), {"first", "late"}) == Tally(3, 2, 9)
    assert poll.asked_for == {"first"}
    poll.close()
    assert await poll.count(Tally(1), {"late"}) is None


async def test_a_shard_with_nothing_to_remove_answers_at_once():
    host = FirstOfTwo()
    poll = Poll(host, "member")
    host.other_writes(Tally(3), asks=True)
    assert poll.has_news
    assert await poll.count(Tally(copies=7), set()) == Tally(3)
    other = Notes.read(host.text, Shard(1, 2))
    assert (other.silent(other.latest_poll), other.others_tally) == ([], Tally(copies=7))
