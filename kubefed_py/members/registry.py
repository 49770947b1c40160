"""All members, and the types that are served to them."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from kubefed_py.kube.connection import Connection
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.tasks import Tasks, Turns
from kubefed_py.kube.workqueue import WorkerBudget
from kubefed_py.members.host import DesiredState, HostView
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.members.session import FleetLimits
from kubefed_py.objects import Key
from kubefed_py.plan.affects import MemberChange, changes
from kubefed_py.plan.intents import Intent
from kubefed_py.plan.placement import Fleet, Member
from kubefed_py.status.availability import AvailabilityTracker
from kubefed_py.status.cluster import Probe
from kubefed_py.status.outcome import Outcome

# A large fleet's TLS handshakes, all at once, would make its first probes time out.
_OPENINGS_PER_SECOND = 100
_LISTS_PER_SECOND = 100
_WRITES_IN_FLEET, _LEAST_WRITES = 1200, 2
_STARTS_PER_TURN = 64


class MemberRegistry:
    """The host side's way to members. No call here waits for one."""

    def __init__(self, host: HostView) -> None:
        self.host = host
        self.clusters: dict[str, MemberCluster] = {}
        self.fleet: Fleet = {}
        """Never changed, only replaced, so that a plan can tell whether it is still current."""
        self.availability = AvailabilityTracker(time.monotonic)
        self._types: dict[str, DesiredState] = {}
        self._last_compared: tuple[Fleet, list[MemberChange]] | None = None
        self._limits = FleetLimits(
            openings=TokenBucket(_OPENINGS_PER_SECOND, _OPENINGS_PER_SECOND),
            lists=TokenBucket(_LISTS_PER_SECOND, _LISTS_PER_SECOND),
            writes=WorkerBudget(_WRITES_IN_FLEET, _LEAST_WRITES),
            turns=Turns(_STARTS_PER_TURN),
        )
        self._tasks = Tasks()
        self._running: dict[str, asyncio.Task[None]] = {}

    def put(self, member: Member, access: Connection | Probe) -> None:
        """Add or update a member. A new `access` starts it afresh."""
        name = member.name
        if name not in self.clusters or self.clusters[name].access != access:
            self._stop(name)
            self.clusters[name] = MemberCluster(name, access, self.host, self._types, self._limits)
            self._running[name] = self._tasks.start(self.clusters[name].run())
        if member != (before := self.fleet.get(name)):
            self._publish({**self.fleet, name: member}, MemberChange(before, member))
        self.clusters[name].refresh()

    def remove(self, name: str) -> None:
        if name in self.clusters:
            self._stop(name)
            self.availability.remove(name)
            rest = {other: member for other, member in self.fleet.items() if other != name}
            self._publish(rest, MemberChange(self.fleet[name], None))

    def changes_since(self, fleet: Fleet) -> list[MemberChange]:
        """Return how the members differ from those of an earlier fleet."""
        # Plan after plan asks about the same fleet.
        if self._last_compared is None or self._last_compared[0] is not fleet:
            self._last_compared = fleet, changes(fleet, self.fleet)
        return self._last_compared[1]

    def resume(self) -> None:
        for desired in self._types.values():
            desired.resume()

    def attach(self, desired: DesiredState) -> None:
        """Serve a type to every member that is ready, now or later."""
        self._types[desired.kind.name] = desired
        for cluster in self.clusters.values():
            if cluster.session:
                cluster.session.attach(desired)

    def detach(self, desired: DesiredState) -> None:
        if self._types.get(desired.kind.name) is desired:
            del self._types[desired.kind.name]
            for cluster in self.clusters.values():
                if cluster.session:
                    cluster.session.detach(desired.kind.name)

    def watch(self, type_name: str, members: Iterable[str]) -> None:
        """Have a type watched in those of these members that are ready."""
        for name in members:
            if (cluster := self.clusters.get(name)) and cluster.session:
                cluster.session.watch(type_name)

    def copies(self, type_name: str) -> Iterator[tuple[str, CopyReconciler]]:
        """Yield the name of each member in which a type is watched, and its copies there."""
        for name, cluster in self.clusters.items():
            if copies := cluster.copies(type_name):
                yield name, copies

    def copies_in(self, member: str, type_name: str) -> CopyReconciler | None:
        """Return one member's copies of one type, or None unless the type is watched there."""
        cluster = self.clusters.get(member)
        return cluster.copies(type_name) if cluster else None

    def outcome(self, member: str, type_name: str, key: Key, intent: Intent) -> Outcome:
        """Return how far a member is with the intent for one copy."""
        if copies := self.copies_in(member, type_name):
            return copies.outcome(key, intent)
        return self.clusters[member].outcome_while_away(intent)

    async def stop(self) -> None:
        await self._tasks.stop()

    def _stop(self, name: str) -> None:
        if cluster := self.clusters.pop(name, None):
            cluster.end_session()
            self._running.pop(name).cancel()

    def _publish(self, fleet: Fleet, change: MemberChange) -> None:
        self.fleet, self._last_compared = fleet, None
        for desired in self._types.values():
            desired.fleet_changed(change)
