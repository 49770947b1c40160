"""Wires the controllers together, and runs them until told to stop."""

import asyncio
import signal
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kubefed_py import __version__
from kubefed_py.api import names
from kubefed_py.api.config import SCHEDULER_PREFERENCES, ConfigSpec
from kubefed_py.api.crds import core_crds
from kubefed_py.api.model import seconds
from kubefed_py.api.shards import Shard, split
from kubefed_py.controllers.clusters import ClusterController
from kubefed_py.controllers.config import load_config
from kubefed_py.controllers.crds import CrdController
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.fleet_info import FleetInfoController
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.kubefed_lock import KubeFedLock
from kubefed_py.controllers.types import TypeController
from kubefed_py.delivery.settings import Settings as DeliverySettings
from kubefed_py.errors import KubeFedError
from kubefed_py.features.choice.controller import Choices
from kubefed_py.features.dependencies.controller import Dependencies
from kubefed_py.features.removals.gate import RemovalGuard
from kubefed_py.features.removals.guard import RemovalLimit
from kubefed_py.features.rollout.controller import Rollouts
from kubefed_py.features.scheduling.controller import Scheduler
from kubefed_py.features.shards.coordinator import ShardCoordinator
from kubefed_py.features.shards.leadership import Leadership
from kubefed_py.features.sources.controller import Sources
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.events import Events
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.lease import LeaseLostError, Timings, heartbeat
from kubefed_py.kube.tasks import CRASHED, Tasks
from kubefed_py.objects import Json, Key
from kubefed_py.telemetry import logs, metrics
from kubefed_py.telemetry.endpoints import check, metrics_page, serving
from kubefed_py.telemetry.logs import log


def _timings(config: ConfigSpec) -> Timings:
    given = config.leader_elect
    return Timings(*map(seconds, (given.lease_duration, given.renew_deadline, given.retry_period)))


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class Manager:
    """The controller's process: its settings, its probes, its leadership and all that it runs."""

    connection: Connection
    namespace: str
    default_config: ConfigSpec
    healthz_address: str
    metrics_address: str
    host_limit: TokenBucket | None = None
    removal_limit: RemovalLimit = field(default_factory=RemovalLimit)
    allowed_plugins: Collection[str] = ()
    leader_elect: bool = True
    cleanup: bool = False
    delivery: DeliverySettings | None = None
    shards: int = 1
    upgrade_crds: bool = True
    _leadership: Leadership | None = None
    _types: TypeController | None = None

    async def run(self) -> None:
        """Return after SIGTERM or SIGINT. Stopping anywhere is safe, so nothing is drained."""
        loop, work = asyncio.get_running_loop(), asyncio.create_task(self._serve())
        crashes: list[object] = []

        def on_error(_: object, context: dict[str, Any]) -> None:
            logs.unhandled(context)
            # Half a controller would leave status standing that nobody keeps true.
            if context["message"] == CRASHED:
                crashes.append(context)
                work.cancel()

        loop.set_exception_handler(on_error)
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, work.cancel)
        with suppress(asyncio.CancelledError):
            await work
        if crashes:
            raise KubeFedError(f"{CRASHED}; see the log above")
        log.info("stopped")

    def _is_ready(self) -> bool:
        if self._types:
            return self._types.ready
        return self._leadership is not None and self._leadership.standing_by

    async def _serve(self) -> None:
        shards = split(self.shards, self.namespace)
        for shard in shards:  # all of them, so that one without a leader shows
            metrics.LEADING.labels(shard.lease_name).set(0)
        probes = {"/healthz": check(lambda: True), "/readyz": check(self._is_ready)}
        pages = {self.healthz_address: probes}
        pages.setdefault(self.metrics_address, {})["/metrics"] = metrics_page
        async with AsyncExitStack() as stack:
            for address, served in pages.items():
                await stack.enter_async_context(serving(address, served))
            client = Client(self.connection, names.FIELD_MANAGER, self.host_limit)
            await stack.enter_async_context(client)
            kubefed_lock, tasks = KubeFedLock(client, self.namespace), Tasks()
            stack.push_async_callback(tasks.stop)
            tasks.start(kubefed_lock.run())
            config = await load_config(
                client, self.namespace, self.default_config, kubefed_lock.gone
            )
            log.info("starting", version=__version__, namespace=self.namespace, scope=config.scope)
            if self.shards > 1 and config.scope == "Namespaced":
                raise KubeFedError("--shards: the scope Namespaced has one namespace; leave it out")
            work = partial(self._lead_unelected, client, config, shards[0])
            if self.leader_elect:
                self._leadership = Leadership(self.connection, _timings(config), shards)
                work = partial(self._leadership.lead, partial(self._lead, client, config))
            try:
                await kubefed_lock.gone.run_while_on(work)
            except* LeaseLostError as lost:
                raise _first_of(lost) from None

    async def _lead_unelected(self, client: Client, config: ConfigSpec, shard: Shard) -> None:
        """Lead without an election, and still let `kubefedctl status` see that we are alive."""
        key = Key(self.namespace, names.HEARTBEAT_LEASE_NAME)
        async with heartbeat(self.connection, names.FIELD_MANAGER, key, _timings(config)):
            await self._lead(client, config, shard)

    async def _lead(self, client: Client, config: ConfigSpec, shard: Shard) -> None:
        """Run all that writes. Cancelling it leaves nothing behind, so it can start again."""
        events = Events(client)
        host = Host(client, events, self.namespace, config, self.allowed_plugins, shard)
        metrics.LEADING.labels(shard.lease_name).set(1)
        try:
            await self._control(host)
        finally:
            metrics.LEADING.labels(shard.lease_name).set(0)
            self._types = None
            metrics.CLUSTER_STATE.clear()
            await events.stop()

    def _features(
        self, host: Host, clusters: ClusterController, types: TypeController
    ) -> list[Feature]:
        """Return the features that plug into the core. It runs with any of them left out."""
        shards = ShardCoordinator(clusters) if self.shards > 1 else None
        schedules = host.config.enables(SCHEDULER_PREFERENCES)
        features = [
            Choices(host, clusters.registry, types),
            Scheduler(host, clusters.registry, types) if schedules else None,
            Dependencies(types.started, host.shard),
            Rollouts(host, clusters.registry, types.started),
            Sources(host, types.started),
            RemovalGuard(
                self.removal_limit, clusters, types.started, shards.poll if shards else None
            ),
            shards,
        ]
        return [feature for feature in features if feature]

    def _own_crds(self) -> list[Json]:
        """Return the CRDs of what runs. A feature that is off is not even imported."""
        crds = core_crds()
        if self.cleanup:
            from kubefed_py.cleanup.models import cleanup_crds

            crds += cleanup_crds()
        if self.delivery:
            from kubefed_py.delivery.kinds import delivery_crds

            crds += delivery_crds()
        return crds

    async def _control(self, host: Host) -> None:
        crds = CrdController(host, self._own_crds(), upgrades=self.upgrade_crds)
        features: list[Feature] = []  # the core and its features need each other
        clusters = ClusterController(host, features)
        types = TypeController(host, clusters.registry, crds, features)
        features += self._features(host, clusters, types)
        async with asyncio.TaskGroup() as group:
            group.create_task(crds.run())
            await crds.own_checked.wait()
            group.create_task(clusters.run())
            # A plan made before all members are known would let deletions skip some.
            await clusters.synced.wait()
            self._types = types
            for feature in features:
                group.create_task(feature.run())
            group.create_task(types.run())
            if host.shard.is_first:
                group.create_task(FleetInfoController(host).run())
            # Imported here, so that a feature that is off takes no memory.
            if self.cleanup:
                from kubefed_py.cleanup.controller import CleanupController

                group.create_task(CleanupController(host, clusters.registry).run())
            # Delivery is built on rollouts, and does not run without them.
            rollouts = next((each for each in features if isinstance(each, Rollouts)), None)
            if self.delivery and rollouts:
                from kubefed_py.delivery.controller import DeliveryController

                deliveries = DeliveryController(
                    host, clusters.registry, types.started, rollouts, self.delivery
                )
                features.append(deliveries.choices)
                group.create_task(deliveries.run())
