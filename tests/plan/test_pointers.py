from copy import deepcopy

import pytest

from kubefed_py.plan import pointers

A, B, X = ({"name": name} for name in "abx")
# The path, the member's object, the manifest, and the manifest with the member's part.
CARRIED = {
    "a value": ("/s/a", {"s": {"a": 2}}, {"s": {"a": 1, "b": 1}}, {"s": {"a": 2, "b": 1}}),
    "an absence": ("/s/a", {}, {"s": {"a": 1}, "t": 1}, {"t": 1}),
    "with its parents": ("/s/t/a~1b", {"s": {"t": {"a/b": 1}}}, {}, {"s": {"t": {"a/b": 1}}}),
    "by name": ("/l/name=b/v", {"l": [B | {"v": 2}]}, {"l": [A, B]}, {"l": [A, B | {"v": 2}]}),
    "by any key": ("/l/n=80/v", {"l": [{"n": 80}]}, {"l": [{"n": 80, "v": 1}]}, {"l": [{"n": 80}]}),
    "a whole item, in its place": ("/l/name=x", {"l": [X, A]}, {"l": [A]}, {"l": [X, A]}),
    "every item": (
        "/l/*/v",
        {"l": [B | {"v": 2}, A]},
        {"l": [A | {"v": 1}, B | {"v": 1}]},
        {"l": [A, B | {"v": 2}]},
    ),
    "items with no name": (
        "/l/*/v",
        {"l": [{"host": "a", "v": 1}, {"host": "b", "v": 2}]},
        {"l": [{"host": "b"}]},
        {"l": [{"host": "b", "v": 2}]},
    ),
    "items with one name": (
        "/l/*/v",
        {"l": [A, A | {"v": 2}]},
        {"l": [A, {**A}]},
        {"l": [A, A | {"v": 2}]},
    ),
    "a new item is as written": ("/l/*/v", {"l": [A]}, *[{"l": [A, B | {"v": 1}]}] * 2),
    "a dropped item stays away": ("/l/*/v", {"l": [A, B | {"v": 1}]}, *[{"l": [A]}] * 2),
    "through a scalar": ("/s/a", {"s": {"a": 1}}, *[{"s": 1}] * 2),
    "nowhere": ("/l/9/name=a/b", {"l": [1]}, *[{"l": [2]}] * 2),
}


@pytest.mark.parametrize("name", CARRIED)
def test_carry(name):
    path, live, manifest, expected = CARRIED[name]
    carried = deepcopy(manifest)
    pointers.carry(live, carried, pointers.parse(path))
    assert carried == expected
    assert pointers.spell(pointers.parse(path)) == path


def test_remove_takes_emptied_parents_along():
    document = {"l": [{"name": "a", "r": {"cpu": 1}}, {"name": "b", "r": {"cpu": 1, "m": 1}}]}
    pointers.remove(document, pointers.parse("/l/*/r/cpu"))
    assert document == {"l": [A, B | {"r": {"m": 1}}]}


@pytest.mark.parametrize("steps", [("1", "2"), ("2", "1"), ("1", "2", "1")])
@pytest.mark.parametrize(
    ("ours", "theirs", "rest", "whole"),
    [("abcd", "ABCD", "ad", "aBCd"), ("a", "AAC", "a", "aAC"), ("abc", "A", "a", "a")],
)
def test_positions_are_those_before_any_item_is_removed(steps, ours, theirs, rest, whole):
    paths = [("args", step) for step in steps]
    without, carried = {"args": list(ours)}, {"args": list(ours)}
    pointers.remove(without, *paths)
    pointers.carry({"args": list(theirs)}, carried, *paths)
    assert (without, carried) == ({"args": list(rest)}, {"args": list(whole)})
