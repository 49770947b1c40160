"""From members to distinct inputs, and from their renders to one object for all."""

import random
from types import SimpleNamespace

import orjson
import pytest

from kubefed_py.api.cluster import MemberValues, values_json
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.helm import build, fleet, merging
from kubefed_py.delivery.helm.fleet import ChartMember, MemberInterest, unmatched
from kubefed_py.delivery.helm.merging import Merger
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.objects import Key, packed
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render
from tests.builders import snapshot

A = ChartMember("a", {"tier": "edge", "app": "yes"}, "v1.33.0", ("v1",))
B = ChartMember("b", {"app": "yes"}, "v1.34.0", ("v1",))
C = ChartMember("c", {"app": "yes"}, "v1.34.0", ("v1", "x/v1"))
FOR_EDGE = {"clusterSelector": {"matchLabels": {"tier": "edge"}}, "values": {"size": "edge"}}
FOR_A = {"clusterName": "a", "values": {"size": "own"}}
SIZE = {"values": {"size": "${cluster.values.db.size}"}}
TIER = {"values": {"tier": "${cluster.labels.tier}"}}


def release(**spec):
    chart = {"repository": "https://charts.example.com", "name": "app"}
    placement = {"clusterSelector": {"matchLabels": {"app": "yes"}}}
    return HelmReleaseSpec.parse({"chart": chart, "placement": placement, **spec})


def groups(spec, reads=(False, False), members=(A, B, C)):
    chart = SimpleNamespace(reads=lambda _: (*reads, False), digest=str)
    return build._groups(
        chart, build.ChartRequest(release(**spec), Key("shop", "app"), [], members)
    )


@pytest.mark.parametrize(
    ("spec", "reads", "expected"),
    [
        pytest.param({}, (False, False), ["abc"], id="one render for all"),
        pytest.param({}, (True, False), ["bc", "a"], id="by version, the commonest first"),
        pytest.param({}, (False, True), ["ab", "c"], id="by APIs"),
        pytest.param({"overrides": [FOR_EDGE]}, (False, False), ["bc", "a"], id="by values"),
        pytest.param(
            {"values": {"size": "edge"}, "overrides": [FOR_EDGE]},
            (False, False),
            ["abc"],
            id="an override that changes nothing",
        ),
        pytest.param({"values": {"n": "${cluster.name}"}}, (False, False), list("abc"), id="name"),
    ],
)
def test_one_render_for_each_distinct_input(spec, reads, expected):
    found, problems = groups(spec, reads)
    assert (["".join(each.members) for each in found], problems) == (expected, [])


def test_a_name_beats_a_later_selector():
    (own,), _ = groups({"overrides": [FOR_A, FOR_EDGE]}, members=[A])
    assert own.given.values == {"size": "own"}


def test_a_member_that_lacks_a_label_fails_alone():
    (only,), (problem,) = groups(TIER)
    assert only.members == ["a"]
    assert problem.startswith("not rendered for b, c")
    with pytest.raises(InvalidError, match=r"not rendered for b.*tier"):
        groups(TIER, members=[B])


def valued(member=B, **values):
    return member._replace(values=MemberValues(values_json(values)))


def test_members_values_keep_their_type_and_reach_the_worker_only_if_used():
    members = [valued(A, db={"size": 3}), valued(B, db={"size": 3}, other=1), C]

    def sent(spec):
        request = build.ChartRequest(release(**spec), Key("shop", "app"), [], members)
        return build.ChartRequest.read(orjson.loads(orjson.dumps(request.to_json(), default=tuple)))

    (only,), (problem,) = groups(SIZE, members=sent(SIZE).members)
    assert (only.members, only.given.values) == (["a", "b"], {"size": 3})
    assert problem.startswith("not rendered for c: values.size: the member has no value 'db.size'")
    assert sent(TIER).members == [A, B, C]


def relabelled(**labels):
    return B._replace(labels=B.labels | labels)


@pytest.mark.parametrize(
    ("spec", "old", "new", "matters"),
    [
        pytest.param({}, None, B, True, id="a join"),
        pytest.param({}, None, relabelled(app="no"), False, id="another's join"),
        pytest.param({}, B, relabelled(app="no"), True, id="no longer selected"),
        pytest.param({}, B, B._replace(api_versions=C.api_versions), True, id="APIs"),
        pytest.param({}, B, relabelled(tier="edge"), False, id="an unread label"),
        pytest.param({"overrides": [FOR_EDGE]}, B, relabelled(tier="edge"), True, id="selector"),
        pytest.param({"overrides": [FOR_EDGE]}, B, relabelled(tier="x"), False, id="no match"),
        pytest.param(TIER, B, relabelled(tier="x"), True, id="variable"),
        pytest.param(SIZE, B, valued(db={"size": 1}), True, id="a value"),
        pytest.param(SIZE, B, valued(db={"other": 1}), False, id="an unread value"),
        pytest.param(
            {"valuesFrom": [{"kind": "Secret", "name": "s"}]},
            B,
            valued(any=1),
            True,
            id="valuesFrom may use any value",
        ),
        pytest.param(
            {"valuesFrom": [{"kind": "Secret", "name": "s"}]},
            B,
            relabelled(tier="x"),
            True,
            id="valuesFrom may hold one",
        ),
    ],
)
def test_which_changes_wake_a_release(spec, old, new, matters):
    interest = MemberInterest.of(release(**spec))
    assert (interest.view(old) != interest.view(new)) == matters


def test_an_unprobed_member_is_named_with_the_cure():
    silent, unlisted = fleet.unprobed(
        [A, ChartMember("x", {}, None, ()), B._replace(api_versions=())]
    )
    assert "x until it has been probed" in silent
    assert "b until" in unlisted
    assert "kubefedctl init" in unlisted


def manifest(
    name="web", kind="Deployment", api="apps/v1", metadata=None, file="app/t.yaml", **rest
):
    head = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}}
    return Manifest(head | rest, file)


def merged(**renders):
    merger = Merger()
    for member, manifests in renders.items():
        merger.add([member], manifests)
    return merger.build()


def value(rng, depth=3):
    shape = rng.randrange(4) if depth else 0
    if shape == 1:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if shape:
        keys = rng.sample(["a", "b/c", "~", "-", "0", "-1", "", "k=v", "*"], rng.randrange(4))
        return {key: value(rng, depth - 1) for key in keys}
    return rng.choice([None, True, 1, 0, "", "${cluster.name}", "x"])


def anything(rng):
    optional = {"labels": {"a/b": "1"}, "annotations": {"c": rng.choice("12")}}
    metadata = {part: each for part, each in optional.items() if rng.random() < 0.5}
    api = rng.choice(["apps/v1", "apps/v2"])
    return manifest(api=api, metadata=metadata, spec={"x": value(rng)})


@pytest.mark.parametrize("seed", range(5))
def test_each_member_gets_exactly_its_own_render(seed):
    def copy(obj, member, **more):
        template = {k: v for k, v in obj.items() if k != "kind"}
        if template["apiVersion"] == "apps/v1":  # as it is compiled
            del template["apiVersion"]
        revision = snapshot({"template": template, **more}).revision
        return packed(render(revision, Member(member)).manifest(), sort_keys=True)

    rng = random.Random(seed)
    for _ in range(100):
        renders = {member: [anything(rng)] for member in "abc"}
        (built,) = merged(**renders)
        for member, (own,) in renders.items():
            assert copy(built.obj, member, **built.spec) == copy(own.obj, member)


def test_who_gets_an_object_and_whether_it_is_kept():
    keep = {"annotations": {"helm.sh/resource-policy": "keep"}}
    web, crd = merged(
        a=[manifest()], b=[manifest(metadata=keep), manifest("crd", file="crds/a.yaml")]
    )
    assert web.spec["renderedFor"] == {"present": ["a", "b"]}
    assert crd.spec == {"renderedFor": {"present": ["b"], "absent": ["a"]}}
    assert (web.is_kept, crd.is_kept, merged(a=[manifest()])[0].is_kept) == (True, True, False)


@pytest.mark.parametrize(
    ("renders", "complaint"),
    [
        ({"a": [manifest(), manifest()]}, "app/t.yaml: the chart makes .* twice"),
        (
            {"a": [manifest(kind="FederatedSecret", api="types.kubefed.io/v1beta1")], "b": []},
            "is a federated object, and differs by member",
        ),
        ({"a": [manifest(x=1, y=1)], "b": [manifest(x=2, y=2)]}, "split the fleet"),
    ],
)
def test_what_cannot_be_merged(renders, complaint, monkeypatch):
    monkeypatch.setattr(merging, "MOST_OPERATIONS", 1)
    with pytest.raises(InvalidError, match=complaint):
        merged(**renders)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({"overrides": [FOR_A]}, [], id="all is found"),
        pytest.param({"placement": {"clusters": []}}, [], id="nowhere, on purpose"),
        pytest.param(
            {"placement": {"clusters": [{"name": "a"}, {"name": "bb"}]}},
            ["spec.placement.clusters: no member is named bb"],
            id="a listed name",
        ),
        pytest.param(
            {"placement": {"clusterSelector": {"matchLabels": {"app": "yse"}}}},
            ["spec.placement.clusterSelector: matches no member"],
            id="a selector",
        ),
        pytest.param(
            {"overrides": [FOR_A, FOR_A | {"clusterName": "aa"}]},
            ["spec.overrides[1]: no member is named aa"],
            id="an override",
        ),
    ],
)
def test_what_finds_no_member_is_named(spec, expected):
    assert list(unmatched(release(**spec), [A, B, C])) == expected
