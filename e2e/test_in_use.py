"""Copies in members that have deployers, autoscalers, injectors and operators of their own."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from e2e.harness import custom
from e2e.harness.cluster import at
from e2e.harness.faults import proxied
from e2e.harness.federated import KINDS, message, on, override
from e2e.harness.proxy import refusal
from e2e.harness.templates import data, job, pod, workload
from e2e.harness.waiting import eventually
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import AUTOSCALERS, CONFIG_MAPS, NAMESPACES, PODS, SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.objects import Key, Resource

DEPLOYMENTS = KINDS["Deployment"].target
CONTAINERS = "spec/template/spec/containers"
NO_RECORD = {"metadata": {"managedFields": [{}]}}


@pytest.fixture
def member(fleet):
    return fleet.members[0]


@pytest.fixture
def place(fleet, namespace, member):
    async def create(kind, template, name="web", **spec):
        key = Key(namespace, name)
        obj = await fleet.create(kind, key, template=template, placement=on(member), **spec)
        await obj.propagated(member)
        return obj

    return create


async def write_as(manager, member, target, key, patch):
    async with Client(member.connection, manager) as client:
        return await client.patch(target, key, patch)


async def retemplate(obj, member, template):
    """Return the copy, once it has been made from this template."""
    patch = [{"op": "replace", "path": "/spec/template", "value": template}]
    await obj.host.patch(obj.kind.federated, obj.key, patch)
    await obj.propagated(member)
    return await member.get(*obj.copy)


async def test_adoption_takes_over_from_the_deployer_and_spares_the_controllers(
    fleet, place, member, namespace
):
    key, template = Key(namespace, "web"), workload(2)
    async with Client(member.connection, "kustomize-controller") as flux:
        await flux.apply(DEPLOYMENTS, DEPLOYMENTS.manifest(key, {"labels": {"a": "1"}}, **template))
        await flux.apply(SECRETS, SECRETS.manifest(key, **data(a="MQ==", b="Mg==")))
    sidecar = {"name": "proxy", "image": "proxy:1"}
    inject = [{"op": "add", "path": f"/{CONTAINERS}/0", "value": sidecar}]
    await write_as("injector", member, DEPLOYMENTS, key, inject)
    await write_as("certificates", member, SECRETS, key, data(c="Mw=="))
    await member.kubectl("rollout", "restart", "deployment/web", "-n", namespace)
    before = await member.get(DEPLOYMENTS, key)

    federated = KINDS["Secret"].federated.manifest(
        key, spec={"template": data(a="MQ=="), "placement": on(member)}
    )
    shown = (await fleet.kubefedctl("diff", "-f-", stdin=json.dumps(federated), check=False)).out
    assert f"Secret {key} in {member}: adopted" in shown
    assert [line.strip() for line in shown.splitlines() if " data." in line] == ["- data.b: ***"]
    secret = await place("Secret", data(a="MQ=="))
    await member.has(*secret.copy, data(a="MQ==", c="Mw=="))

    del template["spec"]["replicas"]
    obj = await place("Deployment", template)
    await member.has(*obj.copy, {"spec": before["spec"], "metadata/labels/a": "1"})
    template["spec"]["template"]["spec"]["containers"][0]["name"] = "app"
    live = await retemplate(obj, member, template)
    assert [each["name"] for each in at(live, CONTAINERS)] == ["proxy", "app"]

    async def is_told():
        (event,) = await obj.events()
        assert (event["reason"], event["type"]) == ("Adopted", "Normal")
        assert f"in {member} from kustomize-controller" in event["message"]

    await eventually(is_told)


async def test_a_misspelt_template_adopts_nothing_that_it_would_strip(
    fleet, place, member, namespace
):
    def deployment(**misspellings):
        template = workload(0)
        spec = template["spec"]["template"]["spec"]
        spec["volumes"] = [{"name": "cache", "emptyDir": {}}]
        for field, misspelt in misspellings.items():
            spec[misspelt] = spec.pop(field)
        return template

    ports = {"ports": [{"port": 80}]}
    slips = [
        ("ConfigMap", data(a="1"), {"dta": {"a": "1"}}, "did you mean data"),
        ("ConfigMap", data(a="1"), None, "spec.template is missing"),
        ("Secret", data(a="MQ=="), {"stringDta": {"a": "1"}}, "did you mean stringData"),
        ("Deployment", deployment(), deployment(volumes="volums"), "did you mean volumes"),
        ("Deployment", deployment(), deployment(containers="contaners"), "mean containers"),
        (
            "Service",
            {"spec": ports | {"sessionAffinity": "ClientIP"}},
            {"spec": ports | {"sticky": "ClientIP"}},
            "spec.template.spec.sticky is not a known field; move or remove it",
        ),
    ]

    async def is_refused(number, kind, deployed, template, complaint):
        key, target = Key(namespace, f"slip-{number}"), KINDS[kind].target
        async with Client(member.connection, "helm") as helm:
            before = await helm.create(target, target.manifest(key, **deployed))
        spec = {} if template is None else {"template": template}
        obj = await fleet.create(kind, key, placement=on(member), **spec)
        said = message(await obj.reports({member: "UpdateFailed"}), member)
        assert complaint in said
        after = await member.get(target, key)
        for part in ("data", "spec", "metadata/labels"):
            assert at(after, part) == at(before, part)
        return obj, said

    refused = await asyncio.gather(*(is_refused(n, *slip) for n, slip in enumerate(slips)))
    shown = await fleet.kubefedctl("diff", "-n", namespace, check=False)
    for _, said in refused:
        assert said.removeprefix(f"{member}: ") in shown.out
    mended, _ = refused[0]
    assert (await retemplate(mended, member, data(a="2")))["data"] == {"a": "2"}

    # Helm owns the defaults beside this unknown field, and they come back.
    key, template = Key(namespace, "web"), deployment()
    async with Client(member.connection, "helm") as helm:
        before = await helm.create(DEPLOYMENTS, DEPLOYMENTS.manifest(key, **template))
    template["spec"]["template"]["spec"]["dnsPolcy"] = "ClusterFirst"
    obj = await place("Deployment", template)
    await member.has(*obj.copy, {"spec": before["spec"]})


async def test_an_adopted_namespace_keeps_its_labels_and_diff_shows_their_warnings(fleet, member):
    key, label = Key("", "e2e-restricted"), "pod-security.kubernetes.io/warn"
    await member.create(NAMESPACES, NAMESPACES.manifest(key, {"labels": {label: "restricted"}}))
    obj = await fleet.namespace(on(member), key.name)
    await obj.propagated(member)
    assert (await member.get(*obj.copy))["metadata"]["labels"][label] == "restricted"
    spec = {"template": workload(), "placement": on(member)}
    federated = KINDS["Deployment"].federated.manifest(Key(key.name, "web"), spec=spec)
    result = await fleet.kubefedctl("diff", "-f-", stdin=json.dumps(federated), check=False)
    assert 'would violate PodSecurity "restricted:latest"' in result.err


async def test_a_copy_that_has_lost_its_record_of_owners_is_like_any_other(
    fleet, place, member, namespace
):
    scaled = workload()
    del scaled["spec"]["replicas"]
    web, run = await place("Deployment", scaled), await place("Job", job())
    names = ("wiped", "restored", "rewritten", "leaving")
    wiped, restored, rewritten, leaving = await asyncio.gather(
        *(place("ConfigMap", data(a="1", b="1"), name) for name in names)
    )
    await run.ready()
    async with fleet.controller.stopped():
        await member.patch(*web.copy, {"spec": {"replicas": 3}}, "scale")
        for obj in (web, run, wiped):
            await member.patch(*obj.copy, NO_RECORD)
        for obj in (restored, leaving):
            saved = await member.kubectl("get", "cm", obj.key.name, "-n", namespace, "-ojson")
            await member.kubectl("replace", "--force", "-f-", stdin=saved.out)
        await write_as("controller-manager", member, *rewritten.copy, data(a="2", b="2"))
        # A controller copies the marks to an object of its own.
        marks = json.loads(saved.out)["metadata"]
        marks = {part: marks[part] for part in ("labels", "annotations")}
        theirs = await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, "x"), marks))
        theirs = await member.patch(CONFIG_MAPS, Key.of(theirs), NO_RECORD)
        for obj in (wiped, restored, rewritten):
            await obj.edit(template=data(a="2", b=None))
        await leaving.delete()
    for obj in (wiped, restored, rewritten):
        await member.has(*obj.copy, data(a="2"))
    await leaving.gone()
    assert await member.find(*leaving.copy) is None
    for obj in (web, run):
        await obj.edit(template={"metadata": {"labels": {"edited": "true"}}})
        await obj.propagated(member)
    await member.has(*web.copy, {"spec/replicas": 3})
    assert await member.get(CONFIG_MAPS, Key.of(theirs)) == theirs


async def test_the_count_stays_when_it_leaves_the_template(place, member):
    obj = await place("Deployment", workload(4))
    await obj.edit(template={"spec": {"replicas": None, "minReadySeconds": 1}})
    await member.has(*obj.copy, {"spec/replicas": 4, "spec/minReadySeconds": 1})


async def test_an_autoscalers_count_stays_for_as_long_as_it_does(fleet, place, member):
    obj = await place("Deployment", workload(1))
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    autoscaler = AUTOSCALERS.manifest(
        obj.key, spec={"minReplicas": 3, "maxReplicas": 4, "scaleTargetRef": target}
    )
    await member.create(AUTOSCALERS, autoscaler)
    await member.has(*obj.copy, {"spec/replicas": 3})
    await obj.edit(template=workload(2, image="nginx:2"))
    await obj.ready()
    live = await member.has(*obj.copy, {f"{CONTAINERS}/0/image": "nginx:2", "spec/replicas": 3})
    assert live["metadata"]["generation"] == 3, "created, scaled and edited"
    assert (await fleet.kubefedctl("diff", "-n", obj.key.namespace)).out == ""

    await obj.edit(overrides=[override(member, ("/spec/replicas", 4))])
    (warning,) = (await obj.propagated(member))["warnings"]
    assert warning.startswith("HorizontalPodAutoscaler web also sets spec.replicas")
    await member.has(*obj.copy, {"spec/replicas": 4})
    await obj.edit(overrides=None)
    assert "warnings" not in await obj.propagated(member)
    await member.has(*obj.copy, {"spec/replicas": 4})

    await fleet.controller.restart()
    await obj.edit(template=workload(2, image="nginx:3"))
    await member.has(*obj.copy, {f"{CONTAINERS}/0/image": "nginx:3", "spec/replicas": 4})
    await member.kubectl("scale", "deployment/web", "-n", obj.key.namespace, "--replicas=0")
    await member.has(*obj.copy, {"spec/replicas": 3})
    await obj.edit(template=workload(0, image="nginx:3"))
    await member.has(*obj.copy, {"spec/replicas": 0})
    await obj.edit(template=workload(3, image="nginx:3"))
    await member.has(*obj.copy, {"spec/replicas": 3})
    await obj.edit(template=workload(1, image="nginx:3"))
    await obj.propagated(member)
    await member.delete(AUTOSCALERS, obj.key)
    await member.has(*obj.copy, {"spec/replicas": 1})


async def test_repeated_keys_are_stored_as_kubectl_create_stores_them(place, member):
    ports = [{"containerPort": 80, "name": name, "protocol": "TCP"} for name in ("http", "metrics")]
    env = [{"name": "OPTS", "value": "a"}, {"name": "OPTS", "value": "$(OPTS) b"}]
    obj = await place("Deployment", workload(ports=ports, env=env))
    both = {f"{CONTAINERS}/0/ports": ports, f"{CONTAINERS}/0/env": env}
    await member.has(*obj.copy, both)
    await member.patch(
        *obj.copy, [{"op": "replace", "path": f"/{CONTAINERS}/0/env/0/value", "value": "x"}]
    )
    await member.has(*obj.copy, both)
    await obj.edit(template=workload(ports=ports, env=env, image="nginx:2"))
    assert "warnings" not in await obj.propagated(member)
    await member.has(*obj.copy, both | {f"{CONTAINERS}/0/image": "nginx:2"})


async def test_what_the_member_fills_in_or_adds_stays(place, member):
    secrets = [{"name": name} for name in ("ours", "theirs", "next")]
    account = await place("ServiceAccount", {"imagePullSecrets": secrets[:1]})
    await write_as("registry", member, *account.copy, {"imagePullSecrets": secrets[:2]})
    live = await retemplate(account, member, {"imagePullSecrets": secrets[2:]})
    assert live["imagePullSecrets"] == secrets[1:]
    assert (await retemplate(account, member, {}))["imagePullSecrets"] == secrets[1:2]

    tls = await place("Secret", data(**{"ca.crt": "", "note": ""}))
    await write_as("injector", member, *tls.copy, data(**{"ca.crt": "Y2E=", "note": "eA=="}))
    await member.has(*tls.copy, data(**{"ca.crt": "Y2E=", "note": ""}))
    await tls.edit(template=data(note="MQ=="))
    await member.has(*tls.copy, data(**{"ca.crt": "Y2E=", "note": "MQ=="}))


async def test_a_field_conflict_gives_the_line_that_ends_it(fleet, place, member):
    def template(image):
        made = workload(image=image, resources={"limits": {"cpu": "1"}})
        made["spec"]["template"]["spec"]["nodeSelector"] = {"zone": "a", "image": image[-1]}
        return made

    obj, cpu = (
        await place("Deployment", template("nginx:1")),
        f"{CONTAINERS}/0/resources/limits/cpu",
    )
    resize = [{"op": "replace", "path": f"/{cpu}", "value": "2"}]

    async def fight():
        while True:
            await write_as("resizer", member, *obj.copy, resize)
            await member.has(*obj.copy, {cpu: "1"})

    fighting = asyncio.create_task(fight())
    try:
        complaint = message(await obj.reports({member: "FieldConflict"}), member)
    finally:
        fighting.cancel()
    path = "/spec/template/spec/containers/name=web/resources"
    assert f'ignoreFields: ["{path}"]' in complaint

    zone = "spec/template/spec/nodeSelector/zone"  # in a map that the server owns as one field
    await obj.edit(ignoreFields=[path, f"/{zone}"])
    await obj.propagated(member)
    move = {"op": "replace", "path": f"/{zone}", "value": "b"}
    await write_as("resizer", member, *obj.copy, [*resize, move])
    live = await retemplate(obj, member, template("nginx:2"))
    assert at(live, "spec/template/spec/nodeSelector") == {"zone": "b", "image": "2"}
    assert at(live, cpu) == "2"
    await obj.edit(ignoreFields=None)
    await member.has(*obj.copy, {cpu: "1", zone: "a"})
    await obj.edit(ignoreFields=["spec.replicas"])
    status = await obj.reports({member: "ComputeResourceFailed"})
    assert "spec.ignoreFields[0]: must be a path" in message(status, member)


@asynccontextmanager
async def served(fleet, member, crd, *flags):
    name = crd["metadata"]["name"]
    await asyncio.gather(*(custom.install(each, crd) for each in (fleet.host, member)))
    await fleet.kubefedctl("enable", name, *flags)
    try:
        yield
    finally:
        await fleet.clean_up()
        await fleet.kubefedctl("disable", name, "--delete-crd")
        await asyncio.gather(*(custom.uninstall(each, name) for each in (fleet.host, member)))


async def test_a_custom_resource_follows_its_kind_to_a_version_with_a_new_field(
    fleet, place, member
):
    old, new = (Resource("use.example.com", v, "gadgets", "Gadget") for v in ("v1alpha1", "v1"))
    text = {"type": "string"}
    crds = [
        custom.definition(old, a=text, caBundle=text),
        custom.definition(new, a=text, caBundle=text, b=text),
    ]
    versions = [crd["spec"]["versions"][0] for crd in crds]
    for version in versions:
        del version["schema"]["openAPIV3Schema"]["properties"]["spec"][
            "x-kubernetes-preserve-unknown-fields"
        ]
    async with served(fleet, member, crds[0]):
        obj = await place(FederatedType.wrapping(old), {"spec": {"a": "1", "caBundle": ""}})
        await write_as("operator", member, *obj.copy, {"spec": {"caBundle": "Y2E="}})
        both = {"spec": {"versions": [versions[0] | {"storage": False}, versions[1]]}}
        for cluster in (fleet.host, member):
            await cluster.patch(CRDS, Key("", old.name), both)
        await eventually(lambda: fleet.kubefedctl("enable", old.name, "--version", "v1"))
        await obj.edit(template={"spec": {"b": "2"}})
        await member.has(new, obj.key, {"spec": {"a": "1", "b": "2", "caBundle": "Y2E="}})
        await obj.propagated(member)


async def test_a_server_that_refuses_a_version_on_creation_gets_a_plain_create(
    fleet, place, member, namespace
):
    async def as_calico_does(request):
        if request.method == "PATCH" and b'"resourceVersion":"1"' in await request.read():
            return refusal(400, "ResourceVersion: field must not be set for a Create request")
        return None

    opted_out = {"labels": {"kubefed.io/managed": "false"}}
    key = Key(namespace, "theirs")
    theirs = await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key, opted_out))
    async with proxied(fleet, member) as link:
        with link.http.meddling(as_calico_does):
            obj = await place("ConfigMap", data(a="1", b="1"))
            assert (await retemplate(obj, member, data(a="2")))["data"] == {"a": "2"}
            other = await fleet.create("ConfigMap", key, template=data(a="1"), placement=on(member))
            await other.reports({member: "ManagedLabelFalse"})
    assert await member.get(CONFIG_MAPS, key) == theirs


async def test_an_override_adds_an_annotation_to_a_template_that_has_none(place, member):
    add = {"op": "add", "path": "/metadata/annotations/team", "value": "a"}
    obj = await place("ConfigMap", data(a="1"), overrides=[override(member, add)])
    await member.has(*obj.copy, {"metadata/annotations/team": "a"})


async def test_a_headless_service_does_not_pass_for_one_with_an_address(place, member):
    obj = await place("Service", {"spec": {"clusterIP": "None", "ports": [{"port": 80}]}})
    await obj.edit(template={"spec": {"clusterIP": None}})
    assert "headless" in message(await obj.reports({member: "UpdateFailed"}), member)
    await obj.annotate({"kubefed.io/recreate": "true"})
    await obj.propagated(member)
    assert (await member.get(*obj.copy))["spec"]["clusterIP"] != "None"


async def test_a_pod_that_has_lost_its_record_of_owners_runs_on(fleet, place, member):
    await fleet.kubefedctl("enable", "pods")
    try:
        tolerations = [{"key": "a", "operator": "Exists"}]
        template = {"spec": pod()["spec"] | {"tolerations": tolerations}}
        obj = await place(FederatedType.wrapping(PODS), template)
        await obj.ready()
        before = await member.patch(*obj.copy, NO_RECORD)
        await obj.edit(template={"metadata": {"labels": {"a": "1"}}})
        same = {"metadata/uid": before["metadata"]["uid"], "spec": before["spec"]}
        await member.has(*obj.copy, {"metadata/labels/a": "1", **same})
    finally:
        await fleet.clean_up()
        await fleet.kubefedctl("disable", "pods", "--delete-crd")
