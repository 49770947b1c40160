"""Reading and writing the stamp that says whose member a cluster is."""

from collections.abc import Callable

from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ConflictError
from kubefed_py.kube.replies import Reply, check
from kubefed_py.objects import Json, Key
from kubefed_py.status.stamps import Stamp


class _ConfigMap(Reply):
    data: dict[str, str] | None = None


async def settle_stamp(
    client: Client, key: Key, ours: Stamp | None, may_replace: Callable[[Stamp], bool]
) -> Stamp | None:
    """Return the cluster's stamp, having put `ours` there if nobody else has a claim on it."""
    stored = await client.find(CONFIG_MAPS, key)
    if ours is None:
        return _read(client, stored) if stored else None
    wanted = CONFIG_MAPS.manifest(key, data=ours._asdict())
    try:
        if stored is None:
            stored = await client.create(CONFIG_MAPS, wanted)
        elif (found := _read(client, stored)) != ours and may_replace(found):
            stored = await client.replace(CONFIG_MAPS, stored | {"data": wanted["data"]})
    except ConflictError:
        stored = await client.get(CONFIG_MAPS, key)  # someone was quicker
    return _read(client, stored)


def _read(client: Client, stored: Json) -> Stamp:
    check(_ConfigMap, stored, client.transport.server)
    return Stamp.read(stored)
