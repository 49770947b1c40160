"""FleetKustomizations, from a commit on a real Git server to the copies in members."""

import base64
import hashlib
import io
import json
import re
import shutil
import tarfile

import pytest

from e2e.harness.cluster import at
from e2e.harness.delivery import (
    ACCOUNT,
    binding,
    config_map,
    deployment,
    marked,
    tenant_in,
)
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import unique
from e2e.harness.gitserver import over_http
from e2e.harness.waiting import eventually
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.crds import CRDS, crd_of
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.delivery.models import KUSTOMIZATIONS, NAME_LABEL, NAMESPACE_LABEL, SOURCE_GROUP
from kubefed_py.kube.builtin import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    EVENTS,
    NAMESPACES,
    ROLE_BINDINGS,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Key, Resource

DEPLOYMENTS = KINDS["Deployment"].target
FEDERATED_CONFIG_MAPS = KINDS["ConfigMap"].federated
IMAGE = "spec/template/spec/containers/0/image"
CANARY = {"name": "canary", "clusterSelector": {"matchLabels": {"stage": "canary"}}}
ONE = {"one.yaml": config_map("one", v="1")}


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


@pytest.fixture(scope="module")
async def impatient(shared_fleet, tmp_path_factory):
    """Waits for what never comes. No timeout is under 30 s, so other tests run meanwhile."""
    host, name = shared_fleet.host, unique("e2e")
    await host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
    async with tenant_in(shared_fleet, name, tmp_path_factory.mktemp("impatient")) as tenant:
        checks = [{"kind": "Deployment", "name": "absent"}]
        _, app = await tenant.deliver({}, timeout="30s", healthChecks=checks)
        yield app
    await host.delete(NAMESPACES, Key("", name))


async def builds(fleet):
    page = await fleet.controller.fetch("metrics", "/metrics")
    return float(re.search(r"^kubefed_delivery_builds_total (\S+)", page, re.M)[1])


def delivered(status):
    return [entry["id"].split("_")[1] for entry in status["inventory"]["entries"]]


async def test_flags_and_a_slow_build(fleet, tenant, tmp_path):
    hold, started, slow = (tmp_path / name for name in ("hold", "started", "kustomize"))
    real = next(each for each in fleet.controller.command if each.startswith("--kustomize="))
    slow.write_text(
        f"#!/bin/sh\n: >{started}\nwhile [ -e {hold} ]; do {shutil.which('sleep')} 0.1; done\n"
        f'exec {real.partition("=")[2]} "$@"\n'
    )
    slow.chmod(0o755)
    hold.touch()
    flags = [f"--kustomize={slow}", f"--default-service-account={ACCOUNT}", "--max-removals=1"]
    await fleet.controller.restart(*flags, "--allow-cross-namespace-refs")
    try:
        files = {f"{name}.yaml": config_map(name) for name in "abc"}
        first = fleet.members[0]
        repository, app = await tenant.deliver(files, serviceAccountName=None, placement=on(first))

        async def is_building():
            assert started.exists()

        await eventually(is_building)
        meanwhile = await fleet.create("ConfigMap", tenant.key("x"), placement=on(*fleet.members))
        await meanwhile.propagated(*fleet.members)
        await app.reports("Progressing", "building master@sha1:")
        hold.unlink()
        await app.reports()

        elsewhere = [{"name": "absent", "namespace": "default"}]
        other = await tenant.create("other", repository, dependsOn=elsewhere)
        await other.reports("DependencyNotReady", "default/absent does not exist")

        # Pruning passes the removal guard.
        await tenant.federated("ConfigMap", "b").propagated(first)
        await fleet.kubefedctl("pause", first.name)
        try:
            await repository.commit({"b.yaml": None, "c.yaml": None})
            await app.request()
        finally:
            await fleet.kubefedctl("resume", first.name)
        status = await app.reports("PruneFailed", f"kubefedctl removals approve {first.name}")
        assert await first.find(CONFIG_MAPS, tenant.key("b"))
        assert delivered(status) == ["a", "b", "c"]
        await fleet.kubefedctl("removals", "approve", first.name)
        assert delivered(await app.reports()) == ["a"]
        assert await first.find(CONFIG_MAPS, tenant.key("b")) is None
    finally:
        hold.unlink(missing_ok=True)
        await fleet.controller.restart()
        await tenant.created[0].edit(serviceAccountName=ACCOUNT)


async def test_commits_reach_the_members_and_broken_ones_change_nothing(fleet, tenant, impatient):
    regions = dict(zip(fleet.members, ("eu", "us", "ap"), strict=True))
    async with fleet.labelled({member: {"region": each} for member, each in regions.items()}):
        site = config_map("site", at="${CLUSTER_NAME}.${CLUSTER_LABEL_REGION}.${domain}", usd="$$5")
        web = deployment("web", "web:1")
        web["spec"]["template"]["metadata"]["creationTimestamp"] = None
        files = {"app/site.yaml": site, "app/web.yaml": web, "app/old.yaml": config_map("old")}
        variables = {"substitute": {"domain": "example.com"}}
        repository, app = await tenant.deliver(
            {**files, "elsewhere.yaml": "{"}, path="./app", postBuild=variables, wait=True
        )
        status = await app.reports(saying="Applied revision: master@sha1:")
        assert status["observedGeneration"] == 1
        assert find_condition(status, "Healthy")["status"] == "True"
        for member, region in regions.items():
            copy = await member.get(CONFIG_MAPS, tenant.key("site"))
            assert copy["data"] == {"at": f"{member.name}.{region}.example.com", "usd": "$5"}

        # A run with nothing changed builds nothing, and writes only that it was asked for.
        async def counts():
            ours = ("federatedconfigmaps", "federateddeployments", "configmaps", "deployments")
            return await builds(fleet), [
                {
                    k: n
                    for k, n in (await each.writes()).items()
                    if k.startswith(ours) and "/" not in k
                }
                for each in (fleet.host, *fleet.members)
            ]

        await fleet.settled()
        before = await counts()
        shown = await fleet.kubefedctl("reconcile", "app", "-n", tenant.namespace)
        assert shown.out == f"Applied revision: {status['lastAppliedRevision']}\n"
        assert await counts() == before
        assert (await app.get())["status"]["conditions"] == status["conditions"]

        # The next run undoes an edit on the host.
        await tenant.federated("ConfigMap", "old").edit(template={"data": {"by": "hand"}})
        await app.request()
        assert (await tenant.federated("ConfigMap", "old").get())["spec"]["template"] == {
            "data": {}
        }

        broken = await repository.commit({"app/old.yaml": None, "app/web.yaml": "a: b\n c: d: e"})
        failed = await fleet.kubefedctl("reconcile", "fks/app", "-n", tenant.namespace, check=False)
        assert failed.code == 255
        assert "BuildFailed: app/web.yaml:2: is not valid YAML" in failed.err
        after = await app.reports("BuildFailed")
        assert after["lastAttemptedRevision"] == broken
        built = await builds(fleet)
        await app.request()
        assert await builds(fleet) == built
        assert find_condition(after, "Reconciling")["reason"] == "ProgressingWithRetry"
        for unchanged in ("inventory", "lastAppliedRevision"):
            assert after[unchanged] == status[unchanged]
        await tenant.federated("ConfigMap", "old").propagated(*fleet.members)

        mended = await repository.commit({"app/web.yaml": web})
        await app.request()
        assert delivered(await app.reports(saying=mended)) == ["site", "web"]
        assert await fleet.host.find(FEDERATED_CONFIG_MAPS, tenant.key("old")) is None
        for member in fleet.members:
            assert await member.find(CONFIG_MAPS, tenant.key("old")) is None

        await app.delete()
        for member in fleet.members:
            assert await member.find(DEPLOYMENTS, tenant.key("web")) is None


@pytest.fixture
async def canary(fleet):
    await fleet.label(fleet.members[0], {"stage": "canary"})
    yield fleet.members[0]
    await fleet.label(fleet.members[0], {"stage": None})


async def test_an_unhealthy_commit_stops_at_the_first_wave(fleet, tenant, canary):
    files = {"web.yaml": deployment("web", "web:1")}
    repository, app = await tenant.deliver(files, rollout={"waves": [CANARY]})
    good = (await app.reports())["lastAppliedRevision"]

    await repository.commit({**ONE, "web.yaml": deployment("web", "web:broken")})
    await app.edit(rollout={"progressDeadline": "1s"})
    status = await app.reports("RolloutStopped", f"stopped in wave canary: {canary.name}")
    assert status["lastAppliedRevision"] == good
    await app.reports("RolloutStopped", 'cannot pull image "web:broken"')
    await canary.has(DEPLOYMENTS, tenant.key("web"), {IMAGE: "web:broken"})
    await canary.has(CONFIG_MAPS, tenant.key("one"))
    for member in fleet.members[1:]:
        await member.has(DEPLOYMENTS, tenant.key("web"), {IMAGE: "web:1"})
        assert await member.find(CONFIG_MAPS, tenant.key("one")) is None

    mended = await repository.commit({"web.yaml": deployment("web", "web:2")})
    await app.edit(rollout={"progressDeadline": None})
    await app.reports(saying=mended)
    for member in fleet.members:
        assert at(await member.get(DEPLOYMENTS, tenant.key("web")), IMAGE) == "web:2"

    await repository.commit({"one.yaml": config_map("one", v="2")})
    await app.edit(rollout=None)
    await fleet.members[-1].has(CONFIG_MAPS, tenant.key("one"), {"data/v": "2"})
    await fleet.host.lacks(ROLLOUTS, tenant.key("fleetkustomization-app"))


async def test_pruning_goes_wave_by_wave(fleet, tenant, canary):
    dropped = [config_map("old"), config_map("kept", marked("prune", "disabled"))]
    repository, app = await tenant.deliver({**ONE, "old.yaml": dropped}, rollout={})
    await app.reports()
    await repository.commit({"old.yaml": None})
    rest = {"name": "rest", "clusterSelector": {}, "approval": "Manual"}
    await app.edit(rollout={"waves": [CANARY, rest]})
    await app.reports("Progressing", "wave rest needs `kubefedctl rollout approve`")
    for member in fleet.members:
        assert bool(await member.find(CONFIG_MAPS, tenant.key("old"))) == (member is not canary)

    await fleet.kubefedctl("rollout", "approve", "fleetkustomization/app", "-n", tenant.namespace)
    assert delivered(await app.reports()) == ["one"]
    for member in fleet.members:
        assert await member.find(CONFIG_MAPS, tenant.key("old")) is None
        assert await member.find(CONFIG_MAPS, tenant.key("kept"))


async def test_an_undone_release_is_reported_and_does_not_spread_when_let_go(fleet, tenant, canary):
    repository, app = await tenant.deliver(ONE, prune=False, rollout={"waves": [CANARY]})
    await app.reports()
    added, files = tenant.federated("ConfigMap", "added"), {"added.yaml": config_map("added")}
    await repository.commit(files)
    await app.request()
    await app.reports()
    await fleet.kubefedctl("rollout", "undo", "fleetkustomization/app", "-n", tenant.namespace)
    await app.reports("RolloutStopped", "release 2 is undone")
    for member in fleet.members:
        await member.lacks(*added.copy)

    await repository.commit({"added.yaml": None})
    await app.request()
    try:
        await added.reports(dict.fromkeys(fleet.members, "Suspended"))
        for member in fleet.members:
            assert await member.find(*added.copy) is None
    finally:
        await repository.commit(files)
        await app.request()
    await added.propagated(*fleet.members)
    await app.reports()

    # What has passed every wave goes on being repaired.
    await app.delete()
    assert "suspend" not in (await added.get())["spec"]


async def test_a_prune_can_be_called_off(fleet, tenant):
    first, second, _ = fleet.members
    seed, plain = (tenant.federated("ConfigMap", name) for name in ("seed", "plain"))

    def files(value):
        marker = marked("ssa", "IfNotPresent")
        return {"two.yaml": [config_map("seed", marker, v=value), config_map("plain")]}

    async def start_pruning():
        await repository.commit({"two.yaml": None})
        await app.request()
        for each in (seed, plain):
            assert (await each.get())["spec"]["placement"] == on()

    repository, app = await tenant.deliver({**ONE, **files("1")}, placement=on(first))
    for each in (seed, plain):
        await each.propagated(first)
    await fleet.kubefedctl("pause", first.name)
    try:
        await start_pruning()
        await repository.commit(files("2"))
        await app.edit(placement=on(first, second))
        await second.has(*seed.copy, {"data/v": "1"})
        await app.reports()

        await start_pruning()
        # With no build to go by.
        await app.edit(path="absent")
        await app.reports("ArtifactFailed")
        await app.edit(prune=False, suspend=True)
        await app.request()
        assert delivered((await app.get())["status"]) == ["one"]
    finally:
        await fleet.kubefedctl("resume", first.name)
    for each in (seed, plain):
        await each.propagated(first, second)


async def test_all_that_a_disposable_kustomization_owns_is_disposable(fleet, tenant):
    host, member, name = fleet.host, fleet.members[0], "kubefed.io/disposable"
    path = f"metadata/annotations/{name.replace('/', '~1')}"

    async def annotate(value):
        await host.patch(KUSTOMIZATIONS, app.key, {"metadata": {"annotations": {name: value}}})

    async def are(**expected):
        for each, value in expected.items():
            await host.has(FEDERATED_CONFIG_MAPS, tenant.key(each), {path: value})

    await fleet.create("ConfigMap", tenant.key("theirs"), placement=on())
    others = [
        config_map("own", {"annotations": {name: "true"}}),
        config_map("theirs", marked("ssa", "Ignore")),
    ]
    files = {"others.yaml": others, "kept.yaml": config_map("kept", marked("prune", "disabled"))}
    repository, app = await tenant.deliver({**ONE, **files}, placement=on(member), rollout={})
    await app.reports()
    await are(one=None, own="true")
    await annotate("true")
    await are(one="true", kept="true", own="true", theirs=None)
    await app.request()
    await app.reports()
    await host.has(ROLLOUTS, tenant.key("fleetkustomization-app"), {"status/release": 1})

    await repository.commit({"kept.yaml": None, "new.yaml": config_map("new")})
    await app.request()
    await app.reports()
    await are(one="true", new="true", kept=None)
    await app.edit(suspend=True)
    await app.request()
    await host.set_status(KUSTOMIZATIONS, app.key, at(await app.get(), "metadata/uid"), {})
    await annotate(None)
    await are(one=None, new=None, own="true")

    await fleet.kubefedctl("pause", member.name)
    try:
        async with fleet.controller.stopped():
            await app.edit(suspend=False)
            await annotate("true")
            await host.delete(KUSTOMIZATIONS, app.key)
        emptied = await host.has(FEDERATED_CONFIG_MAPS, tenant.key("one"), {"spec/placement": on()})
        assert at(emptied, path) == "true"
    finally:
        await fleet.kubefedctl("resume", member.name)


@pytest.mark.parametrize("first", ["old", "new"])
async def test_a_file_moves_between_builds_in_one_commit(fleet, tenant, first):
    moving, member = config_map("moving"), fleet.members[0]
    files = {f"{name}/own.yaml": config_map(name) for name in ("old", "new")}
    repository = await tenant.git.repository({**files, "old/moving.yaml": moving})
    apps = {name: await tenant.create(name, repository, path=name) for name in ("old", "new")}
    copy = tenant.federated("ConfigMap", "moving").copy
    for app in apps.values():
        await app.reports()
    await tenant.federated("ConfigMap", "moving").propagated(*fleet.members)
    uid = at(await member.get(*copy), "metadata/uid")

    revision = await repository.commit({"old/moving.yaml": None, "new/moving.yaml": moving})
    await apps[first].request()
    if first == "new":
        await apps["new"].reports("Conflict")
        await apps["old"].request()
    assert delivered(await apps["old"].reports(saying=revision)) == ["old"]
    assert delivered(await apps["new"].reports(saying=revision)) == ["moving", "new"]
    await tenant.federated("ConfigMap", "moving").propagated(*fleet.members)
    assert at(await member.get(*copy), "metadata/uid") == uid


async def test_a_takeover_changes_no_placement_unasked(fleet, tenant):
    host, name, member = fleet.host, tenant.namespace, fleet.members[0]
    theirs = tenant.federated("Namespace", name)
    before = (await theirs.get())["spec"]
    files = {"namespace.yaml": NAMESPACES.manifest(Key("", name))}
    _, app = await tenant.deliver(files, placement=on(member), prune=False)
    await app.reports("Conflict", f"`{NAME_LABEL}=app {NAMESPACE_LABEL}={name}`")
    assert (await theirs.get())["spec"] == before

    labels = {NAME_LABEL: "app", NAMESPACE_LABEL: name}
    await host.patch(theirs.kind.federated, theirs.key, {"metadata": {"labels": labels}})
    await app.request()
    await app.reports()
    assert (await theirs.get())["spec"]["placement"] == on(member)

    # With nothing to prune, a deletion does not wait for rights that the account has lost.
    await host.delete(ROLE_BINDINGS, tenant.key(ACCOUNT))

    async def is_refused():
        await app.request()
        assert "cannot get" in find_condition((await app.get())["status"], "Ready")["message"]

    await eventually(is_refused)
    await app.delete()

    async def has_warned():
        said = [each["message"] for each in await host.items(EVENTS, name)]
        assert any("keep their owner's labels" in each for each in said)

    await eventually(has_warned)


async def test_a_tenant_reaches_only_what_its_account_may(fleet, tenant):
    role = {"apiVersion": CLUSTER_ROLES.api_version, "kind": "ClusterRole"}
    foreign = config_map("foreign", {"namespace": "default"})
    outside = {
        "federatedconfigmaps": foreign,
        "federatedclusterroles": {**role, "metadata": {"name": tenant.namespace}},
        "federatednamespaces": NAMESPACES.manifest(Key("", unique("e2e"))),
    }
    for plural, obj in outside.items():
        _, app = await tenant.deliver({**ONE, "outside.yaml": obj}, plural)
        await app.reports("ReconciliationFailed", f'{ACCOUNT}" cannot get resource "{plural}"')
    repository, app = await tenant.deliver(ONE, serviceAccountName=None)
    await app.reports("ReconciliationFailed", f'{tenant.namespace}:default" cannot')
    assert await fleet.host.items(FEDERATED_CONFIG_MAPS, tenant.namespace) == []
    assert await fleet.host.find(FEDERATED_CONFIG_MAPS, Key.of(foreign)) is None
    assert await fleet.host.find(KINDS["ClusterRole"].federated, Key("", tenant.namespace)) is None

    far = {"name": "x", "namespace": "default"}
    source = await tenant.create("source", sourceRef={"kind": "Bucket", **far})
    await source.reports("AccessDenied", "--allow-cross-namespace-refs")
    dependent = await tenant.create("dependent", repository, dependsOn=[far])
    await dependent.reports("AccessDenied", "spec.dependsOn")


async def test_a_namespace_in_the_build_is_federated_and_pruned_last(fleet, tenant):
    name, host, member = unique("e2e"), fleet.host, fleet.members[0]
    grant = binding(CLUSTER_ROLE_BINDINGS, Key("", name), "cluster-admin", tenant.key(ACCOUNT))
    await host.create(CLUSTER_ROLE_BINDINGS, grant)
    try:
        repository, app = await tenant.deliver(ONE, targetNamespace=name, wait=True)
        await app.reports("ReconciliationFailed", "add the Namespace to the build")
        namespace = NAMESPACES.manifest(Key("", name), {"labels": {"team": "a"}})
        await repository.commit({"namespace.yaml": namespace})
        await app.request()
        await app.reports()
        await member.has(NAMESPACES, Key("", name), {"metadata/labels/team": "a"})
        assert await member.find(CONFIG_MAPS, Key(name, "one"))

        await repository.commit({"namespace.yaml": None, "one.yaml": None})
        await app.request()
        await app.reports("BuildFailed", "spec.allowEmpty")
        await Federated(host, KINDS["ConfigMap"], Key(name, "one")).propagated(*fleet.members)
        await app.edit(allowEmpty=True)
        assert delivered(await app.reports()) == []
        assert await member.find(NAMESPACES, Key("", name)) is None
        assert await host.find(KINDS["Namespace"].federated, Key(name, name)) is None
    finally:
        await tenant.created[0].delete()
        await host.delete(CLUSTER_ROLE_BINDINGS, Key("", name))
        await host.delete(NAMESPACES, Key("", name))


async def test_an_object_has_one_owner_and_can_be_handed_over(fleet, tenant):
    one = tenant.federated("ConfigMap", "one")
    await fleet.create("ConfigMap", one.key, {"labels": {"by": "hand"}})
    repository, first = await tenant.deliver(ONE, "first", prune=False)
    await first.reports()
    _, second = await tenant.deliver({"one.yaml": config_map("one", v="2")}, "second")
    await second.reports("Conflict", f"belongs to FleetKustomization {first.key}")
    assert (await one.get())["spec"]["template"]["data"] == {"v": "1"}

    await repository.commit({"one.yaml": None})
    await first.request()
    await one.propagated(*fleet.members)
    await second.reports()
    await fleet.members[0].has(*one.copy, {"data/v": "2"})
    assert {"by": "hand", NAME_LABEL: "second"}.items() <= (await one.get())["metadata"][
        "labels"
    ].items()

    # Without its account, a deletion lets go rather than hang.
    await fleet.host.delete(SERVICE_ACCOUNTS, tenant.key(ACCOUNT))
    await second.delete()
    await one.propagated(*fleet.members)


async def test_intervals_dependencies_and_suspension(fleet, tenant):
    member = fleet.members[0]
    repository = await tenant.git.repository({"README.md": ""})
    after = await tenant.create("after", repository, path="after", dependsOn=[{"name": "base"}])
    await after.reports("DependencyNotReady", "does not exist")
    base = await tenant.create("base", repository, path="base", retryInterval="1s")
    await base.reports("ArtifactFailed", "spec.path: 'base' does not exist")
    revision = await repository.commit(
        {"base/a.yaml": config_map("a"), "after/b.yaml": config_map("b")}
    )
    await base.reports()
    await after.reports()

    await repository.commit({"base/a.yaml": config_map("a", v="2")})
    await after.request()
    await after.reports("DependencyNotReady", "has yet to apply")
    assert (await base.get())["status"]["lastAppliedRevision"] == revision
    await base.edit(interval="1s")
    await after.reports()
    await repository.commit({"base/a.yaml": config_map("a", v="3")})
    await member.has(CONFIG_MAPS, tenant.key("a"), {"data/v": "3"})

    await base.edit(suspend=True)
    await base.request()
    await repository.commit({"base/a.yaml": config_map("a", v="4")})
    await base.request()
    assert (await tenant.federated("ConfigMap", "a").get())["spec"]["template"]["data"]["v"] == "3"
    refused = await fleet.kubefedctl("reconcile", "base", "-n", tenant.namespace, check=False)
    assert "is suspended" in refused.err
    await base.delete()
    await tenant.federated("ConfigMap", "a").propagated(*fleet.members)


async def test_variables_come_from_the_namespace_and_stay_out_of_status(fleet, tenant):
    host, member, password = fleet.host, fleet.members[0], unique("password")
    await host.create(
        CONFIG_MAPS, config_map("vars", {"namespace": tenant.namespace}, a="1", b="1", c="1")
    )
    sources = [
        {"kind": "ConfigMap", "name": "vars"},
        {"kind": "ConfigMap", "name": "absent", "optional": True},
        {"kind": "Secret", "name": "vars"},
    ]
    variables = {"substituteFrom": sources, "substitute": {"c": "3"}}
    files = {"one.yaml": config_map("one", all="v${a}${b}${c}", password="${password}")}
    repository, app = await tenant.deliver(files, postBuild=variables, wait=True)
    await app.reports("BuildFailed", "Secret vars does not exist")
    data = {"b": "2", "c": "2", "password": password}
    await host.create(SECRETS, SECRETS.manifest(tenant.key("vars"), stringData=data))
    await app.request()
    await member.has(
        CONFIG_MAPS, tenant.key("one"), {"data": {"all": "v123", "password": password}}
    )

    # Members quote a label that they refuse, and so does the host.
    refused = {"labels": {"a": "${password}!"}}
    head = {"apiVersion": FEDERATED_CONFIG_MAPS.api_version, "kind": FEDERATED_CONFIG_MAPS.kind}
    wrapper = {**head, "metadata": {"name": "one", **refused}, "spec": {}}
    said = []
    for obj, reason, saying in (
        (config_map("one", refused), "HealthCheckFailed", f"{member.name}: UpdateFailed"),
        (wrapper, "ReconciliationFailed", "metadata.labels: Invalid value"),
        (config_map("${password^^}"), "ReconciliationFailed", "ConfigMap ***: metadata.name"),
    ):
        await repository.commit({"one.yaml": obj})
        await app.request()
        said.append(await app.reports(reason, saying))
    events = await host.items(EVENTS, tenant.namespace)
    said += [*events, fleet.controller.log()]
    assert password not in json.dumps(said).lower()


async def test_force_health_checks_and_a_kubeconfig(fleet, tenant):
    host, (member, other, _) = fleet.host, fleet.members

    async def store(key, server):
        context = {"name": "edge", "context": {"cluster": "edge"}}
        cluster = {"name": "edge", "cluster": {"server": server}}
        config = {"current-context": "edge", "contexts": [context], "clusters": [cluster]}
        secret = SECRETS.manifest(tenant.key("edge"), stringData={key: to_yaml(config)})
        await host.apply(SECRETS, secret)

    await store("value", tenant.git.url)
    fixed = {**config_map("one", v="1"), "immutable": True}
    repository, app = await tenant.deliver(
        {"one.yaml": fixed},
        placement=None,
        kubeConfig={"secretRef": {"name": "edge"}},
        healthChecks=[{"apiVersion": "v1", "kind": "ConfigMap", "name": "one"}],
    )
    await app.reports("ReconciliationFailed", "`kubefedctl join NAME --cluster-context edge`")
    await store("other", f"{member.connection.server}/")
    await app.edit(kubeConfig={"secretRef": {"key": "other"}})
    await app.reports()
    assert await member.find(CONFIG_MAPS, tenant.key("one"))
    assert await other.find(CONFIG_MAPS, tenant.key("one")) is None

    await repository.commit({"one.yaml": {**fixed, "data": {"v": "2"}}})
    await app.request()
    status = await app.reports("HealthCheckFailed", f"FederatedConfigMap {tenant.key('one')}")
    assert find_condition(status, "Healthy")["status"] == "False"
    await app.edit(force=True)
    assert (await app.reports())["observedGeneration"] == 3
    await member.has(CONFIG_MAPS, tenant.key("one"), {"data/v": "2"})

    claim = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}}
    await repository.commit({"limits.yaml": claim})
    await app.request()
    await app.reports("ReconciliationFailed", "`kubefedctl enable limitrange`")
    await app.edit(decryption={"provider": "sops"})
    await app.reports("InvalidSpec", "spec.decryption.secretRef: is required")


async def test_a_private_repository_and_every_field_of_the_build(fleet, tenant, tmp_path):
    async with over_http(tmp_path / "private", tls=True) as server:
        server.authorization = f"Basic {base64.b64encode(b'ada:lovelace').decode()}"
        component = {"kind": "Component", "resources": ["extra.yaml"]}
        repository = await server.repository({})
        await repository.git("checkout", "--quiet", "-b", "live")
        await repository.commit(
            {
                "app/web.yaml": deployment("web", "web:1"),
                "extra/kustomization.yaml": component,
                "extra/extra.yaml": config_map("extra"),
            }
        )
        data = {"username": "ada", "password": "lovelace", "ca.crt": server.ca}
        await fleet.host.create(SECRETS, SECRETS.manifest(tenant.key("git"), stringData=data))
        scale = '[{"op": "add", "path": "/spec/replicas", "value": 0}]'
        app = await tenant.create(
            "app",
            git={"url": repository.url, "ref": {"branch": "live"}, "secretRef": {"name": "git"}},
            path="app",
            namePrefix="a-",
            nameSuffix="-z",
            components=["../extra"],
            images=[{"name": "web", "newName": "other", "newTag": "2"}],
            patches=[{"patch": scale, "target": {"kind": "Deployment"}}],
            commonMetadata={"labels": {"team": "a"}, "annotations": {"note": "b"}},
        )
        await app.reports(saying="live@sha1:")
    common = {"metadata/labels/team": "a", "metadata/annotations/note": "b"}
    member = fleet.members[0]
    await member.has(DEPLOYMENTS, tenant.key("a-web-z"), {IMAGE: "other:2", "spec/replicas": 0})
    await member.has(CONFIG_MAPS, tenant.key("a-extra-z"), common)

    await app.request()
    assert len(delivered(await app.reports("ArtifactFailed", "git ls-remote"))) == 2


async def test_a_flux_source_is_followed_and_its_digest_checked(fleet, tenant):
    host, key = fleet.host, tenant.key("source")
    sources = Resource(SOURCE_GROUP, "v1beta2", "ocirepositories", "OCIRepository")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}

    async def publish(revision, digest=None):
        text, packed = to_yaml(config_map("one", v=revision)).encode(), io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            entry = tarfile.TarInfo("one.yaml")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
        tenant.git.files[f"/{revision}.tar.gz"] = packed.getvalue()
        artifact = {
            "revision": revision,
            "url": f"{tenant.git.url}/{revision}.tar.gz",
            "digest": f"sha256:{digest or hashlib.sha256(packed.getvalue()).hexdigest()}",
        }
        await host.patch(sources, key, {"status": {"artifact": artifact}}, "status")

    app = await tenant.create("app", sourceRef={"kind": sources.kind, "name": key.name})
    await app.reports("ArtifactFailed", "does not exist")
    await host.apply(CRDS, crd_of(sources, {"spec": anything, "status": anything}, [], []))
    try:
        await eventually(lambda: host.create(sources, sources.manifest(key, spec={})))
        await app.request()
        await app.reports("ArtifactFailed", "has no artifact yet")
        for revision in ("first", "second"):
            await publish(revision)
            await app.reports(saying=revision)
        await publish("forged", "0" * 64)
        await app.reports("ArtifactFailed", "does not match its digest")
        await fleet.members[0].has(CONFIG_MAPS, tenant.key("one"), {"data/v": "second"})
    finally:
        await host.delete(CRDS, Key("", sources.name))


async def test_a_wait_ends_with_the_timeout(impatient):
    await impatient.reports("HealthCheckFailed", "absent (does not exist)")
