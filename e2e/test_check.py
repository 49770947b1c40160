"""The check of a pull request, against what the controller does once that is merged."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from e2e.harness.commands import run
from e2e.harness.custom import definition
from e2e.harness.delivery import ACCOUNT, binding, config_map, tenant_in
from e2e.harness.federated import KINDS, on, override
from e2e.harness.fleet import system
from e2e.harness.gitserver import write
from e2e.harness.templates import data, workload
from e2e.harness.waiting import eventually
from kubefed_py.admin.plane import connect
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.kube.builtin import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    ROLE_BINDINGS,
    ROLES,
    SECRETS,
)
from kubefed_py.objects import Key, Resource
from kubefed_py.preview import stored

MANUAL = Path(__file__).parents[1] / "docs/preview.md"
WORD = "marked-value"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


@pytest.fixture
async def delivers_crds(fleet, tenant):
    host, key = fleet.host, Key("", tenant.namespace)
    await fleet.kubefedctl("enable", CRDS.name)
    rule = {"apiGroups": [names.TYPES_GROUP], "resources": ["*"], "verbs": ["*"]}
    await host.create(CLUSTER_ROLES, CLUSTER_ROLES.manifest(key, rules=[rule]))
    bound = binding(CLUSTER_ROLE_BINDINGS, key, key.name, tenant.key(ACCOUNT))
    await host.create(CLUSTER_ROLE_BINDINGS, bound)
    yield
    while tenant.created:
        await tenant.created.pop().delete()
    await fleet.kubefedctl("disable", CRDS.name, "--delete-crd")
    for resource in (CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES):
        await host.delete(resource, key)


async def as_file(kustomization, **edits):
    spec = (await kustomization.get())["spec"] | edits
    return KUSTOMIZATIONS.manifest(kustomization.key, spec=spec)


async def diff(fleet, *flags, stdin=""):
    result = await fleet.kubefedctl("diff", "-ojson", *flags, stdin=stdin, check=False)
    assert result.out, result.err
    return result, json.loads(result.out)["changes"]


def effects(changes):
    return {(c["name"], m): c["effect"] for c in changes for m in c["clusters"] or ["host"]}


async def test_what_the_check_prints_is_what_then_happens(fleet, namespace, tenant):
    members = fleet.members[:2]
    files = {f"a/{name}.yaml": config_map(name, v="1") for name in ("kept", "edited", "moved")}
    repository = await tenant.git.repository(files | {"b/other.yaml": config_map("other", v="1")})
    await repository.git("remote", "add", "origin", repository.url)
    both = [
        await tenant.create(name, repository, path=name, placement=on(*members), wait=True)
        for name in "ab"
    ]
    path = repository.folder / "fleet.yaml"
    write(repository.folder, {"fleet.yaml": [await as_file(each) for each in both]})

    async def copies():
        return {
            (obj["metadata"]["name"], member.name): (obj["metadata"]["uid"], obj["data"]["v"])
            for member in fleet.members
            for obj in await member.items(CONFIG_MAPS, namespace, "kubefed.io/managed=true")
        }

    for each in both:
        await each.reports()
    commits = [
        {"a/new.yaml": config_map("new", v="1"), "a/edited.yaml": config_map("edited", v="2")},
        {"a/moved.yaml": None, "b/moved.yaml": config_map("moved", v="2"), "a/new.yaml": None},
    ]
    for commit in commits:
        before = await copies()
        write(repository.folder, commit)
        result, changes = await diff(fleet, "-f", path)
        assert (result.code, "warning" in result.err) == (1, False), result.err
        revision = await repository.commit({})
        for each in both:
            await each.request()
        for each in both:
            await each.reports(saying=revision)
        after = await copies()
        happened = {at: ("created", after[at][1]) for at in after.keys() - before.keys()}
        happened |= dict.fromkeys(before.keys() - after.keys(), ("removed", None))
        for at in after.keys() & before.keys():
            assert after[at][0] == before[at][0]
            happened |= {at: ("changed", after[at][1])} if after[at] != before[at] else {}
        assert happened == {
            (c["name"], member): (c["effect"], c["fields"][0]["after"] if c["fields"] else None)
            for c in changes
            for member in c["clusters"]
        }
    assert effects(changes)["new", "host"] == "pruned"
    assert (await diff(fleet, "-f", path))[0].code == 0

    write(repository.folder, {"a/kept.yaml": None, "a.yaml": await as_file(both[0])})
    build = "build", repository.folder, "-f", repository.folder / "a.yaml"
    built = (await fleet.kubefedctl(*build)).out
    _, changes = await diff(fleet, "-f-", stdin=built)
    assert effects(changes) == {("kept", m.name): "removed" for m in members} | {
        ("kept", "host"): "pruned"
    }
    part = built.replace('"objects": 1', '"objects": 2')
    for subset in (part, yaml.safe_dump_all(yaml.safe_load_all(built))):
        assert (await diff(fleet, "-f-", stdin=subset))[1] == []

    empty = await as_file(both[0], allowEmpty=True)
    write(repository.folder, {"a/edited.yaml": None, "a.yaml": empty})
    _, changes = await diff(fleet, "-f-", stdin=(await fleet.kubefedctl(*build)).out)
    assert {c["name"] for c in changes if c["effect"] == "pruned"} == {"kept", "edited"}

    write(repository.folder, {"a/other.yaml": config_map("other")})
    result, changes = await diff(fleet, "-f", repository.folder / "a.yaml")
    assert (result.code, changes) == (255, [])
    assert f"belongs to FleetKustomization {namespace}/b" in result.err
    unread = await as_file(both[1], postBuild={"substituteFrom": [{"kind": "Secret", "name": "x"}]})
    write(repository.folder, {"b.yaml": unread})
    result, _ = await diff(fleet, *(f"-f{repository.folder / name}.yaml" for name in "ab"))
    assert (result.code, "Conflict" in result.err) == (255, False), result.err
    assert f"Secret {namespace}/x is neither" in result.err

    by_hand = await fleet.create("ConfigMap", tenant.key("own"), placement=on(members[0]))
    await by_hand.propagated(members[0])
    server = (await fleet.host.get(CLUSTERS, system(members[0].name)))["spec"]["apiEndpoint"]
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    }
    secret = SECRETS.manifest(tenant.key("member"), stringData={"value": json.dumps(kubeconfig)})
    await fleet.host.create(SECRETS, secret)
    new = await as_file(both[0], path="c", kubeConfig={"secretRef": {"name": "member"}})
    new["metadata"]["name"] = "c"
    del new["spec"]["placement"]
    write(repository.folder, {"c/own.yaml": config_map("own", v="1"), "c.yaml": new})
    result, changes = await diff(
        fleet, "-f", repository.folder / "c.yaml", "--fail-on=held,adoptions"
    )
    assert effects(changes) == {("own", "host"): "adopted", ("own", members[0].name): "changed"}
    assert result.code == 255
    assert f"--fail-on adoptions: FederatedConfigMap {by_hand.key}: adopted" in result.err


async def test_the_check_after_an_undo(fleet, tenant):
    member = fleet.members[0]
    a, b, kept = (tenant.federated("ConfigMap", name) for name in ("a", "b", "kept"))
    files = {f"app/{name}.yaml": config_map(name, v="1") for name in ("a", "kept")}
    repository, app = await tenant.deliver(files, path="app", placement=on(member), rollout={})
    await app.reports()
    files = {f"app/{name}.yaml": config_map(name, v="2") for name in ("b", "kept")}
    revision = await repository.commit(files | {"app/a.yaml": None})
    await app.request()
    await app.reports(saying=revision)
    await fleet.kubefedctl("rollout", "undo", "fleetkustomization/app", "-n", tenant.namespace)
    await member.has(*a.copy)
    await member.has(*kept.copy, {"data/v": "1"})
    await member.lacks(*b.copy)

    write(repository.folder, {"fleet.yaml": await as_file(app)})
    flags = "-f", repository.folder / "fleet.yaml", "--fail-on=removals"
    result, changes = await diff(fleet, *flags)
    assert (result.code, effects(changes)) == (0, {("kept", member.name): "held"})

    write(repository.folder, {"app/c.yaml": config_map("c", v="3")})
    _, changes = await diff(fleet, *flags)
    expected = {"a": "removed", "b": "created", "c": "created", "kept": "changed"}
    in_member = {(name, member.name): effect for name, effect in expected.items()}
    assert effects(changes) == in_member | {("a", "host"): "pruned"}
    revision = await repository.commit({})
    await app.request()
    await app.reports(saying=revision)
    assert await member.find(*a.copy) is None
    for each in (b, kept):
        assert (await member.get(*each.copy))["data"] == {"v": "2"}


async def test_the_manuals_recipe(fleet, namespace, tenant, delivers_crds):
    recipe = re.search(r"## A pull-request check\n.*?```sh\n(.*?)```", MANUAL.read_text(), re.S)[1]
    variables = SECRETS.manifest(tenant.key("vars"), stringData={"word": WORD})
    await fleet.host.create(SECRETS, variables)
    crd = definition(Resource(f"{namespace}.example.com", "v1", "widgets", "Widget"))
    crd["metadata"]["annotations"] = {"kubefed.io/disposable": "true"}
    files = {"app/a.yaml": config_map("a", v="1"), "app/crd.yaml": crd}
    post_build = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    repository, app = await tenant.deliver(
        files, path="app", wait=True, retryInterval="1s", postBuild=post_build
    )
    await app.reports()
    files["fleet.yaml"] = await as_file(app)
    env = {
        "KUBECONFIG": str(fleet.kubeconfig),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    typo = {"clusterSelector": {"matchLabels": {"region": "eu-wset"}}}
    cases = [
        ({"app/a.yaml": config_map("a", v="${word}")}, 0, "~ data.v: *** -> ***"),
        ({"app/crd.yaml": None}, 1, f"**removed** ` CustomResourceDefinition {Key.of(crd)} in"),
        ({"fleet.yaml": await as_file(app, placement=typo)}, 1, "**removed once approved**"),
    ]
    for change, fails, saying in cases:
        write(repository.folder, files)
        write(repository.folder, change)
        script = f'cd "$0"\n{recipe}'
        result = await run("sh", "-c", script, repository.folder, env=env, check=False)
        comment = (repository.folder / "comment.md").read_text()
        assert bool(result.code) == fails, result
        assert saying in comment, result
        assert ("error: --fail-on removals: " in result.err) == fails
        assert WORD not in comment + result.out + result.err

    misspelt = await as_file(app)
    misspelt["spec"]["prnue"] = True
    web = KINDS["Deployment"].target.manifest(tenant.key("web"), **workload("x"))
    broken = [
        ({"fleet.yaml": misspelt}, "spec.prnue"),
        ({"fleet.yaml": ""}, "holds no objects"),
        ({"app/sub/web.yaml": web}, "spec.replicas: must be"),
    ]
    for change, saying in broken:
        write(repository.folder, files | change)
        result = await run("sh", "-c", script, repository.folder, env=env, check=False)
        assert result.code, result
        assert saying in result.out + result.err, result


async def test_a_member_that_waits_for_its_wave_has_the_controllers_plan(fleet, namespace):
    first, second, _ = fleet.members
    waves = [
        {"name": "canary", "clusterSelector": {"matchLabels": {"region": "us-east"}}},
        {"name": "prod", "clusterSelector": {}, "approval": "Manual"},
    ]
    key, record = Key(namespace, "a"), Key(namespace, "federatedconfigmap-a")

    def revision(value):
        return {"template": data(v="0"), "overrides": [override(second, ("/data/v", value))]}

    obj = await fleet.create("ConfigMap", key, placement=on(first, second), **revision("old"))
    await obj.ready()
    await obj.edit(rollout={"waves": waves}, **revision("new"))
    await fleet.host.has(ROLLOUTS, record, {"status/phase": "AwaitingApproval"})
    await second.has(*obj.copy, {"data/v": "old"})

    only = "-n", namespace, "--cluster", second.name
    told = (await fleet.kubefedctl("explain", "cm/a", *only)).out
    assert '    ~ data.v: "0" -> "old"\n  it is given release 1 now, and later:\n' in told
    assert '    ~ data.v: "old" -> "new"\n  a change goes out with wave prod' in told

    same = json.dumps(obj.kind.federated.manifest(key, spec=(await obj.get())["spec"]))
    rendered = await fleet.kubefedctl("render", "-f-", *only, stdin=same)
    assert yaml.safe_load(rendered.out)["data"] == {"v": "old"}
    assert "a change to data.v goes out with wave prod" in rendered.err
    result, changes = await diff(fleet, "-f-", stdin=same)
    assert (result.code, effects(changes)) == (0, {("a", second.name): "held"})

    # Who may not read the record learns from the FleetRollout who is behind.
    rule = {"apiGroups": [ROLLOUTS.group], "resources": [ROLLOUTS.plural], "verbs": ["get"]}
    await fleet.host.create(ROLES, ROLES.manifest(key, rules=[rule]))
    await fleet.host.create(ROLE_BINDINGS, binding(ROLE_BINDINGS, key, key.name, key))
    async with connect(fleet.kubeconfig) as plane:
        known = await stored.control_plane(plane)
        known = await stored.with_objects(plane, known, [(KINDS["ConfigMap"], namespace)])
        reader = plane.client.acting_as(f"system:serviceaccount:{namespace}:{key.name}")
        await eventually(lambda: reader.get(ROLLOUTS, record))
        snapshot = await stored.with_rollouts(replace(plane, client=reader), known)
    given = snapshot.plan(KINDS["ConfigMap"], key).plan
    assert (list(given.behind), given.dropped) == ([second.name], {})

    async with fleet.controller.stopped():
        await second.patch(*obj.copy, {"data": {"v": "drift"}})
        result, changes = await diff(fleet, "-n", namespace)
    assert result.code == 1
    assert {c["effect"]: c["fields"][0]["after"] for c in changes} == {
        "changed": "old",
        "held": "new",
    }
    await second.has(*obj.copy, {"data/v": "old"})
