"""What may be asked of a rollout, and when its status is recent enough to act on."""

from functools import partial

import pytest

from kubefed_py.api.rollout import FleetRolloutSpec, FleetRolloutStatus
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout import specs

ROLLOUT = {
    "waves": [
        {"name": "canary", "clusterSelector": {}},
        {"name": "prod", "clusterSelector": {}, "approval": "Manual"},
    ]
}
SPEC = {"template": {"data": {"v": "2"}}, "rollout": ROLLOUT}
OLD = {"paused": True, "release": 1, "approvedWaves": ["x"], "skippedMembers": ["x"], "undo": True}
approve = partial(specs.approved, wave=None)
skip = partial(specs.skipped, members=["east"])


def status(phase="AwaitingApproval", healthy=True, state="Waiting", **more):
    release = {"objects": {"a": "1"}, "source": ""}
    status = {
        "phase": phase,
        "release": 2,
        "wave": "prod",
        "waves": [],
        "strategy": ROLLOUT,
        "releases": [
            {**release, "number": 1, "published": "", "healthy": healthy},
            {**release, "number": 2, "published": ""},
        ],
        "members": [{"name": "east", "wave": "prod", "state": state}],
    }
    return FleetRolloutStatus.parse(status | more)


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        pytest.param(approve, {}, {"release": 2, "approvedWaves": ["prod"]}, id="approve"),
        pytest.param(
            skip, OLD, {"paused": True, "release": 2, "skippedMembers": ["east"]}, id="old lapses"
        ),
        pytest.param(
            skip,
            {"release": 2, "skippedMembers": ["west"]},
            {"release": 2, "skippedMembers": ["east", "west"]},
            id="skips add up",
        ),
        pytest.param(specs.undone, OLD, {"paused": True, "release": 2, "undo": True}, id="undo"),
        pytest.param(partial(specs.paused, pause=False), OLD, {"paused": False}, id="resume"),
    ],
)
def test_a_command_edits_the_spec(change, before, after):
    assert change(FleetRolloutSpec.parse(before), status()).to_json() == after


@pytest.mark.parametrize(
    ("change", "status", "complaint"),
    [
        (approve, status("Progressing"), "no wave awaits approval now; name one of prod"),
        (partial(specs.approved, wave="canary"), status(), "no manual wave is named"),
        (approve, status("Complete"), "nothing is being rolled out"),
        (skip, status("Undone"), "nothing is being rolled out"),
        (partial(specs.skipped, members=["eats"]), status(), "did you mean east"),
        (specs.undone, status(healthy=False), "none to return to"),
    ],
)
def test_refusals(change, status, complaint):
    with pytest.raises(KubeFedError, match=complaint):
        change(FleetRolloutSpec(), status)


@pytest.mark.parametrize(
    ("status", "edit", "expected"),
    [
        pytest.param(status(), {}, True, id="same"),
        pytest.param(status(), {"template": {"data": {}}}, False, id="new template"),
        pytest.param(status(), {"rollout": {}}, False, id="new waves"),
        pytest.param(status(), {"rollout": {"waves": 1}}, False, id="bad waves"),
        pytest.param(status("Progressing", waves=None), {}, False, id="not started"),
        pytest.param(status("Complete", waves=None), {}, True, id="complete"),
        pytest.param(FleetRolloutStatus(), {}, False, id="empty"),
    ],
)
def test_has_caught_up(status, edit, expected):
    metadata = {"generation": 2 if "template" in edit else 1}
    owner = {"apiVersion": "types.kubefed.io/v1beta1", "metadata": metadata, "spec": SPEC | edit}
    assert specs.has_caught_up(status, owner) == expected


UNDO = {"release": 2, "undo": True}


@pytest.mark.parametrize(
    ("recorded", "asked", "expected"),
    [
        pytest.param(UNDO | {"paused": True}, {}, UNDO | {"paused": True}, id="annotation lost"),
        pytest.param(UNDO | {"paused": True}, {"paused": False}, UNDO, id="resume"),
        pytest.param(UNDO, {"paused": True}, UNDO | {"paused": True}, id="pause after a loss"),
        pytest.param(UNDO, {"release": 1, "approvedWaves": ["x"]}, UNDO, id="an old file"),
        pytest.param(
            UNDO | {"skippedMembers": ["b"]},
            {"release": 2, "skippedMembers": ["a"]},
            UNDO | {"skippedMembers": ["a", "b"]},
            id="they add up",
        ),
        pytest.param(OLD, UNDO, UNDO | {"paused": True}, id="only a pause outlasts a release"),
        pytest.param({}, UNDO, UNDO, id="a record that has none yet"),
    ],
)
def test_the_annotation_adds_to_the_record(recorded, asked, expected):
    recorded, asked = FleetRolloutSpec.parse(recorded), FleetRolloutSpec.parse(asked)
    assert specs.merged(recorded, asked, status()).to_json() == expected


def annotated(text):
    return {"kind": "Pie", "metadata": {"name": "a", "annotations": {"kubefed.io/steering": text}}}


@pytest.mark.parametrize("asked", [{}, OLD])
def test_the_annotation_is_read_as_it_was_written(asked):
    text = specs.annotation(FleetRolloutSpec.parse(asked))
    assert (specs.read(annotated(text)).to_json(), text is None) == (asked, not asked)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("pause", "must be JSON"),
        ("true", "must be a map"),
        ('{"paused": "yes"}', "paused: must be a valid boolean"),
        ('{"pause": true}', "pause: is no field"),
    ],
)
def test_a_bad_annotation_is_named(text, complaint):
    with pytest.raises(KubeFedError, match=f"Pie a: annotation kubefed.io/steering: {complaint}"):
        specs.read(annotated(text))


@pytest.mark.parametrize(
    ("asked", "before", "after"),
    [
        ({"paused": True}, status(), status("Paused")),
        ({}, status("Paused"), status()),
        ({"approvedWaves": ["prod"]}, status(), status("Progressing")),
        ({"skippedMembers": ["east"]}, status("Stopped"), status("Stopped", state="Skipped")),
        ({"undo": True}, status("Complete"), status("Undone")),
    ],
)
def test_is_heeded(asked, before, after):
    wanted = FleetRolloutSpec.parse({"release": 2, **asked})
    assert not specs.is_observed(wanted, before)
    assert specs.is_observed(wanted, after)
