"""What members should hold, by the manual alone. It shares no code with the product."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

TIER = "soak-tier"
MANAGED = "kubefed.io/managed"
PATIENCE = 180
"""Seconds in which the fleet must be right again."""


class Name(NamedTuple):
    kind: str
    namespace: str
    name: str


@dataclass
class Spec:
    data: dict[str, str]
    members: list[str] | None = None
    """If it is None, `tier` decides. If that is None too, all are selected."""
    tier: str | None = None
    by_tier: dict[str, str] = field(default_factory=dict)
    by_member: dict[str, str] = field(default_factory=dict)
    """Both override the key `value`."""
    rollout: bool = False
    """It changes the order in which members get an edit, but not what they end up with."""
    count: int | None = None
    spreads: bool = False
    fails_over: bool = False
    leader: Name | None = None
    """With `sameAs`, no other field of placement counts."""


@dataclass
class Model:
    tiers: dict[str, str | None]
    namespaces: dict[str, list[str]] = field(default_factory=dict)
    objects: dict[Name, Spec] = field(default_factory=dict)
    drained: str | None = None
    chosen: dict[Name, set[str]] = field(default_factory=dict)
    """The members that a `count` was last seen in, less any that it has had cause to leave."""

    def allowed(self, name):
        spec = self.objects[name]
        members = spec.members
        if members is None:
            members = [member for member, tier in self.tiers.items() if spec.tier in (None, tier)]
        return set(members) & set(self.namespaces[name.namespace])

    def placed(self, name):
        """The members that must hold a copy. Right after `accept`, no other may."""
        spec = self.objects[name]
        if spec.leader:
            return self.placed(spec.leader)
        return sorted(self.chosen.get(name, ()) if spec.count else self.allowed(name))

    def followers(self, leader):
        return [name for name, spec in self.objects.items() if spec.leader == leader]

    def release(self, member=None, only_failovers=False):
        """Note that choices may leave this member, and any that is drained or not allowed."""
        for name, members in self.chosen.items():
            members &= self.allowed(name) - {self.drained}
            if self.objects[name].fails_over or not only_failovers:
                members.discard(member)

    def accept(self, holders):
        """Return the model with the choices that were made, having checked that they are right.

        The manual does not say which members a hash picks, so any are right that keep its rules.
        """
        chosen = {}
        for name, spec in self.objects.items():
            if spec.count and not spec.leader:
                allowed, found = self.allowed(name), holders.get(name, set())
                usable, why = allowed - {self.drained}, (name, spec, found, self.drained)
                assert self.chosen.get(name, set()) <= found <= allowed, why
                assert len(found & usable) == min(spec.count, len(usable)), why
                assert len(found) <= spec.count, why
                chosen[name] = found
        return replace(self, chosen=chosen)

    def copies(self):
        """The data of every copy, by member and name."""
        copies = {}
        for name, spec in self.objects.items():
            for member in self.placed(name):
                value = spec.by_tier.get(self.tiers[member], spec.data["value"])
                copies[member, name] = spec.data | {"value": spec.by_member.get(member, value)}
        return copies
