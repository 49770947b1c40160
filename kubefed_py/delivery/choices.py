"""Stores a choice of members on each delivery with a `count`, and passes it on to its objects.

It works from what the host holds, in a queue of its own, so that a move waits for no source.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import CANNOT_LEAVE
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.delivery.apply import inventory, ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.namespaces import NamespacePlanner
from kubefed_py.delivery.apply.writer import ChangeSet, HostWriter
from kubefed_py.delivery.helm import releases
from kubefed_py.delivery.models import DeliveryKey, RunReason, StepError, failing_as
from kubefed_py.delivery.polling import backoff
from kubefed_py.delivery.results import RunResult
from kubefed_py.errors import some_of
from kubefed_py.features.choice.choosing import Chooser, stuck_warnings
from kubefed_py.features.choice.controller import announce, healths_of
from kubefed_py.features.choice.delivered import DeliveredObjects, DeliveryPlacement, is_implicit
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.features.choice.searching import CopySearch
from kubefed_py.features.scheduling.preference import shares_of
from kubefed_py.kube.metadata import annotate
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan import choices
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import NamespacePlacement, read_namespace_placement
from kubefed_py.plan.placement import Fleet, Member

FIELD = "spec.placement.count: "
_PREFIXES = (FIELD, CANNOT_LEAVE)
"""Each line that a choice adds to `status.warnings` starts with one of these."""
_REST = 0.2
_UNCHOSEN = RunResult(RunReason.PROGRESSING, choices.UNCHOSEN.message)


def uses_choice(delivery: Json) -> bool:
    """Whether the delivery has a `count`, or the choice that was made for one."""
    stored = dig(delivery, "metadata", "annotations", names.CHOICE_ANNOTATION)
    return bool(stored or dig(delivery, "spec", "placement", "count"))


@dataclass
class _Tracked:
    """What is remembered of one delivery's choice. Losing it costs a few reads."""

    search: CopySearch
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps a run's writes and a choice apart, so that no choice is made for half a build."""
    awaited: RunResult | None = None
    """Why the objects of the last run lack a choice."""
    warnings: list[str] | None = None
    placed: DeliveryPlacement | None = None
    stuck_in: Collection[str] = ()
    """The namespaces of its group, while that cannot leave some member."""
    is_at_rest: bool = False
    changed_at: float = field(default_factory=time.monotonic)
    installed: Collection[str] | None = None
    """The members that had the chart when it was last rendered, if that is known."""
    outdated: Collection[str] = ()
    """Those of them that have lost it since."""


class DeliveryChoices(Feature):
    """Keeps each delivery's choice in step with its objects and with the members.

    `writer_of` returns a delivery's writer. `changed` asks for its reconcile, and `wake` for a run.
    """

    def __init__(
        self,
        host: Host,
        registry: MemberRegistry,
        types: StartedTypes,
        writer_of: Callable[[Json], HostWriter],
        changed: Callable[[DeliveryKey], None],
        wake: Callable[[Collection[DeliveryKey]], None],
    ) -> None:
        self._host, self._registry, self._types = host, registry, types
        self._writer_of, self._changed, self._wake = writer_of, changed, wake
        self._tracked: dict[DeliveryKey, _Tracked] = {}
        self._surveyed: tuple[Fleet, int] = {}, 0
        self._queue: WorkQueue[DeliveryKey] = WorkQueue(
            "choice/delivery",
            self._reconcile,
            workers=8,
            tenant_of=lambda k: k.namespace,
            rest=_REST,
        )
        self._surveys: WorkQueue[None] = WorkQueue(
            "choice/delivery-members", self._survey, workers=1, rest=_REST
        )

    async def run(self) -> None:
        with closing(self._queue), closing(self._surveys):
            await asyncio.Event().wait()

    # What the delivery's controller and its runs ask.

    def track(self, key: DeliveryKey, *, uses: bool) -> None:
        """Hear that the delivery's count, choice or inventory may be different now."""
        if uses:
            self._tracking(key)
            self._look(key)
        elif self._tracked.pop(key, None):
            self._changed(key)

    def awaited(self, key: DeliveryKey) -> RunResult | None:
        """Return why a run may not go on to its rollout, its pruning and its health checks."""
        return self._tracked[key].awaited if key in self._tracked else None

    def noted(self, key: DeliveryKey, warnings: list[str]) -> list[str]:
        """Return the delivery's warnings, with those about its choice brought up to date."""
        ours = self._tracked[key].warnings if key in self._tracked else []
        others = [line for line in warnings if not line.startswith(_PREFIXES)]
        return warnings if ours is None else [*others, *ours]

    @asynccontextmanager
    async def standing(
        self, delivery: Json, built: Objects, installed: Collection[str]
    ) -> AsyncIterator[Objects]:
        """Yield the build with the stored choice, which then stands while a run writes.

        `installed` are the members in which the run has taken a chart to be installed.
        """
        key = DeliveryKey.of(delivery)
        if not uses_choice(delivery):
            yield built
            return
        tracked = self._tracking(key)
        async with tracked.lock:
            with failing_as(RunReason.RECONCILIATION_FAILED):
                choice = Choice.read(await self._host.client.get(key.resource, key.key))
            lacks_one = choice is None and any(map(ownership.shares_choice, built.values()))
            tracked.awaited = _UNCHOSEN if lacks_one else None
            self._queue.add(key)
            yield {address: ownership.with_choice(obj, choice) for address, obj in built.items()}
            tracked.installed, tracked.outdated = installed, ()

    # What the core tells.

    def object_edited(self, propagator: Propagator, key: Key) -> None:
        obj = propagator.store.items.get(key)
        if obj and obj.chosen_by:
            self._look(DeliveryKey.parse(obj.chosen_by))
        # What holds a delivery may be a follower, or another's object in its namespace.
        for delivery, tracked in self._tracked.items():
            if key.namespace in tracked.stuck_in:
                self._look(delivery)

    def namespace_changed(self, namespace: str) -> None:
        for key, tracked in self._tracked.items():
            if tracked.placed is None or namespace in tracked.placed.namespaces:
                self._look(key)

    def members_changed(self, propagator: Propagator) -> None:
        self._surveys.add(None)

    def cluster_changed(self, member: str) -> None:
        self._surveys.add(None)

    def _tracking(self, key: DeliveryKey) -> _Tracked:
        if key not in self._tracked:
            self._tracked[key] = _Tracked(CopySearch(self._registry, partial(self._queue.add, key)))
        return self._tracked[key]

    def _look(self, key: DeliveryKey) -> None:
        if tracked := self._tracked.get(key):
            tracked.changed_at = time.monotonic()
            self._queue.add(key)

    async def _survey(self, _: None) -> None:
        """Look again at the choices that a change of any member's state may have unsettled."""
        fleet, version = self._registry.fleet, self._registry.availability.version
        if fleet is not self._surveyed[0] or version != self._surveyed[1]:
            self._surveyed = fleet, version
            for key, tracked in list(self._tracked.items()):
                chooser = self._chooser(tracked.placed) if tracked.is_at_rest else None
                if chooser:
                    tracked.search.follow(chooser)
                if not (chooser and chooser.is_settled) or tracked.search.unchecked:
                    self._look(key)
                await asyncio.sleep(0)

    # Choosing.

    def _chooser(self, placed: DeliveryPlacement | None) -> Chooser | None:
        """Return the inputs of a choice, or None while any of them is unknown."""
        registry = self._registry
        if placed and registry.host.is_current and registry.availability.has_probed_all:
            return placed.chooser(registry.fleet, registry.availability, time.monotonic())
        return None

    async def _reconcile(self, key: DeliveryKey) -> RequeueAfter | None:
        if (tracked := self._tracked.get(key)) is None:
            return None
        async with tracked.lock:
            delivery = await self._host.client.find(key.resource, key.key)
            if delivery is None or ownership.is_terminating(delivery):
                return None
            said, tracked.is_at_rest = (tracked.awaited, tracked.warnings), False
            pause: float | None
            try:
                pause = await self._step(delivery, tracked)
            except StepError as error:
                message = f"{FIELD}cannot choose members: {error}"
                tracked.warnings, pause = [message], backoff(tracked.changed_at)
                tracked.awaited = tracked.awaited and RunResult(error.reason, message)
            if said != (tracked.awaited, tracked.warnings):
                self._changed(key)
        return RequeueAfter(pause) if pause else None

    async def _step(self, delivery: Json, tracked: _Tracked) -> float | None:
        """Take the choice one step further. Return the seconds until the next, if one is due."""
        writer, stored = self._writer_of(delivery), Choice.read(delivery)
        listed = inventory.read(delivery.get("status") or {}, writer.types)
        objects = await writer.listings.around(writer.owner, listed)
        delivered = self._delivered(writer, objects)
        tracked.placed = delivered.placement(stored, partial(_limit, writer, objects))
        if tracked.placed is None:
            # Left there, it would be taken for the current one when a count is set again.
            if listed and not dig(delivery, "spec", "placement", "count"):
                await self._store(delivery, None)
            tracked.awaited, tracked.warnings, tracked.stuck_in = None, [], ()
            return None
        group = delivered.group(stored, self._registry.fleet)
        chooser = self._chooser(tracked.placed)
        if chooser is None:
            return backoff(tracked.changed_at)
        tracked.search.follow(chooser)
        tracked.search.start_looks(group)
        if stored is None and tracked.search.awaited:
            return None  # looks time out, and the end of each wakes us
        chooser = replace(chooser, is_reset=Choice.is_reset(delivery))
        choice, stuck, failover = tracked.search.decide(chooser, group)
        warnings = [*stuck_warnings(stuck), *tracked.search.warnings(choice)]
        if stuck and not tracked.stuck_in:
            self._queue.add(DeliveryKey.of(delivery))  # an edit since the list has gone unheard
        tracked.stuck_in = {part.obj.key.namespace for part in group.parts} if stuck else ()
        outdated = self._outdated(delivery, tracked, group)
        if stored and (early := some_of(sorted(outdated & choice.members - stored.members))):
            choice = stored
            warnings.append(f"{FIELD}{early} is chosen once the chart is rendered to install there")
        if choice != stored:
            tracked.changed_at = time.monotonic()
            await self._store(delivery, choice)
        await self._pass_on(writer, objects, delivered, choice)
        placement = replace(chooser.placement, choice=choice)
        unsettled = choices.why_unsettled(placement, chooser.limit, chooser.fleet)
        if unsettled:
            warnings.append(FIELD + unsettled.message.removeprefix(FIELD))
        tracked.awaited, tracked.warnings = None, warnings
        lingering = (group.holders - choice.members) & chooser.fleet.keys()
        tracked.is_at_rest = not (warnings or lingering or failover or choice != stored)
        # Nothing tells of a new status, so a move is polled. A dead member's return wakes us.
        if choice.leaving or any(self._registry.availability[name].ready for name in lingering):
            return min(filter(None, (backoff(tracked.changed_at), failover)))
        return _REST if choice != stored else tracked.search.sooner(failover)

    def _delivered(self, writer: HostWriter, objects: Objects) -> DeliveredObjects:
        def shares(part: Part) -> Mapping[str, int] | None:
            return shares_of(objects.get(Address(PREFERENCES, part.obj.key)), part.kind)

        parts = [
            self._part(kind, FederatedObject.read(kind, obj))
            for address, obj in objects.items()
            if (kind := address.type_in(writer.types))
        ]
        return DeliveredObjects(str(writer.owner), parts, shares, self._host.system_namespace)

    def _part(self, kind: FederatedType, obj: FederatedObject) -> Part:
        """Return how an object's copies are doing. Status is silent on an earlier release's."""
        part, propagator = Part.reported(kind, obj), self._types.get(kind.name)
        planned = propagator.store.items.get(obj.key) if propagator else None
        if propagator and planned and obj.rollout_revision:
            return part._replace(healths=healths_of(propagator, planned))
        return part

    def _outdated(self, delivery: Json, tracked: _Tracked, group: Group) -> set[str]:
        """Return the members that have lost a chart which is still rendered to upgrade them."""
        given = releases.read(dig(delivery, "status", releases.FIELD) or [])
        outdated = {m for m, release in given.items() if release.is_upgrade} - group.holders
        if tracked.installed is not None:  # any other has it from Helm
            outdated.intersection_update(tracked.installed)
        if not outdated.issubset(tracked.outdated):
            self._wake([DeliveryKey.of(delivery)])
        tracked.outdated = outdated
        return outdated

    async def _store(self, delivery: Json, choice: Choice | None) -> None:
        """Annotate the delivery. Raise ConflictError if it has changed since it was judged."""
        key, metadata = DeliveryKey.of(delivery), delivery["metadata"]
        annotations = {names.CHOICE_ANNOTATION: choice.write() if choice else None}
        client, before = self._host.client, Choice.read(delivery)
        await annotate(client, key.resource, key.key, metadata["resourceVersion"], annotations)
        fleet = self._registry.fleet
        announce(self._host, key.resource, key.key, metadata["uid"], before, choice, fleet)

    async def _pass_on(
        self, writer: HostWriter, objects: Objects, delivered: DeliveredObjects, choice: Choice
    ) -> None:
        """Give the objects the choice, after widening any implicit namespace to it."""

        async def find(*address: object) -> Json | None:
            return objects.get(Address._make(address))

        async def members() -> Collection[Member]:
            return self._registry.fleet.values()

        addresses = (Address(part.kind.federated, part.obj.key) for part in delivered.own)
        own = {address: objects[address] for address in addresses}
        chosen = {address: ownership.with_choice(obj, choice) for address, obj in own.items()}
        planner = NamespacePlanner(
            find, writer.may_write, writer.types, self._host.system_namespace, members
        )
        needs = await planner.plan(chosen, None)
        widened = {address: obj for address, obj in needs.shared.items() if address in objects}
        await writer.apply(ChangeSet({}, {}, set(), widened))
        await writer.edit_each(own, lambda _, live: ownership.with_choice(live, choice))


def _limit(writer: HostWriter, objects: Objects, name: str) -> NamespacePlacement:
    """Return what a namespace allows. An implicit one is widened to whatever is chosen."""
    kind = next((each for each in writer.types if each.is_namespace), None)
    found = objects.get(Address(kind.federated, Key(name, name))) if kind else None
    if found is None or is_implicit(found):
        return None
    return read_namespace_placement(name, found, required=False)
