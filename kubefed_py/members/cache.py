"""What one member holds of one type, as its watch and the answers to our writes tell."""

import asyncio
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from kubefed_py.kube.informer import Sink
from kubefed_py.objects import Json, Key, is_older
from kubefed_py.status.observed import Observed


class CopyCache(Sink):
    """The copies of one type in one member. It keeps what `observe` makes of each, not the copy."""

    def __init__(
        self,
        observe: Callable[[Key, Json], Observed],
        changed: Callable[[Key, Observed | None], None],
        watch_changed: Callable[[], None],
    ) -> None:
        super().__init__(watch_changed)
        self.seen: dict[Key, Observed] = {}
        self._observe, self._changed = observe, changed
        self._held_back: dict[Key, tuple[Callable[[Json], None], Json] | None] = {}
        self._ahead_of_list: set[Key] = set()
        self._opened = asyncio.Event()

    @contextmanager
    def writing(self, key: Key) -> Iterator[None]:
        """Hold back the copy's events. The answer to a write makes its echo redundant."""
        self._held_back[key] = None
        try:
            yield
        finally:
            if not self.synced.is_set():
                self._ahead_of_list.add(key)
            if latest := self._held_back.pop(key):
                deliver, obj = latest
                deliver(obj)

    def listing(self) -> None:
        super().listing()
        self._ahead_of_list.clear()

    def recovered(self) -> None:
        super().recovered()
        self._opened.set()

    async def next_opening(self) -> None:
        """Wait until the informer has opened another watch that works."""
        await self._opened.wait()
        self._opened.clear()

    def stop(self) -> None:
        """End the watch. Nothing is known from now on, and no list is on its way."""
        self.listing()
        self.synced.set()

    def put(self, obj: Json) -> None:
        """Take a copy from the watch or a list, unless we already know a later version of it."""
        key = Key.of(obj)
        if key in self._held_back:
            self._held_back[key] = (self.put, obj)
            return
        old, metadata = self.seen.get(key), obj["metadata"]
        is_ahead = key in self._ahead_of_list
        if old and is_ahead and is_older(metadata["resourceVersion"], old.version):
            return
        is_listed_anew = not self.current and old and old.uid != metadata["uid"]
        if (
            old
            and not is_listed_anew
            and not self._is_news(metadata["resourceVersion"], old.version)
        ):
            return
        new = self.seen[key] = self._observe(key, obj)
        if old is None or new != old or new.report != old.report:
            self._changed(key, old)

    def drop(self, obj: Json) -> None:
        key = Key.of(obj)
        if key in self._held_back:
            self._held_back[key] = (self.drop, obj)
        elif (old := self.seen.get(key)) and not is_older(
            obj["metadata"]["resourceVersion"], old.version
        ):
            self._changed(key, self.seen.pop(key))

    def _retain(self, present: Set[Key]) -> None:
        for key in self.seen.keys() - present:
            self._changed(key, self.seen.pop(key))
