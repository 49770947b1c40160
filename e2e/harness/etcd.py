"""The sandbox's etcd, which all of its clusters share."""

import base64
import json

from kubefed_py.kube.connection import Connection
from kubefed_py.kube.transport import Transport


class Etcd(Transport):
    def __init__(self, sandbox):
        ca, certificate, key = (
            (sandbox.folder / "pki" / name).read_bytes()
            for name in ("ca.crt", "server.crt", "server.key")
        )
        url = sandbox.state.url("etcd")
        super().__init__(Connection(url, ca=ca, certificate=certificate, key=key))

    async def call(self, method, **body):
        sent = json.dumps(body).encode()
        return json.loads(await self.request("POST", f"/v3/kv/{method}", body=sent))

    async def keys(self, prefix, since):
        """What follows `prefix/` in each such key that is no older than `prefix/since`."""
        oldest = await self._range(key=_encoded(f"{prefix}/{since}"))
        found = await self._range(
            key=_encoded(f"{prefix}/"),
            range_end=_encoded(f"{prefix}0"),
            min_create_revision=oldest[0]["create_revision"] if oldest else 0,
        )
        return [base64.b64decode(each["key"]).decode()[len(prefix) + 1 :] for each in found]

    async def _range(self, **request):
        return (await self.call("range", keys_only=True, **request)).get("kvs", [])


def _encoded(key):
    return base64.b64encode(key.encode()).decode()
