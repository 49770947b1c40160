"""What may be asked of a rollout, and when a record is fit to be steered."""

from functools import partial

import pytest

from kubefed_py.api.rollout import Progress, Steering
from kubefed_py.errors import KubeFedError
from kubefed_py.rules import steering

ROLLOUT = {
    "waves": [
        {"name": "canary", "clusterSelector": {}},
        {"name": "prod", "clusterSelector": {}, "approval": "Manual"},
    ]
}
SPEC = {"template": {"data": {"v": "2"}}, "rollout": ROLLOUT}
OLD = {"paused": True, "release": 1, "approvedWaves": ["x"], "skippedMembers": ["x"], "undo": True}
approve = partial(steering.approved, wave=None)
skip = partial(steering.skipped, members=["east"])


def progress(phase="AwaitingApproval", healthy=True, state="Waiting", **more):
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
    return Progress.parse(status | more)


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
        pytest.param(steering.undone, OLD, {"paused": True, "release": 2, "undo": True}, id="undo"),
        pytest.param(partial(steering.paused, pause=False), OLD, {}, id="resume"),
    ],
)
def test_steering(change, before, after):
    assert change(Steering.parse(before), progress()).to_json() == after


@pytest.mark.parametrize(
    ("change", "status", "complaint"),
    [
        (approve, progress("Progressing"), "no wave awaits approval now; name one of prod"),
        (partial(steering.approved, wave="canary"), progress(), "no manual wave is named"),
        (approve, progress("Complete"), "nothing is being rolled out"),
        (skip, progress("Undone"), "nothing is being rolled out"),
        (partial(steering.skipped, members=["eats"]), progress(), "did you mean east"),
        (steering.undone, progress(healthy=False), "none to return to"),
    ],
)
def test_refusals(change, status, complaint):
    with pytest.raises(KubeFedError, match=complaint):
        change(Steering(), status)


@pytest.mark.parametrize(
    ("status", "edit", "expected"),
    [
        pytest.param(progress(), {}, True, id="same"),
        pytest.param(progress(), {"template": {"data": {}}}, False, id="new template"),
        pytest.param(progress(), {"rollout": {}}, False, id="new waves"),
        pytest.param(progress(), {"rollout": {"waves": 1}}, False, id="bad waves"),
        pytest.param(progress("Progressing", waves=None), {}, False, id="not started"),
        pytest.param(progress("Complete", waves=None), {}, True, id="complete"),
        pytest.param(Progress(), {}, False, id="empty"),
    ],
)
def test_has_caught_up(status, edit, expected):
    metadata = {"generation": 2 if "template" in edit else 1}
    owner = {"apiVersion": "types.kubefed.io/v1beta1", "metadata": metadata, "spec": SPEC | edit}
    assert steering.has_caught_up(status, owner) == expected


def annotated(text):
    return {"kind": "Pie", "metadata": {"name": "a", "annotations": {"kubefed.io/steering": text}}}


@pytest.mark.parametrize("asked", [{}, OLD])
def test_the_annotation_is_read_as_it_was_written(asked):
    text = steering.annotation(Steering.parse(asked))
    assert (steering.read(annotated(text)).to_json(), text is None) == (asked, not asked)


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
        steering.read(annotated(text))


@pytest.mark.parametrize(
    ("asked", "before", "after"),
    [
        ({"paused": True}, progress(), progress("Paused")),
        ({}, progress("Paused"), progress()),
        ({"approvedWaves": ["prod"]}, progress(), progress("Progressing")),
        ({"skippedMembers": ["east"]}, progress("Stopped"), progress("Stopped", state="Skipped")),
        ({"undo": True}, progress("Complete"), progress("Undone")),
    ],
)
def test_is_heeded(asked, before, after):
    wanted = Steering.parse({"release": 2, **asked})
    assert not steering.is_heeded(wanted, before)
    assert steering.is_heeded(wanted, after)
