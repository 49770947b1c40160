"""Secret values and credentials reach no log, event, status or metric, whoever repeats them."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.faults import encoded, proxied, with_token
from e2e.harness.federated import KINDS, message, on, override
from e2e.harness.fleet import unique
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.kube.builtin import CONFIG_MAPS, EVENTS, SECRETS
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.revisions import digest_of, revision_content

_ADMISSION = ("admissionregistration.k8s.io", "v1")
POLICIES = Resource(*_ADMISSION, "validatingadmissionpolicies", "ValidatingAdmissionPolicy", False)
BINDINGS = Resource(
    *_ADMISSION, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", False
)
FEDERATED = KINDS["Secret"].federated
# Twelve bytes, so that the base64 of any value that starts with it starts alike too.
MARK = "planted-mark"


def spec(member, version):
    operations = [
        ("/data/overridden", encoded(f"{MARK}-override-{version}")),
        {"path": "/stringData/filled", "valueTemplate": f"{MARK}-${{cluster.name}}-{version}"},
    ]
    template = {
        "data": {"encoded": encoded(f"{MARK}-data-{version}")},
        "stringData": {"plain": f"{MARK}-plain-{version}"},
    }
    return {"template": template, "overrides": [override(member, *operations)]}


def is_marked(text):
    return MARK in text or encoded(MARK) in text


@pytest.fixture(scope="module", autouse=True)
async def verbose(shared_fleet):
    await shared_fleet.controller.restart("-v", "4")
    yield
    await shared_fleet.controller.restart()


async def published(fleet, namespace):
    """Everything that the controller has told anyone."""
    objects = await fleet.host.items(CLUSTERS, names.SYSTEM_NAMESPACE)
    kinds = [KINDS[each].federated for each in ("Secret", "ConfigMap", "Deployment")]
    for resource in (*kinds, ROLLOUTS, KUSTOMIZATIONS):
        objects += await fleet.host.items(resource, namespace)
    statuses, events = [obj.get("status") for obj in objects], await fleet.host.items(EVENTS)
    metrics = await fleet.controller.fetch("metrics", "/metrics")
    texts = [fleet.controller.log(), metrics, *map(json.dumps, statuses + events)]
    return [line for text in texts for line in text.splitlines()]


async def assert_no_leak(fleet, namespace):
    assert not list(filter(is_marked, await published(fleet, namespace)))


@asynccontextmanager
async def quoting(cluster, resource, key, quotation):
    """A policy refuses every write in the namespace. `key` names an object to try it on."""
    name = Key("", unique("quoting"))
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}
    constraints = {
        "resourceRules": [rule | {"resources": [resource.plural, f"{resource.plural}/status"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": key.namespace}},
    }
    validation = {"expression": "false", "messageExpression": quotation}
    policy = {"matchConstraints": constraints, "validations": [validation]}
    binding = {"policyName": name.name, "validationActions": ["Deny"]}

    async def quotes(expected):
        target = (f"{resource.name}/{key.name}", "-n", key.namespace, "--dry-run=server")
        refusal = (await cluster.kubectl("label", *target, "a=b", check=False)).err
        assert (name.name in refusal, is_marked(refusal)) == (expected, expected)

    await cluster.create(POLICIES, POLICIES.manifest(name, spec=policy))
    await cluster.create(BINDINGS, BINDINGS.manifest(name, spec=binding))
    try:
        await eventually(lambda: quotes(True))
        yield name.name
    finally:
        await cluster.delete(BINDINGS, name)
        await cluster.delete(POLICIES, name)
        await eventually(lambda: quotes(False))


async def test_a_members_policy_quotes_new_and_old_values(fleet, namespace):
    member = fleet.members[0]

    async def create(name):
        key = Key(namespace, name)
        return await fleet.create("Secret", key, placement=on(member), **spec(member, name))

    edited, deleted = await create("edited"), await create("deleted")
    for obj in (edited, deleted):
        await obj.propagated(member)
    values = " + ' ' + ".join(
        f"string(dyn(oldObject == null ? object : oldObject).data.{name})"
        for name in ("encoded", "plain", "overridden", "filled")
    )
    async with quoting(member, SECRETS, edited.key, values) as policy:
        created = await create("created")
        await edited.edit(**spec(member, "again"))
        await deleted.delete()
        failures = ((created, "Creation"), (edited, "Update"), (deleted, "Deletion"))
        for obj, deed in failures:
            assert policy in message(await obj.reports({member: f"{deed}Failed"}), member)
        await assert_no_leak(fleet, namespace)


async def test_the_hosts_policy_quotes_a_federated_secret(fleet, namespace):
    member, key = fleet.members[0], Key(namespace, "x")
    obj = await fleet.create("Secret", key, placement=on(member), **spec(member, 1))
    await obj.propagated(member)
    await obj.edit(placement=on())
    await obj.propagated()
    selector = {"matchLabels": {namespace: "a"}}
    await obj.edit(placement={"clusters": None, "clusterSelector": selector})
    await obj.propagated()
    quotation = "string(oldObject.spec.template.stringData.plain)"

    async with quoting(fleet.host, FEDERATED, key, quotation) as policy:

        async def told():
            assert any(policy in line for line in await published(fleet, namespace))

        await fleet.label(member, {namespace: "a"})
        try:
            await eventually(told)
            await assert_no_leak(fleet, namespace)
        finally:
            await fleet.label(member, {namespace: None})


async def test_a_value_that_is_substituted_into_any_kind(fleet, namespace, tmp_path):
    host, member, key = fleet.host, fleet.members[0], Key(namespace, "plain")
    await host.create(SECRETS, SECRETS.manifest(key, stringData={"v": MARK}))
    mounting = deployment("mounting", "web:1")
    (container,) = mounting["spec"]["template"]["spec"]["containers"]
    container["volumeMounts"] = [{"name": "${v}", "mountPath": "/a"}]
    stuck = deployment("stuck", "web:1")
    stuck["spec"]["template"]["spec"]["priorityClassName"] = "${v}"
    labelled = config_map("labelled", {"labels": {"a": "${v}!"}})
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        repository, app = await tenant.deliver(
            {"a.yaml": [mounting, stuck, labelled], "b.yaml": config_map("plain", v="${v}")},
            placement=on(member),
            postBuild={"substituteFrom": [{"kind": "Secret", "name": key.name}]},
        )
        await app.reports()
        for kind, name, said in (
            ("Deployment", "mounting", "volumeMounts[0].name: Not found"),
            ("Deployment", "stuck", "FailedCreate"),
            ("ConfigMap", "labelled", "metadata.labels: Invalid value"),
        ):
            await tenant.federated(kind, name).condition("Ready", containing=said)
        plain = tenant.federated("ConfigMap", "plain")
        await plain.propagated(member)
        await assert_no_leak(fleet, namespace)

        # The value is then only in the copy, and the next controller has never seen it.
        async with quoting(member, CONFIG_MAPS, key, "string(oldObject.data.v)") as policy:
            async with fleet.controller.stopped():
                await repository.commit({"b.yaml": config_map("plain", v="public")})
                await app.edit(postBuild=None)
            assert policy in message(await plain.reports({member: "UpdateFailed"}), member)
            shown = await fleet.kubefedctl("diff", "-n", namespace, check=False)
            assert policy in shown.out
            assert not is_marked(shown.out + shown.err)
            await assert_no_leak(fleet, namespace)


async def test_no_digest_of_a_secret_is_published(fleet, namespace):
    host, member, key = fleet.host, fleet.members[0], Key(namespace, "pin")
    specs = [{"template": {"stringData": {"pin": pin}}} for pin in ("1234", "4321")]
    obj = await fleet.create("Secret", key, placement=on(member), rollout={}, **specs[0])
    await obj.ready()
    quotas = Resource("", "v1", "resourcequotas", "ResourceQuota")
    quota, hard = Key(names.SYSTEM_NAMESPACE, namespace), {"secrets": "0"}
    await host.create(quotas, quotas.manifest(quota, spec={"hard": hard}))
    try:
        await host.patch(quotas, quota, {"status": {"hard": hard, "used": hard}}, "status")

        async def is_full():
            create = ("create", "secret", "generic", "a", "--dry-run=server")
            assert (await host.kubectl("-n", quota.namespace, *create, check=False)).code

        await eventually(is_full)
        await obj.edit(**specs[1])
        assert "exceeded quota" in (await obj.stalled("RolloutNotRecorded"))["message"]
    finally:
        await host.delete(quotas, quota)
    await obj.ready()
    said = await published(fleet, namespace)
    said += [Key.of(each).name for each in await host.items(SECRETS, names.SYSTEM_NAMESPACE)]
    said.append(
        (await fleet.kubefedctl("rollout", "history", "secret/pin", "-n", namespace, "-oyaml")).out
    )
    digests = [digest_of(revision_content(each)) for each in specs]
    assert not [line for line in said for digest in digests if digest in line]


async def test_invalid_values_are_not_repeated(fleet, namespace):
    member, bad = fleet.members[0], f"{MARK} is not valid!"
    cases = [
        [("/data/a", bad)],
        [("/data/a", [bad])],
        [("/data", bad), ("/stringData", None)],
        [("/immutable", bad)],
        [("/metadata/labels", {"a": bad})],
        [("/type", "kubernetes.io/dockercfg"), ("/stringData/.dockercfg", bad)],
        [("/stringData/a", [bad])],
        [("/absent/a", bad)],
        [{"path": "/data/a", "valueTemplate": f"${{{bad}}}"}],
    ]
    objects = [
        await fleet.create(
            "Secret",
            Key(namespace, f"x{number}"),
            template=spec(member, number)["template"],
            overrides=[override(member, *operations)],
            placement=on(member),
        )
        for number, operations in enumerate(cases)
    ]
    for obj in objects:

        async def failed(obj=obj):
            entries = (await obj.get())["status"].get("clusters", [])
            assert [e for e in entries if e.get("status", "").endswith("Failed")], obj.key

        await eventually(failed)
    await assert_no_leak(fleet, namespace)


async def test_a_gateway_repeats_the_members_token(fleet, namespace):
    member = fleet.members[0]

    async def echo(request):
        if request.path == "/healthz":
            return web.Response(text="ok")
        return web.Response(status=403, text=f"no entry for {request.headers['Authorization']}")

    obj = await fleet.create("ConfigMap", Key(namespace, "x"), placement=on(member))
    await obj.propagated(member)
    async with proxied(fleet, member) as link:
        with link.http.meddling(echo):
            async with with_token(fleet, member, f"{MARK}-token"):
                await fleet.readiness(member, ready=False)

                async def echoed():
                    status = await obj.reports({member: "CachedRetrievalFailed"})
                    assert "no entry for Bearer" in message(status, member)

                await eventually(echoed)
                await assert_no_leak(fleet, namespace)
