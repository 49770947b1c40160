"""Each add-on goes to three members with one object, on a host that was told nothing of it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from e2e.addons.spare import DIALLING, Helm, Kubectl
from e2e.addons.trial import Trial
from e2e.harness.chartservers import chart_server, oci_registry
from e2e.harness.cluster import Cluster
from e2e.harness.delivery import binding
from e2e.harness.fleet import EVERYWHERE, Fleet
from e2e.harness.gitserver import over_http
from e2e.harness.helm import run_helm
from kubefed_py.delivery.models import HELM_RELEASES, KUSTOMIZATIONS
from kubefed_py.kube.builtin import CLUSTER_ROLE_BINDINGS, SERVICE_ACCOUNTS
from kubefed_py.objects import Key

ADMIN = Key("default", "admin")
GATEWAY_API = "gateway.networking.k8s.io/v1"
DELETE = "{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}"


@pytest.fixture(scope="session")
def upstream(pytestconfig):
    return Path(pytestconfig.getoption("--upstream") or pytest.skip("needs UPSTREAM")).resolve()


@pytest.fixture(scope="session")
async def _admin(upstream, shared_fleet):
    host = shared_fleet.host
    await host.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.manifest(ADMIN))
    granted = binding(CLUSTER_ROLE_BINDINGS, Key("", "addons"), "cluster-admin", ADMIN)
    await host.create(CLUSTER_ROLE_BINDINGS, granted)


@dataclass
class Addons:
    """Serves upstream's folders. Each `from_` method yields the steps of a `Trial`."""

    upstream: Path
    fleet: Fleet
    spare: Cluster
    folder: Path

    def versions(self, name):
        """Return the folders `NAME-VERSION` by version, the oldest first."""
        folders = self.upstream.glob(f"{name}-[0-9]*")
        found = {each.name.removeprefix(f"{name}-"): each.resolve() for each in folders}
        if len(found) < 2:
            pytest.skip(f"needs two folders {name}-VERSION in {self.upstream}")
        return sorted(found.items(), key=lambda item: [*map(int, item[0].split("."))])

    def helm(self, name, namespace, values=None):
        home = self.folder / "helm"
        return Helm(self.spare, self.fleet.kubeconfig, home, name, namespace, values or {})

    def trial(self, **options):
        checkout = self.folder / "git" / "fleet"
        return Trial(self.fleet, self.spare, checkout / "release.yaml", **options)

    async def from_repository(self, helm, **spec):
        charts = self.folder / "charts"
        async with chart_server() as server:
            for version, folder in self.versions(helm.name):
                await run_helm("package", folder, "--version", version, "-d", charts)
                await run_helm("repo", "index", charts)
                server.files = {f"/{each.name}": each.read_bytes() for each in charts.iterdir()}
                chart = {"repository": server.url, "name": helm.name, "version": version}
                yield release(helm, chart, spec), charts / f"{helm.name}-{version}.tgz"

    async def from_registry(self, helm, **spec):
        async with oci_registry(self.folder / "registry") as registry:
            for version, folder in self.versions(helm.name):
                archive = self.folder / f"{helm.name}-{version}.tgz"
                await run_helm("package", folder, "-d", self.folder)
                env = {"HOME": str(self.folder)}
                await run_helm("push", archive, registry.url, "--plain-http", env=env)
                chart = {"repository": registry.url, "name": helm.name, "version": version}
                yield release(helm, {**chart, "insecure": True}, spec), archive

    async def from_git(self, name, deliver, files=None):
        """`deliver` makes the object from its `git`. The add-on is in the folder `addon`."""
        async with over_http(self.folder / "git") as server:
            repository = await server.repository({".gitignore": "/release.yaml\n"}, "fleet")
            await repository.git("remote", "add", "origin", repository.url)
            for version, folder in self.versions(name):
                shutil.rmtree(repository.folder / "addon", ignore_errors=True)
                shutil.copytree(folder, repository.folder / "addon")
                await repository.commit(files or {})
                await repository.git("tag", version)
                yield deliver({"url": repository.url, "ref": {"tag": version}}), folder


@pytest.fixture
def addons(upstream, _admin, fleet, spare_cluster, tmp_path):
    return Addons(upstream, fleet, spare_cluster, tmp_path)


def delivery(resource, name, **spec):
    usual = {
        "serviceAccountName": ADMIN.name,
        "placement": EVERYWHERE,
        "wait": True,
        "patches": [{"target": {"kind": kind}, "patch": DELETE} for kind in DIALLING],
    }
    return resource.manifest(Key(ADMIN.namespace, name), spec=usual | spec)


def release(helm, chart, spec):
    given = {"chart": chart, "targetNamespace": helm.namespace, "values": helm.values}
    return delivery(HELM_RELEASES, helm.name, **given, **spec)


def kustomization(name, git, path, **spec):
    return delivery(KUSTOMIZATIONS, name, git=git, path=path, interval="10m", prune=True, **spec)


async def test_metrics_server_from_a_repository(addons):
    helm = addons.helm("metrics-server", "kube-system")
    await addons.trial().run(addons.from_repository(helm), helm)


async def test_ingress_nginx_from_a_registry_in_waves(addons):
    helm = addons.helm("ingress-nginx", "ingress-nginx")
    canary = {"name": "canary", "clusterSelector": {"matchLabels": {"region": "us-east"}}}
    jobs = [f"Job ingress-nginx/ingress-nginx-admission-{each}" for each in ("create", "patch")]
    steps = addons.from_registry(helm, rollout={"waves": [canary]})
    hooks = [r"(\w*Role\w*|ServiceAccount) \S*ingress-nginx-admission: \(the object\)"]
    await addons.trial(expected=hooks, jobs=jobs).run(steps, helm)


async def test_podinfo_from_git(addons):
    helm = addons.helm("podinfo", "podinfo")
    steps = addons.from_git("podinfo", lambda git: release(helm, {"git": git, "path": "addon"}, {}))
    await addons.trial().run(steps, helm)


async def test_gateway_api_with_its_objects_in_one_commit(addons):
    listeners = [{"name": "http", "port": 80, "protocol": "HTTP"}]
    objects = [
        {
            "apiVersion": GATEWAY_API,
            "kind": "GatewayClass",
            "metadata": {"name": "edge"},
            "spec": {"controllerName": "example.com/edge"},
        },
        {
            "apiVersion": GATEWAY_API,
            "kind": "Gateway",
            "metadata": {"name": "edge", "namespace": "default"},
            "spec": {"gatewayClassName": "edge", "listeners": listeners},
        },
    ]
    # No controller runs that would accept them.
    healthy = [{"apiVersion": GATEWAY_API, "kind": o["kind"], "current": "true"} for o in objects]
    steps = addons.from_git(
        "gateway-api",
        lambda git: kustomization("gateway-api", git, "addon", healthCheckExprs=healthy),
        {"addon/edge.yaml": objects},
    )
    await addons.trial().run(steps, Kubectl(addons.spare, ".", objects))


async def test_metrics_server_from_its_manifests(addons):
    name, path = "metrics-server-manifests", "overlays/release"
    steps = addons.from_git(name, lambda git: kustomization(name, git, f"addon/{path}"))
    await addons.trial().run(steps, Kubectl(addons.spare, path, []))
