"""Starts and stops a Propagator for each FederatedTypeConfig."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, TYPE_CONFIGS, FederatedType, why_idle
from kubefed_py.controllers.crds import CrdController
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.namespaces import NamespacePlacements
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.kube.errors import NotFoundError, TypeNotServedError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.metadata import set_finalizer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.tasks import Tasks
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.redact import publishable
from kubefed_py.status.health.expressions import CelHealthCheck
from kubefed_py.telemetry.logs import log


class _Running(NamedTuple):
    propagator: Propagator
    task: asyncio.Task[None]


class TypeController:
    """Runs each type that is enabled, and says in its FederatedTypeConfig why another is not."""

    def __init__(
        self, host: Host, registry: MemberRegistry, crds: CrdController, features: Sequence[Feature]
    ) -> None:
        self.started = StartedTypes()
        self._host = host
        self._registry = registry
        self._crds = crds
        crds.changed = self._revisit_all
        self._features = features
        self._configs: Store[Json] = Store(whole, self._config_changed, self._revisit_all)
        self._queue: WorkQueue[str] = WorkQueue("federatedtypeconfig", self._reconcile, workers=4)
        self._tasks = Tasks()
        self._running: dict[str, _Running] = {}
        self._namespaces: NamespacePlacements | None = None
        self._namespaces_task: asyncio.Task[None] | None = None
        self._settled: set[str] = set()

    @property
    def ready(self) -> bool:
        """Whether every type has started, or is known not to."""
        wanted = {key.name for key in self._configs.items}
        return self._configs.synced.is_set() and wanted <= self._settled

    @property
    def namespaces(self) -> NamespacePlacements | None:
        return self._namespaces

    async def run(self) -> None:
        host = self._host
        try:
            await Informer(host.client, TYPE_CONFIGS, self._configs, host.system_namespace).run()
        finally:
            self._queue.close()
            await self._tasks.stop()

    def namespaced(self) -> list[Propagator]:
        """Return the namespaced types that run, whether or not they have started."""
        return [each for each, _ in self._running.values() if each.kind.target.namespaced]

    def resume(self) -> None:
        """Act on a change in the health of a watch that namespaced types depend on."""
        self._revisit_all()
        for propagator in self.namespaced():
            propagator.resume()

    def _config_changed(self, key: Key, _old: Json | None, _new: Json | None) -> None:
        self._queue.add(key.name)
        self._revisit_all()  # types depend on `namespaces`, and may compete for a federated kind

    def _revisit_all(self) -> None:
        for key in self._configs.items:
            self._queue.add(key.name)

    async def _reconcile(self, name: str) -> None:
        if not self._configs.synced.is_set():
            return
        # A list under an outdated CRD would give objects without their newer fields.
        if not all([self._follow_crd(name), self._follow_crd(NAMESPACES_TYPE)]):
            return
        self._watch_namespaces()
        try:
            kind, message = self._runnable(name), None
        except InvalidError as error:
            kind, message = None, str(error)
        propagator = await self._run_only(name, kind)
        config = self._configs.items.get(Key(self._host.system_namespace, name))
        if config is None:
            self._settled.discard(name)
            self._types_changed()
            return
        outdated = self._crds.problem(kind.federated) if kind else None
        if propagator:
            propagator.warn_all(outdated)
            message = _watch_failure(propagator)
            if not (propagator.started or message):
                return  # what status says stands until we know better
        self._settled.add(name)
        self._types_changed()
        if not self._host.shard.is_first:
            return
        runs = message is None
        collects = bool(runs and propagator and propagator.keeps_status)
        if runs and kind and kind.health and (invalid := CelHealthCheck.of(kind.health).error):
            message = str(invalid)
        if outdated:
            uid = config["metadata"]["uid"]
            self._host.events.warn(TYPE_CONFIGS, Key.of(config), uid, "OutdatedCRD", outdated)
        with suppress(NotFoundError):
            await self._publish(config, message or outdated, runs=runs, collects=collects)

    def _follow_crd(self, name: str) -> bool:
        """Have the type's CRD kept current, and return whether it has been checked."""
        return self._crds.follow(name, self._federated(name))

    def _federated(self, name: str) -> Resource | None:
        try:
            return self._read(name).federated
        except InvalidError:
            return None

    def _types_changed(self) -> None:
        self.started.complete = self.ready
        for feature in self._features:
            feature.types_changed()

    def _runnable(self, name: str) -> FederatedType:
        """Return the type to run under this name. Raise InvalidError with why there is none."""
        kind = self._read(name)
        has_namespaces_type = self._namespaces is not None
        if idle := why_idle(kind, self._host.config, has_namespaces_type=has_namespaces_type):
            raise InvalidError(idle)
        if not (kind.federated.namespaced or self._host.shard.is_first):
            raise InvalidError("the first shard runs it")
        for other, running in self._running.items():
            if other != name and running.propagator.kind.federated.name == kind.federated.name:
                taken = f"{other} already uses {kind.federated.name}; pick another"
                raise FieldError("spec.federatedType", taken)
        return kind

    def _read(self, name: str) -> FederatedType:
        config = self._configs.items.get(Key(self._host.system_namespace, name))
        if config is None or "deletionTimestamp" in config["metadata"]:
            raise InvalidError("it is deleted")
        return FederatedType.read(config)

    def _watch_namespaces(self) -> None:
        """Watch the kind of FederatedNamespace that the type `namespaces` names, and no other."""
        wanted = self._federated(NAMESPACES_TYPE)
        if wanted == (self._namespaces.resource if self._namespaces else None):
            return
        if self._namespaces and self._namespaces_task:
            self._namespaces_task.cancel()
            self._namespaces.store.listing()
            self._namespaces = None
        if wanted:
            self._namespaces = NamespacePlacements(
                self._host, wanted, self._namespace_changed, self.resume
            )
            self._namespaces_task = self._tasks.start(self._namespaces.run())

    def _namespace_changed(self, namespace: str) -> None:
        for propagator in self.namespaced():
            propagator.namespace_changed(namespace)
        for feature in self._features:
            feature.namespace_changed(namespace)

    async def _run_only(self, name: str, kind: FederatedType | None) -> Propagator | None:
        """Return the propagator of `kind`, having stopped any other that ran under this name."""
        namespaces = self._namespaces if kind and kind.target.namespaced else None
        if running := self._running.get(name):
            if (running.propagator.kind, running.propagator.namespaces) == (kind, namespaces):
                return running.propagator
            running.task.cancel()
            await asyncio.wait([running.task])
            del self._running[name]
            log.info("type stopped", type=name)
            self._revisit_all()
        if kind is None:
            return None
        propagator = Propagator(
            self._host,
            kind,
            self._registry,
            namespaces,
            self._features,
            self.started,
            lambda: self._queue.add(name),
        )
        self._running[name] = _Running(propagator, self._tasks.start(propagator.run()))
        log.info("type started", type=name)
        return propagator

    async def _publish(
        self, config: Json, message: str | None, *, runs: bool, collects: bool
    ) -> None:
        client, key, metadata = self._host.client, Key.of(config), config["metadata"]
        deleted = "deletionTimestamp" in metadata
        written = await set_finalizer(
            client, TYPE_CONFIGS, config, names.TYPE_CONFIG_FINALIZER, present=not deleted
        )
        if written:
            self._configs.wrote(written)
        status = {
            "observedGeneration": metadata["generation"],
            "propagationController": "Running" if runs else "NotRunning",
            "statusController": "Running" if collects else "NotRunning",
        }
        stored = dict(config.get("status") or {})
        if message:
            status["message"] = publishable(message)
            if self._crds.drops(TYPE_CONFIGS, ("status", "message")):  # as KubeFed's CRD does
                stored["message"] = status["message"]
        if not deleted and status != stored:
            self._configs.wrote(await client.set_status(TYPE_CONFIGS, key, metadata["uid"], status))


def _watch_failure(propagator: Propagator) -> str | None:
    """Return why a watch that the type's plans depend on fails, if one does."""
    for watch in propagator.plans.watches:
        resource, error = watch.resource, watch.error
        if isinstance(error, TypeNotServedError):
            return f"the host does not serve {resource.name} {resource.version}; install its CRD"
        if error:
            return f"cannot watch {resource.name}: {error}"
    return None
