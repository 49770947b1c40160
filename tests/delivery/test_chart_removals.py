"""Letting go of a chart's objects, and pruning them from members whose render has lost them."""

import pytest

from kubefed_py.api import names
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.prune import pruning
from tests.delivery.test_pruning import ALL, CONFIG, NAMESPACE, WIDGET, WORKLOAD, at, live

HOOK = {"metadata": {"annotations": {"helm.sh/hook": "post-upgrade"}}}
ORDER = {"batch": {"id": "1"}, "dependsOn": [{"kind": "FederatedJob", "name": "migrate"}]}
DISABLED = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}


def rendered(address=WORKLOAD, absent="", code=None, generation=1, notes=None, **spec):
    """An object with copies in a and b. `code` is what its status says of b."""
    obj = live(address, "ab", notes=notes, generation=generation)
    lists = {"present": [m for m in "ab" if m not in absent], "absent": list(absent)}
    obj["spec"] |= {"renderedFor": lists, **spec}
    conditions = [
        {"type": "Propagation", "reason": code and "CheckClusters"},
        {"type": "Ready", "status": str(not code), "reason": "Progressing" if code else "Healthy"},
    ]
    entry = {"status": code, "health": "Progressing"} if code else {"health": "Healthy"}
    return obj | {
        "status": {
            "conditions": [each | {"observedGeneration": 1} for each in conditions],
            "clusters": [{"name": "a", "health": "Healthy"}, {"name": "b", **entry}],
        }
    }


MET, STOPPED = rendered(**ORDER), rendered(code="DependencyFailed", **ORDER)


@pytest.mark.parametrize(
    ("obj", "is_suspended"),
    [
        pytest.param(MET, False, id="written everywhere"),
        pytest.param(STOPPED, True, id="a hook has failed"),
        pytest.param(rendered(code="WaitingForDependency", **ORDER), True, id="a hook runs"),
        pytest.param(rendered(code="ClusterNotReady", **ORDER), True, id="a member is dead"),
        pytest.param(rendered(generation=2, **ORDER), True, id="status is of an earlier spec"),
        pytest.param(rendered(code="UpdateFailed", **ORDER), False, id="its turn has come"),
        pytest.param(rendered(absent="b", code="Paused", **ORDER), False, id="absent there"),
        pytest.param(rendered(code="Paused", batch={"id": "1"}), False, id="it comes first"),
        pytest.param(rendered(at("Job"), template=HOOK, **ORDER), False, id="a hook that ran"),
        pytest.param(
            rendered(at("Job"), code="DependencyFailed", template=HOOK, **ORDER), True, id="or not"
        ),
        pytest.param(ownership.emptied(MET) | {"status": {}}, False, id="pruned"),
        pytest.param(ownership.pruned_from(MET, "b") | {"status": {}}, False, id="in part"),
        pytest.param(
            ownership.emptied(STOPPED) | {"status": MET["status"]}, True, id="pruned when stopped"
        ),
    ],
)
def test_letting_go_sends_nothing_past_a_hook(obj, is_suspended):
    spec = ownership.disowned(obj, bool)["spec"]
    assert (spec.get("suspend", False), spec.keys() & ORDER.keys()) == (is_suspended, set())


def test_an_order_that_is_no_charts_stays():
    obj = rendered(code="DependencyFailed", dependsOn=ORDER["dependsOn"])
    assert ownership.disowned(obj, bool)["spec"] == obj["spec"]


def test_what_an_undo_has_taken_out_of_its_order_is_held_by_its_rollout():
    back = ownership.unordered(ownership.released_by(STOPPED, "team/app"))
    assert ownership.disowned(back, lambda _: False)["spec"]["suspend"]


@pytest.mark.parametrize(
    ("absent", "code", "is_healthy"),
    [
        ("b", "WaitingForRemoval", True),
        ("b", "RemovalHeld", True),
        ("b", "WaitingForRollout", False),
        ("a", "WaitingForRemoval", False),
    ],
)
def test_a_copy_that_waits_for_pruning_does_not_hold_that_up(absent, code, is_healthy):
    release = {"web": rendered(absent=absent, code=code)}
    assert (not results.obstacles(release, "ab")) == is_healthy
    assert (results.health(release, overdue=True) is None) == is_healthy


def test_copies_leave_a_member_in_one_order():
    whole, partial = {CONFIG: live(CONFIG, "ab")}, {WORKLOAD: rendered(absent="b")}
    leaving = {WORKLOAD: frozenset("b")}
    steps = pruning.steps(whole | partial, ALL, (), leaving)
    assert steps == {WORKLOAD: ({"b"}, False), CONFIG: ({"a"}, False)}
    assert pruning.steps(whole | partial, ALL, {"b"}, leaving)[WORKLOAD] == (set(), False)
    partial = {WORKLOAD: ownership.pruned_where_absent(partial[WORKLOAD], "b")}
    assert pruning.steps(whole | partial, ALL, {"b"}, leaving)[WORKLOAD] == ({"b"}, False)


@pytest.mark.parametrize(
    ("notes", "inside", "prune", "expected"),
    [
        pytest.param({}, "a", True, {NAMESPACE: {"b"}, CONFIG: {"b"}}, id="all goes"),
        pytest.param({}, "ab", True, {CONFIG: {"b"}}, id="the namespace is in use there"),
        pytest.param(DISABLED, "a", True, {}, id="prune: disabled"),
        pytest.param({}, "a", False, {}, id="prune: false"),
    ],
)
def test_what_is_spared_in_all_members_is_spared_in_one(notes, inside, prune, expected):
    built = {NAMESPACE: rendered(NAMESPACE, "b"), CONFIG: rendered(CONFIG, "b", notes=notes)}
    staying = built | {WIDGET: live(WIDGET, inside)}
    assert pruning.to_prune_where_absent(built, staying, ALL, prune=prune) == expected


def test_a_mark_lasts_only_while_the_member_is_absent_and_owned():
    marked = ownership.pruned_where_absent(rendered(absent="b"), "b")

    def mark(obj):
        return obj["metadata"]["annotations"].get(names.PRUNED_WHERE_ABSENT_ANNOTATION)

    assert mark(ownership.updated(rendered(absent="b"), marked)) == "b"
    assert not ownership.is_being_pruned(marked)
    assert mark(ownership.updated(rendered(), marked)) is None
    assert mark(ownership.disowned(marked, bool)) is None
