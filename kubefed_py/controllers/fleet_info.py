"""Keeps the ConfigMap from which tenants learn the members, the types and the settings."""

import asyncio
from contextlib import closing

from kubefed_py.api import fleet_info, names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controllers.host import Host
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.objects import Json, Key, dig

_REST = 1.0
_LABELS = {names.FLEET_INFO_LABEL: "true"}


class FleetInfoController:
    """Writes the fleet-info ConfigMap whenever a member, a type or a setting changes."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._key = Key(host.system_namespace, names.FLEET_INFO_NAME)
        self._queue = WorkQueue[Key]("fleetinfo", self._publish, workers=1, rest=_REST)
        self._published: Store[Json] = Store(whole, self._changed, self._changed)
        self._sources = {
            resource: Store[Json](_public_part, self._changed, self._changed)
            for resource in (CLUSTERS, TYPE_CONFIGS)
        }

    async def run(self) -> None:
        client, namespace = self._host.client, self._host.system_namespace
        own = Informer(client, CONFIG_MAPS, self._published, namespace, names.FLEET_INFO_LABEL)
        with closing(self._queue):
            async with asyncio.TaskGroup() as group:
                group.create_task(own.run())
                for resource, store in self._sources.items():
                    group.create_task(Informer(client, resource, store, namespace).run())

    def _changed(self, *_: object) -> None:
        self._queue.add(self._key)

    async def _publish(self, key: Key) -> None:
        if not all(store.current for store in (self._published, *self._sources.values())):
            return
        running = self._host.config.to_json()
        config = CONFIGS.manifest(Key(key.namespace, names.CONFIG_NAME), spec=running)
        parts = {resource: list(store.items.values()) for resource, store in self._sources.items()}
        data = fleet_info.to_data({**parts, CONFIGS: [config]})
        if data != dig(self._published.items.get(key), "data"):
            wanted = CONFIG_MAPS.manifest(key, {"labels": _LABELS}, data=data)
            self._published.wrote(await self._host.client.apply(CONFIG_MAPS, wanted))


def _public_part(obj: Json, _: Json | None) -> Json:
    return fleet_info.public_part(obj)
