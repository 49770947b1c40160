"""The check of a pull request that edits a FleetHelmRelease, against what the controller does."""

import json

import pytest

from e2e.harness.chartservers import BASIC, LOGIN, chart_server
from e2e.harness.delivery import tenant_in
from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.gitserver import write
from e2e.test_check import diff, effects
from e2e.test_hooks import helm_record, hook, ran
from e2e.test_tenant_checks import kubeconfig_with
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.delivery.models import HELM_RELEASES
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS

WORD = "marked-value"
TEMPLATE = """\
{{- range $name, $value := .Values.maps }}{{ if $value }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  v: "{{ $value }}"
  member: "{{ $.Capabilities.KubeVersion }} {{ $.Capabilities.APIVersions.Has "v1/Secret" }}"
{{- end }}{{ end }}
"""


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as made:
        yield made


@pytest.fixture
async def server():
    async with chart_server() as made:
        made.publish("app", "1.0.0", {"templates/all.yaml": TEMPLATE})
        hooks = {"seed": "pre-install", "migrate": "pre-upgrade"}
        files = {f"templates/{n}.yaml": json.dumps(hook(n, when)) for n, when in hooks.items()}
        made.publish("hooked", "1.0.0", files)
        yield made


async def test_what_the_check_prints_is_what_then_happens(fleet, server, tenant, tmp_path):
    host, members, file = fleet.host, fleet.members[:2], tmp_path / "release.yaml"
    first, second = (each.name for each in members)
    server.authorization = BASIC
    for name, data in (("login", LOGIN), ("word", {"word": WORD})):
        await host.create(SECRETS, SECRETS.manifest(tenant.key(name), stringData=data))
    chart = {"repository": server.url, "name": "app", "secretRef": {"name": "login"}}
    maps = {"kept": "${cluster.name}", "edited": "1", "pruned": "1", "narrowed": "1"}
    release = await tenant.install(
        "app", chart, placement=on(*members), values={"maps": maps}, wait=True
    )
    await release.reports()
    spec = (await release.get())["spec"]

    def propose(*others, **edits):
        write(
            tmp_path, {file.name: [HELM_RELEASES.manifest(release.key, spec=spec | edits), *others]}
        )
        return "-f", file

    async def copies():
        return {
            (obj["metadata"]["name"], member.name): obj["data"]["v"]
            for member in fleet.members
            for obj in await member.items(CONFIG_MAPS, tenant.namespace, "kubefed.io/managed=true")
        }

    before = await copies()
    theirs = {"maps": {"narrowed": "", "new": "1"}}
    spec["values"] = {"maps": maps | {"edited": "2", "pruned": ""}}
    spec["overrides"] = [
        {"clusterName": second, "values": theirs},
        {
            "clusterSelector": {"matchLabels": {"size": tenant.namespace}},
            "values": {"maps": {"edited": "3"}},
        },
    ]
    result, changes = await diff(fleet, *propose(), "--fail-on=removals")
    assert (result.code, "warning" in result.err) == (255, False), result.err
    assert effects(changes)["pruned", "host"] == "pruned"

    clusters = await host.kubectl("get", "kubefedclusters", "-n", SYSTEM_NAMESPACE, "-oyaml")
    login = await host.get(SECRETS, tenant.key("login"))
    write(tmp_path, {"clusters.yaml": clusters.out, "login.yaml": login})
    built = await fleet.kubefedctl("build", "-f", tmp_path)
    assert (await diff(fleet, "-f-", stdin=built.out))[1] == changes

    await release.edit(**spec)
    await release.reports()
    for member, name in (
        (members[0], "pruned"),
        *((members[1], n) for n in ("pruned", "narrowed")),
    ):
        await member.lacks(CONFIG_MAPS, tenant.key(name))
    after = await copies()
    happened = {at: ("created", after[at]) for at in after.keys() - before.keys()}
    happened |= {at: ("changed", v) for at, v in after.items() if before.get(at, v) != v}
    happened |= dict.fromkeys(before.keys() - after.keys(), ("removed", None))
    assert len(happened) == 6
    assert happened == {
        (c["name"], member): (
            c["effect"],
            next((each["after"] for each in c["fields"] if each["field"] == "data.v"), None),
        )
        for c in changes
        for member in c["clusters"]
    }
    result, changes = await diff(fleet, *propose())
    assert (result.code, changes) == (0, [])
    explained = await fleet.kubefedctl("explain", "cm/new", "-n", tenant.namespace)
    assert "the chart does not make this object for it" in explained.out

    # A member's new label picks an override. Without the release, that cannot be known.
    cluster = await host.get(CLUSTERS, system(first))
    labels = cluster["metadata"].get("labels", {}) | {"size": tenant.namespace}
    relabelled = CLUSTERS.manifest(system(first), {"labels": labels})
    _, changes = await diff(fleet, *propose(relabelled), "--cluster", first)
    assert effects(changes) == {("edited", first): "changed"}
    result, _ = await diff(fleet, "-f-", stdin=json.dumps(relabelled))
    assert "add their FleetHelmReleases with -f" in result.err

    source = {"kind": "Secret", "name": "word", "valuesKey": "word", "targetPath": "maps.edited"}
    result = await fleet.kubefedctl(
        "diff", *propose(valuesFrom=[source]), "-omarkdown", check=False
    )
    assert (result.code, "edited" in result.out, WORD in result.out + result.err) == (
        1,
        True,
        False,
    )

    async with chart_server() as other:
        moved = propose(chart=chart | {"repository": other.url})
        result = await fleet.kubefedctl("validate", *moved, check=False)
        assert ("for another server" in result.out, other.requests) == (True, [])

    server.authorization = None
    await fleet.kubefedctl("init", "--tenant-roles")
    viewer = await kubeconfig_with(fleet, tenant.namespace, "view", tmp_path)
    public = propose(chart={"repository": server.url, "name": "app"})
    result = await fleet.kubefedctl("render", *public, "-ojson", viewer)
    assert "tenants may not read status.apiVersions" in result.err
    version = cluster["status"]["kubernetesVersion"]
    assert json.loads(result.out)[first][0]["data"]["member"] == f"{version} false"

    # Hooks go by what each member has had, from Helm or from a run.
    spec = {
        "chart": {"repository": server.url, "name": "hooked"},
        "placement": on(*members),
        "valuesFrom": [source],
        "wait": True,
    }
    await members[1].create(SECRETS, helm_record(tenant.key("hooked")))

    def hooked(*others):
        obj = HELM_RELEASES.manifest(tenant.key("hooked"), spec=spec)
        write(tmp_path, {file.name: [obj, *others]})
        return "-f", file

    _, changes = await diff(fleet, *hooked())
    assert effects(changes) == {("seed", first): "created", ("migrate", second): "created"}
    release = await tenant.install("hooked", **spec)
    await release.reports()
    result, changes = await diff(fleet, *hooked())
    assert (result.code, changes, "warning" in result.err) == (0, [], False)

    word = SECRETS.manifest(tenant.key("word"), stringData={"word": "other"})
    _, changes = await diff(fleet, *hooked(word))
    assert effects(changes) == {
        ("seed", "host"): "pruned",
        ("seed", first): "removed",
        ("migrate", first): "created",
        ("migrate", second): "recreated",
    }
    result = await fleet.kubefedctl("render", *hooked(word), viewer)
    assert "may not read the Secrets in spec.valuesFrom" in result.err
    await host.apply(SECRETS, word)
    await release.request()
    await ran(members[0], tenant.namespace, seed=1, migrate=1)
    await ran(members[1], tenant.namespace, migrate=2)
