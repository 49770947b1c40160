"""A watched cache of one type."""

from collections.abc import Callable, Set
from typing import Generic, TypeVar

from kubefed_py.kube.informer import Sink
from kubefed_py.objects import Json, Key

T = TypeVar("T")


class Store(Sink, Generic[T]):
    """Keeps what `read` makes of each object, and calls `changed` when that differs.

    `read` also gets its previous result, so that it can reuse the parts that did not change.
    """

    def __init__(
        self,
        read: Callable[[Json, T | None], T],
        changed: Callable[[Key, T | None, T | None], None],
        watch_changed: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(watch_changed)
        self.items: dict[Key, T] = {}
        self._versions: dict[Key, str] = {}
        self._read, self._changed = read, changed

    def wrote(self, obj: Json) -> None:
        """Store the answer to our own write, without waiting for the watch to bring it."""
        if self.current and Key.of(obj) in self.items:
            self.put(obj)

    def put(self, obj: Json) -> None:
        key, version = Key.of(obj), obj["metadata"]["resourceVersion"]
        if self.current and not self._is_news(version, self._versions.get(key, "")):
            return
        old = self.items.get(key)
        new = self.items[key] = self._read(obj, old)
        self._versions[key] = version
        if new != old:
            self._changed(key, old, new)

    def drop(self, obj: Json) -> None:
        self.forget(Key.of(obj))

    def _retain(self, present: Set[Key]) -> None:
        for key in self.items.keys() - present:
            self.forget(key)

    def forget(self, key: Key) -> None:
        """Drop an object, as after our own delete, without waiting for the watch to say so."""
        if key in self.items:
            del self._versions[key]
            self._changed(key, self.items.pop(key), None)


def whole(obj: Json, _: Json | None) -> Json:
    """Return the object as it is, for a Store that keeps whole objects."""
    return obj
