"""The steps of a delivery's run.

`deliver` gets a revision's manifests and writes them. `follow_up` then waits: for the rollout, for
pruning and for health. That takes further reconciles, so that no worker ever sits idle.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from kubefed_py.api.federated import READY
from kubefed_py.api.model import FieldError
from kubefed_py.api.rollout import FleetRolloutStatus, Phase
from kubefed_py.api.target_names import federated_name, why_unusable
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import enabled_type
from kubefed_py.delivery.apply.enabling import PENDING_FIELD, TypeEnabler, names_of
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.listings import Listings
from kubefed_py.delivery.apply.namespaces import NamespaceNeeds, NamespacePlanner
from kubefed_py.delivery.apply.rollout import RolloutClient
from kubefed_py.delivery.apply.sources import SourceWriter, delete_unused, note_of
from kubefed_py.delivery.apply.transfers import Transfers
from kubefed_py.delivery.apply.writer import ChangeSet, HostWriter
from kubefed_py.delivery.builder import Builder
from kubefed_py.delivery.choices import DeliveryChoices
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.delivery.helm.loader import HelmReleaseLoader
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.helm.records import HelmRecords
from kubefed_py.delivery.helm.releases import CONFIG_FIELD, History
from kubefed_py.delivery.inputs import Inputs
from kubefed_py.delivery.kinds import SPECS, read_spec
from kubefed_py.delivery.kustomize.loader import KustomizationLoader
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.loader import Loader
from kubefed_py.delivery.models import (
    DeliveryKey,
    DeliverySpec,
    HealthCheckReference,
    LifecycleSpec,
    NotYetError,
    RunReason,
    StepError,
    failing_as,
)
from kubefed_py.delivery.postbuild import member_variables
from kubefed_py.delivery.prune.finalizer import Finalizer
from kubefed_py.delivery.prune.pruner import (
    AWAITING_OTHERS,
    Pruner,
    awaiting_builds,
    awaiting_moves,
)
from kubefed_py.delivery.results import RunResult
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.state import DeliveryState
from kubefed_py.features.rollout.controller import Rollouts
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.redact import masked


@dataclass(frozen=True)
class DeliveryContext:
    """What all reconciles share."""

    host: Host
    settings: Settings
    builder: Builder
    rollouts: Rollouts
    types: Callable[[], list[FederatedType]]
    follow: Callable[[Resource], None]
    """Starts watching a type of Flux source."""
    transfers: Transfers
    members: Callable[[], Awaitable[list[ChartMember]]]
    """Returns the fleet, and has FleetHelmReleases run again when that changes."""
    choices: DeliveryChoices


@dataclass(eq=False)
class WrittenRun:
    """A run whose objects are written, and which has yet to roll out, prune or become healthy."""

    spec: DeliverySpec
    generation: int
    revision: str
    addresses: list[Address]
    checks: list[Address]
    release: dict[str, bytes] = field(repr=False)
    secrets: list[str] = field(repr=False)
    not_ready: list[Address] = field(default_factory=list)
    terminating: list[Address] = field(default_factory=list)
    suspended: list[Address] = field(default_factory=list)
    """Those whose `spec.suspend` was set by hand."""
    narrowed: list[Address] = field(default_factory=list)
    """Those that a chart does not make for some members."""
    outdated: dict[Address, str] = field(default_factory=dict)
    """As in `SourceWriter`. New values make no new generation, so this tells an old status."""
    covered: set[Placement] = field(default_factory=set)
    """As in `NamespaceNeeds`."""
    unencrypted: list[Address] = field(default_factory=list)
    """Those that may have a source left from when they had an encrypted value."""
    config_digest: str | None = None
    """Of a chart's build. Status gets it once the rollout has recorded the release."""
    awaits_members: bool = False
    """Some were left out for want of an answer."""
    is_pruning: bool = False
    needs_run: bool = False
    """An object that was being deleted has gone, and can be made anew."""
    since: float | None = None
    """When the wait began that the timeout limits. A rollout has deadlines of its own."""

    @property
    def is_overdue(self) -> bool:
        return self.since is not None and time.monotonic() - self.since > self.spec.timeout_seconds


class Reconciliation:
    """One reconcile of a delivery. Its steps raise StepError.

    `checked` is the previous one's `state.checked_inventory`.
    """

    def __init__(self, context: DeliveryContext, obj: Json, checked: int | None = None) -> None:
        self._context = context
        self._host = host = context.host
        self._key = DeliveryKey.of(obj)
        self._secrets: list[str] = []
        self._installed: Collection[str] = ()
        self.disposable = ownership.is_disposable(obj)
        name = LifecycleSpec.parse(obj["spec"]).service_account_name
        account = Key(self._key.namespace, name or context.settings.default_service_account)
        client = host.client.acting_as(f"system:serviceaccount:{account.namespace}:{account.name}")
        listings = Listings(host, context.types())
        self._inputs = Inputs(host, context.settings, obj, context.follow)
        self.writer = HostWriter(
            host, client, self._key, self.disposable, listings.types, context.transfers, listings
        )
        self._enabler = TypeEnabler(host, client, dig(obj, "status", PENDING_FIELD) or ())
        self._rollout = RolloutClient(context.rollouts, obj, self.writer)
        self.state = DeliveryState(self.writer, obj, checked)
        other = partial(Reconciliation, context)
        self.pruner = Pruner(self.writer, self.state, self._rollout, self.warn, other)
        self.finalizer = Finalizer(self.state, self.writer, self.pruner, account, context.settings)

    async def deliver(
        self, spec: DeliverySpec, earlier: WrittenRun | None, records: HelmRecords
    ) -> WrittenRun:
        """Start a run: get the manifests, and write them. No object is written until all can be."""
        loader = self._loader(spec, records)
        self._secrets = loader.secrets
        source = await loader.resolve()
        await self._inputs.check_dependencies(spec.depends_on or [], source.revision)
        await self._report_attempt(source.revision)
        placement = await loader.placement()
        built = await loader.load(source, placement)
        async with self._context.choices.standing(self.state.obj, built, self._installed) as built:
            namespaces = await self._namespace_needs(loader, built, placement)
            built = namespaces.built
            loader.warnings.extend(namespaces.warnings)
            self.state.set_warnings([masked(each, self._secrets) for each in loader.warnings])
            if isinstance(spec, KustomizationSpec) and spec.post_build is None:
                await self._check_member_variables(built)
            if loader.new_types:
                await self._enable(loader, namespaces)
            self.state.status.pop(PENDING_FIELD, None)
            return await self._write(loader, source.revision, namespaces, earlier)

    async def follow_up(self, run: WrittenRun) -> RunResult:
        """Take a written run further, and return how it stands."""
        spec = run.spec
        self._secrets = run.secrets
        run.since = run.since or time.monotonic()
        await self.state.recover_inventory()
        # An object without members would pass every wave and every check.
        if unchosen := self._context.choices.awaited(self._key):
            return unchosen
        result = await self._finish(run)
        if result is None or result.reason is RunReason.SUCCEEDED:
            self.state.status["lastAppliedRevision"] = run.revision
            checked = spec.wait or bool(spec.health_checks)
            applied = RunResult(RunReason.SUCCEEDED, f"Applied revision: {run.revision}", checked)
            result = results.joined(applied, result) or applied
            run.since = None
        return results.noting_suspended(result, list(map(str, run.suspended)))

    async def pass_on_disposable(self) -> None:
        """Make all that is owned as disposable as the owner is."""
        await self.state.recover_inventory()
        await self.writer.pass_on_disposable(await self.writer.owned(self.state.inventory))

    async def bring_back(self) -> bool:
        """Give an undo the objects that were pruned. It needs no build.

        Return False while one of them is still being deleted.
        """
        if self._rollout.phase != Phase.UNDONE:
            return True
        await self.state.recover_inventory()
        with failing_as(RunReason.RECONCILIATION_FAILED):
            spec = SPECS[self._key.kind].parse(self.state.obj["spec"])
        await self.pruner.stop_where_absent()
        wanted = self._rollout.to_bring_back(await self._loader(spec).placement())
        live = await self.writer.read(wanted, RunReason.RECONCILIATION_FAILED)
        missing = {address: obj for address, obj in wanted.items() if live[address] is None}
        await self._apply(ChangeSet(dict.fromkeys(missing), missing, set(), {}))
        for address in (address for address, obj in missing.items() if note_of(obj)):
            lost = "is back without its decrypted values, which went when it was pruned"
            self.warn(RunReason.ROLLOUT_STOPPED, f"{address} {lost}; revert the commit")
        ours = {a: obj for a, obj in live.items() if obj and ownership.owner_of(obj) == self._key}
        await self.writer.edit_each(ours, lambda _, o: ownership.restored(ownership.unordered(o)))
        return not any(map(ownership.is_terminating, ours.values()))

    async def may_write(self, address: Address, live: Json) -> bool:
        """Whether this delivery's account may write the object."""
        return await self.writer.may_write(address, live)

    async def build_latest(self) -> tuple[str, set[Address]]:
        """Return the source's revision, and the objects that it builds. Nothing is written."""
        with failing_as(RunReason.INVALID_SPEC):
            spec = read_spec(self.state.obj)
        loader = self._loader(spec)
        try:
            with failing_as(RunReason.BUILD_FAILED):
                source = await loader.resolve()
                built = await loader.load(source, None)
        finally:
            if not self._host.shard.owns(self._key.namespace):
                self._context.builder.forget(self._key)
        return source.revision, set(built)

    @property
    def is_rolled_out(self) -> bool:
        return self._rollout.phase == Phase.COMPLETE

    def failure(self, error: StepError) -> RunResult:
        return RunResult(error.reason, masked(str(error), self._secrets))

    def warn(self, reason: RunReason, message: str) -> None:
        uid, message = self.state.obj["metadata"]["uid"], masked(message, self._secrets)
        self._host.events.warn(self._key.resource, self._key.key, uid, reason.value, message)

    async def report(self, result: RunResult | None, generation: int | None = None) -> None:
        """End the reconcile by storing the status. Without a result, the conditions stay."""
        state = self.state
        if result:
            before = state.status.get("conditions")
            state.set_result(result, generation or state.generation)
            if result.failed and state.status["conditions"] != before:
                self.warn(result.reason, result.message)
        state.set_warnings(self._context.choices.noted(self._key, state.status.get("warnings", [])))
        if state.request:
            state.status["lastHandledReconcileAt"] = state.request
        await state.save()

    def _loader(
        self, spec: DeliverySpec, records: HelmRecords | None = None
    ) -> Loader[DeliverySpec]:
        inputs, builder = self._inputs, self._context.builder
        types, rollout = self.writer.types, self._rollout.key
        if isinstance(spec, HelmReleaseSpec):
            return HelmReleaseLoader(
                inputs,
                builder,
                spec,
                types,
                rollout,
                self._enabler,
                members=self._context.members,
                history=self._history,
                records=records or HelmRecords(),
            )
        assert isinstance(spec, KustomizationSpec)
        return KustomizationLoader(inputs, builder, spec, types, rollout, self._enabler)

    async def _namespace_needs(
        self, loader: Loader[DeliverySpec], built: Objects, placement: Json | None
    ) -> NamespaceNeeds:
        """Return what to do about the namespaces that the build uses, and does not declare."""
        writer = self.writer
        if self._host.served_namespace:  # it needs no FederatedNamespace
            return NamespaceNeeds(built)

        async def members() -> list[Member]:
            return [Member(each.name, each.labels) for each in await self._context.members()]

        planner = NamespacePlanner(
            writer.client.find, writer.may_write, writer.types, self._host.system_namespace, members
        )
        spec = loader.spec
        home = spec.release(self._key.key).namespace if isinstance(spec, HelmReleaseSpec) else None
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await planner.plan(built, placement, home)

    async def _enable(self, loader: Loader[DeliverySpec], needs: NamespaceNeeds) -> None:
        """Enable the new types if the host takes the other objects, and ask for another run."""
        writer = self.writer
        known = {a: obj for a, obj in needs.built.items() if a.type_in(writer.types)}
        await writer.dry_run(known, needs.shared)
        # Noted first, since a CRD without its FederatedTypeConfig looks like a disabled type.
        self.state.status[PENDING_FIELD] = [each.kind.name for each in loader.new_types]
        await self.state.save()
        await self._enabler.enable(loader.new_types)
        del self.state.status[PENDING_FIELD]
        raise NotYetError(RunReason.PROGRESSING, f"enabling {names_of(loader.new_types)}")

    async def _history(self) -> History:
        await self.state.recover_inventory()
        with failing_as(RunReason.RECONCILIATION_FAILED):
            found = await self.writer.listings.delivered(self._key, self.state.inventory)
        history = History.of(self.state.status, found.values())
        self._installed = {*history.releases, *history.installed}
        return history

    async def _report_attempt(self, revision: str) -> None:
        """Say that a build has begun, unless status is already about this revision and spec."""
        state = self.state
        is_known = state.status.get("lastAttemptedRevision") == revision
        if not (is_known and results.current_condition(state.obj, READY)):
            state.status["lastAttemptedRevision"] = revision
            state.set_result(
                RunResult(RunReason.PROGRESSING, f"building {revision}"), state.generation
            )
            await state.save()

    async def _check_member_variables(self, built: Objects) -> None:
        """Without a postBuild, stop before members get a variable's name in place of its value."""
        objects = list(built.values())
        if not (literal := await asyncio.to_thread(member_variables.left_as_text, objects)):
            return
        # A generated name changes with the content, so what has left the build counts too.
        addresses = {*self.state.inventory, *built}
        found = await self.writer.read(addresses, RunReason.RECONCILIATION_FAILED)
        owned = [obj for obj in found.values() if obj and ownership.owner_of(obj) == self._key]
        if member_variables.were_filled_in(owned, objects):
            raise StepError(RunReason.BUILD_FAILED, member_variables.needs_post_build(literal))

    async def _write(
        self,
        loader: Loader[DeliverySpec],
        revision: str,
        needs: NamespaceNeeds,
        earlier: WrittenRun | None,
    ) -> WrittenRun:
        """Write the objects on the host, and return what is left to wait for."""
        spec, built = loader.spec, needs.built
        named = [] if spec.wait else list(map(self._address_of, spec.health_checks or []))
        changes = await self.writer.dry_run(built, needs.shared)
        config_digest = loader.status.pop(CONFIG_FIELD, None)
        if spec.rollout and config_digest and config_digest == self.state.status.get(CONFIG_FIELD):
            self._keep_undo(built, changes)
        sources = SourceWriter(self.writer, loader.decrypted)
        await sources.dry_run(built, changes)
        await self.state.recover_inventory()
        if not built and spec.prune and not spec.allow_empty and self.state.inventory:
            cure = "set spec.allowEmpty if that is meant"
            raise StepError(
                RunReason.BUILD_FAILED, f"the empty build would prune everything; {cure}"
            )
        if spec.rollout:
            await self._rollout.record_what_runs(spec.rollout, self.state.inventory)
        self.state.status |= loader.status
        stored = await self._apply(changes, sources)
        is_repeat = earlier and earlier.generation == self.state.generation and not changes.changing
        return WrittenRun(
            spec,
            self.state.generation,
            revision,
            addresses=list(stored),
            checks=list(filter(self.writer.has_copies, stored if spec.wait else named)),
            release=self._rollout.release_of(built, stored) if spec.rollout else {},
            secrets=self._secrets,
            terminating=[a for a, obj in stored.items() if ownership.is_terminating(obj)],
            suspended=[a for a, obj in stored.items() if ownership.is_suspended_by_hand(obj)],
            narrowed=[a for a, obj in stored.items() if ownership.absent_members(obj)],
            outdated=sources.outdated,
            covered=needs.covered,
            unencrypted=[a for a, obj in stored.items() if not note_of(obj)],
            config_digest=config_digest,
            awaits_members=bool(loader.awaited),
            since=earlier.since if earlier and is_repeat else None,
        )

    def _keep_undo(self, built: Objects, changes: ChangeSet) -> None:
        """Stop a build that no person has changed, if it would release again what was undone."""
        wanted = {a: live for a, live in changes.live.items() if live} | changes.changing
        if self._rollout.is_newest(self._rollout.release_of(built, wanted)):
            return
        if number := self._rollout.undone_release():
            raise NotYetError(
                RunReason.ROLLOUT_STOPPED,
                f"rollout: release {number} is undone; members' changes wait until the spec, "
                "the chart or the values change",
            )

    def _address_of(self, check: HealthCheckReference) -> Address:
        with failing_as(RunReason.HEALTH_CHECK_FAILED, "spec.healthChecks: "):
            kind = enabled_type(self.writer.types, check.to_json())
            if problem := why_unusable(kind.target.group, kind.target.kind, check.name):
                raise FieldError(f"{check.kind} {check.name!r}", problem)
        namespace = check.name if kind.is_namespace else check.namespace or self._key.namespace
        name = federated_name(check.name)
        return Address(kind.federated, Key(namespace if kind.federated.namespaced else "", name))

    async def _apply(self, changes: ChangeSet, sources: SourceWriter | None = None) -> Objects:
        present = [address for address, live in changes.live.items() if live]
        # Listed before they are written, so that no crash can lose track of one.
        self.state.set_inventory([*self.state.inventory, *present, *changes.changing])
        await self.state.save()
        return await self.writer.apply(changes, sources.write if sources else None)

    async def _finish(self, run: WrittenRun) -> RunResult | None:
        """Roll out, prune and check health. Return what is awaited, or None when all is done.

        The result is a success if pruning waits only for a dependant.
        """
        pruner = self.pruner
        prune = self.state.lifecycle.prune
        kept = run.addresses
        stale = await pruner.read(self.state.stale(kept))
        run.is_pruning = bool(stale)
        wanted = await pruner.wanted_by_others(stale, run.revision, run) if prune else {}
        if wanted is None:
            return AWAITING_OTHERS

        # Objects that are to stay must have left the rollout before it would remove their copies.
        candidates = await pruner.let_go(stale, kept, prune=prune)
        moves = await pruner.moves(kept, candidates)
        self.state.set_inventory([*kept, *candidates, *moves])
        # A commit to the same source may well have both moved the file and broken the build.
        awaited = {k: w for k, w in wanted.items() if w.shares_source or not run.is_overdue}
        undecided, builds = awaiting_builds(candidates, awaited, overdue=run.is_overdue)

        # The waves do not wait for another delivery, which may be waiting for them.
        deferred = awaiting_moves(candidates, moves)
        rollout, progress = await self._roll_out(run, candidates, undecided | deferred)
        if rollout:
            undecided |= deferred
            run.since = None
            if progress is None:
                return rollout

        left, pruned = await pruner.prune(
            candidates,
            kept,
            moves,
            narrowed=run.narrowed,
            rollout=progress,
            undecided=undecided,
            overdue=run.is_overdue,
        )
        run.is_pruning = bool(left)
        self.state.set_inventory([*kept, *left, *moves] if left else kept)

        deleted = await self._await_termination(run)
        if rollout:  # it alone says whether the release has failed
            whole = results.joined(rollout, deleted, builds, pruned)
            return whole and whole._replace(reason=rollout.reason)
        await self._delete_unused_sources(run)
        health = await self._check_health(run)
        return results.joined(deleted, health, builds, pruned)

    async def _roll_out(
        self, run: WrittenRun, candidates: Objects, undecided: Collection[Address]
    ) -> tuple[RunResult | None, FleetRolloutStatus | None]:
        """Return what the rollout waits for, and its progress if members are moving to this build.

        `candidates` is brought up to date.
        """
        client = self._rollout
        strategy = run.spec.rollout
        release = run.release
        if strategy and candidates and not client.has_undone(release):
            candidates |= await client.mark_as_pruned(
                {a: v for a, v in candidates.items() if a not in undecided}
            )
        result = client.submit(strategy, release, run.revision, candidates)
        # No sooner, or a crash could leave a person's change looking like the release that it ends.
        if strategy and run.config_digest and client.is_newest(release):
            self.state.status[CONFIG_FIELD] = run.config_digest
        # The rollout's status quotes members.
        result = result and result._replace(message=masked(result.message, self._secrets))
        return result, client.progress_towards(release) if strategy else None

    async def _delete_unused_sources(self, run: WrittenRun) -> None:
        """Try once in a run, and after its rollout: members on an earlier release follow them."""
        addresses, run.unencrypted = run.unencrypted, []
        try:
            await delete_unused(self.writer, addresses)
        except StepError as error:
            self.warn(RunReason.PRUNE_FAILED, f"cannot delete what is no longer used: {error}")

    async def _await_termination(self, run: WrittenRun) -> RunResult | None:
        found = await self.writer.read(run.terminating, RunReason.RECONCILIATION_FAILED)
        run.needs_run = not all(map(ownership.is_terminating, found.values()))
        return results.terminating(list(map(str, found)), overdue=run.is_overdue)

    async def _check_health(self, run: WrittenRun) -> RunResult | None:
        """Return what is unhealthy. Only that is polled; once it is ready, all must still be."""
        overdue = run.is_overdue
        for addresses in (run.not_ready, run.checks):
            found = await self.writer.read(addresses, RunReason.HEALTH_CHECK_FAILED)
            for address, version in run.outdated.items():
                obj = found.get(address)
                if obj and dig(obj, "status", "observedSourceVersion") == version:
                    found[address] = obj | {"status": {}}
            run.not_ready = [a for a, obj in found.items() if not results.is_healthy(obj)]
            if run.not_ready:
                objects = {a.shown(obj): obj for a, obj in found.items()}
                return results.health(objects, overdue=overdue)
        return None
