from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.codes import Code
from kubefed_py.api.codes import HoldReason as Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.crds import CRDS
from kubefed_py.api.holds import Approval, Loss, Tally
from kubefed_py.delivery.apply.ownership import pruned_among
from kubefed_py.features.removals.contents import Contents
from kubefed_py.features.removals.guard import (
    RecentRemovals,
    Removal,
    RemovalLimit,
    judge,
)
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, NAMESPACES, SECRETS
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import read_namespace_placement
from kubefed_py.plan.planner import plan
from tests.builders import FINALIZED, FLEET, TYPES, federated, on, snapshot

DATA = Contents(Loss(("PersistentVolumeClaim c",), 1, 1, "2030"))
THEIRS = Contents(Loss(("Secret s",), 0, 1, "2030"))
UNSEEN = Contents(Loss(unlisted=("pods",)))
FAILED = UNSEEN._replace(failure="no answer")
NOBODY = {"clusterSelector": {"matchLabels": {"tier": "typo"}}}
DELETED = {"deletionTimestamp": "2030", **FINALIZED}


def one(name="x", home="shop", target=CONFIG_MAPS, **facts):
    return Removal(target, Key(home, name), **facts)


def several(count, home="shop", **facts):
    return [one(f"x{number}", home, **facts) for number in range(count)]


def namespace(name="shop", **facts):
    return one(name, "", NAMESPACES, **facts)


def fates(removals, guard=RemovalLimit(), besides=Tally(copies=1000)):  # noqa: B008
    """For each: the reason for its hold, "waits" or "goes"."""
    delayed = judge(removals, guard, besides).delayed
    found = (delayed.get(each.id) for each in removals)
    return [(o.held.reason if o.held else "waits") if o else "goes" for o in found]


@pytest.mark.parametrize(
    ("removal", "fate"),
    [
        pytest.param(one(), "goes", id="an ordinary copy"),
        pytest.param(one(target=CLAIMS, contents=DATA, deleted=True), Reason.DATA, id="a claim"),
        pytest.param(one(contents=DATA, explicit=True), Reason.DATA, id="an owner of data"),
        pytest.param(namespace(deleted=True), "goes", id="an empty namespace"),
        pytest.param(namespace(contents=THEIRS), Reason.NOT_OURS, id="a namespace in use"),
        pytest.param(namespace(contents=UNSEEN), Reason.NOT_LISTED, id="a namespace unseen"),
        pytest.param(one("c", "", CRDS, deleted=True), "goes", id="an unused CRD, deleted"),
        pytest.param(one("c", "", CRDS), Reason.DATA, id="an unused CRD, deselected"),
        pytest.param(one(mistake=Condition(Reason.LAST_COPY, "")), Reason.LAST_COPY, id="a slip"),
        pytest.param(namespace(contents=DATA, disposable=True), "goes", id="disposable"),
        pytest.param(one(contents=DATA, approval=Approval()), "goes", id="approved unbounded"),
        pytest.param(
            namespace(contents=DATA, approval=Approval(0, 5, "0", "2031")),
            Reason.DATA,
            id="approved before the data came",
        ),
        pytest.param(one(deleted=True, among=100), "goes", id="the start of a prune"),
        pytest.param(one(deleted=True, among=101), Reason.TOO_MANY_DELETIONS, id="of a large one"),
        pytest.param(one(deleted=True, among=101, approval=Approval()), "goes", id="once approved"),
        pytest.param(one(held_for=Reason.TOO_MANY), Reason.TOO_MANY, id="too many never lapses"),
        pytest.param(one(held_for=Reason.TOO_MANY, deleted=True), "goes", id="then deleted"),
        pytest.param(
            one(held_for=Reason.MOST_OF_MEMBER), Reason.MOST_OF_MEMBER, id="nor does most"
        ),
        pytest.param(one(held_for=Reason.MOST_OF_MEMBER, explicit=True), "goes", id="then emptied"),
        pytest.param(one(held_for=Reason.NOT_OURS), "goes", id="a cause that has ended"),
        pytest.param(one(awaited="b"), "waits", id="a move"),
        pytest.param(one(awaited="b", disposable=True), "waits", id="an approved move"),
        pytest.param(one(contents=FAILED, approval=Approval()), "waits", id="even if approved"),
        pytest.param(one(contents=FAILED), "waits", id="a look that failed is tried again"),
        pytest.param(
            one(contents=FAILED, held_for=Reason.DATA), Reason.NOT_LISTED, id="and ends no hold"
        ),
    ],
)
def test_one_removal(removal, fate):
    assert fates([removal]) == [fate]


@pytest.mark.parametrize(
    ("removals", "guard", "besides", "expected"),
    [
        pytest.param(several(2), RemovalLimit(2), Tally(), {"goes": 2}, id="up to the limit"),
        pytest.param(
            several(3), RemovalLimit(2), Tally(), {Reason.TOO_MANY: 3}, id="over it, none goes"
        ),
        pytest.param(
            several(1), RemovalLimit(2), Tally(2), {Reason.TOO_MANY: 1}, id="recent ones count"
        ),
        pytest.param(
            several(3, held_for=Reason.TOO_MANY), RemovalLimit(0), Tally(), {"goes": 3}, id="off"
        ),
        pytest.param(
            several(3, deleted=True),
            RemovalLimit(2),
            Tally(),
            {Reason.TOO_MANY_DELETIONS: 3},
            id="deletions",
        ),
        pytest.param(
            several(3, deleted=True),
            RemovalLimit(2, False),
            Tally(),
            {"goes": 3},
            id="deletions off",
        ),
        pytest.param(
            [namespace(deleted=True, contents=Contents(copies=tuple(r.id for r in several(2))))],
            RemovalLimit(2),
            Tally(),
            {Reason.TOO_MANY_DELETIONS: 1},
            id="a namespace counts its copies",
        ),
        pytest.param(
            several(3) + several(1, "other"),
            RemovalLimit(2),
            Tally(),
            {Reason.TOO_MANY: 3, "goes": 1},
            id="another tenant is not held up",
        ),
        pytest.param(
            several(3, by_selector=True) + several(1, "other", by_selector=True),
            RemovalLimit(2),
            Tally(),
            {Reason.TOO_MANY: 4},
            id="a label reaches every tenant",
        ),
        pytest.param(
            [*several(3, held_for=Reason.TOO_MANY, is_new=False), one("later")],
            RemovalLimit(2),
            Tally(),
            {Reason.TOO_MANY: 3, "goes": 1},
            id="nor is a later change",
        ),
        pytest.param(
            several(10),
            RemovalLimit(),
            Tally(copies=19),
            {Reason.MOST_OF_MEMBER: 10},
            id="most of a member",
        ),
        pytest.param(several(10), RemovalLimit(), Tally(copies=20), {"goes": 10}, id="half of it"),
        pytest.param(
            several(9), RemovalLimit(), Tally(copies=9), {"goes": 9}, id="all of a small one"
        ),
        pytest.param(
            several(6),
            RemovalLimit(0),
            Tally(deselected=6, copies=12),
            {Reason.MOST_OF_MEMBER: 6},
            id="most, over two shards and with no limit",
        ),
        *(
            pytest.param(
                several(40, **{how: True}), RemovalLimit(), Tally(copies=40), {"goes": 40}, id=how
            )
            for how in ("deleted", "explicit", "moves")
        ),
    ],
)
def test_numbers(removals, guard, besides, expected):
    found = fates(removals, guard, besides)
    assert {fate: found.count(fate) for fate in found} == expected


def test_a_namespace_goes_last_and_shares_the_fate_of_its_copies():
    inner = one()
    outer = namespace(contents=Contents(copies=(inner.id,)), after=(inner.id,))
    assert fates([inner, outer]) == ["goes", "waits"]
    inner = replace(inner, mistake=Condition(Reason.LAST_COPY, ""))
    assert fates([inner, outer]) == [Reason.LAST_COPY, Reason.CONTENTS_HELD]
    assert fates([inner, replace(outer, approval=Approval())]) == [Reason.LAST_COPY, "waits"]
    assert fates([inner, replace(outer, disposable=True)]) == ["goes", "waits"]


def test_what_a_workload_may_need_moves_with_it():
    web = one("web", moves=True, awaited="b", is_workload=True)
    others = [one("config", moves=True), one("dropped"), one("config", "other", moves=True)]
    assert fates([web, *others]) == ["waits", "waits", "goes", "goes"]
    held = replace(web, awaited=None, contents=DATA)
    assert fates([held, *others]) == [Reason.DATA, "waits", "goes", "goes"]
    assert fates([replace(web, awaited=None), *others]) == ["goes"] * 4
    assert list(judge(others, RemovalLimit(), Tally(), stranded=[web.id]).delayed) == [others[0].id]


@given(
    st.lists(
        st.builds(
            one,
            st.sampled_from("abcdef"),
            st.sampled_from(["shop", "other"]),
            st.sampled_from([CONFIG_MAPS, SECRETS]),
            contents=st.sampled_from([Contents(), Contents(), DATA, THEIRS, UNSEEN, FAILED]),
            held_for=st.none() | st.sampled_from(Reason),
            awaited=st.sampled_from([None, None, "b"]),
            **dict.fromkeys(
                ("deleted", "explicit", "by_selector", "is_new", "moves"), st.booleans()
            ),
        ),
        unique_by=lambda each: each.id,
    ),
    st.integers(0, 6),
    st.integers(0, 4),
)
def test_without_approval_nothing_is_lost_and_the_limit_is_kept(removals, limit, recent):
    besides = Tally(recent, copies=24)
    delayed = judge(removals, RemovalLimit(limit), besides).delayed
    going = [each for each in removals if each.id not in delayed]
    assert all(each.contents.loss == Loss() and not each.awaited for each in going)
    assert not (going and limit) or recent + len(going) <= limit
    assert judge(removals[::-1], RemovalLimit(limit), besides).delayed == delayed


def described(placement, namespaces=None, members="a", **metadata):
    """The removal from the member `a`."""
    annotations = {"kubefed.io/members": members}
    obj = snapshot({"placement": placement}, annotations=annotations, **metadata)
    limit = read_namespace_placement(
        "shop", namespaces and federated({"placement": namespaces}), required=False
    )
    planned = plan(TYPES["Deployment"], obj, limit, FLEET)
    return Removal.of(CONFIG_MAPS, obj.key, obj, limit, planned, "a")


@pytest.mark.parametrize(
    ("removal", "mistake"),
    [
        pytest.param(described(on("b")), None, id="one of several"),
        pytest.param(described(on()), None, id="an empty list"),
        pytest.param(described(on("a"), on()), None, id="the namespace's empty list"),
        pytest.param(described(on("a"), **DELETED), None, id="a deletion"),
        pytest.param(described(on("aa", "b")), Reason.UNKNOWN_MEMBER, id="a misspelt name"),
        pytest.param(described(on("a", "b"), on("aa", "b")), Reason.UNKNOWN_MEMBER, id="there"),
        pytest.param(described(on("b"), on("a", "b", "x")), None, id="a name that is no cause"),
        pytest.param(described(NOBODY), Reason.LAST_COPY, id="a selector for nobody"),
        pytest.param(described(on("a"), on("b")), Reason.LAST_COPY, id="no member in common"),
        pytest.param(described(on("b"), members="b"), Reason.NOT_RECORDED, id="never placed"),
        pytest.param(described(on(), members="", **DELETED), Reason.NOT_RECORDED, id="and deleted"),
    ],
)
def test_likely_mistakes(removal, mistake):
    assert (removal.mistake and removal.mistake.reason) == mistake


def test_a_hold_is_no_record_of_placing_a_copy():
    status = {"clusters": [{"name": "a", "status": Code.REMOVAL_HELD}, {"name": "b"}]}
    assert snapshot({}, status=status, **FINALIZED).recorded == {"b"}


def test_the_record_forgets_after_ten_minutes():
    record = RecentRemovals("[[1000,3]]", 1500).with_more(4, ["12345678-a", "abcdefgh-b"])
    assert record == '[[1000,3,""],[1500,4,"12345678 abcdefgh"]]'
    assert RecentRemovals(record, 1599).short_uids == {"12345678", "abcdefgh"}
    assert RecentRemovals("damaged", 1).with_more(1, []) == '[[1,1,""]]'
    assert [RecentRemovals(record, now).count for now in (1599, 1600, 2100)] == [7, 4, 0]


@pytest.mark.parametrize(
    ("member", "fate"), [("a", Reason.TOO_MANY_DELETIONS), ("b", "goes"), ("c", "goes")]
)
def test_a_prune_is_judged_by_its_size_in_each_member(member, fate):
    notes = {"kubefed.io/members": "a,b,c", "kubefed.io/pruned-among": "c=many"}
    live = federated({"placement": on("a", "b", "c")}, annotations=notes, **DELETED)
    for step in ({"a": 101}, {"b": 100}):
        live = pruned_among(live, step)
    obj = FederatedObject.read(TYPES["Deployment"], live)
    planned = plan(TYPES["Deployment"], obj, None, FLEET)
    assert fates([Removal.of(CONFIG_MAPS, obj.key, obj, None, planned, member)]) == [fate]


def test_a_prune_that_is_too_large_holds_up_no_other_removal():
    prune, others = several(60, deleted=True, among=101), several(60, "blog")
    assert fates(prune + others) == [Reason.TOO_MANY_DELETIONS] * 60 + ["goes"] * 60
