from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kubefed_py.api.config import ControllerDuration
from kubefed_py.delivery.apply.ownership import emptied
from kubefed_py.features.scheduling.allotment import MemberReplicas, allot
from kubefed_py.features.scheduling.capacity import capacity
from kubefed_py.features.scheduling.preference import Preference, ReplicaSchedule
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Remove
from kubefed_py.plan.placement import Placement
from kubefed_py.plan.planner import plan
from kubefed_py.status.pods import pod_query
from tests.builders import FLEET, TYPES, federated, on, override, snapshot

KIND = "FederatedDeployment"
NOW = datetime(2030, 1, 1, 0, 10, tzinfo=UTC)
DEAD = MemberReplicas(ready=False, dead_for=61, replicas=None, measured=False, running=None)
EVEN = {"a": 2, "b": 2, "c": 2}
EVACUATED = {"a": 3, "b": 3, "c": None}
RECORDED = {"annotations": {"kubefed.io/members": "a,b,c"}}


def preference(last=None, **spec):
    shares = [
        {"name": n, "replicas": r or 0, "unavailable": r is None} for n, r in (last or {}).items()
    ]
    status = {"targetKind": KIND, "clusters": shares} if last else None
    return Preference.read(federated({"targetKind": KIND, "totalReplicas": 6} | spec, status))


def allotted(wanted, obj=None, limit=None, **observed):
    observed = dict.fromkeys(FLEET, MemberReplicas()) | observed
    return allot(
        wanted, obj or snapshot({}, **RECORDED), limit, FLEET, observed, ControllerDuration()
    )


@pytest.mark.parametrize(
    ("wanted", "observed", "counts", "recheck"),
    [
        pytest.param(
            preference(),
            {"a": MemberReplicas(replicas=5), "b": MemberReplicas(replicas=1)},
            (5, 1, 0),
            None,
            id="a first plan starts from live counts",
        ),
        pytest.param(
            preference(EVEN),
            {"a": MemberReplicas(replicas=5)},
            (2, 2, 2),
            None,
            id="later plans start from the last",
        ),
        pytest.param(
            preference(EVEN),
            {"c": MemberReplicas(False, dead_for=45)},
            (2, 2, 2),
            15,
            id="an outage waits out the delay",
        ),
        pytest.param(
            preference(EVEN), {"c": DEAD}, (3, 3, 0), None, id="a dead member stays, at zero"
        ),
        pytest.param(
            preference(EVEN),
            {"c": MemberReplicas(False)},
            (2, 2, 2),
            None,
            id="an outage that may be our fault moves nothing",
        ),
        pytest.param(
            preference(EVACUATED, rebalance=True),
            {"b": MemberReplicas(False), "c": MemberReplicas(False)},
            (3, 3, 0),
            None,
            id="which moves none back either",
        ),
        pytest.param(
            preference(EVEN),
            {"c": MemberReplicas(None, 99)},
            (2, 2, 2),
            None,
            id="an unprobed member is not dead",
        ),
        pytest.param(
            preference(EVACUATED, rebalance=True),
            {"c": MemberReplicas(True, 5)},
            (3, 3, 0),
            15,
            id="a return waits out its delay",
        ),
        pytest.param(
            preference(EVACUATED, rebalance=True),
            {},
            (2, 2, 2),
            None,
            id="then rebalance brings them back",
        ),
        pytest.param(preference(EVACUATED), {}, (3, 3, 0), None, id="without it they stay"),
        pytest.param(
            preference(EVEN),
            {"c": MemberReplicas(capacity=0)},
            (3, 3, 0),
            None,
            id="unschedulable replicas move",
        ),
        pytest.param(
            preference(EVEN, rebalance=True),
            {"c": MemberReplicas(capacity=0)},
            (3, 3, 2),
            None,
            id="and under rebalance also wait",
        ),
    ],
)
def test_allot(wanted, observed, counts, recheck):
    result = allotted(wanted, **observed)
    assert tuple(share.target for share in result.shares) == counts
    assert result.recheck_after == recheck


def test_a_first_plan_takes_an_unreachable_members_count_from_the_spec():
    obj = snapshot(
        {"overrides": [override({"path": "/spec", "value": {"replicas": 4}})]}, **RECORDED
    )
    result = allotted(
        preference(),
        obj,
        a=MemberReplicas(False, dead_for=1, replicas=None),
        b=MemberReplicas(replicas=2),
    )
    assert [share.replicas for share in result.shares] == [4, 2, 0]


@pytest.mark.parametrize(
    ("wanted", "observed", "counts"),
    [
        pytest.param(
            preference(EVEN, clusters={"*": {"weight": 1, "maxReplicas": 2}}),
            {"c": DEAD},
            [2, 2, 2],
            id="others are full",
        ),
        pytest.param(
            preference({"c": 6}, clusters={"c": {"weight": 1}}),
            {"c": DEAD},
            [0, 0, 6],
            id="others have no weight",
        ),
        pytest.param(
            preference({"a": 3, "b": 3}, rebalance=True),
            {"c": MemberReplicas(writable=False, replicas=3)},
            [3, 3, 0],
            id="a newcomer that is not ours",
        ),
    ],
)
def test_replicas_move_only_to_where_they_will_run(wanted, observed, counts):
    assert [share.target for share in allotted(wanted, **observed).shares] == counts


def test_replicas_go_only_where_the_namespace_does():
    result = allotted(preference(), limit=Placement(frozenset("ab")))
    assert {share.name: share.replicas for share in result.shares} == {"a": 3, "b": 3}


@pytest.mark.parametrize(
    ("wanted", "obj", "reason", "text"),
    [
        (
            preference(clusters={"a": {"weight": -1}}),
            None,
            "InvalidPreference",
            "spec.clusters.a.weight",
        ),
        (preference(clusters={"typo": {"weight": 1}}), None, "NoMembers", "spec.clusters"),
        (preference(), snapshot({}, "ConfigMap"), "InvalidTargetKind", "spec.replicas"),
        (
            preference(intersectWithClusterSelector=True),
            snapshot({"placement": on("a")}),
            "NoMembers",
            "clusterSelector",
        ),
    ],
)
def test_complaints(wanted, obj, reason, text):
    complaint = allotted(wanted, obj)
    assert (complaint.reason, text in complaint.message) == (reason, True)


def test_warnings():
    wishes = {"a": {"minReplicas": 3, "maxReplicas": 1}, "typo": {}}
    warnings = " ".join(each.message for each in allotted(preference(clusters=wishes)).warnings)
    assert all(text in warnings for text in ("above maxReplicas", "named typo", "3 of 6 replicas"))


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"placement": on("a")}, ["places copies in b, c, which spec.placement leaves out"]),
        ({"placement": {"clusterSelector": {"matchLabels": {"tier": "edge"}}}}, ["in b, c"]),
        ({"placement": on(*"abc"), "retainReplicas": True}, ["overrules spec.retainReplicas"]),
        ({"placement": {"clusterSelector": {}}}, []),
        ({"placement": {}}, []),
        ({}, []),
    ],
)
def test_both_statuses_say_what_a_preference_overrules(spec, said):
    obj = snapshot(spec)
    warnings = allotted(preference(), obj).warnings
    assert all(text in warning.message for text, warning in zip(said, warnings, strict=True))
    made = plan(TYPES["Deployment"], obj, None, FLEET, adjustments=[ReplicaSchedule(False, EVEN)])
    assert list(made.warnings) == warnings


def test_a_plan_outlives_a_mistyped_target():
    assert preference(EVEN, targetKind="Typo").schedule(KIND) == ReplicaSchedule(False, EVEN)
    assert preference(targetKind="Typo").schedule(KIND) is None


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        pytest.param(
            ReplicaSchedule(False, {"a": 4, "b": 0, "c": 1}),
            [4, 0, 1],
            id="it replaces placement and overrides",
        ),
        pytest.param(ReplicaSchedule(False, None), ["Hold"] * 3, id="no plan yet"),
        pytest.param(
            ReplicaSchedule(False, {"a": 4}), [4, "Hold", "Hold"], id="a new member is not emptied"
        ),
        pytest.param(
            ReplicaSchedule(True, {"a": 4, "b": 0}),
            [4, "Remove", "Remove"],
            id="the selector is live",
        ),
        pytest.param(
            ReplicaSchedule(True, {"a": 4, "b": 1}),
            [4, "Hold", "Hold"],
            id="but replicas move first",
        ),
    ],
)
def test_plan_with_a_schedule(schedule, expected):
    placement = on("b") | {"clusterSelector": {"matchLabels": {"tier": "edge"}}}
    overrides = [override({"path": "/spec/replicas", "value": 9})]
    obj = snapshot({"template": {"spec": {}}, "placement": placement, "overrides": overrides})
    intents = map(plan(TYPES["Deployment"], obj, None, FLEET, adjustments=[schedule]).intent, FLEET)
    assert expected == [
        each.copy.manifest()["spec"]["replicas"] if isinstance(each, Apply) else type(each).__name__
        for each in intents
    ]


def pod(unschedulable_since=None, **metadata):
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    since = {"lastTransitionTime": f"2030-01-01T00:{unschedulable_since}Z"}
    return {
        "metadata": metadata,
        "status": {"conditions": [waiting | since] if unschedulable_since else []},
    }


@pytest.mark.parametrize(
    ("replicas", "pods", "expected"),
    [
        pytest.param(2, [pod(), pod("09:30")], None, id="too young to count"),
        pytest.param(2, [pod(), pod("08:00")], 1, id="stuck"),
        pytest.param(1, [pod(), pod("08:00")], 1, id="just scaled down"),
        pytest.param(1, [pod(), pod("08:00", deletionTimestamp="x")], None, id="leaving"),
    ],
)
def test_capacity(replicas, pods, expected):
    assert capacity(replicas, pods, NOW) == expected


@pytest.mark.parametrize(
    ("selector", "query"),
    [
        (
            {
                "matchLabels": {"a": "1"},
                "matchExpressions": [{"key": "b", "operator": "DoesNotExist"}],
            },
            "a in (1),!b",
        ),
        ({"a": "1"}, "a in (1)"),
        (None, ""),
    ],
)
def test_pod_query(selector, query):
    assert pod_query({"spec": {"selector": selector}}) == query


@pytest.mark.parametrize(("policy", "is_refused"), [("Delete", True), ("Retain", False)])
def test_a_misspelt_member_changes_no_count_that_deletes_claims(policy, is_refused):
    template = {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}}
    weights = {"a": {"weight": 1}, "bb": {"weight": 1}}
    result = allotted(preference(EVEN, clusters=weights), snapshot({"template": template}))
    assert ("no member is named bb" in getattr(result, "message", "")) == is_refused

    overrides = [override({"path": "/spec/replicas", "value": 5}, member="bb")]
    obj = snapshot({"template": template, "overrides": overrides, "placement": on("b")})
    assert isinstance(plan(TYPES["Deployment"], obj, None, FLEET).intent("b"), Apply) != is_refused


def test_a_preference_does_not_keep_what_a_delivery_prunes():
    stored = federated({"template": {}, "placement": {"clusterSelector": {}}}, **RECORDED)
    obj = FederatedObject.read(TYPES["Deployment"], emptied(stored))
    schedule = ReplicaSchedule(False, EVEN)
    made = plan(TYPES["Deployment"], obj, None, FLEET, adjustments=[schedule])
    assert {type(made.intent(member)) for member in FLEET} == {Remove}


@pytest.mark.parametrize(
    ("last", "observed"),
    [
        pytest.param(EVEN, {"c": DEAD}, id="an outage"),
        pytest.param(EVEN, {"c": MemberReplicas(replicas=2, capacity=0)}, id="a full member"),
        pytest.param({"a": 3, "b": 3}, {}, id="a join"),
    ],
)
@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_only_an_edit_lowers_a_count_that_would_delete_claims(last, observed, policy):
    template = {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}}
    wanted = preference(last, rebalance=True, clusters={"*": {"weight": 1}})
    wanted = replace(wanted, status=wanted.status.model_copy(update={"observed_generation": 1}))
    result = allotted(wanted, snapshot({"template": template}, **RECORDED), **observed)
    targets = {each.name: each.target for each in result.shares}
    assert (last.items() <= targets.items()) == (policy == "Delete")


@pytest.mark.parametrize("running", [5, 3], ids=["all ready", "some restarting"])
@pytest.mark.parametrize(("ready", "keeps"), [(0, 5), (1, 4), (2, 2)])
@pytest.mark.parametrize("last", [None, EVEN], ids=["at first", "once there are shares"])
def test_what_is_adopted_keeps_its_replicas_until_others_are_ready(last, ready, keeps, running):
    adopted = MemberReplicas(replicas=5, running=running, awaits_adoption=True)
    other = MemberReplicas(replicas=2 if last else ready, running=ready)
    result = allotted(preference(last, rebalance=True), a=adopted, b=other, c=other)
    assert [share.replicas for share in result.shares] == [keeps, 2, 2]
