"""The choice of members for a `count`."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import State
from kubefed_py.api.selectors import Selector, parse_query
from kubefed_py.features.choice.choosing import NO_OTHER_MEMBER, Chooser
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.plan.choices import why_unsettled
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.status.availability import Availability, Cordon
from kubefed_py.status.health import HEALTHY, Health
from tests.builders import TYPES, on, snapshot

DRAINING, CORDONED = Availability(cordon=Cordon(True, True)), Availability(cordon=Cordon(True))
DEAD, PAUSED = Availability(False, dead_since=0), Availability(restriction="Paused")
REFUSES_US = Availability(False)
CLAIMING = {"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def fleet_of(**regions):
    return {name: Member(name, {"region": r} if r else {}) for name, r in regions.items()}


FLEET = fleet_of(a="eu", b="eu", c="us", d="us")


def group(healthy=(), unhealthy=(), template=None, finished=(), **spec):
    healths = dict.fromkeys(healthy, HEALTHY) | dict.fromkeys(unhealthy, Health(State.PROGRESSING))
    obj = snapshot({"template": template or {}, "placement": {"count": 1}, **spec})
    return Group([Part(TYPES["Deployment"], obj, healths, healths)], set(finished))


def chooser(count, stored=None, fleet=FLEET, states=None, seed="shop/web", now=0, **rules):
    rules.setdefault("selector", Selector(()))
    placement = Placement(count=count, choice=stored, **rules)
    availability = {name: (states or {}).get(name, Availability()) for name in fleet}
    return Chooser(seed, placement, None, fleet, availability, now)


def chosen(members, leaving=None, replaced=(), spread_by=None):
    return Choice(frozenset(members), leaving or {}, frozenset(replaced), spread_by)


def settle(count, stored=None, **inputs):
    """The choice once every copy is healthy and every old one gone."""
    for _ in range(5):
        held = [*stored.members, *stored.leaving] if stored else []
        before, stored = stored, chooser(count, stored, **inputs).decide(group(held)).choice
        if stored == before:
            return stored
    raise AssertionError(f"never settles: {stored}")


names = st.sampled_from([f"m{n}" for n in range(12)])
fleets = st.dictionaries(names, st.sampled_from("wxyz"), min_size=1).map(lambda d: fleet_of(**d))
counts, seeds = st.integers(1, 8), st.text("abc/", min_size=1, max_size=6)
spreads = st.sampled_from([None, "region"])
obstacles = st.dictionaries(names, st.sampled_from([CORDONED, DRAINING, DEAD, PAUSED]), max_size=4)


@quick
@given(fleets, counts, seeds, spreads, obstacles)
def test_it_takes_the_count_or_all_that_are_available(fleet, count, seed, spread_by, states):
    choice = settle(count, fleet=fleet, seed=seed, spread_by=spread_by, states=states)
    available = fleet.keys() - states.keys()
    assert choice.members <= available
    assert len(choice.members) == min(count, len(available))


@quick
@given(fleets, counts, counts, seeds)
def test_it_is_as_even_as_can_be_at_first_and_after_a_new_count(fleet, count, next_count, seed):
    first = settle(count, fleet=fleet, seed=seed, spread_by="region")
    for choice in (first, settle(next_count, first, fleet=fleet, seed=seed, spread_by="region")):
        load = Counter(fleet[name].labels["region"] for name in choice.members)
        with_room = {fleet[name].labels["region"] for name in fleet.keys() - choice.members}
        assert all(load[region] >= max(load.values()) - 1 for region in with_room)


@quick
@given(fleets, fleets, counts, counts, seeds, spreads)
def test_no_join_relabel_or_count_moves_a_copy_that_may_stay(
    fleet, later, count, next_count, seed, spread_by
):
    rules = {"seed": seed, "spread_by": spread_by, "selector": parse_query("region!=z", "")}
    before = settle(count, fleet=fleet, **rules).members
    after = settle(next_count, chosen(before, spread_by=spread_by), fleet=later, **rules).members
    may_stay = {name for name in before & later.keys() if later[name].labels["region"] != "z"}
    assert len(after & may_stay) == min(len(may_stay), next_count)


@quick
@given(fleets, counts, seeds, spreads, st.randoms(use_true_random=False))
def test_the_order_of_the_members_does_not_matter(fleet, count, seed, spread_by, random):
    shuffled = dict(random.sample(sorted(fleet.items()), len(fleet)))
    rules = {"seed": seed, "spread_by": spread_by}
    assert settle(count, fleet=shuffled, **rules) == settle(count, fleet=fleet, **rules)


@quick
@given(fleets, fleets, counts, counts, spreads, obstacles)
def test_a_choice_that_is_settled_would_not_change(fleet, later, count, more, spread_by, states):
    stored = settle(count, fleet=fleet, spread_by=spread_by)
    made = chooser(count + more % 2, stored, later | fleet, states, spread_by=spread_by)
    decision = made.decide(group(stored.members))
    assert made.is_settled == (decision == (stored, {}, None))


def test_it_is_the_same_in_every_process_and_release():
    fleet = fleet_of(**{f"m{n}": None for n in range(10)})
    made = [sorted(settle(2, fleet=fleet, seed=f"shop/{name}").members) for name in ("web", "db")]
    assert made == [["m0", "m7"], ["m1", "m2"]]


@pytest.mark.parametrize("spread_by", [None, "region"])
def test_a_thousand_objects_load_ten_members_evenly(spread_by):
    fleet = fleet_of(**{f"member{n}": "xyz"[n % 3] for n in range(10)})
    load = Counter()
    for n in range(1000):
        made = chooser(2, fleet=fleet, seed=f"team{n % 20}/app{n}", spread_by=spread_by)
        load.update(made.decide(Group()).choice.members)
    assert len(load) == 10
    assert max(load.values()) <= 1.3 * 2000 / 10


@quick
@given(fleets, counts, seeds, spreads, obstacles, st.data())
def test_no_step_lets_a_healthy_copy_go_before_the_chosen_are_healthy(
    fleet, count, seed, spread_by, states, data
):
    rules = {"fleet": fleet, "seed": seed, "spread_by": spread_by, "failover_after": 1, "now": 9}
    choice = settle(count, **rules)
    healthy, least = set(choice.members), len(choice.members)
    for _ in range(4):
        holders = {*choice.members, *choice.leaving}
        if starting := sorted(holders - healthy):
            healthy |= data.draw(st.sets(st.sampled_from(starting)))
        state = group(healthy, holders - healthy)
        choice = chooser(count, choice, states=states, **rules).decide(state).choice
        healthy = {member for member in healthy if member in choice}
        assert len(healthy) >= least


ONLY_C = {"d": CORDONED}
FAILS_OVER = {"failover_after": 60, "states": {"a": DEAD, **ONLY_C}}


@pytest.mark.parametrize(
    ("inputs", "stored", "copies", "expected"),
    [
        pytest.param(
            {"states": {"a": DRAINING, **ONLY_C}},
            chosen("ab"),
            group("ab"),
            chosen("bc", {"a": "c"}),
            id="a drain first adds a member",
        ),
        pytest.param(
            {"states": {"a": DRAINING}},
            chosen("bc", {"a": "c"}),
            group("ab", "c"),
            chosen("bc", {"a": "c"}),
            id="and waits for it",
        ),
        pytest.param(
            {"states": {"a": DRAINING}},
            chosen("bc", {"a": "c"}),
            group("ac", "b"),
            chosen("bc", {"a": "c"}),
            id="and for the one that stayed",
        ),
        pytest.param(
            {"states": {"a": DRAINING}},
            chosen("bc", {"a": "c"}),
            group("abc"),
            chosen("bc", replaced="a"),
            id="and then lets go",
        ),
        pytest.param(
            {"states": {"a": DRAINING}},
            chosen("bc", {"a": "c"}),
            group("", "abc"),
            chosen("bc", replaced="a"),
            id="a copy that is broken anyway need only exist elsewhere",
        ),
        pytest.param({}, chosen("bc", replaced="a"), group("bc"), chosen("bc"), id="it is gone"),
        pytest.param(
            {}, chosen("bc", {"a": "c"}), group("ab", "c"), chosen("ab"), id="uncordon calls it off"
        ),
        pytest.param(
            {"states": {"a": CORDONED, "b": PAUSED}},
            chosen("ab"),
            group("ab"),
            chosen("ab"),
            id="a cordon or a pause moves nothing",
        ),
        pytest.param(
            {"states": {"a": DEAD}, "now": 1e6},
            chosen("ab"),
            group("b"),
            chosen("ab"),
            id="the default is never to fail over",
        ),
        pytest.param(
            {**FAILS_OVER, "now": 60}, chosen("ab"), group("b"), chosen("bc", {"a": "c"}), id="due"
        ),
        pytest.param(
            {"failover_after": 60, "now": 1e6, "states": {"a": REFUSES_US}},
            chosen("ab"),
            group("b"),
            chosen("ab"),
            id="one that refuses our credentials may be serving",
        ),
        pytest.param(
            {"states": {"a": DRAINING}},
            chosen("ab"),
            group("ab", finished="a"),
            chosen("ab"),
            id="a Job that has run is not run elsewhere",
        ),
        pytest.param(
            {},
            chosen("bx"),
            group("b", finished="x"),
            chosen("bx"),
            id="nor when its member is unjoined",
        ),
        pytest.param(
            {"states": {"a": CORDONED, **ONLY_C}},
            chosen("bx"),
            group("b"),
            chosen("bc"),
            id="an unjoined member is replaced",
        ),
        pytest.param(
            {"names": frozenset("bc")},
            chosen("bc", {"a": "c"}),
            group("abc"),
            chosen("bc"),
            id="a move for an edit stays under the limit on removals",
        ),
        pytest.param(
            {},
            None,
            group("ad", "bc"),
            chosen("ad", {"b": "", "c": ""}),
            id="a first choice keeps healthy copies",
        ),
        pytest.param(
            {"spread_by": "region", "states": ONLY_C},
            chosen("ab"),
            group("a", "b"),
            chosen("ac", {"b": ""}, spread_by="region"),
            id="a new spreadBy spreads",
        ),
        pytest.param(
            {"spread_by": "region"},
            chosen("ab"),
            group("ab", template=CLAIMING),
            chosen("ab", spread_by="region"),
            id="but not data",
        ),
        pytest.param(
            {"spread_by": "region", "fleet": fleet_of(a="eu", b="eu", c=None)},
            None,
            Group(),
            chosen("ab", spread_by="region"),
            id="a member without the label comes last",
        ),
    ],
)
def test_the_next_step(inputs, stored, copies, expected):
    assert chooser(2, stored, **inputs).decide(copies).choice == expected


def test_a_failover_is_looked_at_again_when_it_is_due():
    waiting = chooser(2, chosen("ab"), **FAILS_OVER, now=45)
    assert not waiting.is_settled
    assert waiting.decide(group("b")) == (chosen("ab"), {}, 15)


@pytest.mark.parametrize(
    ("copies", "others", "why"),
    [
        (group("ab"), {"c": DEAD, "d": PAUSED}, NO_OTHER_MEMBER),
        (group("ab", template=CLAIMING), {}, "FederatedDeployment shop/web holds data"),
        (group("ab", suspend=True), {}, "is suspended"),
        (group("ab", overrides=1), {}, "is invalid"),
        (group("a", placement=on("a")), {}, "is placed nowhere else"),
    ],
)
@pytest.mark.parametrize("state", [DRAINING, DEAD])
def test_what_cannot_move_stays_and_says_why(copies, others, why, state):
    inputs = {"states": {"a": state, **others}, "failover_after": 1, "now": 9}
    decision = chooser(2, chosen("ab"), **inputs).decide(copies)
    assert decision.choice == chosen("ab")
    assert why in decision.stuck["a"]


def test_a_lost_choice_moves_nothing_but_a_reset_spreads_anew():
    lost = chooser(2, spread_by="region")
    assert not lost.lacks_holders(group("ab"))
    assert lost.decide(group("ab")).choice == chosen("ab", spread_by="region")
    reset = replace(lost, is_reset=True).decide(group("ab")).choice
    assert {FLEET[name].labels["region"] for name in reset.members} == {"eu", "us"}
    assert len(reset.leaving) == 1


@pytest.mark.parametrize("state", [Availability(), CORDONED, PAUSED])
@pytest.mark.parametrize(("runs", "leftover"), ["ab", "ba", "cd", "dc"])
def test_a_first_choice_keeps_the_copies_that_were_found_and_removes_none(runs, leftover, state):
    first, copies = chooser(1, states={runs: state}), group()
    assert first.lacks_holders(copies)
    assert first.decide(replace(copies, found={runs: 3, leftover: 1})).choice == chosen(runs)


def test_data_is_not_made_anew_for_a_member_that_was_unjoined():
    decision = chooser(1, chosen("x")).decide(group(template=CLAIMING))
    assert decision.choice == chosen("x")
    assert "holds data" in decision.stuck["x"]


def test_a_disposable_namespace_moves_with_its_data():
    copies = replace(group("ab", template=CLAIMING), disposable=True)
    assert "a" in chooser(2, chosen("ab"), states={"a": DRAINING}).decide(copies).choice.leaving


def test_a_member_that_still_runs_scheduled_replicas_is_not_let_go():
    (part,) = group("abc").parts
    moving = chooser(2, chosen("bc", {"a": "c"}), states={"a": DRAINING})
    assert "a" in moving.decide(Group([part._replace(needed_in={"a"})])).choice.leaving


@pytest.mark.parametrize("text", ["", "a,b", "[]", '{"members": "a"}', None])
def test_a_choice_that_cannot_be_read_is_none(text):
    assert Choice.read({"metadata": {"annotations": {"kubefed.io/chosen-members": text}}}) is None


def test_the_stored_form():
    text = '{"members":["b","c"],"leaving":{"a":"c"},"replaced":["d"],"spreadBy":"region"'
    text += ',"unchecked":["e"]}'
    choice = Choice.read({"metadata": {"annotations": {"kubefed.io/chosen-members": text}}})
    assert choice == replace(chosen("bc", {"a": "c"}, "d", "region"), unchecked={"e"})
    assert choice.write() == text


def test_status_names_a_chosen_member_that_is_unjoined():
    placement = chooser(1, chosen("z")).placement
    assert "z is chosen, but not joined" in why_unsettled(placement, None, FLEET).message
