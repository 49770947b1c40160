"""One pass over one FleetKustomization.

A run delivers a revision. What follows is waiting: for the rollout, for pruning and for health.
That takes further passes, so that no worker ever sits idle.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import orjson

from kubefed_py.api import names
from kubefed_py.api.federated import READY
from kubefed_py.api.rollout import Phase, Progress
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.records import Owner
from kubefed_py.controllers.rollouts import Offer, Rollouts
from kubefed_py.delivery.artifact import Artifact
from kubefed_py.delivery.builder import Builder
from kubefed_py.delivery.git import Commit
from kubefed_py.delivery.handovers import Handovers
from kubefed_py.delivery.inputs import Inputs
from kubefed_py.delivery.models import (
    FINALIZER,
    KUSTOMIZATIONS,
    REQUEST_ANNOTATION,
    Custody,
    HealthCheck,
    KustomizationSpec,
    NotYetError,
    PostBuild,
    Reason,
    StepError,
)
from kubefed_py.delivery.rules import custody, inventory, verdicts
from kubefed_py.delivery.rules.compiling import Compiler, Item, enabled_type
from kubefed_py.delivery.rules.inventory import Inventory
from kubefed_py.delivery.rules.masking import masked
from kubefed_py.delivery.rules.substitution import Built
from kubefed_py.delivery.rules.verdicts import Verdict
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.writer import Address, Writer, inventory_of
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import SERVICE_ACCOUNTS
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import releases
from kubefed_py.rules.conditions import some_of


@dataclass(frozen=True)
class Context:
    """What all passes share."""

    host: Host
    settings: Settings
    builder: Builder
    rollouts: Rollouts
    types: Callable[[], list[FederatedType]]
    follow: Callable[[Resource], None]
    """Starts watching a type of Flux source."""
    handovers: Handovers


@dataclass
class Delivery:
    """A build that is written, and not yet done."""

    spec: KustomizationSpec
    generation: int
    revision: str
    addresses: list[Address]
    checks: list[Address]
    release: dict[str, bytes] = field(repr=False)
    secrets: list[str] = field(repr=False)
    stragglers: list[Address] = field(default_factory=list)
    since: float | None = None
    """When the wait began that the timeout limits. A rollout has deadlines of its own."""


class Pass:
    def __init__(self, context: Context, obj: Json) -> None:
        self._context, self._host, self._obj = context, context.host, obj
        self._key, self._generation = Key.of(obj), obj["metadata"]["generation"]
        self._status: Json = dict(obj.get("status") or {})
        self._secrets: list[str] = []
        self.custody = Custody.parse(obj["spec"])
        self.disposable = custody.is_disposable(obj)
        self._account = Key(
            self._key.namespace,
            self.custody.service_account_name or context.settings.default_service_account,
        )
        user = f"system:serviceaccount:{self._account.namespace}:{self._account.name}"
        self._record = context.rollouts.key_of(KUSTOMIZATIONS, self._key)
        self._writer = Writer(
            self._host,
            self._host.client.acting_as(user),
            self._key,
            self.disposable,
            context.types(),
            context.handovers,
            self._progress,
            self.warn,
        )

    async def deliver(self, spec: KustomizationSpec, earlier: Delivery | None) -> Delivery:
        """Raises StepError. Nothing is written to an object until all can be."""
        inputs = Inputs(self._host, self._context.settings, self._obj)
        source = await self._source(spec, inputs)
        await inputs.check_dependencies(spec.depends_on or [], source.revision)
        is_known = self._status.get("lastAttemptedRevision") == source.revision
        if not (is_known and verdicts.current_condition(self._obj, READY)):
            self._status["lastAttemptedRevision"] = source.revision
            self._say(Verdict(Reason.PROGRESSING, f"building {source.revision}"), self._generation)
            await self._save()
        with failing_as(Reason.RECONCILIATION_FAILED):
            placement = await inputs.placement(spec)
        variables, secret = await inputs.variables(spec.post_build or PostBuild())
        self._secrets = [value.replace("\n", "") for value in variables.values()]
        built = await self._context.builder.build(
            self._key, source, spec.recipe, variables, spec.patience
        )
        record = str(self._record) if spec.rollout else None
        items = await self._compile(spec, placement, record, secret, built)
        checks = [] if spec.wait else list(map(self._checked, spec.health_checks or []))
        stored, wrote = await self._write(items)
        release = {
            releases.reference(item.kind, item.key): releases.content(obj["spec"])
            for item in items
            if record
            and (obj := stored.get(Address.of(item)))
            and dig(obj, "metadata", "annotations", names.RELEASED_BY_ANNOTATION) == record
        }
        checks = [a for a in (stored if spec.wait else checks) if self._writer.has_copies(a)]
        delivery = Delivery(
            spec, self._generation, source.revision, list(stored), checks, release, self._secrets
        )
        if earlier and not wrote and earlier.generation == self._generation:
            delivery.since = earlier.since
        return delivery

    async def follow_up(self, delivery: Delivery) -> Verdict:
        """Raises StepError."""
        spec, self._secrets = delivery.spec, delivery.secrets
        if verdict := self._await_claims(delivery):
            delivery.since = delivery.since or time.monotonic()
            return verdict
        # Objects that are to stay must have left the rollout before it would remove their copies.
        doomed = await self._let_go(delivery.addresses)
        if verdict := self._roll_out(delivery):
            delivery.since = None
            return verdict
        delivery.since = delivery.since or time.monotonic()
        overdue = time.monotonic() - delivery.since > spec.patience
        if verdict := await self._prune(delivery.addresses, doomed, overdue=overdue):
            return verdict
        if verdict := await self._check_health(delivery, overdue=overdue):
            return verdict
        self._status["lastAppliedRevision"] = delivery.revision
        checked = spec.wait or bool(spec.health_checks)
        return Verdict(Reason.SUCCEEDED, f"Applied revision: {delivery.revision}", checked)

    async def wind_up(self) -> Verdict | None:
        """For a deleted FleetKustomization. None when it may go. Raises StepError."""
        if not (listed := inventory.read(self._status)):
            return None
        if await self._host.client.find(SERVICE_ACCOUNTS, self._account) is None:
            gone = f"the ServiceAccount {self._account} is gone, so the delivered objects stay"
            self.warn(Reason.PRUNE_FAILED, gone)
        elif self.custody.prune and not self.custody.suspend:
            return await self._prune([], await self._let_go([]), overdue=False)
        else:
            await self._writer.abandon(listed)
        return None

    async def stop_pruning(self) -> None:
        """Let go of what is on its way out. It needs no build. Raises StepError."""
        listed = inventory.read(self._status)
        if doomed := await self._writer.being_pruned(listed):
            await self._writer.let_go(doomed, (), prune=False)
            self._list({entry: v for entry, v in listed.items() if entry not in doomed})

    async def pass_on_disposable(self) -> None:
        """Raises StepError."""
        await self._writer.pass_on_disposable(inventory.read(self._status))

    @property
    def is_rolled_out(self) -> bool:
        stage = self._context.rollouts.records.stage(self._record)
        return stage is not None and stage.progress.phase == Phase.COMPLETE

    async def guard(self, *, needed: bool) -> None:
        """Add or remove the finalizer."""
        metadata = self._obj["metadata"]
        finalizers = metadata.get("finalizers") or []
        if needed != (FINALIZER in finalizers):
            others = [each for each in finalizers if each != FINALIZER]
            lock = {"resourceVersion": metadata["resourceVersion"]}
            patch = {"metadata": {"finalizers": others + [FINALIZER] * needed, **lock}}
            self._obj = await self._host.client.patch(KUSTOMIZATIONS, self._key, patch)

    def failure(self, error: StepError) -> Verdict:
        return Verdict(error.reason, masked(str(error), self._secrets))

    def warn(self, reason: Reason, message: str) -> None:
        uid, message = self._obj["metadata"]["uid"], masked(message, self._secrets)
        self._host.events.warn(KUSTOMIZATIONS, self._key, uid, reason.value, message)

    async def report(self, verdict: Verdict | None, generation: int | None = None) -> None:
        """The end of a pass. Without a verdict, the conditions stay."""
        if verdict:
            before, generation = self._status.get("conditions"), generation or self._generation
            self._say(verdict, generation)
            if verdict.failed and self._status["conditions"] != before:
                self.warn(verdict.reason, verdict.message)
        if request := dig(self._obj, "metadata", "annotations", REQUEST_ANNOTATION):
            self._status["lastHandledReconcileAt"] = request
        await self._save()

    async def _source(self, spec: KustomizationSpec, inputs: Inputs) -> Artifact | Commit:
        if spec.source_ref:
            return await inputs.artifact(spec.source_ref, self._context.follow)
        assert spec.git
        repository = await inputs.repository(spec.git)
        return await self._context.builder.resolve(self._key, repository, spec.patience)

    async def _compile(
        self,
        spec: KustomizationSpec,
        placement: Json | None,
        record: str | None,
        secret_variables: set[str],
        built: bytes,
    ) -> list[Item]:
        type_of = partial(enabled_type, self._writer.types)
        compiler = Compiler(type_of, placement, self._key, spec.force, record, secret_variables)
        objects = await asyncio.to_thread(lambda: list(map(Built.read, orjson.loads(built))))
        self._secrets += {value for each in objects for value in each.derived}
        with failing_as(Reason.RECONCILIATION_FAILED):
            items = await asyncio.to_thread(compiler.compile, objects)
        if not items and spec.prune and not spec.allow_empty and inventory.read(self._status):
            cure = "set spec.allowEmpty if that is meant"
            raise StepError(Reason.BUILD_FAILED, f"the empty build would prune everything; {cure}")
        return items

    def _checked(self, check: HealthCheck) -> Address:
        with failing_as(Reason.HEALTH_CHECK_FAILED, "spec.healthChecks: "):
            kind = enabled_type(self._writer.types, check.to_json())
        namespace = check.name if kind.is_namespace else check.namespace or self._key.namespace
        return Address(kind.federated, Key(namespace * kind.federated.namespaced, check.name))

    async def _write(self, items: list[Item]) -> tuple[dict[Address, Json], bool]:
        """What the host now holds of `items`, and whether that took a write."""
        rehearsal = await self._writer.rehearse(items)
        present = [address for address, live in rehearsal.live.items() if live]
        # Listed before they are written, so that no crash can lose track of one.
        listed = inventory_of([*present, *map(Address.of, rehearsal.changing)])
        self._list(inventory.read(self._status) | listed)
        await self._save()
        stored = await self._writer.apply(rehearsal)
        return {address: obj for address, obj in stored.items() if obj}, bool(rehearsal.changing)

    def _stale(self, kept: list[Address]) -> Inventory:
        current = inventory_of(kept)
        return {e: v for e, v in inventory.read(self._status).items() if e not in current}

    def _await_claims(self, delivery: Delivery) -> Verdict | None:
        """The commit that took an object out of this build may have put it into another."""
        if not (self.custody.prune and self._stale(delivery.addresses)):
            return None
        build = delivery.revision, delivery.generation
        if awaited := self._context.handovers.awaited(self._key, build):
            others = some_of(sorted(key.name for key in awaited))
            return Verdict(Reason.PROGRESSING, f"pruning waits for a run of {others}")
        return None

    async def _let_go(self, kept: list[Address]) -> dict[Address, Json]:
        in_use = {address.key.namespace for address in kept}
        doomed = await self._writer.let_go(self._stale(kept), in_use, prune=self.custody.prune)
        self._list(inventory_of([*kept, *doomed]))
        return doomed

    async def _prune(
        self, kept: list[Address], doomed: dict[Address, Json], *, overdue: bool
    ) -> Verdict | None:
        left = await self._writer.prune(doomed)
        self._list(inventory_of([*kept, *left]))
        return verdicts.pruning({str(a): obj for a, obj in left.items()}, overdue=overdue)

    async def _check_health(self, delivery: Delivery, *, overdue: bool) -> Verdict | None:
        """Only the stragglers are polled. Once they are ready, all must still be."""
        for addresses in (delivery.stragglers, delivery.checks):
            found = await self._writer.read(addresses, Reason.HEALTH_CHECK_FAILED)
            delivery.stragglers = [a for a, obj in found.items() if not verdicts.is_ready(obj)]
            if delivery.stragglers:
                return verdicts.health({str(a): obj for a, obj in found.items()}, overdue=overdue)
        return None

    def _progress(self) -> Progress:
        if stage := self._context.rollouts.records.stage(self._record):
            return stage.progress
        raise NotYetError(Reason.PROGRESSING, "the host's FleetRollouts have yet to be read")

    def _roll_out(self, delivery: Delivery) -> Verdict | None:
        """None once every member has this build."""
        rollouts, strategy = self._context.rollouts, delivery.spec.rollout
        metadata = self._obj["metadata"]
        mark = dig(metadata, "annotations", names.RECORD_ANNOTATION)
        if strategy or mark or rollouts.records.get(self._record):
            owner = Owner(KUSTOMIZATIONS, self._key, metadata["uid"])
            rollouts.offer(Offer(owner, strategy, delivery.release, delivery.revision))
        if strategy is None:
            return None
        stage = rollouts.records.stage(self._record)
        verdict = verdicts.rollout(stage, metadata["uid"], delivery.release)
        # The record quotes members.
        return verdict and verdict._replace(message=masked(verdict.message, self._secrets))

    def _list(self, entries: Inventory) -> None:
        self._status["inventory"] = inventory.stored(entries)

    def _say(self, verdict: Verdict, generation: int) -> None:
        self._status = verdicts.with_verdict(self._status, verdict, generation, datetime.now(UTC))

    async def _save(self) -> None:
        if self._status != self._obj.get("status"):
            uid = self._obj["metadata"]["uid"]
            stored = await self._host.client.set_status(
                KUSTOMIZATIONS, self._key, uid, self._status
            )
            # The rest stays as this pass found it: a later request is for a later pass.
            self._obj = {**self._obj, "status": stored["status"]}


@contextmanager
def failing_as(reason: Reason, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except StepError:
        raise
    except KubeFedError as error:
        raise StepError(reason, f"{prefix}{error}") from None
