"""`get`: the objects of one kind, read from all members at once."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubefed_py.admin.masking import FederatedSensitivity, SensitiveObjects, masked, masked_cells
from kubefed_py.api import selectors
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.kube import discovery
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.tables import Column, cells_of
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.preview import stored
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.preview.snapshot import HostSnapshot
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import is_ready

# Each takes two sockets, and macOS gives a process 256.
_AT_ONCE = 64
_PATIENCE = 1.0


@dataclass(frozen=True)
class GetRequest:
    """The arguments of `get`."""

    kind: str
    name: str = ""
    namespace: str | None = None
    """Empty for all namespaces, and None for that of the host's context."""
    selector: str = ""
    members: Collection[str] = ()
    member_selector: str = ""
    member_contexts: Collection[str] = ()
    as_table: bool = True
    """Whether to read the server's columns, and not whole objects."""
    show_secrets: bool = False

    def __post_init__(self) -> None:
        if not self.kind or "," in self.kind or "/" in self.kind + self.name:
            raise KubeFedError("give one kind and at most one name: KIND, KIND NAME or KIND/NAME")
        if self.name and self.selector:
            raise KubeFedError("give a name or --selector, but not both")
        if self.name and self.namespace == "":
            raise KubeFedError("a name is looked up in one namespace; use -n in place of -A")
        for query, flag in (
            (self.selector, "--selector"),
            (self.member_selector, "--cluster-selector"),
        ):
            if query:
                selectors.parse_query(query, flag)


class TableRow(NamedTuple):
    """One object in the server's columns."""

    key: Key
    cells: dict[Column, Any]


@dataclass
class MemberListing:
    """What one member has of the kind."""

    member: str
    resource: Resource | None = None
    """The type that the kind names there, if the member serves one."""
    rows: list[TableRow] = field(default_factory=list)
    objects: list[Json] = field(default_factory=list)
    is_masked: bool = False
    """Whether any of the objects is masked."""
    error: str = ""
    """Why the member could not be read."""


async def get(plane: ControlPlane, request: GetRequest) -> AsyncGenerator[list[MemberListing]]:
    """Yield every chosen member's listing, in batches that are each sorted by member.

    There is one batch, unless some members keep the others waiting.
    """
    plane = await plane.for_anyone()
    snapshot = await stored.control_plane(plane)
    members = _chosen(snapshot, request)
    reader = _MemberReader(
        request,
        plane.default_namespace if request.namespace is None else request.namespace,
        MemberAccess.as_caller(plane, snapshot, request.member_contexts),
        FederatedSensitivity(plane.client, snapshot.types),
    )
    # Those that are known to be down go last, so that they take no other's turn.
    members.sort(key=lambda name: not is_ready(snapshot.clusters[name].get("status") or {}))
    tasks = [asyncio.create_task(reader.read(member), name=member) for member in members]
    try:
        async with aclosing(in_batches(tasks, _PATIENCE)) as batches:
            async for batch, late in batches:
                yield sorted(batch, key=lambda listing: listing.member)
                if late:
                    plane.report(f"waiting for {some_of(sorted(t.get_name() for t in late))}")
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def in_batches(
    tasks: Iterable[asyncio.Task[MemberListing]], patience: float
) -> AsyncGenerator[tuple[list[MemberListing], set[asyncio.Task[MemberListing]]]]:
    """Yield the results so far and the tasks still running, whenever none ends for a while."""
    running = set(tasks)
    batch: list[MemberListing] = []
    while running:
        done, running = await asyncio.wait(
            running, timeout=patience if batch else None, return_when=asyncio.FIRST_COMPLETED
        )
        batch += [task.result() for task in done]
        if not (done and running):
            yield batch, running
            batch = []


def _chosen(snapshot: HostSnapshot, request: GetRequest) -> list[str]:
    """Return the members that the request names and selects. Raise if there is none."""
    members = snapshot.members(request.members)
    if not members:
        raise KubeFedError("there are no members; add one with `kubefedctl join`")
    if request.member_selector:
        wanted = selectors.parse_query(request.member_selector, "--cluster-selector")
        members = [name for name in members if wanted.matches(snapshot.fleet[name].labels)]
        if not members:
            raise KubeFedError("--cluster-selector matches no member; see `kubefedctl clusters`")
    return members


@dataclass(frozen=True)
class _MemberReader:
    """Carries out a request in members, a bounded number at a time."""

    request: GetRequest
    namespace: str
    access: MemberAccess
    on_host: FederatedSensitivity
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def read(self, member: str) -> MemberListing:
        try:
            async with (
                self.turns,
                Client(await self.access.connection(member), FIELD_MANAGER) as client,
            ):
                await self.access.check_ready(member, client)
                found = await discovery.survey(client)
                listing = MemberListing(member, _resolve(found, self.request.kind))
                sensitive = SensitiveObjects(self.on_host, client, found.served, self.namespace)
                if resource := listing.resource:
                    async for items in self._pages(client, resource):
                        await self._add(listing, resource, items, sensitive)
                return listing
        except KubeFedError as error:
            return MemberListing(member, error=publishable(str(error)))

    async def _pages(self, client: Client, resource: Resource) -> AsyncIterator[list[Json]]:
        request = self.request
        if request.name:
            key = Key(self.namespace, request.name)
            with suppress(NotFoundError):
                yield [await client.view(resource, key, as_table=request.as_table)]
            return
        pages = client.pages(resource, self.namespace, request.selector, as_table=request.as_table)
        async for page in pages:
            yield page["items"]

    async def _add(
        self,
        listing: MemberListing,
        resource: Resource,
        items: Sequence[Json],
        sensitive: SensitiveObjects,
    ) -> None:
        for item in items:
            hidden = not self.request.show_secrets and await sensitive.includes(resource, item)
            if self.request.as_table:
                cells = masked_cells(resource, cells_of(item)) if hidden else cells_of(item)
                listing.rows.append(TableRow(Key.of(item), cells))
            else:
                item["metadata"].pop("managedFields", None)  # as kubectl does
                head = {"apiVersion": item["apiVersion"], "kind": item["kind"]}
                listing.objects.append(head | (masked(item) if hidden else item))
                listing.is_masked |= hidden


def _resolve(found: discovery.Discovery, kind: str) -> Resource | None:
    """Return the type that a member knows by this name, if any. It may be `plural.v1.group`."""
    served, failed_groups = found
    word, _, rest = kind.partition(".")
    version, _, group = rest.partition(".")
    unversioned = f"{word}.{group}"
    if any(each.answers_to(kind) for each in served):
        return discovery.resolve(served, kind).resource
    if any(each.answers_to(unversioned) and each.resource.version == version for each in served):
        return discovery.resolve(served, unversioned, version).resource
    if suspects := failed_groups & {rest, group} if rest else failed_groups:
        raise KubeFedError(
            f"it lists no type {kind!r}, but its API {some_of(sorted(suspects))} does not answer"
        )
    return None
