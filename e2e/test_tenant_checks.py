"""Checking a change with few rights, or none: a tenant's role, and the built-in schemas."""

import json
from pathlib import Path

import pytest
import yaml

from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.helm import run_helm
from e2e.harness.waiting import eventually
from kubefed_py.admin import tenants
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.names import FLEET_INFO_NAME, SYSTEM_NAMESPACE
from kubefed_py.fields.schema import Schema, expected_type
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.models import openapi
from kubefed_py.objects import Key, dig

CHART = Path(__file__).parents[1] / "config/chart"
PASSWORD = "hunter73519"
PROBES = ("1", "a b", "YQ==", 1, 0.5, True, {}, [])
# Servers refuse an object without these, though older ones do not publish that.
UNPUBLISHED = {"spec", "policyName", "validationActions", "data", "token", "type", "limitResponse"}


async def kubeconfig_with(fleet, namespace, role, folder):
    """For an account with nothing but the shipped role, bound in its own namespace."""
    kubectl = fleet.host.kubectl
    await kubectl("-n", namespace, "create", "serviceaccount", role)
    binding = (f"--clusterrole=kubefed-py-tenant-{role}", f"--serviceaccount={namespace}:{role}")
    await kubectl("-n", namespace, "create", "rolebinding", role, *binding)
    config = json.loads((await kubectl("config", "view", "--minify", "--raw", "-ojson")).out)
    token = (await kubectl("-n", namespace, "create", "token", role)).out.strip()
    config["users"][0]["user"] = {"token": token}
    config["contexts"][0]["context"]["namespace"] = namespace
    (folder / role).write_text(json.dumps(config))
    return f"--kubeconfig={folder / role}"


async def test_a_tenant_checks_its_changes_and_sees_no_credentials(fleet, namespace, tmp_path):
    host, first = fleet.host, fleet.members[0].name
    await fleet.kubefedctl("init", "--tenant-roles")
    editor, viewer = [
        await kubeconfig_with(fleet, namespace, r, tmp_path) for r in ("edit", "view")
    ]
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "a"), placement=on(first), template={}, rollout={}
    )
    await obj.propagated(first)
    secret = {
        "apiVersion": "types.kubefed.io/v1beta1",
        "kind": "FederatedSecret",
        "metadata": {"name": "a"},
        "spec": {"placement": on(first), "template": {"immutable": "yes"}},
    }
    (file := tmp_path / "in.json").write_text(json.dumps(secret))
    rendered = await fleet.kubefedctl("render", "-f", file, "-ojson", viewer)
    assert [name for name, copies in json.loads(rendered.out).items() if copies] == [first]
    checked = await fleet.kubefedctl("validate", "-f", file, editor, check=False)
    assert f"{first}: Secret a: immutable: must be true or false" in checked.out
    assert "error" not in checked.err
    assert "it holds this copy" in (await fleet.kubefedctl("explain", "cm/a", viewer)).out

    # The URL is refused, so nothing connects to it.
    spec = {"apiEndpoint": "127.0.0.1", "secretRef": {"name": "none"}}
    spec["proxyURL"] = f"ftp://user:{PASSWORD}@127.0.0.1"
    noted = {"labels": {"via": "proxy"}, "annotations": {"applied": json.dumps(spec)}}
    await host.create(CLUSTERS, CLUSTERS.manifest(system("proxied"), noted, spec=spec))
    try:
        await host.delete(CONFIG_MAPS, system(FLEET_INFO_NAME))

        async def republished():
            info = await host.find(CONFIG_MAPS, system(FLEET_INFO_NAME))
            assert "ConfigMalformed" in json.dumps(info)
            assert PASSWORD not in json.dumps(info)

        await eventually(republished)
        listed = await fleet.kubefedctl("clusters", "-l", "via=proxy", editor)
        assert listed.out.splitlines()[1].split() == ["proxied", "False", "-", "-", "via=proxy"]
    finally:
        await host.delete(CLUSTERS, system("proxied"))
        await host.lacks(CLUSTERS, system("proxied"))
    for kind in ("kubefedclusters", "secrets", "configmaps"):
        user = f"--as=system:serviceaccount:{namespace}:edit"
        refused = await host.kubectl("get", kind, "-n", SYSTEM_NAMESPACE, user, check=False)
        assert "Forbidden" in refused.err


@pytest.mark.parametrize("scope", ["Cluster", "Namespaced"])
async def test_the_chart_and_init_install_the_same_roles(scope):
    values = f"--set=global.scope={scope},cleanup.enabled=true,delivery.enabled=true"
    shown = await run_helm("template", "k", CHART, "-n=x", values, "-s", "templates/tenants.yaml")
    charted = list(filter(None, yaml.safe_load_all(shown.out)))
    for obj in charted:
        del obj["metadata"]["labels"]
    assert charted == [obj for _, obj in tenants.manifests(scope, "x")]


def disagreements(published, theirs, built_in, ours, path, seen):
    """Where the built-in schema would refuse what a server's accepts."""
    theirs, ours = published.resolve(theirs), built_in.resolve(ours)
    if "$ref" in theirs and "$ref" in ours:
        if (theirs["$ref"], ours["$ref"]) in seen:
            return
        seen.add((theirs["$ref"], ours["$ref"]))
    if any(expected_type(each, ours) and not expected_type(each, theirs) for each in PROBES):
        yield f"{path}: type"
    for name in set(ours.get("required", ())) - UNPUBLISHED:
        is_known = name in theirs.get("properties", {})
        is_needed = name in theirs.get("required", ())
        if not is_known or not is_needed or dig(theirs, "properties", name, "default"):
            yield f"{path}.{name}: required"
    for name, child in theirs.get("properties", {}).items():
        if (own := dig(ours, "properties", name)) is None:
            yield f"{path}.{name}: unknown"
        else:
            yield from disagreements(published, child, built_in, own, f"{path}.{name}", seen)
    for nested in ("items", "additionalProperties"):
        if isinstance(theirs.get(nested), dict):
            own = ours.get(nested, {})
            yield from disagreements(published, theirs[nested], built_in, own, path, seen)


async def test_built_in_schemas_refuse_nothing_that_a_servers_accept(fleet):
    documents, found, seen, compared = {}, [], set(), set()
    for resource in (each.resource for each in await discover(fleet.host)):
        if own := openapi(resource.api_version, resource.kind):
            if resource.root not in documents:
                documents[resource.root] = await fleet.host.read(f"/openapi/v3{resource.root}")
            theirs, ours = (Schema.find(d, resource) for d in (documents[resource.root], own))
            found += disagreements(theirs, theirs.root, ours, ours.root, resource.kind, seen)
            compared.add(resource.kind)
    assert found == []
    assert len(compared) > 50
