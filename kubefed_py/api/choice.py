"""The members that were chosen for a placement with a `count`, as its object stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError, Model
from kubefed_py.objects import Json, dig


class _StoredChoice(Model):
    members: list[str]
    leaving: dict[str, str] | None = None
    replaced: list[str] | None = None
    spread_by: str | None = None
    unchecked: list[str] | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    """Which members were chosen. Like a pod's `nodeName`, it stands until it is rewritten."""

    members: frozenset[str]
    leaving: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The members that keep their copies until the chosen ones are healthy.

    Each maps to the member that takes its place, or to an empty string.
    """
    replaced: frozenset[str] = frozenset()
    """The members that a drain or a failover has left, while they may still hold a copy."""
    spread_by: str | None = None
    """The label over whose values it was spread."""
    unchecked: frozenset[str] = frozenset()
    """The other members that have an orphaned copy, or have yet to show that they have none."""

    @classmethod
    def read(cls, obj: Json) -> "Choice | None":
        """Return the choice that an object stores. One that cannot be read counts as none."""
        text = dig(obj, "metadata", "annotations", names.CHOICE_ANNOTATION)
        try:
            stored = _StoredChoice.parse(orjson.loads(text))
        except (orjson.JSONDecodeError, InvalidError):
            return None
        return cls(
            frozenset(stored.members),
            stored.leaving or {},
            frozenset(stored.replaced or ()),
            stored.spread_by,
            frozenset(stored.unchecked or ()),
        )

    @staticmethod
    def is_reset(obj: Json) -> bool:
        """Whether a person has emptied the object's choice. A mistyped one asks for no move."""
        return bool(dig(obj, "metadata", "annotations", names.CHOICE_ANNOTATION) == "")

    def write(self) -> str:
        """Return the annotation that `read` reads."""
        stored = _StoredChoice(
            members=sorted(self.members),
            leaving=dict(sorted(self.leaving.items())) or None,
            replaced=sorted(self.replaced) or None,
            spread_by=self.spread_by,
            unchecked=sorted(self.unchecked) or None,
        )
        return orjson.dumps(stored.to_json()).decode()

    def __contains__(self, member: str) -> bool:
        """Whether the member is to hold a copy for now."""
        return member in self.members or member in self.leaving
