"""The result of `diff`, in which members that face the same change share one finding."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from kubefed_py.objects import Json, Key
from kubefed_py.preview.difference import Difference


class Effect(StrEnum):
    """What would happen to an object."""

    CREATED = "created"
    ADOPTED = "adopted"
    CHANGED = "changed"
    RECREATED = "recreated"
    REMOVED = "removed"
    AWAITS_APPROVAL = "removed once approved"
    PRUNED = "pruned"
    RELEASED = "released"
    HELD = "held"
    SKIPPED = "skipped"
    FAILED = "failed"
    WARNED = "warned"


_NO_CHANGE = (Effect.HELD, Effect.SKIPPED, Effect.FAILED, Effect.WARNED)


class Risk(StrEnum):
    """What `--fail-on` can name."""

    REMOVALS = "removals"
    HELD = "held"
    ADOPTIONS = "adoptions"


_RISKY = {
    Risk.REMOVALS: (Effect.REMOVED, Effect.AWAITS_APPROVAL, Effect.PRUNED),
    Risk.HELD: (Effect.HELD, Effect.AWAITS_APPROVAL),
    Risk.ADOPTIONS: (Effect.ADOPTED,),
}


class DiffFinding(NamedTuple):
    """What would happen to one object, and to which of its fields."""

    kind: str
    key: Key
    effect: Effect
    details: tuple[str, ...] = ()
    fields: tuple[Difference, ...] = ()
    variant: int = 0
    """Tells apart changes that look the same once they are masked."""


@dataclass
class DiffResult:
    """All that a diff found, in all members."""

    members: dict[DiffFinding, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The members that each finding concerns: none, if it is about the federated object."""
    unchanged: int = 0
    """How many copies would stay as they are, but for our own labels and annotations."""
    unreachable: dict[str, str] = field(default_factory=dict)
    """The members that could not be checked, or not fully, and why."""
    notes: list[str] = field(default_factory=list)

    def add(self, finding: DiffFinding, *members: str) -> None:
        self.members[finding] += members

    def findings(self) -> list[tuple[DiffFinding, list[str]]]:
        """Return each finding with its members, in the order in which they are printed."""
        found = [(finding, sorted(members)) for finding, members in self.members.items()]
        return sorted(found, key=lambda each: (each[0].key, each[0].kind, each[1], each[0].effect))

    def at_risk(self, risk: Risk) -> list[tuple[DiffFinding, list[str]]]:
        """Return the findings that `--fail-on` this risk fails on."""
        return [each for each in self.findings() if each[0].effect in _RISKY[risk]]

    def counts(self) -> dict[str, int]:
        """Return how many objects each effect has."""
        counts: Counter[Effect] = Counter()
        for finding, members in self.members.items():
            counts[finding.effect] += len(members) or 1
        listed = {effect.value: counts[effect] for effect in Effect if counts[effect]}
        return listed | {"unchanged": self.unchanged}

    @property
    def differs(self) -> bool:
        """Whether anything would change."""
        return any(finding.effect not in _NO_CHANGE for finding in self.members)

    @property
    def has_errors(self) -> bool:
        """Whether a write would fail, or a member could not be checked."""
        return bool(self.unreachable) or any(each.effect is Effect.FAILED for each in self.members)

    def to_json(self) -> Json:
        changes = [
            {
                "kind": finding.kind,
                **finding.key._asdict(),
                "clusters": members,
                "effect": finding.effect.value,
                "details": list(finding.details),
                "fields": [each.to_json() for each in finding.fields],
            }
            for finding, members in self.findings()
        ]
        return {
            "changes": changes,
            "summary": self.counts(),
            "unreachable": dict(sorted(self.unreachable.items())),
            "notes": self.notes,
        }
