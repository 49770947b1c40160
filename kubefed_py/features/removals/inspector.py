"""Looking in a member for what would be deleted with a copy."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from kubefed_py.api.holds import Loss
from kubefed_py.features.removals import contents
from kubefed_py.features.removals.contents import Contents, Listed
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import survey
from kubefed_py.kube.errors import LASTING_ERRORS, RequestError, TypeNotServedError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Key, Resource, group_of
from kubefed_py.plan.data import (
    CopyId,
    deletes_its_claims,
    has_retention_policy,
    is_data,
    is_definition,
    is_namespace,
    may_own_data,
    ownable_data,
)
from kubefed_py.plan.intents import Intent, Remove

T = TypeVar("T")

_LONGEST_OWNER_CHAIN = 8


class _Owned(NamedTuple):
    """The objects of one type, under the UID of each of their owners and of theirs."""

    by_uid: dict[str, list[Listed]]
    errors: list[RequestError]
    """Why that may be incomplete."""


@dataclass
class Inspector:
    """Lists what would go with copies. It keeps its answers, so use one for each judgement."""

    client: Client
    _answers: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict)

    async def contents(
        self, target: Resource, key: Key, uid: str, leaving: Mapping[CopyId, Intent] = {}
    ) -> Contents:
        """Return what would go with a copy. `leaving` has the copies that are meant to go too."""
        if is_data(target):
            return Contents(Loss((f"{target.kind} {key.name}",), data=1, total=1))
        try:
            if is_namespace(target):
                return await self.in_namespace(key.name, leaving)
            if is_definition(target):
                return await self._of_definition(key.name, leaving)
            return Contents(await self._owned_data(target, key, uid))
        except RequestError as error:
            is_refusal = isinstance(error, LASTING_ERRORS)
            failure = None if is_refusal else f"cannot see what would go with it: {error}"
            return Contents(Loss(unlisted=("any type",)), failure=failure)

    async def in_namespace(
        self, name: str, leaving: Mapping[CopyId, Intent], ignored: Container[CopyId] = ()
    ) -> Contents:
        """Return what would go with a Namespace. What cannot be read is `unlisted`."""
        types = [r for r in await self._types() if r.namespaced and contents.is_worth_listing(r)]
        listed, unlisted = await self._list_all(types, name)
        _, down = await self._once("discovery", partial(survey, self.client))
        seen = [each for each in types if each.name not in unlisted]
        listed = [each for each in listed if each.id not in ignored]
        removed = {copy for copy, intent in leaving.items() if isinstance(intent, Remove)}
        return contents.in_namespace(listed, leaving, removed, seen, {*unlisted, *down})

    async def _of_definition(self, name: str, leaving: Container[CopyId]) -> Contents:
        types = [each for each in await self._types() if each.name == name]
        listed, unlisted = await self._list_all(types, "")
        # A CRD that serves no version still stores its objects.
        return contents.of_definition(listed, leaving, unlisted if types else [name])

    async def _owned_data(self, target: Resource, key: Key, uid: str) -> Loss:
        data, unlisted = [], []
        for resource in ownable_data(target):
            ask = partial(self._by_owner, resource, key.namespace)
            owned, errors = await self._once((resource, key.namespace), ask)
            data += owned.get(uid, [])
            # An account with narrow rights must still be able to delete a ConfigMap.
            if errors and may_own_data(target):
                if not isinstance(errors[0], LASTING_ERRORS):
                    raise errors[0]
                unlisted.append(resource.name)
        may_yet = not data and has_retention_policy(target)
        if may_yet and deletes_its_claims(await self.client.find(target, key), "whenDeleted"):
            return Loss(("its claims",), data=1, total=1)
        return contents.loss_of(data, (), unlisted, qualified=not target.namespaced)

    async def _by_owner(self, resource: Resource, namespace: str) -> _Owned:
        owned = _Owned(defaultdict(list), [])
        try:
            listed = await self._list(resource, namespace)
        except TypeNotServedError:
            return owned
        except LASTING_ERRORS as error:
            return _Owned({}, [error])
        for each in listed:
            if not (each.terminating or contents.is_scratch(each)):
                for uid in await self._ancestors(each, owned.errors):
                    owned.by_uid[uid].append(each)
        return owned

    async def _ancestors(self, listed: Listed, errors: list[RequestError]) -> set[str]:
        """Return the UIDs of its owners, and of theirs. An unreadable one adds to `errors`."""
        found: set[str] = set()
        generation = [listed]
        for _ in range(_LONGEST_OWNER_CHAIN):
            owners = {o["uid"]: o for each in generation for o in each.owners}
            generation = []
            for uid in owners.keys() - found:
                found.add(uid)
                read = partial(self._owner, owners[uid], Key.of(listed.obj).namespace)
                try:
                    generation += await self._once(uid, read)
                except RequestError as error:
                    errors.append(error)
        return found

    async def _owner(self, reference: dict[str, str], namespace: str) -> list[Listed]:
        for resource in await self._types():
            if (resource.group, resource.kind) == (group_of(reference), reference["kind"]):
                owner = await self.client.find(resource, Key(namespace, reference["name"]))
                if owner and owner["metadata"]["uid"] == reference["uid"]:
                    return [Listed(resource, {"metadata": owner["metadata"]})]
        return []

    async def _types(self) -> list[Resource]:
        """Return the types whose objects are stored, and so can be lost."""
        served, _ = await self._once("discovery", partial(survey, self.client))
        return [s.resource for s in served if s.preferred and {"list", "delete"} <= s.verbs]

    async def _list_all(
        self, types: Iterable[Resource], namespace: str
    ) -> tuple[list[Listed], list[str]]:
        """Return the objects, and the names of the types that could not be listed."""
        listed: list[Listed] = []
        unlisted = []

        async def add(resource: Resource) -> None:
            try:
                listed.extend(await self._list(resource, namespace))
            except RequestError:
                unlisted.append(resource.name)

        await for_each(types, add)
        return listed, unlisted

    async def _list(self, resource: Resource, namespace: str) -> list[Listed]:
        pages = self.client.pages(resource, namespace, metadata_only=True)
        return [Listed(resource, obj) async for page in pages for obj in page["items"]]

    def _once(self, question: Hashable, ask: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Return the answer, or the error, that all who have this question share."""
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(ask())
        return self._answers[question]
