"""A FleetHelmRelease as the input of `build`, `render` and `validate`, with no cluster."""

import asyncio
import json

import pytest

from e2e.harness.chartservers import BASIC, LOGIN, chart_server, package
from e2e.harness.delivery import config_map
from e2e.harness.gitserver import write
from kubefed_py.delivery.models import HELM_RELEASES
from kubefed_py.objects import Key

FILES = {
    "values.yaml": "size: small\nwhere: nowhere\n",
    "templates/app.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data:
  size: {{ .Values.size }}
  where: {{ .Values.where }}
  minor: "{{ .Capabilities.KubeVersion.Minor }}"
  widgets: "{{ .Capabilities.APIVersions.Has "example.com/v1" }}"
{{- if .Values.refuse }}{{ fail (print "will not take " .Values.refuse) }}{{ end }}
{{- if eq .Values.size "large" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}
{{- end }}
""",
}
IN_GIT = {"git": {"url": "https://git.example.com/fleet"}, "path": "charts/app"}
# Only ever given together with a local chart, so it is never asked.
IN_REPOSITORY = {"repository": "https://charts.invalid", "name": "app"}
BY_REGION = {
    "values": {"where": "${cluster.labels.region}"},
    "overrides": [{"clusterName": "east", "values": {"size": "large"}}],
}
FROM_SECRET = {"valuesFrom": [{"kind": "Secret", "name": "given"}]}


def cluster(name, **status):
    head = {"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedCluster"}
    obj = {**head, "metadata": {"name": name, "labels": {"region": name[0]}}}
    return obj | ({"status": status} if status else {})


FLEET = [
    cluster("east", kubernetesVersion="v1.31.2", apiVersions=["v1", "example.com/v1"]),
    cluster("west", kubernetesVersion="v1.33.0", apiVersions=["v1"]),
]


def release(chart=IN_GIT, **spec):
    usual = {"chart": chart, "placement": {"clusterSelector": {}}}
    return HELM_RELEASES.manifest(Key("shop", "web"), spec=usual | spec)


def secret(name="given", **data):
    return {**config_map(name), "kind": "Secret", "stringData": data}


def stream(*objects):
    return json.dumps(objects)


def data_in(rendered):
    return {
        (member, copy["metadata"]["name"]): copy.get("data")
        for member, copies in json.loads(rendered).items()
        for copy in copies
    }


@pytest.fixture
def checkout(tmp_path):
    files = {"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}", **FILES}
    write(tmp_path / "checkout", {f"charts/app/{name}": text for name, text in files.items()})
    return tmp_path / "checkout"


def test_a_build_renders_as_the_release_itself_does(kubefedctl, checkout):
    given = stream(release(**BY_REGION), *FLEET)
    code, built, err = kubefedctl("build", checkout, "-f-", stdin=given)
    assert (code, err) == (0, "")
    assert '"objects": 2, "owner": "FleetHelmRelease shop/web"' in built.splitlines()[0]
    write(checkout, {"fleet.yaml": FLEET})
    piped = kubefedctl("render", "-f-", "-f", checkout / "fleet.yaml", "-ojson", stdin=built)[1]
    assert data_in(piped) == {
        ("east", "web"): {"size": "large", "where": "e", "minor": "31", "widgets": "true"},
        ("east", "extra"): None,
        ("west", "web"): {"size": "small", "where": "w", "minor": "33", "widgets": "false"},
    }
    code, out, err = kubefedctl("render", "-f-", "--source-root", checkout, "-ojson", stdin=given)
    assert (code, json.loads(out), "warning" in err) == (0, json.loads(piped), False)


def test_members_values_reach_a_chart_and_with_no_member_its_default_stays(kubefedctl, checkout):
    app = release(values={"size": "${cluster.values.size}", "where": "at-${cluster.values.a.b}"})
    east = FLEET[0] | {"spec": {"values": {"size": "large", "a": {"b": 1}}}}
    given = stream(app, east)
    _, out, _ = kubefedctl("render", "-f-", "--source-root", checkout, "-ojson", stdin=given)
    assert data_in(out)["east", "web"].items() >= {"size": "large", "where": "at-1"}.items()
    code, built, _ = kubefedctl("build", checkout, "-f-", stdin=stream(app))
    assert (code, "size: small" in built, "where: at-example" in built) == (0, True, True)


async def test_a_chart_is_fetched_or_a_local_one_stands_in(kubefedctl, checkout, tmp_path):
    (archive := tmp_path / "app.tgz").write_bytes(package("app", "1.0.0", FILES))

    def build(chart, *path, login=()):
        given = stream(release(chart), FLEET[0], *login)
        return asyncio.to_thread(kubefedctl, "build", *path, "-f-", stdin=given)

    async with chart_server() as server:
        server.publish("app", "1.0.0", FILES)
        server.authorization = BASIC
        chart = {"repository": server.url, "name": "app", "secretRef": {"name": "login"}}
        fetched = await build(chart, login=[secret("login", **LOGIN)])
        assert "size: small" in fetched[1]
        assert "Secret shop/login is not in the files" in (await build(chart))[2]
        server.requests.clear()
        assert await build(chart, archive) == fetched
        assert await build(chart, checkout / "charts/app") == fetched
        assert not server.requests
    assert await build(IN_GIT, checkout / "charts/app") == fetched
    assert sorted(each.name for each in tmp_path.iterdir()) == ["app.tgz", "checkout"]


def test_what_is_assumed_of_members_is_said(kubefedctl, checkout):
    code, built, err = kubefedctl("build", checkout, "-f-", stdin=stream(release(**BY_REGION)))
    assert (code, "is rendered once, for a member whose name and labels" in err) == (0, True)
    write(checkout, {"fleet.yaml": FLEET})
    piped = kubefedctl("render", "-f-", "-f", checkout / "fleet.yaml", "-ojson", stdin=built)[1]
    assert {at: data["where"] for at, data in data_in(piped).items()} == {
        ("east", "web"): "example",
        ("west", "web"): "example",
    }
    given = stream(release(), cluster("new"), cluster("old", kubernetesVersion="v1.29.0"))
    code, _, err = kubefedctl("build", checkout, "-f-", stdin=given)
    assert (code, "default version for new;" in err) == (0, True)
    assert "the files lack status.apiVersions of new, old;" in err


def test_secret_values_are_masked(kubefedctl, checkout):
    def render(values, *flags):
        given = stream(release(**FROM_SECRET), secret(**{"values.yaml": values}), FLEET[0])
        return kubefedctl("render", "-f-", "--source-root", checkout, *flags, stdin=given)

    code, out, err = render("where: hunter2")
    assert (code, "hunter2" in out + err, "skipped" in err) == (0, False, False)
    assert "where: hunter2" in render("where: hunter2", "--show-secrets")[1]
    code, _, err = render("refuse: hunter2")
    assert (code, "will not take ***" in err) == (255, True)


def test_validate_finds_a_charts_mistake_with_no_member(kubefedctl, checkout):
    write(checkout, {"fleet.yaml": release(values={"where": "${cluster.name}", "size": "[1]"})})
    flags = "-f", checkout / "fleet.yaml", "--source-root", checkout
    code, out, _ = kubefedctl("validate", "--offline", *flags)
    assert (code, "fleet.yaml:8: " in out, "data.size: must be a string" in out) == (
        255,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("objects", "path", "message"),
    [
        ([release()], None, "spec.chart: is in Git or in a Flux source; give the PATH"),
        ([release()], "charts", "spec.chart.path: 'charts/app' is no folder in"),
        ([release(IN_REPOSITORY)], "charts", "has no Chart.yaml; name the chart's folder"),
        ([release(IN_REPOSITORY)], "none", "does not exist; name a chart's folder or archive"),
        ([release(), release()], ".", "one FleetKustomization or FleetHelmRelease, not 2"),
        ([release() | {"metadata": {"name": "A b"}}], ".", "A b: metadata.name: "),
        ([release(value={})], ".", "spec.value: is no field of a FleetHelmRelease"),
        ([release(**FROM_SECRET), secret(a="b")], ".", "Secret given has no key values.yaml"),
        ([release(**FROM_SECRET), secret() | {"sops": {"mac": "a"}}], ".", "given is encrypted"),
        ([release(), cluster("a", kubernetesVersion=1.3)], ".", "status.kubernetesVersion: must"),
        ([release(), cluster("a") | {"apiVersion": "v1"}], ".", "must be core.kubefed.io/v1beta1"),
        ([config_map("a")], None, "give the PATH of a folder to build, or a FleetHelmRelease"),
    ],
)
def test_a_mistake_is_named(kubefedctl, checkout, objects, path, message):
    where = [checkout / path] if path else []
    code, out, err = kubefedctl("build", *where, "-f-", stdin=stream(*objects))
    assert (code, out) == (255, "")
    assert message in err


def test_fluxs_helmrelease_in_a_folder_is_an_ordinary_object(kubefedctl, tmp_path):
    head = {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease"}
    write(tmp_path, {"a.yaml": {**head, "metadata": {"name": "a"}, "spec": {"interval": "1m"}}})
    (built,) = json.loads(kubefedctl("build", tmp_path, "-ojson")[1])["items"]
    assert (built["kind"], built["spec"]["template"]["spec"]) == (
        "FederatedHelmRelease",
        {"interval": "1m"},
    )
