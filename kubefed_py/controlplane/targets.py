"""Learning what a kind is: from its CRD, from the host, or from members."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS, TargetTraits
from kubefed_py.api.model import FieldError
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.federate.offline_types import by_priority
from kubefed_py.fields.schema import Schema, suggestion
from kubefed_py.kube import openapi
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.discovery import Served, discover, resolve
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.tasks import poll
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in
from kubefed_py.status.cluster import is_ready

_NEEDED_VERBS = frozenset(("create", "delete", "get", "list", "patch", "watch"))
_MOST_ASKED = 20
_MEMBER_TIMEOUT = 5
_SCHEMA_TIMEOUT = 10


class Target(NamedTuple):
    """A kind that members are to receive, in one version."""

    resource: Resource
    traits: TargetTraits


class Definition(NamedTuple):
    """What a CRD says of its kind."""

    served: list[Served]
    """One for each version that it serves, best first."""
    with_replicas: frozenset[str]
    """The versions that have an integer `spec.replicas`."""

    @classmethod
    def read(cls, obj: Json) -> "Definition | None":
        """Read a CRD, plain or federated. Return None for another object. Raises FieldError."""
        if (group_of(obj), obj["kind"]) == (CRDS.group, CRDS.kind):
            path: tuple[str, ...] = ("spec",)
        elif obj["kind"] == f"Federated{CRDS.kind}":
            path = ("spec", "template", "spec")
        else:
            return None

        def text(*steps: str) -> str:
            if not (isinstance(value := dig(obj, *path, *steps), str) and value):
                raise FieldError(".".join((*path, *steps)), "is required, as a string")
            return value

        spec, where = dig(obj, *path), ".".join(path)
        group, plural, kind = text("group"), text("names", "plural"), text("names", "kind")
        if (scope := text("scope")) not in ("Cluster", "Namespaced"):
            raise FieldError(f"{where}.scope", "must be Cluster or Namespaced")
        versions = {str(v.get("name")): v for v in maps_in(spec.get("versions")) if v.get("served")}
        if not versions:
            raise FieldError(f"{where}.versions", "must have a version that is served")
        short = spec["names"].get("shortNames")
        served = [
            Served(
                Resource(group, version, plural, kind, scope == "Namespaced"),
                str(spec["names"].get("singular") or kind.lower()),
                tuple(map(str, short)) if isinstance(short, list) else (),
                _NEEDED_VERBS,
                preferred=position == 0,
            )
            for position, version in enumerate(by_priority(versions))
        ]
        replicas = ("schema", "openAPIV3Schema", "properties", "spec", "properties", "replicas")
        counted = (name for name, each in versions.items() if _is_count(dig(each, *replicas)))
        return cls(served, frozenset(counted))


def definitions_in(objects: Iterable[Json]) -> list[Definition]:
    """Return the CRDs among `objects` that can be read. Members will refuse the others."""
    found = []
    for obj in objects:
        with suppress(FieldError):
            found.append(Definition.read(obj))
    return [each for each in found if each]


def agreed(served: dict[str, list[Served]], name: str, version: str | None) -> Served | None:
    """Return the kind as these members serve it, in the best version that most of them have.

    Return None if none serves it. Raise if they differ in its scope.
    """
    named = {m: [each for each in own if each.answers_to(name)] for m, own in served.items()}
    if not any(named.values()):
        return None
    best = {each.resource.name: each for own in named.values() for each in own if each.preferred}
    plural = resolve(best.values(), name).resource.name
    found = [(m, each) for m, own in named.items() for each in own if each.resource.name == plural]
    namespaced = sorted({member for member, each in found if each.resource.namespaced})
    if namespaced and (others := sorted({m for m, _ in found} - set(namespaced))):
        raise KubeFedError(
            f"{plural} is namespaced in {some_of(namespaced)}, but cluster-scoped in "
            f"{some_of(others)}; make them agree, or enable it from the right CRD with -f"
        )
    versions = [each.resource.version for _, each in found]
    version = version or max(by_priority(set(versions)), key=versions.count)
    return next((each for _, each in found if each.resource.version == version), None)


def near_type(name: str, served: Iterable[Served]) -> str | None:
    """Return "did you mean ...?" if no type has this name, but one has a name near to it."""
    types = list(served)
    if _has(types, name, None):
        return None
    if "." in name:
        return suggestion(name, {each.resource.name for each in types})
    return suggestion(name, {n for each in types for n in (each.resource.plural, each.singular)})


@dataclass(frozen=True)
class Members:
    """The way to ask members what they serve."""

    clusters: Sequence[Json] = ()
    """Their KubeFedClusters."""
    connection: Callable[[str], Awaitable[Connection]] | None = None

    def to_ask(self, name: str) -> list[str]:
        """Return a few that may serve the kind. Those that are not ready would only delay us."""
        group = name.lower().partition(".")[2]

        def lacks_group(cluster: Json) -> bool:
            listed = dig(cluster, "status", "apiVersions") or ()
            return not any(each.startswith(f"{group}/") for each in listed)

        ready = [each for each in self.clusters if is_ready(each.get("status") or {})]
        return [Key.of(each).name for each in sorted(ready, key=lacks_group)[:_MOST_ASKED]]


@dataclass
class TargetFinder:
    """Finds a kind in some CRDs, else on the host, else in members."""

    host: Client
    served: list[Served]
    """The host's."""
    definitions: Sequence[Definition]
    members: Callable[[], Awaitable[Members]]
    """Called only when members must be asked."""
    report: Callable[[str], None] = lambda _: None
    _answers: dict[str, list[Served]] = field(default_factory=dict)
    _failures: dict[str, str] = field(default_factory=dict)

    async def find(self, name: str, version: str | None = None) -> Target:
        """Return the kind that has this name, or raise with the cure."""
        defined = {each.served[0].resource.name: each for each in self.definitions}
        in_files = [each for definition in defined.values() for each in definition.served]
        if _has(in_files, name, version):
            found = resolve(in_files, name, version)
            replicas = found.resource.version in defined[found.resource.name].with_replicas
            return Target(found.resource, TargetTraits(found.short_names, replicas))
        if _has(self.served, name, version):
            return await self._target(self.host, resolve(self.served, name, version))
        return await self._in_members(name, version)

    async def _in_members(self, name: str, version: str | None) -> Target:
        members = await self.members()
        connection = members.connection

        async def ask(member: str) -> None:
            assert connection
            try:
                async with (
                    asyncio.timeout(_MEMBER_TIMEOUT),
                    Client(await connection(member), names.FIELD_MANAGER) as client,
                ):
                    self._answers[member] = await discover(client)
            except (KubeFedError, TimeoutError) as error:
                self._failures[member] = str(error) or f"no answer in {_MEMBER_TIMEOUT}s"
                self.report(f"warning: {member} was not asked: {self._failures[member]}")

        unasked = set(members.to_ask(name)) - self._answers.keys() - self._failures.keys()
        await asyncio.gather(*map(ask, unasked))
        if connection and (found := agreed(self._answers, name, version)):
            member = min(m for m, served in self._answers.items() if found in served)
            async with Client(await connection(member), names.FIELD_MANAGER) as client:
                return await self._target(client, found)
        what = f"{name!r} in version {version}" if version else repr(name)
        silent = f" ({some_of(sorted(self._failures))} did not answer)" if self._failures else ""
        known = chain(self.served, *self._answers.values(), *(d.served for d in self.definitions))
        cure = near_type(name, known) or "check the name, or supply its CRD"
        raise KubeFedError(
            f"the host serves no type {what}, nor does a ready member{silent}; {cure}"
        )

    async def _target(self, client: Client, found: Served) -> Target:
        resource = found.resource
        if missing := _NEEDED_VERBS - found.verbs:
            lacks = ", ".join(sorted(missing))
            raise KubeFedError(f"{resource.name} cannot be federated: the server offers no {lacks}")
        has_replicas = await self._has_replicas(client, resource)
        return Target(resource, TargetTraits(found.short_names, has_replicas))

    async def _has_replicas(self, client: Client, target: Resource) -> bool:
        """Whether the kind's published schema has an integer `spec.replicas`."""

        async def published() -> Schema | None:
            try:
                return Schema.find(await openapi.read(client, target.root), target)
            except NotFoundError:
                return None

        # A new CRD's schema comes a moment after its discovery, and an aggregated API's may never.
        try:
            schema = await poll(published, _SCHEMA_TIMEOUT)
        except TimeoutError:
            self.report(f"warning: {target.name} publishes no schema, so it gets no retainReplicas")
            return False
        node = schema.root
        for step in ("spec", "replicas"):
            node = schema.resolve(dig(node, "properties", step) or {})
        return _is_count(node)


def _has(served: Iterable[Served], name: str, version: str | None) -> bool:
    return any(s.answers_to(name) and version in (None, s.resource.version) for s in served)


def _is_count(node: object) -> bool:
    return (dig(node, "type"), dig(node, "format")) == ("integer", "int32")
