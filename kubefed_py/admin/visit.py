"""What the controller would do in one member, found by dry runs of its own requests."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kubefed_py.admin.plane import ControlPlane
from kubefed_py.admin.rehearsal import DryRunClient, rehearse
from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, FederatedType
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.tasks import for_each
from kubefed_py.members import failures
from kubefed_py.members.inspector import Inspector
from kubefed_py.members.replacing import check_replacement
from kubefed_py.members.writer import BlockedError, Writer
from kubefed_py.objects import Json, Key, dig
from kubefed_py.rules import contents, delays, moves, ownership, removals, strays
from kubefed_py.rules.contents import CopyId
from kubefed_py.rules.difference import differences
from kubefed_py.rules.findings import Effect, Finding, Forecast
from kubefed_py.rules.observed import observe
from kubefed_py.rules.plan import Apply, Hold, Intent, Release, Remove
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.removals import Removal, Tally
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.waves import Wave
from kubefed_py.rules.world import Planned, World

# Admission also answers 403, but that is about the copy and not about who asks.
_NO_RIGHT = re.compile(r"cannot \w+ resource")


@dataclass(frozen=True)
class Question:
    """What all visits share."""

    plane: ControlPlane
    world: World
    planned: Callable[[str, Key], Planned | None]
    """Takes the name of a type and the key of a copy."""
    sweeps: str | None
    """The namespace in which to look for copies without an owner. Empty for all, None for none."""
    guard: removals.Guard
    show_secrets: bool


@dataclass
class Visit:
    question: Question
    member: str
    client: DryRunClient
    result: Forecast
    _removals: list[Removal] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._inspector = Inspector(self.client)

    async def run(self, asked: dict[FederatedType, set[Key]]) -> None:
        """`asked` has the keys of copies."""
        for kind in asked:
            try:
                await self._check_type(kind, asked[kind])
            except ApiError as error:
                hint = "; a dry run needs the rights of a write" * _lacks_right(error)
                self.result.unreachable.setdefault(self.member, publishable(f"{error}{hint}"))
        await self._pass_gate()

    async def _check_type(self, kind: FederatedType, keys: set[Key]) -> None:
        adopts = self.question.world.config.sync_controller.adopt_resources == "Enabled"
        writer = Writer(self.client, kind.target, adopts, self._is_hosts_namespace)
        listed = await self._labelled(kind)

        async def check(key: Key) -> None:
            live = await self.client.find(kind.target, key) if listed is None else listed.get(key)
            await self._check_copy(kind, key, live, writer)

        await for_each(keys | set(listed or ()), check)

    async def _labelled(self, kind: FederatedType) -> dict[Key, Json] | None:
        namespace = self.question.sweeps
        if namespace is None or (namespace and not kind.target.namespaced):
            return None
        try:
            found = await self.client.items(kind.target, namespace, f"{names.MANAGED_LABEL}=true")
        except ApiError as error:
            if not error.type_missing:
                raise
            return {}
        return {Key.of(each): each for each in found}

    async def _check_copy(
        self, kind: FederatedType, key: Key, live: Json | None, writer: Writer
    ) -> None:
        planned, intent = self.question.planned(kind.name, key), self._intent(kind.name, key)
        ours = live if live and ownership.is_ours(live) else None
        seeks_drift = self.question.sweeps is not None
        try:
            if isinstance(intent, Apply) and seeks_drift and (wave := self._wave(planned)):
                why = (
                    f"a rollout keeps it back, in wave {wave.name}; see `kubefedctl rollout status`"
                )
                self._note(kind, key, Effect.HELD, why)
            elif isinstance(intent, Apply):
                await self._check_write(kind, intent, ours, writer)
            elif isinstance(intent, Hold):
                fault = intent.fault or (planned and planned.plan.problem)
                if fault and planned and self.member in planned.plan.selected:
                    self._note(kind, key, Effect.FAILED, publishable(fault.message))
                elif fault and ours:
                    self._note(kind, key, Effect.HELD, publishable(fault.message))
            elif ours is None or "deletionTimestamp" in ours["metadata"]:
                return
            elif (
                planned
                and isinstance(intent, Remove)
                and not await writer.is_hosts_own(key, ours["metadata"]["uid"])
            ):
                await writer.delete(key, observe(ours, None), intent.options or {})
                self._removals.append(await self._removal(planned, ours))
            else:
                self._note(kind, key, Effect.RELEASED, f"it stays, without {names.MANAGED_LABEL}")
        except (ApiError, BlockedError) as error:
            if _lacks_right(error):
                raise
            sensitive = planned is None or planned.snapshot.sensitive
            outcome, _ = failures.of_write(
                intent, error, exists=live is not None, sensitive=sensitive
            )
            if isinstance(error, ApiError) and error.type_missing:
                outcome = failures.of_watch(kind.target, error)
            effects = {Code.MANAGED_LABEL_FALSE: Effect.SKIPPED, Code.PENDING: Effect.CREATED}
            effect = effects.get(outcome.code or Code.UPDATE_FAILED, Effect.FAILED)
            self._note(kind, key, effect, publishable(outcome.message))

    async def _check_write(
        self, kind: FederatedType, intent: Apply, ours: Json | None, writer: Writer
    ) -> None:
        copy, key = intent.copy, intent.copy.revision.key
        try:
            settled = ours if ours and observe(ours, copy).matches(copy) else None
            before, after = (settled, settled) if settled else await rehearse(writer, copy)
        except ApiError as error:
            if awaited := self._awaited(kind, key, error):
                why = f"the member cannot check it until it has the {awaited}"
                self._note_fields(kind, Effect.CREATED, None, copy.manifest(), why)
                return
            planned = self.question.planned(kind.name, key)
            if not (error.code == 422 and intent.recreates and ours and planned):
                raise
            await check_replacement(writer, copy, ours, disposable=planned.snapshot.disposable)
            why = "it cannot be changed in place, and is replaced by this"
            self._note_fields(kind, Effect.RECREATED, None, copy.manifest(), why)
            return
        if left_out := strays.left_out_of(after):
            self._note(kind, key, Effect.WARNED, *map(strays.warning, left_out))
        if before is None:
            # As sent: the member's defaults and allocations would only hide what members share.
            sent = copy.manifest()
            strays.leave_out(sent, left_out)
            self._note_fields(kind, Effect.CREATED, None, sent)
        elif differences(before, after):
            adopted = [] if ours else ["it exists and is not ours, so it is overwritten"]
            self._note_fields(kind, Effect.CHANGED, before, after, *adopted)
        else:
            self.result.unchanged += 1

    def _wave(self, planned: Planned | None) -> Wave | None:
        """The member's, if a rollout has yet to give it this revision."""
        world = self.question.world
        if planned and delays.is_behind(world, planned, self.member):
            return delays.wave_of(world, planned, self.member)
        return None

    def _awaited(self, kind: FederatedType, key: Key, error: ApiError) -> str | None:
        """What the member lacks for this copy, if it is about to be given that too."""
        if error.namespace_missing:
            what, needed = "Namespace", (NAMESPACES_TYPE, Key("", key.namespace))
        elif error.type_missing:
            what, needed = "CustomResourceDefinition", (CRDS.name, Key("", kind.name))
        else:
            return None
        return what if isinstance(self._intent(*needed), Apply) else None

    async def _removal(self, planned: Planned, live: Json) -> Removal:
        obj, plan, key = planned.snapshot, planned.plan, Key.of(live)
        removal = Removal.of(planned.kind.target, key, obj, planned.limit, plan, self.member)
        stored = self.question.world.objects.items()
        copies = ((kind.name, kind.copy_key(each)) for kind, keys in stored for each in keys)
        leaving = removals.leaving_with([removal], copies, self._plan_of).get(removal.id, {})
        found = await self._inspector.contents(
            removal.target, key, live["metadata"]["uid"], leaving
        )
        # A member that is new to the object has no healthy copy yet.
        awaited = min(moves.newcomers(obj, plan), default=None)
        return replace(
            removal.with_contents(found, leaving),
            moves=bool(awaited),
            awaited=awaited,
            is_counted=obj.order.suspended,  # the gate does not see it yet
        )

    def _plan_of(self, copy: CopyId) -> tuple[Snapshot | None, Intent]:
        planned = self.question.planned(*copy)
        return planned.snapshot if planned else None, self._intent(*copy)

    async def _pass_gate(self) -> None:
        """Removals are judged together, as the member's gate judges them."""
        cluster = self.question.world.clusters[self.member]
        record = dig(cluster, "metadata", "annotations", names.RECENT_REMOVALS_ANNOTATION)
        besides = Tally(
            removals.recent_count(record, time.time()), copies=await self._count_copies()
        )
        delayed = removals.judge(self._removals, self.question.guard, besides).delayed
        going = {each.id for each in self._removals if not self._is_suspended(each.id)}
        for each in self._removals:
            outcome, details = delayed.get(each.id), list(self._details(each))
            effect = Effect.REMOVED
            if outcome and outcome.held:
                effect = Effect.AWAITS_APPROVAL
                details.insert(0, f"{outcome.held.message}, so it waits for `kubefedctl removals`")
            elif outcome and each.contents.failure:
                effect, details = Effect.FAILED, [outcome.message]
            elif stays := next((copy for copy in each.after if copy not in going), None):
                effect, details = Effect.HELD, [removals.waits_for(stays)]
            elif outcome and each.awaited:
                details.insert(0, outcome.message)
            finding = Finding(each.target.kind, each.key, effect, tuple(map(publishable, details)))
            self.result.add(finding, self.member)

    def _is_suspended(self, copy: CopyId) -> bool:
        planned = self.question.planned(*copy)
        return planned is not None and planned.snapshot.order.suspended

    def _details(self, removal: Removal) -> Iterator[str]:
        loss = removal.contents.loss
        if removal.deleted:
            yield "its federated object is being deleted"
        if self._is_suspended(removal.id):
            yield delays.SUSPENDED
        if not contents.is_data(removal.target):
            yield from (f"takes {name} with it" for name in loss.objects)
        if loss.total > len(loss.objects):
            yield f"takes {loss.total - len(loss.objects)} more with it"
        if loss.unlisted:
            yield f"may also take what you cannot list: {', '.join(loss.unlisted)}"

    async def _count_copies(self) -> int:
        """How many the member holds in all, if that can matter."""
        if sum(each.is_deselected for each in self._removals) < removals.MANY:
            return 0
        world, count = self.question.world, 0
        for kind in world.types:
            selector = f"{names.MANAGED_LABEL}=true"
            pages = self.client.pages(
                kind.target, world.served_namespace, selector, metadata_only=True
            )
            with suppress(ApiError):  # too few only foretells a hold too many
                async for page in pages:
                    staying = (o for o in page["items"] if "deletionTimestamp" not in o["metadata"])
                    count += sum(map(ownership.is_ours, staying))
        return count

    def _intent(self, type_name: str, key: Key) -> Intent:
        planned = self.question.planned(type_name, key)
        return planned.plan.intent(self.member) if planned else Release()

    async def _is_hosts_namespace(self, key: Key, uid: str) -> bool:
        if key.namespace:
            return False
        namespace = await self.question.plane.client.find(NAMESPACES, key)
        return bool(dig(namespace, "metadata", "uid") == uid)

    def _note(self, kind: FederatedType, key: Key, effect: Effect, *details: str) -> None:
        self.result.add(Finding(kind.target.kind, key, effect, details), self.member)

    def _note_fields(
        self, kind: FederatedType, effect: Effect, before: Json | None, after: Json, *details: str
    ) -> None:
        key = Key.of(after)
        if planned := self.question.planned(kind.name, key):
            details += tuple(delays.delays(planned, self._wave(planned)))
        if before is None:
            before = kind.target.manifest(key, {"labels": {names.MANAGED_LABEL: "true"}})
            before["apiVersion"] = after["apiVersion"]
        sensitive = planned is not None and planned.snapshot.sensitive
        shown = differences(
            before, after, show_secrets=self.question.show_secrets, sensitive=sensitive
        )
        variant = hash(tuple(differences(before, after, show_secrets=True)))
        finding = Finding(kind.target.kind, key, effect, details, tuple(shown), variant)
        self.result.add(finding, self.member)


def _lacks_right(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.code == 403 and bool(_NO_RIGHT.search(str(error)))
