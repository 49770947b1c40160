"""Stopping KubeFed and starting us: nobody notices, and `migrate` says so beforehand."""

import asyncio
import base64
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from e2e.harness.federated import KINDS, on, override
from e2e.harness.fleet import system, unique
from e2e.harness.kubefed import (
    LOCK,
    VERSIONS,
    KubeFed,
    crds_replaced,
    pruning_our_status,
    schema_of,
    versions_crd,
)
from e2e.harness.templates import data, pod, workload
from e2e.harness.waiting import consistently, eventually
from e2e.test_quiet import assert_no_writes, writes
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import (
    CONFIG_MAPS,
    ENDPOINTS,
    LEASES,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    VALIDATING_WEBHOOKS,
)
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.locks import LOCK_TYPES
from kubefed_py.objects import Key, Resource
from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.difference import differences
from kubefed_py.sandbox.layout import CONTROLLER

REPLICA_SETS = KINDS["ReplicaSet"].target
NODE_PORT = {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]}
JOB = {"spec": {"suspend": True, "template": pod()}}
JOB["spec"]["template"]["spec"]["restartPolicy"] = "Never"


@pytest.fixture
async def kubefed(fleet):
    async with KubeFed(fleet) as kubefed:
        yield kubefed
    for resource in LOCK_TYPES:
        await fleet.host.delete(resource, LOCK)


@pytest.fixture(params=["modelled", "real"])
def old_crds(request):
    if request.param == "real":
        folder = request.getfixturevalue("shared") / "kubefed-reference" / "crds"
        files = (folder / "core.yaml", folder / "federated-types.yaml")
        return [crd for file in files for crd in yaml.safe_load_all(file.read_text()) if crd]
    kinds = ("Deployment", "Service", "ConfigMap", "Job", "Namespace")
    ours = [federated_crd(KINDS[k].federated, TargetTraits((), k == "Deployment")) for k in kinds]
    return [versions_crd(), *map(pruning_our_status, ours)]


async def federate_namespace(fleet, kubefed, members):
    name = unique("e2e")
    await fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
    await eventually(lambda: fleet.host.items(VERSIONS))
    return await kubefed.propagate("Namespace", Key(name, name), {}, members)


async def scheduled(fleet, obj):
    assert (await fleet.host.get(PREFERENCES, obj.key))["status"].get("clusters")
    for member in fleet.members[:2]:
        assert "kubefed.io/hash" in (await member.get(*obj.copy))["metadata"]["annotations"]


async def quiet_writes(fleet):
    async def calm():
        before = await writes(fleet)
        await assert_no_writes(fleet, before, 1.5)
        return before

    return await eventually(calm, 30)


@pytest.mark.usefixtures("crds_left_alone")
async def test_copies_are_inherited_as_they_are_and_then_become_ours(fleet, kubefed, old_crds):
    first, second, _ = fleet.members
    members = [first, second]
    async with crds_replaced(fleet.host, old_crds):
        async with fleet.controller.stopped():
            namespace = await federate_namespace(fleet, kubefed, members)

            def inherit(kind, name, template, **spec):
                key = Key(namespace.key.name, name)
                return kubefed.propagate(kind, key, template, members, **spec)

            web = await inherit("Deployment", "web", workload(2, args=["-v"]))
            scaled = await inherit("Deployment", "scaled", workload(1), retainReplicas=True)
            unscaled = await inherit("Deployment", "unscaled", workload(3), retainReplicas=True)
            service = await inherit("Service", "web", {"spec": NODE_PORT})
            settings = await inherit("ConfigMap", "settings", data(a="1", b="2"))
            objects = [namespace, web, scaled, unscaled, service, settings]
            objects.append(await inherit("Job", "once", JOB))
            await first.patch(*scaled.copy, {"spec": {"replicas": 4}}, "scale")
            # Its status will hold a message and a warning, which the old CRD prunes.
            failing = await inherit("ConfigMap", "failing", data(a="1"))
            await failing.edit(
                placement=on(first, second, "nowhere"),
                overrides=[override(first, {"op": "remove", "path": "/data/missing"})],
            )
            before = {(m, *obj.copy): await m.get(*obj.copy) for m in members for obj in objects}

        status = await failing.reports({first: "ApplyOverridesFailed", second: None})
        assert "warnings" not in status
        for obj in objects:
            await obj.propagated(*members)
        await quiet_writes(fleet)
        for (member, resource, key), old in before.items():
            new = await member.get(resource, key)
            assert "kubefed.io/hash" in new["metadata"]["annotations"]
            assert (new["metadata"]["uid"], new.get("spec")) == (
                old["metadata"]["uid"],
                old.get("spec"),
            )
        assert len(await first.items(REPLICA_SETS, namespace.key.name)) == 3  # no rollout
        assert len(await fleet.host.items(VERSIONS, namespace.key.name)) == len(objects) + 1

        await settings.edit(template={"data": {"b": None}})
        await first.has(*settings.copy, {"data": {"a": "1"}})
        await web.edit(template=workload(2))
        await first.has(*web.copy, {"spec/template/spec/containers/0/args": None})
        image = {"spec/template/spec/containers/0/image": "nginx:2"}
        for obj, count in ((scaled, 4), (unscaled, 3)):
            await obj.edit(template=workload(0, image="nginx:2"))
            await first.has(*obj.copy, {**image, "spec/replicas": count})
        await service.delete()
        await service.gone()
        assert await first.find(*service.copy) is None

        await fleet.kubefedctl("migrate")
        assert (await fleet.kubefedctl("migrate")).err == ""

        async def keeps_our_fields():
            await failing.edit(template=data(a=unique("x")))
            status = await failing.reports({first: "ApplyOverridesFailed", second: None})
            assert "nowhere" in str(status.get("warnings"))

        await eventually(keeps_our_fields)
        await fleet.clean_up()


async def test_a_dry_run_lists_what_then_happens_and_writes_nothing(fleet, kubefed):
    first, second, _ = fleet.members
    marked = base64.b64encode(b"marked-value").decode()
    async with crds_replaced(fleet.host, [versions_crd()]):
        async with fleet.controller.stopped():
            name = (await federate_namespace(fleet, kubefed, [first, second])).key.name

            def inherit(kind, called, template, members=(first,), **spec):
                return kubefed.propagate(kind, Key(name, called), template, members, **spec)

            dormant = {"metadata": {"annotations": {"team": "shop"}}}
            web = await inherit("Deployment", "web", dormant | workload(args=["-v"]))
            await web.edit(template=workload())
            await first.kubectl("set", "env", "-n", name, "deployment/web", "BY_HAND=1")
            await inherit("Service", "same", {"spec": NODE_PORT})
            secret = await inherit("Secret", "password", data(old=marked))
            await secret.edit(template=data(old=None, new=marked))
            await (await inherit("ConfigMap", "unplaced", {})).edit(placement=None)
            await (await inherit("ConfigMap", "moved", {})).edit(placement=on(second))
            job = await inherit("Job", "immutable", JOB)
            await job.edit(template={"spec": {"template": pod("nginx:2")}})
            await inherit("ConfigMap", "stray", {"misspelt": "x"})
            uneven = await inherit("Deployment", "uneven", workload(1), (first, second))
            await first.patch(*uneven.copy, {"spec": {"replicas": 5}}, "scale")
            wish = {"targetKind": "FederatedDeployment", "totalReplicas": 6}
            await fleet.host.create(PREFERENCES, PREFERENCES.manifest(uneven.key, spec=wish))
            abandoned = CONFIG_MAPS.manifest(
                Key(name, "abandoned"), {"labels": {"kubefed.io/managed": "true"}}
            )
            await kubefed.write(first, CONFIG_MAPS, abandoned)
            spec = (await fleet.host.get(CLUSTERS, system(first.name)))["spec"]
            spec["secretRef"]["name"] = "missing"
            await fleet.host.create(CLUSTERS, CLUSTERS.manifest(system("lost"), spec=spec))

            async def state():
                kinds = [KINDS[k] for k in ("Service", "Secret", "ConfigMap")]
                copies = [await m.items(k.target, name) for m in (first, second) for k in kinds]
                return copies, [await fleet.host.items(k.federated, name) for k in kinds]

            try:
                before, old_web = await state(), await first.get(*web.copy)
                result = await fleet.kubefedctl("migrate", "--dry-run", check=False)
                assert await state() == before
            finally:
                await fleet.host.delete(CLUSTERS, system("lost"))

        print(result.out, result.err)
        assert result.code == 255
        assert "lost: Secret missing does not exist" in result.err
        web_changes = (
            '  + metadata.annotations.team: "shop"\n'
            '  - spec.template.spec.containers[0].args: ["-v"]\n'
            '  - spec.template.spec.containers[0].env: [{"name":"BY_HAND","value":"1"}]\n'
        )
        for expected in (
            f"Deployment {name}/web in {first}: changed\n{web_changes}1 created",
            f"Secret {name}/password in {first}: changed\n  + data.new: ***\n  - data.old: ***\n",
            f"FederatedConfigMap {name}/unplaced: held\n  spec.placement: has neither",
            f"ConfigMap {name}/moved in {first}: removed\n",
            f"ConfigMap {name}/moved in {second}: created\n",
            f"ConfigMap {name}/abandoned in {first}: released\n",
            f"ConfigMap {name}/stray in {first}: warned\n  misspelt is not a known field",
            f"Job {name}/immutable in {first}: failed\n",
        ):
            assert expected in result.out
        assert f"{name}/same" not in result.out
        assert f"{name}/uneven" not in result.out
        assert marked not in result.out + result.err

        new_web = await first.has(*web.copy, {"metadata/annotations/team": "shop"})
        fields = [d for d in differences(old_web, new_web) if "revision" not in d.field]
        happened = [f"  {line}\n" for line in abridged(fields)]
        assert "".join(happened) == web_changes
        await job.reports({first: "UpdateFailed"})
        await eventually(lambda: scheduled(fleet, uneven))
        for member, count in ((first, 5), (second, 1)):
            assert (await member.get(*uneven.copy))["spec"]["replicas"] == count
        await first.lacks(CONFIG_MAPS, Key(name, "moved"))
        await fleet.clean_up()


@pytest.mark.usefixtures("crds_left_alone")
async def test_migrate_upgrades_a_type_enabled_later_and_retires_only_kubefeds_hooks(fleet):
    host = fleet.host
    kind = FederatedType.wrapping(
        Resource("", "v1", "replicationcontrollers", "ReplicationController")
    )
    crd = pruning_our_status(federated_crd(kind.federated, TargetTraits(("rc",), True)))
    schema_of(crd)["spec"]["properties"]["vendorField"] = {"type": "string"}
    config = kind.manifest(LOCK.namespace)
    config["spec"]["propagation"] = "Disabled"

    def hook(name, service, namespace=LOCK.namespace):
        # No rules, so that it is never called.
        client = {"service": {"namespace": namespace, "name": service}}
        required = {"admissionReviewVersions": ["v1"], "sideEffects": "None"}
        return {"name": f"{name}.core.kubefed.io", "clientConfig": client, **required}

    theirs, key = hook("a", "kubefed-admission-webhook"), Key("", unique("hooks"))
    foreign = [hook("b", "other"), hook("c", "kubefed-admission-webhook", "another-plane")]
    hooks = {VALIDATING_WEBHOOKS: [theirs], MUTATING_WEBHOOKS: [theirs, *foreign]}
    async with crds_replaced(host, [crd]):
        try:
            for resource, listed in hooks.items():
                await host.create(resource, resource.manifest(key, webhooks=listed))
            await host.create(TYPE_CONFIGS, config)
            spec = {"retainReplicas": True, "vendorField": "kept"}
            stored = kind.federated.manifest(Key("default", "old"), spec=spec)
            await eventually(lambda: host.create(kind.federated, stored))

            saved = await host.kubectl("get", "-o", "yaml", f"validatingwebhookconfiguration/{key}")
            planned = (await fleet.kubefedctl("migrate", "--dry-run")).err
            assert await host.find(VALIDATING_WEBHOOKS, key)
            done = (await fleet.kubefedctl("migrate")).err
            assert done == planned.replace(" (dry run)", "")
            assert f"{kind.federated.name} upgraded" in done

            upgraded = await host.get(CRDS, Key.of(crd))
            assert upgraded["spec"]["names"]["shortNames"] == ["frc"]
            expected = {"spec": spec, "status/observedGeneration": -1}
            await host.has(kind.federated, Key.of(stored), expected)
            assert await host.find(VALIDATING_WEBHOOKS, key) is None
            left = (await host.get(MUTATING_WEBHOOKS, key))["webhooks"]
            assert [each["name"] for each in left] == [each["name"] for each in foreign]
            await host.kubectl("create", "-f", "-", stdin=saved.out)  # the way back
        finally:
            for resource in hooks:
                await host.delete(resource, key)
            await host.delete(TYPE_CONFIGS, Key.of(config))
            await host.lacks(TYPE_CONFIGS, Key.of(config))


@asynccontextmanager
async def leading(kubefed, resource, skew=timedelta()):
    async def renew():
        while True:
            await kubefed.lock(resource, renewed=datetime.now(UTC) + skew, seconds=3)
            await asyncio.sleep(0.3)

    task = asyncio.create_task(renew())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def waits(fleet, since, cause):
    async def check():
        assert cause in fleet.controller.log()[since:]
        assert await fleet.controller.fetch("healthz", "/healthz") == "ok"
        with pytest.raises(RequestError):
            await fleet.controller.fetch("healthz", "/readyz")

    await eventually(check)


@pytest.mark.parametrize("resource", LOCK_TYPES, ids=lambda each: each.kind)
async def test_writing_stops_while_kubefed_leads(fleet, kubefed, namespace, resource):
    member, controller = fleet.members[0], fleet.controller
    obj = await fleet.create(
        "ConfigMap", Key(namespace, "x"), template=data(a="1"), placement=on(member)
    )
    await obj.propagated(member)
    since, at_start = len(controller.log()), resource is CONFIG_MAPS
    if at_start:
        await controller.stop()
    # A leader whose clock is a day slow is a leader all the same.
    async with leading(kubefed, resource, timedelta(days=0 if at_start else -1)):
        if at_start:
            await fleet.host.has(resource, LOCK)
            controller.processes.start(CONTROLLER, controller.command)
        await waits(fleet, since, f"kubefed-1 holds its leader lock, {resource.kind} {LOCK}")
        edited = await obj.edit(template=data(a="2"))
        drifted = await member.patch(*obj.copy, data(a="drifted"))

        async def untouched():
            assert (await obj.get(), await member.get(*obj.copy)) == (edited, drifted)

        await consistently(untouched, 4 if at_start else 1)  # longer than one lease
    if resource is LEASES:
        await kubefed.lock(resource, holder="", seconds=3600)
    await member.has(*obj.copy, {"data/a": "2"})
    await obj.propagated(member)


async def test_a_released_or_long_expired_lock_delays_no_start(fleet, kubefed):
    async with fleet.controller.stopped():
        since = len(fleet.controller.log())
        await kubefed.lock(CONFIG_MAPS, renewed=datetime.now(UTC) - timedelta(days=1), seconds=3600)
        await kubefed.lock(ENDPOINTS, holder="", seconds=3600)
    assert "KubeFed" not in fleet.controller.log()[since:]
