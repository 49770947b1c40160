"""Asks a member what the health of one type's copies depends on, and keeps the answer current."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.kube.builtin import CLAIMS, PODS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import LASTING_ERRORS, InvalidReplyError, RequestError
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.status.health.checker import HealthChecker
from kubefed_py.status.health.expectation import StatusExpectation, is_built_in

T = TypeVar("T")

_STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)
_PATIENCE = 5.0
_CLOCK_NOISE = 2.0
"""A server gives its time in whole seconds, and its reply takes a while."""


class HealthLookups:
    """Follows a custom type's CRD, or the StorageClasses of claims.

    For custom types and Pods, whose health changes with their age, it reads the member's clock too.
    """

    def __init__(self, client: Client, copies: CopyReconciler, namespace: str) -> None:
        self._client, self._copies, self._namespace = client, copies, namespace
        self._target = copies.desired.kind.target
        self._answered, self._changed = asyncio.Event(), asyncio.Event()

    async def run_beside(self, informer: Informer) -> None:
        """Run the lookups, and the informer of the copies.

        That waits briefly for the first answer, so that a restart changes no verdict for a moment.
        """
        built_in = {CLAIMS.name: self._follow_classes, PODS.name: self._follow_clock}
        is_custom = not is_built_in(self._target)
        follow = self._follow_definition if is_custom else built_in.get(self._target.name)
        async with asyncio.TaskGroup() as group:
            if follow:
                group.create_task(follow())
                group.create_task(self._follow_changes())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._answered.wait(), _PATIENCE)
            await informer.run()

    async def _follow_classes(self) -> None:
        def learn(*_: object) -> None:
            late_binding = frozenset(
                key.name
                for key, each in classes.items.items()
                if each.get("volumeBindingMode") == "WaitForFirstConsumer"
            )
            if classes.current or classes.error:
                self._learn(replace(self._copies.health_checker, late_binding=late_binding))

        classes: Store[Json] = Store(whole, learn, learn)
        await Informer(self._client, _STORAGE_CLASSES, classes).run()

    async def _follow_clock(self) -> None:
        while True:
            offset = await self._retry(self._clock_offset)
            self._learn(replace(self._copies.health_checker, clock_offset=offset))
            await self._copies.cache.next_opening()

    async def _clock_offset(self) -> float:
        """Return how far the member's clock is ahead of ours. Noise is no reason to judge anew."""
        known = self._copies.health_checker.clock_offset
        try:
            offset = (await self._client.now()).timestamp() - time.time()
        except (InvalidReplyError, *LASTING_ERRORS):
            return known
        return offset if abs(offset - known) > _CLOCK_NOISE else known

    async def _follow_definition(self) -> None:
        """Read the type's CRD whenever its watch opens, since a change to a CRD ends that."""
        cache = self._copies.cache
        if await self._retry(self._read_definition):
            await cache.next_opening()  # the answer is as new as the first watch
        while True:
            await cache.next_opening()
            await self._retry(self._read_definition)

    async def _read_definition(self) -> bool:
        """Return whether the member has a CRD for the type."""
        target, expectation = self._target, StatusExpectation()
        if crd := await _unless_refused(self._client.get(CRDS, Key("", target.name))):
            expectation = StatusExpectation.from_definition(crd, target)
        elif listing := await _unless_refused(self._client.read(target.root)):
            expectation = StatusExpectation.from_discovery(listing, target)
        offset = await self._clock_offset()
        checker = self._copies.health_checker
        self._learn(replace(checker, expectation=expectation, clock_offset=offset))
        return crd is not None

    def _learn(self, health_checker: HealthChecker) -> None:
        if health_checker != self._copies.health_checker:
            self._copies.health_checker = health_checker
            if self._copies.cache.seen:
                self._changed.set()
        self._answered.set()

    async def _follow_changes(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            await self._retry(self._reassess)

    async def _reassess(self) -> None:
        """Judge every copy's health again. Only verdicts are kept, so that takes a list."""
        async for page in self._client.pages(self._target, self._namespace, names.MANAGED_SELECTOR):
            for live in page["items"]:
                self._copies.reassess(live)
                await asyncio.sleep(0)  # an expression may be slow

    async def _retry(self, work: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                return await work()
            except RequestError as error:
                failures += 1
                self._copies.log.debug("lookup failed", error=str(error))
            await asyncio.sleep(backoff(failures, first=0.2, longest=30))


async def _unless_refused(request: Awaitable[Json]) -> Json | None:
    try:
        return await request
    except LASTING_ERRORS:
        return None
