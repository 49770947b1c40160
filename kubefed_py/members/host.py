"""What a member asks of the core's host side, and what it reports to it."""

from collections.abc import Container
from typing import TYPE_CHECKING, Protocol

from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.shards import Shard
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key
from kubefed_py.plan.affects import MemberChange
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Intent
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import Outcome

if TYPE_CHECKING:
    from kubefed_py.members.session import Session


class DesiredState(Protocol):
    """The host side of one type. Keys are those of copies.

    A member asks for an intent when it is about to act, so no queue holds one that is stale.
    """

    kind: FederatedType
    keeps_status: bool
    """Whether each copy's whole status is wanted."""

    def intent(self, key: Key, member: str) -> Intent:
        """Return what the member is to do with the copy."""

    def restriction(
        self, key: Key, member: str, intent: Intent, seen: Observed | None
    ) -> Outcome | None:
        """Return why the intent may not be carried out now, or None."""

    def owner(self, key: Key) -> FederatedObject | None:
        """Return the copy's federated object."""

    def expects_copies(self, member: str) -> bool:
        """Whether any object of the type selects the member, or has a record of a copy there."""

    async def is_hosts_own(self, key: Key, uid: str) -> bool:
        """Whether the object with this key and UID is one of the host's own Namespaces."""

    def adopted(self, key: Key, member: str, deployers: list[str]) -> None:
        """Report that an object which was not ours has become the copy."""

    def copy_changed(self, key: Key, member: str) -> None:
        """Report that the outcome for one copy may be different now."""

    def member_changed(self, member: str) -> None:
        """Report that the outcome for any copy in this member may be different now."""

    def fleet_changed(self, change: MemberChange) -> None:
        """Report that a member has joined, left or been relabelled."""

    def resume(self) -> None:
        """Pick up what was held back while the host could not be watched."""


class HostView(Protocol):
    """The host's settings, and its KubeFedClusters."""

    config: ConfigSpec
    shard: Shard
    system_namespace: str
    served_namespace: str
    """The only namespace to watch, or empty for all."""

    @property
    def identity(self) -> str:
        """The UID of the KubeFedConfig, or empty while there is none."""

    @property
    def joined(self) -> Container[str]:
        """The names of all members."""

    @property
    def is_current(self) -> bool:
        """False while members' labels, pauses and the identity may be out of date."""

    def is_paused(self, member: str) -> bool:
        """Whether a person has paused the member, or the whole control plane."""

    def is_claiming(self, member: str) -> bool:
        """Whether a person has asked for the member's stamp to be replaced with ours."""

    def cluster_changed(self, member: str) -> None:
        """Report that what the member's KubeFedCluster should say may be different now."""

    def session_started(self, session: "Session") -> None:
        """Report that a member has become ready."""

    def session_ended(self, session: "Session") -> None:
        """Report that a member is no longer ready, or has left."""
