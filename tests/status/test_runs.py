from datetime import UTC, datetime

import pytest

from kubefed_py.api.runs import MOST_RECORDED, Result, Run, read_runs, write_runs
from kubefed_py.objects import Key, Resource
from kubefed_py.status import runs

FEDERATED = Resource("types.kubefed.io", "v1beta1", "federatedjobs", "FederatedJob")
RUN = Run("0123456789ab", "u1234567", "2026-01-01T00:00:00Z", Result.STARTED)


def live(api_version, kind, status, spec=None, **metadata):
    marks = {"kubefed.io/hash": "0123456789abcdef"}
    metadata |= {"uid": "u1234567-rest", "creationTimestamp": RUN.created, "annotations": marks}
    head = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    return head | {"spec": spec or {}, "status": status}


def says(kind, status="True"):
    return {"conditions": [{"type": kind, "status": status}]}


@pytest.mark.parametrize(
    ("obj", "result"),
    [
        (live("batch/v1", "Job", says("SuccessCriteriaMet")), "Started"),
        (live("batch/v1", "Job", says("Complete"), deletionTimestamp="t"), "Complete"),
        (live("batch/v1", "Job", says("Failed")), "Failed"),
        (live("v1", "Pod", {"phase": "Succeeded"}), "Complete"),
        (live("v1", "Pod", {"phase": "Failed"}, deletionTimestamp="t"), "Started"),
        (live("v1", "Pod", {"phase": "Failed"}, {"restartPolicy": "Always"}), None),
        (live("tekton.dev/v1", "TaskRun", says("Succeeded", "False")), "Failed"),
        (
            live("argoproj.io/v1alpha1", "Workflow", says("Completed") | {"phase": "Error"}),
            "Failed",
        ),
        (live("apps/v1", "Deployment", says("Complete")), None),
    ],
)
def test_how_a_run_stands(obj, result):
    assert runs.run_of(obj) == (result and RUN._replace(result=result))


def test_only_its_own_events_tell_how_a_run_ended():
    def event(uid, reason):
        return {"involvedObject": {"uid": uid}, "reason": reason}

    others = [event("another", "Completed"), event("u1234567-rest", "SuccessfulCreate")]
    assert runs.with_events(RUN, others) == RUN
    assert (
        runs.with_events(RUN, [*others, event("u1234567-rest", "Completed")]).result == "Complete"
    )


@pytest.mark.parametrize("stamped", ["1999-01-01T00:00:00Z", "2999-01-01T00:00:00Z"])
@pytest.mark.parametrize(
    ("name", "last", "announced", "result"),
    [
        pytest.param("migrate", "Completed", {}, "Complete", id="it ran"),
        pytest.param("migrate", "DeadlineExceeded", {}, "Failed", id="it failed"),
        pytest.param("migrate", "SuccessfulDelete", {}, None, id="it was cut short"),
        pytest.param("another", "Completed", {}, None, id="another Job"),
        pytest.param("migrate", "Completed", {"digest": "old"}, None, id="another revision"),
        pytest.param("migrate", "Completed", {"owner_uid": "b"}, None, id="a namesake's"),
        pytest.param("migrate", "Completed", {"earlier": ["u1234567"]}, None, id="an earlier run"),
        pytest.param("migrate", "Completed", {"earlier": ["older"]}, "Complete", id="a later run"),
        pytest.param("migrate", "Completed", {"key": Key("a", "b")}, None, id="not announced"),
    ],
)
def test_a_run_that_only_events_tell_of_whatever_the_clock(name, last, announced, result, stamped):
    key, digest = Key("a", "migrate"), "0123456789abcdef"
    about = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "u1234567-rest"}
    metadata = {"name": "migrate.1", "creationTimestamp": stamped}
    events = [
        {"metadata": metadata, "involvedObject": about, "reason": reason}
        for reason in (last, "SuccessfulCreate")
    ]
    usual = {"owner_uid": "its-uid", "key": key, "digest": digest, "earlier": []}
    events.append(runs.announcement(FEDERATED, **usual | announced, now=datetime.now(UTC)))
    assert not any(private in str(events[-1]) for private in ("its-uid", digest[:8]))
    found = runs.unrecorded(events, "its-uid", key, digest)
    assert found == (result and RUN._replace(created=stamped, result=result))


def test_a_fleets_runs_fit_in_an_annotation():
    fleet = {
        f"{number:063}": RUN._replace(earlier=(RUN.hash,) * 3) for number in range(MOST_RECORDED)
    }
    assert read_runs(write_runs(fleet)) == fleet
    assert len(write_runs(fleet)) < 200 * 1024


@pytest.mark.parametrize("text", ["{", "[]", '{"a": 1}', '{"a": "b"}', '{"a": "b c d e"}'])
def test_a_garbled_record_has_no_runs(text):
    assert read_runs(text) == {}


def test_a_deletion_does_not_undo_a_result():
    complete = RUN._replace(result=Result.COMPLETE)
    assert RUN.after(complete) == complete
    assert RUN.after(complete._replace(uid="another")) == RUN


def test_the_last_revisions_that_completed_are_remembered():
    run = None
    for number, result in enumerate(["Complete"] * 4 + ["Failed", "Started"]):
        run = Run(f"{number:012}", f"u{number}", "t", Result(result)).after(run)
    results = [(found := run.of_revision(f"{n:012}")) and found.result for n in range(6)]
    assert results == [None, "Complete", "Complete", "Complete", None, "Started"]


def test_a_finished_run_does_not_pass_for_one_of_another_spec():
    flow = live("argoproj.io/v1alpha1", "Workflow", {"phase": "Succeeded"}, {"image": "a", "d": 1})
    assert runs.cannot_become(flow, {"spec": {"image": "a"}}) is None
    assert "immutable" in runs.cannot_become(flow, {"spec": {"image": "b"}})
    pod = live(
        "v1", "Pod", {"phase": "Succeeded"}, {"containers": [{"image": "a"}, {"image": "x"}]}
    )
    assert runs.cannot_become(pod, {"spec": {"containers": [{"image": "a"}]}}) is None
    assert runs.cannot_become(pod, {"spec": {"containers": [{"image": "b"}]}})
