import pytest

from kubefed_py.api.federated import Batch
from kubefed_py.features.dependencies.order import LONGEST_CHAIN, Node, fault, has_content
from kubefed_py.objects import Key
from kubefed_py.plan.federated import Needed, Order
from kubefed_py.plan.render import render
from kubefed_py.status.observed import Observed
from tests.builders import FLEET, snapshot


def fault_of(start, **graph):
    orders = {
        node(name): Order(depends_on=tuple(Needed("K", each) for each in needs))
        for name, needs in graph.items()
    }
    return fault(node(start), orders.get)


def node(name, namespace="home"):
    return Node("K", Key(namespace, name))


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


CLOSED, OPEN = Batch(id="1"), Batch(id="1", namespaces=["home"])


@pytest.mark.parametrize(
    ("namespace", "own", "theirs", "is_met"),
    [
        pytest.param("home", None, OPEN, True, id="anything may follow a chart's object"),
        pytest.param("home", CLOSED, CLOSED, True, id="the same batch"),
        pytest.param("home", CLOSED, Batch(id="0"), False, id="an earlier batch"),
        pytest.param("other", OPEN, OPEN, True, id="invited"),
        pytest.param("other", None, None, False, id="another tenant"),
        pytest.param("other", CLOSED, CLOSED, False, id="a guessed id"),
        pytest.param("other", OPEN, CLOSED, False, id="self-invited"),
    ],
)
def test_a_batch_ties_objects_and_keeps_the_fence(namespace, own, theirs, is_met):
    alone = {node("a"): Order(depends_on=(Needed("K", "b", namespace),), batch=own)}
    found = fault(node("a"), (alone | {node("b", namespace): Order(batch=theirs)}).get)
    assert (found is None) == is_met
    if found and namespace != "home":
        assert found == fault(node("a"), alone.get)


def test_old_and_new_entries_make_no_cycle():
    orders = {
        node(name): Order(depends_on=(Needed("K", other),), batch=Batch(id=name))
        for name, other in ("ab", "ba")
    }
    assert fault(node("a"), orders.get).reason == "WaitingForDependency"


@pytest.mark.parametrize(
    ("image", "replicas", "expected"), [("a", 2, True), ("a", 5, True), ("b", 2, False)]
)
def test_moving_replicas_is_no_change_of_content(image, replicas, expected):
    def copy(image, replicas):
        return render(snapshot({"template": {"image": image}}).revision, FLEET["a"], replicas)

    seen = Observed("u", "1", copy("a", 2).hash, True, False, 2, (), True)
    assert has_content(seen, copy(image, replicas)) == expected
