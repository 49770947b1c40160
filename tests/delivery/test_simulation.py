"""What a preview expects of some runs, given what the host holds."""

import pytest

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.rollout import FleetRolloutStatus, Release, RolloutSpec
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.models import NAME_LABEL, NAMESPACE_LABEL
from kubefed_py.delivery.preview import simulation
from kubefed_py.delivery.preview.checkouts import repository
from kubefed_py.delivery.preview.simulation import Build, BuildNote
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.objects import Key
from kubefed_py.plan.revisions import revision_content
from tests.builders import delivery

KINDS = {kind.target.kind: kind for kind in DEFAULT_TYPES}
ORPHAN = {"kubefed.io/orphan": "true"}


def simulate(builds, stored, owners, rollouts=None, unbuilt=()):
    return simulation.simulate(builds, stored, owners, DEFAULT_TYPES, rollouts, unbuilt)


def held(owner, *names, member="east", annotations=None):
    """The name `shop` is that of the Namespace."""
    labels = {NAME_LABEL: owner, NAMESPACE_LABEL: "shop"} if owner else {}
    metadata = {"labels": labels, "annotations": annotations or {}}
    spec = {"placement": {"clusters": [{"name": member}]}}
    kinds = {Key("shop", n): KINDS["Namespace" if n == "shop" else "ConfigMap"] for n in names}
    addresses = [Address(kind.federated, key) for key, kind in kinds.items()]
    return {a: a.resource.manifest(a.key, metadata, spec=spec) for a in addresses}


def build(owner, *names, member="east", **note):
    note = BuildNote(**{"objects": len(names), "owner": f"shop/{owner}", "prune": True} | note)
    return Build(note, held(owner, *names, member=member))


@pytest.mark.parametrize(
    ("builds", "stored", "effects", "failing"),
    [
        pytest.param([build("a", "x")], held("a", "x", "y"), {"y": "pruned"}, "", id="prune"),
        pytest.param([build("a", "x", prune=False)], held("a", "y"), {}, "", id="prune is off"),
        pytest.param([build("a", "x")], held("a", "y", annotations=ORPHAN), {}, "", id="orphan"),
        pytest.param([build("a", "x")], held("a", "shop"), {}, "", id="a namespace in use"),
        pytest.param([build("a")], held("a", "x"), {}, "a", id="empty"),
        pytest.param(
            [build("a", allow_empty=True)],
            held("a", "x", "shop"),
            {"x": "pruned", "shop": "pruned"},
            "",
            id="empty on purpose",
        ),
        pytest.param([build("a", "x")], held(None, "x"), {"x": "adopted"}, "", id="take-over"),
        pytest.param([build("a", "x")], held("gone", "x"), {"x": "adopted"}, "", id="owner gone"),
        pytest.param([build("a", "x")], held(None, "x", member="west"), {}, "a", id="would move"),
        pytest.param(
            [build("a", "x")],
            held("b", "x") | held("a", "y"),
            {},
            "a",
            id="a Conflict prunes nothing",
        ),
        pytest.param([build("a", "x"), build("b", "x")], {}, {}, "b", id="in two builds"),
        pytest.param([build("b", "x"), build("a", "y")], held("a", "x"), {}, "", id="a move"),
        pytest.param(
            [build("b", "x", member="west"), build("a", "y")],
            held("a", "x"),
            {},
            "b",
            id="a move to another placement",
        ),
        pytest.param(
            [build("a", "y"), build("b", "x")], held("a", "x") | held("b", "y"), {}, "ab", id="swap"
        ),
    ],
)
def test_simulate(builds, stored, effects, failing):
    result = simulate(builds, stored, {delivery("shop", name): {} for name in "ab"})
    assert {each.key.name: each.effect for each in result.findings} == effects
    assert "".join(each.key.name for each in result.failures) == failing
    assert not result.failures.keys() & result.written.keys()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://git.example.com/Team/fleet.git", "git.example.com/team/fleet"),
        ("https://user:token@git.example.com:8443/team/fleet/", "git.example.com/team/fleet"),
        ("ssh://git@git.example.com:22/team/fleet", "git.example.com/team/fleet"),
        ("git@git.example.com:team/fleet.git", "git.example.com/team/fleet"),
        ("/srv/fleet", None),
        ("file:///srv/fleet", None),
    ],
)
def test_the_spellings_of_a_repository(url, expected):
    assert repository(url) == expected


@pytest.mark.parametrize(("manager", "pruned"), [("kubectl", []), (names.FIELD_MANAGER, ["y"])])
def test_an_object_that_only_borrows_the_owners_labels_is_not_pruned(manager, pruned):
    owners, stored = (
        {delivery("shop", "a"): {"status": {"inventory": {"entries": []}}}},
        held("a", "y"),
    )
    labels = {"f:labels": {f"f:{NAME_LABEL}": {}, f"f:{NAMESPACE_LABEL}": {}}}
    for obj in stored.values():
        obj["metadata"]["managedFields"] = [
            {"manager": manager, "fieldsV1": {"f:metadata": labels}}
        ]
    assert [
        each.key.name for each in simulate([build("a", "x")], stored, owners).findings
    ] == pruned


@pytest.mark.parametrize(
    ("phase", "objects", "rollout", "prunes", "ends_undo"),
    [
        pytest.param("Undone", "x", RolloutSpec(), False, False, id="the undone release"),
        pytest.param("Undone", "xz", RolloutSpec(), True, True, id="the next release"),
        pytest.param("Undone", "x", None, True, True, id="no rollout any more"),
        pytest.param("Progressing", "x", RolloutSpec(), True, False, id="no undo"),
    ],
)
def test_an_undone_release_prunes_nothing(phase, objects, rollout, prunes, ends_undo):
    planned = build("a", *objects, rollout=rollout)
    name = releases.reference(KINDS["ConfigMap"], Key("shop", "x"))
    digests = releases.digests({name: revision_content({})})
    release = Release(number=2, objects=digests, source="", published="2026-01-01T00:00:00Z")
    rollouts = {
        planned.rollout_key: RolloutSnapshot(
            planned.rollout_key, "u", FleetRolloutStatus(phase=phase, releases=[release])
        )
    }
    owners = {planned.owner: {"metadata": {"uid": "u"}}}
    result = simulate([planned], held("a", "x", "y"), owners, rollouts)
    assert (bool(result.findings), bool(result.ended_undos)) == (prunes, ends_undo)


def test_an_owner_that_could_not_be_built_causes_no_conflict():
    previous_owner = delivery("shop", "a")
    result = simulate(
        [build("b", "x", "y")], held("a", "x"), {previous_owner: {}}, unbuilt={previous_owner}
    )
    assert (result.failures, result.findings) == ({}, [])
    assert [key.name for _, key in result.written[delivery("shop", "b")]] == ["y"]


@pytest.mark.parametrize(("others", "expected"), [({}, "true"), (held(None, "theirs"), None)])
def test_a_namespace_that_others_use_does_not_become_disposable(others, expected):
    (written,) = simulate([build("a", "shop", disposable=True)], others, {}).written.values()
    (namespace,) = written.values()
    assert (namespace["metadata"].get("annotations") or {}).get("kubefed.io/disposable") == expected


@pytest.mark.parametrize("substitutes", [False, True])
def test_member_variables_that_would_become_text_stop_the_run(substitutes):
    stored, planned = held("a", "x"), build("a", "x", substitutes=substitutes)
    for obj in (*stored.values(), *planned.items.values()):
        obj["spec"]["template"] = {"data": {"a": "${CLUSTER_NAME}"}}
    filled = [{"path": "/data/a", "valueTemplate": "${cluster.name}"}]
    for obj in stored.values():
        obj["spec"]["overrides"] = [{"clusterSelector": {}, "clusterOverrides": filled}]
    assert bool(simulate([planned], stored, {}).failures) != substitutes


def test_a_move_to_an_owner_that_the_host_lacks_is_a_prune():
    (finding,) = simulate([build("a", "y"), build("b", "x")], held("a", "x"), {}).findings
    assert (finding.key.name, finding.effect) == ("x", "pruned")
    assert "create FleetKustomization shop/b before" in finding.details[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_namespace_stays_for_what_another_build_is_about_to_put_in_it(order):
    builds = [build("a", allow_empty=True), build("b", "new")][::order]
    assert simulate(builds, held("a", "shop"), {}).findings == []


@pytest.mark.parametrize(
    ("prune", "annotation"),
    [(True, "kubefed.io/pruned-where-absent"), (False, names.KEPT_COPIES_ANNOTATION)],
)
def test_a_member_that_becomes_absent_is_pruned_or_keeps_its_copy(prune, annotation):
    stored = held("a", "x", annotations={names.MEMBERS_ANNOTATION: "east"})
    new = build("a", "x", prune=prune)
    [(address, obj)] = new.items.items()
    obj["spec"]["renderedFor"] = {"present": [], "absent": ["east", "west"]}
    written = simulate([new], stored, {}).written[new.owner][address]
    assert written["metadata"]["annotations"] == {
        names.MEMBERS_ANNOTATION: "east",
        annotation: "east",
    }
