import gzip
import hashlib

import pytest

from kubefed_py.api.rollout import FleetRolloutStatus
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutAdjustment, RolloutSnapshot
from kubefed_py.features.scheduling.preference import ReplicaSchedule
from kubefed_py.objects import Key
from kubefed_py.plan.intents import Apply, Hold, Remove
from kubefed_py.plan.planner import plan
from kubefed_py.plan.revisions import digest_of, revision_content
from tests.builders import FLEET, TYPES, on, snapshot

KIND, NAME = TYPES["Deployment"], "deployments.apps/shop/web"
FOLLOWS = {"annotations": {"kubefed.io/released-by": "shop/app"}}


def spec(image, **more):
    return {
        "template": {"spec": {"replicas": 1, "image": image}},
        "placement": on("a", "b"),
        **more,
    }


CONTENTS = {image: revision_content(spec(image)) for image in ("old", "new")}


def rollout(images, members, phase="Progressing", owner="u", stored=CONTENTS):
    """Release N has the Nth image, or lacks the object."""
    history = [
        {
            "number": number,
            "objects": {NAME: digest_of(CONTENTS[image])} if image else {},
            "source": "",
            "published": f"203{number}",
        }
        for number, image in enumerate(images, 1)
    ]
    statuses = [{"name": name, "wave": "w", "release": number} for name, number in members.items()]
    status = FleetRolloutStatus.parse(
        {"phase": phase, "releases": history, "members": statuses, "strategy": {}}
    )
    blobs = {digest_of(each): gzip.compress(each) for each in stored.values()}
    return RolloutSnapshot(Key("shop", "app"), owner, status, blobs)


def planned(rollout, schedule=None, **metadata):
    obj = snapshot(spec("new", rollout={}), **metadata)
    adjustments = (
        [schedule, RolloutAdjustment(rollout)] if schedule else [RolloutAdjustment(rollout)]
    )
    return plan(KIND, obj, None, FLEET, adjustments=adjustments)


def gist(intent):
    return intent.copy.manifest()["spec"]["image"] if isinstance(intent, Apply) else type(intent)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param(rollout(["old", "new"], {"a": 2, "b": 1}), ["new", "old"], id="half way"),
        pytest.param(rollout(["old"], {"a": 1, "b": 1}), ["old", "old"], id="not recorded yet"),
        pytest.param(rollout(["new"], {"a": 1, "b": None}), ["new", Hold], id="first release"),
        pytest.param(RolloutSnapshot(Key("shop", "app")), [Hold, Hold], id="no state"),
        pytest.param(None, [Hold, Hold], id="the host has not answered"),
        pytest.param(rollout(["new"], {"a": 1}, owner="v"), [Hold, Hold], id="a namesake's state"),
        pytest.param(
            rollout(["old", "new"], {"a": 2, "b": 1}, stored={}), ["new", Hold], id="revision lost"
        ),
    ],
)
def test_each_member_gets_its_release(given, expected):
    assert [gist(planned(given).intent(name)) for name in "ab"] == expected


@pytest.mark.parametrize(
    ("given", "created", "expected"),
    [
        pytest.param(rollout([None, "new"], {"a": 2, "b": 1}), "2032", ["new", Hold], id="added"),
        pytest.param(rollout(["new", None], {"a": 2, "b": 1}), "2030", [Hold, "new"], id="dropped"),
        pytest.param(
            rollout(["old", None, "new"], {"a": 2}, "Undone"), "2030", [Remove, Hold], id="readded"
        ),
        pytest.param(rollout([None], {"a": 1, "b": 1}), "2032", [Hold, Hold], id="in no release"),
        pytest.param(
            rollout([None, "new"], {"a": 1}, "Undone"),
            "2032",
            [Remove, Hold],
            id="added and undone",
        ),
        pytest.param(
            rollout([None, "new"], {"a": 1}, "Undone"),
            "2030",
            [Hold, Hold],
            id="adopted and undone",
        ),
    ],
)
def test_objects_come_and_go_with_a_release_of_many(given, created, expected):
    made = planned(given, creationTimestamp=created, uid="other", **FOLLOWS)
    assert [gist(made.intent(name)) for name in "ab"] == expected


def test_an_undo_removes_no_copy_of_an_object_that_was_taken_over():
    annotations = FOLLOWS["annotations"] | {"kubefed.io/taken-over": "true"}
    given = rollout([None, "new"], {"a": 1, "b": 1}, "Undone")
    made = planned(given, creationTimestamp="2032", uid="other", annotations=annotations)
    assert [gist(made.intent(name)) for name in "ab"] == [Hold, Hold]


@pytest.mark.parametrize("follows", [FOLLOWS["annotations"], {}])
def test_an_object_is_pruned_member_by_member(follows):
    obj = snapshot(spec("new"), annotations={"kubefed.io/pruned-from": "a", **follows})
    given = rollout(["new", None], {"a": 2, "b": 1})
    made = plan(KIND, obj, None, FLEET, adjustments=[RolloutAdjustment(given)])
    assert [gist(made.intent(name)) for name in "ab"] == [Remove, "new"]


def test_replicas_move_without_waiting_for_a_wave():
    shares = ReplicaSchedule(False, {"a": 2, "b": 5, "c": 0})
    made = planned(rollout(["old", "new"], {"a": 2, "b": 1}), shares)
    assert made.intent("b").copy.manifest()["spec"] == {"replicas": 5, "image": "old"}


@pytest.mark.parametrize(("members", "intent"), [({"a": 1, "b": 1}, Remove), ({"a": 1}, Hold)])
def test_a_move_takes_nothing_away_before_it_can_deliver(members, intent):
    assert isinstance(planned(rollout(["old"], members)).intent("c"), intent)


def test_the_status_of_an_older_edit_does_not_stall_this_one():
    assert planned(rollout(["new"], {"a": 1, "b": 1}, "Stopped")).rollout.stalled
    assert not planned(rollout(["old"], {"a": 1, "b": 1}, "Stopped")).rollout.stalled
    assert not planned(rollout(["new"], dict.fromkeys("abc", 1), "Stopped")).rollout.stalled
    assert planned(rollout(["new"], {"a": 1}, "Complete")).rollout is None


def test_only_template_and_overrides_make_a_revision():
    edited = spec("new", placement=on("c"), suspend=True, rollout={"waves": []})
    assert revision_content(edited) == CONTENTS["new"] != CONTENTS["old"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"soak": "5 minutes"}, "waves[1].soak: must be a duration"),
        *[
            ({"maxConcurrent": bad}, "waves[1].maxConcurrent: must be a number from 1")
            for bad in (0, -1, "0%", "101%", "2", "x", True, 1.5)
        ],
        ({"name": "first"}, "waves[1].name: two waves are named first"),
        ({"name": "a b"}, "waves[1].name"),
        ({"clusterSelector": None}, "waves[1].clusterSelector"),
        (
            {"clusterSelector": {"matchLabels": {"a b": "c"}}},
            "waves[1].clusterSelector.matchLabels",
        ),
    ],
)
def test_a_bad_wave_is_named_and_changes_nothing(fields, cause):
    first = {"name": "first", "clusterSelector": {}}
    obj = snapshot(spec("new", rollout={"waves": [first, {**first, "name": "w", **fields}]}))
    made = plan(KIND, obj, None, FLEET)
    assert {type(made.intent(name)) for name in FLEET} == {Hold}
    assert f"spec.rollout.{cause}" in made.intent("a").condition.message


def test_a_long_name_gets_a_rollout_of_its_own():
    keys = {releases.rollout_key(KIND.federated, Key("shop", "x" * 250 + end), "") for end in "ab"}
    assert [len(key.name) for key in keys] == [253, 253]


def test_what_is_stored_keeps_its_names():
    """A state that a released version wrote must still find its object and its revisions."""
    assert releases.rollout_key(KIND.federated, Key("shop", "web"), "") == Key(
        "shop", "federateddeployment-web"
    )
    assert releases.reference(KIND, Key("shop", "web")) == NAME
    content = revision_content(
        {"template": {"b": 1, "a": 2}, "retainReplicas": True, "overrides": []}
    )
    assert content == b'{"retainReplicas":true,"template":{"a":2,"b":1}}'
    assert digest_of(content) == hashlib.sha256(content).hexdigest()[:20]
