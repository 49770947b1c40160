"""One namespace whose objects are written, and watched until they arrive."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager

from e2e.harness.federated import KINDS
from e2e.harness.fleet import EVERYWHERE, unique
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.objects import Key, dig

AT_ONCE = 24
LAST = "zenith"
"""The name of the object that is created last, and comes last in every list."""
_PATIENCE = 900
_PAUSE = 0.1


class Tenant:
    """Writes only to the host, and leaves the rest to the controller."""

    def __init__(self, rig, workload, members=None):
        self.rig, self.workload = rig, workload
        self.members = list(members or rig.far)
        self.namespace = unique("bench")
        self.names = []
        self._only = None
        self._edits = defaultdict(int)
        self._sightings = defaultdict(asyncio.get_running_loop().create_future)

    @asynccontextmanager
    async def watched(self, only=None):
        """Watch statuses, and the copies of all objects or `only` one. One object goes ahead."""
        self._only = only
        await self._prepare()
        async with asyncio.TaskGroup() as group:
            real = [name for name in self.members if name in self.rig.near]
            watches = [group.create_task(self._watch_copies(name)) for name in real]
            watches.append(group.create_task(self._watch_statuses()))
            await self._deliver(["first"])
            yield self
            for watch in watches:
                watch.cancel()

    async def create(self, count):
        """Return the seconds until every copy and every status is there."""
        self.names = [*(f"object-{number}" for number in range(1, count)), LAST]
        began = time.monotonic()
        return await self._deliver(self.names) - began

    async def edit(self, names, members=None):
        """Return the seconds until these members hold the edits."""
        began = time.monotonic()
        await _in_turn(self._edit, names)
        return await self._copies(names, members or self.members) - began

    async def edit_singly(self, count, members=None):
        seconds = []
        for name in self.spread(count):
            await asyncio.sleep(_PAUSE)
            seconds.append(await self.edit([name], members))
        return seconds

    async def spoil(self, name):
        """Change a copy in its member. Return the seconds until it is right again."""
        await asyncio.sleep(_PAUSE)
        member, began = self.members[0], time.monotonic()
        del self._sightings[member, name, str(self._edits[name])]
        path = self.workload.kind.target.path(self._key(name))
        await self.rig.near[member].send("PATCH", path, self.workload.marking("spoilt"))
        return await self._copies([name], [member]) - began

    async def announced(self, name):
        """When the host's watch told of the last edit. No controller can act much sooner."""
        return await self._sighted([(name, self._edits[name] + 1)])

    async def observed(self, name):
        """Wait until the object's status is of its last edit."""
        await self._sighted([("observed", name, self._edits[name] + 1)])

    async def caught_up(self):
        await self._copies(self.names, self.members)

    async def ready(self):
        await self._sighted(("Ready", name) for name in ("first", *self.names))

    def spread(self, count):
        return [self.names[number * len(self.names) // count] for number in range(count)]

    def saw(self, member, copy):
        marks = self.workload.marks(copy)
        if marks.get("member") == member:
            self._sight(member, copy["metadata"]["name"], marks["edit"])

    async def _prepare(self):
        await self._create_namespace(self.rig.host)
        federated = KINDS["Namespace"].federated
        body = federated.manifest(self._key(self.namespace), spec={"placement": EVERYWHERE})
        await self.rig.host.send("POST", federated.collection(self.namespace), body)

    async def _create_namespace(self, cluster):
        body = NAMESPACES.manifest(Key("", self.namespace))
        await cluster.send("POST", NAMESPACES.collection(), body)

    async def _deliver(self, names):
        await _in_turn(self._create, names)
        copied = await self._copies([n for n in names if self._only in (None, n)], self.members)
        return max(copied, await self._sighted(("Propagation", name) for name in names))

    async def _create(self, name):
        path = self.workload.kind.federated.collection(self.namespace)
        body = self.workload.federated(self._key(name), self.members)
        await self.rig.host.send("POST", path, body)

    async def _edit(self, name):
        self._edits[name] += 1
        patch = {"spec": {"template": self.workload.marking(str(self._edits[name]))}}
        await self.rig.host.send("PATCH", self.workload.kind.federated.path(self._key(name)), patch)

    async def _copies(self, names, members):
        edits = ((member, name, str(self._edits[name])) for name in names for member in members)
        return await self._sighted(edits)

    def _sight(self, *what):
        if not self._sightings[what].done():
            self._sightings[what].set_result(time.monotonic())

    async def _sighted(self, sightings):
        """Return when the last was seen, which may be before the write that caused it returned."""
        async with asyncio.timeout(_PATIENCE):
            return max([await self._sightings[each] for each in sightings], default=0)

    async def _watch_copies(self, member):
        path = self.workload.kind.target.collection(self.namespace)
        path += f"?fieldSelector=metadata.name={self._only}" if self._only else ""
        async for copy in self.rig.near[member].watch(path):
            self.saw(member, copy)

    async def _watch_statuses(self):
        path = self.workload.kind.federated.collection(self.namespace)
        async for obj in self.rig.host.watch(path):
            self._sight(obj["metadata"]["name"], obj["metadata"]["generation"])
            self._sight(
                "observed", obj["metadata"]["name"], dig(obj, "status", "observedGeneration")
            )
            if len(dig(obj, "status", "clusters") or ()) == len(self.members):
                for condition in obj["status"]["conditions"]:
                    if condition["status"] == "True":
                        self._sight(condition["type"], obj["metadata"]["name"])

    def _key(self, name):
        return Key(self.namespace, name)


class Floor(Tenant):
    """Does the least that a controller would have to: one apply for each member, and a status."""

    async def _prepare(self):
        for cluster in self.rig.near.values():
            await self._create_namespace(cluster)

    async def _create(self, name):
        await super()._create(name)
        await self._propagate(name)

    async def _edit(self, name):
        await super()._edit(name)
        await self._propagate(name)

    async def _propagate(self, name):
        kind, key, edit = self.workload.kind, self._key(name), str(self._edits[name])
        await asyncio.gather(
            *(
                member.send("APPLY", kind.target.path(key), self.workload.copy(key, where, edit))
                for where, member in self.rig.far.items()
            )
        )
        status = {
            "observedGeneration": self._edits[name] + 1,
            "conditions": [{"type": "Propagation", "status": "True"}],
            "clusters": [{"name": member} for member in self.members],
        }
        await self.rig.host.send("PATCH", f"{kind.federated.path(key)}/status", {"status": status})


async def _in_turn(write, names):
    remaining = iter(names)

    async def keep_writing():
        for name in remaining:
            await write(name)

    await asyncio.gather(*(keep_writing() for _ in range(min(AT_ONCE, len(names)))))
