"""Watches KubeFed's leader lock, so that the two of us never write at once."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from kubefed_py.api import names
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import AUTH_ERRORS, TypeNotServedError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.locks import LOCK_TYPES, LeaderRecord, read_claim, seconds_held
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Toggle
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.telemetry.logs import log


class KubeFedLock:
    """KubeFed's leader lock, in all its forms. `gone` is on while nobody holds it."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.gone = Toggle()
        self._client, self._namespace = client, namespace
        key = Key(namespace, names.KUBEFED_LOCK)
        self._locks = [_Lock(resource, key, self._judge) for resource in LOCK_TYPES]
        self._said: list[str] = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for lock in self._locks:
                informer = Informer(self._client, lock.resource, lock.store, self._namespace)
                group.create_task(informer.run())

    def _judge(self) -> None:
        reasons = [reason for lock in self._locks if (reason := lock.obstacle())]
        if reasons and reasons != self._said:
            log.warning("writing nothing while KubeFed may be running", cause="; ".join(reasons))
        if reasons or not all(lock.known for lock in self._locks):
            self._said = reasons or self._said
            self.gone.turn_off()
            return
        if self._said:
            log.info("KubeFed is gone; taking over")
        self._said = []
        self.gone.turn_on()


class _Lock:
    """The lock in one of its forms."""

    def __init__(self, resource: Resource, key: Key, changed: Callable[[], None]) -> None:
        self.resource = resource
        self.store: Store[LeaderRecord | None] = Store(
            self._read, self._rewritten, self._watch_changed
        )
        self._key, self._changed = key, changed
        self._holder: str | None = None
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def known(self) -> bool:
        error = self.store.error
        return self.store.synced.is_set() or isinstance(error, TypeNotServedError)

    def obstacle(self) -> str | None:
        error, name = self.store.error, f"{self.resource.kind} {self._key}"
        # An outage of the host is no obstacle: KubeFed cannot take the lock during one either.
        if isinstance(error, AUTH_ERRORS):
            return (
                f"cannot read its leader lock, {name}; "
                f"let the controller list and watch {self.resource.name} in that namespace"
            )
        if self._holder:
            return f"{self._holder} holds its leader lock, {name}; stop KubeFed's controller"
        return None

    def _read(self, obj: Json, _: LeaderRecord | None) -> LeaderRecord | None:
        return read_claim(obj) if Key.of(obj) == self._key else None

    def _rewritten(self, _key: Key, old: LeaderRecord | None, new: LeaderRecord | None) -> None:
        if old != new:
            self._hold(new, saw_it_written=self.store.synced.is_set())

    def _watch_changed(self) -> None:
        if self._holder and self.store.current:  # renewals may have gone unseen until now
            self._hold(self.store.items.get(self._key), saw_it_written=True)
        self._changed()

    def _hold(self, claim: LeaderRecord | None, *, saw_it_written: bool) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._holder, now = None, datetime.now(UTC)
        if claim and (held := seconds_held(claim, now, saw_it_written=saw_it_written)):
            self._holder = claim.holder
            self._expiry = asyncio.get_running_loop().call_later(held, self._expire)
        self._changed()

    def _expire(self) -> None:
        if self.store.current:  # silence proves nothing while we cannot watch
            self._holder = None
            self._changed()
