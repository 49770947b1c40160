"""A host in memory, for the order and the races of a run's writes."""

import asyncio
from copy import deepcopy
from itertools import count
from types import SimpleNamespace

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.kube.errors import AlreadyExistsError, ConflictError, MissingPermissionError
from kubefed_py.objects import Key


class MemoryHost:
    """Stores objects by kind and key. It refuses each (verb, kind) in `forbidden`."""

    def __init__(self):
        self.objects, self.writes, self.forbidden = {}, [], set()
        self._numbers = map(str, count())

    def writer(self, owner):
        host, transfers = SimpleNamespace(client=self), SimpleNamespace(request=lambda *_: None)
        return HostWriter(host, self, owner, False, DEFAULT_TYPES, transfers, None)

    async def find(self, resource, key):
        found = deepcopy(self.objects.get((resource.kind, key)))
        await asyncio.sleep(0)  # another run may write meanwhile
        return found

    async def create(self, resource, obj, dry_run=False):
        if (resource.kind, Key.of(obj)) in self.objects:
            raise AlreadyExistsError(409, {})
        return self._store("create", obj, dry_run, uid=next(self._numbers))

    async def replace(self, resource, obj, dry_run=False):
        live = self.objects[resource.kind, Key.of(obj)]
        if live["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
            raise ConflictError(409, {})
        return self._store("update", obj, dry_run)

    async def delete(self, resource, key, **_):
        self._check("delete", resource.kind)
        del self.objects[resource.kind, key]

    def _store(self, verb, obj, dry_run, **metadata):
        self._check(verb, obj["kind"])
        obj = deepcopy(obj)
        obj["metadata"] |= metadata | {"resourceVersion": next(self._numbers)}
        if not dry_run:
            self.objects[obj["kind"], Key.of(obj)] = obj
            self.writes.append(obj["kind"])
        return deepcopy(obj)

    def _check(self, verb, kind):
        if (verb, kind) in self.forbidden:
            raise MissingPermissionError(403, {"message": f"cannot {verb} {kind}"})
