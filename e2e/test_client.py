"""The client on real servers: warnings, discovery as before 1.27, and a caller's ApiClient."""

import json
from functools import partial

import pytest
from aiohttp import web
from kubernetes_asyncio.client import ApiException, CoreV1Api
from kubernetes_asyncio.config import new_client_from_config

from e2e.harness.cleanup import JUNK, Policies, may
from e2e.harness.commands import kubefedctl
from e2e.harness.faults import proxied
from e2e.harness.federated import on
from e2e.harness.fleet import unique
from e2e.harness.proxy import HttpProxy, only
from e2e.harness.waiting import eventually
from kubefed_py.admin.overview import clusters
from kubefed_py.admin.plane import connect
from kubefed_py.api import names
from kubefed_py.kube import warnings
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.errors import ConflictError
from kubefed_py.kube.metadata import retry_on_conflict, set_finalizer
from kubefed_py.objects import Key, Resource

POLICIES, BINDINGS = (
    Resource("admissionregistration.k8s.io", "v1", plural, kind, False)
    for plural, kind in (
        ("validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
        ("validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding"),
    )
)


def without_aggregated_discovery(cluster):
    async def answer(request):
        return web.json_response(await cluster.read(request.path))

    return only(lambda request: request.path in ("/api", "/apis"), answer)


async def test_commands_and_cleanup_need_no_aggregated_discovery(fleet, namespace, tmp_path):
    host, member, litter = fleet.host, fleet.members[0], Key(namespace, "litter")
    await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(litter, JUNK))
    kubeconfig = tmp_path / "kubeconfig"
    async with (
        proxied(fleet, member) as link,
        HttpProxy(host.connection, fleet.sandbox.folder / "pki") as front,
        Policies(fleet) as policies,
    ):
        obj = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
        await obj.propagated(member)
        await policies.grant(namespace, may("list delete", "configmaps"))
        kubeconfig.write_text(
            fleet.kubeconfig.read_text().replace(host.connection.server, front.url)
        )

        async def said(*arguments, **options):
            return (
                await kubefedctl(*arguments, env={"KUBECONFIG": str(kubeconfig)}, **options)
            ).out

        with (
            link.http.meddling(without_aggregated_discovery(member)),
            front.meddling(without_aggregated_discovery(host)),
        ):
            async with connect(kubeconfig) as plane:
                assert set(await discover(plane.client)) == set(await discover(host))
            assert "FederatedHorizontalPodAutoscaler" in await said("enable", "hpa", "-oyaml")
            moved = await obj.get() | {"spec": {"placement": on(), "template": {}}}
            assert member.name in await said("diff", "-f-", stdin=json.dumps(moved), check=False)
            policy = await policies.create(namespace, placement=on(member))
            assert "litter" in await said("cleanup", "preview", "-f-", stdin=json.dumps(policy))
            await policies.run(policy)
            await member.lacks(CONFIG_MAPS, litter)


async def test_a_command_prints_warnings_but_no_secret_value(fleet, namespace):
    host, key = fleet.host, Key("", unique("warn"))
    marks = {"plain": {}, "marked": {names.SENSITIVE_ANNOTATION: "true"}}
    for name, annotations in marks.items():
        template = {"data": {"a": "hunter2"}}
        obj = await fleet.create(
            "ConfigMap", Key(namespace, name), {"annotations": annotations}, template=template
        )
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["federatedconfigmaps"]}]},
        "validations": [
            {"expression": "false", "messageExpression": "'it has ' + object.spec.template.data.a"}
        ],
    }
    binding = {"policyName": key.name, "validationActions": ["Warn"]}

    async def in_force():
        with warnings.collected(sensitive=False) as said:
            await host.patch(obj.kind.federated, obj.key, {})
        assert said

    async def printed(*arguments):
        return (await fleet.kubefedctl(*arguments, "-n", namespace)).err

    try:
        await host.create(POLICIES, POLICIES.manifest(key, spec=policy))
        await host.create(BINDINGS, BINDINGS.manifest(key, spec=binding))
        await eventually(in_force)
        plain, marked = [
            await printed("orphaning-deletion", "enable", "federatedconfigmaps", name)
            for name in marks
        ]
    finally:
        await host.delete(BINDINGS, key)
        await host.delete(POLICIES, key)
    start = f"Warning: Validation failed for ValidatingAdmissionPolicy '{key.name}'"
    assert plain.count(start) == marked.count(start) == 1
    assert "it has hunter2" in plain
    assert "hunter2" not in marked
    # The server calls Endpoints deprecated whenever they are listed.
    assert (
        "Warning" not in (await fleet.kubefedctl("federate", "ns", namespace, "-c", "-oyaml")).err
    )


async def test_connect_takes_the_callers_api_client(fleet, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    wanted = CONFIG_MAPS.manifest(Key(namespace, "smile"), data={"a": "🙂"})
    async with await new_client_from_config(
        str(fleet.kubeconfig), fleet.host.name, persist_config=False
    ) as api_client:
        async with connect(api_client=api_client) as plane:
            assert len(await clusters(plane)) == len(fleet.members)
            assert plane.default_namespace == "default"
            await plane.client.apply(CONFIG_MAPS, wanted)
        core = CoreV1Api(api_client)
        assert (await core.read_namespaced_config_map("smile", namespace)).data == wanted["data"]
        # The library's own encoding of the same apply is refused.
        with pytest.raises(ApiException, match="invalid Unicode character escape"):
            await core.patch_namespaced_config_map(
                "smile",
                namespace,
                wanted,
                field_manager="e2e",
                _content_type="application/apply-patch+yaml",
            )


async def test_a_finalizer_is_set_under_a_lock_and_a_conflict_is_retried(fleet, namespace):
    host, key = fleet.host, Key(namespace, "locked")
    stale = await host.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key))
    ours = partial(set_finalizer, host, CONFIG_MAPS, name="example.com/ours")
    await set_finalizer(host, CONFIG_MAPS, stale, "example.com/theirs", present=True)
    with pytest.raises(ConflictError):
        await ours(stale, present=True)
    both = await retry_on_conflict(host, CONFIG_MAPS, key, partial(ours, present=True), stale)
    assert both["metadata"]["finalizers"] == ["example.com/theirs", "example.com/ours"]
    assert await ours(both, present=True) is None
    with pytest.raises(ConflictError):  # reading again cannot cure this one
        await retry_on_conflict(host, CONFIG_MAPS, key, lambda _: ours(stale, present=True))
    theirs = await ours(both, present=False)
    await set_finalizer(host, CONFIG_MAPS, theirs, "example.com/theirs", present=False)
    await host.delete(CONFIG_MAPS, key)
    assert (
        await retry_on_conflict(host, CONFIG_MAPS, key, partial(ours, present=True), stale) is None
    )
