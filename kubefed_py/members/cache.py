"""What one member holds of one type, as its watch and the answers to our writes tell."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager

from kubefed_py.fields import ownership
from kubefed_py.kube.informer import Sink
from kubefed_py.objects import Json, Key, is_older
from kubefed_py.status.observed import Observed, observe


class CopyCache(Sink):
    """The copies of one type in one member. It keeps a summary of each, not the copy."""

    def __init__(
        self,
        summarize: Callable[[Key, Json], Observed],
        changed: Callable[[Key, Observed | None], None],
        watch_changed: Callable[[], None],
    ) -> None:
        super().__init__(watch_changed)
        self._seen: dict[Key, Observed] = {}
        self.seen: Mapping[Key, Observed] = self._seen
        self._summarize, self._changed = summarize, changed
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

    def record(self, key: Key, seen: Observed) -> None:
        """Keep what we have learnt of a copy ourselves. That is not reported as a change."""
        self._seen[key] = seen

    def record_remains(self, key: Key, live: Json | None) -> None:
        """Keep what is left under the copy's name after we deleted or orphaned it."""
        if live is not None and ownership.is_ours(live):
            self._seen[key] = observe(live, None)
        elif key in self._seen and self._seen[key].ours:
            del self._seen[key]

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
        old, version = self._seen.get(key), obj["metadata"]["resourceVersion"]
        if old and key in self._ahead_of_list and is_older(version, old.version):
            return
        is_listed_anew = not self.current and old and old.uid != obj["metadata"]["uid"]
        if old and not is_listed_anew and not self._is_news(version, old.version):
            return
        new = self._seen[key] = self._summarize(key, obj)
        if old is None or new != old or new.report != old.report:
            self._changed(key, old)

    def drop(self, obj: Json) -> None:
        key, version = Key.of(obj), obj["metadata"]["resourceVersion"]
        if key in self._held_back:
            self._held_back[key] = (self.drop, obj)
        elif (old := self._seen.get(key)) and not is_older(version, old.version):
            self._changed(key, self._seen.pop(key))

    def _retain(self, present: Set[Key]) -> None:
        for key in self._seen.keys() - present:
            self._changed(key, self._seen.pop(key))
