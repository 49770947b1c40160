"""FleetHelmReleases, from a chart on a real server to the copies in members."""

import base64
import hashlib
import json
import socket
from contextlib import asynccontextmanager

import pytest

from e2e.harness import custom
from e2e.harness.chartservers import BASIC, LOGIN, chart_server, oci_registry, package
from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.federated import message, on
from e2e.harness.fleet import system, unique
from e2e.harness.waiting import eventually, still
from e2e.test_delivery import CANARY, DEPLOYMENTS, IMAGE, builds
from e2e.test_quiet import assert_no_writes, settled_writes
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS, crd_of
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.models import HELM_RELEASES, SOURCE_GROUP
from kubefed_py.kube.builtin import CONFIG_MAPS, EVENTS, SECRETS
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Key, Resource

KEEP = {"annotations": {"helm.sh/resource-policy": "keep"}}
MARKED = "marked-4f9a1c"
WIDGETS = Resource("charts.example.com", "v1", "widgets", "Widget")
METADATA = "apiVersion: v2\nname: app\nversion: 1.0.0\n"


def template(name, metadata=None, when="true", **data):
    """A ConfigMap's file. Each value of `data` is an expression."""
    head = {k: v for k, v in config_map(name, metadata).items() if k != "data"}
    fields = "".join(f"  {key}: {{{{ {value} | quote }}}}\n" for key, value in data.items())
    body = to_yaml(head) + (f"data:\n{fields}" if data else "")
    return {f"templates/{name}.yaml": f"{{{{ if {when} }}}}\n{body}{{{{ end }}}}\n"}


def having(labels, **values):
    return {"clusterSelector": {"matchLabels": labels}, "values": values}


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


@pytest.fixture
async def server():
    async with chart_server() as server:
        yield server


async def put_secret(tenant, name, data):
    secret = SECRETS.manifest(tenant.key(name), stringData=data)
    await tenant.fleet.host.apply(SECRETS, secret)


async def holders(tenant, name):
    found = [(m, await m.find(CONFIG_MAPS, tenant.key(name))) for m in tenant.fleet.members]
    return [member for member, copy in found if copy]


@asynccontextmanager
async def ghost_in(tenant, labels):
    """Yield the name of a member of the tenant's namespace whose Secret is missing."""
    fleet, key = tenant.fleet, system(unique("ghost"))
    spec = (await fleet.host.get(CLUSTERS, system(fleet.members[0].name)))["spec"]
    spec["secretRef"]["name"] = key.name
    home = tenant.federated("Namespace", tenant.namespace)
    await fleet.host.create(CLUSTERS, CLUSTERS.manifest(key, {"labels": labels}, spec=spec))
    try:
        await home.edit(placement=on(*fleet.members, key.name))
        yield key.name
    finally:
        await fleet.host.delete(CLUSTERS, key)
        await home.edit(placement=on(*fleet.members))


async def test_each_member_gets_its_own_render(fleet, tenant, server):
    first, second, third = fleet.members
    app, extra, kept = (tenant.federated("ConfigMap", name) for name in ("app", "extra", "kept"))
    files = template("app", v=".Chart.Version", size=".Values.size", at=".Values.at")
    files |= template("kept", KEEP, when=".Values.edge")
    files |= template("login", password=".Values.password")
    whole = files | template("extra", when=".Values.edge")
    server.authorization = BASIC
    for version in ("1.0.0", "1.2.0", "2.0.0"):
        server.publish("app", version, whole)
    await put_secret(tenant, "login", LOGIN)
    await put_secret(tenant, "values", {"values.yaml": f"password: {MARKED}\nsize: tiny"})
    chart = {"repository": server.url, "name": "app", "version": "1.x"}
    edge, core = {"tier": "edge"}, {"tier": "core"}

    async with fleet.labelled({first: edge, second: edge, third: core}):
        built = await builds(fleet)
        release = await tenant.install(
            "app",
            chart | {"secretRef": {"name": "login"}},
            wait=True,
            valuesFrom=[{"kind": "Secret", "name": "values"}],
            values={"size": "small", "at": "${cluster.name}.${cluster.labels.tier}"},
            overrides=[
                {"clusterName": second.name, "values": {"size": "large"}},
                having(edge, size="medium", edge=True),
            ],
        )
        await release.reports(saying="1.2.0")
        assert await builds(fleet) == built + 1
        for member, size, tier in zip(
            fleet.members, ("medium", "large", "small"), ("edge", "edge", "core"), strict=True
        ):
            data = {"v": "1.2.0", "size": size, "at": f"{member.name}.{tier}"}
            assert (await member.get(*app.copy))["data"] == data
        await third.has(CONFIG_MAPS, tenant.key("login"), {"data/password": MARKED})
        await extra.propagated(first, second)
        told = await fleet.kubefedctl("explain", "federatedconfigmap/extra", "-n", tenant.namespace)
        assert "the chart does not make this object for it" in told.out

        await first.patch(*app.copy, {"data": {"size": "by hand"}})
        await first.has(*app.copy, {"data/size": "medium"})

        # A relabelled member loses what it no longer gets, unless Helm would keep that.
        await fleet.label(second, core)
        await second.has(*app.copy, {"data/at": f"{second.name}.core"})
        await second.lacks(*extra.copy)
        await second.has(*kept.copy, {"metadata/labels/kubefed.io~1managed": None})
        await kept.propagated(first)

        # One that cannot be rendered for keeps all that it has, and holds up no other.
        await fleet.label(first, {"tier": None})
        status = await app.reports({first: "WaitingForRender", second: None, third: None})
        assert "FleetHelmRelease" in message(status, first)
        waiting = await release.reports("Progressing")
        assert f"not rendered for {first.name}" in waiting["warnings"][0]
        assert await holders(tenant, "extra") == [first]
        await fleet.label(first, edge)
        await release.reports()

        # A member's values are followed as its labels are.
        by_value = {"clusterName": third.name, "values": {"size": "${cluster.values.size}"}}
        overrides = (await release.get())["spec"]["overrides"]
        try:
            await fleet.set_values(third, {"size": 1})
            await release.edit(overrides=[*overrides, by_value])
            await third.has(*app.copy, {"data/size": "1"})
            await fleet.set_values(third, {"size": 2})
            await third.has(*app.copy, {"data/size": "2"})
            await release.edit(overrides=overrides)
            await release.reports()
        finally:
            await fleet.set_values(third, None)

        # Bad input changes nothing.
        before = await app.get()
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
            leak = {"templates/bad.yaml": "{{ fail .Values.password }}"}
            server.publish("broken", "1.0.0", whole | leak)
            server.publish("random", "1.0.0", whole | template("dice", v="randAlpha 20"))
            await put_secret(tenant, "wrong", LOGIN | {"password": MARKED})
            for change, reason, saying in (
                ({"name": "missing"}, "ArtifactFailed", "missing"),
                ({"secretRef": {"name": "wrong"}}, "ArtifactFailed", "401"),
                ({"repository": nowhere}, "ArtifactFailed", "127.0.0.1"),
                ({"name": "broken"}, "BuildFailed", "templates/bad.yaml"),
                ({"name": "random"}, "BuildFailed", "templates/dice.yaml"),
            ):
                await release.edit(chart=chart | {"secretRef": {"name": "login"}} | change)
                status = await release.reports(reason, saying)
                assert MARKED not in json.dumps(status)
        assert (await app.get())["spec"] == before["spec"]

        server.publish("app", "1.3.0", template("app", v=".Chart.Version"))
        await release.edit(chart=chart, values={"at": None})
        await release.reports(saying="1.3.0")
        shown = await fleet.kubefedctl("reconcile", "fleethelmrelease/app", "-n", tenant.namespace)
        assert "1.3.0" in shown.out
        assert await holders(tenant, "extra") == await holders(tenant, "login") == []
        assert await holders(tenant, "kept") == [first, second]

        before, stored = await settled_writes(fleet), await release.get()
        await fleet.controller.restart()

        async def has_built():
            assert await builds(fleet) == 1

        await eventually(has_built)
        await assert_no_writes(fleet, before, 3)
        assert await release.get() == stored
        await release.delete()

    assert await holders(tenant, "app") == []
    assert await holders(tenant, "kept") == [first, second]
    told = json.dumps(await fleet.host.items(EVENTS, tenant.namespace)) + fleet.controller.log()
    assert "templates/bad.yaml" in told
    assert MARKED not in told
    assert base64.b64encode(MARKED.encode()).decode() not in told


async def test_waves_a_join_a_failure_and_an_undo(fleet, tenant, server):
    canary, second, third = fleet.members
    web = tenant.federated("Deployment", "web")
    extra, own = (tenant.federated("ConfigMap", name) for name in ("extra", "own"))
    files = {"templates/web.yaml": to_yaml(deployment("web", "web:{{ .Values.tag }}"))}
    files |= template("extra", when=".Values.extra") | template("own", when=".Values.own")
    server.publish("app", "1.0.0", files)
    rest = {"name": "rest", "clusterSelector": {}, "approval": "Manual"}
    for_third = {"clusterName": third.name, "values": {"own": True}}

    async def steer(verb, *more):
        arguments = (verb, "fleethelmrelease/app", *more, "-n", tenant.namespace)
        return (await fleet.kubefedctl("rollout", *arguments)).out

    async def is_at(number, phase):
        expected = {"status/release": number, "status/phase": phase}
        await fleet.host.has(ROLLOUTS, tenant.key("fleethelmrelease-app"), expected)

    wanted, unwanted = {"app": "yes"}, {"app": None}
    labels = {canary: wanted | {"stage": "canary"}, second: wanted | {"unread": None, "size": None}}
    async with fleet.labelled(labels | {third: unwanted}):
        release = await tenant.install(
            "app",
            {"repository": server.url, "name": "app"},
            placement={"clusterSelector": {"matchLabels": wanted}},
            values={"tag": "1", "extra": True},
            overrides=[for_third],
            rollout={"waves": [CANARY, rest]},
        )
        await release.reports("Progressing", "wave rest needs")
        await steer("approve")
        await release.reports()

        # No label that the release ignores causes a build.
        built = await builds(fleet)
        await fleet.label(second, {"unread": "x"})

        async def has_not_built():
            assert await builds(fleet) == built

        await still(has_not_built, 1)

        # A member comes, and goes with the object that only it has. Nobody approves that.
        await fleet.label(third, wanted)
        await own.propagated(third)
        await web.propagated(*fleet.members)
        await fleet.label(third, unwanted)
        await own.gone()
        await third.lacks(*web.copy)
        await is_at(1, "Complete")

        # An object that only one member goes on getting leaves the others at their waves.
        only_canary = {"clusterName": canary.name, "values": {"extra": True}}
        await release.edit(values={"tag": "2", "extra": False}, overrides=[only_canary, for_third])
        await release.reports("Progressing", "wave rest needs")
        assert await holders(tenant, "extra") == [canary, second]
        # A member that was never probed holds its wave as a dead one does, and no removal.
        async with ghost_in(tenant, wanted) as ghost:
            await steer("approve")
            await release.reports("Progressing", f"held by {ghost} until")
            await second.lacks(*extra.copy)
            await steer("skip", ghost)
            assert f"{ghost} until it has been probed" in (await release.reports())["warnings"][0]
            await extra.reports({canary: None, ghost: "WaitingForRender"})

        only_second = only_canary | {"clusterName": second.name}
        await release.edit(
            values={"tag": "broken"},
            overrides=[only_second, for_third, having({"size": "large"}, own=True)],
            rollout={"progressDeadline": "1s"},
        )
        await release.reports("RolloutStopped", f"stopped in wave canary: {canary.name}")
        await extra.reports({canary: "WaitingForRemoval"})
        assert await holders(tenant, "extra") == [canary]
        await second.has(DEPLOYMENTS, web.key, {IMAGE: "web:2"})
        assert "Failed" in await steer("status")
        await steer("undo")
        await canary.has(DEPLOYMENTS, web.key, {IMAGE: "web:2"})
        await extra.reports({canary: "WaitingForRollout"})
        await canary.has(*extra.copy)

        # A join does not bring back what was undone, and the older render was not for this member.
        await fleet.label(third, wanted)
        await release.reports("RolloutStopped", "members' changes wait")
        # Nor does a label that changes a member's values, a restart, or another interval.
        await fleet.label(second, {"size": "large"})
        await fleet.controller.restart()
        await release.edit(interval="1h")
        await release.reports("RolloutStopped", "members' changes wait")
        same = HELM_RELEASES.manifest(release.key, spec=(await release.get())["spec"])
        checked = await fleet.kubefedctl("validate", "-f-", stdin=json.dumps(same))
        assert "is undone and unchanged" in checked.err
        behind = dict.fromkeys((canary, second), "WaitingForRollout")
        await web.reports(behind | {third: "WaitingForRender"})
        await is_at(3, "Undone")
        assert await third.find(*web.copy) is None

        await release.edit(values={"tag": "3"}, rollout={"progressDeadline": None})
        await release.reports("Progressing", "wave rest needs")
        assert await third.find(*web.copy) is None
        await steer("approve")
        await release.reports()
        await third.has(DEPLOYMENTS, web.key, {IMAGE: "web:3"})
        assert await holders(tenant, "extra") == [second]
        assert await holders(tenant, "own") == [second, third]
        await release.delete()


@pytest.mark.usefixtures("crds_left_alone")
async def test_a_chart_is_told_each_members_apis(fleet, tenant, server):
    first, second, _ = fleet.members
    host, key = fleet.host, Key("", CLUSTERS.name)
    app = tenant.federated("ConfigMap", "app")
    has_widgets = f'.Capabilities.APIVersions.Has "{WIDGETS.api_version}/{WIDGETS.kind}"'
    files = template("app", widgets=has_widgets, kube=".Capabilities.KubeVersion.Version")
    server.publish("app", "1.0.0", files)
    chart = {"repository": server.url, "name": "app"}
    release = await tenant.install("app", chart, placement=on(first, second))
    version = (await fleet.readiness(first))["kubernetesVersion"]
    await first.has(*app.copy, {"data": {"widgets": "false", "kube": version}})

    # Under a CRD that has no room for the list, members keep what they have.
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/apiVersions"
    await host.patch(CRDS, key, [{"op": "remove", "path": field}])
    try:
        await host.has(CLUSTERS, system(first.name), {"status/apiVersions": None})
        await app.reports(dict.fromkeys((first, second), "WaitingForRender"))
        assert "kubefedctl init" in (await release.reports())["warnings"][0]
        before = (await host.writes())["kubefedclusters/status"]

        async def has_given_up():
            # Each member may be written once or twice before the first answer shows the loss.
            written = (await host.writes())["kubefedclusters/status"] - before
            assert written <= 2 * len(fleet.joined)

        await still(has_given_up)
    finally:
        await fleet.kubefedctl("init")
    await app.propagated(first, second)

    await fleet.kubefedctl("enable", CRDS.name)
    try:
        definition = custom.definition(WIDGETS)
        kind = FederatedType.wrapping(CRDS)
        spec = {"template": {"spec": definition["spec"]}, "placement": on(first)}
        widgets = await fleet.create(kind, Key.of(definition), **spec)
        await first.has(*app.copy, {"data/widgets": "true"})
        await second.has(*app.copy, {"data/widgets": "false"})
        await release.delete()
        await widgets.discard()
        await widgets.gone()
    finally:
        fleet.created = [each for each in fleet.created if each.kind.target != CRDS]
        await fleet.kubefedctl("disable", CRDS.name, "--delete-crd")


async def test_git_and_a_kustomization_of_the_same_name(fleet, tenant):
    member, moved = fleet.members[0], tenant.federated("ConfigMap", "moved")
    files = {"Chart.yaml": METADATA, **template("app", v=".Release.Name")}
    plain = {"plain/base.yaml": config_map("base"), "plain/moved.yaml": config_map("moved")}
    repository = await tenant.git.repository(plain | {f"chart/{k}": v for k, v in files.items()})
    release = await tenant.install(
        "app",
        {"git": {"url": repository.url}, "path": "chart"},
        placement=on(member),
        dependsOn=[{"kind": "FleetKustomization", "name": "app"}],
    )
    await release.reports("DependencyNotReady")
    base = await tenant.create("app", repository, path="plain", placement=on(member))
    await release.reports()
    await member.has(CONFIG_MAPS, tenant.key("app"), {"data/v": "app"})
    uid = (await member.has(*moved.copy))["metadata"]["uid"]

    revision = await repository.commit(
        {"plain/moved.yaml": None, "chart/templates/moved.yaml": config_map("moved", v="chart")}
    )
    await base.request()
    await release.reports(saying=revision)
    await member.has(*moved.copy, {"data/v": "chart", "metadata/uid": uid})

    await base.edit(dependsOn=[{"kind": HELM_RELEASES.kind, "name": "app"}])
    await release.edit(dependsOn=None)
    revision = await repository.commit(
        {"plain/moved.yaml": config_map("moved", v="plain"), "chart/templates/moved.yaml": None}
    )
    await release.request()
    await base.reports(saying=revision)
    await member.has(*moved.copy, {"data/v": "plain", "metadata/uid": uid})
    assert "renderedFor" not in (await moved.get())["spec"]


async def test_a_flux_source(fleet, tenant, server):
    host, key = fleet.host, tenant.key("source")
    sources = Resource(SOURCE_GROUP, "v1", "buckets", "Bucket")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    archive = server.files["/app.tgz"] = package("app", "1.0.0", template("app", v='"flux"'))
    digest = f"sha256:{hashlib.sha256(archive).hexdigest()}"
    artifact = {"revision": "first", "url": f"{server.url}/app.tgz", "digest": digest}
    await host.apply(CRDS, crd_of(sources, {"spec": anything, "status": anything}, [], []))
    try:
        await eventually(lambda: host.create(sources, sources.manifest(key, spec={})))
        await host.patch(sources, key, {"status": {"artifact": artifact}}, "status")
        chart = {"sourceRef": {"kind": sources.kind, "name": key.name}, "path": "app"}
        await (await tenant.install("app", chart)).reports(saying="first")
        await fleet.members[0].has(CONFIG_MAPS, tenant.key("app"), {"data/v": "flux"})
    finally:
        await host.delete(CRDS, Key("", sources.name))


async def test_an_oci_registry(fleet, tenant, tmp_path):
    async with oci_registry(tmp_path / "registry", "token") as registry:
        await registry.publish("app", "1.0.0", template("app", v='"oci"'))
        await put_secret(tenant, "login", LOGIN)
        chart = {"repository": registry.url, "name": "app", "secretRef": {"name": "login"}}
        await (await tenant.install("app", chart | {"insecure": True})).reports(saying="1.0.0")
        await fleet.members[0].has(CONFIG_MAPS, tenant.key("app"), {"data/v": "oci"})
