"""Prunes, or lets go of, the objects that have left one delivery's build."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from kubefed_py.api.rollout import FleetRolloutStatus, Phase
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import history, ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.rollout import RolloutClient
from kubefed_py.delivery.apply.transfers import OtherDelivery, TransferFinder, WantedObjects
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.delivery.models import HELM_RELEASES, DeliveryKey, RefusedError, RunReason
from kubefed_py.delivery.prune import pruning
from kubefed_py.delivery.results import RunResult
from kubefed_py.delivery.state import DeliveryState
from kubefed_py.features.rollout import releases
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, dig

Moves = dict[Address, pruning.MovedObject]

AWAITING_OTHERS = RunResult(
    RunReason.PROGRESSING, "pruning waits for the builds of other deliveries"
)


@dataclass(frozen=True)
class Pruner:
    """Takes one delivery's stale objects away. Every method raises StepError."""

    writer: HostWriter
    state: DeliveryState
    rollout: RolloutClient
    warn: Callable[[RunReason, str], None]
    other: Callable[[Json], OtherDelivery]

    async def read(self, listed: Collection[Address]) -> Objects:
        """Return what is owned, and is not being deleted."""
        owned = await self.writer.owned(listed)
        return {a: live for a, live in owned.items() if not ownership.is_terminating(live)}

    async def wanted_by_others(
        self, stale: Objects, revision: str | None = None, run: object = None
    ) -> Mapping[DeliveryKey, WantedObjects] | None:
        """Return which of `stale` other deliveries build, or None until that is known.

        The commit that took an object out of this build may have put it into another.
        """
        if not stale:
            return {}
        finder = TransferFinder(self.writer.listings, self.state.obj, revision, stale, self.other)
        subject = (revision, frozenset(stale))
        return await self.writer.transfers.ask(self.writer.owner, subject, run, finder.gather)

    async def let_go(self, stale: Objects, kept: Collection[Address], *, prune: bool) -> Objects:
        """Give up the objects whose copies are to stay. Return the rest, which are to be pruned."""
        writer = self.writer
        inside = await writer.listings.inside(stale) if prune else {}
        transferred = {
            address for address in stale if writer.transfers.recipients(writer.owner, address)
        }
        staying = [*kept, *(inside.keys() - stale.keys())]
        candidates = pruning.to_prune(
            stale, staying, writer.types, prune=prune, transferred=transferred
        )
        # A namespace would take along what is to stay in it, so it is given up first.
        outer = {a for a in stale.keys() - candidates if ownership.contents(a, writer.types)}
        for group in (outer, stale.keys() - candidates - outer):
            await self._disown({address: stale[address] for address in group})
        return await writer.pass_on_disposable({a: stale[a] for a in stale if a in candidates})

    async def moves(self, kept: Collection[Address], candidates: Objects) -> Moves:
        """Return what has gone to other builds. The inventory keeps it until pruning ends."""
        if not candidates:
            return {}
        writer = self.writer
        found = await writer.read(self.state.stale([*kept, *candidates]), RunReason.PRUNE_FAILED)
        others = {
            address: live
            for address, live in found.items()
            if live and ownership.owner_of(live) != writer.owner
        }
        if not others:
            return {}
        deliveries = await writer.listings.deliveries()
        return pruning.moves(others, self.state.obj, deliveries, writer.types)

    async def abandon(self, listed: Collection[Address]) -> None:
        """Give up all that the host lets the account give up."""
        refusals: list[RefusedError] = []

        async def abandon_one(address: Address) -> None:
            try:
                await self._disown(await self.read([address]))
            except RefusedError as error:
                refusals.append(error)

        await for_each(listed, abandon_one)
        if refusals:
            kept = f"{len(refusals)} of the delivered objects keep their owner's labels"
            self.warn(RunReason.PRUNE_FAILED, f"{kept}: {refusals[0]}")

    async def stop(self) -> None:
        """Let go of what the host shows as being pruned. It needs no build."""
        owned = await self._unmark(await self.read(self.state.inventory))
        candidates = {
            address: live
            for address, live in owned.items()
            if ownership.is_being_pruned(live)
            or history.is_dropped(self.rollout.progress(), self.rollout.name_of(address))
        }
        if candidates:
            await self.let_go(candidates, (), prune=False)
            self.state.set_inventory(self.state.stale(candidates))

    async def stop_where_absent(self) -> None:
        """Call off the pruning in absent members, to which an undo may return the objects."""
        writer = self.writer
        if writer.owner.resource == HELM_RELEASES:
            await self._unmark(await writer.listings.delivered(writer.owner, self.state.inventory))

    async def resume(self) -> bool:
        """Go on with a rollout's pruning when there is no build. Return whether any is left."""
        snapshot = self.rollout.snapshot
        if snapshot is None:
            return False
        newest = releases.newest(snapshot.status)
        if not newest or snapshot.status.phase in (Phase.COMPLETE, Phase.UNDONE):
            return False
        kept = [a for a in self.state.inventory if self.rollout.name_of(a) in newest.objects]
        built = list(kept)
        stale = await self.read(self.state.stale(kept)) if self.state.lifecycle.prune else {}
        kept += [address for address, live in stale.items() if not ownership.is_being_pruned(live)]
        marked = {a: live for a, live in stale.items() if ownership.is_being_pruned(live)}
        candidates = await self.let_go(marked, kept, prune=True)
        moves = await self.moves(kept, candidates)
        left, _ = await self.prune(candidates, kept, moves, narrowed=built, rollout=snapshot.status)
        return bool(left)

    async def prune(
        self,
        candidates: Objects,
        release: Collection[Address],
        moves: Moves,
        *,
        narrowed: Collection[Address] = (),
        rollout: FleetRolloutStatus | None = None,
        undecided: Collection[Address] = (),
        overdue: bool = False,
    ) -> tuple[Objects, RunResult | None]:
        """Take each a step further. Return those that are still there, and what they wait for.

        A copy stays until `release` and the `moves` are healthy in its member. The `undecided`
        stay as they are. The `narrowed` are in the release, and leave only their absent members.
        """
        built, absent = await self._let_go_where_absent(narrowed, candidates, rollout)
        awaited = {a: absent[a] - ownership.pruned_absent_members(o) for a, o in built.items()}
        remaining = {
            address: ownership.members_with_copies(live) - ownership.pruned_members(live)
            for address, live in candidates.items()
            if address not in undecided
        }
        members = set[str]().union(*remaining.values(), *awaited.values())
        behind = {m for m in members if rollout and not history.has_reached(rollout, m)}
        own = await self._obstacles(release, members - behind)
        obstacles = pruning.obstacles(moves, members - behind) | own
        types = self.writer.types
        steps = pruning.steps(candidates | built, types, {*behind, *obstacles}, absent)
        if rollout and undecided:  # the waves wait for these, and must not for another delivery
            steps |= pruning.steps(built, types, {*behind, *own}, absent)
        built = await self.writer.edit_each(
            built, lambda address, live: ownership.pruned_where_absent(live, steps[address].members)
        )
        left = await self._advance(
            {a: steps[a] for a in remaining}, candidates, in_rollout=bool(rollout)
        )
        waiting = [left[a] for a in remaining if a in left and remaining[a] & obstacles.keys()]
        going = {
            address.shown(live): live
            for address, live in left.items()
            if ownership.pruned_members(live) & ownership.members_with_copies(live)
        }
        going |= {a.shown(live): live for a, live in built.items() if steps[a].members}
        held = [live for a, live in built.items() if awaited[a] & obstacles.keys()]
        left |= {address: live for address, live in built.items() if absent[address]}
        if not (waiting or held or behind or undecided):
            going = {address.shown(live): live for address, live in left.items()}
        return left | built, results.joined(
            results.awaiting_health(waiting, obstacles, overdue=overdue, absent=held),
            results.pruning(going, overdue=overdue),
        )

    async def _let_go_where_absent(
        self, listed: Collection[Address], candidates: Objects, rollout: FleetRolloutStatus | None
    ) -> tuple[Objects, dict[Address, frozenset[str]]]:
        """Give up the copies that are to stay in absent members, and drop marks that are spent.

        Return the objects that still have copies in such members, and where those are to be pruned.
        """
        writer = self.writer
        found = {
            address: live
            for address, live in (await writer.listings.delivered(writer.owner, listed)).items()
            if not ownership.is_terminating(live) and writer.has_copies(address)
        }
        stale = {a: live for a, live in found.items() if ownership.absent_with_copies(live)}
        inside = await writer.listings.inside(stale)
        staying = {address: obj for address, obj in inside.items() if address not in candidates}
        prune = self.state.lifecycle.prune
        going = pruning.to_prune_where_absent(stale, staying, writer.types, prune=prune)
        absent = {address: going.get(address, frozenset()) for address in found}

        def let_go(address: Address, live: Json) -> Json:
            spared = ownership.absent_with_copies(found[address]) - absent[address]
            due = [m for m in spared if not rollout or history.has_reached(rollout, m)]
            begun = ownership.pruned_absent_members(live) & absent[address]
            return ownership.pruned_where_absent(ownership.kept_in(live, due), begun)

        stored = await writer.edit_each(found, let_go)
        return {a: live for a, live in stored.items() if ownership.absent_with_copies(live)}, absent

    async def _unmark(self, owned: Objects) -> Objects:
        """Return the objects, with no absent member left that is to lose its copy."""
        return await self.writer.edit_each(owned, lambda _, o: ownership.pruned_where_absent(o, ()))

    async def _obstacles(
        self, release: Collection[Address], members: Collection[str]
    ) -> dict[str, results.Obstacle]:
        """Return why the release is not healthy, for each of `members` in which it is not."""
        writer = self.writer
        addresses = list(filter(writer.has_copies, release)) if members else []
        found = await writer.listings.delivered(writer.owner, addresses)
        objects: dict[str, Json | None] = {
            address.shown(obj): obj for address, obj in found.items()
        }
        # The rest are missing, or a Flux option leaves them to someone else.
        rest = await writer.read([a for a in addresses if a not in found], RunReason.PRUNE_FAILED)
        objects |= {str(address): None for address, obj in rest.items() if obj is None}
        return results.obstacles(objects, members)

    async def _advance(
        self, steps: Mapping[Address, pruning.PruneStep], candidates: Objects, *, in_rollout: bool
    ) -> Objects:
        """Carry out each object's step, and return the objects that are still there."""
        sizes = pruning.sizes(candidates[address] for address in steps)

        def advanced(address: Address, live: Json) -> Json:
            if address not in steps:
                return live
            members, is_last = steps[address]
            if starting := members - ownership.pruned_members(live):
                live = ownership.pruned_among(live, {member: sizes[member] for member in starting})
            # An emptied object leaves its rollout, which would then not wait for these members.
            if is_last and not (in_rollout and members):
                return ownership.emptied(live) if self.writer.has_copies(address) else live
            return live if ownership.is_emptied(live) else ownership.pruned_from(live, members)

        left = await self.writer.edit_each(candidates, advanced)

        async def delete(address: Address) -> None:
            is_empty = ownership.can_be_deleted(left[address])
            is_due = is_empty or not self.writer.has_copies(address)
            if is_due and await self.writer.delete(address, left[address]):
                del left[address]

        await for_each([a for a, step in steps.items() if step.is_last and a in left], delete)
        return left

    async def _disown(self, objects: Objects) -> None:
        """Take the owner's labels off the objects, and wake those who want them."""
        transfers, owner = self.writer.transfers, self.writer.owner

        def disowned(address: Address, live: Json) -> Json:
            next_owner = min(transfers.recipients(owner, address), default=None)
            return ownership.disowned(live, partial(self.rollout.is_proven, address), next_owner)

        for address, stored in (await self.writer.edit_each(objects, disowned)).items():
            transfers.announce(owner, address)
            if dig(stored, "spec", "suspend") and not dig(objects[address], "spec", "suspend"):
                cure = "unset its spec.suspend to send it to every member, or to delete it"
                cause = "hooks" if ownership.awaits_hooks(objects[address]) else "rollout"
                message = f"{address} is let go, and suspended as its {cause} did not complete"
                self.warn(RunReason.ROLLOUT_STOPPED, f"{message}; {cure}")


def awaiting_builds(
    candidates: Objects, wanted: Mapping[DeliveryKey, WantedObjects], *, overdue: bool
) -> tuple[set[Address], RunResult | None]:
    """Return the candidates that an unknown build may want, and what to report of them.

    A prune that has begun goes on.
    """
    failures = {key: each.failure for key, each in wanted.items() if each.failure}
    found = {
        address: live
        for address, live in candidates.items()
        if not ownership.is_being_pruned(live)
        and any(address in wanted[k].addresses for k in failures)
    }
    return set(found), results.awaiting_builds(found.values(), failures, overdue=overdue)


def awaiting_moves(candidates: Objects, moves: Moves) -> set[Address]:
    """Return those whose pruning has not begun, if a moved object holds it up in any member."""
    members = set[str]().union(*map(ownership.members_with_copies, candidates.values()))
    if not pruning.obstacles(moves, members):
        return set()
    return {address for address, live in candidates.items() if not ownership.is_being_pruned(live)}
