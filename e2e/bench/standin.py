"""Simulated members, for a fleet whose real servers would not fit. They accept every apply."""

import asyncio
import base64
import itertools
import json
import ssl
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from e2e.harness.faults import encoded
from e2e.harness.fleet import system
from e2e.harness.proxy import not_found
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.kube.builtin import SECRETS


class StandIns:
    """One server, in which the first step of a path names the member."""

    def __init__(self, count):
        self.names = [f"simulated{number}" for number in range(count)]
        self.hanging = set()
        self.applied = lambda _member, _copy: None
        self._stored = {}
        self._versions = itertools.count(2)

    @asynccontextmanager
    async def joined(self, fleet):
        pki = fleet.sandbox.folder / "pki"
        identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        identity.load_cert_chain(pki / "server.crt", pki / "server.key")
        server = web.Server(self._answer, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=identity, backlog=4096).start()
            secret = SECRETS.manifest(system("simulated"), data={"token": encoded("simulated")})
            await fleet.host.create(SECRETS, secret)
            for name in self.names:
                spec = {
                    "apiEndpoint": f"https://127.0.0.1:{runner.addresses[0][1]}/{name}",
                    "caBundle": base64.b64encode((pki / "ca.crt").read_bytes()).decode(),
                    "secretRef": {"name": "simulated"},
                }
                await fleet.host.create(CLUSTERS, CLUSTERS.manifest(system(name), spec=spec))
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        member, path = request.path.split("/")[1], request.path
        if member in self.hanging:
            await asyncio.Event().wait()
        if path.endswith("/healthz"):
            return web.Response(text="ok")
        if "watch" in request.query:
            with suppress(ConnectionError):
                await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()
        if "limit" in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        if request.method == "GET":
            found = self._stored.get(path)
            return web.json_response(found) if found else not_found(path.rpartition("/")[2])
        obj = json.loads(await request.read())
        if request.method == "POST":
            path += f"/{obj['metadata']['name']}"
        owner = {"manager": request.query["fieldManager"], "operation": "Apply"}
        obj["metadata"] |= {
            "managedFields": [owner | {"fieldsV1": _fields(obj)}],
            "uid": path,
            "resourceVersion": str(next(self._versions)),
        }
        self._stored[path] = obj
        if request.method == "PATCH":
            self.applied(member, obj)
        return web.json_response(obj)


def _fields(value):
    children = value.items() if isinstance(value, dict) else ()
    return {f"f:{name}": _fields(child) for name, child in children}
