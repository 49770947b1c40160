"""What a member needs from the host's side of one type."""

from typing import Protocol

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key
from kubefed_py.rules.observed import Observed
from kubefed_py.rules.plan import Intent
from kubefed_py.rules.reach import Change
from kubefed_py.rules.removals import Removal
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.status import Outcome


class Source(Protocol):
    """Members ask for intents when they are about to act, so they never act on an old one.

    Keys are those of copies.
    """

    kind: FederatedType
    keeps_status: bool
    """Whether each copy's whole status is wanted."""

    def intent(self, key: Key, member: str) -> Intent: ...

    def restriction(
        self, key: Key, member: str, intent: Intent, seen: Observed | None
    ) -> Outcome | None:
        """Why the copy may not be written now."""

    @property
    def is_catching_up(self) -> bool:
        """Whether its view of the host is briefly out of date, so that its intents are holds."""

    def replan(self, key: Key) -> None:
        """Bring this copy's intents up to date now, ahead of the queue."""

    def owner(self, key: Key) -> Snapshot | None:
        """The copy's federated object."""

    def removal(self, key: Key, member: str, seen: Observed) -> Removal:
        """What the host knows of a copy whose intent is Remove."""

    def is_moving_from(self, key: Key, member: str) -> bool:
        """Whether the object is leaving this member for another."""

    def reported_code(self, key: Key, member: str) -> str | None:
        """What the stored status says of this member."""

    async def is_hosts_own(self, key: Key, uid: str) -> bool:
        """Whether the object with this key and UID is one of the host's own Namespaces."""

    def copy_changed(self, key: Key, member: str) -> None:
        """The outcome for one copy may be different now."""

    def member_changed(self, member: str) -> None:
        """The outcome for any copy in this member may be different now."""

    def fleet_changed(self, change: Change) -> None: ...

    def resume(self) -> None:
        """Pick up what was held back while the host could not be watched."""


class Sources(dict[str, Source]):
    """The running types, by name."""

    complete = False
    """Whether every type has started, or is known not to."""
