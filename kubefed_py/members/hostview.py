"""What members know of the host, apart from its federated objects."""

from collections.abc import Container
from typing import Protocol

from kubefed_py.api.config import ConfigSpec
from kubefed_py.rules.removals import Guard, Tally
from kubefed_py.rules.shards import Notes, Shard


class HostView(Protocol):
    config: ConfigSpec
    guard: Guard
    shard: Shard
    system_namespace: str
    served_namespace: str
    """The only namespace to watch, or empty for all."""

    @property
    def identity(self) -> str:
        """The UID of the KubeFedConfig, or empty while there is none."""

    @property
    def joined(self) -> Container[str]: ...

    @property
    def is_current(self) -> bool:
        """False while members' labels, pauses and the identity may be out of date."""

    def is_paused(self, member: str) -> bool: ...

    def is_claiming(self, member: str) -> bool:
        """Whether a person has asked for its stamp to be replaced with ours."""

    def recent_removals(self, member: str) -> int: ...

    async def record_removals(self, member: str, count: int) -> None:
        """Fails if the record has changed since the host was last heard from."""

    def notes(self, member: str) -> Notes: ...

    async def note_removals(self, member: str, poll: int, tally: Tally) -> None:
        """Open or answer a poll. Fails like `record_removals`."""

    def member_changed(self, member: str) -> None:
        """What its KubeFedCluster should say may be different now."""
