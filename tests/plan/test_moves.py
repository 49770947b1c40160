import pytest

from kubefed_py.features.removals.guard import awaited
from kubefed_py.plan import moves
from kubefed_py.plan.planner import plan
from tests.builders import FLEET, TYPES, on, snapshot


@pytest.mark.parametrize(
    ("selected", "recorded", "reported", "noted", "expected"),
    [
        pytest.param("bc", "a,b", "ab", "", "c", id="a move"),
        pytest.param("abc", "a,b", "ab", "", "", id="nobody leaves"),
        pytest.param("bc", "a,b", "abc", "", "", id="one that was selected before, and is dead"),
        pytest.param("bc", "a,b,c", "abc", "c", "c", id="after a restart"),
    ],
)
def test_newcomers(selected, recorded, reported, noted, expected):
    annotations = {"kubefed.io/members": recorded, "kubefed.io/moving-to": noted}
    status = {"clusters": [{"name": name} for name in reported]}
    obj = snapshot({"placement": on(*selected)}, status=status, annotations=annotations)
    assert moves.newcomers(obj, plan(TYPES["Deployment"], obj, None, FLEET)) == set(expected)


@pytest.mark.parametrize(
    ("new", "healthy", "holding", "expected"),
    [
        pytest.param("c", "ab", "bc", "c", id="the new one is not healthy"),
        pytest.param("c", "ac", "bc", None, id="it is, though an old one is not"),
        pytest.param("", "ab", "b", None, id="one of several, and another is dead"),
        pytest.param("", "a", "bc", "b", id="the only one that works"),
        pytest.param("c", "", "bc", None, id="a move of what does not work"),
        pytest.param("c", "", "b", "c", id="which still needs a new copy"),
        pytest.param("", "", "b", None, id="none works"),
        pytest.param("", "", "", "b", id="the only one that exists"),
    ],
)
def test_what_a_waits_for(new, healthy, holding, expected):
    found = awaited(
        "bc", set(new), healthy.__contains__, holding.__contains__, works="a" in healthy
    )
    assert found == expected
