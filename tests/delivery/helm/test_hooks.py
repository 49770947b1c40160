import json
import tempfile
from functools import partial
from pathlib import Path

import orjson
import pytest

from e2e.harness.delivery import config_map, deployment
from e2e.harness.helm import write_chart
from e2e.harness.templates import job
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.helm import hooks
from kubefed_py.delivery.helm.build import ChartRequest, build, has_same_releases
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.delivery.helm.releases import ChartRelease, History, stored
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.objects import Key
from kubefed_py.sandbox import binaries

INSTALL, UPGRADE = ChartRelease(1, "a"), ChartRelease(2, "b")
ALWAYS = "pre-install,pre-upgrade,post-install,post-upgrade"


def hook(name, events, kind="Job", **annotations):
    own = {f"helm.sh/hook-{k.replace('_', '-')}": str(v) for k, v in annotations.items()}
    metadata = {"name": name, "annotations": {"helm.sh/hook": events, **own}}
    body = {"Job": job(), "Pod": job()["spec"]["template"]}.get(kind, {})
    version = "batch/v1" if kind == "Job" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def ordered(objects, release, crds=(), waits=True):
    files = [Manifest(o, "templates/a") for o in objects] + [Manifest(o, "crds/a") for o in crds]
    order = hooks.HookOrder(waits)
    given = order.add(hooks.of_release(files, release))
    return order.steps([Built(each.obj, [], [], [], []) for each in given], "1")


def steps(built):
    """Spell the order, with a `!` after what must be healthy."""
    found = {}
    for each in sorted(built, key=lambda each: (each.step.number, each.obj["metadata"]["name"])):
        name = each.obj["metadata"]["name"] + "!" * each.step.is_awaited
        found.setdefault(each.step.number, []).append(name)
    return " ".join("+".join(each) for each in found.values())


@pytest.mark.parametrize(
    ("objects", "install", "upgrade"),
    [
        pytest.param(
            [hook("a", "pre-install", weight=10), hook("b", " Pre-Install", weight="-2")],
            "b! a! web!",
            None,
            id="weights are numbers",
        ),
        pytest.param(
            [hook("b", "pre-upgrade", "Pod", weight="x"), hook("a", "pre-upgrade")],
            None,
            "a! b! web!",
            id="then names",
        ),
        pytest.param(
            [hook("a", ALWAYS), hook("z", ALWAYS, "PersistentVolumeClaim")],
            "z a! web! a-post!",
            "z a! web! a-post!",
            id="a Job runs before and after, and what it mounts need only exist",
        ),
        pytest.param(
            [hook("a", "post-install,pre-upgrade"), config_map("c")],
            "c+web! a-post!",
            "a! c+web!",
            id="no object has two places",
        ),
        pytest.param(
            [
                hook("a", "pre-install", "Secret"),
                hook("b", "pre-install", "Secret", delete_policy="hook-succeeded"),
                hook("c", "pre-upgrade", "Secret"),
            ],
            "a+b web!",
            "a+c web!",
            id="what Helm would leave stays",
        ),
        pytest.param(
            [hook("c", "pre-install", "ConfigMap"), config_map("c")],
            "c web!",
            "c web!",
            id="both a hook and an object",
        ),
    ],
)
def test_order(objects, install, upgrade):
    for release, expected in ((INSTALL, install), (UPGRADE, upgrade)):
        built = ordered([*objects, deployment("web", "nginx")], release)
        assert steps(built) == expected if expected else [each.step for each in built] == [None]


def test_crds_come_first_and_a_namespace_waits_for_nothing():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}}
    crd, first, *rest = ordered([namespace, hook("a", ALWAYS)], INSTALL, [config_map("crd")])
    assert (first.step, steps([crd, *rest])) == (None, "crd a! a-post!")


def test_too_long_a_chain_is_refused():
    jobs = [hook(f"j{n}", "pre-install") for n in range(32)]
    assert ordered(jobs[:31], INSTALL)
    with pytest.raises(InvalidError, match="chain of over 30"):
        ordered(jobs, INSTALL)


@pytest.mark.parametrize("kind", ["Job", "Pod"])
def test_equal_values_in_a_later_release_give_a_run_another_spec(kind):
    one, other = (
        ordered([hook("a", "pre-upgrade", kind)], ChartRelease(n, "a"))[0] for n in (2, 4)
    )
    assert one.obj["spec"] != other.obj["spec"]


def test_without_wait_a_post_hook_does_not_wait_for_health():
    objects = [hook("migrate", "post-install"), deployment("web", "nginx")]
    assert steps(ordered(objects, INSTALL, waits=False)) == "web migrate!"


def delivered(runs=None, members="m"):
    annotations = {"kubefed.io/members": members}
    if runs:
        annotations["kubefed.io/runs"] = json.dumps({"m": f"hash uid time {runs}"})
    spec = {"template": hook("a", ALWAYS), "batch": {"id": "1"}, "renderedFor": {"present": ["m"]}}
    return {"kind": "FederatedJob", "metadata": {"annotations": annotations}, "spec": spec}


def shown(entry):
    return {"kind": "FederatedJob", "spec": {}, "status": {"clusters": [{"name": "m", **entry}]}}


@pytest.mark.parametrize(
    ("last", "objects", "digest", "revision"),
    [
        pytest.param(None, [], "a", 1, id="new"),
        pytest.param(
            None, [shown({"status": "WaitingForRender"})], "a", 1, id="it has only waited"
        ),
        pytest.param(None, [shown({})], "a", 2, id="only status knows of its copy"),
        pytest.param(INSTALL, [delivered("Complete")], "a", 1, id="installed and unchanged"),
        pytest.param(INSTALL, [delivered("Complete")], "b", 2, id="installed and changed"),
        pytest.param(INSTALL, [delivered("Complete"), delivered()], "b", 1, id="a hook is due"),
        pytest.param(INSTALL, [delivered("Failed")], "b", 1, id="a hook has failed"),
        pytest.param(INSTALL, [delivered("Failed earlier")], "b", 2, id="it had once completed"),
        pytest.param(UPGRADE, [delivered("Failed")], "a", 3, id="a failed upgrade"),
        pytest.param(None, [delivered("Failed")], "a", 2, id="status is lost"),
        pytest.param(UPGRADE, [], "b", 2, id="status is restored before the objects"),
        pytest.param(UPGRADE, [delivered("Complete", "x")], "b", 1, id="it had left"),
    ],
)
def test_a_members_release(last, objects, digest, revision):
    history = History.of({"memberReleases": stored({"m": last})} if last else {}, objects)
    assert History.read(history.to_json()).release("m", digest) == ChartRelease(revision, digest)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        pytest.param(History(), True, id="not yet written"),
        pytest.param(History({"m": INSTALL}, ["m"]), True, id="delivered"),
        pytest.param(
            History({"m": ChartRelease(1, "z")}, ["m"]), False, id="an earlier try ended well"
        ),
    ],
)
def test_when_the_build_of_an_install_still_holds(history, expected):
    spec = HelmReleaseSpec.parse({"chart": {}, "placement": {}})
    request = ChartRequest(spec, Key("a", "b"), [], [ChartMember("m", {}, None, ())], history)
    assert has_same_releases(request, stored({"m": INSTALL})) == expected


@pytest.fixture
async def built(tmp_path, kustomize):
    helm = str(await binaries.helm(print))

    def built(objects, spec=None, texts=(), version="v1.34.0", **more):
        folder = write_chart(Path(tempfile.mkdtemp(dir=tmp_path)), objects)
        usual = {"chart": {"git": {"url": "https://a/b"}, "path": "."}, "placement": {}}
        members = [ChartMember(name, {}, version, ("v1",)) for name in ("new", "old")]
        parsed = HelmReleaseSpec.parse(usual | (spec or {}))
        request = ChartRequest(parsed, Key("shop", "web"), texts, members, **more)
        sent = orjson.loads(orjson.dumps(request.to_json(), default=tuple))
        return build(Tree(folder, filtered=True), ChartRequest.read(sent), helm, kustomize)

    return built


def test_a_fleet_has_installs_and_upgrades_in_one_order(built):
    generated = hook("", "pre-upgrade")
    generated["metadata"] |= {"name": None, "generateName": "migrate-"}
    objects = [
        hook("seed-{{ .Release.Revision }}", "pre-install"),
        generated,
        hook("check", "test"),
        config_map("a", {"namespace": "other"}, upgrade="{{ .Release.IsUpgrade }}"),
        hook("done", "post-install,post-upgrade"),
    ]
    images = [{"name": "nginx", "newTag": "2"}]
    made = built(objects, {"alreadyInstalled": {"clusters": [{"name": "old"}]}, "images": images})
    assert [each.split(":")[0] for each in made.warnings] == ["Job check is skipped"]
    assert [(r["members"], r["revision"]) for r in made.releases] == [(["new"], 1), (["old"], 2)]
    compiled = Compiler(partial(enabled_type, DEFAULT_TYPES), {}).compile(made.objects)
    a, done, migrate, seed = (obj["spec"] for _, obj in sorted(compiled.items(), key=by_name))
    assert [each["renderedFor"]["present"] for each in (seed, migrate)] == [["new"], ["old"]]
    assert a["overrides"][0]["clusterOverrides"][0]["value"] == "true"
    assert a["dependsOn"][1] == {"kind": "FederatedJob", "name": "seed-1", "namespace": "shop"}
    assert done["dependsOn"][2]["waitFor"] == "Propagation"
    assert a["batch"] == seed["batch"] == {"id": a["batch"]["id"], "namespaces": ["other", "shop"]}


@pytest.mark.parametrize(
    ("obj", "rendered"),
    [
        pytest.param(hook("a", "pre-install,pre-upgrade"), ["new"], id="a hook"),
        pytest.param(config_map("a", v="{{ .Release.IsInstall }}"), ["new"], id="it asks"),
        pytest.param(config_map("a"), ["new", "old"], id="it cannot matter"),
    ],
)
def test_a_member_that_was_not_asked_waits_only_if_that_matters(built, obj, rendered):
    made = built([obj], unasked=["old"])
    assert made.objects[0].spec["renderedFor"] == {"present": rendered}
    assert [each["members"] for each in made.releases] == [rendered]


@pytest.mark.parametrize(
    ("tag", "revision", "jobs"),
    [("{{ .Capabilities.KubeVersion.Minor }}", 2, []), ("1", 1, ["seed"])],
)
def test_a_members_upgrade_that_changes_a_hook_is_a_new_release(built, tag, revision, jobs):
    seed = hook("seed", "pre-install")
    seed["spec"]["template"]["spec"]["containers"][0]["image"] = f"kubectl:{tag}"
    objects = [seed, config_map("a", version="{{ .Capabilities.KubeVersion.Minor }}")]
    history = History.of({"memberReleases": built(objects).releases}, [])
    made = built(objects, version="v1.35.0", history=history)
    assert [each["revision"] for each in made.releases] == [revision]
    assert [b.obj["metadata"]["name"] for b in made.objects if b.obj["kind"] == "Job"] == jobs


def by_name(item):
    return item[0].key.name


def test_a_digest_of_a_secrets_value_needs_the_secrets_uid(built):
    def digest(value, *salts):
        spec = {"valuesFrom": [{"kind": "Secret", "name": "s"}]}
        return built([config_map("a")], spec, [f"a: {value}"], salts=salts).releases[0]["digest"]

    assert len({digest(1, "uid"), digest(2, "uid"), digest(1, "other")}) == 3
    assert digest(1) == digest(2)
