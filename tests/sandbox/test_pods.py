from datetime import UTC, datetime, timedelta

import pytest

from kubefed_py.objects import dig
from kubefed_py.sandbox.pods import (
    DELAY_ANNOTATION,
    NODE_NAME,
    Reference,
    Step,
    advance,
    is_due,
    misfit,
    references,
    unschedulable,
)

NOW = datetime(2026, 1, 1, 0, 0, 0, 900_000, UTC)
NODE = {"metadata": {"name": NODE_NAME, "labels": {"disk": "ssd"}}}


def pod(image="web:1", metadata=None, **spec):
    defaults = {"schedulerName": "default-scheduler", "restartPolicy": "Always"}
    spec = {"containers": [{"name": "web", "image": image}], **defaults, **spec}
    return {"metadata": metadata or {}, "spec": spec, "status": {"phase": "Pending"}}


def fits(obj, node):
    return is_due(obj) and not misfit(obj, node)


def delayed(text):
    return pod(metadata={"annotations": {DELAY_ANNOTATION: text}})


def requiring(part, key, operator, *values):
    terms = [{}, {part: [{"key": key, "operator": operator, "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return pod(affinity={"nodeAffinity": required})


def advanced(obj, seconds=0):
    step = advance(obj, NOW + timedelta(seconds=seconds))
    return {**obj, "status": {**obj["status"], **(step.status or {})}}


FITS = {
    "no demands": (pod(), True),
    "its label": (pod(nodeSelector={"disk": "ssd"}), True),
    "another label": (pod(nodeSelector={"disk": "tape"}), False),
    "another scheduler": (pod(schedulerName="mine"), False),
    "a gate": (pod(schedulingGates=[{"name": "wait"}]), False),
    "a DaemonSet's, here": (requiring("matchFields", "metadata.name", "In", NODE_NAME), True),
    "a DaemonSet's, elsewhere": (requiring("matchFields", "metadata.name", "In", "far"), False),
    "NotIn": (requiring("matchExpressions", "disk", "NotIn", "ssd"), False),
    "Exists": (requiring("matchExpressions", "disk", "Exists"), True),
    "DoesNotExist": (requiring("matchExpressions", "disk", "DoesNotExist"), False),
}


@pytest.mark.parametrize(("obj", "expected"), FITS.values(), ids=FITS)
def test_fits(obj, expected):
    assert fits(obj, NODE) == expected


def test_a_cordoned_node_takes_nothing():
    assert not fits(pod(), {**NODE, "spec": {"unschedulable": True}})


@pytest.mark.parametrize(
    ("effect", "toleration", "expected"),
    [
        pytest.param("NoSchedule", None, False, id="no toleration"),
        pytest.param("PreferNoSchedule", None, True, id="only a preference"),
        pytest.param("NoExecute", {"operator": "Exists"}, True, id="every taint"),
        pytest.param("NoExecute", {"key": "gpu", "value": "a"}, True, id="its value"),
        pytest.param("NoExecute", {"key": "gpu", "value": "b"}, False, id="another value"),
        pytest.param("NoExecute", {"key": "ssd", "operator": "Exists"}, False, id="another key"),
        pytest.param(
            "NoExecute", {"operator": "Exists", "effect": "NoSchedule"}, False, id="another effect"
        ),
    ],
)
def test_a_tainted_node_takes_what_tolerates_it(effect, toleration, expected):
    node = {**NODE, "spec": {"taints": [{"key": "gpu", "value": "a", "effect": effect}]}}
    assert fits(pod(tolerations=[toleration] if toleration else []), node) == expected


def init(image):
    return {"name": "prepare", "image": image}


PULL, CONFIG, LOOP = "ImagePullBackOff", "CreateContainerConfigError", "CrashLoopBackOff"
FATES = {
    "a server": (pod(), "Running", None),
    "restartPolicy Never": (pod(restartPolicy="Never"), "Succeeded", None),
    "restartPolicy OnFailure": (pod(restartPolicy="OnFailure"), "Succeeded", None),
    "the tag": (pod("example.com:5000/web:broken"), "Pending", PULL),
    "the tag and a digest": (pod("web:broken@sha256:00"), "Pending", PULL),
    "the tag in a Job": (pod("web:broken", restartPolicy="Never"), "Pending", PULL),
    "the tag in an init container": (pod(initContainers=[init("a:broken")]), "Pending", PULL),
    "an init container that ends": (pod(initContainers=[init("a:1")]), "Running", None),
    "a crash in an init container": (pod(initContainers=[init("a:crash")]), "Pending", LOOP),
    "a crash": (pod("web:crash"), "Running", LOOP),
    "a crash that is retried": (pod("web:oom", restartPolicy="OnFailure"), "Running", LOOP),
    "a crash that is final": (pod("web:crash", restartPolicy="Never"), "Failed", None),
    "the word as a name": (pod("broken"), "Running", None),
    "the word in a tag": (pod("web:unbroken"), "Running", None),
    "a delay": (delayed("5"), "Pending", "ContainerCreating"),
    "no delay": (delayed("0"), "Running", None),
    "a delay with a unit": (delayed("5s"), "Pending", CONFIG),
    "a negative delay": (delayed("-1"), "Pending", CONFIG),
    "an endless delay": (delayed("9" * 5000), "Pending", CONFIG),
    "deleted": (pod(metadata={"deletionTimestamp": "2026-01-01T00:00:30Z"}), "Failed", None),
}


@pytest.mark.parametrize(("obj", "phase", "reason"), FATES.values(), ids=FATES)
def test_one_write_gives_a_pod_its_fate(obj, phase, reason):
    obj = advanced(obj)
    status = obj["status"]
    assert status["phase"] == phase
    first, *_ = status["initContainerStatuses"] + status["containerStatuses"]
    assert dig(first, "state", "waiting", "reason") == reason
    ready = next(each for each in status["conditions"] if each["type"] == "Ready")
    assert ready["status"] == str(phase == "Running" and not reason)
    assert advance(obj, NOW + timedelta(seconds=2)).status is None


def test_a_delay_is_never_cut_short_and_applies_once():
    obj = advanced(delayed("5"))
    assert advance(obj, NOW + timedelta(seconds=5)) == Step(wait=pytest.approx(0.1))
    obj = advanced(obj, 6)
    assert obj["status"]["phase"] == "Running"
    obj["metadata"]["annotations"][DELAY_ANNOTATION] = "100"
    assert advance(obj, NOW + timedelta(seconds=7)) == Step()


def test_a_new_generation_is_observed():
    obj = advanced(pod(metadata={"generation": 1}))
    obj["metadata"]["generation"] = 2
    assert advanced(obj)["status"]["observedGeneration"] == 2


@pytest.mark.parametrize(
    ("tag", "code", "reason"),
    [("crash", 1, "Error"), ("crash-42", 42, "Error"), ("oom", 137, "OOMKilled")],
)
def test_a_crash_loop_tells_how_the_container_ended(tag, code, reason):
    (container,) = advanced(pod(f"web:{tag}"))["status"]["containerStatuses"]
    ended = container["lastState"]["terminated"]
    assert (ended["exitCode"], ended["reason"]) == (code, reason)


def test_an_unschedulable_pod_is_told_once():
    obj = pod(nodeSelector={"disk": "tape"})
    obj["status"] |= unschedulable(obj, misfit(obj, NODE), NOW)
    (condition,) = obj["status"]["conditions"]
    assert condition["message"].startswith("0/1 nodes are available: 1 node(s) didn't match")
    assert unschedulable(obj, misfit(obj, NODE), NOW + timedelta(seconds=9)) is None


def test_a_variable_waits_for_its_object_and_its_key():
    obj, secret = pod(metadata={"namespace": "shop"}), Reference("Secret", "db")
    obj["spec"]["containers"][0] |= {
        "envFrom": [{"configMapRef": {"name": "extra", "optional": True}}],
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "user"}}}],
    }

    def message(keys):
        (container,) = advance(obj, NOW, keys).status["containerStatuses"]
        return dig(container, "state", "waiting", "message")

    assert references(obj) == {secret}
    assert message({}) == 'secret "db" not found'
    assert message({secret: {"other"}}) == "couldn't find key user in Secret shop/db"
    assert message({secret: {"user"}}) is None
    obj["status"] = advance(obj, NOW, {secret: {"user"}}).status
    assert advance(obj, NOW, {}) == Step()


def test_a_volume_that_lacks_its_object_shows_only_in_an_event():
    obj = pod(volumes=[{"name": "v", "configMap": {"name": "settings"}}])
    step = advance(obj, NOW, {})
    assert step.failed_mount.endswith('volume "v" : configmap "settings" not found')
    assert step.status["containerStatuses"][0]["state"]["waiting"] == {
        "reason": "ContainerCreating"
    }
    assert step.wait
    assert advance(obj, NOW, {Reference("ConfigMap", "settings"): set()}).failed_mount is None
