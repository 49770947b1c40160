"""What is protected in one site, and what would take something protected with it."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

from kubefed_py.cleanup.rules.budget import DoubtError
from kubefed_py.cleanup.rules.protection import Protection
from kubefed_py.cleanup.sites import Site, is_passing
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Json, Key, Resource, maps_in

_UNSURE = "cannot tell what would go with it"


@dataclass
class Guard:
    """Made anew for each sweep. Raises DoubtError where it cannot tell."""

    site: Site
    protection: Protection
    pacer: AbstractAsyncContextManager[None] = field(default_factory=nullcontext)
    _surveys: dict[str, "_Survey"] = field(default_factory=dict)

    async def is_needed(self, resource: Resource, obj: Json, listed_in: str) -> bool:
        """Whether it holds or owns something protected, however indirectly."""
        if self.protection.is_federated(resource):  # its copies are meant to go with it
            return False
        if listed_in not in self._surveys:
            self._surveys[listed_in] = await _Survey(self, listed_in).taken()
        survey = self._surveys[listed_in].certain()
        is_home = resource == NAMESPACES and Key.of(obj).name in survey.homes
        return is_home or obj["metadata"].get("uid") in survey.owners

    async def check_again(self, namespace: str) -> None:
        """No precondition on a Namespace notices what has arrived in it."""
        if (await _Survey(self, namespace).taken()).certain().homes:
            raise DoubtError("something protected arrived in it after it was listed")


@dataclass
class _Survey:
    """What the protected objects of one namespace, or of all, depend on."""

    guard: Guard
    namespace: str
    homes: set[str] = field(default_factory=set)
    owners: set[str] = field(default_factory=set)
    """By UID."""
    _doubt: str | None = None
    _kinds: dict[tuple[str, str], Resource] = field(default_factory=dict)
    _failed_groups: set[str] = field(default_factory=set)

    async def taken(self) -> "_Survey":
        try:
            for resource in await self._resources():
                await self._look_through(resource)
        except DoubtError as error:
            self._doubt = str(error)
        except ApiError as error:
            if is_passing(error):
                raise
            self._doubt = str(error)
        return self

    def certain(self) -> "_Survey":
        if self._doubt:
            raise DoubtError(f"{_UNSURE}: {self._doubt}")
        return self

    async def _resources(self) -> list[Resource]:
        site, protection = self.guard.site, self.guard.protection
        catalog, self._failed_groups = await site.catalog(), await site.failed_groups()
        self._kinds = {(each.group, each.kind): each for each in catalog if catalog[each]}
        for name in protection.held_kinds:
            self._check_group(name.partition(".")[2])
        found = [
            each
            for each in self._kinds.values()
            if (each.namespaced or not self.namespace) and each != NAMESPACES
        ]
        # Namespaces come last, when it is known which of them hold something.
        return found if self.namespace else [*found, NAMESPACES]

    async def _look_through(self, resource: Resource) -> None:
        site, protection = self.guard.site, self.guard.protection
        labels = {} if resource == NAMESPACES else protection.labels_to_list(resource)
        async for page in site.pages(resource, self.namespace, labels, metadata_only=True):
            async with self.guard.pacer:
                kept = [
                    each
                    for each in page
                    if protection.covers(resource, each)
                    or (resource == NAMESPACES and Key.of(each).name in self.homes)
                ]
            for each in kept:
                self.homes.add(Key.of(each).namespace)
                await self._follow_owners(each)

    async def _follow_owners(self, obj: Json) -> None:
        waiting = [obj]
        while waiting:
            dependent = waiting.pop()
            for owner in maps_in(dependent["metadata"].get("ownerReferences")):
                if (uid := str(owner.get("uid"))) in self.owners:
                    continue
                self.owners.add(uid)
                self._check_group(group := str(owner.get("apiVersion")).rpartition("/")[0])
                kind = self._kinds.get((group, str(owner.get("kind"))))
                # What is in a namespace can own nothing outside it.
                if kind and (kind.namespaced or not self.namespace):
                    key = Key(Key.of(dependent).namespace, str(owner.get("name")))
                    waiting += filter(None, [await self.guard.site.find(kind, key)])

    def _check_group(self, group: str) -> None:
        if group in self._failed_groups:
            raise DoubtError(f"discovery of {group} failed; see `kubectl get apiservices`")
