"""Which of a member's objects may hold secret values, and how `get` shows those."""

import asyncio
from collections.abc import Iterator
from typing import Any

from kubefed_py.api.federated import is_sensitive
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.tables import Column, cells_of
from kubefed_py.objects import Json, Key, Resource, dig, group_of, maps_in
from kubefed_py.redact import MASK, SECRET_KINDS, masked_object

_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp")
# Each is named after its parent, with a suffix.
_PARENT_KINDS = {"ReplicaSet": "Deployment", "Job": "CronJob"}
# By the kind that an event is about: the workloads after which such an object may be named.
_NAMESAKES = {
    "pod": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"),
    "replicaset": ("Deployment",),
    "job": ("CronJob",),
}
_LONGEST_PREFIX = 58  # of a generated name
_EVENT_GROUPS = ("", "events.k8s.io")
_EVENT_TEXTS = ("message", "note")
_NAME_AND_AGE = {"Name", "Age", "Created At"}
# For a built-in kind, the server counts or chooses these. A CRD's columns can show any field.
_COMPUTED = {
    *("Ready", "Status", "Restarts", "Desired", "Current", "Up-to-date", "Available"),
    *("Completions", "Duration", "Data", "Type", "IP", "Node", "Nominated Node", "Readiness Gates"),
}


class SensitiveObjects:
    """Tells from the host's federated objects which objects in members may hold secret values."""

    def __init__(self, host: Client, types: list[FederatedType]) -> None:
        self._host = host
        self._types = {(kind.target.group, kind.target.kind): kind for kind in types}
        self._listed: dict[tuple[Resource, str], dict[Key, bool] | None] = {}
        self._listing = asyncio.Lock()

    async def includes(self, obj: Json) -> bool:
        """Whether the object is a Secret, a copy of a sensitive object, or made from such a copy.

        A copy counts too if its federated object is gone, or the caller may not read that.
        """
        if obj["kind"] in SECRET_KINDS or is_sensitive(obj):
            return True
        key = Key.of(obj)
        if _is_event(group_of(obj), obj["kind"]) and await self._is_about_one(obj):
            return True
        marked = await self._is_marked(group_of(obj), obj["kind"], key)
        if marked or (marked is None and ownership.was_ours(obj)):
            return True
        for group, kind, name in _ancestors(obj):
            if await self._is_marked(group, kind, Key(key.namespace, name)):
                return True
        return False

    async def _is_about_one(self, event: Json) -> bool:
        """Whether an event may be about a sensitive object. It gives only a kind and a name."""
        kind, name = _subject(event)
        if kind == "secret":
            return True
        namespace = Key.of(event).namespace
        for each in self._types.values():
            if each.target.kind.lower() == kind:
                key = each.federated_key(Key(namespace if each.target.namespaced else "", name))
                listed = await self._listed_in(each.federated, key.namespace)
                if listed is None or listed.get(key):
                    return True
            elif each.target.kind in _NAMESAKES.get(kind, ()):
                listed = await self._listed_in(each.federated, namespace) or {}
                prefixes = (f"{key.name}-"[:_LONGEST_PREFIX] for key in listed if listed[key])
                if name.startswith(tuple(prefixes)):
                    return True
        return False

    async def _is_marked(self, group: str, kind: str, copy: Key) -> bool | None:
        """Whether a copy's federated object is sensitive, or None if none can be read."""
        if (found := self._types.get((group, kind))) is None:
            return None
        key = found.federated_key(copy)
        return (await self._listed_in(found.federated, key.namespace) or {}).get(key)

    async def _listed_in(self, resource: Resource, namespace: str) -> dict[Key, bool] | None:
        """Return whether each federated object is sensitive, or None if they cannot be listed."""
        async with self._listing:
            if (resource, namespace) not in self._listed:
                self._listed[resource, namespace] = await self._list(resource, namespace)
        return self._listed[resource, namespace]

    async def _list(self, resource: Resource, namespace: str) -> dict[Key, bool] | None:
        try:
            return {
                Key.of(obj): is_sensitive(obj) or bool(dig(obj, "spec", "templateFrom"))
                async for page in self._host.pages(resource, namespace)
                for obj in page["items"]
            }
        except RequestError:
            return None


def _is_event(group: str, kind: str) -> bool:
    return kind == "Event" and group in _EVENT_GROUPS


def _subject(event: Json) -> tuple[str, str]:
    """Return the kind, in lower case, and the name of what an event or its row is about."""
    if about := event.get("involvedObject") or event.get("regarding"):
        return str(dig(about, "kind")).lower(), str(dig(about, "name"))
    kind, _, name = str(cells_of(event).get(Column("Object"))).partition("/")
    return kind, name


def _ancestors(obj: Json) -> Iterator[tuple[str, str, str]]:
    """Yield the group, kind and name of the object's owners, and of the workloads above those."""
    for owner in maps_in(obj["metadata"].get("ownerReferences")):
        group = str(owner.get("apiVersion")).rpartition("/")[0]
        kind, name = str(owner.get("kind")), str(owner.get("name"))
        yield group, kind, name
        if kind in _PARENT_KINDS:
            yield group, _PARENT_KINDS[kind], name.rpartition("-")[0]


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
