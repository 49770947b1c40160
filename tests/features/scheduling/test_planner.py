import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.scheduling import PreferenceSpec
from kubefed_py.features.scheduling.planner import distribute, fnv1

NAMES = ["east", "north", "west"]
AMOUNTS = st.integers(0, 30)
BY_MEMBER = st.dictionaries(st.sampled_from(NAMES), AMOUNTS)
WISHES = st.dictionaries(
    st.sampled_from([*NAMES, "*"]),
    st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["weight", "minReplicas", "maxReplicas"], AMOUNTS)
    ),
)
WEIGHTS = st.fixed_dictionaries(
    dict.fromkeys(NAMES, st.fixed_dictionaries({"weight": st.integers(1, 9)}))
)


def run(
    total, wishes=None, current=None, capacity=None, rebalance=False, names=NAMES, key="shop/web"
):
    spec = {"targetKind": "X", "totalReplicas": total, "clusters": wishes, "rebalance": rebalance}
    return distribute(PreferenceSpec.parse(spec), key, names, current or {}, capacity or {})


def test_the_hash_is_fnv_1():
    assert [fnv1(f"{name}shop/web") for name in NAMES] == [1730734609, 3813210045, 554559959]


@pytest.mark.parametrize(
    ("arguments", "plan", "overflow"),
    [
        pytest.param({"total": 7}, (3, 1, 3), {}, id="shares round up in hash order"),
        pytest.param({"total": 6, "current": {"north": 6}}, (0, 6, 0), {}, id="running ones stay"),
        pytest.param(
            {"total": 6, "current": {"north": 6}, "rebalance": True},
            (2, 2, 2),
            {},
            id="rebalance moves them",
        ),
        pytest.param(
            {"total": 4, "wishes": {"east": {"weight": 1}}},
            (4, 0, 0),
            {},
            id="no wish, no replicas",
        ),
        pytest.param(
            {"total": 9, "wishes": {"*": {"weight": 1, "maxReplicas": 2}}},
            (2, 2, 2),
            {},
            id="some fit nowhere",
        ),
        pytest.param(
            {"total": 6, "capacity": {"west": 0}, "rebalance": True},
            (3, 3, 0),
            {"west": 2},
            id="overflow waits",
        ),
        pytest.param(
            {"total": 6, "capacity": {"west": 0}},
            (3, 3, 0),
            {},
            id="no overflow once all are placed",
        ),
    ],
)
def test_distribute(arguments, plan, overflow):
    assert run(**arguments) == (dict(zip(NAMES, plan, strict=True)), overflow)


def test_kubefeds_own_cases(shared):
    cases = json.loads((shared / "kubefed-reference/planner-cases.json").read_text())["cases"]
    assert len(cases) == 30
    for case in cases:
        fields = (
            "totalReplicas",
            "preferences",
            "current",
            "capacity",
            "rebalance",
            "clusters",
            "key",
        )
        result = run(*(case["input"][field] for field in fields))
        assert result._asdict() == case["expected"], case["name"]


@given(AMOUNTS, WISHES, BY_MEMBER, BY_MEMBER, st.booleans())
def test_limits_hold(total, wishes, current, capacity, rebalance):
    plan, overflow = run(total, wishes, current, capacity, rebalance)
    assert sum(plan.values()) <= total
    assert overflow.keys() <= capacity.keys()
    for name, count in plan.items():
        wish = wishes.get(name, wishes.get("*", {}))
        ceiling = max(wish.get("maxReplicas", total), wish.get("minReplicas", 0))
        assert 0 <= count <= min(ceiling, capacity.get(name, total))


@given(AMOUNTS, WEIGHTS, BY_MEMBER, st.booleans())
def test_without_limits_every_replica_is_placed_and_the_plan_is_stable(
    total, wishes, current, rebalance
):
    plan, _ = run(total, wishes, current, rebalance=rebalance)
    assert sum(plan.values()) == total
    assert run(total, wishes, plan, rebalance=rebalance).plan == plan


@given(AMOUNTS, WISHES, BY_MEMBER, st.permutations(NAMES))
def test_the_order_of_members_does_not_matter(total, wishes, current, names):
    assert run(total, wishes, current, names=names) == run(total, wishes, current)
