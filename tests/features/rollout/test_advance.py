from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefed_py.api.codes import Code
from kubefed_py.api.rollout import FleetRolloutSpec, FleetRolloutStatus, MemberState, RolloutSpec
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.advance import advance
from kubefed_py.features.rollout.member_state import Observation, ObservedMember
from kubefed_py.features.rollout.timers import Moment
from kubefed_py.features.rollout.waves import Strategy
from kubefed_py.plan.placement import Member
from kubefed_py.status.outcome import NOT_SYNCED, SUSPENDED, Outcome

HEALTHY, PROGRESSING = MemberState.HEALTHY, MemberState.PROGRESSING
FAILED, BLOCKED = MemberState.FAILED, MemberState.BLOCKED


def wave(name, **fields):
    return {"name": name, "clusterSelector": {"matchLabels": {"wave": name[0]}}, **fields}


class Simulation:
    """Members that answer as told. A member's wave is the first letter of its name."""

    def __init__(self, *waves, members=("a1", "b1", "b2", "c1"), **strategy):
        self.strategy = RolloutSpec.parse({"waves": list(waves), **strategy})
        self.states = dict.fromkeys(members, HEALTHY)
        self.status, self.spec, self.holding = FleetRolloutStatus(), {}, set()
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.uptime, self.timers = 0, {}
        self.objects, self.idle, self.unwritten, self.arriving = {"x"}, {}, {}, set()

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.uptime += seconds

    def restart(self):
        self.uptime, self.timers = 0, {}

    def advance(self, spec, observation):
        now = Moment(self.now, self.uptime)
        return advance(self.status, spec, observation, now, self.timers)

    def observed_member(self, name, state):
        """What a member runs shows only once it is healthy with the release."""
        is_known = state == HEALTHY and name in self.having(self.newest)
        runs = frozenset(self.objects - set(self.idle.get(name, "") if is_known else ""))
        unwritten = NOT_SYNCED if state is None else self.unwritten.get(name)
        holds, failed_object = name in self.holding, None if state == HEALTHY or unwritten else "x"
        found = ObservedMember(member(name), state, "why", holds, runs, failed_object, unwritten)
        return found._replace(is_arriving=name in self.arriving)

    @property
    def newest(self):
        return self.status.releases[-1].objects["x"]

    def leave(self, name):
        del self.states[name]
        return self

    def publish(self, revision):
        self.status = releases.publish(self.status, self.strategy, {"x": revision}, "", self.now)
        return self

    def ask(self, **fields):
        if self.spec.get("release") != self.status.release:
            self.spec = {"paused": self.spec.get("paused")}
        self.spec |= {"release": self.status.release, **fields}

    def peek(self, states=None):
        observed = {
            name: self.observed_member(name, s) for name, s in (states or self.states).items()
        }
        return self.advance(FleetRolloutSpec(**self.spec), Observation(observed))

    def step(self, seconds=0, **states):
        """A member that is given another release starts to work on it."""
        self.wait(seconds)
        self.states |= states
        before, (status, self.recheck, self.timers) = self.revisions, self.peek()
        self.status = FleetRolloutStatus.parse(status.to_json())
        moved = {name for name, revision in self.revisions.items() if revision != before.get(name)}
        self.moved = {name for name in moved if self.revisions[name]}
        self.states |= {name: PROGRESSING for name in self.moved if self.states[name] != BLOCKED}
        return self.status.phase

    def finish(self):
        for _ in range(3 * len(self.states) + 3):
            self.ask(approved_waves=[each.name for each in self.strategy.waves])
            if self.step(3600, **dict.fromkeys(self.states, HEALTHY)) == "Complete":
                return self
        raise AssertionError(self.status)

    @property
    def revisions(self):
        known = {each.number: each.objects["x"] for each in self.status.releases or []}
        return {m.name: m.release and known[m.release] for m in self.status.members or []}

    def having(self, revision):
        return sorted(name for name, each in self.revisions.items() if each == revision)


def member(name):
    return Member(name, {"wave": name[0]})


def second_release(*waves, **options):
    sim = Simulation(*waves, **options).publish("old").finish().publish("new")
    sim.step()
    return sim


def test_waves_go_in_order_and_the_rest_go_last():
    sim = second_release(wave("a"), wave("b"))
    assert sim.having("new") == ["a1"]
    sim.step(a1=HEALTHY)
    assert sim.having("new") == ["a1", "b1", "b2"]
    sim.step(b1=HEALTHY)
    assert sim.having("old") == ["c1"]
    sim.step(b2=HEALTHY)
    assert (sim.having("old"), sim.status.wave) == ([], "(rest)")
    assert sim.step(c1=HEALTHY) == "Complete"


def test_a_relapse_starts_the_soak_again():
    sim = second_release(wave("a", soak="5m"))
    sim.step(a1=HEALTHY)
    sim.step(299, a1=PROGRESSING)
    sim.step(a1=HEALTHY)
    sim.step(299)
    assert sim.having("new") == ["a1"]
    sim.step(1)
    assert sim.having("old") == []


@pytest.mark.parametrize(
    ("limit", "slots"), [(None, 10), (3, 3), ("25%", 2), ("1%", 1), ("100%", 10)]
)
def test_max_concurrent(limit, slots):
    sim = second_release(wave("a", maxConcurrent=limit), members=[f"a{n}" for n in range(10)])
    assert len(sim.having("new")) == slots


def test_an_approval_is_for_one_release():
    sim = second_release(wave("a", approval="Manual"))
    assert (sim.status.phase, sim.having("new")) == ("AwaitingApproval", [])
    sim.ask(approved_waves=["a"])
    sim.step()
    assert sim.having("new") == ["a1"]
    assert sim.publish("newer").step() == "AwaitingApproval"


@pytest.mark.parametrize(
    ("seconds", "state", "said"),
    [(0, FAILED, "a1: why"), (60, PROGRESSING, "a1: is not healthy after 1m: why")],
)
def test_a_failure_stops_it_and_says_where_and_why(seconds, state, said):
    sim = second_release(wave("a"), progressDeadline="1m")
    assert sim.step(seconds, a1=state) == "Stopped"
    assert sim.status.message == f"stopped in wave a: {said}"
    assert sim.having("new") == ["a1"]


def test_a_wave_that_fails_after_passing_stops_it_and_soaks_again():
    sim = second_release(wave("a", soak="1m"), wave("b", maxConcurrent=1))
    sim.step(a1=HEALTHY)
    sim.step(60)
    assert sim.step(a1=FAILED, b1=HEALTHY) == "Stopped"
    sim.step(a1=HEALTHY)
    assert sim.having("new") == ["a1", "b1"]
    sim.step(60)
    assert sim.having("new") == ["a1", "b1", "b2"]


def test_a_dead_member_holds_its_wave_until_it_is_skipped():
    sim = second_release(wave("a"), wave("b"))
    sim.step(a1=HEALTHY, b1=BLOCKED)
    assert sim.step(86400, b2=HEALTHY) == "Progressing"
    assert "held by b1" in sim.status.message
    assert sim.having("old") == ["b1", "c1"]
    sim.ask(skipped_members=["b1"])
    sim.step()
    assert sim.step(c1=HEALTHY) == "Complete"
    assert sim.having("old") == []


def test_a_member_that_joins_gets_what_its_wave_has():
    sim = second_release(wave("a"), wave("b", approval="Manual"))
    sim.step(a1=HEALTHY)
    sim.step(a2=HEALTHY, b3=HEALTHY, d1=HEALTHY)
    assert sim.having("new") == ["a1", "a2"]
    assert sim.having("old") == ["b1", "b2", "b3", "c1", "d1"]


@pytest.mark.parametrize("state", [HEALTHY, PROGRESSING, FAILED, BLOCKED])
def test_a_newly_chosen_member_has_a_healthy_release_until_it_has_arrived(state):
    sim = second_release(wave("a"), wave("b", soak="1h"), members=("a1", "b1"))
    sim.step(a1=state)
    sim.arriving = {"a2"}
    for _ in range(2):
        sim.step(a2=HEALTHY)
        assert sim.revisions["a2"] == "old"
    sim.arriving = set()
    assert sim.finish().revisions["a2"] == "new"


def test_a_member_that_joins_a_stopped_wave_is_spared_the_failure():
    sim = second_release(wave("a"))
    sim.step(a1=FAILED, a2=HEALTHY)
    assert sim.revisions["a2"] == "old"


def test_a_new_edit_starts_from_the_first_wave():
    sim = second_release(wave("b", maxConcurrent=1), wave("a"))
    sim.step(b1=HEALTHY)
    sim.step(b2=HEALTHY)
    sim.publish("newer").step()
    assert sim.revisions == {"a1": "new", "b1": "newer", "b2": "new", "c1": "old"}


def test_a_fix_goes_first_to_the_members_that_need_it():
    sim = Simulation(wave("b", maxConcurrent=1)).publish("old").finish().publish("bad")
    sim.step(b1=BLOCKED)
    sim.publish("fix").step(b1=HEALTHY, b2=FAILED)
    assert sim.having("fix") == ["b2"]


def test_undo_lasts_until_the_next_edit():
    sim = second_release(wave("a"))
    sim.ask(undo=True, paused=True)
    assert sim.step(a1=FAILED) == "Undone"
    assert sim.having("new") == []
    sim.ask(paused=False)
    sim.publish("newer").step()
    assert sim.having("newer") == ["a1"]


def test_an_undone_release_is_nothing_to_return_to():
    sim = second_release(wave("a")).finish()
    sim.ask(undo=True)
    sim.step()
    assert releases.last_healthy(sim.publish("newer").status).objects == {"x": "old"}


def test_a_revert_needs_no_approval_where_nothing_changes():
    sim = second_release(wave("a", soak="1h"), wave("b", approval="Manual"))
    sim.publish("old").step(a1=FAILED)
    assert sim.step(a1=HEALTHY) == "Complete"


def test_copies_that_are_already_right_are_adopted_and_others_left_alone():
    sim = Simulation(wave("a", approval="Manual")).publish("first")
    sim.holding = {"b1"}
    sim.step()
    assert sim.revisions == {"a1": None, "b1": "first", "b2": None, "c1": None}


def test_a_release_for_nobody_is_not_proven():
    sim = Simulation(wave("a"), members=()).publish("first")
    sim.step()
    sim.step(a1=HEALTHY, b1=HEALTHY)
    assert sim.having("first") == ["a1"]


def test_the_history_is_bounded_and_keeps_what_is_needed():
    sim = second_release(wave("a"), wave("b"))
    sim.step(a1=HEALTHY)
    for number in range(20):
        sim.publish(f"bad{number}").step()
    kept = [each.objects["x"] for each in sim.status.releases]
    assert kept == ["old", "new", *(f"bad{n}" for n in range(20 - releases.HISTORY, 20))]


def test_relabelling_a_failed_canary_does_not_send_its_release_on():
    sim = second_release(wave("a"), wave("b"))
    sim.step(a1=FAILED)
    sim.strategy = RolloutSpec.parse({"waves": [wave("b")]})
    assert sim.publish("new").step() == "Stopped"
    assert sim.having("new") == ["a1"]


def test_a_revert_gets_through_though_a_member_that_kept_it_is_failing():
    sim = second_release(wave("a"))
    sim.publish("old").step(c1=FAILED)
    assert sim.having("new") == []


def test_a_member_that_joins_during_a_revert_gets_nothing_older():
    sim = second_release(wave("a")).finish().publish("bad")
    sim.step()
    sim.publish("new").step(c2=HEALTHY)
    assert sim.revisions["c2"] == "new"


def test_skipping_is_no_approval():
    sim = second_release(wave("a", approval="Manual"))
    sim.ask(skipped_members=["a1"])
    assert (sim.step(), sim.having("new")) == ("AwaitingApproval", [])


def test_an_undo_with_nothing_to_return_to_halts():
    sim = Simulation(wave("a")).publish("first")
    sim.ask(undo=True)
    assert (sim.step(), sim.having("first")) == ("Paused", [])


def test_an_unfit_object_is_named_and_does_not_prevent_an_undo():
    sim = second_release(wave("a"))
    named = sim.advance(FleetRolloutSpec(), Observation(error="x: is invalid")).status
    assert (named.message, named.members) == ("waits for x: is invalid", sim.status.members)
    sim.status = named
    undone = sim.advance(
        FleetRolloutSpec(release=2, undo=True), Observation(error="x: is invalid")
    ).status
    assert {each.release for each in undone.members} == {1}


def test_a_revert_that_drops_an_object_goes_wave_by_wave():
    sim = Simulation(wave("a")).publish("old").finish()
    sim.status = releases.publish(sim.status, sim.strategy, {"x": "old", "y": ""}, "", sim.now)
    sim.publish("old")
    assert {each.release for each in sim.status.members} == {1}


def tried(sim, name, state=HEALTHY):
    """Return the members that have the new release once this one has answered."""
    sim.step(**{name: state})
    return sim.having("new")


def test_after_a_canary_that_runs_nothing_the_next_member_is_the_canary():
    sim = second_release(wave("a", soak="1h"), members=("a1", "b1", "b2", "b3", "b4"))
    sim.idle = {"a1": "x", "b1": "x"}
    assert tried(sim, "a1") == ["a1", "b1"]
    assert sim.status.members[0].state == "Idle"
    assert tried(sim, "b1") == tried(sim, "b2") == ["a1", "b1", "b2"]
    sim.step(3599)
    assert sim.status.message.startswith("b2, as the canary, is healthy, and soaks")
    sim.step(1)
    assert sim.having("old") == []


def test_an_empty_first_wave_is_named_and_lends_its_soak_to_the_next():
    sim = second_release(wave("z", soak="1m"), wave("a"))
    assert "wave z selects no member" in sim.status.message
    assert tried(sim, "a1") == ["a1"]
    sim.step(60)
    assert sim.having("old") == []
    assert "wave z selects no member" in sim.finish().status.message


def test_a_member_that_stands_in_as_the_canary_still_needs_its_approval():
    sim = second_release(wave("z"), wave("b", approval="Manual"))
    assert (sim.status.phase, sim.having("new")) == ("AwaitingApproval", [])


def test_each_object_of_a_release_needs_a_canary():
    sim = second_release(wave("a"))
    sim.objects, sim.idle = {"x", "y"}, {"a1": "y"}
    assert tried(sim, "a1") == ["a1", "b1"]
    assert tried(sim, "b1") == ["a1", "b1", "b2", "c1"]


def test_a_release_that_nobody_runs_completes_without_soaking():
    sim = second_release(wave("a", soak="1h"), wave("b", soak="1h"))
    sim.idle = dict.fromkeys(sim.states, "x")
    assert [sim.step(**{name: HEALTHY}) for name in list(sim.states)][-1] == "Complete"


def scale_down(sim):
    sim.idle["a1"] = "x"
    sim.step(a1=PROGRESSING)
    sim.states["a1"] = HEALTHY


def deselect(sim):
    sim.leave("a1")


def die_and_unjoin(sim):
    sim.step(a1=BLOCKED)
    sim.leave("a1")


@pytest.mark.parametrize("lose", [scale_down, deselect, die_and_unjoin])
def test_a_failed_release_stays_stopped_without_its_canary(lose):
    sim = second_release(wave("a"))
    sim.step(a1=FAILED)
    lose(sim)
    sim.restart()
    assert sim.step(86400) == "Stopped"
    assert "a1: failed, and" in sim.status.message
    assert sim.having("old") == ["b1", "b2", "c1"]
    stopped = sim.status
    sim.ask(skipped_members=["a1"])
    sim.step()
    assert sim.having("old") == ["b2", "c1"]
    sim.status, sim.spec = stopped, {}
    assert sim.publish("fix").step() == "Progressing"


def test_a_canary_that_only_refused_the_copy_can_be_done_without():
    sim = second_release(wave("a"))
    sim.unwritten = {"a1": Outcome(Code.UPDATE_FAILED)}
    assert sim.step(a1=FAILED) == "Stopped"
    assert (sim.leave("a1").step(), sim.having("new")) == ("Progressing", ["b1"])


def test_a_failed_canary_that_is_selected_again_can_recover():
    sim = second_release(wave("a"))
    sim.step(a1=FAILED)
    sim.leave("a1").step()
    assert tried(sim, "a1") == ["a1"]
    assert tried(sim, "a1") == ["a1", "b1", "b2", "c1"]


def test_a_failed_canary_that_tries_again_in_another_wave_holds_the_others():
    sim = second_release(wave("a"), wave("b"))
    sim.step(a1=FAILED)
    sim.strategy = RolloutSpec.parse({"waves": [wave("b")]})
    assert tried(sim.publish("new"), "a1", PROGRESSING) == ["a1"]
    assert "a1 failed, and has yet to recover" in sim.status.message


def relabel(sim):
    sim.strategy = RolloutSpec.parse({"waves": [{**wave("z", soak="1h"), "name": "a"}]})
    sim.publish("new")


@pytest.mark.parametrize("lose", [scale_down, deselect, relabel])
def test_a_canary_that_is_lost_during_its_soak_leaves_a_whole_soak_to_do(lose):
    sim = second_release(wave("a", soak="1h"))
    sim.step(a1=HEALTHY)
    sim.step(3000)
    lose(sim)
    sim.step()
    sim.step(b1=HEALTHY)
    sim.step(3599)
    assert {"b2", "c1"} <= set(sim.having("old"))
    sim.step(1)
    assert sim.having("old") == []


def test_an_undo_says_which_members_it_has_not_reached():
    sim = second_release(wave("a"))
    sim.step(a1=FAILED)
    sim.ask(undo=True)
    sim.unwritten = {"a1": SUSPENDED}
    sim.step()
    assert sim.step() == "Undone"
    canary = sim.status.members[0]
    assert (canary.release, canary.actual_release, canary.state) == (1, 2, "Blocked")
    assert f"a1 still has release 2: {SUSPENDED.message}" in sim.status.message
    assert sim.peek(dict.fromkeys(sim.states)).status == sim.status
    sim.unwritten = {}
    sim.step()
    assert sim.status.message.endswith("members have release 1 until the next change")


def test_a_skipped_member_is_not_said_to_have_what_it_was_never_sent():
    sim = second_release(wave("a"))
    sim.unwritten = {"c1": SUSPENDED}
    sim.step(a1=HEALTHY, c1=BLOCKED)
    sim.ask(skipped_members=["c1"])
    assert sim.step(b1=HEALTHY, b2=HEALTHY) == "Complete"
    assert "c1 still has release 1" in sim.status.message


@pytest.mark.parametrize("hours", [2, -2])
@pytest.mark.parametrize(("state", "end"), [(HEALTHY, "Progressing"), (PROGRESSING, "Stopped")])
def test_a_step_of_the_wall_clock_moves_no_soak_and_no_deadline(hours, state, end):
    sim = second_release(wave("a", soak="1h"), progressDeadline="1h")
    sim.step(a1=state)
    sim.now += timedelta(hours=hours)
    assert (sim.step(3599), sim.having("new")) == ("Progressing", ["a1"])
    assert (sim.step(1), sim.having("old") == []) == (end, state == HEALTHY)


@pytest.mark.parametrize(("life", "longest"), [(31, 3800), (100, 6000), (3000, 3960), (9999, 3600)])
def test_restarts_neither_cut_a_soak_short_nor_stall_it(life, longest):
    sim, watched = second_release(wave("a", soak="1h")), 0
    sim.step(a1=HEALTHY)
    while sim.having("old"):
        pause = min(sim.recheck, life - sim.uptime % life)
        sim.step(pause)
        watched += pause
        assert watched <= longest
        if sim.uptime % life == 0 and sim.having("old"):
            before = sim.status
            sim.restart()
            sim.now += timedelta(hours=2)
            sim.step()
            assert sim.status == before
    assert watched >= 3600


@pytest.mark.parametrize("is_older", [False, True])
def test_a_missed_deadline_outlasts_a_restart(is_older):
    sim = second_release(wave("a"))
    sim.step(600)
    stored = sim.status.to_json()
    for field in ("elapsedSeconds", "failure") if is_older else ():
        del stored["members"][0][field]
    sim.status = FleetRolloutStatus.parse(stored)
    sim.restart()
    assert sim.step() == "Stopped"


NAMES = st.sampled_from([f"{letter}{number}" for letter in "abc" for number in (1, 2, 3)])
WAVES = st.tuples(
    *(
        st.builds(
            wave,
            st.just(name),
            maxConcurrent=st.sampled_from([None, 1, 2, "50%"]),
            soak=st.sampled_from([None, "1m"]),
            approval=st.sampled_from([None, None, "Manual"]),
        )
        for name in "ab"
    )
)
EVENTS = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["recover", "recover", "restart"]), st.none()),
        st.tuples(st.just("wait"), st.sampled_from([1, 61, 700])),
        st.tuples(st.sampled_from([HEALTHY, PROGRESSING, FAILED, BLOCKED, "leave", "idle"]), NAMES),
        st.tuples(st.just("publish"), st.sampled_from("pqrstuvw")),
        st.tuples(st.just("approve"), st.sampled_from("ab")),
        st.tuples(st.just("pause"), st.booleans()),
    ),
    min_size=10,
    max_size=40,
)


def play(sim, event, argument):
    if event == "recover":
        sim.states = dict.fromkeys(sim.states, HEALTHY)
    elif event == "wait":
        sim.wait(argument)
    elif event == "leave":
        sim.states.pop(argument, None)
    elif event == "idle":
        sim.idle[argument] = "" if sim.idle.get(argument) else "x"
    elif event == "restart":
        sim.restart()
    elif event == "publish":
        sim.publish(argument)
    elif event == "approve":
        sim.ask(approved_waves=[argument])
    elif event == "pause":
        sim.spec["paused"] = argument
    else:
        sim.states[argument] = event


@settings(max_examples=200, deadline=None)
@given(WAVES, st.sets(NAMES, min_size=4), EVENTS)
def test_no_history_moves_a_member_out_of_turn(waves, members, events):
    sim = second_release(*waves, members=members)
    strategy = Strategy.read(sim.strategy)
    rank = {name: strategy.waves.index(strategy.wave_of(member(name))) for name in "abc"}
    for event in events:
        play(sim, *event)
        before, states, newest = sim.revisions, dict(sim.states), sim.status.releases[-1]
        target, was_complete = newest.objects["x"], sim.status.phase == "Complete"
        sim.step()
        started = {name for name in sim.moved if before.get(name)}
        assert all(sim.revisions[name] == target for name in started)
        canaries = [name for name in states if name[0] == "a" and before.get(name) == target]
        if not was_complete and any(states[name] == FAILED for name in canaries):
            assert (sim.status.phase, started) == ("Stopped", set())
        if was_complete or not started:
            continue
        assert not sim.spec.get("paused")
        assert len({name[0] for name in started}) == 1
        letter = min(started)[0]
        own = strategy.waves[rank[letter]]
        if own.is_manual:
            assert sim.spec["release"] == newest.number
            assert letter in sim.spec["approved_waves"]
        for name in states:
            if rank[name[0]] < rank[letter]:
                assert (before.get(name), states[name]) == (target, HEALTHY)
        peers = [name for name in sim.having(target) if name[0] == letter]
        assert all(states[name] != FAILED for name in peers if before.get(name) == target)
        busy = [name for name in peers if sim.states[name] != HEALTHY]
        witnesses = [n for n in states if before.get(n) == target and not sim.idle.get(n)]
        if letter != "a" and not witnesses and not newest.healthy:
            assert len(started) == 1
        assert len(busy) <= own.slots(sum(name[0] == letter for name in states))


@settings(max_examples=100, deadline=None)
@given(WAVES, st.sets(NAMES, min_size=4), EVENTS)
def test_after_any_history_it_is_quiet_on_restart_and_can_finish(waves, members, events):
    sim = second_release(*waves, members=members)
    for event in events:
        play(sim, *event)
        sim.step()
        sim.step()
        assert sim.peek().status == sim.status
        assert sim.peek(dict.fromkeys(sim.states)).status == sim.status
    sim.spec["paused"], sim.states["c9"] = False, HEALTHY
    assert sim.publish("last").finish().having("last") == sorted(sim.states)
