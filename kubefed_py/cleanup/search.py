"""The search for what a policy would delete in one cluster, for sweeps and previews alike."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.cleanup.calls import Right
from kubefed_py.cleanup.cascade import CascadeGuard
from kubefed_py.cleanup.evaluation import (
    GlobalEntryQuery,
    NamespaceQuery,
    PendingQueryError,
    PolicyContext,
    Query,
    QueryResult,
    why_deleted,
)
from kubefed_py.cleanup.expressions.budget import Budget, PolicyEvaluationError
from kubefed_py.cleanup.filters import Listing
from kubefed_py.cleanup.host import AccountDeniedError, Rights
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.protection import Protection
from kubefed_py.cleanup.sources import ObjectSource, global_entry
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ApiError, is_transient
from kubefed_py.objects import Json, Key, Resource

_PRECONDITIONS = ("uid", "resourceVersion")


class DeletionCandidate(NamedTuple):
    """An object that a policy would delete."""

    resource: Resource
    key: Key
    preconditions: Json
    reasons: list[str]
    """The fields of the filter and the conditions that hold."""


@dataclass
class SearchResult:
    """The candidates that a search found, and counts of what it matched and spared."""

    max_deletions: int
    matched: int = 0
    spared: int = 0
    first_error: str | None = None
    unserved: list[str] = field(default_factory=list)
    """The kinds that the policy names and the cluster lacks."""
    candidates: list[DeletionCandidate] = field(default_factory=list)
    """The objects to delete. Over the maximum, there are none."""

    @property
    def is_over_limit(self) -> bool:
        return self.matched > self.max_deletions

    def add(self, candidate: DeletionCandidate) -> None:
        self.matched += 1
        self.candidates.append(candidate)
        if self.is_over_limit:
            self.candidates.clear()

    def spare(self, resource: Resource, key: Key, why: str) -> None:
        """Count an object that stays because of an error."""
        self.spared += 1
        self.first_error = self.first_error or f"{resource.kind} {key}: {why}"

    def messages(self) -> list[str]:
        """Return what a user should know of the search, beside its counts."""
        messages = []
        if self.is_over_limit:
            messages.append(
                f"{self.matched} objects match, over {self.max_deletions}, so none is deleted; "
                "narrow the policy, or raise spec.maxDeletions"
            )
        if self.first_error:
            messages.append(f"spared {self.spared}, such as {self.first_error}")
        if self.unserved:
            messages.append(f"has no kind {', '.join(self.unserved)}")
        return messages


@dataclass
class CandidateSearch:
    """Lists a policy's kinds in one object source, and evaluates each object.

    `host` has the GlobalContextEntries. Without `rights`, the caller's own are the only bound.
    """

    policy: Policy
    source: ObjectSource
    protection: Protection
    host: ObjectSource
    rights: Rights | None = None
    pacer: AbstractAsyncContextManager[None] = field(default_factory=nullcontext)

    def __post_init__(self) -> None:
        self.guard = CascadeGuard(self.source, self.protection, self.pacer)

    async def select(self, max_deletions: int) -> SearchResult:
        """Return the candidates. It raises unless every list was read to its end."""
        catalog, _ = await self.source.discover()
        # Whichever clock is fast, nothing seems older than it is, and no date comes early.
        context = PolicyContext(self.policy, min(await self.source.now(), datetime.now(UTC)))
        async with self.pacer:
            wanted, unserved = self.policy.match.listings(self.policy.key.namespace, catalog)
        found = SearchResult(max_deletions, unserved=unserved)
        for listing in wanted:
            if self.rights:
                await self.rights.require_for(listing)
            async for page in self.source.pages(listing.resource, listing.namespace, labels={}):
                for obj in page:
                    if not listing.names or Key.of(obj).name in listing.names:
                        await self._consider(context, listing, obj, found)
        return found

    async def _consider(
        self, context: PolicyContext, listing: Listing, obj: Json, found: SearchResult
    ) -> None:
        resource, key = listing.resource, Key.of(obj)
        try:
            reasons = await self._evaluate(context, resource, obj)
            if reasons and not await self.guard.is_needed(resource, obj, listing.namespace):
                preconditions = {part: obj["metadata"].get(part) for part in _PRECONDITIONS}
                found.add(DeletionCandidate(resource, key, preconditions, reasons))
        except PolicyEvaluationError as error:
            found.spare(resource, key, str(error))

    async def _evaluate(
        self, context: PolicyContext, resource: Resource, obj: Json
    ) -> list[str] | None:
        """Return why the object matches, or None. Make the queries that this needs."""
        budget = Budget()
        while True:
            try:
                async with self.pacer:
                    if self.protection.covers(resource, obj):
                        return None
                    return why_deleted(context, resource, obj, budget)
            except PendingQueryError as pending:
                context.answer(pending, await self._answer(pending.entry_name, pending.query))

    async def _answer(self, entry_name: str, query: Query) -> QueryResult:
        """Return the result of a query.

        No message quotes the query, since any part of it may have come out of an object.
        """
        try:
            if isinstance(query, GlobalEntryQuery):
                return await global_entry(self.host, query.name)
            if isinstance(query, NamespaceQuery):
                return await self.source.find(NAMESPACES, Key("", query.namespace))
            if query.right:
                await self._authorize(query.right)
            return await self.source.reply(query, entry_name)
        except PolicyEvaluationError as error:
            return error
        except ApiError as error:
            message = f"the cluster answered HTTP {error.code}"
            if is_transient(error):
                raise ApiError.from_status(error.code, {"message": message}) from None
            return PolicyEvaluationError(message)

    async def _authorize(self, right: Right) -> None:
        """Raise unless the policy may make a request that needs this right."""
        self.protection.check_call(right)
        try:
            if self.rights:
                await self.rights.require(right)
        except AccountDeniedError as error:
            raise AccountDeniedError(error.account, f"{right.verb} what the call names") from None
