"""Transfers of ownership: an object moves between deliveries without being pruned.

Before it prunes, an owner has the sources of the others built, whether or not those can run and
whichever shard serves them. So all can be kept in memory.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kubefed_py.delivery import results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.apply.listings import Listings
from kubefed_py.delivery.inputs import find_source
from kubefed_py.delivery.models import DeliveryKey, RunReason, StepError, source_fields
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.tasks import Tasks, for_each
from kubefed_py.objects import Json, Key, dig
from kubefed_py.telemetry.logs import log

# Most answers come within this many seconds, which saves a reconcile.
_PROMPT = 1.0
_ASK_AGAIN = 15.0


class WantedObjects(NamedTuple):
    """What another delivery wants of an owner's objects."""

    addresses: Collection[Address]
    """Those that its build has. If that is not known, those that it could take."""
    failure: str | None = None
    """Why its build is not known."""
    shares_source: bool = False


@dataclass
class _Search:
    """One owner's search for other builds that have its stale objects."""

    subject: object
    run: object
    is_returned: bool = False
    task: asyncio.Task[None] | None = None
    ended_at: float = 0
    answer: Mapping[DeliveryKey, WantedObjects] | StepError | None = None

    def is_due(self, now: float) -> bool:
        """Whether to search now: for the first time, or again some time after a failure."""
        if self.task is None or self.answer is None:
            return self.task is None
        is_open = isinstance(self.answer, StepError) or any(c.failure for c in self.answer.values())
        return is_open and self.task.done() and now > self.ended_at + _ASK_AGAIN


class Transfers:
    """Remembers which deliveries want the objects of others."""

    def __init__(
        self,
        tasks: Tasks,
        wake: Callable[[Collection[DeliveryKey]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._tasks, self._wake, self._clock = tasks, wake, clock
        self._requests: dict[DeliveryKey, set[Address]] = {}
        self._searches: dict[DeliveryKey, _Search] = {}

    def request(self, recipient: DeliveryKey, addresses: Collection[Address]) -> None:
        """Remember all the objects of other owners that the recipient's latest build has."""
        self._requests[recipient] = set(addresses)

    def recipients(self, owner: DeliveryKey, address: Address) -> list[DeliveryKey]:
        """Return the other deliveries whose builds have the object."""
        search = self._searches.get(owner)
        answer = search.answer if search and isinstance(search.answer, Mapping) else {}
        built = {key: each.addresses for key, each in answer.items() if not each.failure}
        wanted_by = (*self._requests.items(), *built.items())
        return [key for key, wanted in wanted_by if key != owner and address in wanted]

    def announce(self, owner: DeliveryKey, address: Address) -> None:
        """Wake those who want an object that the owner has let go."""
        self._wake(self.recipients(owner, address))

    async def ask(
        self,
        owner: DeliveryKey,
        subject: object,
        run: object,
        find: Callable[[], Awaitable[Mapping[DeliveryKey, WantedObjects]]],
    ) -> Mapping[DeliveryKey, WantedObjects] | None:
        """Return what `find` has found for this subject, or None until then. Raises StepError.

        It runs in the background, since another's Git server may hang, and again after a failure.
        Each `run` asks anew, unless an earlier one still awaits the answer for the same subject.
        """
        earlier = self._searches.get(owner)
        is_pending = earlier and earlier.subject == subject and not earlier.is_returned
        if not (earlier and (earlier.run == run or is_pending)):
            self._drop_search(owner)
            self._searches[owner] = _Search(subject, run)
        search = self._searches[owner]
        search.run = run

        async def answer() -> None:
            try:
                search.answer = await find()
            except StepError as error:
                search.answer = error
            except Exception:  # another's input must not end the process
                log.exception("cannot build another delivery", object=str(owner))
                cause = "an internal error; see the controller's log"
                search.answer = StepError(RunReason.PRUNE_FAILED, cause)
            search.ended_at = self._clock()

        if search.is_due(self._clock()):
            search.task = self._tasks.start(answer())
            await asyncio.wait([search.task], timeout=_PROMPT)
        search.is_returned = search.answer is not None
        if isinstance(search.answer, StepError):
            raise search.answer
        return search.answer

    def forget(self, key: DeliveryKey) -> None:
        self._requests.pop(key, None)
        self._drop_search(key)

    def _drop_search(self, owner: DeliveryKey) -> None:
        if (search := self._searches.pop(owner, None)) and search.task:
            search.task.cancel()


# Seconds for which another's source may keep a release from being published.
_LONGEST_BUILD = 30


class OtherDelivery(Protocol):
    """Another delivery. Neither method writes, and both raise StepError."""

    async def may_write(self, address: Address, live: Json) -> bool: ...

    async def build_latest(self) -> tuple[str, set[Address]]:
        """Return its source's revision, and what a build of that has."""


@dataclass(frozen=True)
class TransferFinder:
    """Finds out which other deliveries want the objects that have left one build."""

    listings: Listings
    owner: Json
    revision: str | None
    """That of the build which the objects have left, if there is one."""
    objects: Mapping[Address, Json]
    other: Callable[[Json], OtherDelivery]

    async def gather(self) -> dict[DeliveryKey, WantedObjects]:
        """Return what each of the others wants. Raises StepError."""
        wanted_by: dict[DeliveryKey, WantedObjects] = {}
        upstream = await self._upstream(self.owner)

        async def gather_one(obj: Json) -> None:
            if DeliveryKey.of(obj) == DeliveryKey.of(self.owner) or ownership.is_terminating(obj):
                return
            if possible := await self._writable_by(obj):
                shares_source = await self._upstream(obj) == upstream
                wanted_by[DeliveryKey.of(obj)] = await self._wanted_by(obj, possible, shares_source)

        await for_each(await self.listings.deliveries(), gather_one)
        return wanted_by

    async def _writable_by(self, obj: Json) -> set[Address]:
        """Return the objects that `obj` could take: from another namespace, those it may write."""
        if Key.of(obj).namespace == Key.of(self.owner).namespace:
            return set(self.objects)
        other = self.other(obj)
        samples = {(a.resource, a.key.namespace): a for a in self.objects}
        allowed = [
            group for group, a in samples.items() if await other.may_write(a, self.objects[a])
        ]
        return {a for a in self.objects if (a.resource, a.key.namespace) in allowed}

    async def _wanted_by(
        self, obj: Json, possible: set[Address], shares_source: bool
    ) -> WantedObjects:
        """Build the source of `obj`, and return what it wants of the `possible` objects."""
        try:
            async with asyncio.timeout(_LONGEST_BUILD):
                revision, built = await self.other(obj).build_latest()
        except TimeoutError:
            return WantedObjects(possible, RunReason.ARTIFACT_FAILED, shares_source)
        except StepError as error:
            return WantedObjects(possible, error.reason, shares_source)
        # A Flux source of its own may have yet to fetch the commit.
        may_lag = shares_source and "sourceRef" in source_fields(obj) and not possible <= built
        if may_lag and self.revision not in (None, revision):
            return WantedObjects(possible, "its source has another revision")
        # It also needs the Namespace and the CRD of what it has yet to write.
        needed = ownership.shared(dict.fromkeys(possible), built, self.listings.types)
        return WantedObjects((possible & built) | needed)

    async def _upstream(self, obj: Json) -> tuple[object, ...]:
        """Return a value that is equal for followers of one repository and ref, by Flux or not."""
        if reference := source_fields(obj).get("sourceRef"):
            kind = reference["kind"]
            home = reference.get("namespace") or Key.of(obj).namespace
            key = Key(home, reference["name"])
            with suppress(RequestError):
                found = await find_source(self.listings.host.client.find, kind, key)
                if found and (url := dig(found[1], "spec", "url")):
                    return url, dig(found[1], "spec", "ref") or None
        return results.source_of(obj)
