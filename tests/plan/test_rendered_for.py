"""Who gets a chart's object, with and without a rollout."""

import gzip

import pytest

from kubefed_py.api.choice import Choice
from kubefed_py.api.rollout import FleetRolloutStatus
from kubefed_py.features.rollout.amending import Edit, changes_no_copy
from kubefed_py.features.rollout.holdback import RolloutAdjustment, RolloutSnapshot
from kubefed_py.features.scheduling.preference import candidates
from kubefed_py.objects import Key
from kubefed_py.plan.intents import Hold
from kubefed_py.plan.planner import Adjustment, plan, plan_for, render_copies
from kubefed_py.plan.revisions import digest_of, revision_content
from tests.builders import FLEET, TYPES, on, override, planned, snapshot

ORPHANS = {"kubefed.io/orphan": "true"}
PRUNED = {"kubefed.io/pruned-where-absent": "a,b"}
WAITS, STAYS = "WaitingForRender", "WaitingForRemoval"


def spec(present, absent="", placed="ab", image="web", **more):
    return {
        "template": {"spec": {"image": image}},
        "renderedFor": {"present": list(present), "absent": list(absent)},
        "placement": on(*placed),
        **more,
    }


def gist(made):
    intents = map(made.intent, FLEET)
    return [i.condition.reason if isinstance(i, Hold) else type(i).__name__ for i in intents]


@pytest.mark.parametrize(
    ("given", "annotations", "expected", "selected"),
    [
        pytest.param(spec("a", "b"), {}, ["Apply", STAYS, "Remove"], "a", id="absent"),
        pytest.param(spec("a", "b"), PRUNED, ["Apply", "Remove", "Remove"], "a", id="pruned"),
        pytest.param(spec("a"), {}, ["Apply", WAITS, "Remove"], "ab", id="a wait spares nobody"),
        pytest.param(spec("c", "ab"), {}, [STAYS, STAYS, "Remove"], "", id="not placed"),
        pytest.param(spec("a", "b"), ORPHANS, ["Apply", "Orphan", "Orphan"], "a", id="kept"),
        pytest.param(
            spec("a", renderedFor=None), ORPHANS, ["Apply", "Apply", "Remove"], "ab", id="no chart"
        ),
        pytest.param(
            spec("ab", "b"),
            ORPHANS,
            ["ComputeResourceFailed", "ComputeResourceFailed", "WaitingForRemoval"],
            "ab",
            id="in both lists",
        ),
    ],
)
def test_intents(given, annotations, expected, selected):
    made = planned(given, annotations=annotations)
    assert (gist(made), sorted(made.selected), made.unplaced) == (expected, list(selected), None)


def released(specs, given, phase=None, **metadata):
    """The plan for the last of `specs`, with members `given` the releases of these numbers."""
    contents = [each and revision_content(each) for each in specs]
    history = [
        {
            "number": number,
            "objects": {"deployments.apps/shop/web": digest_of(each)} if each else {},
            "source": "",
            "published": "2030",
        }
        for number, each in enumerate(contents, 1)
    ]
    members = [{"name": name, "wave": "w", "release": number} for name, number in given.items()]
    status = FleetRolloutStatus.parse({"releases": history, "members": members, "phase": phase})
    stored = {digest_of(each): gzip.compress(each) for each in contents if each}
    rollout = RolloutAdjustment(RolloutSnapshot(Key("shop", "app"), "u", status, stored))
    obj = snapshot(specs[-1] | {"rollout": {}}, **metadata)
    return plan(TYPES["Deployment"], obj, None, FLEET, adjustments=[rollout])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(spec("ab"), spec("", "ab"), [STAYS, "Apply"], id="goes at its wave"),
        pytest.param(spec("", "ab"), spec("ab"), ["Apply", STAYS], id="comes at its wave"),
        pytest.param(spec("a"), spec("ab"), ["Apply", WAITS], id="an older release lacks it"),
        pytest.param(spec("ab"), spec("a"), ["Apply", "Apply"], id="the newest lacks it"),
        pytest.param(None, spec("a", "b"), ["Apply", "WaitingForRollout"], id="a new object"),
    ],
)
def test_a_member_goes_by_its_own_release(old, new, expected):
    made = released([old, new], {"a": 2, "b": 1})
    assert gist(made) == [*expected, "Remove"]
    # Only these have an entry in status whether or not they hold a copy.
    is_selected = [each in ("Apply", WAITS) for each in expected]
    assert [each in made.selected for each in "ab"] == is_selected


WITH, WITHOUT = spec("ab"), spec("a", "b")


@pytest.mark.parametrize(
    ("specs", "phase", "annotations", "expected"),
    [
        pytest.param([WITHOUT, WITH], "Undone", {}, "Remove", id="an undo takes what was added"),
        pytest.param([WITHOUT, WITH, WITHOUT], "Undone", {}, "Remove", id="or added on the way"),
        pytest.param([WITHOUT, spec("a", "b", image="2")], "Undone", {}, STAYS, id="but no more"),
        pytest.param([WITH, WITHOUT], "Undone", PRUNED, "Apply", id="and restores what was pruned"),
        pytest.param([WITH, WITHOUT], "Progressing", PRUNED, "Apply", id="not before its wave"),
        pytest.param([WITHOUT, WITH], "Progressing", {}, STAYS, id="a revert is on its way"),
    ],
)
def test_a_copy_in_a_member_on_the_first_release(specs, phase, annotations, expected):
    assert gist(released(specs, {"a": 1, "b": 1}, phase, annotations=annotations))[1] == expected


def test_a_copy_waits_for_pruning_under_a_preference_too():
    class Shares(Adjustment):
        def place(self, obj, namespace_placement, fleet, previous):
            selected = render_copies(obj, obj.revision, [fleet["a"]], {"a": 1}, None)
            return plan_for(obj, fleet, selected, [])

    made = plan(TYPES["Deployment"], snapshot(WITHOUT), None, FLEET, adjustments=[Shares()])
    assert gist(made) == ["Apply", STAYS, "Remove"]


def test_a_preference_leaves_out_members_that_get_no_copy():
    def sharing(given):
        return [each.name for each in candidates(snapshot(given), None, FLEET, intersects=False)]

    assert sharing(spec("a", "b")) == ["a"]
    assert sharing(spec("a")) == ["a", "b"]


JOIN = (spec("a"), spec("ab"))
AS_BEFORE = [override({"path": "/spec/image", "value": "web"})]


@pytest.mark.parametrize(
    ("edits", "holders", "expected"),
    [
        pytest.param([JOIN], "a", True, id="a join"),
        pytest.param([JOIN[::-1]], "ab", True, id="a member leaves"),
        pytest.param([JOIN, (None, spec("b", "a"))], "a", True, id="with an object of its own"),
        pytest.param([JOIN[::-1], (spec("b", "a"), None)], "ab", True, id="which leaves with it"),
        pytest.param(
            [(spec("a"), spec("abc", image="other", overrides=AS_BEFORE))],
            "a",
            True,
            id="another render has become the template",
        ),
        pytest.param([JOIN], "ab", False, id="the newcomer has a copy"),
        pytest.param([(spec("a"), spec("ab", image="new"))], "a", False, id="an edit too"),
        pytest.param([(spec("a"), spec("b", "a"))], "a", False, id="a member loses it"),
        pytest.param([JOIN, (None, spec("ab"))], "a", False, id="a member gains one"),
        pytest.param([JOIN, (spec("a"), None)], "a", False, id="one is pruned"),
        pytest.param([(spec("a"), spec("b", image="new"))], "a", False, id="nobody in common"),
        pytest.param(
            [(spec("a"), spec("ab", ignoreFields=["/spec/x"]))], "a", False, id="another field"
        ),
        pytest.param([JOIN, (None, spec("", renderedFor=None))], "a", False, id="no chart's"),
    ],
)
def test_only_members_that_come_or_go_amend_a_release(edits, holders, expected):
    pairs = [[each and snapshot(each).revision for each in pair] for pair in edits]
    assert changes_no_copy([Edit(*pair, set(holders)) for pair in pairs], FLEET) == expected


@pytest.mark.parametrize(
    ("chosen", "holders", "expected"),
    [
        pytest.param("a", "a", True, id="it is passed over"),
        pytest.param("ab", "a", False, id="it is chosen"),
        pytest.param("a", "ab", False, id="it still has a copy"),
    ],
)
def test_a_render_for_a_member_that_is_not_chosen_amends_a_release(chosen, holders, expected):
    before, after = (snapshot(each).revision for each in (spec("ab"), spec("a", "b")))
    edit = Edit(before, after, set(holders), Choice(frozenset(chosen)))
    assert changes_no_copy([edit], FLEET) == expected
