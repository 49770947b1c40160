"""One cause that needs a person's attention, with all that it affects."""

from dataclasses import dataclass, field
from enum import StrEnum

from kubefed_py.objects import Json
from kubefed_py.problems.view import Ref


class Severity(StrEnum):
    """How bad a problem is, worst first."""

    CRITICAL = "Critical"
    """A controller or a whole member is out."""
    ERROR = "Error"
    """Something has failed."""
    WARNING = "Warning"
    """Something waits for a person, or has taken too long."""


@dataclass
class FleetProblem:
    """One cause, whom it affects, and what to type next. Its words may be anyone's."""

    severity: Severity
    reason: str
    """A word for programs, such as ImagePullBackOff."""
    cause: str
    commands: list[str] = field(default_factory=list)
    """Quoted for a shell. The first is the next to type, and the others are choices."""
    members: set[str] = field(default_factory=set)
    objects: set[Ref] = field(default_factory=set)
    """Federated objects, and the deliveries, policies and preferences that it holds up."""
    copies: int = 0
    effects: list[str] = field(default_factory=list)
    """What follows from it, such as a stopped rollout."""

    @property
    def count(self) -> int:
        """How often the cause occurs: in copies, or else in objects or members."""
        return self.copies or len(self.objects) or len(self.members) or 1

    @property
    def extent(self) -> str:
        """How much it affects, as in `300 copies in 1 member`, or "" if that is not counted."""
        things = _counted(self.copies, "copy", "copies") or _counted(len(self.objects), "object")
        return " in ".join(filter(None, [things, _counted(len(self.members), "member")]))

    @property
    def sorted_objects(self) -> list[Ref]:
        return sorted(self.objects, key=lambda ref: (ref[1], ref[0].kind))

    def to_json(self) -> Json:
        return {
            "severity": self.severity.value,
            "reason": self.reason,
            "cause": self.cause,
            "count": self.count,
            "copies": self.copies,
            "members": sorted(self.members),
            "objects": [{"kind": r.kind, **key._asdict()} for r, key in self.sorted_objects],
            "effects": self.effects,
            "commands": self.commands,
        }


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or f'{one}s'}" if count else ""
