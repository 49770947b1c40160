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

    async def keys(self, prefix):
        """What follows `prefix/` in each key that starts so."""
        start, end = (base64.b64encode(f"{prefix}{last}".encode()).decode() for last in "/0")
        found = await self.call("range", key=start, range_end=end, keys_only=True)
        return [base64.b64decode(each["key"]).decode()[len(prefix) + 1 :] for each in found["kvs"]]
