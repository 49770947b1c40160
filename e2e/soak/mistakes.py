"""An operator's mistakes. Each lasts for one block, waits for the controller, and is undone."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from random import Random

from e2e.harness.federated import on
from e2e.harness.fleet import Fleet, system
from e2e.harness.waiting import eventually
from e2e.soak.model import PATIENCE
from e2e.soak.protected import DATABASE, ROLE, Protected
from e2e.soak.workload import Workload
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.unjoin import unjoin
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.features.removals.commands import RemovalFilter, keep_copies
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.objects import Key

QUICK_MISTAKES = (
    *("misspelt_member", "mistyped_label", "misspelt_template", "deleted_federated_namespace"),
    "renamed_member",
)
MISTAKES = (
    *QUICK_MISTAKES,
    *("misspelt_selector", "missing_template", "deleted_data", "deleted_definition"),
    *("deleted_host_namespace", "deleted_federated_crd", "rejoined_without_labels"),
)
REJOINS = ("renamed_member", "rejoined_without_labels")


@dataclass
class Mistakes:
    fleet: Fleet
    plane: ControlPlane
    protected: Protected
    workload: Workload
    random: Random

    def make(self, name, member):
        return asynccontextmanager(getattr(self, name))(member)

    async def misspelt_member(self, member):
        obj = self.random.choice(self.protected.guarded)
        others = [each for each in self.fleet.members if each is not member]
        await obj.store(obj.spec | {"placement": on(self._misspelt(member.name), *others)})
        yield
        await self._held([obj], member.name)
        await obj.store(obj.spec)

    async def misspelt_selector(self, member):
        obj = self.random.choice(self.protected.guarded)
        selector = {"matchLabels": self._misspelt_label()}
        await obj.store(obj.spec | {"placement": {"clusterSelector": selector}})
        yield
        await self._held([obj])
        await obj.store(obj.spec)

    async def mistyped_label(self, member):
        wrong = self._misspelt_label()
        await self.fleet.label(member, {ROLE: None} | wrong)
        yield
        await self._held(self.protected.by_label, member.name)
        await self.fleet.label(member, dict.fromkeys(wrong) | {ROLE: DATABASE})

    async def misspelt_template(self, member):
        obj = self._with_template()
        template = {self._misspelt(key): value for key, value in obj.spec["template"].items()}
        async with self._refused(obj, obj.spec | {"template": template}):
            yield

    async def missing_template(self, member):
        obj = self._with_template()
        async with self._refused(obj, {"placement": obj.spec["placement"]}):
            yield

    def deleted_federated_namespace(self, member):
        return self._deleted(
            self.random.choice([self.protected.shared, *self.protected.namespaces])
        )

    def deleted_data(self, member):
        return self._deleted(self.random.choice(self.protected.data))

    def deleted_definition(self, member):
        return self._deleted(self.protected.crd)

    async def deleted_host_namespace(self, member):
        home = self.random.choice(self.protected.namespaces).key.name
        inside = [each for each in self.protected.declared if each.key.namespace == home]
        await self.fleet.host.delete(NAMESPACES, Key("", home))
        yield
        await self._held([each for each in inside if each in self.protected.guarded])

        async def keep_until_gone():
            await keep_copies(self.plane, RemovalFilter(namespace=home))
            assert await self.fleet.host.find(NAMESPACES, Key("", home)) is None

        await eventually(keep_until_gone, PATIENCE)
        await self.fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", home)))
        for each in inside:
            await each.create()

    async def deleted_federated_crd(self, member):
        obj = self.random.choice([self.protected.crd, *self.protected.data])
        crd = CRDS, Key("", obj.kind.federated.name)
        await self.fleet.host.delete(*crd)
        yield
        await self._keep(obj)
        await self.fleet.host.lacks(*crd)
        await self.fleet.kubefedctl("enable", obj.kind.name)
        await eventually(obj.create)

    async def rejoined_without_labels(self, member):
        labels = await self._rejoin(member, member.name, member.name, labels={})
        yield
        await self._held(self.protected.by_label, member.name)
        await self.fleet.label(member, labels | self.workload.labels(member))

    async def renamed_member(self, member):
        name = self._misspelt(member.name)
        await self._rejoin(member, member.name, name)
        yield
        await self._held(self.protected.by_name, name)
        await self._rejoin(member, name, member.name)

    async def _deleted(self, obj):
        await obj.delete()
        yield
        await self._keep(obj)
        await obj.gone()
        await obj.create()

    @asynccontextmanager
    async def _refused(self, obj, spec):
        """The object has this spec for a while, and its copies stay as they are."""

        def names_the_slip(entry):
            return "spec.template" in entry.get("message", "")

        await obj.store(spec)
        yield
        await self._reported([obj], names_the_slip)
        for member in self.fleet.members:
            copy = await member.get(*obj.copy)
            assert all(copy.get(field) for field in obj.spec["template"]), copy
        await obj.store(obj.spec)

    async def _rejoin(self, member, old, new, labels=None):
        """Unjoin it, and join it through the same proxy. Return the labels that it had."""
        cluster = await self.fleet.host.get(CLUSTERS, system(old))
        had, address = cluster["metadata"]["labels"], cluster["spec"]["apiEndpoint"]
        await unjoin(self.plane, old, context=member.name)
        labels = had if labels is None else labels
        # A fault may be breaking that proxy just now.
        request = JoinRequest(new, member.name, labels=labels, api_endpoint=address, verify=False)
        await join(self.plane, request)
        self.workload.rejoined(member, new)
        return had

    async def _keep(self, obj):
        await self._held([obj])
        target = f"{obj.kind.federated.kind}/{obj.key.name}"
        await keep_copies(self.plane, RemovalFilter(namespace=obj.key.namespace, objects=[target]))

    async def _held(self, objects, *members):
        await self._reported(objects, lambda entry: entry.get("status") == "RemovalHeld", *members)

    async def _reported(self, objects, expected, *members):
        """Wait until status is as expected for these members, or all. Then the guard has judged."""

        async def check(obj):
            stored = await obj.get()
            entries = {entry["name"]: entry for entry in stored["status"].get("clusters", [])}
            for name in members or [member.name for member in self.fleet.members]:
                assert expected(entries.get(name, {})), (obj.key, name, stored["status"])

        try:
            for obj in objects:
                await eventually(partial(check, obj), PATIENCE)
        finally:
            await self.protected.check()  # a loss says more than the status that never came

    def _with_template(self):
        protected = self.protected
        return self.random.choice([protected.settings, protected.crd, *protected.data])

    def _misspelt(self, word):
        """One letter is doubled."""
        position = self.random.randrange(len(word))
        return word[: position + 1] + word[position:]

    def _misspelt_label(self):
        in_key, in_value = {self._misspelt(ROLE): DATABASE}, {ROLE: self._misspelt(DATABASE)}
        return self.random.choice([in_key, in_value])
