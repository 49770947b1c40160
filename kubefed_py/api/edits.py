"""A federated object's latest edit. Each copy notes the one that it was written for."""

from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.runs import UID_LENGTH
from kubefed_py.objects import Json


class Edit(NamedTuple):
    """One point in the history of a federated object."""

    uid: str
    generation: int
    time: str
    """By the host's clock. Unlike the generation, it goes on rising after a restore."""

    @classmethod
    def latest(cls, metadata: Json, known: "Edit | None") -> "Edit":
        """Return a stored object's latest edit. `known` is that of an earlier reading of it."""
        generation = metadata.get("generation", 0)
        known = known if known and known.generation == generation else None
        time = known.time if known else metadata.get("creationTimestamp") or ""
        for entry in metadata.get("managedFields") or ():
            # What we write is bookkeeping, unless it is a delivery's new spec.
            is_ours = entry.get("manager") == names.FIELD_MANAGER
            if not is_ours or (not known and "f:spec" in (entry.get("fieldsV1") or ())):
                time = max(time, entry.get("time") or "")
        return cls(metadata.get("uid", "")[:UID_LENGTH], generation, time)

    def __str__(self) -> str:
        return f"{self.uid} {self.generation} {self.time}"

    def precedes(self, annotation: str | None) -> bool:
        """Whether a copy with this annotation was written for an edit that the host has lost."""
        match (annotation or "").split(" "):
            case [self.uid, generation, time] if generation.isdecimal() and len(generation) < 20:
                return time > self.time and int(generation) > self.generation
        return False
