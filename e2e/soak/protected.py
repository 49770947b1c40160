"""What must never go from a member: its own objects, and data. And the objects that reach them."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from e2e.harness import custom
from e2e.harness.federated import Federated, on
from e2e.harness.fleet import EVERYWHERE, Fleet, system, unique
from e2e.harness.removals import CLAIM
from e2e.harness.templates import data, workload
from e2e.harness.waiting import eventually
from e2e.soak.model import MANAGED, PATIENCE
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, NAMESPACES
from kubefed_py.objects import Key, Resource

ROLE, DATABASE = "soak-role", "database"
"""A label that every member has."""
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet")
TYPES = [FederatedType.wrapping(each) for each in (STATEFUL_SETS, CLAIMS, CRDS)]
_SETTINGS = data(owner="host")


@dataclass
class Declared(Federated):
    """A federated object, with the spec that an operator goes back to."""

    spec: dict
    code: str | None = None
    """What status says of each member when all is well."""

    async def store(self, spec):
        patch = [{"op": "replace", "path": "/spec", "value": spec}]
        await self.host.patch(self.kind.federated, self.key, patch)

    async def create(self):
        resource = self.kind.federated
        await self.host.create(resource, resource.manifest(self.key, spec=self.spec))


@dataclass
class Protected:
    fleet: Fleet
    declared: list[Declared] = field(default_factory=list)
    tracked: dict = field(default_factory=dict)
    """What each object was at first, by member, resource and key."""
    checked: int = 0

    async def start(self):
        fleet = self.fleet
        await asyncio.gather(*(fleet.kubefedctl("enable", kind.name) for kind in TYPES))
        by_name = on(*fleet.members)
        by_label = {"clusterSelector": {"matchLabels": {ROLE: DATABASE}}}
        homes = shared, ledgers, notes, database = [
            unique(each) for each in ("shared", "ledgers", "notes", "database")
        ]
        gadgets = Resource(f"{unique('soak')}.example.com", "v1", "gadgets", "Gadget")
        await asyncio.gather(*(self._fill(m, homes[:3], gadgets) for m in fleet.members))

        for home in homes:
            await fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", home)))
        self.shared = await self._declare("Namespace", Key(shared, shared), by_name)
        """The workload runs in this one."""
        self.namespaces = [
            await self._declare("Namespace", Key(home, home), placement)
            for home, placement in ((ledgers, by_name), (notes, by_label), (database, by_label))
        ]
        stateful_set_type, claim_type, crd_type = TYPES
        definition = {"spec": custom.definition(gadgets)["spec"]}
        self.crd = await self._declare(crd_type, Key("", gadgets.name), by_name, definition)
        inside = partial(Key, database)
        self.data = [
            await self._declare(claim_type, inside("uploads"), template={"spec": CLAIM}),
            await self._declare(stateful_set_type, inside("db"), template=_stateful_set()),
        ]
        self.settings = await self._declare("ConfigMap", inside("settings"), template=_SETTINGS)
        opted_out = await self._declare("ConfigMap", Key(notes, "opted-out"), template=_SETTINGS)
        opted_out.code = "ManagedLabelFalse"
        self.by_name = [self.shared, self.namespaces[0], self.crd]
        self.by_label = [*self.namespaces[1:], *self.data]

        await self.settled()
        for member in fleet.members:
            owned = CLAIMS, inside("data-db-0")
            await member.has(*owned, {"metadata/ownerReferences/0/name": "db"})
            for copy in (owned, *(each.copy for each in self.guarded)):
                self.tracked[member, *copy] = _identity(await member.get(*copy))

    async def remove(self):
        await self.fleet.clean_up()
        for member in self.fleet.members:
            await self.fleet.label(member, {ROLE: None})
            await member.delete(CONFIG_MAPS, system("own"))
        disable = partial(self.fleet.kubefedctl, "disable", "--delete-crd")
        await asyncio.gather(*(disable(kind.name) for kind in TYPES))

    @property
    def guarded(self):
        """The federated objects whose copies would take along what must never go."""
        return [*self.by_name, *self.by_label]

    async def check(self):
        """Nothing is gone, going, replaced or overwritten. This never waits."""
        found = await asyncio.gather(*(member.find(*copy) for member, *copy in self.tracked))
        lost = [
            f"{resource.kind} {key} in {member}"
            for ((member, resource, key), first), now in zip(
                self.tracked.items(), found, strict=True
            )
            if now is None or _identity(now) != first
        ]
        assert not lost, f"these must never go: {', '.join(lost)}"
        self.checked += len(found)

    async def settled(self):
        """Wait until every federated object is in every member, and no removal is held."""
        for each in self.declared:
            codes = {member.name: each.code for member in self.fleet.members}
            await eventually(partial(each.reports, codes), PATIENCE)

    async def _fill(self, member, homes, gadgets):
        """Give the member what it has before anything is federated."""

        async def own(resource, key, metadata=None, **fields):
            created = await member.create(resource, resource.manifest(key, metadata, **fields))
            self.tracked[member, resource, key] = _identity(created)

        await self.fleet.label(member, {ROLE: DATABASE})
        shared, ledgers, notes = homes
        for home in homes:
            await own(NAMESPACES, Key("", home))
            await own(CONFIG_MAPS, Key(home, "own"), **data(owner=member.name))
        # No claim in `notes`, so that only the rule about what is not ours saves it.
        for home in (shared, ledgers):
            await own(CLAIMS, Key(home, "own"), spec=CLAIM)
        opt_out = {"labels": {MANAGED: "false"}}
        await own(CONFIG_MAPS, Key(notes, "opted-out"), opt_out, **data(owner=member.name))
        # `unjoin` deletes this namespace if it is empty.
        await own(CONFIG_MAPS, system("own"), **data(owner=member.name))
        await custom.install(member, custom.definition(gadgets))
        await eventually(lambda: own(gadgets, Key("default", "own")))

    async def _declare(self, kind, key, placement=EVERYWHERE, template=None):
        spec = {"placement": placement} | ({"template": template} if template else {})
        created = await self.fleet.create(kind, key, **spec)
        self.declared.append(Declared(created.host, created.kind, created.key, spec))
        return self.declared[-1]


def _stateful_set():
    """One whose claims are deleted with it."""
    template = workload(1)
    template["spec"] |= {
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}],
    }
    return template


def _identity(obj):
    return obj["metadata"]["uid"], obj["metadata"].get("deletionTimestamp"), obj.get("data")
