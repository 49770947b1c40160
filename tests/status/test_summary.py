from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kubefed_py.api.codes import Code, HoldReason, State
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.holds import HeldRemoval, Loss
from kubefed_py.status import summary
from kubefed_py.status.health import Health
from kubefed_py.status.outcome import DONE, NOT_SYNCED, WAITING, Outcome
from tests.builders import on, planned, snapshot

SPEC = {"placement": on("a", "b")}
FAILED = Outcome(Code.UPDATE_FAILED, "no\nroom")
STARTING = Outcome(health=Health(State.PROGRESSING, "Slow", "starts", 1, 2))
CRASHED = Outcome(health=Health(State.FAILED, "Crash", "crashes"))


def build(outcomes, old=None, generation=1, spec=SPEC):
    obj = snapshot(spec, status=old, generation=generation)
    now = datetime(2031 if old else 2030, 1, 1, tzinfo=UTC)
    return summary.build(obj, planned(spec), outcomes, now)


def test_success_looks_as_in_kubefed():
    times = dict.fromkeys(["lastTransitionTime", "lastUpdateTime"], "2030-01-01T00:00:00Z")
    built = build({"b": DONE, "a": DONE})
    verdict = {"type": "Propagation", "status": "True", "observedGeneration": 1, **times}
    assert (built["observedGeneration"], built["conditions"][0]) == (1, verdict)
    assert built["clusters"] == [{"name": name, "health": "Healthy"} for name in "ab"]


@pytest.mark.parametrize(
    ("outcome", "older"),
    [
        (DONE, {"health": "Healthy"}),
        (STARTING, {"health": "Progressing", "reason": "Slow", "message": "starts"}),
        (FAILED, {"health": "Failed", "reason": "UpdateFailed", "message": "no room"}),
    ],
)
def test_a_member_behind_a_rollout_reports_its_older_revision(outcome, older):
    plan = replace(planned(SPEC), behind={"a": "waits"})
    (entry,) = build({"a": summary.in_rollout(outcome, plan, "a")})["clusters"]
    assert (entry["status"], entry["olderRevision"]) == ("WaitingForRollout", older)


def test_a_failure_names_the_member_and_the_cause():
    (entry,) = build({"a": FAILED})["clusters"]
    assert entry == {
        "name": "a",
        "health": "Failed",
        "status": "UpdateFailed",
        "message": "a: no room",
    }


@pytest.mark.parametrize(
    ("spec", "outcomes", "reason"),
    [
        ({"placement": on()}, {}, None),
        ({}, {}, "ComputePlacementFailed"),
        *[
            (SPEC, {"a": DONE, "b": each}, "CheckClusters")
            for each in (FAILED, WAITING, NOT_SYNCED)
        ],
    ],
)
def test_reason(spec, outcomes, reason):
    condition = build(outcomes, spec=spec)["conditions"][0]
    assert (condition["status"], condition.get("reason")) == (str(not reason), reason)


@pytest.mark.parametrize("first", [DONE, FAILED, Outcome(warnings=("x was left out",))])
def test_status_stands_when_idle_and_after_a_restart(first):
    old = build({"a": first})
    assert build({"a": first}, old) == old
    assert build({"a": NOT_SYNCED}, old) == old
    assert build({"a": NOT_SYNCED}, old, generation=2)["clusters"][0]["status"] == "Pending"


@pytest.mark.parametrize(
    ("outcomes", "years"),
    [({"a": DONE, "b": DONE}, ["2030", "2031"]), ({"a": FAILED}, ["2031", "2031"])],
)
def test_the_transition_time_moves_only_with_the_verdict(outcomes, years):
    condition = build(outcomes, build({"a": DONE}))["conditions"][0]
    assert [condition[each][:4] for each in ("lastTransitionTime", "lastUpdateTime")] == years


def test_another_reason_is_a_transition_of_propagation_but_not_of_ready():
    conditions = build({}, build({"a": FAILED}), spec={})["conditions"]
    assert [(each["type"], each["lastTransitionTime"][:4]) for each in conditions] == [
        ("Propagation", "2031"),
        ("Ready", "2030"),
        ("Stalled", "2030"),
    ]


@pytest.mark.parametrize("outcome", [DONE, FAILED, STARTING, CRASHED])
def test_fields_that_kubefeds_crd_prunes_cause_no_rewrite(outcome):
    held = HeldRemoval(HoldReason.DATA, "it holds data", Loss(("Claim c",), 1, 1))
    outcomes = {"a": outcome, "b": Outcome(Code.REMOVAL_HELD, "held", held=held)}
    whole = build(outcomes)
    pruned = summary.as_kubefed_stores(whole)
    assert (summary.is_unpruned(whole), summary.is_unpruned(pruned)) == (True, False)
    assert summary.is_stored(build(outcomes, whole), whole)
    assert summary.is_stored(build(outcomes, pruned), pruned)
    assert not summary.is_stored(build(outcomes, pruned), pruned, crd_keeps_all=True)


def test_a_thousand_held_removals_fit_in_status():
    loss = Loss(tuple(f"ConfigMap {'x' * 40}{n}" for n in range(200)), total=5000)
    held = Outcome(Code.REMOVAL_HELD, "held", held=HeldRemoval(HoldReason.NOT_OURS, "", loss))
    built = build({f"member-{n}": held for n in range(1000)})
    assert {(len(e["loss"]["objects"]), e["loss"]["total"]) for e in built["clusters"]} == {
        (1, 5000)
    }


def test_ready_stands_after_a_restart_though_the_crd_prunes_health():
    pruned = summary.as_kubefed_stores(build({"a": DONE}))
    assert summary.is_stored(build({"a": NOT_SYNCED}, pruned), pruned)


def test_an_unhealthy_copy_is_propagated_all_the_same():
    built = build({"a": STARTING})
    assert summary.propagation(built)["status"] == "True"
    assert built["clusters"] == [
        {
            "name": "a",
            "health": "Progressing",
            "reason": "Slow",
            "message": "a: starts",
            "readyReplicas": 1,
            "desiredReplicas": 2,
        }
    ]


@pytest.mark.parametrize(
    ("spec", "outcomes", "ready", "stalled", "message"),
    [
        (SPEC, {"a": DONE, "b": DONE}, "True", None, "2 of 2 members are healthy"),
        ({"placement": on()}, {}, "True", None, "no member is selected"),
        (SPEC, {"a": DONE, "b": STARTING}, "False", None, "1 of 2 members are healthy; b: starts"),
        (SPEC, {"a": DONE, "b": WAITING}, "False", None, "b: has not answered yet"),
        (SPEC, {"a": STARTING, "b": CRASHED}, "False", "True", "b: crashes"),
        (SPEC, {"a": FAILED, "b": CRASHED}, "False", "True", "a: no room (also b)"),
        ({}, {}, "False", "True", "spec.placement"),
    ],
)
def test_ready_and_stalled(spec, outcomes, ready, stalled, message):
    built = build(outcomes, spec=spec)
    assert find_condition(built, "Ready")["status"] == ready
    assert message in find_condition(built, "Ready")["message"]
    assert find_condition(built, "Stalled").get("status") == stalled
    assert {each["observedGeneration"] for each in built["conditions"]} == {1}
