"""What replaces a live object. `e2e/test_equality.py` asks real servers the same."""

import orjson
import pytest

from kubefed_py.fields import ownership, update
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.observed import observe
from tests.builders import entry, snapshot

BOXES = Resource("", "v1", "boxes", "Box")
HOOKS = Resource("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "M", False)
A, B, X = ({"name": name} for name in "abx")
MARKS = ("metadata/labels/kubefed.io~managed", "metadata/annotations/kubefed.io~hash")


def item(name, *below):
    return [f'spec/l/k:{{"name":"{name}"}}/{each}' for each in (".", "name", *below)]


def copy_of(template, target=BOXES):
    key = Key("shop" if target.namespaced else "", "web")
    return render(Revision(target, key, orjson.dumps(template)), Member("a"))


def stored(copy, content, *entries):
    live = update.marked(copy, copy.manifest())
    head = {name: live[name] for name in ("apiVersion", "kind", "metadata")}
    listed = [each | {"apiVersion": live["apiVersion"]} for each in entries]
    head["metadata"] |= {"uid": "u", "resourceVersion": "7", "managedFields": listed}
    return head | content


def ours(*paths):
    return entry("kubefed", *MARKS, *paths, operation="Apply")


# The template's spec, the live spec, who owns what, the result, and whether an apply gives it.
CASES = {
    "a changed value": ({"a": 2}, {"a": 1, "d": 0}, [ours("spec/a")], {"a": 2, "d": 0}, True),
    "a dropped field goes, though shared": (
        {"a": 1},
        {"a": 1, "b": 1},
        [ours("spec/a", "spec/b"), entry("operator", "spec/b")],
        {"a": 1},
        False,
    ),
    "an emptied map stays a map": (
        {"m": {}},
        {"m": {"a": 1}},
        [ours("spec/m/a")],
        {"m": {}},
        False,
    ),
    "a dropped map takes its defaults": (
        {"a": 1},
        {"a": 1, "m": {"a": 1, "d": 0}},
        [ours("spec/a", "spec/m/a")],
        {"a": 1},
        False,
    ),
    "but not a controller's fields": (
        {"a": 1},
        {"a": 1, "m": {"a": 1, "c": 1}},
        [ours("spec/a", "spec/m/a"), entry("operator", "spec/m/c")],
        {"a": 1, "m": {"c": 1}},
        False,
    ),
    "an atomic map is whole": ({"m": {"b": 1}}, {"m": {"a": 1}}, [ours("spec/m")], None, True),
    "injected items keep their places": (
        {"l": [B]},
        {"l": [X, A, {"name": "y"}]},
        [ours(*item("a")), entry("injector", *item("x"))],
        {"l": [X, B, {"name": "y"}]},
        False,
    ),
    "a dropped item goes whole": (
        {"l": [B]},
        {"l": [A | {"v": 1}, B]},
        [ours(*item("a"), *item("b")), entry("injector", 'spec/l/k:{"name":"a"}/v')],
        {"l": [B]},
        False,
    ),
    "a person's addition": (
        {"a": 1},
        {"a": 1, "b": 1},
        [ours("spec/a"), entry("kubectl-edit", "spec/b")],
        {"a": 1},
        False,
    ),
    "no record of owners": (
        {"a": 1},
        {"a": 1, "b": 1, "replicas": 3},
        [],
        {"a": 1, "replicas": 3},
        False,
    ),
    "a filled placeholder": (
        {"a": 2, "id": ""},
        {"a": 1, "id": "7"},
        [ours("spec/a"), entry("operator", "spec/id")],
        {"a": 2, "id": "7"},
        True,
    ),
    "a placeholder that a person filled": (
        {"id": ""},
        {"id": "7"},
        [ours(), entry("kubectl-edit", "spec/id")],
        {"id": ""},
        False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_plan(name):
    wanted, spec, entries, expected, apply_suffices = CASES[name]
    copy = copy_of({"spec": wanted})
    live = stored(copy, {"spec": spec, "status": {"s": 1}}, *entries)
    live["metadata"] |= {"finalizers": ["theirs"]}
    live["metadata"]["labels"]["theirs"] = "1"
    planned = update.Update(copy, live)
    result = planned.replacement
    assert (result["spec"], planned.apply_suffices) == (expected or wanted, apply_suffices)
    assert (result["status"], result["metadata"]["finalizers"]) == ({"s": 1}, ["theirs"])
    assert result["metadata"]["labels"]["theirs"] == "1"
    for body in (result, planned.apply):
        assert (body["metadata"]["uid"], body["metadata"]["resourceVersion"]) == ("u", "7")
    assert ownership.deployers(result, copy.manifest()) == []


def test_an_injected_certificate_survives_a_restore_but_not_one_that_we_pinned():
    hook = {"name": "a", "clientConfig": {"url": "u"}}
    filled = {"webhooks": [{"name": "a", "clientConfig": {"url": "u", "caBundle": "Y2E="}}]}
    copy, bundle = (
        copy_of({"webhooks": [hook]}, HOOKS),
        'webhooks/k:{"name":"a"}/clientConfig/caBundle',
    )
    for entries in ([], [entry("kubectl-replace", bundle)]):
        assert (
            update.Update(copy, stored(copy, filled, *entries)).replacement.items()
            >= filled.items()
        )
    assert update.Update(copy, stored(copy, filled, ours(bundle))).replacement["webhooks"] == [hook]


def test_a_secret_loses_the_annotation_that_holds_its_old_values():
    copy = copy_of({"data": {"a": "MQ=="}}, Resource("", "v1", "secrets", "Secret"))
    live = stored(copy, {"data": {"b": "MQ=="}}, entry("kubectl-client-side-apply", "data/b"))
    live["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = "MQ=="
    assert "MQ==" not in str(update.Update(copy, live).replacement["metadata"])


def test_a_copy_that_an_earlier_release_wrote_is_not_written_again():
    copy = copy_of({"spec": {"a": 1}})
    live = stored(copy, {"spec": {"a": 1, "c": 1}}, ours("spec/a"), entry("operator", "spec/c"))
    del live["metadata"]["annotations"]["kubefed.io/tracking-id"]
    assert observe(live, copy).matches(copy)


@pytest.mark.parametrize(
    "path",
    [
        "spec",
        "",
        "/",
        "/spec//a",
        "/kind",
        "/metadata/labels",
        "/metadata/labels/kubefed.io~1managed",
    ],
)
def test_ignored_fields_are_paths_below_the_copys_identity(path):
    assert snapshot({"ignoreFields": ["/a", path]}).revision.message.startswith(
        "spec.ignoreFields[1]"
    )


def test_ignoring_the_count_retains_it():
    revision = snapshot({"ignoreFields": ["/spec/replicas"]}).revision
    assert (revision.retains_replicas, revision.ignored) == (True, ())
