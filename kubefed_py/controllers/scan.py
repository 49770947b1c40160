"""Finds the objects that some event concerns, without holding up the event loop."""

from collections.abc import Callable, Mapping

from kubefed_py.kube.tasks import in_turns
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.objects import Key
from kubefed_py.plan.federated import FederatedObject

Predicate = Callable[[FederatedObject], bool]


class Scan:
    """A pass over all objects of a type. Events that arrive together share one."""

    def __init__(
        self, name: str, objects: Mapping[Key, FederatedObject], found: Callable[[Key], None]
    ) -> None:
        self._objects, self._found = objects, found
        self._tests: list[Predicate] = []
        self._queue: WorkQueue[None] = WorkQueue(f"sweep/{name}", self._pass, workers=1)

    def ask(self, test: Predicate) -> None:
        """Call `found`, soon, for each object that passes the test."""
        self._tests.append(test)
        self._queue.add(None)

    def close(self) -> None:
        self._queue.close()

    async def _pass(self, _: None) -> None:
        tests, self._tests = self._tests, []
        async for key in in_turns(list(self._objects)):
            if (obj := self._objects.get(key)) and any(test(obj) for test in tests):
                self._found(key)
