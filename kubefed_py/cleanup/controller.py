"""The controller of cleanup policies: it starts runs, sweeps each cluster, and writes status.

A run is written to the status before anything is deleted, and sweeps start only from what is stored
there. So the next leader neither repeats a run nor forgets a member that is unfinished.
"""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.host import AccountDeniedError, HostLookup
from kubefed_py.cleanup.models import CLUSTER_POLICIES, HOST, POLICIES, MemberRun, PolicyStatus
from kubefed_py.cleanup.pacing import Pacer, Slots
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.status import CHECK_FAILED, OUTDATED_CRD, TROUBLED, UNFINISHED, StoredPolicy
from kubefed_py.cleanup.sweep import CleanupSweep, HaltedError
from kubefed_py.controllers.host import Host
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, RequestError, is_transient
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import RequeueAfter, UnfinishedError, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.telemetry import metrics

_RECHECK = 15.0
# The wall clock may jump while a timer runs.
_LONGEST_WAIT = 60.0


@dataclass
class _Run:
    """The latest run of a policy. It is ahead of the status until that is written."""

    uid: str
    number: int
    generation: int
    entries: dict[str, MemberRun]


@dataclass
class _Admission:
    """Whether one generation of a policy may run, as the host said at the time `at`."""

    identity: tuple[str, int]
    refusal: Condition | None = None
    namespace_placement: NamespacePlacement = None
    at: float = field(default_factory=time.monotonic)


class CleanupController:
    """Reconciles policies on one queue, and sweeps each (policy, cluster) pair on another."""

    def __init__(self, host: Host, registry: MemberRegistry) -> None:
        self._host = host
        self._registry = registry
        self._lookup = HostLookup(host.client, host.system_namespace, host.served_namespace)
        self._stores: dict[Resource, Store[StoredPolicy]] = {
            resource: Store(StoredPolicy.read, self._changed)
            for resource in (POLICIES, CLUSTER_POLICIES)
            if resource.namespaced or not host.served_namespace
        }
        self._policies: WorkQueue[Key] = WorkQueue(
            "cleanuppolicy", self._reconcile, workers=8, tenant_of=lambda key: key.namespace
        )
        # The slots bound the sweeps.
        self._sweeps: WorkQueue[tuple[Key, str]] = WorkQueue("cleanup", self._sweep, workers=2**30)
        self._slots = Slots()
        self._pacer = Pacer()
        self._runs: dict[Key, _Run] = {}
        self._admissions: dict[Key, _Admission] = {}

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for resource, store in self._stores.items():
                    group.create_task(self._host.informer(resource, store).run())
        finally:
            self._policies.close()
            self._sweeps.close()

    def _store(self, key: Key) -> Store[StoredPolicy]:
        return self._stores[_type_of(key)]

    def _changed(self, key: Key, _old: StoredPolicy | None, new: StoredPolicy | None) -> None:
        if new is None:
            self._runs.pop(key, None)
            self._admissions.pop(key, None)
            for metric in (metrics.CLEANUP_DELETED, metrics.CLEANUP_ERRORS):
                metric.remove_by_labels(
                    {"policy_namespace": key.namespace, "policy_name": key.name}
                )
        self._policies.add(key)

    async def _reconcile(self, key: Key) -> RequeueAfter | None:
        """Begin a run if one is due, or else write the progress of the latest one."""
        if (stored := self._store(key).items.get(key)) is None:
            return None
        now = datetime.now(UTC)
        admission = await self._admit(stored, now)
        if self._store(key).items.get(key) != stored:
            return None  # it is queued again
        if refusal := admission.refusal:
            self._host.events.warn(_type_of(key), key, stored.uid, refusal.reason, refusal.message)
        elif isinstance(stored.policy, Policy) and stored.is_due(now):
            targets = [HOST]
            if not stored.policy.spec.host:
                targets = stored.policy.members(self._registry.fleet, admission.namespace_placement)
            await self._write(stored, stored.begun(targets, now))
            return None
        run = self._run_of(stored)
        status = stored.reported(run.entries.values(), refusal, now)
        run.entries = {entry.name: entry for entry in status.clusters or []}
        await self._write(stored, status)
        if status.next_execution_time:
            wait = datetime.fromisoformat(status.next_execution_time) - datetime.now(UTC)
            return RequeueAfter(min(wait.total_seconds(), _LONGEST_WAIT))
        return RequeueAfter(_RECHECK) if refusal and isinstance(stored.policy, Policy) else None

    async def _admit(self, stored: StoredPolicy, now: datetime) -> _Admission:
        """Return whether the policy may run.

        It is examined for each new spec, before each run, and now and then while it is refused.
        """
        known = self._admissions.get(stored.key)
        if known and known.identity == stored.identity:
            is_old = time.monotonic() - known.at >= _RECHECK
            is_stale = (is_old or stored.is_asked) if known.refusal else stored.is_due(now)
            if not is_stale:
                return known
        admission = await self._examine(stored)
        if stored.key in self._store(stored.key).items:
            self._admissions[stored.key] = admission
        return admission

    async def _examine(self, stored: StoredPolicy) -> _Admission:
        """Return a new admission, from the spec, the CRD, the namespace and the account."""
        async with self._pacer:
            policy = stored.policy
        if isinstance(policy, Condition):
            return _Admission(stored.identity, policy)
        try:
            if await self._may_be_pruned(stored):
                return _Admission(stored.identity, OUTDATED_CRD)
            policy.check_target()
            namespace_placement = await self._lookup.namespace_placement(policy)
            if isinstance(namespace_placement, Condition):
                return _Admission(stored.identity, namespace_placement)
            await self._lookup.check_rights(policy)
            return _Admission(stored.identity, namespace_placement=namespace_placement)
        except AccountDeniedError as error:
            refusal = Condition("Forbidden", str(error))
        except (InvalidError, PolicyEvaluationError) as error:
            refusal = Condition("Invalid", str(error))
        except ApiError as error:
            if is_transient(error):
                raise
            refusal = Condition(CHECK_FAILED, f"the host refused the controller: {error}")
        return _Admission(stored.identity, refusal)

    async def _may_be_pruned(self, stored: StoredPolicy) -> bool:
        """Whether the host may have dropped a field from this generation of the spec.

        The status keeps the first answer, since upgrading the CRD brings no field back.
        """
        if stored.observed_reason in (None, CHECK_FAILED):
            return await self._lookup.prunes(_type_of(stored.key))
        return stored.observed_reason == OUTDATED_CRD.reason

    def _run_of(self, stored: StoredPolicy) -> _Run:
        """Return the policy's latest run. If it is new to this process, queue its sweeps."""
        run = self._runs.get(stored.key)
        status = stored.status
        if run is None or (run.uid, run.number) != (stored.uid, status.runs):
            entries = {entry.name: entry for entry in status.clusters or []}
            run = self._runs[stored.key] = _Run(
                stored.uid, status.runs, status.observed_generation, entries
            )
            for name in entries:
                self._sweeps.add((stored.key, name))
        return run

    async def _write(self, stored: StoredPolicy, status: PolicyStatus) -> None:
        """Write the status, only over the version that was read, so that no run begins twice."""
        if status != stored.status:
            key = stored.key
            written = await self._host.client.set_status(
                _type_of(key), key, stored.uid, status.to_json(), version=stored.version
            )
            self._store(key).wrote(written)

    def _unfinished(self, began: StoredPolicy, name: str) -> MemberRun | None:
        """Return the cluster's entry, if it still has to be swept and the spec is unchanged."""
        latest = self._store(began.key).items.get(began.key)
        run = self._runs.get(began.key)
        if not (latest and run and began.identity == latest.identity == (run.uid, run.generation)):
            return None
        entry = run.entries.get(name)
        return entry if entry and entry.state in UNFINISHED else None

    async def _sweep(self, item: tuple[Key, str]) -> RequeueAfter | None:
        """Sweep one cluster for one policy, and record the result in its run."""
        key, name = item
        async with self._slots.held(name, key.namespace):
            stored = self._store(key).items.get(key)
            if stored is None or (before := self._unfinished(stored, name)) is None:
                return None
            policy = stored.policy
            assert isinstance(policy, Policy)
            cluster = None if policy.spec.host else self._registry.clusters.get(name)
            # Wait for a first probe, and do not report the same outage twice.
            if (
                cluster
                and cluster.session is None
                and (cluster.readiness.verdict is None or before.state == "Retrying")
            ):
                return RequeueAfter(1)
            # Read again, since a retry may come long after its run began.
            allowed = await self._lookup.namespace_placement(policy)
            client = partial(self._client, stored, policy, allowed, name)
            result = await CleanupSweep(policy, before, client, self._lookup, self._pacer).run()
        if cluster and name not in self._registry.clusters:
            metrics.forget_member(name)  # it left during the sweep, which has counted since
        if self._unfinished(stored, name):
            latest = self._store(key).items[key]
            # It counts for a tick that came meanwhile, or a slow member would never finish a run.
            # Whoever asks for a run expects a list that is newer than the request.
            if latest.status.last_handled_request == stored.status.last_handled_request:
                self._runs[key].entries[name] = result
                self._policies.add(key)
            else:
                self._sweeps.add(item)
        self._emit_events(stored, result)
        if result.state == "Retrying":
            raise UnfinishedError("the sweep failed")
        return None

    def _client(
        self, stored: StoredPolicy, policy: Policy, allowed: NamespacePlacement, name: str
    ) -> Client:
        """Return the cluster's client, or raise if anything that allowed the sweep has changed."""
        if self._unfinished(stored, name) is None:
            raise HaltedError("the policy was changed")
        if not self._store(stored.key).current:
            raise RequestError("the policy cannot be watched on the host")
        if not self._registry.host.is_current:
            raise RequestError("KubeFedClusters or the KubeFedConfig cannot be watched on the host")
        if policy.spec.host:
            if self._registry.host.is_paused(""):
                raise HaltedError("the control plane is paused; run `kubefedctl resume`")
            return self._host.client
        member = self._registry.fleet.get(name)
        if member is None or not policy.members({name: member}, allowed):
            raise HaltedError("is no longer selected")
        cluster = self._registry.clusters[name]
        if restriction := cluster.restriction:
            raise HaltedError(restriction.message)
        if cluster.session is None:
            probed = cluster.readiness.verdict
            raise RequestError(f"is not ready: {probed.message if probed else 'not probed yet'}")
        return cluster.session.client

    def _emit_events(self, stored: StoredPolicy, result: MemberRun) -> None:
        """Emit the events for a sweep's result."""
        warn = partial(self._host.events.warn, _type_of(stored.key), stored.key, stored.uid)
        if result.state in TROUBLED or result.spared:
            warn("PolicyError", f"{result.name}: {result.message}")
        if result.deleted and result.state != "Retrying":
            deleted = f"{result.name}: run {stored.status.runs} deleted {result.deleted}"
            warn("PolicyApplied", deleted, normal=True)


def _type_of(key: Key) -> Resource:
    return POLICIES if key.namespace else CLUSTER_POLICIES
