"""Watches the host's sources, and wakes the objects that follow one."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controllers.feature import Feature, InputWatch
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.features.sources import eligibility
from kubefed_py.features.sources.adjustment import UNREAD, SourceAdjustment
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.sources import FIELD, SOURCE_TYPES, Source

_Found = Source | Condition


class Sources(Feature):
    """Gives plans the current values of their sources.

    Its watches are not among `Feature.watches`: one that fails holds only the objects that use it.
    """

    def __init__(self, host: Host, types: StartedTypes) -> None:
        self._host = host
        self._types = types
        self._stores: dict[str, Store[_Found]] = {
            name: Store(
                partial(_read, target),
                partial(self._source_changed, name),
                partial(self._watch_changed, name),
            )
            for name, target in SOURCE_TYPES.items()
        }
        self._clusters: Store[Key] = Store(
            eligibility.credentials_of,
            self._cluster_changed,
            partial(self._watch_changed, SECRETS.name),
        )
        # By type and namespace. A map is replaced and never changed, since plans keep it.
        self._by_namespace: dict[tuple[str, str], dict[str, _Found]] = {}
        self._followers: dict[tuple[str, str], set[Key]] = defaultdict(set)

    async def run(self) -> None:
        host = self._host
        informers = [Informer(host.client, CLUSTERS, self._clusters, host.system_namespace)]
        for name, store in self._stores.items():
            informer = host.informer(SOURCE_TYPES[name], store)
            informer.selector = eligibility.SELECTOR
            informers.append(informer)
        async with asyncio.TaskGroup() as group:
            for informer in informers:
                group.create_task(informer.run())

    def adjustment(self, kind: FederatedType, obj: FederatedObject) -> SourceAdjustment | None:
        if not _may_follow(kind, obj):
            return None
        sources = self._by_namespace.get((kind.name, obj.key.namespace), {})
        # Only a rollout's history says which sources its earlier releases name.
        if obj.rollout_revision is None:
            name = obj.source_name
            sources = {name: sources[name]} if name in sources else {}
        return SourceAdjustment(sources, self._outage(kind.name, obj.key.namespace))

    def type_started(self, propagator: Propagator) -> None:
        if propagator.kind.name in SOURCE_TYPES:
            for key in propagator.store.items:
                self.object_edited(propagator, key)

    def type_stopped(self, propagator: Propagator) -> None:
        for place in [each for each in self._followers if each[0] == propagator.kind.name]:
            del self._followers[place]

    def object_edited(self, propagator: Propagator, key: Key) -> None:
        obj, place = propagator.store.items.get(key), (propagator.kind.name, key.namespace)
        if obj and _may_follow(propagator.kind, obj):
            self._followers[place].add(key)
        elif place in self._followers:
            self._followers[place].discard(key)
            if not self._followers[place]:
                del self._followers[place]

    def _outage(self, type_name: str, namespace: str) -> Condition | None:
        """Return why nothing is known of the sources in this namespace, if that is so."""
        watches = [InputWatch(SOURCE_TYPES[type_name], self._stores[type_name])]
        if (type_name, namespace) == (SECRETS.name, self._host.system_namespace):
            watches.append(InputWatch(CLUSTERS, self._clusters))
        for watch in watches:
            if watch.error:
                cause = f"cannot watch the host's {watch.resource.name}: {watch.error}"
                why = f"{cause}; check that the controller may list and watch them"
                return Condition.of(Code.WAITING_FOR_SOURCE, Problem.at(FIELD, why))
        return None if all(watch.has_synced for watch in watches) else UNREAD

    def _source_changed(self, type_name: str, key: Key, *_: object) -> None:
        found, place = self._stores[type_name].items.get(key), (type_name, key.namespace)
        may_be_credentials = place == (SECRETS.name, self._host.system_namespace)
        if found and may_be_credentials and key in self._clusters.items.values():
            found = eligibility.holds_credentials(SECRETS, key)
        sources = dict(self._by_namespace.pop(place, {}))
        sources.pop(key.name, None)
        if found:
            sources[key.name] = found
        if sources:
            self._by_namespace[place] = sources
        self._wake(type_name, self._followers.get(place, ()))

    def _cluster_changed(self, _: Key, old: Key | None, new: Key | None) -> None:
        for secret in (old, new):
            if secret in self._stores[SECRETS.name].items:
                self._source_changed(SECRETS.name, secret)

    def _watch_changed(self, type_name: str) -> None:
        for (name, _), followers in self._followers.items():
            if name == type_name:
                self._wake(name, followers)

    def _wake(self, type_name: str, followers: Iterable[Key]) -> None:
        """Have those objects planned again whose plans are no longer current."""
        if propagator := self._types.get(type_name):
            for key in followers:
                if not propagator.plans.current(propagator.store.items[key]):
                    propagator.revisit(key)


def _may_follow(kind: FederatedType, obj: FederatedObject) -> bool:
    """Whether the object names a source, or has earlier releases that may."""
    return kind.name in SOURCE_TYPES and bool(obj.source_name or obj.rollout_revision)


def _read(target: Resource, obj: Json, _: _Found | None) -> _Found:
    return eligibility.read(target, Key.of(obj), obj)
