"""Keeps the shares in each ReplicaSchedulingPreference's status. It never writes the spec."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from kubefed_py.api.codes import State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.scheduling import PREFERENCES, PreferenceSpec, PreferenceStatus
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature, InputWatch
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import Propagator
from kubefed_py.controllers.types import TypeController
from kubefed_py.features.scheduling.adoption import UNCOUNTED, Adoptions
from kubefed_py.features.scheduling.allotment import (
    MOVING,
    Allotment,
    MemberReplicas,
    allot,
)
from kubefed_py.features.scheduling.capacity import CapacityGauge
from kubefed_py.features.scheduling.preference import Preference, ReplicaSchedule
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.reads import PATIENCE
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.members.session import Session
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.planner import selecting
from kubefed_py.plan.revisions import Revision
from kubefed_py.status.availability import Availability
from kubefed_py.status.observed import Observed
from kubefed_py.status.outcome import Outcome

_CRD_RECHECK = 30.0
_REST = 0.1
"""Gathers the answers of many members into one write of the status."""
_GRACE = 1.0
"""The seconds for which a silent member delays a first plan that keeps replicas where they run."""


class _Workload(NamedTuple):
    """The federated object that a preference drives."""

    propagator: Propagator
    obj: FederatedObject


class Scheduler(Feature):
    """Shares each preference's replicas among members, and places its target accordingly."""

    def __init__(self, host: Host, registry: MemberRegistry, types: TypeController) -> None:
        self._host = host
        self._registry = registry
        self._types = types
        self._store: Store[Preference] = Store(
            lambda obj, _: Preference.read(obj), self._preference_changed, types.resume
        )
        self._gauges: dict[str, CapacityGauge] = {}
        self._adoptions: dict[Key, Adoptions] = {}
        self._queue: WorkQueue[Key] = WorkQueue(
            "replicaschedulingpreference",
            self._reconcile,
            workers=8,
            tenant_of=lambda k: k.namespace,
            rest=_REST,
        )
        # KubeFed's CRD has no room for a status. Until it is upgraded, shares live only here.
        self._unstored: dict[str, PreferenceStatus] = {}
        self._availability_version = 0

    async def run(self) -> None:
        with closing(self._queue):
            await self._host.informer(PREFERENCES, self._store).run()

    def adjustment(self, kind: FederatedType, obj: FederatedObject) -> ReplicaSchedule | None:
        preference = self._preference(obj.key) if kind.target.namespaced else None
        return preference.schedule(kind.federated.kind) if preference else None

    def watches(self, kind: FederatedType) -> list[InputWatch]:
        # Until preferences are known, no object can tell whether its own placement counts.
        if kind.target.namespaced:
            return [InputWatch(PREFERENCES, self._store, optional=True)]
        return []

    def restriction(
        self,
        propagator: Propagator,
        obj: FederatedObject,
        member: str,
        intent: Apply,
        seen: Observed | None,
    ) -> Outcome | None:
        if intent.copy.replicas is None or (seen and seen.ours):
            return None
        preference = self._preference(obj.key)
        if preference is None or preference.target_kind != propagator.kind.federated.kind:
            return None
        known, cluster = self._adoptions.get(obj.key), self._registry.clusters.get(member)
        if known and known.uid == obj.uid and cluster and cluster.session:
            return known.restriction(cluster.session)
        return UNCOUNTED

    def object_changed(self, propagator: Propagator, key: Key) -> None:
        if key in self._store.items:
            self._queue.add(key)

    def members_changed(self, propagator: Propagator) -> None:
        if propagator.kind.target.namespaced:
            self.types_changed()

    def cluster_changed(self, member: str) -> None:
        if (version := self._registry.availability.version) != self._availability_version:
            self._availability_version = version
            self.types_changed()

    def types_changed(self) -> None:
        for key in self._store.items:
            self._queue.add(key, urgent=False)

    def session_started(self, session: Session) -> None:
        self._gauges[session.name] = CapacityGauge(session.name, session.client)

    def session_ended(self, session: Session) -> None:
        self._gauges.pop(session.name).close()

    def _schedule_changed(self, key: Key) -> None:
        for propagator in self._types.namespaced():
            propagator.revisit(key)

    def _find_target(self, kind: str, key: Key) -> _Workload | Condition | None:
        """Return the object of this Federated* kind, why there is none, or None while starting."""
        if not self._types.ready:
            return None
        of_kind = [each for each in self._types.namespaced() if each.kind.federated.kind == kind]
        for propagator in of_kind:
            if not propagator.started:
                return None
            if obj := propagator.store.items.get(key):
                return _Workload(propagator, obj)
        if of_kind:
            return Condition("TargetNotFound", f"there is no {kind} named {key.name}; create it")
        cure = "name an enabled kind that has replicas, such as FederatedDeployment"
        return Condition("InvalidTargetKind", f"spec.targetKind: {kind} is not propagated; {cure}")

    def _preference(self, key: Key) -> Preference | None:
        """Return the preference, with the status that its CRD could not store, if any."""
        preference = self._store.items.get(key)
        if preference and preference.uid in self._unstored:
            return replace(preference, status=self._unstored[preference.uid])
        return preference

    def _preference_changed(self, key: Key, old: Preference | None, new: Preference | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._unstored.pop(old.uid, None)
        self._queue.add(key)
        self._schedule_changed(key)

    def _read_adoptions(self, key: Key, target: _Workload) -> Adoptions:
        """Start to read what the target would adopt in the members that it is placed on."""
        (propagator, obj), clusters = target, self._registry.clusters
        if key not in self._adoptions or self._adoptions[key].uid != obj.uid:
            revisit = partial(self._schedule_changed, key)
            self._adoptions[key] = Adoptions(obj.uid, partial(self._queue.add, key), revisit)
        adoptions, adopts = self._adoptions[key], self._host.config.sync_controller.adopts
        selected = propagator.plans.replan(obj).plan.wanted.selected
        members = [clusters[name] for name in selected if name in clusters]
        adoptions.start_reads(propagator.kind, obj, members, adopts=adopts)
        adoptions.free({})
        return adoptions

    async def _reconcile(self, key: Key) -> RequeueAfter | None:
        preference = self._preference(key)
        target = self._find_target(preference.target_kind, key) if preference else None
        if not isinstance(target, _Workload):
            self._adoptions.pop(key, None)
            for gauge in self._gauges.values():
                gauge.drop(key)
        if preference is None or target is None:
            return None
        result: Allotment | Condition
        adopted: Mapping[str, Observed] = {}
        if isinstance(target, Condition):
            result = target
        else:
            known = self._read_adoptions(key, target)
            if not preference.is_scheduled and self._awaits_first_sync(target):
                return RequeueAfter(1)
            silence, patience = known.shortest_silence, _patience(preference, target.obj)
            if silence is not None and silence < patience:
                return RequeueAfter(max(patience - silence, _REST))
            adopted = known.workloads
            result = self._allot(preference, target, adopted)
        now = datetime.now(UTC)
        if isinstance(result, Condition):
            status, delays_left = preference.refused(result, now), []
        else:
            status = preference.planned(result.shares, result.warnings, result.delay, now)
            delays_left = [result.recheck_after] if result.recheck_after else []
        await self._publish(preference, status)
        if adoptions := self._adoptions.get(key):
            if isinstance(result, Allotment) and self._is_in_force(key, result):
                adoptions.free(adopted)
            if (wait := adoptions.due_in) is not None:
                delays_left.append(wait)
        if preference.uid in self._unstored:
            delays_left.append(_CRD_RECHECK)
        return RequeueAfter(min(delays_left)) if delays_left else None

    def _allot(
        self, preference: Preference, target: _Workload, adopted: Mapping[str, Observed]
    ) -> Allotment | Condition:
        availability = self._registry.availability
        observed = {
            name: _observe(each, availability[name], self._gauges.get(name), target)
            for name, each in self._registry.clusters.items()
        }
        for name, seen in adopted.items():
            if name in observed:
                observed[name] = replace(
                    observed[name],
                    replicas=seen.replicas or 0,
                    running=_running(seen),
                    awaits_adoption=True,
                )
        inputs = target.propagator.plans.replan(target.obj).inputs
        obj, placement = selecting(inputs.adjustments, target.obj), inputs.namespace_placement
        delays = self._host.config.controller_duration
        return allot(preference, obj, placement, self._registry.fleet, observed, delays)

    def _is_in_force(self, key: Key, allotment: Allotment) -> bool:
        """Whether plans go by these shares. The store lags behind while its watch is down."""
        preference = self._preference(key)
        stored = (preference.shares if preference else None) or {}
        replicas = {name: share.replicas for name, share in stored.items()}
        return replicas == {share.name: share.replicas for share in allotment.shares}

    def _awaits_first_sync(self, target: _Workload) -> bool:
        """Whether a member has yet to show what it runs. Probes and lists time out, so it ends."""
        obj = target.obj
        return any(
            cluster.is_starting(target.propagator.kind.name)
            and (name in obj.recorded or obj.reported(name) or cluster.readiness.verdict is None)
            for name, cluster in self._registry.clusters.items()
        )

    async def _can_store(self, key: Key) -> bool:
        """Whether the preference's CRD has a status subresource."""
        try:
            await self._host.client.read(f"{PREFERENCES.path(key)}/status")
        except NotFoundError:
            return False
        return True

    async def _publish(self, preference: Preference, status: PreferenceStatus) -> None:
        """Store the status, in memory if the CRD cannot, and warn of what it reports."""
        if status == preference.status and not (
            preference.uid in self._unstored and await self._can_store(preference.key)
        ):
            return
        key, uid = preference.key, preference.uid
        try:
            answer = await self._host.client.set_status(PREFERENCES, key, uid, status.to_json())
        except NotFoundError:
            if await self._host.client.find(PREFERENCES, key) and key in self._store.items:
                self._unstored[uid] = status
                self._schedule_changed(key)
                cure = (
                    "its CRD cannot store the plan, which a restart loses; run `kubefedctl migrate`"
                )
                self._host.events.warn(PREFERENCES, key, uid, "OutdatedCRD", cure)
        else:
            self._unstored.pop(uid, None)
            self._store.wrote(answer)
        for condition in status.conditions or []:
            if condition.reason and condition.reason not in ("TargetNotFound", MOVING):
                self._host.events.warn(
                    PREFERENCES, key, uid, condition.reason, condition.message or ""
                )


def _patience(preference: Preference, obj: FederatedObject) -> float:
    """Return for how many seconds the next plan waits to hear what a silent member runs.

    Only a first plan without `rebalance` depends on that. A workload that is found later is scaled
    to its share, which loses nothing unless scaling down deletes its claims.
    """
    spec = preference.spec
    if preference.shares is not None or not isinstance(spec, PreferenceSpec) or spec.rebalance:
        return 0
    return PATIENCE if isinstance(obj.revision, Revision) and obj.revision.scales_data else _GRACE


def _observe(
    cluster: MemberCluster, state: Availability, gauge: CapacityGauge | None, target: _Workload
) -> MemberReplicas:
    """Return what is known of one member, and have its capacity measured while pods are unready."""
    key, type_name, now = target.obj.key, target.propagator.kind.name, time.monotonic()
    copies = cluster.copies(type_name)
    health = MemberReplicas(
        ready=state.ready,
        ready_for=now - cluster.since,
        dead_for=None if state.dead_since is None else now - state.dead_since,
        cordon=state.cordon,
        writable=cluster.restriction is None and not cluster.refuses(type_name),
    )
    if gauge and cluster.is_empty(type_name):
        gauge.drop(key)
        return replace(health, replicas=0, running=0)
    if gauge is None or copies is None or not copies.usable:
        return replace(health, replicas=None, running=None, measured=False)
    seen = copies.observed(key)
    replicas = (seen.replicas or 0) if seen else 0
    running = _running(seen) if seen and copies.stays(key) else 0
    observed = replace(health, replicas=replicas, running=running)
    if seen is None or (seen.report.health.ready or 0) >= replicas:
        gauge.drop(key)
        return observed
    gauge.follow(target.propagator, key)
    return replace(observed, measured=key in gauge.readings, capacity=gauge.readings.get(key))


def _running(seen: Observed) -> int:
    """Return the copy's ready replicas. A kind that does not count them runs all when healthy."""
    health = seen.report.health
    return health.ready or ((seen.replicas or 0) if health.state is State.HEALTHY else 0)
