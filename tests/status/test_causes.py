import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.codes import State
from kubefed_py.status import causes
from kubefed_py.status.health import UPDATING, Health
from kubefed_py.status.pods import own_pods

SECRET = "hunter2"
EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-01T00:10:00Z"


def pod(phase="Pending", **container):
    return {
        "metadata": {"name": "db-0", "ownerReferences": [{}], "creationTimestamp": EARLY},
        "spec": {"containers": [{"name": "web", "image": "web:1"}]},
        "status": {"phase": phase, "containerStatuses": [{"name": "web", **container}]},
    }


def waiting(reason, message=SECRET, **more):
    return pod(state={"waiting": {"reason": reason, "message": message}}, **more)


def ended(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "message": SECRET}}


def unplaced(message):
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return pod() | {"status": {"conditions": [verdict | {"message": message}]}}


def event(reason, message, at=LATE):
    return {"reason": reason, "message": message, "lastTimestamp": at}


PULL = 'cannot pull image "web:1" (ImagePullBackOff)'
CRASH = "container web keeps crashing with exit code 2 (CrashLoopBackOff)"
LOOPING = waiting("CrashLoopBackOff", lastState=ended(2))
RESTARTED = pod("Running", state={"running": {}}, lastState=ended(2), restartCount=4)
FAILED = pod("Failed", state=ended(2))
PODS = {
    "a pull that fails": ([waiting("ErrImagePull")], PULL),
    "and its back-off": ([waiting("ImagePullBackOff")], PULL),
    "a crash loop": ([LOOPING], CRASH),
    "just after a crash": ([pod("Running", state=ended(2), restartCount=9)], CRASH),
    "a crash of long ago": ([RESTARTED], None),
    "a container that is done": ([pod("Running", state=ended(0), restartCount=1)], None),
    "out of memory": (
        [waiting("CrashLoopBackOff", lastState=ended(137, "OOMKilled"))],
        "container web keeps crashing with exit code 137, OOMKilled (CrashLoopBackOff)",
    ),
    "a Job's pod": ([FAILED], "container web ended with exit code 2 (ContainerFailed)"),
    "a Job's next try": ([FAILED, pod("Running", ready=True)], None),
    "a missing key": (
        [waiting("CreateContainerConfigError", "couldn't find key a in Secret ns/db")],
        "cannot create container web: couldn't find key a in Secret ns/db"
        " (CreateContainerConfigError)",
    ),
    "words that may quote a variable": (
        [waiting("CreateContainerError")],
        "cannot create container web; see the pods' events (CreateContainerError)",
    ),
    "no room": (
        [
            unplaced(
                "0/12 nodes are available: 9 node(s) had untolerated taint {gpu: a}, "
                "3 Insufficient cpu. no new claims to deallocate, preemption: 0/12 nodes are "
                "available: 12 No preemption victims found for incoming pod."
            )
        ],
        "no node fits: Insufficient cpu, node(s) had untolerated taint {gpu: a} (Unschedulable)",
    ),
    "a claim named after its pod": (
        [unplaced('0/3 nodes are available: persistentvolumeclaim "data-db-0" not found.')],
        'no node fits: persistentvolumeclaim "data-*" not found (Unschedulable)',
    ),
    "several, in any order": ([unplaced(""), LOOPING, waiting("ErrImagePull")], PULL),
    "starting": ([waiting("ContainerCreating")], None),
}


@pytest.mark.parametrize(("pods", "expected"), PODS.values(), ids=PODS)
def test_of_pods(pods, expected):
    cause = causes.of_pods(pods)
    assert (cause and cause.message) == expected
    assert causes.of_pods(pods[::-1]) == cause


def test_a_crash_loop_is_still_the_cause_while_the_container_tries_again():
    before = causes.of_pods([LOOPING])
    assert causes.of_pods([RESTARTED], before) == before
    assert causes.of_pods([pod("Running", ready=True, lastState=ended(2))], before) is None


def test_a_mount_is_told_by_the_events_that_still_repeat():
    failed = 'MountVolume.SetUp failed for volume "v" : '
    events = [
        event("FailedMount", f'{failed}configmap "cured" not found', EARLY),
        event("FailedMount", "Unable to attach or mount volumes: timed out"),
        event("FailedMount", f'{failed}secret "tls" not found'),
    ]
    said = causes.of_pod_events(events).message
    assert said == 'cannot mount a volume: secret "tls" not found (FailedMount)'
    assert causes.of_pod_events([event("Unhealthy", "probe failed")]) is None


QUOTA = "exceeded quota: team, requested: cpu=1,pods=1, used: cpu=7,pods=2, limited: cpu=8,pods=2"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            f'pods "web-5d4f8c7b9-x2x7q" is forbidden: {QUOTA}',
            "exceeded quota: team, for cpu, pods",
        ),
        (
            f'create Pod web-1 in StatefulSet web failed error: pods "web-1" is forbidden: {QUOTA}',
            "exceeded quota: team, for cpu, pods",
        ),
        (
            "Error creating: webhook denied Pod/web-5d4f8c7b9-x2x7q: require-https",
            "webhook denied Pod/web-*: require-https",
        ),
    ],
)
def test_a_refusal_names_no_pod_and_no_amount(message, expected):
    cause = causes.of_workload_events("web", [event("FailedCreate", message)], [pod()])
    assert cause.message == f"cannot create pods: {expected} (FailedCreate)"


def test_a_refusal_is_over_once_a_pod_has_been_created():
    assert causes.of_workload_events("web", [event("FailedCreate", QUOTA, EARLY)], [pod()]) is None


@pytest.mark.parametrize("health", [UPDATING, Health(State.FAILED, "ProgressDeadlineExceeded")])
def test_a_cause_keeps_the_state_and_can_be_read_back(health):
    cause = causes.of_pods([LOOPING])
    told = causes.explained(health, cause)
    assert (told.state, told.reason) == (health.state, "CrashLoopBackOff")
    entry = {"name": "a", "reason": told.reason, "message": f"a: {told.message}"}
    assert causes.reported(entry, health) == cause


WORDS = st.sampled_from(
    ["name", "state", "lastState", "waiting", "terminated", "reason", "message", "exitCode"]
)
JUNK = st.recursive(
    st.none() | st.integers() | st.sampled_from(causes.REASONS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@given(JUNK)
def test_a_member_may_hold_anything(junk):
    odd = pod() | {"status": {"containerStatuses": [junk], "conditions": junk, "phase": junk}}
    events = [junk] if isinstance(junk, dict) else []
    found = [causes.of_pods([odd]), causes.of_pod_events(events)]
    assert all(each.reason in causes.REASONS for each in found if each)
    assert causes.is_being_set_up(odd) is False


def owned(name, owner, phase="Pending", **metadata):
    metadata |= {"uid": name, "ownerReferences": [{"uid": owner, "controller": True}]}
    return {"metadata": metadata, "status": {"phase": phase}}


def names_in(found):
    return [[each["metadata"]["uid"] for each in part] for part in found]


def test_a_deployments_pods_are_those_of_its_replica_sets():
    def replica_set(name, owner, revision):
        return owned(name, owner, annotations={"deployment.kubernetes.io/revision": revision})

    sets = [
        replica_set("new", "d", "10"),
        replica_set("old", "d", "9"),
        replica_set("x", "e", "11"),
    ]
    pods = [owned("a", "old"), owned("b", "new"), owned("stranger", "x")]
    pods += [owned("evicted", "new", "Failed"), owned("going", "new", deletionTimestamp=LATE)]
    found = own_pods({"kind": "Deployment", "metadata": {"uid": "d"}}, pods, sets)
    assert names_in(found) == [["b"], ["a"]]


@pytest.mark.parametrize(
    ("kind", "label"),
    [("StatefulSet", "controller-revision-hash"), ("DaemonSet", "pod-template-generation")],
)
def test_a_label_tells_the_current_revision(kind, label):
    metadata = {"uid": "s", "annotations": {"deprecated.daemonset.template.generation": "2"}}
    workload = {"kind": kind, "metadata": metadata, "status": {"updateRevision": "2"}}
    pods = [owned(each, "s", labels={label: each}) for each in "12"]
    assert names_in(own_pods(workload, pods)) == [["2"], ["1"]]
