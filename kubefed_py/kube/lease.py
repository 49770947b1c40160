"""Leader election on a Lease, with client-go's record and its rule for expiry."""

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import (
    ConflictError,
    ForbiddenError,
    InvalidObjectError,
    NotFoundError,
    RequestError,
)
from kubefed_py.kube.fence import may_write
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.tasks import Tasks, Toggle
from kubefed_py.objects import Json, Key, dig
from kubefed_py.telemetry.logs import log

RELEASE_TIMEOUT = 3
_TRIES_PER_PERIOD = 5
# Unlike the monotonic clock, this one runs on while the machine is suspended.
_boot_time = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LeaseLostError(KubeFedError):
    """Another process may lead by now."""


@dataclass(frozen=True)
class Timings:
    """The periods of a leader election, in seconds."""

    lease: float
    """How long others wait after the last renewal that they saw."""
    renew: float
    """How long the leader may write after it sent its last successful renewal."""
    retry: float


def new_identity() -> str:
    """Return a holder's identity that no other process has, not even this pod's last one."""
    return f"{os.environ.get('POD_NAME') or socket.gethostname()}_{secrets.token_hex(4)}"


def holder(lease: Json | None) -> str:
    return str(dig(lease, "spec", "holderIdentity") or "")


def claim(lease: Json | None, identity: str, duration: float, now: datetime) -> Json:
    """Return the spec with which `identity` takes or renews `lease`."""
    spec: Json = dict(dig(lease, "spec") or {})
    moment = now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if holder(lease) != identity:
        transitions = spec.get("leaseTransitions", 0) + 1 if lease else 0
        spec |= {"holderIdentity": identity, "acquireTime": moment, "leaseTransitions": transitions}
    else:  # another holder of a shared lease may rely on a longer one
        duration = max(duration, spec.get("leaseDurationSeconds") or 0)
    return spec | {"renewTime": moment, "leaseDurationSeconds": math.ceil(duration)}


def wait_for_expiry(old: Json | None, new: Json | None, identity: str, usual: float) -> float:
    """Return the seconds after seeing this change of a Lease until `identity` may take it.

    The times in the record are ignored, as they are of another machine's clock.
    """
    lease = new or old  # deleting the record does not tell its holder to stop
    if holder(lease) in ("", identity):
        return 0
    return float(dig(lease, "spec", "leaseDurationSeconds") or usual)


@dataclass
class Election:
    """One process's part in a leader election."""

    connection: Connection
    manager: str
    keys: Sequence[Key]
    """The first of these that is free is taken, and no other."""
    timings: Timings
    identity: str = field(default_factory=new_identity)
    shared: bool = False
    """Whether others hold it with us, under the same identity. It is then never released."""
    standing_by: bool = False
    """True while another process is known to lead."""
    clock: Callable[[], float] = _boot_time

    async def lead(self, work: Callable[[Key], Coroutine[Any, Any, None]]) -> None:
        """Run `work` once elected, until cancelled or LeaseLostError. It cannot write after that.

        It gets the key of the lease, and may itself call `lead` to need a second one.
        The lease has its own thread, loop and connection, so that no work can delay a renewal.
        """
        elected, term, stopped = Toggle(), LeaseTerm(self), Future[None]()
        stopped.set_running_or_notify_cancel()  # so that its waiter cannot cancel it
        loop = asyncio.get_running_loop()
        announce = partial(loop.call_soon_threadsafe, elected.turn_on)

        async def fenced() -> None:
            outer = may_write.get()
            may_write.set(lambda: term.lasts() and outer())
            await work(term.key)

        thread = ThreadPoolExecutor(1)  # the loop's own pool is small, and others wait for it
        holding = loop.run_in_executor(thread, asyncio.run, term.run(announce, stopped))
        thread.shutdown(wait=False)
        working = asyncio.create_task(elected.run_while_on(fenced))
        try:
            await asyncio.wait([holding, working], return_when=asyncio.FIRST_COMPLETED)
        finally:
            term.over = True
            working.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await working
            finally:
                stopped.set_result(None)
                await holding


class LeaseTerm:
    """One wait for the lease and one spell of holding it. Its coroutines run in its own thread."""

    def __init__(self, election: Election) -> None:
        self.over = False
        self.key = election.keys[0]
        """The lease that was last claimed."""
        self._election = election
        self._clock = election.clock
        self._identity, self._timings = election.identity, election.timings
        self._deadline = -math.inf
        self._free_at = dict.fromkeys(election.keys, -math.inf)
        self._has_claimed = False

    def lasts(self) -> bool:
        """Whether the Lease is certainly still ours, so that a write may be sent."""
        return not self.over and self._clock() < self._deadline

    async def run(self, announce: Callable[[], object], stopped: Future[None]) -> None:
        """Hold the Lease over a new connection until `stopped`, and then release it."""
        # One long Retry-After would use up the time that a renewal has.
        wait = self._timings.retry / _TRIES_PER_PERIOD
        async with Client(
            self._election.connection, self._election.manager, longest_wait=wait
        ) as client:
            holding = asyncio.create_task(self.hold(client, announce))
            stopping = asyncio.wrap_future(stopped)
            await asyncio.wait([holding, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            holding.cancel()
            with suppress(asyncio.CancelledError):
                await holding
            if self._has_claimed and not self._election.shared:
                await _release(client, self.key, self._identity)

    async def hold(self, client: Client, announce: Callable[[], object]) -> None:
        """Wait for the Lease, call `announce`, and renew it until LeaseLostError is raised."""
        news = asyncio.Event()
        store: Store[Json] = Store(whole, partial(self._observe, news), news.set)
        watch = asyncio.create_task(Informer(client, LEASES, store, self.key.namespace).run())
        try:
            lease = await self._acquire(client, store, news)
        finally:
            watch.cancel()
            self._election.standing_by = False
        log.info("leading", lease=str(self.key), identity=self._identity)
        announce()
        try:
            while True:
                # Half the deadline is left for trying again, however long the period is.
                await asyncio.sleep(min(self._timings.retry, (self._deadline - self._clock()) / 2))
                lease = await self._renew(client, lease)
        except LeaseLostError:
            self.over = True
            raise

    def _observe(self, news: asyncio.Event, key: Key, old: Json | None, new: Json | None) -> None:
        if key not in self._free_at or dig(old, "spec") == dig(new, "spec"):
            return
        wait = wait_for_expiry(old, new, self._identity, self._timings.lease)
        self._free_at[key] = self._clock() + wait
        if wait and holder(new) not in ("", holder(old)):
            self._election.standing_by = True
            log.info("standing by", lease=str(key), leader=holder(new))
        news.set()

    async def _acquire(self, client: Client, store: Store[Json], news: asyncio.Event) -> Json:
        await store.synced.wait()
        while True:
            news.clear()
            waits = {key: max(free_at - self._clock(), 0) for key, free_at in self._free_at.items()}
            key, wait = min(waits.items(), key=lambda each: each[1])
            if not wait:
                self.key = key
                try:
                    # This names the version that we saw, so a stale view can take nothing.
                    async with asyncio.timeout(self._timings.renew / 2):
                        return await self._claim(client, store.items.get(self.key))
                except (RequestError, TimeoutError) as error:
                    if not isinstance(error, ConflictError):
                        self._election.standing_by = False
                        log.warning("cannot take the lease", lease=str(self.key), error=why(error))
                wait = self._timings.retry
                with suppress(RequestError):  # the watch may be dead without our knowing
                    store.put(await client.get(LEASES, self.key))
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), wait)

    async def _renew(self, client: Client, known: Json) -> Json:
        cause, failed = "the process was paused", False
        while (left := self._deadline - self._clock()) > 0:
            try:
                async with asyncio.timeout(left):
                    lease = await client.find(LEASES, self.key) if failed else known
                    if lease and holder(lease) != self._identity:
                        raise self._lost(f"it was given to {holder(lease) or 'nobody'}")
                    return await self._claim(client, lease, joint=self._election.shared)
            except (RequestError, TimeoutError) as error:
                if failed or not isinstance(error, ConflictError):
                    await asyncio.sleep(self._timings.retry / _TRIES_PER_PERIOD)
                cause, failed = why(error), True
        raise self._lost(f"it was not renewed within {self._timings.renew:g}s: {cause}")

    async def _claim(self, client: Client, lease: Json | None, *, joint: bool = False) -> Json:
        sent, self._has_claimed = self._clock(), True
        spec = claim(lease, self._identity, self._timings.lease, datetime.now(UTC))
        if lease and joint:  # naming a version would make its holders conflict with each other
            written = await _set_if_held(
                client, self.key, self._identity, "renewTime", spec["renewTime"]
            )
        elif lease:
            written = await client.replace(LEASES, {**lease, "spec": spec})
        else:
            written = await client.create(LEASES, LEASES.manifest(self.key, spec=spec))
        self._deadline = sent + self._timings.renew
        return written

    def _lost(self, cause: str) -> LeaseLostError:
        return LeaseLostError(f"lost the Lease {self.key}: {cause}")


@asynccontextmanager
async def heartbeat(
    connection: Connection, manager: str, key: Key, timings: Timings
) -> AsyncIterator[None]:
    """Keep a Lease renewed, only to show that this process is alive. It excludes nobody.

    A failure to renew it stops nothing.
    """
    identity, tasks = new_identity(), Tasks()
    is_failing = has_renewed = False

    async def renew() -> None:
        nonlocal is_failing, has_renewed
        spec = claim(None, identity, timings.lease, datetime.now(UTC))
        try:
            async with asyncio.timeout(timings.renew):
                await client.apply(LEASES, LEASES.manifest(key, spec=spec))
            is_failing, has_renewed = False, True
        except (RequestError, TimeoutError) as error:
            if not is_failing and isinstance(error, ForbiddenError):  # the right is optional
                log.info("no right to write the lease, so none can see that we run", lease=str(key))
            elif not is_failing:
                log.warning("cannot renew the lease", lease=str(key), error=why(error))
            is_failing = True

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(timings.retry)
            await renew()

    # With its own client, it does not wait behind the work's requests.
    async with Client(connection, manager) as client:
        try:
            await renew()
            tasks.start(keep_renewing())
            yield
        finally:
            await tasks.stop()
            if has_renewed:
                await _release(client, key, identity)


async def _set_if_held(client: Client, key: Key, identity: str, name: str, value: str) -> Json:
    patch: list[Json] = [
        {"op": "test", "path": "/spec/holderIdentity", "value": identity},
        {"op": "replace", "path": f"/spec/{name}", "value": value},
    ]
    return await client.patch(LEASES, key, patch)


async def _release(client: Client, key: Key, identity: str) -> None:
    try:
        async with asyncio.timeout(RELEASE_TIMEOUT):
            await _set_if_held(client, key, identity, "holderIdentity", "")
    except (RequestError, TimeoutError) as error:
        if not isinstance(error, NotFoundError | InvalidObjectError):  # it is not ours
            log.warning("cannot release the lease", lease=str(key), error=why(error))


def why(error: Exception) -> str:
    """Return an error's message, or one for a TimeoutError, which has none."""
    return str(error) or "no answer came in time"
