"""What a stored choice, or the lack of one, means for a plan."""

from datetime import UTC, datetime

import pytest

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.objects import Resource
from kubefed_py.plan.data import holds_data
from kubefed_py.plan.intents import Apply, Hold, Remove
from kubefed_py.plan.namespaces import read_namespace_placement
from kubefed_py.status import events, summary
from tests.builders import TYPES, federated, on, planned, snapshot

EDGE = {"clusterSelector": {"matchLabels": {"tier": "edge"}}}
LETTERS = {Apply: "A", Hold: "H", Remove: "R"}


def storing(members, leaving=None, **more):
    choice = Choice(frozenset(members), leaving or {}, **more)
    return {"annotations": {"kubefed.io/chosen-members": choice.write()}}


def intents(made):
    return "".join(LETTERS[type(made.intent(member))] for member in "abc")


@pytest.mark.parametrize(
    ("placement", "metadata", "expected", "reason"),
    [
        pytest.param({"count": 2}, storing("ab"), "AAR", None, id="settled"),
        pytest.param({"count": 2}, {}, "HHH", "ChoosingMembers", id="not chosen yet"),
        pytest.param({"count": 1}, storing("ab"), "AAR", "ChoosingMembers", id="a lower count"),
        pytest.param({"count": 3}, storing("ab"), "AAR", "TooFewMembers", id="short"),
        pytest.param({"count": 1}, storing("b", {"a": "b"}), "AAR", "ChoosingMembers", id="moving"),
        pytest.param(
            {"count": 1, **EDGE},
            storing("b"),
            "RHR",
            "ChoosingMembers",
            id="one that is no longer allowed gets no edit, and keeps its copy",
        ),
        pytest.param({"count": 1, **on()}, storing(""), "RRR", None, id="an empty list"),
        pytest.param({"count": 2}, storing("az"), "AHH", "TooFewMembers", id="a mistyped name"),
        pytest.param(
            {"count": 2, **on("a", "b")},
            storing("az"),
            "AHR",
            "TooFewMembers",
            id="which stands only for a member that is allowed",
        ),
        pytest.param(on("c"), storing("a"), "RRA", None, id="without a count it is ignored"),
    ],
)
def test_own_choice(placement, metadata, expected, reason):
    made = planned({"template": {}, "placement": placement}, **metadata)
    assert (intents(made), made.unplaced and made.unplaced.reason) == (expected, reason)


@pytest.mark.parametrize(
    ("placement", "metadata", "expected"),
    [
        ({"count": 2}, storing("bc"), "RAA"),
        ({"count": 1}, {}, "HHH"),
        ({"count": 1}, storing("b", {"c": "b"}), "RAA"),
        ({"count": 1, **EDGE}, storing("a", {"b": "a"}), "AHR"),
    ],
)
def test_a_namespace_is_chosen_for_everything_in_it(placement, metadata, expected):
    namespace = federated({"placement": placement}, **metadata)
    limit = read_namespace_placement("shop", namespace, required=True)
    spec = {"template": {}, "placement": {"clusterSelector": {}}}
    assert intents(planned(spec, namespace_placement=limit)) == expected


DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [names.SYNC_FINALIZER]}


@pytest.mark.parametrize(
    ("placement", "metadata", "expected"),
    [
        pytest.param({"clusterSelector": {}}, {}, "AHH", id="everywhere"),
        pytest.param(on("a", "b"), {}, "AHR", id="a list"),
        pytest.param(on(), {}, "RRR", id="an empty list"),
        pytest.param({"count": 1}, storing("a"), "ARR", id="a choice of its own"),
        pytest.param({"clusterSelector": {}}, DELETED, "RRR", id="deleted"),
        pytest.param(
            {"clusterSelector": {}},
            {"annotations": {names.PRUNED_FROM_ANNOTATION: "a"}},
            "ARR",
            id="pruned",
        ),
    ],
)
def test_a_namespaces_unjoined_member_spares_only_what_the_object_asks_for(
    placement, metadata, expected
):
    namespace = federated({"placement": {"count": 2}}, **storing("az"))
    limit = read_namespace_placement("shop", namespace, required=True)
    made = planned({"template": {}, "placement": placement}, namespace_placement=limit, **metadata)
    assert intents(made) == expected


@pytest.mark.parametrize(
    ("placement", "said"),
    [
        ({"count": 0}, "spec.placement.count: must be greater than or equal to 1"),
        ({"count": "2"}, "spec.placement.count: must be a valid integer"),
        ({"count": 1, "spreadBy": "a b"}, "spec.placement.spreadBy: 'a b' is not a label key"),
        ({"count": 1, "spreadBy": ""}, "spec.placement.spreadBy: '' is not a label key"),
        ({"count": 1, "failoverAfter": "10"}, "failoverAfter: must be a duration"),
        ({"spreadBy": "region", **EDGE}, "spec.placement.spreadBy: needs a count"),
        ({"failoverAfter": "1m", **EDGE}, "spec.placement.failoverAfter: needs a count"),
        ({"sameAs": {"kind": "Deployment", "name": "x"}}, "sameAs.kind: must be a Federated*"),
        ({"sameAs": {"kind": "FederatedJob", "name": "x"}, "count": 1}, "must stand alone"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(placement, said):
    made = planned({"template": {}, "placement": placement}, **storing("a"))
    assert intents(made) == "HHH"
    assert said in made.failure.message


def test_nothing_counts_as_propagated_before_members_are_chosen():
    spec = {"template": {}, "placement": {"count": 1}}
    status = summary.build(snapshot(spec), planned(spec), {}, datetime.now(UTC))
    assert [each["status"] for each in status["conditions"]] == ["False", "False"]
    assert not list(events.warnings({}, status))


def test_a_member_without_the_label_is_named():
    spec = {"template": {}, "placement": {"count": 2, "spreadBy": "tier"}}
    (warning,) = planned(spec, **storing("ab", spread_by="tier")).warnings
    assert warning.message.startswith("spec.placement.spreadBy: b has no label tier")


def pod(*volumes):
    return {"spec": {"template": {"spec": {"volumes": list(volumes)}}}}


CLAIM = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
EPHEMERAL = {"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
DATABASE = Resource("postgresql.cnpg.io", "v1", "clusters", "Cluster")
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
DEPLOYMENTS = TYPES["Deployment"].target


@pytest.mark.parametrize(
    ("target", "template", "operation", "expected"),
    [
        (CLAIMS, {}, None, True),
        (DEPLOYMENTS, pod(CLAIM), None, True),
        (DEPLOYMENTS, pod(EPHEMERAL, {"name": "c", "configMap": {}}), None, False),
        (DEPLOYMENTS, {"spec": {"selector": {"matchLabels": {"storage": "x"}}}}, None, False),
        (DEPLOYMENTS, pod(), {"path": "/spec/template/spec/volumes/-", "value": CLAIM}, True),
        (DEPLOYMENTS, pod(), {"path": "/spec/replicas", "value": 2}, False),
        (DATABASE, {"spec": {"storage": {"size": "1Gi"}}}, None, True),
        (DATABASE, {"spec": {}}, {"path": "/spec/storage/size", "value": "1Gi"}, True),
        (TYPES["ConfigMap"].target, {"data": {"storage": "s3"}}, None, False),
    ],
)
def test_what_holds_data(target, template, operation, expected):
    overrides = [{"clusterOverrides": [operation]}] if operation else None
    assert holds_data(target, template, overrides) is expected
