"""A plain HTTP client. The floor must not gain or lose from the code that it is compared with."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp

_FORMS = {"POST": "json", "PATCH": "merge-patch+json", "APPLY": "apply-patch+yaml"}


class Plain:
    def __init__(self, connection):
        self._session = aiohttp.ClientSession(
            connection.server,
            connector=aiohttp.TCPConnector(ssl=connection.tls(), limit=0),
            headers={"Authorization": f"Bearer {connection.token}"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**21,  # it limits a line, and a status may name a thousand members
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    async def send(self, verb, path, body=None):
        async with self._session.request(
            "PATCH" if verb == "APPLY" else verb,
            path,
            params={"fieldManager": "floor", "force": "true"} if verb == "APPLY" else None,
            data=body and json.dumps(body),
            headers={"Content-Type": f"application/{_FORMS.get(verb, 'json')}"},
        ) as response:
            answer = await response.read()
            assert response.ok, f"{verb} {path}: {answer[:300]}"

    async def watch(self, path):
        """Yield each object that exists, and then each that is added or changed."""
        # A watch that names no version times out for as long as its type is quiet and etcd is not.
        while True:
            async with self._get(path) as response:
                listed = await response.json()
            for obj in listed["items"]:
                yield obj
            async for obj in self._changes(path, listed["metadata"]["resourceVersion"]):
                yield obj

    async def _changes(self, path, version):
        """Yield until the version has expired. A server may end a stream at any time."""
        while True:
            async with self._get(path, watch="true", resourceVersion=version) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        return
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "DELETED":
                        yield event["object"]

    @asynccontextmanager
    async def _get(self, path, **params):
        while True:
            async with self._session.get(path, params=params) as response:
                if response.status != 429:  # its cache of this type is still starting
                    response.raise_for_status()
                    yield response
                    return
            await asyncio.sleep(0.2)
