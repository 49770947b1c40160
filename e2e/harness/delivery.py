"""Deliveries that a test creates, and the objects that it commits."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from e2e.harness.cluster import Cluster
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.fleet import Fleet, unique
from e2e.harness.gitserver import GitServer, over_http
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.delivery.models import HELM_RELEASES, KUSTOMIZATIONS, REQUEST_ANNOTATION
from kubefed_py.delivery.results import current_condition
from kubefed_py.kube.builtin import ROLE_BINDINGS, ROLES, SERVICE_ACCOUNTS
from kubefed_py.objects import Key, Resource

ACCOUNT = "deployer"
SUCCEEDED = "ReconciliationSucceeded"


def config_map(name, metadata=None, **data):
    head = {"apiVersion": "v1", "kind": "ConfigMap"}
    return {**head, "metadata": {"name": name, **(metadata or {})}, "data": data}


def deployment(name, image):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def marked(name, value):
    return {"annotations": {f"kustomize.toolkit.fluxcd.io/{name}": value}}


def binding(resource, key, role, account):
    subject = {"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}
    reference = {
        "apiGroup": ROLES.group,
        "kind": resource.kind.removesuffix("Binding"),
        "name": role,
    }
    return resource.manifest(key, roleRef=reference, subjects=[subject])


@dataclass
class Delivery:
    host: Cluster
    key: Key
    resource: Resource = KUSTOMIZATIONS

    @property
    def name(self):
        return f"{self.resource.kind} {self.key}"

    async def get(self):
        return await self.host.get(self.resource, self.key)

    async def edit(self, **spec):
        await self.host.patch(self.resource, self.key, {"spec": spec})

    async def request(self):
        """Ask for a pass, and wait until it has ended."""
        token = unique("request")
        patch = {"metadata": {"annotations": {REQUEST_ANNOTATION: token}}}
        await self.host.patch(self.resource, self.key, patch)
        await self.host.has(self.resource, self.key, {"status/lastHandledReconcileAt": token})

    async def reports(self, reason=SUCCEEDED, saying=""):
        """Wait for this generation's Ready condition, and return the status."""

        async def check():
            obj = await self.get()
            ready = current_condition(obj, "Ready")
            assert ready.get("reason") == reason, obj["status"]
            assert saying in ready["message"]
            return obj["status"]

        return await eventually(check)

    async def delete(self):
        await self.host.delete(self.resource, self.key)
        await self.host.lacks(self.resource, self.key)


@dataclass
class Tenant:
    """A federated namespace, with an account that may write federated objects only there."""

    fleet: Fleet
    namespace: str
    git: GitServer
    created: list[Delivery] = field(default_factory=list)

    def key(self, name):
        return Key(self.namespace, name)

    def federated(self, kind, name):
        return Federated(self.fleet.host, KINDS[kind], self.key(name))

    async def add_account(self, name):
        key, host = self.key(name), self.fleet.host
        verbs = ["get", "create", "update", "delete"]
        rule = {"apiGroups": [names.TYPES_GROUP], "resources": ["*"], "verbs": verbs}
        await host.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.manifest(key))
        await host.create(ROLES, ROLES.manifest(key, rules=[rule]))
        await host.create(ROLE_BINDINGS, binding(ROLE_BINDINGS, key, name, key))

    async def create(self, name, repository=None, **spec):
        """A value of None leaves the field out."""
        spec = {
            "git": repository and {"url": repository.url},
            "placement": on(*self.fleet.members),
            "serviceAccountName": ACCOUNT,
            "interval": "1h",
            "prune": True,
            **spec,
        }
        spec = {name: value for name, value in spec.items() if value is not None}
        host, key = self.fleet.host, self.key(name)
        await host.create(KUSTOMIZATIONS, KUSTOMIZATIONS.manifest(key, spec=spec))
        self.created.append(Delivery(host, key))
        return self.created[-1]

    async def install(self, name, chart, **spec):
        """Create a FleetHelmRelease."""
        usual = {"placement": on(*self.fleet.members), "serviceAccountName": ACCOUNT}
        host, key = self.fleet.host, self.key(name)
        obj = HELM_RELEASES.manifest(key, spec={"chart": chart, **usual, **spec})
        await host.create(HELM_RELEASES, obj)
        self.created.append(Delivery(host, key, HELM_RELEASES))
        return self.created[-1]

    async def deliver(self, files, name="app", **spec):
        """Return the repository and its FleetKustomization."""
        repository = await self.git.repository(files)
        return repository, await self.create(name, repository, **spec)


@asynccontextmanager
async def tenant_in(fleet, namespace, folder):
    async with over_http(folder / "git") as server:
        tenant = Tenant(fleet, namespace, server)
        await tenant.add_account(ACCOUNT)
        try:
            yield tenant
        finally:
            await asyncio.gather(*(each.delete() for each in tenant.created))
