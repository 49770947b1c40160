"""Trying a member's stored connection: from here, and from the host through its controller."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kubefed_py.api.cluster import CLUSTERS, ClusterSpec
from kubefed_py.api.model import seconds
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.kube.builtin import SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, ForbiddenError
from kubefed_py.kube.tasks import poll
from kubefed_py.members.access import route_to
from kubefed_py.objects import Json, Key, dig, maps_in

_REQUEST_TIMEOUT = 10
# For a new account and its binding to reach every API server's caches.
_GRANT_TIMEOUT = 3


class Reachability(NamedTuple):
    """What the controller's probe of a member found."""

    reached: bool
    message: str

    @classmethod
    def read(cls, cluster: Json) -> "Reachability | None":
        """Return what a KubeFedCluster's status says, or None if it has not been probed."""
        for condition in maps_in(dig(cluster, "status", "conditions")):
            if condition["type"] in ("Ready", "Offline", "ConfigMalformed"):
                # Ready is absent, and not False, unless the member answered.
                reached = condition["type"] == "Ready" or condition["status"] == "False"
                return cls(reached, condition.get("message", ""))
        return None


async def try_account(spec: ClusterSpec, token: str, account: Key) -> None:
    """Raise RequestError unless the token can read its own account. /healthz needs no token.

    Without a token, as in a dry run, a refusal will do.
    """
    async with Client(replace(route_to(spec), token=token or None), FIELD_MANAGER) as client:

        async def read() -> bool:
            path = SERVICE_ACCOUNTS.path(account)
            await client.transport.request("GET", path, timeout=_REQUEST_TIMEOUT)
            return True

        async def is_granted() -> bool:
            try:
                return await read()
            except ApiError:
                return not token

        try:
            await poll(is_granted, _GRANT_TIMEOUT)
        except TimeoutError:
            await read()


async def ask_controller(
    plane: ControlPlane, cluster: Json, *, changed: bool, retry: bool
) -> Reachability | None:
    """Return the controller's probe of a KubeFedCluster as just stored, or None if none runs.

    `changed` says that its status is of another spec. `retry` gives a failure a second probe.
    """
    if not await _has_controller(plane):
        return None
    check = (await plane.config()).cluster_health_check
    period, timeout = seconds(check.period), seconds(check.timeout)
    before = found = Reachability.read(cluster)

    async def look_until(done: Callable[[], bool], patience: float) -> None:
        async def look() -> bool:
            nonlocal found
            found = Reachability.read(await plane.client.get(CLUSTERS, Key.of(cluster)))
            return done()

        with suppress(TimeoutError):
            await poll(look, patience)

    # A new spec is probed at once. If the result is the same, status does not change.
    if changed or before is None:
        await look_until(lambda: found != before, 2 * timeout)
    if found and not found.reached and (retry or not changed):
        await look_until(lambda: bool(found and found.reached), period + timeout)
    return found


async def _has_controller(plane: ControlPlane) -> bool:
    """Whether a controller has ever run. A Lease would not tell: elections are optional."""
    try:
        configs = await plane.client.items(TYPE_CONFIGS, plane.namespace)
    except ForbiddenError:
        return True
    return any(dig(config, "status", "propagationController") for config in configs)
