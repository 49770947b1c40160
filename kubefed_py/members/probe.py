"""What one health probe does: it asks how a member is, and reads or writes its stamp."""

from collections.abc import Callable
from dataclasses import replace

from kubefed_py.api.codes import ClusterReason
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import (
    AUTH_ERRORS,
    ApiError,
    ConflictError,
    NoCredentialsError,
    RequestError,
    UntrustedError,
)
from kubefed_py.kube.replies import Reply, check
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, Key, dig
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import Probe
from kubefed_py.status.stamps import Stamp
from kubefed_py.telemetry import metrics

_LONGEST = 2**16


async def probe(client: Client, timeout: float, version: str | None = None) -> Probe:
    """Return how a member is. Its version is read as well, unless the caller knows it."""
    with metrics.PROBE_SECONDS.time():
        health = await _health(client, timeout)
        # One request after the other needs only one connection.
        version = (version or await _version(client, timeout)) if health.ready else None
    return replace(health, message=publishable(health.message), version=version)


async def _health(client: Client, timeout: float) -> Probe:
    try:
        body = await client.transport.request("GET", "/healthz", timeout=timeout, most=_LONGEST)
    except RequestError as error:
        refused = isinstance(error, (*AUTH_ERRORS, UntrustedError))
        return Probe(ClusterReason.NOT_REACHABLE, _cause(error), refused=refused)
    if body.strip().lower() == b"ok":
        return Probe(ClusterReason.READY, "/healthz responded with ok")
    return Probe(ClusterReason.NOT_READY, "/healthz responded without ok")


def _cause(error: RequestError) -> str:
    """Return why a probe failed, without a body that may differ each time and churn status."""
    if not isinstance(error, ApiError) or isinstance(error, NoCredentialsError):
        return str(error)
    if isinstance(error, AUTH_ERRORS):
        cure = "renew the credentials in its Secret, or run `kubefedctl join` again"
        return f"it refuses us with HTTP {error.code}; {cure}"
    return f"/healthz answered with HTTP {error.code}"


async def _version(client: Client, timeout: float) -> str | None:
    try:
        body = await client.transport.request("GET", "/version", timeout=timeout, most=_LONGEST)
    except RequestError:
        return None
    version = dig(decode(body), "gitVersion")
    return publishable(version) if isinstance(version, str) else None


class _ConfigMap(Reply):
    data: dict[str, str] | None = None


async def settle_stamp(
    client: Client, key: Key, ours: Stamp | None, may_replace: Callable[[Stamp], bool]
) -> Stamp | None:
    """Return the cluster's stamp, having put `ours` there if nobody else has a claim on it."""
    stored = await client.find(CONFIG_MAPS, key)
    if ours is None:
        return _stamp_in(client, stored) if stored else None
    wanted = CONFIG_MAPS.manifest(key, data=ours._asdict())
    try:
        if stored is None:
            stored = await client.create(CONFIG_MAPS, wanted)
        elif (found := _stamp_in(client, stored)) != ours and may_replace(found):
            stored = await client.replace(CONFIG_MAPS, stored | {"data": wanted["data"]})
    except ConflictError:
        stored = await client.get(CONFIG_MAPS, key)  # someone was quicker
    return _stamp_in(client, stored)


def _stamp_in(client: Client, stored: Json) -> Stamp:
    check(_ConfigMap, stored, client.transport.server)
    return Stamp.read(stored)
