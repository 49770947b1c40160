"""`detach`: removing our finalizers on the host, and our field ownership in the members."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.catalog import Catalog, apparent_types
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.models import DELIVERIES
from kubefed_py.errors import KubeFedError
from kubefed_py.fields import ownership
from kubefed_py.kube.builtin import LEASES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, NamespaceNotFoundError, TypeNotServedError
from kubefed_py.kube.locks import LeaderRecord, read_claim, seconds_held
from kubefed_py.kube.metadata import retry_on_conflict, set_finalizer
from kubefed_py.kube.tasks import for_each, poll
from kubefed_py.members.writer import orphan_fields
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.preview import stored
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import why_read_only


async def detach(plane: ControlPlane) -> None:
    """Drop our finalizers, and leave the copies to other tools. Raise if the controller runs."""
    catalog = await Catalog.load(plane)
    await check_controller_stopped(plane)
    namespace = await _served_namespace(plane)
    # A disabled type has no config, but its objects keep their finalizers.
    kinds = [*apparent_types(catalog.served), *catalog.installed()]
    resources = {kind.federated.name: kind.federated for kind in kinds}.values()
    finalizers = [
        (each, namespace, names.SYNC_FINALIZER)
        for each in resources
        if each.namespaced or not namespace
    ]
    finalizers.append((TYPE_CONFIGS, plane.namespace, names.TYPE_CONFIG_FINALIZER))
    finalizers += [
        (each.resource, namespace, names.DELIVERY_FINALIZER)
        for each in catalog.served
        if each.resource in DELIVERIES.values()
    ]
    failures = []
    for resource, where, finalizer in finalizers:
        for obj in await plane.client.items(resource, where):
            try:
                await _drop_finalizer(plane, resource, obj, finalizer)
            except NamespaceNotFoundError:
                continue
            except ApiError as error:
                failures.append(f"{resource.kind} {Key.of(obj)}: {error}")
    if await plane.find_config():
        await _release_fields_in_members(plane)
    if failures:
        raise KubeFedError("\n".join([*failures, "these keep their finalizers; run detach again"]))


async def check_controller_stopped(plane: ControlPlane) -> None:
    """Raise if our controller runs. Only a renewal shows that: a Lease outlives its holder."""
    key = plane.key(names.LEASE_NAME)

    async def read() -> LeaderRecord | None:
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
    """Return the only namespace that this control plane serves, or "" if it serves all."""
    if config := await plane.find_config():
        return plane.namespace if dig(config, "spec", "scope") == "Namespaced" else ""
    # Its namespace is being deleted. Objects elsewhere may be another control plane's.
    return plane.namespace if await plane.client.items(CONFIGS) else ""


async def _drop_finalizer(
    plane: ControlPlane, resource: Resource, obj: Json, finalizer: str
) -> None:
    if finalizer not in (obj["metadata"].get("finalizers") or []):
        return
    if not plane.dry_run:
        remove = partial(set_finalizer, plane.client, resource, name=finalizer, present=False)
        if not await retry_on_conflict(plane.client, resource, Key.of(obj), remove, obj):
            return
    plane.did(f"{resource.kind} {Key.of(obj)} detached")


async def _release_fields_in_members(plane: ControlPlane) -> None:
    """Give up our ownership of every copy's fields, so that Helm or kubectl can manage them.

    Copies keep their content and our label. A member that cannot be reached gets a warning.
    """
    host = await stored.control_plane(plane)
    access, namespace = MemberAccess.as_caller(plane, host), host.served_namespace
    targets = [kind.target for kind in host.types if kind.target.namespaced or not namespace]

    async def in_member(member: str) -> None:
        try:
            if restricted := why_read_only(host.clusters[member]):
                raise KubeFedError(restricted[1])
            async with Client(await access.connection(member), names.FIELD_MANAGER) as client:
                await access.check_ready(member, client)
                counts = [await _release_type(plane, client, each, namespace) for each in targets]
        except KubeFedError as error:
            cure = "run detach again, or force conflicts when you first apply them"
            plane.report(f"warning: {member} keeps our fields: {publishable(str(error))}; {cure}")
        else:
            if sum(counts):
                plane.did(f"{member}: the fields of {sum(counts)} copies released")

    await asyncio.gather(*map(in_member, host.fleet))


async def _release_type(
    plane: ControlPlane, client: Client, target: Resource, namespace: str
) -> int:
    """Release the fields of one type's copies in a member, and return how many had any."""
    count = 0
    with suppress(TypeNotServedError):
        async for page in client.pages(target, namespace, names.MANAGED_SELECTOR):
            copies = list(filter(ownership.holds_fields, page["items"]))
            count += len(copies)
            if not plane.dry_run:
                await for_each(copies, lambda copy: _release_copy(client, target, copy))
    return count


async def _release_copy(client: Client, target: Resource, copy: Json) -> None:
    with suppress(NamespaceNotFoundError):
        release = partial(orphan_fields, client, target)
        await retry_on_conflict(client, target, Key.of(copy), release, copy)
