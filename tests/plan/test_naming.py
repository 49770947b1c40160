"""Copies whose name is not their federated object's."""

from datetime import UTC, datetime

import pytest

from kubefed_py.api import names
from kubefed_py.api.target_names import federated_name, real_name
from kubefed_py.features.dependencies import order
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject, Needed, Order
from kubefed_py.plan.intents import Apply, Hold, Remove
from kubefed_py.plan.planner import plan
from kubefed_py.status import summary
from tests.builders import FINALIZED, FLEET, TYPES, federated, on, override

ROLE = TYPES["ClusterRole"]
REAL = "system:web"
DERIVED = federated_name(REAL)


def stored(annotated, name=DERIVED, members=None, status=None, spec=None, **metadata):
    given = {names.TARGET_NAME_ANNOTATION: annotated, names.MEMBERS_ANNOTATION: members}
    annotations = {key: value for key, value in given.items() if value is not None}
    spec = {"template": {}, "placement": on("a"), **(spec or {})}
    return federated(spec, status, namespace="", name=name, annotations=annotations, **metadata)


def intent(obj):
    return plan(ROLE, obj, None, FLEET).intent("a")


@pytest.mark.parametrize(("annotated", "copy"), [(REAL, REAL), (None, DERIVED)])
def test_the_name_of_the_copy(annotated, copy):
    obj = FederatedObject.read(ROLE, stored(annotated))
    assert intent(obj).copy.manifest()["metadata"]["name"] == copy == real_name(stored(annotated))
    assert ROLE.federated_key(obj.copy_key) == obj.key


@pytest.mark.parametrize("name", [DERIVED, "system:other"])
def test_no_override_renames_a_copy(name):
    spec = {"overrides": [override({"path": "/metadata", "value": {"name": name}})]}
    held = intent(FederatedObject.read(ROLE, stored(REAL, spec=spec)))
    assert "changes the copy's name" in held.condition.message


@pytest.mark.parametrize(
    ("kind", "name", "annotated", "says"),
    [
        ("ClusterRole", "web", REAL, f"metadata.name: must be {DERIVED}"),
        ("ClusterRole", "web", "other", "only for a name that is no DNS name"),
        ("ClusterRole", "web", "web", "only for a name that is no DNS name"),
        ("ClusterRole", federated_name("a/b"), "a/b", "takes no name"),
        ("ClusterRole", federated_name(""), "", "takes no name"),
        ("ConfigMap", DERIVED, REAL, "no ConfigMap can be named"),
        ("Namespace", DERIVED, REAL, "no Namespace can be named"),
    ],
)
def test_a_wrong_annotation_touches_nothing(kind, name, annotated, says):
    given = stored(annotated, name)
    given["metadata"]["namespace"] = name
    obj = FederatedObject.read(TYPES[kind], given)
    made = plan(TYPES[kind], obj, None, FLEET)
    assert (made.failure.reason, obj.copy_key.name) == ("InvalidName", name)
    assert says in made.failure.message
    assert {made.intent(member) for member in FLEET} == {Hold()}


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "cure"),
    [
        pytest.param(REAL, None, f"set it to {REAL!r}", id="removed"),
        pytest.param(REAL, "system:other", f"set it to {REAL!r}", id="changed"),
        pytest.param(None, REAL, "remove it", id="added"),
    ],
)
def test_copies_keep_their_name(before, after, cure, restarted):
    placed = FederatedObject.read(ROLE, stored(before, members="a"))
    status = summary.build(placed, plan(ROLE, placed, None, FLEET), {}, datetime.now(UTC))

    def read(annotated, **metadata):
        obj = stored(annotated, members="a", status=status if restarted else None, **metadata)
        return FederatedObject.read(ROLE, obj, None if restarted else placed)

    edited = read(after)
    assert (edited.copy_key, intent(edited)) == (placed.copy_key, Hold())
    assert cure in edited.name_failure.message
    assert edited.inputs != placed.inputs
    assert isinstance(intent(read(before)), Apply)
    deleted = read(after, deletionTimestamp="2030-01-01T00:00:00Z", **FINALIZED)
    assert (deleted.copy_key, type(intent(deleted))) == (placed.copy_key, Remove)


def test_an_object_with_no_copies_follows_its_annotation():
    known = FederatedObject.read(ROLE, stored(None))
    edited = FederatedObject.read(ROLE, stored(REAL), known)
    assert intent(edited).copy.manifest()["metadata"]["name"] == REAL
    assert edited.inputs != known.inputs


def test_status_cannot_claim_another_objects_copy():
    obj = stored(None, "web", members="a", status={"targetName": REAL})
    assert FederatedObject.read(ROLE, obj).copy_key.name == "web"


def test_a_cycle_is_found_by_either_name():
    first, second = (order.Node("K", Key("", name)) for name in (DERIVED, "b"))
    orders = {
        first: Order(depends_on=(Needed("K", "b"),)),
        second: Order(depends_on=(Needed("K", REAL),)),
    }
    assert f"K b -> K {REAL}; break it" in order.fault(first, orders.get).message
