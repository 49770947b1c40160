import pytest

from kubefed_py.plan.intents import Apply
from kubefed_py.plan.placement import Member
from kubefed_py.plan.planner import plan
from tests.builders import TYPES, override, snapshot

FLEET = {
    "a": Member("a", {"region": "us", "example.com/tier": "edge"}),
    "b": Member("b", {"region": "eu"}),
    "c": Member("c"),
}


def selecting(labels, **operation):
    operations = [{"path": "/data/x", **operation}]
    return {"clusterSelector": {"matchLabels": labels}, "clusterOverrides": operations}


def planned(overrides, fleet=FLEET, obj=None, previous=None):
    spec = {"template": {"data": {"x": "-"}}, "placement": {"clusterSelector": {}}}
    obj = obj or snapshot(spec | {"overrides": overrides}, "ConfigMap")
    return obj, plan(TYPES["ConfigMap"], obj, None, fleet, previous=previous)


def values(result):
    return [
        each.copy.manifest()["data"]["x"] if isinstance(each, Apply) else each.condition.message
        for each in result.selected.values()
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        pytest.param([selecting({"region": "eu"}, value="1")], ["-", "1", "-"], id="by label"),
        pytest.param(
            [selecting({}, value="1"), selecting({"region": "us"}, value="2")],
            ["2", "1", "1"],
            id="in list order",
        ),
        pytest.param(
            [override({"path": "/data/x", "value": "1"}), selecting({}, value="2")],
            ["1", "2", "2"],
            id="the named entry goes last",
        ),
        pytest.param(
            [selecting({}, valueTemplate="${cluster.name}.svc")],
            ["a.svc", "b.svc", "c.svc"],
            id="the member's name",
        ),
        pytest.param(
            [selecting({"region": "us"}, valueTemplate="${cluster.labels.example.com/tier}")],
            ["edge", "-", "-"],
            id="a prefixed label",
        ),
        pytest.param(
            [selecting({}, valueTemplate="$${cluster.name} $(A) $")],
            ["${cluster.name} $(A) $"] * 3,
            id="plain dollars",
        ),
        pytest.param(
            [selecting({}, value="${cluster.name}")],
            ["${cluster.name}"] * 3,
            id="a value is never interpolated",
        ),
    ],
)
def test_values(overrides, expected):
    assert values(planned(overrides)[1]) == expected


def test_a_missing_label_fails_that_member_alone_and_labels_are_live():
    obj, before = planned([selecting({}, valueTemplate="${cluster.labels.region}")])
    *good, complaint = values(before)
    assert good == ["us", "eu"]
    assert complaint.startswith("spec.overrides[0].clusterOverrides[0].valueTemplate: ")
    assert "no label 'region'" in complaint
    relabelled = {name: Member(name, {"region": "ap"}) for name in FLEET}
    assert values(planned(None, relabelled, obj, before)[1]) == ["ap"] * 3


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (selecting({}, valueTemplate="hunter2${cluster.nam}"), "character 8"),
        (selecting({}, valueTemplate="${cluster.name"), "character 1"),
        (selecting({}, valueTemplate="x", value="y"), "value and valueTemplate"),
        (selecting({}, value="x") | {"clusterName": "a"}, "clusterName and clusterSelector"),
        (selecting({"a b": "c"}, value="x"), "spec.overrides[0].clusterSelector.matchLabels"),
    ],
)
def test_an_invalid_entry_fails_every_member(entry, complaint):
    assert [
        complaint in each and "hunter2" not in each for each in values(planned([entry])[1])
    ] == [True] * 3


def test_an_entry_for_no_member_is_a_warning():
    _, result = planned([override(member="typo"), {}])
    assert result.warnings == (
        ("spec.overrides[0]: no member is named typo", ("spec", "overrides", 0)),
        ("spec.overrides[1]: has no clusterName or clusterSelector", ("spec", "overrides", 1)),
    )
