"""Keeps a delete from cascading to a protected object, through a namespace or an owner."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.protection import Protection
from kubefed_py.cleanup.sources import ObjectSource
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError, is_transient
from kubefed_py.objects import Json, Key, Resource, maps_in


@dataclass
class CascadeGuard:
    """Tells which objects of one cluster would take something protected with them.

    One is made for each sweep. It raises `PolicyEvaluationError` where it cannot tell.
    """

    source: ObjectSource
    protection: Protection
    pacer: AbstractAsyncContextManager[None]
    _scans: dict[str, "_Scan"] = field(default_factory=dict)

    async def is_needed(self, resource: Resource, obj: Json, listed_in: str) -> bool:
        """Whether the object holds or owns something protected, however indirectly."""
        if self.protection.is_federated(resource):  # its copies are meant to go with it
            return False
        if listed_in not in self._scans:
            self._scans[listed_in] = await self._scan(listed_in)
        scan = self._scans[listed_in]
        scan.check_complete()
        if resource == NAMESPACES and Key.of(obj).name in scan.namespaces:
            return True
        return obj["metadata"].get("uid") in scan.owners

    async def check_again(self, namespace: str) -> None:
        """Raise if the namespace now holds something protected. No precondition notices that."""
        scan = await self._scan(namespace)
        scan.check_complete()
        if scan.namespaces:
            raise PolicyEvaluationError("something protected arrived in it after it was listed")

    async def _scan(self, namespace: str) -> "_Scan":
        scan = _Scan(self.source, self.protection, self.pacer, namespace)
        await scan.run()
        return scan


@dataclass
class _Scan:
    """The namespaces and owners of the protected objects in one namespace, or in all."""

    source: ObjectSource
    protection: Protection
    pacer: AbstractAsyncContextManager[None]
    namespace: str
    namespaces: set[str] = field(default_factory=set)
    owners: set[str] = field(default_factory=set)
    """By UID."""
    _error: str | None = None
    _kinds: dict[tuple[str, str], Resource] = field(default_factory=dict)
    _failed_groups: set[str] = field(default_factory=set)

    async def run(self) -> None:
        try:
            for resource in await self._resources():
                await self._add_protected(resource)
        except PolicyEvaluationError as error:
            self._error = str(error)
        except ApiError as error:
            if is_transient(error):
                raise
            self._error = str(error)

    def check_complete(self) -> None:
        if self._error:
            raise PolicyEvaluationError(f"cannot tell what would go with it: {self._error}")

    async def _resources(self) -> list[Resource]:
        """Return the types that may have protected objects."""
        catalog, self._failed_groups = await self.source.discover()
        self._kinds = {(each.group, each.kind): each for each in catalog if catalog[each]}
        for name in self.protection.held_kinds:
            self._check_group(name.partition(".")[2])
        found = [
            each
            for each in self._kinds.values()
            if (each.namespaced or not self.namespace) and each != NAMESPACES
        ]
        # Namespaces come last, when it is known which of them hold something.
        return found if self.namespace else [*found, NAMESPACES]

    async def _add_protected(self, resource: Resource) -> None:
        labels = {} if resource == NAMESPACES else self.protection.labels_to_list(resource)
        async for page in self.source.pages(resource, self.namespace, labels, metadata_only=True):
            async with self.pacer:
                protected = [
                    each
                    for each in page
                    if self.protection.covers(resource, each)
                    or (resource == NAMESPACES and Key.of(each).name in self.namespaces)
                ]
            for each in protected:
                self.namespaces.add(Key.of(each).namespace)
                await self._follow_owners(each)

    async def _follow_owners(self, obj: Json) -> None:
        waiting = [obj]
        while waiting:
            dependent = waiting.pop()
            for owner in maps_in(dependent["metadata"].get("ownerReferences")):
                if (uid := str(owner.get("uid"))) in self.owners:
                    continue
                self.owners.add(uid)
                group = str(owner.get("apiVersion")).rpartition("/")[0]
                self._check_group(group)
                kind = self._kinds.get((group, str(owner.get("kind"))))
                # What is in a namespace can own nothing outside it.
                if kind and (kind.namespaced or not self.namespace):
                    key = Key(Key.of(dependent).namespace, str(owner.get("name")))
                    if found := await self.source.find(kind, key):
                        waiting.append(found)

    def _check_group(self, group: str) -> None:
        if group in self._failed_groups:
            raise PolicyEvaluationError(
                f"discovery of {group} failed; see `kubectl get apiservices`"
            )
