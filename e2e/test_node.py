"""The sandbox's simulated node, under Kubernetes' own controllers, and the fourth member."""

import pytest

from e2e.harness.every_kind import cases
from e2e.harness.faults import emptied
from e2e.harness.federated import KINDS
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.removals import CLAIM
from e2e.harness.templates import job, nowhere, slow, workload
from e2e.harness.waiting import eventually
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, EVENTS, NODES, PODS
from kubefed_py.objects import Key, Resource, dig
from kubefed_py.sandbox.pods import DELAY_ANNOTATION, NODE_NAME
from kubefed_py.sandbox.volumes import DEFAULT_CLASS, SELECTED_NODE, VOLUMES, WAITING_CLASS

DEPLOYMENTS, JOBS = KINDS["Deployment"].target, KINDS["Job"].target
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet")
DAEMON_SETS = Resource("apps", "v1", "daemonsets", "DaemonSet")
SIGNING_REQUESTS = Resource(
    "certificates.k8s.io", "v1", "certificatesigningrequests", "CertificateSigningRequest", False
)
WAITING = "status/containerStatuses/0/state/waiting/reason"


@pytest.fixture
def member(fleet):
    return fleet.members[0] if fleet.sandbox else pytest.skip("needs the simulated node")


@pytest.fixture
def key(namespace):
    return Key(namespace, "web")


async def only_pod(member, key):
    async def check():
        pods = await member.items(PODS, key.namespace)
        assert len(pods) == 1
        return Key.of(pods[0])

    return await eventually(check)


@pytest.mark.parametrize(
    ("resource", "template", "expected"),
    [
        pytest.param(DEPLOYMENTS, workload(2), {"status/availableReplicas": 2}, id="Deployment"),
        pytest.param(STATEFUL_SETS, workload(2), {"status/readyReplicas": 2}, id="StatefulSet"),
        pytest.param(DAEMON_SETS, workload(None), {"status/numberReady": 1}, id="DaemonSet"),
        pytest.param(JOBS, job(completions=2), {"status/succeeded": 2}, id="Job"),
    ],
)
async def test_a_workload_runs_and_its_pods_go_with_it(member, key, resource, template, expected):
    await member.create(resource, resource.manifest(key, **template))
    await member.has(resource, key, expected)
    await member.delete(resource, key, propagationPolicy="Foreground")
    await member.lacks(resource, key)
    assert await member.items(PODS, key.namespace) == []


async def test_a_broken_image_is_never_ready_and_the_next_replaces_it(member, key):
    await member.create(DEPLOYMENTS, DEPLOYMENTS.manifest(key, **workload(1, image="web:broken")))
    pod = await only_pod(member, key)
    await member.has(PODS, pod, {WAITING: "ImagePullBackOff"})
    await member.has(DEPLOYMENTS, key, {"status/unavailableReplicas": 1})
    await member.patch(DEPLOYMENTS, key, workload(1))
    await member.lacks(PODS, pod)
    await member.has(DEPLOYMENTS, key, {"status/readyReplicas": 1})


async def test_a_job_that_cannot_start_fails_at_its_deadline(member, key):
    await member.create(JOBS, JOBS.manifest(key, **job("web:broken", activeDeadlineSeconds=1)))
    await member.has(JOBS, key, {"status/conditions/1/type": "Failed"})


async def test_a_delay_holds_a_pod_until_it_has_passed(member, key):
    await member.create(JOBS, JOBS.manifest(key, **slow(job(), 3600)))
    pod = await only_pod(member, key)
    await member.has(PODS, pod, {WAITING: "ContainerCreating"})
    await member.patch(PODS, pod, {"metadata": {"annotations": {DELAY_ANNOTATION: "1"}}})
    await member.has(JOBS, key, {"status/succeeded": 1})


async def test_a_pod_that_does_not_fit_is_unschedulable_until_it_does(member, key):
    async def label(value):
        labels = {"example.com/nowhere": value}
        await member.patch(NODES, Key("", NODE_NAME), {"metadata": {"labels": labels}})

    await member.create(JOBS, JOBS.manifest(key, **nowhere(job())))
    pod = await only_pod(member, key)
    await member.has(PODS, pod, {"status/conditions/0/reason": "Unschedulable"})
    await label("true")
    try:
        await member.has(JOBS, key, {"status/succeeded": 1})
    finally:
        await label(None)


async def test_a_pod_waits_for_its_config_maps(member, key):
    spec = workload(envFrom=[{"configMapRef": {"name": "env"}}])["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "files", "configMap": {"name": "files"}}]
    await member.create(PODS, PODS.manifest(key, spec=spec))
    await member.has(PODS, key, {WAITING: "ContainerCreating"})
    (event,) = await member.items(EVENTS, key.namespace)
    assert (event["reason"], event["involvedObject"]["name"]) == ("FailedMount", key.name)
    await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(key.namespace, "files")))
    await member.has(PODS, key, {WAITING: "CreateContainerConfigError"})
    await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(key.namespace, "env")))
    await member.has(PODS, key, {"status/phase": "Running"})


async def test_a_secret_that_a_job_would_have_made_can_be_mounted(member, key):
    maker = job()["spec"]["template"]["spec"]
    maker["containers"][0]["args"] = ["create", "--secret-name=tls"]
    await member.create(PODS, PODS.manifest(Key(key.namespace, "maker"), spec=maker))
    await member.has(PODS, Key(key.namespace, "maker"), {"status/phase": "Succeeded"})
    spec = workload()["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "tls", "secret": {"secretName": "tls"}}]
    await member.create(PODS, PODS.manifest(key, spec=spec))
    await member.has(PODS, key, {"status/phase": "Running"})


async def test_claims_get_volumes_and_pods_wait_for_them(member, namespace):
    async def claim(name, **spec):
        await member.create(CLAIMS, CLAIMS.manifest(Key(namespace, name), spec=CLAIM | spec))

    async def mount(name, **source):
        spec = job()["spec"]["template"]["spec"]
        source = source or {"persistentVolumeClaim": {"claimName": name}}
        spec["volumes"] = [{"name": "data", **source}]
        await member.create(PODS, PODS.manifest(Key(namespace, name), spec=spec))

    async def has(resource, name, phase):
        return await member.has(resource, Key(namespace, name), {"status/phase": phase})

    await claim("unknown", storageClassName="absent")
    await claim("waiting", storageClassName=WAITING_CLASS)
    for name in ("unknown", "late"):
        await mount(name)
    await mount("scratch", ephemeral={"volumeClaimTemplate": {"spec": CLAIM}})
    await claim("plain")
    plain = await has(CLAIMS, "plain", "Bound")
    assert plain["spec"]["storageClassName"] == DEFAULT_CLASS
    assert plain["status"]["capacity"] == CLAIM["resources"]["requests"]
    await has(PODS, "scratch", "Succeeded")

    await has(CLAIMS, "waiting", "Pending")
    await mount("waiting")
    await has(PODS, "waiting", "Succeeded")
    waiting = await has(CLAIMS, "waiting", "Bound")
    assert waiting["metadata"]["annotations"][SELECTED_NODE] == NODE_NAME

    await has(PODS, "late", "Pending")
    await claim("late")
    await has(PODS, "late", "Succeeded")

    await member.delete(CLAIMS, Key.of(plain))
    await member.lacks(VOLUMES, Key("", plain["spec"]["volumeName"]))
    for resource in (CLAIMS, PODS):
        await has(resource, "unknown", "Pending")


async def test_a_signing_request_that_is_approved_gets_a_certificate(member, namespace):
    key = Key("", namespace)
    spec = cases(namespace)[SIGNING_REQUESTS.name].template["spec"]
    spec["signerName"] = "kubernetes.io/kube-apiserver-client"
    await member.create(SIGNING_REQUESTS, SIGNING_REQUESTS.manifest(key, spec=spec))

    async def signed():
        assert dig(await member.get(SIGNING_REQUESTS, key), "status", "certificate")

    await member.kubectl("certificate", "approve", key.name)
    await eventually(signed)
    await member.delete(SIGNING_REQUESTS, key)


async def test_a_frozen_member_delays_no_other(four_members, fleet, key):
    *others, fourth = four_members
    assert others == fleet.members
    async with fleet.frozen(fourth):
        obj = await fleet.create("Deployment", key, template=workload(1), placement=EVERYWHERE)
        for member in others:
            await member.has(*obj.copy, {"status/readyReplicas": 1})
    await obj.propagated(*four_members)
    await fourth.has(*obj.copy, {"status/readyReplicas": 1})


async def test_the_node_outlives_its_api_server(four_members, fleet, key):
    fourth = four_members[3]
    async with emptied(fleet, fourth):
        await fourth.has(NODES, Key("", NODE_NAME), {"spec/taints": None})
    await fleet.readiness(fourth)
    await fourth.create(JOBS, JOBS.manifest(key, **job()))
    await fourth.has(JOBS, key, {"status/succeeded": 1})
