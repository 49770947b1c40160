"""Starts each policy's runs, sweeps each member apart from the others, and keeps the status.

A run is written to the status before anything is deleted, and sweeps start only from what is
stored there. So a successor neither repeats a run nor forgets a member that is unfinished.
"""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.ground import Ground
from kubefed_py.cleanup.models import CLUSTER_POLICIES, HOST, POLICIES, MemberRun, PolicyStatus
from kubefed_py.cleanup.pacing import Pacer, Slots
from kubefed_py.cleanup.rights import ForbiddenError
from kubefed_py.cleanup.rules.budget import DoubtError
from kubefed_py.cleanup.rules.policy import Policy
from kubefed_py.cleanup.rules.status import (
    CHECK_FAILED,
    OUTDATED_CRD,
    TROUBLED,
    UNFINISHED,
    Refusal,
    Stored,
)
from kubefed_py.cleanup.sites import is_passing
from kubefed_py.cleanup.sweep import HaltedError, Sweep
from kubefed_py.controllers.host import Host
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, RequestError
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.rules.plan import Limit
from kubefed_py.rules.snapshot import Problem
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
    identity: tuple[str, int]
    refusal: Refusal | None
    limit: Limit = None
    at: float = field(default_factory=time.monotonic)


class CleanupController:
    def __init__(self, host: Host, roster: Roster) -> None:
        self._host, self._roster = host, roster
        self._ground = Ground(host.client, host.system_namespace, host.served_namespace)
        self._stores: dict[Resource, Store[Stored]] = {
            resource: Store(Stored.read, self._changed)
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

    def _store(self, key: Key) -> Store[Stored]:
        return self._stores[_type_of(key)]

    def _changed(self, key: Key, _old: Stored | None, new: Stored | None) -> None:
        if new is None:
            self._runs.pop(key, None)
            self._admissions.pop(key, None)
            for metric in (metrics.CLEANUP_DELETED, metrics.CLEANUP_ERRORS):
                metric.remove_by_labels(
                    {"policy_namespace": key.namespace, "policy_name": key.name}
                )
        self._policies.add(key)

    async def _reconcile(self, key: Key) -> Retry | None:
        if (stored := self._store(key).items.get(key)) is None:
            return None
        now = datetime.now(UTC)
        admission = await self._admit(stored, now)
        if self._store(key).items.get(key) != stored:
            return None  # it is queued again
        if refusal := admission.refusal:
            self._host.events.warn(_type_of(key), key, stored.uid, *refusal)
        elif isinstance(stored.policy, Policy) and stored.is_due(now):
            await self._write(
                stored, stored.begun(self._targets(stored.policy, admission.limit), now)
            )
            return None
        run = self._run_of(stored)
        status = stored.reported(run.entries.values(), refusal, now)
        run.entries = {entry.name: entry for entry in status.clusters or []}
        await self._write(stored, status)
        if status.next_execution_time:
            wait = datetime.fromisoformat(status.next_execution_time) - datetime.now(UTC)
            return Retry(min(wait.total_seconds(), _LONGEST_WAIT))
        return Retry(_RECHECK) if refusal and isinstance(stored.policy, Policy) else None

    async def _admit(self, stored: Stored, now: datetime) -> _Admission:
        """Checked for each new spec, before each run, and now and then while it is refused."""
        known = self._admissions.get(stored.key)
        if known and known.identity == stored.identity:
            is_old = time.monotonic() - known.at >= _RECHECK
            if not ((is_old or stored.is_asked) if known.refusal else stored.is_due(now)):
                return known
        admission = await self._examine(stored)
        if stored.key in self._store(stored.key).items:
            self._admissions[stored.key] = admission
        return admission

    async def _examine(self, stored: Stored) -> _Admission:
        async with self._pacer:
            policy, verdict = stored.policy, partial(_Admission, stored.identity)
        if isinstance(policy, Refusal):
            return verdict(policy)
        try:
            if await self._may_be_pruned(stored):
                return verdict(OUTDATED_CRD)
            policy.check_target()
            limit = await self._ground.limit(policy)
            if isinstance(limit, Problem):
                return verdict(Refusal.of_namespace(limit, policy.key.namespace))
            await self._ground.check_rights(policy)
        except ForbiddenError as error:
            return verdict(Refusal("Forbidden", str(error)))
        except (InvalidError, DoubtError) as error:
            return verdict(Refusal("Invalid", str(error)))
        except ApiError as error:
            if is_passing(error):
                raise
            return verdict(Refusal(CHECK_FAILED, f"the host refused the controller: {error}"))
        return verdict(None, limit)

    async def _may_be_pruned(self, stored: Stored) -> bool:
        """Whether the host may have dropped a field from this generation of the spec.

        The status keeps the first answer, since upgrading the CRD brings no field back.
        """
        if stored.observed_reason in (None, CHECK_FAILED):
            return await self._ground.prunes(_type_of(stored.key))
        return stored.observed_reason == OUTDATED_CRD.reason

    def _targets(self, policy: Policy, limit: Limit) -> list[str]:
        return [HOST] if policy.spec.host else policy.members(self._roster.fleet, limit)

    def _run_of(self, stored: Stored) -> _Run:
        run, status = self._runs.get(stored.key), stored.status
        if run is None or (run.uid, run.number) != (stored.uid, status.runs):
            entries = {entry.name: entry for entry in status.clusters or []}
            run = self._runs[stored.key] = _Run(
                stored.uid, status.runs, status.observed_generation, entries
            )
            for name in entries:
                self._sweeps.add((stored.key, name))
        return run

    async def _write(self, stored: Stored, status: PolicyStatus) -> None:
        """Only over the version that was read, so that no run begins twice."""
        if status != stored.status:
            patch: list[Json] = [
                {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.version},
                {"op": "add", "path": "/status", "value": status.to_json()},
            ]
            key = stored.key
            self._store(key).wrote(
                await self._host.client.patch(_type_of(key), key, patch, "status")
            )

    def _unfinished(self, key: Key, name: str) -> tuple[Stored, MemberRun] | None:
        stored, run = self._store(key).items.get(key), self._runs.get(key)
        if not (stored and run and (run.uid, run.generation) == stored.identity):
            return None
        entry = run.entries.get(name)
        return (stored, entry) if entry and entry.state in UNFINISHED else None

    async def _sweep(self, item: tuple[Key, str]) -> Retry | None:
        key, name = item
        async with self._slots.held(name, key.namespace):
            if (found := self._unfinished(key, name)) is None:
                return None
            stored, before = found
            assert isinstance(stored.policy, Policy)
            cluster = None if stored.policy.spec.host else self._roster.clusters.get(name)
            is_away = cluster is not None and cluster.session is None
            if (
                cluster
                and is_away
                and (cluster.readiness.verdict is None or before.state == "Retrying")
            ):
                return Retry(1)
            # Read again, since a retry may come long after its run began.
            limit = await self._ground.limit(stored.policy)
            client = partial(self._client, stored, stored.policy, limit, name)
            result = await Sweep(stored.policy, before, client, self._ground, self._pacer).run()
        if (found := self._unfinished(key, name)) and found[0].identity == stored.identity:
            # It counts for a tick that came meanwhile, or a slow member would never finish a run.
            # Whoever asks for a run expects a list that is newer than the request.
            if found[0].status.last_handled_request == stored.status.last_handled_request:
                self._runs[key].entries[name] = result
                self._policies.add(key)
            else:
                self._sweeps.add(item)
        self._announce(stored, result)
        return Retry() if result.state == "Retrying" else None

    def _client(self, stored: Stored, policy: Policy, limit: Limit, name: str) -> Client:
        """The cluster's client, for as long as all that allowed the sweep still holds."""
        key, found = stored.key, self._unfinished(stored.key, name)
        if found is None or found[0].identity != stored.identity:
            raise HaltedError("the policy was changed")
        if not self._store(key).current:
            raise RequestError("the policy cannot be watched on the host")
        if not self._roster.host.is_current:
            raise RequestError("KubeFedClusters or the KubeFedConfig cannot be watched on the host")
        if policy.spec.host:
            if self._roster.host.is_paused(""):
                raise HaltedError("the control plane is paused; run `kubefedctl resume`")
            return self._host.client
        member = self._roster.fleet.get(name)
        if member is None or not policy.members({name: member}, limit):
            raise HaltedError("is no longer selected")
        cluster = self._roster.clusters[name]
        if restriction := cluster.restriction:
            raise HaltedError(restriction.message)
        if cluster.session is None:
            verdict = cluster.readiness.verdict
            raise RequestError(f"is not ready: {verdict.message if verdict else 'not probed yet'}")
        return cluster.session.client

    def _announce(self, stored: Stored, result: MemberRun) -> None:
        about, events = (_type_of(stored.key), stored.key, stored.uid), self._host.events
        if result.state in TROUBLED or result.spared:
            events.warn(*about, "PolicyError", f"{result.name}: {result.message}")
        if result.deleted and result.state != "Retrying":
            deleted = f"{result.name}: run {stored.status.runs} deleted {result.deleted}"
            events.warn(*about, "PolicyApplied", deleted, normal=True)


def _type_of(key: Key) -> Resource:
    return POLICIES if key.namespace else CLUSTER_POLICIES
