"""Which types a server serves."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal, NamedTuple

from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, InvalidReplyError, RequestError
from kubefed_py.kube.replies import ApiGroupList, ApiResourceList, ApiVersions, Reply, check
from kubefed_py.kube.transport import Request
from kubefed_py.objects import Json, Resource

_FORM = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_AGGREGATED = {"Accept": f"{_FORM.format('v2')},{_FORM.format('v2beta1')},application/json"}


class _Kind(Reply):
    kind: str = ""


class _Resource(Reply):
    resource: str
    response_kind: _Kind | None = None
    scope: str = ""
    singular_resource: str = ""
    short_names: list[str] | None = None
    verbs: list[str] | None = None


class _Version(Reply):
    version: str
    resources: list[_Resource] | None = None
    freshness: str = ""


class _GroupName(Reply):
    name: str = ""


class _Group(Reply):
    metadata: _GroupName
    versions: list[_Version] | None = None


class _Groups(Reply):
    kind: Literal["APIGroupDiscoveryList"]
    items: list[_Group]


@dataclass(frozen=True)
class Served:
    """One version of a type that a server serves, with the names that it answers to."""

    resource: Resource
    singular: str
    short_names: tuple[str, ...]
    verbs: frozenset[str]
    preferred: bool
    """Whether this is the best version in which the server offers the type."""

    @property
    def names(self) -> set[str]:
        return {self.resource.plural, self.singular, self.resource.kind.lower(), *self.short_names}

    def answers_to(self, name: str) -> bool:
        word, _, qualifier = name.lower().partition(".")
        return word in self.names and qualifier in ("", self.resource.group)


class Discovery(NamedTuple):
    """What a server's discovery lists, and which groups it could not list."""

    served: list[Served]
    """Every type in every version."""
    failed_groups: set[str]
    """The groups whose own server did not answer, so that `served` may lack their types."""


async def survey(client: Client) -> Discovery:
    """Return the served types and the failed groups, both from the same answers."""
    core, others = await asyncio.gather(_groups(client, "/api"), _groups(client, "/apis"))
    served = [each for group in (*core, *others) for each in _read(group)]
    stale = {g.metadata.name for g in others for v in g.versions or () if v.freshness == "Stale"}
    return Discovery(served, stale)


async def etags(client: Client, known: dict[str, str] | None) -> dict[str, str] | None:
    """Return tags that differ whenever `survey` does, or None if the server gives none.

    While they equal the `known` ones, the server sends no body.
    """
    found = {}
    for path in ("/api", "/apis"):
        condition = {"If-None-Match": known[path]} if known else {}
        request = Request("GET", path, headers=_AGGREGATED | condition)
        try:
            await client.transport.send(request)
        except ApiError as error:
            if not known or error.code != HTTPStatus.NOT_MODIFIED:
                raise
            request.etag = known[path]
        if request.etag is None:
            return None
        found[path] = request.etag
    return found


async def discover(client: Client) -> list[Served]:
    """Return every type that the server serves, in every version."""
    return (await survey(client)).served


def resolve(served: Iterable[Served], name: str, version: str | None = None) -> Served:
    """Find a type by plural, singular, kind, short name or `plural.group`, in any case."""
    found = [
        each
        for each in served
        if each.answers_to(name)
        and (each.resource.version == version if version else each.preferred)
    ]
    found = [each for each in found if not each.resource.group] or found
    if not found:
        what = f"{name!r} in version {version}" if version else repr(name)
        raise KubeFedError(f"the cluster serves no type {what}; see `kubectl api-resources`")
    if len(found) > 1:
        choices = ", ".join(each.resource.name for each in found)
        raise KubeFedError(f"the type {name!r} is ambiguous; use one of {choices}")
    return found[0]


async def _groups(client: Client, path: str) -> list[_Group]:
    reply, server = await client.read(path, headers=_AGGREGATED), client.transport.server
    if reply.get("kind") == "APIVersions":
        versions = {"": check(ApiVersions, reply, server).versions}
    elif reply.get("kind") == "APIGroupList":
        versions = check(ApiGroupList, reply, server).versions
    else:
        return check(_Groups, reply, server).items
    return await asyncio.gather(*(_ask_group(client, *each) for each in versions.items()))


async def _ask_group(client: Client, name: str, versions: list[str]) -> _Group:
    """Return a group's types with a request for each version, as before Kubernetes 1.27."""
    found: list[Json] = []
    for version in versions:
        try:
            reply = await client.read(Resource(name, version, "", "").root)
            listed = check(ApiResourceList, reply, client.transport.server).resources or ()
        except RequestError:
            if not name:
                raise
            found.append({"version": version, "freshness": "Stale"})
            continue
        resources = [
            {
                "resource": each.name,
                "responseKind": {"kind": each.kind},
                "scope": "Namespaced" if each.namespaced else "Cluster",
                "singularResource": each.singular_name,
                "shortNames": each.short_names,
                "verbs": each.verbs,
            }
            for each in listed
            if "/" not in each.name
        ]
        found.append({"version": version, "resources": resources})
    return _Group.model_validate({"metadata": {"name": name}, "versions": found})


def _read(group: _Group) -> Iterable[Served]:
    seen: set[str] = set()
    for version in group.versions or ():  # best first
        for entry in version.resources or ():
            if entry.response_kind and (kind := entry.response_kind.kind):
                plural, namespaced = entry.resource, entry.scope == "Namespaced"
                yield Served(
                    Resource(group.metadata.name, version.version, plural, kind, namespaced),
                    entry.singular_resource or kind.lower(),
                    tuple(entry.short_names or ()),
                    frozenset(entry.verbs or ()),
                    preferred=plural not in seen,
                )
                seen.add(plural)


async def published_schemas(client: Client, root: str) -> Json:
    """Return the OpenAPI v3 document of a group version, or an empty one if none is given."""
    try:
        return await client.read(f"/openapi/v3{root}")
    except (ApiError, InvalidReplyError):
        return {}
