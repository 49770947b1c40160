"""What the controller would do in one member, found by dry runs of its own requests."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.crds import CRDS
from kubefed_py.api.holds import MANY, Tally
from kubefed_py.api.model import Steps
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, FederatedType
from kubefed_py.errors import some_of
from kubefed_py.features.removals import guard
from kubefed_py.features.removals.gate import check_recreation
from kubefed_py.features.removals.guard import Removal
from kubefed_py.features.removals.inspector import Inspector
from kubefed_py.fields import ownership, unknown_fields
from kubefed_py.fields.schema import Violation, ViolationType
from kubefed_py.kube import warnings
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import (
    ApiError,
    InvalidObjectError,
    MissingPermissionError,
    NamespaceNotFoundError,
    TypeNotServedError,
)
from kubefed_py.kube.tasks import for_each
from kubefed_py.members import conflicts, failures
from kubefed_py.members.recreate import check_successor
from kubefed_py.members.runs import final_run
from kubefed_py.members.writer import BlockedError, CopyWriter, Put, is_hosts_namespace
from kubefed_py.objects import Json, Key, Resource, dig, version_of
from kubefed_py.plan import moves
from kubefed_py.plan.data import CopyId, is_data
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Hold, Intent, Orphan, Remove
from kubefed_py.plan.render import Copy
from kubefed_py.preview import decrypted
from kubefed_py.preview.difference import differences
from kubefed_py.preview.findings import DiffFinding, DiffResult, Effect
from kubefed_py.preview.origin import Origins
from kubefed_py.preview.scenario import PlanDiff
from kubefed_py.preview.snapshot import SUSPENDED, Planned
from kubefed_py.redact import publishable
from kubefed_py.status.observed import observe

_OURS = f"{names.MANAGED_LABEL}=true"


class DryRunClient(Client):
    """A client whose writes the server checks and answers, and never stores."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, names.FIELD_MANAGER)

    async def delete(self, resource: Resource, key: Key, **options: Any) -> Json | None:
        return await super().delete(resource, key, **options, dryRun=["All"])

    async def _write(
        self,
        resource: Resource,
        method: str,
        path: str,
        body: bytes,
        form: str,
        dry_run: bool = True,
        **params: str,
    ) -> Json:
        return await super()._write(resource, method, path, body, form, True, **params)


class _Timing(Enum):
    """When a rollout gives the member an intent."""

    NOW = auto()
    EARLIER = auto()
    """It is of an earlier release, which the member has until its wave comes."""
    WITH_WAVE = auto()
    """It comes with the member's wave."""
    STILL_HELD = auto()
    """It comes with the wave, and was waiting before, so the input makes no difference to it."""


class _Subject(NamedTuple):
    """One copy of a federated object, and all that is known of it."""

    key: Key
    planned: Planned
    live: Json | None
    """What the member has under that name."""
    writer: CopyWriter
    timing: _Timing = _Timing.NOW

    @property
    def ours(self) -> Json | None:
        return self.live if self.live and ownership.is_ours(self.live) else None


@dataclass
class MemberDiff:
    """The diff of one member. It adds what it finds to `result`."""

    host: Client
    plans: PlanDiff
    drift_in: str | None
    """The namespace in which all copies are checked for drift. Empty for all, None for none."""
    removal_limit: guard.RemovalLimit
    show_secrets: bool
    member: str
    client: DryRunClient
    result: DiffResult
    _removals: list[tuple[Removal, Planned]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._inspector = Inspector(self.client)

    async def run(self, copies: dict[FederatedType, set[Key]]) -> None:
        """Check the copies with these keys, and then judge the removals among them."""
        for kind, keys in copies.items():
            try:
                await self._check_type(kind, keys)
            except ApiError as error:
                why = str(error)
                if isinstance(error, MissingPermissionError):
                    why += "; a dry run needs the rights of a write"
                self.result.unreachable.setdefault(self.member, publishable(why))
        await self._judge_removals()

    async def _check_type(self, kind: FederatedType, keys: set[Key]) -> None:
        adopts = self.plans.after.config.sync_controller.adopts
        is_hosts_own = partial(is_hosts_namespace, self.host, kind)
        writer = CopyWriter(self.client, kind.target, adopts, is_hosts_own)
        listed = await self._list_copies(kind)

        async def check(key: Key) -> None:
            live = await self.client.find(kind.target, key) if listed is None else listed.get(key)
            if planned := self.plans.of_copy(kind.name, key):
                await self._check_copy(_Subject(key, planned, live, writer))
            elif live and _stays_ours(live):
                self.result.add(_released(kind.target, key), self.member)

        await for_each(keys | set(listed or ()), check)

    async def _list_copies(self, kind: FederatedType) -> dict[Key, Json] | None:
        """Return all our copies of this type if drift is looked for, and otherwise None."""
        namespace = self.drift_in
        if namespace is None or (namespace and not kind.target.namespaced):
            return None
        try:
            found = await self.client.items(kind.target, namespace, _OURS)
        except TypeNotServedError:
            return {}
        return {Key.of(each): each for each in found}

    async def _check_copy(self, subject: _Subject) -> None:
        """Check what the member is given now and, if a rollout holds that back, what follows."""
        planned = subject.planned
        now = planned.plan.intent(self.member)
        wanted = planned.plan.wanted.intent(self.member)
        if now == wanted:
            return await self._check_intent(subject, wanted)
        if self.plans.changes_intent(planned, self.member):
            timing = _Timing.WITH_WAVE
        elif isinstance(wanted, Apply) and not isinstance(now, Remove):
            timing = _Timing.STILL_HELD
        else:
            return await self._check_intent(subject, wanted if isinstance(wanted, Hold) else now)
        if isinstance(now, Apply):
            await self._check_intent(subject._replace(timing=_Timing.EARLIER), now)
        return await self._check_intent(subject._replace(timing=timing), wanted)

    async def _check_intent(self, subject: _Subject, intent: Intent) -> None:
        """Dry-run the intent. A refusal is reported in the controller's words."""
        try:
            if isinstance(intent, Apply):
                await self._check_apply(subject, intent)
            elif isinstance(intent, Hold):
                self._check_hold(subject, intent)
            else:
                await self._check_removal(subject, intent)
        except MissingPermissionError:
            raise  # it is about who asks, and not about this copy
        except (ApiError, BlockedError) as error:
            if isinstance(error, TypeNotServedError):
                outcome = failures.of_watch(subject.writer.target, error)
            else:
                exists, sensitive = subject.live is not None, subject.planned.obj.sensitive
                outcome = failures.of_write(intent, error, exists=exists, sensitive=sensitive)
            effects = {Code.MANAGED_LABEL_FALSE: Effect.SKIPPED, Code.PENDING: Effect.CREATED}
            effect = effects.get(outcome.code or Code.UPDATE_FAILED, Effect.FAILED)
            self._add(subject, effect, publishable(outcome.message))

    def _check_hold(self, subject: _Subject, intent: Hold) -> None:
        plan = subject.planned.plan.wanted
        if (fault := intent.condition or plan.failure) is None:
            return
        if fault == decrypted.UNCHANGED and subject.ours:
            return
        if self.member in plan.selected:
            self._add(subject, Effect.FAILED, publishable(fault.message))
        elif subject.ours:
            self._add(subject, Effect.HELD, publishable(fault.message))

    async def _check_removal(self, subject: _Subject, intent: Remove | Orphan) -> None:
        ours, writer = subject.ours, subject.writer
        if ours is None or "deletionTimestamp" in ours["metadata"]:
            return
        uid = ours["metadata"]["uid"]
        if isinstance(intent, Remove) and not await writer.is_hosts_own(subject.key, uid):
            await writer.delete(subject.key, observe(ours, None), intent.options or {})
            self._removals.append((await self._removal(subject.planned, ours), subject.planned))
        else:
            self.result.add(_released(writer.target, subject.key), self.member)

    async def _check_apply(self, subject: _Subject, intent: Apply) -> None:
        copy, ours = intent.copy, subject.ours
        is_gone = ours is None or "deletionTimestamp" in ours["metadata"]
        if is_gone and await self._has_run(subject, copy):
            self._count_unchanged(subject)
            return
        try:
            before, put = await self._dry_run(subject, copy)
        except ApiError as error:
            if awaited := self._awaited(subject, error):
                why = f"the member cannot check it until it has the {awaited}"
                self._add_change(subject, Effect.CREATED, None, copy.manifest(), why)
                return
            may_recreate = isinstance(error, InvalidObjectError) and intent.recreates
            if not (may_recreate and ours):
                raise
            writer, disposable = subject.writer, subject.planned.obj.disposable
            await check_recreation(writer.client, writer.target, ours, disposable=disposable)
            await check_successor(writer, copy, ours)
            successor = await writer.successor(copy, ours)
            why = "it cannot be changed in place, and is replaced by this"
            self._add_change(subject, Effect.RECREATED, None, successor, why)
            return
        after = put.live
        if put.autoscaler and put.overrules:
            self._add(subject, Effect.WARNED, conflicts.overruled(put.autoscaler))
        if left_out := unknown_fields.left_out_of(after):
            self._add(subject, Effect.WARNED, *self._left_out(subject, copy, left_out))
        if before is None:
            # As sent: the member's defaults and allocations would only hide what members share.
            sent = copy.manifest()
            unknown_fields.leave_out(sent, left_out)
            self._add_change(subject, Effect.CREATED, None, sent)
        elif put.adopted_from is not None:
            earlier = f", from {some_of(put.adopted_from)}" if put.adopted_from else ""
            why = publishable(f"it exists and is not ours, so it is taken over{earlier}")
            self._add_change(subject, Effect.ADOPTED, before, after, why)
        elif differences(before, after):
            self._add_change(subject, Effect.CHANGED, before, after)
        else:
            self._count_unchanged(subject)

    def _left_out(self, subject: _Subject, copy: Copy, paths: Iterable[Steps]) -> Iterator[str]:
        """Yield the warning for each unknown field, with its line if the input has it."""
        document = self.plans.edits.objects.get((subject.planned.kind, subject.planned.obj.key))
        for path in paths:
            warning = unknown_fields.warning(path)
            if document and copy.revision is subject.planned.obj.revision:
                written = Origins(copy, document.obj).of(Violation(ViolationType.UNKNOWN, path))
                warning = f"{document.where(*written)}: {warning}"
            yield warning

    async def _dry_run(self, subject: _Subject, copy: Copy) -> tuple[Json | None, Put]:
        """Return the member's object before and after the write. Raise what the write would."""
        if subject.ours and observe(subject.ours, copy).matches(copy):
            return subject.ours, Put(subject.ours, wrote=False)
        resource = replace(subject.writer.target, version=version_of(copy.manifest()))
        with warnings.collected(sensitive=subject.planned.obj.sensitive) as heard:
            before = await self.client.find(resource, subject.key)
            dated = replace(copy, edit=self.plans.standing_edit(subject.planned))
            put = await subject.writer.put(dated, None, read_first=True)
        if heard and not decrypted.has_stand_in(copy.revision):  # which is no certificate, for one
            self._add(subject, Effect.WARNED, *map(publishable, heard))
        return before, put

    async def _has_run(self, subject: _Subject, copy: Copy) -> bool:
        """Whether the copy has finished in the member, and is not created again."""
        latest = subject.planned.obj.runs.get(self.member)
        run = latest.of_revision(copy.hash) if latest else None
        if run is None:
            return False
        return await final_run(self.client, copy, run, interrupted=False) is not None

    def _awaited(self, subject: _Subject, error: ApiError) -> str | None:
        """Return the kind that the member lacks for this copy, if it is about to get that too."""
        if isinstance(error, NamespaceNotFoundError):
            kind = "Namespace"
            _, intent = self._plan_of((NAMESPACES_TYPE, Key("", subject.key.namespace)))
        elif isinstance(error, TypeNotServedError):
            kind = "CustomResourceDefinition"
            _, intent = self._plan_of((CRDS.name, Key("", subject.planned.kind.name)))
        else:
            return None
        return kind if isinstance(intent, Apply) else None

    def _plan_of(self, copy: CopyId) -> tuple[FederatedObject | None, Intent]:
        """Return the copy's federated object, and its intent once any rollout is over."""
        if planned := self.plans.of_copy(*copy):
            return planned.obj, planned.plan.wanted.intent(self.member)
        return None, Orphan()

    # Removals.

    async def _removal(self, planned: Planned, live: Json) -> Removal:
        """Return the copy's removal, with all that would go with it."""
        obj, key = planned.obj, Key.of(live)
        plan = planned.plan if self.member in planned.plan.dropped else planned.plan.wanted
        removal = Removal.of(
            planned.kind.target, key, obj, planned.namespace_placement, plan, self.member
        )
        copies = ((each.kind.name, each.obj.copy_key) for each in self.plans.plans.values())
        leaving = guard.leaving_with([removal], copies, self._plan_of).get(removal.id, {})
        found = await self._inspector.contents(
            removal.target, key, live["metadata"]["uid"], leaving
        )
        # A member that is new to the object has no healthy copy yet.
        awaited = min(moves.newcomers(obj, plan), default=None)
        return replace(
            removal.with_contents(found, leaving),
            moves=removal.moves or bool(awaited),
            awaited=awaited,
            # The gate does not see a suspended object yet.
            is_counted=removal.is_counted or obj.order.suspended,
        )

    async def _judge_removals(self) -> None:
        """Report the removals, judged together as the member's gate judges them."""
        cluster = self.plans.after.clusters[self.member]
        record = dig(cluster, "metadata", "annotations", names.RECENT_REMOVALS_ANNOTATION)
        removals = [each for each, _ in self._removals]
        # Only many removals at once are compared with all that the member holds.
        are_many = sum(each.is_deselected for each in removals) >= MANY
        copies = await self._count_copies() if are_many else 0
        besides = Tally(guard.RecentRemovals(record, time.time()).count, copies=copies)
        delayed = guard.judge(removals, self.removal_limit, besides).delayed
        going = {each.id for each, planned in self._removals if not planned.obj.order.suspended}
        for each, planned in self._removals:
            outcome = delayed.get(each.id)
            effect, details = Effect.REMOVED, list(self._details(each, planned))
            if outcome and outcome.held:
                effect = Effect.AWAITS_APPROVAL
                details.insert(0, f"{outcome.held.message}, so it waits for `kubefedctl removals`")
            elif outcome and each.contents.failure:
                effect, details = Effect.FAILED, [outcome.message]
            elif stays := next((copy for copy in each.after if copy not in going), None):
                effect, details = Effect.HELD, [guard.waits_for(stays)]
            elif outcome and each.awaited:
                details.insert(0, outcome.message)
            finding = DiffFinding(
                each.target.kind, each.key, effect, tuple(map(publishable, details))
            )
            self.result.add(finding, self.member)

    def _details(self, removal: Removal, planned: Planned) -> Iterator[str]:
        """Yield why the copy goes, what it waits for, and what goes with it."""
        loss = removal.contents.loss
        if removal.deleted:
            yield "its federated object is being deleted"
        if planned.obj.order.suspended:
            yield SUSPENDED
        now = planned.plan.intent(self.member)
        if isinstance(now, Hold) and now.condition:
            yield now.condition.message
        if not is_data(removal.target):
            yield from (f"takes {name} with it" for name in loss.objects)
        if loss.total > len(loss.objects):
            yield f"takes {loss.total - len(loss.objects)} more with it"
        if loss.unlisted:
            yield f"may also take what you cannot list: {', '.join(loss.unlisted)}"

    async def _count_copies(self) -> int:
        """Return how many copies the member holds."""
        namespace = self.plans.after.served_namespace
        count = 0
        for kind in self.plans.after.types:
            pages = self.client.pages(kind.target, namespace, _OURS, metadata_only=True)
            with suppress(ApiError):  # a low count can only predict a hold too many
                async for page in pages:
                    count += sum(map(_stays_ours, page["items"]))
        return count

    # Adding to the result.

    def _count_unchanged(self, subject: _Subject) -> None:
        if subject.timing is not _Timing.EARLIER:  # it is checked again, for the newest release
            self.result.unchanged += 1

    def _add(self, subject: _Subject, effect: Effect, *details: str) -> None:
        finding = DiffFinding(subject.writer.target.kind, subject.key, effect, details)
        self.result.add(finding, self.member)

    def _add_change(
        self, subject: _Subject, effect: Effect, before: Json | None, after: Json, *details: str
    ) -> None:
        """Add a finding with the fields that change, and with what the change waits for."""
        target, planned, timing = subject.writer.target, subject.planned, subject.timing
        waits = timing in (_Timing.WITH_WAVE, _Timing.STILL_HELD)
        details += tuple(planned.delays(planned.wave_of(self.member) if waits else None))
        if timing is _Timing.EARLIER:
            details += ("this is the earlier release, which it has until its wave comes",)
        elif timing is _Timing.STILL_HELD:
            effect = Effect.HELD
        if before is None:
            before = target.manifest(subject.key, {"labels": {names.MANAGED_LABEL: "true"}})
            before["apiVersion"] = after["apiVersion"]
        show_secrets = self.show_secrets and not decrypted.has_stand_in(planned.revision)
        shown = differences(
            before, after, show_secrets=show_secrets, sensitive=planned.obj.sensitive
        )
        variant = hash(tuple(differences(before, after, show_secrets=True)))
        finding = DiffFinding(target.kind, subject.key, effect, details, tuple(shown), variant)
        self.result.add(finding, self.member)


def _stays_ours(live: Json) -> bool:
    """Whether the object is one of our copies, and is not being deleted."""
    return ownership.is_ours(live) and "deletionTimestamp" not in live["metadata"]


def _released(target: Resource, key: Key) -> DiffFinding:
    why = f"it stays, without {names.MANAGED_LABEL}"
    return DiffFinding(target.kind, key, Effect.RELEASED, (why,))
