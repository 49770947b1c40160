"""The oldest Kubernetes that we support."""

import re

from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError

# Server-side apply is stable from here on, and records the writes to subresources as such.
_OLDEST = (1, 22)


async def why_too_old(client: Client) -> str | None:
    """Return a phrase that follows the cluster's name, if its server is known to be too old."""
    try:
        version = (await client.read("/version")).get("gitVersion")
    except RequestError:
        return None
    found = re.match(r"v([0-9]{1,4})\.([0-9]{1,4})", str(version))
    if found is None or (int(found[1]), int(found[2])) >= _OLDEST:
        return None
    return (
        f"runs Kubernetes {found[1]}.{found[2]}, whose server-side apply does not record reliably "
        f"who wrote each field; upgrade it to {_OLDEST[0]}.{_OLDEST[1]} or later"
    )
