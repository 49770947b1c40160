"""The HorizontalPodAutoscalers of one member, for the copies whose count one of them sets."""

import asyncio
from collections.abc import Callable

from kubefed_py.kube.builtin import AUTOSCALERS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import LASTING_ERRORS
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Json, Key, Resource, dig

_LAG = 5.0
_Target = tuple[str, str, Key]
"""An API group, a kind, and the key of an object."""


async def autoscaler_of(client: Client, target: Resource, key: Key) -> str | None:
    """Return the name of the HorizontalPodAutoscaler that scales this object, if one does."""
    try:
        found = await client.items(AUTOSCALERS, key.namespace) if key.namespace else []
    except LASTING_ERRORS:
        return None
    return next(
        (Key.of(e).name for e in found if _target(e) == (target.group, target.kind, key)), None
    )


class AutoscalerWatch:
    """Tells when an object has lost its autoscaler. A member that has none is not watched."""

    def __init__(self, client: Client, namespace: str, tasks: Tasks) -> None:
        self._store: Store[_Target] = Store(_target, self._changed, self._listed)
        self._informer: Informer | None = Informer(client, AUTOSCALERS, self._store, namespace)
        self._tasks = tasks
        self._callbacks: dict[Key, dict[str, Callable[[], None]]] = {}

    def when_gone(self, autoscaler: Key, kind: str, callback: Callable[[], None]) -> None:
        """Call back once, when the autoscaler is deleted or turns to another object."""
        if self._informer:
            self._tasks.start(self._informer.run())
            self._informer = None
        self._callbacks.setdefault(autoscaler, {})[kind] = callback
        if autoscaler not in self._store.items:  # the watch is behind, or it is gone already
            asyncio.get_running_loop().call_later(_LAG, self._listed)

    def _changed(self, autoscaler: Key, old: _Target | None, _: _Target | None) -> None:
        if old:
            self._call(autoscaler)

    def _listed(self) -> None:
        if self._store.current:
            for autoscaler in self._callbacks.keys() - self._store.items.keys():
                self._call(autoscaler)

    def _call(self, autoscaler: Key) -> None:
        for callback in self._callbacks.pop(autoscaler, {}).values():
            callback()


def _target(autoscaler: Json, _: object = None) -> _Target:
    scaled = dig(autoscaler, "spec", "scaleTargetRef")
    group = str(dig(scaled, "apiVersion") or "").rpartition("/")[0]
    return group, dig(scaled, "kind"), Key(Key.of(autoscaler).namespace, dig(scaled, "name"))
