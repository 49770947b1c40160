"""Simulated members, for a fleet whose real servers would not fit. They accept every apply."""

import asyncio
import base64
import itertools
import ssl
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import orjson
from aiohttp import web

from e2e.harness.faults import encoded
from e2e.harness.fleet import system
from e2e.harness.proxy import not_found
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import SECRETS

_NO_GROUPS = {"kind": "APIGroupDiscoveryList", "items": []}
_PAGES = {"version": {"gitVersion": "v1.34.0"}, "api": _NO_GROUPS, "apis": _NO_GROUPS}


class StandIns:
    """One server, in which the first step of a path names the member.

    Its lists are empty and its watches silent, so a controller knows only what it has written.
    """

    def __init__(self):
        self.names = []
        self.hanging = set()
        self.watches = 0
        self.applied = lambda _member, _copy: None
        self._stored = defaultdict(dict)
        self._versions, self._numbers = itertools.count(2), itertools.count()

    @asynccontextmanager
    async def serving(self, fleet):
        self._host, pki = fleet.host, fleet.sandbox.folder / "pki"
        identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        identity.load_cert_chain(pki / "server.crt", pki / "server.key")
        server = web.Server(self._answer, handler_cancellation=True, access_log=None)
        runner = self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        self._ca = base64.b64encode((pki / "ca.crt").read_bytes()).decode()
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=identity, backlog=4096).start()
            secret = SECRETS.manifest(system("simulated"), data={"token": encoded("simulated")})
            await fleet.host.create(SECRETS, secret)
            yield self
        finally:
            await runner.cleanup()

    async def join(self, count):
        """Add members whose names have never been used, and return those."""
        joining = [f"simulated{next(self._numbers)}" for _ in range(count)]
        for name in joining:
            spec = {
                "apiEndpoint": f"https://127.0.0.1:{self._runner.addresses[0][1]}/{name}",
                "caBundle": self._ca,
                "secretRef": {"name": "simulated"},
            }
            await self._host.create(CLUSTERS, CLUSTERS.manifest(system(name), spec=spec))
        self.names += joining
        return joining

    async def unjoin(self, names):
        for name in names:
            await self._host.delete(CLUSTERS, system(name))
            self.names.remove(name)
            self._stored.pop(name, None)

    async def _answer(self, request):
        _, member, path = request.path.split("/", 2)
        if member in self.hanging:
            await asyncio.Event().wait()
        if path == "healthz":
            return web.Response(text="ok")
        if path in _PAGES:
            return web.json_response(_PAGES[path], headers={"ETag": '"1"'})
        if "watch" in request.query:
            await self._watch(request)
        if "limit" in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        stored = self._stored[member]
        if request.method in ("GET", "DELETE"):
            found = stored.get(path) if request.method == "GET" else stored.pop(path, None)
            return _json(found) if found else not_found(path.rpartition("/")[2])
        obj = orjson.loads(await request.read())
        if request.method == "POST":
            path += f"/{obj['metadata']['name']}"
        owner = {"manager": request.query["fieldManager"], "operation": "Apply"}
        obj["metadata"] |= {
            "managedFields": [owner | {"fieldsV1": _fields(obj)}],
            "uid": f"{member}/{path}",
            "resourceVersion": str(next(self._versions)),
        }
        stored[path] = orjson.dumps(obj)
        if request.method == "PATCH":
            self.applied(member, obj)
        return _json(stored[path])

    async def _watch(self, request):
        self.watches += 1
        try:
            with suppress(ConnectionError):
                await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()
        finally:
            self.watches -= 1


def _json(body):
    return web.Response(body=body, content_type="application/json")


def _fields(value):
    children = value.items() if isinstance(value, dict) else ()
    return {f"f:{name}": _fields(child) for name, child in children}
