"""Decides when each delivery is reconciled, and when it gets a new run."""

import asyncio
import math
import random
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import StartedTypes
from kubefed_py.delivery import polling, results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.transfers import Transfers
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.delivery.builder import Builder
from kubefed_py.delivery.choices import DeliveryChoices, uses_choice
from kubefed_py.delivery.helm.fleet import ChartMember, MemberInterest
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.helm.records import HelmRecords
from kubefed_py.delivery.kinds import read_spec
from kubefed_py.delivery.models import (
    DELIVERIES,
    REQUEST_ANNOTATION,
    DeliveryKey,
    DeliverySpec,
    NotYetError,
    RunReason,
    StepError,
)
from kubefed_py.delivery.prune import deletion
from kubefed_py.delivery.results import RunResult
from kubefed_py.delivery.run import DeliveryContext, Reconciliation, WrittenRun
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source.artifact import Artifact
from kubefed_py.features.rollout.controller import Rollouts
from kubefed_py.features.rollout.storage import Owner
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Tasks
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key, Resource, dig, hash_of_spec
from kubefed_py.plan.dropped_count import COUNT_DROPPED, has_lost_count
from kubefed_py.plan.placement import Member, Placement

_WORKERS = 16
_JITTER = 0.05
_SOON = 30.0
# Of the runs that members' changes cause: the least time between two of one release, and how long
# the next release waits for one to end.
_RENDER_REST = 2.0
_RENDER_PATIENCE = 30.0


class _Summary(NamedTuple):
    """What the informer keeps of a delivery."""

    trigger: tuple[object, ...]
    source: tuple[object, ...]
    needs: frozenset[DeliveryKey]
    reads: frozenset[DeliveryKey]
    """The dependencies that have a `readyExpr`, to which any change may matter."""
    version: str
    """Never read. It makes every change an event, for the `readyExpr` of others."""
    ready_at: str | None
    """The revision, while it is ready."""
    disposable: bool
    rollout: tuple[Owner, str | None] | None
    """If it has a rollout: itself as the owner, and the annotation that has the rollout's spec."""
    choice: tuple[object, ...] | None
    """If members are chosen for it: all of it that can change the choice."""

    @classmethod
    def read(cls, obj: Json, _: "_Summary | None" = None) -> "_Summary":
        metadata = obj["metadata"]
        annotations = metadata.get("annotations") or {}
        request = annotations.get(REQUEST_ANNOTATION)
        key = DeliveryKey.of(obj)
        owner = Owner(key.resource, key.key, metadata["uid"])
        reads = frozenset(
            DeliveryKey.needed_by(obj, each)
            for each in obj["spec"].get("dependsOn") or []
            if each.get("readyExpr")
        )
        listed = dig(obj, "status", "inventory", "entries") or ()
        # A readyExpr can read these through `self`.
        self_metadata = (metadata.get("labels"), annotations) if reads else None
        spec = metadata["generation"], hash_of_spec(obj), has_lost_count(obj)
        return cls(
            (metadata["uid"], *spec, request, self_metadata),
            results.source_of(obj),
            deletion.dependencies(obj),
            reads - {key},
            metadata["resourceVersion"],
            dig(obj, "status", "lastAppliedRevision") if results.is_ready(obj) else None,
            ownership.is_disposable(obj),
            (owner, annotations.get(names.STEERING_ANNOTATION))
            if names.RECORD_ANNOTATION in annotations
            else None,
            (annotations.get(names.CHOICE_ANNOTATION), len(listed)) if uses_choice(obj) else None,
        )


@dataclass
class _LastRun:
    """What the controller remembers of a delivery. Losing it costs one run."""

    trigger: tuple[object, ...] = ()
    """That of the last run."""
    is_woken: bool = False
    may_be_pruning: bool = True
    disposable: bool | None = None
    """What all its objects are known to have inherited."""
    checked_inventory: int | None = None
    """Listing all that has the owner's labels is costly, so it is done only when this differs."""
    ran_at: float = 0
    rollout_changed_at: float = 0
    """When its rollout last changed."""
    jitter: float = 1
    longest_pause: float = math.inf
    written: WrittenRun | None = None
    result: RunResult | None = None
    interest: MemberInterest | None = None
    """Set for a FleetHelmRelease whose spec is valid."""
    covered: Collection[Placement] = ()
    """The placements that its last run had an implicit FederatedNamespace cover."""
    helm_records: HelmRecords = field(default_factory=HelmRecords)
    reconciled: asyncio.Event = field(default_factory=asyncio.Event)


class DeliveryController:
    """Watches deliveries, their sources and the enabled types, and queues their runs."""

    def __init__(
        self,
        host: Host,
        registry: MemberRegistry,
        types: StartedTypes,
        rollouts: Rollouts,
        settings: Settings,
    ) -> None:
        self._host = host
        self._deliveries: dict[DeliveryKey, _Summary] = {}
        self._members: Store[ChartMember] = Store(ChartMember.read, self._member_changed)
        self._types: Store[FederatedType | None] = Store(_read_type, self._type_changed)
        self._queue: WorkQueue[DeliveryKey] = WorkQueue(
            "fleetkustomization", self._reconcile, workers=_WORKERS, tenant_of=lambda k: k.namespace
        )
        # One join may wake every release. They go one by one, so that other runs get their turn.
        self._renders: WorkQueue[DeliveryKey] = WorkQueue(
            "render", self._render, workers=1, tenant_of=lambda k: k.namespace, rest=_RENDER_REST
        )
        self._tasks = Tasks()
        self._transfers = Transfers(self._tasks, self._wake)
        self.choices = DeliveryChoices(
            host, registry, types, self._writer, self._queue.add, self._wake
        )
        """It is one of the core's features, so that it hears of members and namespaces."""
        self._context: DeliveryContext = DeliveryContext(
            host,
            settings,
            Builder(settings),
            rollouts,
            self._enabled_types,
            self._follow,
            self._transfers,
            self._fleet,
            self.choices,
        )
        self._last_runs: dict[DeliveryKey, _LastRun] = {}
        self._owners: dict[Key, DeliveryKey] = {}
        self._followed: set[Resource] = set()
        rollouts.states.subscribe(self._rollout_changed)

    async def run(self) -> None:
        host = self._host
        try:
            types = Informer(host.client, TYPE_CONFIGS, self._types, host.system_namespace)
            self._tasks.start(types.run())
            self._tasks.start(self.choices.run())
            await self._context.builder.sweep()
            await self._types.synced.wait()
            async with asyncio.TaskGroup() as watches:
                for kind, resource in DELIVERIES.items():
                    store: Store[_Summary] = Store(_Summary.read, partial(self._changed, kind))
                    watches.create_task(host.informer(resource, store).run())
        finally:
            self._renders.close()
            self._queue.close()
            await self._tasks.stop()

    def _enabled_types(self) -> list[FederatedType]:
        return [kind for kind in self._types.items.values() if kind and kind.propagates]

    def _writer(self, obj: Json) -> HostWriter:
        return Reconciliation(self._context, obj).writer

    def _follow(self, resource: Resource) -> None:
        """Watch a type of Flux source. Not done at the start, as a host may have no Flux."""
        if resource not in self._followed:
            self._followed.add(resource)
            store: Store[Artifact | None] = Store(
                lambda obj, _: Artifact.of(obj), partial(self._source_changed, resource.kind)
            )
            host = self._host  # a source may be in another shard's namespace
            self._tasks.start(Informer(host.client, resource, store, host.served_namespace).run())

    async def _fleet(self) -> list[ChartMember]:
        """Return the members. They are not watched until a chart needs them."""
        if CLUSTERS not in self._followed:
            self._followed.add(CLUSTERS)
            host = self._host
            informer = Informer(host.client, CLUSTERS, self._members, host.system_namespace)
            self._tasks.start(informer.run())
        await self._members.synced.wait()
        return list(self._members.items.values())

    def _changed(self, kind: str, name: Key, old: _Summary | None, new: _Summary | None) -> None:
        key = DeliveryKey(kind, name)
        if new:
            self._deliveries[key] = new
        else:
            del self._deliveries[key]
        if (
            old is None
            or new is None
            or (old.trigger, old.disposable) != (new.trigger, new.disposable)
        ):
            self._queue.add(key)
        if (old and old.choice) != (new and new.choice):
            self.choices.track(key, uses=bool(new and new.choice))
        before, after = old and old.rollout, new and new.rollout
        if before != after and (rollout := after or before):
            self._context.rollouts.owner_changed(rollout[0])
        if new and new.ready_at and not (old and old.ready_at == new.ready_at):
            self._wake([other for other, each in self._deliveries.items() if key in each.needs])
        self._wake([other for other, each in self._deliveries.items() if key in each.reads])

    def _source_changed(self, kind: str, source: Key, *_: object) -> None:
        self._wake([k for k, each in self._deliveries.items() if each.source == (kind, *source)])

    def _member_changed(self, _: Key, old: ChartMember | None, new: ChartMember | None) -> None:
        for key, last in self._last_runs.items() if self._members.synced.is_set() else ():
            enters = any(_takes(each, new) and not _takes(each, old) for each in last.covered)
            if enters or (last.interest and last.interest.view(old) != last.interest.view(new)):
                self._renders.add(key)

    async def _render(self, key: DeliveryKey) -> None:
        """Give a release a new run, and wait for its build."""
        if last := self._last_runs.get(key):
            last.reconciled.clear()
            self._wake([key])
            with suppress(TimeoutError):
                await asyncio.wait_for(last.reconciled.wait(), _RENDER_PATIENCE)

    def _type_changed(self, *_: object) -> None:
        self._wake(list(self._deliveries))

    def _rollout_changed(self, rollout: Key) -> None:
        if key := self._owners.get(rollout):
            self._last_runs.setdefault(key, _LastRun()).rollout_changed_at = time.monotonic()
            self._queue.add(key)

    def _wake(self, keys: Collection[DeliveryKey]) -> None:
        """Give these a new run, whether or not one is due."""
        for key in keys:
            self._last_runs.setdefault(key, _LastRun()).is_woken = True
            self._queue.add(key)

    async def _reconcile(self, key: DeliveryKey) -> RequeueAfter | None:
        # Read afresh: the inventory in a cache that lags would lose objects.
        obj = (
            await self._host.client.find(key.resource, key.key) if key in self._deliveries else None
        )
        rollout = self._context.rollouts.key_of(key.resource, key.key)
        if obj is None:
            self._last_runs.pop(key, _LastRun()).reconciled.set()
            self._owners.pop(rollout, None)
            self._context.builder.forget(key)
            self._transfers.forget(key)
            return None
        self._owners[rollout] = key
        last = self._last_runs.setdefault(key, _LastRun())
        current = Reconciliation(self._context, obj, last.checked_inventory)
        try:
            is_passed_on = await _sync_disposable(current, last)
            if "deletionTimestamp" in obj["metadata"]:
                return await _finalize(current, obj, last)
            await current.state.set_finalizer(present=True)
            is_settled = await _stop_pruning_if_off(current, last) and is_passed_on
            is_whole = await _complete_undo(current)
            pause = min(await _run_if_due(current, obj, last), math.inf if is_settled else _SOON)
            if not is_whole or (last.written is None and await _resume_pruning(current)):
                pause = min(pause, polling.backoff(last.rollout_changed_at))
            return RequeueAfter(pause) if pause < math.inf else None
        except Exception:
            last.is_woken = True
            raise
        finally:
            last.checked_inventory = current.state.checked_inventory
            last.reconciled.set()


def _read_type(config: Json, _: FederatedType | None) -> FederatedType | None:
    try:
        return FederatedType.read(config)
    except InvalidError:
        return None


def _takes(placement: Placement, member: ChartMember | None) -> bool:
    return member is not None and placement.takes(Member(member.name, member.labels))


def _is_triggered(obj: Json, last: _LastRun) -> bool:
    """Whether anything has asked for a run since the last call."""
    trigger = _Summary.read(obj).trigger
    is_new = last.is_woken or trigger != last.trigger
    last.trigger, last.is_woken = trigger, False
    return is_new


async def _finalize(current: Reconciliation, obj: Json, last: _LastRun) -> RequeueAfter | None:
    if _is_triggered(obj, last):
        last.ran_at = time.monotonic()
    try:
        result = await current.finalizer.finalize()
    except StepError as error:
        result = current.failure(error)
    if result is None:
        await current.state.set_finalizer(present=False)
        return None
    await current.report(result)
    return RequeueAfter(_poll_after(last))


async def _sync_disposable(current: Reconciliation, last: _LastRun) -> bool:
    """Pass the annotation on, even if no run can be made. Return False to be called again."""
    if last.disposable != current.disposable:
        last.disposable = None
        try:
            await current.pass_on_disposable()
        except StepError as error:
            message = f"cannot keep {names.DISPOSABLE_ANNOTATION} in step on its objects: {error}"
            current.warn(RunReason.RECONCILIATION_FAILED, message)
            return False
        last.disposable = current.disposable
    return True


async def _stop_pruning_if_off(current: Reconciliation, last: _LastRun) -> bool:
    """Act on `prune: false`, even if no run can be made. Return False to be called again."""
    if last.may_be_pruning and not current.state.lifecycle.prune:
        try:
            await current.pruner.stop()
        except StepError as error:
            if not isinstance(error, NotYetError):
                current.warn(RunReason.PRUNE_FAILED, f"cannot call off any pruning: {error}")
            return False
    last.may_be_pruning = current.state.lifecycle.prune
    return True


async def _complete_undo(current: Reconciliation) -> bool:
    """Bring back what an undo needs, even without a run. Return False to be called again."""
    try:
        return await current.bring_back()
    except StepError as error:
        current.warn(RunReason.RECONCILIATION_FAILED, f"cannot bring back what was pruned: {error}")
        return False


async def _resume_pruning(current: Reconciliation) -> bool:
    """Go on pruning, as a rollout's members wait for that. Return whether there is more to do."""
    try:
        return await current.pruner.resume()
    except StepError as error:
        current.warn(RunReason.PRUNE_FAILED, str(error))
        return True


async def _run_if_due(current: Reconciliation, obj: Json, last: _LastRun) -> float:
    """Start or follow up a run, and return the seconds until the next reconcile."""
    if current.state.lifecycle.suspend:
        # The run that is under way may finish.
        if last.result is None or last.result.failed:
            last.written = None
        await _follow_up(current, last)
        return _poll_after(last) if last.written else math.inf
    try:
        if has_lost_count(obj):
            raise InvalidError(COUNT_DROPPED.message)
        spec = read_spec(obj)
        last.interest = MemberInterest.of(spec) if isinstance(spec, HelmReleaseSpec) else None
    except InvalidError as error:
        last.written = None
        await current.report(RunResult(RunReason.INVALID_SPEC, str(error)))
        return math.inf
    was_ready = last.result is not None and last.result.reason is RunReason.SUCCEEDED
    is_rolling_again = was_ready and spec.rollout is not None and not current.is_rolled_out
    if (
        _is_triggered(obj, last)
        or is_rolling_again
        or _is_interrupted(last)
        or _until_due(spec, last) <= 0
    ):
        earlier = last.written
        last.written = None
        last.longest_pause = math.inf
        try:
            last.written = await current.deliver(spec, earlier, last.helm_records)
            last.covered = last.written.covered
            last.longest_pause = _SOON if last.written.awaits_members else math.inf
        except StepError as error:
            last.result = current.failure(error)
            last.longest_pause = _SOON if isinstance(error, NotYetError) else math.inf
            await current.report(last.result)
        last.ran_at = time.monotonic()
        last.jitter = 1 + random.uniform(-_JITTER, _JITTER)
    await _follow_up(current, last)
    pause = max(_until_due(spec, last), 0)
    return min(pause, _poll_after(last)) if last.written else pause


def _is_interrupted(last: _LastRun) -> bool:
    """Whether the last run has left something unwritten that may now be written."""
    if last.written:
        return last.written.needs_run
    return last.result is not None and last.result.reason is RunReason.PROGRESSING


async def _follow_up(current: Reconciliation, last: _LastRun) -> None:
    if (written := last.written) is None:
        await current.report(None)
        return
    try:
        last.result = await current.follow_up(written)
    except StepError as error:
        last.result = current.failure(error)
    await current.report(last.result, written.generation)
    if last.result.reason is RunReason.SUCCEEDED and not written.is_pruning:
        last.written = None


def _until_due(spec: DeliverySpec, last: _LastRun) -> float:
    """Return the seconds until the interval, or the retry interval, has passed."""
    failed = last.result is not None and last.result.failed
    pause = min(spec.pause(failed=failed) * last.jitter, last.longest_pause)
    return last.ran_at + pause - time.monotonic()


def _poll_after(last: _LastRun) -> float:
    """Return the seconds after which to look again at what a run waits for."""
    if (written := last.written) is None:
        return polling.backoff(last.ran_at)
    if written.needs_run:
        return polling.SOONEST
    if written.is_pruning:
        return polling.backoff(max(last.ran_at, last.rollout_changed_at))
    # A rollout tells us when it changes.
    return polling.LATEST if written.since is None else polling.backoff(written.since)
