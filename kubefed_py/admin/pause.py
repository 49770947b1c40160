"""Stopping and starting writes to members: `pause`, `resume` and `claim`.

Each sets an annotation on the host, and then waits for the controller to confirm it.
"""

from collections.abc import Callable, Sequence

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, DUPLICATE, READ_ONLY
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.config import CONFIGS
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.tasks import poll, until
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.status.cluster import is_ready
from kubefed_py.status.stamps import is_paused

_PAUSE_TIMEOUT = 10
# The controller reads a member's stamp once in each health check period.
_CLAIM_TIMEOUT = 30


async def pause(plane: ControlPlane, member: str | None = None) -> None:
    """Stop writes to one member, or to all."""
    await _set_paused(plane, member, "true")
    plane.did(f"{member or 'the fleet'} paused")

    def done(cluster: Json) -> bool:
        concerned = member in (None, cluster["metadata"]["name"])
        read_only = find_condition(cluster.get("status") or {}, READ_ONLY)
        return not concerned or read_only.get("reason") == Code.PAUSED

    await _confirm(plane, done, _PAUSE_TIMEOUT)


async def resume(plane: ControlPlane, member: str | None = None) -> None:
    """End one member's pause, or the fleet's. Neither ends the other."""
    await _set_paused(plane, member, None)
    plane.did(f"{member or 'the fleet'} resumed")
    if member is None:
        for cluster in filter(is_paused, await plane.stored(CLUSTERS)):
            name = cluster["metadata"]["name"]
            plane.report(f"warning: {name} stays paused; run `kubefedctl resume {name}`")
    elif is_paused(await plane.find_config()):
        plane.report("warning: the whole fleet stays paused; run `kubefedctl resume`")


async def claim(plane: ControlPlane, members: Sequence[str] | None = None) -> None:
    """Make members this host's. The default is all, except second names for one cluster."""

    async def probed() -> list[Json] | None:
        """Return the members once all have a status, which is what marks a second name."""
        stored = await plane.stored(CLUSTERS)
        if not stored:
            raise KubeFedError("no member is joined")
        return stored if all("status" in each for each in stored) else None

    await plane.config()
    identity = await plane.identity()
    if members is None:
        stored = await until(probed, _CLAIM_TIMEOUT, "members have no status; start the controller")
        clusters = [each for each in stored if not find_condition(each["status"], DUPLICATE)]
    else:
        clusters = [await plane.member(name) for name in members]
    for cluster in clusters:
        await _annotate(plane, CLUSTERS, Key.of(cluster), {names.CLAIM_ANNOTATION: identity})
        later = "" if is_ready(cluster.get("status") or {}) else ", as soon as it is ready"
        plane.did(f"{cluster['metadata']['name']} claimed{later}")

    def done(cluster: Json) -> bool:
        asked = dig(cluster, "metadata", "annotations", names.CLAIM_ANNOTATION) == identity
        return not (asked and is_ready(cluster.get("status") or {}))

    await _confirm(plane, done, _CLAIM_TIMEOUT)


async def _set_paused(plane: ControlPlane, member: str | None, value: str | None) -> None:
    """Annotate the member's KubeFedCluster, or for the whole fleet the KubeFedConfig."""
    paused = {names.PAUSED_ANNOTATION: value}
    if member is None:
        await plane.config()
        await _annotate(plane, CONFIGS, plane.key(names.CONFIG_NAME), paused)
    else:
        await _annotate(plane, CLUSTERS, Key.of(await plane.member(member)), paused)


async def _annotate(plane: ControlPlane, resource: Resource, key: Key, annotations: Json) -> None:
    if not plane.dry_run:
        await plane.client.patch(resource, key, {"metadata": {"annotations": annotations}})


async def _confirm(plane: ControlPlane, done: Callable[[Json], bool], timeout: float) -> None:
    """Wait until `done` holds for every KubeFedCluster. After `timeout` seconds, only warn."""

    async def all_done() -> bool:
        return plane.dry_run or all(map(done, await plane.stored(CLUSTERS)))

    try:
        await poll(all_done, timeout)
    except TimeoutError:
        plane.report(f"warning: the controller has not confirmed it in {timeout}s; does it run?")
