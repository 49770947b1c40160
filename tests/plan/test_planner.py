import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.plan.intents import Apply, Hold, Orphan, Remove
from kubefed_py.plan.namespaces import read_namespace_placement
from kubefed_py.plan.planner import plan
from tests.builders import FINALIZED, FLEET, TYPES, federated, on, override, planned, snapshot

DEPLOYMENT = TYPES["Deployment"]
DELETED = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
BAD_SELECTOR = {"clusterSelector": {"matchLabels": {"a b": "c"}}}
UNKNOWN_PLACEMENTS = [
    None,
    {},
    [],
    "all",
    {"clusterNames": ["a"]},
    {"clusters": ["a"]},
    BAD_SELECTOR,
]
PLACEMENTS = st.lists(st.sampled_from("abz")).map(lambda names: on(*names))
BAD_SPECS = [
    *[{"placement": each} for each in UNKNOWN_PLACEMENTS],
    {"template": "text"},
    {"overrides": [override(), override()]},
    {"overrides": [override({"path": "/kind"})]},
    {"overrides": [override({"op": "move", "path": "/a"})]},
]


def namespace_placement(placement, required=True, **metadata):
    return read_namespace_placement(
        "shop", federated({"placement": placement}, **metadata), required=required
    )


def intents(result):
    return " ".join(type(result.intent(name)).__name__ for name in FLEET)


BAD_LIMITS = [
    *map(namespace_placement, UNKNOWN_PLACEMENTS),
    namespace_placement(on("a"), **DELETED),
    read_namespace_placement("shop", None, required=True),
]


@pytest.mark.parametrize(
    ("spec", "within", "expected"),
    [
        ({"placement": on("a", "b")}, namespace_placement(on("b", "c")), "Remove Apply Remove"),
        ({"placement": on()}, None, "Remove Remove Remove"),
        (
            {"placement": on("a")},
            read_namespace_placement("x", None, required=False),
            "Apply Remove Remove",
        ),
        (
            {"placement": on(*"abc"), "overrides": [override({"path": "/x/y"})]},
            None,
            "Hold Apply Apply",
        ),
    ],
    ids=["intersection", "empty list", "namespaced scope", "a failed patch fails only its own"],
)
def test_intents(spec, within, expected):
    result = planned(spec, namespace_placement=within)
    assert intents(result) == expected
    assert result.intent("joined later") == Hold()


@given(
    PLACEMENTS,
    st.tuples(st.sampled_from(BAD_SPECS), st.none() | PLACEMENTS.map(namespace_placement))
    | st.tuples(st.sampled_from([{}, *BAD_SPECS]), st.sampled_from(BAD_LIMITS)),
    st.sampled_from(["", "a,c"]),
)
def test_invalid_or_unknown_input_holds_every_member_and_says_why(placement, bad, recorded):
    change, within = bad
    annotations = {"kubefed.io/members": recorded}
    result = planned(
        {"placement": placement} | change, namespace_placement=within, annotations=annotations
    )
    assert intents(result) == "Hold Hold Hold"
    assert result.failure or result.warnings or any(i.condition for i in result.selected.values())


@given(PLACEMENTS, PLACEMENTS, st.sampled_from([1, 2]), st.sampled_from("ab"))
def test_the_previous_plan_never_changes_the_result(before, after, value, special):
    def spec(number):
        overrides = [override({"path": "/x", "value": number}, member=special)]
        return {"placement": on(*"abc"), "template": {"y": number}, "overrides": overrides}

    old = snapshot(spec(1))
    new = old if value == 1 else snapshot(spec(value), generation=2)
    previous = plan(DEPLOYMENT, old, namespace_placement(before), FLEET)
    reused = plan(DEPLOYMENT, new, namespace_placement(after), FLEET, previous=previous)
    fresh = plan(DEPLOYMENT, new, namespace_placement(after), FLEET)
    assert reused == fresh
    for name, intent in reused.selected.items():
        assert intent.copy.manifest() == fresh.selected[name].copy.manifest()


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, Remove("u", True, {})),
        ({"kubefed.io/orphan": "true"}, Orphan()),
        ({"kubefed.io/orphan": "True"}, Remove("u", True, {})),
        (
            {"kubefed.io/deleteoption": '{"gracePeriodSeconds": 0, "dryRun": ["All"]}'},
            Remove("u", True, {"gracePeriodSeconds": 0}),
        ),
    ],
)
def test_deletion_needs_no_valid_placement(annotations, expected):
    spec = {"placement": BAD_SELECTOR}
    assert planned(spec, annotations=annotations, **DELETED, **FINALIZED).intent("c") == expected


@pytest.mark.parametrize("options", ["{", "[]", '{"propagationPolicy": "orphan"}'])
def test_bad_delete_options_block_deletion(options):
    annotations = {"kubefed.io/deleteoption": options}
    intent = planned({}, annotations=annotations, **DELETED, **FINALIZED).intent("a")
    assert "kubefed.io/deleteoption" in intent.condition.message


def test_a_federated_namespace_writes_only_its_own_namespace():
    spec = {"placement": on("a")}
    intent = planned(spec, "Namespace", name="shop").intent("a")
    assert isinstance(intent, Apply)
    assert "namespace" not in intent.copy.manifest()["metadata"]
    misnamed = planned(spec, "Namespace", name="other", **DELETED, **FINALIZED)
    assert (misnamed.failure.reason, intents(misnamed)) == ("InvalidName", "Hold Hold Hold")


@pytest.mark.parametrize(
    "name", ["default", "kube-system", "kube-public", "kube-federation-system"]
)
def test_reserved_namespaces_are_never_touched(name):
    result = planned({"placement": on("a")}, "Namespace", name=name, namespace=name)
    assert (result.reports, intents(result)) == (False, "Hold Hold Hold")


@pytest.mark.parametrize(
    "mistake",
    [{"template": {"metadata": "text"}}, {"overrides": [override({"path": "/no/parent"})]}],
)
def test_a_move_that_cannot_be_rendered_takes_nothing_away(mistake):
    assert intents(planned({"placement": on("a"), **mistake})) == "Hold Hold Hold"
