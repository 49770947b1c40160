"""Decides when each FleetKustomization gets a pass."""

import math
import random
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.records import Owner
from kubefed_py.controllers.rollouts import Rollouts
from kubefed_py.delivery.artifact import Artifact
from kubefed_py.delivery.builder import Builder
from kubefed_py.delivery.handovers import Handovers
from kubefed_py.delivery.models import (
    KUSTOMIZATIONS,
    REQUEST_ANNOTATION,
    KustomizationSpec,
    NotYetError,
    Reason,
    StepError,
)
from kubefed_py.delivery.rules import custody, verdicts
from kubefed_py.delivery.rules.verdicts import Verdict
from kubefed_py.delivery.run import Context, Delivery, Pass
from kubefed_py.delivery.settings import Settings
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Tasks
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.objects import Json, Key, Resource, dig

_WORKERS = 16
_JITTER = 0.05
_SOON = 30.0
_POLL_RANGE = (0.25, 15.0)


class _Summary(NamedTuple):
    trigger: tuple[object, ...]
    source: tuple[object, ...]
    needs: frozenset[Key]
    ready_at: str | None
    """The revision, while it is ready."""
    disposable: bool
    rollout: tuple[Owner, str | None] | None
    """If it has a record: itself as the owner, and how it is steered."""

    @classmethod
    def read(cls, obj: Json, _: "_Summary | None" = None) -> "_Summary":
        metadata = obj["metadata"]
        request = dig(metadata, "annotations", REQUEST_ANNOTATION)
        notes = metadata.get("annotations") or {}
        owner = Owner(KUSTOMIZATIONS, Key.of(obj), metadata["uid"])
        return cls(
            (metadata["uid"], metadata["generation"], request),
            verdicts.source_of(obj),
            frozenset(
                Key(each.get("namespace") or metadata["namespace"], each["name"])
                for each in obj["spec"].get("dependsOn") or []
            ),
            dig(obj, "status", "lastAppliedRevision") if verdicts.is_ready(obj) else None,
            custody.is_disposable(obj),
            (owner, notes.get(names.STEERING_ANNOTATION))
            if names.RECORD_ANNOTATION in notes
            else None,
        )


@dataclass
class _Memory:
    """Losing it costs one run."""

    trigger: tuple[object, ...] = ()
    """That of the last run."""
    is_woken: bool = False
    may_be_pruning: bool = True
    disposable: bool | None = None
    """What all its objects are known to have inherited."""
    ran_at: float = 0
    jitter: float = 1
    longest_pause: float = math.inf
    delivery: Delivery | None = None
    verdict: Verdict | None = None


class DeliveryController:
    def __init__(self, host: Host, rollouts: Rollouts, settings: Settings) -> None:
        self._host = host
        self._store: Store[_Summary] = Store(_Summary.read, self._changed)
        self._types: Store[FederatedType | None] = Store(_read_type, self._type_changed)
        self._queue: WorkQueue[Key] = WorkQueue(
            "fleetkustomization", self._reconcile, workers=_WORKERS, tenant_of=lambda k: k.namespace
        )
        self._handovers = Handovers(self._siblings, self._wake)
        self._context = Context(
            host,
            settings,
            Builder(settings),
            rollouts,
            self._enabled_types,
            self._follow,
            self._handovers,
        )
        self._memories: dict[Key, _Memory] = {}
        self._owners: dict[Key, Key] = {}
        self._followed: set[Resource] = set()
        self._tasks = Tasks()
        rollouts.records.subscribe(self._record_changed)

    async def run(self) -> None:
        host = self._host
        try:
            types = Informer(host.client, TYPE_CONFIGS, self._types, host.system_namespace)
            self._tasks.start(types.run())
            await self._context.builder.sweep()
            await self._types.synced.wait()
            await host.informer(KUSTOMIZATIONS, self._store).run()
        finally:
            self._queue.close()
            await self._tasks.stop()

    def _enabled_types(self) -> list[FederatedType]:
        return [kind for kind in self._types.items.values() if kind and kind.propagates]

    def _follow(self, resource: Resource) -> None:
        """Only once a source is found, so that a host without Flux sees no failing watch."""
        if resource not in self._followed:
            self._followed.add(resource)
            store: Store[Artifact | None] = Store(
                lambda obj, _: Artifact.of(obj), partial(self._source_changed, resource.kind)
            )
            host = self._host  # a source may be in another shard's namespace
            self._tasks.start(Informer(host.client, resource, store, host.served_namespace).run())

    def _changed(self, key: Key, old: _Summary | None, new: _Summary | None) -> None:
        if (
            old is None
            or new is None
            or (old.trigger, old.disposable) != (new.trigger, new.disposable)
        ):
            self._queue.add(key)
        before, after = old and old.rollout, new and new.rollout
        if before != after and (rollout := after or before):
            self._context.rollouts.owner_changed(rollout[0])
        if new and new.ready_at and not (old and old.ready_at == new.ready_at):
            self._wake([other for other, each in self._store.items.items() if key in each.needs])

    def _source_changed(self, kind: str, source: Key, *_: object) -> None:
        self._wake([k for k, each in self._store.items.items() if each.source == (kind, *source)])

    def _type_changed(self, *_: object) -> None:
        self._wake(list(self._store.items))

    def _record_changed(self, record: Key) -> None:
        if record in self._owners:
            self._queue.add(self._owners[record])

    def _siblings(self, key: Key) -> set[Key]:
        neighbours = {k: v for k, v in self._store.items.items() if k.namespace == key.namespace}
        own = neighbours.pop(key, None)
        return {other for other, each in neighbours.items() if own and each.source == own.source}

    def _wake(self, keys: Collection[Key]) -> None:
        for key in keys:
            self._memories.setdefault(key, _Memory()).is_woken = True
            self._queue.add(key)

    async def _reconcile(self, key: Key) -> Retry | None:
        with self._handovers.answering(key):
            return await self._pass(key)

    async def _pass(self, key: Key) -> Retry | None:
        # Read afresh: the inventory in a cache that lags would lose objects.
        obj = (
            await self._host.client.find(KUSTOMIZATIONS, key) if key in self._store.items else None
        )
        record = self._context.rollouts.key_of(KUSTOMIZATIONS, key)
        if obj is None:
            self._memories.pop(key, None)
            self._owners.pop(record, None)
            self._context.builder.forget(key)
            self._handovers.forget(key)
            return None
        self._owners[record] = key
        memory, current = self._memories.setdefault(key, _Memory()), Pass(self._context, obj)
        try:
            is_passed_on = await _heed_disposable(current, memory)
            if "deletionTimestamp" in obj["metadata"]:
                return await _wind_up(current, obj, memory)
            await current.guard(needed=True)
            is_settled = await _heed_prune(current, memory) and is_passed_on
            pause = min(await _attend(current, obj, memory), math.inf if is_settled else _SOON)
            return Retry(pause) if pause < math.inf else None
        except Exception:
            memory.is_woken = True
            raise


def _read_type(config: Json, _: FederatedType | None) -> FederatedType | None:
    try:
        return FederatedType.read(config)
    except InvalidError:
        return None


def _is_triggered(obj: Json, memory: _Memory) -> bool:
    trigger = _Summary.read(obj).trigger
    is_new = memory.is_woken or trigger != memory.trigger
    memory.trigger, memory.is_woken = trigger, False
    return is_new


async def _wind_up(current: Pass, obj: Json, memory: _Memory) -> Retry | None:
    if _is_triggered(obj, memory):
        memory.ran_at = time.monotonic()
    try:
        verdict = await current.wind_up()
    except StepError as error:
        verdict = current.failure(error)
    if verdict is None:
        await current.guard(needed=False)
        return None
    await current.report(verdict)
    return Retry(_poll_after(memory))


async def _heed_disposable(current: Pass, memory: _Memory) -> bool:
    """The annotation is passed on even if no run can be made. False if that must be tried again."""
    if memory.disposable != current.disposable:
        memory.disposable = None
        try:
            await current.pass_on_disposable()
        except StepError as error:
            message = f"cannot keep {names.DISPOSABLE_ANNOTATION} in step on its objects: {error}"
            current.warn(Reason.RECONCILIATION_FAILED, message)
            return False
        memory.disposable = current.disposable
    return True


async def _heed_prune(current: Pass, memory: _Memory) -> bool:
    """Switching `prune` off acts even if no run can. False if that must be tried again."""
    if memory.may_be_pruning and not current.custody.prune:
        try:
            await current.stop_pruning()
        except StepError as error:
            if not isinstance(error, NotYetError):
                current.warn(Reason.PRUNE_FAILED, f"cannot call off any pruning: {error}")
            return False
    memory.may_be_pruning = current.custody.prune
    return True


async def _attend(current: Pass, obj: Json, memory: _Memory) -> float:
    """Return the seconds until the next pass."""
    if current.custody.suspend:
        # The run that is under way may finish.
        if memory.verdict is None or memory.verdict.failed:
            memory.delivery = None
        await _follow_up(current, memory)
        return _poll_after(memory) if memory.delivery else math.inf
    try:
        spec = KustomizationSpec.read(obj)
    except InvalidError as error:
        memory.delivery = None
        await current.report(Verdict(Reason.INVALID_SPEC, str(error)))
        return math.inf
    was_ready = memory.verdict is not None and memory.verdict.reason is Reason.SUCCEEDED
    has_relapsed = was_ready and spec.rollout is not None and not current.is_rolled_out
    if _is_triggered(obj, memory) or has_relapsed or _until_due(spec, memory) <= 0:
        earlier, memory.delivery, memory.longest_pause = memory.delivery, None, math.inf
        try:
            memory.delivery = await current.deliver(spec, earlier)
        except StepError as error:
            memory.verdict = current.failure(error)
            memory.longest_pause = _SOON if isinstance(error, NotYetError) else math.inf
            await current.report(memory.verdict)
        memory.ran_at, memory.jitter = time.monotonic(), 1 + random.uniform(-_JITTER, _JITTER)
    await _follow_up(current, memory)
    pause = max(_until_due(spec, memory), 0)
    return min(pause, _poll_after(memory)) if memory.delivery else pause


async def _follow_up(current: Pass, memory: _Memory) -> None:
    if (delivery := memory.delivery) is None:
        await current.report(None)
        return
    try:
        memory.verdict = await current.follow_up(delivery)
    except StepError as error:
        memory.verdict = current.failure(error)
    await current.report(memory.verdict, delivery.generation)
    if memory.verdict.reason is Reason.SUCCEEDED:
        memory.delivery = None


def _until_due(spec: KustomizationSpec, memory: _Memory) -> float:
    failed = memory.verdict is not None and memory.verdict.failed
    pause = min(spec.pause(failed=failed) * memory.jitter, memory.longest_pause)
    return memory.ran_at + pause - time.monotonic()


def _poll_after(memory: _Memory) -> float:
    """Often at first, as most waits are short."""
    soonest, latest = _POLL_RANGE
    began = memory.delivery.since if memory.delivery else memory.ran_at
    if began is None:  # a rollout's record tells us when it changes
        return latest
    return min(max((time.monotonic() - began) / 4, soonest), latest)
