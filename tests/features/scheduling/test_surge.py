"""Moving replicas, played out against members that take only so many."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefed_py.api.config import ControllerDuration
from kubefed_py.api.scheduling import PreferenceStatus
from kubefed_py.features.scheduling.allotment import MemberReplicas, allot
from kubefed_py.features.scheduling.planner import distribute
from kubefed_py.features.scheduling.preference import Preference
from kubefed_py.plan.placement import Placement
from kubefed_py.status.availability import Cordon
from tests.builders import FLEET, federated, snapshot

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ANY = 99
CORDONED, DRAINING = Cordon(True), Cordon(True, True)


@dataclass
class Play:
    """A workload that runs `ready`. No more than `room` of its pods become ready in a member."""

    ready: dict[str, int]
    room: dict[str, int] = field(default_factory=dict)
    reported: list[dict] = field(default_factory=list)
    limit: Placement | None = None
    status: PreferenceStatus = field(default_factory=PreferenceStatus)
    cordons: dict[str, Cordon] = field(default_factory=dict)
    spec: dict = field(default_factory=dict)

    def __post_init__(self):
        self.ready = dict.fromkeys(FLEET, 0) | self.ready
        self.asked = dict(self.ready)

    def prefer(self, total=6, **spec):
        spec |= {"targetKind": "FederatedDeployment", "totalReplicas": total}
        generation = self.status.observed_generation + 2
        self.preference = Preference.read(federated(spec, generation=generation))

    def step(self, starting=FLEET):
        """Plan once. Pods stop at once, and one starts in each member of `starting`."""
        preference = replace(self.preference, status=self.status)
        obj = snapshot(self.spec, status={"clusters": self.reported})
        observed = {
            m: MemberReplicas(
                replicas=self.asked[m], running=self.ready[m], cordon=self.cordons.get(m, Cordon())
            )
            for m in FLEET
        }
        result = allot(preference, obj, self.limit, FLEET, observed, ControllerDuration())
        self.status = preference.planned(result.shares, result.warnings, result.delay, NOW)
        self.asked = dict.fromkeys(FLEET, 0) | {s.name: s.replicas for s in result.shares}
        for name, ready in self.ready.items():
            starts = name in starting and ready < self.room.get(name, ANY)
            self.ready[name] = min(self.asked[name], ready + starts)

    def settle(self):
        for _ in range(20):
            self.step()
        return list(self.asked.values())

    @property
    def running(self):
        return sum(self.ready.values())

    @property
    def scheduled(self):
        return self.status.conditions[0]


COUNTS = st.dictionaries(st.sampled_from("abc"), st.integers(0, 6))
WISHES = st.fixed_dictionaries(
    {"weight": st.integers(1, 3)},
    optional={"minReplicas": st.integers(0, 2), "maxReplicas": st.integers(2, 9)},
)
SPECS = st.fixed_dictionaries(
    {
        "total": st.integers(0, 12),
        "rebalance": st.booleans(),
        "clusters": st.dictionaries(st.sampled_from("abc*"), WISHES),
    }
)
STEPS = st.lists(st.sets(st.sampled_from("abc")), min_size=1, max_size=5)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(COUNTS, COUNTS, st.lists(st.tuples(SPECS, STEPS), min_size=1, max_size=3))
def test_no_edit_costs_running_replicas_and_every_move_ends(ready, room, edits):
    play = Play(ready, room)
    for spec, steps in edits:
        play.prefer(**spec)
        wanted = sum(distribute(play.preference.spec, "", FLEET, {}, {}).plan.values())
        kept = None
        for starting in steps:
            floor = min(play.running, wanted)
            play.step(starting)
            assert play.running >= floor
            targets = {share.name: share.target for share in play.status.clusters}
            assert kept is None or all(targets[m] <= play.asked[m] <= kept[m] for m in FLEET)
            assert (play.scheduled.status == "True") == (play.asked == targets)
            kept = play.asked
    play.settle()
    settled = play.status
    play.step()
    assert (play.status, play.running <= wanted) == (settled, True)
    play.room = {}
    assert play.settle() == list(targets.values())
    assert (play.running, play.scheduled.status) == (wanted, "True")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(COUNTS, SPECS)
def test_a_move_ends_where_the_planner_says(ready, spec):
    play = Play(ready)
    play.prefer(**spec)
    planned = distribute(play.preference.spec, "shop/web", FLEET, ready, {}).plan
    assert play.settle() == list(planned.values())


def stuck(**spec):
    play = Play({"a": 6}, room={"b": 0, "c": 0})
    play.prefer(**spec)
    assert play.settle() == [6, 2, 2]
    return play


def test_replicas_leave_as_others_become_ready():
    play = stuck(rebalance=True)
    assert play.scheduled.reason == "ReplicasMoving"
    assert play.scheduled.message == "replicas are kept (4 in a) until they are ready in b, c"
    play.room["b"] = 1
    assert play.settle() == [5, 2, 2]


def test_pods_that_restart_keep_their_place():
    play = stuck(rebalance=True)
    play.ready["a"] = 0
    assert (play.settle(), play.running) == ([6, 2, 2], 6)


@pytest.mark.parametrize(("total", "asked"), [(3, [3, 1, 1]), (0, [0, 0, 0]), (9, [6, 3, 3])])
def test_a_new_total_counts_during_a_move(total, asked):
    play = stuck(rebalance=True)
    play.prefer(total, rebalance=True)
    assert play.settle() == asked


def test_a_workload_that_never_starts_still_scales_down():
    play = Play({}, room=dict.fromkeys(FLEET, 0))
    for total in (6, 3):
        play.prefer(total, rebalance=True)
        assert play.settle() == [total // 3] * 3


def test_undoing_an_edit_calls_its_move_off():
    play = stuck(clusters={"*": {"weight": 1, "maxReplicas": 2}})
    play.prefer()
    assert (play.settle(), play.scheduled.status) == ([6, 0, 0], "True")


def test_a_misspelt_member_takes_no_replicas_away():
    play = Play({"a": 6})
    play.prefer(clusters={"a": {"weight": 1, "maxReplicas": 2}, "bb": {"weight": 1}})
    assert play.settle() == [6, 0, 0]
    assert "no other member can take them" in play.scheduled.message


def test_a_member_that_the_namespace_leaves_keeps_its_share_until_it_is_taken():
    play = Play(dict.fromkeys(FLEET, 2), room={"a": 2, "b": 2})
    play.prefer()
    play.settle()
    play.limit = Placement(frozenset("ab"))
    assert play.settle() == [3, 3, 2]
    play.room = {}
    play.settle()
    assert [share.name for share in play.status.clusters] == ["a", "b"]


@pytest.mark.parametrize("running", [0, 6], ids=["a new workload", "a move"])
@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"status": "CreationFailed"}, "CreationFailed"),
        ({"status": "AlreadyExists"}, "AlreadyExists"),
        ({"status": "Paused"}, "Paused"),
        ({"status": "Suspended"}, "Suspended"),
        ({"status": "WaitingForDependency"}, "WaitingForDependency"),
        ({"health": "Progressing", "reason": "FailedCreate"}, "FailedCreate"),
        ({"health": "Failed", "reason": "ProgressDeadlineExceeded"}, "ProgressDeadlineExceeded"),
        ({"status": "Pending"}, None),
        ({"health": "Progressing", "reason": "ReplicasNotReady"}, None),
    ],
)
def test_scheduled_names_who_refuses(running, entry, named):
    play = Play({"a": running}, {"b": 0}, [{"name": "b", "message": "b: no room", **entry}])
    play.prefer(rebalance=True)
    play.settle()
    if named:
        assert play.scheduled.reason == "ReplicasRefused"
        assert f"b ({named})" in play.scheduled.message
        assert play.scheduled.message.endswith("b: no room")
    else:
        assert play.scheduled.reason == ("ReplicasMoving" if running else None)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SPECS, st.dictionaries(st.sampled_from("abc"), st.sampled_from([CORDONED, DRAINING])), STEPS)
def test_no_cordon_adds_replicas_and_no_drain_costs_any(spec, cordons, steps):
    play = Play({})
    play.prefer(**spec)
    play.settle()
    before, running, play.cordons = play.asked, play.running, cordons
    for starting in (*steps, *[FLEET] * 15):
        play.step(starting)
        assert play.running >= running
        assert all(play.asked[member] <= before[member] for member in cordons)
        assert DRAINING in cordons.values() or play.asked == before
    assert (play.running, play.scheduled.status) == (running, "True")


CLAIMING = {"template": {"spec": {"volumeClaimTemplates": [{"spec": {}}]}}}
AT_MOST_2 = {"*": {"weight": 1, "maxReplicas": 2}}
AT_LEAST_4 = {"*": {"weight": 1}, "a": {"weight": 9, "minReplicas": 4}}


@pytest.mark.parametrize(
    ("cordon", "wish", "spec", "asked", "stuck_for"),
    [
        (CORDONED, {"total": 12, "rebalance": True}, {}, [2, 5, 5], None),
        (CORDONED, {"total": 8, "clusters": AT_LEAST_4}, {}, [2, 3, 3], None),
        (CORDONED, {"total": 3, "rebalance": True}, {}, [1, 1, 1], None),
        (DRAINING, {}, {}, [0, 3, 3], None),
        (DRAINING, {"clusters": AT_LEAST_4, "rebalance": True}, {}, [0, 3, 3], None),
        (DRAINING, {"clusters": AT_MOST_2}, {}, [2, 2, 2], "no other member"),
        (DRAINING, {"clusters": AT_MOST_2, "total": 5}, {}, [1, 2, 2], "no other member"),
        (DRAINING, {"total": 8}, CLAIMING, [2, 3, 3], "hold data"),
        (DRAINING, {}, {"suspend": True}, [2, 2, 2], "suspended"),
    ],
)
def test_a_cordoned_member_gains_none_and_a_drained_one_loses_what_it_can(
    cordon, wish, spec, asked, stuck_for
):
    play = Play(dict.fromkeys(FLEET, 2), cordons={"a": cordon}, spec=spec)
    play.prefer(**wish)
    assert play.settle() == asked
    warnings = play.status.warnings or []
    assert [stuck_for in each for each in warnings] == ([True] if stuck_for else [])


def test_uncordon_calls_off_what_is_left_of_a_drain():
    play = Play(dict.fromkeys(FLEET, 2), room={"b": 2}, cordons={"a": DRAINING})
    play.prefer()
    assert play.settle() == [1, 3, 3]
    play.cordons = {}
    assert (play.settle(), play.scheduled.status) == ([1, 2, 3], "True")
