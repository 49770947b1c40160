"""What is left of a drain of member a, at each of its stages."""

import pytest

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.config import ConfigSpec
from kubefed_py.features.scheduling.allotment import NO_ROOM
from kubefed_py.objects import Key
from kubefed_py.preview.drain import DrainReport, Move, remaining
from kubefed_py.preview.snapshot import HostSnapshot
from tests.builders import TYPES, federated, on

WEB, SETTINGS = "FederatedDeployment shop/web", "FederatedConfigMap shop/web"
COUNTED = {"placement": {"count": 1, **on("a", "b")}, "template": {"spec": {"replicas": 1}}}
CLAIMING = {"template": {"spec": {"volumeClaimTemplates": [{"spec": {}}]}}}
BEFORE = Choice(frozenset("a"))
DURING = Choice(frozenset("b"), {"a": "b"})
AFTER = Choice(frozenset("b"), replaced=frozenset("a"))
OK = {"health": "Healthy"}
STARTING = {"health": "Progressing", "message": "b: starts"}
FAILED = {"health": "Failed", "message": "b: crashes"}
UNPULLABLE = FAILED | {"health": "Progressing", "reason": "ImagePullBackOff"}
HELD = {"status": "RemovalHeld", "reason": "Data", "message": "a: its removal is held: data"}
DEAD = [{"type": "Offline", "status": "True"}]
PAUSED = [
    {"type": "Ready", "status": "True"},
    {"type": "ReadOnly", "status": "True", "reason": "Paused", "message": ""},
]


def stored(spec, choice=None, **entries):
    annotations = {names.MEMBERS_ANNOTATION: ",".join(entries)}
    annotations |= {names.CHOICE_ANNOTATION: choice.write()} if choice else {}
    clusters = [{"name": name, **entry} for name, entry in entries.items()]
    return federated(spec, {"observedGeneration": 1, "clusters": clusters}, annotations=annotations)


def left(web, follower=None, preference=None, conditions=None):
    clusters = {name: {"metadata": {"name": name}} for name in "abc"}
    clusters["a"]["metadata"]["annotations"] = {names.DRAINING_ANNOTATION: "true"}
    clusters["a"]["status"] = conditions and {"conditions": conditions}
    key, given = Key("shop", "web"), {"Deployment": web, "ConfigMap": follower}
    snapshot = HostSnapshot(
        ConfigSpec(scope="Cluster"),
        list(TYPES.values()),
        clusters,
        {TYPES[kind]: {key: obj} for kind, obj in given.items() if obj},
        {key: preference} if preference else {},
        offline=True,
    )
    return remaining(snapshot, "a")


@pytest.mark.parametrize(
    ("web", "conditions", "move"),
    [
        (stored(COUNTED, BEFORE, a=OK), None, Move(("b",))),
        (stored(COUNTED, DURING, a=OK, b=STARTING), None, Move(("b",), None, "b: starts")),
        (stored(COUNTED, DURING, a=OK, b=FAILED), None, Move(("b",), None, "b: crashes", True)),
        (stored(COUNTED, DURING, a=OK, b=UNPULLABLE), None, Move(("b",), None, "b: crashes", True)),
        (stored(COUNTED, AFTER, a=OK, b=FAILED), None, Move()),
        (stored(COUNTED, AFTER, b=OK), None, None),
        (stored(COUNTED, DURING, a=OK, b=OK), DEAD, Move(("b",))),
        (stored(COUNTED, AFTER, a=OK, b=OK), DEAD, None),
    ],
)
def test_a_copy_is_moving_until_it_has_gone_or_a_dead_member_is_replaced(web, conditions, move):
    assert left(web, conditions=conditions) == DrainReport(moving={WEB: move} if move else {})


@pytest.mark.parametrize(
    ("web", "conditions", "why"),
    [
        (stored({"placement": {"count": 1, **on("a")}}, BEFORE, a=OK), None, "no other member"),
        (stored(COUNTED | CLAIMING, BEFORE, a=OK), None, "holds data"),
        (stored(COUNTED | {"suspend": True}, BEFORE, a=OK), None, "suspended"),
        (stored({"placement": {"count": 1, "failoverAfter": "x"}}, a=OK), None, "failoverAfter"),
        (stored(COUNTED, BEFORE, a=OK), PAUSED, "a is paused"),
        (stored(COUNTED, AFTER, a=HELD, b=OK), None, "its removal is held: data; see"),
    ],
)
def test_what_cannot_move_is_not_waited_for(web, conditions, why):
    report = left(web, conditions=conditions)
    assert report.stuck[WEB].count(why) == 1
    assert report.stuck[WEB].count("is held") <= 1
    assert not report.moving


def test_a_follower_shares_its_leaders_fate():
    spec = {"placement": {"sameAs": {"kind": "FederatedDeployment", "name": "web"}}}
    follower = stored(spec, a=OK)
    assert left(stored({"placement": on("a")}, a=OK), follower) == DrainReport(staying=2)
    assert left(stored(COUNTED, BEFORE, a=OK), follower).moving[SETTINGS] == Move(("b",))
    pinned = left(stored(COUNTED | CLAIMING, BEFORE, a=OK), follower)
    assert pinned.stuck[SETTINGS] == f"it stays with {WEB}"
    failing = left(stored(COUNTED, DURING, a=OK, b=FAILED), stored(spec, a=OK, b=OK))
    assert failing.moving[SETTINGS][2:] == (f"waits for {WEB}", True)


def running(count):
    return OK | {"readyReplicas": count, "desiredReplicas": count}


def preference(*counts, draining=None, most=None, target=None):
    wishes = {"*": {"weight": 1, "maxReplicas": most}}
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 6, "clusters": wishes}
    shares = [{"name": name, "replicas": n} for name, n in zip("abc", counts, strict=True)]
    shares[0] |= {"cordoned": draining, "draining": draining, "targetReplicas": target}
    status = {"observedGeneration": 1, "targetKind": spec["targetKind"], "clusters": shares}
    return federated(spec, status)


@pytest.mark.parametrize(
    ("wanted", "ready", "conditions", "move", "is_stuck"),
    [
        (preference(2, 2, 2), (2, 2, 2), None, Move(("b", "c"), 2), False),
        (preference(2, 2, 2, most=2), (2, 2, 2), None, None, True),
        (preference(2, 2, 2), (2, 2, 2), PAUSED, None, True),
        (preference(0, 3, 3, draining=True), (1, 3, 3), None, Move((), 1), False),
        (preference(0, 3, 3, draining=True), (0, 3, 3), None, None, False),
        (preference(0, 3, 3, draining=True), (2, 3, 3), DEAD, None, False),
    ],
)
def test_replicas_are_moving_until_they_have_stopped(wanted, ready, conditions, move, is_stuck):
    entries = dict(zip("abc", map(running, ready), strict=True))
    report = left(stored({"placement": on(*"abc")}, **entries), None, wanted, conditions)
    assert (report.moving.get(WEB), WEB in report.stuck) == (move, is_stuck)


def test_replicas_are_blocked_by_pods_that_fail_where_they_go():
    web = stored({"placement": on(*"abc")}, a=running(1), b=running(2) | UNPULLABLE, c=running(3))
    report = left(web, None, preference(1, 3, 3, draining=True, target=0))
    assert report.moving == {WEB: Move(("b",), 1, "b: crashes", True)}


@pytest.mark.parametrize(
    ("clusters", "to"),
    [
        ({"b": {"weight": 1}}, "b"),
        ({"c": {"minReplicas": 1}}, "c"),
        ({"*": {"weight": 1}, "b": {"weight": 0}}, "c"),
        ({"*": {"weight": 1}, "c": {"weight": 1, "maxReplicas": 0}}, "b"),
        ({}, None),
    ],
)
def test_a_count_goes_where_its_preference_gives_replicas(clusters, to):
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": 1}
    wanted = federated(spec | {"clusters": {"a": {"weight": 1}} | clusters})
    web = stored(COUNTED | {"placement": {"count": 1}}, BEFORE, a=running(1))
    report = left(web, None, wanted)
    assert {name: move.to for name, move in report.moving.items()} == ({WEB: (to,)} if to else {})
    assert report.stuck == ({} if to else {WEB: NO_ROOM})


def test_a_member_that_still_has_an_old_copy_is_named_as_the_goal():
    assert left(stored(COUNTED, BEFORE, a=OK, b=HELD)).moving[WEB].to == ("b",)
