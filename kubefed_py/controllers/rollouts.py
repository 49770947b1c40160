"""Keeps one record for each owner that rolls something out, and moves it along.

An owner is a federated object with `spec.rollout`, or anything that calls `offer` for objects
which carry `kubefed.io/released-by: <the record's key>`. It is steered only by an annotation on the
owner, so whoever steers could as well have changed it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import ROLLOUTS, Phase, Progress, RolloutSpec, Steering
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.peers import Peer, Peers
from kubefed_py.controllers.records import Owner, Record, Records
from kubefed_py.controllers.standings import standings
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.refusals import outlined
from kubefed_py.kube.workqueue import Retry, WorkQueue
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import releases, steering
from kubefed_py.rules.redact import is_sensitive
from kubefed_py.rules.render import Revision
from kubefed_py.rules.rollout import advance
from kubefed_py.rules.snapshot import Snapshot

# Changes in the meantime are gathered, which also bounds the rate of writes to one record.
_REST = 0.2
_WORKERS = 16


class Offer(NamedTuple):
    owner: Owner
    strategy: RolloutSpec | None
    """One that `Strategy.read` accepts. None withdraws: the record and the mark are removed."""
    contents: Mapping[str, bytes] = {}
    """`releases.content` of each object's stored spec, by `releases.reference`."""
    source: str = ""
    """Shown in the history."""
    before: tuple[bytes, frozenset[str]] | None = None
    """For a release of one object: `Staging.before`."""


class Rollouts:
    def __init__(self, host: Host, roster: Roster, peers: Peers, records: Records) -> None:
        self.records = records
        """To read progress: `records.stage(key)`, and `records.subscribe`."""
        self._host, self._roster, self._peers = host, roster, peers
        self._queue: WorkQueue[Key] = WorkQueue(
            "rollout", self._reconcile, workers=_WORKERS, tenant_of=lambda key: key.namespace
        )
        self._owners: dict[Key, Owner] = {}
        self._offers: dict[Key, Offer] = {}
        self._record_of: dict[tuple[str, Key], Key] = {}
        self._followers: dict[Key, set[tuple[str, Key]]] = defaultdict(set)
        records.subscribe(self._record_changed)
        records.on_edit(self._queue.add)

    async def run(self) -> None:
        try:
            await self.records.run()
        finally:
            self._queue.close()

    def key_of(self, owner: Resource, key: Key) -> Key:
        return releases.record_key(owner, key, self._host.system_namespace)

    def offer(self, offer: Offer) -> None:
        """Have it recorded, with retries, as the newest release. Offering that again is free.

        A record whose owner is deleted goes by itself.
        """
        self._offers[self.key_of(offer.owner.resource, offer.owner.key)] = offer
        self.owner_changed(offer.owner)

    def owner_changed(self, owner: Owner) -> None:
        """Look at an owner again: it may have been steered or deleted, or have lost its record."""
        key = self.key_of(owner.resource, owner.key)
        self._owners[key] = owner
        self._queue.add(key)

    def object_changed(self, peer: Peer, key: Key) -> None:
        obj, follower = peer.store.items.get(key), (peer.kind.name, key)
        before, record = self._record_of.get(follower), obj and peer.ledger.record_of(obj)
        if before != record:
            self._unfollow(follower)
        if record:
            self._record_of[follower] = record
            self._followers[record].add(follower)
            self._queue.add(record)
        if obj and (offer := self._own_offer(peer, obj)):
            self.offer(offer)
        elif obj and obj.record_mark:
            self.owner_changed(Owner(peer.kind.federated, key, obj.uid))

    def type_left(self, peer: Peer) -> None:
        for key in peer.store.items:
            self._unfollow((peer.kind.name, key))

    def types_changed(self) -> None:
        for key in self.records:
            self._queue.add(key, urgent=False)

    def _unfollow(self, follower: tuple[str, Key]) -> None:
        if record := self._record_of.pop(follower, None):
            self._followers[record].discard(follower)
            if not self._followers[record]:
                del self._followers[record]
            self._queue.add(record)

    def _own_offer(self, peer: Peer, obj: Snapshot) -> Offer | None:
        owner, staging = Owner(peer.kind.federated, obj.key, obj.uid), obj.staging
        if obj.terminating or not isinstance(obj.revision, Revision):
            return None
        if staging and not staging.released_by:
            contents = {releases.reference(peer.kind, obj.key): staging.content}
            return Offer(
                owner, obj.order.rollout, contents, f"generation {obj.generation}", staging.before
            )
        if obj.record_mark or self.records.get(self.key_of(owner.resource, obj.key)):
            return Offer(owner, None)
        return None

    def _record_changed(self, key: Key) -> None:
        self._queue.add(key)
        for follower in self._followers.get(key, ()):
            self._peers.revisit(*follower)
        record = self.records.get(key)
        if record and key not in self._followers:  # its owner may have given up rollouts
            resource, owner, _ = record.owner
            if peer := self._peers.of_kind(resource.kind, owner):
                peer.revisit(owner)

    async def _reconcile(self, key: Key) -> Retry | None:
        if not (self.records.are_current and key.name):
            return None
        try:
            retry = await self._attend(key)
            await self._tidy(key)
        except (ApiError, InvalidError) as error:
            if not (isinstance(error, ApiError) and error.code in (404, 409)):
                self.records.complain(key, f"cannot keep FleetRollout {key}: {error}")
            raise
        self.records.complain(key, None)
        if key not in self._followers:
            self.records.forget(key)
        await asyncio.sleep(_REST)
        return retry

    async def _attend(self, key: Key) -> Retry | None:
        """Each step can be repeated, and the owner is marked only while there is a record."""
        offer, record = self._offers.get(key), self.records.get(key)
        owner = self._owners.get(key) or (record.owner if record else None)
        if owner is None:
            return None
        # Read afresh: with orders from a cache that lags, a paused rollout could move.
        live = await self._host.client.find(owner.resource, owner.key) or {}
        uid, retry = dig(live, "metadata", "uid"), None
        if record and record.owner.uid != uid:
            await self.records.remove(key)
        if owner.uid == uid and offer and offer.strategy is None:
            notes = (names.RECORD_ANNOTATION, names.STEERING_ANNOTATION)
            await self._annotate(owner, live, dict.fromkeys(notes))
            await self.records.remove(key)
        elif owner.uid == uid and (offer or self.records.get(key) or _mark_of(live) == str(key)):
            retry = await self._roll(key, owner, live, offer)
        if self._offers.get(key) is offer and self._owners.get(key, owner) == owner:
            self._offers.pop(key, None)
            self._owners.pop(key, None)
        return retry

    async def _roll(self, key: Key, owner: Owner, live: Json, offer: Offer | None) -> Retry | None:
        before = self.records.get(key)
        record = before or await self._create(key, owner, live)
        try:
            await self._annotate(owner, live, {names.RECORD_ANNOTATION: str(key)})
            if not (self.records.shown(key) or "deletionTimestamp" in live["metadata"]):
                record = await self._show_anew(record, live)
            if offer and offer.strategy:
                await self._publish(record, offer.strategy, offer)
        finally:  # an offer that the host refuses must not stand in the way of an undo
            if self.records.get(key) is not before:  # that took time, and may have steered it
                live = await self._host.client.get(owner.resource, owner.key)
            asked = steering.read(live)
            retry = await self._advance(key, asked)
            if self.records.shown(key) or "deletionTimestamp" not in live["metadata"]:
                await self._show(key, asked)
        return retry

    async def _create(self, key: Key, owner: Owner, live: Json) -> Record:
        """Store a first record, or one in place of a lost one. Only a pause carries over."""
        is_lost = _mark_of(live) == str(key)
        record = Record(key, owner, Progress(), is_lost)
        asked = Steering(paused=is_lost or steering.read(live).paused)
        shown = self.records.shown(key)
        # Before records had Secrets, the FleetRollout was the record. Only such a one can name
        # revisions that are stored, since a record is now made before them and deleted after.
        if shown and shown.steering and shown.progress and shown.owners == [owner.reference]:
            named = releases.revisions(shown.progress)
            if named & self.records.revisions(key, owner.uid).keys() or (
                is_lost and shown.progress.releases and not named
            ):
                record, asked = Record(key, owner, shown.progress, shown.was_lost), shown.steering
        await self._annotate(owner, live, {names.STEERING_ANNOTATION: steering.annotation(asked)})
        return await self.records.save(record)

    async def _show_anew(self, record: Record, live: Json) -> Record:
        """Make a record's FleetRollout. One that was deleted comes back paused."""
        asked = steering.read(live)
        if record.progress.releases:
            asked = asked.model_copy(update={"paused": True})
            wanted = {names.STEERING_ANNOTATION: steering.annotation(asked)}
            await self._annotate(record.owner, live, wanted)
            record = await self.records.save(record._replace(was_lost=True))
        await self._show(record.key, asked)
        return record

    async def _publish(self, record: Record, strategy: RolloutSpec, offer: Offer) -> None:
        key, uid = record.key, record.owner.uid
        await self.records.keep(key, uid, offer.contents.values())
        objects = {name: releases.digest(content) for name, content in offer.contents.items()}
        progress, now = record.progress, datetime.now(UTC)
        if offer.before and not (progress.releases or record.was_lost):
            content, members = offer.before
            await self.records.keep(key, uid, [content])
            progress = releases.inherited(
                dict.fromkeys(objects, releases.digest(content)), members, now
            )
        await self._save(record, releases.publish(progress, strategy, objects, offer.source, now))

    async def _annotate(self, owner: Owner, live: Json, wanted: Json) -> None:
        if any(dig(live, "metadata", "annotations", k) != v for k, v in wanted.items()):
            patch = {"metadata": {"uid": owner.uid, "annotations": wanted}}
            with outlined(when=is_sensitive(live)):
                await self._host.client.patch(owner.resource, owner.key, patch)

    async def _advance(self, key: Key, asked: Steering) -> Retry | None:
        record, stage = self.records.get(key), self.records.stage(key)
        if not (record and stage and stage.progress.releases and self._roster.host.is_current):
            return None
        found = self.records.split_trouble(key) or standings(stage, self._peers, self._roster)
        if found is None:
            return None
        progress, recheck = advance(record.progress, asked, found, datetime.now(UTC))
        if record.was_lost and not asked.paused:
            record = await self.records.save(record._replace(was_lost=False))
        if record.was_lost and progress.phase == Phase.PAUSED:
            message = f"its FleetRollout or record was lost, so it {progress.message}"
            progress = progress.model_copy(update={"message": message})
        await self._save(record, progress)
        return Retry(recheck) if recheck else None

    async def _save(self, record: Record, progress: Progress) -> None:
        if progress != record.progress:
            await self.records.save(record._replace(progress=progress))

    async def _show(self, key: Key, asked: Steering) -> None:
        if (record := self.records.get(key)) is None:
            return
        listed = record.progress.releases or []
        types = {releases.referent(name)[0] for each in listed for name in each.objects}
        if self._roster.sources.complete or types <= self._peers.keys():
            shown = releases.renamed(record.progress, self._generation)
            await self.records.show(record, asked, shown)

    def _generation(self, name: str, digest: str) -> str:
        """Return the generation of a release's object, or "" if that is at another revision."""
        type_name, key = releases.referent(name)
        obj = peer.store.items.get(key) if (peer := self._peers.get(type_name)) else None
        return str(obj.generation) if obj and obj.staging and obj.staging.digest == digest else ""

    async def _tidy(self, key: Key) -> None:
        if record := self.records.get(key):
            await self.records.discard(key, record.owner.uid, record.revisions)
        elif self.records.has_revisions(key) and not await self._host.client.find(ROLLOUTS, key):
            await self.records.discard(key, None, set())


def _mark_of(owner: Json) -> object:
    return dig(owner, "metadata", "annotations", names.RECORD_ANNOTATION)
