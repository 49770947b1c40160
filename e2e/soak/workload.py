"""Random operations on the fleet and on the model alike, and the comparison of the two."""

import base64
import json
from collections import Counter, defaultdict
from contextlib import suppress

from e2e.harness.faults import encoded
from e2e.harness.federated import KINDS, on
from e2e.harness.fleet import system
from e2e.harness.waiting import eventually
from e2e.soak.approvals import approve_harmless
from e2e.soak.model import MANAGED, PATIENCE, TIER, Model, Name, Spec
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key, dig

_KINDS = ("ConfigMap", "Secret")
_TIERS = ("gold", "silver", None)
_WAVES = [
    {"name": "gold", "clusterSelector": {"matchLabels": {TIER: "gold"}}},
    {"name": "others", "clusterSelector": {}, "maxConcurrent": 1},
]


class Workload:
    def __init__(self, fleet, plane, random, size):
        self.counts = Counter()
        self._fleet, self._plane, self._random, self._size = fleet, plane, random, size
        self._members = {member.name: member for member in fleet.members}
        self._model = Model(dict.fromkeys(self._members))
        self._namespaces = []
        self._deleted, self._free = [], []
        self._uids = {}
        """Of the copies that have had no reason to be replaced since the last check."""
        self._rejoined = {}
        """The present name of each member that has been unjoined since the last check."""

    async def start(self, shared):
        """`shared` is a FederatedNamespace in which members have objects of their own."""
        self._namespaces = [shared, await self._fleet.namespace(on(*self._members))]
        for namespace in self._namespaces:
            self._model.namespaces[namespace.key.name] = list(self._members)
        for _ in range(self._size):
            await self.create()

    async def remove(self):
        while self._model.objects:
            await self.delete()
        for member in self._members.values():
            await self._fleet.label(member, {TIER: None})
        if self._model.drained:
            await self.drain()

    def rejoined(self, member, name):
        self._rejoined[member.name] = name
        if self._model.drained == member.name:
            self._model.drained = None
        self._release(member.name)

    def may_seem_dead(self, member):
        self._release(member.name, only_failovers=True)

    async def failed_over(self, dead):
        """Wait until each count with `failoverAfter` is met by the other members, if it can be."""
        model, alive = self._model, self._members.keys() - {dead.name}
        # A rollout's first release has none before it to give, and waits for the dead member.
        due = {
            name: min(spec.count, len(model.allowed(name) & alive - {model.drained}))
            for name, spec in model.objects.items()
            if spec.count and spec.fails_over and not (spec.leader or spec.rollout)
        }

        async def check():
            held = Counter()
            for member in alive:
                held.update(list(await self._held_by(self._members[member])))
            assert not [(name, held[name]) for name, count in due.items() if held[name] < count]

        await eventually(check, PATIENCE)
        self.counts["counts met while a member was dead"] += len(due)

    def labels(self, member):
        return {TIER: self._model.tiers[member.name]}

    async def step(self, down=None):
        """One operation that needs no answer from the cluster `down`."""
        grow_or_shrink = self.create if len(self._model.objects) <= self._size else self.delete
        weights = {grow_or_shrink: 6, self.edit: 5, self.move: 4, self.relabel: 1, self.drift: 4}
        weights[self.drain] = 1
        (operation,) = self._random.choices(list(weights), list(weights.values()))
        if down is self._fleet.host or operation == self.drift:
            await self.drift(down)
        else:
            await operation()
        self._release()

    def _release(self, member=None, only_failovers=False):
        self._model.release(member, only_failovers)
        wanted = self._model.copies()
        self._uids = {copy: uid for copy, uid in self._uids.items() if copy in wanted}

    async def create(self):
        self.counts["create"] += 1
        namespace = self._random.choice(self._namespaces).key.name
        name = Name(self._random.choice(_KINDS), namespace, f"soak-{self.counts['create']}")
        if self._free and self._random.random() < 0.3:
            name = self._free.pop()
        self._model.objects[name] = spec = Spec({}, rollout=self._random.random() < 0.25)
        self._fill(spec)
        self._place(name)
        resource = KINDS[name.kind].federated
        await self._fleet.host.create(
            resource, resource.manifest(_key(name), spec=self._spec(name))
        )

    async def delete(self, name=None):
        self.counts["delete"] += 1
        name = name or self._any()
        for follower in self._model.followers(name):
            await self.delete(follower)
        del self._model.objects[name]
        self._model.chosen.pop(name, None)
        self._deleted.append(name)
        host, stored = self._fleet.host, (KINDS[name.kind].federated, _key(name))

        async def delete_as_read():
            # Without a precondition, the server overlooks a finalizer that is added meanwhile.
            version = (await host.get(*stored))["metadata"]["resourceVersion"]
            await host.delete(*stored, preconditions={"resourceVersion": version})

        await eventually(delete_as_read)

    async def edit(self):
        self.counts["edit"] += 1
        spec = self._model.objects[name := self._any()]
        self._fill(spec)
        if self._random.random() < 0.1:
            spec.rollout = self._random.random() < 0.25
        self.counts["edit with a rollout"] += spec.rollout
        await self._store(name)

    async def move(self):
        self.counts["move"] += 1
        self._place(name := self._any())
        moved = {name, *self._model.followers(name)}
        # The controller may see this before a relabelling that came first, and rightly remove.
        self._uids = {copy: uid for copy, uid in self._uids.items() if copy[1] not in moved}
        await self._store(name)

    async def relabel(self):
        self.counts["relabel"] += 1
        member = self._random.choice(list(self._members))
        self._model.tiers[member] = tier = self._random.choice(_TIERS)
        key = system(self._rejoined.get(member, member))
        await self._fleet.host.patch(CLUSTERS, key, {"metadata": {"labels": {TIER: tier}}})

    async def drain(self):
        """Drain a member, or uncordon the one that is drained."""
        was = self._model.drained
        member = was or self._random.choice(list(self._members))
        self.counts["uncordon" if was else "drain"] += 1
        self._model.drained, value = (None, None) if was else (member, "true")
        annotations = {"kubefed.io/cordoned": value, "kubefed.io/draining": value}
        key = system(self._rejoined.get(member, member))
        await self._fleet.host.patch(CLUSTERS, key, {"metadata": {"annotations": annotations}})

    async def move_namespace(self):
        self.counts["move a namespace"] += 1
        namespace, members = self._namespaces[-1], self._some_members(at_least=2)
        self._model.namespaces[namespace.key.name] = members
        self._release()
        await namespace.edit(placement=on(*members))

    async def drift(self, down=None):
        name = self._any()
        member = self._random.choice([each for each in self._members.values() if each is not down])
        value = self._random.choice([encoded("drifted"), None, "delete"])
        if value == "delete":
            await self._delete_copy(member, name)
        else:
            with suppress(ApiError):  # it need not hold the copy
                await member.patch(KINDS[name.kind].target, _key(name), {"data": {"value": value}})
                self.counts["drift: change a copy"] += 1

    async def wipe(self, member):
        for name in await self._held_by(member):
            await self._delete_copy(member, name)

    async def check(self):
        """Wait until the fleet is as the model says. Approve removals that lose nothing."""
        self._model, found = await eventually(self._compare, PATIENCE)
        uids = {copy: obj["metadata"]["uid"] for copy, obj in found.items()}
        replaced = [copy for copy, uid in self._uids.items() if uids[copy] != uid]
        assert not replaced, "these copies were deleted for no reason"
        self._uids, self._free, self._deleted = uids, self._deleted, []
        self._rejoined = {}
        self.counts.update({"checks": 1, "copies checked": len(found)})
        self.counts["choices checked"] += len(self._model.chosen)

    async def _compare(self):
        stored = await self._held_by(self._fleet.host, "federated")
        await self._delete_left_behind()
        # Only the last namespace is ours alone. The other is never approved.
        plain = [*stored.values(), await self._namespaces[-1].get()]
        self.counts["removals approved"] += await approve_harmless(self._plane, plain)

        for obj in plain:
            entries = dig(obj, "status", "clusters") or []
            assert not any("status" in entry for entry in entries), json.dumps(obj)
        assert stored.keys() == self._model.objects.keys()
        found = {}
        for member in self._members.values():
            found |= {(member.name, k): obj for k, obj in (await self._held_by(member)).items()}
            for namespace, members in self._model.namespaces.items():
                exists = await member.find(NAMESPACES, Key("", namespace)) is not None
                assert exists == (member.name in members), (member, namespace)
        holders = defaultdict(set)
        for member, name in found:
            holders[name].add(member)
        model = self._model.accept(holders)
        for name, obj in stored.items():
            status = obj["status"]
            assert status["observedGeneration"] == obj["metadata"]["generation"], name
            assert [e["name"] for e in status.get("clusters", [])] == model.placed(name), name
            assert "ChoosingMembers" not in str(status["conditions"]), name
        actual, wanted = {copy: _data(obj) for copy, obj in found.items()}, model.copies()
        wrong = [c for c in actual.keys() | wanted.keys() if actual.get(c) != wanted.get(c)]
        assert not wrong, [(copy, actual.get(copy), wanted.get(copy)) for copy in wrong]
        return model, found

    async def _delete_left_behind(self):
        """A copy whose object was deleted while the member was unjoined stays, unlabelled."""
        for member in map(self._members.get, self._rejoined):
            for name, copy in (await self._held_by(member)).items():
                if name in self._deleted and not dig(copy, "metadata", "labels", MANAGED):
                    await member.delete(KINDS[name.kind].target, _key(name))
                    self.counts["copies left by unjoin"] += 1

    async def _held_by(self, cluster, role="target"):
        return {
            Name(kind, namespace, obj["metadata"]["name"]): obj
            for kind in _KINDS
            for namespace in self._model.namespaces
            for obj in await cluster.items(getattr(KINDS[kind], role), namespace)
            if obj["metadata"]["name"].startswith("soak-")
        }

    async def _delete_copy(self, member, name):
        self._uids.pop((member.name, name), None)
        if await member.delete(KINDS[name.kind].target, _key(name)):
            self.counts["drift: delete a copy"] += 1

    async def _store(self, name):
        patch = [{"op": "replace", "path": "/spec", "value": self._spec(name)}]
        await self._fleet.host.patch(KINDS[name.kind].federated, _key(name), patch)

    def _any(self):
        return self._random.choice(list(self._model.objects))

    def _some_members(self, at_least=0):
        count = self._random.randint(at_least, len(self._members))
        return self._random.sample(list(self._members), count)

    def _fill(self, spec):
        def texts(keys):
            return {key: self._random.randbytes(8).hex() for key in keys}

        spec.data = texts(["value", *self._random.sample("abcd", 2)])
        spec.by_tier = texts(self._random.sample(_TIERS[:2], self._random.randint(0, 2)))
        spec.by_member = texts(self._some_members()[:1])

    def _place(self, name):
        model, roll = self._model, self._random.random
        spec = model.objects[name]
        spec.members = self._some_members() if roll() < 0.4 else None
        spec.tier = self._random.choice(_TIERS)
        spec.count = self._random.randint(1, 2) if roll() < 0.4 else None
        spec.spreads, spec.fails_over = roll() < 0.3, roll() < 0.6
        if spec.count and roll() < 0.5:  # so that there is something to choose from
            spec.members = spec.tier = None
        leaders = [
            other
            for other, its in model.objects.items()
            if other != name and other.namespace == name.namespace and not its.leader
        ]
        follows = leaders and not model.followers(name) and roll() < 0.15
        spec.leader = self._random.choice(leaders) if follows else None
        model.chosen.pop(name, None)

    def _spec(self, name):
        spec, stored = self._model.objects[name], encoded if name.kind == "Secret" else str
        targets = [({"clusterName": member}, value) for member, value in spec.by_member.items()]
        targets += [({"clusterSelector": _selector(t)}, v) for t, v in spec.by_tier.items()]
        return {
            "template": {"data": {key: stored(value) for key, value in spec.data.items()}},
            "placement": _placement(spec),
            "overrides": [
                target | {"clusterOverrides": [{"path": "/data/value", "value": stored(value)}]}
                for target, value in targets
            ],
        } | ({"rollout": {"waves": _WAVES}} if spec.rollout else {})


def _key(name):
    return Key(name.namespace, name.name)


def _placement(spec):
    if spec.leader:
        return {"sameAs": {"kind": f"Federated{spec.leader.kind}", "name": spec.leader.name}}
    placement = {"clusterSelector": _selector(spec.tier)}
    placement |= {} if spec.members is None else on(*spec.members)
    if spec.count:
        placement["count"] = spec.count
        placement |= {"spreadBy": TIER} if spec.spreads else {}
        placement |= {"failoverAfter": "1s"} if spec.fails_over else {}
    return placement


def _selector(tier):
    return {"matchLabels": {TIER: tier}} if tier else {}


def _data(obj):
    data = obj.get("data", {})
    if obj["kind"] == "Secret":
        return {key: base64.b64decode(value).decode() for key, value in data.items()}
    return data
