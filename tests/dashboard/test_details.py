import pytest

from e2e.harness.faults import encoded
from e2e.harness.simulated import member
from kubefed_py.api import names
from kubefed_py.api.config import ConfigSpec
from kubefed_py.dashboard.details import ObjectDetails
from kubefed_py.objects import Key
from kubefed_py.preview.snapshot import HostSnapshot
from tests.builders import TYPES, federated, on, override

VALUE = encoded("hunter73519")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SENSITIVE = {names.SENSITIVE_ANNOTATION: "true"}


def details(kind, template, operations=(), events=(), **metadata):
    kind, key = TYPES[kind], Key("shop", "web")
    spec = {"template": template, "placement": on("a"), "overrides": [override(*operations)]}
    snapshot = HostSnapshot(
        ConfigSpec(scope="Cluster"),
        list(TYPES.values()),
        {"a": member("a")},
        {kind: {key: federated(spec, **metadata)}},
        offline=True,
    )
    return ObjectDetails.of(snapshot, snapshot.plan(kind, key), events, ["a"], "a")


def event(kind, component, message, time="2026-01-01T00:00:00Z"):
    return {
        "metadata": {"creationTimestamp": time},
        "involvedObject": {"kind": f"Federated{kind}"},
        "source": {"component": component},
        "message": message,
    }


@pytest.mark.parametrize(
    ("kind", "annotations", "is_shown"),
    [("ConfigMap", {}, True), ("ConfigMap", SENSITIVE, False), ("Secret", {}, False)],
)
@pytest.mark.parametrize("place", ["template", "annotation", "override", "event"])
def test_secret_values_are_masked(kind, annotations, is_shown, place):
    def at(here):
        return VALUE if here == place else encoded("plain")

    template = {"data": {"a": at("template")}, "metadata": {"annotations": {"b": at("annotation")}}}
    operations = [{"op": "add", "path": "/data/c", "value": at("override")}]
    events = [event(kind, "a-policy-engine", f"refused {at('event')}")]
    found = details(kind, template, operations, events, annotations=annotations)
    assert "name: web" in found.manifest
    assert found.explanations["a"]["overrides"][0]["changes"]
    assert (VALUE in repr(found)) == is_shown


def test_what_kubectl_last_applied_is_left_out():
    template = {"metadata": {"annotations": {LAST_APPLIED: VALUE, "kept": "yes"}}}
    path = f"/metadata/annotations/{LAST_APPLIED.replace('/', '~1')}"
    found = details("ConfigMap", template, [{"path": path, "value": f"{VALUE}2"}])
    assert "kept:" in found.manifest
    assert VALUE not in repr(found)


def test_the_controllers_events_about_a_secret_are_shown_newest_first():
    ours = "federatedsecret-controller"
    events = [event("Secret", ours, "first"), event("Secret", ours, "then", "2026-01-02T00:00:00Z")]
    assert [row["message"] for row in details("Secret", {}, events=events).events] == [
        "then",
        "first",
    ]
