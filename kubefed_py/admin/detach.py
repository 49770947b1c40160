"""Letting go of a host: our finalizers come off, and no member is contacted."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from kubefed_py.admin.catalog import Catalog, apparent_types
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.api import names
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.polling import poll
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules.locks import Claim, read_claim, seconds_held


async def detach(plane: ControlPlane, extra_finalizers: Mapping[Resource, str] = {}) -> None:
    """`extra_finalizers` are those of optional features, by the type that carries each."""
    catalog = await Catalog.load(plane)
    await refuse_while_led(plane)
    namespace = await _served_namespace(plane)
    # A disabled type has no config, but its objects keep their finalizers.
    kinds = [*apparent_types(catalog.served), *catalog.installed()]
    resources = {kind.federated.name: kind.federated for kind in kinds}.values()
    work = [
        (r, namespace, names.SYNC_FINALIZER) for r in resources if r.namespaced or not namespace
    ]
    work.append((TYPE_CONFIGS, plane.namespace, names.TYPE_CONFIG_FINALIZER))
    served = {each.resource.name for each in catalog.served}
    work += [(r, namespace, name) for r, name in extra_finalizers.items() if r.name in served]
    failures = []
    for resource, where, finalizer in work:
        for obj in await plane.client.items(resource, where):
            try:
                await _drop(plane, resource, obj, finalizer)
            except ApiError as error:
                if error.code != 404:
                    failures.append(f"{resource.kind} {Key.of(obj)}: {error}")
    if failures:
        raise KubeFedError("\n".join([*failures, "these keep their finalizers; run detach again"]))


async def refuse_while_led(plane: ControlPlane) -> None:
    """Raise if our controller runs. Only a renewal shows that: a Lease outlives its holder."""
    key = plane.key(names.LEASE_NAME)

    async def read() -> Claim | None:
        lease = await plane.client.find(LEASES, key)
        return read_claim(lease) if lease else None

    async def changed() -> bool:
        return await read() != first

    first = await read()
    if not first or not (held := seconds_held(first, datetime.now(UTC), saw_it_written=False)):
        return
    plane.report(f"waiting up to {held}s to see whether {first.holder} still runs")
    with suppress(TimeoutError):
        await poll(changed, held)
    if (last := await read()) and last != first:
        raise KubeFedError(
            f"{last.holder} holds the Lease {key}, and would undo this; stop the controller first"
        )


async def _served_namespace(plane: ControlPlane) -> str:
    """The only namespace that is this control plane's, or empty if all are."""
    if config := await plane.client.find(CONFIGS, plane.key(names.CONFIG_NAME)):
        return plane.namespace if dig(config, "spec", "scope") == "Namespaced" else ""
    # Its namespace is being deleted. Objects elsewhere may be another control plane's.
    return plane.namespace if await plane.client.items(CONFIGS) else ""


async def _drop(plane: ControlPlane, resource: Resource, obj: Json, finalizer: str) -> None:
    finalizers = obj["metadata"].get("finalizers") or []
    if finalizer not in finalizers:
        return
    path = f"/metadata/finalizers/{finalizers.index(finalizer)}"
    patch: list[Json] = [
        {"op": "test", "path": path, "value": finalizer},
        {"op": "remove", "path": path},
    ]
    if not plane.dry_run:
        await plane.client.patch(resource, Key.of(obj), patch)
    plane.did(f"{resource.kind} {Key.of(obj)} detached")
