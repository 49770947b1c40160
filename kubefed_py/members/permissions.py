"""Tells a member that forbids us to write a type from one that refuses a single copy."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from kubefed_py.errors import some_of
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.reviews import may
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Key, Resource

PERIOD = 5.0
_VERBS = ("create", "patch", "update", "delete")
_MOST_NAMESPACES = 5


class WritePermissions:
    """Asks a member for our rights once it has denied one, and again until they are back."""

    def __init__(
        self,
        client: Client,
        tasks: Tasks,
        namespaces: Callable[[], Iterable[str]],
        changed: Callable[[], None],
    ) -> None:
        """`namespaces` gives those in which the member holds copies."""
        self._client, self._tasks = client, tasks
        self._namespaces, self._changed = namespaces, changed
        self._reviews: dict[str, asyncio.Task[None]] = {}
        self._forbidden: set[str] = set()

    @property
    def refusal(self) -> str | None:
        """What the member forbids, if that is a whole type."""
        if not self._forbidden:
            return None
        cure = "grant our account the rights there, or run `kubefedctl join` again"
        return f"forbids us to write {some_of(sorted(self._forbidden))}; {cure}"

    def denied(self, target: Resource, namespace: str) -> None:
        """Hear that authorization, as opposed to admission, has denied a write."""
        if target.name not in self._reviews:
            self._reviews[target.name] = self._tasks.start(self._review(target, namespace))

    def forget(self, type_name: str) -> None:
        if review := self._reviews.pop(type_name, None):
            review.cancel()
        self._record(type_name, is_forbidden=False)

    async def _review(self, target: Resource, namespace: str) -> None:
        while True:
            with suppress(RequestError):
                is_allowed = await self._may_write_somewhere(target, namespace)
                self._record(target.name, is_forbidden=not is_allowed)
            await asyncio.sleep(PERIOD)
            if target.name not in self._forbidden:
                del self._reviews[target.name]
                return

    async def _may_write_somewhere(self, target: Resource, denied_in: str) -> bool:
        """Whether the type may be written there or beside other copies, as rights can be local."""
        others = sorted(set(self._namespaces()) - {"", denied_in}) if target.namespaced else []
        for namespace in (denied_in, *others[:_MOST_NAMESPACES]):
            for verb in _VERBS:
                if not await may(self._client, None, verb, target, Key(namespace, "")):
                    break
            else:
                return True
        return False

    def _record(self, type_name: str, *, is_forbidden: bool) -> None:
        if is_forbidden != (type_name in self._forbidden):
            self._forbidden ^= {type_name}
            self._changed()
