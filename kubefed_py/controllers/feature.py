"""The one seam through which a feature plugs into the core.

The core imports no feature. `manager.py` passes in a list of them, and the core calls each hook
on each one, in the order of that list. A feature overrides only the hooks that it needs.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.errors import RequestError, TypeNotServedError
from kubefed_py.kube.informer import Sink
from kubefed_py.members.session import Session
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.planner import Adjustment
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import Outcome

if TYPE_CHECKING:
    from kubefed_py.controllers.propagation import Propagator


class InputWatch(NamedTuple):
    """A watch on the host that plans depend on. While it is not current, no copy is removed."""

    resource: Resource
    sink: Sink
    optional: bool = False
    """A host that does not serve the type counts as having no such objects."""

    @property
    def has_synced(self) -> bool:
        return self.sink.synced.is_set() or self._is_absent

    @property
    def is_current(self) -> bool:
        return self.sink.current or self._is_absent

    @property
    def error(self) -> RequestError | None:
        return None if self._is_absent else self.sink.error

    @property
    def _is_absent(self) -> bool:
        return self.optional and isinstance(self.sink.error, TypeNotServedError)


class Feature:
    """Something that adjusts plans, restricts writes, or acts on what the core sees."""

    async def run(self) -> None:
        """Run the feature's own watches and queues, until cancelled."""

    # Planning

    def adjustment(self, kind: FederatedType, obj: FederatedObject) -> Adjustment | None:
        """Return the feature's input to the object's plan, or None if the object does not use it.

        When that changes, the feature calls `Propagator.revisit`.
        """
        return None

    def watches(self, kind: FederatedType) -> Iterable[InputWatch]:
        """Return the watches without which no object of this type can be planned."""
        return ()

    # Writing

    def restriction(
        self,
        propagator: "Propagator",
        obj: FederatedObject,
        member: str,
        intent: Apply,
        seen: Observed | None,
    ) -> Outcome | None:
        """Return why the member's copy may not be written yet, or None."""
        return None

    def warnings(self, propagator: "Propagator", obj: FederatedObject) -> Iterable[str]:
        """Return lines for the object's `status.warnings`."""
        return ()

    def has_paused(self, member: str) -> bool:
        """Whether the feature's own writes to a paused member have stopped."""
        return True

    # Hearing of changes. A hook only queues work, and never waits.

    def object_edited(self, propagator: "Propagator", key: Key) -> None:
        """Hear that a federated object was created, edited or deleted."""

    def object_changed(self, propagator: "Propagator", key: Key) -> None:
        """Hear that the object's plan, or a member's outcome for it, may be different now."""

    def members_changed(self, propagator: "Propagator") -> None:
        """Hear that a member's outcome for any object of this type may be different now."""

    def namespace_changed(self, namespace: str) -> None:
        """Hear that a FederatedNamespace has changed, whether or not its type runs."""

    def type_started(self, propagator: "Propagator") -> None:
        """Hear that all objects of the type have been listed and planned."""

    def type_stopped(self, propagator: "Propagator") -> None:
        """Hear that a type which had started is no longer propagated."""

    def types_changed(self) -> None:
        """Hear that a type has stopped, or that more is known of which types run."""

    def cluster_changed(self, member: str) -> None:
        """Hear that a member's KubeFedCluster, health or pause may be different now."""

    def session_started(self, session: Session) -> None:
        """Hear that a member has become ready. Nothing has been written to it yet."""

    def session_ended(self, session: Session) -> None:
        """Hear that a member is no longer ready, or has left."""
