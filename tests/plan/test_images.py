import pytest

from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render, trace
from kubefed_py.plan.revisions import digest_of, revision_content
from tests.builders import override, snapshot

MEMBER = Member.of("a", {"metadata": {"labels": {"region": "eu"}}, "spec": {"values": {"n": 7}}})
SHA = "sha256:" + "a" * 64
HUB = {"name": "*", "newName": "example.com/hub"}
TAG = {"name": "nginx", "newTag": "2"}


def pod(*images):
    return {"spec": {"containers": [{"name": f"c{n}", "image": i} for n, i in enumerate(images)]}}


def for_all(*rules):
    return {"clusterSelector": {}, "images": list(rules)}


def revision(template, *overrides):
    return snapshot({"template": template, "overrides": list(overrides)}).revision


def images(template, *overrides):
    manifest = render(revision(template, *overrides), MEMBER).manifest()
    return [each["image"] for each in manifest["spec"]["containers"]]


@pytest.mark.parametrize(
    ("image", "rules", "expected"),
    [
        ("nginx", [TAG], "nginx:2"),
        ("docker.io/library/nginx:1", [TAG], "docker.io/library/nginx:2"),
        ("index.docker.io/nginx", [TAG], "index.docker.io/nginx:2"),
        ("nginx:1", [TAG | {"name": "docker.io/library/nginx"}], "nginx:2"),
        ("nginx-exporter:1", [TAG], "nginx-exporter:1"),
        ("quay.io/nginx:1", [TAG], "quay.io/nginx:1"),
        ("nginx:5000/web", [TAG], "nginx:5000/web"),
        ("local:5000/web", [TAG | {"name": "local:5000/web"}], "local:5000/web:2"),
        ("nginx:1", [TAG | {"name": "nginx:1"}], "nginx:2"),
        ("nginx:0", [TAG | {"name": "nginx:1"}], "nginx:0"),
        ("nginx", [TAG | {"name": "nginx:latest"}], "nginx:2"),
        (f"nginx:1@{SHA}", [TAG], "nginx:2"),
        ("nginx:1", [{"name": "nginx", "digest": SHA}], f"nginx@{SHA}"),
        ("nginx:1", [TAG | {"digest": SHA}], f"nginx:2@{SHA}"),
        (f"nginx:1@{SHA}", [{"name": "nginx", "newName": "a.io:1/b"}], f"a.io:1/b:1@{SHA}"),
        ("nginx:1", [HUB], "example.com/hub/library/nginx:1"),
        ("shop/web", [HUB], "example.com/hub/shop/web"),
        (f"ghcr.io/shop/web@{SHA}", [HUB], f"example.com/hub/shop/web@{SHA}"),
        ("localhost/web", [HUB | {"newName": "mirror:5000/"}], "mirror:5000/web"),
        ("example.com/hub/web", [HUB], "example.com/hub/web"),
        ("example.com/hubris", [HUB], "example.com/hub/hubris"),
        ("$(IMAGE)", [HUB], "$(IMAGE)"),
        ("nginx:1", [HUB, TAG], "example.com/hub/library/nginx:2"),
        ("nginx:1", [HUB, {"name": "nginx", "newName": "nginx"}], "nginx:1"),
        ("nginx:1", [{"name": "nginx", "newName": "a.io/b"}, HUB], "example.com/hub/b:1"),
        ("nginx:1", [HUB, HUB | {"newName": "b.io"}], "b.io/library/nginx:1"),
        ("web:1", [{"name": "web", "newName": "nginx"}, TAG], "nginx:2"),
        (
            "nginx",
            [HUB | {"newName": "${cluster.labels.region}.io", "newTag": "${cluster.values.n}"}],
            "eu.io/library/nginx:7",
        ),
    ],
)
def test_rewriting(image, rules, expected):
    assert images(pod(image), for_all(*rules)) == [expected]


def test_every_container_of_any_kind_and_nothing_else():
    def template(image):
        listed = [{"name": "a", "image": image, "args": ["nginx"]}, {"name": "imageless"}]
        volumes = [
            {"name": "v", "image": {"reference": image}},
            {"name": "w", "rbd": {"image": "nginx"}},
        ]
        pods = {"spec": {"initContainers": listed, "containers": listed, "volumes": volumes}}
        return {"image": "nginx", "jobTemplate": {"spec": {"template": pods}}, "pools": [pods]}

    copy = render(revision({"spec": template("nginx")}, for_all(TAG)), MEMBER)
    assert copy.manifest()["spec"] == template("nginx:2")


def test_images_reach_what_a_later_entry_adds():
    sidecar = {"op": "add", "path": "/spec/containers/-", "value": {"image": "envoy"}}
    assert images(pod(), for_all(HUB), override(sidecar)) == ["example.com/hub/library/envoy"]


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"name": "nginx"}, "images[0]: changes nothing"),
        (TAG | {"name": "ghcr.io/*"}, "images[0].name: must be an image"),
        (TAG | {"name": ""}, "images[0].name: "),
        (TAG | {"newTag": "a b"}, "images[0].newTag: must be"),
        (TAG | {"newTag": 1.5}, "put it in quotes"),
        (TAG | {"newTag": "${tag}"}, "images[0].newTag: the ${ at character 1"),
        (TAG | {"newName": "nginx:1"}, "put a tag in newTag"),
        (TAG | {"digest": "abc"}, "images[0].digest: must be"),
        (HUB | {"newName": "https://example.com"}, "must be a mirror"),
        (HUB | {"digest": SHA}, "is of one image"),
    ],
)
def test_an_invalid_rule_fails_every_member(rule, complaint):
    failure = revision(pod("nginx"), for_all(rule))
    assert isinstance(failure, Condition)
    assert complaint in failure.message


def test_a_variable_that_makes_an_invalid_image_fails_its_member():
    given = revision(pod("nginx"), for_all(TAG | {"newTag": "${cluster.labels.region}"}))
    render(given, MEMBER)
    with pytest.raises(InvalidError, match=r"images\[0\].newTag: must be"):
        render(given, Member("b", {"region": ""}))


def test_a_trace_names_each_container_and_each_idle_rule():
    given = revision(pod("web", "nginx"), for_all(TAG | {"name": "ngnix"}, TAG))
    assert [(each.field, each.op, each.path) for each, _, _ in trace(given, MEMBER)] == [
        ("spec.overrides[0].images[1]", "replace", "/spec/containers/1/image"),
        ("spec.overrides[0].images[0]", "find", "ngnix"),
    ]


def test_images_are_part_of_the_revision_and_add_nothing_when_absent():
    before = revision_content({"overrides": [{"clusterSelector": {}}]})
    assert before == b'{"overrides":[{"clusterSelector":{}}]}'
    assert digest_of(revision_content({"overrides": [for_all(TAG)]})) != digest_of(before)
