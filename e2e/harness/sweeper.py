"""A cheaper end for the namespaces that tests leave behind.

Kubernetes waits five seconds, and then makes two requests for every type that the cluster serves,
which costs more than most tests. etcd shows the few types that a namespace really holds. Whatever
is not finished here, Kubernetes finishes.
"""

import asyncio
import json
from contextlib import suppress

from e2e.harness.etcd import Etcd
from e2e.harness.federated import KINDS
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.errors import RequestError
from kubefed_py.objects import Key, dig

_PATIENCE = 30
_PAUSE = 0.4
_FEDERATED_NAMESPACES = KINDS["Namespace"].federated
# The types whose directory in etcd is neither `plural` nor `group/plural`.
_PLURALS = {"services/specs": "services", "services/endpoints": "endpoints", "ingress": "ingresses"}


class Sweeper:
    """Does the work of Kubernetes' namespace controller, in the background."""

    def __init__(self, sandbox):
        self._etcd = Etcd(sandbox)
        self._sweeps = set()
        self._types = {}

    def start(self, namespace, host, members):
        """Finish the namespace, wherever it is terminating."""
        sweep = asyncio.create_task(self._sweep(namespace, host, members))
        self._sweeps.add(sweep)
        sweep.add_done_callback(self._sweeps.discard)

    async def idle(self):
        """Wait until no namespace is being finished."""
        await asyncio.gather(*self._sweeps)

    async def aclose(self):
        for sweep in self._sweeps:
            sweep.cancel()
        await asyncio.gather(*self._sweeps, return_exceptions=True)
        await self._etcd.close()

    async def _sweep(self, name, host, members):
        async def left_the_members():
            is_released = await host.find(_FEDERATED_NAMESPACES, Key(name, name)) is None
            finished = await asyncio.gather(*(self._finish(member, name) for member in members))
            return is_released and all(finished)

        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await _repeat_until(left_the_members)
                # The host is last, or the controller would see removals that nobody has approved.
                await _repeat_until(lambda: self._finish(host, name))

    async def _finish(self, cluster, name):
        """Let a terminating namespace go, if it can. Return whether none is left terminating."""
        namespace = await cluster.find(NAMESPACES, Key("", name))
        if not dig(namespace, "metadata", "deletionTimestamp"):
            return True
        if not await self._empty(cluster, name):
            return False
        await _finalize(cluster, namespace)
        return True

    async def _empty(self, cluster, namespace):
        """Delete what the namespace holds, and return whether it is all gone."""
        younger = await self._etcd.keys(f"/{cluster.name}", since=f"namespaces/{namespace}")
        keys = [key.rsplit("/", 2) for key in younger]
        held = {parts[0] for parts in keys if parts[1:-1] == [namespace]}
        types = [await self._type(cluster, directory) for directory in held]
        if None in types:
            return False
        for resource in types:
            path, params = resource.collection(namespace), {"propagationPolicy": "Background"}
            await cluster.transport.request("DELETE", path, params=params)
        return not any([await cluster.items(resource, namespace) for resource in types])

    async def _type(self, cluster, directory):
        """The type that is stored in this directory of etcd."""
        name, known = _PLURALS.get(directory, directory), self._types.setdefault(cluster.name, {})
        if name not in known:
            for served in await discover(cluster):
                if served.preferred:
                    resource = served.resource
                    known.setdefault(resource.plural, resource)
                    known[f"{resource.group}/{resource.plural}"] = resource
        return known.get(name)


async def _repeat_until(step):
    while True:
        with suppress(RequestError):  # Kubernetes may be at the same work
            if await step():
                return
        await asyncio.sleep(_PAUSE)


async def _finalize(cluster, namespace):
    await cluster.transport.request(
        "PUT",
        f"{NAMESPACES.path(Key.of(namespace))}/finalize",
        body=json.dumps(namespace | {"spec": {"finalizers": []}}).encode(),
        headers={"Content-Type": "application/json"},
    )
