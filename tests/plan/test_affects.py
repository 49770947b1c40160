from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefed_py.plan.affects import MemberChange, changes
from kubefed_py.plan.namespaces import read_namespace_placement
from kubefed_py.plan.placement import Member
from kubefed_py.plan.planner import plan
from tests.builders import TYPES, federated, on, override, snapshot

PLAIN, EDGE, CORE = Member("a"), Member("a", {"tier": "edge"}), Member("a", {"tier": "core"})
ALL, EDGES = {"clusterSelector": {}}, {"clusterSelector": {"matchLabels": {"tier": "edge"}}}
SETTING = {"path": "/x", "value": 1}
FOR_EDGES = {**EDGES, "clusterOverrides": [SETTING]}
FROM_LABEL = override({"path": "/x", "valueTemplate": "${cluster.labels.tier}"})
FROM_VALUE = override({"path": "/x", "valueTemplate": "${cluster.values.n}"})
IN_IMAGE = {**ALL, "images": [{"name": "web", "newTag": "${cluster.values.n}"}]}
ONE, TRUE, MORE = (
    Member.of("a", {"spec": {"values": each}}) for each in ({"n": 1}, {"n": True}, {"n": 1, "m": 2})
)
ROLLOUT = {"waves": [{"name": "all", "clusterSelector": {}}]}


def namespace_placement(placement):
    obj = federated({"placement": placement}) if placement else None
    return read_namespace_placement("shop", obj, required=False)


def row(name, before, after, reached, placement, *overrides, within=None, spec=None, **metadata):
    obj = snapshot({"placement": placement, "overrides": [*overrides], **(spec or {})}, **metadata)
    return pytest.param(
        MemberChange(before, after), obj, namespace_placement(within), reached, id=name
    )


@pytest.mark.parametrize(
    ("change", "obj", "within", "reached"),
    [
        row("a label that nothing reads", PLAIN, EDGE, False, on("a"), override(SETTING)),
        row("a label, with all selected", PLAIN, EDGE, False, ALL),
        row("a label that selects", PLAIN, EDGE, True, EDGES),
        row("a label that still does not select", PLAIN, CORE, False, EDGES),
        row("a label that the namespace selects", EDGE, CORE, True, ALL, within=EDGES),
        row("a label that an override selects", PLAIN, EDGE, True, ALL, FOR_EDGES),
        row("a label that an override quotes", CORE, EDGE, True, ALL, FROM_LABEL),
        row("a value that nothing reads", PLAIN, ONE, False, ALL, FROM_LABEL),
        row("a value beside the one that is read", ONE, MORE, False, ALL, FROM_VALUE),
        row("a value of another type", ONE, TRUE, True, ALL, FROM_VALUE),
        row("a value in an image", PLAIN, ONE, True, ALL, IN_IMAGE),
        row("a stranger joins", None, EDGE, False, on("b")),
        row("a stranger leaves", EDGE, None, False, on("b")),
        row("a selected member joins", None, EDGE, True, EDGES),
        row("one that only an override names joins", None, EDGE, True, on("b"), override()),
        row("one that the namespace forbids joins", None, EDGE, True, on("a"), within=on("b")),
        row(
            "a recorded one leaves", EDGE, None, True, on(), annotations={"kubefed.io/members": "a"}
        ),
        row(
            "a reported one leaves",
            EDGE,
            None,
            True,
            on(),
            status={"clusters": [{"name": "a", "status": "x"}]},
        ),
        row("a deletion", EDGE, None, True, on(), deletionTimestamp="2030-01-01T00:00:00Z"),
        row("a rollout", PLAIN, EDGE, True, ALL, spec={"rollout": ROLLOUT}),
    ],
)
def test_what_a_change_reaches(change, obj, within, reached):
    assert change.affects(obj, within) is reached


PLACEMENTS = st.sampled_from([ALL, EDGES, on(), on("a"), on("b", "z"), {"x": 1}, None, "bad"])
OVERRIDES = st.lists(st.sampled_from([FOR_EDGES, FROM_LABEL, override(SETTING, member="b")]))
LABELS = st.sampled_from([{}, {"tier": "edge"}, {"tier": "core"}, {"other": "x"}])
FLEETS = st.dictionaries(st.sampled_from("abc"), LABELS).map(
    lambda labelled: {name: Member(name, labelled[name]) for name in sorted(labelled)}
)


@settings(max_examples=400)
@given(PLACEMENTS, OVERRIDES, PLACEMENTS, FLEETS, FLEETS)
def test_a_plan_that_no_change_reaches_is_the_one_that_would_be_made(
    placement, overrides, within, before, after
):
    obj, within = (
        snapshot({"placement": placement, "overrides": overrides}),
        namespace_placement(within),
    )
    if not any(change.affects(obj, within) for change in changes(before, after)):
        old, new = (plan(TYPES["Deployment"], obj, within, fleet) for fleet in (before, after))
        assert replace(old, fleet=after) == new
