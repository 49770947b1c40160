import pytest

from kubefed_py.features.dependencies.order import LONGEST_CHAIN, fault, has_content
from kubefed_py.plan.federated import Needed
from kubefed_py.plan.render import render
from kubefed_py.status.observed import Observed
from tests.builders import FLEET, snapshot


def fault_of(start, **graph):
    edges = {
        Needed("K", name): [Needed("K", each) for each in needs] for name, needs in graph.items()
    }
    return fault(Needed("K", start), edges.get)


def chain(length):
    return {f"n{n}": [f"n{n + 1}"] for n in range(length)} | {f"n{length}": []}


@pytest.mark.parametrize(
    ("start", "graph", "said"),
    [
        pytest.param("a", {"a": "bc", "b": "d", "c": "d", "d": ""}, None, id="a diamond"),
        pytest.param("a", {"a": "a"}, "cycle, K a -> K a;", id="itself"),
        pytest.param("a", {"a": "db", "b": "c", "c": "a", "d": ""}, "K b -> K c -> K a", id="ring"),
        pytest.param("a", {"a": "b", "b": "c", "c": "b"}, None, id="others name their own cycle"),
        pytest.param("a", {"a": "bc", "b": ""}, "dependsOn[1]: there is no K c", id="missing"),
        pytest.param("n0", chain(LONGEST_CHAIN), None, id="the longest chain"),
        pytest.param("n0", chain(LONGEST_CHAIN + 1), "chain of over", id="one more"),
    ],
)
def test_fault(start, graph, said):
    found = fault_of(start, **graph)
    assert said in found.message if said else found is None


@pytest.mark.parametrize(
    ("image", "replicas", "expected"), [("a", 2, True), ("a", 5, True), ("b", 2, False)]
)
def test_moving_replicas_is_no_change_of_content(image, replicas, expected):
    def copy(image, replicas):
        return render(snapshot({"template": {"image": image}}).revision, FLEET["a"], replicas)

    seen = Observed("u", "1", copy("a", 2).hash, True, False, 2, (), True)
    assert has_content(seen, copy(image, replicas)) == expected
