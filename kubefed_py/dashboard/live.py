"""Following the host, and making each open page anew when it changes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from yarl import URL

from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.dashboard.details import ObjectDetails, read_details
from kubefed_py.dashboard.fleet import FleetState
from kubefed_py.dashboard.pages import page
from kubefed_py.dashboard.parts import Parts, render
from kubefed_py.dashboard.server import serving
from kubefed_py.dashboard.states import ObjectState
from kubefed_py.errors import KubeFedError
from kubefed_py.problems.reading import ViewUpdate, follow_view
from kubefed_py.telemetry.logs import log

_HEARTBEAT = 5.0
_DETAILS_LAST = 5.0
"""Events, and the inputs to a plan, are not watched. They are read again after this long."""
_PATIENCE = 10.0


async def serve(
    plane: ControlPlane,
    opened: Callable[[URL], None],
    port: int = 0,
    namespace: str = "",
    flags: Sequence[str] = (),
) -> None:
    """Serve the dashboard until cancelled. `opened` is given its address, once there is data."""
    async with aclosing(follow_view(plane, namespace)) as updates:
        first = await anext(updates)
        state = FleetState(first.view, plane.context, flags).updated(first.view, first.lost)
        live = LivePages(plane, state)
        async with serving(live.follow, port) as address:
            opened(address)
            await live.take(updates)


class LivePages:
    """The latest state of the host, which any number of pages follow."""

    def __init__(self, plane: ControlPlane, fleet: FleetState) -> None:
        self._plane, self._fleet = plane, fleet
        self._changed = asyncio.Event()

    async def take(self, updates: AsyncIterator[ViewUpdate]) -> None:
        async for update in updates:
            self._fleet = self._fleet.updated(update.view, update.lost)
            self._changed.set()
            self._changed = asyncio.Event()

    async def follow(self, url: URL) -> AsyncGenerator[Parts]:
        """Yield the page at `url` as it changes. A slow reader skips the states between."""
        reader = _DetailsReader(self._plane, lambda: self._fleet)
        has_failed = False
        while True:
            changed = self._changed
            try:
                parts = await page(self._fleet, url, reader.read)
            except Exception:  # a later state may be fine, so the page stays open
                if not has_failed:
                    log.exception("cannot make the page", page=url.path)
                parts, has_failed = render("broken.html"), True
            yield parts
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _HEARTBEAT)


class _Read(NamedTuple):
    """An object's details, what they were read for, and when."""

    details: ObjectDetails
    asked: object
    time: float


class _DetailsReader:
    """Reads the details for one open page, and keeps them while nothing has changed."""

    def __init__(self, plane: ControlPlane, fleet: Callable[[], FleetState]) -> None:
        self._plane, self._fleet = plane, fleet
        self._last: _Read | None = None

    async def read(self, obj: ObjectState, members: tuple[str, ...], member: str) -> ObjectDetails:
        fleet, last, now = self._fleet(), self._last, asyncio.get_running_loop().time()
        asked = obj.obj["metadata"]["resourceVersion"], members, member
        if last and last.asked == asked and (fleet.lost or now - last.time < _DETAILS_LAST):
            return last.details
        if fleet.lost:
            raise KubeFedError("the host does not answer")
        try:
            async with asyncio.timeout(_PATIENCE):
                details = await read_details(self._plane, fleet.view, obj.ref, members, member)
        except TimeoutError:
            raise KubeFedError(f"the host did not answer within {_PATIENCE:g}s") from None
        self._last = _Read(details, asked, now)
        return details
