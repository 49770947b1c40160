from datetime import UTC, datetime, timedelta

import pytest

from kubefed_py.objects import dig
from kubefed_py.sandbox.pods import DELAY_ANNOTATION, NODE_NAME, Step, advance, fits

NOW = datetime(2026, 1, 1, 0, 0, 0, 900_000, UTC)
NODE = {"metadata": {"name": NODE_NAME, "labels": {"disk": "ssd"}}}


def pod(image="web:1", metadata=None, **spec):
    defaults = {"schedulerName": "default-scheduler", "restartPolicy": "Always"}
    spec = {"containers": [{"name": "web", "image": image}], **defaults, **spec}
    return {"metadata": metadata or {}, "spec": spec, "status": {"phase": "Pending"}}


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


PULL, CONFIG = "ImagePullBackOff", "CreateContainerConfigError"
FATES = {
    "a server": (pod(), "Running", None),
    "restartPolicy Never": (pod(restartPolicy="Never"), "Succeeded", None),
    "restartPolicy OnFailure": (pod(restartPolicy="OnFailure"), "Succeeded", None),
    "the tag": (pod("example.com:5000/web:broken"), "Pending", PULL),
    "the tag and a digest": (pod("web:broken@sha256:00"), "Pending", PULL),
    "the tag in a Job": (pod("web:broken", restartPolicy="Never"), "Pending", PULL),
    "the tag in an init container": (pod(initContainers=[{"image": "a:broken"}]), "Pending", PULL),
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
    assert dig(status["containerStatuses"][0], "state", "waiting", "reason") == reason
    ready = next(each for each in status["conditions"] if each["type"] == "Ready")
    assert ready["status"] == str(phase == "Running")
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
