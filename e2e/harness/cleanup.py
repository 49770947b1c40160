"""Cleanup policies that a test creates, and the rights that they need."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

from e2e.harness.fleet import EVERYWHERE, Fleet, unique
from e2e.harness.proxy import HttpProxy
from e2e.harness.waiting import eventually
from kubefed_py.admin.install import install_crd
from kubefed_py.admin.plane import connect
from kubefed_py.api.crds import CRDS, schema_of
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cleanup.calls import Right
from kubefed_py.cleanup.host import AccountDeniedError, Rights
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES, PolicySpec, cleanup_crds
from kubefed_py.cleanup.trigger import run_now
from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.kube import builtin
from kubefed_py.objects import Key

JUNK = {"labels": {"junk": "yes"}}
RARELY = "0 0 29 2 *"


def junk(kind="ConfigMap", **resources):
    selector = {"matchLabels": JUNK["labels"]}
    return {"any": [{"resources": {"kinds": [kind], "selector": selector, **resources}}]}


def may(verbs, plural, group="", **more):
    return {"apiGroups": [group], "resources": [plural], "verbs": verbs.split(), **more}


def type_of(policy):
    return POLICIES if policy["kind"] == POLICIES.kind else CLUSTER_POLICIES


@asynccontextmanager
async def pruning_crd(fleet):
    """The host prunes the unknown fields of a FleetCleanupPolicy, until it is upgraded again."""

    async def published(prunes):
        document = await fleet.host.read(f"/openapi/v3{POLICIES.root}")
        assert (
            bool(
                Schema.find(document, POLICIES).violating_paths(
                    {"spec": {"a": 1}}, ViolationType.UNKNOWN
                )
            )
            == prunes
        )

    path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec"
    patch = [{"op": "replace", "path": path, "value": schema_of(PolicySpec)}]
    await fleet.host.patch(CRDS, Key("", POLICIES.name), patch)
    try:
        await eventually(lambda: published(True))
        yield
    finally:
        async with connect(fleet.kubeconfig) as plane:
            await install_crd(plane, cleanup_crds()[0])
        await eventually(lambda: published(False))


@asynccontextmanager
async def proxied_host(fleet, meddler, folder):
    """The controller starts anew, behind a proxy to the host that `meddler` may answer for."""
    pki = (fleet.sandbox or pytest.skip("needs the sandbox")).folder / "pki"
    async with HttpProxy(fleet.host.connection, pki) as proxy:
        kubeconfig = folder / "kubeconfig"
        text = fleet.kubeconfig.read_text()
        kubeconfig.write_text(text.replace(fleet.host.connection.server, proxy.url))
        try:
            with proxy.meddling(meddler):
                await fleet.controller.restart(f"--kubeconfig={kubeconfig}")
                yield
        finally:
            await fleet.controller.restart()


@dataclass
class Policies:
    fleet: Fleet
    account: str = field(default_factory=lambda: unique("cleaner"))
    _created: list = field(default_factory=list)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for resource, key in reversed(self._created):
            await self.fleet.host.delete(resource, key)

    async def put(self, resource, obj):
        self._created.append((resource, Key.of(obj)))
        return await self.fleet.host.create(resource, obj)

    async def grant(self, namespace, *rules, home=None):
        """Without a namespace, cluster-wide, and to the account of cluster-wide policies."""
        roles = builtin.ROLES if namespace else builtin.CLUSTER_ROLES
        bindings = builtin.ROLE_BINDINGS if namespace else builtin.CLUSTER_ROLE_BINDINGS
        key, home = Key(namespace, unique("cleanup")), home or namespace or SYSTEM_NAMESPACE
        role = {"apiGroup": roles.group, "kind": roles.kind, "name": key.name}
        subjects = [{"kind": "ServiceAccount", "name": self.account, "namespace": home}]
        await self.put(roles, roles.manifest(key, rules=rules))
        await self.put(bindings, bindings.manifest(key, roleRef=role, subjects=subjects))
        (group,), (plural,), verb = (
            rules[0]["apiGroups"],
            rules[0]["resources"],
            rules[0]["verbs"][0],
        )
        right, account = Right(verb, group, plural, namespace), Key(home, self.account)

        async def in_force():
            try:
                await Rights(self.fleet.host, account).require(right)
            except AccountDeniedError as error:
                raise AssertionError(error) from None

        await eventually(in_force)

    async def create(self, namespace, **spec):
        resource = POLICIES if namespace else CLUSTER_POLICIES
        usual = {"schedule": RARELY, "match": junk(), "serviceAccountName": self.account}
        usual |= {} if spec.get("host") else {"placement": EVERYWHERE}
        key = Key(namespace, unique("tidy"))
        return await self.put(resource, resource.manifest(key, spec=usual | spec))

    async def edit(self, policy, **spec):
        await self.fleet.host.patch(type_of(policy), Key.of(policy), {"spec": spec})

    async def reports(self, policy, expected):
        expected = {f"status/{path}": value for path, value in expected.items()}
        return (await self.fleet.host.has(type_of(policy), Key.of(policy), expected))["status"]

    async def refusal(self, policy, reason):
        status = await self.reports(policy, {"conditions/0/reason": reason})
        return status["conditions"][0]["message"]

    async def run(self, policy):
        """The result by member."""
        namespace, name = Key.of(policy)
        async with connect(self.fleet.kubeconfig) as plane:
            return {each.name: each for each in await run_now(plane, name, namespace, "10m")}
