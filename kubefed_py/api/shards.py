"""Which controller process serves which namespace."""

import hashlib
import re
from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.objects import Json


@dataclass(frozen=True, slots=True)
class Shard:
    """One of `count` parts of the namespaces, served by one process."""

    index: int = 0
    count: int = 1
    system_namespace: str = names.SYSTEM_NAMESPACE

    @property
    def is_first(self) -> bool:
        """Whether it is the shard that also does all that belongs to no namespace."""
        return self.index == 0

    @property
    def lease_name(self) -> str:
        part = f"-{self.index + 1}-of-{self.count}" if self.count > 1 else ""
        return names.LEASE_NAME + part

    def owns(self, namespace: str) -> bool:
        """Whether it serves a namespace. The hash is fixed: two releases run during an update."""
        # The system namespace keeps the FleetRollouts of cluster-scoped objects.
        if self.count == 1 or namespace in ("", self.system_namespace):
            return self.is_first
        digest = hashlib.sha256(namespace.encode()).digest()
        return int.from_bytes(digest[:8]) % self.count == self.index

    def keeps(self, obj: Json) -> bool:
        """Whether it serves the namespace that an object is in."""
        return self.owns(obj["metadata"].get("namespace", ""))

    def keeps_namespace(self, namespace: Json) -> bool:
        """Whether it serves this Namespace object."""
        return self.owns(namespace["metadata"]["name"])


def split(count: int, system_namespace: str) -> list[Shard]:
    """Return all the shards, if there are `count`."""
    return [Shard(index, count, system_namespace) for index in range(count)]


def joint_identity(count: int) -> str:
    """Return the name under which the leaders of `count` shards hold one Lease together."""
    return f"{count}-shards"


def count_held_by(identity: str) -> int:
    """Return the count that `joint_identity` was given, or 1 for any other holder."""
    match = re.fullmatch(r"([0-9]{1,2})-shards", identity)
    return int(match[1]) if match else 1
