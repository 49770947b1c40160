"""With the real kustomize."""

import select
import socket
from pathlib import Path

import pytest

from e2e.harness.delivery import config_map, deployment
from e2e.harness.gitserver import write
from kubefed_py.delivery.kustomize import build as building
from kubefed_py.delivery.kustomize import workspace
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.manifests.writer import to_yaml

K = "kustomization.yaml"
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
HUNTER = {"s.yaml": {**SECRET, "stringData": {"p": "hunter2"}}}


@pytest.fixture
def build(tmp_path, kustomize):
    write(tmp_path, {"outside.yaml": config_map("outside"), "far/" + K: {"resources": []}})

    def run(files, **recipe):
        write(tmp_path / "root", files)
        tree = Tree(tmp_path / "root", filtered=False)
        built = building.build(tree, Recipe.parse(recipe), {}, kustomize)
        return {each.obj["metadata"]["name"]: each.obj for each in built}

    return run


def builtin(kind, **fields):
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}, **fields}


def test_a_generated_kustomization(build):
    listing = {"apiVersion": "v1", "kind": "List", "items": [config_map("b"), config_map("c")]}
    files = {
        "a.yaml": config_map("a"),
        "deep/er/list.yml": listing,
        "notes.txt": "{",
        "comments.yaml": "# nothing yet\n",
        "own/Kustomization": {"resources": ["d.yaml"], "namePrefix": "own-"},
        "own/d.yaml": config_map("d"),
        "own/unlisted.yaml": "{",
        ".github/workflows/ci.yml": "on: push",
        ".sourceignore": "drafts/\n*.tmp.yaml\n.github/\n",
        "drafts/x.yaml": "{",
        "deep/.sourceignore": "!kept.tmp.yaml",
        "deep/kept.tmp.yaml": config_map("e"),
        "deep/other.tmp.yaml": "{",
    }
    assert build(files).keys() == {"a", "b", "c", "own-d", "e"}


@pytest.mark.parametrize("files", [{"README.md": ""}, {K: {"resources": []}}])
@pytest.mark.parametrize("recipe", [{}, {"targetNamespace": "a"}])
def test_no_files_are_an_empty_build(build, files, recipe):
    assert build(files, **recipe) == {}


def test_files_above_the_path_and_links_within_the_source(build):
    overlay = {
        "resources": ["../base", "../shared/b.yaml"],
        "configMapGenerator": [{"name": "g", "files": ["link.txt", "key=../shared/text"]}],
        "generatorOptions": {"disableNameSuffixHash": True},
        "transformers": ["../shared/patcher.yaml"],
        "patchesStrategicMerge": [to_yaml(config_map("b", by="inline"))],
    }
    built = build(
        {
            f"base/{K}": {"resources": ["a.yaml"]},
            "base/a.yaml": config_map("a"),
            "shared/b.yaml": config_map("b"),
            "shared/text": "hello",
            "shared/patcher.yaml": builtin("PatchTransformer", path="patch.yaml"),
            "live/patch.yaml": config_map("a", by="transformer"),
            "live/link.txt": Path("../shared/text"),
            f"live/{K}": overlay,
        },
        path="/live/",
    )
    assert {name: obj["data"] for name, obj in built.items()} == {
        "a": {"by": "transformer"},
        "b": {"by": "inline"},
        "g": {"link.txt": "hello", "key": "hello"},
    }


def test_a_generator_in_a_folder_with_an_equals_sign(build):
    own = {"configMapGenerator": [{"name": "g", "files": ["a.txt", "key=a.txt"]}]}
    (made,) = build({f"env=prod/{K}": own, "env=prod/a.txt": "x"}, path="env=prod").values()
    assert made["data"] == {"a.txt": "x", "key": "x"}


def test_fields_count_in_any_case(build):
    patch = {"patch": to_yaml({**deployment("web", "web:1"), "spec": {"replicas": 2}})}
    own = {"Images": [{"name": "web", "newTag": "2"}], "Patches": [patch], "nameprefix": "old-"}
    files = {K: {**own, "resources": ["web.yaml"]}, "web.yaml": deployment("web", "web:1")}
    spec = build(files, namePrefix="new-")["new-web"]["spec"]
    assert spec == {**deployment("web", "web:2")["spec"], "replicas": 2}


def test_the_spec_replaces_or_follows_the_files_values(build):
    def scaled(count):
        return {"patch": to_yaml({**deployment("web", "web:1"), "spec": {"replicas": count}})}

    own = {
        "resources": ["web.yaml"],
        "namespace": "old",
        "namePrefix": "old-",
        "nameSuffix": "-old",
        "images": [{"name": "web", "newName": "old"}],
        "patches": [scaled(2)],
    }
    (web,) = build(
        {K: own, "web.yaml": deployment("web", "web:1")},
        targetNamespace="new",
        namePrefix="a-",
        nameSuffix="-z",
        images=[{"name": "web", "newTag": "2", "digest": "sha256:abc"}],
        patches=[scaled(3)],
        commonMetadata={"labels": {"team": "a"}},
    ).values()
    assert web["metadata"] == {"name": "a-web-z", "namespace": "new", "labels": {"team": "a"}}
    assert web["spec"]["replicas"] == 3
    assert web["spec"]["template"] == deployment("web", "old:2@sha256:abc")["spec"]["template"]


@pytest.mark.parametrize(
    ("own", "given", "image"),
    [
        ({"newTag": "2"}, {"newName": "mirror/web"}, "mirror/web:2"),
        ({"NewName": "own", "newtag": "2"}, {"newName": "", "newTag": "3"}, "own:3"),
        ({"digest": "sha256:abc"}, {"newName": "mirror/web"}, "mirror/web@sha256:abc"),
        ({"digest": "sha256:abc"}, {"newTag": "3"}, "web:3"),
        ({"newTag": "2"}, {"digest": "sha256:abc"}, "web@sha256:abc"),
    ],
)
def test_images_are_merged_by_field(build, own, given, image):
    kustomization = {"resources": ["web.yaml"], "images": [{"name": "web", **own}]}
    files = {K: kustomization, "web.yaml": deployment("web", "web")}
    built = build(files, images=[{"name": "web", **given}])
    assert built["web"]["spec"] == deployment("web", image)["spec"]


def test_missing_components_can_be_skipped(build):
    component = {"kind": "Component", "namePrefix": "with-"}
    files = {"app/a.yaml": config_map("a"), ".sourceignore": "draft/"}
    files |= {f"extra/{K}": component, f"draft/{K}": component}
    recipe = {"path": "app", "components": ["absent", "../extra", "../draft"]}
    assert build(files, **recipe, ignoreMissingComponents=True).keys() == {"with-a"}
    with pytest.raises(KubeFedError, match="'absent' does not exist"):
        build({}, **recipe)
    with pytest.raises(KubeFedError, match="remote or absolute"):
        build({}, components=["/absent"], ignoreMissingComponents=True)


@pytest.mark.parametrize(
    "target",
    [
        {"group": "x.io"},
        {"version": "v2"},
        {"kind": "Pie"},
        {"name": "ch.*"},
        {"namespace": "there"},
        {"labelSelector": "a in (b)"},
        {"annotationSelector": "c=d"},
    ],
    ids=lambda target: next(iter(target)),
)
def test_each_selector_of_a_patch(build, target):
    metadata = {"namespace": "there", "labels": {"a": "b"}, "annotations": {"c": "d"}}
    chosen = {**config_map("chosen", metadata), "apiVersion": "x.io/v2", "kind": "Pie"}
    patch = {"patch": "- {op: add, path: /patched, value: true}", "target": target}
    built = build({"all.yaml": [chosen, config_map("other")]}, patches=[patch])
    assert [name for name, obj in built.items() if "patched" in obj] == ["chosen"]


OUT = "../outside.yaml"


@pytest.mark.parametrize(
    "kustomization",
    [
        {"resources": [OUT]},
        {"RESOURCES": [OUT]},
        {"bases": ["../far"]},
        {"resources": ["file-link.yaml"]},
        {"resources": ["folder-link"]},
        {"resources": ["folder-link/../outside.yaml"]},
        {"resources": ["loop"]},
        {"components": ["../far"]},
        {"crds": [OUT]},
        {"configurations": [OUT]},
        {"openapi": {"path": OUT}},
        {"patches": [{"path": OUT}]},
        {"patchesJson6902": [{"path": OUT}]},
        {"patchesStrategicMerge": [OUT]},
        {"replacements": [{"path": OUT}]},
        {"configMapGenerator": [{"name": "a", "files": [f"key={OUT}"]}]},
        {"secretGenerator": [{"name": "a", "envs": [OUT]}]},
        {"generators": [OUT]},
        {"generators": [to_yaml(builtin("ConfigMapGenerator", files=[OUT]))]},
        {"transformers": [to_yaml(builtin("PatchStrategicMergeTransformer", paths=[OUT]))]},
    ],
    ids=str,
)
def test_nothing_outside_the_source_is_read(build, tmp_path, kustomization):
    links = {"file-link.yaml": Path(OUT), "folder-link": tmp_path / "far", "loop": Path("loop")}
    with pytest.raises(KubeFedError, match="does not exist within the source"):
        build({K: kustomization, **links})


@pytest.mark.parametrize(
    ("files", "recipe", "message"),
    [
        ({"a": ""}, {"path": "../far"}, "spec.path: .* within the source"),
        ({"a": Path("../far")}, {"path": "a"}, "spec.path: .* within the source"),
        ({"a.yaml": Path(OUT)}, {}, "within the source"),
        ({K: Path(f"../far/{K}")}, {}, "within the source"),
        ({"a": ""}, {"components": ["/absolute"]}, "components: is remote or absolute"),
        ({K: {"helmCharts": [{"name": "a"}]}}, {}, "Helm are off"),
        ({K: {"generators": ["a"]}, "a": config_map("a")}, {}, "plugins and Helm are off"),
        ({K: {"transformers": ["a"]}, f"a/{K}": {}}, {}, "'a' is a folder.*list its files"),
        ({K: {"images": [], "Images": []}}, {}, "Images; keep one|images; keep one"),
        ({K: {"resources": ["a/" * 100 + "b"]}, "a": Path(), "b": ""}, {}, "over 100 parts"),
        (
            {K: {"secretGenerator": [{"name": "a", "literals": ["b=${CLUSTER_NAME}"]}]}},
            {},
            "data.b: .* not in base64",
        ),
        ({"a.yaml": config_map("a"), "b=%3D/c.yaml": config_map("a")}, {}, "'b=%3D/c.yaml'"),
        ({K: {"resources": ["."]}}, {}, "includes itself"),
        ({K: {"resources": ["a"]}, "a/b": ""}, {}, f"has no {K}"),
        ({K: {"resources": ["a.png"]}, "a.png": ""}, {}, "is ignored"),
        ({K: "resources: [\n"}, {}, f"{K}:2: is not valid YAML"),
        ({K: {"resource": ["a"]}}, {}, 'unknown field "resource"'),
        ({"values.yaml": "replicas: 2"}, {}, "values.yaml:1: has no apiVersion"),
        ({"a.yaml": config_map("a"), "b/c.yaml": config_map("a")}, {}, "from 'b/c.yaml'.*already"),
    ],
)
def test_refusals(build, files, recipe, message):
    with pytest.raises(KubeFedError, match=message):
        build(files, **recipe)


@pytest.mark.parametrize("scheme", ["http", "ssh"])
def test_remote_bases_are_off(build, scheme):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/a.yaml"
        with pytest.raises(KubeFedError, match="is remote"):
            build({K: {"resources": [url]}, url: config_map("namesake")})
        assert not select.select([server], [], [], 0)[0]


def unquoted(value):
    return f"{to_yaml(SECRET)}stringData:\n  p: {value}\n"


def with_secret(**fields):
    return {**HUNTER, K: {"resources": ["s.yaml"], **fields}}


@pytest.mark.parametrize(
    "files",
    [
        {K: {"secretGenerator": [{"name": "a", "literals": ["hunter2"]}]}},
        {"s.yaml": "kind: Secret\nstringData: {p: hunter2"},
        {"s.yaml": unquoted("*hunter2")},
        {"s.yaml": unquoted("{hunter2, hunter2}")},
        {"s.yaml": unquoted("a\n---hunter2")},
        {**with_secret(patchesStrategicMerge=["p"]), "p": unquoted("*other-hunter2")},
        {K: {"generators": ["g"]}, "g": builtin("SecretGenerator", literals=["a=hunter2", "b"])},
        with_secret(patches=[{"patch": "p: hunter2"}]),
        with_secret(patches=[{"patch": to_yaml({**SECRET, "stringData": ["x-hunter2"]})}]),
        with_secret(patches=[{"patch": '[{"op": "add", "path": "/a", "value": "x-hunter2"}]'}]),
        with_secret(
            replacements=[
                {
                    "source": {
                        "fieldPath": "stringData.p",
                        "options": {"delimiter": "x", "index": 4},
                    },
                    "targets": [{"select": {}}],
                }
            ]
        ),
    ],
)
def test_no_error_quotes_a_secret(build, files):
    with pytest.raises(KubeFedError, match="kustomize: ") as caught:
        build(files)
    print(caught.value)
    assert "hunter2" not in str(caught.value)
    assert "other" not in str(caught.value)


@pytest.mark.parametrize(
    "kustomization",
    [
        {"resources": ["a.yaml"] * 9},
        {"transformers": ["a.yaml"] * 9},
        {"patchesStrategicMerge": ["a: b\n" * 999]},
        {"commonAnnotations": {"a": "b" * 5000}},
    ],
    ids=lambda kustomization: next(iter(kustomization)),
)
def test_all_that_is_staged_counts(build, monkeypatch, kustomization):
    monkeypatch.setattr(workspace, "LARGEST_SOURCE", 4000)
    with pytest.raises(KubeFedError, match="reads over"):
        build({K: kustomization, "a.yaml": builtin("LabelTransformer", labels={"a": "b" * 999})})


def test_too_large_a_build(build, monkeypatch):
    monkeypatch.setattr(building, "MOST_OBJECTS", 1)
    with pytest.raises(KubeFedError, match="split it"):
        build({"a.yaml": [config_map("a"), config_map("b")]})
