"""Recreating a copy that cannot be changed in place, without leaving the member empty-handed."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from kubefed_py.api.codes import Code
from kubefed_py.federate import hooks
from kubefed_py.fields import ownership
from kubefed_py.kube.builtin import PODS
from kubefed_py.kube.errors import AlreadyExistsError, ApiError
from kubefed_py.kube.redaction import redacted
from kubefed_py.members.attempts import Attempt, FailedRecreation
from kubefed_py.members.writer import BlockedError, CopyWriter
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan import kinds
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.render import SERVER_METADATA, Copy
from kubefed_py.redact import publishable
from kubefed_py.status.observed import observe

if TYPE_CHECKING:
    from kubefed_py.members.reconciler import CopyReconciler

# Each try deletes the copy, which restarts its pods.
_PAUSE_AFTER_FAILURE = 600.0
# A copy that has been gone for longer, as during a pause or a suspension, is too stale to put back.
_RESTORABLE_FOR = 600.0
_STARTING = (None, "ContainerCreating", "PodInitializing")


class _Deleted(NamedTuple):
    """A copy that we have deleted, and when the member was last known to have it."""

    copy: Json
    last_seen: float


async def check_successor(writer: CopyWriter, copy: Copy, live: Json) -> None:
    """Raise unless the member would create `copy` in the place of `live`."""
    with suppress(AlreadyExistsError):  # checked last, after validation and admission
        await writer.create(await writer.successor(copy, live), dry_run=True)


def is_running(pod: Json) -> bool:
    """Whether a container of the pod is at work, and no other has failed or is stuck."""
    status = pod.get("status") or {}
    if "deletionTimestamp" in pod["metadata"] or status.get("phase") not in ("Pending", "Running"):
        return False
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = [each.get("state") or {} for each in containers]
    return any("running" in each for each in states) and not any(
        dig(each, "waiting", "reason") not in _STARTING or dig(each, "terminated", "exitCode")
        for each in states
    )


@dataclass(frozen=True)
class Recreator:
    """Deletes a copy and creates it anew, or puts it back if that fails.

    It creates with POST, because only that request has a dry run while the name is taken.
    """

    copies: "CopyReconciler"
    writer: CopyWriter
    deleted: dict[Key, _Deleted] = field(default_factory=dict)
    """The copies that we have deleted, until they are created anew or put back."""

    async def delete(self, key: Key, intent: Apply, attempt: Attempt) -> bool:
        """Delete the copy if its successor is sure to be valid. Return whether it did."""
        copies, failed = self.copies, attempt.failed_recreation
        if failed and time.monotonic() < failed.retry_at:
            raise BlockedError(Code.UPDATE_FAILED, failed.message)
        live = await self.writer.find(key)
        owner = copies.desired.owner(key)
        if not (owner and live and ownership.is_ours(live)) or attempt.was_recreated:
            return False
        if gate := copies.session.gate:
            await gate.check_recreation(self.writer.target, live, disposable=owner.disposable)
        await check_successor(self.writer, intent.copy, live)
        if owner.order.batch and hooks.listed(live):
            await self._check_not_running(key, live)
        if copies.intent(key) != intent or copies.restriction(key, intent):
            return False
        if await copies.desired.is_hosts_own(key, live["metadata"]["uid"]):
            return False
        # Saved first, since a delete that fails may have happened.
        self.deleted[key] = _Deleted(live, time.monotonic())
        copies.cache.record_remains(key, await self.writer.delete(key, observe(live, None), {}))
        copies.log.info("copy removed", object=str(key))
        return True

    async def create(self, key: Key, intent: Apply, attempt: Attempt) -> bool:
        """Create the successor of the copy that we deleted. Return whether one was missing."""
        if key not in self.deleted:
            return False
        old, last_seen = self.deleted[key]
        if live := await self.writer.find(key):
            if "deletionTimestamp" in live["metadata"]:
                if key in self.deleted and live["metadata"]["uid"] == old["metadata"]["uid"]:
                    self.deleted[key] = _Deleted(old, time.monotonic())
                name = f"{self.writer.target.kind} {key}"
                raise BlockedError(Code.PENDING, f"{name} is terminating, and will be created anew")
            self.deleted.pop(key, None)
            return False
        manifest = await self.writer.successor(intent.copy, old)
        try:
            with redacted(when=self.copies.is_sensitive(key)):
                await self.writer.create(manifest)
        except ApiError as error:
            if time.monotonic() > last_seen + _RESTORABLE_FOR:
                self.deleted.pop(key, None)
                raise
            await self.writer.create(_restorable(old))
            why = publishable(f"its replacement failed, so it was put back: {error}", manifest)
            self.deleted.pop(key, None)
            retry_at = time.monotonic() + _PAUSE_AFTER_FAILURE
            attempt.failed_recreation = FailedRecreation(retry_at, why)
            raise BlockedError(Code.UPDATE_FAILED, why) from None
        self.deleted.pop(key, None)
        attempt.was_recreated = True
        return True

    async def _check_not_running(self, key: Key, hook: Json) -> None:
        """Raise while a chart's hook is at work, since it may be midway through a migration."""
        kind = self.writer.target.kind
        pods = [hook] if kind == PODS.kind else []
        if kind == "Job":
            selector = f"job-name={key.name}"
            if labels := dig(hook, "spec", "selector", "matchLabels"):
                selector = ",".join(f"{name}={value}" for name, value in labels.items())
            pods = await self.copies.session.client.items(PODS, key.namespace, selector)
        if any(map(is_running, pods)):
            command = f"kubectl delete {kind.lower()} {key.name} -n {key.namespace}"
            raise BlockedError(
                Code.PENDING,
                f"waits for the hook's last run to end; to cut that short, run `{command}` there",
            )


def _restorable(old: Json) -> Json:
    """Return an object as it can be created again. Its fields keep their owners."""
    stale = set(SERVER_METADATA) - {"managedFields"}
    metadata = {name: value for name, value in old["metadata"].items() if name not in stale}
    restored = {**old, "metadata": metadata}
    restored.pop("status", None)
    kinds.drop_generated_selector(restored)
    return restored
