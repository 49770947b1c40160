"""Where a rollout is stored: Secrets for its state and revisions, and a FleetRollout to show it.

The Secrets are in the control plane's namespace, out of every tenant's reach. A FleetRollout is
beside its owner, where others may be allowed to write it, so no decision rests on one.
"""

import asyncio
import base64
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import astuple
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutSpec, FleetRolloutStatus
from kubefed_py.controllers.host import Host
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ApiError, TypeNotServedError
from kubefed_py.kube.informer import Informer, Sink
from kubefed_py.kube.store import Store
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.revisions import digest_of

STATE_KEY = "record.json.gz"
REVISION_KEY = "revision.json.gz"
_STATE_TYPE = "kubefed.io/record"
_REVISION_TYPE = "kubefed.io/revision"
_REVISION_NAME = re.compile(r"(revision-[-0-9a-f]+)-[0-9a-f]{20}")


class Owner(NamedTuple):
    """The object whose edits a rollout releases."""

    resource: Resource
    key: Key
    uid: str

    @property
    def reference(self) -> Json:
        """Its entry in `ownerReferences`."""
        kind = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        return {**kind, "name": self.key.name, "uid": self.uid}


class RolloutState(NamedTuple):
    """How far one owner's rollout has come, as its Secret has it."""

    key: Key
    """That of its FleetRollout."""
    owner: Owner
    status: FleetRolloutStatus
    was_lost: bool = False
    """It or its FleetRollout was deleted, and nobody has resumed the rollout since."""
    version: str | None = None
    """The Secret's resourceVersion."""
    revisions: Set[str] = frozenset()
    """The digests that its releases name."""
    dropped: Mapping[str, Json] = {}
    """`NewRelease.dropped`, of the objects that any of its releases has."""
    spec: FleetRolloutSpec = FleetRolloutSpec()
    """What has been asked of it. That stands even if the owner loses its annotation."""

    @classmethod
    def read(cls, secret: Json, _: "RolloutState | None" = None) -> "RolloutState | None":
        """Return the state in a Secret, or None if it is damaged, which counts as lost."""
        try:
            stored = orjson.loads(unpacked(compressed(secret, STATE_KEY)))
            owner = Owner(
                Resource(*stored["resource"]),
                Key.parse(stored["owner"]),
                secret["metadata"]["labels"][names.RECORD_LABEL],
            )
            status = FleetRolloutStatus.parse(stored["progress"])
            return cls(
                _rollout_of(secret),
                owner,
                status,
                was_lost=stored["wasLost"],
                version=_version(secret),
                revisions=releases.revisions(status),
                dropped=stored.get("dropped", {}),
                spec=FleetRolloutSpec.parse(stored.get("spec", {})),
            )
        except (InvalidError, KeyError, TypeError, ValueError):
            return None

    def data(self) -> Json:
        """Return the `data` of its Secret."""
        stored = {
            "resource": astuple(self.owner.resource),
            "owner": str(self.owner.key),
            "progress": self.status.to_json(),
            "wasLost": self.was_lost,
            "dropped": self.dropped,
            "spec": self.spec.to_json(),
        }
        return {STATE_KEY: encoded(orjson.dumps(stored))}


class FleetRollout(NamedTuple):
    """A FleetRollout as the host has it. A part that is invalid is None."""

    uid: str
    owners: list[Json]
    was_lost: bool
    spec: FleetRolloutSpec | None
    status: FleetRolloutStatus | None

    @classmethod
    def read(cls, obj: Json, _: "FleetRollout | None" = None) -> "FleetRollout":
        metadata = obj["metadata"]
        spec = status = None
        with suppress(InvalidError):
            spec = FleetRolloutSpec.parse(obj.get("spec") or {})
        with suppress(InvalidError):
            status = FleetRolloutStatus.parse(obj.get("status") or {})
        was_lost = dig(metadata, "annotations", names.LOST_ANNOTATION) == "true"
        owners = metadata.get("ownerReferences") or []
        return cls(metadata["uid"], owners, was_lost, spec, status)


class StoredRevision(NamedTuple):
    """One revision of one object, as its Secret has it."""

    rollout: Key
    owner: str
    digest: str
    compressed: bytes

    @classmethod
    def read(cls, secret: Json, _: "StoredRevision | None" = None) -> "StoredRevision":
        data = compressed(secret, REVISION_KEY)
        owner = secret["metadata"]["labels"][names.REVISION_LABEL]
        return cls(_rollout_of(secret), owner, digest_of(unpacked(data)), data)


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


def _rollout_of(secret: Json) -> Key:
    """Return the key of the rollout that a Secret belongs to."""
    return Key.parse(dig(secret, "metadata", "annotations", names.RECORD_ANNOTATION) or "")


class StateStore:
    """Watches and writes every rollout's state, revisions and FleetRollout.

    Only objects that are rolled out depend on these watches, so their failure holds no other.
    """

    def __init__(self, host: Host, edited: Callable[[Key], None]) -> None:
        """`edited` is called with the key of each rollout whose FleetRollout has changed."""
        self._host = host
        self._edited = edited
        self._states: Store[RolloutState | None] = Store(
            RolloutState.read, self._state_changed, self._watch_changed
        )
        self._revisions: Store[StoredRevision] = Store(
            StoredRevision.read, self._revision_changed, self._watch_changed
        )
        self._shown: Store[FleetRollout] = Store(
            FleetRollout.read, self._shown_changed, self._watch_changed
        )
        self._watched: tuple[tuple[Resource, Sink], ...] = (
            (ROLLOUTS, self._shown),
            (SECRETS, self._states),
            (SECRETS, self._revisions),
        )
        self._revisions_of: dict[Key, dict[Key, StoredRevision]] = defaultdict(dict)
        self._snapshots: dict[Key, RolloutSnapshot | None] = {}
        self._errors: dict[Key, str] = {}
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
                keeps=lambda secret: host.shard.owns(_rollout_of(secret).namespace),
            )

        await asyncio.gather(
            host.informer(ROLLOUTS, self._shown).run(),
            secrets(names.RECORD_LABEL, self._states).run(),
            secrets(names.REVISION_LABEL, self._revisions).run(),
        )

    @property
    def are_current(self) -> bool:
        """Whether all three watches are current."""
        return all(store.current for _, store in self._watched)

    def __iter__(self) -> Iterator[Key]:
        return (state.key for state in self._states.items.values() if state)

    def get(self, key: Key) -> RolloutState | None:
        return self._states.items.get(self._secret_of(key)) if self._states.items else None

    def shown(self, key: Key) -> FleetRollout | None:
        """Return the FleetRollout that shows this rollout, if the host has one."""
        return self._shown.items.get(key)

    def subscribe(self, changed: Callable[[Key], None]) -> None:
        """Call `changed` with the key of each rollout whose snapshot has been replaced."""
        self._listeners.append(changed)

    def snapshot(self, key: Key) -> RolloutSnapshot | None:
        """Return the rollout as planning needs it.

        That is None until the host has answered, and while a lost state is about to be made again.
        """
        if key not in self._snapshots:
            self._snapshots[key] = self._build(key)
        return self._snapshots[key]

    def forget(self, key: Key) -> None:
        """Drop what is cached of a rollout that no object follows any more."""
        self._snapshots.pop(key, None)
        self._errors.pop(key, None)

    def set_error(self, key: Key, error: str | None) -> None:
        """Set or clear the reason why the rollout cannot be stored, for its objects' status."""
        before = self._errors.pop(key, None)
        if error:
            self._errors[key] = error
        if error != before:
            self._changed(key)

    async def save(self, state: RolloutState) -> RolloutState:
        """Store a state. Raise ConflictError if another has been stored since it was read."""
        client, secret = self._host.client, self._secret_of(state.key)
        metadata = _metadata(names.RECORD_LABEL, state.key, state.owner.uid)
        if secret in self._states.items:
            metadata["resourceVersion"] = state.version
            patch = {"metadata": metadata, "data": state.data()}
            stored = await client.patch(SECRETS, secret, patch)
        else:
            manifest = SECRETS.manifest(secret, metadata, type=_STATE_TYPE, data=state.data())
            stored = await client.create(SECRETS, manifest)
        self._states.put(stored)
        return state._replace(version=_version(stored))

    async def update(self, state: RolloutState, **changes: Any) -> RolloutState:
        """Return the state with these fields changed, having saved it if that makes it differ."""
        changed = state._replace(**changes)
        return state if changed == state else await self.save(changed)

    async def show(self, state: RolloutState, status: FleetRolloutStatus) -> None:
        """Make the rollout's FleetRollout say this, whatever others have made of it."""
        client, key, spec = self._host.client, state.key, state.spec
        owners = [state.owner.reference]
        if (shown := self.shown(key)) is None:
            manifest = ROLLOUTS.manifest(key, {"ownerReferences": owners}, spec=spec.to_json())
            self._shown.put(created := await client.create(ROLLOUTS, manifest))
            shown = FleetRollout.read(created)
        if (shown.owners, shown.spec) != (owners, spec):
            patch: list[Json] = [
                {"op": "add", "path": "/metadata/ownerReferences", "value": owners},
                {"op": "add", "path": "/spec", "value": spec.to_json()},
            ]
            self._shown.wrote(await client.patch(ROLLOUTS, key, patch))
        if shown.status != status:
            self._shown.wrote(await client.set_status(ROLLOUTS, key, shown.uid, status.to_json()))

    async def hide(self, key: Key) -> None:
        """Delete the FleetRollout, and leave the state."""
        if key in self._shown.items:
            await self._host.client.delete(ROLLOUTS, key)
            self._shown.forget(key)

    async def remove(self, key: Key) -> None:
        """Delete all that is kept of a rollout. The state goes last, so a retry finds it."""
        await self.prune_revisions(key, None, set())
        await self.hide(key)
        if (secret := self._secret_of(key)) in self._states.items:
            await self._host.client.delete(SECRETS, secret)
            self._states.forget(secret)

    async def save_revisions(self, key: Key, owner: str, contents: Iterable[bytes]) -> None:
        """Store these revisions, unless they are there."""
        stored = self.revisions(key, owner)
        for content in {each for each in contents if digest_of(each) not in stored}:
            # Names show in refusals and in audit logs, so they say nothing of the content.
            secret = Key(self._host.system_namespace, f"revision-{owner}-{token_hex(10)}")
            manifest = SECRETS.manifest(
                secret,
                _metadata(names.REVISION_LABEL, key, owner),
                type=_REVISION_TYPE,
                immutable=True,
                data={REVISION_KEY: encoded(content)},
            )
            with _without_names():
                self._revisions.put(await self._host.client.create(SECRETS, manifest))

    async def prune_revisions(self, key: Key, owner: str | None, needed: Set[str]) -> None:
        """Delete the rollout's revisions, but for those that this owner needs."""
        for secret, stored in list(self._revisions_of.get(key, {}).items()):
            if stored.owner != owner or stored.digest not in needed:
                with _without_names():
                    await self._host.client.delete(SECRETS, secret)
                self._revisions.forget(secret)

    def has_revisions(self, key: Key) -> bool:
        return key in self._revisions_of

    def revisions(self, key: Key, owner: str) -> dict[str, bytes]:
        """Return the compressed revisions that are stored for this owner, by digest."""
        stored = self._revisions_of.get(key, {}).values()
        return {each.digest: each.compressed for each in stored if each.owner == owner}

    def _secret_of(self, key: Key) -> Key:
        return Key(self._host.system_namespace, secret_name(key))

    def _build(self, key: Key) -> RolloutSnapshot | None:
        error = self.shard_error(key) or self._watch_error() or self._errors.get(key)
        state = self.get(key)
        is_lost = state is None and key in self._shown.items and key in self._revisions_of
        if is_lost or not all(store.synced.is_set() for _, store in self._watched):
            return RolloutSnapshot(key, error=error) if error else None
        if state is None:
            return RolloutSnapshot(key, error=error)
        owner = state.owner.uid
        return RolloutSnapshot(key, owner, state.status, self.revisions(key, owner), error)

    def shard_error(self, key: Key) -> str | None:
        """Return an error if the rollout spans shards, as no process sees all of it then."""
        state = self.get(key)
        newest = releases.newest(state.status) if state else None
        objects = [releases.referent(name)[1] for name in newest.objects] if newest else []
        if all(self._host.shard.owns(each.namespace) for each in (key, *objects)):
            return None
        cure = "keep them in one namespace, or run the controller with --shards=1"
        return f"FleetRollout {key} and its objects belong to different shards; {cure}"

    def _watch_error(self) -> str | None:
        """Return why one of the watches fails, if one does."""
        for resource, store in self._watched:
            error = None if store.current else store.error
            if isinstance(error, TypeNotServedError):
                return f"the host does not serve {resource.name}; run `kubefedctl init`"
            if error:
                return f"cannot watch {resource.name}: {error}"
        return None

    def _state_changed(self, _: Key, old: RolloutState | None, new: RolloutState | None) -> None:
        if state := new or old:
            self._changed(state.key)

    def _shown_changed(
        self, key: Key, _old: FleetRollout | None, _new: FleetRollout | None
    ) -> None:
        if self.get(key):  # its snapshot does not depend on it, so no follower is planned again
            self._edited(key)
        else:
            self._changed(key)

    def _revision_changed(
        self, secret: Key, old: StoredRevision | None, new: StoredRevision | None
    ) -> None:
        if old:
            del self._revisions_of[old.rollout][secret]
            if not self._revisions_of[old.rollout]:
                del self._revisions_of[old.rollout]
            self._changed(old.rollout)
        if new:
            self._revisions_of[new.rollout][secret] = new
            # A large release stores many, and none matters before the state names it.
            state = self.get(new.rollout)
            if state is None or new.digest in state.revisions:
                self._changed(new.rollout)

    def _watch_changed(self) -> None:
        for key in {*self._snapshots, *self, *self._revisions_of}:
            self._changed(key)

    def _changed(self, key: Key) -> None:
        self._snapshots.pop(key, None)
        for listener in self._listeners:
            listener(key)


def secret_name(key: Key) -> str:
    """Return the name of the Secret that has the state which this FleetRollout shows."""
    return f"record-{digest_of(str(key).encode())}"


def encoded(content: bytes) -> str:
    """Return the content as a value of a Secret's `data`: gzipped, then in base64."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def compressed(secret: Json, key: str) -> bytes:
    """Return one value of a Secret's `data`, still gzipped."""
    return base64.b64decode(dig(secret, "data", key) or "")


def unpacked(data: bytes) -> bytes:
    """Return what was gzipped, or nothing if it is damaged."""
    try:
        return zlib.decompress(data, wbits=31)
    except zlib.error:
        return b""
