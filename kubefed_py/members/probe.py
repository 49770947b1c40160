"""One health probe."""

import asyncio
from dataclasses import replace

from kubefed_py.api.codes import ClusterReason
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import (
    AUTH_ERRORS,
    ApiError,
    NoCredentialsError,
    RequestError,
    UntrustedError,
)
from kubefed_py.kube.wire import decode
from kubefed_py.objects import dig
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import Probe
from kubefed_py.telemetry import metrics

_LONGEST = 2**16


async def probe(client: Client, timeout: float) -> Probe:
    with metrics.PROBE_SECONDS.time():
        health, version = await asyncio.gather(_health(client, timeout), _version(client, timeout))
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
