import json

import pytest

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.plan.placement import Member, Placement
from tests.builders import FLEET, on

EDGE = {"clusterSelector": {"matchLabels": {"tier": "edge"}}}


def selected(placement, members):
    placement = Placement.read(PlacementSpec.parse(placement))
    return sorted(member.name for member in members if placement.takes(member))


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        pytest.param(on("b", "b", "gone"), "b", id="repeats and strangers are dropped"),
        pytest.param(on("b") | EDGE, "b", id="list beats selector"),
        pytest.param(on() | EDGE, "", id="empty list too"),
        pytest.param({"clusters": None} | EDGE, "a", id="null list does not"),
        pytest.param({"clusterSelector": {}}, "abc", id="empty selector"),
        pytest.param({}, "", id="neither"),
    ],
)
def test_choice(placement, expected):
    assert selected(placement, FLEET.values()) == list(expected)


def test_kubefeds_cases(shared):
    cases = json.loads((shared / "kubefed-reference/placement-cases.json").read_text())["cases"]
    assert cases
    for case in cases:
        members = [Member(*each) for each in case["input"]["clusterLabels"].items()]
        assert selected(case["input"]["placement"], members) == case["expected"]["selected"]
