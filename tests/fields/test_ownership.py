import pytest

from kubefed_py.fields import ownership
from kubefed_py.fields.fieldsets import leaves
from tests.builders import entry, fields

LABEL = "metadata/labels/kubefed.io~managed"
OURS = entry("kubefed", LABEL, operation="Apply")
HASHED = {"kubefed.io/hash": "h"}
TRACKED = HASHED | {"kubefed.io/tracking-id": "/Secret:shop/web"}
ITEM = 'spec/items/k:{"name":"a"}'


def live(*entries, label="true", annotations=None, kind="Secret", **more):
    metadata = {"namespace": "shop", "name": "web", "annotations": annotations or {}, **more}
    metadata |= {"labels": {"kubefed.io/managed": label}, "managedFields": list(entries)}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}


IS_OURS = {
    "ours": (live(OURS), True),
    "KubeFed's": (live(entry("controller-manager", LABEL)), True),
    "opted out": (live(OURS, label="false"), False),
    "a copied label": (live(entry("kube-controller-manager", LABEL)), False),
    "labelled by a person": (live(entry("kubectl-label", LABEL)), False),
    "restored by any tool": (live(entry("velero", LABEL), annotations=TRACKED), True),
    "copied to another name": (live(annotations=TRACKED, name="other"), False),
    "copied to another kind": (live(annotations=TRACKED, kind="ConfigMap"), False),
    "an older copy, untracked": (live(annotations=HASHED), True),
    "a bare label, untracked": (live(), False),
    "an older copy, replaced": (live(entry("kubectl-replace", LABEL), annotations=HASHED), True),
    "an older copy's replica": (live(entry("replicator", LABEL), annotations=HASHED), False),
    "an untracked child": (live(annotations=HASHED, ownerReferences=[{}]), False),
}


@pytest.mark.parametrize("name", IS_OURS)
def test_is_ours(name):
    obj, expected = IS_OURS[name]
    assert ownership.is_ours(obj) is expected


MANIFEST = {
    "type": "t",
    "spec": {"a": 1, "b": 1, "c": 1, "ca": "", "replicas": 2, "items": [{"name": "a"}]},
}
MAKER = entry("any-tool", "spec/a", "spec/b", "spec/c", "spec/old")
DEPLOYERS = {
    "whoever wrote the template's fields": ([MAKER, entry("operator", "spec/x")], ["any-tool"]),
    "not who fills a placeholder": ([MAKER, entry("injector", "spec/ca")], ["any-tool"]),
    "not who sets the count": ([MAKER, entry("scaler", "spec/replicas")], ["any-tool"]),
    "not who owns an item's key": (
        [MAKER, entry("injector", f"{ITEM}/.", f"{ITEM}/name", f"{ITEM}/x", operation="Apply")],
        ["any-tool"],
    ),
    "not who repeats one field among its own": (
        [MAKER, entry("injector", "spec/a", "spec/x", "spec/y", "spec/z")],
        ["any-tool"],
    ),
    "not who repeats a Secret's type": (
        [MAKER, entry("certificates", "type", "data/a")],
        ["any-tool"],
    ),
    "two in turn": (
        [MAKER, entry("next", "spec/a", "spec/b", operation="Apply")],
        ["any-tool", "next"],
    ),
    "not an image updater": (
        [entry("keel", "spec/a", "spec/x"), entry("kubectl", "spec/b")],
        ["kubectl"],
    ),
    "the first, if the template is all new": (
        [entry("operator", "spec/x", time="2026"), entry("first", "spec/old", time="2025")],
        ["first"],
    ),
    "people and Helm": (
        [MAKER, entry("kubectl-edit", "spec/x"), entry("helm", "spec/y")],
        ["any-tool", "kubectl-edit", "helm"],
    ),
    "never a subresource": ([entry("kubectl", "spec/a", subresource="scale")], []),
}


@pytest.mark.parametrize("name", DEPLOYERS)
def test_who_is_a_deployer_at_adoption(name):
    entries, expected = DEPLOYERS[name]
    assert [e["manager"] for e in ownership.deployers(live(*entries), MANIFEST)] == expected


@pytest.mark.parametrize(
    ("other", "annotations", "expected"),
    [
        pytest.param(MAKER, TRACKED, False, id="once we have taken over, it is a controller"),
        pytest.param(MAKER, HASHED, True, id="an earlier release only shared its fields"),
        pytest.param(MAKER | {"time": "2030"}, HASHED, False, id="it has written since"),
        pytest.param(entry("operator", "spec/x"), HASHED, False, id="an operator, back then"),
        pytest.param(entry("controller-manager", "spec/a"), TRACKED, True, id="KubeFed"),
        pytest.param(entry("controller-manager", "spec/x"), TRACKED, False, id="its namesake"),
        pytest.param(entry("before-first-apply", "spec/x"), TRACKED, True, id="untracked"),
    ],
)
def test_who_is_a_deployer_of_a_copy(other, annotations, expected):
    ours = entry("kubefed", LABEL, "spec/a", "spec/b", "spec/c", operation="Apply")
    found = ownership.deployers(live(ours, other, annotations=annotations), MANIFEST)
    assert found == ([other] if expected else [])


def test_an_operator_is_no_deployer_of_a_copy_with_an_empty_template():
    obj = live(OURS, entry("operator", "data/a"), annotations=HASHED)
    assert ownership.deployers(obj, {"metadata": {}}) == []


def test_the_rival_is_whoever_else_owns_the_field():
    obj = live(OURS, entry("one", "spec/a"), entry("two", "spec/b"))
    assert ownership.other_manager(obj, ("f:spec", "f:b")) == "two"
    assert ownership.other_manager(obj, ("f:metadata",)) is None


@pytest.mark.parametrize("is_helms", [False, True])
def test_once_released_no_field_is_ours_and_some_entry_remains(is_helms):
    annotations = {"meta.helm.sh/release-name": "web"} if is_helms else {}
    obj = live(entry("kubefed", LABEL, "data/a"), entry("x", "data/b"), annotations=annotations)
    assert ownership.holds_fields(obj)
    orphaned = live(*ownership.orphaned(obj), annotations=annotations)
    assert ownership.our_fields(orphaned) == fields(LABEL)
    assert ownership.other_manager(orphaned, ("f:data", "f:a")) == ("helm" if is_helms else None)
    assert ownership.other_manager(orphaned, ("f:data", "f:b")) == "x"
    assert not ownership.holds_fields(orphaned)
    assert not ownership.is_in_our_hands(orphaned)
    assert len(list(leaves(ownership.orphaned(live(OURS))[-1]["fieldsV1"]))) == 1


@pytest.mark.parametrize(
    ("kind", "written_as", "read_as", "expected"),
    [
        pytest.param("Event", "v1", "v1", True, id="an event in its own group"),
        pytest.param("Event", "v1", "events.k8s.io/v1", False, id="a core event's twin"),
        pytest.param("Event", "events.k8s.io/v1", "v1", False, id="a new event's twin"),
        pytest.param("Deployment", "extensions/v1beta1", "apps/v1", True, id="a kind that moved"),
    ],
)
def test_an_object_in_two_groups_is_a_copy_in_one(kind, written_as, read_as, expected):
    obj = live(OURS | {"apiVersion": written_as}) | {"apiVersion": read_as, "kind": kind}
    assert ownership.is_ours(obj) == expected
