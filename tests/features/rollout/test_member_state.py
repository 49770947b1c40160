import pytest

from kubefed_py.api.codes import Code, State
from kubefed_py.features.rollout import member_state
from kubefed_py.features.rollout.member_state import ObjectOutcome
from kubefed_py.plan.placement import Member
from kubefed_py.status.health.builtin import assess
from kubefed_py.status.outcome import DONE, NOT_SYNCED, SUSPENDED, WAITING, Outcome


def deployment(replicas, observed=1):
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    status = {
        "observedGeneration": observed,
        "conditions": [{"type": "Available", "status": "True"}],
        **dict.fromkeys(counts, replicas),
    }
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 1}}
    return Outcome(health=assess({**head, "spec": {"replicas": replicas}, "status": status}))


BROKEN = Outcome(health=deployment(1).health._replace(state=State.FAILED))
REFUSED = Outcome(Code.UPDATE_FAILED)


def object_outcomes(*outcomes):
    return {name: ObjectOutcome("", outcome) for name, outcome in zip("ab", outcomes, strict=True)}


@pytest.mark.parametrize(
    ("outcomes", "state", "runs", "failed_object"),
    [
        pytest.param((DONE, deployment(1)), "Healthy", "ab", None, id="all runs"),
        pytest.param((DONE, deployment(0)), "Healthy", "a", None, id="no replicas"),
        pytest.param((None, deployment(0)), "Healthy", "", None, id="no copy"),
        pytest.param((DONE, deployment(0, 0)), "Progressing", "ab", "b", id="not observed yet"),
        pytest.param((REFUSED, deployment(1, 0)), "Failed", "ab", None, id="refused"),
        pytest.param((REFUSED, BROKEN), "Failed", "ab", "b", id="refused and broken"),
    ],
)
def test_what_a_member_shows_of_a_release(outcomes, state, runs, failed_object):
    found = member_state.started(Member("m", {}), object_outcomes(*outcomes))
    assert (found.state, found.runs, found.failed_object) == (state, set(runs), failed_object)


def test_a_waiting_member_may_run_whatever_the_release_changes():
    found = member_state.waiting(Member("m", {}), object_outcomes(WAITING, deployment(0)))
    assert found.runs == {"a"}


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (BROKEN, None),
        (Outcome(Code.WAITING_FOR_ROLLOUT), None),
        (SUSPENDED, SUSPENDED),
        (NOT_SYNCED, NOT_SYNCED),
    ],
)
def test_what_is_yet_to_be_written(outcome, expected):
    assert member_state.unwritten(object_outcomes(None, outcome).values()) == expected
