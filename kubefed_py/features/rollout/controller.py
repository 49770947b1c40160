"""Keeps one rollout for each owner: publishes its releases, advances it, and shows the result.

An owner is a federated object with `spec.rollout`, or anything that calls `submit` for objects
which carry `kubefed.io/released-by: <the rollout's key>`. Pauses, approvals and undos come only
from an annotation on the owner, so whoever asks for one could as well have changed the owner.
They are then kept in the rollout's state, from which the annotation is put back if it is lost.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.conditions import Condition
from kubefed_py.api.federated import is_sensitive
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import (
    ROLLOUTS,
    FleetRolloutSpec,
    FleetRolloutStatus,
    MemberState,
    Phase,
    RolloutSpec,
)
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.features.rollout import releases, specs
from kubefed_py.features.rollout.advance import advance, orphaned
from kubefed_py.features.rollout.amending import Edit, changes_no_copy
from kubefed_py.features.rollout.holdback import RolloutAdjustment
from kubefed_py.features.rollout.member_state import Observation
from kubefed_py.features.rollout.observe import find_object, is_listed, observe
from kubefed_py.features.rollout.storage import Owner, RolloutState, StateStore
from kubefed_py.features.rollout.timers import Moment, Timers
from kubefed_py.kube.errors import ApiError, ConflictError, NotFoundError
from kubefed_py.kube.metadata import annotate
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.workqueue import RequeueAfter, UnfinishedError, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.federated import FederatedObject, read_revision
from kubefed_py.plan.revisions import Revision

# Changes in the meantime are gathered, which also bounds the rate of writes to one rollout.
_REST = 0.2
_WORKERS = 16


class NewRelease(NamedTuple):
    """What an owner wants rolled out next."""

    owner: Owner
    strategy: RolloutSpec | None
    """One that passes `check_waves`. None removes the rollout, and the owner's annotations."""
    contents: Mapping[str, bytes] = {}
    """`revision_content` of each object's stored spec, by `releases.reference`."""
    source: str = ""
    """Shown in the history."""
    before: tuple[Mapping[str, bytes], frozenset[str]] | None = None
    """For a first release: the contents that were healthy before it, and in which members."""
    dropped: Mapping[str, Json] = {}
    """What an undo needs besides the content to make each object that leaves anew."""


class Rollouts(Feature):
    """Holds plans back to what each member's release has, and advances each rollout."""

    def __init__(self, host: Host, registry: MemberRegistry, types: StartedTypes) -> None:
        self.states = StateStore(host, self._enqueue)
        """To follow a rollout, use its `snapshot` and `subscribe`."""
        self._host = host
        self._registry = registry
        self._types = types
        self._queue: WorkQueue[Key] = WorkQueue(
            "rollout",
            self._reconcile,
            workers=_WORKERS,
            tenant_of=lambda key: key.namespace,
            rest=_REST,
        )
        self._timers: dict[Key, Timers] = {}
        self._owners: dict[Key, Owner] = {}
        self._submitted: dict[Key, NewRelease] = {}
        # A follower is a federated object, by its type's name and its key, in a rollout.
        self._followed: dict[tuple[str, Key], Key] = {}
        self._followers: dict[Key, set[tuple[str, Key]]] = defaultdict(set)
        self.states.subscribe(self._state_changed)

    async def run(self) -> None:
        try:
            await self.states.run()
        finally:
            self._queue.close()

    def adjustment(self, kind: FederatedType, obj: FederatedObject) -> RolloutAdjustment | None:
        if obj.rollout_revision is None and not obj.pruned_from:
            return None
        key = self._rollout_key(kind, obj)
        return RolloutAdjustment(self.states.snapshot(key) if key else None)

    def key_of(self, owner: Resource, key: Key) -> Key:
        """Return the key of this owner's rollout."""
        return releases.rollout_key(owner, key, self._host.system_namespace)

    def submit(self, release: NewRelease, *, urgent: bool = True) -> None:
        """Have it stored, with retries, as the newest release. Submitting it again is free.

        A rollout whose owner is deleted goes by itself.
        """
        self._submitted[self.key_of(release.owner.resource, release.owner.key)] = release
        self.owner_changed(release.owner, urgent=urgent)

    def owner_changed(self, owner: Owner, *, urgent: bool = True) -> None:
        """Queue an owner's rollout: its annotations may have changed, or it may be gone."""
        key = self.key_of(owner.resource, owner.key)
        self._owners[key] = owner
        self._queue.add(key, urgent=urgent)

    def object_changed(self, propagator: Propagator, key: Key) -> None:
        obj = propagator.store.items.get(key)
        follower = (propagator.kind.name, key)
        rollout = self._rollout_key(propagator.kind, obj) if obj else None
        if self._followed.get(follower) != rollout:
            self._unfollow(follower)
        if obj is None:
            return
        urgent = not (rollout and self._shows(rollout, propagator, obj))
        if rollout:
            self._followed[follower] = rollout
            self._followers[rollout].add(follower)
            self._queue.add(rollout, urgent=urgent or self._is_moving(rollout))
        if release := self._own_release(propagator, obj):
            self.submit(release, urgent=urgent)
        elif obj.record_annotation:
            self.owner_changed(Owner(propagator.kind.federated, key, obj.uid), urgent=urgent)

    def type_stopped(self, propagator: Propagator) -> None:
        for key in propagator.store.items:
            self._unfollow((propagator.kind.name, key))

    def types_changed(self) -> None:
        for key in self.states:
            self._queue.add(key, urgent=False)

    def _rollout_key(self, kind: FederatedType, obj: FederatedObject) -> Key | None:
        return releases.rollout_of(kind, obj, self._host.system_namespace)

    def _enqueue(self, key: Key) -> None:
        self._queue.add(key, urgent=self._is_moving(key))

    def _is_moving(self, key: Key) -> bool:
        """Whether a member is in progress, so that the next may be waiting for us."""
        state = self.states.get(key)
        members = state.status.members or [] if state else []
        return any(each.state == MemberState.PROGRESSING for each in members)

    def _shows(self, key: Key, propagator: Propagator, obj: FederatedObject) -> bool:
        """Whether the FleetRollout has the object's last edit and annotation, so nobody waits."""
        shown = self.states.shown(key)
        if not (shown and shown.status and shown.spec):
            return False
        newest = releases.newest(shown.status)
        name = releases.reference(propagator.kind, obj.key)
        if newest is None or newest.objects.get(name) != str(obj.generation):
            return False
        return not obj.record_annotation or obj.steering_annotation == specs.annotation(shown.spec)

    def _unfollow(self, follower: tuple[str, Key]) -> None:
        if key := self._followed.pop(follower, None):
            self._followers[key].discard(follower)
            if not self._followers[key]:
                del self._followers[key]
            self._queue.add(key)

    def _own_release(self, propagator: Propagator, obj: FederatedObject) -> NewRelease | None:
        """Return the release of an object that is its own owner, or its withdrawal."""
        owner = Owner(propagator.kind.federated, obj.key, obj.uid)
        latest = obj.rollout_revision
        if obj.terminating or not isinstance(obj.revision, Revision):
            return None
        if latest and not latest.released_by:
            name = releases.reference(propagator.kind, obj.key)
            source = f"generation {obj.generation}"
            before = latest.before and ({name: latest.before[0]}, latest.before[1])
            return NewRelease(owner, obj.order.rollout, {name: latest.content}, source, before)
        if obj.record_annotation or self.states.get(self.key_of(owner.resource, obj.key)):
            return NewRelease(owner, None)
        return None

    def _state_changed(self, key: Key) -> None:
        self._enqueue(key)
        for follower in self._followers.get(key, ()):
            self._types.revisit(*follower)
        state = self.states.get(key)
        if state and key not in self._followers:  # its owner may have given up rollouts
            resource, owner, _ = state.owner
            if propagator := self._types.of_kind(resource.kind, owner):
                propagator.revisit(owner)

    async def _reconcile(self, key: Key) -> RequeueAfter | None:
        if not (self.states.are_current and key.name):
            return None
        try:
            requeue = await self._sync(key)
            await self._prune_revisions(key)
        except (NotFoundError, ConflictError):
            raise
        except (ApiError, InvalidError) as error:
            self.states.set_error(key, f"cannot keep FleetRollout {key}: {error}")
            raise
        self.states.set_error(key, None)
        if key not in self._followers:
            self.states.forget(key)
        return requeue

    async def _sync(self, key: Key) -> RequeueAfter | None:
        """Move the rollout along, or remove it, as its owner now requires.

        Each step can be repeated, and the owner is annotated only while there is a state.
        """
        release, state = self._submitted.get(key), self.states.get(key)
        owner = self._owners.get(key) or (state.owner if state else None)
        if owner is None:
            return None
        # Read afresh: with a spec from a cache that lags, a paused rollout could move.
        live = await self._host.client.find(owner.resource, owner.key) or {}
        uid = dig(live, "metadata", "uid")
        requeue = None
        if state and state.owner.uid != uid and release and release.owner.uid == uid:
            await self.states.remove(key)
            state = None
        if state and state.owner.uid != uid:
            await self._sync_orphaned(state, has_namesake=bool(live))
        elif owner.uid == uid and release and release.strategy is None:
            annotations = (names.RECORD_ANNOTATION, names.STEERING_ANNOTATION)
            await self._annotate(owner, live, dict.fromkeys(annotations))
            await self.states.remove(key)
        elif owner.uid == uid and (release or state or _names_rollout(live, key)):
            requeue = await self._sync_owned(key, owner, live, release)
        if self._submitted.get(key) is release and self._owners.get(key, owner) == owner:
            self._submitted.pop(key, None)
            self._owners.pop(key, None)
        return requeue

    async def _sync_orphaned(self, state: RolloutState, *, has_namesake: bool) -> None:
        """Keep the state of an owner that is gone for only as long as objects need it.

        Without it they would get either no repairs, or their untested specs in every member.
        """
        rollout = self.states.snapshot(state.key)
        released = releases.object_names(state.status)
        if rollout is None or not all(is_listed(self._types, name) for name in released):
            raise UnfinishedError("the objects that follow the record are not known yet")
        needed = False
        for name, (propagator, obj) in self._released_by(state).items():
            latest = obj.rollout_revision
            # A namesake may be about to release the object again.
            if latest and rollout.has_proven(name, latest.digest) and not has_namesake:
                await self._let_go(propagator, obj)
            else:
                needed = True
        if needed:
            owner = f"{state.owner.resource.kind} {state.owner.key}"
            await self.states.update(state, status=orphaned(state.status, owner))
            await self.states.hide(state.key)
        else:
            await self.states.remove(state.key)

    def _released_by(self, state: RolloutState) -> dict[str, tuple[Propagator, FederatedObject]]:
        """Return the other objects that follow the rollout, by their names in its releases."""
        followers = {}
        for name in releases.object_names(state.status):
            if found := find_object(self._types, name):
                _, obj = found
                if obj.rollout_revision and obj.rollout_revision.released_by == str(state.key):
                    followers[name] = found
        return followers

    async def _let_go(self, propagator: Propagator, obj: FederatedObject) -> None:
        """Take an object out of the rollout, so that every member gets its spec."""
        annotations = {names.RELEASED_BY_ANNOTATION: None}
        with redacted(when=obj.sensitive):
            written = await annotate(
                self._host.client,
                propagator.kind.federated,
                obj.key,
                obj.resource_version,
                annotations,
            )
        propagator.store.wrote(written)

    async def _sync_owned(
        self, key: Key, owner: Owner, live: Json, release: NewRelease | None
    ) -> RequeueAfter | None:
        """Publish any new release of an owner that exists, then advance and show its rollout."""
        before = self.states.get(key)
        state = before or await self._create(key, owner, live)
        try:
            await self._annotate(owner, live, {names.RECORD_ANNOTATION: str(key)})
            if not (self.states.shown(key) or "deletionTimestamp" in live["metadata"]):
                state = await self._show_anew(state, live)
            if release and release.strategy:
                await self._publish(state, release.strategy, release)
        finally:  # a release that the host refuses must not stand in the way of an undo
            # A write took time, in which the annotation may have changed.
            if self.states.get(key) is not before:
                live = await self._host.client.get(owner.resource, owner.key)
            spec = await self._record_spec(key, live)
            requeue = await self._advance(key, spec)
            if self.states.shown(key) or "deletionTimestamp" not in live["metadata"]:
                await self._show(key)
            await self._write_spec(owner, live, spec)
        return requeue

    async def _record_spec(self, key: Key, live: Json) -> FleetRolloutSpec:
        """Store what the owner's annotation asks, and return all that has been asked."""
        if (state := self.states.get(key)) is None:
            raise UnfinishedError("the record has just been deleted")
        spec = specs.merged(state.spec, specs.read(live), state.status)
        await self.states.update(state, spec=spec)
        return spec

    async def _write_spec(self, owner: Owner, live: Json, spec: FleetRolloutSpec) -> None:
        """Make the annotation say `spec`. Raise ConflictError if more may have been asked since."""
        text = specs.annotation(spec)
        if dig(live, "metadata", "annotations", names.STEERING_ANNOTATION) != text:
            version, wanted = live["metadata"]["resourceVersion"], {names.STEERING_ANNOTATION: text}
            with redacted(when=is_sensitive(live)):
                await annotate(self._host.client, owner.resource, owner.key, version, wanted)

    async def _create(self, key: Key, owner: Owner, live: Json) -> RolloutState:
        """Store a first state, or one in place of a lost one. Only a pause carries over."""
        is_lost = _names_rollout(live, key)
        state = RolloutState(key, owner, FleetRolloutStatus(), is_lost)
        spec = FleetRolloutSpec(paused=is_lost or specs.read(live).paused or None)
        shown = self.states.shown(key)
        # Earlier versions kept the state in the FleetRollout itself, so take it over from there.
        # Only then are its revisions stored without a state, which is made first and deleted last.
        if shown and shown.spec and shown.status and shown.owners == [owner.reference]:
            named = releases.revisions(shown.status)
            if named & self.states.revisions(key, owner.uid).keys() or (
                is_lost and shown.status.releases and not named
            ):
                state, spec = RolloutState(key, owner, shown.status, shown.was_lost), shown.spec
        await self._annotate(owner, live, {names.STEERING_ANNOTATION: specs.annotation(spec)})
        return await self.states.save(state._replace(spec=spec))

    async def _show_anew(self, state: RolloutState, live: Json) -> RolloutState:
        """Create the FleetRollout. One that was deleted comes back paused."""
        spec = specs.merged(state.spec, specs.read(live), state.status)
        if state.status.releases:
            spec = spec.model_copy(update={"paused": True})
            wanted = {names.STEERING_ANNOTATION: specs.annotation(spec)}
            await self._annotate(state.owner, live, wanted)
            state = await self.states.save(state._replace(was_lost=True, spec=spec))
        await self._show(state.key)
        return state

    async def _publish(
        self, state: RolloutState, strategy: RolloutSpec, release: NewRelease
    ) -> None:
        """Store the release's revisions, and then the state that names them."""
        key, uid = state.key, state.owner.uid
        await self.states.save_revisions(key, uid, release.contents.values())
        status = state.status
        now = datetime.now(UTC)
        if release.before and not (status.releases or state.was_lost):
            contents, members = release.before
            await self.states.save_revisions(key, uid, contents.values())
            status = releases.inherited(releases.digests(contents), members, now)
        objects = releases.digests(release.contents)
        if self._is_amendment(key, release.contents):
            status = releases.amended(status, objects)
        status = releases.publish(status, strategy, objects, release.source, now)
        named = releases.object_names(status) - objects.keys()
        dropped = {k: v for k, v in {**state.dropped, **release.dropped}.items() if k in named}
        await self.states.update(state, status=status, dropped=dropped)

    def _is_amendment(self, key: Key, contents: Mapping[str, bytes]) -> bool:
        """Whether these differ from the newest release only in whom a chart was rendered for."""
        rollout = self.states.snapshot(key)
        if not (rollout and (newest := releases.newest(rollout.status))):
            return False
        changed = {name for name, _ in newest.objects.items() ^ releases.digests(contents).items()}
        new = {name: orjson.loads(contents[name]) for name in changed & contents.keys()}
        if not (new and all("renderedFor" in spec for spec in new.values())):
            return False
        edits = []
        for name in changed:
            if not is_listed(self._types, name):
                raise UnfinishedError("the objects of the release are not known yet")
            type_name, own = releases.referent(name)
            digest = newest.objects.get(name)
            old = rollout.content(digest) if digest else None
            if (propagator := self._types.get(type_name)) is None or (digest and not old):
                return False
            before = read_revision(propagator.kind, own, orjson.loads(old)) if old else None
            after = read_revision(propagator.kind, own, new[name]) if name in new else None
            if isinstance(before, Condition) or isinstance(after, Condition):
                return False
            obj = propagator.store.items.get(own)
            edits.append(
                Edit(before, after, obj.recorded, obj.choice) if obj else Edit(before, after)
            )
        return changes_no_copy(edits, self._registry.fleet)

    async def _annotate(self, owner: Owner, live: Json, wanted: Json) -> None:
        if any(dig(live, "metadata", "annotations", k) != v for k, v in wanted.items()):
            patch = {"metadata": {"uid": owner.uid, "annotations": wanted}}
            with redacted(when=is_sensitive(live)):
                await self._host.client.patch(owner.resource, owner.key, patch)

    async def _advance(self, key: Key, spec: FleetRolloutSpec) -> RequeueAfter | None:
        state, rollout = self.states.get(key), self.states.snapshot(key)
        if not (state and rollout and rollout.status.releases and self._registry.host.is_current):
            return None
        error = self.states.shard_error(key)
        observation = (
            Observation(error=error) if error else observe(rollout, self._types, self._registry)
        )
        if observation is None:
            return None
        now = Moment(datetime.now(UTC), time.monotonic())
        timers = self._timers.pop(key, {})
        status, recheck, timers = advance(state.status, spec, observation, now, timers)
        if timers:
            self._timers[key] = timers
        if state.was_lost and not spec.paused:
            state = await self.states.update(state, was_lost=False)
        if state.was_lost and status.phase == Phase.PAUSED:
            message = f"its FleetRollout or record was lost, so it {status.message}"
            status = status.model_copy(update={"message": message})
        await self.states.update(state, status=status)
        return RequeueAfter(recheck) if recheck else None

    async def _show(self, key: Key) -> None:
        """Write the FleetRollout, once the generations that it shows are known."""
        if (state := self.states.get(key)) is None:
            return
        type_names = {releases.referent(name)[0] for name in releases.object_names(state.status)}
        if self._types.complete or type_names <= self._types.keys():
            shown = releases.renamed(state.status, self._generation)
            await self.states.show(state, shown)

    def _generation(self, name: str, digest: str) -> str:
        """Return the generation of a release's object, or "" if that is at another revision."""
        if found := find_object(self._types, name):
            _, obj = found
            if obj.rollout_revision and obj.rollout_revision.digest == digest:
                return str(obj.generation)
        return ""

    async def _prune_revisions(self, key: Key) -> None:
        """Delete the revisions that no release names."""
        if state := self.states.get(key):
            await self.states.prune_revisions(key, state.owner.uid, state.revisions)
            return
        self._timers.pop(key, None)
        if self.states.has_revisions(key) and not await self._host.client.find(ROLLOUTS, key):
            await self.states.prune_revisions(key, None, set())


def _names_rollout(owner: Json, key: Key) -> bool:
    """Whether the owner's annotation says that it has this rollout."""
    return bool(dig(owner, "metadata", "annotations", names.RECORD_ANNOTATION) == str(key))
