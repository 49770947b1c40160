"""Which of a member's objects may hold secret values, and how `get` shows those."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from kubefed_py.api.federated import is_sensitive
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import Served
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.tables import Column, cells_of
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in
from kubefed_py.redact import MASK, SECRET_KINDS, masked_object
from kubefed_py.status.runs import is_announcement

_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp")
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
# By kind: the kinds that make such an object, and what each adds to its own name to name it.
_MAKERS = {
    "pod": {
        "replicaset": rf"-{_RANDOM}{{5}}",
        "daemonset": rf"-{_RANDOM}{{5}}",
        "job": rf"-{_RANDOM}{{5}}",
        "statefulset": r"-\d+",
    },
    "replicaset": {"deployment": rf"-{_RANDOM}{{6,10}}"},
    "job": {"cronjob": r"-\d{8,}"},
}
_ANY_TIME = "9999"  # an owner may be younger than what it has adopted
_MOST_OWNERS = 8  # in a chain, which may be a circle
_EVENT_GROUPS = ("", "events.k8s.io")
_EVENT_TEXTS = ("message", "note")
_NAME_AND_AGE = {"Name", "Age", "Created At"}
# For a built-in kind, the server counts or chooses these. A CRD's columns can show any field.
_COMPUTED = {
    *("Ready", "Status", "Restarts", "Desired", "Current", "Up-to-date", "Available"),
    *("Completions", "Duration", "Data", "Type", "IP", "Node", "Nominated Node", "Readiness Gates"),
}


class _Verdict(NamedTuple):
    """Whether a federated object is sensitive, and since when it has had its name."""

    is_sensitive: bool
    created: str


class FederatedSensitivity:
    """Which of the host's federated objects are sensitive. All members share its lists."""

    def __init__(self, host: Client, types: list[FederatedType]) -> None:
        self._host = host
        self._types = {(kind.target.group, kind.target.kind): kind for kind in types}
        self._listed: dict[tuple[Resource, str], dict[Key, _Verdict]] = {}
        self._listing = asyncio.Lock()

    def federates(self, target: Resource) -> bool:
        return (target.group, target.kind) in self._types

    async def of_copy(self, target: Resource, copy: Key) -> _Verdict | None:
        """Return the verdict on a copy's federated object, or None if none can be read."""
        if (kind := self._types.get((target.group, target.kind))) is None:
            return None
        key = kind.federated_key(copy)
        at = kind.federated, key.namespace
        async with self._listing:
            if at not in self._listed:
                self._listed[at] = await self._list(*at)
        return self._listed[at].get(key)

    async def _list(self, resource: Resource, namespace: str) -> dict[Key, _Verdict]:
        try:
            return {
                Key.of(obj): _Verdict(
                    is_sensitive(obj) or bool(dig(obj, "spec", "templateFrom")), _created(obj)
                )
                async for page in self._host.pages(resource, namespace)
                for obj in page["items"]
            }
        except RequestError:
            return {}


class _Summary(NamedTuple):
    """What a live object's metadata tells of where its values come from."""

    created: str
    is_marked: bool
    was_copy: bool
    owners: tuple[tuple[str, str], ...]
    """The kind, in lower case, and the name of each."""

    @classmethod
    def of(cls, obj: Json) -> "_Summary":
        owners = maps_in(obj["metadata"].get("ownerReferences"))
        return cls(
            _created(obj),
            is_sensitive(obj),
            ownership.was_ours(obj) or ownership.is_or_was_a_copy(obj),
            tuple((str(each.get("kind")).lower(), str(each.get("name"))) for each in owners),
        )


class SensitiveObjects:
    """Tells which objects in one member may hold secret values.

    Events and pods outlive what they come from. So they count, unless that is found and is plain.
    """

    def __init__(
        self, host: FederatedSensitivity, member: Client, served: Iterable[Served], namespace: str
    ) -> None:
        """`namespace` is that of the objects that will be asked about, or empty for all."""
        self._host = host
        self._member = member
        self._namespace = namespace
        self._resources: dict[str, list[Resource]] = {}
        for each in served:
            if each.preferred:
                self._resources.setdefault(each.resource.kind.lower(), []).append(each.resource)
        self._listed: dict[Resource, dict[Key, _Summary]] = {}

    async def includes(self, resource: Resource, obj: Json) -> bool:
        """Whether the object may be a Secret or a sensitive copy, be made by one, or quote one."""
        key = Key.of(obj)
        if _is_event(resource.group, resource.kind):
            if is_announcement(key):
                return False
            kind, name = _subject(obj)
            if not await self._was_plain(kind, Key(key.namespace, name), _created(obj)):
                return True
        return await self._includes(resource, key, _Summary.of(obj))

    async def _includes(self, resource: Resource, key: Key, live: _Summary, depth: int = 0) -> bool:
        if resource.kind in SECRET_KINDS or live.is_marked or depth > _MOST_OWNERS:
            return True
        verdict = await self._host.of_copy(resource, key)
        if verdict.is_sensitive if verdict else live.was_copy:
            return True
        for kind, name in live.owners:
            if not await self._was_plain(kind, Key(key.namespace, name), _ANY_TIME, depth + 1):
                return True
        return False

    async def _was_plain(self, kind: str, key: Key, at: str, depth: int = 0) -> bool:
        """Whether the object that had this kind and name `at` a time is known to hold no secret."""
        return await self._verdicts(kind, key, at, depth) == {False}

    async def _verdicts(self, kind: str, key: Key, at: str, depth: int) -> set[bool]:
        """Return whether it was sensitive, for each object that it may have been or come from.

        The member tells while it has the object, then the host, and then what it is named after.
        """
        resources = self._resources.get(kind, [])
        if kind == "secret":
            return {True}
        if kind == "node" and not any(map(self._host.federates, resources)):
            return {False}  # nodes come and go, and few callers may list them
        verdicts = set()
        for resource in resources:  # a table's row names no group
            its_key = key if resource.namespaced else Key("", key.name)
            live = (await self._list(resource)).get(its_key)
            wrapper = await self._host.of_copy(resource, its_key)
            if live and live.created <= at:
                verdicts.add(await self._includes(resource, its_key, live, depth))
            elif wrapper and (wrapper.is_sensitive or wrapper.created <= at):
                verdicts.add(wrapper.is_sensitive)
        if not verdicts:
            for maker, name in _makers(kind, key.name):
                verdicts |= await self._verdicts(maker, Key(key.namespace, name), at, depth)
        return verdicts

    async def _list(self, resource: Resource) -> dict[Key, _Summary]:
        """Return the member's objects of a type, as far as the caller may list them."""
        if resource not in self._listed:
            listed = self._listed[resource] = {}
            with suppress(RequestError):
                async for page in self._member.pages(resource, self._namespace, metadata_only=True):
                    listed |= {Key.of(each): _Summary.of(each) for each in page["items"]}
        return self._listed[resource]


def _created(obj: Json) -> str:
    return str(obj["metadata"].get("creationTimestamp") or "")


def _is_event(group: str, kind: str) -> bool:
    return kind == "Event" and group in _EVENT_GROUPS


def _subject(event: Json) -> tuple[str, str]:
    """Return the kind, in lower case, and the name of what an event or its row is about."""
    if about := event.get("involvedObject") or event.get("regarding"):
        return str(dig(about, "kind")).lower(), str(dig(about, "name"))
    kind, _, name = str(cells_of(event).get(Column("Object"))).partition("/")
    return kind, name


def _makers(kind: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each workload that would give an object this name."""
    for maker, suffix in _MAKERS.get(kind, {}).items():
        if match := re.fullmatch(f"(.+){suffix}", name):
            yield maker, match[1]


def masked(obj: Json) -> Json:
    """Return a sensitive object with its field names, and only the values that identify it."""
    if _is_event(group_of(obj), obj["kind"]):
        return obj | {name: MASK for name in _EVENT_TEXTS if name in obj}
    hidden = masked_object(obj)
    shown = [*_SERVER_METADATA]
    if obj["kind"] == "Secret":  # but not its annotations: `kubectl apply` keeps it whole in one
        shown.append("labels")
        hidden |= {name: obj[name] for name in ("type", "immutable") if name in obj}
    hidden["metadata"] |= {name: obj["metadata"][name] for name in shown if name in obj["metadata"]}
    return hidden


def masked_cells(resource: Resource, cells: dict[Column, Any]) -> dict[Column, Any]:
    """Return a sensitive object's cells, with those masked that could show a part of it."""
    if _is_event(resource.group, resource.kind):
        return {
            column: MASK if column.name == "Message" else cell for column, cell in cells.items()
        }
    shown = _NAME_AND_AGE if "." in resource.group else _NAME_AND_AGE | _COMPUTED
    return {column: cell if column.name in shown else MASK for column, cell in cells.items()}
