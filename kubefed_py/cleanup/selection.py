"""What a policy would delete in one place. The controller and previews both use this."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.cleanup.guard import Guard
from kubefed_py.cleanup.rights import ForbiddenError, Rights
from kubefed_py.cleanup.rules.budget import Budget, DoubtError
from kubefed_py.cleanup.rules.calls import Call
from kubefed_py.cleanup.rules.context import (
    Answer,
    Context,
    GlobalEntryNamed,
    NamespaceNamed,
    Question,
    UnansweredError,
)
from kubefed_py.cleanup.rules.listings import Listing, listings
from kubefed_py.cleanup.rules.verdict import why_deleted
from kubefed_py.cleanup.sites import Site, global_entry, is_passing
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Json, Key, Resource


class Doomed(NamedTuple):
    resource: Resource
    key: Key
    preconditions: Json
    reasons: list[str]


@dataclass
class Selection:
    limit: int
    matched: int = 0
    spared: int = 0
    first_doubt: str | None = None
    unserved: list[str] = field(default_factory=list)
    _kept: list[Doomed] = field(default_factory=list)

    @property
    def is_over_limit(self) -> bool:
        return self.matched > self.limit

    @property
    def doomed(self) -> list[Doomed]:
        return [] if self.is_over_limit else self._kept

    def add(self, doomed: Doomed) -> None:
        self.matched += 1
        if not self.is_over_limit:
            self._kept.append(doomed)

    def spare(self, resource: Resource, key: Key, why: str) -> None:
        self.spared += 1
        self.first_doubt = self.first_doubt or f"{resource.kind} {key}: {why}"

    def remarks(self) -> list[str]:
        remarks = []
        if self.is_over_limit:
            cure = "narrow the policy, or raise spec.maxDeletions"
            remarks.append(
                f"{self.matched} objects match, over {self.limit}, so none is deleted; {cure}"
            )
        if self.first_doubt:
            remarks.append(f"spared {self.spared}, such as {self.first_doubt}")
        if self.unserved:
            remarks.append(f"has no kind {', '.join(self.unserved)}")
        return remarks


@dataclass
class Search:
    context: Context
    guard: Guard
    """Of the site to search."""
    host: Site
    rights: Rights | None
    """None where the caller's own rights are the only bound."""

    async def select(self, limit: int) -> Selection:
        """Nothing is chosen unless every list was read to its end."""
        site = self.guard.site
        catalog = await site.catalog()
        async with self.guard.pacer:
            wanted, unserved = listings(self.context.policy, catalog)
        selection = Selection(limit, unserved=unserved)
        for listing in wanted:
            if self.rights:
                await self.rights.require_for(listing)
            async for page in site.pages(listing.resource, listing.namespace, labels={}):
                for obj in page:
                    if not listing.names or Key.of(obj).name in listing.names:
                        await self._consider(listing, obj, selection)
        return selection

    async def _consider(self, listing: Listing, obj: Json, selection: Selection) -> None:
        resource, key = listing.resource, Key.of(obj)
        try:
            reasons = await self._judge(resource, obj)
            if reasons and not await self.guard.is_needed(resource, obj, listing.namespace):
                same = {part: obj["metadata"].get(part) for part in ("uid", "resourceVersion")}
                selection.add(Doomed(resource, key, same, reasons))
        except DoubtError as error:
            selection.spare(resource, key, str(error))

    async def _judge(self, resource: Resource, obj: Json) -> list[str] | None:
        budget = Budget()
        while True:
            try:
                async with self.guard.pacer:
                    if self.guard.protection.covers(resource, obj):
                        return None
                    return why_deleted(self.context, resource, obj, budget)
            except UnansweredError as asked:
                self.context.answer(asked, await self._answer(asked.asker, asked.question))

    async def _answer(self, asker: str, question: Question) -> Answer:
        """No message quotes the question, since any part of it may have come out of an object."""
        try:
            if isinstance(question, GlobalEntryNamed):
                return await global_entry(self.host, question.name)
            if isinstance(question, NamespaceNamed):
                return await self.guard.site.find(NAMESPACES, Key("", question.namespace))
            await self._permit(question)
            return await self.guard.site.reply(question, asker)
        except DoubtError as error:
            return error
        except ApiError as error:
            words = f"the cluster answered HTTP {error.code}"
            if is_passing(error):
                raise ApiError(error.code, {"message": words}) from None
            return DoubtError(words)

    async def _permit(self, call: Call) -> None:
        if right := call.right:
            self.guard.protection.check_call(right)
            try:
                if self.rights:
                    await self.rights.require(right)
            except ForbiddenError as error:
                raise ForbiddenError(error.account, f"{right.verb} what the call names") from None
