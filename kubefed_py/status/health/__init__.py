"""The health of a copy: healthy, progressing or failed.

`checker` chooses how it is assessed: by the rules for `builtin` kinds, by the `conventions` of
custom resources, or by the user's CEL `expressions`.
"""

from typing import NamedTuple

from kubefed_py.api.codes import State
from kubefed_py.objects import Json

LONGEST_MESSAGE = 300


class Health(NamedTuple):
    """Whether a copy works, why not, and how many of its replicas are ready."""

    state: State = State.HEALTHY
    reason: str = ""
    message: str = ""
    ready: int | None = None
    desired: int | None = None
    idle: bool = False
    """It is healthy, but runs nothing of this revision, so it proves nothing."""
    lapses_at: float | None = None
    """The Unix time from which `then` holds instead, if nothing changes."""
    then: "Health | None" = None

    @property
    def works(self) -> bool:
        """Whether it is healthy, or still has ready replicas, as during a rolling update."""
        return self.state is State.HEALTHY or bool(self.ready)

    def at(self, now: float) -> "Health":
        """Return the health that holds at this Unix time."""
        if self.then and self.lapses_at is not None and now >= self.lapses_at:
            return self.then
        return self

    def counting(self, ready: int | None, desired: int | None) -> "Health":
        """Return the same health with these replica counts."""
        idle = self.idle or (desired == 0 and self.state is State.HEALTHY)
        then = self.then and self.then.counting(ready, desired)
        return self._replace(ready=ready, desired=desired, idle=idle, then=then)


def progressing(reason: str, message: str) -> Health:
    return Health(State.PROGRESSING, reason, message)


HEALTHY = Health()
SUSPENDED = Health(reason="Suspended", idle=True)
TERMINATING = progressing("Terminating", "is being deleted")
OUTDATED = progressing(
    "NotObserved",
    "its controller has not seen this generation yet; if that lasts, check that it runs there",
)
# One text for every step on the way, so that status is not written again for each.
UPDATING = progressing("ReplicasNotReady", "not all replicas are up to date and ready")


def quote(condition: Json, state: State) -> Health:
    """Return a health in the words of the condition that decides it."""
    name = condition.get("type")
    message = condition.get("message") or f"{name} is {condition.get('status')}"
    return Health(state, str(condition.get("reason") or name), str(message)[:LONGEST_MESSAGE])
