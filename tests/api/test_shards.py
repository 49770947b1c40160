from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.shards import Shard, split
from kubefed_py.features.shards.notes import Note, Notes


def owners(namespace, count):
    return [shard.index for shard in split(count, "system") if shard.owns(namespace)]


@given(st.text("abc-1", max_size=8), st.integers(1, 32))
def test_a_namespace_has_exactly_one_shard(namespace, count):
    assert len(owners(namespace, count)) == 1


@pytest.mark.parametrize(
    ("namespace", "index"),
    [
        pytest.param("", 0, id="cluster-scoped work is the first's"),
        pytest.param("system", 0, id="so are its records"),
        pytest.param("default", 4, id="the hash never changes"),
        pytest.param("shop", 2, id="nor for another name"),
    ],
)
def test_owner(namespace, index):
    assert owners(namespace, 7) == [index]


def test_similar_names_spread_evenly():
    counts = Counter(owners(f"team-{number}", 4)[0] for number in range(1000))
    assert min(counts[index] for index in range(4)) > 200


def test_lease_names():
    assert Shard().lease_name == "kubefed-controller"
    assert Shard(0, 2).lease_name == "kubefed-controller-1-of-2"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(None, id="absent"),
        pytest.param("[[1,", id="not JSON"),
        pytest.param("7", id="not a list"),
        pytest.param("[[1,2,true]]", id="of another number of shards"),
        pytest.param("[[1,2,true],[1]]", id="short"),
        pytest.param("[[1,2,true],[1,-9,true]]", id="negative"),
        pytest.param("[[1,2,true],[1e300,0,true]]", id="too large to store again"),
    ],
)
def test_unusable_notes_are_blank(text):
    assert Notes.read(text, Shard(0, 2)).notes == (Note(), Note())


def test_a_poll_is_opened_and_answered():
    first, second, _ = split(3, "system")
    opened = Notes.read("[[4,9,false],[4,9,false],[4,0,true]]", first).text_with(poll=5, removals=6)
    assert not Notes.read(opened, first).owes_answer
    assert Notes.read(opened, second).owes_answer
    notes = Notes.read(Notes.read(opened, second).text_with(poll=5, removals=7), first)
    assert (notes.silent(5), notes.others_tally, notes.others_have_paused) == (
        [3],
        (7, 0, 0),
        False,
    )
