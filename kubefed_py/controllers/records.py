"""The Secrets that keep each rollout's record and revisions, and the FleetRollouts that show them.

The Secrets are in the control plane's namespace, out of every tenant's reach. A FleetRollout is
beside its owner, where others may be allowed to write it, so no decision rests on one.
"""

import asyncio
import base64
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import astuple
from secrets import token_hex
from typing import NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import ROLLOUTS, Progress, Steering
from kubefed_py.controllers.host import Host
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.informer import Informer, Sink
from kubefed_py.kube.store import Store
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import releases
from kubefed_py.rules.staging import Stage

_RECORD_TYPE, _RECORD_KEY = "kubefed.io/record", "record.json.gz"
_REVISION_TYPE, _REVISION_KEY = "kubefed.io/revision", "revision.json.gz"
_REVISION_NAME = re.compile(r"(revision-[-0-9a-f]+)-[0-9a-f]{20}")


class Owner(NamedTuple):
    resource: Resource
    key: Key
    uid: str

    @property
    def reference(self) -> Json:
        """Its entry in `ownerReferences`."""
        kind = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        return {**kind, "name": self.key.name, "uid": self.uid}


class Record(NamedTuple):
    """How far one owner's rollout has come."""

    key: Key
    """That of its FleetRollout."""
    owner: Owner
    progress: Progress
    was_lost: bool = False
    version: str | None = None
    revisions: Set[str] = frozenset()

    @classmethod
    def read(cls, secret: Json, _: "Record | None" = None) -> "Record | None":
        """None if the Secret is damaged, which counts as a lost record."""
        try:
            stored = orjson.loads(_unpacked(_compressed(secret, _RECORD_KEY)))
            owner = Owner(
                Resource(*stored["resource"]),
                Key.parse(stored["owner"]),
                secret["metadata"]["labels"][names.RECORD_LABEL],
            )
            progress, version = Progress.parse(stored["progress"]), _version(secret)
            revisions = releases.revisions(progress)
            return cls(_record_of(secret), owner, progress, stored["wasLost"], version, revisions)
        except (InvalidError, KeyError, TypeError, ValueError):
            return None

    def data(self) -> Json:
        """Return the `data` of its Secret."""
        stored = {
            "resource": astuple(self.owner.resource),
            "owner": str(self.owner.key),
            "progress": self.progress.to_json(),
            "wasLost": self.was_lost,
        }
        return {_RECORD_KEY: _packed(orjson.dumps(stored))}


class Shown(NamedTuple):
    """What a FleetRollout says. A part that is invalid is None."""

    uid: str
    owners: list[Json]
    was_lost: bool
    steering: Steering | None
    progress: Progress | None

    @classmethod
    def read(cls, obj: Json, _: "Shown | None" = None) -> "Shown":
        metadata, steering, progress = obj["metadata"], None, None
        with suppress(InvalidError):
            steering = Steering.parse(obj.get("spec") or {})
        with suppress(InvalidError):
            progress = Progress.parse(obj.get("status") or {})
        was_lost = dig(metadata, "annotations", names.LOST_ANNOTATION) == "true"
        owners = metadata.get("ownerReferences") or []
        return cls(metadata["uid"], owners, was_lost, steering, progress)


class _Stored(NamedTuple):
    record: Key
    owner: str
    digest: str
    compressed: bytes

    @classmethod
    def read(cls, secret: Json, _: "_Stored | None" = None) -> "_Stored":
        compressed = _compressed(secret, _REVISION_KEY)
        owner = secret["metadata"]["labels"][names.REVISION_LABEL]
        return cls(_record_of(secret), owner, releases.digest(_unpacked(compressed)), compressed)


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def _compressed(secret: Json, key: str) -> bytes:
    return base64.b64decode(dig(secret, "data", key) or "")


def _unpacked(compressed: bytes) -> bytes:
    try:
        return zlib.decompress(compressed, wbits=31)
    except zlib.error:
        return b""


def _version(obj: Json) -> str:
    return str(obj["metadata"]["resourceVersion"])


@contextmanager
def _without_names() -> Iterator[None]:
    """Cut revisions' names short in a refusal. Older ones end in a digest of their content."""
    try:
        yield
    except ApiError as error:
        error.args = (_REVISION_NAME.sub(r"\1-***", str(error)),)
        raise


def _metadata(label: str, key: Key, owner: str) -> Json:
    return {"labels": {label: owner}, "annotations": {names.RECORD_ANNOTATION: str(key)}}


def _record_of(secret: Json) -> Key:
    return Key.parse(dig(secret, "metadata", "annotations", names.RECORD_ANNOTATION) or "")


class Records:
    """Only objects that are rolled out depend on these watches. Their failure holds no other."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._edited: Callable[[Key], None] = lambda _: None
        self._records: Store[Record | None] = Store(
            Record.read, self._record_changed, self._health_changed
        )
        self._secrets: Store[_Stored] = Store(
            _Stored.read, self._secret_changed, self._health_changed
        )
        self._shown: Store[Shown] = Store(Shown.read, self._shown_changed, self._health_changed)
        self._watched: tuple[tuple[Resource, Sink], ...] = (
            (ROLLOUTS, self._shown),
            (SECRETS, self._records),
            (SECRETS, self._secrets),
        )
        self._stored: dict[Key, dict[Key, _Stored]] = defaultdict(dict)
        self._stages: dict[Key, Stage | None] = {}
        self._troubles: dict[Key, str] = {}
        self._listeners: list[Callable[[Key], None]] = []

    async def run(self) -> None:
        host = self._host

        def secrets(label: str, sink: Sink) -> Informer:
            return Informer(
                host.client,
                SECRETS,
                sink,
                host.system_namespace,
                label,
                keeps=lambda secret: host.shard.owns(_record_of(secret).namespace),
            )

        await asyncio.gather(
            host.informer(ROLLOUTS, self._shown).run(),
            secrets(names.RECORD_LABEL, self._records).run(),
            secrets(names.REVISION_LABEL, self._secrets).run(),
        )

    @property
    def are_current(self) -> bool:
        return all(store.current for _, store in self._watched)

    def __iter__(self) -> Iterator[Key]:
        return (record.key for record in self._records.items.values() if record)

    def get(self, key: Key) -> Record | None:
        return self._records.items.get(self._secret_of(key)) if self._records.items else None

    def shown(self, key: Key) -> Shown | None:
        return self._shown.items.get(key)

    def subscribe(self, changed: Callable[[Key], None]) -> None:
        """`changed` gets the key of each record whose stage has been replaced."""
        self._listeners.append(changed)

    def on_edit(self, edited: Callable[[Key], None]) -> None:
        """`edited` gets the key of each record whose FleetRollout has changed."""
        self._edited = edited

    def stage(self, key: Key) -> Stage | None:
        """None until the host has answered, and while a record is about to be made again."""
        if key not in self._stages:
            self._stages[key] = self._build(key)
        return self._stages[key]

    def forget(self, key: Key) -> None:
        """No object follows this record any more."""
        self._stages.pop(key, None)
        self._troubles.pop(key, None)

    def complain(self, key: Key, trouble: str | None) -> None:
        before = self._troubles.pop(key, None)
        if trouble:
            self._troubles[key] = trouble
        if trouble != before:
            self._changed(key)

    async def save(self, record: Record) -> Record:
        """Store a record. Fails with a conflict if another has been stored since it was read."""
        client, secret = self._host.client, self._secret_of(record.key)
        metadata = _metadata(names.RECORD_LABEL, record.key, record.owner.uid)
        if secret in self._records.items:
            metadata["resourceVersion"] = record.version
            patch = {"metadata": metadata, "data": record.data()}
            stored = await client.patch(SECRETS, secret, patch)
        else:
            manifest = SECRETS.manifest(secret, metadata, type=_RECORD_TYPE, data=record.data())
            stored = await client.create(SECRETS, manifest)
        self._records.put(stored)
        return record._replace(version=_version(stored))

    async def show(self, record: Record, steering: Steering, progress: Progress) -> None:
        """Make the record's FleetRollout say this, whatever others have made of it."""
        client, key, owners = self._host.client, record.key, [record.owner.reference]
        if (shown := self.shown(key)) is None:
            manifest = ROLLOUTS.manifest(key, {"ownerReferences": owners}, spec=steering.to_json())
            self._shown.put(created := await client.create(ROLLOUTS, manifest))
            shown = Shown.read(created)
        if (shown.owners, shown.steering) != (owners, steering):
            patch: list[Json] = [
                {"op": "add", "path": "/metadata/ownerReferences", "value": owners},
                {"op": "add", "path": "/spec", "value": steering.to_json()},
            ]
            self._shown.wrote(await client.patch(ROLLOUTS, key, patch))
        if shown.progress != progress:
            self._shown.wrote(await client.set_status(ROLLOUTS, key, shown.uid, progress.to_json()))

    async def remove(self, key: Key) -> None:
        """Delete all that is kept of a rollout. The record goes last, so that a retry finds it."""
        await self.discard(key, None, set())
        if key in self._shown.items:
            await self._host.client.delete(ROLLOUTS, key)
            self._shown.forget(key)
        if (secret := self._secret_of(key)) in self._records.items:
            await self._host.client.delete(SECRETS, secret)
            self._records.forget(secret)

    async def keep(self, key: Key, owner: str, contents: Iterable[bytes]) -> None:
        """Store these revisions, unless they are there."""
        stored = self.revisions(key, owner)
        for content in {each for each in contents if releases.digest(each) not in stored}:
            # Names show in refusals and in audit logs, so they say nothing of the content.
            secret = Key(self._host.system_namespace, f"revision-{owner}-{token_hex(10)}")
            manifest = SECRETS.manifest(
                secret,
                _metadata(names.REVISION_LABEL, key, owner),
                type=_REVISION_TYPE,
                immutable=True,
                data={_REVISION_KEY: _packed(content)},
            )
            with _without_names():
                self._secrets.put(await self._host.client.create(SECRETS, manifest))

    async def discard(self, key: Key, owner: str | None, needed: Set[str]) -> None:
        """Delete the record's revisions, but for those that this owner needs."""
        for secret, stored in list(self._stored.get(key, {}).items()):
            if stored.owner != owner or stored.digest not in needed:
                with _without_names():
                    await self._host.client.delete(SECRETS, secret)
                self._secrets.forget(secret)

    def has_revisions(self, key: Key) -> bool:
        return key in self._stored

    def revisions(self, key: Key, owner: str) -> dict[str, bytes]:
        """Return the compressed revisions that are stored for this owner, by digest."""
        stored = self._stored.get(key, {}).values()
        return {each.digest: each.compressed for each in stored if each.owner == owner}

    def _secret_of(self, key: Key) -> Key:
        return Key(self._host.system_namespace, f"record-{releases.digest(str(key).encode())}")

    def _build(self, key: Key) -> Stage | None:
        trouble = self.split_trouble(key) or self._watch_trouble() or self._troubles.get(key)
        record = self.get(key)
        is_due = record is None and key in self._shown.items and key in self._stored
        if is_due or not all(store.synced.is_set() for _, store in self._watched):
            return Stage(key, trouble=trouble) if trouble else None
        if record is None:
            return Stage(key, trouble=trouble)
        owner = record.owner.uid
        return Stage(key, owner, record.progress, self.revisions(key, owner), trouble)

    def split_trouble(self, key: Key) -> str | None:
        """No process sees all of a rollout that spans shards."""
        record = self.get(key)
        newest = releases.newest(record.progress) if record else None
        objects = [releases.referent(name)[1] for name in newest.objects] if newest else []
        if all(self._host.shard.owns(each.namespace) for each in (key, *objects)):
            return None
        cure = "keep them in one namespace, or run the controller with --shards=1"
        return f"FleetRollout {key} and its objects belong to different shards; {cure}"

    def _watch_trouble(self) -> str | None:
        for resource, store in self._watched:
            error = None if store.current else store.error
            if isinstance(error, ApiError) and error.type_missing:
                return f"the host does not serve {resource.name}; run `kubefedctl init`"
            if error:
                return f"cannot watch {resource.name}: {error}"
        return None

    def _record_changed(self, _secret: Key, old: Record | None, new: Record | None) -> None:
        if record := new or old:
            self._changed(record.key)

    def _shown_changed(self, key: Key, _old: Shown | None, _new: Shown | None) -> None:
        if self.get(key):  # its stage does not depend on it, so no follower is planned again
            self._edited(key)
        else:
            self._changed(key)

    def _secret_changed(self, secret: Key, old: _Stored | None, new: _Stored | None) -> None:
        if old:
            del self._stored[old.record][secret]
            if not self._stored[old.record]:
                del self._stored[old.record]
            self._changed(old.record)
        if new:
            self._stored[new.record][secret] = new
            # A large release stores many, and none matters before the record names it.
            if self._is_awaited(new):
                self._changed(new.record)

    def _is_awaited(self, stored: _Stored) -> bool:
        record = self.get(stored.record)
        return record is None or stored.digest in record.revisions

    def _health_changed(self) -> None:
        for key in {*self._stages, *self, *self._stored}:
            self._changed(key)

    def _changed(self, key: Key) -> None:
        self._stages.pop(key, None)
        for listener in self._listeners:
            listener(key)
