"""What members should hold, by the manual alone. It shares no code with the product."""

from dataclasses import dataclass, field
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


@dataclass
class Model:
    tiers: dict[str, str | None]
    namespaces: dict[str, list[str]] = field(default_factory=dict)
    objects: dict[Name, Spec] = field(default_factory=dict)

    def placed(self, name):
        spec = self.objects[name]
        chosen = spec.members
        if chosen is None:
            chosen = [member for member, tier in self.tiers.items() if spec.tier in (None, tier)]
        return sorted(set(chosen) & set(self.namespaces[name.namespace]))

    def copies(self):
        """The data of every copy, by member and name."""
        copies = {}
        for name, spec in self.objects.items():
            for member in self.placed(name):
                value = spec.by_tier.get(self.tiers[member], spec.data["value"])
                copies[member, name] = spec.data | {"value": spec.by_member.get(member, value)}
        return copies
