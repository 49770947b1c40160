"""Custom resources, with statuses shaped as well-known controllers write them."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.objects import Resource, timestamp
from kubefed_py.status.health.conventions import TIME_TO_REPORT, assess_custom
from kubefed_py.status.health.expectation import StatusExpectation, is_built_in

CHANGED = 1_800_000_000


def says(kind, status="True", generation=None, **more):
    observed = {} if generation is None else {"observedGeneration": generation}
    return {"type": kind, "status": status, **observed, **more}


def live(*conditions, spec=None, **status):
    status = {"conditions": list(conditions), **status}
    return {"metadata": {"generation": 2}, "spec": spec or {}, "status": status}


def route(*parents, wanted=("web",)):
    entries = [{"parentRef": {"name": name}, "conditions": list(said)} for name, *said in parents]
    return live(spec={"parentRefs": [{"name": name} for name in wanted]}, parents=entries)


def argo(phase, generation="2", ready=2):
    conditions = says("Available"), says("Progressing", reason="NewReplicaSetAvailable")
    counts = {"replicas": 2, "readyReplicas": ready}
    spec = {"replicas": 2}
    return live(*conditions, spec=spec, phase=phase, observedGeneration=generation, **counts)


def postgres(ready):
    phase, spec = "Cluster in healthy state", {"instances": 3}
    archiving = says("ContinuousArchiving", "False")
    return live(says("Ready"), archiving, spec=spec, phase=phase, readyInstances=ready)


ACCEPTED = says("Accepted", generation=2), says("ResolvedRefs", generation=2)
GATEWAY = says("Accepted", generation=2), says("Programmed", generation=2)
THREE = {"replicas": 3}
HEALTHY = {
    "a Certificate that is being renewed": live(says("Ready", generation=2), says("Issuing")),
    "a Gateway": live(*GATEWAY, listeners=[{"conditions": [says("Conflicted", "False", 2)]}]),
    "a route": route(("web", *ACCEPTED)),
    "a route with a former parent": route(
        ("web", *ACCEPTED), ("old", says("Accepted", "False", 1))
    ),
    "an Argo Rollout": argo("Healthy"),
    "an Argo Rollout that hashes its generation": argo("Healthy", "7d9f8c"),
    "an Argo CD Application": live(health={"status": "Healthy"}),
    "a PostgreSQL cluster": postgres(3),
    "a Kafka with a warning": live(says("Warning"), says("Ready"), observedGeneration=2),
    "a managed resource": live(says("Ready"), says("Synced", generation=2)),
    "an inactive ScaledObject": live(
        says("Ready"), says("Active", "False"), says("Paused", "Unknown")
    ),
    "an ExternalSecret": live(says("Ready", reason="SecretSynced"), syncedResourceVersion="2-ab"),
    "a failure that lingers": live(says("Ready", generation=2), says("Failed", generation=1)),
    "all replicas ready": live(spec=THREE, replicas=3, readyReplicas=3),
    "replicas that it does not count": live(says("Ready"), spec=THREE, replicas=3),
    "a status in its own words": live(endpoint="db:5432"),
    "a running phase": live(phase="Running"),
}
PROGRESSING = {
    "no status": {"metadata": {"generation": 1}},
    "an empty status": live(),
    "an old Certificate": live(says("Ready", generation=1)),
    "an old generation as text": live(says("Ready", generation="1")),
    "an old Available": live(says("Available", generation=1)),
    "an old condition of its own": live(says("Deployed", generation=1)),
    "an old failure": live(says("Stalled", generation=1)),
    "a default generation": live(observedGeneration=-1),
    "not available": live(says("Available", "False")),
    "a degraded Prometheus": live(says("Available", "Degraded", 2), says("Reconciled", "True", 2)),
    "a new Gateway": live(says("Accepted", "Unknown"), says("Programmed", "Unknown")),
    "a listener without its certificate": live(
        *GATEWAY, listeners=[{"conditions": [says("ResolvedRefs", "False", 2)]}]
    ),
    "a route that nobody took": route(),
    "a route without its backend": route(("web", ACCEPTED[0], says("ResolvedRefs", "False", 2))),
    "an old route": route(("web", says("Accepted", generation=1))),
    "a route with a silent parent": route(("web", *ACCEPTED), wanted=("web", "api")),
    "a refused policy": live(ancestors=[{"conditions": [says("Accepted", "False", 2)]}]),
    "an old Argo Rollout": argo("Healthy", "1"),
    "an old Argo Rollout that failed": argo("Degraded", "1"),
    "an Argo Rollout at a step": argo("Paused"),
    "an Argo Rollout short of a pod": argo("Healthy", ready=1),
    "a PostgreSQL cluster short of an instance": postgres(2),
    "a Kafka that is not ready": live(says("NotReady"), observedGeneration=2),
    "a managed resource whose update fails": live(says("Ready"), says("Synced", "False", 2)),
    "a Knative Service": live(says("Ready", "Unknown"), says("RoutesReady"), observedGeneration=2),
    "reconciling": live(says("Ready"), says("Reconciling")),
    "too few ready": live(spec=THREE, readyReplicas=1),
    "none ready, which Go leaves out": live(spec=THREE, replicas=3),
    "too few updated": live(spec=THREE, readyReplicas=3, updatedReplicas=1),
    "fewer than its status desires": live(desiredReplicas=2, readyReplicas=1),
    "available while it moves": live(says("Available"), says("Progressing", reason="Upgrading")),
    "degraded while it starts": live(says("Degraded"), says("Progressing")),
    "a snapshot being cut": live(readyToUse=False),
    "a pending phase": live(phase="Pending"),
    "a state in capitals": live(state="IN_PROGRESS"),
    "suspended while broken": live(says("Ready", "False"), spec={"suspend": True}),
}
FAILED = {
    "stalled": live(says("Ready", "False"), says("Stalled")),
    "failed": live(says("Failed")),
    "degraded": live(says("Available"), says("Degraded")),
    "a failed phase": live(phase="Failed"),
    "an aborted Argo Rollout": argo("Degraded"),
    "a failed PipelineRun": live(says("Succeeded", "False")),
    "past its deadline": live(says("Progressing", "False", reason="ProgressDeadlineExceeded")),
}


@pytest.mark.parametrize(
    ("obj", "state"),
    [
        pytest.param(obj, state, id=name)
        for state, rows in (("Healthy", HEALTHY), ("Progressing", PROGRESSING), ("Failed", FAILED))
        for name, obj in rows.items()
    ],
)
def test_state(obj, state):
    health = assess_custom(obj, StatusExpectation())
    assert (health.state, health.idle) == (state, False)
    assert bool(health.reason) == bool(health.message) == (state != "Healthy")


@pytest.mark.parametrize(
    "obj",
    [
        live(spec={"suspend": True}, observedGeneration=-1),
        live(spec={"paused": True}, phase="Paused"),
        live(spec={"replicas": 0}, observedGeneration=2),
    ],
)
def test_what_is_told_to_run_nothing_is_idle(obj):
    health = assess_custom(obj, StatusExpectation())
    assert (health.state, health.idle) == ("Healthy", True)


def test_a_kind_that_gets_no_status_is_still_believed_if_it_has_one():
    silent = StatusExpectation(expected=False)
    assert assess_custom(live(), silent).state == "Healthy"
    assert assess_custom(live(says("Ready", "False")), silent).state == "Progressing"


@pytest.mark.parametrize(
    ("fields", "state"), [({"replicas"}, "Healthy"), ({"replicas", "readyReplicas"}, "Progressing")]
)
def test_the_schema_tells_whether_a_missing_count_is_zero(fields, state):
    expectation = StatusExpectation(fields=frozenset(fields))
    assert assess_custom(live(spec=THREE, replicas=3), expectation).state == state


def written(obj, after, generation=2, subresource="status"):
    """Its controller wrote the status so many seconds after our change."""

    def entry(manager, field, time, **more):
        time = timestamp(datetime.fromtimestamp(time, UTC))
        return {"manager": manager, "time": time, "fieldsV1": {field: {}}, **more}

    ours = entry("kubefed", "f:spec", CHANGED)
    theirs = entry("operator", "f:status", CHANGED + after, subresource=subresource)
    return obj | {"metadata": {"generation": generation, "managedFields": [ours, theirs]}}


@pytest.mark.parametrize(
    ("obj", "at_first", "later"),
    [
        pytest.param(written(live(says("Ready")), -60), "Progressing", "Healthy", id="before"),
        pytest.param(written(live(says("Ready")), 0), "Progressing", "Healthy", id="same second"),
        pytest.param(written(live(says("Ready")), 1), "Healthy", "Healthy", id="after"),
        pytest.param(written(live(says("Ready")), -60, 1), "Healthy", "Healthy", id="same spec"),
        pytest.param(written(live(says("Ready", "True", 2)), 0), "Healthy", "Healthy", id="named"),
        pytest.param(written(live(phase="Failed"), -60), "Progressing", "Failed", id="a failure"),
    ],
)
def test_a_status_without_a_generation_goes_by_when_it_was_written(obj, at_first, later):
    health = assess_custom(obj, StatusExpectation())
    ages = (TIME_TO_REPORT - 1, TIME_TO_REPORT)
    assert [health.at(CHANGED + age).state for age in ages] == [at_first, later]


@pytest.mark.parametrize(("generation", "state"), [(2, "Healthy"), (3, "Progressing")])
def test_without_the_subresource_a_status_is_one_generation_behind(generation, state):
    obj = written(live(says("Ready"), observedGeneration=1), 1, generation, subresource=None)
    assert assess_custom(obj, StatusExpectation()).state == state


WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
ISTIO = Resource("networking.istio.io", "v1", "gateways", "Gateway")
MONITORS = Resource("monitoring.coreos.com", "v1", "podmonitors", "PodMonitor")
OPEN = {"x-kubernetes-preserve-unknown-fields": True}
NAMED = {"properties": {"status": {"properties": {"conditions": {}}}}}


@pytest.mark.parametrize(
    ("target", "schema", "subresource", "expected"),
    [
        pytest.param(WIDGETS, NAMED, True, True, id="the usual"),
        pytest.param(WIDGETS, NAMED, False, True, id="fields but no subresource"),
        pytest.param(WIDGETS, OPEN, True, True, id="no schema to speak of"),
        pytest.param(WIDGETS, {"properties": {"status": OPEN}}, True, True, id="any status"),
        pytest.param(WIDGETS, OPEN, False, False, id="plain data"),
        pytest.param(WIDGETS, {"properties": {"status": {}}}, True, False, id="scaffolding"),
        pytest.param(WIDGETS, {"properties": {"spec": OPEN}}, True, False, id="pruned"),
        pytest.param(ISTIO, NAMED, True, False, id="Istio"),
        pytest.param(MONITORS, NAMED, True, False, id="a monitor"),
    ],
)
def test_whether_a_definition_promises_a_status(target, schema, subresource, expected):
    version = {"name": "v1", "schema": {"openAPIV3Schema": schema}}
    version["subresources"] = {"status": {}} if subresource else None
    crd = {"spec": {"versions": [{"name": "v1beta1"}, version]}}
    assert StatusExpectation.from_definition(crd, target).expected is expected


@pytest.mark.parametrize(
    ("served", "expected"),
    [(["widgets", "widgets/status"], True), (["widgets", "gadgets/status"], False), ([], True)],
)
def test_whether_discovery_promises_a_status(served, expected):
    listing = {"resources": [{"name": name} for name in served]}
    assert StatusExpectation.from_discovery(listing, WIDGETS).expected is expected


def test_a_group_under_k8s_io_need_not_be_built_in():
    groups = ("", "policy", "networking.k8s.io", "gateway.networking.k8s.io", "autoscaling.k8s.io")
    built_in = [group for group in groups if is_built_in(Resource(group, "v1", "a", "A"))]
    assert built_in == list(groups[:3])


FIELDS = (
    *("type", "status", "reason", "conditions", "replicas", "readyReplicas", "observedGeneration"),
    *("parents", "parentRef", "parentRefs", "name", "phase", "health", "message"),
)
JUNK = st.recursive(
    st.none() | st.integers() | st.booleans() | st.sampled_from(["Ready", "True", "Failed", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=12,
)


@given(JUNK, JUNK)
def test_nothing_that_a_member_holds_breaks_it(spec, status):
    health = assess_custom(live() | {"spec": spec, "status": status}, StatusExpectation())
    assert health.state == "Healthy" or health.message
