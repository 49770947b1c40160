import json
import tempfile
from pathlib import Path

import pytest

from e2e.harness.chartservers import chart_server, package
from e2e.harness.gitserver import write
from e2e.harness.helm import run_helm
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.helm import render, staging, templates
from kubefed_py.delivery.helm.render import Chart, RenderInput, RenderOptions
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.source import programs
from kubefed_py.delivery.source.archive import unpack
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.objects import Key
from kubefed_py.sandbox import binaries

METADATA = "apiVersion: v2\nname: app\nversion: 1.0.0\n"


def config_map(name="a", hook=None, **data):
    annotations = f"  annotations:\n    helm.sh/hook: {hook}\n" if hook else ""
    fields = "".join(f"  {key}: {value}\n" for key, value in data.items())
    head = f"---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"
    return f"{head}{annotations}data:\n{fields}"


def given(values=None):
    return RenderInput(values or {}, None, (), False)


def data_of(rendered):
    return [each.obj["data"] for each in rendered.manifests]


@pytest.fixture(scope="session")
async def helm():
    return str(await binaries.helm(print))


@pytest.fixture
def options(helm, kustomize):
    return RenderOptions(Key("shop", "web"), Recipe(), helm, kustomize)


@pytest.fixture
def load(tmp_path):
    def load(files, path="app", values_files=()):
        root = Path(tempfile.mkdtemp(dir=tmp_path))
        (root / "app/charts").mkdir(parents=True)
        for name, content in {"Chart.yaml": METADATA, **files}.items():
            if isinstance(content, bytes):
                (root / "app" / name).write_bytes(content)
            else:
                write(root / "app", {name: content})
        return Chart.load(Tree(root, filtered=False), path, tmp_path, values_files)

    return load


def test_a_render_gets_its_inputs_and_keeps_crds_and_hooks(load, options):
    facts = config_map(
        release="{{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.IsUpgrade }}",
        version="{{ .Capabilities.KubeVersion.Version }}",
        has='{{ .Capabilities.APIVersions.Has "a.io/v1/B" }}',
        served='{{ .Capabilities.APIVersions.Has "policy/v1" }}',
        removed='{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}',
        values="{{ toJson .Values }}",
        dns='x{{ getHostByName "localhost" }}{{ len (lookup "v1" "Secret" "" "") }}',
    )
    listed = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "listed"}}
    chart = load(
        {
            "values.yaml": "{kept: 1, gone: 2}",
            "crds/two.yaml": config_map("crd-1") + config_map("crd-2"),
            "templates/facts.yaml": facts + "---\n# empty\n",
            "templates/hook.yaml": config_map("b", "pre-install") + config_map("c", "crd-install"),
            "templates/list.yaml": {"apiVersion": "v1", "kind": "List", "items": [listed]},
            "templates/NOTES.txt": "Use lookup. {{/* lookup */}}",
        }
    )
    apis = ("a.io/v1/B", "policy/v1", '"bad')
    inputs = RenderInput({"gone": None, "text": "yes"}, "v1.31.2", apis, True)
    rendered = chart.render(inputs, options)
    assert [(each.obj["metadata"]["name"], each.file) for each in rendered.manifests] == [
        ("crd-1", "crds/two.yaml"),
        ("crd-2", "crds/two.yaml"),
        ("a", "templates/facts.yaml"),
        ("listed", "templates/list.yaml"),
        ("b", "templates/hook.yaml"),
    ]
    assert rendered.manifests[2].obj["data"] == {
        "release": "web shop true",
        "version": "v1.31.2",
        "has": True,
        "served": True,
        "removed": False,
        "values": {"kept": 1, "text": "yes"},
        "dns": "x0",
    }
    assert rendered.manifests[4].obj["metadata"]["annotations"] == {"helm.sh/hook": "pre-install"}
    assert (chart.name, chart.version) == ("app", "1.0.0")
    assert chart.warnings[0].startswith("`lookup` in templates/facts.yaml finds nothing")
    assert "'crd-install'" in rendered.warnings[0]


def test_patches_reach_hooks_and_crds_and_keep_the_order(load, options):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}
    chart = load(
        {
            "crds/crd.yaml": config_map("z", k="crd"),
            "templates/a.yaml": config_map("twin", "pre-install", k="one") + config_map("gone"),
            "templates/b.yaml": config_map("twin", "pre-upgrade", k="two"),
            "templates/pod.yaml": pod | {"spec": {"containers": [{"name": "c", "image": "web"}]}},
        }
    )
    patches = [
        {"patch": "$patch: delete\n" + config_map("gone").removeprefix("---\n")},
        *(
            {"target": target, "patch": json.dumps([{"op": "add", "path": path, "value": value}])}
            for target, path, value in (
                ({"kind": "ConfigMap"}, "/data/new", "yes"),
                ({"name": "z"}, "/metadata/name", "renamed"),
                ({"kind": "Pod"}, "/metadata/annotations", {"x": "y"}),
            )
        ),
    ]
    images, common = [{"name": "web", "newTag": "2"}], {"labels": {"team": "a"}}
    recipe = Recipe.parse(
        {"patches": patches, "images": images, "commonMetadata": common, "targetNamespace": "no"}
    )
    options = options._replace(recipe=recipe)
    crd, pod, *twins = manifests = chart.render(given(), options).manifests
    assert [Path(each.file).stem for each in manifests] == ["crd", "pod", "a", "b"]
    assert crd.obj["metadata"] == {"name": "renamed", "labels": {"team": "a"}}
    assert pod.obj["spec"]["containers"][0]["image"] == "web:2"
    assert [each.obj["data"] for each in twins] == [{"k": k, "new": "yes"} for k in ("one", "two")]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("\n{{ .Values.a.b }}", "templates/a.yaml:2: at <.Values.a.b>: nil pointer"),
        ("{{ nope }}", 'templates/a.yaml:1: function "nope" not defined'),
        ('{{ env "HOME" }}', 'function "env" not defined'),
        ('{{ include "inner" . }}', "templates/_h.tpl:1: at <.Values.x.y>: nil pointer"),
        ('{{ required "set \\"a\\"" .Values.a }}', 'templates/a.yaml:1: set "a"'),
        ('{{ fail (print .Values.word " " .Values.pin) }}', "templates/a.yaml:1: *** ***"),
        ("{{ semverCompare (upper .Values.word) `1` }}", "error calling semverCompare"),
        ("{{ range (upper .Values.word) }}{{ end }}", "can't iterate over ***"),
        ("{{ tpl .Values.broken . }}", "templates/a.yaml:1: at <tpl .Values.broken .>"),
        ("{{ tpl .Values.failing . }}", "templates/a.yaml:1: at <tpl .Values.failing .>"),
        ("a: *{{ upper .Values.word }}", "templates/a.yaml: renders no valid object"),
        ("a: {{ .Values.word }}", "templates/a.yaml: what it renders has no apiVersion"),
    ],
)
def test_an_error_names_the_template_and_no_value(load, options, tmp_path, template, expected):
    inner = '{{ define "inner" }}{{ .Values.x.y }}{{ end }}'
    chart = load({"templates/a.yaml": template, "templates/_h.tpl": inner})
    values = {"word": "hunter2", "pin": 73737373}
    values |= {"broken": "a {{ hunter3 }}", "failing": "a {{ .Values.hunter4.b }}"}
    with pytest.raises(InvalidError) as caught:
        chart.render(given(values), options)
    assert expected in str(caught.value)
    assert not any(each in str(caught.value).lower() for each in ("hunter", "737", str(tmp_path)))


async def test_a_schema_is_checked_but_its_references_are_not_followed(load, options, tmp_path):
    (tmp_path / "refuse.json").write_text("false")
    async with chart_server() as server:
        file = {"$ref": (tmp_path / "refuse.json").as_uri()}
        inverted = json.dumps({"not": {"$dynamicRef": f"{server.url}/a.json"}})
        inner = package("inner", "1.0.0", {"values.schema.json": json.dumps(file)})
        files = {"charts/inner.tgz": inner, "values.schema.json": inverted}
        schema = {
            "$schema": f"{server.url}/meta.json",
            "$defs": {"word": {"pattern": "^a$"}},
            "properties": {"far": file, "word": {"$ref": "#/$defs/word"}},
        }
        chart = load(
            {
                "values.schema.json": "\ufeff" + json.dumps(schema),
                "charts/sub.tgz": package("sub", "1.0.0", files),
            }
        )
    # The server has gone, so a reference that is followed fails the render.
    chart.render(given({"far": 1}), options)
    assert [each.split()[0] for each in chart.warnings] == [
        "charts/sub.tgz/charts/inner.tgz/values.schema.json",
        "charts/sub.tgz/values.schema.json",
        "values.schema.json",
    ]
    with pytest.raises(InvalidError, match=r"at '/word': does not match pattern$"):
        chart.render(given({"word": "hunter2"}), options)


def test_dependencies_links_ignored_files_and_values_files(load, options):
    dependency = "dependencies: [{name: lib, version: 1.x, repository: 'file://../lib', alias: b}]"
    chart = load(
        {
            "Chart.yaml": METADATA + dependency,
            ".helmignore": "*.bak\n",
            "dangling.bak": Path("nowhere"),
            "linked": Path("../prod.yaml"),
            "values.yaml": "unlisted: 1",
            "small.yaml": "b: {size: small, zone: a}",
            "templates/a.yaml": config_map(
                k="{{ .Files.Get `linked` | len }}{{ .Values.unlisted }}"
            ),
            "../prod.yaml": "b: {size: big}",
            "../lib/Chart.yaml": METADATA.replace("app", "lib"),
            "../lib/templates/b.yaml": config_map("b", k="{{ .Values.size }} {{ .Values.zone }}"),
        },
        values_files=["small.yaml", "./prod.yaml"],
    )
    rendered = chart.render(given(), options)
    assert data_of(rendered) == [{"k": "big a"}, {"k": 14}]
    assert rendered.manifests[0].file == "charts/b/templates/b.yaml"


def depending(repository):
    return {"Chart.yaml": f"{METADATA}dependencies: [{{name: db, repository: '{repository}'}}]"}


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        ({}, {"path": "nope"}, "spec.chart.path: 'nope' does not exist"),
        ({}, {"path": "."}, "spec.chart.path: 'Chart.yaml' does not exist"),
        ({"../b/Chart.yaml": METADATA}, {"path": None}, "spec.chart.path: .* holds 2"),
        ({}, {"values_files": ["../../outside"]}, "spec.chart.valuesFiles: .* does not exist"),
        ({"link": Path("../../outside")}, {}, "does not exist within the source"),
        ({"loop": Path()}, {}, "does not exist|over 100 parts"),
        (depending("https://charts.invalid"), {}, "'db' is not in charts/.*helm dependency build"),
        (depending("file://../.."), {}, "'db': .* does not exist within the source"),
        (depending("file://."), {}, "'db' .* itself"),
        ({"charts/a.tgz": b"nonsense"}, {}, "charts/a.tgz: .*cannot be unpacked"),
        ({"big": b"0" * (5 * 2**20 + 1)}, {}, "big: must be a file of up to 5 MiB"),
        ({"values.schema.json": "{"}, {}, "values.schema.json: line 1"),
    ],
)
def test_a_bad_chart_is_refused(load, tmp_path, files, arguments, expected):
    (tmp_path / "outside").write_text("a: 1")
    with pytest.raises(InvalidError, match=expected):
        load(files, **arguments)


def test_limits_count_unpacked_subcharts_and_objects(load, options, monkeypatch):
    monkeypatch.setattr(staging, "LARGEST_SOURCE", 10_000)
    with pytest.raises(InvalidError, match="the chart and its subcharts have over"):
        load({f"charts/{n}.tgz": package(n, "1.0.0", {"zeros": "0" * 6000}) for n in "ab"})
    chart = load({"templates/a.yaml": config_map("a") + config_map("b")})
    for limit in ("MOST_OBJECTS", "LARGEST_BUILD"):
        with monkeypatch.context() as patch:
            patch.setattr(render, limit, 1)
            with pytest.raises(InvalidError, match="renders over 32 MiB or 5000 objects"):
                chart.render(given(), options)


async def test_what_helm_packages_renders_within_a_workers_limits(options, tmp_path):
    greedy = "{{ if .Values.greedy }}{{ repeat 2000000000 `a` }}{{ end }}"
    files = {"Chart.yaml": METADATA, "templates/a.yaml": config_map(k=f"v{greedy}")}
    write(tmp_path / "app", files)
    await run_helm("package", tmp_path / "app", "--destination", tmp_path)
    unpack(tmp_path / "app-1.0.0.tgz", tmp_path / "source")
    chart = Chart.load(Tree(tmp_path / "source", filtered=True), None, tmp_path)
    limited = tmp_path / "helm"
    limit = f"ulimit -d {programs.MOST_MEMORY // 1024}"
    limited.write_text(f'#!/bin/sh\n{limit}\nexec {options.helm} "$@"')
    limited.chmod(0o700)
    options = options._replace(helm=str(limited))
    assert data_of(chart.render(given(), options)) == [{"k": "v"}]
    with pytest.raises(InvalidError, match=r"^the chart needs too much memory"):
        chart.render(given({"greedy": True}), options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Release={{ .Release.Name }} {{ $.Release.Namespace }}" {{ toYaml $.Values }}', ""),
        ("{{ .Capabilities.KubeVersion.Minor }}", "kube_version"),
        ("{{ $.Capabilities.APIVersions.Has `a` }}", "api_versions"),
        ("{{ toYaml .Capabilities }}", "kube_version api_versions"),
        ("{{ .Release.IsInstall }}", "is_upgrade"),
        ('{{ index . "Release" }}', "is_upgrade"),
        ("{{ toJson $ }}", "kube_version api_versions is_upgrade"),
    ],
)
def test_what_a_template_reads(text, expected):
    assert [k for k, v in templates.reads([text])._asdict().items() if v] == expected.split()


def test_subcharts_values_and_metadata_read_too(load):
    assert load({"README.md": "{{ .Capabilities }}"}).reads({}) == (False, False, False)
    sub = package("sub", "1.0.0", {"values.yaml": "a: '{{ .Release.IsUpgrade }}'"})
    chart = load({"Chart.yaml": METADATA + "kubeVersion: '>1.20'", "charts/sub.tgz": sub})
    assert chart.reads({}) == (True, False, True)
    assert chart.reads({"a": ["{{ .Capabilities.APIVersions }}"]}) == (True, True, True)


def test_chance_and_the_clock_are_refused_by_field(load, options):
    fields = config_map(
        fixed="same",
        year="{{ now.Year }}",
        day='{{ now | date "Mon" }}',
        word="w{{ randAlphaNum 20 }}",
        id="{{ uuidv4 }}",
        hash='{{ htpasswd "a" "b" | quote }}',
    )
    named = config_map("n{{ randAlphaNum 20 }}", "test,post-install")
    chart = load({"templates/a.yaml": fields, "templates/b.yaml": named})
    with pytest.raises(InvalidError) as caught:
        chart.check_repeatable(given(), chart.render(given(), options), options)
    assert str(caught.value).startswith(
        "the chart renders differently each time: "
        "ConfigMap a in templates/a.yaml (data.year, data.day, data.word, data.id, data.hash), "
        "ConfigMap in templates/b.yaml (metadata.name). "
    )


def test_the_clock_in_a_value_is_refused(load, options):
    chart = load({"templates/a.yaml": config_map(k="{{ tpl .Values.at . }}")})
    inputs = given({"at": "{{ now | unixEpoch }}"})
    with pytest.raises(InvalidError, match=r"\(data.k\)"):
        chart.check_repeatable(inputs, chart.render(inputs, options), options)


def test_what_is_never_delivered_may_differ(load, options):
    hooks = ("test-success", "pre-delete, post-rollback")
    text = "".join(config_map("n{{ randAlphaNum 9 | lower }}", hook) for hook in hooks)
    text += config_map("gone", k="{{ now | quote }}")
    text += config_map("alert", k="now {{ `{{ now }}` }} {{ .Values.now }}{{/* now */}}")
    delete = {"target": {"name": "gone"}, "patch": "{$patch: delete, kind: A, metadata: {name: a}}"}
    options = options._replace(recipe=Recipe.parse({"patches": [delete]}))
    chart = load({"templates/a.yaml": text})
    first = chart.render(given(), options)
    assert len(first.manifests) == 3
    chart.check_repeatable(given(), first, options)
