"""How large each case is. Every field is also a flag."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    objects: int = 1000
    members: int = 3
    pairs: int = 3
    edits: int = 20
    fleet_objects: int = 5000
    fleet_members: int = 20
    simulated_members: int = 200
    thousand_members: int = 1000
    thousand_types: int = 50
    thousand_objects: int = 100
    rounds: int = 200
    running_objects: int = 30
    calm: float = 1.0
    """How many seconds without activity count as having settled."""
