"""A federated object's latest edit. Each copy notes the one that it was written for."""

from typing import NamedTuple

from kubefed_py.api.runs import UID_LENGTH
from kubefed_py.objects import Json


class Edit(NamedTuple):
    """One point in the history of a federated object's spec."""

    uid: str
    generation: int
    time: str
    """By the host's clock. Unlike the generation, it goes on rising after a restore."""

    @classmethod
    def latest(cls, metadata: Json, known: "Edit | None") -> "Edit":
        """Return a stored object's latest edit. `known` is that of an earlier reading of it."""
        generation = metadata.get("generation", 0)
        if known and known.generation == generation:
            return known
        entries = metadata.get("managedFields") or ()
        times = [each.get("time") for each in entries if "f:spec" in (each.get("fieldsV1") or ())]
        times += metadata.get("creationTimestamp"), known and known.time
        time = max(filter(None, times), default="")
        return cls(metadata.get("uid", "")[:UID_LENGTH], generation, time)

    def __str__(self) -> str:
        return f"{self.uid} {self.generation} {self.time}"

    def precedes(self, annotation: str | None) -> bool:
        """Whether a copy with this annotation was written for an edit that the host has lost."""
        match (annotation or "").split(" "):
            case [self.uid, generation, time] if generation.isdecimal() and len(generation) < 20:
                # An edit that only removes a field leaves the time as it was.
                return time >= self.time and int(generation) > self.generation
        return False
