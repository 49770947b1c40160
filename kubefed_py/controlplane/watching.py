"""Watching objects on the host, for commands that run until something has happened."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable

from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.kube.errors import LASTING_ERRORS, UnauthorizedError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Json, Key, Resource

View = dict[tuple[Resource, Key], Json]
"""All the watched objects at one moment."""

# Changes in the meantime are gathered into one view.
_DEBOUNCE = 0.2


async def watch_objects(
    plane: ControlPlane,
    collections: Iterable[tuple[Resource, str]],
    selector: str = "",
    *,
    changed: asyncio.Event | None = None,
    read: Callable[[Json, Json | None], Json] = whole,
) -> AsyncGenerator[View]:
    """Yield the objects in `collections`, at first and after changes, through any outage.

    A collection is a resource and a namespace. Whoever sets `changed` gets another view.
    `read` returns what is kept of an object.
    """
    changed = changed or asyncio.Event()
    tasks = Tasks()
    was_failing = False
    stores: dict[tuple[Resource, str], Store[Json]] = {
        each: Store(read, lambda *_: changed.set(), changed.set) for each in collections
    }
    for (resource, namespace), store in stores.items():
        tasks.start(Informer(plane.client, resource, store, namespace, selector).run())
    changed.set()
    try:
        while await changed.wait():
            changed.clear()
            error = next((store.error for store in stores.values() if store.error), None)
            if isinstance(error, (*LASTING_ERRORS, UnauthorizedError)):
                raise error
            if error and not was_failing:
                plane.report(f"warning: cannot watch the host; still trying: {error}")
            was_failing = error is not None
            if all(store.current for store in stores.values()):
                yield {
                    (resource, key): obj
                    for (resource, _), store in stores.items()
                    for key, obj in store.items.items()
                }
            await asyncio.sleep(_DEBOUNCE)
    finally:
        await tasks.stop()
