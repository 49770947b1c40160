"""One real API server, as a test sees it."""

import re
from collections import Counter

from e2e.harness.commands import run
from e2e.harness.waiting import eventually
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.client import Client
from kubefed_py.objects import dig

_WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


class Cluster(Client):
    def __init__(self, name, connection, kubectl_command):
        super().__init__(connection, "e2e")
        self.name = name
        self.connection = connection
        self.kubectl_command = kubectl_command

    def __repr__(self):
        return self.name

    async def kubectl(self, *arguments, **options):
        return await run(*self.kubectl_command, "--context", self.name, *arguments, **options)

    async def minor_version(self):
        """The 34 of Kubernetes 1.34."""
        return int((await self.read("/version"))["gitVersion"].split(".")[1])

    async def has(self, resource, key, expected=None):
        """Wait until the object exists with the values at the `/`-separated paths of `expected`."""

        async def check():
            obj = await self.get(resource, key)
            actual = {path: at(obj, path) for path in expected or {}}
            assert actual == (expected or {}), f"{resource.kind} {key} in {self.name}"
            return obj

        return await eventually(check)

    async def lacks(self, resource, key):
        async def check():
            assert await self.find(resource, key) is None, f"{resource.kind} {key} in {self.name}"

        await eventually(check)

    async def config_maps(self, namespace):
        """The ConfigMaps in a namespace, but for the one that Kubernetes puts in each."""
        found = await self.items(CONFIG_MAPS, namespace)
        return [each for each in found if each["metadata"]["name"] != "kube-root-ca.crt"]

    async def writes(self, verbs=_WRITES):
        """The server's own count of write requests, failed ones too, by resource."""
        counts = Counter()
        text = (await self.transport.request("GET", "/metrics")).decode()
        for labels, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)", text, re.M):
            label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            # A terminating namespace sweeps every type with deletes of whole collections.
            is_sweep = (label["verb"], label["scope"]) == ("DELETE", "namespace")
            if label["verb"] in verbs and not is_sweep:
                name = f"{label['resource']}/{label['subresource']}".rstrip("/")
                counts[name] += int(float(value))
        return counts


def at(obj, path):
    for step in path.split("/"):
        if isinstance(obj, list):
            obj = obj[int(step)] if int(step) < len(obj) else None
        else:
            obj = dig(obj, step.replace("~1", "/"))
    return obj
