"""Replacing a copy that cannot be changed in place, without leaving the member empty-handed."""

import time
from dataclasses import dataclass, field, replace

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.refusals import outlined
from kubefed_py.members.attempts import Attempt
from kubefed_py.members.holdings import Holdings
from kubefed_py.members.inspector import Inspector
from kubefed_py.members.writer import BlockedError, Writer
from kubefed_py.objects import Json, Key
from kubefed_py.rules import kinds, ownership, removals
from kubefed_py.rules.observed import observe
from kubefed_py.rules.plan import Apply
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.removals import Removal
from kubefed_py.rules.render import SERVER_METADATA, Copy

# Each try deletes the copy, which restarts its pods.
_PAUSE_AFTER_FAILURE = 600.0


async def check_replacement(writer: Writer, copy: Copy, live: Json, *, disposable: bool) -> None:
    """Raise unless nothing is lost with `live`, and the member would create `copy` in its place."""
    key = copy.revision.key
    found = await Inspector(writer.client).contents(writer.target, key, live["metadata"]["uid"])
    if found.failure and not disposable:
        raise BlockedError(Code.UPDATE_FAILED, found.failure)
    removal = Removal(writer.target, key, found, deleted=True, disposable=disposable)
    if why := removals.judge_alone(removal):
        cure = f"undo the change, or allow the loss with {names.DISPOSABLE_ANNOTATION}"
        raise BlockedError(Code.UPDATE_FAILED, f"is not recreated, since {why}; {cure}")
    try:
        await writer.create(copy.manifest(), dry_run=True)
    except ApiError as error:
        if error.reason != "AlreadyExists":  # checked last, after validation and admission
            raise


@dataclass(frozen=True)
class Replacer:
    """Deletes and recreates a copy, and restores it on failure.

    It creates with POST, because only that request can be rehearsed while the name is taken.
    """

    known: Holdings
    writer: Writer
    deleted: dict[Key, Json] = field(default_factory=dict)
    """The copies that we have deleted, until they are replaced or put back."""

    async def make_way(self, key: Key, intent: Apply, attempt: Attempt) -> bool:
        """Delete the copy if its replacement is sure to be valid. Return whether it did."""
        known = self.known
        if attempt.put_back and time.monotonic() < attempt.put_back[0]:
            raise BlockedError(Code.UPDATE_FAILED, attempt.put_back[1])
        live = await self.writer.client.find(self.writer.target, key)
        owner = known.source.owner(key)
        if not (owner and live and ownership.is_ours(live)) or attempt.was_replaced:
            return False
        await check_replacement(
            self.writer, _like(intent.copy, live), live, disposable=owner.disposable
        )
        if known.intent(key) != intent or known.restriction(key, intent):
            return False
        if await known.source.is_hosts_own(key, live["metadata"]["uid"]):
            return False
        self.deleted[key] = live  # first, since a delete that fails may have happened
        if left := await self.writer.delete(key, observe(live, None), {}):
            known.seen[key] = observe(left, None)
        else:
            known.seen.pop(key, None)
        known.log.info("copy removed", object=str(key))
        return True

    async def fill_gap(self, key: Key, intent: Apply, attempt: Attempt) -> bool:
        """Replace the copy that we deleted, or else put it back. Return whether one was missing."""
        if (old := self.deleted.get(key)) is None:
            return False
        if live := await self.writer.client.find(self.writer.target, key):
            if "deletionTimestamp" in live["metadata"]:
                name = f"{self.writer.target.kind} {key}"
                raise BlockedError(Code.PENDING, f"{name} is terminating, and will be created anew")
            self.deleted.pop(key, None)
            return False
        manifest = _like(intent.copy, old).manifest()
        try:
            with outlined(when=self.known.is_sensitive(key)):
                await self.writer.create(manifest)
        except ApiError as error:
            await self.writer.create(_restorable(old))
            why = publishable(f"its replacement failed, so it was put back: {error}", manifest)
            self.deleted.pop(key, None)
            attempt.put_back = time.monotonic() + _PAUSE_AFTER_FAILURE, why
            raise BlockedError(Code.UPDATE_FAILED, why) from None
        self.deleted.pop(key, None)
        attempt.was_replaced = True
        return True


def _like(copy: Copy, old: Json) -> Copy:
    """`copy`, with the count that the member gave the one that it replaces."""
    return replace(copy, replicas=observe(old, None).replicas) if copy.retains_replicas else copy


def _restorable(old: Json) -> Json:
    """An object as it can be created again. Its fields keep their owners."""
    stale = set(SERVER_METADATA) - {"managedFields"}
    metadata = {name: value for name, value in old["metadata"].items() if name not in stale}
    restored = {**old, "metadata": metadata}
    restored.pop("status", None)
    kinds.drop_generated_selector(restored)
    return restored
