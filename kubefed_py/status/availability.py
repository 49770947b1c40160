"""Whether a member can take new work, and whether what it has should move away."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.objects import Json, dig
from kubefed_py.status.cluster import Probe, is_ready, why_read_only


class Cordon(NamedTuple):
    """What a person has asked of a member, with `kubefedctl cordon` or `drain`."""

    is_cordoned: bool = False
    is_draining: bool = False

    @classmethod
    def of(cls, cluster: Json | None) -> "Cordon":
        """Read a KubeFedCluster. One that is being drained is cordoned too."""
        annotations = dig(cluster, "metadata", "annotations") or {}
        is_draining = annotations.get(names.DRAINING_ANNOTATION) == "true"
        return cls(is_draining or annotations.get(names.CORDONED_ANNOTATION) == "true", is_draining)


class Availability(NamedTuple):
    """The state of one member, as far as choosing members and sharing replicas need it."""

    ready: bool | None = True
    """None until it has been probed."""
    restriction: str | None = None
    """The reason why nothing is written to it, such as Paused."""
    cordon: Cordon = Cordon()
    dead_since: float | None = None
    """Since when, on the monotonic clock, it has been unready with no sign that we are at fault."""

    @classmethod
    def of(cls, cluster: Json) -> "Availability":
        """Return what a KubeFedCluster shows. One that has no status counts as ready."""
        status = cluster.get("status")
        restriction, _ = why_read_only(cluster) or (None, None)
        return cls(is_ready(status) if status else True, restriction, Cordon.of(cluster))

    @property
    def obstacle(self) -> str | None:
        """Why it is not newly chosen, as a phrase that follows "it is"."""
        if self.cordon.is_cordoned:
            return "being drained" if self.cordon.is_draining else "cordoned"
        if not self.ready:
            return "not ready"
        if self.restriction:
            phrases = {Code.PAUSED.value: "paused", Code.NOT_CLAIMED.value: "not claimed"}
            return phrases.get(self.restriction, "read-only")
        return None


def outage_is_ours(readiness: Sequence[bool | None]) -> bool:
    """Whether most members seem dead, so that the fault is more likely the host's."""
    return 2 * readiness.count(False) > len(readiness)


class AvailabilityTracker(Mapping[str, Availability]):
    """Each member's availability, kept up to date from its probes."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.version = 0
        """It rises with every change."""
        self.has_probed_all = True
        self._clock = clock
        self._members: dict[str, Availability] = {}
        self._our_outage_ended: float | None = 0.0
        """None while it lasts."""

    def put(
        self, name: str, verdict: Probe | None, restriction: str | None, cordon: Cordon
    ) -> None:
        known, dead_since = self._members.get(name), None
        if verdict and not verdict.ready and not verdict.is_our_fault:
            dead_since = (
                self._clock() if not known or known.dead_since is None else known.dead_since
            )
        state = Availability(verdict.ready if verdict else None, restriction, cordon, dead_since)
        if state != known:
            self._members[name] = state
            self._changed()

    def remove(self, name: str) -> None:
        del self._members[name]
        self._changed()

    def __getitem__(self, name: str) -> Availability:
        state, ended = self._members[name], self._our_outage_ended
        if state.dead_since is None:
            return state
        # Members come back from our own outage at different times. The last are not dead for that.
        return state._replace(dead_since=None if ended is None else max(state.dead_since, ended))

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def _changed(self) -> None:
        self.version += 1
        readiness = [each.ready for each in self._members.values()]
        self.has_probed_all = None not in readiness
        if outage_is_ours(readiness):
            self._our_outage_ended = None
        elif self._our_outage_ended is None:
            self._our_outage_ended = self._clock()
