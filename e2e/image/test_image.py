"""The built image, under the chart's own command and rights. `make test-image` runs this."""

import asyncio
import json
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from e2e.harness.bare import bare_fleet
from e2e.harness.chartservers import chart_server
from e2e.harness.delivery import config_map, tenant_in
from e2e.harness.fleet import system
from e2e.harness.gitserver import over_ssh
from e2e.harness.life_cycle import Case, live_and_die
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from e2e.image.containers import Image, Pod, first_process
from e2e.test_chart import DEPLOYMENTS, RELEASE, helm
from kubefed_py import __version__
from kubefed_py.api.names import LEASE_NAME, SYSTEM_NAMESPACE
from kubefed_py.delivery.models import RunReason
from kubefed_py.kube.builtin import CONFIG_MAPS, LEASES, SECRETS
from kubefed_py.kube.lease import holder
from kubefed_py.objects import Key

KUBEFEDCTL = "/hyperfed/kubefedctl"


@pytest.fixture(scope="module")
def image(pytestconfig, tmp_path_factory):
    archive = pytestconfig.getoption("--image-archive") or pytest.skip("run `make test-image`")
    if not shutil.which("bwrap"):
        pytest.exit("the image is run with bwrap; install bubblewrap", 1)
    root = tmp_path_factory.mktemp("root")
    yield Image.unpack(Path(archive), root)
    shutil.rmtree(root)


@pytest.fixture(scope="module")
async def installed(image, tmp_path_factory):
    async with bare_fleet(tmp_path_factory.mktemp("fleet"), 3) as fleet:
        # The pod shares this machine's network, so it listens on free ports of loopback.
        ports = fleet.controller.ports
        flags = [f"--{name}-addr=127.0.0.1:{ports[name]}" for name in ("healthz", "metrics")]
        listeners = f"--set-json=controllermanager.controller.extraArgs={json.dumps(flags)}"
        features = "--set=delivery.enabled=true,cleanup.enabled=true"
        await helm(fleet, "install", *RELEASE, "--create-namespace", listeners, features)
        for member in fleet.members:
            await fleet.kubefedctl("join", member.name)
        yield fleet


@pytest.fixture(scope="module")
async def pod(image, installed, tmp_path_factory):
    spec = (await installed.host.get(DEPLOYMENTS, system("kubefed-py")))["spec"]["template"]["spec"]
    folder = tmp_path_factory.mktemp("pod")
    return await Pod.create(image, installed.host, SYSTEM_NAMESPACE, spec, folder)


@pytest.fixture(scope="module")
async def container(installed, pod):
    """The running controller. The last test stops it."""
    async with pod.started() as process:
        for probe in ("livenessProbe", "readinessProbe"):
            path = pod.container[probe]["httpGet"]["path"]
            await eventually(lambda path=path: installed.controller.fetch("healthz", path))
        for member in installed.members:
            await installed.readiness(member)
        yield process


@pytest.fixture
def fleet(installed, container):
    return installed


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant


async def test_it_is_not_root_and_writes_only_to_its_volumes(image, pod):
    assert (await pod.run("id")).out.startswith("uid=65532(kubefed) gid=65532")
    assert "Read-only" in (await pod.run("touch", "/opt/kubefed/a", check=False)).err
    await pod.run("sh", "-c", 'touch "$HOME/a" /scratch/a')
    assert image.private_files("opt") == []


async def test_its_default_command_is_the_charts(image, pod):
    assert image.config["Entrypoint"] + image.config["Cmd"] == pod.container["command"]


async def test_only_the_sandbox_is_left_out(pod):
    refused = await pod.run(KUBEFEDCTL, "sandbox", "up", check=False)
    assert (refused.code, "The image leaves out" in refused.err) == (255, True)
    program = """
import importlib.util, pkgutil, kubefed_py
assert not any(map(importlib.util.find_spec, ["rattler", "psutil"]))
for module in pkgutil.walk_packages(kubefed_py.__path__, "kubefed_py."):
    if not module.name.startswith("kubefed_py.sandbox."):
        importlib.import_module(module.name)
"""
    await pod.run("python", "-c", program)


async def test_kubefeds_path_works_as_the_pods_account(fleet, pod):
    assert __version__ in (await pod.run(KUBEFEDCTL, "version")).out
    assert fleet.members[0].name in (await pod.run(KUBEFEDCTL, "clusters")).out


async def test_it_propagates(fleet, namespace):
    await live_and_die(fleet, "ConfigMap", Key(namespace, "a"), Case(data(a="b"), "data/a"))


async def test_it_builds_from_git_over_ssh(fleet, tenant):
    kustomization = {"resources": ["a.yaml"], "namePrefix": "built-"}
    files = {"kustomization.yaml": kustomization, "a.yaml": config_map("a", by="ssh")}
    async with over_ssh(await tenant.git.repository(files)) as (url, keys):
        await fleet.host.create(SECRETS, SECRETS.manifest(tenant.key("keys"), stringData=keys))
        delivery = await tenant.create("app", git={"url": url, "secretRef": {"name": "keys"}})
        await delivery.reports()
    await fleet.members[0].has(CONFIG_MAPS, tenant.key("built-a"), {"data/by": "ssh"})


async def test_it_renders_a_chart(fleet, tenant):
    template = json.dumps(config_map("{{ .Release.Name }}", by="{{ .Values.by }}"))
    async with chart_server() as server:
        server.publish("app", "1.0.0", {"templates/a.yaml": template})
        chart = {"repository": server.url, "name": "app"}
        await (await tenant.install("web", chart, values={"by": "helm"})).reports()
    await fleet.members[0].has(CONFIG_MAPS, tenant.key("web"), {"data/by": "helm"})


async def test_a_fetch_that_times_out_leaves_no_zombie(tenant, container):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/silent"
        delivery = await tenant.create("app", git={"url": url}, timeout="30s", retryInterval="1h")
        await delivery.reports(RunReason.ARTIFACT_FAILED, "the fetch took over 30s")

    async def none_is_left():
        children = first_process(container).children(recursive=True)
        assert [each for each in children if each.status() == psutil.STATUS_ZOMBIE] == []

    await eventually(none_is_left, 10)


async def test_it_stops_cleanly_and_gives_up_its_lease(fleet, pod, container):
    assert holder(await fleet.host.get(LEASES, system(LEASE_NAME))).startswith(pod.name)
    first_process(container).terminate()
    assert await asyncio.wait_for(container.wait(), pod.spec["terminationGracePeriodSeconds"]) == 0
    assert holder(await fleet.host.get(LEASES, system(LEASE_NAME))) == ""
    assert [word for word in ("Traceback", "forbidden", "Read-only") if word in pod.log()] == []
