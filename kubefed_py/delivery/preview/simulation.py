"""What the runs of some deliveries would do to the host's federated objects."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import Model
from kubefed_py.api.rollout import Phase, RolloutSpec
from kubefed_py.api.target_names import real_key
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply import history, inventory, ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.models import DeliveryKey, DeliverySpec, RunReason
from kubefed_py.delivery.postbuild import member_variables
from kubefed_py.delivery.prune import pruning
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.objects import Json, Key, dig
from kubefed_py.preview.findings import DiffFinding, Effect


class BuildNote(Model):
    """What a preview must know of a build besides its objects. `kubefedctl build` prints it."""

    objects: int
    """How many there are, which tells a whole build from a part of one."""
    owner: str = ""
    prune: bool = False
    allow_empty: bool = False
    substitutes: bool = False
    disposable: bool = False
    rollout: RolloutSpec | None = None

    @classmethod
    def of(cls, obj: Json, spec: DeliverySpec, objects: int) -> "BuildNote":
        own = {
            "objects": objects,
            "substitutes": not isinstance(spec, KustomizationSpec) or spec.post_build is not None,
            "owner": DeliveryKey.of(obj).stored,
            "disposable": ownership.is_disposable(obj),
        }
        return cls.parse(spec.to_json() | own)


class Build(NamedTuple):
    """One delivery's federated objects, as a preview has built or read them."""

    note: BuildNote
    items: Objects

    @property
    def owner(self) -> DeliveryKey:
        return DeliveryKey.parse(self.note.owner)

    @property
    def rollout_key(self) -> Key:
        """The key of its FleetRollout."""
        return releases.rollout_key(self.owner.resource, self.owner.key, names.SYSTEM_NAMESPACE)


@dataclass
class SimulatedRuns:
    """What some runs would write and prune, and why others would fail."""

    written: dict[DeliveryKey, Objects] = field(default_factory=dict)
    """By owner: each object as the host would hold it."""
    pruned: dict[DeliveryKey, list[Json]] = field(default_factory=dict)
    """By owner: each object as pruning would leave it, to have its copies removed."""
    failures: dict[DeliveryKey, list[str]] = field(default_factory=dict)
    """By owner: why its run would change nothing."""
    findings: list[DiffFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ended_undos: set[Key] = field(default_factory=set)
    """The FleetRollouts whose undo a build ends, so that members get all of that build."""


def simulate(
    builds: Sequence[Build],
    stored: Objects,
    owners: Mapping[DeliveryKey, Json],
    types: Collection[FederatedType],
    rollouts: Mapping[Key, RolloutSnapshot] | None = None,
    unbuilt: Collection[DeliveryKey] = (),
) -> SimulatedRuns:
    """Return what the builds would do if each ran once nothing stopped it, as retries would.

    `stored` has the host's objects that the builds name or own, and `owners` the host's
    deliveries that these name. `rollouts` are theirs, by key. The `unbuilt` were given
    too, but could not be built.
    """
    by_owner = {each.owner: each for each in builds}
    runs = _Simulation(by_owner, stored, owners, types, rollouts or {}, unbuilt, dict(stored))
    waiting = list(builds)
    while ready := next((each for each in waiting if not any(runs.obstacles(each))), None):
        waiting.remove(ready)
        runs.write(ready)
        runs.prune(ready)
    runs.result.failures = {each.owner: list(runs.obstacles(each)) for each in waiting}
    return runs.result


@dataclass
class _Simulation:
    """A copy of the host's objects, to which the runs are applied one by one."""

    _builds: Mapping[DeliveryKey, Build]
    _stored: Objects
    _owners: Mapping[DeliveryKey, Json]
    _types: Collection[FederatedType]
    _rollouts: Mapping[Key, RolloutSnapshot]
    _unbuilt: Collection[DeliveryKey]
    _host: Objects
    """What the runs so far have made of `_stored`."""
    result: SimulatedRuns = field(default_factory=SimulatedRuns)

    def obstacles(self, build: Build) -> Iterator[str]:
        """Yield each reason for which the build's run would fail now."""
        note, owner = build.note, build.owner
        if not build.items and note.prune and not note.allow_empty and self._stale(build):
            yield "builds nothing, so all would be pruned; set spec.allowEmpty if that is meant"
        literal = [] if note.substitutes else member_variables.left_as_text(build.items.values())
        owned = (obj for obj in self._stored.values() if ownership.owner_of(obj) == owner)
        if literal and member_variables.were_filled_in(owned, list(build.items.values())):
            yield f"stops at {member_variables.needs_post_build(literal)}"
        for address, built in build.items.items():
            live = self._host.get(address)
            other = ownership.owner_of(live or {})
            if other in self._unbuilt:
                continue
            has_owner = other in self._builds or other in self._owners
            if conflict := ownership.conflict(built, live, has_owner=has_owner):
                hint = ", and give both with -f" if has_owner else ""
                yield f"has a {RunReason.CONFLICT}: {address} {conflict}{hint}"

    def write(self, build: Build) -> None:
        written = self.result.written[build.owner] = {}
        others = (a for a, obj in self._host.items() if ownership.owner_of(obj) != build.owner)
        shared = ownership.shared(
            {address: self._host.get(address) for address in build.items},
            (address for address in others if address not in build.items),
            self._types,
        )
        for address, built in build.items.items():
            live = self._host.get(address)
            if ownership.is_left_alone(built, live):
                continue
            if (other := ownership.owner_of(live or {})) in self._unbuilt:
                why = f"{other} has it now, and could not be built"
                self.result.notes.append(f"{address} is not checked: {why}")
                continue
            if build.note.rollout:
                built = ownership.released_by(built, str(build.rollout_key))
            obj = ownership.updated(built, live)
            is_disposable = build.note.disposable and address not in shared
            obj = ownership.inheriting(obj, disposable=is_disposable)
            written[address] = self._host[address] = obj
            stored = self._stored.get(address)
            if stored and ownership.owner_of(stored) not in self._builds:
                why = f"it exists on the host, and {build.owner} takes it over"
                self._find(address, Effect.ADOPTED, why)

    def prune(self, build: Build) -> None:
        is_undone = self._is_undone(build)
        snapshot = self._rollouts.get(build.rollout_key)
        if snapshot and snapshot.status.phase == Phase.UNDONE and not is_undone:
            self.result.ended_undos.add(build.rollout_key)
        pruned = self.result.pruned[build.owner] = []
        notes = self.result.notes
        stale = self._stale(build)
        built = {address for each in self._builds.values() for address in each.items}
        staying = built | (self._host.keys() - stale.keys())
        going = pruning.to_prune(
            stale, staying, self._types, prune=build.note.prune, transferred=built
        )
        for address, live in stale.items():
            if address not in going:
                self._host[address] = ownership.disowned(live, lambda _: True)
                wanting = (key for key, each in self._builds.items() if address in each.items)
                next_owner = next(wanting, None)
                if next_owner and next_owner not in self._owners:
                    cure = f"create {next_owner} before this commit is pushed"
                    self._find(address, Effect.PRUNED, f"its new owner is not on the host; {cure}")
                    continue
                fate = f"moves to {next_owner}" if next_owner else "is let go"
                if not next_owner and ownership.awaits_hooks(live):
                    fate += ", suspended as its hooks did not complete"
                notes.append(
                    f"{address.shown(live)} leaves {build.owner} and {fate}; its copies stay"
                )
            elif is_undone:
                why = f"the release of {build.owner} is undone"
                notes.append(
                    f"{address.shown(live)} is pruned only with the next release, as {why}"
                )
            else:
                obj = ownership.inheriting(live, disposable=build.note.disposable)
                pruned.append(ownership.emptied(obj))
                pace = ", and goes wave by wave" if build.note.rollout else ""
                why = f"it has left the build of {build.owner}{pace}"
                self._find(address, Effect.PRUNED, why)
        if not is_undone:
            self._prune_where_absent(build, going)

    def _prune_where_absent(self, build: Build, pruned: Collection[Address]) -> None:
        """Mark the written objects as pruning will, once the release is healthy."""
        written = self.result.written[build.owner]
        staying = {address: obj for address, obj in self._host.items() if address not in pruned}
        going = pruning.to_prune_where_absent(written, staying, self._types, prune=build.note.prune)
        for address, obj in written.items():
            if absent := ownership.absent_with_copies(obj):
                members = going.get(address, frozenset())
                kept = ownership.kept_in(obj, absent - members)
                written[address] = ownership.pruned_where_absent(kept, members)

    def _is_undone(self, build: Build) -> bool:
        """Whether the build, as it has been written, is a release that an undo has taken back."""
        written = self.result.written[build.owner]
        release = history.release_of(written, build.rollout_key, self._types)
        uid = dig(self._owners.get(build.owner), "metadata", "uid")
        snapshot = self._rollouts.get(build.rollout_key) if build.note.rollout else None
        return history.has_undone(snapshot, uid, release)

    def _stale(self, build: Build) -> Objects:
        """Return what has left the build, by the inventory as a run would repair it."""
        status = dig(self._owners.get(build.owner), "status") or {}
        is_lost = "inventory" not in status
        listed = set(inventory.read(status, self._types))
        return {
            address: live
            for address, live in self._host.items()
            if address not in build.items
            and ownership.owner_of(live) == build.owner
            and (is_lost or address in listed or ownership.was_labelled_by_a_run(live))
            and not ownership.is_terminating(live)
        }

    def _find(self, address: Address, effect: Effect, why: str) -> None:
        key = real_key(self._host[address])
        self.result.findings.append(DiffFinding(address.resource.kind, key, effect, (why,)))
