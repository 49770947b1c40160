"""`federate` on live objects."""

import pytest
import yaml

from e2e.harness.federated import on
from e2e.harness.fleet import system, unique
from e2e.harness.templates import data, pod, workload
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.objects import Key, Resource

TYPES = {kind.target.kind: kind for kind in DEFAULT_TYPES}
DEPLOYMENTS, JOBS, SERVICES = (TYPES[kind].target for kind in ("Deployment", "Job", "Service"))
POD_TEMPLATES = Resource("", "v1", "podtemplates", "PodTemplate")
LIMIT_RANGES = Resource("", "v1", "limitranges", "LimitRange")


async def put(fleet, resource, namespace, name, metadata=None, **fields):
    manifest = resource.manifest(Key(namespace, name), metadata, **fields)
    return await fleet.host.create(resource, manifest)


async def federated_names(fleet, kind, namespace):
    return [Key.of(obj).name for obj in await fleet.host.items(TYPES[kind].federated, namespace)]


@pytest.fixture
async def plain_namespace(fleet):
    """One that only the host has."""
    name = unique("e2e")
    await put(fleet, NAMESPACES, "", name)
    yield name
    await fleet.delete_namespace(name)


async def test_an_object_is_printed_rehearsed_created_and_never_replaced(fleet, namespace):
    await put(fleet, CONFIG_MAPS, namespace, "a", {"annotations": {"team": "x"}}, **data(k="v"))
    command = ("federate", "CM", "a", "-n", namespace)
    printed = await fleet.kubefedctl(*command, "-o", "yaml")
    rehearsed = await fleet.kubefedctl(*command, "--dry-run")
    template = {"metadata": {"annotations": {"team": "x"}}, **data(k="v")}
    assert printed.out.startswith("---\n")
    assert yaml.safe_load(printed.out)["spec"]["template"] == template
    assert "(dry run)" in rehearsed.err
    assert await federated_names(fleet, "ConfigMap", namespace) == []

    assert (await fleet.kubefedctl(*command)).out == ""
    for member in fleet.members:
        expected = {"data/k": "v", "metadata/annotations/team": "x"}
        await member.has(CONFIG_MAPS, Key(namespace, "a"), expected)
    again = await fleet.kubefedctl(*command, check=False)
    assert (again.code, "already exists" in again.err) == (255, True)


async def test_federating_again_changes_only_the_template(fleet, namespace):
    first, kubectl = fleet.members[0], fleet.host.kubectl
    key = Key(namespace, "a")
    await put(fleet, CONFIG_MAPS, *key, **data(k="0", old="0"))
    tuned = [{"clusterName": first.name, "clusterOverrides": [{"path": "/data/own", "value": "x"}]}]
    rest = {"placement": on(first), "overrides": tuned, "suspend": False}
    marks = {"labels": {"team": "a"}, "annotations": {"kubefed.io/orphan": "true"}}
    obj = await fleet.create("ConfigMap", key, marks, template=data(k="0", old="0"), **rest)
    await obj.propagated(first)
    before = (await obj.get())["metadata"]
    limit = TYPES["Namespace"].federated, Key(namespace, namespace)
    placement = (await fleet.host.get(*limit))["spec"]["placement"]
    one, whole = ("federate", "cm/a", "-n", namespace), ("federate", "ns", namespace, "-c")
    assert "pass --overwrite" in (await fleet.kubefedctl(*one, check=False)).err

    ways = [(one, "--overwrite"), (whole, "--overwrite"), (one, "replace"), (whole, "apply")]
    for number, (command, way) in enumerate(ways, 1):
        await fleet.host.patch(CONFIG_MAPS, key, {"data": {"k": str(number), "old": None}})
        if way == "--overwrite":
            await fleet.kubefedctl(*command, way)
        else:
            await kubectl(way, "-f-", stdin=(await fleet.kubefedctl(*command, "-oyaml")).out)
        stored = await obj.get()
        assert stored["spec"] == {"template": data(k=str(number)), **rest}, way
        for field in ("labels", "annotations"):
            assert before[field].items() <= stored["metadata"][field].items(), way
        assert stored["metadata"]["finalizers"] == before["finalizers"]
        assert (await fleet.host.get(*limit))["spec"]["placement"] == placement
    await first.has(*obj.copy, {"data": {"k": "4", "own": "x"}})
    assert "is unchanged" in (await fleet.kubefedctl(*one, "--overwrite")).err


@pytest.mark.parametrize("maker", ["create", "apply", "apply --server-side"])
async def test_only_what_the_server_assigned_goes(fleet, plain_namespace, maker):
    # The lowest ports are never assigned while others are free.
    pinned = {"name": "a", "port": 53, "nodePort": 30010 + len(maker)}
    other = {"name": "b", "port": 54, "protocol": "UDP"}
    spec = {"type": "NodePort", "ipFamilies": ["IPv4"], "ports": [pinned, other]}
    service = SERVICES.manifest(Key(plain_namespace, "a"), spec=spec)
    await fleet.host.kubectl(*maker.split(), "-f-", stdin=yaml.safe_dump(service))

    def chosen(result):
        found = list(yaml.safe_load_all(result.out))[-1]["spec"]["template"]["spec"]
        assert not found.keys() & {"clusterIP", "clusterIPs"}
        return [port.get("nodePort") for port in found["ports"]], found["ipFamilies"]

    live = await fleet.kubefedctl("federate", "svc/a", "-n", plain_namespace, "-oyaml")
    assert chosen(live) == ([pinned["nodePort"], None], ["IPv4"])
    assert "keeps spec.ports[0].nodePort" in live.err if "server" in maker else not live.err
    assert "ipFamilyPolicy" not in live.out

    shown = await fleet.host.kubectl("get", "svc/a", "-n", plain_namespace, "-oyaml")
    saved = await fleet.kubefedctl("federate", "-f-", stdin=shown.out)
    known = pinned["nodePort"] if maker == "apply" else None
    assert chosen(saved) == ([known, None], ["IPv4"])
    assert (f"spec.ports[0].nodePort ({pinned['nodePort']})" in saved.err) == (not known)
    await fleet.host.delete(SERVICES, Key.of(service))


async def test_members_that_would_get_nothing_are_named(fleet, plain_namespace):
    name, (first, second) = plain_namespace, (member.name for member in fleet.members[:2])
    text = yaml.safe_dump(CONFIG_MAPS.manifest(Key(name, "a")))
    await put(fleet, CONFIG_MAPS, name, "a")

    async def warnings(clusters):
        flags = ("-n", name, "--clusters", clusters, "-oyaml")
        files = await fleet.kubefedctl("federate", "-f-", *flags, stdin=text)
        assert (await fleet.kubefedctl("federate", "cm/a", *flags)).err == files.err
        return files.err

    assert f"no member is named {second}x; did you mean" in await warnings(f"{first},{second}x")
    assert (
        "warning" not in (await fleet.kubefedctl("federate", "ns", name, "--clusters", first)).err
    )
    assert f"{name} leaves out {second}," in await warnings(f"{first},{second}")


async def test_refusals(fleet):
    misspelt = await fleet.kubefedctl("enable", "sts,deamonsets", "--dry-run", check=False)
    assert ("did you mean daemonsets?" in misspelt.err, "sts" in misspelt.err) == (True, False)
    for arguments, cause in {
        "cm absent": "does not exist",
        "nonsense a": "serves no type",
        "deploymnet a": "did you mean deployment?",
        "svc kubernetes -c": "only for a namespace",
        "fdeploy a": "already belongs",
        "cm a:b": "needs a DNS name",
        "clusterrole a%b": "takes no name",
    }.items():
        result = await fleet.kubefedctl("federate", *arguments.split(), check=False)
        assert (result.code, result.out, cause in result.err) == (255, "", True), result


async def test_a_namespace_with_its_contents(fleet, plain_namespace):
    name = plain_namespace
    job = {"template": pod()}
    job["template"]["spec"]["restartPolicy"] = "Never"
    parent = await put(fleet, JOBS, name, "job", spec={**job, "suspend": True})
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job"}
    owners = {"ownerReferences": [{**owner, "uid": parent["metadata"]["uid"]}]}
    await put(fleet, CONFIG_MAPS, name, "owned", owners)
    await put(fleet, SERVICE_ACCOUNTS, name, "robot")
    account = {"annotations": {"kubernetes.io/service-account.name": "robot"}}
    await put(fleet, SECRETS, name, "token", account, type="kubernetes.io/service-account-token")
    await put(fleet, SERVICES, name, "headless", spec={"clusterIP": "None"})
    await put(fleet, SERVICES, name, "web", spec={"type": "NodePort", "ports": [{"port": 80}]})
    await put(fleet, DEPLOYMENTS, name, "unwanted", **workload())
    await put(fleet, LIMIT_RANGES, name, "limits", spec={"limits": []})

    refused = await fleet.kubefedctl("federate", "ns", name, "-c", check=False)
    assert (refused.code, "not enabled for federation: limitranges;" in refused.err) == (255, True)
    assert await federated_names(fleet, "Namespace", name) == []

    done = await fleet.kubefedctl("federate", "ns", name, "-c", "-s", "apps,limits")
    assert f"skipped ConfigMap {name}/owned: it is owned by Job job" in done.err
    assert f"skipped Secret {name}/token" in done.err
    for kind in ("ConfigMap", "Secret", "Deployment"):
        assert await federated_names(fleet, kind, name) == []
    for member in fleet.members:
        await member.has(JOBS, Key(name, "job"))
        await member.has(SERVICES, Key(name, "headless"), {"spec/clusterIP": "None"})
        await member.has(SERVICES, Key(name, "web"), {"spec/type": "NodePort"})


async def test_a_workload_with_its_dependencies(fleet, namespace):
    for resource, name in ((CONFIG_MAPS, "env"), (CONFIG_MAPS, "shared"), (SECRETS, "pull")):
        await put(fleet, resource, namespace, name)
    await put(fleet, SECRETS, namespace, "unrelated")
    await put(fleet, SERVICE_ACCOUNTS, namespace, "robot", imagePullSecrets=[{"name": "pull"}])
    existing = await fleet.create("ConfigMap", Key(namespace, "shared"), placement=on())
    sources = [{"configMapRef": {"name": name}} for name in ("env", "shared", "absent")]
    web = workload(envFrom=sources)
    web["spec"]["template"]["spec"]["serviceAccountName"] = "robot"
    await put(fleet, DEPLOYMENTS, namespace, "web", **web)

    done = await fleet.kubefedctl("federate", "deploy/web", "-n", namespace, "--with-dependencies")
    assert "needs ConfigMap absent, which is not on the host" in done.err
    assert (await existing.get())["spec"]["placement"] == on()
    assert await federated_names(fleet, "Secret", namespace) == ["pull"]
    copies = {DEPLOYMENTS: "web", CONFIG_MAPS: "env", SERVICE_ACCOUNTS: "robot", SECRETS: "pull"}
    for resource, name in copies.items():
        await fleet.members[0].has(resource, Key(namespace, name))


async def test_a_type_is_enabled_on_request(fleet, namespace):
    kind, key = FederatedType.wrapping(POD_TEMPLATES), Key(namespace, "a")
    await put(fleet, POD_TEMPLATES, *key, template=pod())
    command = ("federate", "podtemplate", "a", "-n", namespace, "-t")
    await fleet.kubefedctl(*command, "--dry-run")
    assert await fleet.host.find(TYPE_CONFIGS, system(kind.name)) is None
    try:
        assert (await fleet.kubefedctl(*command)).out == ""
        await fleet.members[0].has(POD_TEMPLATES, key)
    finally:
        await fleet.host.delete(kind.federated, key)
        await fleet.host.lacks(kind.federated, key)
        await fleet.kubefedctl("disable", kind.name, "--delete-crd")
